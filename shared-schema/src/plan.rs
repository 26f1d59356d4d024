//! The plan: the list of todos that the model rewrites as it works.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Todo {
    pub content: String,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pending,
    InProgress,
    #[serde(alias = "completed")]
    Done,
}

impl Todo {
    pub fn is_done(&self) -> bool {
        self.status == Status::Done
    }

    /// The step with its note, on one line.
    pub fn text(&self) -> String {
        let note = self.note.iter().filter(|note| !note.is_empty()).map(|note| format!(" ({note})"));
        let text: String = std::iter::once(self.content.clone()).chain(note).collect();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl std::fmt::Display for Todo {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mark = match self.status {
            Status::Pending => ' ',
            Status::InProgress => '>',
            Status::Done => 'x',
        };
        write!(out, "[{mark}] {}", self.text())
    }
}
