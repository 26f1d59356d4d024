//! `tree_sitter_symbols`: a file's outline, or where a name is defined under a folder.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use shared_schema::tools::{SearchArgs, SymbolsArgs, ToolCall};

use super::search::{Pattern, Scanner, Walk};
use super::{CallContext, text};
use crate::cap::{Report, call_text};
use crate::folders::{Folders, Place};
use crate::syntax::{self, Language, Outline, Symbol};

/// A run of this many constants becomes one row of their names; `kind` still lists each.
const FOLDED_RUN: usize = 6;
const FOLDED_BYTES: usize = 200;
const MAX_SUGGESTIONS: usize = 5;
/// Enough of a file to hold its `#!` line.
const SHEBANG_BYTES: usize = 128;

pub struct Definition<'a> {
    pub file: Place<'a>,
    pub symbol: Symbol,
}

#[derive(Default)]
struct Findings<'a> {
    found: Vec<Definition<'a>>,
    /// For each file that mentions the name and has no outline, the reason.
    skipped: Vec<String>,
}

pub fn run(folders: &Folders, args: &SymbolsArgs, context: &CallContext) -> Result<Report> {
    let place = folders.resolve(&args.path)?;
    let kind = args.kind.as_deref().map(syntax::kind_named).transpose()?;
    let is_wanted = |symbol: &Symbol| kind.is_none_or(|kind| symbol.is_a(kind));
    if let Some(name) = &args.name {
        let (mut wanted, others): (Vec<_>, Vec<_>) =
            definitions(&place, name, context)?.into_iter().partition(|found| is_wanted(&found.symbol));
        ensure!(!wanted.is_empty(), "`{name}` is not defined as that kind, but as:\n{}", list(&others));
        keep_primary(&mut wanted);
        return Ok(Report::text(caveat(&place, name, &wanted) + &list(&wanted)));
    }
    ensure!(
        !place.metadata()?.is_dir(),
        "`{place}` is a folder. Add `name` to find a definition in it, or name a file."
    );
    let outline = outline(&place)?;
    let mut rows = match kind {
        None => outline_rows(&outline.symbols),
        Some(_) => outline.symbols.iter().filter(|symbol| is_wanted(symbol)).map(qualified_row).collect(),
    };
    if rows.is_empty() {
        rows.push(format!("`{place}` has no {}definitions.", kind.map_or(String::new(), |kind| format!("{kind} "))));
    }
    if let Some(line) = outline.first_error_line {
        rows.insert(
            0,
            format!(
                "[Some of the file does not parse, from line {line}, so the outline may be incomplete. \
                 Macros and new syntax cause this too.]"
            ),
        );
    }
    Ok(Report::text(rows.join("\n")))
}

pub struct Source {
    pub language: &'static Language,
    pub text: String,
}

pub fn source(place: &Place) -> Result<Source> {
    let bytes = place.read(syntax::MAX_SOURCE_BYTES as u64, "Search it with ripgrep.")?;
    let source = text::decode(&bytes);
    text::refuse_binary(place, source.as_bytes())?;
    let language = Language::of(place.relative(), &source).with_context(|| {
        format!(
            "`{place}` is in no language that has an outline ({}). Use ripgrep or read_file.",
            syntax::language_names()
        )
    })?;
    Ok(Source { language, text: source.into_owned() })
}

fn outline(place: &Place) -> Result<Outline> {
    let Source { language, text } = source(place)?;
    language.outline(&text).with_context(|| format!("`{place}` took too long to parse. Search it with ripgrep."))
}

/// Every definition of `name`, or of `Owner.name`, in a file or under a folder. Finding none is an error.
pub fn definitions<'a>(place: &Place<'a>, name: &str, context: &CallContext) -> Result<Vec<Definition<'a>>> {
    let wanted = syntax::name_parts(name);
    let own_name = *wanted.last().context("The name is empty. Give one such as `parse` or `Parser.parse`.")?;
    let uses = mentions(place, own_name);
    let Findings { found, mut skipped } = if place.metadata()?.is_dir() {
        search_folder(place, &wanted, context)?
    } else {
        let (matching, mut others): (Vec<_>, Vec<_>) =
            outline(place)?.symbols.into_iter().partition(|s| s.is_named(&wanted));
        if matching.is_empty() && !others.is_empty() {
            others.sort_by_cached_key(|symbol| {
                strsim::osa_distance(&symbol.name.to_lowercase(), &shared_schema::clip(own_name, 100).to_lowercase())
            });
            let nearest: Vec<_> = others.iter().take(MAX_SUGGESTIONS).map(qualified_row).collect();
            bail!("`{name}` is not defined in `{place}`. The nearest names:\n{}", nearest.join("\n"));
        }
        let found = matching.into_iter().map(|symbol| Definition { file: place.clone(), symbol }).collect();
        Findings { found, skipped: Vec::new() }
    };
    skipped.sort();
    let skipped = skipped.iter().take(MAX_SUGGESTIONS).fold(String::new(), |all, why| all + "\nNot parsed: " + why);
    ensure!(!found.is_empty(), "No definition of `{name}` was found in `{place}`. For any mention: {uses}{skipped}");
    Ok(found)
}

fn mentions(place: &Place, name: &str) -> String {
    let pattern = Some(name.into());
    let path = Some(place.to_string());
    call_text(&ToolCall::Ripgrep(SearchArgs { pattern, path, literal: true, ..SearchArgs::default() }))
}

