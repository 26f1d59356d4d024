//! The role that does the task. Its conversation is the journal's, so it survives a kill.

use std::rc::Rc;

use shared_schema::event::{Kind, Outcome, Purpose, Speaker};
use shared_schema::{Call, Limits, Reply, Todo, plural};

use super::Role;
use super::compact::Compactor;
use super::watch::{self, Watch};
use crate::action::Action;
use crate::conversation::Message;
use crate::events::Emit;
use crate::hooks::{Hooks, Objection, Trigger};
use crate::journal::Journal;
use crate::model::{Caller, NoReply, Question};
use crate::stop::{Ending, Flow};
use crate::tools::{Effects, Runner};

/// Compactions in consecutive turns after which the window is plainly too small.
const MAX_REFILLS: u32 = 4;
/// How often one prompt may be refused as too long, and compacted again.
const MAX_OVERFLOWS: u32 = 4;

pub struct Engineer {
    journal: Rc<Journal>,
    hooks: Rc<Hooks>,
    /// Whether the user is there to say how to go on after an interruption.
    is_interactive: bool,
    watch: Watch,
    /// How many turns in a row have needed a compaction.
    refills: u32,
}

impl Engineer {
    pub fn new(journal: Rc<Journal>, hooks: Rc<Hooks>, is_interactive: bool) -> Self {
        Self { journal, hooks, is_interactive, watch: Watch::default(), refills: 0 }
    }

    /// Gives the model its task, or on a resume whatever the user has said since.
    pub async fn begin(&self) -> Flow {
        let is_new = self.journal.state().user_messages.is_empty();
        let has_acted = self.journal.history().conversation.messages.iter().any(Message::is_from_model);
        let source =
            if is_new || (!has_acted && self.journal.state().attempt_number() > 1) { "startup" } else { "resume" };
        let notes = self.hooks.fire(Trigger::SessionStart { source }).await?.context;
        if is_new {
            self.submit_task().await?;
        }
        // A resume whose message is rejected has nothing to do. A new run still has its task.
        if let Some(rejection) = self.read_inbox().await?.filter(|_| !is_new) {
            return Err(Ending::new(Outcome::Error, rejection));
        }
        // A run that was stopped while it was being checked goes straight back to that.
        if !self.journal.state().asks_to_finish {
            self.journal.tell_model(notes.join("\n"));
        }
        Ok(())
    }

    /// In a session, the user's next message takes the place of a task that a hook rejects.
    async fn submit_task(&self) -> Flow {
        loop {
            let task = self.journal.state().start.task.clone();
            let Some(reason) = self.submit(task).await? else { return Ok(()) };
            if self.is_interactive {
                self.journal.emit(Kind::MessageRejected { reason: reason.clone() });
            }
            if !self.is_interactive || !self.journal.state().has_unsent_task() {
                return Err(Ending::new(Outcome::Error, reason));
            }
        }
    }

    /// Gives the model the messages that wait. Returns the reason if a hook rejected one.
    pub async fn read_inbox(&self) -> Flow<Option<String>> {
        // Gives `Operations::serve_during`, which runs this future, its chance to journal messages that were just sent.
        tokio::task::yield_now().await;
        let mut rejection = None;
        loop {
            self.journal.stop.check()?;
            let Some(text) = self.journal.state().inbox.first().cloned() else { return Ok(rejection) };
            if let Some(reason) = self.submit(text).await? {
                self.journal.emit(Kind::MessageRejected { reason: reason.clone() });
                rejection = Some(reason);
            }
        }
    }

    /// Returns the reason if a hook rejects the message.
    async fn submit(&self, text: String) -> Flow<Option<String>> {
        let verdict = self.hooks.fire(Trigger::UserPromptSubmit { prompt: text.clone() }).await?;
        if let Some(Objection { hook, reason }) = verdict.block {
            return Ok(Some(format!("{hook} rejected the prompt: {reason}")));
        }
        self.journal.emit(Kind::Message { from: Speaker::User, text });
        verdict.context.into_iter().for_each(|note| self.journal.tell_model(note));
        Ok(None)
    }

