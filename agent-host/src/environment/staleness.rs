//! Decides whether what set-up built from the base could stand in for the changed files.

use anyhow::Result;
use shared_schema::{CommitId, is_test};

use super::{Reads, SetupReport, Source};
use crate::repo::Changed;

/// How a commit's files differ from the base's.
#[derive(Default)]
pub struct Change {
    pub added: Vec<String>,
    pub altered: Vec<String>,
    pub deleted: Vec<String>,
    /// The folders that have gained or lost a file or a folder.
    relisted: Vec<String>,
}

/// The need to run set-up again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Need {
    None,
    /// Set-up saw nothing of the change, but it may have asked whether a new file exists.
    Precaution,
    Certain,
}

impl Change {
    pub async fn between(Source { repo, base }: &Source, commit: &CommitId) -> Result<Self> {
        let files = |changed| repo.files_changed(base, commit, changed);
        let (added, altered, deleted, relisted) = tokio::try_join!(
            files(Changed::Added),
            files(Changed::Altered),
            files(Changed::Deleted),
            repo.folders_relisted(base, commit)
        )?;
        Ok(Self { added, altered, deleted, relisted })
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.added.iter().chain(&self.altered).chain(&self.deleted)
    }

    pub fn need_of_rebuild(&self, setup: Option<&SetupReport>) -> Need {
        let Some(setup) = setup else { return Need::None };
        let was_read = |path: &str| setup.reads.as_ref().is_none_or(|reads| reads.contains(path));
        if setup.leaves_jobs
            || self.altered.iter().chain(&self.deleted).chain(&self.relisted).any(|path| was_read(path))
        {
            Need::Certain
        } else if self.added.iter().chain(&self.deleted).any(|path| !is_test(path)) {
            Need::Precaution
        } else {
            Need::None
        }
    }

    /// The deleted files from which set-up may have made something.
    pub fn deleted_but_read(&self, setup: Option<&SetupReport>) -> Vec<&str> {
        let was_read =
            |path: &&String| setup.is_some_and(|setup| setup.reads.as_ref().is_none_or(|reads| reads.contains(*path)));
        self.deleted.iter().filter(was_read).map(String::as_str).collect()
    }

    /// The altered files that the first set-up read and the second did not, so that their products are stale.
    pub fn not_read_again(&self, setup: Option<&SetupReport>, second: &Reads) -> Vec<String> {
        let (Some(first), Some(second)) = (setup.and_then(|setup| setup.reads.as_ref()), second) else {
            return Vec::new();
        };
        self.altered.iter().filter(|path| first.contains(*path) && !second.contains(*path)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rebuild_is_needed_for_what_set_up_opened_or_listed() {
        let report = SetupReport { reads: Some(["calc.c".into(), "ext".into()].into()), ..SetupReport::default() };
        let altered = |path: &str| Change { altered: vec![path.into()], ..Change::default() };
        let added = |path: &str, folder: &str| Change {
            added: vec![path.into()],
            relisted: vec![folder.into()],
            ..Change::default()
        };
        let need = |change: Change| change.need_of_rebuild(Some(&report));
        assert_eq!([altered("calc.c"), added("ext/new/a.c", "ext")].map(need), [Need::Certain; 2]);
        assert_eq!([altered("ext/README"), added("tests/a.py", "tests")].map(need), [Need::None; 2]);
        assert_eq!(need(added(".npmrc", "")), Need::Precaution);
        let unwatched = SetupReport { reads: None, ..SetupReport::default() };
        assert_eq!(altered("README").need_of_rebuild(Some(&unwatched)), Need::Certain);
        assert_eq!(Change::default().need_of_rebuild(Some(&unwatched)), Need::None);
    }
}
