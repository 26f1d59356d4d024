//! Commits on their way between the user's repository and a sandbox's private one.

use std::fs::File;
use std::io::{Seek, Write};

use anyhow::{Context, anyhow};
use shared_schema::CommitId;
use shared_schema::hosted::{Answer, COPIES_FILE, Checkpoint, PACK_URI, Request, TAKE_URI};

use super::recipe::archive_copies;
use super::{Instance, Result, Shipment, Source};
use crate::sandbox::folder::Folder;

/// One turn's changes. A model that writes more has filled the worktree with build output or data.
const MAX_PACK_BYTES: u64 = 1 << 30;
/// How many objects of one checkpoint git may refuse before the run gives up.
const MAX_REFUSALS: u32 = 16;
const NOT_SAVED: &str = "cannot save a checkpoint";

impl Instance {
    pub async fn request(&self, request: &Request) -> Result<Answer> {
        Ok(self.client()?.hosted(request).await?)
    }

    /// Uploads the base commit and the `--copy` files, and checks them out.
    pub(super) async fn seed(&mut self, shipment: &Shipment) -> Result<()> {
        let staging = Folder::new()?;
        let spec = &self.recipe.spec;
        let seed = shipment.seed(self.branch()).await?;
        let mut files = shipment.pack(&seed, None, &staging.path).await?;
        if !spec.settings.copy.is_empty() {
            archive_copies(&spec.checkout, &spec.settings.copy, &staging.path.join(COPIES_FILE))?;
            files.push(staging.path.join(COPIES_FILE));
        }
        for file in files {
            self.upload(&file).await?;
        }
        self.request(&Request::Create(seed)).await.map(drop)
    }

    /// Saves the files into the user's repository. `since` is the newest commit that both sides have.
    pub async fn checkpoint(&self, since: &CommitId) -> Result<Checkpoint> {
        let mut refusals = 0;
        loop {
            let answer = self.client()?.resource(format!("{TAKE_URI}{since}")).await?;
            let checkpoint: Checkpoint = serde_json::from_slice(&answer).context(NOT_SAVED)?;
            if checkpoint.commit == *since {
                return Ok(checkpoint);
            }
            let pack = self.download_pack(checkpoint.pack_bytes).await?;
            let Err(error) = self.source()?.repo.import(pack, &checkpoint.commit).await else { return Ok(checkpoint) };
            // One bad file should cost that file alone, so the server is asked to do without it.
            refusals += 1;
            match refusal_in(&error.to_string()).filter(|_| refusals <= MAX_REFUSALS) {
                Some(refusal) if self.request(&refusal).await.is_ok() => {}
                _ => return Err(error.context(NOT_SAVED).into()),
            }
        }
    }

    async fn download_pack(&self, size: u64) -> Result<File> {
        if size > MAX_PACK_BYTES {
            return Err(
                anyhow!("the changes take {} MiB, over the limit of {} MiB", size >> 20, MAX_PACK_BYTES >> 20).into()
            );
        }
        let mut pack = tempfile::tempfile().context(NOT_SAVED)?;
        let mut offset = 0;
        while offset < size {
            let chunk = self.client()?.resource(format!("{PACK_URI}{offset}")).await?;
            if chunk.is_empty() {
                return Err(anyhow!("{NOT_SAVED}: it ends early").into());
            }
            offset += chunk.len() as u64;
            pack.write_all(&chunk).context(NOT_SAVED)?;
        }
        pack.rewind().context(NOT_SAVED)?;
        Ok(pack)
    }

    /// `commit` has to descend from the base.
    pub(super) async fn upload_commit(&mut self, commit: &CommitId) -> Result<()> {
        let Source { repo, base } = self.source()?.clone();
        if base != *commit {
            let staging = Folder::new()?;
            let known = self.recipe.shipment.as_ref().map(|shipment| shipment.tips()).unwrap_or_default();
            for file in repo.pack_since(commit, &known, &staging.path).await? {
                self.upload(&file).await?;
            }
        }
        Ok(())
    }

    /// Restores a checkpoint as the model left it: the branch on its own last commit, and the rest uncommitted.
    pub async fn bring_in(&mut self, checkpoint: &CommitId) -> Result<()> {
        if self.source()?.base == *checkpoint {
            return Ok(());
        }
        self.upload_commit(checkpoint).await?;
        let head = self.source()?.repo.parent(checkpoint).await;
        self.request(&Request::Restore { commit: checkpoint.clone(), head }).await.map(drop)
    }

    /// Puts the files and the branch on `commit`, as in a fresh clone of it.
    pub async fn check_out(&mut self, commit: &CommitId) -> Result<()> {
        if self.source()?.base == *commit {
            return Ok(());
        }
        self.upload_commit(commit).await?;
        self.request(&Request::Restore { commit: commit.clone(), head: Some(commit.clone()) }).await.map(drop)
    }

    /// In a fresh copy: writes anew each file of the base that `commit` changes, so that it is newer than any build of that commit.
    pub async fn touch_changes_of(&mut self, commit: &CommitId) -> Result<()> {
        self.upload_commit(commit).await?;
        self.switch_to(commit).await?;
        self.switch_to(&self.source()?.base).await
    }

    /// Makes the files equal to those of a commit that the sandbox has.
    pub async fn switch_to(&self, commit: &CommitId) -> Result<()> {
        self.request(&Request::Restore { commit: commit.clone(), head: None }).await.map(drop)
    }

    fn source(&self) -> Result<&Source> {
        Ok(self.recipe.source.as_ref().context("a run in place has no checkpoints")?)
    }
}

/// From git's complaint, such as `error: object 1a2b…: gitmodulesName: disallowed submodule name`.
fn refusal_in(complaint: &str) -> Option<Request> {
    let (object, reason) = complaint.split_once("error: object ")?.1.lines().next()?.split_once(": ")?;
    Some(Request::Refuse { object: object.into(), reason: reason.into() })
}
