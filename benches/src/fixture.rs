//! The folder that a server is given to read from.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

pub const SMALL_FILE: &str = "small.py";
/// Far over the token cap, so that reading it gives a result of the cap's size.
pub const LARGE_FILE: &str = "large.py";
const SMALL_BYTES: usize = 700;
const LARGE_BYTES: usize = 64 << 10;

pub fn folder() -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("agent-bench-").tempdir()?;
    for (name, bytes) in [(SMALL_FILE, SMALL_BYTES), (LARGE_FILE, LARGE_BYTES)] {
        std::fs::write(folder.path().join(name), source(bytes))?;
    }
    Ok(folder)
}

/// The command that runs `mcp-tools-server` on `root`.
pub fn server_command(server: &Path, transport: &str, root: &Path, flags: &[&str]) -> Vec<OsString> {
    let words = [server.into(), transport.into(), "--root".into(), root.into()];
    words.into_iter().chain(flags.iter().map(OsString::from)).collect()
}

/// Text that is escaped and tokenized as source code is.
fn source(bytes: usize) -> String {
    let mut text = String::new();
    while text.len() < bytes {
        let n = text.len();
        text += &format!(
            "def total_{n}(orders, rate):\n    \"\"\"Sum the orders that are still open.\"\"\"\n    \
             return sum(order.price * rate for order in orders if order.state != {n})\n\n"
        );
    }
    text.truncate(bytes - 1);
    text + "\n"
}
