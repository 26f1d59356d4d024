//! A whole task on each wire and dialect, and the judges from outside: the vendors' SDKs, and a real server.

use std::process::Command;
use std::sync::{Mutex, PoisonError};

use crate::support::server::{Server, respond};
use crate::support::vendors::{Asked, KEY, StandIn, THOUGHT, Vendor};
use crate::support::*;

const CHAT_VENDORS: [Vendor; 9] = [
    Vendor::AzureChat,
    Vendor::OpenRouter,
    Vendor::Gemini,
    Vendor::DeepSeek,
    Vendor::Kimi,
    Vendor::Mistral,
    Vendor::Groq,
    Vendor::Xai,
    Vendor::Ollama,
];
const NATIVE_VENDORS: [Vendor; 3] = [Vendor::Anthropic, Vendor::OpenAi, Vendor::Azure];
/// A name that tells nothing of the model behind it.
const ALIAS: &str = "team-model";

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Preset,
    /// `--base-url` alone, and the vendor's name for the model.
    Gateway,
    /// `--base-url` alone, and [`ALIAS`].
    GatewayWithAlias,
}

fn engineer(vendor: Vendor) -> StandIn {
    let mut turn = 0;
    StandIn::serving(vendor, &[ALIAS], move |asked| {
        if asked.is_for_summary() {
            return say("SUMMARY-TEXT");
        }
        turn += 1;
        // As OpenAI's models write it in strict mode.
        let edit =
            json!({ "path": "a.txt", "old_string": "one", "new_string": "two", "insert_line": 0, "content": "" });
        match turn {
            1 => say("First the edit.").and("edit_file", edit).and("todo_write", plan(&[("Edit", "in_progress")])),
            2 => say("").with(|reply| reply.finish_reason = Some("length")),
            3 => shell("seq 1500"),
            4 => say("Looking.").and("read_file", json!({ "path": "a.txt", "end_line": 0 })),
            5 => error(400, "litellm.ContextWindowExceededError: too long"),
            6 => shell("echo 셋 > b.txt").and("git", json!({ "action": "status" })),
            _ => say("Change one to two"),
        }
    })
}

/// Stops at a limit, is resumed with a message, overflows, is compacted, and passes its check.
fn whole_task(vendor: Vendor, route: Route) -> StandIn {
    let stand_in = engineer(vendor);
    let mut world = World::for_vendor(vendor);
    let mut flags = vec!["--max-turns=1", "--effort=max", "--verify=grep two a.txt"];
    let is_azure = matches!(vendor, Vendor::Azure | Vendor::AzureChat);
    if route == Route::GatewayWithAlias {
        flags.extend(["--model", ALIAS, "--price=1,2"]);
    } else if is_azure {
        flags.extend(["--model", vendor.models()[0], "--price=1,2"]);
    } else if route == Route::Gateway || vendor == Vendor::Ollama {
        flags.extend(["--model", vendor.models()[0]]);
    }
    flags.extend((vendor == Vendor::AzureChat).then_some("--api=chat"));
    flags.extend((vendor == Vendor::Anthropic && route != Route::Preset).then_some("--api=messages"));
    if route == Route::Preset {
        world.run_on(&stand_in, &flags).ends("limit");
    } else {
        world.set("AGENT_HOST_API_KEY", KEY);
        let command = ["run", ".", "Do the task.", "--json", "--base-url", &stand_in.url()];
        world.host(&[&command[..], &flags].concat()).ends("limit");
    }
    let resume = ["resume", "--json", "--base-url", &stand_in.url(), "--max-turns=20", "--message=Mind the tabs."];
    let ran = world.host(&resume).ends("done");

    let context = format!("{vendor:?}: {:?}", stand_in.refusals());
    assert_eq!([world.delivered(&ran, "a.txt"), world.delivered(&ran, "b.txt")], ["two", "셋"], "{context}");
    assert_eq!([ran.text("verified"), ran.text("summary")], ["passed", "Change one to two"], "{context}");
    assert_eq!(ran.events("compacted")[0]["summary"], "SUMMARY-TEXT", "{context}");
    assert_eq!(ran.events("reasoning_dropped").len(), 0, "{context}");
    assert!(ran.events("tool_finished").iter().all(|result| result["is_error"] == false), "{context}");
    assert!(ran.events("model_replied").iter().all(|reply| reply["tokens"]["output"] == 16), "{context}");
    assert_eq!(ran.cost() == 0.0, vendor == Vendor::Ollama && route != Route::GatewayWithAlias, "{context}");
    assert_has(&stand_in.asked()[1].body.to_string(), "Mind the tabs.");
    assert_has(&world.host(&["replay", &ran.text("trace_bundle"), ".", "--json"]).ends("done").stdout, "reproduced");
    stand_in
}

