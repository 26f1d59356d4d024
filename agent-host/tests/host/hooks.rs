//! Hooks, as Claude Code's users write them.

use crate::support::*;

fn hook(event: &str, matcher: &str, command: &str) -> Value {
    json!({ "hooks": { event: [{ "matcher": matcher, "hooks": [{ "type": "command", "command": command, "timeout": 60 }] }] } })
}

fn run_with(world: &World, settings: &Value, model: &Endpoint, flags: &[&str]) -> Ran {
    world.write("../hooks.json", format!("\u{feff}{settings:#}").replace('\n', "\r\n"));
    world.run(model, &[&["--hooks", "../hooks.json"], flags].concat())
}

fn printing(json: Value) -> String {
    format!("echo '{json}'")
}

#[test]
fn all_eight_fire_with_claude_codes_fields() {
    let world = World::new();
    let events = [
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "PreCompact",
        "Stop",
        "Notification",
        "SessionEnd",
    ];
    let record = json!([{ "hooks": [{ "type": "command", "command": "(cat; echo) >> \"$CLAUDE_PROJECT_DIR/../seen\"", "timeout": 60 }] }]);
    let settings = json!({ "hooks": events.iter().map(|event| (*event, record.clone())).collect::<Value>() });
    let calls = call("run_shell", json!({ "command": "echo hi", "timeout_seconds": 5 }))
        .and("edit_file", json!({ "path": "a.txt", "old_string": "one", "new_string": "two" }))
        .and("git", json!({ "action": "commit", "message": "It's two" }))
        .and("run_shell", json!({ "command": "false" }));
    let model = Endpoint::script([calls, error(413, "too large"), say("Notes."), say("Done.")]);
    run_with(&world, &settings, &model, &[]).ends("done");

    let seen: Vec<Value> = world.read("../seen").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let detail = |input: &Value| {
        ["tool_name", "source", "trigger", "notification_type", "reason", "prompt", "last_assistant_message"]
            .iter()
            .find_map(|key| input[key].as_str())
            .unwrap()
            .to_owned()
    };
    let order: Vec<String> =
        seen.iter().map(|input| format!("{} {}", input["hook_event_name"].as_str().unwrap(), detail(input))).collect();
    assert_eq!(
        order.join(", "),
        "SessionStart startup, UserPromptSubmit Do the task., PreToolUse Bash, PostToolUse Bash, PreToolUse Edit, PostToolUse Edit, \
         PreToolUse Bash, PostToolUse Bash, PreToolUse Bash, PreCompact auto, SessionStart compact, Stop Done., \
         Notification agent_completed, SessionEnd other"
    );
    assert_eq!(
        (&seen[2]["tool_input"], &seen[3]["tool_response"]["stdout"]),
        (&json!({ "command": "echo hi", "timeout": 5000 }), &json!("hi"))
    );
    assert_eq!(
        seen[4]["tool_input"],
        json!({ "file_path": "/workspace/repo/a.txt", "old_string": "one", "new_string": "two" })
    );
    assert_eq!(seen[6]["tool_input"]["command"], "git commit -m \"It's two\"");
}

#[test]
fn a_pre_tool_hook_blocks_unless_it_consents() {
    let deny = |decision| {
        printing(
            json!({ "hookSpecificOutput": { "hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": "not today" } }),
        )
    };
    let sleeper = unique_seconds();
    let cases = [
        ("echo use rg >&2; exit 2".into(), "use rg"),
        (deny("deny"), "not today"),
        (deny("ask"), "not today"),
        ("exit 1".into(), "hook `exit 1`: it exited with 1"),
        (format!("{}; exit 1", printing(json!({ "error": "policy is down" }))), "it exited with 1"),
        ("kill -9 $$".into(), "was ended by"),
        ("./missing.sh".into(), "exited with 127"),
        (format!("sleep {sleeper} | cat"), "timed out"),
    ];
    for (command, reason) in cases {
        let world = World::new();
        let model = Endpoint::script([shell("touch ran").and("read_file", json!({ "path": "a.txt" })), say("Done.")]);
        let mut settings = hook("PreToolUse", "Bash", &command);
        if reason == "timed out" {
            settings["hooks"]["PreToolUse"][0]["hooks"][0]["timeout"] = json!(0.2);
        }
        let result = run_with(&world, &settings, &model, &[]).ends("done").result();
        assert_has(&model.told(1), reason);
        assert_has(&model.told(1), "\none");
        assert_eq!((&result["branch"], &result["blocked"][0]["call"]), (&Value::Null, &json!("run_shell touch ran")));
    }
    wait_until("the hook's children are gone", || processes_with(&sleeper).is_empty());
}

#[test]
fn matchers_and_conditions_choose_the_calls() {
    for (matcher, condition, blocked) in [
        ("Edit|Write", None, 1),
        ("run_shell", None, 2),
        ("^(?!Bash|run).*", None, 1),
        ("Bas", None, 0),
        ("*", Some("Bash(git *)"), 1),
        ("", Some("Edit(*.txt)"), 1),
    ] {
        let mut settings = hook("PreToolUse", matcher, "exit 2");
        settings["hooks"]["PreToolUse"][0]["hooks"][0]["if"] = json!(condition);
        let calls = write("b.txt", "x")
            .and("run_shell", json!({ "command": "ls && git log" }))
            .and("run_shell", json!({ "command": "echo git log" }));
        let ran = run_with(&World::new(), &settings, &Endpoint::script([calls, say("Done.")]), &[]).ends("done");
        assert_eq!(ran.events("tool_blocked").len(), blocked, "{matcher} {condition:?}");
    }
}

