//! What the tests share.

pub mod backends;
pub mod forge;
pub mod gitea;
mod providers;
pub mod talk;
pub mod tmux;
mod world;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use scripted_model::*;
pub use serde_json::{Value, json};
pub use world::*;

/// Only a hang takes this long, even on a busy machine.
const PATIENCE: Duration = Duration::from_mins(4);

pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Something that `scripts/test --all` has installed.
pub fn test_tool(path: &str) -> PathBuf {
    std::env::var("AGENT_HOST_TEST_TOOLS").map_or(project_file("target/test-tools"), PathBuf::from).join(path)
}

/// The ids of the processes whose command line holds `marker`.
pub fn processes_with(marker: &str) -> Vec<String> {
    let has_marker = |entry: &std::fs::DirEntry| {
        std::fs::read(entry.path().join("cmdline")).is_ok_and(|line| String::from_utf8_lossy(&line).contains(marker))
    };
    let found = std::fs::read_dir("/proc").unwrap().flatten().filter(has_marker);
    found.map(|entry| entry.file_name().into_string().unwrap()).collect()
}

/// A long time for `sleep` that no other process uses, by which the sleeper can be found.
pub fn unique_seconds() -> String {
    format!("900.{}", uuid::Uuid::new_v4().as_u128() % 1_000_000_000_000)
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .flat_map(
            |entry| if entry.file_type().unwrap().is_dir() { files_under(&entry.path()) } else { vec![entry.path()] },
        )
        .collect()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "`{part}` is in:\n{text}");
}
