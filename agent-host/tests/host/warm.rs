//! Snapshots that are kept between runs, and the checkpoint's shortcut on an overlay.

use std::path::PathBuf;

use crate::support::backends::Backend;
use crate::support::*;

/// Builds `built` from `source`, and logs each time that it ran.
const SETUP: [&str; 2] = ["--setup", "cp source built; echo ran >> ~/log"];
const LOOK: &str = "cat built ~/log";

fn project() -> World {
    World::with_files(&[("source", "one\n"), ("notes", ""), ("dir/file", ""), (".gitignore", "built\n")])
}

fn setups(ran: &Ran) -> usize {
    ran.events("step_started").iter().filter(|event| event["step"] == "setup").count()
}

/// What `command` prints, and whether set-up ran.
#[track_caller]
fn look(world: &World, command: &str, flags: &[&str]) -> (String, bool) {
    let model = Endpoint::script([shell(command), say("Done.")]);
    let ran = world.run(&model, &[flags, &["--no-guard"]].concat()).ends("done");
    (model.told(1).trim_start_matches("Exit code 0\n").into(), setups(&ran) > 0)
}

fn snapshots(world: &World) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(world.path("cache/agent-host/snapshots")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.join("record.json").exists()).collect()
}

/// As bubblewrap before 0.11.
fn without_overlays(mut world: World) -> World {
    let real = which::which("bwrap").unwrap();
    world.script("old/bwrap", &format!("case \"$*\" in *--overlay*) exit 1;; esac\nexec {} \"$@\"", real.display()));
    world.lead_path_with(&["old"]);
    world
}

#[test]
fn a_snapshot_is_reused_and_brought_forward_and_never_holds_what_a_model_wrote() {
    for world in [project(), without_overlays(project())] {
        let spoil = format!(
            "{LOOK}; for file in built ~/log /tmp/x dir/file; do echo model >> $file; done; git tag mine; git branch other"
        );
        assert_eq!(look(&world, &spoil, &SETUP), ("one\nran".into(), true));
        let traces = format!("{LOOK} dir/file; ls /tmp; git tag; git branch | wc -l; git status -s");
        assert_eq!(look(&world, &traces, &SETUP), ("one\nran\n2".into(), false));

        world.commit(&[("notes", "unread by set-up\n")]);
        let history = format!("{LOOK} notes; git rev-list --count base; git status -s; git fsck --no-dangling");
        assert_eq!(look(&world, &history, &SETUP), ("one\nran\nunread by set-up\n3".into(), false));
        world.commit(&[("source", "two\n")]);
        assert_eq!(look(&world, LOOK, &SETUP), ("two\nran\nran".into(), true));
        world.git(&["tag", "-am", "A release", "v2"]);
        assert_eq!(look(&world, "git describe", &SETUP), ("v2".into(), true));

        let model = Endpoint::script([write("source", "three\n"), say("Done.")]);
        let ran = world.run(&model, &[&SETUP[..], &["--verify", "grep three built"]].concat()).ends("done");
        assert_eq!((setups(&ran), ran.text("verified"), ran.text("proof")), (0, "passed".into(), "shown".into()));
        assert_eq!(world.git(&["diff", "--name-only", "main", &ran.text("branch")]), "source");
    }
}

#[test]
fn a_later_commit_or_another_branch_is_never_the_start() {
    let world = project();
    world.commit(&[("source", "later\n")]);
    look(&world, LOOK, &SETUP);
    let later = world.git(&["rev-parse", "HEAD"]);
    world.git(&["switch", "-qc", "side", "HEAD~"]);
    world.commit(&[("notes", "side")]);
    assert_eq!(
        look(&world, &format!("{LOOK}; git cat-file -e {later} || echo absent"), &SETUP),
        ("one\nran\nabsent".into(), true)
    );
}

