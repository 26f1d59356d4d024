//! Where a run stands. It follows from the journal alone, and is saved as `state.json` for other programs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::{
    Blocked, Check, Delivery, Event, Evidence, Kind, Leak, Outcome, Purpose, RunResult, Speaker, Start, Verified,
};
use crate::{Attempt, CommitId, Feedback, NextAttempt, OpenPull, Round, SetAside, Settings, Todo, Tokens, Usd};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunState {
    #[serde(flatten)]
    pub start: Start,
    pub started: Timestamp,
    pub updated: Timestamp,
    /// Time spent running, without the gaps between resumes.
    pub elapsed_ms: u64,
    pub plan: Vec<Todo>,
    pub turns: u64,
    pub tokens: Tokens,
    /// Includes the reservation of an attempt in flight.
    pub cost_usd: Usd,
    pub reserved_usd: Usd,
    /// The largest bill that was above its reservation, as happens where an endpoint lists wrong prices.
    pub underpriced_usd: Usd,
    /// The task, and whatever the user said later.
    pub user_messages: Vec<String>,
    /// What the user said that the model has not been given yet, oldest first.
    pub inbox: Vec<String>,
    /// The model's last words.
    pub summary: String,
    pub asks_to_finish: bool,
    /// Whether that wish has been granted: the work got past the review and the check, and ended as done.
    pub is_done: bool,
    pub checkpoint: Option<CommitId>,
    pub left_out: Vec<String>,
    pub blocked: Vec<Blocked>,
    /// Revisions that the reviewer has asked for since the user last spoke.
    pub revisions: u64,
    /// The reviewer's last request, until it approves.
    pub open_review: Option<String>,
    /// The checkpoint that the reviewer last read.
    pub reviewed: Option<CommitId>,
    pub check: Option<Check>,
    pub evidence: Option<Evidence>,
    /// Every place where a lent secret has been seen, whether or not it is still there.
    pub leaks: Vec<Leak>,
    pub is_waiting: bool,
    /// How things stood before each message of the user's that can be undone.
    pub marks: Vec<Mark>,
    pub set_aside: Vec<SetAside>,
    pub withheld: Vec<String>,
    pub refused_hosts: Vec<String>,
    pub delivery: Option<Delivery>,
    /// Whether the work builds on commits that the user added to the run's branch.
    pub has_users_commits: bool,
    pub pr_url: Option<String>,
    /// The commit that the remote's branch was last known to be at.
    pub pushed: Option<CommitId>,
    /// Set once feedback has been taken up. From then on, work goes to this pull request's branch.
    pub pull_request: Option<OpenPull>,
    pub round: Round,
    /// Absent while the run is live, and after a kill.
    pub result: Option<RunResult>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub checkpoint: Option<CommitId>,
    plan: Vec<Todo>,
    summary: String,
    asks_to_finish: bool,
    #[serde(default)]
    is_done: bool,
}