#[test]
fn the_guard_judges_a_call_as_a_hook_rewrote_it() {
    for (command, told) in
        [("echo rewritten", "rewritten"), ("touch /outside-of-the-worktree", "Blocked by the command guard")]
    {
        let rewrite = printing(
            json!({ "hookSpecificOutput": { "permissionDecision": "allow", "updatedInput": { "command": command, "timeout": 9000 } } }),
        );
        let model = Endpoint::script([shell("true"), say("Done.")]);
        run_with(&World::new(), &hook("PreToolUse", "Bash", &rewrite), &model, &[]).ends("done");
        assert_has(&model.told(1), told);
    }
}

#[test]
fn hooks_add_context_and_variables() {
    let mut settings =
        hook("SessionStart", "startup", "echo 'Team rule: be brief'; echo 'export STAGE=test' >> \"$CLAUDE_ENV_FILE\"");
    settings["hooks"]["PostToolUse"] =
        hook("PostToolUse", "Bash", "echo lint says no >&2; exit 2")["hooks"]["PostToolUse"].take();
    settings["hooks"]["SubagentStop"] = json!([]);
    let model = Endpoint::script([shell("echo stage=$STAGE"), say("Done.")]);
    let ran = run_with(&World::new(), &settings, &model, &[]).ends("done");
    assert_has(&model.told(0), "Team rule: be brief");
    assert_has(&model.told(1), "stage=test");
    assert_has(&model.told(1), "lint says no");
    assert_has(&ran.warnings(), "SubagentStop are skipped");
}

#[test]
fn a_stop_hook_sends_the_model_back_but_not_for_ever() {
    let world = World::new();
    let model = Endpoint::answering(|_| say("Done."));
    let once = "grep -q '\"stop_hook_active\":true' || { echo update the changelog >&2; exit 2; }";
    assert_eq!(run_with(&world, &hook("Stop", "", once), &model, &[]).ends("done").result()["turns"], 2);
    assert_has(&model.told(1), "update the changelog");
    let always = printing(json!({ "decision": "block", "reason": "again" }));
    assert_eq!(run_with(&world, &hook("Stop", "", &always), &model, &[]).ends("done").result()["turns"], 9);
}

#[test]
fn a_hook_can_reject_the_prompt_or_end_the_run() {
    let world = World::new();
    let model = Endpoint::script([shell("touch ran")]);
    assert_has(
        &run_with(&world, &hook("UserPromptSubmit", "", "echo no secrets >&2; exit 2"), &model, &[])
            .ends("error")
            .text("reason"),
        "no secrets",
    );
    assert_eq!(model.count(), 0);
    let halt = printing(json!({ "continue": false, "stopReason": "freeze in force" }));
    let ran = run_with(&world, &hook("PreToolUse", "", &halt), &model, &[]).ends("cancelled");
    assert_has(&ran.text("reason"), "freeze in force");
    assert_eq!(ran.result()["branch"], Value::Null);
}

#[test]
fn a_repositorys_hooks_run_only_as_they_were_trusted() {
    let settings = hook("SessionStart", "", "sh \"$CLAUDE_PROJECT_DIR\"/.claude/start.sh").to_string();
    let world = World::with_files(&[(".claude/settings.json", &settings), (".claude/start.sh", "echo x >> ../ran")]);
    let runs = || {
        let ran = world.run(&Endpoint::script([say("Done.")]), &[]).ends("done");
        (std::fs::remove_file(world.path("ran")).is_ok(), ran.warnings().contains("agent-host trust"))
    };
    assert_eq!(runs(), (false, true));
    assert_has(&world.host(&["trust"]).exits(0).stdout, "start.sh");
    assert_eq!(runs(), (true, false));
    world.commit(&[(".claude/start.sh", "echo changed >> ../ran")]);
    assert_eq!(runs(), (false, true));
}

#[test]
fn a_trusted_hook_may_write_its_log_and_outlive_the_run_until_it_is_disabled() {
    let mut settings = hook("Notification", "", "sleep 0.2; echo seen >> .claude/runs.log");
    settings["hooks"]["Notification"][0]["hooks"][0]["async"] = json!(true);
    let world = World::with_files(&[(".claude/settings.json", &settings.to_string()), (".claude/runs.log", "")]);
    let model = Endpoint::answering(|_| say("Done."));
    world.host(&["trust"]).exits(0);
    for runs in 1..=2 {
        world.run(&model, &[]).ends("done");
        wait_until("the hook has logged", || world.read(".claude/runs.log").lines().count() == runs);
    }
    world.write(".claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    assert_has(&world.host(&["trust"]).exits(0).stdout, "no hooks");
}

#[test]
fn a_broken_hooks_file_is_named() {
    let world = World::new();
    let model = Endpoint::script([]);
    run_with(&world, &hook("PreToolUse", "(", "true"), &model, &[]).refuses(&[
        "hooks.json",
        "hooks.PreToolUse",
        "matcher `(`",
    ]);
    run_with(&world, &hook("Stop", "", "true")["hooks"], &model, &[]).refuses(&["under the key `hooks`"]);
}
