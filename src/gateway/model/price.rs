//! What tokens cost, in US dollars for a million.

use std::collections::BTreeMap;

use super::usage::Tokens;

/// A family's start and a word in its names, with the highest ordinary price in it, from the models.dev
/// catalogue of January 2027. The first that matches counts.
const FAMILIES: [(&str, &str, f64, f64); 15] = [
    ("claude-", "fable", 10.0, 50.0),
    ("claude-", "opus", 5.0, 25.0),
    ("claude-", "sonnet", 3.0, 15.0),
    ("claude-", "haiku", 1.0, 5.0),
    ("gpt-", "-astra", 10.0, 50.0),
    ("gpt-", "-sol", 4.0, 20.0),
    ("gpt-", "-terra", 2.0, 12.0),
    ("gpt-", "-luna", 0.2, 1.2),
    ("gpt-5", "-pro", 30.0, 180.0),
    ("gpt-5", "-mini", 0.75, 4.5),
    ("gpt-5", "-nano", 0.2, 1.25),
    ("gpt-5", "", 5.0, 30.0),
    ("gemini-", "-flash-lite", 0.3, 2.5),
    ("gemini-", "-flash", 1.5, 9.0),
    ("gemini-", "-pro", 2.0, 12.0),
];
/// As a share of the price of input. Writing is at the rate for a cache that lasts an hour.
const CACHE_READ: f64 = 0.1;
const CACHE_WRITE: f64 = 2.0;
/// Many models charge up to double for a request with more input than this.
const LONG_INPUT: u64 = 200_000;
/// The dearest of the faster services.
const PREMIUM: f64 = 6.0;

/// The user's own, by a model's exact name.
pub type Prices = BTreeMap<String, Price>;

#[derive(Debug, Clone, Copy, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached: Option<f64>,
}

impl Price {
    pub(super) fn of(model: &str, own: &Prices) -> Option<Self> {
        let family =
            FAMILIES.iter().find(|(start, word, ..)| model.starts_with(start) && model.contains(word));
        own.get(model).copied().or(family.map(|&(.., input, output)| Self { input, output, cached: None }))
    }

    pub(super) fn dollars(self, tokens: Tokens, is_premium: bool) -> f64 {
        let ordinary = self.input * (tokens.fresh as f64 + CACHE_WRITE * tokens.cache_written as f64)
            + self.cached.unwrap_or(self.input * CACHE_READ) * tokens.cached as f64
            + self.output * tokens.output as f64;
        let long = if tokens.input() > LONG_INPUT { 2.0 } else { 1.0 };
        ordinary * long * if is_premium { PREMIUM } else { 1.0 } / 1e6
    }
}
