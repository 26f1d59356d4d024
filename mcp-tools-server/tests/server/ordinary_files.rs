use crate::support::*;

#[test]
fn every_usual_encoding_reads_searches_outlines_and_edits() {
    let mut s = Server::new();
    let forms: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    let path = "내 문서/새 파일.py";
    for store in forms {
        s.write(path, store("def 인사():\n    return '안녕'\n"));
        assert_eq!(s.ok("read_file", json!({ "path": path })), "1\tdef 인사():\n2\t    return '안녕'");
        let hits = s.ok("ripgrep", json!({ "pattern": "^def 인사|안녕'$" }));
        assert_eq!(hits, format!("2 hits in 1 file\n{path}\n1:def 인사():\n2:    return '안녕'"));
        let found = s.ok("tree_sitter_symbols", json!({ "path": ".", "name": "인사" }));
        assert_eq!(found, format!("{path}:1-2 def 인사()"));
        s.ok(
            "edit_file",
            json!({ "path": path, "old_string": ":\n    return '안녕'", "new_string": ":\n    '잘 가'" }),
        );
        assert_eq!(s.bytes(path), store("def 인사():\n    '잘 가'\n"));
    }
}

#[test]
fn a_legacy_encoding_is_named_where_it_matters() {
    let mut s = Server::new();
    s.write("f", b"caf\xe9 = 1\n");
    has!(s.ok("read_file", json!({ "path": "f" })), "1\tcaf\u{fffd} = 1", "not UTF-8");
    has!(s.ok("ripgrep", json!({ "pattern": "= 1" })), "1:caf\u{fffd} = 1");
    has!(s.ok("ripgrep", json!({ "pattern": "café" })), "not UTF-8", ": f.");
    for (old, new) in [("café", "tea"), ("1", "é")] {
        has!(s.err("edit_file", json!({ "path": "f", "old_string": old, "new_string": new })), "not UTF-8");
    }
    assert_eq!(s.bytes("f"), b"caf\xe9 = 1\n");
}

#[test]
fn bare_carriage_returns_are_named() {
    let mut s = Server::new();
    s.write("f", "a\rb\r");
    has!(s.ok("read_file", json!({ "path": "f" })), "bare CR");
    has!(s.ok("ripgrep", json!({ "pattern": "b" })), "1 hit", "bare CR");
}

#[test]
fn binary_files_pipes_and_devices_get_an_answer() {
    let mut s = Server::new();
    s.write("binary.py", b"a\0b");
    s.sh("mkfifo pipe.py");
    let mut devices = Server::with(&["--read-only", "--root", "/dev"]);
    has!(devices.err("read_file", json!({ "path": "zero" })), "not a regular file");
    for (path, cause) in [("binary.py", "binary"), ("pipe.py", "not a regular file")] {
        has!(s.err("read_file", json!({ "path": path })), cause);
        has!(s.err("ripgrep", json!({ "path": path, "pattern": "a" })), cause);
        has!(s.err("tree_sitter_symbols", json!({ "path": path })), cause);
        has!(s.err("edit_file", json!({ "path": path, "old_string": "a", "new_string": "c" })), cause);
    }
}
