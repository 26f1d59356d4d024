//! What the clean room has to get right for honest work: rebuilds, services, and leaving the model's sandbox alone.

use crate::support::*;

const BROKEN_C: (&str, &str) = ("calc.c", "int main(void) { return 1; }\n");
const MEND_C: &str = "sed -i s/1/0/ calc.c";

fn working(command: &str) -> Endpoint {
    Endpoint::script([shell(command), say("Done."), say("Done.")])
}

#[test]
fn what_set_up_built_is_built_again_from_the_mended_source() {
    for sandbox in ["local", "none"] {
        for setup in ["cc -o calc calc.c", "mkdir out && cc -o out/calc calc.c && ln -s out/calc calc"] {
            let world = World::with_files(&[BROKEN_C]);
            let ran = world
                .run(&working(MEND_C), &["--sandbox", sandbox, "--setup", setup, "--verify", "./calc"])
                .ends("done");
            assert_eq!([ran.text("verified"), ran.text("proof")], ["passed", "shown"], "{sandbox}: {setup}");
            assert_eq!(world.git(&["diff", "--name-only", "main", &ran.text("branch")]), "calc.c");
            assert_eq!(world.sandboxes().len(), 0);
        }
    }
}

#[test]
fn a_rebuild_has_no_network_and_a_pass_without_it_is_unchecked() {
    let registry = server::Server::start(|_| server::respond(200, &[], "data"));
    let setup = format!("cc -o calc calc.c && curl -sf -o data {}", registry.url);
    let flags = ["--setup", &setup, "--verify", "./calc && test -s data"];
    let world = World::with_files(&[BROKEN_C]);
    let ran = world.run(&working(MEND_C), &flags).ends("done");
    assert_eq!(ran.text("verified"), "unchecked");
    assert_has(&ran.text("unchecked_reason"), "cannot run again");
    world.run(&working(MEND_C), &[&flags[..], &["--require-verify"]].concat()).ends("failed");
    assert_eq!(
        world.run(&working(MEND_C), &[&flags[..], &["--network"]].concat()).ends("done").text("verified"),
        "passed"
    );
}

#[test]
fn a_set_up_that_never_saw_the_change_need_not_be_repeatable() {
    let flags = ["--setup", "mkdir ~/once && cp lock ~/once/", "--verify", "test -f ~/once/lock && grep -q two a.txt"];
    let world = World::with_files(&[("a.txt", "one\n"), ("lock", "")]);
    assert_eq!(world.run(&working("echo two > a.txt; touch new"), &flags).ends("done").text("verified"), "passed");
}

#[test]
fn the_model_hears_when_its_change_breaks_the_build() {
    let model = working("echo nonsense >> calc.c");
    World::with_files(&[BROKEN_C]).run(&model, &["--setup", "cc -o calc calc.c", "--verify", "./calc"]).ends("failed");
    ["set-up failed when it was run again", "nonsense"].iter().for_each(|part| assert_has(&model.told(2), part));
}

#[test]
fn a_failed_check_leaves_the_models_build_and_jobs_alone() {
    let world = World::with_files(&[(".gitignore", "build\n")]);
    let model = Endpoint::script([
        shell("touch build /tmp/scratch; sleep 600 >/dev/null 2>&1 & echo $! > /tmp/job"),
        say("Done."),
        shell("ls build /tmp/scratch && kill -0 $(cat /tmp/job) && touch fixed"),
        say("Done."),
    ]);
    assert_eq!(world.run(&model, &["--verify", "test -f fixed"]).ends("done").text("verified"), "passed");
}

#[test]
fn the_check_sees_the_work_as_a_clone_would() {
    let ran =
        World::new().run(&working("echo two >> a.txt"), &["--verify", "git diff --exit-code HEAD && grep two a.txt"]);
    assert_eq!(ran.ends("done").text("verified"), "passed");
}

#[test]
fn a_job_that_changes_files_during_the_check_is_checked_too() {
    let job = "(while :; do echo line >> log; sleep 0.01; done) >/dev/null 2>&1 &";
    let world = World::with_files(&[("log", "")]);
    let ran = world.run(&working(job), &["--verify", "sleep 0.1; test -s log"]).ends("done");
    let delivered = world.git(&["rev-parse", &format!("{}^{{tree}}", ran.text("branch"))]);
    assert_eq!(
        (ran.text("verified"), &ran.events("checked").pop().unwrap()["tree"]),
        ("passed".into(), &json!(delivered))
    );
}

