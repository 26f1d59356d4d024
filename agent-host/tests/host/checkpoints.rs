//! What a checkpoint holds, and what it restores.

use crate::support::*;

/// The run that ran each of `commands` in a turn of its own, and its changes as `git diff --name-status` has them.
fn after(world: &World, commands: &[&str], flags: &[&str]) -> (Ran, String) {
    let model =
        Endpoint::script(commands.iter().map(|command| shell(command)).chain([say("Done.")]).collect::<Vec<_>>());
    let ran = world.run(&model, flags).ends("done");
    let branch = ran.result()["branch"].as_str().unwrap_or("main").to_owned();
    (ran, world.git(&["diff", "--no-renames", "--name-status", "main", &branch]).replace(['\t', '\n'], " "))
}

#[test]
fn what_set_up_leaves_stays_out_of_the_diff() {
    let world = World::with_files(&[("a.txt", "one\n"), ("lock", "old\n")]);
    let model =
        Endpoint::script([shell("cat deps/x lock; echo two >> a.txt; git add -A; git commit -qm all"), say("Done.")]);
    let ran = world.run(&model, &["--setup", "mkdir deps; echo installed > deps/x; echo new > lock"]).ends("done");
    assert_has(&model.told(1), "installed\nnew");
    assert_eq!(world.git(&["log", "--format=", "--name-only", &format!("main..{}", ran.text("branch"))]), "a.txt");
}

#[test]
fn only_checked_objects_come_back() {
    let world = World::new();
    let plant = "d=$(git rev-parse --git-common-dir); mkdir -p $d/hooks; echo x > $d/hooks/post-checkout; git config core.pager planted";
    let poison = "blob=$(echo x | git hash-object -w --stdin); inner=$(printf '100644 blob %s\\tconfig\\n' $blob | git mktree); \
                  tree=$(printf '040000 tree %s\\t.git\\n' $inner | git mktree); git update-ref HEAD $(git commit-tree $tree -p HEAD -m bad); echo $tree";
    let model = Endpoint::script([shell(&format!("{plant}; echo two >> a.txt")), shell(poison)]);
    let ran = world.run(&model, &[]).ends("error");
    assert_has(&ran.text("reason"), "hasDotgit");
    assert_eq!(world.delivered(&ran, "a.txt"), "one\ntwo");
    assert_lacks(&world.read(".git/config"), "planted");
    assert!(!world.repo.join(".git/hooks/post-checkout").exists());
    world.git(&["fsck", "--strict"]);
}

#[test]
fn files_that_cannot_be_saved_are_reported() {
    let world = World::new();
    let model =
        Endpoint::script([shell("truncate -s 101M big.bin; git init -q inner; echo kept > inner/x"), say("Done.")]);
    let ran = world.run(&model, &[]).ends("done");
    assert_eq!(ran.result()["left_out"], json!(["big.bin (over 100 MiB)"]));
    assert_has(&model.told(1), "big.bin");
    assert_eq!(world.delivered(&ran, "inner/x"), "kept");
}

#[test]
fn an_ignored_file_counts_exactly_while_git_tracks_it() {
    let world = World::with_files(&[("a.dat", "data"), ("x.log", "log")]);
    world.commit(&[(".gitignore", "*.dat\n")]);
    let cases: [(&[&str], &str); 5] = [
        (&["git mv a.dat b.dat"], "D a.dat A b.dat"),
        (&["touch c.dat d.dat; git add -f c.dat"], "A c.dat"),
        (&["git rm -q --cached x.log; echo x.log >> .gitignore"], "M .gitignore D x.log"),
        (&["touch .env", "echo .env >> .gitignore"], "M .gitignore"),
        (
            &["mkdir -p tests/node_modules __pycache__; touch tests/node_modules/x __pycache__/y"],
            "A tests/node_modules/x",
        ),
    ];
    for (commands, changes) in cases {
        let (ran, found) = after(&world, commands, &[]);
        assert_eq!(found, changes, "{commands:?}");
        let resumed = world
            .resume(&Endpoint::script([shell("true"), say("Done.")]), &["--message=More.", "--verify=true"])
            .ends("done");
        assert_eq!(resumed.result()["changes"], ran.result()["changes"], "{commands:?}");
    }
}

#[test]
fn new_files_beside_those_of_set_up_are_saved() {
    let flags = ["--setup", "mkdir gen logs; touch gen/old", "--verify", "test -f gen/old -a -d logs"];
    assert_eq!(after(&World::new(), &["touch gen/new"], &flags).1, "A gen/new");
}

