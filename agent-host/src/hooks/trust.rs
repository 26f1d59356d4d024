//! A repository's hooks, which run only with the user's consent.

use std::path::Path;

use anyhow::{Context, Result};

use super::config::Loaded;
use crate::text::{digest, read_file};
use crate::trust::{Record, is_script, named_files};

const SETTINGS_FILES: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

/// The hooks that a checkout offers.
pub struct Offer {
    pub hooks: Loaded,
    pub record: Record,
}

impl Offer {
    pub fn read(project: &Path) -> Result<Self> {
        let mut hooks = Loaded::default();
        let mut content = String::new();
        for path in SETTINGS_FILES.map(|name| project.join(name)).iter().filter(|path| path.is_file()) {
            hooks.add(path, &read_file(path)?, project)?;
        }
        // A script that a command names is as much the hook as the command is.
        for script in &hooks.scripts {
            content += &format!("{} {}\0", script.event, script.command_line());
            for file in named_files(project, &script.command_line()).into_iter().filter(|file| is_script(file)) {
                content +=
                    &digest(std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?, 64);
            }
        }
        Ok(Self { hooks, record: record(project, &content)? })
    }
}

pub fn record(project: &Path, content: &str) -> Result<Record> {
    Record::new("trusted", project, content)
}
