//! Which endpoint a run talks to.
//!
//! A provider and an address count as a pair only when they were given in the same place. Otherwise an address left in
//! a variable or a file would get the key of a vendor that a flag names.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, Command};
use serde::Deserialize;
use shared_schema::{Provider, Settings};

use super::Flags;

/// For a new run that names no endpoint: the first provider whose key `read` finds.
pub fn choose_provider(settings: &mut Settings, read: impl Fn(&str) -> Option<String>) -> Result<()> {
    if settings.provider.is_some() || settings.base_url.is_some() {
        return Ok(());
    }
    let chosen = Provider::CHOSEN_BY_KEY.into_iter().find(|provider| read(provider.preset().key_variable).is_some());
    settings.provider = Some(chosen.with_context(|| {
        let is_set =
            |provider: &Provider| provider.preset().vendor.is_some() && read(provider.preset().key_variable).is_some();
        let advice = Provider::all()
            .find(is_set)
            .map_or("name another endpoint with --provider or --base-url".into(), |other| {
                format!("pass --provider {} to use {}", shared_schema::name_of(other), other.preset().key_variable)
            });
        let keys = Provider::CHOSEN_BY_KEY.map(|provider| provider.preset().key_variable).join(", ");
        format!("none of {keys} is set. Set one, or {advice}")
    })?);
    Ok(())
}

impl Flags {
    pub(super) fn apply_endpoint(&mut self, settings: &mut Settings) {
        let mut provider = self.provider.take();
        let mut url = self.base_url.take().filter(|url| !(url.is_from_variable && url.value.is_empty()));
        if is_typed(provider.as_ref()) || is_typed(url.as_ref()) {
            provider.take_if(|provider| provider.is_from_variable);
            url.take_if(|url| url.is_from_variable);
        }
        let provider = provider.map(|provider| provider.value);
        let url = url.map(|url| url.value);
        let is_new_provider = provider.is_some() && provider != settings.provider();
        let is_new_url = url.is_some() && url != settings.base_url;
        if is_new_provider && settings.provider.is_some() {
            settings.model = None;
        }
        if is_new_provider || is_new_url {
            // All of these were chosen for the earlier endpoint. One that was only the default leaves them alone.
            let was_named = settings.provider.is_some() || settings.base_url.is_some();
            if was_named && provider != settings.provider {
                settings.api = None;
                settings.fallback_model = None;
            }
            settings.price = None;
            settings.given_prices.clear();
            settings.compact_model = None;
            settings.provider_url = None;
            settings.provider = None;
            settings.base_url = url;
        }
        settings.provider = provider.or(settings.provider);
    }
}

fn is_typed<T>(given: Option<&Sourced<T>>) -> bool {
    given.is_some_and(|given| !given.is_from_variable)
}

#[derive(Debug, Clone, Deserialize)]
#[serde(transparent)]
pub struct Sourced<T> {
    value: T,
    #[serde(skip)]
    is_from_variable: bool,
}

/// Parses as the inner parser does, and notes whether a flag or its variable gave the value.
#[derive(Clone)]
pub struct WithSource<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for WithSource<P> {
    type Value = Sourced<P::Value>;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, text: &OsStr) -> Result<Self::Value, clap::Error> {
        self.parse_ref_(command, arg, text, ValueSource::CommandLine)
    }

    fn parse_ref_(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        text: &OsStr,
        source: ValueSource,
    ) -> Result<Self::Value, clap::Error> {
        let value = self.0.parse_ref(command, arg, text)?;
        Ok(Sourced { value, is_from_variable: source == ValueSource::EnvVariable })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(keys: &[&str]) -> Result<Option<Provider>> {
        let mut settings = Settings::default();
        choose_provider(&mut settings, |name| keys.contains(&name).then(String::new))?;
        Ok(settings.provider)
    }

    fn layered(layers: &[&str]) -> Settings {
        let mut settings = Settings::default();
        layers.iter().for_each(|layer| toml::from_str::<Flags>(layer).unwrap().apply(&mut settings, "/".as_ref()));
        settings
    }

    #[test]
    fn the_first_key_that_is_set_chooses() {
        assert_eq!(chosen(&["OPENAI_API_KEY", "OPENROUTER_API_KEY"]).unwrap(), Some(Provider::Openrouter));
        assert_eq!(chosen(&["OPENAI_API_KEY", "ANTHROPIC_API_KEY"]).unwrap(), Some(Provider::Anthropic));
        assert_eq!(chosen(&["GEMINI_API_KEY"]).unwrap(), Some(Provider::Gemini));
        assert!(chosen(&["GROQ_API_KEY"]).unwrap_err().to_string().ends_with("--provider groq to use GROQ_API_KEY"));
    }

    #[test]
    fn a_provider_and_an_address_from_different_places_are_no_pair() {
        let provider = "provider = 'anthropic'";
        let url = "base_url = 'http://gateway.invalid'";
        assert_eq!(layered(&[url, provider]).model_url(), Some("https://api.anthropic.com/v1"));
        assert_eq!(layered(&[provider, url]).preset().key_variable, "AGENT_HOST_API_KEY");
        let pair = format!("{provider}\n{url}");
        for later in [provider, url, ""] {
            let settings = layered(&[&pair, later]);
            assert_eq!(settings.provider, Some(Provider::Anthropic));
            assert_eq!(settings.model_url(), Some("http://gateway.invalid"));
        }
        assert_eq!(layered(&[&pair, "provider = 'openai'"]).model_url(), Some("https://api.openai.com/v1"));
    }

    #[test]
    fn another_provider_inherits_no_model_price_or_api() {
        let first = "provider = 'anthropic'\nmodel = 'm'\nfallback_model = 'f'\nprice = '1,2'\napi = 'messages'";
        let wanted = Settings { provider: Some(Provider::Openai), ..Settings::default() };
        assert_eq!(layered(&[first, "provider = 'openai'"]), wanted);
    }
}
