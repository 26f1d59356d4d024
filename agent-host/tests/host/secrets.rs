//! A secret that the user lent the sandbox is never pushed, and never shown.

use rustix::process::Signal;

use crate::support::forge::GitHub;
use crate::support::*;

const SECRET: &str = "hunter2-9f3a61";
const BY_ENV: [&str; 2] = ["--env", "DB_PASSWORD=hunter2-9f3a61"];
const BY_COPY: [&str; 2] = ["--copy", ".env"];
const LEAK: &str = "echo other work > b.txt; [ -f .env ] && . ./.env; echo $DB_PASSWORD >> a.txt";

fn with_remote() -> World {
    let world = World::with_files(&[("a.txt", "one\n"), (".gitignore", ".env\n")]);
    world.write(".env", format!("MODE=development\nDB_PASSWORD={SECRET}\n"));
    world.git(&["clone", "-q", "--bare", ".", "../remote.git"]);
    world.git(&["remote", "add", "origin", &world.path("remote.git")]);
    world
}

/// Every object that the remote has, whether or not a branch leads to it.
fn on_remote(world: &World) -> String {
    world.git(&["-C", "../remote.git", "cat-file", "--batch-all-objects", "--batch"])
}

fn working(commands: &[&str]) -> Endpoint {
    Endpoint::script(commands.iter().map(|command| shell(command)).chain([say("Done.")]).collect::<Vec<_>>())
}

fn pushing(lending: [&str; 2]) -> [&str; 3] {
    [lending[0], lending[1], "--publish=push"]
}

#[test]
fn a_push_is_blocked_until_the_model_mends_it() {
    for lending in [BY_ENV, BY_COPY] {
        let world = with_remote();
        let model = working(&[LEAK]);
        let ran = world.run(&model, &pushing(lending)).ends("publish_failed");
        for text in [model.told(1), ran.text("reason")] {
            assert_has(&text, "a.txt holds the secret from DB_PASSWORD");
        }
        assert_eq!(world.delivered(&ran, "b.txt"), "other work");
        assert_lacks(&on_remote(&world), "other work");

        let mended = world
            .resume(&working(&["echo one > a.txt"]), &[&lending[..], &["--message=Remove it."]].concat())
            .ends("done");
        assert_eq!(mended.text("branch"), ran.text("branch"));
        assert_has(&on_remote(&world), "other work");
        assert_lacks(&on_remote(&world), SECRET);
    }
}

#[test]
fn a_later_process_without_the_values_neither_pushes_nor_shows_them() {
    for lending in [BY_ENV, BY_COPY] {
        let world = with_remote();
        let model = Endpoint::script([shell(&format!("{LEAK}; git commit -qam \"Use $DB_PASSWORD\"")), Step::Stall]);
        let running = world.start(&model, &lending);
        wait_until("the model is asked again", || model.count() == 2);
        running.signal(Signal::KILL);
        std::fs::remove_file(world.repo.join(".env")).unwrap();

        let shown = world.host(&["show"]).exits(0).stdout;
        assert_has(&shown, "+[redacted]");
        let refused = world.host(&["publish", "--publish=push", "--json"]).exits(5);
        assert_has(&refused.warnings(), "a.txt holds the secret");
        let stored =
            files_under(&world.repo.join(".agent")).into_iter().map(|file| std::fs::read_to_string(file).unwrap());
        stored.chain([shown, refused.stdout, on_remote(&world)]).for_each(|text| assert_lacks(&text, SECRET));
    }
}

#[test]
fn a_secret_that_is_only_in_the_history_stays_behind() {
    for work in [
        "echo $DB_PASSWORD >> a.txt; git commit -qam first; echo two > a.txt; git commit -qam second",
        "echo two > a.txt; git commit -qam \"Use $DB_PASSWORD\"",
        "touch $DB_PASSWORD; git add -A; git commit -qm first; rm $DB_PASSWORD; echo two > a.txt",
    ] {
        let world = with_remote();
        let ran = world.run(&working(&[work]), &pushing(BY_ENV)).ends("done");
        assert_eq!(world.git(&["-C", "../remote.git", "show", &format!("{}:a.txt", ran.text("branch"))]), "two");
        assert_lacks(&on_remote(&world), SECRET);
    }
}

#[test]
fn a_branch_that_was_pushed_clean_goes_on_after_a_leak_is_mended() {
    let world = with_remote();
    let more = [BY_ENV[0], BY_ENV[1], "--message=More."];
    let first = world.run(&working(&["echo two >> a.txt"]), &pushing(BY_ENV)).ends("done");
    world.resume(&working(&[LEAK]), &more).ends("publish_failed");
    // The value has changed since, so only the run's own record still knows the old one.
    let changed = ["--env", "DB_PASSWORD=rotated-77c1d0", "--message=Remove it."];
    world.resume(&working(&["sed -i 3d a.txt"]), &changed).ends("done");
    assert_eq!(world.git(&["-C", "../remote.git", "show", &format!("{}:b.txt", first.text("branch"))]), "other work");
    assert_lacks(&on_remote(&world), SECRET);
}

#[test]
fn a_secret_in_a_name_blocks_and_one_in_words_is_redacted() {
    let mut world = World::new();
    let github = GitHub::start(&mut world);
    world.run(&working(&["touch $DB_PASSWORD"]), &BY_ENV).ends("publish_failed");
    let model = Endpoint::script([write("b.txt", "new"), say(&format!("Use {SECRET} now\n\nIt is {SECRET}."))]);
    let ran = world.run(&model, &[BY_ENV[0], BY_ENV[1], "--verify", "echo $DB_PASSWORD"]).ends("done");
    assert_lacks(&format!("{:?} {}", github.pulls(), world.git(&["log", &ran.text("branch")])), SECRET);
}

#[test]
fn a_value_that_the_base_holds_is_no_secret() {
    let world = with_remote();
    world.commit(&[("compose.yml", SECRET)]);
    for lending in [BY_ENV, BY_COPY] {
        world.run(&working(&[LEAK]), &pushing(lending)).ends("done");
    }
}

#[test]
fn a_stored_path_is_never_redacted() {
    let mut world = World::new();
    world.set("DB_PASSWORD", SECRET);
    world.write(&format!("../{SECRET}/data"), "mounted");
    let flags = ["--env", "DB_PASSWORD", "--mount", &world.path(SECRET), "--max-turns=1"];
    world.run(&working(&["true"]), &flags).ends("limit");
    let model = working(&[&format!("cat {}/$DB_PASSWORD/data", world.path(""))]);
    world.resume(&model, &["--max-turns=9"]).ends("done");
    assert_has(&model.told(1), "mounted");
}

#[test]
fn a_copied_file_may_not_hold_the_hosts_own_credential() {
    let mut world = with_remote();
    world.set("GH_TOKEN", SECRET);
    world.run(&working(&[]), &BY_COPY).refuses(&["the host's own credentials", ".env"]);
}
