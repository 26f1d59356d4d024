//! `read_file`: a range of lines, a folder's listing, or one definition. Memory does not grow with the file.

use std::io::{self, BufRead, BufReader};

use anyhow::{Result, ensure};
use shared_schema::plural;
use shared_schema::tools::{ReadArgs, ToolCall};

use super::last_outline::LazySymbols;
use super::symbols::{self, Definition};
use super::text::{self, BARE_RETURNS, NOT_UTF8, SNIFF_BYTES};
use super::{CallContext, Toolbox};
use crate::cap::{Page, Report, call_text};
use crate::folders::{OpenFile, Place};

/// When a range does not fit, longer lines are clipped first, so that one minified line cannot crowd out the rest.
const LONG_LINE_BYTES: usize = 1000;
/// Larger files are not read to the end merely to count their lines.
const MAX_COUNTED_BYTES: u64 = 64 << 20;
const MAX_LISTED_ENTRIES: usize = 200_000;

/// A lean excerpt numbers a blank line at most this often.
const LINES_BETWEEN_MARKS: u64 = 20;
const MAX_OVERLOADS: usize = 30;

pub fn run(toolbox: &Toolbox, mut args: ReadArgs, context: &CallContext) -> Result<Report> {
    let place = toolbox.folders.resolve(&args.path)?;
    if let Some(name) = args.symbol.take() {
        ensure!(args.start_line.or(args.end_line).is_none(), "Give either `symbol` or a range of lines, not both.");
        return read_symbol(toolbox, &place, &name, context);
    }
    if place.metadata()?.is_dir() {
        return list_folder(&place);
    }
    let mut excerpt = Excerpt::read(&place, &args, toolbox, String::new())?;
    // Only a text that may well be cut needs the rest of its file.
    if excerpt.lines.iter().map(|line| line.bytes.len() + 3).sum::<usize>() > toolbox.cap.likely_bytes() {
        excerpt.outline = symbols::source(&place).ok().map(|source| toolbox.last_outline.symbols_of(source));
    }
    Ok(Report::elastic(move |room| excerpt.render(room)))
}

fn read_symbol(toolbox: &Toolbox, place: &Place, name: &str, context: &CallContext) -> Result<Report> {
    let mut found = symbols::definitions(place, name, context)?;
    symbols::keep_primary(&mut found);
    let runs: Vec<&[Definition]> = found.chunk_by(symbols::are_adjacent).collect();
    if !symbols::are_overloads(&found) || runs.len() > MAX_OVERLOADS {
        let candidates = symbols::list(&found);
        return Ok(Report::text(format!("`{name}` has several definitions. Read one by its lines:\n{candidates}")));
    }
    let file = &found[0].file;
    let mut heading = format!("{}{file}\n", symbols::caveat(place, name, &found));
    let mut excerpts = Vec::new();
    for run in runs {
        let start_line = Some(run[0].symbol.first_line as u64);
        let end_line = run.last().map(|last| last.symbol.last_line as u64);
        let range = ReadArgs { start_line, end_line, ..ReadArgs::default() };
        excerpts.push(Excerpt::read(file, &range, toolbox, std::mem::take(&mut heading))?);
    }
    Ok(Report::elastic(move |mut room| {
        let mut whole = Page { text: String::new(), cut: false };
        for excerpt in &excerpts {
            let page = excerpt.render(room.max(LONG_LINE_BYTES / 8));
            room = room.saturating_sub(page.text.len());
            whole.text += &format!("{}\n", page.text);
            whole.cut |= page.cut;
        }
        whole.text.pop();
        whole
    }))
}

fn list_folder(place: &Place) -> Result<Report> {
    let mut names = Vec::new();
    for entry in place.entries()?.flatten() {
        ensure!(
            names.len() < MAX_LISTED_ENTRIES,
            "`{place}` has over {MAX_LISTED_ENTRIES} entries. Use ripgrep with a `glob`."
        );
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        names.push(format!("{}{}", entry.file_name().to_string_lossy(), if is_folder { "/" } else { "" }));
    }
    names.sort();
    Ok(Report::text(if names.is_empty() { format!("`{place}` is an empty folder.") } else { names.join("\n") }))
}

