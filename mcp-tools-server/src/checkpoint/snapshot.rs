//! Reads the worktree into a tree, and writes a tree back, through an index that no command uses.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use git2::build::CheckoutBuilder;
use git2::{Delta, DiffOptions, Index, Oid, Repository};

pub const ADMIN_FOLDER: &str = "repo.git/worktrees/task";
pub const INDEX_FILE: &str = "checkpoint.index";
/// GitHub refuses a push that holds a larger file.
const MAX_FILE_BYTES: u64 = 100 << 20;

pub struct Worktree {
    pub repo: Repository,
    root: PathBuf,
}

impl Worktree {
    pub fn open(root: &Path, state: &Path) -> Result<Self> {
        // Opened from the private side, so that a command which deletes `.git` in the worktree loses nothing.
        let repo = Repository::open(state.join(ADMIN_FOLDER)).context("the sandbox's repository is damaged")?;
        repo.set_index(&mut Index::open(&state.join(INDEX_FILE))?)?;
        Ok(Self { repo, root: root.to_owned() })
    }

    fn changes(&self, options: &mut DiffOptions) -> Result<Vec<(Delta, PathBuf)>> {
        options.include_typechange(true).ignore_submodules(true);
        let diff = self.repo.diff_index_to_workdir(Some(&self.repo.index()?), Some(options))?;
        Ok(diff.deltas().filter_map(|delta| Some((delta.status(), delta.new_file().path()?.to_owned()))).collect())
    }

    /// Ignored paths, and with `untracked` the new ones too. A folder stands for all that it holds.
    pub fn unsaved_paths(&self, untracked: bool) -> Result<Vec<String>> {
        let mut options = DiffOptions::new();
        options.include_ignored(true).include_untracked(untracked).enable_fast_untracked_dirs(untracked);
        let changes = self.changes(&mut options)?.into_iter();
        let unsaved = changes.filter(|(status, _)| matches!(status, Delta::Ignored | Delta::Untracked));
        let has_content = |path: &PathBuf| {
            std::fs::read_dir(self.root.join(path)).map_or(true, |mut entries| entries.next().is_some())
        };
        Ok(unsaved.map(|(_, path)| path).filter(has_content).map(|path| path.to_string_lossy().into_owned()).collect())
    }

    /// The tree of every non-ignored file, and the files that could not be put in it.
    pub fn snapshot(&mut self) -> Result<(Oid, Vec<String>)> {
        let mut options = DiffOptions::new();
        // Updating the index spares reading again a file that was touched but not changed.
        options.include_untracked(true).recurse_untracked_dirs(true).include_unreadable(true).update_index(true);
        let (changes, mut index, mut left_out) = (self.changes(&mut options)?, self.repo.index()?, Vec::new());
        for (status, path) in &changes {
            if *status == Delta::Deleted {
                index.remove_path(path)?;
                continue;
            }
            // A folder comes whole when it is a repository of its own. Its files are saved like any others.
            let mut walk = ignore::WalkBuilder::new(self.root.join(path));
            walk.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
            let files: Vec<PathBuf> = if self.root.join(path).symlink_metadata().is_ok_and(|file| file.is_dir()) {
                let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
                let files = files.filter_map(|entry| Some(entry.path().strip_prefix(&self.root).ok()?.to_owned()));
                files.filter(|file| !self.repo.is_path_ignored(file).unwrap_or(false)).collect()
            } else {
                vec![path.clone()]
            };
            for file in files {
                if let Err(reason) = self.add(&mut index, &file) {
                    left_out.push(format!("{} ({reason})", file.display()));
                }
            }
        }
        let tree = index.write_tree()?;
        if !changes.is_empty() {
            index.write()?;
        }
        Ok((tree, left_out))
    }

    fn add(&self, index: &mut Index, path: &Path) -> Result<()> {
        let file = self.root.join(path).symlink_metadata()?;
        ensure!(file.is_file() || file.is_symlink(), "not a regular file");
        ensure!(file.len() <= MAX_FILE_BYTES, "over {} MiB", MAX_FILE_BYTES >> 20);
        index.add_path(path).map_err(|error| anyhow::anyhow!("{}", error.message()))
    }

    /// Changes the files from those of the snapshot `current` to those of `target`.
    pub fn switch(&mut self, current: Oid, target: Oid) -> Result<()> {
        let (paths, target) = (differing_paths(&self.repo, current, target)?, self.repo.find_tree(target)?);
        if paths.is_empty() {
            return Ok(());
        }
        let mut checkout = CheckoutBuilder::new();
        checkout.force().disable_pathspec_match(true).update_index(false).refresh(false);
        let mut index = self.repo.index()?;
        for path in &paths {
            remove(&self.root.join(path))?;
            index.remove_path(path)?;
            // A folder that is left empty could still be imported as a package.
            let mut folders = path.ancestors().skip(1).take_while(|folder| !folder.as_os_str().is_empty());
            let _ = folders.try_for_each(|folder| std::fs::remove_dir(self.root.join(folder)));
            checkout.path(path);
        }
        self.repo.checkout_tree(target.as_object(), Some(&mut checkout))?;
        // Added by name, since a file that was saved before it became ignored would not be found again.
        for path in paths
            .iter()
            .filter(|path| target.get_path(path).is_ok_and(|entry| entry.kind() == Some(git2::ObjectType::Blob)))
        {
            index.add_path(path)?;
        }
        Ok(index.write()?)
    }
}

pub fn differing_paths(repo: &Repository, from: Oid, to: Oid) -> Result<Vec<PathBuf>> {
    let diff = repo.diff_tree_to_tree(Some(&repo.find_tree(from)?), Some(&repo.find_tree(to)?), None)?;
    Ok(diff.deltas().filter_map(|delta| Some(delta.new_file().path()?.to_owned())).collect())
}

/// Removes a file, link or folder, if there is one.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(file) if file.is_dir() => std::fs::remove_dir_all(path),
        Ok(_) => std::fs::remove_file(path),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error),
    }
}
