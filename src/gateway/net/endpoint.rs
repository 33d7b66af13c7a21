//! Hosts and ports, as a guest asks for them and as a user allows them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use url::{Host, Url};

const MAX_NAME_BYTES: usize = 253;
const WEB_PORTS: [u16; 2] = [80, 443];

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    pub fn new(host: &str, port: u16) -> Option<Self> {
        Some(Self { host: parse_host(host)?, port })
    }

    pub fn of(url: &Url) -> Option<Self> {
        Self::new(url.host_str()?, url.port_or_known_default()?)
    }

    pub fn is_on_web_port(&self) -> bool {
        WEB_PORTS.contains(&self.port)
    }

    pub fn address(&self) -> Option<IpAddr> {
        match &self.host {
            Host::Ipv4(address) => Some((*address).into()),
            Host::Ipv6(address) => Some((*address).into()),
            Host::Domain(name) => (name == "localhost").then_some(Ipv4Addr::LOCALHOST.into()),
        }
    }

    /// Where a program in the guest connects for it, if that is the guest's own loopback.
    pub fn on_loopback(&self) -> Option<SocketAddr> {
        self.address().filter(IpAddr::is_loopback).map(|address| SocketAddr::new(address, self.port))
    }

    /// The narrowest pattern that people would write for it.
    pub fn pattern(&self) -> Pattern {
        let port = Some(self.port).filter(|_| !self.is_on_web_port());
        Pattern { host: self.host.clone(), is_wildcard: false, port }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

/// Each host has one spelling here, which is safe to show and to paste into a shell.
fn parse_host(text: &str) -> Option<Host> {
    let text = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match text.parse().map(Host::Ipv6).or_else(|_| Host::parse(text)).ok()? {
        Host::Ipv4(Ipv4Addr::LOCALHOST) | Host::Ipv6(Ipv6Addr::LOCALHOST) => {
            Some(Host::Domain("localhost".into()))
        }
        Host::Domain(name) => {
            let is_name =
                name.len() <= MAX_NAME_BYTES && !name.starts_with('-') && name.split('.').all(is_label);
            is_name.then_some(Host::Domain(name))
        }
        address => Some(address),
    }
}

/// `HOST[:PORT]`, or `*.DOMAIN[:PORT]` for the names below a domain. Without a port it means 80 and 443.
#[derive(Debug, Clone, PartialEq)]
pub struct Pattern {
    host: Host,
    pub is_wildcard: bool,
    port: Option<u16>,
}

impl Pattern {
    pub fn matches(&self, endpoint: &Endpoint) -> bool {
        let has_host = match (&self.host, &endpoint.host) {
            (Host::Domain(domain), Host::Domain(name)) if self.is_wildcard => {
                name.strip_suffix(domain).is_some_and(|start| start.ends_with('.'))
            }
            (own, other) => own == other,
        };
        has_host && self.port.map_or(endpoint.is_on_web_port(), |port| port == endpoint.port)
    }

    /// Those that it names exactly.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        let ports = if self.is_wildcard {
            &[][..]
        } else {
            self.port.as_ref().map_or(&WEB_PORTS[..], std::slice::from_ref)
        };
        ports.iter().map(|&port| Endpoint { host: self.host.clone(), port }).collect()
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let text = text.strip_prefix("https://").or(text.strip_prefix("http://")).unwrap_or(text);
        let (text, path) = text.split_once('/').unwrap_or((text, ""));
        if text == "*" {
            return Err("for every public host, use --net open".into());
        }
        let (is_wildcard, text) = text.strip_prefix("*.").map_or((false, text), |domain| (true, domain));
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (
                host,
                Some(port.parse().ok().filter(|&port| port > 0).ok_or("write a port from 1 to 65535")?),
            ),
            _ => (text, None),
        };
        let is_domain = |host: &Host| matches!(host, Host::Domain(domain) if domain != "localhost");
        let host = parse_host(host).filter(|host| !is_wildcard || is_domain(host));
        let host = host.ok_or("write a host, such as example.com, example.com:8443 or '*.example.com'")?;
        let pattern = Self { host, is_wildcard, port };
        if path.is_empty() {
            Ok(pattern)
        } else {
            Err(format!("a whole host is allowed, and not a path; write {pattern}"))
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", if self.is_wildcard { "*." } else { "" }, self.host)?;
        self.port.iter().try_for_each(|port| write!(out, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_its_own_hosts_and_ports_alone() {
        for (pattern, host, port, matches) in [
            ("Example.test.", "example.test", 443, true),
            ("https://example.test/", "EXAMPLE.test.", 80, true),
            ("example.test", "example.test", 22, false),
            ("example.test:8443", "example.test", 443, false),
            ("example.test", "a.example.test", 443, false),
            ("*.example.test", "a.b.example.test", 443, true),
            ("*.example.test", "example.test", 443, false),
            ("*.example.test", "badexample.test", 443, false),
            ("bücher.test", "xn--bcher-kva.test", 443, true),
            ("localhost:81", "127.0.0.1", 81, true),
            ("[::1]:81", "0x7f.1", 81, true),
            ("localhost:81", "127.0.0.2", 81, false),
            ("2001:db8::1", "[2001:db8:0::1]", 443, true),
        ] {
            let (pattern, endpoint) =
                (pattern.parse::<Pattern>().unwrap(), Endpoint::new(host, port).unwrap());
            assert_eq!(pattern.matches(&endpoint), matches, "{pattern} and {endpoint}");
            assert_eq!(pattern.to_string().parse(), Ok(pattern));
        }
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for text in [
            "",
            "*",
            "a.*.test",
            "*.1.2.3.4",
            "a.test/repo",
            "a.test:0",
            "a.test:x",
            "u@a.test",
            "a;b",
            "$(a)",
            "-a",
            "a..b",
        ] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
