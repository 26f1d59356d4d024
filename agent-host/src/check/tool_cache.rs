//! What a check's tools wrote in `~/.cache`, kept so that the proof need not compile and lint all of it again.
//!
//! No check ever starts from one, so it has no part in a pass.

use std::path::PathBuf;

use anyhow::Result;
use shared_schema::CommitId;

use crate::sandbox::folder::Folder;

pub struct ToolCache {
    folder: Folder,
    /// The commit that it was made from.
    pub commit: CommitId,
}

impl ToolCache {
    pub fn new(commit: &CommitId) -> Result<Self> {
        Ok(Self { folder: Folder::new()?, commit: commit.clone() })
    }

    pub fn place(&self) -> PathBuf {
        self.folder.path.join("cache")
    }
}
