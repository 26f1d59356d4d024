//! Searching one file.

use std::fs::File;
use std::io::{self, Read};

use grep_matcher::{LineTerminator, Matcher};
use grep_regex::RegexMatcher;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch};

use super::pattern::Pattern;
use crate::folders::Place;
use crate::tools::text::{self, SNIFF_BYTES, char_start, without_line_end};

/// The longest line, and the largest file in a multiline search.
const MAX_HELD_BYTES: usize = 16 << 20;
/// The size of the searcher's own buffer, so that it sees a larger file in the pieces that `rg` does.
const FIRST_READ_BYTES: usize = 64 << 10;
/// How much of a long line is shown, and how much of that comes before the hit.
const SHOWN_BYTES: usize = 300;
const LEAD_BYTES: usize = 100;

pub struct Line {
    pub number: u64,
    pub role: Role,
    /// Missing once more text has been gathered than a result can show.
    pub text: Option<String>,
    /// The byte, from 1, at which `text` starts, if the line was clipped.
    pub clipped_at: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Hit,
    /// A later line of a multiline hit.
    RestOfHit,
    Before,
    After,
}

/// Which hits to fetch. Each count goes down as files are read.
pub struct Window {
    pub skip: u64,
    pub hits: u64,
    pub text_bytes: usize,
}

pub struct Scanner {
    // A clone for each thread, since threads that share a regex contend for its cache.
    matcher: RegexMatcher,
    multiline: bool,
    sees_returns: bool,
    searcher: Searcher,
    start: Vec<u8>,
}

impl Scanner {
    pub fn new(pattern: &Pattern) -> Self {
        Self::build(pattern, SearcherBuilder::new().line_number(false))
    }

    pub fn with_context(pattern: &Pattern, before: usize, after: usize) -> Self {
        Self::build(pattern, SearcherBuilder::new().before_context(before).after_context(after))
    }

    fn build(pattern: &Pattern, builder: &mut SearcherBuilder) -> Self {
        builder
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_HELD_BYTES))
            .multi_line(pattern.multiline);
        if !pattern.multiline && !pattern.sees_returns {
            builder.line_terminator(LineTerminator::crlf());
        }
        let Pattern { multiline, sees_returns, .. } = *pattern;
        Self {
            matcher: pattern.matcher.clone(),
            multiline,
            sees_returns,
            searcher: builder.build(),
            start: vec![0; FIRST_READ_BYTES],
        }
    }

    /// The number of hits, and whether `definition` may match in one. That spares most files a second reading.
    pub fn count(&mut self, file: &Place, definition: Option<&Pattern>) -> io::Result<(u64, bool)> {
        let mut counter = Counter { hits: 0, sought: definition.map(|pattern| &pattern.matcher) };
        self.search(file, &mut counter)?;
        Ok((counter.hits, counter.sought.is_none()))
    }

    pub fn lines(&mut self, file: &Place, window: &mut Window) -> io::Result<Vec<Line>> {
        let mut collector = Collector { matcher: self.matcher.clone(), window, lines: Vec::new() };
        self.search(file, &mut collector)?;
        Ok(collector.lines)
    }

    fn search(&mut self, place: &Place, sink: impl Sink<Error = io::Error>) -> io::Result<()> {
        let file = place.open_unchecked()?;
        if !self.multiline {
            return self.search_lines(file, sink);
        }
        if file.metadata()?.len() > MAX_HELD_BYTES as u64 {
            return Err(io::Error::other("over 16 MiB, too large for a multiline search"));
        }
        let mut bytes = Vec::new();
        file.take(MAX_HELD_BYTES as u64).read_to_end(&mut bytes)?;
        let mut text = text::decode(&bytes);
        if !self.sees_returns && text.contains('\r') {
            text = text.replace("\r\n", "\n").into();
        }
        self.searcher.search_slice(&self.matcher, text.as_bytes(), sink)
    }

    /// Reads the start of the file here, which for most files is all of it. Given the file itself, the searcher would
    /// make an extra system call to look for a byte order mark.
    fn search_lines(&mut self, mut file: File, sink: impl Sink<Error = io::Error>) -> io::Result<()> {
        let mut filled = 0;
        while filled < self.start.len() {
            match file.read(&mut self.start[filled..]) {
                Ok(0) => return self.searcher.search_slice(&self.matcher, &self.start[..filled], sink),
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.searcher.search_reader(&self.matcher, self.start.chain(file), sink).map_err(|error| {
            match error.raw_os_error() {
                Some(_) => error,
                None => io::Error::other("a line is over 16 MiB; use read_file with `column`"),
            }
        })
    }
}

pub fn refuse_binary_file(place: &Place) -> anyhow::Result<()> {
    place.open()?;
    text::refuse_binary(place, &text::start_of(place, SNIFF_BYTES))
}

/// Whether the file starts as text that is not UTF-8.
pub fn is_legacy(place: &Place) -> bool {
    let start = text::start_of(place, 64 << 10);
    !start.contains(&0) && std::str::from_utf8(&start).is_err_and(|error| error.error_len().is_some())
}

struct Counter<'a> {
    hits: u64,
    /// Until it has matched in a hit.
    sought: Option<&'a RegexMatcher>,
}

impl Sink for Counter<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, hit: &SinkMatch<'_>) -> io::Result<bool> {
        self.hits += 1;
        self.sought.take_if(|sought| sought.is_match(hit.bytes()).unwrap_or(true));
        Ok(true)
    }
}

struct Collector<'a> {
    matcher: RegexMatcher,
    window: &'a mut Window,
    lines: Vec<Line>,
}

impl Collector<'_> {
    fn keep(&mut self, number: u64, role: Role, line: &[u8]) {
        if self.window.text_bytes == 0 {
            self.lines.extend((role == Role::Hit).then_some(Line { number, role, text: None, clipped_at: None }));
            return;
        }
        let line = without_line_end(line);
        let is_long = line.len() > SHOWN_BYTES;
        let hit = if is_long { self.matcher.find(line).ok().flatten().map_or(0, |hit| hit.start()) } else { 0 };
        let start = char_start(line, hit.saturating_sub(LEAD_BYTES));
        let end = char_start(line, start + SHOWN_BYTES);
        let open = if start > 0 { "…" } else { "" };
        let close = if end < line.len() { "…" } else { "" };
        let text = format!("{open}{}{close}", String::from_utf8_lossy(&line[start..end]));
        self.window.text_bytes = self.window.text_bytes.saturating_sub(text.len() + 3);
        self.lines.push(Line { number, role, text: Some(text), clipped_at: is_long.then_some(start as u64 + 1) });
    }
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, hit: &SinkMatch<'_>) -> io::Result<bool> {
        if self.window.skip > 0 {
            self.window.skip -= 1;
        } else if self.window.hits == 0 {
            return Ok(false);
        } else {
            self.window.hits -= 1;
            for (index, line) in hit.lines().enumerate() {
                let role = if index == 0 { Role::Hit } else { Role::RestOfHit };
                self.keep(hit.line_number().unwrap_or(0) + index as u64, role, line);
            }
        }
        Ok(true)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        let role = if *line.kind() == SinkContextKind::Before { Role::Before } else { Role::After };
        let belongs_to_a_kept_hit = if role == Role::Before { self.window.hits > 0 } else { !self.lines.is_empty() };
        if self.window.skip == 0 && belongs_to_a_kept_hit {
            self.keep(line.line_number().unwrap_or(0), role, line.bytes());
        }
        Ok(true)
    }
}
