//! The host on large repositories, beside git's own commands there.

use anyhow::Result;

use super::agent::{Agent, Venue, new_home};
use super::repo::{Size, Tree};
use super::{ECHO, Options, START, WRITE, samples};
use crate::report::{Report, say};
use crate::stats::Samples;

const MOST_START_OVER_WORKTREE: f64 = 1.0 / 5.0;
const MOST_TURN_OVER_STATUS: f64 = 1.0 / 3.0;
const ECHO_TURN: &str = "a turn of echo";
const WRITE_TURN: &str = "a turn that writes";
/// Of each kind in a run.
const MOST_TURNS: usize = 10;

/// The host's median times on one tree.
struct Times<'a> {
    name: &'a str,
    size: Size,
    start_ms: f64,
    echo_ms: f64,
    write_ms: f64,
}

pub async fn measure(host: &Agent, options: &Options, report: &mut Report) -> Result<()> {
    let mut previous: Option<Times> = None;
    for (position, tree) in options.tree.iter().enumerate() {
        let times = on_tree(host, tree, position + 1 == options.tree.len(), options, report).await?;
        if let Some(smaller) = &previous {
            limit_growth(smaller, &times, report);
        }
        previous = Some(times);
    }
    Ok(())
}

/// The targets beside git are for the largest tree. On a small one, the host's fixed costs outweigh git's.
async fn on_tree<'a>(
    host: &Agent,
    tree: &'a Tree,
    has_targets: bool,
    options: &Options,
    report: &mut Report,
) -> Result<Times<'a>> {
    let turns = MOST_TURNS.min(options.turns as usize);
    let steps = [vec![ECHO; turns], vec![WRITE; turns]].concat();
    let home = new_home()?;
    let venue = Venue { repo: &tree.path, home: home.path(), is_project: false };
    say(&format!("{}: cold", tree.name));
    let cold = [host.run_at(&venue, &[ECHO], options.delay()).await?];
    let mut runs = Vec::new();
    let mut worktree = Samples::default();
    let mut status = Samples::default();
    for _ in 0..options.tree_rounds {
        say(&format!("{}: warm", tree.name));
        // Each contender starts on a disk that has written what the other left.
        rustix::fs::sync();
        runs.push(host.run_at(&venue, &steps, options.delay()).await?);
        for _ in 0..turns {
            status.push(tree.time_git(&["status", "--porcelain"]).await?);
        }
        let target = home.path().join("worktree").display().to_string();
        rustix::fs::sync();
        worktree.push(tree.time_git(&["worktree", "add", "--quiet", "--detach", &target]).await?);
        tree.time_git(&["worktree", "remove", "--force", &target]).await?;
    }

    let size = tree.size().await?;
    report.notes.push(format!("{} has {} files and {} MiB.", tree.name, size.files, size.bytes >> 20));
    let mut add = |measure: &str, contender, unit, samples: Samples| {
        report.add(&format!("{}: {measure}", tree.name), contender, unit, &samples)
    };
    let start_ms = add(START, host.name(), "ms", samples(&cold, |run| [run.start_ms])).summary.p50;
    let warm = add("warm start", host.name(), "ms", samples(&runs, |run| [run.start_ms]));
    let worktree = add("warm start", "git worktree add", "ms", worktree);
    let echo = add(ECHO_TURN, host.name(), "ms", samples(&runs, |run| run.turn_ms[..turns].to_vec()));
    let status = add(ECHO_TURN, "git status", "ms", status);
    let write_ms = add(WRITE_TURN, host.name(), "ms", samples(&runs, |run| run.turn_ms[turns..].to_vec())).summary.p50;
    add("whole run", host.name(), "ms", samples(&runs, |run| [run.whole_ms]));
    add("peak memory", host.name(), "MiB", samples(&runs, |run| [run.peak_mib]));
    if has_targets {
        report.compare(&warm, &worktree, MOST_START_OVER_WORKTREE);
        report.compare(&echo, &status, MOST_TURN_OVER_STATUS);
    }
    Ok(Times { name: &tree.name, size, start_ms, echo_ms: echo.summary.p50, write_ms })
}

/// No time may grow faster than the tree. A cold start writes every byte, while a turn at most looks at each file's status.
fn limit_growth(smaller: &Times, larger: &Times, report: &mut Report) {
    let bytes = larger.size.bytes as f64 / smaller.size.bytes as f64;
    let files = larger.size.files as f64 / smaller.size.files as f64;
    let target = |measure, of| format!("{measure}: {} / {}, against their {of}", larger.name, smaller.name);
    report.limit(target(START, "bytes"), larger.start_ms / smaller.start_ms, "x", bytes);
    report.limit(target(ECHO_TURN, "files"), larger.echo_ms / smaller.echo_ms, "x", files);
    report.limit(target(WRITE_TURN, "files"), larger.write_ms / smaller.write_ms, "x", files);
}
