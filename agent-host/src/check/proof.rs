//! Passing is not proof: a suite that passed before also passes after a change that does nothing.

use shared_schema::CommitId;
use shared_schema::event::{Evidence, Proof, Verified};

use super::is_test;
use super::room::CleanRoom;
use crate::environment::Change;
use crate::environment::Source;
use crate::stop::Flow;

/// Lines by which tests are known that live in the file of the code they test.
const INLINE_TEST_SIGNS: [&str; 6] = ["#[test]", "::test]", "#[cfg(test)]", ">>> ", "import.meta.vitest", "/// ```"];
const UNDECIDED: &str = "not decidable: a run without the change timed out, or could not be trusted";

pub struct Examiner<'a> {
    pub room: &'a CleanRoom<'a>,
    /// The commit on which the check has passed.
    pub work: &'a CommitId,
}

struct Finding {
    proof: Option<Proof>,
    detail: &'static str,
}

impl Examiner<'_> {
    /// `base_passes` runs the check on the base, unless its result is known.
    pub async fn examine(&self, base_passes: impl AsyncFn() -> Flow<Option<bool>>) -> Flow<Evidence> {
        let change = Change::between(self.room.source, self.work).await?;
        let Finding { proof, detail } = self.proof(&change, base_passes).await?;
        let old_tests = self.old_tests(&change).await?;
        Ok(Evidence { tree: self.room.source.repo.tree(self.work).await?, proof, detail: detail.into(), old_tests })
    }

    async fn proof(&self, change: &Change, base_passes: impl AsyncFn() -> Flow<Option<bool>>) -> Flow<Finding> {
        let finding = |proof, detail| Ok(Finding { proof, detail });
        let (tests, code): (Vec<String>, Vec<String>) = change.all().cloned().partition(|path| is_test(path));
        if code.is_empty() {
            return finding(Some(Proof::NotShown), "not shown: no code outside the tests has changed");
        }
        let passes_without_code = if tests.is_empty() {
            base_passes().await?
        } else {
            self.passes_with(&self.room.source.base, self.work, &tests).await?
        };
        match passes_without_code {
            None => finding(None, UNDECIDED),
            Some(true) if self.changes_inline_tests(&code).await? => {
                finding(None, "not decidable: the changed tests share a file with the code")
            }
            Some(true) => finding(Some(Proof::NotShown), "not shown: the check also passes without the change's code"),
            Some(false) if tests.is_empty() => finding(Some(Proof::Shown), "shown: the check fails without the change"),
            Some(false) => match base_passes().await? {
                Some(true) => finding(Some(Proof::Shown), "shown: the change's tests fail without its code"),
                Some(false) => {
                    finding(None, "not decidable: the base already fails, with or without the change's tests")
                }
                None => finding(None, UNDECIDED),
            },
        }
    }

    async fn old_tests(&self, change: &Change) -> Flow<Option<Verified>> {
        let old: Vec<String> =
            change.altered.iter().chain(&change.deleted).filter(|path| is_test(path)).cloned().collect();
        if old.is_empty() {
            return Ok(None);
        }
        let passes = self.passes_with(self.work, &self.room.source.base, &old).await?;
        Ok(passes.map(|passes| if passes { Verified::Passed } else { Verified::Failed }))
    }

    /// Runs the check on the files of `onto`, with `paths` as they are in `from`.
    async fn passes_with(&self, onto: &CommitId, from: &CommitId, paths: &[String]) -> Flow<Option<bool>> {
        let Source { repo, base } = self.room.source;
        let commit = repo.commit(&repo.overlay(onto, from, paths).await?, std::slice::from_ref(base), "Trial").await?;
        Ok(self.room.run(&commit).await?.passes())
    }

    async fn changes_inline_tests(&self, code: &[String]) -> Flow<bool> {
        let Source { repo, base } = self.room.source;
        let only_code =
            repo.commit(&repo.overlay(base, self.work, code).await?, std::slice::from_ref(base), "Trial").await?;
        let diff = repo.diff(base, &only_code).await?;
        Ok(adds_inline_tests(&String::from_utf8_lossy(&diff)))
    }
}

fn adds_inline_tests(diff: &str) -> bool {
    let mut is_in_test_module = false;
    diff.lines().any(|line| {
        // A hunk's heading names the item that it is in.
        if line.starts_with("@@") {
            is_in_test_module = line.contains("mod test");
        }
        line.starts_with('+') && (is_in_test_module || INLINE_TEST_SIGNS.iter().any(|sign| line.contains(sign)))
    })
}
