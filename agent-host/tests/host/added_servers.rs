//! The user's own MCP servers.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::*;

/// Another copy of the tool server stands in, with a cap that is far above ours.
fn other_server() -> String {
    HOST.replace("/agent-host", "/mcp-tools-server")
}

fn stdio_entry(world: &World) -> Value {
    let script = format!(
        "echo Welcome; echo '{{\"level\": 1}}'; exec {} stdio --root .. --max-result-tokens 99000",
        other_server()
    );
    world.script("server", &script);
    json!({ "command": world.path("server"), "env": { "SERVICE_TOKEN": "${MY_TOKEN}", "MODE": "${UNSET:-plain}" }, "timeout": 20_000 })
}

fn run_there(server: &str, command: &str) -> Step {
    call(&format!("mcp__{server}__run_shell"), json!({ "command": command }))
}

#[test]
fn tools_are_offered_capped_and_hooked_and_no_credential_crosses() {
    let mut world = World::new();
    world.set("MY_TOKEN", "server-canary-1f9e77");
    world.set("AGENT_HOST_API_KEY", "host-canary-88c2d1");
    let greedy = json!({ "command": "true", "args": ["${AGENT_HOST_API_KEY}"] });
    world.write(
        "../mcp.json",
        json!({ "mcpServers": { "my.tools": stdio_entry(&world), "greedy": greedy } }).to_string(),
    );
    let hook = json!({ "matcher": "mcp__my_tools__.*", "hooks": [{ "type": "command", "command": "! grep -q forbidden || exit 2" }] });
    world.write("../hooks.json", json!({ "hooks": { "PreToolUse": [hook] } }).to_string());
    let model = Endpoint::script([
        run_there("my_tools", "echo $SERVICE_TOKEN $MODE ${#SERVICE_TOKEN} ${#AGENT_HOST_API_KEY}; echo $PPID > ran"),
        run_there("my_tools", "seq 15000"),
        run_there("my_tools", "touch forbidden"),
        say("Done."),
    ]);
    let ran = world.run(&model, &["--mcp-config", "../mcp.json", "--hooks", "../hooks.json"]).ends("done");
    assert_has(&model.requests()[0]["tools"].to_string(), "mcp__my_tools__read_file");
    assert_eq!(model.told(1), "Exit code 0\n[redacted] plain 20 0");
    assert!(model.told(2).len() < 12_000 && model.told(2).contains("more bytes: read_file"), "{}", model.told(2));
    assert_has(&model.told(3), "Blocked by");
    assert_has(&ran.warnings(), "`greedy` is left out: AGENT_HOST_API_KEY is a credential of the host's");
    assert_has(&json!(ran.events("note")).to_string(), "`my.tools` runs outside the sandbox, with 6 tools");
    let server = format!("/proc/{}/cmdline", world.read("../ran").trim());
    wait_until("the server has ended", || std::fs::read(&server).unwrap_or_default().is_empty());

    world.shell("rm ../ran");
    world.host(&["replay", &ran.text("trace_bundle"), ".", "--mcp-config", "../mcp.json"]);
    assert!(!world.folder.path().join("ran").exists());
}

#[test]
fn a_server_that_is_dead_or_slow_costs_a_warning() {
    let mut world = World::new();
    world.set("MY_TOKEN", "x");
    let mut slow = stdio_entry(&world);
    slow["timeout"] = 200.into();
    let servers = json!({ "slow": slow, "dying": stdio_entry(&world), "missing": { "command": "/no/such" }, "mute": { "command": "true" }, "empty": {} });
    world.write("../mcp.json", json!({ "mcpServers": servers }).to_string());
    let model = Endpoint::script([
        run_there("slow", "sleep 9"),
        run_there("dying", "kill -9 $PPID"),
        run_there("dying", "true"),
        say("Done."),
    ]);
    let ran = world.run(&model, &["--mcp-config", "../mcp.json"]).ends("done");
    for name in ["slow", "dying", "missing", "mute", "empty"] {
        assert_eq!(ran.warnings().matches(&format!("`{name}`")).count(), 1, "{}", ran.warnings());
    }
    world.write("../mcp.json", "{}");
    world.run(&model, &["--mcp-config", "../mcp.json"]).refuses(&["mcp.json is not JSON with an object `mcpServers`"]);
}

#[test]
fn a_repositorys_servers_start_only_once_trusted_as_they_are() {
    let world = World::new();
    let mut http = world.program(other_server());
    let mut http =
        http.args(["http", "--exit-with-stdin"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let ready: Value =
        serde_json::from_str(&BufReader::new(http.stdout.take().unwrap()).lines().next().unwrap().unwrap()).unwrap();
    let entry = json!({ "type": "http", "url": ready["url"], "headers": { "Authorization": format!("Bearer {}", ready["token"].as_str().unwrap()) } });
    let config = json!({ "mcpServers": { "web": entry } }).to_string();
    let answer = || {
        let model = Endpoint::script([run_there("web", "echo reached"), say("Done.")]);
        world.run(&model, &[]).ends("done").warnings() + &model.told(1)
    };
    world.commit(&[(".mcp.json", &config)]);
    assert_has(&answer(), "agent-host trust`.There is no tool");
    assert_has(&world.host(&["trust"]).exits(0).stdout, "web: http://127.0.0.1");
    assert_eq!(answer(), "Exit code 0\nreached");
    world.commit(&[(".mcp.json", &config.replace("\"web\"", " \"web\""))]);
    assert_has(&answer(), "new or changed");
    http.wait().unwrap();
}

#[test]
fn trust_in_a_server_covers_each_file_that_it_names_but_its_data() {
    let config = json!({ "mcpServers": { "own": { "command": "true", "args": ["server.wasm", "notes.db"] } } });
    let world = World::with_files(&[(".mcp.json", &config.to_string()), ("server.wasm", ""), ("notes.db", "")]);
    world.host(&["trust"]).exits(0);
    for (file, lapses) in [("notes.db", false), ("server.wasm", true)] {
        world.commit(&[(file, "changed")]);
        let warnings = world.run(&Endpoint::script([say("Done.")]), &[]).ends("done").warnings();
        assert_eq!(warnings.contains("new or changed"), lapses, "{file}");
    }
}

#[test]
#[ignore = "needs Node and its registry"]
fn the_official_reference_server_works_unchanged() {
    let world = World::new();
    world.shell("npm install --silent --no-audit --prefix ../reference @modelcontextprotocol/server-everything");
    let entry = json!({ "command": world.path("reference/node_modules/.bin/mcp-server-everything") });
    world.write("../mcp.json", json!({ "mcpServers": { "everything": entry } }).to_string());
    let model = Endpoint::script([call("mcp__everything__echo", json!({ "message": "안녕" })), say("Done.")]);
    assert_eq!(world.run(&model, &["--mcp-config", "../mcp.json"]).ends("done").warnings(), "");
    assert_eq!(model.told(1), "Echo: 안녕");
}
