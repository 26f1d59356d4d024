//! The working model's conversation, folded from events, so that a resumed run has exactly what the live one had.

use std::collections::HashMap;

use shared_schema::event::{Kind, Purpose, Speaker};
use shared_schema::{Api, Block, NextAttempt, Provider, Settings};

use super::{Conversation, Forget, Measure, Message};

const INTERRUPTED: &str = "Interrupted: the run was stopped during this turn, and its changes to files were not kept.";

#[derive(Default)]
pub struct History {
    /// Between compactions it only grows.
    pub conversation: Conversation,
    /// The newest compaction's summary.
    pub summary: String,
    /// The endpoint's newest count of the conversation's tokens.
    pub measure: Option<Measure>,
    /// The digest of the tools in the newest request.
    pub tools: Option<String>,
    /// How many messages the provider has seen. Those never change again.
    sent: usize,
    /// The position of a reply whose effects no checkpoint holds yet.
    open_turn: Option<usize>,
    listener: Listener,
    /// The conversation as it was before the first compaction after a message of the user's, for an undo of that message.
    folded: Vec<Folded>,
    /// Where each message of the user's begins.
    marks: Vec<Mark>,
    /// The conversations of other attempts, by their numbers.
    set_aside: HashMap<usize, Vec<Message>>,
}

struct Folded {
    messages: Vec<Message>,
    summary: String,
}

struct Mark {
    compactions: usize,
    messages: usize,
}

/// Whoever the provider's data in the conversation means something to.
#[derive(Default, PartialEq)]
struct Listener {
    model: Option<String>,
    provider: Option<Provider>,
    api: Api,
}

impl Listener {
    fn of(settings: &Settings) -> Self {
        Self { model: settings.model.clone(), provider: settings.provider(), api: settings.api() }
    }
}

impl History {
    pub fn apply(&mut self, event: &Kind) {
        let messages = &mut self.conversation.messages;
        match event {
            Kind::RunStarted(start) => self.listener = Listener::of(&start.settings),
            Kind::RunResumed { settings } => {
                self.interrupt_open_turn();
                self.follow(settings);
            }
            Kind::SettingsChanged { settings } => self.follow(settings),
            Kind::SystemPrompt { text } if *text != self.conversation.system => {
                self.conversation.system.clone_from(text);
                self.forget(Forget::Signed);
            }
            Kind::Message { from: Speaker::User, text } => {
                self.marks.push(Mark { compactions: self.folded.len(), messages: messages.len() });
                messages.push(Message::user(text));
            }
            Kind::Undone => self.undo(),
            Kind::Message { from: Speaker::Host, text } => self.add_note(text),
            Kind::ModelRequested { purpose: Purpose::Agent, tools, model, .. } => {
                self.listener.model.get_or_insert_with(|| model.clone());
                self.sent = messages.len();
                self.tools.clone_from(tools);
            }
            Kind::ModelSwitched { from, to } if self.listener.model.as_ref() == Some(from) => {
                self.listener.model = Some(to.clone());
                self.forget(Forget::All);
            }
            Kind::AttemptSwitched { from, to, .. } => self.switch_attempt(from.number, to),
            Kind::ReasoningDropped { .. } => self.forget(Forget::Signed),
            Kind::ModelReplied { purpose: Purpose::Agent, reply, tokens, .. } => {
                if tokens.input > 0 {
                    let is_signed = reply.blocks.iter().any(|block| block.opaque().is_some());
                    let hidden_tokens = if is_signed { tokens.output } else { 0 };
                    self.measure = Some(Measure { tokens: tokens.input, messages: messages.len(), hidden_tokens });
                }
                self.open_turn = Some(messages.len());
                messages.push(Message::model(reply.blocks.clone()));
            }
            Kind::ToolFinished { purpose: Purpose::Agent, call_id, result } => {
                messages.push(Message::result(call_id, &result.text, result.is_error));
            }
            Kind::Checkpointed { .. } | Kind::TurnFinished { .. } => self.open_turn = None,
            Kind::Compacted { summary, block, kept } => {
                if self.marks.last().is_some_and(|mark| mark.compactions == self.folded.len()) {
                    self.folded.push(Folded { messages: messages.clone(), summary: self.summary.clone() });
                }
                messages.splice(..messages.len().saturating_sub(*kept), [Message::user(block)]);
                self.summary.clone_from(summary);
                self.forget(Forget::Signed);
            }
            _ => {}
        }
    }

    fn switch_attempt(&mut self, from: usize, to: &NextAttempt) {
        self.interrupt_open_turn();
        let next = match to {
            NextAttempt::Fresh { opening } => vec![Message::user(opening)],
            NextAttempt::Earlier { number } => self.set_aside.remove(number).unwrap_or_default(),
        };
        self.set_aside.insert(from, std::mem::replace(&mut self.conversation.messages, next));
        self.summary.clear();
        self.marks.clear();
        self.folded.clear();
        self.listener.model = None;
        self.forget(Forget::All);
    }

    fn undo(&mut self) {
        let Some(mark) = self.marks.pop() else { return };
        if let Some(Folded { messages, summary }) = self.folded.drain(mark.compactions..).next() {
            self.conversation.messages = messages;
            self.summary = summary;
        }
        self.conversation.messages.truncate(mark.messages);
        self.open_turn = None;
        // The model may have changed since.
        self.forget(Forget::All);
    }

    fn follow(&mut self, settings: &Settings) {
        let listener = Listener::of(settings);
        if self.listener != listener {
            self.listener = listener;
            self.forget(Forget::All);
        }
    }

