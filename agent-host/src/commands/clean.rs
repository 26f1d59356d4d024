//! `agent-host clean`.

use anyhow::{Context, Result};
use shared_schema::event::Outcome;
use shared_schema::{RunState, SandboxKind, name_of, plural};

use crate::environment::cache;
use crate::output::{complain, say};

use crate::repo::{Place, Repo, applied_ref, attempt_ref, checkpoint_ref, remote_head_ref};
use crate::sandbox::{self, Leftover, folder};

use crate::store::{RunFolder, Store};

pub async fn clean(repo: &str, all: bool) -> Result<()> {
    let place = Place::find(repo, false).await?;
    let runs = Store::of(&place).await?.runs();
    let sandboxes = folder::sweep()? + remove_sandboxes(&place, &runs).await;
    let mut removed = 0;
    let mut resumable = 0;
    let mut live = 0;
    for run in &runs {
        let Ok(lock) = run.lock() else {
            live += 1;
            continue;
        };
        // A run whose journal cannot be read counts as unfinished. Its work is still in its ref.
        let state = run.state().unwrap_or_default();
        let is_done = state.result.as_ref().is_some_and(|result| result.outcome == Outcome::Done);
        if !is_done && !all {
            resumable += 1;
            continue;
        }
        let has_work = state.checkpoint.is_some() || !state.set_aside.is_empty();
        if state.result.is_none() && has_work && !state.start.settings.in_place {
            crate::session::later::deliver_killed(&place.repo()?, run.clone(), lock.try_clone()?)
                .await
                .with_context(|| format!("cannot put the work of run {} on a branch", run.id))?;
        }
        let state = run.state().unwrap_or_default();
        run.remove()?;
        if let Ok(repo) = place.repo() {
            release_checkpoint(&repo, &run.id, &state).await?;
        }
        removed += 1;
    }
    Store::of(&place).await?.repair_newest()?;
    if all && live == 0 {
        folder::remove(&sandbox::downloads_folder(&place.root)?);
    }
    say(&format!(
        "Removed {} and what was left of {sandboxes} sandbox{}. Branches stay.",
        plural(removed, "run"),
        if sandboxes == 1 { "" } else { "es" }
    ));
    if resumable + live > 0 {
        say(&format!("Kept {live} live and {resumable} unfinished; --all removes the unfinished too."));
    }
    let cache::Trimmed { removed: dropped, failures } = cache::trim(all.then_some(&place.root)).await?;
    for error in failures {
        complain("warning", &format!("the image of a snapshot is not deleted: {error:#}"));
    }
    say(&format!("The cache dropped {dropped}, and holds {}.", cache::describe(&place.root)?));
    Ok(())
}

/// Deletes the ref of a run's checkpoint, unless no branch has that work.
async fn release_checkpoint(repo: &Repo, id: &str, state: &RunState) -> Result<()> {
    let name = checkpoint_ref(id);
    let Some(checkpoint) = repo.find_commit(&name).await else { return Ok(()) };
    let tree = repo.tree(&checkpoint).await.ok();
    let mut is_safe = state.start.settings.in_place || repo.is_on_a_branch(&checkpoint).await;
    if let Some(base) = &state.start.base_commit {
        is_safe |= repo.tree(base).await.ok() == tree;
    }
    if let Some(delivery) = &state.delivery {
        let is_out = state.pr_url.is_some() || repo.is_on_a_branch(&delivery.commit).await;
        let source = delivery.source.clone().or(repo.tree(&delivery.commit).await.ok());
        is_safe |= is_out && source == tree && state.withheld.is_empty();
    }
    if is_safe {
        let attempts = (1..=state.set_aside.len() + 1).filter(|_| !state.set_aside.is_empty());
        for name in attempts.map(|number| attempt_ref(id, number)).chain([applied_ref(id), remote_head_ref(id), name]) {
            repo.git(&["update-ref", "-d", &name]).text().await?;
        }
    } else {
        say(&format!(
            "No branch has the work of run {id}, so it stays at {name}. To drop it: git update-ref -d {name}"
        ));
    }
    Ok(())
}

/// Asks each cloud whose key is set, and the container engine if a run used it, for this checkout's sandboxes.
async fn remove_sandboxes(place: &Place, runs: &[RunFolder]) -> usize {
    let is_dead = |leftover: &&Leftover| {
        // A check's sandbox has a suffix after the run's id.
        let id = leftover.run_id.split('-').next().unwrap_or_default();
        !place.root.join(".agent/runs").join(id).exists() || runs.iter().any(|run| run.id == id && !run.is_live())
    };
    let mut removed = 0;
    let used_container =
        |run: &RunFolder| run.state().is_ok_and(|state| state.start.settings.sandbox == SandboxKind::Container);
    let container = runs.iter().any(used_container).then_some(SandboxKind::Container);
    for kind in container.into_iter().chain([SandboxKind::E2b, SandboxKind::Daytona]) {
        let Ok(vendor) = sandbox::vendor(kind) else { continue };
        let removing = async {
            for leftover in vendor.leftovers(&sandbox::owner_label(&place.root)).await?.iter().filter(is_dead) {
                vendor.delete(&leftover.id).await?;
                removed += 1;
            }
            anyhow::Ok(())
        };
        if let Err(error) = removing.await {
            complain("warning", &format!("cannot look for {} sandboxes: {error:#}", name_of(kind)));
        }
    }
    removed
}
