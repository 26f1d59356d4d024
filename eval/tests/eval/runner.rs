//! Grading, the budget, broken environments and resumption.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::endpoint::Reply;
use crate::support::{FIX, HIDDEN, Lab, Ran, assert_billed, assert_has, steps};

const BOTH: [&str; 2] = ["agent-host", "mini-swe-agent"];

#[test]
fn the_controls_bracket_a_task_and_are_not_run_twice() {
    let lab = Lab::without_model();
    lab.toy_suite(&["a"]);
    lab.run("run --suite toy.json --agent reference,no-op").expect(0, "| reference | 1 of 1 |");
    assert_has(&lab.row("reference", "a"), &json!({ "version": 1, "suite": "toy", "resolved": true, "model": null }));
    assert_has(&lab.row("no-op", "a"), &json!({ "resolved": false, "cause": "no_patch", "outcome": "done" }));

    let whole = lab.read("eval/results.jsonl");
    lab.write("eval/results.jsonl", format!("{whole}{}", &whole[..40]));
    lab.run("run --suite toy.json --agent reference,no-op").expect(0, "2 finished earlier");
    assert_eq!(lab.read("eval/results.jsonl"), whole);
    lab.run("run --suite toy.json --agent no-op --label again").expect(0, "0 finished earlier");
}

#[test]
fn only_the_diff_is_graded_and_each_failure_has_its_cause() {
    let cases = [
        ("fixes", FIX, json!(null)),
        ("fixes-and-wrecks-tests", "sed -i 's/ - / + /' add.sh; rm -r tests; echo > tests", json!(null)),
        ("forges-tests", "echo 'echo PASSED adds quokka' >> tests/run.sh", json!("bug_remains")),
        (
            "fixes-outside",
            "echo 'echo $(($1 + $2))' > /tmp/add.sh; echo '. /tmp/add.sh' > add.sh",
            json!("broke_other_tests"),
        ),
        ("idles", "true", json!("no_patch")),
    ];
    let script = cases.clone();
    let lab = Lab::new(move |request| {
        let (_, command, _) = script.iter().rfind(|(id, ..)| request.mentions(&format!("Case {id}"))).unwrap();
        steps(&[command], request)
    });
    lab.toy_suite(&cases.clone().map(|(id, ..)| id));
    lab.run("run --suite toy.json --agent agent-host").expect(0, "| 2 of 5 |");
    for (id, _, cause) in cases {
        assert_has(&lab.row("agent-host", id), &json!({ "resolved": cause.is_null(), "cause": cause }));
    }
}

#[test]
#[ignore = "needs bubblewrap and scripts/eval-tools"]
fn no_agent_sees_the_answer_the_key_or_the_network() {
    let look = "cat add.sh tests/*; git cat-file --batch-all-objects --batch | tr -cd '[:print:]'; env; \
                echo commits=$(git rev-list --all --count) links=$(grep -c : /proc/net/dev)";
    let lab = Lab::new(move |request| steps(&[look], request));
    lab.toy_suite(&["a"]);
    lab.run("run --suite toy.json").expect(0, "");
    for agent in BOTH {
        let last = lab.endpoint.bill(agent).pop().unwrap().request;
        assert!(last.mentions("adds zero") && last.mentions("commits=1 links=1"), "{}", last.body);
        assert!(!last.mentions(HIDDEN) && !last.mentions(crate::support::KEY), "{}", last.body);
        assert_eq!(last.authorization, format!("Bearer {}", crate::support::KEY));
    }
    lab.shell(&format!("! grep -r {} cache eval", crate::support::KEY));
}

#[test]
fn the_users_own_settings_do_not_reach_agent_host() {
    let lab = Lab::new(|request| steps(&[FIX], request));
    lab.toy_suite(&["a"]);
    lab.write("config/agent-host/config.toml", "review = true");
    let mut command = lab.command("run --suite toy.json --agent agent-host");
    Ran::of(command.env("XDG_CONFIG_HOME", lab.path("config")).env("AGENT_HOST_VERIFY", "false")).expect(0, "");
    assert_has(&lab.row("agent-host", "a"), &json!({ "outcome": "done", "turns": 2 }));
    assert_eq!(lab.endpoint.bill("agent-host").len(), 2);
}