/// The requests of a whole task under the vendor's preset. Two tests read each, so the task runs once.
fn asked_under_preset(vendor: Vendor) -> Vec<Asked> {
    static RUNS: Mutex<Vec<(Vendor, Vec<Asked>)>> = Mutex::new(Vec::new());
    let mut runs = RUNS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, asked)) = runs.iter().find(|(known, _)| *known == vendor) {
        return asked.clone();
    }
    let stand_in = whole_task(vendor, Route::Preset);
    assert_eq!(stand_in.refusals(), [""; 0], "{vendor:?}");
    runs.push((vendor, stand_in.asked()));
    stand_in.asked()
}

fn first_after_compaction(asked: &[Asked]) -> String {
    let bodies = asked.iter().map(|asked| asked.body.to_string());
    bodies.into_iter().find(|body| body.contains("SUMMARY-TEXT")).unwrap()
}

#[test]
fn the_native_wires_keep_reasoning_over_a_resume_and_drop_it_at_a_compaction() {
    for vendor in NATIVE_VENDORS {
        let asked = asked_under_preset(vendor);
        let resumed = &asked[1].body;
        assert_has(&resumed.to_string(), THOUGHT);
        let compacted = first_after_compaction(&asked);
        assert_has(&compacted, "Looking.");
        assert_lacks(&compacted, "sig-");
        let summary = asked.iter().find(|asked| asked.is_for_summary()).unwrap();
        assert_eq!(summary.model, *vendor.models().last().unwrap());
        assert_lacks(&summary.body.to_string(), "cache_");
        if vendor == Vendor::Anthropic {
            let kinds: Vec<&Value> =
                resumed["messages"][1]["content"].as_array().unwrap().iter().map(|block| &block["type"]).collect();
            assert_eq!(kinds, ["thinking", "text", "redacted_thinking", "tool_use", "tool_use"]);
            assert_eq!(resumed.to_string().matches("cache_control").count(), 3);
            assert_eq!([&resumed["output_config"]["effort"], &resumed["thinking"]["type"]], ["max", "adaptive"]);
        } else {
            assert_eq!(resumed["reasoning"]["effort"], "max");
            assert_eq!(resumed["prompt_cache_key"].as_str().unwrap(), asked[0].body["prompt_cache_key"]);
            assert_has(&compacted, r#""phase":"commentary""#);
        }
    }
}

#[test]
fn each_preset_speaks_its_dialect_without_one_refusal() {
    for vendor in CHAT_VENDORS {
        let resumed = &asked_under_preset(vendor)[1].body;
        let reply = &resumed["messages"][2];
        match vendor {
            Vendor::DeepSeek | Vendor::Kimi => assert_eq!(reply["reasoning_content"], THOUGHT),
            Vendor::Gemini => assert_has(&reply["tool_calls"][0]["extra_content"].to_string(), "sig-"),
            Vendor::OpenRouter => assert_eq!(resumed["reasoning"]["effort"], "max"),
            Vendor::Groq => assert_eq!(resumed["reasoning_effort"], "high"),
            Vendor::Ollama => assert_eq!(reply["content"], "First the edit."),
            _ => assert_eq!(resumed["tools"][0]["function"]["strict"], false),
        }
    }
}

#[test]
fn behind_a_gateway_the_models_name_gives_its_dialect_and_its_price() {
    for vendor in [Vendor::Anthropic, Vendor::Gemini, Vendor::DeepSeek, Vendor::Mistral] {
        assert_eq!(whole_task(vendor, Route::Gateway).refusals(), [""; 0], "{vendor:?}");
    }
}

#[test]
fn under_an_alias_the_endpoints_replies_and_refusals_give_its_dialect() {
    // A resume starts afresh, so it may be refused again for the same thing.
    for (vendor, refusals) in [
        (Vendor::DeepSeek, 0),
        (Vendor::Gemini, 2),
        (Vendor::AzureChat, 2),
        (Vendor::Mistral, 2),
        (Vendor::Groq, 2),
        (Vendor::OpenAi, 2),
    ] {
        let stand_in = whole_task(vendor, Route::GatewayWithAlias);
        assert_eq!(stand_in.refusals().len(), refusals, "{vendor:?}: {:?}", stand_in.refusals());
    }
}

#[test]
#[ignore = "needs the vendors' Python SDKs, which scripts/test --all installs"]
fn the_vendors_sdks_accept_our_requests_and_read_the_stand_ins_streams() {
    let exchanges = |vendor| {
        let describe =
            |asked: Asked| json!({ "vendor": format!("{vendor:?}"), "request": asked.body, "stream": asked.stream });
        asked_under_preset(vendor).into_iter().map(describe).collect::<Vec<_>>()
    };
    let exchanges: Value = NATIVE_VENDORS.into_iter().chain(CHAT_VENDORS).flat_map(exchanges).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, exchanges.to_string()).unwrap();
    let tools = std::env::var("AGENT_HOST_TEST_TOOLS").map_or(project_file("target/test-tools"), Into::into);
    let mut python = Command::new(tools.join("vendors/bin/python"));
    println!("{}", succeed(python.env_clear().arg("-B").arg(project_file("tests/vendors/check.py")).arg(file.path())));
}

