//! The committed suites and results, and what is said of bad input.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::{Lab, Ran};

fn holdout() -> Vec<Value> {
    let suite: Value = serde_json::from_str(include_str!("../../suites/holdout.json")).unwrap();
    assert_eq!(suite["statements"], "model-written");
    suite["tasks"].as_array().unwrap().clone()
}

#[test]
fn the_holdout_suite_is_broad() {
    let tasks = holdout();
    let distinct = |key: &str| tasks.iter().map(|task| task[key].as_str().unwrap()).collect::<HashSet<_>>().len();
    assert_eq!((tasks.len(), distinct("id")), (30, 30));
    assert!(distinct("package") >= 12 && distinct("ecosystem") >= 2);
    assert!(tasks.iter().filter(|task| task["fix_files"].as_array().unwrap().len() > 1).count() >= 10);
}

fn assert_controls_bracket_the_holdout(rows: &[Value]) {
    for task in holdout() {
        for (agent, resolved) in [("reference", true), ("no-op", false)] {
            let row = rows
                .iter()
                .rfind(|row| row["suite"] == "holdout" && row["task"] == task["id"] && row["agent"] == agent);
            assert_eq!(row.map(|row| &row["resolved"]), Some(&json!(resolved)), "{agent} on {}", task["id"]);
        }
    }
}

#[test]
fn the_committed_results_hold_both_controls_and_no_scripted_model() {
    let rows: Vec<Value> =
        include_str!("../../results.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_controls_bracket_the_holdout(&rows);
    assert!(rows.iter().all(|row| row["model"] != "scripted"));
}

#[test]
#[ignore = "needs bubblewrap, Node, both package indexes and several minutes"]
fn opt_in_the_controls_still_bracket_the_holdout() {
    let lab = Lab::without_model();
    Ran::of(&mut lab.command_with_real_index("run --suite holdout --agent reference,no-op")).expect(0, "");
    assert_controls_bracket_the_holdout(&lab.rows());
}

#[test]
fn bad_flags_name_their_remedy_before_anything_runs() {
    let lab = Lab::without_model();
    let cases = [
        ("run --suite holdot", 1, "Give holdout, dev, swe-bench-pro"),
        ("run --suite dev,dev", 1, "occurs twice"),
        ("run --suite dev --task sqlparse", 1, "a whole id, such as sqlparse-"),
        ("run --suite holdout --agent no-op --sandbox none", 1, "could read the hidden tests"),
        ("run --agent no-op --review", 1, "only to --agent agent-host"),
        ("run --agent agent-host --model absent", 1, "has no model `absent`"),
        ("run --agent live-swe-agent", 1, "needs --live-config"),
        ("run --agent mini-swe-agent --mini-python ./absent", 1, "Run scripts/eval-tools mini"),
        ("run --grader .", 1, "holds no swe_bench_pro_eval.py"),
        ("run --agent aider", 2, "mini-swe-agent"),
        ("run --jobs 0", 2, "--jobs"),
        ("run --budget lots", 2, "give a number such as"),
        ("report", 1, "name the rows with --results"),
    ];
    for (arguments, code, complaint) in cases {
        lab.run(arguments).expect(code, complaint);
    }
    assert!(!lab.path("eval/results.jsonl").exists());
}

#[test]
fn a_bad_suite_file_is_refused_with_the_task_and_the_field() {
    let lab = Lab::without_model();
    let cases = [
        ("id", json!("../up"), "must start with a letter or digit"),
        ("package", json!("--global"), "must start with a letter or digit"),
        ("fail_to_pass", json!([]), "`fail_to_pass` needs at least one entry"),
        ("test_paths", json!(["../tests"]), "without `..`"),
        ("ecosystem", json!("cpan"), "expected `pypi` or `npm`"),
        ("set_up", json!(""), "unknown field `set_up`"),
    ];
    for (key, value, complaint) in cases {
        lab.toy_suite(&["a", "b"]);
        lab.edit_task(1, key, value);
        lab.run("run --suite toy.json --agent no-op").expect(1, "task 2").expect(1, complaint);
    }
    lab.write("toy.json", r#"{"version": 2}"#);
    lab.run("run --suite toy.json --agent no-op").expect(1, "too old");
}

#[test]
fn a_file_that_holds_no_results_is_left_as_it_is() {
    let lab = Lab::without_model();
    lab.toy_suite(&["a"]);
    lab.write("notes.txt", "first\nlast");
    lab.run("run --suite toy.json --agent no-op --results notes.txt").expect(1, "line 1 of notes.txt is damaged");
    assert_eq!(lab.read("notes.txt"), "first\nlast");
    lab.write("newer.jsonl", "{\"version\":2}\n");
    lab.run("report --results newer.jsonl").expect(1, "from a newer agent-eval");
}
