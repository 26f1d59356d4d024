//! Finds a model's price and window in the endpoint's list, before any money is spent.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use shared_schema::ListPrice;

use super::price::Price;

#[derive(Debug, Clone, Default)]
pub struct ModelInfo {
    pub slug: String,
    pub price: Price,
    pub window: Option<u64>,
    pub max_output: Option<u64>,
}

pub struct Catalog {
    /// Empty where the endpoint has no list.
    pub models: Vec<Value>,
    pub endpoint: String,
    pub is_loopback: bool,
}

/// Anthropic's models cache a prompt only when asked to.
pub fn caches_on_request(slug: &str) -> bool {
    slug.trim_start_matches('~').starts_with("anthropic/")
}

impl Catalog {
    fn ids(&self) -> impl Iterator<Item = &str> {
        self.models.iter().filter_map(|model| model["id"].as_str())
    }

    pub fn only_model(&self) -> Option<&str> {
        self.ids().next().filter(|_| self.models.len() == 1)
    }

    /// Whether the list has OpenRouter's shape, so that the endpoint takes OpenRouter's own fields.
    pub fn is_router(&self) -> bool {
        self.models.iter().any(|model| model["pricing"]["prompt"].is_string())
    }

    fn entry(&self, slug: &str) -> Option<&Value> {
        let named = |name: &str| self.models.iter().find(|model| model["id"] == name);
        // Ollama adds `:latest`, OpenRouter takes variants such as `:nitro`, and llama.cpp answers to any name.
        named(slug)
            .or_else(|| named(&format!("{slug}:latest")))
            .or_else(|| named(slug.rsplit_once(':')?.0))
            .or_else(|| self.models.first().filter(|model| self.models.len() == 1 && model["owned_by"] == "llamacpp"))
    }

    pub fn describe(&self, slug: &str, given: Option<ListPrice>) -> Result<ModelInfo> {
        let entry = match self.entry(slug) {
            Some(entry) => entry,
            None if self.models.is_empty() => &Value::Null,
            None => bail!(
                "{} has no model `{slug}`. Choose one with --model, such as {}",
                self.endpoint,
                self.nearest(slug).join(", ")
            ),
        };
        let takes_tools =
            entry["supported_parameters"].as_array().is_none_or(|names| names.iter().any(|name| name == "tools"));
        ensure!(takes_tools, "`{slug}` cannot call tools. Choose another with --model");
        let is_free = self.is_loopback && entry["pricing"].is_null();
        let price = given
            .map(Price::given)
            .or_else(|| Price::listed(&entry["pricing"]))
            .or_else(|| is_free.then(Price::default));
        let price = price.with_context(|| {
            format!("{} lists no price for `{slug}`, so the dollar limit could not be kept. Pass --price IN,OUT in dollars per million tokens (0,0 if it is free)", self.endpoint)
        })?;
        let windows = [
            &entry["context_length"],
            &entry["max_model_len"],
            &entry["meta"]["n_ctx"],
            &entry["top_provider"]["context_length"],
        ];
        Ok(ModelInfo {
            slug: slug.into(),
            price: if caches_on_request(slug) { price.with_paid_cache_writes() } else { price },
            window: windows.into_iter().filter_map(Value::as_u64).filter(|&tokens| tokens > 0).min(),
            max_output: entry["top_provider"]["max_completion_tokens"].as_u64().filter(|&tokens| tokens > 0),
        })
    }

    fn nearest(&self, slug: &str) -> Vec<&str> {
        let slug = slug.to_lowercase();
        let words: Vec<&str> = slug.split(|c: char| !c.is_alphanumeric()).collect();
        let mut ids: Vec<&str> = self.ids().collect();
        ids.sort_by_cached_key(|id| {
            (words.iter().filter(|word| !id.to_lowercase().contains(**word)).count(), id.len())
        });
        ids.truncate(3);
        ids
    }
}