/// Passes requests on to `url`, and makes the model call a tool, which one so small seldom does unaided.
fn forcing_calls(url: &str) -> Server {
    let origin = url.trim_end_matches("/v1").to_owned();
    Server::start(move |request| {
        let client = reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
        let target = format!("{origin}{}", request.path);
        let forwarded = if request.method == "GET" {
            client.get(target)
        } else {
            let mut body = request.json();
            body["tool_choice"] =
                if request.path.ends_with("/messages") { json!({ "type": "any" }) } else { json!("required") };
            body["temperature"] = 0.into();
            client.post(target).json(&body)
        };
        let response = forwarded.send().unwrap();
        respond(response.status().as_u16(), &[], response.bytes().unwrap())
    })
}

#[test]
#[ignore = "needs a llama.cpp server at AGENT_HOST_TEST_LLAMA_URL; scripts/test-llama starts one"]
fn opt_in_a_tiny_real_model_takes_results_and_makes_calls_on_every_wire() {
    let relay = forcing_calls(&std::env::var("AGENT_HOST_TEST_LLAMA_URL").unwrap());
    let url = format!("{}/v1", relay.url);
    for api in ["chat", "messages", "responses"] {
        // A scripted first turn shows the model what a call looks like.
        let world = World::new();
        let first = Endpoint::script([call("read_file", json!({ "path": "a.txt" }))]);
        world.run(&first, &["--max-turns=1", "--verify=false"]).ends("limit");
        let reply_within = |limits: &[&str]| {
            let resume = ["resume", "--json", "--base-url", &url, "--api", api, "--effort=low"];
            let ran = world.host(&[&resume, limits].concat()).ends("limit");
            assert_eq!(ran.events("model_failed"), [""; 0]);
            let reply = ran.events("model_replied").remove(0);
            println!("{api}: {reply}");
            assert!(reply["tokens"]["input"].as_u64() > Some(500));
            reply
        };
        let whole = reply_within(&["--max-turns=2", "--max-turn-tokens=64", "--message=Read b.txt."]);
        assert_eq!(whole["reply"]["finish_reason"], "tool_calls");
        assert!(whole["reply"]["calls"][0]["arguments"].as_str().unwrap().parse::<Value>().unwrap().is_object());
        let cut = reply_within(&["--max-turns=3", "--max-turn-tokens=16"]);
        assert_eq!(cut["reply"]["finish_reason"], "length");
        assert_eq!(cut["tokens"]["output"], 16);
    }
}
