//! Finds a model's price, window and dialect, before any money is spent.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use shared_schema::{Api, ListPrice, Preset, Provider, Quirk, Settings, Usd};
use url::Url;

use super::dialect::{Dialect, is_claude};
use super::endpoint::KeyCheck;
use super::price::{self, Known, Price};
use crate::http;

/// How llama.cpp, vLLM and Ollama sign the entries of their lists.
const OWN_SERVERS: [&str; 3] = ["llamacpp", "vllm", "library"];

#[derive(Debug, Clone, Default)]
pub struct ModelInfo {
    pub slug: String,
    pub price: Price,
    pub window: Option<u64>,
    pub dialect: Dialect,
}

pub struct Catalog {
    /// Empty where the endpoint has no list.
    models: Vec<Value>,
    url: Url,
    /// As named, or as the address shows.
    provider: Option<Provider>,
    api: Api,
    given_prices: BTreeMap<String, ListPrice>,
}

impl Catalog {
    pub fn new(models: Vec<Value>, url: &Url, settings: &Settings) -> Self {
        let provider = settings.provider().or_else(|| Provider::at(url.as_str()));
        Self { models, url: url.clone(), provider, api: settings.api(), given_prices: settings.given_prices.clone() }
    }

    fn preset(&self) -> Preset {
        self.provider.map_or(Preset::COMPATIBLE, Provider::preset)
    }

    fn ids(&self) -> impl Iterator<Item = &str> {
        self.models.iter().filter_map(id_of)
    }

    pub fn default_model(&self) -> Result<&str> {
        let only = self.ids().next().filter(|_| self.models.len() == 1 && self.provider != Some(Provider::Azure));
        let usual = match self.provider {
            Some(provider) => provider.preset().model,
            None => Provider::Openrouter.preset().model,
        };
        only.or(usual).with_context(|| match self.provider {
            Some(Provider::Azure) => "Azure serves deployments. Name yours with --model".into(),
            _ => format!("{} has no default model. Choose one with --model{}", self.url, self.suggestions("")),
        })
    }

    /// Groq's list has OpenRouter's prices too, so only the rest of the shape shows a router.
    fn is_router(&self) -> bool {
        let has_shape = |model: &Value| {
            model["pricing"]["prompt"].is_string()
                && (model["top_provider"].is_object() || model["supported_parameters"].is_array())
                && model["max_output_length"].is_null()
        };
        self.provider.map_or_else(|| self.models.iter().any(has_shape), |provider| provider == Provider::Openrouter)
    }

    pub fn key_check(&self) -> KeyCheck {
        if self.is_router() {
            KeyCheck::AskRouter
        } else if self.preset().vendor.is_some() && !self.models.is_empty() && Provider::at(self.url.as_str()).is_some()
        {
            KeyCheck::DoneByListing
        } else {
            KeyCheck::EmptyRequest
        }
    }

    fn entry(&self, slug: &str) -> Option<&Value> {
        let slug = slug.trim_start_matches("models/");
        let named = |name: &str| self.models.iter().find(|model| id_of(model) == Some(name));
        // Ollama adds `:latest`, OpenRouter takes variants such as `:nitro`, and llama.cpp answers to any name.
        named(slug)
            .or_else(|| named(&format!("{slug}:latest")))
            .or_else(|| named(slug.rsplit_once(':')?.0))
            .or_else(|| self.models.iter().find(|model| id_of(model).map(price::undated) == Some(slug)))
            .or_else(|| self.models.first().filter(|model| self.models.len() == 1 && model["owned_by"] == "llamacpp"))
    }

    /// As far as the list tells. Azure's leaves out the deployments.
    pub fn serves(&self, slug: &str) -> bool {
        self.models.is_empty() || self.provider == Some(Provider::Azure) || self.entry(slug).is_some()
    }

    pub fn check_served(&self, slug: &str) -> Result<()> {
        // Vendors answer to aliases that they do not list.
        let may_be_alias = || slug.ends_with("-latest") && self.known(slug, &Value::Null).is_some();
        ensure!(
            self.serves(slug) || may_be_alias(),
            "{} has no model `{slug}`. Choose one with --model{}",
            self.url,
            self.suggestions(slug)
        );
        let parameters = self.entry(slug).and_then(|entry| entry["supported_parameters"].as_array());
        let takes_tools = parameters.is_none_or(|names| names.iter().any(|name| name == "tools"));
        ensure!(takes_tools, "`{slug}` cannot call tools. Choose another with --model");
        Ok(())
    }

    /// From now on `slug` has this price, whichever role it is in.
    pub fn set_price(&mut self, slug: &str, price: ListPrice) {
        self.given_prices.insert(slug.into(), price);
    }

