//! The clean room: a fresh copy of the snapshot that the model never touched, with one commit's files in it.

use std::cell::Cell;
use std::path::Path;

use shared_schema::CommitId;
use shared_schema::event::ToolResult;
use shared_schema::hosted::Request;

use super::is_test;
use super::tool_cache::ToolCache;
use crate::environment::{self, Change, Environment, Instance, Need, Rebuild, Source};
use crate::events::Emit;
use crate::sandbox::Handover;
use crate::stop::Flow;
use crate::text::{last_lines, listed};

/// One run of a command on a commit.
pub struct Trial {
    pub result: ToolResult,
    /// Why the result may not be what a fresh clone would give.
    pub doubt: Option<String>,
    /// The files as a command that succeeded left them.
    pub files_after: Option<CommitId>,
    /// Left by a pass for which set-up did not run again. A second set-up may have put its products there.
    pub tool_cache: Option<ToolCache>,
    pub rebuild: RebuildOutcome,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RebuildOutcome {
    Needless,
    Sound,
    Failed,
    /// It exited 0, but passed over a changed file.
    Incomplete,
}

/// What becomes of set-up's products when they may be stale.
#[derive(Clone, Copy, PartialEq)]
enum Products {
    MakeAnew,
    /// For a set-up that cannot be repeated. Without its products, even a sound change would fail.
    Keep,
}

pub struct CleanRoom<'a> {
    pub environment: &'a Environment,
    pub source: &'a Source,
    pub command: &'a str,
    /// The folder that the command runs in.
    pub scope: String,
    /// Whether set-up can run again offline. Looked into once, when a rebuild fails.
    pub is_setup_repeatable: &'a Cell<Option<bool>>,
    /// The next run starts with it.
    pub tool_cache: Cell<Option<ToolCache>>,
}

impl Trial {
    /// `None` where the run says nothing either way.
    pub fn passes(&self) -> Option<bool> {
        (self.doubt.is_none() && !self.result.meta.timed_out).then(|| self.result.succeeded())
    }
}

impl CleanRoom<'_> {
    pub async fn run(&self, commit: &CommitId) -> Flow<Trial> {
        let change = Change::between(self.source, commit).await?;
        if self.is_setup_repeatable.get() != Some(false) {
            let trial = self.run_with(commit, &change, Products::MakeAnew).await?;
            let is_final = match trial.rebuild {
                RebuildOutcome::Needless | RebuildOutcome::Sound => true,
                // If set-up can be repeated on the base, it is the change that broke it.
                RebuildOutcome::Failed => self.is_setup_repeatable().await?,
                RebuildOutcome::Incomplete => false,
            };
            if is_final {
                return Ok(trial);
            }
        }
        self.run_with(commit, &change, Products::Keep).await
    }

    async fn is_setup_repeatable(&self) -> Flow<bool> {
        if let Some(known) = self.is_setup_repeatable.get() {
            return Ok(known);
        }
        let rebuilding =
            async |room: &mut Instance, events: &dyn Emit| room.rebuild(&self.source.base, true, events).await;
        let rebuild = self.environment.in_fresh_copy(None, rebuilding).await?;
        let is_repeatable = rebuild.is_ok_and(|rebuild| rebuild.result.succeeded());
        self.is_setup_repeatable.set(Some(is_repeatable));
        Ok(is_repeatable)
    }

    async fn run_with(&self, commit: &CommitId, change: &Change, products: Products) -> Flow<Trial> {
        let inherited = self.tool_cache.take();
        let own = ToolCache::new(commit)?;
        let handover =
            inherited.as_ref().map_or(Handover::LeaveAt(own.place()), |cache| Handover::TakeFrom(cache.place()));
        let running = async |room: &mut Instance, events: &dyn Emit| {
            if let Some(cache) = &inherited {
                room.touch_changes_of(&cache.commit).await?;
            }
            Box::pin(self.run_in(room, commit, change, products, events)).await
        };
        match self.environment.in_fresh_copy(Some(&handover), running).await? {
            Err(environment::Error::Lost(cause)) => {
                let result = ToolResult::error(format!(
                    "The sandbox died twice while it ran ({cause}). It may use up the memory."
                ));
                let doubt = Some("the sandbox died".into());
                Ok(Trial { result, doubt, files_after: None, tool_cache: None, rebuild: RebuildOutcome::Needless })
            }
            trial => {
                let trial = trial?;
                // What was built from a new file would outlive that file.
                let adds_code = !change.added.iter().all(|path| is_test(path));
                let is_of_use = trial.result.succeeded() && trial.rebuild == RebuildOutcome::Needless && !adds_code;
                Ok(Trial { tool_cache: Some(own).filter(|own| is_of_use && own.place().exists()), ..trial })
            }
        }
    }

    async fn run_in(
        &self,
        room: &mut Instance,
        commit: &CommitId,
        change: &Change,
        products: Products,
        events: &dyn Emit,
    ) -> environment::Result<Trial> {
        let need = if room.guess_setup_again(commit).await {
            Need::Certain
        } else {
            change.need_of_rebuild(room.setup_report())
        };
        let mut trouble = Vec::new();
        let mut doubt = None;
        let mut outcome = RebuildOutcome::Needless;
        if need == Need::None || (need == Need::Precaution && products == Products::Keep) {
            room.check_out(commit).await?;
        } else {
            room.mark_rebuild(change, events).await?;
            let rebuild = room.rebuild(commit, products == Products::MakeAnew, events).await?;
            (outcome, doubt) = judge(&rebuild, change, room, products);
            if doubt.is_none() {
                doubt = doubt_about_deletions(change, room, events).await?;
            }
            if outcome == RebuildOutcome::Failed {
                trouble.push(format!(
                    "set-up failed when it was run again on these files: {}",
                    last_lines(&rebuild.result.text, 25)
                ));
            }
        }
        trouble.extend(room.start_services(events).await?);

        let watches_reads = room.is_prepared();
        if watches_reads {
            room.request(&Request::WatchReads).await?;
        }
        let mut result = room.shell(self.command, &self.scope, events).await?;
        if watches_reads {
            doubt = doubt.or(doubt_about_image(change, room).await?);
        }
        let mut files_after = None;
        if result.succeeded() {
            files_after = Some(room.checkpoint(commit).await?.commit);
        } else {
            result.text.extend(trouble.iter().map(|what| format!("\nBefore the check, {what}")));
        }
        Ok(Trial { result, doubt, files_after, tool_cache: None, rebuild: outcome })
    }
}

