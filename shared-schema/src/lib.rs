//! Types that cross a process boundary or reach disk.
//!
//! [`tools`] and [`workspace`] are the wire between host and server. The rest is what a run stores.

pub mod tools;
pub mod workspace;

/// The longest start of `text` that fits `bytes`, with an ellipsis if anything was dropped.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}

/// `1 file`, `2 files`.
pub fn plural(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
