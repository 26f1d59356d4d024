//! Runs `agent-bench` on the workspace's own binaries. Only the shape of a result is checked, never a time.

#![allow(clippy::unwrap_used)]

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

const BENCH: &str = env!("CARGO_BIN_EXE_agent-bench");

fn bench(arguments: &[&str]) -> Output {
    Command::new(BENCH).args(arguments).output().unwrap()
}

/// The `measure / contender` of each row.
fn rows(arguments: &[&str]) -> Vec<String> {
    let json = tempfile::NamedTempFile::new().unwrap();
    let output = bench(&[arguments, &["--json", json.path().to_str().unwrap()]].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_reader(json).unwrap();
    assert_eq!(report["schema_version"], 1);
    let row = |row: &Value| {
        assert!(row["p50"].as_f64().unwrap() > 0.0, "{row}");
        format!("{} / {}", row["measure"].as_str().unwrap(), row["contender"].as_str().unwrap())
    };
    report["measurements"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn every_transport_is_measured_on_both_revisions_and_drawn() {
    let plot = tempfile::NamedTempFile::new().unwrap();
    let plot = plot.path().to_str().unwrap();
    let rows = rows(&["transport", "--starts", "1", "--calls", "2", "--in-flight", "2", "--plot", plot]);
    assert_eq!(rows.len(), 3 * 3 * 2);
    assert!(rows.contains(&"cap-sized result, 2 in flight / HTTP on Unix socket, 2026-07-28".into()), "{rows:?}");
    assert!(std::fs::read_to_string(plot).unwrap().contains(">HTTP on TCP, 2025-11-25</text>"));
}

#[test]
fn any_command_can_be_measured_but_a_failing_call_is_not() {
    let server = format!("'{}' stdio --read-only", Path::new(BENCH).with_file_name("mcp-tools-server").display());
    let arguments = ["transport", "--command", &server, "--revision", "2025-06-18", "--starts", "1", "--calls", "1"];
    assert_eq!(rows(&arguments)[1], "tools/list, 1 in flight / mcp-tools-server, 2025-06-18");

    let output = bench(&[&arguments[..], &["--call", r#"read_file {"path": "missing"}"#]].concat());
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("does not exist"));
}

#[test]
fn the_host_follows_the_script() {
    let rows = rows(&["harness", "--sandbox", "none", "--rounds", "1", "--turns", "2"]);
    assert!(rows.contains(&"echo: launch to first request / agent-host".into()), "{rows:?}");
}

#[test]
fn bad_input_is_explained() {
    for (arguments, hint) in [
        (&["transport", "--url", "localhost:80"][..], "give a whole URL"),
        (&["transport", "--command", "true"], "closed its pipes"),
        (&["transport", "--command", "true", "--call", "read_file path"], "a JSON object"),
        (&["transport", "--server", "missing"], "name it with --server"),
        (&["tools"], "--filesystem"),
        (&["harness", "--tree", "django"], "NAME=DIR"),
    ] {
        let output = bench(arguments);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(hint), "{arguments:?}: {said}");
    }
}
