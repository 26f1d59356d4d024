//! `--then`.

use rustix::process::Signal;

use crate::support::*;

const OTHER: &str = "small/scripted";
const CHECK: [&str; 2] = ["--verify", "grep right a.txt"];

/// An attempt that writes `text`, and then stands by it when the check fails.
fn stubborn(text: &str) -> Vec<Step> {
    vec![
        write("a.txt", text)
            .and("run_shell", json!({ "command": format!("touch {text} \"$AGENT_HOST_TOOLS.litter\"") })),
        say("Done."),
        say("It is fine."),
    ]
}

fn then(effort: &str) -> String {
    format!("{MODEL}@{effort}")
}

fn column(ran: &Ran, field: &str) -> Value {
    ran.result()["attempts"].as_array().unwrap().iter().map(|attempt| attempt[field].clone()).collect()
}

#[test]
fn the_next_attempt_starts_from_the_base_with_an_account_and_the_set_up_runs_once() {
    let world = World::new();
    let second = [
        shell("ls . $AGENT_HOST_TOOLS.litter 2>/dev/null; wc -l < ~/.cache/set-ups; echo right > a.txt"),
        say("Mend a"),
    ];
    let model = Endpoint::script([stubborn("wrong"), second.into()].concat());
    let setup = ["--setup", "mkdir -p ~/.cache; echo >> ~/.cache/set-ups"];
    let ran =
        world.run(&model, &[&CHECK[..], &setup, &["--then", OTHER, "--then", &then("max")]].concat()).ends("done");

    assert_eq!(model.requests()[3]["messages"].as_array().unwrap().len(), 2);
    for part in [
        "Do the task.",
        "An earlier attempt was discarded",
        "It had changed a.txt, wrong",
        "Exit code 1",
        "You have 50 turns",
    ] {
        assert_has(&model.told(3), part);
    }
    assert_eq!((model.told(4), &model.requests()[4]["model"]), ("Exit code 0\n.:\na.txt\n1".into(), &json!(OTHER)));
    assert_eq!(
        [column(&ran, "model"), column(&ran, "verified"), column(&ran, "turns")],
        [json!([MODEL, OTHER]), json!(["failed", "passed"]), json!([3, 2])]
    );
    let costs: f64 = column(&ran, "cost_usd").as_array().unwrap().iter().map(|cost| cost.as_f64().unwrap()).sum();
    assert!((costs - ran.cost()).abs() < 1e-6 && ran.events("run_finished").len() == 1);
    assert_eq!(world.git(&["diff", "--name-only", "main", &ran.text("branch")]), "a.txt");

    world.git(&["gc", "-q", "--prune=now"]);
    assert_has(&world.host(&["show"]).stdout, "show --attempt 1");
    assert_has(&world.host(&["show", "--attempt", "1"]).exits(0).stdout, "+wrong");
    world.host(&["show", "--attempt", "3"]).refuses(&["only 2 attempts"]);
    let replayed = world.host(&["replay", &ran.text("trace_bundle"), ".", "--json"]).ends("done");
    assert_eq!(column(&replayed, "verified"), column(&ran, "verified"));
    world.host(&["clean"]).exits(0);
    assert_eq!(world.git(&["for-each-ref", "refs/agent"]), "");
}

#[test]
fn if_none_succeeds_the_best_is_delivered_and_a_resume_goes_on_with_it() {
    let world = World::new();
    let out_of_turns = vec![write("a.txt", "right"), shell("echo 1"), shell("echo 2")];
    let script = [out_of_turns, vec![say("BLOCKED: no idea")], stubborn("wrong"), vec![say("Mend a")]];
    let model = Endpoint::script(script.concat());
    let flags = ["--max-turns", "3", "--then", &then("high"), "--then", &then("max")];
    let ran = world.run(&model, &[&CHECK[..], &flags].concat()).ends("limit");
    assert_eq!(
        [column(&ran, "outcome"), column(&ran, "effort")],
        [json!(["limit", "failed", "failed"]), json!([null, "high", "max"])]
    );
    assert_eq!((ran.text("verified"), world.delivered(&ran, "a.txt")), ("passed".into(), "right".into()));
    let ran = world.resume(&model, &["--max-turns", "6"]).ends("done");
    assert_has(&model.told(7), "Exit code 0\n2");
    assert_eq!(column(&ran, "turns"), json!([4, 1, 3]));
}

