//! `agent-host clean`.

use anyhow::{Context, Result};
use shared_schema::event::Outcome;
use shared_schema::{SandboxKind, name_of, plural};

use crate::output::{complain, say};
use crate::repo::{Place, checkpoint_ref};
use crate::sandbox::container::Engine;
use crate::sandbox::{self, Leftover, cloud, folder};
use crate::store::RunFolder;

pub async fn clean(repo: &str, all: bool) -> Result<()> {
    let place = Place::find(repo, false).await?;
    let runs = place.store().await?.runs();
    let sandboxes = folder::sweep()? + remove_sandboxes(&place, &runs).await;
    let (mut removed, mut resumable, mut live) = (0, 0, 0);
    for run in &runs {
        let Ok(_lock) = run.lock() else {
            live += 1;
            continue;
        };
        let is_done = run.state().is_ok_and(|state| state.result.is_some_and(|result| result.outcome == Outcome::Done));
        if !is_done && !all {
            resumable += 1;
            continue;
        }
        std::fs::remove_dir_all(&run.path).with_context(|| format!("cannot remove {}", run.path.display()))?;
        if let Ok(repo) = place.repo() {
            repo.git(&["update-ref", "-d", &checkpoint_ref(&run.id)]).text().await?;
        }
        removed += 1;
    }
    place.store().await?.repair_newest()?;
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
    Ok(())
}

/// Asks the container engine, and each cloud whose key is set, for this checkout's sandboxes.
async fn remove_sandboxes(place: &Place, runs: &[RunFolder]) -> usize {
    let is_dead = |leftover: &&Leftover| {
        !place.root.join(".agent/runs").join(&leftover.run_id).exists()
            || runs.iter().any(|run| run.id == leftover.run_id && !run.is_live())
    };
    let mut removed = 0;
    for kind in [SandboxKind::Container, SandboxKind::E2b, SandboxKind::Daytona] {
        let vendor = if kind == SandboxKind::Container {
            Engine::find().map(|engine| Box::new(engine) as _)
        } else {
            cloud::vendor(kind)
        };
        let Ok(vendor): Result<Box<dyn sandbox::Vendor>> = vendor else { continue };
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
