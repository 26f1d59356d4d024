//! Brings a run's change into the user's checkout as uncommitted edits: the one time that the host writes there.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use shared_schema::{CommitId, NamedRef, TreeId};

use super::objects::Entry;
use super::{Committer, Repo, applied_ref};
use crate::text::listed;

/// The files that were written, or else those that stand in the way.
pub enum Applied {
    Written(Vec<String>),
    Conflicts(Vec<String>),
}

/// What differs from the base, by path.
type Changes = BTreeMap<PathBuf, Entry>;

impl std::fmt::Display for Applied {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Written(paths) if paths.is_empty() => write!(out, "The checkout already has the change."),
            Self::Written(paths) => write!(out, "Applied, as uncommitted edits: {}", listed(paths)),
            Self::Conflicts(paths) => write!(
                out,
                "Nothing was changed, because your own changes conflict in: {}. Set those aside, or merge the run's branch.",
                listed(paths)
            ),
        }
    }
}

impl Repo {
    /// Merges the change from `base` to `checkpoint` with whatever the user has changed. `id` is the run's.
    pub async fn apply(
        &self,
        id: &str,
        base: &CommitId,
        checkpoint: &CommitId,
        given: &[NamedRef],
        delivered: Option<&CommitId>,
    ) -> Result<Applied> {
        let work = Committer::new(self, base, checkpoint, given, delivered).await?.work;
        ensure!(work.withheld.is_empty(), "a git filter fails for {}", listed(&work.withheld));
        let parents = std::slice::from_ref(base);
        let theirs = self.commit(&work.tree, parents, "Applied").await?;
        let earlier = self.find_commit(&applied_ref(id)).await;
        let mut paths = BTreeSet::new();
        for commit in earlier.iter().chain([&theirs]) {
            paths.extend(self.changes_since(base, commit).await?.into_keys());
        }
        let wanted = self.changes_since(base, &theirs).await?;
        let is_written = |path: &Path| wanted.get(path).is_none_or(|entry| !entry.is_deletion());
        let mut conflicts: Vec<String> = paths
            .iter()
            .filter(|path| self.is_in_the_way(path, is_written(path), &paths))
            .map(|path| path.display().to_string())
            .collect();
        if !conflicts.is_empty() {
            return Ok(Applied::Conflicts(conflicts));
        }

        // The model's changes to the attributes are written, but not obeyed.
        let index = self.scratch_index(base.as_str()).await?;
        let git = |args: &[&str]| index.git(args).env("GIT_ATTR_SOURCE", base.as_str());
        let listing = |paths: Vec<&PathBuf>| -> Vec<u8> {
            paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect()
        };
        // Git fails where it finds a folder at a file's path, or a link on the way to it.
        let (present, absent) = paths.iter().partition(|path| self.has_file(path));
        git(&["update-index", "--force-remove", "-z", "--stdin"]).input(listing(absent)).text().await?;
        git(&["update-index", "--add", "--replace", "-z", "--stdin"]).input(listing(present)).text().await?;
        let mine = self.commit(&TreeId::new(git(&["write-tree"]).text().await?), parents, "Checkout").await?;
        let merged = self.merge(base, earlier.as_ref(), &mine, &theirs, &mut conflicts).await?;
        if !conflicts.is_empty() {
            return Ok(Applied::Conflicts(conflicts));
        }
        let writing = git(&[
            "read-tree",
            "-m",
            "-u",
            "--no-recurse-submodules",
            mine.as_str(),
            self.edit_tree(&mine, &merged).await?.as_str(),
        ]);
        writing.text().await.context("cannot write in the checkout")?;
        self.git(&["update-ref", &applied_ref(id), theirs.as_str()]).text().await?;
        Ok(Applied::Written(merged.iter().map(|entry| entry.path.display().to_string()).collect()))
    }

