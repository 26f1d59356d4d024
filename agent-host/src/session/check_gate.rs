//! What a run makes of the check's verdict: finish, send the model back, or fail.

use shared_schema::Settings;
use shared_schema::event::{Check, Outcome, Proof, Verified};

use super::Session;
use crate::events::Emit;
use crate::stop::{Ending, Flow};

const MAX_FAILED_CHECKS: u32 = 5;
/// The user did not ask for a guessed check, so it sends the model back only once.
const MAX_FAILED_GUESSES: u32 = 2;
const PROOF_REQUEST: &str = "The check passes, but it also passes without your change's code, so it shows nothing. \
    Add a test that fails without the change, then finish again.";

pub struct CheckGate<'a> {
    session: &'a Session,
    failed_checks: u32,
    has_asked_for_proof: bool,
}

impl<'a> CheckGate<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, failed_checks: 0, has_asked_for_proof: false }
    }

    pub async fn objection(&mut self) -> Flow<Option<String>> {
        let Session { journal, checker, .. } = self.session;
        let settings = journal.state().start.settings.clone();
        let Some(command) = &settings.verify else { return self.unchecked(&settings, "name a command with --verify") };
        let previous = journal.state().check.clone();
        self.session.set_task_done(settings.check_guessed && !settings.require_verify);
        let check = checker.check(command).await?;
        match check.verified() {
            Verified::Passed => self.after_pass(&settings, command).await,
            Verified::Unchecked => self.unchecked(&settings, &check.doubt.unwrap_or_default()),
            Verified::Failed => self.after_failure(&settings, &check, previous.as_ref()),
        }
    }

    fn unchecked(&self, settings: &Settings, reason: &str) -> Flow<Option<String>> {
        if settings.require_verify {
            return Err(Ending::new(
                Outcome::Failed,
                format!("nothing checked the result, and --require-verify is set: {reason}"),
            ));
        }
        if settings.require_proof {
            self.session.journal.warn("--require-proof is set, but without a check that passed there can be no proof.");
        }
        Ok(None)
    }

    fn after_failure(&mut self, settings: &Settings, check: &Check, previous: Option<&Check>) -> Flow<Option<String>> {
        self.failed_checks += 1;
        // A model that finishes again without a change has given up.
        let has_given_up = self.failed_checks > 1 && previous.is_some_and(|previous| previous.tree == check.tree);
        let most = if settings.check_guessed { MAX_FAILED_GUESSES } else { MAX_FAILED_CHECKS };
        if !has_given_up && self.failed_checks < most {
            return Ok(Some(complaint(check)));
        }
        if self.session.is_task_done() {
            return Ok(None);
        }
        // The run ends here, but the model should read why first thing after a resume.
        self.session.journal.tell_model(complaint(check));
        let base = if check.fails_on_base == Some(true) { ", as it does on the base commit" } else { "" };
        Err(Ending::new(Outcome::Failed, failure_of(&check.command) + base))
    }

    async fn after_pass(&mut self, settings: &Settings, command: &str) -> Flow<Option<String>> {
        let Session { journal, checker, .. } = self.session;
        let is_on_request = self.session.is_interactive && !settings.require_proof;
        // With a message waiting, this tree is not the last.
        if settings.no_proof || is_on_request || !journal.state().inbox.is_empty() {
            return Ok(None);
        }
        self.session.set_task_done(!settings.require_proof);
        let proof = checker.examine(command).await?.and_then(|evidence| evidence.proof);
        match proof {
            Some(Proof::NotShown) if settings.require_proof && self.has_asked_for_proof => {
                journal.tell_model(PROOF_REQUEST);
                Err(Ending::new(Outcome::Failed, "the check passes without the change too, and --require-proof is set"))
            }
            Some(Proof::NotShown) if settings.require_proof => {
                self.has_asked_for_proof = true;
                Ok(Some(PROOF_REQUEST.into()))
            }
            None if settings.require_proof => {
                journal.warn("--require-proof is set, but the proof could not be decided.");
                Ok(None)
            }
            _ => Ok(None),
        }
    }
}

/// A check costs no money, so work that a limit cut off still gets one.
pub async fn check_unfinished_work(session: &Session) {
    let Session { journal, environment, checker, .. } = session;
    let state = journal.state().clone();
    let (Some(command), Some(tip), Some(isolated)) =
        (&state.start.settings.verify, &state.checkpoint, environment.isolated())
    else {
        return;
    };
    let is_checked = state.check.and_then(|check| check.tree) == isolated.source.repo.tree(tip).await.ok();
    if !is_checked
        && journal.stop.check().is_ok()
        && let Err(ending) = checker.check(command).await
    {
        journal.warn(&format!("The work so far was not checked: {}", ending.reason));
    }
}

/// How the reason begins for which a failed check ends a run.
pub fn failure_of(command: &str) -> String {
    format!("the check `{command}` fails")
}

/// What the model hears of a failed check.
fn complaint(check: &Check) -> String {
    let base = match check.fails_on_base {
        Some(true) => " It also fails without your changes, so tell old failures from new ones.",
        Some(false) => " It passes without your changes, so they broke it.",
        None => "",
    };
    format!(
        "The check `{}` failed.{base} Fix the cause, or finish again and say why it cannot pass.\n{}",
        check.command, check.output
    )
}
