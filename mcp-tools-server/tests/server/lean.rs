//! Results that spare the caller tokens or a second call.

use crate::support::*;

fn functions(count: usize) -> String {
    (0..count).map(|n| format!("def step_{n}(value):\n    return value + {n}\n\n")).collect::<Vec<_>>().concat()
}

#[test]
fn a_lean_read_marks_some_blank_lines_and_numbers_no_others() {
    let mut s = Server::with(&["--lean"]);
    s.write("a.py", functions(20));
    let text = s.ok("read_file", json!({ "path": "a.py", "start_line": 4 }));
    assert!(
        text.starts_with("[From line 4]\ndef step_1(value):\n") && text.contains("value + 7\n[L24]\ndef step_8"),
        "{text}"
    );
}

#[test]
fn a_cut_read_names_what_it_left_out() {
    let mut s = Server::new();
    s.write("a.py", functions(260));
    let text = s.ok("read_file", json!({ "path": "a.py" }));
    assert!(text.contains("[Not shown, by first line: ") && text.contains("step_259 778]"), "{text}");
    s.write("a.py", functions(260).replace("step_259", "last_259"));
    let text = s.ok("read_file", json!({ "path": "a.py" }));
    assert!(text.contains("last_259 778]"), "{text}");
}

#[test]
fn a_symbol_gives_every_overload_and_an_outline_folds_constants() {
    let mut s = Server::new();
    s.write(
        "A.java",
        "class A {\n  int f(int x) { return 1; }\n\n  void g() {\n\n\n  }\n  int f(String x) { return 2; }\n}\n",
    );
    let text = s.ok("read_file", json!({ "path": ".", "symbol": "f" }));
    assert_eq!(text, "A.java\n2\t  int f(int x) { return 1; }\n8\t  int f(String x) { return 2; }");
    s.write("a.py", "A = 1\nB = 2\nC = 3\nD = 4\nE = 5\nF = 6\ndef f(): pass\n");
    assert_eq!(s.ok("tree_sitter_symbols", json!({ "path": "a.py" })), "1-6 6 values: A, B, C, D, E, F\n7 def f()");
}

#[test]
fn a_broad_search_leads_with_definitions_and_source() {
    let mut s = Server::new();
    for path in ["docs/a.py", "a_test.py", "src/b.py"] {
        s.write(path, "parse()\n".repeat(20));
    }
    s.write("src/c.py", "def parse_more(): pass\nasync def parse(text): pass\n");
    let text = s.ok("ripgrep", json!({ "pattern": "parse" }));
    assert!(text.starts_with("[Defined at:\nsrc/c.py:2 async def parse(text): pass]\n62 hits"), "{text}");
    let files: Vec<&str> = text.lines().filter(|line| !line.contains([':', ' '])).collect();
    assert_eq!(files, ["src/b.py", "src/c.py", "a_test.py", "docs/a.py"]);
}

#[test]
fn a_stage_that_fails_before_a_filter_is_named_and_no_code_changes() {
    let mut s = Server::new();
    let note = "\n[In the pipeline, `sh` exited with 3.]";
    for (command, wanted) in [
        ("cd . && A=1 sh -c 'echo x; exit 3' 2>&1 | tail -1", format!("Exit code 0\nx\n{note}")),
        ("sh -c 'exit 3' | cat | tail # why\necho $?", format!("Exit code 0\n{note}\n0")),
        ("yes | head -1", "Exit code 0\ny".into()),
        ("grep x /dev/null | head", "Exit code 0".into()),
        ("true | grep x", "Exit code 1".into()),
        ("set -e; false && true | tail; echo on", "Exit code 0\non".into()),
        ("set -o pipefail; sh -c 'exit 3' | tail", "Exit code 3".into()),
        ("sh -c 'exit 3' | tail; exit ${PIPESTATUS[0]}", "Exit code 3".into()),
        ("cat <<E | tail\na | tail\nE", "Exit code 0\na | tail".into()),
    ] {
        assert_eq!(s.ok("run_shell", json!({ "command": command })), wanted, "{command}");
    }
}

#[test]
fn long_test_output_leads_with_failures_and_lean_output_drops_passes() {
    let log = |passes, noise| {
        format!(
            "seq -f 'test t%g ... ok' {passes}; seq {noise}; echo 'test bad ... FAILED'; seq {noise}; echo 'test result: FAILED. 1 failed'"
        )
    };
    let text = Server::new().ok("run_shell", json!({ "command": log(5, 9000) }));
    assert!(text.starts_with("Exit code 0\ntest result: FAILED. 1 failed\ntest bad ... FAILED\n"), "{text}");
    assert!(Server::new().ok("run_shell", json!({ "command": log(90, 1) })).contains("t90 ... ok"));
    let text = Server::with(&["--lean"]).ok("run_shell", json!({ "command": log(90, 1) }));
    assert!(
        text.contains("[90 lines of passing tests left out. All output: read_file ") && !text.contains("... ok"),
        "{text}"
    );
}
