//! What set-up left in the worktree. It stays out of every checkpoint, and the model's changes to it can be found.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use shared_schema::workspace::VENV_VARIABLE;

use super::snapshot::{Worktree, files_under};

const LIST_FILE: &str = "setup-paths.json";
/// A folder with more files is a dependency tree, and is excluded whole. In a smaller one, new files are saved.
const MAX_LISTED_FILES: usize = 200;
/// Caches that tools rebuild and that change no result. Most others carry a `CACHEDIR.TAG`.
const CACHES: [&str; 4] = ["__pycache__", ".cache", ".vite", ".vite-temp"];

pub struct Leftovers {
    /// Relative to the root. A folder stands for all that it holds.
    paths: Vec<PathBuf>,
    /// When set-up ended.
    time: (i64, i64),
}

fn change_time(file: &fs::Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

pub fn is_cache(path: &Path) -> bool {
    CACHES.iter().any(|name| path.ends_with(name))
        || path.extension().is_some_and(|extension| extension == "pyc")
        || path.join("CACHEDIR.TAG").exists()
}

impl Leftovers {
    /// Notes every path that git does not track, and makes git ignore it.
    pub fn record(worktree: &Worktree, root: &Path, state: &Path) -> Result<()> {
        let mut excludes = File::options().append(true).open(worktree.repo.commondir().join("info/exclude"))?;
        let mut paths = Vec::new();
        for path in worktree.unsaved_paths(true)? {
            if worktree.is_ignored(&path) {
                paths.push(path);
                continue;
            }
            let mut files: Vec<PathBuf> = files_under(root, &path).take(MAX_LISTED_FILES + 1).collect();
            if files.len() > MAX_LISTED_FILES {
                files = vec![path.clone()];
            }
            for file in &files {
                let escape =
                    |c: char| if "\\*?[ ".contains(c) { format!("\\{c}") } else { c.to_string().replace('\n', "?") };
                writeln!(excludes, "/{}", file.to_string_lossy().chars().map(escape).collect::<String>())?;
            }
            paths.extend(if files.is_empty() { vec![path] } else { files });
        }
        let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        Ok(fs::write(state.join(LIST_FILE), serde_json::to_vec(&names)?)?)
    }

    pub fn read(state: &Path) -> Result<Self> {
        let file = state.join(LIST_FILE);
        Ok(Self { paths: serde_json::from_slice(&fs::read(&file)?)?, time: change_time(&file.metadata()?) })
    }

    /// Whether `path` is a leftover, lies in one, or holds one.
    pub fn touch(&self, path: &Path) -> bool {
        self.paths.iter().any(|left| left.starts_with(path) || path.starts_with(left))
    }

    /// One file that has changed since set-up, for each leftover and for the Python environment.
    pub fn altered(&self, root: &Path) -> Vec<PathBuf> {
        let first_change = |folder: PathBuf| {
            let mut walk = ignore::WalkBuilder::new(folder);
            let mut files =
                walk.standard_filters(false).filter_entry(|entry| !is_cache(entry.path())).build().flatten();
            let is_changed = |entry: &ignore::DirEntry| {
                entry.metadata().is_ok_and(|file| !file.is_dir() && change_time(&file) > self.time)
            };
            files.find(is_changed).map(ignore::DirEntry::into_path)
        };
        let installed = self.paths.iter().map(|path| root.join(path)).filter(|path| !is_cache(path));
        installed.chain(std::env::var_os(VENV_VARIABLE).map(PathBuf::from)).filter_map(first_change).collect()
    }
}
