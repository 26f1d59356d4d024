//! Prices for endpoints that list none: our own short table, then the data set.

use super::{Price, data_set};

pub struct Known {
    pub price: Price,
    pub window: Option<u64>,
}

struct Newest {
    vendor: &'static str,
    name: &'static str,
    /// As `--price` takes it.
    price: &'static str,
    window: Option<u64>,
}

const fn newest(vendor: &'static str, name: &'static str, price: &'static str, window: Option<u64>) -> Newest {
    Newest { vendor, name, price, window }
}

/// As of 2026-12-26: models that the data set lacks. A test says when it has caught up with a row.
const NEWEST: [Newest; 7] = [
    newest("anthropic", "claude-sonnet-5-6", "2,10,0.1,2.5", Some(1_000_000)),
    newest("anthropic", "claude-opus-5-6", "4,20,0.2,5", Some(1_000_000)),
    newest("anthropic", "claude-fable-5-2", "8,40,0.2,10", Some(1_000_000)),
    newest("openai", "gpt-6.2-sol", "2,10,0.1,2.5/272000:4,15,0.2,5", Some(922_000)),
    newest("openai", "gpt-6.3-astra", "8,40,0.4,10/272000:16,60,0.8,20", Some(922_000)),
    // Sources give both this and half of it. The limit needs the higher.
    newest("google", "gemini-4-carbon", "4,20,0.2", None),
    newest("google", "gemini-4-hydrogen", "1.5,7.5,0.075", None),
];

struct Family {
    start: &'static str,
    vendor: &'static str,
    /// Whether anyone can run such a model on a machine of their own.
    may_be_open: bool,
}

const fn family(start: &'static str, vendor: &'static str, may_be_open: bool) -> Family {
    Family { start, vendor, may_be_open }
}

const FAMILIES: [Family; 16] = [
    family("claude-", "anthropic", false),
    family("gpt-3", "openai", false),
    family("gpt-4", "openai", false),
    family("gpt-5", "openai", false),
    family("gpt-6", "openai", false),
    family("chatgpt-", "openai", false),
    family("o1", "openai", false),
    family("o3", "openai", false),
    family("o4-", "openai", false),
    family("gemini-", "google", false),
    family("grok-", "x-ai", false),
    family("deepseek-", "deepseek", true),
    family("kimi-", "moonshotai", true),
    family("mistral-", "mistral", true),
    family("codestral", "mistral", true),
    family("magistral", "mistral", true),
];

/// The price that `vendor` asks for exactly this model.
pub fn of_vendor(vendor: &'static str, slug: &str) -> Option<Known> {
    let name = slug.trim_start_matches("models/");
    let spelled = |name: &str| undated(name).replace('.', "-");
    let is_sold_there = |row: &&Newest| row.vendor == vendor || vendor == "azure";
    match NEWEST.iter().filter(is_sold_there).find(|row| spelled(row.name) == spelled(name)) {
        Some(row) => Some(Known { price: Price::given(row.price.parse().ok()?), window: row.window }),
        None => data_set::find(vendor, name),
    }
}

/// For a gateway: the price at the vendor that the name points to.
pub fn by_name(slug: &str) -> Option<Known> {
    let name = bare_name(slug);
    let family = family_of(name)?;
    // Under a prefix such as `deepseek-ai/`, an open model is someone else's to price.
    let is_vendors_own = |prefix: &str| family.vendor.starts_with(prefix);
    let is_sold_by_vendor =
        !family.may_be_open || slug.split_once('/').is_none_or(|(prefix, _)| is_vendors_own(prefix));
    is_sold_by_vendor.then(|| of_vendor(family.vendor, name))?
}

/// Whether the name is that of a model which nobody can run for free.
pub fn is_only_sold(slug: &str) -> bool {
    // Bedrock writes `us.anthropic.claude-…`.
    bare_name(slug).to_lowercase().split('.').filter_map(family_of).any(|family| !family.may_be_open)
}

fn bare_name(slug: &str) -> &str {
    slug.rsplit('/').next().unwrap_or(slug)
}

fn family_of(name: &str) -> Option<&'static Family> {
    FAMILIES.iter().find(|family| name.starts_with(family.start))
}

/// `name` without a snapshot's date, `-20251001` or `-2025-10-01`.
pub fn undated(name: &str) -> &str {
    let without = |form: &str| {
        let (start, end) = name.split_at_checked(name.len().checked_sub(form.len())?)?;
        let fits = end
            .bytes()
            .zip(form.bytes())
            .all(|(byte, wanted)| byte == wanted || (wanted == b'#' && byte.is_ascii_digit()));
        fits.then_some(start)
    };
    without("-20######").or_else(|| without("-20##-##-##")).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_table_holds_only_what_the_data_set_lacks() {
        for row in &NEWEST {
            assert!(of_vendor(row.vendor, row.name).is_some(), "{}", row.name);
            assert!(data_set::find(row.vendor, row.name).is_none(), "the data set now has {}; drop the row", row.name);
        }
    }

    #[test]
    fn only_a_date_may_follow_a_known_name() {
        assert!(by_name("openai/gpt-6.2-sol-2026-11-30").is_some());
        assert!(by_name("gpt-6.2-sol-pro").is_none());
        assert!(by_name("deepseek/deepseek-flash").is_some());
        assert!(by_name("deepseek-ai/deepseek-flash").is_none());
    }
}
