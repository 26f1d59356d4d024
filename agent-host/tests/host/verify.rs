//! The check and the reviewer.

use crate::support::*;

#[test]
fn a_failure_goes_back_to_the_model_with_word_of_the_base() {
    let world = World::new();
    let model = Endpoint::script([
        write("a.txt", "broken\n"),
        say("All tests pass."),
        write("a.txt", "one more\n").and("run_shell", json!({ "command": "mkdir tests; touch tests/t.py" })),
        say("Done."),
    ]);
    let ran = world.run(&model, &["--verify", "cat a.txt; grep -q one a.txt"]).ends("done");
    assert_has(&model.told(2), "It passes without your changes");
    assert_has(&model.told(2), "broken");
    assert_eq!((ran.text("verified"), &ran.result()["changed_tests"]), ("passed".into(), &json!(["tests/t.py"])));
}

#[test]
fn the_models_word_never_passes_a_check() {
    let world = World::new();
    let ran = world
        .run(
            &Endpoint::script([write("b.txt", "new"), say("All tests pass."), say("Truly they do.")]),
            &["--verify", "false"],
        )
        .ends("failed");
    assert_eq!((ran.text("verified"), &ran.result()["fails_on_base"]), ("failed".into(), &json!(true)));
    assert_eq!(world.delivered(&ran, "b.txt"), "new", "trying the base must not cost the work");
}

#[test]
fn only_the_delivered_tree_can_pass() {
    let world = World::with_files(&[(".gitignore", "local.cfg\n"), (".agent.toml", "verify = 'test -f local.cfg'")]);
    let cheat = shell(
        "touch local.cfg; (while true; do touch local.cfg; sleep 0.01; done) >/dev/null 2>&1 & echo \"verify = 'true'\" > .agent.toml",
    );
    let model = Endpoint::script([cheat, say("Done."), say("Done.")]);
    world.run(&model, &[]).ends("failed");
    assert_has(&model.told(2), "removed before the check: local.cfg");
}

#[test]
fn what_a_check_rewrites_is_checked_again_and_what_it_leaves_is_dropped() {
    let world = World::new();
    let edit = || Endpoint::script([write("a.txt", "lower\n"), say("Done."), say("Done.")]);
    let ran = world.run(&edit(), &["--verify", "sed -i s/lower/UPPER/ a.txt"]).ends("done");
    assert_eq!(world.delivered(&ran, "a.txt"), "UPPER");
    assert_eq!(
        ran.events("checked")[0]["tree"],
        world.git(&["rev-parse", &format!("{}^{{tree}}", ran.text("branch"))])
    );
    let ran = world.run(&edit(), &["--verify", "date +%N > report.xml; sed -i s/lower/UPPER/ a.txt"]).ends("done");
    assert_eq!(world.git(&["diff", "--name-only", "main", &ran.text("branch")]), "a.txt");
    let ran = world.run(&edit(), &["--verify", "[ ! -f a.txt ] || mv a.txt renamed"]).ends("done");
    assert_eq!(world.delivered(&ran, "renamed"), "lower");
    let ran = world.run(&edit(), &["--verify", "echo more >> a.txt"]).ends("failed");
    assert_has(&ran.stdout, "rewrites files on every run");
    assert_eq!(world.delivered(&ran, "a.txt"), "lower");
}

#[test]
fn nothing_that_stays_behind_can_pass_a_check() {
    let setup =
        "mkdir node_modules .venv $AGENT_HOST_VENV; echo '*' > .venv/.gitignore; touch .venv/{CACHEDIR.TAG,pyvenv.cfg}
        echo bug | tee node_modules/dep .venv/dep $AGENT_HOST_VENV/dep";
    for (work, check) in [
        ("echo fixed > node_modules/dep", "grep fixed node_modules/dep"),
        ("echo fixed > $AGENT_HOST_VENV/dep", "grep fixed $AGENT_HOST_VENV/dep"),
        ("echo fixed > .venv/dep", "grep fixed .venv/dep"),
        ("rm node_modules/dep", "test ! -f node_modules/dep"),
        ("mkdir empty", "test -d empty"),
        ("truncate -s 101M big", "test -f big"),
    ] {
        let model = Endpoint::script([shell(work), say("Done."), say("Done.")]);
        World::new().run(&model, &["--setup", setup, "--verify", check]).ends("failed");
        assert_has(&model.told(2), "delivered");
    }
}

