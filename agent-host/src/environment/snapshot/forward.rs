//! Brings a snapshot that was built at an ancestor forward to the base, so that build tools redo only what changed.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow};
use shared_schema::hosted::{Request, Seed};

use super::cache::Record;
use crate::environment::setup::FORCE_BUILD;
use crate::environment::{Change, Instance, Need, Result, Source};
use crate::events::Emit;
use crate::sandbox::folder::Folder;
use crate::text::listed;

/// Each step may add a layer, and every layer slows the look-up of a file.
const MAX_STEPS: usize = 8;
/// Each costs a walk of the history.
const MAX_CANDIDATES: usize = 12;

/// Of `snapshots`, the one that is the fewest commits behind the base. One from a later commit or another branch would
/// hold code that the base lacks.
pub async fn nearest_ancestor(source: &Source, snapshots: Vec<(String, Record)>) -> Option<(String, Record)> {
    let distance = async |record: &Record| {
        let counts =
            source.repo.git(&["rev-list", "--left-right", "--count", &format!("{}...{}", record.commit, source.base)]);
        counts.text().await.ok()?.strip_prefix("0\t")?.parse::<u64>().ok()
    };
    let mut ancestors = Vec::new();
    for (name, record) in snapshots.into_iter().filter(|(_, record)| record.steps < MAX_STEPS).take(MAX_CANDIDATES) {
        ancestors.extend(distance(&record).await.map(|distance| (distance, name, record)));
    }
    ancestors.into_iter().min_by_key(|(distance, ..)| *distance).map(|(_, name, record)| (name, record))
}

/// `instance` is a copy of the snapshot `from`, and is online. True if set-up ran again, and so has to be ended.
/// After an error, only a fresh start can be trusted.
pub async fn bring_forward(
    instance: &mut Instance,
    from: &Record,
    seed: &Seed,
    has_new_tags: bool,
    events: &dyn Emit,
) -> Result<bool> {
    let recipe = instance.recipe.clone();
    let (source, shipment) = recipe.source.zip(recipe.shipment).context("a run in place has no snapshot")?;
    let staging = Folder::new()?;
    for file in shipment.pack(seed, Some(&from.commit), &staging.path).await? {
        instance.upload(&file).await?;
    }
    let change = Change::between(&Source { repo: source.repo, base: from.commit.clone() }, &source.base).await?;
    // Builds often take their version from a tag.
    let sets_up_again =
        change.need_of_rebuild(from.report.as_ref()) != Need::None || (has_new_tags && from.report.is_some());
    let mut reads = BTreeSet::new();
    if let Some(report) = from.report.as_ref().filter(|_| sets_up_again) {
        reads = report.reads.clone().context("what it read is not known")?;
        if let Some(path) = change.deleted_but_read(Some(report)).first() {
            return Err(anyhow!("it may have installed {path}, which is gone").into());
        }
    }
    instance.request(&Request::Advance { seed: seed.clone(), clear: sets_up_again }).await?;
    instance.setup_report.clone_from(&from.report);
    if !sets_up_again {
        return Ok(false);
    }

    instance.shell(FORCE_BUILD, "", events).await?;
    let mut report =
        instance.set_up_and_report(events).await?.filter(|report| !report.has_failed).context("set-up failed")?;
    let stale = change.not_read_again(from.report.as_ref(), &report.reads);
    if !stale.is_empty() {
        return Err(anyhow!("set-up did not build {} again", listed(&stale)).into());
    }
    // A build tool opens only what changed, but its products still depend on the rest.
    reads.extend(report.reads.take().context("what it read is not known")?);
    report.reads = Some(reads);
    instance.setup_report = Some(report);
    Ok(true)
}
