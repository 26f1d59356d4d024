//! The user's consent to something of a repository's that runs on their machine.
//!
//! It is kept outside the repository, and tied to the content that they saw.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::text::{digest, read_file};

/// The version of the record's format, and of what its digest covers.
const VERSION: &str = "1";
const SCRIPT_KINDS: [&str; 26] = [
    "sh", "bash", "zsh", "fish", "ps1", "py", "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "rb", "pl", "php",
    "lua", "jq", "awk", "jar", "java", "kts", "go", "exs", "R",
];
/// The ways in which a command names the project's folder.
const PROJECT_NAMES: [&str; 4] = ["${CLAUDE_PROJECT_DIR}", "$CLAUDE_PROJECT_DIR", "${PWD}", "$PWD"];

pub struct Record {
    file: PathBuf,
    line: String,
}

impl Record {
    /// `folder` in the user's settings holds the records of one kind.
    pub fn new(folder: &str, project: &Path, content: &str) -> Result<Self> {
        let file = crate::files::config_folder()?.join(folder).join(digest(project.as_os_str().as_encoded_bytes(), 32));
        Ok(Self { file, line: format!("{VERSION} {}\n", digest(content, 64)) })
    }

    pub fn is_granted(&self) -> bool {
        read_file(&self.file).is_ok_and(|line| line == self.line)
    }

    /// For this content or an earlier one.
    pub fn was_granted(&self) -> bool {
        self.file.exists()
    }

    pub fn grant(&self) -> Result<()> {
        let written =
            std::fs::create_dir_all(self.file.with_file_name("")).and_then(|()| std::fs::write(&self.file, &self.line));
        written.with_context(|| format!("cannot write {}", self.file.display()))
    }

    pub fn revoke(&self) -> Result<()> {
        if self.was_granted() { Ok(std::fs::remove_file(&self.file)?) } else { Ok(()) }
    }
}

/// The project's files that `command` names: as a whole, as a word, or inside a quoted script or an option.
pub fn named_files(project: &Path, command: &str) -> Vec<PathBuf> {
    let command = PROJECT_NAMES.iter().fold(command.to_owned(), |command, name| command.replace(name, "."));
    let words = shlex::split(&command).unwrap_or_default();
    let is_break = |c: char| c.is_whitespace() || ";|&()<>=`'\"".contains(c);
    let names = words.iter().chain([&command]).flat_map(|word| [word.as_str()].into_iter().chain(word.split(is_break)));
    let mut files = Vec::new();
    for file in names.map(|name| project.join(name)) {
        if file.starts_with(project) && file.is_file() && !files.contains(&file) {
            files.push(file);
        }
    }
    files
}

/// Other files, such as a log that a command writes, may change without new consent.
pub fn is_script(file: &Path) -> bool {
    which::which(file).is_ok() || file.extension().is_none_or(|kind| SCRIPT_KINDS.iter().any(|known| kind == *known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_found_however_a_command_names_it() {
        let project = tempfile::tempdir().unwrap();
        let script = project.path().join("guard.sh");
        std::fs::write(&script, "").unwrap();
        for command in [
            "guard.sh",
            "bash -c \"./guard.sh --strict\"",
            "cat|./guard.sh;",
            "${PWD}/guard.sh",
            "sh \"$CLAUDE_PROJECT_DIR\"/guard.sh",
            "--script=guard.sh",
        ] {
            assert_eq!(named_files(project.path(), command), std::slice::from_ref(&script), "{command}");
        }
    }
}
