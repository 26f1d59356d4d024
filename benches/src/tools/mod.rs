//! The tools beside the programs that do the same job. A comparison runs when its peer and its tree are named.

mod files;
mod search;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{ArgGroup, value_parser};

use crate::mcp::Server;
use crate::program::{self, existing_file, existing_folder};
use crate::report::Report;
use crate::stats::Samples;

const OURS: &str = "mcp-tools-server";

#[derive(clap::Args)]
#[command(group = ArgGroup::new("peers").required(true).multiple(true))]
#[command(group = ArgGroup::new("trees").multiple(true))]
pub struct Options {
    /// The mcp-tools-server to measure [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    server: Option<PathBuf>,
    /// rust-mcp-filesystem, for the cold start and a small read
    #[arg(long, value_name = "FILE", value_parser = existing_file, group = "peers")]
    filesystem: Option<PathBuf>,
    /// ripgrep, for searches
    #[arg(long, value_name = "FILE", value_parser = existing_file, group = "peers", requires = "trees")]
    rg: Option<PathBuf>,
    /// Universal Ctags, for finding a definition in Django
    #[arg(long, value_name = "FILE", value_parser = existing_file, group = "peers", requires = "django")]
    ctags: Option<PathBuf>,
    /// The files of Django 5.2
    #[arg(long, value_name = "DIR", value_parser = existing_folder, group = "trees")]
    django: Option<PathBuf>,
    /// The Linux source
    #[arg(long, value_name = "DIR", value_parser = existing_folder, group = "trees")]
    linux: Option<PathBuf>,
    /// Timed runs of each search. Quicker things are timed a multiple of this
    #[arg(long, value_name = "N", default_value_t = 21, value_parser = value_parser!(u32).range(1..=10_000))]
    rounds: u32,
}

struct Bench {
    server: PathBuf,
    rounds: u32,
    report: Report,
}

impl Bench {
    fn ours_on(&self, root: &Path) -> Server {
        Server::Stdio(crate::fixture::server_command(&self.server, "stdio", root, &[]))
    }

    /// `times` holds ours, then the peer's.
    fn compare(&mut self, measure: &str, peer: &str, times: &[Samples; 2], at_most: f64) {
        let ours = self.report.add(measure, OURS, "ms", &times[0]);
        let peer = self.report.add(measure, peer, "ms", &times[1]);
        self.report.compare(&ours, &peer, at_most);
    }
}

pub async fn run(options: Options) -> Result<Report> {
    let server = program::ours(options.server, OURS, "--server")?;
    let mut bench = Bench { server, rounds: options.rounds, report: Report::new("tools") };
    for peer in [&options.filesystem, &options.rg, &options.ctags].into_iter().flatten() {
        bench.report.notes.push(format!("Peer: {}", program::version(peer).await?));
    }
    if let Some(peer) = &options.filesystem {
        files::run(&mut bench, peer).await?;
    }
    for (tree, root) in [(search::DJANGO, &options.django), (search::LINUX, &options.linux)] {
        if let (Some(rg), Some(root)) = (&options.rg, root) {
            search::words(&mut bench, rg, &tree, root).await?;
        }
    }
    if let (Some(ctags), Some(django)) = (&options.ctags, &options.django) {
        search::definitions(&mut bench, ctags, django).await?;
    }
    Ok(bench.report)
}
