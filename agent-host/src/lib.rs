//! `agent-host`: drives a model through a task in a sandbox, and returns a branch, a pull request and a trace.
//!
//! `commands` -> `run` (a run's life) -> `agent` (the loop). `run` alone wires in `model`, `workspace`, `hooks`, `repo`
//! and `publish`. Everything that happens is an event through `recorder`, which `output`, `tui` and `trace` read.
//!
//! The programs are the interface. The library exists for this workspace's evaluation and fuzzing.

mod agent;
pub mod cli;
pub mod commands;
pub mod config;
pub mod guard;
mod hooks;
pub mod http;
mod mcp;
pub mod model;
pub mod output;
mod publish;
pub mod recorder;
pub mod repo;
mod run;
pub mod sandbox;
pub mod secrets;
pub mod stop;
pub mod store;
pub mod text;
mod trace;
mod tui;
pub mod workspace;