struct Line {
    /// The start of the line, from the column asked for.
    bytes: Vec<u8>,
    /// The bytes of the line before `bytes`.
    skipped: u64,
    /// The bytes of the line after `bytes`.
    unread: u64,
}

struct Excerpt {
    heading: String,
    path: String,
    first: u64,
    asked_last: Option<u64>,
    lines: Vec<Line>,
    /// The file's last line, where that is known.
    total: Option<u64>,
    /// The file's definitions, to say what a cut leaves out.
    outline: Option<LazySymbols>,
    is_lean: bool,
}

impl Excerpt {
    fn read(place: &Place, args: &ReadArgs, toolbox: &Toolbox, heading: String) -> Result<Self> {
        let most_bytes = toolbox.cap.most_bytes();
        let first = args.start_line.unwrap_or(1).max(1);
        let last = args.end_line.unwrap_or(u64::MAX);
        ensure!(first <= last, "end_line {last} is before start_line {first}. Lines count from 1, ends included.");
        let OpenFile { file, size } = place.open()?;
        text::refuse_binary(place, &text::start_of(place, SNIFF_BYTES))?;
        let buffer = (size as usize).clamp(64, 64 << 10);
        let mut reader = BufReader::with_capacity(buffer, text::decoding(file));
        let passed = skip_lines(&mut reader, first - 1)?;

        let mut lines = Vec::new();
        let mut gathered = 0;
        let mut held = 0;
        let mut skip = args.column.unwrap_or(1).max(1) - 1;
        while gathered <= most_bytes && (lines.len() as u64) <= last - first {
            // Once the range is known not to fit, long lines are clipped anyway.
            let keep = if held > most_bytes { LONG_LINE_BYTES } else { most_bytes };
            let Some(line) = next_line(&mut reader, skip, keep)? else { break };
            // `column` applies only to the first line.
            skip = 0;
            held += line.bytes.len();
            text::refuse_binary(place, &line.bytes)?;
            gathered += line.bytes.len().min(LONG_LINE_BYTES) + 3;
            lines.push(line);
        }
        ensure!(
            !lines.is_empty() || first == 1,
            "`{place}` has {}, so there is no line {first}.",
            plural(passed, "line")
        );
        let read = passed + lines.len() as u64;
        let countable = size <= MAX_COUNTED_BYTES || reader.fill_buf()?.is_empty();
        let total = countable.then(|| skip_lines(&mut reader, u64::MAX)).transpose()?.map(|rest| read + rest);
        Ok(Self {
            heading,
            path: place.to_string(),
            first,
            asked_last: args.end_line,
            lines,
            total,
            outline: None,
            is_lean: toolbox.is_lean,
        })
    }