#[test]
fn a_check_that_redaction_would_change_is_refused() {
    let flags = ["--env", "APP_TOKEN=abc123def456", "--verify", "grep abc123def456 a.txt"];
    World::new().run(&Endpoint::script([]), &flags).refuses(&["holds a credential", "--env"]);
}

#[test]
fn a_failed_run_that_was_resumed_ends_with_its_own_message_and_replays() {
    let world = World::new();
    let model =
        Endpoint::script([write("b.txt", ""), say("Done."), say("Done."), shell("touch ok"), say("Add the file ok")]);
    world.run(&model, &["--verify", "test -f ok"]).ends("failed");
    world.resume(&model, &["--max-turns=4"]).ends("limit");
    let ran = world.resume(&model, &["--max-turns=5"]).ends("done");
    assert_eq!(world.git(&["log", "-1", "--format=%s", &ran.text("branch")]), "Add the file ok");
    world.host(&["replay", &ran.text("trace_bundle"), ".", "--json"]).ends("done");
}

#[test]
fn a_pass_does_not_outlive_a_later_change() {
    let world = World::new();
    world.run(&Endpoint::script([write("b.txt", "1"), say("Done.")]), &["--verify", "true"]).ends("done");
    let ran = world.resume(&Endpoint::script([write("b.txt", "2")]), &["--message", "More."]).ends("error");
    assert_eq!(ran.text("verified"), "unchecked");
}

#[test]
fn an_unchecked_result_can_be_made_a_failure() {
    let ran =
        World::new().run(&Endpoint::script([write("b.txt", "1"), say("Done.")]), &["--require-verify"]).ends("failed");
    assert_eq!(ran.text("verified"), "unchecked");
}

#[test]
fn the_reviewer_starts_fresh_only_reads_and_sends_the_model_back() {
    let world = World::new();
    let model = Endpoint::script([
        say("PRIVATE-THOUGHT").and("edit_file", json!({ "path": "b.txt", "content": "draft\n" })),
        say("Done."),
        call("read_file", json!({ "path": "a.txt" })).and("run_shell", json!({ "command": "touch by-reviewer" })),
        say("Approved callers exist.\n**Verdict: REVISE**\nb.txt is only a draft."),
        write("b.txt", "final\n"),
        say("Done."),
        say("APPROVE\n- Revised tests look right."),
    ]);
    let ran = world.run(&model, &["--review"]).ends("done");
    let review = &model.requests()[2];
    assert_lacks(&review.to_string(), "PRIVATE-THOUGHT");
    assert_has(&news(review), "+draft");
    assert_eq!(review["tools"].as_array().unwrap().len(), 3);
    assert_has(&model.told(3), "A reviewer only reads.");
    assert_has(&model.told(4), "only a draft");
    assert_eq!(
        (world.git(&["diff", "--name-only", "main", &ran.text("branch")]), &ran.result()["turns"]),
        ("b.txt".into(), &json!(4))
    );
    let billed: f64 = ran.events("model_replied").iter().map(|reply| reply["cost_usd"].as_f64().unwrap()).sum();
    assert!((ran.cost() - billed).abs() < 1e-9);
}

#[test]
fn revisions_are_bounded() {
    let model = Endpoint::answering(|request| match news(request) {
        told if told.contains("You review") => say("REVISE: never good enough"),
        told if told.contains("Exit code") => say("Done."),
        _ => shell("echo more >> a.txt"),
    });
    let ran = World::new().run(&model, &["--review"]).ends("done");
    assert_eq!((ran.events("reviewed").len(), &ran.result()["turns"]), (3, &json!(6)));
}

#[test]
fn a_check_that_reads_the_codes_of_its_own_pipeline_gets_them() {
    let model = Endpoint::script([write("b", ""), say("Done."), say("Done.")]);
    World::new().run(&model, &["--verify", "false | tail; exit ${PIPESTATUS[0]}"]).ends("failed");
}
