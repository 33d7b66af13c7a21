//! Blanking secrets wherever a reply repeats them, as error messages do. Lengths stay as they were.

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// What a URL cannot hold as it is.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Default, Clone)]
pub struct Redactor {
    spellings: Vec<Vec<u8>>,
    /// The ending in which a secret may have begun, as it came and as it is to go out.
    held: [Vec<u8>; 2],
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut spellings =
            secrets.into_iter().flat_map(spellings).map(String::into_bytes).collect::<Vec<_>>();
        spellings.retain(|spelling| !spelling.is_empty());
        spellings.sort();
        spellings.dedup();
        Self { spellings, ..Self::default() }
    }

    pub fn is_idle(&self) -> bool {
        self.spellings.is_empty()
    }

    /// Holds back the end of an unfinished line, so a stream of events is not delayed. How much must not
    /// depend on the secret, or a guest that has its guesses echoed would learn it from the cuts.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        if self.is_idle() {
            return chunk;
        }
        let [mut seen, mut shown] = std::mem::take(&mut self.held).map(|held| [&held[..], &chunk].concat());
        for secret in &self.spellings {
            memmem::find_iter(&seen, secret).for_each(|start| shown[start..][..secret.len()].fill(b'*'));
        }
        let longest = self.spellings.iter().map(Vec::len).max().unwrap_or(0);
        let begun = seen.iter().rev().take(longest).take_while(|&&byte| byte != b'\n').count();
        self.held = [&mut seen, &mut shown].map(|bytes| bytes.split_off(bytes.len() - begun));
        shown.into()
    }

    pub fn finish(self) -> Bytes {
        let [_, shown] = self.held;
        shown.into()
    }

    pub fn headers(&self, headers: &HeaderMap) -> HeaderMap {
        // Names arrive in lower case.
        let is_in_name = |name: &str| {
            self.spellings
                .iter()
                .any(|secret| memmem::find(name.as_bytes(), &secret.to_ascii_lowercase()).is_some())
        };
        let mut headers = super::http::keep(headers, |name| !is_in_name(name));
        for value in headers.values_mut().filter(|_| !self.is_idle()) {
            let mut redactor = self.clone();
            let redacted = [redactor.push(value.as_bytes().to_vec().into()), redactor.finish()].concat();
            *value = HeaderValue::from_bytes(&redacted).expect("stars are as valid as what they replace");
        }
        headers
    }
}

/// As it is, and as a URL, JSON or base64 holds it.
fn spellings(secret: &str) -> Vec<String> {
    let json = serde_json::Value::from(secret).to_string();
    let json = &json[1..json.len() - 1];
    let mut all = vec![
        secret.into(),
        utf8_percent_encode(secret, RESERVED).to_string(),
        json.into(),
        json.replace('/', r"\/"),
    ];
    // Only whole groups of three bytes look the same whatever surrounds them, and the secret can start anywhere in one.
    for rest in (0..3).filter_map(|skipped| secret.as_bytes().get(skipped..)) {
        let groups = &rest[..rest.len() / 3 * 3];
        all.extend([BASE64_STANDARD_NO_PAD.encode(groups), BASE64_URL_SAFE_NO_PAD.encode(groups)]);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(secrets: &[&str], reply: &str, chunk_bytes: usize) -> String {
        let mut redactor = Redactor::new(secrets.iter().copied());
        let chunks = reply.as_bytes().chunks(chunk_bytes);
        let mut passed = chunks.flat_map(|chunk| redactor.push(chunk.to_vec().into())).collect::<Vec<_>>();
        passed.extend(redactor.finish());
        String::from_utf8(passed).unwrap()
    }

    #[test]
    fn a_reply_split_anywhere_loses_only_the_secrets() {
        // One holds the other, as a header's value holds its token.
        let secrets = ["Key sk-sk-0123456789!", "sk-sk-0123456789"];
        let pieces = [secrets[0], secrets[1], "sk-", "sk-sk-012", "s", "Key ", "text\n"];
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let reply = (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
            let expected = secrets
                .iter()
                .fold(reply.clone(), |text, secret| text.replace(secret, &"*".repeat(secret.len())));
            assert_eq!(redact(&secrets, &reply, rng.usize(1..30)), expected);
        }
    }

    #[test]
    fn the_cuts_tell_nothing_of_the_secret() {
        let cuts = |secret| {
            let mut redactor = Redactor::new([secret]);
            ["a guess: sk-12", "3 and a guess: sk-1", "\nevent\n"]
                .map(|chunk| redactor.push(chunk.into()).len())
        };
        assert_eq!([cuts("sk-12999"), cuts("zzzzzzzz")], [[6, 19, 15]; 2]);
    }

    #[test]
    fn the_usual_encodings_are_blanked_too() {
        let secret = "ab/cd+ef\"gh=ijklmn";
        for encoded in ["ab%2Fcd%2Bef%22gh%3Dijklmn", r#"ab/cd+ef\"gh=ijklmn"#, r#"ab\/cd+ef\"gh=ijklmn"#] {
            assert_eq!(redact(&[secret], encoded, 5), "*".repeat(encoded.len()));
        }
        for user in ["", "u:", "us:", "use:"] {
            let shown = redact(&[secret], &BASE64_STANDARD_NO_PAD.encode(format!("{user}{secret}")), 5);
            assert!(shown.contains(&"*".repeat(20)), "{shown}");
        }
    }
}
