//! The usual `mcpServers` JSON, from `--mcp-config` and from a repository's `.mcp.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;

use crate::secrets::{self, lent};
use crate::text::{digest, read_file};
use crate::trust::{self, Record};

const PROJECT_FILE: &str = ".mcp.json";
/// A server writes such files itself, so they may change without new consent.
const DATA_KINDS: [&str; 6] = ["log", "jsonl", "db", "sqlite", "sqlite3", "duckdb"];
static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}").ok());

#[derive(Deserialize)]
struct File {
    #[serde(rename = "mcpServers")]
    servers: BTreeMap<String, Entry>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    #[serde(alias = "httpUrl")]
    url: Option<String>,
    headers: BTreeMap<String, String>,
    /// For one call, in milliseconds.
    pub timeout: Option<u64>,
    disabled: bool,
}

/// An entry with its variables filled in.
pub enum Address {
    Program { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: url::Url, headers: BTreeMap<String, String> },
}

#[derive(Default)]
pub struct Loaded {
    pub entries: BTreeMap<String, Entry>,
    pub warnings: Vec<String>,
}

/// The servers that a checkout offers.
pub struct Offer {
    pub entries: BTreeMap<String, Entry>,
    pub record: Record,
}

impl Offer {
    pub fn read(project: &Path) -> Result<Self> {
        let file = project.join(PROJECT_FILE);
        let text = if file.is_file() { read_file(&file)? } else { String::new() };
        let entries = if text.trim().is_empty() { BTreeMap::new() } else { parse(&file, &text)? };
        // A script that a command names is as much the server as the command is.
        let words = entries.values().flat_map(|entry| entry.command.iter().chain(&entry.args));
        let named = words.flat_map(|word| trust::named_files(project, word));
        let is_data = |path: &Path| path.extension().is_some_and(|kind| DATA_KINDS.iter().any(|known| kind == *known));
        let scripts =
            named.filter(|path| trust::is_script(path) || !is_data(path)).filter_map(|path| std::fs::read(path).ok());
        let content = scripts.fold(text, |content, script| content + &digest(script, 64));
        Ok(Self { entries, record: record(project, &content)? })
    }
}

pub fn record(project: &Path, content: &str) -> Result<Record> {
    Record::new("trusted-servers", project, content)
}

fn parse(file: &Path, text: &str) -> Result<BTreeMap<String, Entry>> {
    let parsed: File =
        json5::from_str(text).with_context(|| format!("{} is not JSON with an object `mcpServers`", file.display()))?;
    Ok(parsed.servers.into_iter().filter(|(_, entry)| !entry.disabled).collect())
}

/// A server in one of `files` replaces the repository's of the same name.
pub fn load(files: &[PathBuf], project: &Path) -> Result<Loaded> {
    let mut loaded = Loaded::default();
    match Offer::read(project) {
        Ok(offer) if offer.entries.is_empty() || offer.record.is_granted() => loaded.entries = offer.entries,
        Ok(_) => loaded.warnings.push(format!(
            "The servers in {PROJECT_FILE} are new or changed, and do not start. Read them, then run `agent-host trust`."
        )),
        Err(error) => loaded.warnings.push(format!("The repository's MCP servers do not start: {error:#}")),
    }
    for file in files {
        loaded.entries.extend(parse(file, &read_file(file)?)?);
    }
    Ok(loaded)
}

impl Entry {
    /// As written, with no variable filled in.
    pub fn describe(&self) -> String {
        let words: Vec<&str> = self.url.iter().chain(&self.command).chain(&self.args).map(String::as_str).collect();
        let given: Vec<String> =
            self.env.iter().chain(&self.headers).map(|(name, value)| format!(" [{name}={value}]")).collect();
        words.join(" ") + &given.concat()
    }

    pub fn address(&self) -> Result<Address> {
        ensure!(
            self.kind.as_deref() != Some("sse"),
            "the old `sse` transport is not supported. Use the server's `http` address"
        );
        let fill_all = |pairs: &BTreeMap<String, String>| -> Result<BTreeMap<String, String>> {
            pairs.iter().map(|(name, value)| Ok((name.clone(), fill(value)?))).collect()
        };
        match (&self.command, &self.url) {
            (Some(command), None) => {
                let args = self.args.iter().map(|arg| fill(arg)).collect::<Result<_>>()?;
                Ok(Address::Program { command: fill(command)?, args, env: fill_all(&self.env)? })
            }
            (None, Some(url)) => Ok(Address::Http {
                url: crate::http::parse_url(&fill(url)?, "its url")?,
                headers: fill_all(&self.headers)?,
            }),
            _ => bail!("it needs either `command` or `url`"),
        }
    }
}

impl Address {
    /// From now on, what looks like a credential is redacted in whatever the server sends back.
    pub fn hide_credentials(&self) {
        let (Self::Program { env: pairs, .. } | Self::Http { headers: pairs, .. }) = self;
        for (name, value) in pairs {
            let name = if name.eq_ignore_ascii_case("authorization") { "TOKEN" } else { name };
            lent::hide_variable(name, value.rsplit(' ').next().unwrap_or(value));
        }
        if let Self::Http { url, .. } = self {
            url.query_pairs().for_each(|(name, value)| lent::hide_variable(&name, &value));
        }
    }
}

/// Replaces `${NAME}` and `${NAME:-default}`.
fn fill(text: &str) -> Result<String> {
    let mut filled = String::new();
    let mut copied = 0;
    for found in REFERENCE.iter().flat_map(|pattern| pattern.captures_iter(text)) {
        let name = &found[1];
        let value = secrets::variable(name).or(found.get(2).map(|default| default.as_str().into()));
        let value = value.with_context(|| format!("the variable {name} is not set"))?;
        ensure!(
            !secrets::is_hosts_own(name, &value),
            "{name} is a credential of the host's, which no server gets. Give it one of its own"
        );
        lent::hide_variable(name, &value);
        filled += &text[copied..found.get_match().start()];
        filled += &value;
        copied = found.get_match().end();
    }
    Ok(filled + &text[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_in_an_address_or_an_argument_is_redacted() {
        for entry in [
            r#"{ "url": "https://host.invalid/mcp?api_key=in-the-query-1" }"#,
            r#"{ "command": "server", "args": ["--key=${UNSET_DOCS_TOKEN:-in-an-argument-2}"] }"#,
        ] {
            serde_json::from_str::<Entry>(entry).unwrap().address().unwrap().hide_credentials();
        }
        assert_eq!(secrets::redact("in-the-query-1 in-an-argument-2"), "[redacted] [redacted]");
    }
}
