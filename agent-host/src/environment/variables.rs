//! The variables that `--env` lends to the sandbox.

use anyhow::{Context, Result, ensure};
use shared_schema::Settings;

use crate::secrets::{self, lent};

/// The variables that `--env` asks for. Values that look like credentials leave `settings`, which get stored.
pub fn take_variables(settings: &mut Settings) -> Result<Vec<(String, String)>> {
    let mut variables: Vec<(String, String)> = Vec::new();
    let mut stored = Vec::new();
    // The last mention of a name wins.
    for entry in std::mem::take(&mut settings.env).into_iter().rev() {
        let (name, given) = entry.split_once('=').map_or((&*entry, None), |(name, value)| (name, Some(value)));
        let is_name = !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(is_name && !name.is_empty(), "--env takes NAME or NAME=VALUE, with a name of letters, digits and _");
        if variables.iter().any(|(known, _)| known == name) {
            continue;
        }
        let value = given.map(String::from).or_else(|| std::env::var(name).ok());
        let value = value
            .with_context(|| format!("--env {name}: that variable is not set. Set it, or give --env {name}=VALUE"))?;
        ensure!(
            secrets::may_lend(name, &value, settings.preset().key_variable),
            "--env {name} would hand one of the host's own credentials to the model's commands. Use a separate one"
        );
        stored.insert(0, entry.clone());
        variables.push((name.to_owned(), value));
    }
    variables.iter().for_each(|(name, value)| lent::hide_variable(name, value));
    for entry in &mut stored {
        if let Some((name, value)) = entry.split_once('=')
            && (lent::is_credential(name, value) || secrets::redact(value) != value)
        {
            *entry = name.to_owned();
        }
    }
    settings.env = stored;
    Ok(variables)
}
