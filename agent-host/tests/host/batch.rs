//! `agent-host batch`.

use rustix::process::Signal;

use crate::support::*;

fn start(world: &World, model: &Endpoint, flags: &[&str]) -> Running {
    Running::start(world.program(HOST).args(["batch", "../tasks", "--base-url", &model.url()]).args(flags))
}

/// Runs a task of the form `Run <command>.`, and then finishes.
fn obedient(request: &Value) -> Step {
    let messages = request["messages"].as_array().unwrap();
    if messages.len() > 2 {
        return say("Done.");
    }
    let task = messages[1]["content"].to_string();
    shell(task.split_once("Run ").unwrap().1.split_once('.').unwrap().0)
}

#[test]
fn tasks_share_one_set_up_and_end_in_a_table() {
    let world = World::new();
    let own = json!({ "task": "Run touch c.", "Verify": "test -e missing", "max_turns": 9 });
    world.write("../tasks", format!("\u{feff}# Today\r\nRun touch a.\r\n\r\nRun cp ~/count b.\r\n{own}\r\n"));
    let model = Endpoint::answering(obedient);
    let setup = "mkdir -p ~/.cache; echo >> ~/.cache/log; wc -l < ~/.cache/log > ~/count; sleep 0.3; echo ran";
    let flags = ["--budget", "9", "--jobs", "3", "--setup", setup, "--verify", "test -e a -o -e b"];
    let ran = start(&world, &model, &flags).wait().exits(3);
    assert_eq!(ran.stdout.matches("] set-up: ").count(), 1, "{}", ran.stdout);
    let table = ran.stdout.split("LINE").nth(1).unwrap().lines().skip(1).take(3);
    let table: Vec<String> = table.map(|row| row.split_whitespace().take(4).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(table, ["2 done passed shown", "4 done passed shown", "5 failed failed -"]);
    assert_eq!(world.git(&["for-each-ref", "refs/heads/agent"]).lines().count(), 3);

    let asked = model.count();
    world.write("../tasks", "Run cp ~/count b.\nRun touch a.\n");
    let again = start(&world, &model, &[&flags[..], &["--json"]].concat()).wait().exits(0);
    assert_eq!((again.stdout.lines().count(), again.events("run_finished").len(), model.count()), (2, 2, asked));
}

#[test]
fn the_same_command_goes_on_after_a_kill_or_a_stop() {
    for signal in [Signal::KILL, Signal::INT] {
        let world = World::new();
        world.write("../tasks", "one\ntwo\nthree\n");
        let script =
            [write("1", ""), say("Done."), write("2", ""), Step::Stall, say("Done."), write("3", ""), say("Done.")];
        let model = Endpoint::script(script);
        let flags = ["--budget", "9", "--jobs", "1", "--json"];
        let running = start(&world, &model, &flags);
        wait_until("the second task stalls", || model.count() == 4);
        running.signal(signal);
        let results = start(&world, &model, &flags).wait().exits(0).events("run_finished");
        let changed: Vec<&Value> = results.iter().map(|result| &result["changes"][0]["path"]).collect();
        assert_eq!((json!(changed), model.count()), (json!(["1", "2", "3"]), 7));
    }
}

#[test]
fn the_budget_holds_across_tasks_and_stops_and_no_task_fails_for_money_that_others_only_hold() {
    let world = World::new();
    world.write("../tasks", "Run true.\n".repeat(6));
    let model = Endpoint::answering(|request| {
        obedient(request)
            .with(|reply| reply.usage = Some(json!({ "prompt_tokens": 900, "completion_tokens": 9, "cost": 0.01 })))
    });
    let flags = |budget| ["--budget", budget, "--jobs", "3", "--max-turn-tokens", "2000"];
    for (budget, most_replies) in [("0.075", 7), ("0.075", 7), ("0.095", 9)] {
        assert_has(&start(&world, &model, &flags(budget)).wait().exits(4).stdout, "budget");
        assert!((3..=most_replies).contains(&model.count()), "{}", model.count());
    }
    assert_has(&start(&world, &model, &flags("0.17")).wait().exits(0).stdout, "6 of 6 done, for $0.12");
    assert_eq!(model.count(), 12);
}

#[test]
fn a_bad_line_is_named_before_anything_is_spent() {
    let world = World::new();
    let model = Endpoint::script([]);
    for (line, fault) in [
        (r#"{"task": "a""#, "not one object"),
        (r#"{"verify": "a"}"#, "needs `task`"),
        (r#"{"task": "a", "base_url": "x"}"#, "cannot set `base_url`"),
        (r#"{"task": "a", "max_turns": "x"}"#, "`max_turns`"),
        (r#"{"task": "a", "max_cost": 99}"#, "only lower"),
        (r#"{"task": "a", "model": "missing"}"#, "missing"),
    ] {
        world.write("../tasks", format!("Fine.\n\n{line}\n"));
        start(&world, &model, &["--budget", "1"]).wait().refuses(&["line 3", fault]);
    }
    assert_eq!(model.count(), 0);
}

#[test]
#[ignore = "needs root and the cloud stand-ins"]
fn a_batch_spreads_over_a_clouds_machines() {
    let mut world = World::new();
    let backend = backends::Backend::prepare("e2b", &mut world, None);
    world.write("../tasks", "Run touch a.\nRun touch b.\n");
    start(&world, &Endpoint::answering(obedient), &backend.with(&["--budget", "9"])).wait().exits(0);
    assert_eq!((backend.cloud.as_ref().unwrap().sandboxes().len(), backend.live_sandboxes(&world)), (2, 0));
}

#[test]
fn every_task_is_lent_a_secret() {
    let mut world = World::new();
    world.set("DB_PASSWORD", "hunter2-9f3a61");
    world.write("../tasks", "Run touch a.\nRun touch b.\n");
    start(&world, &Endpoint::answering(obedient), &["--budget", "9", "--env", "DB_PASSWORD"]).wait().exits(0);
}
