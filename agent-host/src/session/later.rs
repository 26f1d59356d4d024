//! What can be done with a stored run without starting it again: delivering, applying and publishing its work.

use std::fs::File;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use shared_schema::event::{Kind, Outcome};
use shared_schema::{Publish, RunState};

use super::delivery::deliver;
use super::finish::Finish;
use super::{Audience, ladder, prepare, result};
use crate::events::Emit;
use crate::forge::Publisher;
use crate::hooks::Hooks;
use crate::journal::Journal;
use crate::repo::{Applied, Place, Repo, checkpoint_ref};
use crate::stop::{Ending, Stop};
use crate::store::{RunFolder, Store};

/// Puts the work of a run that was killed on its branch.
pub async fn deliver_killed(repo: &Repo, folder: RunFolder, lock: File) -> Result<()> {
    crate::leaks::recall(repo, &folder.state()?).await;
    let journal = Journal::open(folder, lock, Stop::default(), Vec::new())?;
    ladder::choose_best_after_kill(&journal, repo).await?;
    deliver(&journal, repo, Ending::killed().outcome).await
}

/// Removes a session that was closed before it had a task.
pub(super) async fn forget(place: &Place, folder: &RunFolder) -> Result<()> {
    folder.remove()?;
    if let Ok(repo) = place.repo() {
        repo.git(&["update-ref", "-d", &checkpoint_ref(&folder.id)]).text().await?;
    }
    Store::of(place).await?.repair_newest()
}

/// Works on a live run too, from its last checkpoint.
pub async fn apply(repo: &Repo, state: &RunState) -> Result<Applied> {
    let start = &state.start;
    let (base, tip) = start
        .base_commit
        .as_ref()
        .zip(state.tip())
        .filter(|_| !start.settings.in_place)
        .context("a run in place has nothing to apply")?;
    let delivered = state.delivery.as_ref().map(|delivery| &delivery.commit);
    repo.apply(&start.id, base, tip, &start.settings.given_refs, delivered).await
}

/// Unfinished work keeps its outcome, and becomes a draft.
pub async fn publish(
    place: &Place,
    folder: RunFolder,
    mode: Option<Publish>,
    stop: Stop,
    audience: Audience,
) -> Result<Ending> {
    let repo = place.repo()?;
    let lock = folder.lock()?;
    let state = folder.state()?;
    let settings = state.start.settings.clone();
    prepare::check_commits(place, &state).await?;
    let has_work = state.delivery.is_some() || !result::changes(&state, Some(&repo)).await?.is_empty();
    ensure!(has_work && !settings.in_place, "run {} made no branch, so there is nothing to publish", folder.id);
    crate::leaks::recall(&repo, &state).await;
    let stored_mode = settings.publish.filter(|mode| *mode != Publish::None);
    let publisher = Publisher::prepare(repo.clone(), mode.or(stored_mode).or(Some(Publish::Pr))).await?;
    let publisher = publisher.context("--publish none leaves nothing to do")?;
    let base_warning = publisher.unpublished_base(&state.start.base_commit.unwrap_or_default()).await;
    let ending = match state.result {
        Some(result) if matches!(result.outcome, Outcome::Done | Outcome::PublishFailed) => Ending::done(),
        Some(result) => Ending::new(result.outcome, result.reason),
        None => Ending::killed(),
    };

    let journal = Rc::new(Journal::open(folder, lock, stop, audience.readers)?);
    journal.emit(Kind::RunResumed { settings: settings.into() });
    base_warning.iter().chain(&audience.warnings).for_each(|warning| journal.warn(warning));
    let hooks = Hooks::new(journal.clone(), Vec::new(), vec![audience.bundle_writer]);
    let finish = Finish { journal: &journal, hooks: &hooks, place };
    let publishing = async {
        deliver(&journal, &repo, ending.outcome).await?;
        finish.publish(&publisher, &ending).await
    };
    let Err(failure) = publishing.await else {
        finish.record(&ending).await;
        return Ok(Ending::new(Outcome::Done, "published"));
    };
    let failure = Ending::new(Outcome::PublishFailed, failure.reason);
    if ending.outcome == Outcome::Done {
        finish.record(&failure).await;
    } else {
        // `publish_failed` would say that the work is done, so the stored outcome stays.
        journal.warn(&format!("Publishing failed: {}", failure.reason));
        finish.record(&ending).await;
    }
    Ok(failure)
}
