//! A tree and a command in, a verdict out. The command runs in a clean room, never in the model's sandbox.

mod proof;
mod room;
mod tool_cache;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use shared_schema::CommitId;
use shared_schema::event::{Check, Evidence, Kind, Step};

pub use shared_schema::is_test;

use self::proof::Examiner;
use self::room::{CleanRoom, Trial};
use self::tool_cache::ToolCache;
use crate::environment::{Environment, Isolated, Source};
use crate::events::Emit;
use crate::journal::Journal;
use crate::repo::Changed;
use crate::stop::Flow;
use crate::text::listed;

/// A command that rewrites files, as a formatter does, gets this many runs to leave them alone.
const MAX_ROUNDS: u32 = 3;

pub struct Checker {
    environment: Rc<Environment>,
    journal: Rc<Journal>,
    /// The base never changes, so it is tried once.
    on_base: OnceCell<Trial>,
    is_setup_repeatable: Cell<Option<bool>>,
    /// That of the last check, for its proof.
    tool_cache: Cell<Option<ToolCache>>,
}

/// A trial, and the commit that it is the verdict on.
struct Settled {
    commit: CommitId,
    trial: Trial,
}

impl Checker {
    pub fn new(environment: Rc<Environment>, journal: Rc<Journal>) -> Self {
        Self {
            environment,
            journal,
            on_base: OnceCell::new(),
            is_setup_repeatable: Cell::default(),
            tool_cache: Cell::default(),
        }
    }

    /// Checks the work as it stands. What the command rewrites joins the work.
    pub async fn check(&self, command: &str) -> Flow<Check> {
        self.journal.begin(Step::Verify, command);
        let check = match self.environment.isolated() {
            Some(isolated) => Box::pin(self.check_in_clean_room(isolated, command)).await?,
            None => self.check_in_place(command).await?,
        };
        self.journal.emit(Kind::Checked(check.clone()));
        self.journal.end(Step::Verify, check.passed);
        Ok(check)
    }

    /// After a pass: finds out whether it owes anything to the change. `None` in place, where there is no base to try.
    pub async fn examine(&self, command: &str) -> Flow<Option<Evidence>> {
        let Some(isolated) = self.environment.isolated() else { return Ok(None) };
        self.journal.emit(Kind::Progress { text: "running the check without the change".into() });
        // A verdict that a cache may have swayed decides no outcome, and is not kept for later checks.
        let decides_outcome = self.journal.state().start.settings.require_proof;
        let cache = self.tool_cache.take().filter(|_| !decides_outcome);
        let is_warm = cache.is_some();
        let room = CleanRoom { tool_cache: cache.into(), ..self.room(isolated, command) };
        let base_passes = async || match self.on_base.get() {
            None if is_warm => Ok(room.run(&isolated.source.base).await?.passes()),
            _ => Ok(self.on_base(&room).await?.passes()),
        };
        let examiner = Examiner { room: &room, work: &isolated.tip(&self.journal) };
        let evidence = Box::pin(examiner.examine(base_passes)).await?;
        self.journal.emit(Kind::Examined(evidence.clone()));
        Ok(Some(evidence))
    }

    fn room<'a>(&'a self, isolated: &'a Isolated, command: &'a str) -> CleanRoom<'a> {
        CleanRoom {
            environment: &self.environment,
            source: &isolated.source,
            command,
            scope: self.journal.state().start.scope.clone(),
            is_setup_repeatable: &self.is_setup_repeatable,
            tool_cache: Cell::default(),
        }
    }

    async fn on_base(&self, room: &CleanRoom<'_>) -> Flow<&Trial> {
        if let Some(known) = self.on_base.get() {
            return Ok(known);
        }
        let trial = Trial { tool_cache: None, ..room.run(&room.source.base).await? };
        Ok(self.on_base.get_or_init(|| trial))
    }

    async fn check_in_place(&self, command: &str) -> Flow<Check> {
        let result = self.environment.shell(command).await?;
        Ok(Check {
            command: command.into(),
            passed: result.succeeded(),
            tree: None,
            output: result.text,
            fails_on_base: None,
            doubt: None,
        })
    }

    async fn check_in_clean_room(&self, isolated: &Isolated, command: &str) -> Flow<Check> {
        let room = self.room(isolated, command);
        let Source { repo, base } = &isolated.source;
        self.environment.prepare_for_copies().await?;
        let Settled { commit, trial } = loop {
            let tip = isolated.tip(&self.journal);
            let settled = settle(&room, &tip).await?;
            if !settled.trial.result.succeeded() && settled.commit == tip {
                break settled;
            }
            // The verdict is on the delivered tree only if the model's jobs have changed nothing meanwhile.
            self.environment.stop_jobs().await?;
            if repo.tree(&isolated.tip(&self.journal)).await? == repo.tree(&tip).await? {
                if settled.commit != tip {
                    self.environment.adopt(&settled.commit).await?;
                }
                break settled;
            }
        };
        let tree = repo.tree(&commit).await?;
        let Trial { mut result, mut doubt, tool_cache, .. } = trial;
        self.tool_cache.set(tool_cache);
        let mut fails_on_base = None;
        if !result.succeeded() {
            let has_exited_0 = result.meta.exit_code == Some(0);
            if !has_exited_0 {
                fails_on_base = Some(tree == repo.tree(base).await? || !self.on_base(&room).await?.result.succeeded());
            }
            let is_bad_guess =
                self.journal.state().start.settings.check_guessed && (has_exited_0 || fails_on_base == Some(true));
            doubt = is_bad_guess.then(|| {
                let fault = if has_exited_0 { "rewrites files on every run" } else { "fails without the change too" };
                format!("the guessed check `{command}` {fault}. Name the right one with --verify")
            });
            result.text += &self.environment.account_of_undelivered().await;
        }
        let passed = result.succeeded() && doubt.is_none();
        Ok(Check { command: command.into(), passed, tree: Some(tree), output: result.text, fails_on_base, doubt })
    }
}

/// Runs the command until it leaves the files alone. What it rewrites is kept; what it adds, such as a report, is not.
async fn settle(room: &CleanRoom<'_>, tip: &CommitId) -> Flow<Settled> {
    let Source { repo, base } = room.source;
    let mut commit = tip.clone();
    let mut round = 1;
    loop {
        let mut trial = room.run(&commit).await?;
        let Some(after) = trial.files_after.take().filter(|after| *after != commit) else {
            return Ok(Settled { commit, trial });
        };
        let altered = repo.files_changed(&commit, &after, Changed::Altered).await?;
        let has_deleted = !repo.files_changed(&commit, &after, Changed::Deleted).await?.is_empty();
        if altered.is_empty() && !has_deleted {
            return Ok(Settled { commit, trial });
        }
        if round == MAX_ROUNDS {
            trial.result.is_error = true;
            trial.result.text += &format!(
                "\nThe command exits 0 but rewrites files on every run, so no one tree has passed it: {}",
                listed(&altered)
            );
            return Ok(Settled { commit: tip.clone(), trial });
        }
        // Beside a deletion, a new file may be the old one under another name.
        let tree = if has_deleted { repo.tree(&after).await? } else { repo.overlay(&commit, &after, &altered).await? };
        // Like the checkpoint that it replaces, it stands on the model's own last commit.
        let parents = if tip == base { vec![base.clone()] } else { repo.parents(tip).await? };
        commit = repo.commit(&tree, &parents, "Checkpoint").await?;
        round += 1;
    }
}
