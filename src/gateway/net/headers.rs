//! Which headers cross the gateway.

use hyper::header::{CONNECTION, HeaderValue, UPGRADE, USER_AGENT};
use hyper::{HeaderMap, StatusCode};

use super::policy::Grant;
use crate::gateway::http::keep;
use crate::text::is_among;

/// All that a download needs, besides the version of an API. A login, a cookie or a method override is not among them.
const OF_DOWNLOADS: &str = "accept accept-encoding accept-language cache-control git-protocol if-match \
    if-modified-since if-none-match if-range if-unmodified-since pragma range user-agent";
/// These describe one connection, or could make a shared front end pick another site.
const OF_THE_HOP: &str = "alt-svc connection expect forwarded host http2-settings keep-alive proxy-authenticate \
    proxy-authorization proxy-connection te trailer transfer-encoding upgrade x-forwarded-host x-host";

pub fn is_of_the_hop(name: &str) -> bool {
    is_among(OF_THE_HOP, name)
}

/// No other upgrade is passed on: after one to HTTP/2, requests could name any host.
pub fn asks_for_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn to_server(from_guest: &HeaderMap, grant: Grant, upgrades: bool) -> HeaderMap {
    let passes = |name: &str| {
        if grant == Grant::Anything {
            !is_of_the_hop(name)
        } else {
            is_among(OF_DOWNLOADS, name) || name.ends_with("-version")
        }
    };
    with_upgrade(keep(from_guest, passes), upgrades)
}

/// The user never allowed a link's host, so it gets no word of the guest's.
pub fn to_link() -> HeaderMap {
    HeaderMap::from_iter([(
        USER_AGENT,
        HeaderValue::from_static(concat!("yolo/", env!("CARGO_PKG_VERSION"))),
    )])
}

pub fn to_guest(from_server: &HeaderMap, status: StatusCode) -> HeaderMap {
    let upgrades = status == StatusCode::SWITCHING_PROTOCOLS && asks_for_websocket(from_server);
    with_upgrade(keep(from_server, |name| !is_of_the_hop(name)), upgrades)
}

fn with_upgrade(mut headers: HeaderMap, upgrades: bool) -> HeaderMap {
    if upgrades {
        headers.extend(
            [(CONNECTION, "upgrade"), (UPGRADE, "websocket")]
                .map(|(name, value)| (name, HeaderValue::from_static(value))),
        );
    }
    headers
}