/// C headers often `#define` an alias for a function whose own declaration is too full of macros to parse.
pub fn caveat(place: &Place, name: &str, found: &[Definition]) -> String {
    if found.iter().all(|Definition { symbol, .. }| symbol.kind == "macro" && symbol.signature.starts_with('#')) {
        format!("[Only a macro was found, and macros can hide a declaration. Any mention: {}]\n", mentions(place, name))
    } else {
        String::new()
    }
}

/// Drops impl blocks, constructors and prototypes, unless they are all that was found. A caller who names a type
/// wants the type itself.
pub fn keep_primary(found: &mut Vec<Definition>) {
    if found.iter().any(|Definition { symbol, .. }| !symbol.is_secondary()) {
        found.retain(|Definition { symbol, .. }| !symbol.is_secondary());
    }
}

/// Whether the definitions share a file and an owner.
pub fn are_overloads(found: &[Definition]) -> bool {
    found.array_windows().all(|[earlier, later]| {
        earlier.file.relative() == later.file.relative() && earlier.symbol.owners == later.symbol.owners
    })
}

pub fn are_adjacent(earlier: &Definition, later: &Definition) -> bool {
    matches!(later.symbol.first_line.checked_sub(earlier.symbol.last_line), Some(1..=3))
}

/// A line that names the definitions starting in `lines`, as deep as fits `room` bytes. Empty if there are none.
pub fn names_between(symbols: &[Symbol], lines: std::ops::RangeInclusive<u64>, room: usize) -> String {
    let names = |depth| {
        let inside =
            symbols.iter().filter(|symbol| symbol.depth <= depth && lines.contains(&(symbol.first_line as u64)));
        let named =
            inside.filter(|symbol| !is_value(symbol)).map(|symbol| format!("{} {}", symbol.name, symbol.first_line));
        named.collect::<Vec<_>>().join(", ")
    };
    let fitting = [1, 0].into_iter().map(names).find(|names| !names.is_empty() && names.len() <= room);
    let names = fitting.unwrap_or_else(|| shared_schema::clip(&names(1), room));
    if names.is_empty() { names } else { format!("[Not shown, by first line: {names}]\n") }
}

fn is_value(symbol: &Symbol) -> bool {
    matches!(symbol.kind, "constant" | "variable")
}

/// A row for each symbol, but one for each long run of constants.
fn outline_rows(symbols: &[Symbol]) -> Vec<String> {
    let indent = |symbol: &Symbol| " ".repeat(symbol.depth.min(16));
    let mut rows = Vec::new();
    for run in symbols.chunk_by(|earlier, later| is_value(earlier) && is_value(later) && earlier.depth == later.depth) {
        if let [first, .., last] = run
            && run.len() >= FOLDED_RUN
        {
            let names: Vec<&str> = run.iter().map(|symbol| symbol.name.as_str()).collect();
            let names = shared_schema::clip(&names.join(", "), FOLDED_BYTES);
            rows.push(format!(
                "{}{}-{} {} values: {names}",
                indent(first),
                first.first_line,
                last.last_line,
                run.len()
            ));
        } else {
            rows.extend(run.iter().map(|symbol| format!("{}{} {}", indent(symbol), symbol.lines(), symbol.signature)));
        }
    }
    rows
}

/// Parsing is far slower than searching, so only files that could define the name are parsed.
fn search_folder<'a>(folder: &Place<'a>, wanted: &[&str], context: &CallContext) -> Result<Findings<'a>> {
    let own_name = regex::escape(wanted.last().unwrap_or(&""));
    let pattern = |source: String| Pattern::new(&source, &SearchArgs::default());
    let mention = pattern(format!(r"(?-u:\b{{start-half}}){own_name}(?-u:\b{{end-half}})"))?;
    let python = pattern(syntax::python_definition_pattern(&own_name))?;
    let findings = Mutex::new(Findings::default());
    Walk::new(folder, None, None)?.visit(&context.cancelled, || {
        let mut mention = Scanner::new(&mention);
        let mut python = Scanner::new(&python);
        let findings = &findings;
        move |file| {
            let is_script = file.relative().extension().is_none();
            let start = if is_script { text::start_of(&file, SHEBANG_BYTES) } else { Vec::new() };
            let scanner = match Language::of(file.relative(), &String::from_utf8_lossy(&start)) {
                Some(language) if language.name == "Python" => &mut python,
                Some(_) => &mut mention,
                None => return,
            };
            if !scanner.count(&file, None).is_ok_and(|(count, _)| count > 0) {
                return;
            }
            let outline = outline(&file);
            let Findings { found, skipped } = &mut *findings.lock().unwrap_or_else(PoisonError::into_inner);
            match outline {
                Ok(outline) => {
                    let matching = outline.symbols.into_iter().filter(|symbol| symbol.is_named(wanted));
                    found.extend(matching.map(|symbol| Definition { file: file.clone(), symbol }));
                }
                Err(error) => skipped.push(error.to_string()),
            }
        }
    })?;
    let mut findings = findings.into_inner().unwrap_or_else(PoisonError::into_inner);
    findings
        .found
        .sort_by(|a, b| (a.file.relative(), a.symbol.first_line).cmp(&(b.file.relative(), b.symbol.first_line)));
    Ok(findings)
}

fn qualified_row(symbol: &Symbol) -> String {
    let owner = if symbol.owners.is_empty() { String::new() } else { format!(" (in {})", symbol.owners.join(".")) };
    format!("{} {}{owner}", symbol.lines(), symbol.signature)
}

pub fn list(found: &[Definition]) -> String {
    found
        .iter()
        .map(|Definition { file, symbol }| format!("{file}:{}", qualified_row(symbol)))
        .collect::<Vec<_>>()
        .join("\n")
}