    pub fn describe(&self, slug: &str, given: Option<ListPrice>) -> Result<ModelInfo> {
        self.check_served(slug)?;
        let entry = self.entry(slug).unwrap_or(&Value::Null);
        let known = if entry["pricing"].is_null() { self.known(slug, entry) } else { None };
        let known_window = known.as_ref().and_then(|known| known.window);
        let price = given
            .or(self.given_prices.get(slug).copied())
            .map(Price::given)
            .or_else(|| Price::listed(&entry["pricing"]))
            .or(known.map(|known| known.price))
            .or_else(|| self.is_free(slug, entry).then(Price::default));
        let price = price.with_context(|| {
            format!(
                "{} lists no price for `{slug}` and none is built in, so the dollar limit could not be kept. \
                 Pass --price IN,OUT in dollars per million tokens (0,0 if it is free)",
                self.url
            )
        })?;
        let windows = ["context_length", "max_model_len", "max_input_tokens", "max_context_length", "context_window"]
            .map(|name| &entry[name]);
        let nested_windows = [&entry["meta"]["n_ctx"], &entry["top_provider"]["context_length"]];
        let pays_for_cache_writes = is_claude(slug) || slug.contains("gpt-") || self.api != Api::Chat;
        Ok(ModelInfo {
            slug: slug.into(),
            price: if pays_for_cache_writes { price.with_paid_cache_writes() } else { price },
            window: least(windows.into_iter().chain(nested_windows)).or(known_window),
            dialect: self.dialect(slug, entry),
        })
    }

    fn dialect(&self, slug: &str, entry: &Value) -> Dialect {
        let dialect = Dialect::default();
        let preset = self.preset();
        if self.is_router() {
            dialect.add(&[Quirk::Router]);
        } else if preset.vendor.is_none() || self.is_borrowed() {
            dialect.add_by_name(slug);
        } else {
            dialect.add(preset.quirks);
        }
        dialect.add_by_capabilities(&entry["capabilities"]);
        let limits = ["max_output_length", "max_output_tokens", "max_completion_tokens"].map(|name| &entry[name]);
        // Only Anthropic's list, which has `capabilities`, means the reply by `max_tokens`.
        let anthropics = entry["capabilities"]["effort"].is_object().then_some(&entry["max_tokens"]);
        let routers = &entry["top_provider"]["max_completion_tokens"];
        if let Some(tokens) = least(limits.into_iter().chain(anthropics).chain([routers])) {
            dialect.limit_output(tokens);
        }
        dialect
    }

    /// `OPENAI_BASE_URL` and `ANTHROPIC_BASE_URL` often lead to another vendor's models.
    fn is_borrowed(&self) -> bool {
        matches!(self.provider, Some(Provider::Openai | Provider::Anthropic))
            && Provider::at(self.url.as_str()) != self.provider
    }

    fn is_own_server(&self, entry: &Value) -> bool {
        self.provider.map_or_else(|| is_from_own_server(entry), |provider| provider.preset().vendor.is_none())
    }

    /// The built-in price: the provider's, or behind a gateway that of the vendor whose model it is.
    fn known(&self, slug: &str, entry: &Value) -> Option<Known> {
        match self.preset().vendor {
            _ if self.is_own_server(entry) => None,
            Some(vendor) if self.is_borrowed() => price::by_name(slug).or_else(|| price::of_vendor(vendor, slug)),
            Some(vendor) => price::of_vendor(vendor, slug),
            None => match (!http::is_loopback(&self.url)).then(|| price::vendor_at(&self.url)).flatten() {
                Some(host) => price::of_vendor(host, slug),
                None => price::by_name(slug),
            },
        }
    }

    /// Loopback alone does not make a model free, since a gateway to a vendor may sit there.
    fn is_free(&self, slug: &str, entry: &Value) -> bool {
        let may_be_no_vendors = self.provider.is_none() || (self.is_borrowed() && is_from_own_server(entry));
        // Where the user has priced one name, the others may be aliases of paid models too.
        let charges = self.given_prices.values().any(|price| price.usual.input + price.usual.output > Usd::ZERO);
        let may_run_here = self.is_own_server(entry) || (may_be_no_vendors && !charges && !price::is_only_sold(slug));
        may_run_here && http::is_loopback(&self.url) && entry["pricing"].is_null()
    }

    fn suggestions(&self, slug: &str) -> String {
        let slug = slug.to_lowercase();
        let words: Vec<&str> = slug.split(|c: char| !c.is_alphanumeric()).collect();
        let mut ids: Vec<&str> = self.ids().collect();
        ids.sort_by_cached_key(|id| {
            (words.iter().filter(|word| !id.to_lowercase().contains(**word)).count(), id.len())
        });
        ids.truncate(3);
        if ids.is_empty() { String::new() } else { format!(", such as {}", ids.join(", ")) }
    }
}

fn is_from_own_server(entry: &Value) -> bool {
    OWN_SERVERS.iter().any(|owner| entry["owned_by"] == *owner)
}

/// Gemini lists its ids under `models/`.
fn id_of(model: &Value) -> Option<&str> {
    model["id"].as_str().map(|id| id.trim_start_matches("models/"))
}

fn least<'a>(counts: impl Iterator<Item = &'a Value>) -> Option<u64> {
    counts.filter_map(Value::as_u64).filter(|&tokens| tokens > 0).min()
}

#[cfg(test)]
mod tests;
