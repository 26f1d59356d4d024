use crate::support::*;

#[test]
fn output_is_what_a_terminal_would_leave() {
    let mut s = Server::new();
    let long = format!("echo {} | wc -c", "x".repeat(200_000));
    for (command, text) in [
        ("echo a; echo b >&2; echo c; exit 3", "Exit code 3\na\nb\nc"),
        ("ls -A", "Exit code 0"),
        ("kill -9 $$", "Exit code 137"),
        (r"printf '\033[1;31mred\033[0m\r\n\033]0;title\007next'", "Exit code 0\nred\nnext"),
        (r"printf '10%%\r50%%\r100%%\ndone\n'", "Exit code 0\n100%\ndone"),
        (r"printf 'keep\na 1\nb 1\n\033[2Aa 2\nb 2\n'", "Exit code 0\nkeep\na 2\nb 2"),
        (r"printf '\033]never ended\nseen\n'", "Exit code 0\n\nseen"),
        (r"printf 'caf\351 \352'; sleep 0.1; printf '\260\200'", "Exit code 0\ncaf\u{fffd} 가"),
        ("cd /; export KEPT=1; yes | head -1", "Exit code 0\ny"),
        ("echo ${KEPT-new} ${PWD##*/}", "Exit code 0\nnew root"),
        (&long, "Exit code 0\n200001"),
    ] {
        assert_eq!(s.shell(command), text);
    }
    s.write("sub/file", "");
    let reply = s.call("run_shell", json!({ "command": "ls; false", "cwd": "sub" }));
    assert_eq!((&*reply.text, reply.meta), ("Exit code 1\nfile", json!({ "exit_code": 1 })));
    has!(s.err("run_shell", json!({ "command": "ls", "cwd": "sub/file" })), "is a file");
    has!(s.err("run_shell", json!({ "command": "ls", "timeout_seconds": 999_999 })), "at most 21600");
}

#[test]
fn long_output_keeps_head_and_tail_and_is_saved_for_the_other_tools() {
    let mut s = Server::new();
    let text = s.shell("seq 50000");
    assert!(text.starts_with("Exit code 0\n1\n2\n") && text.ends_with("\n49999\n50000"), "{text}");
    let path = named_call(&text).unwrap().1["path"].take();
    has!(s.ok("ripgrep", json!({ "pattern": "^25000$", "path": path })), "25000:25000");
}

#[test]
fn a_background_child_does_not_hold_the_call_and_ends_with_the_server() {
    let mut s = Server::new();
    assert_eq!(s.shell("setsid sleep 600 & echo $! > pid; echo ok"), "Exit code 0\nok");
    s.shell("(until [ -e go ]; do sleep 0.02; done; seq 100000 && echo 1 > survived) &");
    s.write("go", "");
    s.pid("survived");
    assert!(is_alive(s.pid("pid")));
    assert!(s.process.terminate().success());
    await_end(s.pid("pid"));
}

#[test]
fn a_timeout_ends_the_whole_tree_and_nothing_else() {
    let mut s = Server::new();
    s.shell("sleep 600 & echo $! > earlier");
    let command = "echo hi; trap '' TERM; (setsid sleep 600 & echo $! > a); sleep 600 & echo $! > b; wait";
    let reply = s.call("run_shell", json!({ "command": command, "timeout_seconds": 2 }));
    has!(reply.text, "Timed out after 2 s", "\nhi");
    assert!(reply.failed && reply.meta["timed_out"] == true);
    await_end(s.pid("a"));
    await_end(s.pid("b"));
    assert!(is_alive(s.pid("earlier")));
}

#[test]
fn nothing_waits_for_a_person() {
    let mut s = Server::new();
    s.sh("git init -q; git config user.name A; git config user.email a@example.com; touch f; git add f");
    has!(s.shell("git commit"), "Exit code 1", "empty commit message");
    assert_eq!(s.shell("cat; read answer || echo $PAGER $GIT_PAGER"), "Exit code 0\ncat cat");
    has!(s.shell("read secret < /dev/tty"), "Exit code 1");
}
