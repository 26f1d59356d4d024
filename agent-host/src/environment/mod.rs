//! Where work happens: provision a sandbox, set it up, snapshot it, and make private copies.
//!
//! A [`Recipe`] says what to make. An [`Instance`] is one live sandbox, and a [`Snapshot`] fills new ones. An
//! [`Environment`] is the instance that the model works in, kept alive and saved for the length of a run.

mod active_python;
mod copies;
mod devcontainer;
mod error;
mod guess;
mod in_place;
mod installed;
mod instance;
mod isolated;
mod jobs;
mod recipe;
mod services;
mod setup;
mod shipment;
mod snapshot;
mod staleness;
mod transfer;
mod variables;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use anyhow::anyhow;
use async_trait::async_trait;
use shared_schema::clip;
use shared_schema::event::{FileChange, ToolResult};
use shared_schema::hosted::Request;
use shared_schema::tools::ToolCall;
use tokio::sync::{RwLock, RwLockReadGuard};

pub use error::{Error, Result};
pub use guess::check_command as guess_check;
pub use instance::Instance;
pub(crate) use isolated::Isolated;
pub use recipe::{Recipe, Source, inside_checkout};
pub use setup::{Reads, Rebuild, SetupReport};
pub use shipment::Shipment;
pub use snapshot::{Snapshot, cache};
pub use staleness::{Change, Need};

use self::in_place::InPlace;
use crate::events::Emit;
use crate::journal::Journal;
use crate::sandbox::Layout;
use crate::stop::Flow;

/// Losses with no good turn between them. More mean that something kills the sandbox each time.
const MAX_LOSSES: u32 = 3;
/// Even written as JSON, this fits one request.
const MAX_FITTED_BYTES: usize = 2 << 20;
/// Fits the smallest cap, 200 tokens, even at one token a byte.
const SURE_TO_FIT_BYTES: usize = 190;
const REPLACED: &str =
    "The sandbox was lost and replaced. The files are as they were before this turn, and the scratch folder is empty.";

/// What differs between working in a copy and working in place.
#[async_trait(?Send)]
trait Workplace {
    /// Makes the new `instance` ready for the model, with the work so far in it.
    async fn open(&self, instance: &mut Instance, journal: &Journal) -> Result<()>;

    /// Keeps the work so far.
    async fn save(&self, instance: &Instance, journal: &Journal) -> Result<Saved>;

    /// Called once the sandbox is gone.
    async fn conclude(&self, _journal: &Journal) -> Result<()> {
        Ok(())
    }

    /// The names in a folder of the project, as the user has it.
    async fn list(&self, folder: &Path) -> Vec<String>;

    /// The text of a file of the project, as the user has it. A link that leaves the project is not followed.
    async fn read(&self, file: &Path) -> Option<String>;

    fn isolated(&self) -> Option<&Isolated> {
        None
    }
}

#[derive(Default)]
struct Saved {
    /// For the model: files that are newly left out, and secrets.
    notes: Vec<String>,
    /// Whether a background job may change files after this.
    has_jobs: bool,
}

pub(crate) struct Environment {
    recipe: Recipe,
    workplace: Box<dyn Workplace>,
    /// Calls share it; a restart or a replacement has it alone.
    instance: RwLock<Instance>,
    layout: RefCell<Option<Layout>>,
    is_open: Cell<bool>,
    losses: Cell<u32>,
    /// Whether the present server has started the services.
    has_services: Cell<bool>,
    /// Whether a background job may have changed files since the last checkpoint.
    may_have_unsaved: Cell<bool>,
    journal: Rc<Journal>,
}

impl Environment {
    /// `instance` is a new one, which `open` will fill.
    pub fn new(instance: Instance, shared: Option<Rc<Snapshot>>, journal: Rc<Journal>) -> Self {
        let recipe = instance.recipe.clone();
        let workplace: Box<dyn Workplace> = match recipe.source.clone() {
            Some(source) => {
                let settings = &recipe.spec.settings;
                let own = || Snapshot::new(settings.verify.is_some() || !settings.then.is_empty()).into();
                Box::new(Isolated { source, snapshot: shared.unwrap_or_else(own) })
            }
            None => Box::new(InPlace { folder: recipe.spec.checkout.clone() }),
        };
        Self {
            recipe,
            workplace,
            instance: instance.into(),
            layout: RefCell::default(),
            is_open: Cell::default(),
            losses: Cell::default(),
            has_services: Cell::default(),
            may_have_unsaved: Cell::default(),
            journal,
        }
    }

    /// `None` in place, where there is no snapshot and no checkpoint.
    pub fn isolated(&self) -> Option<&Isolated> {
        self.workplace.isolated()
    }

    /// `None` until the sandbox is open.
    pub fn layout(&self) -> Option<Layout> {
        self.layout.borrow().clone()
    }

    /// What the model should know of the repository as the sandbox has it.
    pub fn facts(&self) -> Vec<String> {
        self.recipe.shipment.iter().flat_map(|shipment| shipment.facts()).collect()
    }

