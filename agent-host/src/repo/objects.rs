//! Reads objects in bulk, and composes trees, without touching the user's index.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use shared_schema::{CommitId, TreeId};

use super::{Git, Repo};

pub struct Object {
    pub id: String,
    /// `None` for a commit, and empty for its top folder.
    pub path: Option<String>,
}

/// A file, a link or a submodule of a tree.
#[derive(Clone, PartialEq)]
pub struct Entry {
    /// In octal, and all zeros for a deletion.
    pub mode: String,
    pub id: String,
    pub path: PathBuf,
}

impl Entry {
    pub fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }

    pub fn is_deletion(&self) -> bool {
        self.mode == "000000"
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }
}

pub struct Replacement {
    pub old: Entry,
    pub new: Entry,
}

/// A tree in an index of its own.
pub struct ScratchIndex<'a> {
    repo: &'a Repo,
    folder: tempfile::TempDir,
}

impl ScratchIndex<'_> {
    pub fn git(&self, args: &[&str]) -> Git {
        let git = self.repo.git(args).env("GIT_INDEX_FILE", self.folder.path().join("index"));
        git.setting("core.sparseCheckout", "false").setting("core.splitIndex", "false")
    }
}

impl Repo {
    pub async fn scratch_index(&self, commit: &str) -> Result<ScratchIndex<'_>> {
        let index = ScratchIndex { repo: self, folder: tempfile::tempdir()? };
        index.git(&["read-tree", commit]).text().await?;
        Ok(index)
    }

    pub async fn entries(&self, commit: &str) -> Result<Vec<Entry>> {
        let listing = self.git(&["ls-tree", "-r", "-z", commit]).bytes().await?;
        // Each is `mode kind id`, a tab, and the path.
        let entry = |line: &[u8]| {
            let (facts, path) = line.split_at(line.iter().position(|&byte| byte == b'\t')?);
            let mut facts = std::str::from_utf8(facts).ok()?.split(' ');
            Some(Entry {
                mode: facts.next()?.into(),
                id: facts.nth(1)?.into(),
                path: OsStr::from_bytes(&path[1..]).into(),
            })
        };
        Ok(listing.split(|&byte| byte == 0).filter_map(entry).collect())
    }

    pub async fn replacements(&self, from: &CommitId, to: &CommitId) -> Result<Vec<Replacement>> {
        let changes = self.git(&["diff-tree", "-r", "-z", "--no-renames", from.as_str(), to.as_str()]).bytes().await?;
        let fields: Vec<&[u8]> = changes.split(|&byte| byte == 0).collect();
        // Each is `:old-mode new-mode old-id new-id status`, then its path.
        let replacement = |[change, path]: &[&[u8]; 2]| {
            let facts: Vec<&str> = std::str::from_utf8(change.get(1..)?).ok()?.split(' ').collect();
            let [old_mode, new_mode, old_id, new_id, _] = facts[..] else { return None };
            let entry =
                |mode: &str, id: &str| Entry { mode: mode.into(), id: id.into(), path: OsStr::from_bytes(path).into() };
            Some(Replacement { old: entry(old_mode, old_id), new: entry(new_mode, new_id) })
        };
        Ok(fields.as_chunks().0.iter().filter_map(replacement).collect())
    }

    /// The files of `commit`, with `entries` in place of its own.
    pub async fn edit_tree(&self, commit: &CommitId, entries: &[Entry]) -> Result<TreeId> {
        let line = |entry: &Entry| {
            [format!("{} {}\t", entry.mode, entry.id).as_bytes(), entry.path.as_os_str().as_bytes(), b"\0"].concat()
        };
        let index = self.scratch_index(commit.as_str()).await?;
        let update = index.git(&["update-index", "--add", "--replace", "-z", "--index-info"]);
        update.input(entries.iter().flat_map(line).collect::<Vec<u8>>()).text().await?;
        index.git(&["write-tree"]).text().await.map(TreeId::new)
    }

    /// The commits, trees and blobs that `commit` reaches and none of `known` does.
    pub async fn new_objects(&self, commit: &CommitId, known: &[&CommitId]) -> Result<Vec<Object>> {
        let git = known
            .iter()
            .fold(self.git(&["rev-list", "--objects", commit.as_str(), "--not"]), |git, known| git.arg(known.as_str()));
        let object = |line: &str| {
            let mut fields = line.splitn(2, ' ').map(String::from);
            Object { id: fields.next().unwrap_or_default(), path: fields.next() }
        };
        Ok(git.text().await?.lines().map(object).collect())
    }

    pub async fn contents(&self, ids: &[&str]) -> Result<Vec<Vec<u8>>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let output = self.git(&["cat-file", "--batch=%(objectsize)"]).input(ids.join("\n") + "\n").bytes().await?;
        let mut rest = &output[..];
        let mut next = || {
            let mut size = String::new();
            rest.read_line(&mut size)?;
            let mut content = vec![0; size.trim().parse().with_context(|| format!("git says: {size}"))?];
            rest.read_exact(&mut content)?;
            rest.skip_until(b'\n')?;
            Ok(content)
        };
        ids.iter().map(|_| next()).collect()
    }

    /// The files of `onto`, with `paths` as they are in `from`. A path that `from` lacks is deleted.
    pub async fn overlay(&self, onto: &CommitId, from: &CommitId, paths: &[String]) -> Result<TreeId> {
        let wanted: HashSet<&str> = paths.iter().map(String::as_str).collect();
        let changed = self.replacements(onto, from).await?.into_iter().map(|replacement| replacement.new);
        let entries: Vec<Entry> = changed.filter(|entry| wanted.contains(&*entry.path.to_string_lossy())).collect();
        self.edit_tree(onto, &entries).await
    }
}
