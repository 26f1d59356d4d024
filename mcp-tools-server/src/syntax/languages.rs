//! The compiled-in grammars, and which files each one reads.

use std::path::Path;

use super::rules::{self, Rule};

pub struct Language {
    pub name: &'static str,
    /// Extensions, whole file names, and the interpreters of a `#!` line.
    marks: &'static [&'static str],
    pub(super) grammar: fn() -> tree_sitter::Language,
    pub(super) rule: Rule,
}

macro_rules! language {
    ($name:literal, $grammar:expr, $rule:ident, $($mark:literal)+) => {
        Language { name: $name, marks: &[$($mark),+], grammar: || $grammar.into(), rule: rules::$rule }
    };
}

static LANGUAGES: [Language; 18] = [
    language!("Rust", tree_sitter_rust::LANGUAGE, rust, "rs"),
    language!("Python", tree_sitter_python::LANGUAGE, python, "py" "pyi" "pyw" "python"),
    language!("JavaScript", tree_sitter_javascript::LANGUAGE, script, "js" "jsx" "mjs" "cjs" "node"),
    language!("TypeScript", tree_sitter_typescript::LANGUAGE_TYPESCRIPT, script, "ts" "mts" "cts"),
    language!("TSX", tree_sitter_typescript::LANGUAGE_TSX, script, "tsx"),
    language!("Go", tree_sitter_go::LANGUAGE, go, "go"),
    language!("Java", tree_sitter_java::LANGUAGE, java, "java"),
    language!("C", tree_sitter_c::LANGUAGE, c_family, "c"),
    // A `.h` file may be either, and the C++ grammar reads nearly all C.
    language!("C++", tree_sitter_cpp::LANGUAGE, c_family, "cc" "cpp" "cxx" "c++" "h" "hh" "hpp" "hxx" "ipp" "tcc"),
    language!("C#", tree_sitter_c_sharp::LANGUAGE, c_sharp, "cs"),
    language!("Ruby", tree_sitter_ruby::LANGUAGE, ruby, "rb" "rake" "gemspec" "rakefile" "gemfile" "ruby"),
    language!("PHP", tree_sitter_php::LANGUAGE_PHP, php, "php" "phtml"),
    language!("Kotlin", tree_sitter_kotlin_ng::LANGUAGE, kotlin, "kt" "kts"),
    language!("Swift", tree_sitter_swift::LANGUAGE, swift, "swift"),
    language!("Scala", tree_sitter_scala::LANGUAGE, scala, "scala" "sc" "sbt"),
    language!("Bash", tree_sitter_bash::LANGUAGE, bash, "sh" "bash" ".bashrc"),
    language!("Lua", tree_sitter_lua::LANGUAGE, lua, "lua"),
    language!("Elixir", tree_sitter_elixir::LANGUAGE, elixir, "ex" "exs"),
];

impl Language {
    pub fn of(path: &Path, source: &str) -> Option<&'static Self> {
        let marked =
            |mark: &str| LANGUAGES.iter().find(|known| known.marks.iter().any(|m| m.eq_ignore_ascii_case(mark)));
        let by_interpreter = || {
            let words = source.strip_prefix("#!")?.lines().next()?.split(['/', ' ']);
            words.rev().find_map(|word| marked(word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')))
        };
        path.extension().or(path.file_name()).and_then(|mark| marked(mark.to_str()?)).or_else(by_interpreter)
    }
}

pub fn language_names() -> String {
    LANGUAGES.iter().map(|language| language.name).collect::<Vec<_>>().join(", ")
}
