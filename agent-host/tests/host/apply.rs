//! `apply`, and resuming on the user's commits.

use crate::support::*;

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

fn world_with_run(command: &str) -> World {
    let world = World::with_files(&[("a.txt", LINES), ("gone", ""), ("mine", ""), (".gitignore", "ignored\n")]);
    world.output_of(command, &[]);
    world
}

#[test]
fn the_change_is_merged_with_the_users_own_and_nothing_is_staged() {
    let world = world_with_run(
        "sed -i s/1/one/ a.txt; rm gone; mkdir new; echo x > new/tool; chmod +x new/tool; ln -s a.txt link",
    );
    world.shell(
        "sed -i s/5/five/ a.txt; git commit -qam Five; sed -i s/9/nine/ a.txt; echo staged > mine; git add mine",
    );
    let index = std::fs::read(world.repo.join(".git/index")).unwrap();
    assert_has(&world.host(&["apply"]).exits(0).stdout, "a.txt, gone, link, new/tool");
    assert_eq!(std::fs::read(world.repo.join(".git/index")).unwrap(), index);
    assert_eq!(
        world.shell("test -x new/tool; xargs < link; git status --short"),
        "one 2 3 4 five 6 7 8 nine\n M a.txt\n D gone\nM  mine\n?? link\n?? new/"
    );
    assert_has(&world.host(&["apply"]).exits(0).stdout, "already has");
}

#[test]
fn a_conflict_names_the_files_and_changes_nothing() {
    let change =
        "sed -i s/1/one/ a.txt; echo x > gone; echo x > ignored; git add -f ignored; mkdir dir; touch dir/f fine";
    for (own, name) in [
        ("sed -i s/1/uno/ a.txt", "a.txt"),
        ("rm gone", "gone"),
        ("echo precious > ignored", "ignored"),
        ("mkdir ignored; touch ignored/precious", "ignored"),
        ("mkdir ../elsewhere; ln -s ../elsewhere dir", "dir/f"),
    ] {
        let world = world_with_run(change);
        let files = || {
            world.shell("find . ../elsewhere -path './.[ga]*' -prune -o -type f -exec cksum {} + 2>/dev/null | sort")
        };
        world.shell(own);
        let before = files();
        assert_has(&world.host(&["apply"]).exits(3).stderr, &format!("conflict in: {name}."));
        assert_eq!(files(), before);
    }
}

#[test]
fn a_later_version_replaces_an_applied_one_whether_or_not_the_user_kept_that() {
    for own in ["sed -i s/9/nine/ a.txt", "git checkout -q .; rm extra; sed -i s/9/nine/ a.txt"] {
        let world = world_with_run("sed -i 's/1/one/; s/3/three/; s/6/six/' a.txt; touch extra");
        world.host(&["apply"]).exits(0);
        world.shell(own);
        let model = Endpoint::script([shell("sed -i 's/one/ONE/; s/three/3/' a.txt; rm extra"), say("Done.")]);
        world.resume(&model, &["--message", "More."]).ends("done");
        world.host(&["apply"]).exits(0);
        assert_eq!(world.shell("xargs < a.txt; git status --short"), "ONE 2 3 4 5 six 7 8 nine\n M a.txt", "{own}");
    }
}

#[test]
fn applied_files_take_the_checkouts_line_ends_and_filters() {
    let world = World::new();
    world.shell("git config filter.vault.clean 'tr a-z n-za-m'; git config filter.vault.smudge 'tr a-z n-za-m'");
    world.commit(&[(".gitattributes", "*.key filter=vault\n*.bat text eol=crlf\n"), ("a.bat", "one\r\n")]);
    world.output_of("echo clear > new.key; printf 'two\\r\\n' >> a.bat", &[]);
    world.host(&["apply"]).exits(0);
    assert_eq!([world.read("new.key"), world.read("a.bat")], ["clear\n", "one\r\ntwo\r\n"]);
}

#[test]
fn a_resume_builds_on_the_users_commits_and_never_moves_a_checked_out_branch() {
    for is_checked_out in [false, true] {
        let world = World::new();
        let model = Endpoint::script([write("b", "b"), say("Done."), shell("cat mine b > c"), say("Done.")]);
        let branch = world.run(&model, &[]).ends("done").text("branch");
        world.git(&["checkout", "-q", &branch]);
        world.commit(&[("mine", "mine"), ("b", "B")]);
        let own = world.git(&["rev-parse", "HEAD"]);
        world.git(&["checkout", "-q", if is_checked_out { &branch } else { "main" }]);
        let ran = world.resume(&model, &["--message", "More."]).ends("done");
        assert_has(&model.told(2), "keep their changes: b, mine");
        assert_eq!(ran.text("branch"), if is_checked_out { format!("{branch}-2") } else { branch.clone() });
        assert_eq!(
            (world.git(&["rev-parse", &format!("{}^", ran.text("branch"))]), world.delivered(&ran, "c")),
            (own.clone(), "mineB".into())
        );
        assert_eq!(world.git(&["rev-parse", &branch]) == own, is_checked_out);
    }
}

#[test]
fn a_folder_may_become_a_link_unless_it_holds_files_of_the_users() {
    let world = World::with_files(&[("a/x", ""), ("b/x", ""), (".gitignore", "ignored\n")]);
    world.output_of("rm -r a; ln -s b a", &[]);
    world.write("a/ignored", "precious");
    assert_has(&world.host(&["apply"]).exits(3).stderr, "conflict in: a.");
    world.shell("rm a/ignored");
    world.host(&["apply"]).exits(0);
    assert_eq!(world.shell("readlink a; ls b"), "b\nx");
    assert_has(&world.host(&["apply"]).exits(0).stdout, "already has");
}
