//! The model client. A provider's JSON stops here; budgets and retries are the caller's.

mod catalog;
mod endpoint;
mod failure;
mod price;
mod recording;
mod request;
pub mod stream;

use anyhow::Result;
use shared_schema::event::Purpose;
use shared_schema::{Reply, Settings};

pub use catalog::ModelInfo;
pub use endpoint::OPENROUTER_URL;
pub use failure::{Failure, Remedy};
pub use recording::Recording;
pub use request::{Message, Prompt, Tool};

use self::endpoint::Endpoint;

const DEFAULT_MODEL: &str = "anthropic/claude-sonnet-5.5";
const DEFAULT_COMPACT_MODEL: &str = "anthropic/claude-haiku-5.5";

pub struct Model {
    pub main: ModelInfo,
    pub compact: ModelInfo,
    source: Source,
}

enum Source {
    Live(Box<Endpoint>),
    Recorded(Box<Recording>),
}

pub struct Request<'a> {
    pub purpose: Purpose,
    pub model: &'a ModelInfo,
    pub prompt: &'a Prompt,
    pub max_tokens: u64,
    /// Keeps a run with one provider, and so with one cache.
    pub session: &'a str,
}

pub struct Attempt {
    pub reply: Result<Reply, Failure>,
    /// A failed attempt may have reported usage too.
    pub usage: Option<stream::Usage>,
}

impl Model {
    /// Looks both models up, and writes the main one's name into `settings`.
    pub async fn connect(settings: &mut Settings) -> Result<Self> {
        let mut endpoint = Endpoint::new(settings)?;
        let catalog = endpoint.catalog().await?;
        endpoint.is_router = catalog.is_router();
        let slug = settings.model.get_or_insert_with(|| catalog.only_model().unwrap_or(DEFAULT_MODEL).into());
        let main = catalog.describe(slug, settings.price)?;
        let compact = match &settings.compact_model {
            // `--price` is for the main model, so it stands in only where the other has none listed.
            Some(slug) if *slug != main.slug => {
                catalog.describe(slug, None).or_else(|_| catalog.describe(slug, settings.price))?
            }
            None if endpoint.url.as_str() == OPENROUTER_URL => {
                catalog.describe(DEFAULT_COMPACT_MODEL, None).unwrap_or(main.clone())
            }
            _ => main.clone(),
        };
        Ok(Self { main, compact, source: Source::Live(endpoint.into()) })
    }

    /// Recorded replies cost nothing.
    pub fn recorded(recording: Recording) -> Self {
        let main = ModelInfo {
            slug: recording.state.start.settings.model.clone().unwrap_or_default(),
            ..ModelInfo::default()
        };
        Self { compact: main.clone(), main, source: Source::Recorded(recording.into()) }
    }

    pub fn recording(&self) -> Option<&Recording> {
        match &self.source {
            Source::Live(_) => None,
            Source::Recorded(recording) => Some(recording),
        }
    }

    pub async fn attempt(&self, request: &Request<'_>, on_text: impl Fn(String)) -> Attempt {
        match &self.source {
            Source::Live(endpoint) => endpoint.attempt(request, on_text).await,
            Source::Recorded(recording) => recording.next(request.purpose),
        }
    }
}
