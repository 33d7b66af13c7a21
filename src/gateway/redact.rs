//! Blanking the key wherever a reply repeats it, as error messages do.

use memchr::memmem;
use secrecy::{ExposeSecret, SecretString};

/// A shorter key, such as the dummy that a local server takes, would match ordinary text.
const MIN_SECRET_BYTES: usize = 12;

pub struct Redactor {
    secret: SecretString,
    held: Vec<u8>,
}

impl Redactor {
    pub fn new(secret: SecretString) -> Self {
        Self { secret, held: Vec::new() }
    }

    /// Holds back only an ending that could be the start of the secret, so a stream is not delayed.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let secret = self.secret.expose_secret().as_bytes();
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend(chunk);
        if secret.len() >= MIN_SECRET_BYTES {
            for start in memmem::find_iter(&bytes, secret).collect::<Vec<_>>() {
                bytes[start..][..secret.len()].fill(b'*');
            }
            let begun = (1..secret.len()).rev().find(|&length| bytes.ends_with(&secret[..length]));
            self.held = bytes.split_off(bytes.len() - begun.unwrap_or(0));
        }
        bytes
    }

    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_split_anywhere_loses_only_the_secret() {
        const SECRET: &str = "sk-sk-0123456789";
        let pieces = [SECRET, "sk-", "sk-sk-012", "s", "text\n"];
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let reply = (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
            let mut redactor = Redactor::new(SECRET.into());
            let mut passed = reply
                .as_bytes()
                .chunks(rng.usize(1..30))
                .flat_map(|chunk| redactor.push(chunk))
                .collect::<Vec<_>>();
            passed.extend(redactor.finish());
            assert_eq!(String::from_utf8(passed).unwrap(), reply.replace(SECRET, &"*".repeat(SECRET.len())));
        }
    }
}
