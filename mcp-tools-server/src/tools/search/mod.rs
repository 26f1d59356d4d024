//! `ripgrep`: one parallel pass counts the hits in every file, and a second fetches only the lines that can be shown.
//!
//! So totals are true and the order is stable, while memory does not grow with the number of hits.

mod broad;
mod pattern;
mod render;
mod scan;
mod walk;

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use shared_schema::plural;
use shared_schema::tools::{SearchArgs, SearchMode};

use self::broad::Definitions;
pub use self::pattern::Pattern;
use self::render::{FileHits, Results};
pub use self::scan::Scanner;
use self::scan::Window;
pub use self::walk::Walk;
use super::text::NOT_UTF8;
use super::{CallContext, Toolbox};
use crate::cap::Report;
use crate::folders::Place;

const MAX_CONTEXT_LINES: u64 = 1000;
/// The fewest bytes in which a hit can be shown, as a line number and a comma.
const LEAST_HIT_BYTES: usize = 3;

/// A file, and the number of hits in it.
struct Counted<'a> {
    place: Place<'a>,
    count: u64,
    may_define: bool,
}

#[derive(Default)]
struct Survey<'a> {
    hits: Vec<Counted<'a>>,
    searched: u64,
    unreadable: Vec<String>,
    legacy: Vec<String>,
}

pub fn run(toolbox: &Toolbox, args: SearchArgs, context: &CallContext) -> Result<Report> {
    let place = toolbox.folders.resolve(args.path.as_deref().unwrap_or("."))?;
    let walk = Walk::new(&place, args.glob.as_deref(), args.file_type.as_deref())?;
    let pattern = args.pattern.as_deref().map(|source| Pattern::new(source, &args)).transpose()?;
    let before = args.before.or(args.context).unwrap_or(0);
    let after = args.after.or(args.context).unwrap_or(0);
    ensure!(
        before.max(after) <= MAX_CONTEXT_LINES,
        "Ask for at most {MAX_CONTEXT_LINES} lines of context, or use read_file."
    );
    if pattern.is_some() && !place.metadata()?.is_dir() {
        scan::refuse_binary_file(&place)?;
    }

    let survey = Mutex::new(Survey::default());
    let definitions = Definitions::new(&args);
    let check_encoding = args.pattern.as_ref().is_some_and(|source| !source.is_ascii());
    let unwalkable = walk.visit(&context.cancelled, || {
        let mut scanner = pattern.as_ref().map(Scanner::new);
        let (survey, definitions) = (&survey, &definitions);
        move |file| {
            let count = match &mut scanner {
                Some(scanner) => scanner.count(&file, definitions.pattern()),
                None => Ok((u64::from(file.exists()), false)),
            };
            let is_legacy = check_encoding && scan::is_legacy(&file);
            let mut survey = survey.lock().unwrap_or_else(PoisonError::into_inner);
            survey.searched += 1;
            survey.legacy.extend(is_legacy.then(|| file.to_string()));
            match count {
                Ok((0, _)) => {}
                Err(_) if !file.exists() => {}
                Ok((count, may_define)) => {
                    definitions.add_hits(count);
                    survey.hits.push(Counted { place: file, count, may_define });
                }
                Err(error) => survey.unreadable.push(format!("{file} ({error})")),
            }
        }
    })?;
    let mut survey = survey.into_inner().unwrap_or_else(PoisonError::into_inner);
    survey.unreadable.extend(unwalkable);
    survey.hits.sort_unstable_by(|a, b| a.place.relative().as_os_str().cmp(b.place.relative().as_os_str()));

    let mut notes: Vec<String> = pattern.iter().filter_map(|pattern| pattern.note.clone()).collect();
    notes.extend(name_some("Not searched", &mut survey.unreadable));
    notes.extend(name_some(&format!("Non-ASCII letters cannot match where a file {NOT_UTF8}"), &mut survey.legacy));
    if survey.hits.is_empty() {
        let found = if survey.searched == 0 && args.glob.is_some() {
            "The glob matches no file. Write it like `*.{c,h}` or `src/**/*.rs`; a folder goes in `path`.".into()
        } else if pattern.is_some() {
            format!("No matches in {}.", plural(survey.searched, "file"))
        } else {
            "No files.".into()
        };
        notes.push(format!("{found} Binary files, links and git-ignored files are skipped; name an ignored path in `path` to include it."));
        return Ok(Report::text(notes.join("\n")));
    }

    let total: u64 = survey.hits.iter().map(|file| file.count).sum();
    if pattern.is_some() && total > broad::BROAD_HITS && survey.hits.len() > 1 {
        survey.hits.sort_by_cached_key(|file| broad::rank(file.place.relative()));
        notes.extend(definitions.list(&survey.hits));
    }
    let mut files: Vec<FileHits> = survey
        .hits
        .iter()
        .map(|file| FileHits { path: file.place.to_string(), count: file.count, lines: Vec::new() })
        .collect();
    let is_paged = args.offset.or(args.limit).is_some() || files.len() == 1;
    if let (Some(pattern), None | Some(SearchMode::Content)) = (&pattern, args.mode) {
        let most = (toolbox.cap.most_bytes() / LEAST_HIT_BYTES) as u64;
        let hits =
            if is_paged || total <= most { args.limit.filter(|&limit| limit > 0).unwrap_or(most).min(most) } else { 0 };
        let mut window = Window { skip: args.offset.unwrap_or(0), hits, text_bytes: toolbox.cap.most_bytes() };
        let mut scanner = Scanner::with_context(pattern, before as usize, after as usize);
        for (file, Counted { place, .. }) in files.iter_mut().zip(&survey.hits) {
            if window.skip >= file.count {
                window.skip -= file.count;
            } else if window.hits > 0 {
                file.lines = scanner.lines(place, &mut window)?;
            }
        }
    }
    let results = Results { args, files, total, notes, is_paged, has_context: before + after > 0 };
    Ok(Report::elastic(move |room| results.render(room)))
}

fn name_some(reason: &str, files: &mut [String]) -> Option<String> {
    files.sort();
    let (named, rest) = files.split_at(files.len().min(3));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    (!named.is_empty()).then(|| format!("[{reason}: {}{more}.]", named.join(", ")))
}
