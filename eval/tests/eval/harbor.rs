//! The Harbor adapter, through whole trials under the real Harbor and Podman.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::endpoint::Reply;
use crate::support::image::{Image, podman_settings};
use crate::support::{FIX, KEY, Lab, assert_has, crate_folder, output, program, steps};

const PROGRAMS: [&str; 2] = ["agent-host", "mcp-tools-server"];
const START_SERVICE: &str = "tail -f /dev/null >/dev/null 2>&1 &";
/// The reward is also for leaving the service running, and nothing of the agent's in the graded folder.
const TEST: &str = r#"#!/bin/bash
[ "$(sh /app/add.sh 2 3)" = 5 ] && [ "$(ls -A /app)" = add.sh ] && pidof tail
echo $((1 - $?)) > /logs/verifier/reward.txt
"#;

fn harbor_tool(lab: &Lab, name: &str) -> Command {
    let given = std::env::var_os("AGENT_HOST_TEST_TOOLS").map(|tools| crate_folder().join("..").join(tools));
    let bin = given.unwrap_or_else(|| program("../test-tools")).join("eval/harbor/bin");
    let mut command = Command::new(bin.join(name));
    command.current_dir(lab.folder.path()).env("PYTHONPATH", crate_folder().join("python")).envs([podman_settings()]);
    command.env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap())).env("HOME", lab.path("home"));
    command.envs([("HARBOR_TELEMETRY", "off"), ("LITELLM_LOCAL_MODEL_COST_MAP", "True")]);
    // Harbor starts a Python program for each command, and each would else compile its modules anew.
    command.env_remove("PYTHONDONTWRITEBYTECODE");
    command
}

/// Returns the trial's folder and its result.
fn trial(lab: &Lab, name: &str, agent_seconds: u32) -> (PathBuf, Value) {
    lab.write("image/app/add.sh", "echo $(($1 - $2))\n");
    // The image gets their libraries, so the ordinary builds can stand in for the static ones.
    let image = Image::import(
        &format!("localhost/eval{}/{name}", std::process::id()),
        &lab.path("image"),
        &PROGRAMS.map(program),
    );
    for name in PROGRAMS {
        std::os::unix::fs::symlink(program(name), lab.path(&format!("{name}-static"))).unwrap();
    }
    lab.write("task/instruction.md", "add.sh subtracts, and it's meant to add.");
    lab.write("task/tests/test.sh", TEST);
    lab.write("task/environment/docker-compose.yaml", "services:\n  main:\n    network_mode: host\n");
    let task = format!(
        "schema_version = '1.4'\n[agent]\ntimeout_sec = {agent_seconds}\n[environment]\ndocker_image = '{}'\nworkdir = '/app'\n",
        image.0
    );
    lab.write("task/task.toml", task);
    let arguments = format!(
        "run --path task --env podman --jobs-dir jobs --job-name job --yes -a harbor_agent:AgentHost -m openai/scripted \
         --ak binaries={} --ak endpoint={} --ak max_turns=9",
        lab.folder.path().display(),
        lab.endpoint.url()
    );
    output(harbor_tool(lab, "harbor").args(arguments.split_whitespace()).env("AGENT_HOST_API_KEY", KEY));
    let folder = lab.shell("echo jobs/job/task__*");
    (lab.path(folder.trim()), serde_json::from_str(&lab.read(&format!("{}/result.json", folder.trim()))).unwrap())
}

#[test]
#[ignore = "needs Podman, busybox and scripts/eval-tools"]
fn a_whole_trial_is_rewarded_billed_and_leaves_a_valid_trajectory() {
    let lab = Lab::new(|request| steps(&[START_SERVICE, FIX], request));
    let (folder, result) = trial(&lab, "whole", 600);
    assert_has(&result, &json!({ "exception_info": null, "verifier_result": { "rewards": { "reward": 1.0 } } }));
    assert_eq!(result["agent_info"]["version"], env!("CARGO_PKG_VERSION"));
    let bill = lab.endpoint.bill("agent-host");
    let usage = &result["agent_result"];
    let tokens = json!({ "input": usage["n_input_tokens"], "output": usage["n_output_tokens"] });
    crate::support::assert_billed(
        &json!({ "turns": usage["metadata"]["turns"], "tokens": tokens, "cost_usd": usage["cost_usd"] }),
        &bill,
    );
    assert_eq!(bill[0].request.authorization, format!("Bearer {KEY}"));
    output(
        harbor_tool(&lab, "python")
            .args(["-m", "harbor.utils.trajectory_validator"])
            .arg(folder.join("agent/trajectory.json")),
    );
    for _ in 0..2 {
        lab.run("import jobs/job").expect(0, "| agent-host, scripted | 1 of 1 |");
    }
    assert_eq!(lab.rows().len(), 1);
    crate::support::assert_billed(&lab.row("agent-host", "task"), &bill);
    lab.shell(&format!("! grep -r {KEY} jobs"));
}

#[test]
#[ignore = "needs Podman, busybox and scripts/eval-tools, and waits for Harbor's timeout"]
fn opt_in_a_trial_that_times_out_is_still_graded_and_billed() {
    let lab = Lab::new(
        |request| if request.turn() == 0 { Reply::Shell(format!("{FIX}; {START_SERVICE}")) } else { Reply::Hang },
    );
    let (folder, result) = trial(&lab, "timeout", 20);
    assert_eq!(result["exception_info"]["exception_type"], "AgentTimeoutError");
    assert_eq!(result["verifier_result"]["rewards"]["reward"], 1.0);
    assert!(result["agent_result"]["cost_usd"].as_f64().unwrap() > lab.endpoint.bill("agent-host")[0].dollars);
    assert!(folder.join("agent/trajectory.json").is_file());
}

#[test]
fn imported_trials_keep_attempts_timeouts_and_errors_apart() {
    let lab = Lab::without_model();
    let trials = [
        ("a__1", 1.0, None),
        ("a__2", 0.0, None),
        ("b__1", 0.0, Some("AgentTimeoutError")),
        ("c__1", 0.0, Some("ApiError")),
        ("d__1", 1.0, Some("ApiError")),
    ];
    for (name, reward, exception) in trials {
        let result = json!({
            "task_name": &name[..1], "agent_info": { "name": "mini-swe-agent" }, "verifier_result": { "rewards": { "reward": reward } },
            "exception_info": exception.map(|name| json!({ "exception_type": name })),
        });
        lab.write(&format!("job/{name}/result.json"), result.to_string());
    }
    lab.write("job/a__1/agent/trajectory.json", r#"{"steps": [{"source": "user"}, {"source": "agent"}]}"#);
    lab.run("import job").expect(0, "| mini-swe-agent | 1 of 2 |").expect(0, "label=attempt 2 | 0 of 1 |");
    lab.run("import job").expect(0, "1 trial reported no cost");
    assert_eq!(lab.rows()[0]["turns"], 1);
    assert_eq!(lab.row("mini-swe-agent", "b")["cause"], "hit_limit");
    assert_has(&lab.row("mini-swe-agent", "c"), &json!({ "outcome": "broken_environment", "detail": "ApiError" }));
    lab.run("import .").expect(1, "holds no finished trial");
}
