//! `agent-bench`: measures the tool server and the host beside their peers.
//!
//! Each benchmark takes turns between its contenders, so that a change in the machine's load hits them alike, and
//! returns a [`report::Report`].

mod fixture;
mod harness;
mod mcp;
mod memory;
mod program;
mod report;
mod stats;
mod table;
mod tools;
mod transport;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

/// Measures mcp-tools-server and agent-host beside their peers. scripts/bench fetches those and runs everything.
#[derive(Parser)]
#[command(name = "agent-bench", version)]
struct Cli {
    #[command(subcommand)]
    benchmark: Benchmark,
    /// Also write the results to this file as JSON
    #[arg(long, value_name = "FILE", global = true)]
    json: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Compare stdio with StreamableHTTP, or measure any MCP server
    Transport(transport::Options),
    /// Compare the tools with rust-mcp-filesystem, ripgrep and ctags
    Tools(tools::Options),
    /// Compare the host with mini-swe-agent, on a scripted model
    Harness(harness::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report::say(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(cli: Cli) -> Result<()> {
    // Opened first, so that a bad path does not cost a whole run.
    let json = cli.json.as_deref().map(report::create).transpose()?;
    let report = match cli.benchmark {
        Benchmark::Transport(options) => transport::run(options).await?,
        Benchmark::Tools(options) => tools::run(options).await?,
        Benchmark::Harness(options) => harness::run(options).await?,
    };
    if let Some(mut file) = json {
        writeln!(file, "{:#}", serde_json::json!(report)).context("cannot write the JSON")?;
    }
    Ok(write!(std::io::stdout(), "{report}")?)
}
