//! A conversation, and its form on the wire.

use serde_json::{Value, json};
use shared_schema::Reply;

#[derive(Debug, Clone, PartialEq)]
pub enum Message {
    System(String),
    User(String),
    Assistant(Box<Reply>),
    Tool { call_id: String, text: String },
}

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub schema: Value,
}

/// The messages and tools of one request, serialised once for all its attempts.
pub struct Prompt {
    pub(super) messages: Vec<Value>,
    pub(super) tools: Vec<Value>,
}

impl Prompt {
    pub fn new(messages: &[Message], tools: &[Tool]) -> Self {
        Self { messages: messages.iter().map(Message::wire).collect(), tools: tools.iter().map(Tool::wire).collect() }
    }

    /// The size of the messages from number `first` on. From the start, the tools count too.
    pub fn bytes_from(&self, first: usize) -> u64 {
        let tools = self.tools.iter().filter(|_| first == 0);
        self.messages.iter().skip(first).chain(tools).map(|part| part.to_string().len() as u64).sum()
    }
}

impl Tool {
    pub fn wire(&self) -> Value {
        json!({ "type": "function", "function": { "name": self.name, "description": self.description, "parameters": self.schema } })
    }
}

impl Message {
    pub fn bytes(&self) -> u64 {
        self.wire().to_string().len() as u64
    }

    fn wire(&self) -> Value {
        match self {
            Self::System(text) => json!({ "role": "system", "content": text }),
            Self::User(text) => json!({ "role": "user", "content": text }),
            Self::Tool { call_id, text } => {
                json!({ "role": "tool", "tool_call_id": call_id, "content": if text.is_empty() { "(no output)" } else { text } })
            }
            Self::Assistant(reply) => assistant(reply),
        }
    }
}

fn assistant(reply: &Reply) -> Value {
    let content = match (reply.text.trim().is_empty(), reply.calls.is_empty()) {
        (false, _) => json!(reply.text),
        (true, false) => Value::Null,
        (true, true) => json!("(no reply)"),
    };
    let mut message = json!({ "role": "assistant", "content": content });
    if !reply.calls.is_empty() {
        // Broken JSON or an odd name in the history makes providers refuse every later request.
        let calls = reply.calls.iter().map(|call| {
            let is_valid = !call.arguments.trim().is_empty() && call.parsed_arguments().is_ok();
            let name: String = call.name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
            let function = json!({ "name": if name.is_empty() { "unnamed" } else { &name }, "arguments": if is_valid { &call.arguments } else { "{}" } });
            json!({ "id": call.id, "type": "function", "function": function })
        });
        message["tool_calls"] = calls.collect();
    }
    let is_accepted = |item: &&Value| {
        let needs_signature = item["format"]
            .as_str()
            .is_some_and(|format| format.starts_with("anthropic") || format.starts_with("google"));
        item["type"] != "reasoning.text"
            || !needs_signature
            || item["signature"].as_str().is_some_and(|signature| !signature.is_empty())
    };
    let details: Vec<&Value> = reply.reasoning_details.iter().filter(is_accepted).collect();
    if !details.is_empty() {
        message["reasoning_details"] = json!(details);
    }
    message
}
