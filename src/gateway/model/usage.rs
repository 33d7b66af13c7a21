//! Counting tokens in a provider's reply as it streams past.

use serde::Deserialize;

/// An event, or a whole reply that is not streamed. A longer one is not read, and so is estimated.
pub const MAX_EVENT_BYTES: usize = 16 << 20;

/// Each token is in one of these.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tokens {
    pub fresh: u64,
    pub cache_written: u64,
    pub cached: u64,
    pub output: u64,
}

impl Tokens {
    pub fn input(self) -> u64 {
        self.fresh.saturating_add(self.cache_written).saturating_add(self.cached)
    }

    pub fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            fresh: with(self.fresh, other.fresh),
            cache_written: with(self.cache_written, other.cache_written),
            cached: with(self.cached, other.cached),
            output: with(self.output, other.output),
        }
    }
}

#[derive(Default)]
pub struct Meter {
    /// Whether the reply is one JSON value and not events. Its first byte tells.
    is_whole: Option<bool>,
    unread: Vec<u8>,
    pub bytes: u64,
    pub tokens: Tokens,
    /// Whether the provider has said how much it wrote.
    pub is_final: bool,
}

impl Meter {
    pub fn push(&mut self, chunk: &[u8]) {
        self.bytes += chunk.len() as u64;
        self.is_whole = self.is_whole.or(chunk.trim_ascii_start().first().map(|byte| b"{[".contains(byte)));
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if self.unread.len() <= MAX_EVENT_BYTES {
                self.unread.extend(piece);
            }
            if piece.ends_with(b"\n") && self.is_whole != Some(true) {
                self.flush();
            }
        }
    }

    /// Reads what is left as it is.
    pub fn flush(&mut self) {
        let unread = std::mem::take(&mut self.unread);
        if unread.len() > MAX_EVENT_BYTES || memchr::memmem::find(&unread, b"\"usage").is_none() {
            return;
        }
        let json = unread.strip_prefix(b"data:").unwrap_or(&unread).trim_ascii_start();
        let events = match json.first() {
            Some(b'[') => serde_json::from_slice(json),
            _ => serde_json::from_slice(json).map(|event: Event| vec![event]),
        };
        for Event { usage, message, response } in events.unwrap_or_default() {
            let [opening, closing] = [message, response].map(|inner| inner.and_then(|inner| inner.usage));
            self.is_final |= usage.is_some() || closing.is_some();
            // Within one reply, each count is a running total.
            for usage in [usage, opening, closing].into_iter().flatten() {
                self.tokens = self.tokens.combine(usage.tokens(), u64::max);
            }
        }
    }
}

/// Only these places count, because a reply also repeats text that the guest chose.
#[derive(Deserialize)]
struct Event {
    #[serde(alias = "usageMetadata")]
    usage: Option<Usage>,
    message: Option<Inner>,
    response: Option<Inner>,
}

#[derive(Deserialize)]
struct Inner {
    usage: Option<Usage>,
}

/// The names that any of the APIs uses.
#[derive(Deserialize)]
struct Usage {
    input_tokens: Option<u64>,
    #[serde(alias = "promptTokenCount")]
    prompt_tokens: Option<u64>,
    output_tokens: Option<u64>,
    #[serde(alias = "candidatesTokenCount")]
    completion_tokens: Option<u64>,
    #[serde(rename = "thoughtsTokenCount")]
    thoughts: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    input_tokens_details: Option<Details>,
    prompt_tokens_details: Option<Details>,
    #[serde(rename = "cachedContentTokenCount")]
    cached_content: Option<u64>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
}

impl Usage {
    fn tokens(self) -> Tokens {
        let details = self.input_tokens_details.or(self.prompt_tokens_details);
        let cached_within = details.and_then(|details| details.cached_tokens).or(self.cached_content);
        let [input, output] =
            [self.input_tokens.max(self.prompt_tokens), self.output_tokens.max(self.completion_tokens)];
        Tokens {
            fresh: input.unwrap_or(0).saturating_sub(cached_within.unwrap_or(0)),
            cache_written: self.cache_creation_input_tokens.unwrap_or(0),
            cached: cached_within.or(self.cache_read_input_tokens).unwrap_or(0),
            output: output.unwrap_or(0).saturating_add(self.thoughts.unwrap_or(0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DECOY: &str =
        r#"data: {"response": {"metadata": {"usage": {"input_tokens": 999999}}}, "delta": "\"usage\""}"#;

    /// Replies that each used 90 fresh, 10 cached and 20 output tokens.
    fn replies() -> Vec<String> {
        let streams = [
            r#"event: message_start
            data: {"message": {"usage": {"input_tokens": 90, "cache_read_input_tokens": 10, "output_tokens": 1}}}
            data: {"usage": {"input_tokens": null, "output_tokens": 20}}"#,
            r#"data: {"response": {"usage": null}}
            data: {"response": {"usage": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 10}, "output_tokens": 20}}}"#,
            r#"data:{"usage": {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 10}, "completion_tokens": 20}}
            data: [DONE]"#,
            r#"data: {"usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 10, "candidatesTokenCount": 2}}
            data: {"usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 10, "candidatesTokenCount": 15, "thoughtsTokenCount": 5}}"#,
        ];
        let whole = "{\n \"usage\": {\n\"input_tokens\": 90, \"cache_read_input_tokens\": 10, \"output_tokens\": 20}}";
        let events =
            streams.map(|stream| stream.lines().flat_map(|line| [DECOY, line.trim()]).collect::<Vec<_>>());
        let streams =
            ["\n\n", "\r\n\r\n"].into_iter().flat_map(|gap| events.clone().map(|events| events.join(gap)));
        streams.chain([whole.into(), format!("\n [{whole},\n{whole}]")]).collect()
    }

    #[test]
    fn every_api_counts_the_same_however_its_reply_is_split() {
        let mut rng = fastrand::Rng::with_seed(12);
        for reply in replies().iter().cycle().take(1000) {
            let mut meter = Meter::default();
            reply.as_bytes().chunks(rng.usize(1..200)).for_each(|chunk| meter.push(chunk));
            meter.flush();
            let expected = Tokens { fresh: 90, cache_written: 0, cached: 10, output: 20 };
            assert_eq!((meter.tokens, meter.is_final), (expected, true), "{reply}");
        }
    }

    #[test]
    fn a_stream_that_is_cut_short_is_not_final() {
        let mut meter = Meter::default();
        meter.push(replies()[0].rsplit_once("data").unwrap().0.as_bytes());
        meter.flush();
        assert_eq!((meter.tokens.fresh, meter.is_final), (90, false));
    }

    #[test]
    fn an_endless_event_takes_no_more_memory() {
        let mut meter = Meter::default();
        (0..40).for_each(|_| meter.push(&[b'x'; 1 << 20]));
        assert!(meter.unread.len() <= MAX_EVENT_BYTES + (1 << 20));
        meter.push(b"\ndata: {\"usage\": {\"output_tokens\": 3}}\n");
        assert_eq!(meter.tokens.output, 3);
    }
}
