//! Tasks from crates, and how the output of each test runner is read.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Lab, Ran, assert_has};

#[test]
fn a_test_passes_only_if_its_runner_reports_no_failure_of_it() {
    let cases = [
        ("pytest", "PASSED t.py::a", "t.py::a", true),
        ("pytest-longer-id-fails", "PASSED t.py::a\nFAILED t.py::ab - no", "t.py::a", true),
        ("subtest", "PASSED t.py::a\nSUBFAILED(n=1) t.py::a - no", "t.py::a", false),
        ("subtest-without-plugin", "PASSED t.py::a\nFAILED t.py::a", "t.py::a", false),
        ("tap", "  ok 1 - adds up", "adds up", true),
        ("tap-fails", "not ok 1 - adds up", "adds up", false),
        ("cargo", "test sums::adds ... ok", "sums::adds", true),
        ("cargo-fails", "test sums::adds ... FAILED", "sums::adds", false),
        ("cargo-ignores", "test sums::adds ... ignored, not ok", "sums::adds", false),
    ];
    let lab = Lab::without_model();
    lab.toy_suite(&cases.map(|(task, ..)| task));
    for (index, (_, output, id, _)) in cases.into_iter().enumerate() {
        lab.edit_task(index, "test_command", json!(format!("echo '{output}'")));
        lab.edit_task(index, "fail_to_pass", json!([id]));
        lab.edit_task(index, "pass_to_pass", json!([]));
    }
    lab.run("run --suite toy.json --agent no-op").expect(0, "");
    for (task, _, _, passes) in cases {
        assert_has(&lab.row("no-op", task), &json!({ "resolved": passes }));
    }
}

/// Serves one release of the crate `toy`, and returns its line in the index.
fn publish(lab: &Lab, version: &str, operator: char) -> Value {
    let manifest = format!("[package]\nname = 'toy'\nversion = '{version}'\nedition = '2021'\n");
    lab.write(&format!("toy-{version}/Cargo.toml"), manifest);
    lab.write(&format!("toy-{version}/src/lib.rs"), format!("pub fn add(a: i8, b: i8) -> i8 {{ a {operator} b }}\n"));
    lab.write(&format!("toy-{version}/tests/sums.rs"), "#[test] fn adds() { assert_eq!(toy::add(2, 3), 5) }\n");
    lab.shell(&format!("tar czf toy.crate toy-{version}"));
    let archive = fs::read(lab.path("toy.crate")).unwrap();
    lab.endpoint.serve(&format!("/crates/toy/{version}/download"), archive.clone());
    json!({ "name": "toy", "vers": version, "cksum": agent_host::text::digest(archive, 64), "deps": [], "features": {} })
}

#[test]
#[ignore = "needs Cargo's registry"]
fn a_crate_comes_from_cargos_mirror_and_is_graded_by_cargo_test() {
    let lab = Lab::without_model();
    let origin = &lab.endpoint.origin;
    let old = publish(&lab, "1.0.0", '-');
    let new = publish(&lab, "1.0.1", '+');
    lab.endpoint.serve("/index/3/t/toy", format!("{old}\n{new}\n"));
    lab.endpoint.serve("/index/config.json", json!({ "dl": format!("{origin}/crates") }).to_string());
    lab.write(
        "cargo/config.toml",
        format!("[source.crates-io]\nreplace-with = 'mirror'\n[source.mirror]\nregistry = 'sparse+{origin}/index/'\n"),
    );
    let release = |line: &Value| json!({ "version": line["vers"], "sha256": line["cksum"] });
    let task = json!({
        "id": "adder", "ecosystem": "crates", "package": "toy", "old": release(&old), "new": release(&new),
        "statement": "add subtracts.", "setup": "", "test_paths": ["tests"], "test_command": "cargo test --offline",
        "fail_to_pass": ["adds"], "pass_to_pass": [], "fix_files": ["src/lib.rs"],
    });
    lab.write("toy.json", json!({ "version": 1, "tasks": [task] }).to_string());

    let mut command = lab.command("run --suite toy.json --agent reference,no-op");
    Ran::of(command.env("CARGO_HOME", lab.path("cargo"))).expect(0, "");
    assert_has(&lab.row("reference", "adder"), &json!({ "resolved": true }));
    assert_has(&lab.row("no-op", "adder"), &json!({ "resolved": false }));
}
