//! Finds what set-up has put outside the worktree.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Instance, Result};
use crate::events::Emit;
use crate::sandbox::TOOLS_VARIABLE;
use crate::text::quote;

/// Package managers keep these in order themselves, and they are full of other people's files with common names.
const MANAGED_FOLDERS: [&str; 14] = [
    ".cache",
    ".npm",
    ".m2",
    ".gradle",
    ".rustup",
    ".pyenv",
    ".nvm",
    ".git",
    "registry",
    "pkg",
    "gems",
    "node_modules",
    "site-packages",
    "dist-packages",
];
const FOUND: &str = "found: ";

impl Instance {
    /// A file outside the worktree that is named after one of `sources`, as `a`, `a.pyc` and `liba.so` are after `a.c`.
    pub async fn installed_from(&self, sources: &[&str], events: &dyn Emit) -> Result<Option<String>> {
        let stems: BTreeSet<String> = sources
            .iter()
            .filter_map(|path| Path::new(path).file_stem()?.to_str())
            .map(|stem| stem.replace(['*', '[', '\\'], "?"))
            .collect();
        if stems.is_empty() {
            return Ok(None);
        }
        let any_of = |names: Vec<String>| {
            names.iter().map(|name| format!("-name {}", quote(name))).collect::<Vec<_>>().join(" -o ")
        };
        let products =
            any_of(stems.iter().flat_map(|stem| [stem.clone(), format!("{stem}.*"), format!("lib{stem}.*")]).collect());
        let managed = any_of(MANAGED_FOLDERS.map(String::from).into());
        // `.git` was written before set-up began, so an older file came with the machine.
        let search = format!(
            r#"find "$HOME" "${TOOLS_VARIABLE}" /tmp /usr/local /opt \( -path "$PWD" -o {managed} \) -prune -o \
               ! -type d \( {products} \) -newer .git -print 2>/dev/null | sed 's/^/{FOUND}/; q'"#
        );
        let result = self.shell(&search, "", events).await?;
        Ok(result.text.lines().find_map(|line| line.strip_prefix(FOUND)).map(String::from))
    }
}
