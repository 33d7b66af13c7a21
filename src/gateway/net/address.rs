//! Which addresses a connection may go to, once its name is resolved.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

/// How far a host may lead, and how far an address lies. It depends on how exactly the user named the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    /// For a host that a wildcard, a registry's link or `--net open` lets through.
    Public,
    /// Loopback and private networks too, for a host that the user named.
    Private,
    /// Link-local and metadata addresses too, for one that the user wrote out.
    Any,
}

/// The first that holds an address counts. The ranges for documentation and benchmarks count as public,
/// because VPNs and egress proxies hand those out for public names.
const RANGES: [(&str, Reach); 20] = [
    ("169.254.0.0/16", Reach::Any),
    ("fe80::/10", Reach::Any),
    // The metadata services of Alibaba, Azure, Oracle, Amazon and Google that lie outside those.
    ("100.100.100.200/32", Reach::Any),
    ("168.63.129.16/32", Reach::Any),
    ("192.0.0.0/24", Reach::Any),
    ("fd00:ec2::/32", Reach::Any),
    ("fd20:ce::/32", Reach::Any),
    // Linux takes the unspecified address for loopback, and the last is multicast or reserved.
    ("0.0.0.0/8", Reach::Any),
    ("224.0.0.0/3", Reach::Any),
    ("127.0.0.0/8", Reach::Private),
    ("10.0.0.0/8", Reach::Private),
    ("172.16.0.0/12", Reach::Private),
    ("192.168.0.0/16", Reach::Private),
    ("100.64.0.0/10", Reach::Private),
    ("0.0.0.0/0", Reach::Public),
    ("::1/128", Reach::Private),
    ("fc00::/7", Reach::Private),
    // Teredo, which hides an IPv4 address.
    ("2001::/32", Reach::Any),
    ("2000::/3", Reach::Public),
    ("::/0", Reach::Any),
];

impl Reach {
    pub fn needed_for(address: IpAddr) -> Self {
        static PARSED: LazyLock<[(IpNet, Reach); RANGES.len()]> =
            LazyLock::new(|| RANGES.map(|(range, reach)| (range.parse().expect("it is a range"), reach)));
        let address = embedded(address).map_or(address, IpAddr::V4);
        PARSED.iter().find(|(range, _)| range.contains(&address)).expect("two ranges hold everything").1
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to.
fn embedded(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(address) = address else { return None };
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some((u32::from(high) << 16 | u32::from(low)).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_address_needs_its_reach() {
        for (reach, addresses) in [
            (Reach::Public, "9.255.255.255 11.0.0.0 172.32.0.1 100.128.0.1 198.51.100.7 2001:db8::1"),
            (Reach::Private, "127.0.0.1 127.9.9.9 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 ::1 fd12::1"),
            (Reach::Any, "169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fe80::1"),
            (Reach::Any, "0.0.0.0 224.0.0.1 255.255.255.255 :: ff02::1 ::127.0.0.1 64:ff9b:1::1 2001::1"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(Reach::needed_for(address.parse().unwrap()), reach, "{address}");
            }
        }
    }

    #[test]
    fn an_address_is_the_same_inside_an_ipv6_one() {
        let mut rng = fastrand::Rng::with_seed(14);
        for _ in 0..20_000 {
            let first = [10, 127, 169, 172, 192, rng.u8(..)][rng.usize(..6)];
            let address =
                Ipv4Addr::new(first, [254, 168, rng.u8(..)][rng.usize(..3)], rng.u8(..), rng.u8(..));
            let reach = Reach::needed_for(address.into());
            if address.is_private() || address.is_loopback() || address.is_link_local() {
                assert_ne!(reach, Reach::Public, "{address}");
            }
            let (high, low) = (address.to_bits() >> 16, address.to_bits() as u16);
            for inside in [
                format!("::ffff:{address}"),
                format!("64:ff9b::{address}"),
                format!("2002:{high:x}:{low:x}::1"),
            ] {
                assert_eq!(Reach::needed_for(inside.parse().unwrap()), reach, "{inside}");
            }
        }
    }
}
