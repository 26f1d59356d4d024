//! The credentials that the host holds: a type that cannot print itself, and the means to keep them in.

pub mod lent;

use std::collections::BTreeSet;
use std::sync::{LazyLock, PoisonError, RwLock};

use serde_json::Value;
use shared_schema::Provider;

pub const REDACTED: &str = "[redacted]";
/// Shorter values are placeholders such as `EMPTY` or `ollama`, and redacting them would garble ordinary text.
const MIN_SECRET_BYTES: usize = 10;
/// A URL's user name, or any header's value, of this length is taken for a token.
const MIN_TOKEN_BYTES: usize = 32;
/// Beside the vendors' keys, which the table of providers names.
const VARIABLES: [&str; 10] = [
    "AGENT_HOST_API_KEY",
    "AGENT_HOST_GITHUB_APP_KEY",
    "AGENT_HOST_GITHUB_TOKEN",
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "E2B_API_KEY",
    "DAYTONA_API_KEY",
    "LANGFUSE_PUBLIC_KEY",
    "LANGFUSE_SECRET_KEY",
    shared_schema::tools::TOKEN_VARIABLE,
];
const HEADER_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];

/// Every secret that this process has seen, longest first.
static KNOWN: LazyLock<RwLock<Vec<String>>> = LazyLock::new(RwLock::default);
/// Those of them that the host itself logs in with.
static OWN: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// From now on [`redact`] hides `value`, and no sandbox is lent it.
    pub fn new(value: impl Into<String>) -> Self {
        let value: String = value.into();
        // A private key may be quoted a line at a time.
        let lines = value.lines().map(str::trim);
        for line in lines.filter(|line| line.len() >= MIN_SECRET_BYTES && !line.starts_with("-----")) {
            hide(line);
            OWN.write().unwrap_or_else(PoisonError::into_inner).insert(line.into());
        }
        Self(value)
    }

    /// A value that travels beside credentials, and need not be hidden.
    pub fn public(value: &str) -> Self {
        Self(value.into())
    }

    pub fn from_env(name: &str) -> Option<Self> {
        variable(name).map(Self::new)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// From now on [`redact`] hides `value`.
pub fn hide(value: &str) {
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    if !known.iter().any(|known| known == value) {
        known.push(value.to_owned());
        known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }
}

/// An environment variable that is set and not blank.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn vendor_keys() -> impl Iterator<Item = &'static str> {
    Provider::all().map(Provider::preset).filter(|preset| preset.vendor.is_some()).map(|preset| preset.key_variable)
}

/// Learns every credential in the environment, used or not.
pub fn learn_environment() {
    for name in VARIABLES.into_iter().chain(vendor_keys()) {
        Secret::from_env(name);
    }
    for headers in HEADER_VARIABLES.into_iter().filter_map(variable) {
        let is_login = |name: &str| {
            ["auth", "key", "token", "secret", "team"].iter().any(|word| name.to_lowercase().contains(word))
        };
        for (_, value) in headers
            .split(',')
            .filter_map(|header| header.split_once('='))
            .filter(|(name, value)| is_login(name) || value.len() >= MIN_TOKEN_BYTES)
        {
            Secret::new(value.replace("%20", " ").rsplit(' ').next().unwrap_or_default());
        }
    }
}

/// Whether a child process must not get this variable: by its name, or because it holds a known secret.
pub fn is_withheld(name: &str, value: &str) -> bool {
    let is_vendor_key = vendor_keys().any(|key| key == name);
    is_vendor_key || VARIABLES.contains(&name) || name.starts_with("OTEL_") || redact(value) != value
}

/// Whether a variable is one of those that the host itself logs in with, or holds the value of one.
pub fn is_hosts_own(name: &str, value: &str) -> bool {
    let mut own = VARIABLES.into_iter().chain(HEADER_VARIABLES).chain(vendor_keys());
    own.any(|own| {
        own == name || variable(own).is_some_and(|secret| secret.len() >= MIN_SECRET_BYTES && value.contains(&secret))
    })
}

/// Takes the host's credentials out of the environment that `command` inherits.
pub fn withhold(command: &mut tokio::process::Command) -> &mut tokio::process::Command {
    for (name, value) in std::env::vars_os() {
        if is_withheld(&name.to_string_lossy(), &value.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    command
}

/// Whether the sandbox may be lent this variable. `model_key` names the variable of the key that the run uses.
pub fn may_lend(name: &str, value: &str, model_key: &str) -> bool {
    !names_in_use(model_key).any(|own| own == name) && may_lend_text(value, model_key)
}

/// Of the host's credentials, `text` may hold only a vendor's key that the run does not use.
pub fn may_lend_text(text: &str, model_key: &str) -> bool {
    let is_spare_key = |secret: &str| {
        let holds_it = |name: &str| variable(name).is_some_and(|key| key == secret);
        vendor_keys().any(holds_it) && !names_in_use(model_key).any(holds_it)
    };
    OWN.read()
        .unwrap_or_else(PoisonError::into_inner)
        .iter()
        .all(|secret| !text.contains(secret) || is_spare_key(secret))
}

fn names_in_use(model_key: &str) -> impl Iterator<Item = &str> {
    VARIABLES.into_iter().chain(HEADER_VARIABLES).chain([model_key])
}

pub fn redact(text: &str) -> String {
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    known
        .iter()
        .filter(|secret| text.contains(*secret))
        .fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED))
}

/// For a diff, whose files may be in any encoding. A secret is ASCII, so it never spans an invalid byte.
pub fn redact_bytes(bytes: &[u8]) -> Vec<u8> {
    bytes.utf8_chunks().flat_map(|chunk| [redact(chunk.valid()).as_bytes(), chunk.invalid()].concat()).collect()
}

pub fn is_in(bytes: &[u8]) -> bool {
    redact_bytes(bytes) != bytes
}

/// Redacts every string in `value`. True if any changed.
pub fn redact_json(value: &mut Value) -> bool {
    match value {
        Value::String(text) => {
            let clean = redact(text);
            std::mem::replace(text, clean) != *text
        }
        Value::Array(items) => items.iter_mut().fold(false, |changed, item| redact_json(item) | changed),
        Value::Object(fields) => fields.values_mut().fold(false, |changed, field| redact_json(field) | changed),
        _ => false,
    }
}

/// `url` without its login, if that holds a password or a token, which then becomes a known secret.
pub fn without_login(url: &str) -> String {
    let Some(mut parsed) = url::Url::parse(url).ok().filter(|url| url.scheme().starts_with("http")) else {
        return url.to_owned();
    };
    let token = Some(parsed.username()).filter(|name| name.len() >= MIN_TOKEN_BYTES);
    let secrets: Vec<Secret> = [parsed.password(), token].into_iter().flatten().map(Secret::new).collect();
    if secrets.is_empty() {
        return url.to_owned();
    }
    let _ = (parsed.set_username(""), parsed.set_password(None));
    parsed.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_in_a_url_is_a_secret_and_a_users_name_is_not() {
        assert_eq!(without_login("https://someone-long:hunter2-hunter2@host.invalid/a"), "https://host.invalid/a");
        assert_eq!(without_login("https://someone-long@host.invalid/a"), "https://someone-long@host.invalid/a");
        assert_eq!(redact("someone-long hunter2-hunter2"), "someone-long [redacted]");
    }
}