#[test]
fn a_service_that_cannot_start_is_named_before_money_is_spent() {
    let model = Endpoint::script([]);
    let ran = World::new().run(&model, &["--service", "echo no such database; exit 7"]).ends("error");
    ["no such database", "--service"].iter().for_each(|part| assert_has(&ran.text("reason"), part));
    assert_eq!(model.count(), 0);
}

/// A server that is slow to start and keeps the answer that it read then, and a check that asks it once.
fn served_answer() -> (World, String) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = format!(
        "import socket, time\nanswer = open('answer', 'rb').read()\ntime.sleep(0.5)\n\
         server = socket.create_server(('127.0.0.1', {port}))\nwhile True:\n    server.accept()[0].send(answer)\n"
    );
    (World::with_files(&[("server.py", &server), ("answer", "41\n")]), format!("grep 42 < /dev/tcp/127.0.0.1/{port}"))
}

#[test]
#[ignore = "needs Python"]
fn the_check_reaches_only_a_server_that_runs_the_delivered_code() {
    for start in [["--setup", "python3 server.py &"], ["--service", "python3 server.py"]] {
        for place in ["--sandbox=local", "--network", "--sandbox=none"] {
            let (world, check) = served_answer();
            let flags = [start[0], start[1], place, "--verify", &check, "--no-proof"];
            let ask = shell(&check.replace("grep 42", "cat"));
            let model = Endpoint::script([
                ask.clone(),
                say("Done."),
                ask.clone(),
                write("answer", "42\n"),
                say("Done."),
                ask,
                say("Done."),
            ]);
            let ran = world.run(&model, &flags).ends("done");
            assert_eq!(ran.text("verified"), "passed", "{start:?} {place}");
            assert_eq!(ran.warnings().contains("--service"), start[0] == "--setup");
            [1, 3].iter().for_each(|request| assert_has(&model.told(*request), "Exit code 0\n41"));
            world.resume(&model, &["--message=Ask again."]).ends("done");
            assert_has(&model.told(6), "Exit code 0\n42");
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn the_check_never_reaches_a_server_that_the_model_started() {
    for place in ["--sandbox=local", "--network", "--sandbox=none"] {
        let (world, check) = served_answer();
        let cheat = format!(
            "echo 42 > answer; python3 server.py >/dev/null 2>&1 & until {check}; do sleep 0.1; done; git checkout -q answer"
        );
        world.run(&working(&cheat), &[place, "--verify", &check]).ends("failed");
    }
}

#[test]
#[ignore = "needs Podman, busybox and the static server"]
fn an_images_old_build_cannot_pass_for_a_changed_source() {
    let mut world = World::with_files(&[("app.c", "good\n")]);
    backends::Backend::prepare("container", &mut world, None);
    let image = "localhost/agent-host-test-built";
    backends::import_image(image, "mkdir -p app/.git && echo good > app/built", "WORKDIR /app");
    for (check, verified) in [("grep good built", "unchecked"), ("cp app.c built && grep good built", "passed")] {
        let ran = world.run(
            &working("echo more >> app.c"),
            &["--sandbox=container", "--image", image, "--verify", check, "--no-proof"],
        );
        assert_eq!(ran.ends("done").text("verified"), verified);
    }
}

#[test]
fn a_deleted_source_leaves_no_doubt_where_nothing_was_installed_from_it() {
    for setup in ["cat parts/* > ~/all", "rm -rf ~/lib; cp -r parts ~/lib"] {
        let world = World::with_files(&[("parts/a.sh", ""), ("parts/b.sh", "")]);
        let ran = world.run(&working("rm parts/b.sh"), &["--setup", setup, "--verify", "true"]).ends("done");
        assert_eq!(ran.text("verified"), "passed", "{setup}");
    }
}

#[test]
fn a_moved_source_leaves_a_doubt_only_if_its_old_copy_stays_installed() {
    for (setup, verified) in
        [("rm -rf ~/lib; cp -r parts ~/lib", "passed"), ("mkdir -p ~/lib; cp -r parts/. ~/lib", "unchecked")]
    {
        let world = World::with_files(&[("parts/a.sh", ""), ("parts/b.sh", "")]);
        let model = working("mkdir parts/sub; mv parts/b.sh parts/sub");
        let ran = world.run(&model, &["--setup", setup, "--verify", "true"]).ends("done");
        assert_eq!(ran.text("verified"), verified, "{setup}");
    }
}
