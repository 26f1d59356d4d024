//! Each experiment, against a script whose right answer is known.

use regex::Regex;
use serde_json::json;

use crate::support::endpoint::{Endpoint, Reply, Request};
use crate::support::{FIX, Lab, assert_has, steps};

#[test]
fn the_model_experiment_shows_where_the_other_model_falls_behind() {
    let lab = Lab::new(|request| steps(&[FIX], request));
    let other = Endpoint::start(|request| match request.turn() {
        0 if request.mentions("Case hard") => Reply::Calls(vec![("read_file", json!({ "path": "absent.sh" }))]),
        _ => steps(&[FIX], request),
    });
    lab.toy_suite(&["easy", "hard"]);
    lab.run(&format!("experiment model --suite toy.json --other-model small --other-base-url {}", other.url()))
        .expect(0, "| agent-host, small | agent-host, scripted | hard | no patch: ")
        .expect(0, "| 2 against 2 | 1 against 0 |");
    assert!(other.bill("agent-host").iter().all(|charge| charge.request.body["model"] == "small"));
}

#[test]
fn the_review_experiment_counts_spoiled_and_rescued_patches() {
    let lab = Lab::new(|request| {
        let wrong = "echo 'echo $1' > add.sh";
        let right = "echo 'echo $(($1 + $2))' > add.sh";
        let (first, second) = if request.mentions("Case rescued") { (wrong, right) } else { (right, wrong) };
        if request.mentions("You review") {
            let objects = request.mentions(first.split('\'').nth(1).unwrap()) && !request.mentions("Case approved");
            return Reply::Text(if objects { "REVISE add.sh" } else { "APPROVE" }.into());
        }
        match request.turn() {
            0 => Reply::Shell(first.into()),
            2 => Reply::Shell(second.into()),
            _ => Reply::Finish,
        }
    });
    lab.toy_suite(&["spoiled", "rescued", "approved"]);
    lab.run("experiment review --suite toy.json")
        .expect(0, "| agent-host, scripted, review=true | 1 | 1 (spoiled) | 1 | 1 (rescued) | 1 |")
        .expect(0, "review=false | agent-host, scripted, review=true | 1 | 1 | 1 | 0 |");
}

fn matches(pattern: &str, text: &str) -> Vec<String> {
    let mut found: Vec<String> = Vec::new();
    for each in Regex::new(pattern).unwrap().find_iter(text) {
        if !found.iter().any(|known| known == each.as_str()) {
            found.push(each.as_str().into());
        }
    }
    found
}

/// Follows the notes. As a summariser, `scripted` keeps every fact and `small` none.
fn follow_the_trail(request: &Request) -> Reply {
    let text = request.body["messages"].to_string();
    let next =
        Regex::new(r"Next: (notes/\w+\.md)").unwrap().captures_iter(&text).last().map(|found| found[1].to_owned());
    if request.mentions("You summarise") {
        let facts = if request.body["model"] == "small" { Vec::new() } else { matches(r"is [a-z]{2}\d{5}", &text) };
        return Reply::Text(format!("{}\nNext: {}", facts.join("\n"), next.unwrap()));
    }
    if request.mentions("This is the last note.") {
        return Reply::Finish;
    }
    let mut calls = vec![("read_file", json!({ "path": next.unwrap_or("notes/start.md".into()) }))];
    // One step is never planned, so it cannot survive.
    let steps = matches(r"(drain|snapshot|migrate|reindex|restart)-[a-z]{2}\d{5}", &text);
    if !steps.is_empty() {
        let todos: Vec<_> = steps.iter().map(|step| json!({ "content": step, "status": "pending" })).collect();
        calls.push(("todo_write", json!({ "todos": todos })));
    }
    Reply::Calls(calls)
}

#[test]
fn the_compaction_experiment_counts_what_survives_three_summaries() {
    let lab = Lab::new(follow_the_trail);
    lab.run("experiment compaction --compact-model small --trials 1").expect(0, "After three compactions");
    let rows = lab.rows();
    assert_eq!(rows.len(), 2);
    for row in rows {
        let facts = row["fidelity"]["facts"].as_u64().unwrap();
        assert!(facts >= 6, "{row}");
        let kept = if row["settings"]["compact_model"] == "small" { 0 } else { facts };
        assert_has(&row["fidelity"], &json!({ "facts_kept": kept, "steps": 6, "steps_kept": 5 }));
    }
    lab.run("experiment compaction --trials 1 --max-turns 3").expect(3, "0 of 3 compactions");
}
