//! Sessions, in a real terminal.

use crate::support::forge::GitHub;
use crate::support::tmux::Tmux;
use crate::support::*;

fn state(world: &World) -> Value {
    serde_json::from_str(&world.host(&["show", "--json"]).exits(0).stdout).unwrap()
}

#[test]
#[ignore = "needs tmux"]
fn a_session_asks_works_shows_undoes_and_applies() {
    let mut world = World::new();
    world.set("AGENT_HOST_SETUP", "touch ~/set-up");
    world.set("AGENT_HOST_VERIFY", "grep -q two a.txt");
    let model = Endpoint::script([
        say("QUESTION: Which **word**?"),
        write("a.txt", "two\n"),
        say("Say two"),
        shell("echo three >> a.txt; touch /tmp/litter"),
        say("Say three too"),
        shell("cat a.txt; ls /tmp"),
        say("It says two."),
    ]);
    let tmux = Tmux::with_arguments(&world, &model, "");
    tmux.wait_for("What should be done?");
    tmux.run(&["send-keys", "Change @a.t", "Tab"]);
    tmux.send("please", "Which word?");
    assert_has(&model.told(0), "Change @a.txt please");
    assert_eq!(tmux.run(&["display", "-p", "#{window_bell_flag}"]), "1");
    tmux.send("two", "1 file +1 -1 · check passed");
    tmux.send("/check", "proof: shown");
    tmux.send("Add three", "1 file +2 -1");
    tmux.send("/diff", "+three");
    tmux.send("/undo", "Undone: \"Add three\"");
    tmux.send("What does it say?", "It says two.");
    assert_eq!(model.told(6), "Exit code 0\ntwo");
    assert_lacks(&model.requests()[6].to_string(), "Add three");
    tmux.send("/apply", "Applied, as uncommitted edits: a.txt");
    assert_eq!(world.read("a.txt"), "two\n");
    tmux.run(&["send-keys", "/quit", "Enter"]);
    tmux.wait_for("exit=0");
    tmux.assert_restored();
    let result = state(&world)["result"].clone();
    assert_eq!(result["verified"], "passed");
    world.git(&["checkout", "-q", "."]);
    world.host(&["replay", result["trace_bundle"].as_str().unwrap(), ".", "--json", "--verify", ""]).ends("done");
}

#[test]
#[ignore = "needs tmux"]
fn escape_pauses_a_limit_offers_to_be_raised_and_an_idle_session_sleeps() {
    let world = World::new();
    let sleeper = unique_seconds();
    let live = shell(&format!("echo first; echo second; sleep {sleeper}"));
    let model = Endpoint::script([Step::Stall, live, shell("touch b"), say("Add b"), say("Summary."), say("Noted.")]);
    let tmux = Tmux::with_arguments(&world, &model, "run task --interactive --max-turns 2");
    wait_until("the model is asked", || model.count() == 1);
    tmux.run(&["send-keys", "Escape"]);
    tmux.wait_for("was interrupted");
    tmux.run(&["send-keys", "Go on", "Enter"]);
    tmux.wait_for("│ first\n    │ second");
    tmux.run(&["send-keys", "/undo", "Enter"]);
    tmux.wait_for("has to wait");
    tmux.run(&["send-keys", "Escape"]);
    tmux.wait_for("waiting for you");
    wait_until("the command has ended", || processes_with(&sleeper).is_empty());
    tmux.send("More", "> /budget 4 turns");
    tmux.send("", "Add b");
    tmux.send("/model missing", "warning: ");
    tmux.send("/model small/scripted@low", "now small/scripted@low");
    tmux.send("/budget 7", "/$7.00");
    tmux.send("/compact", "is summarised");
    tmux.send("Thanks", "Noted.");
    assert_eq!(model.requests()[5]["model"], "small/scripted");
    assert_has(&model.told(5), "<prior-state>");

    let threads = std::fs::read_dir(format!("/proc/{}/task", world.read("../pid").trim()))
        .unwrap()
        .flatten()
        .map(|thread| thread.path());
    let threads: Vec<_> = threads.collect();
    let wakings = || {
        threads
            .iter()
            .map(|thread| std::fs::read_to_string(thread.join("schedstat")).unwrap_or_default())
            .collect::<Vec<_>>()
    };
    wait_until("no thread runs for a second", || {
        let before = wakings();
        std::thread::sleep(std::time::Duration::from_secs(1));
        before == wakings() && !before.concat().is_empty()
    });
    tmux.run(&["send-keys", "C-c"]);
    tmux.wait_for("exit=0");
}

#[test]
#[ignore = "needs tmux"]
fn a_finished_run_opens_as_a_session_and_publishes_only_on_request() {
    let mut world = World::new();
    let github = GitHub::start(&mut world);
    let model = Endpoint::script([write("b", ""), say("Add b now"), write("c", ""), say("Add c now")]);
    world.run(&model, &["--max-turns", "1"]).ends("limit");
    let tmux = Tmux::with_arguments(&world, &model, "resume --interactive --max-turns 9");
    tmux.wait_for("Add b now");
    tmux.wait_for("waiting for you");
    assert!(github.pulls().is_empty());
    tmux.send("/pr", "Published: https://forge.invalid");
    tmux.send("Add c", "2 files");
    tmux.run(&["send-keys", "C-d"]);
    tmux.wait_for("exit=0");
    let branch = state(&world)["result"]["branch"].as_str().unwrap().to_owned();
    assert_eq!(world.git(&["-C", &github.bare, "diff", "--name-only", "main", &branch]), "b");
    assert_eq!(world.git(&["diff", "--name-only", "main", &branch]), "b\nc");
}

