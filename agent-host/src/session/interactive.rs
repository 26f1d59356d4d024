//! A session: the run waits, with its sandbox warm, whenever the model has finished, and takes the user's commands.

use anyhow::{Context, anyhow};
use shared_schema::event::{Kind, Outcome, Proof, Verified, Wait};
use shared_schema::{Publish, Settings, clip};

use super::finish::Finish;
use super::operations::Command;
use super::{Session, check_gate, delivery, later, result};
use crate::agent::Compactor;
use crate::environment::Isolated;
use crate::events::Emit;
use crate::forge::Publisher;
use crate::hooks::Trigger;
use crate::stop::{Ending, Flow};
use crate::text::one_line;

/// More than anyone reads on a screen; `show` has the rest.
const MAX_DIFF_BYTES: usize = 1 << 20;

/// What follows a command.
enum Next {
    Wait,
    /// The outcome is no longer what it was.
    Reconsider(Ending),
    Work,
    Quit,
}

impl Session {
    pub(super) async fn converse(&self, waits_first: bool, finish: &Finish<'_>) -> Ending {
        let state = self.journal.state().clone();
        let has_work = !state.inbox.is_empty() || (!state.start.task.is_empty() && !state.is_done);
        let mut ending = Ending::done();
        let mut next = match (has_work, waits_first) {
            (true, false) => Next::Work,
            (true, true) => Next::Reconsider(Ending::paused()),
            (false, _) => Next::Reconsider(Ending::done()),
        };
        let mut held_back = if waits_first { state.unsent_messages() } else { 0 };
        // Set-up runs while the user types.
        if let Err(failure) = self.taking_commands(self.open()).await {
            return self.journal.stop.check().err().unwrap_or(failure);
        }
        loop {
            match next {
                Next::Quit if ending.outcome == Outcome::Cancelled => return self.choose_best(false, ending).await,
                Next::Quit => return ending,
                Next::Wait => {}
                Next::Reconsider(new) => {
                    ending = new;
                    self.announce(&ending, finish).await;
                }
                Next::Work => {
                    self.journal.emit(Kind::Continued);
                    self.journal.stop.begin_turn();
                    ending = self.taking_commands(self.timed_climb()).await;
                    if self.journal.stop.check().is_err() {
                        return ending;
                    }
                    // To start again on the same messages would only fail the same way.
                    let state = self.journal.state().clone();
                    let has_not_begun = ending.outcome == Outcome::Error || state.has_unsent_task();
                    held_back = if has_not_begun { state.unsent_messages() } else { 0 };
                    self.announce(&ending, finish).await;
                    let message = format!("Run {} waits for you: {}", self.journal.folder.id, ending.reason);
                    let _ = self.hooks.fire(Trigger::Notification { outcome: ending.outcome, message }).await;
                }
            }
            next = self.hear_user(&ending, held_back, finish).await;
        }
    }

    async fn announce(&self, ending: &Ending, finish: &Finish<'_>) {
        let state = self.journal.state().clone();
        let result = result::describe(&state, finish.place, ending).await;
        let Ending { outcome, reason, raise, .. } = ending.clone();
        self.journal.emit(Kind::Waiting(
            Wait { outcome, reason, raise, verified: result.verified, changes: result.changes }.into(),
        ));
    }

    /// The first `held_back` unsent messages start no work by themselves.
    async fn hear_user(&self, ending: &Ending, held_back: usize, finish: &Finish<'_>) -> Next {
        loop {
            // Between two stretches of work nothing is in flight, so a stop loses nothing.
            if self.journal.stop.check().is_err() {
                return Next::Quit;
            }
            if let Some(command) = self.requests.take() {
                return self.obey(command, ending, finish).await.unwrap_or_else(|failure| {
                    self.journal.warn(&failure.reason);
                    Next::Reconsider(ending.clone())
                });
            }
            if self.journal.state().unsent_messages() > held_back {
                return Next::Work;
            }
            self.journal.emit(Kind::Idle);
            let _ = self.journal.stop.race(self.requests.arrival()).await;
        }
    }

    /// Runs `work`, and meanwhile obeys the commands that cannot disturb it.
    async fn taking_commands<T>(&self, work: impl Future<Output = T>) -> T {
        let obeying = async {
            loop {
                self.requests.arrival().await;
                while let Some(command) = self.requests.take() {
                    let obeyed = match command {
                        Command::Quit => {
                            self.journal.stop.request(Ending::stopped_by_user());
                            Ok(())
                        }
                        command => self.obey_at_any_time(&command).await,
                    };
                    obeyed.unwrap_or_else(|failure| self.journal.warn(&failure.reason));
                }
            }
        };
        tokio::select! {
            output = Box::pin(work) => output,
            never = obeying => never,
        }
    }