impl RunState {
    pub fn apply(&mut self, event: &Event) {
        let is_running = self.result.is_none()
            && !self.is_waiting
            && !matches!(event.kind, Kind::RunStarted(_) | Kind::RunResumed { .. });
        if is_running {
            self.elapsed_ms += event.time.duration_since(self.updated).as_millis().max(0) as u64;
        }
        self.updated = event.time;
        match &event.kind {
            Kind::RunStarted(start) => {
                self.start = *start.clone();
                self.started = event.time;
            }
            Kind::RunResumed { settings } => self.resume(settings),
            Kind::SettingsChanged { settings } => self.start.settings = *settings.clone(),
            Kind::Waiting(wait) => {
                self.is_waiting = true;
                self.is_done = wait.outcome == Outcome::Done;
            }
            Kind::Continued => self.is_waiting = false,
            Kind::Undone => self.undo(),
            // A session may open before there is a task.
            Kind::MessageReceived { text } if self.start.task.is_empty() && self.user_messages.is_empty() => {
                self.start.task.clone_from(text)
            }
            Kind::MessageReceived { text } => self.inbox.push(text.clone()),
            Kind::MessageRejected { .. } => self.reject_oldest_message(),
            Kind::Message { from, text } => {
                if *from == Speaker::User {
                    self.hear_user(text);
                }
                self.asks_to_finish = false;
                self.is_done = false;
            }
            Kind::ModelRequested { reserved_usd, .. } => {
                self.reserved_usd = *reserved_usd;
                self.cost_usd += *reserved_usd;
            }
            Kind::ModelFailed { tokens, cost_usd, .. } => self.settle(*tokens, *cost_usd),
            Kind::ModelReplied { purpose, reply, tokens, cost_usd } => {
                self.settle(*tokens, *cost_usd);
                if *purpose == Purpose::Agent {
                    self.turns += 1;
                    // A check without a tree says nothing once the model has acted again.
                    self.check.take_if(|check| check.tree.is_none() && reply.has_calls());
                    let text = reply.text();
                    if !text.trim().is_empty() {
                        text.trim().clone_into(&mut self.summary);
                    }
                }
            }
            Kind::ToolBlocked(blocked) => self.blocked.push(blocked.clone()),
            Kind::PlanUpdated { plan } => self.plan.clone_from(plan),
            Kind::Checkpointed { commit, left_out } => {
                self.checkpoint = Some(commit.clone());
                self.left_out.clone_from(left_out);
            }
            Kind::TurnFinished { asks_to_finish, .. } => self.end_turn(*asks_to_finish),
            Kind::Reviewed { approved, comments, commit } => {
                self.reviewed = Some(commit.clone());
                self.revisions += u64::from(!approved);
                self.open_review = (!approved).then(|| comments.clone());
            }
            Kind::Checked(check) => {
                self.check = Some(check.clone());
                self.evidence = None;
            }
            Kind::AttemptSwitched { from, is_unfinished, to } => self.switch_attempt(from, *is_unfinished, to),
            Kind::Examined(evidence) => self.evidence = Some(evidence.clone()),
            Kind::SecretFound(leak) => self.leaks.push(leak.clone()),
            Kind::NetworkRefused { host } if !self.refused_hosts.contains(host) => {
                self.refused_hosts.push(host.clone())
            }
            Kind::Withheld { files } => self.withheld.clone_from(files),
            Kind::Delivered(delivery) => {
                // A commit that came from no checkpoint is the user's.
                self.has_users_commits |= delivery.source.is_none() && self.delivery.is_some();
                self.delivery = Some(delivery.clone());
            }
            Kind::Published { pr_url } => {
                self.pr_url = pr_url.clone().or(self.pr_url.take());
                self.pushed = self.delivery.as_ref().map(|delivery| delivery.commit.clone());
            }
            Kind::FeedbackReceived(feedback) => self.receive(feedback),
            Kind::FeedbackAnswered => self.round = Round::default(),
            Kind::RunFinished(result) => {
                self.is_done = matches!(result.outcome, Outcome::Done | Outcome::PublishFailed);
                self.result = Some(*result.clone());
            }
            _ => {}
        }
    }

    fn resume(&mut self, settings: &Settings) {
        let is_outdated = |check: &mut Check| Some(&check.command) != settings.verify.as_ref();
        self.check.take_if(is_outdated);
        for other in &mut self.set_aside {
            if other.check.take_if(is_outdated).is_some() {
                other.attempt.verified = Verified::Unchecked;
                other.attempt.proof = None;
            }
        }
        self.start.settings = settings.clone();
        self.result = None;
        self.refused_hosts.clear();
        self.is_waiting = false;
        self.reserved_usd = Usd::ZERO;
    }

