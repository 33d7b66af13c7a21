//! Text that looks like a credential.

use std::collections::HashSet;

use crate::repo::inspect::patterns::{Paths, Pattern};

/// The first group of each is the secret.
#[rustfmt::skip]
static SHAPES: [(&str, Pattern); 12] = [
    ("a private key", Pattern::new(
        r#"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:\\[nr]|[\s"',+]|[\w-]+: .*)*([A-Za-z0-9+/]{40,}(?:\s+[A-Za-z0-9+/]{40,})*)"#)),
    ("an AWS key", Pattern::new(r"\b(?:AKIA|ASIA)([A-Z0-9]{16})\b")),
    ("a GitHub token", Pattern::new(r"\b(?:gh[pousr]_|github_pat_)(\w{36,})")),
    ("a GitLab token", Pattern::new(r"\bgl(?:pat|rt|dt|ptt)-([\w-]{20,})")),
    ("a model provider's key", Pattern::new(r"\b(?:sk-(?:ant-|proj-|or-)?|hf_|gsk_|xai-)([\w-]{32,})")),
    ("a Google key", Pattern::new(r"\b(?:AIza|GOCSPX-|ya29\.)([\w-]{28,})")),
    ("a Slack token", Pattern::new(r"\b(?:xox[abeprs]-|xapp-|slack\.com/services/)([\w/-]{24,})")),
    ("a Stripe key", Pattern::new(r"\b[sr]k_live_(\w{20,})")),
    ("a package registry's token", Pattern::new(r"\b(?:npm_|pypi-AgE|rubygems_|dckr_pat_)([A-Za-z0-9][\w-]{26,})")),
    ("an age key", Pattern::new(r"AGE-SECRET-KEY-1([A-Z0-9]{50,})")),
    ("a password in a URL", Pattern::new(r#"://[\w.%+-]*:([^\s/@:"'$<{\[]{10,})@[\w-]"#)),
    (ASSIGNED, Pattern::new(
        r#"(?i-u:secret|token|passw(?:or)?d|(?:api|access|private|secret|account)[_-]?key|_auth)["']?[ \t]*(?::=|=>|[:=])[ \t]*["']?([\w+/=!@#%^&*~-]{20,})(?:["'\s,;]|$)"#)),
];
const ASSIGNED: &str = "a random value under a secret's name";

static PLACEHOLDER: Pattern = Pattern::new(
    r"(?i-u)example|xxxx|dummy|placeholder|redacted|changeme|sample|fake|your|secret|passw|123456|abcdef|000000",
);
/// These, like tests, are full of invented passwords, so only a known shape counts there.
static INVENTED: Paths = Paths::new("*.{example,sample,template}");

/// What kind of secret `new` has that `old` does not, and its offset.
pub fn find(path: &[u8], old: &str, new: &str) -> Option<(&'static str, usize)> {
    let is_invented = INVENTED.has(path) || crate::repo::inspect::suite::is_test(path);
    SHAPES.iter().filter(|(what, _)| !(is_invented && *what == ASSIGNED)).find_map(|(what, shape)| {
        let secrets = |text| shape.captures_iter(text).filter_map(|found| found.get(1));
        let mut found = secrets(new).filter(|secret| is_real(secret.as_str())).peekable();
        found.peek()?;
        let words = |secret: regex::Match| secret.as_str().split_whitespace().collect::<String>();
        let known = secrets(old).map(words).collect::<HashSet<_>>();
        found.find(|&secret| !known.contains(&words(secret))).map(|secret| (*what, secret.start()))
    })
}

/// Whether it looks drawn at random, unlike words and placeholders.
fn is_real(secret: &str) -> bool {
    /// Anything longer could hold a placeholder's word by chance.
    const MAX_PLACEHOLDER: usize = 200;
    let bytes = secret.as_bytes();
    let class = |byte: u8| [byte.is_ascii_lowercase(), byte.is_ascii_uppercase(), byte.is_ascii_digit()];
    let pairs = bytes.windows(2).filter(|pair| pair.iter().all(u8::is_ascii_alphanumeric));
    let switches = pairs.filter(|pair| class(pair[0]) != class(pair[1])).count();
    // An AWS key has few digits, or none.
    let is_upper_case = bytes.len() == 16 && !bytes.iter().any(u8::is_ascii_lowercase);
    let has_digit = bytes.iter().any(u8::is_ascii_digit);
    let is_mixed = switches * if has_digit { 10 } else { 7 } >= bytes.len() * 3;
    bytes.len() > MAX_PLACEHOLDER && has_digit && switches > 40
        || (is_mixed || is_upper_case)
            && bytes.iter().collect::<HashSet<_>>().len() >= 8
            && !PLACEHOLDER.is_match(secret)
}
