//! A conversation in, a reply out, within a budget.
//!
//! [`Caller`] reserves, retries and settles. A [`wire::Wire`] makes one attempt, and is all that knows a vendor's JSON.

mod allowance;
mod caller;
mod catalog;
pub mod chat;
mod dialect;
mod endpoint;
mod failure;
pub mod messages;
mod patience;
mod price;
mod recording;
pub mod responses;
mod roster;
pub mod stream;
mod wire;

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use shared_schema::{Api, ListPrice, Provider, Settings};

pub use allowance::{Denial, Need};
pub(crate) use caller::{Caller, NoReply, Question, limits_within};
pub use catalog::ModelInfo;
pub use failure::{Cause, Failure, Remedy};
pub use recording::Recording;
pub use wire::Usage;

use self::catalog::Catalog;
use self::endpoint::Endpoint;
use self::wire::Wire;

/// A run's models, and the wire to them.
pub struct Models {
    pub main: ModelInfo,
    pub compact: ModelInfo,
    /// What the user should know about them before the first request.
    pub notices: Vec<String>,
    fallback: Option<ModelInfo>,
    wire: Rc<dyn Wire>,
    /// `None` for a recording.
    server: Option<Server>,
}

struct Server {
    endpoint: Rc<Endpoint>,
    catalog: Catalog,
}

impl Models {
    /// Looks each model up, and writes the main one's name and the provider's address into `settings`.
    pub async fn connect(settings: &mut Settings) -> Result<Self> {
        let endpoint = Rc::new(Endpoint::new(settings, crate::secrets::variable)?);
        let mut catalog = Catalog::new(endpoint.list_models().await?, &endpoint.url, settings);

        let slug = match &settings.model {
            Some(slug) => slug.clone(),
            None => catalog.default_model()?.into(),
        };
        if let Some(price) = settings.price {
            catalog.set_price(&slug, price);
            settings.given_prices.insert(slug.clone(), price);
        }
        let main = catalog.describe(&slug, None)?;
        settings.model = Some(slug);
        let compact = compact_model(&catalog, settings, &main)?;
        let fallback = fallback_model(&catalog, settings, &main)?;

        for rung in settings.then.iter().filter(|rung| rung.model != main.slug) {
            catalog.check_served(&rung.model).context("cannot use --then")?;
            ensure!(
                catalog.describe(&rung.model, None).is_ok(),
                "no price is known for --then `{}`, and --price is for --model alone. Choose another model",
                rung.model
            );
        }
        let mut notices = Vec::from_iter(main.dialect.effort_notice(&main.slug, settings.effort));
        if settings.provider == Some(Provider::Azure) && settings.price.is_none() {
            notices.push(format!(
                "The deployment `{}` is priced as the model of that name. Pass --price if it serves another.",
                main.slug
            ));
        }
        let wire: Rc<dyn Wire> = match settings.api() {
            Api::Chat => Rc::new(chat::Chat(endpoint.clone())),
            Api::Messages => Rc::new(messages::Messages(endpoint.clone())),
            Api::Responses => Rc::new(responses::Responses(endpoint.clone())),
        };
        let server = Some(Server { endpoint, catalog });
        Ok(Self { main, compact, notices, fallback, wire, server })
    }

    /// Recorded replies cost nothing.
    pub fn recorded(recording: Rc<Recording>) -> Self {
        let main =
            ModelInfo { slug: recording.start.settings.model.clone().unwrap_or_default(), ..ModelInfo::default() };
        Self { compact: main.clone(), main, notices: Vec::new(), fallback: None, wire: recording, server: None }
    }

    /// Another model of the same provider.
    fn describe(&self, slug: &str, price: Option<ListPrice>) -> Result<ModelInfo> {
        match &self.server {
            _ if slug == self.main.slug => Ok(self.main.clone()),
            Some(server) => server.catalog.describe(slug, price),
            None => Ok(ModelInfo { slug: slug.into(), ..ModelInfo::default() }),
        }
    }

    /// Makes a free call that needs the key, and says what came of it. Fails if the key is refused.
    pub async fn try_key(&self) -> Result<String> {
        let server = self.server.as_ref().context("a recording needs no key")?;
        server.endpoint.try_key(server.catalog.key_check()).await
    }
}

fn compact_model(catalog: &Catalog, settings: &Settings, main: &ModelInfo) -> Result<ModelInfo> {
    match settings.compact_model.as_deref() {
        Some(slug) if slug == main.slug => Ok(main.clone()),
        // `--price` is for the main model, so it stands in only where the other has none of its own.
        Some(slug) => catalog.describe(slug, None).or_else(|_| catalog.describe(slug, settings.price)),
        None => {
            let small = settings.preset().small_model.filter(|slug| *slug != main.slug && catalog.serves(slug));
            Ok(small.and_then(|slug| catalog.describe(slug, None).ok()).unwrap_or(main.clone()))
        }
    }
}

fn fallback_model(catalog: &Catalog, settings: &Settings, main: &ModelInfo) -> Result<Option<ModelInfo>> {
    let Some(slug) = settings.fallback_model.as_deref().filter(|slug| !slug.is_empty() && *slug != main.slug) else {
        return Ok(None);
    };
    catalog.check_served(slug).context("cannot use --fallback-model")?;
    let fallback = catalog.describe(slug, None).ok();
    ensure!(
        fallback.is_some(),
        "no price is known for --fallback-model `{slug}`, and --price is for --model alone. Choose another fallback"
    );
    Ok(fallback)
}