    fn render(&self, room: usize) -> Page {
        let whole: usize = self.lines.iter().map(|line| line.bytes.len() + 6).sum();
        let mut text = self.heading.clone();
        let mut cut = false;
        let mut next = self.first;
        let mut not_utf8 = false;
        let mut bare_returns = false;
        let mut last_mark = self.first;
        if self.is_lean && self.first > 1 {
            text += &format!("[From line {}]\n", self.first);
        }
        for line in &self.lines {
            let is_first = next == self.first;
            let alone = self.lines.len() == 1 || line.skipped > 0;
            let width = if whole <= room || alone { room } else { LONG_LINE_BYTES.min(room) };
            let shown = &line.bytes[..text::char_start(&line.bytes, width)];
            if !is_first && text.len() + shown.len() > room {
                break;
            }
            let decoded = String::from_utf8_lossy(shown);
            not_utf8 |= matches!(decoded, std::borrow::Cow::Owned(_));
            bare_returns |= shown.contains(&b'\r');
            if !self.is_lean {
                text += &format!("{next}\t");
            } else if line.bytes.is_empty() && next >= last_mark + LINES_BETWEEN_MARKS {
                text += &format!("[L{next}]");
                last_mark = next;
            }
            text += &decoded;
            let left = (line.bytes.len() - shown.len()) as u64 + line.unread;
            if left > 0 {
                let column = Some(line.skipped + shown.len() as u64 + 1);
                text += &format!(" [{left} more bytes in this line: {}]", self.call(next, Some(next), column));
                cut = true;
            }
            text.push('\n');
            next += 1;
        }
        let last = self.total.into_iter().chain(self.asked_last).min();
        if last.is_none_or(|last| next <= last) {
            let of = self.total.map_or(String::new(), |total| format!(" of {total}"));
            let rest = self.call(next, self.asked_last, None);
            if let Some(outline) = &self.outline {
                text += &symbols::names_between(outline, next..=last.unwrap_or(u64::MAX), room / 16);
            }
            text += &format!("[Lines {}-{}{of} shown. The rest: {rest}]\n", self.first, next - 1);
            cut = true;
        }
        if self.lines.is_empty() {
            text += "[The file is empty.]\n";
        }
        if not_utf8 {
            text += &format!("[The file {NOT_UTF8}; \u{fffd} stands for its other bytes.]\n");
        }
        if bare_returns {
            text += &format!("[The file {BARE_RETURNS}.]\n");
        }
        text.pop();
        Page { text, cut }
    }

    fn call(&self, start: u64, end_line: Option<u64>, column: Option<u64>) -> String {
        let args = ReadArgs { path: self.path.clone(), start_line: Some(start), end_line, column, symbol: None };
        call_text(&ToolCall::ReadFile(args))
    }
}

/// Skips up to `count` lines, and returns how many it skipped.
fn skip_lines(reader: &mut impl BufRead, count: u64) -> io::Result<u64> {
    let mut passed = 0;
    let mut in_line = false;
    loop {
        let buffer = reader.fill_buf()?;
        if buffer.is_empty() || passed == count {
            return Ok(passed + u64::from(in_line));
        }
        let here = (memchr::memchr_iter(b'\n', buffer).count() as u64).min(count - passed);
        passed += here;
        let last_wanted = (passed == count).then(|| memchr::memchr_iter(b'\n', buffer).nth(here as usize - 1));
        let used = last_wanted.flatten().map_or(buffer.len(), |newline| newline + 1);
        in_line = buffer[used - 1] != b'\n';
        reader.consume(used);
    }
}

/// The next line, of which at most `keep` bytes from the byte `skip` on are held.
fn next_line(reader: &mut impl BufRead, skip: u64, keep: usize) -> io::Result<Option<Line>> {
    let mut bytes = Vec::new();
    let mut length = 0u64;
    let mut last_byte = 0;
    loop {
        let buffer = reader.fill_buf()?;
        if buffer.is_empty() && length == 0 {
            return Ok(None);
        }
        let newline = memchr::memchr(b'\n', buffer);
        let piece = &buffer[..newline.unwrap_or(buffer.len())];
        let wanted = &piece[skip.saturating_sub(length).min(piece.len() as u64) as usize..];
        // A few bytes more than can be shown, so that the cut is made where a character is seen to start.
        bytes.extend(&wanted[..wanted.len().min(keep + 4 - bytes.len())]);
        length += piece.len() as u64;
        last_byte = piece.last().copied().unwrap_or(last_byte);
        let used = piece.len() + usize::from(newline.is_some());
        let at_end = buffer.is_empty();
        reader.consume(used);
        if newline.is_some() || at_end {
            let after_skip = (length - u64::from(newline.is_some() && last_byte == b'\r')).saturating_sub(skip);
            bytes.truncate(after_skip as usize);
            let unread = after_skip - bytes.len() as u64;
            // A column may fall inside a character.
            let torn = bytes.iter().take(3).take_while(|&&byte| skip > 0 && byte & 0xC0 == 0x80).count();
            bytes.drain(..torn);
            return Ok(Some(Line { bytes, skipped: skip + torn as u64, unread }));
        }
    }
}
