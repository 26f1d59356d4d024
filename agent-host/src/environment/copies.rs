//! Fresh copies of the snapshot beside the model's sandbox, and what passes between the two.

use anyhow::Context;
use shared_schema::CommitId;
use shared_schema::event::Kind;
use shared_schema::hosted::Request;

use super::{Environment, Error, Instance, Result};
use crate::events::Emit;
use crate::sandbox::Handover;
use crate::stop::Flow;
use crate::text::listed;

/// Passes on only progress and refused hosts. A copy's set-up would repeat the steps and warnings of the first.
struct ProgressOnly<'a>(&'a dyn Emit);

impl Emit for ProgressOnly<'_> {
    fn emit(&self, kind: Kind) -> u64 {
        if kind.is_transient() || matches!(kind, Kind::NetworkRefused { .. }) { self.0.emit(kind) } else { 0 }
    }
}

impl Environment {
    /// Saves the files as they are now. Where a copy could reach the model's processes, those are ended first.
    pub async fn prepare_for_copies(&self) -> Flow {
        if self.recipe.spec.has_network() {
            self.end_processes().await?;
        }
        if self.may_have_unsaved.get() {
            self.save().await?;
        }
        Ok(())
    }

    /// Runs `work` in a private copy of the snapshot, which is removed afterwards. A copy that is lost gets one more try.
    pub async fn in_fresh_copy<T>(
        &self,
        tool_cache: Option<&Handover>,
        work: impl AsyncFn(&mut Instance, &dyn Emit) -> Result<T>,
    ) -> Flow<Result<T>> {
        match self.try_in_fresh_copy(tool_cache, &work).await? {
            Err(Error::Lost(_)) => self.try_in_fresh_copy(None, &work).await,
            result => Ok(result),
        }
    }

    async fn try_in_fresh_copy<T>(
        &self,
        tool_cache: Option<&Handover>,
        work: &impl AsyncFn(&mut Instance, &dyn Emit) -> Result<T>,
    ) -> Flow<Result<T>> {
        let snapshot = &self.isolated().context("a run in place has no snapshot")?.snapshot;
        let events = ProgressOnly(&*self.journal);
        let mut recipe = self.recipe.clone();
        // A cloud finds a half-made sandbox by this label to delete it, and must not find the model's.
        recipe.spec.run_id += "-check";
        recipe.spec.tool_cache = tool_cache.cloned();
        let mut copy = Instance::new(&recipe)?;
        let working = async {
            snapshot.copy_into(&mut copy, &events).await?;
            work(&mut copy, &events).await
        };
        let result = self.journal.stop.race(working).await;
        self.journal.stop.race_with_grace(copy.close(&*self.journal)).await?;
        result
    }

    /// Makes `commit`, which was made outside the model's sandbox, the work so far.
    pub async fn adopt(&self, commit: &CommitId) -> Flow {
        let isolated = self.isolated().context("a run in place has no checkpoints")?;
        let left_out = self.journal.state().left_out.clone();
        isolated.record(commit.clone(), left_out, &self.journal).await?;
        let switching = async {
            let mut instance = self.instance.write().await;
            instance.upload_commit(commit).await?;
            instance.switch_to(commit).await
        };
        if self.journal.stop.race(switching).await?.is_err() {
            // The old files must not come back with the next checkpoint.
            self.journal.stop.race(self.replace()).await??;
        }
        Ok(())
    }

    /// Lines that tell the model what its sandbox has and a fresh copy lacks.
    pub async fn account_of_undelivered(&self) -> String {
        let paths = async |request| {
            let answer = self.journal.stop.race(async { self.instance().await.request(&request).await }).await;
            answer.ok().and_then(Result::ok).unwrap_or_default().paths
        };
        let left_out = self.journal.state().left_out.clone();
        let lists = [
            (
                "Ignored paths are not delivered, so these count as removed before the check",
                paths(Request::Strays).await,
            ),
            (
                "Changes to what set-up installed are not delivered, and the check does not see them",
                paths(Request::AlteredSetup).await,
            ),
            ("These cannot be delivered, and the check does not see them", left_out),
        ];
        let lines = lists.iter().filter(|(_, paths)| !paths.is_empty());
        let mut account = String::new();
        account.extend(lines.map(|(what, paths)| format!("\n{what}: {}", listed(paths))));
        if !self.has_services.get() {
            account += "\nYour background jobs were ended for the check.";
        }
        account
    }
}
