//! `mcp-tools-server`: six coding tools over MCP.
//!
//! A request flows `transport` -> `mcp` -> `tools`, and its result back through `cap`.

mod cap;
mod checkpoint;
mod folders;
mod jobs;
mod mcp;
mod process;
mod relay;
mod syntax;
mod telemetry;
mod tools;
mod transport;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::{Args, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

/// Six coding tools over MCP, with every result held under a token cap.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    transport: Transport,
}

#[derive(Subcommand)]
enum Transport {
    /// Serve one client on standard input and output
    Stdio(Options),
    /// Serve StreamableHTTP, and print {"url", "token"} when ready
    Http {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        http: transport::HttpOptions,
    },
    /// Serve git as its LFS filter, with the objects that agent-host sent to STATE
    #[command(hide = true)]
    LfsFilter { state: PathBuf },
}

#[derive(Args)]
struct Options {
    /// The folder that the tools work in
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: PathBuf,
    /// The folder for saved output and throwaway files [default: a temporary one, removed at exit]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// The most o200k_base tokens in one result
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = clap::value_parser!(u32).range(200..=100_000))]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    max_result_tokens: u32,
    /// Leave out everything that can write, the shell included
    #[arg(long)]
    read_only: bool,
    /// Let commands write only in the root and the scratch folder (needs Landlock)
    #[arg(long)]
    confine: bool,
    /// Serve agent-host: keep its private repository in DIR, and offer checkpoints
    #[arg(long, value_name = "DIR", hide = true)]
    hosted: Option<PathBuf>,
    /// The root is an overlay, whose upper folder can be read at DIR
    #[arg(long, value_name = "DIR", hide = true, requires = "hosted")]
    upper: Option<PathBuf>,
    /// Spend fewer tokens: no number on each line that is read, and no lines for tests that pass
    #[arg(long)]
    lean: bool,
    /// Relay a loopback port to the proxy on this socket
    #[arg(long, value_name = "SOCKET", hide = true)]
    relay: Option<PathBuf>,
    /// Relay this port of the host's loopback too
    #[arg(long, value_name = "HOST:PORT", hide = true, requires = "relay")]
    forward: Vec<String>,
    /// Leave this variable as it is for commands, though it is one such as TERM
    #[arg(long, value_name = "NAME", hide = true)]
    keep_env: Vec<String>,
    /// Leave background jobs running at exit
    #[arg(long)]
    keep_jobs: bool,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let level: Option<tracing::Level> = std::env::var("MCP_TOOLS_LOG").ok().and_then(|level| level.parse().ok());
    if let Some(level) = level {
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
    match run(cli.transport) {
        Ok(()) => ExitCode::SUCCESS,
        #[expect(clippy::print_stderr)]
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(transport: Transport) -> anyhow::Result<()> {
    let (options, listener) = match transport {
        Transport::Stdio(options) => (options, None),
        Transport::Http { options, http } => (options, Some(transport::Listener::bind(http)?)),
        Transport::LfsFilter { state } => {
            return checkpoint::lfs::Store::open(&state).context("there are no LFS objects")?.serve_git();
        }
    };
    let folders = folders::Folders::open(&options.root, options.scratch.as_deref())?;
    let telemetry = telemetry::Telemetry::from_env();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _in_runtime = runtime.enter();
    if let Some(socket) = &options.relay {
        relay::start(socket, &options.forward)?;
    }
    let toolbox = Arc::new(tools::Toolbox {
        processes: process::Processes::new(options.confine.then(|| folders.paths()), &options.keep_env)?,
        checkpoints: options.hosted.map(|state| checkpoint::Checkpoints::new(folders.root(), &state, options.upper)),
        cap: cap::Cap::new(options.max_result_tokens as usize),
        read_only: options.read_only,
        is_lean: options.lean,
        last_outline: tools::LastOutline::default(),
        folders,
    });
    let handler = mcp::Handler::new(toolbox.clone(), telemetry.clone());
    let result = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let serve = async {
            match listener {
                Some(listener) => listener.serve(handler).await,
                None => transport::serve_stdio(handler).await,
            }
        };
        tokio::select! {
            result = serve => result,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            _ = hangup.recv() => Ok(()),
        }
    });
    if !options.keep_jobs {
        toolbox.processes.end_all();
    }
    toolbox.folders.remove_temporary_scratch();
    telemetry.flush();
    // Dropping the runtime would block on the pending read of standard input, and stop the timers of running calls.
    std::mem::forget(runtime);
    result
}