#[test]
fn an_edit_does_not_bring_set_ups_changes_with_it() {
    let world = World::with_files(&[("conf", "url=prod\n\n\n\nretries=1\n")]);
    let flags = ["--setup", "sed -i s/prod/local/ conf; echo 1 > made.lock"];
    let (ran, _) = after(&world, &["sed -i s/=1/=2/ conf; echo 2 > made.lock"], &flags);
    assert_eq!(world.delivered(&ran, "conf"), "url=prod\n\n\n\nretries=2");
    assert_has(&ran.warnings(), "not delivered: conf");
    ["made.lock", "set-up's own changes to conf"]
        .iter()
        .for_each(|part| assert_has(&ran.result()["left_out"].to_string(), part));
}

#[test]
fn line_ends_from_before_a_text_attribute_are_not_blamed_on_set_up() {
    let world = World::with_files(&[("w.txt", "a\r\n")]);
    world.write(".gitattributes", "*.txt text\n");
    world.git(&["add", ".gitattributes"]);
    world.git(&["commit", "-qm", "Add attributes"]);
    let (ran, changes) = after(&world, &["touch new"], &["--setup", "touch w.txt"]);
    assert_lacks(&ran.warnings(), "w.txt");
    assert_eq!(changes, "A new");
}

#[test]
fn a_check_survives_cleaned_dependencies_and_read_only_folders() {
    let flags = [
        "--setup",
        "mkdir node_modules; touch node_modules/x",
        "--verify",
        "test -f node_modules/x && mkdir -p d/e && touch d/e/f && chmod 555 d/e d",
    ];
    assert_eq!(after(&World::new(), &["git clean -fdxq"], &flags).1, "");
}

#[test]
fn collecting_garbage_loses_nothing() {
    assert_eq!(after(&World::new(), &["mkdir d; echo b > d/b", "git gc -q --prune=now; touch c"], &[]).1, "A c A d/b");
}

#[test]
fn work_that_the_model_parks_in_git_is_reported() {
    for (command, report) in
        [("git stash -q", "git stash"), ("git commit -qam two; git checkout -q base", "not checked out")]
    {
        let (ran, _) = after(&World::new(), &[&format!("echo two > a.txt; {command}")], &[]);
        assert_has(&ran.result()["left_out"].to_string(), report);
    }
}

#[test]
fn a_file_with_a_working_tree_encoding_stays_whole() {
    let world = World::with_files(&[
        (".gitattributes", "*.ps1 text working-tree-encoding=UTF-16LE eol=crlf\n"),
        ("a.ps1", "a\0\r\0\n\0"),
    ]);
    assert_eq!(after(&world, &["rm a.ps1; git checkout -- a.ps1"], &[]).1, "");
}

#[test]
fn any_tree_is_restored_over_any_other() {
    // Each of these makes the path `$p` another kind of thing.
    let kinds = [
        "true",
        "echo one > $p",
        "echo two > $p; chmod +x $p",
        "ln -s keep $p",
        "ln -s nowhere $p",
        "mkdir $p; echo in > $p/x",
        "mkdir -p $p/x; echo deep > $p/x/y",
    ];
    let pairs = || (0..kinds.len()).flat_map(|from| (0..kinds.len()).map(move |to| (from, to)));
    let script = |choose: fn((usize, usize)) -> usize| {
        let steps = pairs().map(|pair| format!("p=p{}{}; rm -rf $p; {}", pair.0, pair.1, kinds[choose(pair)]));
        steps.collect::<Vec<_>>().join("\n")
    };
    let world = World::with_files(&[("keep/x", "kept")]);
    succeed(world.program("sh").args(["-c", &script(|pair| pair.0)]));
    world.commit(&[]);
    let look = "find . -name .git -prune -o -printf '%y %p %l\\n' -type f -exec cat {} + | sort | cksum; find . -type f -perm -100 | wc -l";
    let model = Endpoint::script([
        shell(&format!("{}\n{look}", script(|pair| pair.1))),
        say("Done."),
        shell(look),
        shell(look),
    ]);
    // The failing check switches to the base and back, and the resume restores in a new sandbox.
    world.run(&model, &["--verify=false", "--max-turns=3"]).ends("limit");
    assert_eq!(world.resume(&model, &["--max-turns=9"]).ends("error").events("checkpointed"), [Value::Null; 0]);
    let seen = |request| model.told(request).lines().take(3).collect::<Vec<_>>().join(" ");
    assert_eq!([seen(3), seen(4)], [seen(1), seen(1)]);
}

#[test]
fn a_new_file_in_a_large_folder_of_set_ups_is_reported() {
    let flags = ["--setup", "mkdir gen; cd gen; seq 300 | xargs touch"];
    let left_out = |command| after(&World::new(), &[command], &flags).0.result()["left_out"].to_string();
    assert_has(&left_out("touch gen/new"), "the changes to gen/");
    assert_eq!(left_out("touch new"), "[]");
}
