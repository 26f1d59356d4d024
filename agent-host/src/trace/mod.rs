//! The record of how a result came about: spans, their export, and the trace bundle. All follow from events alone.

mod atif;
mod bundle;
mod export;
mod spans;

pub use bundle::{DIFF_FILE, write_bundle};
pub use export::{destination, exporter};

use crate::text::digest;

/// Ids follow from the run's id, so that a resumed run and its bundle share one trace.
fn trace_id(run_id: &str) -> String {
    digest(run_id, 32)
}

/// Of the span that the event `seq` opened.
fn span_id(run_id: &str, seq: u64) -> String {
    digest(format!("{run_id}/{seq}"), 16)
}

pub fn traceparent(run_id: &str, seq: u64) -> String {
    format!("00-{}-{}-01", trace_id(run_id), span_id(run_id, seq))
}