#[test]
fn on_a_tie_the_later_attempt_is_delivered() {
    let world = World::new();
    let model = Endpoint::script([stubborn("first"), stubborn("second")].concat());
    let ran = world.run(&model, &[&CHECK[..], &["--then", &then("high")]].concat()).ends("failed");
    assert_eq!(world.delivered(&ran, "a.txt"), "second");
}

#[test]
fn a_run_resumes_in_mid_ladder() {
    for signal in [Signal::KILL, Signal::INT] {
        let world = World::new();
        let model =
            Endpoint::script([stubborn("wrong"), vec![Step::Stall, write("a.txt", "right"), say("Mend a")]].concat());
        let running = world.start(&model, &[&CHECK[..], &["--then", OTHER]].concat());
        wait_until("the second model is asked", || model.count() == 4);
        running.signal(signal);
        let mut world = world;
        world.unset("AGENT_HOST_MODEL");
        let ran = world.resume(&model, &[]).ends("done");
        assert_eq!(
            [column(&ran, "model"), column(&ran, "verified")],
            [json!([MODEL, OTHER]), json!(["failed", "passed"])]
        );
        assert_eq!(world.git(&["diff", "--name-only", "main", &ran.text("branch")]), "a.txt");
    }
}

#[test]
fn every_rung_is_checked_before_anything_is_spent() {
    let world = World::new();
    let model = Endpoint::script([]);
    world.run(&model, &["--then", "missing"]).refuses(&["--then", "missing"]);
    world.run(&model, &["--then", &then("huge")]).refuses(&["low, medium, high or max"]);
    assert_eq!(model.count(), 0);
}

/// A first attempt that passes but runs out of turns, and a kill before the second has done anything.
fn killed_in_the_second_attempt(world: &World, later: Vec<Step>) -> Endpoint {
    let first = vec![write("a.txt", "right"), shell("echo 1"), shell("echo 2"), Step::Stall];
    let model = Endpoint::script([first, later].concat());
    let running = world.start(&model, &[&CHECK[..], &["--max-turns", "3", "--then", &then("high")]].concat());
    wait_until("the second attempt begins", || model.count() == 4);
    running.signal(Signal::KILL);
    model
}

#[test]
fn cleaning_a_killed_run_delivers_its_best_attempt() {
    let world = World::new();
    killed_in_the_second_attempt(&world, Vec::new());
    world.host(&["clean", "--all"]).exits(0);
    assert_eq!(world.shell("git show $(git for-each-ref --format='%(refname)' refs/heads/agent):a.txt"), "right");
}

#[test]
fn an_earlier_attempts_pass_does_not_count_for_another_check() {
    let world = World::new();
    let model = killed_in_the_second_attempt(&world, stubborn("wrong"));
    let ran = world.resume(&model, &["--verify", "false"]).ends("limit");
    assert_eq!((ran.text("verified"), world.delivered(&ran, "a.txt")), ("unchecked".into(), "right".into()));
}

#[test]
fn no_attempt_starts_from_the_base_once_the_user_has_built_on_one() {
    let world = World::new();
    let model = Endpoint::script([vec![write("a.txt", "right"), say("Mend a")], stubborn("wrong")].concat());
    let branch = world.run(&model, &[&CHECK[..], &["--then", OTHER]].concat()).ends("done").text("branch");
    world.shell(&format!(
        "git checkout -q {branch}; echo mine > mine; git add mine; git commit -qm Mine; git checkout -q main"
    ));
    let ran = world.resume(&model, &["--message", "More."]).ends("failed");
    assert_eq!((column(&ran, "model"), world.delivered(&ran, "mine")), (json!([MODEL]), "mine".into()));
}
