//! The cap on what all of a run's agents spend together.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::str::FromStr;

use tokio::sync::Notify;

use super::price::{Price, Prices};
use super::usage::Tokens;
use crate::error::Problem;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cap {
    Tokens(f64),
    Dollars(f64),
}

impl FromStr for Cap {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase().replace([' ', '_'], "");
        let number = |text: &str, scale: f64| {
            let is_decimal = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
            text.parse::<f64>().ok().filter(|&number| is_decimal && number > 0.0).map(|number| number * scale)
        };
        let tokens = text.strip_suffix("tokens").unwrap_or(&text);
        let cap = match text.strip_prefix('$').or(text.strip_suffix("usd")).or(text.strip_suffix('$')) {
            Some(dollars) => number(dollars, 1.0).map(Self::Dollars),
            None => [("k", 1e3), ("m", 1e6), ("", 1.0)]
                .into_iter()
                .find_map(|(unit, scale)| number(tokens.strip_suffix(unit)?, scale))
                // A smaller number was surely meant as money.
                .filter(|&tokens| tokens >= 100.0)
                .map(|tokens| Self::Tokens(tokens.round())),
        };
        cap.ok_or("write tokens, such as 500k or 2M, or dollars, such as 5usd".into())
    }
}

impl fmt::Display for Cap {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tokens(tokens) => write!(out, "{tokens} tokens"),
            Self::Dollars(dollars) if *dollars < 0.1 => write!(out, "${dollars:.4}"),
            Self::Dollars(dollars) => write!(out, "${dollars:.2}"),
        }
    }
}

pub struct Budget {
    cap: Option<Cap>,
    prices: Prices,
    spent: Cell<f64>,
    has_estimates: Cell<bool>,
    /// The requests under way, and the most that they are expected to cost.
    held: Cell<(usize, f64)>,
    settled: Notify,
}

/// How one request's tokens count against the cap.
#[derive(Clone, Copy)]
pub(super) enum Rate {
    Tokens,
    Dollars { price: Price, is_premium: bool },
}

impl Rate {
    fn cost(self, tokens: Tokens) -> f64 {
        match self {
            Self::Tokens => tokens.input() as f64 + tokens.output as f64,
            Self::Dollars { price, is_premium } => price.dollars(tokens, is_premium),
        }
    }
}

/// A request's share of the budget. Dropping it pays for `tokens` and frees the rest.
pub(super) struct Hold {
    budget: Rc<Budget>,
    rate: Rate,
    held: f64,
    pub tokens: Tokens,
    pub is_estimate: bool,
}

impl Budget {
    pub fn new(cap: Option<Cap>, prices: Prices) -> Rc<Self> {
        Rc::new(Self {
            cap,
            prices,
            spent: 0.0.into(),
            has_estimates: false.into(),
            held: Cell::default(),
            settled: Notify::new(),
        })
    }

    fn limit(&self) -> f64 {
        self.cap.map_or(f64::INFINITY, |(Cap::Tokens(limit) | Cap::Dollars(limit))| limit)
    }

    /// An error once nothing is left.
    pub fn check(&self) -> Result<(), Problem> {
        let Some(cap) = self.cap.filter(|_| self.spent.get() >= self.limit()) else { return Ok(()) };
        let (spent, more) = match cap {
            Cap::Tokens(_) => (Cap::Tokens(self.spent.get()), format!("{}", (self.spent.get() * 2.0).ceil())),
            Cap::Dollars(_) => {
                (Cap::Dollars(self.spent.get()), format!("{:.2}usd", (self.spent.get() * 2.0).max(0.01)))
            }
        };
        let about = if self.has_estimates.get() { "an estimated " } else { "" };
        let hint = format!("allow more with --budget {more}");
        Err(Problem::failure(format!("the budget of {cap} is used up: the run took {about}{spent}"), hint))
    }

    pub(super) fn rate(&self, model: &str, is_premium: bool) -> Result<Rate, Problem> {
        let Some(Cap::Dollars(_)) = self.cap else { return Ok(Rate::Tokens) };
        let unknown = || {
            let line = format!("{} = {{ input = 3, output = 15 }}", toml::Value::from(model));
            let hint =
                format!("give --budget in tokens, or add to [prices] in your settings a line like: {line}");
            Problem::failure(format!("the budget is in dollars, but the price of `{model}` is unknown"), hint)
        };
        Ok(Rate::Dollars { price: Price::of(model, &self.prices).ok_or_else(unknown)?, is_premium })
    }

    /// Near the cap, requests go one at a time, so that only one can overshoot it.
    pub(super) async fn hold(self: &Rc<Self>, rate: Rate, expected: Tokens) -> Result<Hold, Problem> {
        let cost = rate.cost(expected).min(self.limit());
        loop {
            self.check()?;
            let (requests, held) = self.held.get();
            if requests == 0 || self.spent.get() + held < self.limit() {
                self.held.set((requests + 1, held + cost));
                return Ok(Hold {
                    budget: self.clone(),
                    rate,
                    held: cost,
                    tokens: Tokens::default(),
                    is_estimate: false,
                });
            }
            self.settled.notified().await;
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.budget.held.update(|(requests, held)| (requests - 1, held - self.held));
        self.budget.spent.update(|spent| spent + self.rate.cost(self.tokens));
        self.budget.has_estimates.update(|has| has || self.is_estimate);
        self.budget.settled.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_is_tokens_or_dollars() {
        for (text, cap) in [("1.5M", 1.5e6), ("500k tokens", 5e5), ("20_000", 2e4)] {
            assert_eq!(text.parse(), Ok(Cap::Tokens(cap)));
        }
        for text in ["$2.50", "2.5usd", "2.5 USD"] {
            assert_eq!(text.parse(), Ok(Cap::Dollars(2.5)));
        }
        for text in ["", "5", ".50", "0k", "-1k", "$", "infusd", "1e9", "5eur"] {
            assert!(text.parse::<Cap>().is_err(), "{text}");
        }
    }

    #[tokio::test]
    async fn requests_made_all_at_once_overshoot_by_one_at_most() {
        let mut rng = fastrand::Rng::with_seed(13);
        for _ in 0..200 {
            let limit = rng.u64(100..5000) as f64;
            let budget = Budget::new(Some(Cap::Tokens(limit)), Prices::new());
            let requests =
                (0..100).map(|_| (rng.u64(50..=300), rng.usize(..5))).map(async |(output, turns)| {
                    let mut hold =
                        budget.hold(Rate::Tokens, Tokens { output: 300, ..Tokens::default() }).await?;
                    for _ in 0..turns {
                        tokio::task::yield_now().await;
                    }
                    hold.tokens.output = output;
                    Ok::<_, Problem>(())
                });
            futures::future::join_all(requests).await;
            assert!(
                (limit..limit + 300.0).contains(&budget.spent.get()),
                "{} of {limit}",
                budget.spent.get()
            );
        }
    }

    #[test]
    fn money_needs_a_price() {
        let own = Prices::from([("mine".into(), Price { input: 1.0, output: 2.0, cached: Some(0.5) })]);
        let budget = Budget::new(Some(Cap::Dollars(1.0)), own);
        let tokens = Tokens { fresh: 100_000, cache_written: 0, cached: 100_000, output: 1_000_000 };
        let cost = |model| budget.rate(model, false).map(|rate| format!("{:.2}", rate.cost(tokens))).ok();
        assert_eq!(
            ["mine", "claude-sonnet-9", "other"].map(cost),
            [Some("2.15".into()), Some("15.33".into()), None]
        );
    }
}
