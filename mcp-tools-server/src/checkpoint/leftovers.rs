//! What set-up left in the worktree. It stays out of every checkpoint, and the model's changes to it can be found.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use shared_schema::hosted::VENV_VARIABLE;

use super::files::{files_under, remove_with_empty_parents};
use super::snapshot::Worktree;

const LIST_FILE: &str = "setup-paths.json";
const GIVEN_FILE: &str = "given-paths.json";
/// Where package managers keep other people's code, which may not be there to fetch a second time.
const DEPENDENCY_FOLDERS: [&str; 7] = ["node_modules", "vendor", "deps", ".yarn", ".bundle", ".gradle", ".tox"];
/// A folder with more files is a dependency tree, and is excluded whole. In a smaller one, new files are saved.
const MAX_LISTED_FILES: usize = 200;
/// Caches that tools rebuild and that change no result. Most others carry a `CACHEDIR.TAG`.
const CACHES: [&str; 4] = ["__pycache__", ".cache", ".vite", ".vite-temp"];

#[derive(Default, Serialize, Deserialize)]
pub struct Leftovers {
    /// Relative to the root, except for the Python environment. A folder stands for all that it holds.
    paths: Vec<String>,
    /// Those that are single files and that the repository does not ignore, so that the model may mean to change them.
    visible: Vec<String>,
    /// Those that are large folders, which the repository does not ignore and which hold no dependencies.
    visible_folders: Vec<String>,
    /// Those that are submodules, of whose files a checkpoint holds none.
    submodules: Vec<String>,
    /// Tracked files that set-up changed.
    tracked: Vec<String>,
    /// When set-up ended.
    #[serde(skip)]
    time: (i64, i64),
}

