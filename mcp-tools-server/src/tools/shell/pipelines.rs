//! `pytest | tail` exits with the code of `tail`. This has the shell name the stage that failed.

use tree_sitter::{Node, Parser};

use crate::process::quote;

/// Longer scripts are data, such as a file in a here-document.
const MAX_SCRIPT_BYTES: usize = 16 << 10;
const FILTERS: [&str; 12] = ["tail", "head", "grep", "rg", "tee", "cat", "sed", "awk", "sort", "uniq", "cut", "wc"];
/// These exit with 1 to say that they found nothing, or a difference.
const SEARCHERS: [&str; 4] = ["grep", "rg", "diff", "cmp"];
/// A report would show in the trace of such a script, or replace the codes that it reads.
const SIGNS_OF_WATCHING: [&str; 2] = ["set -x", "PIPESTATUS"];
/// Takes the number of stages, their names and their codes, and returns the last code. 141 is a reader that has seen enough.
const REPORTER: &str = "_stages() { local s=$? n=$1 i j; shift; ((s == 0 && $# == 2 * n)) || return $s; for ((i = 1; i < n; i++)); do j=$((i + n)); \
    [[ ${!j} = 0 || ${!j} = 141 || -z ${!i} ]] || printf '\\n[In the pipeline, `%s` exited with %s.]\\n' \"${!i}\" \"${!j}\" >&2; done; }; ";

/// `script`, with a report after each of its own statements that ends in a pipe to a filter. Lines keep their numbers.
pub fn with_reports(script: &str) -> Option<String> {
    let would_notice = SIGNS_OF_WATCHING.iter().any(|sign| script.contains(sign));
    if !script.contains('|') || script.len() > MAX_SCRIPT_BYTES || would_notice {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let tree = parser.parse(script, None).filter(|tree| !tree.root_node().has_error())?;
    let mut changed = String::from(REPORTER);
    let mut copied = 0;
    for statement in tree.root_node().named_children(&mut tree.walk()) {
        let is_in_background = statement.next_sibling().is_some_and(|next| next.kind() == "&");
        let is_plain = !is_in_background && !script[statement.byte_range()].contains("<<");
        let names: Vec<&str> = last_pipeline(statement).into_iter().map(|stage| name_of(stage, script)).collect();
        if is_plain && names.len() > 1 && names.last().is_some_and(|last| FILTERS.contains(last)) {
            let names: Vec<String> =
                names.iter().map(|name| quote(if SEARCHERS.contains(name) { "" } else { name })).collect();
            // After `&&`, a code that is passed on does not end a script that has `set -e`.
            changed += &format!(
                "{}; _stages {} {} \"${{PIPESTATUS[@]}}\" && :",
                &script[copied..statement.end_byte()],
                names.len(),
                names.join(" ")
            );
            copied = statement.end_byte();
        }
    }
    (copied > 0).then(|| changed + &script[copied..])
}

/// The commands of the pipeline that `node` ends in. The grammar may nest a list or a redirection in its first stage.
fn last_pipeline(node: Node) -> Vec<Node> {
    match node.kind() {
        "pipeline" => node.named_children(&mut node.walk()).flat_map(last_pipeline).collect(),
        "list" => node.named_children(&mut node.walk()).last().map(last_pipeline).unwrap_or_default(),
        "redirected_statement" => node.child_by_field_name("body").map(last_pipeline).unwrap_or_default(),
        _ => vec![node],
    }
}

/// The program, or the module that Python runs.
fn name_of<'a>(stage: Node, script: &'a str) -> &'a str {
    let start = stage.child_by_field_name("name").unwrap_or(stage).start_byte();
    match script[start..stage.end_byte()].split_whitespace().take(3).collect::<Vec<_>>()[..] {
        [_, "-m", name] | [name, ..] => name,
        [] => "",
    }
}