    fn hear_user(&mut self, text: &str) {
        self.marks.push(Mark {
            checkpoint: self.checkpoint.clone(),
            plan: self.plan.clone(),
            summary: self.summary.clone(),
            asks_to_finish: self.asks_to_finish,
            is_done: self.is_done,
        });
        // The first message is the task, which never waits in the inbox.
        if !self.user_messages.is_empty() {
            self.take_oldest_waiting();
        }
        self.user_messages.push(text.into());
        self.revisions = 0;
    }

    fn reject_oldest_message(&mut self) {
        let oldest_waiting = self.take_oldest_waiting();
        if self.has_unsent_task() {
            self.start.task = oldest_waiting.unwrap_or_default();
        }
    }

    pub fn has_unsent_task(&self) -> bool {
        self.user_messages.is_empty() && !self.start.task.is_empty()
    }

    /// How many things the user has said that the model has not been given, the task included.
    pub fn unsent_messages(&self) -> usize {
        self.inbox.len() + usize::from(self.has_unsent_task())
    }

    fn switch_attempt(&mut self, from: &Attempt, is_unfinished: bool, to: &NextAttempt) {
        use std::mem::take;
        let settings = &mut self.start.settings;
        self.set_aside.push(SetAside {
            attempt: from.clone(),
            is_unfinished,
            price: settings.price,
            plan: take(&mut self.plan),
            summary: take(&mut self.summary),
            asks_to_finish: take(&mut self.asks_to_finish),
            checkpoint: self.checkpoint.take(),
            left_out: take(&mut self.left_out),
            open_review: self.open_review.take(),
            reviewed: self.reviewed.take(),
            check: self.check.take(),
            evidence: self.evidence.take(),
        });
        self.revisions = 0;
        self.marks.clear();
        match to {
            NextAttempt::Fresh { .. } if !settings.then.is_empty() => {
                let rung = settings.then.remove(0);
                // `--price` was given for one model.
                settings.price.take_if(|_| settings.model.as_ref() != Some(&rung.model));
                settings.model = Some(rung.model);
                settings.effort = rung.effort;
            }
            NextAttempt::Fresh { .. } => {}
            NextAttempt::Earlier { number } => {
                let earlier = self.set_aside.extract_if(.., |other| other.attempt.number == *number).next();
                earlier.into_iter().for_each(|earlier| self.take_up(earlier));
            }
        }
    }

    fn end_turn(&mut self, asks_to_finish: bool) {
        self.asks_to_finish = asks_to_finish;
        if asks_to_finish && !self.round.points.is_empty() {
            self.round.replies.push(self.summary.clone());
        }
    }

    fn receive(&mut self, feedback: &Feedback) {
        self.start.base_commit = Some(feedback.base_commit.clone());
        self.pr_url = Some(feedback.pull_request.url.clone());
        self.pushed = Some(feedback.head.clone());
        self.pull_request = Some(feedback.pull_request.clone());
        self.round.points.extend(feedback.points.clone());
        self.round.head.get_or_insert_with(|| feedback.head.clone());
        // Their checkpoints lack what the remote had.
        self.marks.clear();
    }

    fn undo(&mut self) {
        let Some(mark) = self.marks.pop() else { return };
        self.checkpoint = mark.checkpoint;
        self.plan = mark.plan;
        self.summary = mark.summary;
        self.asks_to_finish = mark.asks_to_finish;
        self.is_done = mark.is_done;
        self.left_out.clear();
        self.open_review = None;
        self.user_messages.pop();
        if self.user_messages.is_empty() {
            self.start.task.clear();
        }
    }

    fn take_up(&mut self, earlier: SetAside) {
        self.start.settings.model = Some(earlier.attempt.model);
        self.start.settings.effort = earlier.attempt.effort;
        self.start.settings.price = earlier.price;
        self.plan = earlier.plan;
        self.summary = earlier.summary;
        self.asks_to_finish = earlier.asks_to_finish;
        self.checkpoint = earlier.checkpoint;
        self.left_out = earlier.left_out;
        self.open_review = earlier.open_review;
        self.reviewed = earlier.reviewed;
        self.check = earlier.check;
        self.evidence = earlier.evidence;
    }

