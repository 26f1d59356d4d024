//! Saves the local sandbox's files, and starts from saved ones: as overlays where those work, else by copying.
//!
//! Hard links would be quicker than copies, but would let one sandbox write into another.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use shared_schema::hosted::UPLOADS_FOLDER;

use crate::platform;
use crate::sandbox::folder::Folder;

pub const HOME: &str = "/home/agent";
pub const STATE: &str = "/agent/state";
/// Each folder that commands can write in, and its place in the sandbox. In an overlay, it is the upper folder.
pub const PARTS: [(&str, &str); 4] = [("work", "/workspace"), ("home", HOME), ("tmp", "/tmp"), ("state", STATE)];
const UPPER: &str = "/agent/upper";

/// The saved folders that a sandbox's own lie on, lowest first.
#[derive(Default)]
pub struct Layers(Vec<PathBuf>);

/// Overlays need bubblewrap 0.11, and fail on some file systems, such as a container's own overlay.
pub fn can_overlay(bwrap: &Path) -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    let try_mount = || {
        let folder = Folder::new()?;
        let mut command = Command::new(bwrap);
        command
            .args(["--unshare-user", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--overlay-src"])
            .arg(folder.make("lower")?);
        folder.make("lower/old")?;
        let upper = folder.make("upper")?;
        command.arg("--overlay").arg(&upper).arg(folder.make("work")?).arg(folder.make("merged")?);
        // Replacing a folder takes extended attributes, without which the mount itself still succeeds.
        command.arg("--chdir").arg(folder.path.join("merged")).args(["sh", "-c", "rmdir old && mkdir old && echo"]);
        let mut trial = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let has_worked = trial.stdout.take().is_some_and(|mut output| output.read_exact(&mut [0]).is_ok());
        // Its own exit would wait until the whole disk is synced.
        trial.kill().and_then(|()| trial.wait())?;
        anyhow::Ok(has_worked)
    };
    *ANSWER.get_or_init(|| try_mount().unwrap_or(false))
}

pub async fn copy(from: &Path, to: &Path) -> Result<()> {
    platform::copy_trees(&PARTS.map(|(name, _)| from.join(name)), to).await.context("cannot copy the sandbox")
}

/// For a cache, whose loss costs only time. A link in its place is left alone.
pub fn move_folder(from: &Path, to: &Path) {
    if from.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        let _ = std::fs::rename(from, to);
    }
}

impl Layers {
    /// Gives `folder` empty parts, to lie on `layers`.
    pub fn under(folder: &Folder, layers: Vec<PathBuf>) -> Result<Self> {
        for (name, _) in PARTS {
            folder.make(name)?;
            folder.make(&format!("overlay/{name}"))?;
        }
        folder.make(UPLOADS_FOLDER)?;
        Ok(Self(layers))
    }

    /// Moves the parts of `folder` into `target`, which becomes the top layer.
    pub fn push(&mut self, folder: &Folder, target: &Path) -> Result<()> {
        for (name, _) in PARTS {
            std::fs::rename(folder.path.join(name), target.join(name)).context("cannot move the sandbox's files")?;
        }
        *self = Self::under(folder, [&self.0[..], &[target.to_owned()]].concat())?;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn uploads(&self, folder: &Folder) -> PathBuf {
        folder.path.join(if self.is_empty() { "state" } else { UPLOADS_FOLDER })
    }

    pub fn mount(&self, folder: &Folder, bwrap: &mut tokio::process::Command) {
        for (name, inside) in PARTS {
            let own = folder.path.join(name);
            if self.is_empty() {
                bwrap.arg("--bind").arg(own).arg(inside);
                continue;
            }
            for layer in &self.0 {
                bwrap.arg("--overlay-src").arg(layer.join(name));
            }
            bwrap.arg("--overlay").arg(own).arg(folder.path.join("overlay").join(name)).arg(inside);
        }
        if !self.is_empty() {
            bwrap.arg("--bind").arg(self.uploads(folder)).arg(Path::new(STATE).with_file_name(UPLOADS_FOLDER));
            bwrap.arg("--ro-bind").arg(folder.path.join("work")).arg(UPPER);
        }
    }

    pub fn server_arguments(&self) -> Vec<String> {
        Vec::from_iter((!self.is_empty()).then(|| format!("--upper={UPPER}/repo")))
    }
}
