//! Walks a syntax tree and turns the definitions that a language's rule finds into symbols.

use shared_schema::clip;
use tree_sitter::Node;

use super::rules::{Definition, Site};
use super::{Language, Outline, Symbol, errors, name_parts};

const MAX_SIGNATURE_BYTES: usize = 160;
/// Deeper definitions are left out, which keeps the outline's size in step with the file's.
const MAX_DEPTH: usize = 32;
/// Nodes that hold one definition and belong to it, such as `export` or a decorator list.
const WRAPPERS: [&str; 11] = [
    "ambient_declaration",
    "const_declaration",
    "decorated_definition",
    "export_statement",
    "expression_statement",
    "field_declaration",
    "lexical_declaration",
    "template_declaration",
    "type_declaration",
    "var_declaration",
    "variable_declaration",
];
/// Anonymous functions, whose variables are as local as a named function's.
const CLOSURES: [&str; 13] = [
    "anonymous_function",
    "anonymous_initializer",
    "arrow_function",
    "closure_expression",
    "do_block",
    "func_literal",
    "function_definition",
    "function_expression",
    "lambda",
    "lambda_expression",
    "lambda_literal",
    "secondary_constructor",
    "static_initializer",
];
const TYPES: [&str; 7] = ["class", "struct", "enum", "interface", "trait", "impl", "type"];

impl Language {
    /// `None` if parsing took too long.
    pub fn outline(&self, source: &str) -> Option<Outline> {
        let tree = self.parse(source)?;
        let first_error_line = errors(&tree).first().map(|error| error.start_position().row + 1);
        let mut symbols = self.symbols(tree.root_node(), source);
        if first_error_line.is_some() {
            self.recover(source, &mut symbols);
        }
        Some(Outline { symbols, first_error_line })
    }

    /// An unclosed bracket can swallow the rest of a file. Parsed alone, each unindented block is still found.
    fn recover(&self, source: &str, symbols: &mut Vec<Symbol>) {
        let (mut blocks, mut at, mut after_gap) = (vec![(0, 0)], 0, false);
        for (row, line) in source.split_inclusive('\n').enumerate() {
            if after_gap && line.starts_with(|c: char| c.is_alphabetic() || "@#/_".contains(c)) {
                blocks.push((at, row));
            }
            (at, after_gap) = (at + line.len(), line.trim().is_empty());
        }
        let deadline = std::time::Instant::now() + super::PARSE_TIME;
        let mut known: std::collections::HashSet<_> = symbols.iter().map(|s| (s.name.clone(), s.first_line)).collect();
        for (index, &(start, row)) in blocks.iter().enumerate().take_while(|_| std::time::Instant::now() < deadline) {
            let block = &source[start..blocks.get(index + 1).map_or(source.len(), |next| next.0)];
            let Some(tree) = self.parse(block).filter(|tree| !tree.root_node().has_error()) else { continue };
            for mut symbol in self.symbols(tree.root_node(), block) {
                (symbol.first_line, symbol.last_line) = (symbol.first_line + row, symbol.last_line + row);
                if known.insert((symbol.name.clone(), symbol.first_line)) {
                    symbols.push(symbol);
                }
            }
        }
        symbols.sort_by_key(|symbol| symbol.first_line);
    }

    fn symbols(&self, root: Node, source: &str) -> Vec<Symbol> {
        struct Level<'t> {
            node: Node<'t>,
            /// The innermost symbol around the node's children, and whether they are inside a function.
            owner: Option<usize>,
            is_local: bool,
            /// The first row of the comments and attributes that run up to the next child, and the row after them.
            lead: Option<(usize, usize)>,
            first_row: usize,
        }
        let mut symbols: Vec<Symbol> = Vec::new();
        let mut levels = vec![Level { node: root, owner: None, is_local: false, lead: None, first_row: 0 }];
        // A cursor, not recursion: generated code nests deeper than the stack.
        let mut cursor = root.walk();
        let mut has_node = cursor.goto_first_child();
        while let (true, Some(parent)) = (has_node, levels.last_mut()) {
            let node = cursor.node();
            let row = node.start_position().row;
            let first_row = parent.lead.filter(|(_, next)| row <= *next).map_or(row, |(first, _)| first);
            parent.lead = leads_a_definition(node, source).then(|| (first_row, last_row(node, source) + 1));
            let mut level = Level { node, lead: None, first_row, ..*parent };
            let site = Site { node, parent: parent.node, source };
            let owner = level.owner.map(|index| &symbols[index]);
            let found = node.is_named().then(|| (self.rule)(&site)).flatten();
            let is_data = |found: &Definition| matches!(found.kind, "constant" | "variable" | "property");
            if let Some(found) =
                found.filter(|found| !(level.is_local && is_data(found)) && owner.is_none_or(|o| o.depth < MAX_DEPTH))
            {
                let wrappers = levels.iter().rev().take_while(|level| wraps_one(level.node));
                let (outer, first_row) =
                    wrappers.last().map_or((node, first_row), |level| (level.node, level.first_row));
                level.is_local = is_data(&found) || matches!(found.kind, "function" | "method" | "macro");
                if let Some(symbol) = symbol(&found, &site, outer, first_row, owner) {
                    level.owner = Some(symbols.len());
                    symbols.push(symbol);
                }
            } else {
                level.is_local |= CLOSURES.contains(&node.kind()) && self.name != "Elixir";
            }
            if cursor.goto_first_child() {
                levels.push(level);
                continue;
            }
            while has_node && !cursor.goto_next_sibling() {
                levels.pop();
                has_node = cursor.goto_parent();
            }
        }
        symbols
    }
}