    /// A note joins the last unsent message, since some chat templates refuse a user message after a tool's.
    fn add_note(&mut self, note: &str) {
        let note = format!("<host>\n{note}\n</host>");
        let messages = &mut self.conversation.messages;
        let unsent = messages.iter_mut().skip(self.sent).next_back().filter(|last| !last.is_from_model());
        match unsent.and_then(|last| last.blocks.last_mut()) {
            Some(Block::Text { text, .. } | Block::Result { text, .. }) => *text += &format!("\n\n{note}"),
            _ => messages.push(Message::user(note)),
        }
    }

    /// The files of a turn without a checkpoint are gone, so its results must not say otherwise.
    fn interrupt_open_turn(&mut self) {
        let Some(position) = self.open_turn.take() else { return };
        let messages = &mut self.conversation.messages;
        messages.truncate(position + 1);
        let calls = messages.last().into_iter().flat_map(Message::calls);
        let results: Vec<Message> = calls.map(|call| Message::result(&call.id, INTERRUPTED, true)).collect();
        messages.extend(results);
    }

    /// Signed reasoning is bound to one model and to the exact messages before it, and so is a token count.
    fn forget(&mut self, what: Forget) {
        self.sent = 0;
        self.measure = None;
        self.conversation.forget(what);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn after(events: &[Value]) -> History {
        let mut history = History::default();
        let opening = [json!({ "type": "run_started", "settings": { "model": "m" } }), said("user", "task")];
        opening.iter().chain(events).for_each(|event| history.apply(&serde_json::from_value(event.clone()).unwrap()));
        history
    }

    fn said(from: &str, text: &str) -> Value {
        json!({ "type": "message", "from": from, "text": text })
    }

    fn requested() -> Value {
        json!({ "type": "model_requested", "purpose": "agent", "model": "m", "max_tokens": 1, "reserved_usd": 0 })
    }

    /// A signed reply with one call, and the call's result.
    fn turn(id: &str) -> Vec<Value> {
        let reply = json!({ "reasoning_details": [{}], "calls": [{ "id": id, "name": "git", "arguments": "{}" }] });
        vec![
            requested(),
            json!({ "type": "model_replied", "purpose": "agent", "reply": reply, "tokens": { "input": 9 }, "cost_usd": 0 }),
            json!({ "type": "tool_finished", "purpose": "agent", "call_id": id, "text": "ok" }),
            json!({ "type": "turn_finished", "turn": 1, "asks_to_finish": false }),
        ]
    }

    fn is_signed(history: &History) -> bool {
        history.conversation.messages.iter().flat_map(|message| &message.blocks).any(|block| block.opaque().is_some())
    }

    #[test]
    fn a_setting_that_changes_during_a_call_leaves_it_one_result() {
        let mut events = turn("a");
        events.insert(2, json!({ "type": "settings_changed", "settings": { "model": "m" } }));
        assert_eq!(after(&events).conversation.messages, after(&turn("a")).conversation.messages);
    }

    #[test]
    fn a_note_joins_an_unsent_message_and_never_a_sent_one() {
        let history = after(&[said("host", "early"), requested(), said("host", "late")]);
        let wanted = [Message::user("task\n\n<host>\nearly\n</host>"), Message::user("<host>\nlate\n</host>")];
        assert_eq!(history.conversation.messages, wanted);
    }

    #[test]
    fn a_turn_that_a_kill_cut_short_reads_as_interrupted() {
        let resumed = json!({ "type": "run_resumed", "settings": { "model": "m" } });
        let history = after(&[&turn("a")[..], &turn("b")[..3], &[resumed]].concat());
        let messages = &history.conversation.messages;
        assert_eq!(messages[2], Message::result("a", "ok", false));
        assert_eq!(messages[4..], [Message::result("b", INTERRUPTED, true)]);
        assert!(is_signed(&history));
    }

    #[test]
    fn compaction_keeps_the_tail_without_its_signatures() {
        let compacted = json!({ "type": "compacted", "summary": "s", "block": "prior", "kept": 2 });
        let history = after(&[turn("a"), turn("b"), vec![compacted]].concat());
        assert_eq!(history.conversation.messages[0], Message::user("prior"));
        assert_eq!(history.conversation.calls().map(|call| &call.id).collect::<Vec<_>>(), ["b"]);
        assert!(!is_signed(&history) && history.measure.is_none());
    }

    #[test]
    fn signatures_end_with_the_wire_the_system_prompt_or_the_listener() {
        for change in [
            json!({ "type": "run_resumed", "settings": { "model": "m", "api": "messages" } }),
            json!({ "type": "run_resumed", "settings": { "model": "m", "provider": "gemini" } }),
            json!({ "type": "system_prompt", "text": "reworded" }),
            json!({ "type": "model_switched", "from": "m", "to": "other" }),
            json!({ "type": "reasoning_dropped", "reason": "" }),
        ] {
            assert!(!is_signed(&after(&[turn("a"), vec![change.clone()]].concat())), "{change}");
        }
        let of_summaries = json!({ "type": "model_switched", "from": "small", "to": "m" });
        assert!(is_signed(&after(&[turn("a"), vec![of_summaries]].concat())));
    }

    #[test]
    fn another_model_gets_no_signatures() {
        let resumed = json!({ "type": "run_resumed", "settings": { "model": "other" } });
        assert!(!is_signed(&after(&[turn("a"), vec![resumed]].concat())));
    }
}
