use crate::support::*;

const START: &str = "git config --global user.name A; git config --global user.email a@example.com
    git init -qb main; echo .env > .gitignore; mkdir sub; echo 1 > a; echo 1 > sub/b; git add .; git commit -qm first";

fn repository(then: &str, root: &str) -> Server {
    let site = Site::new();
    site.sh(&format!("{START}\n{then}"));
    Server::start(site, |command| command.args(["--root", root]))
}

fn action(name: &str) -> Value {
    json!({ "action": name, "message": (name == "commit").then_some("second") })
}

#[test]
fn status_diff_and_commit_take_new_files_but_not_ignored_ones() {
    let mut s = repository("echo 2 > a; rm sub/b; mkdir d; echo new > 'd/새 파일'; echo secret > .env", ".");
    assert_eq!(s.ok("git", action("status")), "On branch main\n M a\n?? d/새 파일\n D sub/b");
    has!(s.ok("git", action("diff")), "3 files changed, +2 -2", "-1\n+2\n", "+new\n", "b/d/새 파일");
    has!(s.ok("git", action("commit")), "on main: 3 files changed, +2 -2");
    assert_eq!(s.sh("git status -s; git ls-tree -rz --name-only HEAD"), ".gitignore\0a\0d/새 파일\0");
    assert_eq!(s.ok("git", action("diff")), "No changes.");
    has!(s.ok("git", json!({ "action": "diff", "base": "HEAD~", "paths": "a" })), "1 file changed, +1 -1");
    has!(s.err("git", action("commit")), "nothing to commit");
    has!(s.err("git", json!({ "action": "commit" })), "needs a `message`");
    has!(s.err("git", json!({ "action": "diff", "base": "nope" })), "`nope` is not one revision");
    has!(s.err("git", action("rebase")), "status", "push");
}

#[test]
fn a_commit_records_what_git_would() {
    for change in [
        "rm a; mkdir a; echo 1 > a/x",
        "rm -r sub; echo 1 > sub",
        "chmod +x a; ln -s /nowhere link",
        "git mv a c; echo 2 > c; echo 1 > gone; git add gone; rm gone",
        "echo '* text=auto' > .gitattributes; printf 'x\\r\\n' > dos",
        "git checkout -q --orphan fresh",
        "echo 1 > intended; git add -N intended",
    ] {
        let mut s = repository(change, ".");
        let tree = s.sh("cp .git/index ../index; export GIT_INDEX_FILE=$HOME/index; git add -A; git write-tree");
        s.ok("git", action("commit"));
        assert_eq!(s.sh("git status -s; git rev-parse HEAD^{tree}"), tree, "{change}");
    }
}

#[test]
fn paths_and_a_root_in_a_subfolder_limit_the_commit() {
    for (root, paths) in [(".", json!(["sub"])), ("sub", json!(null))] {
        let mut s = repository("echo 2 > a; git add a; echo 2 > sub/b; echo 1 > sub/c; echo 1 > subway", root);
        s.ok("git", json!({ "action": "commit", "message": "m", "paths": paths }));
        assert_eq!(s.sh("git status -s"), "M  a\n?? subway");
    }
}

#[test]
fn a_commit_in_a_linked_worktree_lands_on_its_branch_and_runs_no_hook() {
    let hook = "printf '#!/bin/sh\\nexit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    let mut s = repository(&format!("git worktree add -qb task ../linked; mkdir -p .git/hooks; {hook}"), "../linked");
    s.ok("edit_file", json!({ "path": "a", "old_string": "1", "new_string": "2" }));
    has!(s.ok("git", action("commit")), "on task", "runs no hooks");
    assert_eq!(s.sh("git show task:a main:a"), "2\n1");
}

#[test]
fn a_push_is_never_forced() {
    let mut s = repository("git init -q --bare ../remote", ".");
    has!(s.err("git", action("push")), "git remote add origin");
    s.sh("git remote add origin $HOME/remote");
    assert_eq!(s.ok("git", action("push")), "Pushed main to origin.");
    s.sh("git commit -q --amend -m rewritten");
    has!(s.err("git", action("push")), "never forced");
    assert_eq!(s.sh("git -C ../remote log --format=%s main"), "first");
}

#[test]
fn a_push_goes_to_the_push_address() {
    for rule in [
        "git remote set-url --push origin $HOME/b",
        "git remote set-url --push origin file://$HOME/b",
        "git config url.$HOME/b.pushInsteadOf $HOME/a",
    ] {
        let remotes = "git init -q --bare ../a; git init -q --bare ../b; git remote add origin $HOME/a";
        let mut s = repository(&format!("{remotes}; {rule}"), ".");
        s.ok("git", action("push"));
        assert_eq!(s.sh("git -C ../a branch; echo b:; git -C ../b branch"), "b:\n  main", "{rule}");
    }
}

#[test]
fn a_push_that_would_skip_a_hook_is_left_to_git() {
    for hook in [".git/hooks/pre-push", "../remote/hooks/pre-receive"] {
        let setup =
            format!("git init -q --bare ../remote; git remote add origin ../remote; install -D /bin/false {hook}");
        let mut s = repository(&setup, ".");
        has!(s.err("git", action("push")), hook.rsplit('/').next().unwrap(), "run_shell");
        assert_eq!(s.sh("git -C ../remote branch"), "");
    }
}

#[test]
fn a_path_that_names_no_file_is_refused_and_a_deleted_one_is_not() {
    let mut s = repository("echo 2 > a; rm -r sub", ".");
    for wrong in ["*", "usb/b"] {
        has!(
            s.err("git", json!({ "action": "commit", "message": "m", "paths": ["a", wrong] })),
            wrong,
            "names no file"
        );
    }
    has!(s.ok("git", json!({ "action": "commit", "message": "m", "paths": ["sub"] })), "1 file changed");
    has!(s.ok("git", json!({ "action": "diff", "base": "HEAD~", "paths": ["sub"] })), "-1");
}

