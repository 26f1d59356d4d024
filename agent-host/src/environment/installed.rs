//! Finds what set-up has put outside the worktree.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::anyhow;

use super::{Change, Instance, Result};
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
    /// To be called before a rebuild, so that [`Self::installed_from_deleted`] can tell what that wrote.
    pub async fn mark_rebuild(&self, change: &Change, events: &dyn Emit) -> Result<()> {
        if change.deleted_but_read(self.setup_report()).is_empty() {
            return Ok(());
        }
        let result = self.shell(&format!("touch {}", mark()), "", events).await?;
        if result.succeeded() { Ok(()) } else { Err(anyhow!("cannot write in the clean room: {}", result.text).into()) }
    }

    /// A file outside the worktree that is named after a deleted source, as `a`, `a.pyc` and `liba.so` are after `a.c`.
    pub async fn installed_from_deleted(&self, change: &Change, events: &dyn Emit) -> Result<Option<String>> {
        let deleted = stems(change.deleted_but_read(self.setup_report()));
        if deleted.is_empty() {
            return Ok(None);
        }
        let added = stems(change.added.iter().map(String::as_str));
        let products_of = |stem: &String| {
            let names = any_name(&[stem, &format!("{stem}.*"), &format!("lib{stem}.*")]);
            // What the rebuild made of a moved file has the same name, and is sound.
            let age = if added.contains(stem) { format!("! -newer {}", mark()) } else { String::new() };
            format!(r"\( {names} \) {age}")
        };
        let products = deleted.iter().map(products_of).collect::<Vec<_>>().join(" -o ");
        let managed = any_name(&MANAGED_FOLDERS);
        // `.git` was written before set-up began, so an older file came with the machine.
        let search = format!(
            r#"find "$HOME" "${TOOLS_VARIABLE}" /tmp /usr/local /opt \( -path "$PWD" -o {managed} \) -prune -o \
               ! -type d \( {products} \) -newer .git -print 2>/dev/null | sed 's/^/{FOUND}/; q'"#
        );
        let result = self.shell(&search, "", events).await?;
        Ok(result.text.lines().find_map(|line| line.strip_prefix(FOUND)).map(String::from))
    }
}

/// As a word for the sandbox's shell.
fn mark() -> String {
    format!(r#""${TOOLS_VARIABLE}-rebuild-began""#)
}

/// As patterns for `find`.
fn stems<'a>(paths: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
    let stems = paths.into_iter().filter_map(|path| Path::new(path).file_stem()?.to_str());
    stems.map(|stem| stem.replace(['*', '[', '\\'], "?")).collect()
}

fn any_name(names: &[&str]) -> String {
    names.iter().map(|name| format!("-name {}", quote(name))).collect::<Vec<_>>().join(" -o ")
}
