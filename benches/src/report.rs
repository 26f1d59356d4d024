//! What a benchmark found: its measurements, and how they stand against the targets.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::stats::{Samples, Summary};
use crate::table::{self, number};

/// Raised when a field of the JSON goes or changes its meaning.
const SCHEMA_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    schema_version: u32,
    benchmark: &'static str,
    started: jiff::Timestamp,
    machine: Machine,
    pub measurements: Vec<Measurement>,
    targets: Vec<Verdict>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
struct Machine {
    processor: String,
    cores: usize,
    kernel: String,
    /// Over the minute before the start. Timings from a busy machine are worth little.
    load: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct Measurement {
    pub measure: String,
    pub contender: String,
    pub unit: &'static str,
    #[serde(flatten)]
    pub summary: Summary,
}

#[derive(Serialize)]
struct Verdict {
    target: String,
    value: f64,
    /// `x` for a ratio of medians.
    unit: &'static str,
    at_most: f64,
    met: bool,
}

/// Progress and errors go to standard error, which leaves standard output to the tables.
pub fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

pub fn create(path: &Path) -> Result<File> {
    File::create(path).with_context(|| format!("cannot write {}", path.display()))
}

impl Machine {
    fn describe() -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let processors = read("/proc/cpuinfo");
        let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        Self {
            processor: model.map_or(std::env::consts::ARCH, |(_, name)| name).into(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            kernel: read("/proc/sys/kernel/osrelease").trim().into(),
            load: read("/proc/loadavg").split(' ').next().and_then(|load| load.parse().ok()),
        }
    }
}

impl Report {
    pub fn new(benchmark: &'static str) -> Self {
        let debug = cfg!(debug_assertions).then(|| "This is a debug build, so its timings mean nothing.".into());
        Self {
            schema_version: SCHEMA_VERSION,
            benchmark,
            started: jiff::Timestamp::now(),
            machine: Machine::describe(),
            measurements: Vec::new(),
            targets: Vec::new(),
            notes: debug.into_iter().collect(),
        }
    }

    pub fn add(&mut self, measure: &str, contender: &str, unit: &'static str, samples: &Samples) -> Measurement {
        let measurement =
            Measurement { measure: measure.into(), contender: contender.into(), unit, summary: samples.summary() };
        self.measurements.push(measurement.clone());
        measurement
    }

    pub fn limit(&mut self, target: String, value: f64, unit: &'static str, at_most: f64) {
        self.targets.push(Verdict { target, value, unit, at_most, met: value <= at_most });
    }

    pub fn compare(&mut self, ours: &Measurement, peer: &Measurement, at_most: f64) {
        let target = format!("{}: {} / {}", ours.measure, ours.contender, peer.contender);
        self.limit(target, ours.summary.p50 / peer.summary.p50, "x", at_most);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Machine { processor, cores, kernel, load } = &self.machine;
        let load = load.map_or("unknown".into(), |load| load.to_string());
        writeln!(f, "{}: {processor}, {cores} cores, Linux {kernel}, load {load}\n", self.benchmark)?;
        let rows = self.measurements.iter().map(|Measurement { measure, contender, unit, summary }| {
            let [p50, p95, p99] = [summary.p50, summary.p95, summary.p99].map(number);
            [measure.clone(), contender.clone(), (*unit).into(), p50, p95, p99, summary.samples.to_string()]
        });
        writeln!(f, "{}", table::render(["Measure", "Contender", "Unit", "p50", "p95", "p99", "Samples"], rows))?;
        if !self.targets.is_empty() {
            let rows = self.targets.iter().map(|Verdict { target, value, unit, at_most, met }| {
                let verdict =
                    if *met { "met".into() } else { format!("missed by {:.0}%", (value / at_most - 1.0) * 100.0) };
                [target.clone(), format!("{} {unit}", number(*value)), format!("{} {unit}", number(*at_most)), verdict]
            });
            writeln!(f, "{}", table::render(["Target", "Result", "At most", "Verdict"], rows))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_says_by_how_much() {
        let mut report = Report::new("tools");
        let [ours, peer] = [("ours", 3.0), ("peer", 2.0)].map(|(contender, time)| {
            let mut samples = Samples::default();
            samples.push(time);
            report.add("read", contender, "ms", &samples)
        });
        report.compare(&ours, &peer, 1.2);
        report.compare(&peer, &ours, 1.2);
        let text = report.to_string();
        assert!(text.contains("| read: ours / peer | 1.50 x  | 1.20 x  | missed by 25% |"), "{text}");
        assert!(text.contains("| read: peer / ours | 0.667 x | 1.20 x  | met "), "{text}");
    }
}
