//! The private repository of a hosted server: its worktree, and checkpoints of that worktree as git packs.
//!
//! A snapshot is the tree of every non-ignored file. The baseline is the snapshot after set-up. A checkpoint is the
//! base commit plus whatever differs from the baseline, which is how set-up's own changes stay out of the diff.

mod create;
mod snapshot;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use git2::{Commit, Oid, Repository, Tree};
use shared_schema::workspace::{Checkpoint, Reply, Request};

use self::snapshot::Worktree;

/// Base64 makes this a third larger, which is still well inside rmcp's limit on a message.
const CHUNK_BYTES: u64 = 4 << 20;
const BASE: &str = "refs/agent/base";
const BASELINE: &str = "refs/agent/baseline";
const PACK_FILE: &str = "checkpoint.out";
/// The ignored paths that existed after set-up.
const SETUP_PATHS_FILE: &str = "setup-paths.json";
/// Caches that tools rebuild and that change no result. Most others carry a `CACHEDIR.TAG`.
const CACHES: [&str; 2] = ["__pycache__/", ".pyc"];

pub struct Checkpoints {
    root: PathBuf,
    state: PathBuf,
    /// Kept open, so that its index spares rereading the files that have not changed.
    worktree: Mutex<Option<Worktree>>,
}

impl Checkpoints {
    pub fn new(root: &Path, state: &Path) -> Self {
        Self { root: root.to_owned(), state: state.to_owned(), worktree: Mutex::default() }
    }

    fn with_worktree<T>(&self, work: impl FnOnce(&mut Worktree) -> Result<T>) -> Result<T> {
        let mut slot = self.worktree.lock().unwrap_or_else(PoisonError::into_inner);
        let worktree = match &mut *slot {
            Some(worktree) => worktree,
            empty => empty.insert(Worktree::open(&self.root, &self.state)?),
        };
        work(worktree)
    }

    pub fn apply(&self, request: Request) -> Result<Reply> {
        create::adopt_packs(&self.state)?;
        match request {
            Request::Create { base, branch, excludes, name, email } => {
                create::create(&self.root, &self.state, &create::Spec { base, branch, excludes, name, email })?;
            }
            Request::EndSetup => self.with_worktree(|worktree| self.end_setup(worktree))?,
            Request::Restore { commit, head } => {
                self.with_worktree(|worktree| restore(worktree, &commit, head.as_deref()))?;
            }
            Request::Strays { remove } => return self.with_worktree(|worktree| self.strays(worktree, remove)),
        }
        Ok(Reply::default())
    }

    fn end_setup(&self, worktree: &mut Worktree) -> Result<()> {
        let left = worktree.unsaved_paths(true)?;
        let mut excludes = File::options().append(true).open(worktree.repo.commondir().join("info/exclude"))?;
        for path in left.iter().filter(|path| !worktree.repo.is_path_ignored(path).unwrap_or(false)) {
            let escape =
                |c: char| if "\\*?[ ".contains(c) { format!("\\{c}") } else { c.to_string().replace('\n', "?") };
            writeln!(excludes, "/{}", path.chars().map(escape).collect::<String>())?;
        }
        std::fs::write(self.state.join(SETUP_PATHS_FILE), serde_json::to_vec(&left)?)?;
        let (baseline, _) = worktree.snapshot()?;
        worktree.repo.reference(BASELINE, baseline, true, "")?;
        Ok(())
    }

    fn strays(&self, worktree: &mut Worktree, remove: bool) -> Result<Reply> {
        let from_setup: Vec<String> = serde_json::from_slice(&std::fs::read(self.state.join(SETUP_PATHS_FILE))?)?;
        worktree.snapshot()?;
        let mut paths = worktree.unsaved_paths(false)?;
        paths.retain(|path| {
            let is_cache =
                CACHES.iter().any(|cache| path.ends_with(cache)) || self.root.join(path).join("CACHEDIR.TAG").exists();
            let is_from_setup =
                from_setup.iter().any(|old| Path::new(old).starts_with(path) || Path::new(path).starts_with(old));
            !is_cache && !is_from_setup
        });
        for path in paths.iter().filter(|_| remove) {
            snapshot::remove(&self.root.join(path.trim_end_matches('/')))
                .with_context(|| format!("cannot remove {path}"))?;
        }
        Ok(Reply { paths })
    }