    async fn obey_at_any_time(&self, command: &Command) -> Flow {
        match command {
            Command::Diff => {
                let isolated = self.isolated()?;
                let diff = isolated.source.repo.diff(&isolated.source.base, &isolated.tip(&self.journal)).await?;
                let diff = clip(&String::from_utf8_lossy(&diff), MAX_DIFF_BYTES);
                self.journal.emit(Kind::DiffShown { changes: self.environment.changes().await, diff });
            }
            Command::Apply => {
                let state = self.journal.state().clone();
                self.journal.note(&later::apply(&self.isolated()?.source.repo, &state).await?.to_string());
            }
            Command::MaxCost(dollars) => {
                self.model.set_max_cost(*dollars);
                self.change_settings(|settings| settings.limits.max_cost = *dollars);
            }
            Command::MaxTurns(turns) => self.change_settings(|settings| settings.limits.max_turns = *turns),
            _ => return Err(anyhow!("That has to wait until the work pauses. Esc interrupts the model.").into()),
        }
        Ok(())
    }

    async fn obey(&self, command: Command, ending: &Ending, finish: &Finish<'_>) -> Flow<Next> {
        self.journal.stop.begin_turn();
        match command {
            Command::Quit => return Ok(Next::Quit),
            Command::Undo => return self.undo().await,
            Command::Check => return self.check_now(ending).await,
            Command::Publish => self.publish_now(ending, finish).await?,
            Command::Compact => {
                let compactor =
                    Compactor { journal: &self.journal, hooks: &self.hooks, model: &self.model, tools: &self.tools };
                let is_compacted = compactor.compact(0).await.map_err(Ending::from)?;
                self.journal.note(if is_compacted {
                    "The conversation is summarised."
                } else {
                    "There is nothing to summarise."
                });
            }
            Command::Model(rung) => {
                let settings = self.journal.state().start.settings.clone();
                let price = settings.price.filter(|_| settings.model.as_ref() == Some(&rung.model));
                self.model.switch_to(&rung.model, price)?;
                self.change_settings(|settings| {
                    settings.model = Some(rung.model);
                    settings.effort = rung.effort.or(settings.effort);
                    settings.price = price;
                });
            }
            Command::MaxCost(_) | Command::MaxTurns(_) if ending.outcome == Outcome::Limit => {
                self.obey_at_any_time(&command).await?;
                return Ok(Next::Work);
            }
            command => self.obey_at_any_time(&command).await?,
        }
        Ok(Next::Wait)
    }

    fn isolated(&self) -> anyhow::Result<&Isolated> {
        self.environment.isolated().context("A run in place has no checkpoints, so that cannot be done.")
    }

    fn change_settings(&self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.journal.state().start.settings.clone();
        change(&mut settings);
        self.journal.emit(Kind::SettingsChanged { settings: settings.into() });
        self.journal.emit(Kind::BudgetSet { limits: self.model.limits() });
    }

    async fn undo(&self) -> Flow<Next> {
        let isolated = self.isolated()?;
        let state = self.journal.state().clone();
        let said =
            state.user_messages.last().filter(|_| !state.marks.is_empty()).context("There is no message to undo.")?;
        let dropped = isolated.tip(&self.journal);
        // A new sandbox also takes back what the model installed or started.
        self.environment.discard().await?;
        self.journal.emit(Kind::Undone);
        self.set_task_done(false);
        isolated.source.repo.keep(&self.journal.folder.id, &isolated.tip(&self.journal)).await?;
        self.journal.note(&format!(
            "Undone: \"{}\". The files that it made are in the commit {dropped:.12}.",
            one_line(said, 80)
        ));
        self.open().await?;
        let is_finished = state.marks.len() == 1 || self.journal.state().is_done;
        Ok(Next::Reconsider(if is_finished { Ending::done() } else { Ending::paused() }))
    }

    async fn check_now(&self, ending: &Ending) -> Flow<Next> {
        let settings = self.journal.state().start.settings.clone();
        let command = settings.verify.context("There is no check. Name one with --verify.")?;
        self.open().await?;
        let verified = self.checker.check(&command).await?.verified();
        let mut proof = None;
        if verified == Verified::Passed && !settings.no_proof {
            proof = self.checker.examine(&command).await?.and_then(|evidence| evidence.proof);
        }
        let lacks_proof = settings.require_proof && proof == Some(Proof::NotShown);
        let failure = check_gate::failure_of(&command);
        Ok(Next::Reconsider(match (ending.outcome, verified) {
            (Outcome::Done, Verified::Failed) if !settings.check_guessed => Ending::new(Outcome::Failed, failure),
            (Outcome::Failed, Verified::Passed) if ending.reason.starts_with(&failure) && !lacks_proof => {
                Ending::done()
            }
            _ => ending.clone(),
        }))
    }

    async fn publish_now(&self, ending: &Ending, finish: &Finish<'_>) -> Flow {
        let repo = &self.isolated()?.source.repo;
        let mode =
            self.journal.state().start.settings.publish.filter(|mode| *mode != Publish::None).unwrap_or(Publish::Pr);
        let publisher = self.journal.stop.race(Publisher::prepare(repo.clone(), Some(mode))).await??;
        delivery::deliver(&self.journal, repo, ending.outcome).await?;
        let branch = self
            .journal
            .state()
            .delivery
            .clone()
            .context("Nothing has changed, so there is nothing to publish.")?
            .branch;
        finish.publish(&publisher.context("Publishing is off.")?, ending).await?;
        let address = self.journal.state().pr_url.clone();
        self.journal.note(&format!("Published: {}", address.unwrap_or(branch)));
        Ok(())
    }
}