    /// Whether writing `path` would cost something that is not among `paths`, or reach the host's own records.
    fn is_in_the_way(&self, path: &Path, is_written: bool, paths: &BTreeSet<PathBuf>) -> bool {
        let is_file_above = path.ancestors().skip(1).any(|above| !paths.contains(above) && self.has_file(above));
        let is_emptied = || paths.iter().any(|inner| inner != path && inner.starts_with(path));
        let is_folder = self.has_folder(path) && (!is_emptied() || (is_written && self.holds_others(path, paths)));
        is_file_above || is_folder || Path::new(&path.to_string_lossy().to_lowercase()).starts_with(".agent/runs")
    }

    /// Whether the checkout has a folder there, with no link on the way to it.
    fn has_folder(&self, path: &Path) -> bool {
        path.ancestors().all(|folder| self.root.join(folder).symlink_metadata().is_ok_and(|found| found.is_dir()))
    }

    fn has_file(&self, path: &Path) -> bool {
        self.root.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir())
            && path.parent().is_some_and(|folder| self.has_folder(folder))
    }

    /// Whether `folder` holds a file that is not among `paths`.
    fn holds_others(&self, folder: &Path, paths: &BTreeSet<PathBuf>) -> bool {
        let entries = std::fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        entries.map(|entry| folder.join(entry.file_name())).any(|inner| {
            if self.has_folder(&inner) { self.holds_others(&inner, paths) } else { !paths.contains(&inner) }
        })
    }

    async fn changes_since(&self, base: &CommitId, commit: &CommitId) -> Result<Changes> {
        Ok(self
            .replacements(base, commit)
            .await?
            .into_iter()
            .map(|change| (change.new.path.clone(), change.new))
            .collect())
    }

    /// The entries that give `mine` the changes from `base` to `theirs`. `earlier` is a version that it may have already.
    pub async fn merge(
        &self,
        base: &CommitId,
        earlier: Option<&CommitId>,
        mine: &CommitId,
        theirs: &CommitId,
        conflicts: &mut Vec<String>,
    ) -> Result<Vec<Entry>> {
        let earlier = earlier.unwrap_or(base);
        let mut originals = Changes::new();
        for commit in [earlier, theirs] {
            originals.extend(
                self.replacements(base, commit).await?.into_iter().map(|change| (change.old.path.clone(), change.old)),
            );
        }
        let (earlier, mine, theirs) = tokio::try_join!(
            self.changes_since(base, earlier),
            self.changes_since(base, mine),
            self.changes_since(base, theirs)
        )?;
        let mut merged = Vec::new();
        for (path, original) in &originals {
            let [earlier, mine, theirs] =
                [&earlier, &mine, &theirs].map(|changes| changes.get(path).unwrap_or(original));
            // The user may have kept the earlier version, built on it, or thrown it away.
            let lacks_earlier = self.merge_file(original, mine, earlier).await?.is_some_and(|with_it| with_it != *mine);
            match self.merge_file(if lacks_earlier { original } else { earlier }, mine, theirs).await? {
                Some(entry) => merged.extend((entry != *mine).then_some(entry)),
                None => conflicts.push(path.display().to_string()),
            }
        }
        Ok(merged)
    }

    /// `None` for a conflict.
    async fn merge_file(&self, original: &Entry, mine: &Entry, theirs: &Entry) -> Result<Option<Entry>> {
        if mine == original || theirs == original || mine == theirs {
            return Ok(Some(if mine == original { theirs } else { mine }.clone()));
        }
        let versions = [mine, original, theirs];
        if !versions.iter().all(|entry| entry.is_file()) {
            return Ok(None);
        }
        let folder = tempfile::tempdir()?;
        let mut merging = self.git(&["merge-file", "--stdout", "--quiet"]);
        for (name, content) in self.contents(&versions.map(|entry| entry.id.as_str())).await?.iter().enumerate() {
            let file = folder.path().join(name.to_string());
            std::fs::write(&file, content)?;
            merging = merging.arg(file);
        }
        let Ok(content) = merging.bytes().await else { return Ok(None) };
        let id = self.git(&["hash-object", "-w", "--stdin"]).input(content).text().await?;
        Ok(Some(Entry { id, ..if mine.mode == original.mode { theirs } else { mine }.clone() }))
    }
}
