//! Why a connection or a request went nowhere, in words for the user and for the guest.

use super::address::Reach;
use super::endpoint::Endpoint;
use super::upstream::OutOfReach;
use crate::text::shell_word;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Refusal {
    Offline,
    Read,
    /// The host has a registry, but elsewhere.
    Path,
    Write,
    Address(Reach),
    /// The Host header or the TLS name is not the connection's.
    Mismatch,
    NotHttp,
    /// The secret of this name would travel in the clear.
    PlainSecret(String),
    /// The reply could hide a secret from being blanked.
    Opaque,
    /// It was allowed, but failed for this reason.
    Unreachable(String),
}

impl Refusal {
    pub fn of(error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        match error.chain().find_map(|cause| cause.downcast_ref()) {
            Some(&OutOfReach(needed)) => Self::Address(needed),
            None => Self::Unreachable(error.root_cause().to_string()),
        }
    }

    pub fn is_by_policy(&self) -> bool {
        !matches!(self, Self::Unreachable(_))
    }

    pub fn message(&self, endpoint: &Endpoint) -> String {
        let why = match self {
            Self::Unreachable(why) => return format!("cannot reach {endpoint}: {why}"),
            Self::Offline => "the network is off",
            Self::Read => "it is not an allowed host",
            Self::Path => "only its package registry is allowed",
            Self::Write => "sending to it is not allowed",
            Self::Address(Reach::Any) => "its address is link-local or reserved",
            Self::Address(_) => "its address is private",
            Self::Mismatch => "the request names another host than its connection",
            Self::NotHttp => "only HTTP and HTTPS are allowed",
            Self::PlainSecret(name) => &format!("{name} would be sent without TLS"),
            Self::Opaque => "its reply is compressed or not HTTP, so a secret in it could not be blanked",
        };
        format!("refused {endpoint}, because {why}")
    }

    /// What would let it through. `run` is the id for `yolo allow`.
    pub fn hint(&self, endpoint: &Endpoint, run: &str) -> Option<String> {
        let host = shell_word(&endpoint.pattern().to_string());
        let allow =
            |now, later| format!("yolo allow {now}{host} --run {run}  # or, for a new run: {later} {host}");
        Some(match self {
            Self::Offline => "to allow downloads, use: --net allowlist".into(),
            Self::Read | Self::Path | Self::Address(Reach::Private) => allow("", "--allow"),
            Self::Write => allow("--write ", "--allow-write"),
            Self::NotHttp if endpoint.on_loopback().is_some() => {
                format!("add: --host-port {}", endpoint.port)
            }
            Self::NotHttp if !endpoint.is_on_web_port() => {
                "use an https:// address, or add: --net open".into()
            }
            Self::PlainSecret(name) => format!("to allow that, add: --secret {name}@http://{host}"),
            Self::Unreachable(why) if why.contains("UnknownIssuer") => {
                "export SSL_CERT_FILE=<a bundle with its authority>".into()
            }
            _ => return None,
        })
    }
}
