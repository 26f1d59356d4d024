//! The secrets that the user lends the sandbox with `--env` and `--copy`: how they are recognised, and which are known.

use std::sync::{LazyLock, PoisonError, RwLock};

use regex::Regex;

/// A shorter value occurs by chance, and would block honest work.
const MIN_BYTES: usize = 8;
/// From this length a value counts as a secret even if it is all small letters.
const MAX_WORD_BYTES: usize = 20;
const TELLING_ENDS: [&str; 11] =
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "PASS", "PWD", "CREDENTIALS", "AUTH", "SALT"];
/// A name that ends in one of these says where a credential is, or how it is used.
const HARMLESS_ENDS: [&str; 14] = [
    "FILE", "PATH", "DIR", "URL", "URI", "ENDPOINT", "HOST", "DOMAIN", "NAME", "TYPE", "HEADER", "BACKEND", "TTL",
    "TIMEOUT",
];
/// How well-known services' tokens begin.
const TOKEN_STARTS: [&str; 14] = [
    "sk-",
    "sk_live_",
    "rk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "AIza",
    "eyJ",
    "npm_",
    "hf_",
];

/// A name and a value, as `.env`, INI, TOML, YAML and JSON write them.
static ASSIGNMENT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r#"([\w.-]+)["']?[ \t]*[=:][ \t]*(?:"((?:[^"\\\r\n]|\\.)*)"|'([^'\r\n]*)'|([^\s"'{\[/][^\s]*|/[^\s/][^\s]*))"#,
    )
    .ok()
});
static PRIVATE_KEY: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?s)-----BEGIN[A-Z ]*PRIVATE KEY[A-Z ]*-----(.*?)-----END").ok());

static LENT: RwLock<Vec<Lent>> = RwLock::new(Vec::new());

#[derive(Debug, Clone, PartialEq)]
pub struct Lent {
    /// The variable or the file that it came from.
    pub source: String,
    pub value: String,
}

impl Lent {
    /// From now on the value is redacted, and [`all`] lists it.
    pub fn register(self) {
        super::hide(&self.value);
        let mut lent = LENT.write().unwrap_or_else(PoisonError::into_inner);
        if lent.iter().all(|known| known.value != self.value) {
            lent.push(self);
        }
    }
}

pub fn all() -> Vec<Lent> {
    LENT.read().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Whether the value of `name` looks like a credential, however short it is.
pub fn is_credential(name: &str, value: &str) -> bool {
    // A plain word such as `development` is a placeholder, and redacting it would garble the project's files.
    let is_plain_word = value.len() < MAX_WORD_BYTES && value.chars().all(|c| c.is_ascii_lowercase());
    let is_working_folder = ["PWD", "OLDPWD"].contains(&name) && value.starts_with('/');
    (has_telling_name(name) && !is_plain_word && !is_working_folder)
        || is_known_token(value)
        || password_in(value).is_some()
}

fn has_telling_name(name: &str) -> bool {
    let name = name.to_uppercase();
    let words: Vec<&str> = name.split(['_', '-', '.']).collect();
    words.iter().any(|word| TELLING_ENDS.iter().any(|end| word.ends_with(end)))
        && !words.iter().any(|word| ["PUBLIC", "PUBLISHABLE"].contains(word))
        && words.last().is_some_and(|last| !HARMLESS_ENDS.contains(last))
}

fn is_known_token(value: &str) -> bool {
    value.len() >= MAX_WORD_BYTES && !value.contains(' ') && TOKEN_STARTS.iter().any(|start| value.starts_with(start))
}

fn password_in(url: &str) -> Option<String> {
    url::Url::parse(url).ok()?.password().map(String::from)
}

/// The strings to look for, if the variable is a credential.
pub fn in_variable(name: &str, value: &str) -> Vec<Lent> {
    // A credential may be a whole file, such as a service account's JSON or a private key.
    let mut values: Vec<String> = in_file(name, value).into_iter().map(|lent| lent.value).collect();
    if is_credential(name, value) && (values.is_empty() || !value.contains('\n')) {
        values.splice(..0, value.lines().map(|line| line.trim().to_owned()));
    }
    values.extend(password_in(value).filter(|password| is_credential("PASSWORD", password)));
    long_enough(values.into_iter().map(|value| Lent { source: name.into(), value }))
}

/// From now on the credential in this variable is redacted, if it holds one.
pub fn hide_variable(name: &str, value: &str) {
    in_variable(name, value).iter().for_each(|lent| super::hide(&lent.value));
}

/// The credentials in a file of settings or keys.
pub fn in_file(file: &str, text: &str) -> Vec<Lent> {
    let mut found = Vec::new();
    let mut add = |source: String, value: &str| found.push(Lent { source, value: value.into() });
    for key in PRIVATE_KEY.iter().flat_map(|pattern| pattern.captures_iter(text)) {
        // A key may be quoted a line at a time, and JSON writes its line ends as escapes.
        key[1]
            .replace("\\n", "\n")
            .split_whitespace()
            .filter(|line| line.len() >= MAX_WORD_BYTES)
            .for_each(|line| add(file.into(), line));
    }
    for pair in ASSIGNMENT.iter().flat_map(|pattern| pattern.captures_iter(text)) {
        let value = pair.iter().skip(2).flatten().next().map_or("", |value| value.as_str());
        if is_credential(&pair[1], value) && !value.starts_with('$') {
            add(format!("{} in {file}", &pair[1]), value);
            if let Some(password) = password_in(value).filter(|password| is_credential("PASSWORD", password)) {
                add(format!("{} in {file}", &pair[1]), &password);
            }
        }
    }
    if file.ends_with("netrc") {
        let words: Vec<&str> = text.split_whitespace().collect();
        words
            .windows(2)
            .filter(|pair| pair[0] == "password")
            .for_each(|pair| add(file.into(), pair[1].trim_matches('"')));
    }
    let only_word = Some(text.trim()).filter(|word| !word.contains(char::is_whitespace));
    for word in text.split_whitespace().filter(|word| is_known_token(word) || password_in(word).is_some()) {
        add(file.into(), word);
    }
    if let Some(word) =
        only_word.filter(|word| is_credential(file.rsplit('/').next().unwrap_or(file), word) || looks_random(word))
    {
        add(file.into(), word);
    }
    long_enough(found.into_iter())
}

/// Letters and digits only, or base64, and longer than a word.
fn looks_random(word: &str) -> bool {
    let word = word.trim_end_matches('=');
    word.len() >= 32
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '+')
        && word.contains(|c: char| c.is_ascii_digit())
        && word.contains(|c: char| c.is_ascii_alphabetic())
}

