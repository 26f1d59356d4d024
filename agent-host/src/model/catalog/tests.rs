//! Which model is the default, and which are priced, free or refused.

use serde_json::json;
use shared_schema::Tokens;

use super::*;

/// The dollars for a million tokens of output, or `None` where the model is refused.
fn output_price(settings: &Value, entry: &Value) -> Option<f64> {
    let settings: Settings = serde_json::from_value(settings.clone()).unwrap();
    let catalog = Catalog::new(vec![entry.clone()], &settings.model_url()?.parse().unwrap(), &settings);
    let model = catalog.describe(entry["id"].as_str()?, None).ok()?;
    let tokens = Tokens { output: 1_000_000, ..Tokens::default() };
    Some(Usd::dollars(model.price.bill(tokens, jiff::Timestamp::now())))
}

#[test]
fn every_presets_models_have_a_built_in_price() {
    for provider in Provider::all().filter(|provider| *provider != Provider::Openrouter) {
        for slug in [provider.preset().model, provider.preset().small_model].into_iter().flatten() {
            let price = output_price(&json!({ "provider": provider }), &json!({ "id": slug }));
            assert!(price > Some(0.0), "{slug}");
        }
    }
}

#[test]
fn a_server_that_answers_to_any_name_is_asked_for_its_own_model() {
    let settings = Settings { base_url: Some("http://127.0.0.1:1/v1".into()), ..Settings::default() };
    let listed = vec![json!({ "id": "tiny.gguf", "owned_by": "llamacpp" })];
    let catalog = Catalog::new(listed, &"http://127.0.0.1:1/v1".parse().unwrap(), &settings);
    assert_eq!(catalog.default_model().unwrap(), "tiny.gguf");
}

#[test]
fn a_vendors_model_is_never_free_on_loopback() {
    let plain = json!({ "base_url": "http://127.0.0.1:1/v1" });
    let anthropic = json!({ "provider": "anthropic", "base_url": "http://127.0.0.1:1/v1" });
    let priced =
        json!({ "base_url": "http://127.0.0.1:1/v1", "given_prices": { "small": { "input": 1, "output": 5 } } });
    for (settings, entry, price) in [
        (&priced, json!({ "id": "small" }), Some(5.0)),
        (&priced, json!({ "id": "large" }), None),
        (&plain, json!({ "id": "bedrock/us.anthropic.Claude-opus-9" }), None),
        (&plain, json!({ "id": "claude-opus-5-6" }), Some(20.0)),
        (&plain, json!({ "id": "anthropic/claude-haiku-4.5" }), Some(5.0)),
        (&plain, json!({ "id": "claude-opus-9" }), None),
        (&anthropic, json!({ "id": "my-alias" }), None),
        (&anthropic, json!({ "id": "kimi-k3" }), Some(15.0)),
        (&anthropic, json!({ "id": "tiny.gguf", "owned_by": "llamacpp" }), Some(0.0)),
        (&plain, json!({ "id": "openai/gpt-oss-20b" }), Some(0.0)),
        (&plain, json!({ "id": "deepseek-v3.2", "owned_by": "vllm" }), Some(0.0)),
        (&json!({ "provider": "ollama" }), json!({ "id": "mistral-large" }), Some(0.0)),
        (&json!({ "base_url": "https://gateway.invalid/v1" }), json!({ "id": "my-alias" }), None),
    ] {
        assert_eq!(output_price(settings, &entry), price, "{entry}");
    }
}
