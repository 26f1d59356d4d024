use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/fixtures");

fn over_fixtures() -> Server {
    Server::with(&["--read-only", "--root", FIXTURES])
}

#[test]
fn outlines() {
    let mut s = over_fixtures();
    let files = s.ok("read_file", json!({ "path": "." }));
    assert_eq!(files.lines().count(), 18, "17 languages, and TSX");
    let outline = |path| format!("== {path}\n{}", s.ok("tree_sitter_symbols", json!({ "path": path })));
    insta::assert_snapshot!(files.lines().map(outline).collect::<Vec<_>>().join("\n"));
}

#[test]
fn a_lookup_in_a_folder_finds_definitions_in_every_language() {
    let mut s = over_fixtures();
    for (name, kind, expected) in [
        ("Stack.push", Some("method"), "cpp java js kt lua php py rs scala swift ts"),
        ("Stack::Push", None, "cs go"),
        ("App.Stack.push", None, "ex"),
        ("Stack#push!", None, "rb"),
        ("stack::pop", None, "sh"),
        ("make", Some("fn"), "c js kt rb scala"),
        ("A", None, "go tsx"),
        ("Stack", Some("struct"), "c go rs swift"),
        ("Stack", Some("impl"), "rs rs swift"),
        ("Core.Stack", None, "cs php"),
        ("String.twice", None, "kt"),
    ] {
        let found = s.ok("tree_sitter_symbols", json!({ "path": ".", "name": name, "kind": kind }));
        let files: Vec<_> = found.lines().map(|row| row.split(['.', ':']).nth(1).unwrap()).collect();
        assert_eq!(files.join(" "), expected, "{found}");
    }
    for (arguments, cause) in [
        (json!({ "path": "." }), "Add `name`"),
        (json!({ "path": ".", "name": "local" }), "For any mention: ripgrep"),
        (json!({ "path": ".", "name": "Kind", "kind": "macro" }), "enum Kind"),
        (json!({ "path": "sample.c", "kind": "thing" }), "one of: function"),
    ] {
        has!(s.err("tree_sitter_symbols", arguments), cause);
    }
}

/// Each of these was wrong for a published package.
#[test]
fn forms_that_the_grammars_miss() {
    let mut s = Server::new();
    for (path, source, outline) in [
        (
            "macro.rs",
            "cfg_io! {\n    /// Doc.\n    pub struct A;\n    more! { fn b() {} }\n}\nfn c() { quote! { fn d() {} } }\n",
            "2-3 pub struct A\n4 fn b()\n6 fn c()",
        ),
        (
            "macros.hpp",
            "LIB_BEGIN_NAMESPACE\ntemplate <class T>\nclass LIB_API A : B {\n  Q_OBJECT\n  Q_SIGNALS:\n  LIB_API void f() LIB_NOEXCEPT;\n};\nLIB_END\n",
            "2-7 template <class T> class LIB_API A : B\n 6 void f() LIB_NOEXCEPT",
        ),
        (
            "branches.c",
            "#  define N 1\nint EXPORT f(int a) {\n#if X\n  if (a) {\n#else\n  if (!a) {\n#endif\n  }\n}\nint g() {}\n",
            "1 # define N 1\n2-9 int EXPORT f(int a)\n10 int g()",
        ),
        (
            "cast.cs",
            "class A {\n  static explicit operator int(A a) { }\n}\n",
            "1-3 class A\n 2 static explicit operator int(A a)",
        ),
        ("once.c", "typedef struct a {\n  int x;\n} a;\n", "1-3 typedef struct a"),
        (
            "comment.scala",
            "class A {\n  def a =\n    1\n\n  /** Doc. */\n  def #::(b: B) = 2\n}\n",
            "1-7 class A\n 2-3 def a\n 5-6 def #::(b: B)",
        ),
        ("annotation.kt", "@Retention(BINARY)\n@Target(CLASS)\nannotation class A\n", "1-3 annotation class A"),
        (
            "types.ex",
            "defmodule A do\n  defstruct [:a]\n  @type t :: map\n  @callback run(t) :: :ok\nend\n",
            "1-5 defmodule A\n 2 defstruct [:a]\n 3 @type t :: map\n 4 @callback run(t) :: :ok",
        ),
    ] {
        s.write(path, source);
        assert_eq!(s.ok("tree_sitter_symbols", json!({ "path": path })), outline);
    }
    s.write("names.rb", "class A\n  attr_reader :one, :two\n  alias three one\nend\n");
    s.write("names.js", "res.set =\nres.header = function () {};\n");
    s.write("names.go", "package p\nvar left, right int\n");
    for (name, place) in [
        ("A.two", "names.rb:2 "),
        ("A#three", "names.rb:3 "),
        ("res.set", "names.js:1-2 "),
        ("header", "names.js:1-2 "),
        ("right", "names.go:2 "),
        ("A.#::", "comment.scala:5-6 "),
        ("A.run", "types.ex:4 "),
    ] {
        has!(s.ok("tree_sitter_symbols", json!({ "path": ".", "name": name })), place);
    }
}