fn change_time(file: &fs::Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

pub fn is_cache(path: &Path) -> bool {
    CACHES.iter().any(|name| path.ends_with(name))
        || path.extension().is_some_and(|extension| extension == "pyc")
        // uv and virtualenv put the tag on Python environments, which do change results.
        || (path.join("CACHEDIR.TAG").exists() && !path.join("pyvenv.cfg").exists())
}

fn names(paths: &[PathBuf]) -> impl Iterator<Item = String> {
    paths.iter().map(|path| path.to_string_lossy().into_owned())
}

/// Notes the untracked paths that are there before set-up: an image's, and those of `--copy`.
pub fn note_given(worktree: &Worktree, state: &Path) -> Result<()> {
    Ok(fs::write(
        state.join(GIVEN_FILE),
        serde_json::to_vec(&names(&worktree.unsaved_paths(true)?).collect::<Vec<_>>())?,
    )?)
}

/// A Python environment, a tagged cache such as Cargo's `target`, or a folder with one of the usual names.
fn holds_dependencies(folder: &Path) -> bool {
    DEPENDENCY_FOLDERS.iter().any(|name| folder.ends_with(name))
        || ["pyvenv.cfg", "CACHEDIR.TAG"].iter().any(|sign| folder.join(sign).exists())
}

impl Leftovers {
    /// Notes every path that git does not track, and makes git ignore it.
    pub fn find(worktree: &Worktree, root: &Path) -> Result<Self> {
        let mut excludes = File::options().append(true).open(worktree.repo.commondir().join("info/exclude"))?;
        let mut found = Self::default();
        let (mut paths, visible): (Vec<_>, Vec<_>) =
            worktree.unsaved_paths(true)?.into_iter().partition(|path| worktree.is_ignored(path));
        for path in visible {
            let mut files: Vec<PathBuf> = files_under(root, &path).take(MAX_LISTED_FILES + 1).collect();
            if files.len() > MAX_LISTED_FILES {
                files = vec![path.clone()];
                found.visible_folders.extend(names(&files).filter(|_| !holds_dependencies(&root.join(&path))));
            } else {
                found.visible.extend(names(&files));
            }
            for file in names(&files) {
                let escape =
                    |c: char| if "\\*?[ ".contains(c) { format!("\\{c}") } else { c.to_string().replace('\n', "?") };
                writeln!(excludes, "/{}", file.chars().map(escape).collect::<String>())?;
            }
            paths.extend(if files.is_empty() { vec![path] } else { files });
        }
        paths.extend(std::env::var_os(VENV_VARIABLE).map(PathBuf::from).filter(|venv| venv.exists()));
        let index = worktree.repo.index()?;
        let submodules = index.iter().filter(|entry| entry.mode == u32::from(git2::FileMode::Commit));
        found.submodules.extend(submodules.map(|entry| String::from_utf8_lossy(&entry.path).into_owned()));
        found.paths.extend(names(&paths).chain(found.submodules.clone()));
        Ok(found)
    }

    pub fn save(self, tracked: &[PathBuf], state: &Path) -> Result<()> {
        let whole = Self { tracked: names(tracked).collect(), ..self };
        Ok(fs::write(state.join(LIST_FILE), serde_json::to_vec(&whole)?)?)
    }

    /// In a copy, every file may be newer than the end of set-up.
    pub fn restart_clock(state: &Path) -> Result<()> {
        Ok(File::options().append(true).open(state.join(LIST_FILE))?.set_modified(std::time::SystemTime::now())?)
    }

    pub fn read(state: &Path) -> Result<Self> {
        let file = state.join(LIST_FILE);
        Ok(Self { time: change_time(&file.metadata()?), ..serde_json::from_slice(&fs::read(&file)?)? })
    }

    /// Deletes what set-up made in the worktree, so that a second set-up cannot take it for current.
    pub fn clear_products(&self, root: &Path, state: &Path) -> Result<()> {
        let given: Vec<String> =
            fs::read(state.join(GIVEN_FILE)).map_or(Ok(Vec::new()), |list| serde_json::from_slice(&list))?;
        for path in self.paths.iter().map(Path::new).filter(|path| path.is_relative()) {
            let is_given = given.iter().chain(&self.submodules).any(|given| path.starts_with(given));
            let mut folders = path.ancestors().filter(|folder| !folder.as_os_str().is_empty());
            if !is_given && !folders.any(|folder| holds_dependencies(&root.join(folder))) {
                remove_with_empty_parents(root, path)?;
            }
        }
        Ok(())
    }

    /// Whether `path` is a leftover, lies in one, or holds one.
    pub fn touch(&self, path: &Path) -> bool {
        self.paths.iter().any(|left| Path::new(left).starts_with(path) || path.starts_with(left))
    }

    fn is_changed(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|file| change_time(&file) > self.time)
    }

    /// Changes that look like work, but that no checkpoint holds.
    pub fn edited(&self, root: &Path) -> impl Iterator<Item = String> {
        let edited = self.visible.iter().filter(|path| self.is_changed(&root.join(path)));
        let folders = self.visible_folders.iter().filter(|path| self.first_change(&root.join(path)).is_some());
        let edited =
            edited.chain(folders).map(|path| format!("the changes to {path}, which came from set-up or --copy"));
        let submodules = self.submodules.iter().filter(|path| self.first_change(&root.join(path)).is_some());
        let submodules = submodules.map(|path| format!("the changes in the submodule {path}"));
        edited.chain(submodules).chain(self.tracked.iter().map(|path| format!("set-up's own changes to {path}")))
    }

    /// For each leftover that is gone or has changed since set-up, one path that shows it.
    pub fn altered(&self, root: &Path) -> Vec<PathBuf> {
        let sign = |path: PathBuf| if path.symlink_metadata().is_err() { Some(path) } else { self.first_change(&path) };
        self.paths.iter().map(|path| root.join(path)).filter(|path| !is_cache(path)).filter_map(sign).collect()
    }

    fn first_change(&self, path: &Path) -> Option<PathBuf> {
        let mut walk = ignore::WalkBuilder::new(path);
        let entries = walk.standard_filters(false).filter_entry(|entry| !is_cache(entry.path())).build().flatten();
        // A folder's own time shows a deletion, unless a cache made in it explains the change.
        let has_cache = |folder: &Path| CACHES.iter().any(|name| folder.join(name).exists());
        entries.map(ignore::DirEntry::into_path).find(|path| self.is_changed(path) && !has_cache(path))
    }
}