fn long_enough(found: impl Iterator<Item = Lent>) -> Vec<Lent> {
    let mut seen = std::collections::HashSet::new();
    found.filter(|lent| lent.value.len() >= MIN_BYTES && seen.insert(lent.value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(found: Vec<Lent>) -> Vec<String> {
        found.into_iter().map(|lent| lent.value).collect()
    }

    #[test]
    fn credentials_are_found_in_the_usual_files() {
        for text in [
            "MODE=development\r\nexport API_KEY=s3cret-value # ours\r\n",
            "DB_PASS='s3cret-value'",
            "{\"name\":\"long-enough-1\",\"clientSecret\":\"s3cret-value\"}",
            "database:\n  password: s3cret-value\n  token_url: https://x.invalid/oauth",
            "//registry.invalid/:_authToken=s3cret-value",
        ] {
            assert!(values(in_file("file", text)).contains(&"s3cret-value".into()), "{text}");
        }
        assert_eq!(values(in_file("config/master.key", "s3cret-value\n")), ["s3cret-value"]);
        assert_eq!(values(in_file(".netrc", "machine h login someone-long\n password s3cret-value")), ["s3cret-value"]);
        let line = "A".repeat(64);
        let account = format!(r#"{{ "k": "-----BEGIN PRIVATE KEY-----\n{line}\n-----END PRIVATE KEY-----\n" }}"#);
        assert_eq!(values(in_file("file", &account)), [line]);
    }

    #[test]
    fn a_password_in_a_url_counts_alone_too() {
        let url = "postgres://app:s3cret-value@db/app";
        assert_eq!(values(in_variable("DATABASE_URL", url)), [url, "s3cret-value"]);
    }

    #[test]
    fn ordinary_settings_are_no_secrets() {
        let text = "NODE_ENV=production\nPASSWORD=postgres\nKEY_FILE=./keys/dev-1.pem\nPUBLIC_KEY=abc123def456\n\
                    AUTH_URL=https://x.invalid/a\nTOKEN=${OTHER_TOKEN}\nAPI_KEY=\nHOST=db-1.internal\nSECRET=short1";
        assert_eq!(values(in_file(".env", text)), [""; 0]);
        assert_eq!(values(in_variable("TERM", "xterm-256color")), [""; 0]);
        assert_eq!(values(in_variable("PWD", "/home/someone/code/app")), [""; 0]);
    }
}
