//! An agent with its settings, checked before any money is spent.

use std::path::PathBuf;

use agent_host::model::Models;
use agent_host::sandbox::ServerBinary;
use anyhow::{Context, Result, ensure};
use shared_schema::{Limits, Publish, SandboxKind, Settings, Usd};

use crate::agents::baseline::Baseline;
use crate::cli::Options;
use crate::row::{Agent, Conditions, Contender};

/// Longer than any attempt, and short enough to add to a clock.
const MAX_SECONDS: u64 = 365 * 24 * 60 * 60;

pub struct Arm {
    pub contender: Contender,
    pub settings: Settings,
    pub driver: Driver,
}

pub enum Driver {
    Host(PathBuf),
    Baseline(Box<Baseline>),
    Reference,
    NoOp,
}

impl Arm {
    pub async fn new(agent: Agent, review: bool, options: &Options) -> Result<Self> {
        let mut settings = settings(options)?;
        let mut conditions = Conditions {
            sandbox: settings.sandbox,
            image: settings.image.clone(),
            label: options.label.clone(),
            ..Conditions::default()
        };
        if agent.is_control() {
            let driver = if agent == Agent::Reference { Driver::Reference } else { Driver::NoOp };
            return Ok(Self { contender: Contender { agent, model: None, settings: conditions }, settings, driver });
        }
        ensure!(
            settings.base_url.is_some() || agent_host::secrets::variable("OPENROUTER_API_KEY").is_some(),
            "OPENROUTER_API_KEY is not set. Set it, or name another endpoint with --base-url"
        );
        let model = Models::connect(&mut settings).await?;
        conditions.base_url = settings.base_url.clone();
        conditions.price = settings.price;
        conditions.max_turns = Some(settings.limits.max_turns);
        conditions.max_cost = Some(settings.limits.max_cost);
        conditions.max_seconds = settings.limits.max_time_ms.map(|milliseconds| milliseconds / 1000);
        let driver = if agent == Agent::AgentHost {
            settings.review = review;
            settings.compact_model = Some(model.compact.slug);
            conditions.review = Some(review);
            conditions.compact_model = settings.compact_model.clone();
            let program = std::env::current_exe()?.with_file_name("agent-host");
            ensure!(
                program.is_file(),
                "agent-host is not beside agent-eval. Build both: cargo build --release --workspace"
            );
            Driver::Host(program)
        } else {
            let baseline = Baseline::find(agent, model.main, options).await?;
            conditions.baseline = Some(baseline.version.clone());
            Driver::Baseline(baseline.into())
        };
        Ok(Self {
            contender: Contender { agent, model: settings.model.clone(), settings: conditions },
            settings,
            driver,
        })
    }

    /// The most that one attempt can cost.
    pub fn max_cost(&self) -> Usd {
        self.contender.settings.max_cost.unwrap_or_default()
    }
}

/// From the flags alone: the user's config file would give agent-host what the baselines lack.
fn settings(options: &Options) -> Result<Settings> {
    ensure!(
        options.sandbox != SandboxKind::None,
        "with --sandbox none an agent could read the hidden tests and download the fix. Choose a real sandbox"
    );
    ensure!(options.max_time.as_secs() > 0, "--max-time must be at least 1s");
    let settings = Settings {
        model: options.model.clone(),
        compact_model: options.compact_model.clone(),
        base_url: options.base_url.clone(),
        price: options.price,
        sandbox: options.sandbox,
        image: options.image.clone(),
        server_bin: options
            .server_bin
            .as_ref()
            .map(std::path::absolute)
            .transpose()
            .context("--server-bin is empty")?,
        publish: Some(Publish::None),
        limits: Limits {
            max_turns: options.max_turns.get(),
            max_cost: options.max_cost,
            max_time_ms: Some(options.max_time.as_secs().min(MAX_SECONDS) * 1000),
            ..Limits::default()
        },
        ..Settings::default()
    };
    ServerBinary::find(&settings)?;
    agent_host::config::finish(settings, agent_host::config::Flags::default())
}