#[test]
#[ignore = "needs tmux"]
fn a_session_without_a_task_leaves_nothing_and_show_pages_in_colour() {
    let mut world = World::new();
    world.set("PAGER", "cat -v");
    let model = Endpoint::script([write("a.txt", "two\u{1b}[2J\n"), say("Done.")]);
    let tmux = Tmux::with_arguments(&world, &model, "");
    tmux.wait_for("waiting for you");
    tmux.run(&["send-keys", "/quit", "Enter"]);
    tmux.wait_for("exit=0");
    assert_eq!(
        (world.host(&["list"]).stdout.as_str(), world.git(&["for-each-ref", "refs/agent"])),
        ("No runs yet.\n", String::new())
    );
    world.run(&model, &[]).ends("done");
    tmux.run(&["respawn-pane", "-k", &format!("{HOST} show; read -r _")]);
    tmux.wait_for("^[[31m-one^[[m\n^[[32m+twoM-");
}

#[test]
fn the_repository_may_be_left_out_and_a_session_needs_a_terminal() {
    let world = World::new();
    let model = Endpoint::script([write("b", ""), say("Done.")]);
    let ran =
        world.host(&["run", "fix: add b", "--json", "--verify", "test -e b", "--base-url", &model.url()]).ends("done");
    let listed = world.host(&["list"]).stdout;
    ["passed", "shown", &ran.text("branch")].iter().for_each(|part| assert_has(&listed, part));
    for only in [".", "git@example.invalid:a/b.git"] {
        world.host(&["run", only]).refuses(&["the task is missing"]);
    }
    world.host(&["run", "--interactive"]).refuses(&["needs a terminal"]);
    assert!(world.host(&[]).exits(2).stderr.starts_with("Examples:"));
}

#[test]
#[ignore = "needs tmux"]
fn a_session_goes_on_with_the_files_and_the_model_of_the_best_attempt() {
    let mut world = World::new();
    world.set("AGENT_HOST_VERIFY", "grep -q two a.txt");
    let first = [write("a.txt", "two"), say("BLOCKED: stuck")];
    let second =
        [write("a.txt", "three"), shell("git checkout a.txt"), shell("touch /tmp/second"), say("BLOCKED: lost")];
    let model = Endpoint::script(
        first.into_iter().chain(second).chain([shell("cat a.txt; ls /tmp"), say("All good")]).collect::<Vec<_>>(),
    );
    let tmux = Tmux::with_arguments(&world, &model, "run task --interactive --then small/scripted");
    tmux.wait_for("waiting for you");
    tmux.send("Go on", "All good");
    assert_eq!((model.told(7), &model.requests()[7]["model"]), ("Exit code 0\ntwo".into(), &json!(MODEL)));
}

#[test]
#[ignore = "needs tmux"]
fn work_that_never_got_past_the_check_is_not_done_in_a_session() {
    let world = World::new();
    let model = Endpoint::script([write("b", ""), say("Add b now")]);
    world.run(&model, &["--require-verify"]).ends("failed");
    let tmux = Tmux::with_arguments(&world, &model, "resume --interactive");
    tmux.wait_for("waiting for you");
    tmux.run(&["send-keys", "/quit", "Enter"]);
    tmux.wait_for("exit=3");
}

#[test]
#[ignore = "needs tmux"]
fn a_rejected_task_gives_way_to_the_next_message_and_a_pass_clears_a_failed_check() {
    let mut world = World::new();
    let hook = json!({ "type": "command", "command": "! grep -q forbidden || exit 2" });
    world.write("../hooks.json", json!({ "hooks": { "UserPromptSubmit": [{ "hooks": [hook] }] } }).to_string());
    world.set("AGENT_HOST_VERIFY", &format!("test -e {}", world.path("mended")));
    let model = Endpoint::script([write("b", ""), say("Add b now"), say("It is not my fault")]);
    let tmux = Tmux::with_arguments(&world, &model, "run forbidden --interactive --sandbox none --hooks ../hooks.json");
    tmux.wait_for("waiting for you");
    tmux.send("Add b", "not my fault");
    assert_lacks(&model.told(0), "forbidden");
    let waits_as = |outcome: &str| {
        let state = state(&world);
        state["is_waiting"] == true && state["is_done"] == (outcome == "done")
    };
    wait_until("the check has failed", || waits_as("failed"));
    world.write("../mended", "");
    tmux.run(&["send-keys", "/check", "Enter"]);
    wait_until("the check has passed", || waits_as("done"));
    tmux.run(&["send-keys", "/quit", "Enter"]);
    tmux.wait_for("exit=0");
}
