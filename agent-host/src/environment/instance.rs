//! One sandbox with its tool server running. Every back end shares this code, since all of it goes through MCP.

use std::path::{Path, PathBuf};

use anyhow::Context;
use shared_schema::clip;
use shared_schema::event::{Kind, Step, ToolResult};
use shared_schema::hosted::Request;
use shared_schema::tools::{MAX_TIMEOUT_SECONDS, ShellArgs, ToolCall};

use super::{Error, Recipe, Result, SetupReport};
use crate::events::Emit;
use crate::mcp::Client;
use crate::sandbox::{self, Layout, Sandbox, Saving};

const NO_RENAME: &str = "\n\n<host>\nThis sandbox cannot rename a folder that it began with, but `mv` copies it. \
    The user can lift that with --cold.\n</host>";

/// Has to be closed, even after a step that failed or was dropped halfway, or a remote sandbox would stay.
pub struct Instance {
    pub(super) recipe: Recipe,
    pub(super) setup_report: Option<SetupReport>,
    sandbox: Box<dyn Sandbox>,
    layout: Option<Layout>,
    client: Option<Client>,
}

impl Instance {
    /// Makes nothing yet.
    pub fn new(recipe: &Recipe) -> Result<Self> {
        Ok(Self {
            sandbox: sandbox::choose(&recipe.spec)?,
            recipe: recipe.clone(),
            setup_report: None,
            layout: None,
            client: None,
        })
    }

    pub fn layout(&self) -> Option<&Layout> {
        self.layout.as_ref()
    }

    /// Whether the worktree came with an image, dependencies and builds included.
    pub fn is_prepared(&self) -> bool {
        self.layout().is_some_and(|layout| layout.is_prepared)
    }

    /// `None` if no set-up ran.
    pub fn setup_report(&self) -> Option<&SetupReport> {
        self.setup_report.as_ref()
    }

    pub(super) fn client(&self) -> Result<&Client> {
        self.client.as_ref().ok_or_else(|| Error::Lost("the tool server is not running".into()))
    }

    /// Makes the sandbox, with the network on and the base commit in it if the recipe has one.
    pub async fn provision(&mut self, events: &dyn Emit) -> Result<()> {
        events.begin(Step::Sandbox, &shared_schema::name_of(self.recipe.spec.settings.sandbox));
        let made = async {
            self.layout = Some(self.sandbox.create().await?);
            self.connect(true).await?;
            match self.recipe.shipment.clone() {
                Some(shipment) => self.seed(&shipment).await,
                None => Ok(()),
            }
        };
        let made = made.await;
        events.end(Step::Sandbox, made.is_ok());
        Ok(made.context("the sandbox cannot start")?)
    }

    /// Stops the server, and cuts the sandbox off from the download cache that runs share.
    pub(super) async fn leave_setup(&mut self) -> Result<()> {
        self.disconnect().await;
        Ok(self.sandbox.end_setup().await?)
    }

    pub(super) async fn fingerprint(&self) -> Option<String> {
        self.sandbox.fingerprint().await
    }

    pub(super) fn saving(&self) -> Option<Saving> {
        self.sandbox.saving()
    }

    pub(super) async fn save_into(&mut self, folder: &Path) -> Result<u64> {
        Ok(self.sandbox.save_into(folder).await?)
    }

    /// Makes the sandbox a copy of a snapshot, with its server running.
    pub(super) async fn create_from(&mut self, layers: &[PathBuf], online: bool) -> Result<()> {
        self.layout = Some(self.sandbox.create_from(layers).await?);
        self.enter(online).await
    }

    /// Starts the server on files that have been saved.
    pub(super) async fn enter(&mut self, online: bool) -> Result<()> {
        self.connect(online).await?;
        self.request(&Request::Enter { branch: self.branch() }).await.map(drop)
    }

    pub(super) fn branch(&self) -> String {
        format!("agent/{}", self.recipe.spec.run_id)
    }

    /// Removes the sandbox, and leaves this as `new` made it.
    pub async fn reset(&mut self, events: &dyn Emit) -> Result<()> {
        self.close(events).await;
        *self = Self::new(&self.recipe)?;
        Ok(())
    }

    pub(super) async fn upload(&mut self, file: &Path) -> Result<()> {
        Ok(self.sandbox.upload(file).await?)
    }

    async fn disconnect(&mut self) {
        if let Some(client) = self.client.take() {
            client.close().await;
        }
    }

    async fn connect(&mut self, online: bool) -> Result<()> {
        self.disconnect().await;
        let connecting = async { Client::connect(self.sandbox.serve(online).await?).await };
        match connecting.await {
            Ok(client) => {
                self.client = Some(client);
                Ok(())
            }
            Err(error) => {
                let complaint = self.sandbox.complaint().await;
                Err(Error::Lost(if complaint.is_empty() { format!("{error:#}") } else { complaint.trim().into() }))
            }
        }
    }

    /// A new server on the same files, with the model's network rights. Every process of the old one ends.
    pub async fn restart(&mut self) -> Result<()> {
        self.connect(self.recipe.spec.settings.network).await
    }

    pub async fn close(&mut self, events: &dyn Emit) {
        self.disconnect().await;
        if let Err(error) = self.sandbox.remove().await {
            events.warn(&format!("The sandbox may still exist ({error:#}). `agent-host clean` removes it."));
        }
    }

    pub async fn call(&self, call: &ToolCall, traceparent: Option<&str>, events: &dyn Emit) -> Result<ToolResult> {
        let on_progress = |text| {
            events.emit(Kind::Progress { text });
        };
        let mut result = self.client()?.call(call, traceparent, on_progress).await?;
        // No tool shows the proxy's own answer, and some blame the package instead.
        let refused = self.sandbox.take_refusals();
        if !refused.is_empty() {
            let flags: Vec<String> = refused.iter().map(|host| format!("--allow-net {host}")).collect();
            result.text += &format!(
                "\n\n<host>\nRefused by the network policy. Only the user can allow it, with {}\n</host>",
                clip(&flags.join(" "), 300)
            );
        }
        if result.text.contains("Invalid cross-device link") && self.saving() == Some(Saving::Layer) {
            result.text += NO_RENAME;
        }
        for host in refused {
            events.emit(Kind::NetworkRefused { host });
        }
        Ok(result)
    }

    /// Runs one of the host's own commands in `folder`.
    pub async fn shell(&self, command: &str, folder: &str, events: &dyn Emit) -> Result<ToolResult> {
        let seconds = self.recipe.spec.settings.limits.command_timeout_ms.div_ceil(1000).clamp(1, MAX_TIMEOUT_SECONDS);
        let cwd = (!folder.is_empty()).then(|| folder.to_owned());
        // The server adds reports to the pipelines that it sees. A check's exit code must owe nothing to those.
        let command = format!("eval {}", crate::text::quote(command));
        let call = ToolCall::RunShell(ShellArgs { command, timeout_seconds: Some(seconds), cwd });
        let mut result = self.call(&call, None, events).await?;
        if result.meta.timed_out {
            result.text = result.text.replacen("Raise timeout_seconds", "Raise --command-timeout", 1);
        }
        Ok(result)
    }
}
