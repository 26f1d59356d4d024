//! What a search with many hits shows first: definitions, then source, then tests, then prose.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use shared_schema::clip;
use shared_schema::tools::{SearchArgs, SearchMode};

use super::scan::Window;
use super::{Counted, Pattern, Scanner};

/// With fewer hits, a reader takes in all of them in any order.
pub const BROAD_HITS: u64 = 30;
const MAX_DEFINITIONS: u64 = 6;
const KEYWORDS: &str = "def|class|fn|func|function|struct|enum|trait|interface|type|module|macro_rules!";
const PROSE_KINDS: [&str; 7] = ["md", "rst", "txt", "adoc", "html", "po", "lock"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Source,
    Test,
    Prose,
}

pub fn rank(path: &Path) -> Rank {
    let name = path.to_string_lossy();
    let is_in_docs = path.iter().any(|part| part == "doc" || part == "docs");
    if is_in_docs || path.extension().is_some_and(|kind| PROSE_KINDS.iter().any(|prose| kind == *prose)) {
        Rank::Prose
    } else if shared_schema::is_test(&name) {
        Rank::Test
    } else {
        Rank::Source
    }
}

/// Finds the lines in source files that define a name which the whole pattern matches.
pub struct Definitions<'a> {
    args: &'a SearchArgs,
    hits: AtomicU64,
    /// Most searches are narrow, and never compile it.
    pattern: OnceLock<Option<Pattern>>,
}

impl<'a> Definitions<'a> {
    pub fn new(args: &'a SearchArgs) -> Self {
        Self { args, hits: AtomicU64::default(), pattern: OnceLock::new() }
    }

    pub fn add_hits(&self, count: u64) {
        self.hits.fetch_add(count, Ordering::Relaxed);
    }

    /// `None` until the search has proved broad, and where it will show no definitions.
    pub fn pattern(&self) -> Option<&Pattern> {
        let is_first_page = self.args.offset.is_none() && matches!(self.args.mode, None | Some(SearchMode::Content));
        let is_wanted = is_first_page && self.hits.load(Ordering::Relaxed) > BROAD_HITS;
        is_wanted.then(|| self.pattern.get_or_init(|| compile(self.args)))?.as_ref()
    }

    /// `files` are in the order of their rank.
    pub fn list(&self, files: &[Counted]) -> Option<String> {
        let mut scanner = Scanner::with_context(self.pattern()?, 0, 0);
        let mut window = Window { skip: 0, hits: MAX_DEFINITIONS, text_bytes: 4000 };
        let mut rows = String::new();
        let candidates = files.iter().filter(|file| file.may_define);
        for Counted { place, .. } in candidates.take_while(|file| rank(file.place.relative()) == Rank::Source) {
            if window.hits > 0 {
                for line in scanner.lines(place, &mut window).ok()? {
                    rows += &format!("\n{place}:{} {}", line.number, clip(line.text.unwrap_or_default().trim(), 100));
                }
            }
        }
        (!rows.is_empty()).then(|| format!("[Defined at:{rows}]"))
    }
}

fn compile(args: &SearchArgs) -> Option<Pattern> {
    let wanted = args.pattern.as_deref()?;
    let wanted = if args.literal { regex::escape(wanted) } else { wanted.to_owned() };
    let source = format!(r"^[ \t]*([a-z()]+ +)*({KEYWORDS}) +(\([^)\n]*\) +)?(?:{wanted})(?-u:\b)");
    let options = SearchArgs { ignore_case: args.ignore_case, ..SearchArgs::default() };
    Pattern::new(&source, &options).ok().filter(|pattern| pattern.note.is_none())
}