#[test]
fn whatever_went_into_set_up_is_part_of_the_key() {
    let world = project();
    world.write("lent", "first");
    let starts_cold = |more: &[&str]| {
        look(&world, "cat ~/log", &[&SETUP[..], &["--copy", "lent"], more].concat()) == ("ran".into(), true)
    };
    assert_eq!(
        [starts_cold(&[]), starts_cold(&[]), starts_cold(&["--cold"]), starts_cold(&["--env", "MODE=ci"])],
        [true, false, true, true]
    );
    world.write("lent", "other");
    assert!(starts_cold(&[]));
    world.write("dir/package-lock.json", "{}");
    world.shell("git add dir; git commit -qm Lock");
    assert!(starts_cold(&[]));
}

#[test]
fn neither_a_secret_nor_a_failed_set_up_is_kept() {
    let world = project();
    let flags = [
        "--env",
        "API_TOKEN=lent-canary-55aa77",
        "--setup",
        "mkdir -p ~/.cache; echo $API_TOKEN | base64 > ~/.cache/token",
        "--verify",
        "test -s ~/.cache/token",
    ];
    look(&world, "touch new", &flags);
    world.commit(&[(".devcontainer.json", r#"{"postCreateCommand": "false"}"#)]);
    assert_eq!(look(&world, "ls ~/.cache; echo end", &[]), ("end".into(), true));
    assert_eq!((snapshots(&world).len(), world.sandboxes().len()), (0, 0));
}

#[test]
fn a_set_up_that_passes_over_a_changed_file_starts_from_nothing() {
    let world = project();
    let lazy = ["--setup", "[ -e ~/built ] || cp source ~/built"];
    look(&world, "true", &lazy);
    world.commit(&[("source", "two\n")]);
    assert_eq!(look(&world, "cat ~/built", &lazy).0, "two");

    let installing = ["--setup", "cp -r dir ~/"];
    look(&world, "true", &installing);
    world.shell("git mv dir/file dir/other; git commit -qm Rename");
    assert_eq!(look(&world, "ls ~/dir", &installing).0, "other");
}

#[test]
fn uncommitted_changes_start_from_the_snapshot_of_their_commit() {
    let world = project();
    let flags = [SETUP[0], SETUP[1], "--dirty"];
    for (text, sets_up) in [("first", true), ("second", false)] {
        world.write("notes", text);
        assert_eq!(look(&world, "cat notes", &flags), (text.into(), sets_up));
    }
}

#[test]
fn a_damaged_or_half_written_snapshot_is_built_again() {
    let world = project();
    look(&world, LOOK, &SETUP);
    for damage in [
        ": > files/work/repo/built",
        "rm files/home/log",
        "rm -r files/state",
        "echo '{' > record.json",
        "rm record.json",
    ] {
        world.shell(&format!("cd '{}'; {damage}", snapshots(&world)[0].display()));
        assert_eq!(look(&world, LOOK, &SETUP), ("one\nran".into(), true), "{damage}");
        world.host(&["clean"]).exits(0);
    }
    assert_eq!(
        files_under(world.path("cache/agent-host/snapshots").as_ref())
            .iter()
            .filter(|file| file.ends_with("log"))
            .count(),
        1
    );
}

#[test]
fn five_runs_that_start_together_set_up_once() {
    let world = project();
    let model = Endpoint::answering(|_| say("Done."));
    let running = [(); 5].map(|()| world.start(&model, &["--setup", "sleep 1"]));
    assert_eq!(running.map(|run| setups(&run.wait().ends("done"))).iter().sum::<usize>(), 1);
}

#[test]
fn the_least_recently_used_goes_first_and_clean_and_doctor_show_the_rest() {
    let mut world = project();
    let sets_up = |world: &World, name: &str| {
        look(world, "true", &["--setup", &format!("head -c 4000000 /dev/urandom > ~/{name}")]).1
    };
    assert_eq!(["a", "b", "c", "a"].map(|name| sets_up(&world, name)), [true, true, true, false]);
    world.set("AGENT_HOST_CACHE_GB", "0.01");
    assert_has(
        &world.host(&["clean"]).exits(0).stdout,
        "dropped 1, and holds 2 snapshots (2 of this repository) in 0.01 of 0.01 GB",
    );
    assert_eq!(["c", "a", "b"].map(|name| sets_up(&world, name)), [false, false, true]);
    assert_has(&world.host(&["clean", "--all"]).exits(0).stdout, "holds 0 snapshots");
    let model = Endpoint::script([]);
    assert_has(&world.host(&["doctor", "--base-url", &model.url()]).exits(0).stdout, "ok    cache: 0 snapshots");
    world.set("AGENT_HOST_CACHE_GB", "lots");
    world.run(&model, &[]).refuses(&["AGENT_HOST_CACHE_GB must be a number"]);
}

#[test]
#[ignore = "needs Podman and the cloud stand-ins"]
fn containers_and_clouds_start_from_an_image() {
    for kind in ["container", "e2b", "daytona"] {
        let mut world = project();
        let backend = Backend::prepare(kind, &mut world, None);
        let flags = backend.with(&SETUP);
        assert_eq!(look(&world, &format!("{LOOK}; echo model >> ~/log"), &flags), ("one\nran".into(), true), "{kind}");
        assert_eq!(look(&world, LOOK, &flags), ("one\nran".into(), false), "{kind}");
        world.commit(&[("source", "two\n")]);
        assert_eq!(look(&world, LOOK, &flags), ("two\nran\nran".into(), true), "{kind}");

        let note = |snapshot: &PathBuf| {
            serde_json::from_slice::<Value>(&std::fs::read(snapshot.join("files/image.json")).unwrap()).unwrap()
        };
        let names: Vec<Value> = snapshots(&world).iter().map(|snapshot| note(snapshot)["name"].clone()).collect();
        let exists = |name: &&Value| match &backend.cloud {
            Some(cloud) => cloud.listed("images").contains(name),
            None => !succeed(world.program("podman").args(["images", "--quiet", name.as_str().unwrap()])).is_empty(),
        };
        assert_eq!(names.iter().filter(exists).count(), 2, "{kind}");
        world.host(&["clean", "--all"]).exits(0);
        assert_eq!((names.iter().filter(exists).count(), backend.live_sandboxes(&world)), (0, 0), "{kind}");
    }
}

#[test]
#[ignore = "needs overlays"]
fn the_model_is_told_why_a_folder_cannot_be_renamed() {
    assert_has(&look(&project(), "git mv dir moved", &SETUP).0, "`mv` copies it");
    assert_eq!(look(&project(), "git mv dir moved && ls moved", &[SETUP[0], SETUP[1], "--cold"]).0, "file");
}

fn random_change(random: &mut fastrand::Rng) -> String {
    let mut path = || {
        [
            "a", "b", "d", "d/a", "d/e", "d/e/a", "d/e/new", "n", "n/m/a", "out/a", "out/kept", "sp ace*", "d.c",
            "d/[id]/a", "#n/a",
        ][random.usize(..15)]
    };
    let (one, other) = (path(), path());
    let changes = [
        "echo more >> \"$a\"",
        "mkdir -p \"$(dirname \"$a\")\"; echo new > \"$a\"",
        "rm -rf \"$a\"",
        "rm -rf \"$a\"; mkdir -p \"$a\"; echo in > \"$a/a\"",
        "rm -rf \"$a\"; echo file > \"$a\"",
        "[ -e \"$b\" ] || mv \"$a\" \"$b\"",
        "[ -f \"$a\" ] && chmod +x \"$a\"",
        "rm -rf \"$a\"; ln -s nowhere \"$a\"",
        "[ -f \"$a\" ] && mkdir -p out && ln -f \"$a\" out/link",
        "echo through >> out/link",
        "[ -f \"$a\" ] && touch -r \"$a\" /tmp/time && printf X | dd of=\"$a\" conv=notrunc && touch -r /tmp/time \"$a\"",
        "git add -f \"$a\"",
        "git checkout base -- .",
        "git rm -rq --cached \"$a\"",
    ];
    format!(
        "a='{one}' b='{other}'; {{ {}; }} 2>/dev/null; echo {}",
        changes[random.usize(..changes.len())],
        random.u32(..)
    )
}

/// The same commands run twice: on an overlay, and in a plain copy, where every checkpoint looks at every file.
#[test]
#[ignore = "needs overlays"]
fn the_checkpoints_shortcut_sees_what_a_full_scan_sees() {
    let world = World::with_files(&[
        ("a", "a\n"),
        ("b", "b\n"),
        ("d/a", "da\n"),
        ("d/e/a", "dea\n"),
        ("out/kept", "k\n"),
        ("d.c", "c\n"),
        ("d.h", "h\n"),
    ]);
    world.commit(&[(".gitignore", "out/\n")]);
    for seed in 0..std::env::var("SHORTCUT_SEEDS").map_or(3, |count| count.parse().unwrap()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut commands: Vec<String> = (0..40).map(|_| random_change(&mut random)).collect();
        commands.insert(
            0,
            ["echo new > d/e/new", "rm -r d; echo more >> d.c", "mkdir 'd/[x]' '#y'; touch 'd/[x]/a' '#y/a'"]
                [seed as usize % 3]
                .into(),
        );
        commands.insert(34, "echo n/ > .gitignore".into());
        let trees = |more: &[&str]| {
            let probe = shell("grep -c ' /workspace overlay' /proc/mounts");
            let model = Endpoint::script(
                [probe].into_iter().chain(commands.iter().map(|command| shell(command))).chain([say("Done.")]),
            );
            let ran = world.run(&model, &[&["--setup", "true", "--no-guard"], more].concat()).ends("done");
            assert_eq!(model.told(1).ends_with("\n1"), more.is_empty(), "{}", model.told(1));
            let events = ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let describe = |event: Value| match event["type"].as_str().unwrap() {
                "checkpointed" => Some(world.git(&["ls-tree", "-r", event["commit"].as_str().unwrap()])),
                "tool_started" => Some(event["arguments"].to_string()),
                _ => None,
            };
            events.filter_map(describe).collect::<Vec<_>>()
        };
        let (short, full) = (trees(&[]), trees(&["--cold"]));
        assert!(full.len() > 50, "too few commands changed anything");
        let parting =
            short.iter().zip(&full).position(|(short, full)| short != full).unwrap_or(short.len().min(full.len()));
        assert_eq!(short.get(parting), full.get(parting), "seed {seed}, after {}", full[parting - 1]);
    }
}

#[test]
#[ignore = "needs overlays"]
fn only_the_proof_gets_the_checks_tool_cache_and_it_builds_again_what_changed() {
    let build = "mkdir -p ~/.cache; [ ~/.cache/out -nt answer ] || cp answer ~/.cache/out; grep -q 42 ~/.cache/out";
    let is_cold = "mkdir -p ~/.cache; mkdir ~/.cache/once";
    for (setup, check) in [
        ("true", build),
        ("true", is_cold),
        ("mkdir -p ~/.cache/own; cp answer ~/.cache/own/", "grep -q 42 ~/.cache/own/answer"),
    ] {
        let world = World::with_files(&[("answer", "41\n")]);
        let model = Endpoint::script([shell(&format!("echo 42 > answer; {check}")), say("Done.")]);
        let ran = world.run(&model, &["--setup", setup, "--verify", check, "--no-guard"]).ends("done");
        assert_eq!([ran.text("verified"), ran.text("proof")], ["passed", "shown"], "{check}");
    }
}

#[test]
#[ignore = "needs overlays"]
fn a_proof_starts_cold_if_it_is_required_or_the_change_adds_code() {
    let keeps_all = "mkdir -p ~/.cache; cp -n * ~/.cache; cat ~/.cache/* | grep -q 42";
    for (edit, flag) in [("echo 42 > answer", "--require-proof"), ("echo 42 > new", "--require-verify")] {
        let world = World::with_files(&[("answer", "41\n")]);
        let model = Endpoint::script([shell(edit), say("Done.")]);
        let ran = world.run(&model, &["--verify", keeps_all, flag]).ends("done");
        assert_eq!(ran.text("proof"), "shown", "{edit}");
    }
}
