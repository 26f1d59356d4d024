//! Keeps the work when the server or the whole sandbox is lost.

use anyhow::anyhow;
use shared_schema::event::Kind;

use super::Agent;
use super::act::Effects;
use crate::recorder::Emit;
use crate::stop::Flow;
use crate::workspace;

/// Losses with no good turn between them. More mean that something kills the sandbox each time.
const MAX_LOSSES: u32 = 3;

impl Agent {
    /// Brings the turn's changes into the user's repository. Returns what the model has to be told.
    pub(super) async fn save(&mut self, effects: &Effects) -> Flow<Vec<String>> {
        let mut notes = Vec::new();
        if !effects.was_cut_off {
            self.losses = 0;
        } else if self.recorder.stop.check().is_ok() {
            notes.extend(self.recover().await?);
        } else if self.workspace.recipe.source.is_some() {
            // A new server ends the command that was running, which would go on writing under the checkpoint.
            self.workspace.restart().await?;
        }
        if effects.may_have_written {
            loop {
                match self.checkpoint().await {
                    Err(error) if workspace::is_lost(&error) => notes.extend(self.recover().await?),
                    saved => break notes.extend(saved?),
                }
            }
        }
        Ok(notes)
    }

    /// Returns a note on files that are newly left out.
    pub async fn checkpoint(&self) -> anyhow::Result<Option<String>> {
        let Some(source) = &self.workspace.recipe.source else { return Ok(None) };
        let (since, known) = {
            let state = self.recorder.state();
            (state.tip().unwrap_or(&source.base).to_owned(), state.left_out.clone())
        };
        let mut saved = self.workspace.checkpoint(&since).await?;
        saved.left_out.append(&mut saved.parked);
        let is_news = saved.left_out != known && !saved.left_out.is_empty();
        let note = is_news.then(|| {
            format!(
                "Not saved, and not to be delivered as things stand: {}",
                shared_schema::clip(&saved.left_out.join(", "), 2000)
            )
        });
        if saved.commit != since || saved.left_out != known {
            self.recorder.emit(Kind::Checkpointed { commit: saved.commit, left_out: saved.left_out });
        }
        Ok(note.inspect(|note| self.recorder.warn(note)))
    }

    /// Starts the server again, or failing that a whole new sandbox at the last checkpoint.
    pub async fn recover(&mut self) -> Flow<Option<String>> {
        self.losses += 1;
        if self.losses > MAX_LOSSES {
            return Err(anyhow!(
                "the tool server died {} times in a row; a command may be using up the sandbox's memory",
                self.losses
            )
            .into());
        }
        let stop = self.recorder.stop.clone();
        let Err(error) = stop.race(self.workspace.restart()).await? else {
            self.recorder.warn("The tool server died, and was started again.");
            return Ok(None);
        };
        self.recorder.warn(&format!("The sandbox is lost ({error:#}). Making a new one at the last checkpoint."));
        let checkpoint = self.recorder.state().checkpoint.clone();
        stop.race(self.workspace.replace(checkpoint.as_deref(), &self.recorder)).await??;
        Ok(Some("The sandbox was lost and replaced. The files are as they were before this turn, and the scratch folder is empty.".into()))
    }
}
