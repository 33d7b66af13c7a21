//! One request's bill, which is paid however the request ends.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use super::budget::Hold;
use super::usage::{Meter, Tokens};

const BYTES_PER_INPUT_TOKEN: u64 = 4;
/// With the framing of its event.
const BYTES_PER_OUTPUT_TOKEN: u64 = 40;
/// Reasoning is paid for but not streamed, so only the time taken tells of it.
const OUTPUT_TOKENS_PER_SECOND: f64 = 200.0;
/// For a request that names no limit.
const DEFAULT_MAX_OUTPUT: u64 = 32_000;

pub fn expected(request_bytes: usize, max_output: Option<u64>) -> Tokens {
    let (fresh, output) =
        (request_bytes as u64 / BYTES_PER_INPUT_TOKEN, max_output.unwrap_or(DEFAULT_MAX_OUTPUT));
    Tokens { fresh, output, ..Tokens::default() }
}

pub struct Tab {
    hold: Hold,
    expected: Tokens,
    /// What the provider has reported for this VM.
    total: Rc<Cell<Tokens>>,
    /// When the provider began to work, if it did.
    pub started: Option<Instant>,
    pub meter: Meter,
}

impl Tab {
    pub fn new(hold: Hold, expected: Tokens, total: Rc<Cell<Tokens>>) -> Self {
        Self { hold, expected, total, started: None, meter: Meter::default() }
    }
}

impl Drop for Tab {
    /// The counts come last, so a guest could hang up just before them. The budget then takes an estimate.
    fn drop(&mut self) {
        let Some(started) = self.started else { return };
        self.meter.flush();
        let mut tokens = self.meter.tokens;
        self.total.update(|total| total.combine(tokens, u64::saturating_add));
        if !self.meter.is_final {
            let by_time = (started.elapsed().as_secs_f64() * OUTPUT_TOKENS_PER_SECOND) as u64;
            tokens.output = by_time.max(self.meter.bytes / BYTES_PER_OUTPUT_TOKEN).min(self.expected.output);
            if tokens.input() == 0 {
                tokens.fresh = self.expected.fresh;
            }
        }
        (self.hold.tokens, self.hold.is_estimate) = (tokens, !self.meter.is_final);
    }
}