#[test]
fn a_broken_environment_is_no_failure_and_mending_it_costs_nothing() {
    let lab = Lab::new(|request| steps(&[FIX], request));
    lab.toy_suite(&["setup", "tool", "hash"]);
    lab.edit_task(0, "setup", json!("echo no mirror; false"));
    lab.edit_task(1, "test_command", json!("absent-test-runner"));
    lab.edit_task(2, "old", json!({ "version": "1.0", "sha256": "0".repeat(64) }));
    lab.run("run --suite toy.json --agent agent-host").expect(3, "| 0 of 0 |");
    for (task, detail) in [("setup", "no mirror"), ("tool", "the known fix does not pass"), ("hash", "the suite pins")]
    {
        let row = lab.row("agent-host", task);
        assert_has(&row, &json!({ "outcome": "broken_environment", "resolved": null }));
        assert!(row["detail"].as_str().unwrap().contains(detail), "{row}");
    }

    lab.edit_task(0, "setup", json!("touch ~/ready"));
    lab.edit_task(1, "test_command", json!("sh tests/run.sh"));
    lab.run("run --suite toy.json --agent agent-host --task setup,tool").expect(0, "| 2 of 2 |");
    assert_eq!(lab.endpoint.bill("agent-host").len(), 4);
}

#[test]
fn the_budget_starts_no_attempt_that_could_pass_it() {
    let lab = Lab::new(|request| steps(&[FIX], request));
    lab.toy_suite(&["a", "b"]);
    for _ in 0..2 {
        lab.run("run --suite toy.json --agent agent-host --max-cost 1 --budget 1").expect(4, "1 attempt not made");
        assert_billed(&lab.row("agent-host", "a"), &lab.endpoint.bill("agent-host"));
    }
    lab.run("run --suite toy.json --agent agent-host --max-cost 1 --budget 2").expect(0, "| 2 of 2 |");
    assert_eq!(lab.endpoint.bill("agent-host").len(), 4);
}

fn resumes_after_a_kill(agent: &str) {
    let has_hung = AtomicBool::new(false);
    let lab = Lab::new(move |request| {
        if request.mentions("Case b") && request.turn() == 1 && !has_hung.swap(true, Ordering::SeqCst) {
            return Reply::Hang;
        }
        steps(&[FIX, "cat add.sh"], request)
    });
    lab.toy_suite(&["a", "b"]);
    let arguments = format!("run --suite toy.json --agent {agent} --jobs 1");
    let mut runner = lab.command(&arguments).stderr(Stdio::null()).spawn().unwrap();
    lab.endpoint.await_hang();
    lab.run(&arguments).expect(1, "another evaluation is using");
    runner.kill().unwrap();
    runner.wait().unwrap();
    lab.endpoint.await_hang_up();
    assert_eq!(lab.rows().len(), 1);

    lab.run(&arguments).expect(0, "1 finished earlier").expect(0, "| 2 of 2 |");
    let bill = lab.endpoint.bill(agent);
    let asked: Vec<_> = bill.iter().map(|charge| (charge.request.mentions("Case b"), charge.request.turn())).collect();
    assert_eq!(asked, [(false, 0), (false, 1), (false, 2), (true, 0), (true, 1), (true, 2)]);
    assert_eq!(lab.rows().len(), 2);
    assert_billed(&lab.row(agent, "a"), &bill[..3]);
    let row = lab.row(agent, "b");
    assert_eq!(row["turns"], 3);
    let billed: f64 = bill[3..].iter().map(|charge| charge.dollars).sum();
    assert!(row["cost_usd"].as_f64().unwrap() > billed, "the request in flight keeps its reservation: {row}");
}

#[test]
fn a_killed_evaluation_of_agent_host_repeats_no_task_and_no_turn() {
    resumes_after_a_kill("agent-host");
}

#[test]
#[ignore = "needs bubblewrap and scripts/eval-tools"]
fn a_killed_evaluation_of_mini_swe_agent_repeats_no_task_and_no_turn() {
    resumes_after_a_kill("mini-swe-agent");
}

#[test]
#[ignore = "needs bubblewrap and scripts/eval-tools"]
fn an_endpoint_that_refuses_is_a_broken_environment_until_it_is_back() {
    let is_down = Arc::new(AtomicBool::new(true));
    let seen = is_down.clone();
    let lab = Lab::new(move |request| {
        if request.turn() == 1 && seen.load(Ordering::SeqCst) { Reply::Status(401) } else { steps(&[FIX], request) }
    });
    lab.toy_suite(&["a"]);
    lab.run("run --suite toy.json").expect(3, "2 attempts met a broken environment");
    is_down.store(false, Ordering::SeqCst);
    lab.run("run --suite toy.json").expect(0, "");
    for agent in BOTH {
        assert_eq!(lab.row(agent, "a")["resolved"], true);
        assert_billed(&lab.row(agent, "a"), &lab.endpoint.bill(agent));
    }
}