fn wraps_one(node: Node) -> bool {
    let is_member = |child: &Node| child.kind().ends_with("_spec") || child.kind() == "variable_declarator";
    WRAPPERS.contains(&node.kind())
        && node.child_count() < 64
        && node.children(&mut node.walk()).filter(is_member).count() <= 1
}

/// A comment, attribute or decorator that starts its line.
fn leads_a_definition(node: Node, source: &str) -> bool {
    let kind = node.kind();
    let text = source.get(node.byte_range()).unwrap_or_default();
    let is_lead = (kind.ends_with("comment") && !text.starts_with("#!") && !text.starts_with("//!"))
        || matches!(kind, "attribute_item" | "decorator")
        || (kind == "unary_operator" && ["@doc", "@spec", "@impl"].iter().any(|attribute| text.starts_with(attribute)));
    let line_start = node.start_byte().saturating_sub(node.start_position().column);
    is_lead && source.get(line_start..node.start_byte()).is_some_and(|before| before.trim_start().is_empty())
}

/// Some nodes take in the blank space after them, which is no part of their range.
fn last_row(node: Node, source: &str) -> usize {
    let text = source.get(node.byte_range()).unwrap_or_default();
    node.end_position().row - text[text.trim_end().len()..].matches('\n').count()
}

fn symbol(found: &Definition, site: &Site, outer: Node, first_row: usize, owner: Option<&Symbol>) -> Option<Symbol> {
    let mut owners: Vec<String> =
        owner.map(|owner| [&owner.owners[..], std::slice::from_ref(&owner.name)].concat()).unwrap_or_default();
    let name = clip(&found.name, MAX_SIGNATURE_BYTES);
    let mut parts = name_parts(&name);
    let name = parts.pop()?.to_owned();
    let is_member = !parts.is_empty() || owner.is_some_and(|owner| TYPES.contains(&owner.kind));
    owners.extend(parts.into_iter().map(String::from));
    Some(Symbol {
        kind: match found.kind {
            "function" if is_member => "method",
            "variable" if is_member => "property",
            kind => kind,
        },
        depth: owner.map_or(0, |owner| owner.depth + 1),
        signature: signature(found, site, outer),
        first_line: first_row + 1,
        last_line: last_row(outer, site.source) + 1,
        is_declaration: found.is_declaration,
        name,
        owners,
    })
}

/// The definition up to its body, on one line, without the annotations before it.
fn signature(found: &Definition, site: &Site, outer: Node) -> String {
    let is_annotation = |node: Node| {
        let kind = node.kind();
        kind.ends_with("comment")
            || kind.ends_with("annotation")
            || matches!(kind, "decorator" | "attribute" | "attribute_list")
    };
    let flattened = |child: Node<'_>| -> Vec<(bool, usize)> {
        let mut cursor = child.walk();
        let parts = if child.kind() == "modifiers" { child.children(&mut cursor).collect() } else { vec![child] };
        parts.into_iter().map(|part| (is_annotation(part), part.start_byte())).collect()
    };
    let start = outer
        .children(&mut outer.walk())
        .flat_map(flattened)
        .find(|(skip, _)| !skip)
        .map_or(outer.start_byte(), |part| part.1);
    let end = found.body.map_or(site.node.end_byte(), |body| body.start_byte());
    let text = site.source.get(start..end).unwrap_or_default();
    let text = &text[..text.floor_char_boundary(MAX_SIGNATURE_BYTES * 8)];
    let lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !["//", "# ", "/*", "* ", "-- "].iter().any(|mark| line.starts_with(mark)));
    // Without a body to stop at, a signature goes on only while its brackets are open.
    let (mut words, mut open) = (Vec::new(), 0isize);
    for line in lines {
        words.extend(line.split_whitespace());
        open += line.matches('(').count() as isize - line.matches(')').count() as isize;
        if found.body.is_none() && (open <= 0 || !matches!(found.kind, "function" | "method")) {
            break;
        }
    }
    let joined = words.join(" ").replace("( ", "(").replace(", )", ")").replace(" )", ")");
    clip(joined.trim_end_matches(['{', ':', ';', '=', ' ', '\\']), MAX_SIGNATURE_BYTES)
}
