//! The one place where results are held to the token cap.
//!
//! A tool returns a [`Report`]. Plain text that is too long is saved and shown in part. An elastic report knows a
//! better way to shrink, and is asked for smaller and smaller renderings until one fits.

use shared_schema::tools::{ReadArgs, ResultMeta, ToolCall};

use crate::folders::Folders;

/// Few texts average more bytes a token than this, so a tool need gather only this many for each token of the cap.
const MOST_BYTES_PER_TOKEN: usize = 8;
/// Below this a rendering would be all notice and no content.
const LEAST_ROOM: usize = 64;

pub struct Report {
    body: Body,
    pub failed: bool,
    pub meta: ResultMeta,
}

enum Body {
    Text(String),
    Elastic(Box<dyn Fn(usize) -> Page>),
}

/// One rendering of an elastic report.
pub struct Page {
    pub text: String,
    /// Whether something was left out. The text then says what, and which call gets it.
    pub cut: bool,
}

#[derive(Default)]
pub struct Fitted {
    pub text: String,
    pub failed: bool,
    pub meta: ResultMeta,
}

impl Report {
    pub fn text(text: impl Into<String>) -> Self {
        Self { body: Body::Text(text.into()), failed: false, meta: ResultMeta::default() }
    }

    pub fn failure(text: String) -> Self {
        Self { failed: true, ..Self::text(text) }
    }

    /// `render` gets a number of bytes and keeps its content, notices aside, to about that many.
    pub fn elastic(render: impl Fn(usize) -> Page + 'static) -> Self {
        Self { body: Body::Elastic(Box::new(render)), failed: false, meta: ResultMeta::default() }
    }
}

/// A call as a notice shows it, ready to be copied.
pub fn call_text(call: &ToolCall) -> String {
    format!("{} {}", call.name(), serde_json::Value::Object(call.arguments()))
}

/// The call that reads the file `path` from the byte `at` of its `text` onwards.
pub fn read_from(path: &str, text: &str, at: usize) -> ReadArgs {
    let before = &text.as_bytes()[..at];
    let line = memchr::memchr_iter(b'\n', before).count() as u64 + 1;
    let column = memchr::memrchr(b'\n', before).map_or(at, |newline| at - newline - 1) as u64 + 1;
    ReadArgs {
        path: path.into(),
        start_line: Some(line),
        column: (column > 1).then_some(column),
        ..ReadArgs::default()
    }
}

/// The start of `text` within `room` bytes, in whole lines unless that would waste most of the room.
pub fn head(text: &str, room: usize) -> &str {
    let start = &text[..text.floor_char_boundary(room)];
    match start.rfind('\n') {
        Some(newline) if start.len() < text.len() && newline >= room / 2 => &start[..=newline],
        _ => start,
    }
}

pub struct Cap {
    tokens: usize,
}

impl Cap {
    pub fn new(tokens: usize) -> Self {
        Self { tokens }
    }

    /// The most bytes that any result shows.
    pub fn most_bytes(&self) -> usize {
        self.tokens * MOST_BYTES_PER_TOKEN
    }

    /// Source code of this many bytes nearly always fits.
    pub fn likely_bytes(&self) -> usize {
        self.tokens * 5 / 2
    }

    /// Text of this many bytes fits, whatever it holds, because a token is at least one byte.
    pub fn sure_bytes(&self) -> usize {
        self.tokens
    }

    pub fn fit(&self, report: Report, folders: &Folders) -> Fitted {
        let page = match report.body {
            Body::Text(text) => self.fit_text(text, folders),
            Body::Elastic(render) => {
                self.shrink(&render).unwrap_or_else(|least| Page { cut: true, ..self.fit_text(least.text, folders) })
            }
        };
        let truncated = page.cut || report.meta.truncated;
        Fitted { text: page.text, failed: report.failed, meta: ResultMeta { truncated, ..report.meta } }
    }

    /// The tokens in `text` if it is over the cap. The tokenizer is slow to load, so short text never meets it.
    fn excess(&self, text: &str) -> Option<usize> {
        (text.len() > self.sure_bytes()).then(|| bpe_openai::o200k_base().count(text)).filter(|&n| n > self.tokens)
    }

    /// The largest rendering that fits, or else the smallest one as the error.
    fn shrink(&self, render: &dyn Fn(usize) -> Page) -> Result<Page, Page> {
        let mut room = self.most_bytes();
        loop {
            let page = render(room);
            let Some(tokens) = self.excess(&page.text) else { return Ok(page) };
            if room <= LEAST_ROOM {
                return Err(page);
            }
            // Aim a little low, so that the second try nearly always fits.
            room = (room.min(page.text.len()) * self.tokens / tokens * 96 / 100).max(LEAST_ROOM);
        }
    }

    fn fit_text(&self, text: String, folders: &Folders) -> Page {
        if text.len() <= self.most_bytes() && self.excess(&text).is_none() {
            return Page { text, cut: false };
        }
        let saved = folders.save_text(&text);
        let render = |room| {
            let shown = head(&text, room);
            let rest = match &saved {
                Ok(path) => call_text(&ToolCall::ReadFile(read_from(path, &text, shown.len()))),
                Err(error) => format!("they could not be saved ({error}); ask for less"),
            };
            let left = text.len() - shown.len();
            Page { text: format!("{}\n[{left} more bytes: {rest}]", shown.trim_end_matches('\n')), cut: true }
        };
        // Only a scratch path of absurd length leaves no rendering that fits.
        self.shrink(&render).unwrap_or_else(|page| Page { text: head(&page.text, self.tokens).into(), cut: true })
    }
}