    fn counted_tokens(&self) -> u64 {
        self.journal.history().measure.unwrap_or_default().tokens
    }
}

impl Role for Engineer {
    async fn wants_a_turn(&mut self) -> Flow<bool> {
        let had_news = !self.journal.state().inbox.is_empty();
        self.read_inbox().await?;
        let state = self.journal.state();
        if self.is_interactive && self.journal.stop.is_turn_interrupted() && !had_news && !state.asks_to_finish {
            return Err(Ending::paused());
        }
        let limit = state.start.settings.limits.max_turns;
        if !state.asks_to_finish && state.attempt_turns() >= limit {
            let reason = format!("the limit of {} is reached", plural(limit, "turn"));
            return Err(Ending::out_of_turns(reason, state.attempt_turns().saturating_mul(2)));
        }
        Ok(!state.asks_to_finish)
    }

    /// Compacts first if the conversation is due for that, and again each time that the endpoint finds it too long.
    async fn next_reply(&mut self, model: &Caller, tools: &Runner) -> Result<Reply, NoReply> {
        let offered = tools.offered();
        let size = || self.journal.history().conversation.size(&offered, self.journal.history().measure);
        let compactor = Compactor { journal: &self.journal, hooks: &self.hooks, model, tools };
        let mut overflows = 0;
        loop {
            let is_due = overflows > 0 || size().likely >= model.limits().compact_at;
            let is_compacted = is_due && compactor.compact(model.limits().compact_at / 5).await?;
            if is_compacted && self.refills + 1 >= MAX_REFILLS {
                return Err(window_too_small(model.limits()).into());
            }
            let conversation = self.journal.history().conversation.clone();
            // A provider may leave old reasoning out of its count, and another model counts in its own way.
            let counted_before = if conversation.is_signed() { 0 } else { self.counted_tokens() };
            let revision = model.revision();
            let question = Question {
                purpose: Purpose::Agent,
                conversation: &conversation,
                tools: &offered,
                size: size(),
                reply_tokens: model.limits().max_turn_tokens,
            };
            match model.ask(&question).await {
                Ok(reply) => {
                    self.refills = if is_compacted { self.refills + 1 } else { 0 };
                    if model.revision() == revision {
                        let warning = self.watch.dropped_context(counted_before, self.counted_tokens());
                        warning.inspect(|warning| self.journal.warn(warning));
                    }
                    return Ok(reply);
                }
                Err(NoReply::Overflow(window)) if overflows < MAX_OVERFLOWS => {
                    model.shrink_window(window);
                    overflows += 1;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    fn end_turn(&mut self, reply: &Reply, effects: &Effects, mut notes: Vec<String>) -> Flow {
        let turn = self.journal.state().turns;
        let asks_to_finish = asks_to_finish(reply);
        self.journal.emit(Kind::TurnFinished { turn, asks_to_finish });
        if !asks_to_finish {
            notes.extend(self.watch.notes_on(reply, effects, &self.journal.state())?);
        }
        notes.into_iter().for_each(|note| self.journal.tell_model(note));
        Ok(())
    }
}

fn window_too_small(Limits { max_context, compact_at, .. }: Limits) -> Ending {
    Ending::limit(
        format!("the context refills as fast as it is compacted: {compact_at} tokens are too few for this task"),
        format!("--max-context {} --compact-at {}", max_context.max(compact_at * 3), compact_at * 2),
    )
}

/// A whole reply in words, with no call but perhaps one that ticks off the plan.
fn asks_to_finish(reply: &Reply) -> bool {
    let is_finished_plan = |call: &Call| matches!(Action::parse(call), Ok(Action::Plan(plan)) if !plan.is_empty() && plan.iter().all(Todo::is_done));
    let is_whole = !reply.is_cut_short() && !reply.is_filtered() && !watch::has_call_as_text(reply);
    is_whole && !reply.text().trim().is_empty() && reply.calls().all(is_finished_plan)
}
