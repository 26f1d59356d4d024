//! `--then`: after an attempt that fails, the next model starts from the base. If all fail, the best is delivered.

use anyhow::{Context, Result};
use shared_schema::event::{Kind, Outcome, Verified};
use shared_schema::{Attempt, NextAttempt, RunState};

use super::{Session, result};
use crate::events::Emit;
use crate::journal::Journal;
use crate::repo::Repo;
use crate::stop::{Ending, Flow};
use crate::text::{head_and_tail, last_lines, listed, one_line};

const CHECK_OUTPUT_BYTES: usize = 1500;

impl Session {
    /// Works through as many attempts as it takes, and leaves the best as the present one.
    pub(super) async fn climb(&self) -> Ending {
        loop {
            let ending = self.work_to_an_end().await;
            let Some(isolated) = self.environment.isolated() else { return ending };
            let state = self.journal.state().clone();
            let attempt = result::attempt(&state, Some(&isolated.source.repo), &ending).await;
            let has_failed = ending.outcome == Outcome::Failed
                || ending.is_out_of_turns()
                || (ending.outcome == Outcome::Done && attempt.verified == Verified::Failed);
            let is_stopped = self.journal.stop.check().is_err();
            let is_paused = self.is_interactive && ending.outcome == Outcome::Cancelled && !is_stopped;
            if (ending.outcome == Outcome::Done && !has_failed) || is_paused || is_built_upon(&state) {
                return ending;
            }
            if !has_failed || state.start.settings.then.is_empty() || is_stopped {
                return self.choose_best(has_failed, ending).await;
            }
            if let Err(failure) = self.start_next(attempt, &state).await {
                return failure;
            }
        }
    }

    async fn start_next(&self, failed: Attempt, state: &RunState) -> Flow {
        let changed: Vec<String> = self.environment.changes().await.into_iter().map(|change| change.path).collect();
        let opening =
            format!("{}\n\n<host>\n{}\n</host>", state.user_messages.join("\n\n"), account(&failed, state, &changed));
        self.set_task_done(false);
        self.switch(failed, false, NextAttempt::Fresh { opening }).await
    }

    pub(super) async fn choose_best(&self, has_failed: bool, ending: Ending) -> Ending {
        let Some(isolated) = self.environment.isolated() else { return ending };
        let state = self.journal.state().clone();
        let present = result::attempt(&state, Some(&isolated.source.repo), &ending).await;
        let Some(best) = better_than(&present, &state) else { return ending };
        if let Err(failure) = self.switch(present, !has_failed, NextAttempt::Earlier { number: best.number }).await {
            return failure;
        }
        // A run that was cut short says so, whichever work it delivers.
        match best.outcome {
            _ if !has_failed => ending,
            Outcome::Limit => Ending::out_of_turns(best.reason, best.turns.saturating_mul(2)),
            outcome => Ending::new(outcome, best.reason),
        }
    }

    /// The model and the sandbox change with the attempt, since a session may go on with it.
    async fn switch(&self, from: Attempt, is_unfinished: bool, to: NextAttempt) -> Flow {
        let Some(isolated) = self.environment.isolated() else { return Ok(()) };
        let goes_on = self.is_interactive || matches!(to, NextAttempt::Fresh { .. });
        record_switch(&self.journal, &isolated.source.repo, from, is_unfinished, to).await?;
        if goes_on {
            self.environment.discard().await?;
            let settings = self.journal.state().start.settings.clone();
            self.model.switch_to(settings.model.as_deref().unwrap_or_default(), settings.price)?;
        }
        Ok(())
    }
}

/// For a run that was killed, and so never chose.
pub async fn choose_best_after_kill(journal: &Journal, repo: &Repo) -> Result<()> {
    let state = journal.state().clone();
    let present = result::attempt(&state, Some(repo), &Ending::killed()).await;
    let Some(best) = better_than(&present, &state) else { return Ok(()) };
    record_switch(journal, repo, present, true, NextAttempt::Earlier { number: best.number }).await
}

async fn record_switch(
    journal: &Journal,
    repo: &Repo,
    from: Attempt,
    is_unfinished: bool,
    to: NextAttempt,
) -> Result<()> {
    let id = &journal.folder.id;
    let tip = || journal.state().tip().cloned().context("a run in place has no attempts");
    repo.keep_attempt(id, from.number, &tip()?).await?;
    journal.emit(Kind::AttemptSwitched { from, is_unfinished, to });
    repo.keep(id, &tip()?).await
}

/// Whether someone has taken up the present attempt. Any other would drop what they did or asked for since.
fn is_built_upon(state: &RunState) -> bool {
    state.pull_request.is_some()
        || state.has_users_commits
        || (state.user_messages.len() > 1 && state.delivery.is_some())
}

fn better_than(present: &Attempt, state: &RunState) -> Option<Attempt> {
    let others = state.set_aside.iter().map(|other| other.attempt.clone());
    others.filter(|other| merit(other) > merit(present) && !is_built_upon(state)).max_by_key(merit)
}

/// Any work beats none; then passed, unchecked, failed; then the later.
fn merit(attempt: &Attempt) -> (bool, u8, usize) {
    let verdict = match attempt.verified {
        Verified::Passed => 2,
        Verified::Unchecked => 1,
        Verified::Failed => 0,
    };
    (attempt.commit.is_some(), verdict, attempt.number)
}

/// What the next model hears of a failed attempt. It gets none of the code, which would only lead it the same way.
fn account(failed: &Attempt, state: &RunState, changed: &[String]) -> String {
    let cause = if failed.outcome == Outcome::Done { "the check fails" } else { &failed.reason };
    let mut lines = vec![format!("An earlier attempt was discarded, because {}.", one_line(cause, 300))];
    if !changed.is_empty() {
        lines.push(format!("It had changed {}.", listed(changed)));
    }
    if !state.summary.is_empty() {
        lines.push(format!("Its last words, which may be wrong: {}", one_line(&state.summary, 500)));
    }
    if let Some(check) = state.check.as_ref().filter(|_| failed.verified == Verified::Failed) {
        lines.push(format!("The check ended:\n{}", head_and_tail(&last_lines(&check.output, 25), CHECK_OUTPUT_BYTES)));
    }
    lines.join("\n")
}

/// For a resume: the event that takes up an attempt which was cut short while a better one was delivered.
pub fn return_to_unfinished(state: &RunState, present: Attempt) -> Option<Kind> {
    let unfinished = state.set_aside.iter().find(|other| other.is_unfinished)?;
    let recorded =
        state.result.iter().flat_map(|result| &result.attempts).find(|attempt| attempt.number == present.number);
    let from = recorded.cloned().unwrap_or(present);
    Some(Kind::AttemptSwitched {
        from,
        is_unfinished: false,
        to: NextAttempt::Earlier { number: unfinished.attempt.number },
    })
}
