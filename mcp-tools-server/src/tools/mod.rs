//! The six tools. Each takes typed arguments and returns a [`Report`], or an error worded for the caller.

mod edit;
mod git;
mod last_outline;
mod read;
mod search;
mod shell;
mod symbols;
mod text;

use anyhow::{Result, ensure};
use shared_schema::tools::ToolCall;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::last_outline::LastOutline;
use crate::cap::{Cap, Report};
use crate::checkpoint::Checkpoints;
use crate::folders::Folders;
use crate::process::Processes;

pub struct Toolbox {
    pub folders: Folders,
    pub processes: Processes,
    pub cap: Cap,
    pub read_only: bool,
    pub is_lean: bool,
    pub last_outline: LastOutline,
    /// Present when the server runs for agent-host.
    pub checkpoints: Option<Checkpoints>,
}

pub struct CallContext {
    pub cancelled: CancellationToken,
    /// The end of a command's output, for progress notifications.
    pub status: watch::Sender<String>,
    pub status_lines: usize,
}

impl Toolbox {
    /// Blocks until the tool is done.
    pub fn call(&self, call: ToolCall, context: &CallContext) -> Result<Report> {
        ensure!(!self.read_only || call.only_reads(), "This server runs with --read-only, so it changes nothing.");
        match call {
            ToolCall::ReadFile(args) => read::run(self, args, context),
            ToolCall::EditFile(args) => edit::run(&self.folders, &args),
            ToolCall::Ripgrep(args) => search::run(self, args, context),
            ToolCall::TreeSitterSymbols(args) => symbols::run(&self.folders, &args, context),
            ToolCall::RunShell(args) => shell::run(self, &args, context),
            ToolCall::Git(args) => git::run(self, &args, context),
        }
    }
}
