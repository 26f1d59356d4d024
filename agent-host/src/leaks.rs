//! Finds the secrets that the user lent the sandbox in git objects, so that none of them is pushed.

use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::bytes::Regex;
use shared_schema::event::Leak;
use shared_schema::{CommitId, RunState};

use crate::repo::Repo;
use crate::secrets::lent::{self, Lent};
use crate::secrets::{redact, variable};

/// Larger files are data, not settings.
const MAX_SETTINGS_BYTES: u64 = 1 << 20;
/// In a copied folder, only paths with one of these words are read. Source code is full of names such as `token`.
const TELLING_WORDS: [&str; 12] = [
    ".env",
    "secret",
    "credential",
    "private",
    "password",
    "token",
    ".key",
    ".pem",
    ".npmrc",
    ".netrc",
    ".pypirc",
    ".aws",
];
const DEPENDENCY_FOLDERS: [&str; 4] = ["node_modules", "site-packages", "vendor", ".git"];
/// Objects are read this many at a time, which bounds the memory.
const BATCH_OBJECTS: usize = 64;

/// Registers the credentials in `variables` and in the files `copies`, except those that `base` already holds.
pub async fn register_lent(repo: &Repo, base: &CommitId, variables: &[(String, String)], copies: &[PathBuf]) {
    let mut found: Vec<Lent> = variables.iter().flat_map(|(name, value)| lent::in_variable(name, value)).collect();
    found.extend(copied_settings(&repo.root, copies).flat_map(|(file, text)| lent::in_file(&file, &text)));
    if found.is_empty() {
        return;
    }
    let patterns: Vec<&str> = found.iter().map(|lent| lent.value.as_str()).collect();
    let search = repo.git(&[
        "grep",
        "--fixed-strings",
        "--only-matching",
        "--text",
        "-h",
        "--no-color",
        "-f",
        "-",
        base.as_str(),
    ]);
    // git fails where nothing matches. If it fails for another reason, every value counts, which is the safe side.
    let in_base = search.input(patterns.join("\n")).text().await.unwrap_or_default();
    found.into_iter().filter(|lent| !in_base.contains(&lent.value)).for_each(Lent::register);
}

/// The name and the text of each file in `copies` that may hold credentials.
pub fn copied_settings(checkout: &Path, copies: &[PathBuf]) -> impl Iterator<Item = (String, String)> {
    copies.iter().flat_map(|copy| settings_files(checkout, copy)).map(|file| {
        let text = crate::text::decode(&std::fs::read(checkout.join(&file)).unwrap_or_default());
        (file.to_string_lossy().into_owned(), text)
    })
}

fn settings_files(checkout: &Path, copy: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut pending = vec![copy.to_owned()];
    while let Some(path) = pending.pop() {
        let whole = checkout.join(&path);
        let Ok(found) = (if path == copy { whole.metadata() } else { whole.symlink_metadata() }) else { continue };
        let name = path.to_string_lossy().to_lowercase();
        if found.is_dir() && !DEPENDENCY_FOLDERS.iter().any(|folder| path.ends_with(folder)) {
            pending.extend(
                std::fs::read_dir(whole).into_iter().flatten().flatten().map(|entry| path.join(entry.file_name())),
            );
        } else if found.is_file()
            && found.len() <= MAX_SETTINGS_BYTES
            && (path == copy || TELLING_WORDS.iter().any(|word| name.contains(word)))
        {
            files.push(path);
        }
    }
    files
}

/// For a process that did not start the run: registers what is still at hand, and what the run saw leak.
pub async fn recall(repo: &Repo, state: &RunState) {
    let settings = &state.start.settings;
    let variables: Vec<_> = settings.env.iter().filter_map(|name| Some((name.clone(), variable(name)?))).collect();
    if let Some(base) = &state.start.base_commit {
        register_lent(repo, base, &variables, &settings.copy).await;
    }
    for leak in &state.leaks {
        // An object that git has collected is in nothing that could be pushed or shown.
        let content =
            repo.contents(&[&leak.object]).await.ok().and_then(|mut contents| contents.pop()).unwrap_or_default();
        if let Some(value) = content.get(leak.bytes.clone()) {
            Lent { source: leak.source.clone(), value: String::from_utf8_lossy(value).into() }.register();
        }
    }
}

/// Each lent secret in the files, names and messages that `commit` and its history add to `known`.
pub async fn find(repo: &Repo, commit: &CommitId, known: &[&CommitId]) -> Result<Vec<Leak>> {
    let secrets = lent::all();
    if secrets.is_empty() {
        return Ok(Vec::new());
    }
    let patterns = secrets.iter().map(|lent| Regex::new(&regex::escape(&lent.value))).collect::<Result<Vec<_>, _>>()?;
    let store = repo.lfs_store().await?;
    let mut leaks = Vec::new();
    for batch in repo.new_objects(commit, known).await?.chunks(BATCH_OBJECTS) {
        let ids: Vec<&str> = batch.iter().map(|object| object.id.as_str()).collect();
        for (object, content) in batch.iter().zip(repo.contents(&ids).await?) {
            let content = store.resolve(content)?;
            let place = match object.path.as_deref() {
                None => "a commit message".into(),
                Some("") => "a file's name".into(),
                Some(path) => redact(path),
            };
            for (lent, pattern) in secrets.iter().zip(&patterns) {
                let leak = |bytes| Leak {
                    source: lent.source.clone(),
                    place: place.clone(),
                    object: object.id.clone(),
                    bytes,
                };
                leaks.extend(pattern.find(&content).map(|found| leak(found.range())));
            }
        }
    }
    Ok(leaks)
}

/// Such as `conf.py holds the secret from DB_PASSWORD`.
pub fn describe(leaks: &[Leak]) -> String {
    let lines = leaks.iter().map(|leak| format!("{} holds the secret from {}", leak.place, leak.source));
    crate::text::listed(&Vec::from_iter(lines.collect::<std::collections::BTreeSet<_>>()))
}