    /// Saves the worktree, and packs whatever a host that has the commit `since` lacks.
    pub fn take(&self, since: &str) -> Result<Checkpoint> {
        self.with_worktree(|worktree| {
            let (snapshot, left_out) = worktree.snapshot()?;
            let repo = &worktree.repo;
            let (base, since) =
                (repo.find_commit(repo.refname_to_id(BASE)?)?, repo.find_commit(Oid::from_str(since)?)?);
            let tree = carry(repo, repo.refname_to_id(BASELINE)?, snapshot, &base.tree()?)?;
            // Commands may have left HEAD anywhere; only commits on top of the base are worth keeping.
            let head = repo.head().and_then(|head| head.peel_to_commit()).ok();
            let head = head
                .filter(|head| repo.graph_descendant_of(head.id(), base.id()).unwrap_or(false))
                .unwrap_or(base.clone());
            if since.tree_id() == tree.id() && (since.id() == head.id() || since.parent_ids().next() == Some(head.id()))
            {
                return Ok(Checkpoint { commit: since.id().to_string(), pack_bytes: 0, left_out });
            }
            let author = git2::Signature::now("agent-host", "agent-host@localhost")?;
            let commit = repo.commit(None, &author, &author, "Checkpoint\n", &tree, &[&head])?;
            let pack_bytes = self.write_pack(repo, commit, [&base, &since])?;
            Ok(Checkpoint { commit: commit.to_string(), pack_bytes, left_out })
        })
    }

    fn write_pack(&self, repo: &Repository, commit: Oid, known: [&Commit; 2]) -> Result<u64> {
        let mut walk = repo.revwalk()?;
        walk.push(commit)?;
        known.iter().try_for_each(|known| walk.hide(known.id()))?;
        let mut builder = repo.packbuilder()?;
        builder.insert_walk(&mut walk)?;
        let (mut file, mut written) = (File::create(self.state.join(PACK_FILE))?, Ok(()));
        let packed = builder.foreach(|bytes| {
            written = file.write_all(bytes);
            written.is_ok()
        });
        written?;
        packed?;
        Ok(file.stream_position()?)
    }

    pub fn pack_chunk(&self, offset: u64) -> Result<Vec<u8>> {
        let (mut file, mut chunk) = (File::open(self.state.join(PACK_FILE))?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        file.take(CHUNK_BYTES).read_to_end(&mut chunk)?;
        Ok(chunk)
    }
}

fn restore(worktree: &mut Worktree, commit: &str, head: Option<&str>) -> Result<()> {
    let (current, _) = worktree.snapshot()?;
    let repo = &worktree.repo;
    let base = repo.find_commit(repo.refname_to_id(BASE)?)?.tree_id();
    let wanted = repo.find_commit(Oid::from_str(commit)?)?.tree_id();
    let target = carry(repo, base, wanted, &repo.find_tree(repo.refname_to_id(BASELINE)?)?)?.id();
    if let Some(head) = head {
        // Through a handle of its own, which has the index that the model's git uses.
        let repo = Repository::open(repo.path())?;
        repo.reset(&repo.find_object(Oid::from_str(head)?, None)?, git2::ResetType::Mixed, None)?;
    }
    worktree.switch(current, target)
}

/// `onto`, with every path that differs between the trees `from` and `to` taken from `to`.
fn carry<'r>(repo: &'r Repository, from: Oid, to: Oid, onto: &Tree) -> Result<Tree<'r>> {
    if from == onto.id() {
        return Ok(repo.find_tree(to)?);
    }
    let (mut index, mut source) = (git2::Index::new()?, git2::Index::new()?);
    index.read_tree(onto)?;
    source.read_tree(&repo.find_tree(to)?)?;
    for path in snapshot::differing_paths(repo, from, to)? {
        match source.get_path(&path, 0) {
            Some(entry) => index.add(&entry)?,
            None => index.remove_path(&path)?,
        }
    }
    Ok(repo.find_tree(index.write_tree_to(repo)?)?)
}