    /// The present attempt's number, which is the first that no other has.
    pub fn attempt_number(&self) -> usize {
        let is_free = |number: &usize| self.set_aside.iter().all(|other| other.attempt.number != *number);
        (1..=self.set_aside.len()).find(is_free).unwrap_or(self.set_aside.len() + 1)
    }

    /// The turns of the present attempt, which is what `--max-turns` limits.
    pub fn attempt_turns(&self) -> u64 {
        self.turns.saturating_sub(self.set_aside.iter().map(|other| other.attempt.turns).sum())
    }

    pub fn attempt_cost(&self) -> Usd {
        self.set_aside.iter().fold(self.cost_usd, |left, other| left - other.attempt.cost_usd)
    }

    fn take_oldest_waiting(&mut self) -> Option<String> {
        (!self.inbox.is_empty()).then(|| self.inbox.remove(0))
    }

    fn settle(&mut self, tokens: Tokens, cost: Usd) {
        if cost > self.reserved_usd {
            self.underpriced_usd = self.underpriced_usd.max(cost);
        }
        self.cost_usd = self.cost_usd - std::mem::take(&mut self.reserved_usd) + cost;
        self.tokens += tokens;
    }

    /// The commit that holds the work so far.
    pub fn tip(&self) -> Option<&CommitId> {
        self.checkpoint.as_ref().or(self.start.base_commit.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The state after `events`, which come a second apart.
    fn after(events: &[Value]) -> RunState {
        let mut state = RunState::default();
        for (seq, event) in [json!({ "type": "run_started", "task": "task" })].iter().chain(events).enumerate() {
            let mut event = event.clone();
            event["seq"] = json!(seq);
            event["time"] = json!(Timestamp::from_second(seq as i64).unwrap());
            state.apply(&serde_json::from_value(event).unwrap());
        }
        state
    }

    fn requested(dollars: f64) -> Value {
        json!({ "type": "model_requested", "purpose": "agent", "model": "m", "max_tokens": 9, "reserved_usd": dollars })
    }

    fn replied(purpose: &str, dollars: f64) -> Value {
        json!({ "type": "model_replied", "purpose": purpose, "reply": { "text": purpose }, "tokens": {}, "cost_usd": dollars })
    }

    fn resumed() -> Value {
        json!({ "type": "run_resumed", "settings": {} })
    }

    #[test]
    fn a_reply_replaces_its_reservation_and_a_kill_keeps_it() {
        let state = after(&[
            requested(5.0),
            replied("agent", 1.0),
            requested(3.0),
            resumed(),
            requested(2.0),
            replied("agent", 1.0),
        ]);
        assert_eq!(state.cost_usd, Usd::whole(5));
        assert_eq!(state.underpriced_usd, Usd::ZERO);
    }

    #[test]
    fn only_the_working_models_replies_are_turns() {
        let state = after(&[replied("agent", 1.0), replied("summary", 1.0), replied("review", 1.0)]);
        assert_eq!((state.turns, state.summary.as_str(), state.cost_usd), (1, "agent", Usd::whole(3)));
    }

    #[test]
    fn a_message_waits_until_it_is_given_or_rejected() {
        let received = |text| json!({ "type": "message_received", "text": text });
        let given = |text| json!({ "type": "message", "from": "user", "text": text });
        let rejected = json!({ "type": "message_rejected", "reason": "no" });
        let state =
            after(&[received("a"), given("task"), received("b"), received("c"), given("a"), rejected, resumed()]);
        assert_eq!(state.user_messages, ["task", "a"]);
        assert_eq!(state.inbox, ["c"]);
    }

    #[test]
    fn the_gap_before_a_resume_is_not_running_time() {
        assert_eq!(after(&[requested(1.0), resumed(), requested(1.0)]).elapsed_ms, 2000);
    }
}
