//! Reads the trials of a Harbor job as rows, so that Terminal-Bench gets the same report as the other suites.

use std::fs;
use std::path::Path;

use agent_host::output::complain;
use agent_host::text;
use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use shared_schema::{SandboxKind, Tokens, Usd, plural};

use crate::row::{Agent, Cause, Conditions, Contender, Effort, Outcome, Row};

const RESULT_FILE: &str = "result.json";
/// A timeout counts against the agent. Any other exception means that the trial did not get a fair run.
const TIMEOUT: &str = "AgentTimeoutError";

pub fn rows(job: &Path, suite: &str, label: Option<&str>) -> Result<Vec<Row>> {
    let entries = fs::read_dir(job).with_context(|| format!("cannot read the job {}", job.display()))?;
    let mut trials: Vec<_> =
        entries.flatten().map(|entry| entry.path()).filter(|path| path.join(RESULT_FILE).is_file()).collect();
    ensure!(!trials.is_empty(), "{} holds no finished trial. Give one job's folder, such as jobs/NAME", job.display());
    trials.sort();
    let mut rows = Vec::new();
    let mut seen = Vec::new();
    for trial in trials {
        let mut row = row(&trial, suite).with_context(|| format!("cannot use the trial {}", trial.display()))?;
        // pass@1 counts one attempt a task, so each further attempt goes to a contender of its own.
        let key = (row.task.clone(), row.contender.id());
        let earlier = seen.iter().filter(|known| **known == key).count();
        seen.push(key);
        let parts: Vec<String> = label
            .map(String::from)
            .into_iter()
            .chain((earlier > 0).then(|| format!("attempt {}", earlier + 1)))
            .collect();
        row.contender.settings.label = Some(parts.join(", ")).filter(|label| !label.is_empty());
        rows.push(row);
    }
    let unpriced = rows.iter().filter(|row| row.effort.turns > 0 && row.effort.cost_usd == Usd::ZERO).count();
    if unpriced > 0 {
        let trials = plural(unpriced, "trial");
        complain("warning", &format!("{trials} reported no cost. Unless the model is free, the dollars are too low"));
    }
    Ok(rows)
}

fn row(trial: &Path, suite: &str) -> Result<Row> {
    let result: Value = serde_json::from_slice(&fs::read(trial.join(RESULT_FILE))?)?;
    let info = &result["agent_info"];
    let usage = &result["agent_result"];
    let agent = match info["name"].as_str().context("it names no agent")? {
        "oracle" => Agent::Reference,
        "nop" => Agent::NoOp,
        name => Agent::deserialize(&info["name"])
            .ok()
            .with_context(|| format!("`{name}` is not agent-host, mini-swe-agent, oracle or nop"))?,
    };
    let model = info["model_info"]["name"].as_str().map(String::from);
    let settings = Conditions { sandbox: SandboxKind::Container, ..Conditions::default() };
    let mut row = Row::new(
        suite,
        result["task_name"].as_str().context("it names no task")?,
        Contender { agent, model, settings },
    );
    let time = |value: &Value| Timestamp::deserialize(value).ok();
    row.finished = time(&result["finished_at"]).unwrap_or(Timestamp::UNIX_EPOCH);
    let span = time(&result["agent_execution"]["finished_at"]).zip(time(&result["agent_execution"]["started_at"]));
    let count = |name: &str| usage[name].as_u64().unwrap_or_default();
    row.effort = Effort {
        turns: usage["metadata"]["turns"].as_u64().unwrap_or_else(|| agent_steps(trial)),
        tokens: Tokens {
            input: count("n_input_tokens"),
            cached: count("n_cache_tokens"),
            output: count("n_output_tokens"),
            ..Tokens::default()
        },
        cost_usd: usage["cost_usd"].as_f64().and_then(|dollars| dollars.try_into().ok()).unwrap_or_default(),
        seconds: span.map_or(0.0, |(end, start)| end.duration_since(start).as_millis() as f64 / 1000.0),
        refused_calls: None,
    };
    let exception = result["exception_info"]["exception_type"].as_str();
    row.outcome = match (exception, usage["metadata"]["outcome"].as_str()) {
        (Some(TIMEOUT), _) | (_, Some("limit")) => Outcome::Limit,
        (_, Some("failed")) => Outcome::Failed,
        _ => Outcome::Done,
    };
    let had_fair_run = exception.is_none_or(|name| name == TIMEOUT);
    match result["verifier_result"]["rewards"]["reward"].as_f64().filter(|_| had_fair_run) {
        Some(reward) if reward >= 1.0 => row.set_verdict(None),
        Some(_) => row.set_verdict(Some(Cause::RejectedByGrader)),
        None => row.set_broken(&text::one_line(exception.unwrap_or("the verifier gave no reward"), 200)),
    }
    Ok(row)
}

/// From the trial's ATIF trajectory, for agents that report no count of their own.
fn agent_steps(trial: &Path) -> u64 {
    let trajectory: Value =
        serde_json::from_slice(&fs::read(trial.join("agent/trajectory.json")).unwrap_or_default()).unwrap_or_default();
    trajectory["steps"].as_array().into_iter().flatten().filter(|step| step["source"] == "agent").count() as u64
}