#[test]
fn a_diff_shows_conflicts_and_renames_as_git_does() {
    let merge = "git switch -qc other; echo 2 > a; git commit -qam 2; git switch -q main; echo 3 > a; git commit -qam 3
        git merge other || true";
    let mut s = repository(merge, ".");
    has!(s.ok("git", action("diff")), "1 file changed, +4 -0", "+<<<<<<< HEAD\n 3\n");
    assert_eq!(s.ok("git", action("status")), "On branch main\nA Merge is in progress.\nUU a");
    for mover in ["git mv", "mv"] {
        let mut s = repository(&format!("seq 5000 > a; git commit -qam long; {mover} a c; echo more >> c"), ".");
        has!(s.ok("git", action("diff")), "1 file changed, +1 -0", "rename to c", "+more");
    }
}

#[test]
fn a_relative_remote_is_read_from_the_top_of_the_checkout() {
    let setup =
        "git init -q --bare ../remote; git worktree add -qb task ../in/linked; git remote add origin ../../remote";
    let mut s = repository(setup, "../in/linked");
    s.ok("git", action("push"));
    assert_eq!(s.sh("git -C ../remote log --format=%s task; git log --format=%s origin/task"), "first\nfirst");
}

#[test]
fn a_partial_clone_is_named_as_the_cause() {
    let setup = "echo 2 > a; echo 3 > sub/b; git commit -qam second; git config uploadpack.allowFilter true
        git clone -q --filter=blob:none file://$PWD ../partial";
    has!(repository(setup, "../partial").err("git", json!({ "action": "diff", "base": "HEAD~" })), "partial clone");
}

#[test]
fn a_push_asks_the_credential_helper_which_is_confined_like_any_command() {
    let (sender, seen) = std::sync::mpsc::channel();
    let (_runtime, url) = mock(axum::Router::new().fallback(async move |headers: axum::http::HeaderMap| {
        if let Some(given) = headers.get("authorization") {
            sender.send(given.clone()).unwrap();
        }
        (axum::http::StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"r\"")])
    }));
    let helper = "'!f() { touch ~/asked; echo username=u; echo password=p; }; f'";
    let setup = format!("git remote add origin {url}/r; git config credential.helper {helper}");
    let mut s = repository(&setup, ".");
    has!(s.err("git", action("push")), "credentials were refused");
    assert_eq!(seen.try_recv().unwrap(), "Basic dTpw");
    assert!(s.outside.join("asked").exists());

    let site = Site::new();
    site.sh(&format!("{START}\n{setup}"));
    let mut s = Server::start(site, |command| command.arg("--confine"));
    has!(s.err("git", action("push")), "credentials were refused");
    assert!(!s.outside.join("asked").exists());
}

#[test]
fn a_push_over_http_lands_or_passes_on_the_remotes_reason() {
    let mut s = repository("git init -q --bare ../remote", ".");
    let home = s.outside.clone();
    let (_runtime, url) =
        mock(axum::Router::new().fallback(async move |head: axum::http::request::Parts, body: axum::body::Bytes| {
            std::fs::write(home.join("request"), body).unwrap();
            let mut backend = std::process::Command::new("git");
            backend.args(["receive-pack", "--stateless-rpc", "remote"]).current_dir(&home);
            backend.stdin(std::fs::File::open(home.join("request")).unwrap());
            let (kind, opening) = if head.method == "GET" {
                backend.arg("--advertise-refs");
                ("advertisement", &b"001f# service=git-receive-pack\n0000"[..])
            } else {
                ("result", &b""[..])
            };
            let kind = format!("application/x-git-receive-pack-{kind}");
            ([("content-type", kind)], [opening, &backend.output().unwrap().stdout].concat())
        }));
    s.sh(&format!("git remote add origin {url}/remote"));
    s.ok("git", action("push"));
    s.sh("git commit -q --allow-empty -m second; cd ../remote; mkdir -p hooks
        printf '#!/bin/sh\necho needs a ticket; exit 1' > hooks/pre-receive; chmod +x hooks/pre-receive");
    has!(s.err("git", action("push")), "refused the push", "needs a ticket");
    assert_eq!(s.sh("git -C ../remote log --format=%s main"), "first");
}

#[test]
fn what_libgit2_cannot_do_is_named() {
    for (change, cause) in [
        ("rm -rf .git", "not in a git repository"),
        ("git config core.repositoryformatversion 1; git config extensions.refStorage reftable", "reftable"),
        ("rm -rf .git; git init -q --object-format=sha256", "SHA-256"),
        ("git sparse-checkout set other", "sparse checkout"),
        ("git update-index --split-index", "split or sparse index"),
        ("echo 2 > a; touch .git/index.lock", "lock"),
        ("echo 'a filter=lfs' > .gitattributes; echo 2 > a", "`lfs` filter"),
        ("git init -q inner; touch inner/f", "repository of its own"),
        ("git rev-parse HEAD > .git/MERGE_HEAD", "Merge is in progress"),
        ("rm ~/.gitconfig; echo 2 > a", "git config user.name"),
    ] {
        has!(repository(change, ".").err("git", action("commit")), cause);
    }
}

#[test]
fn a_file_that_is_exempt_from_a_filter_is_committed() {
    let mut s = repository("printf 'a filter=lfs\\na -filter\\n' > .gitattributes; echo 2 > a", ".");
    s.ok("git", action("commit"));
    assert_eq!(s.sh("git show HEAD:a"), "2");
}