/// How a rebuild went, and the doubt that it leaves.
fn judge(rebuild: &Rebuild, change: &Change, room: &Instance, products: Products) -> (RebuildOutcome, Option<String>) {
    let skipped = change.not_read_again(room.setup_report(), &rebuild.reads);
    let last_words = last_lines(&rebuild.result.text, 3);
    if !rebuild.result.succeeded() {
        let doubt = match products {
            Products::MakeAnew => format!("set-up fails on the changed files: {last_words}"),
            Products::Keep => format!(
                "set-up's products depend on changed files, and it cannot run again without the network or twice in one place: {last_words}"
            ),
        };
        (RebuildOutcome::Failed, Some(doubt))
    } else if !skipped.is_empty() {
        (
            RebuildOutcome::Incomplete,
            Some(format!("set-up built something from the base's {}, and did not build it again", listed(&skipped))),
        )
    } else if products == Products::Keep {
        (RebuildOutcome::Sound, Some("set-up's products depend on changed files, and could not be made anew".into()))
    } else {
        (RebuildOutcome::Sound, None)
    }
}

/// A rebuild clears the worktree alone, so what set-up installed elsewhere outlives the file that it came from.
async fn doubt_about_deletions(
    change: &Change,
    room: &Instance,
    events: &dyn Emit,
) -> environment::Result<Option<String>> {
    let installed = room.installed_from_deleted(change, events).await?;
    Ok(installed.map(|file| {
        format!(
            "set-up installed {file} from a file that the change deletes. Have set-up remove what it installed before"
        )
    }))
}

/// Nobody knows how an image's files were built. If nothing opens a changed source, its old build may be standing in.
async fn doubt_about_image(change: &Change, room: &Instance) -> environment::Result<Option<String>> {
    const SOURCE_KINDS: [&str; 22] = [
        "c", "cc", "cpp", "cxx", "h", "hpp", "pyx", "pxd", "py", "rs", "go", "java", "kt", "scala", "cs", "ts", "tsx",
        "js", "rb", "proto", "f90", "cu",
    ];
    let reads = room.request(&Request::TakeReads).await?.reads.unwrap_or_default();
    let setup_reads = room.setup_report().and_then(|report| report.reads.as_ref());
    let is_source =
        |path: &str| Path::new(path).extension().is_some_and(|kind| SOURCE_KINDS.iter().any(|known| kind == *known));
    let is_read = |path: &String| reads.contains(path) || setup_reads.is_some_and(|reads| reads.contains(path));
    let unread: Vec<String> = change
        .altered
        .iter()
        .filter(|path| is_source(path) && !super::is_test(path) && !is_read(path))
        .cloned()
        .collect();
    Ok((!unread.is_empty()).then(|| format!("the check never opened {}, so it may have used what the image built from the old version. Name a --setup that builds it", listed(&unread))))
}
