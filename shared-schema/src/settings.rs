//! The settings of a run, after flags, variables and files have been merged. They hold no credential.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Api, Effort, ListPrice, NamedRef, Preset, Provider, Rung, Usd};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// `None` until the endpoint's default has been looked up.
    pub model: Option<String>,
    pub compact_model: Option<String>,
    pub fallback_model: Option<String>,
    /// The attempts that are still to come, should the present one fail.
    pub then: Vec<Rung>,
    /// Read it through [`Self::provider`], which knows what `None` stands for.
    pub provider: Option<Provider>,
    pub base_url: Option<String>,
    /// What the provider's own variable, such as `ANTHROPIC_BASE_URL`, last said. `base_url` outranks it.
    pub provider_url: Option<String>,
    /// `None` stands for the provider's own.
    pub api: Option<Api>,
    /// `None` leaves it to the model.
    pub effort: Option<Effort>,
    pub price: Option<ListPrice>,
    /// Each `--price` that the run has had at this endpoint, by its model, to which the run may return.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub given_prices: BTreeMap<String, ListPrice>,
    pub sandbox: SandboxKind,
    pub image: Option<String>,
    pub workdir: Option<String>,
    pub transport: Transport,
    pub server_bin: Option<PathBuf>,
    pub network: bool,
    pub allow_net: Vec<String>,
    /// Runs that were stored without it had one commit.
    pub history: Option<History>,
    /// What `--with-ref` names, until it is looked up and moves to `given_refs`.
    pub with_ref: Vec<String>,
    pub given_refs: Vec<NamedRef>,
    /// `NAME` or `NAME=VALUE`.
    pub env: Vec<String>,
    pub copy: Vec<PathBuf>,
    pub mount: Vec<PathBuf>,
    pub in_place: bool,
    pub keep_jobs: bool,
    pub no_guard: bool,
    pub setup: Option<String>,
    /// Whether to do without the cache of snapshots, and without overlays.
    pub cold: bool,
    /// Commands that start servers, in every sandbox.
    pub service: Vec<String>,
    pub verify: Option<String>,
    /// Whether the host chose `verify` from the manifests.
    pub check_guessed: bool,
    pub require_verify: bool,
    pub require_proof: bool,
    pub no_proof: bool,
    pub hooks: Option<PathBuf>,
    pub mcp_config: Vec<PathBuf>,
    pub review: bool,
    /// `None` leaves the choice to the credentials that are set.
    pub publish: Option<Publish>,
    pub limits: Limits,
}

impl Settings {
    /// `None` for an endpoint that only `base_url` names. Settings that name neither mean OpenRouter.
    pub fn provider(&self) -> Option<Provider> {
        let is_openrouter = self.base_url.as_ref().is_none_or(|url| Provider::at(url) == Some(Provider::Openrouter));
        self.provider.or(is_openrouter.then_some(Provider::Openrouter))
    }

    pub fn preset(&self) -> Preset {
        self.provider().map_or(Preset::COMPATIBLE, Provider::preset)
    }

    pub fn history(&self) -> History {
        self.history.unwrap_or(History::BASE_ONLY)
    }

    pub fn api(&self) -> Api {
        self.api.unwrap_or(self.preset().api)
    }

    /// `None` where the provider has no address of its own, and none was given.
    pub fn model_url(&self) -> Option<&str> {
        self.base_url.as_deref().or(self.provider_url.as_deref()).or(self.preset().url)
    }
}

/// How many commits the sandbox gets, counting the base.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum History {
    All,
    #[serde(untagged)]
    Commits(NonZeroU32),
}

impl History {
    pub const BASE_ONLY: Self = Self::Commits(NonZeroU32::MIN);
    pub const USUAL: Self = Self::Commits(NonZeroU32::MIN.saturating_add(999));
}

impl std::str::FromStr for History {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let all = text.eq_ignore_ascii_case("all").then_some(Self::All);
        all.or(text.parse().ok().map(Self::Commits)).ok_or("give a number of commits, at least 1, or `all`")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub max_turns: u64,
    pub max_cost: Usd,
    pub max_context: u64,
    pub compact_at: u64,
    pub max_turn_tokens: u64,
    pub max_time_ms: Option<u64>,
    pub max_wait_ms: u64,
    pub stall_timeout_ms: u64,
    pub command_timeout_ms: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_turns: 50,
            max_cost: Usd::whole(5),
            max_context: 200_000,
            compact_at: 150_000,
            max_turn_tokens: 32_000,
            max_time_ms: None,
            max_wait_ms: 7_200_000,
            stall_timeout_ms: 300_000,
            command_timeout_ms: 1_800_000,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum SandboxKind {
    #[cfg_attr(target_os = "linux", default)]
    Local,
    #[cfg_attr(not(target_os = "linux"), default)]
    Container,
    E2b,
    Daytona,
    None,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    #[default]
    Http,
    Stdio,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Publish {
    Pr,
    Push,
    None,
}
