//! The host on projects with real dependencies: a second start beside the first, and the clean room beside a warm checkout.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::agent::{Agent, Run, Venue, new_home};
use super::repo::Tree;
use super::{ECHO, Options, START, samples};
use crate::report::{Report, say};
use crate::stats::Samples;

const MOST_SECOND_OVER_FIRST: f64 = 0.1;
/// The clean room may add this much, or this share of the checks' own time if that is more.
const MOST_OVERHEAD_MS: f64 = 1000.0;
const MOST_OVERHEAD_SHARE: f64 = 0.1;

#[derive(Clone)]
pub struct Project {
    tree: Tree,
    source: String,
    test: String,
}

impl Project {
    pub fn parse(text: &str) -> Result<Self> {
        let [tree, source, test] = text.split(',').collect::<Vec<_>>()[..] else {
            bail!("write it as NAME=DIR,SOURCE,TEST")
        };
        Ok(Self { tree: Tree::parse(tree)?, source: source.into(), test: test.into() })
    }

    /// A usual change: one source file edited, and one test file added. The check runs with it, and without the edit,
    /// as the clean room's check and proof do.
    fn steps(&self, check: &str) -> [String; 3] {
        let Self { source, test, .. } = self;
        let kind = Path::new(source).extension().unwrap_or_default().to_string_lossy();
        let edit = format!("echo '{} Edited.' >> {source}", if kind == "py" { "#" } else { "//" });
        let new_test = Path::new(test).with_file_name(format!("test_again.{kind}"));
        [
            format!("{edit} && cp {test} {} && ({check}) >/dev/null 2>&1 && echo", new_test.display()),
            format!("git checkout -q {source} && ({check}) >/dev/null 2>&1 && echo"),
            format!("{edit} && echo"),
        ]
    }
}

impl Run {
    fn event(&self, is_wanted: impl Fn(&Value) -> bool) -> Result<&Value> {
        self.events.iter().find(|event| is_wanted(event)).context("the host did not check and prove its work")
    }

    /// From the start of the check to the end of the proof.
    fn clean_room_ms(&self) -> Result<f64> {
        let time = |event: &Value| event["time"].as_str().unwrap_or_default().parse::<jiff::Timestamp>();
        ensure!(self.event(|event| event["type"] == "checked")?["passed"] == true, "the project's check does not pass");
        let start = time(self.event(|event| event["step"] == "verify")?)?;
        Ok(time(self.event(|event| event["type"] == "examined")?)?.duration_since(start).as_millis_f64())
    }
}

pub async fn measure(host: &Agent, project: &Project, options: &Options, report: &mut Report) -> Result<()> {
    let name = &project.tree.name;
    let mut first = Vec::new();
    let mut second = Vec::new();
    let mut clean_room = Samples::default();
    let mut overhead = Samples::default();
    for _ in 0..options.tree_rounds {
        say(&format!("{name}: a first run, and a second"));
        let home = new_home()?;
        let venue = Venue { repo: &project.tree.path, home: home.path(), is_project: true };
        let cold = host.run_at(&venue, &[ECHO], options.delay()).await?;
        let check = cold.event(|event| event["type"] == "run_finished")?["check_command"]
            .as_str()
            .context("the host guessed no check")?;
        let steps = project.steps(check);
        let warm = host.run_at(&venue, &steps.each_ref().map(String::as_str), options.delay()).await?;
        clean_room.push(warm.clean_room_ms()?);
        // Within one round, since the machine's speed drifts by more than the target between rounds.
        overhead.push(warm.clean_room_ms()? - warm.turn_ms[0] - warm.turn_ms[1]);
        first.push(cold);
        second.push(warm);
    }
    let mut add = |measure: &str, contender, samples: &Samples| {
        report.add(&format!("{name}: {measure}"), contender, "ms", samples)
    };
    let cold = add(START, "first run", &samples(&first, |run| [run.start_ms]));
    let warm = add(START, "second run", &samples(&second, |run| [run.start_ms]));
    let by_hand =
        add("two checks", "warm checkout", &samples(&second, |run| [run.turn_ms[0] + run.turn_ms[1]])).summary.p50;
    add("two checks", "clean room", &clean_room);
    report.compare(&warm, &cold, MOST_SECOND_OVER_FIRST);
    report.limit(
        format!("{name}: the clean room's overhead"),
        overhead.summary().p50.max(0.0),
        "ms",
        MOST_OVERHEAD_MS.max(by_hand * MOST_OVERHEAD_SHARE),
    );
    Ok(())
}