#[test]
fn a_c_macro_alone_is_not_passed_off_as_the_definition() {
    let mut s = Server::new();
    s.write("z.h", "#define deflate z_deflate\nZEXTERN int ZEXPORT deflate OF((int flush));\n");
    let read = s.ok("read_file", json!({ "path": ".", "symbol": "deflate" }));
    has!(read, "Only a macro", "Any mention: ripgrep", "z_deflate");
}

#[test]
fn a_broken_body_hides_neither_its_definition_nor_its_owner() {
    let mut s = Server::new();
    s.write("a.rs", "impl A {\n    fn first() {\n        if x { (\n    }\n\n    fn last() {}\n}\n");
    let outline = s.ok("tree_sitter_symbols", json!({ "path": "a.rs" }));
    has!(outline, "does not parse", "\n1-7 impl A\n 2-4 fn first()\n 6 fn last()");
    s.write("a.py", "class A:\n    def first():\n        x = (1,\n        y\n\n    def last():\n        pass\n");
    let outline = s.ok("tree_sitter_symbols", json!({ "path": "a.py" }));
    has!(outline, "\n1-7 class A\n 2-4 def first()\n 6-7 def last()");
}

#[test]
fn a_half_edited_file_still_gets_an_outline() {
    let mut s = Server::new();
    for (path, source) in [
        ("a.rs", "fn first() {}\n\nfn broken(a: {\n    if x {\n\nfn last() {}\n"),
        ("a.py", "def first(): pass\n\ndef broken():\n    x = [(1,\n\ndef last(): pass\n"),
        ("a.ts", "function first() {}\n\nclass Broken {\n  m( { if (\n\nfunction last() {}\n"),
        ("a.go", "func first() {}\n\nfunc broken() {\n\tif x {\n\nfunc last() {}\n"),
        ("a.c", "int first() {}\n\nint broken() {\n  call(\"\n\nint last() {}\n"),
        ("a.rb", "def first; end\n\ndef broken\n  if x\n\ndef last; end\n"),
    ] {
        s.write(path, source);
        let outline = s.ok("tree_sitter_symbols", json!({ "path": path }));
        has!(outline, "does not parse", "\n1 ", " first", "\n6 ", " last");
    }
}

#[test]
fn odd_files_are_outlined_or_refused_with_the_cause() {
    let mut s = Server::new();
    s.write("tool", "#!/usr/bin/env python3\ndef main(): pass\n");
    s.write("deep.js", format!("function f() {{ return {}{}; }}", "[".repeat(50_000), "]".repeat(50_000)));
    s.write("notes.txt", "def main(): pass\n");
    s.write("big.py", format!("def huge(): pass\n#{}", "x".repeat(3 << 20)));
    assert_eq!(s.ok("tree_sitter_symbols", json!({ "path": "tool" })), "2 def main()");
    assert_eq!(s.ok("tree_sitter_symbols", json!({ "path": ".", "name": "main" })), "tool:2 def main()");
    assert_eq!(s.ok("tree_sitter_symbols", json!({ "path": "deep.js" })), "1 function f()");
    has!(s.err("tree_sitter_symbols", json!({ "path": "notes.txt" })), "no language", "Elixir");
    has!(s.err("tree_sitter_symbols", json!({ "path": "big.py" })), "2 MiB");
    has!(s.err("tree_sitter_symbols", json!({ "path": ".", "name": "huge" })), "`big.py`", "2 MiB");
    // Only files that mention the name get as far as the parser.
    assert!(!s.err("tree_sitter_symbols", json!({ "path": ".", "name": "absent" })).contains("big.py"));
}