    async fn instance(&self) -> RwLockReadGuard<'_, Instance> {
        self.instance.read().await
    }

    pub async fn open(&self) -> Result<()> {
        let mut instance = self.instance.write().await;
        let opened = self.workplace.open(&mut instance, &self.journal).await;
        self.layout.replace(instance.layout().cloned());
        self.has_services.set(false);
        self.is_open.set(opened.is_ok());
        opened
    }

    /// Removes the sandbox. The run's work stays.
    pub async fn close(&self) -> Result<()> {
        let closing = async { self.instance.write().await.close(&*self.journal).await };
        if self.journal.stop.race_with_grace(closing).await.is_err() {
            self.journal.warn("The sandbox may still exist. `agent-host clean` removes it.");
        }
        self.workplace.conclude(&self.journal).await
    }

    pub async fn call(&self, call: &ToolCall, traceparent: &str) -> Result<ToolResult> {
        if matches!(call, ToolCall::RunShell(_)) {
            Box::pin(self.revive_services()).await?;
        }
        self.instance().await.call(call, Some(traceparent), &*self.journal).await
    }

    /// Holds another server's result to the token cap. The tool server keeps the rest, where the model can read it.
    pub async fn fit(&self, text: &str) -> String {
        let text = clip(&crate::secrets::redact(text), MAX_FITTED_BYTES);
        let answer = self.instance().await.request(&Request::Fit { text: text.clone() }).await;
        answer.map_or_else(|_| clip(&text, SURE_TO_FIT_BYTES), |answer| answer.text)
    }

    /// The text of a call that the host makes to inform itself. It must change nothing.
    pub async fn look(&self, call: &ToolCall) -> Option<String> {
        let result = self.instance().await.call(call, None, &*self.journal).await.ok()?;
        (!result.is_error).then_some(result.text)
    }

    /// Runs one of the host's own commands beside the model's, recovering from losses on the way.
    pub async fn shell(&self, command: &str) -> Flow<ToolResult> {
        loop {
            let running = async {
                self.revive_services().await?;
                self.instance().await.shell(command, &self.recipe.scope, &*self.journal).await
            };
            match self.journal.stop.race(running).await? {
                Err(Error::Lost(_)) => drop(self.recover().await?),
                result => return Ok(result?),
            }
        }
    }

    /// Ends the commands whose calls were dropped. Background jobs go on.
    pub async fn cancel_dropped_calls(&self) {
        if let Ok(client) = self.instance().await.client() {
            client.cancel_unanswered().await;
        }
    }

    /// Takes a checkpoint, recovering from losses on the way. Returns what the model has to be told.
    pub async fn save(&self) -> Flow<Vec<String>> {
        let mut notes = Vec::new();
        loop {
            match self.journal.stop.race_with_grace(self.save_once()).await? {
                Err(Error::Lost(_)) => notes.extend(self.recover().await?),
                saved => return Ok(notes.into_iter().chain(saved?).collect()),
            }
        }
    }

    async fn save_once(&self) -> Result<Vec<String>> {
        let saved = self.workplace.save(&*self.instance().await, &self.journal).await?;
        self.may_have_unsaved.set(saved.has_jobs);
        Ok(saved.notes)
    }

    /// A new server on the same files. Every process of the old one ends.
    pub async fn restart(&self) -> Result<()> {
        self.has_services.set(false);
        self.instance.write().await.restart().await
    }

    pub fn is_open(&self) -> bool {
        self.is_open.get()
    }

    /// Gives up the sandbox. `open` then makes another.
    pub async fn discard(&self) -> Result<()> {
        self.instance.write().await.reset(&*self.journal).await?;
        self.may_have_unsaved.set(false);
        self.is_open.set(false);
        Ok(())
    }

    /// Gives up the sandbox, and opens another at the last checkpoint.
    async fn replace(&self) -> Result<()> {
        self.discard().await?;
        self.open().await
    }

    /// After a loss: starts the server again, or failing that a whole new sandbox. Returns a note for the model.
    pub async fn recover(&self) -> Flow<Option<String>> {
        let losses = self.losses.get() + 1;
        self.losses.set(losses);
        if losses > MAX_LOSSES {
            let cause = "a command may be using up the sandbox's memory";
            return Err(anyhow!("the tool server died {losses} times in a row; {cause}").into());
        }
        let Err(error) = self.journal.stop.race(self.restart()).await? else {
            self.journal.warn("The tool server died, and was started again.");
            return Ok(None);
        };
        self.journal.warn(&format!("The sandbox is lost ({error}). Making a new one at the last checkpoint."));
        self.journal.stop.race(self.replace()).await??;
        Ok(Some(REPLACED.into()))
    }

    /// Called after a turn without a loss, which shows that the sandbox is sound.
    pub fn forget_losses(&self) {
        self.losses.set(0);
    }

    /// What the last checkpoint changes.
    pub async fn changes(&self) -> Vec<FileChange> {
        let Some(isolated) = self.isolated() else { return Vec::new() };
        let Source { repo, base } = &isolated.source;
        repo.changes(base, &isolated.tip(&self.journal)).await.unwrap_or_default()
    }

    pub async fn list(&self, folder: &Path) -> Vec<String> {
        self.workplace.list(folder).await
    }

    pub async fn read(&self, file: &Path) -> Option<String> {
        self.workplace.read(file).await
    }
}
