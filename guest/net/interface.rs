//! The loopback interface, which also takes all TCP that has no other route. Other protocols get none,
//! and so fail at once.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketType};

/// The source of every connection that takes that route.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();
const TABLE: u8 = 100;
/// After the rules for the kernel's own tables.
const PRIORITY: u32 = 40_000;

// From linux/fib_rules.h.
const FR_ACT_TO_TBL: u8 = 1;
const FRA_PRIORITY: u16 = 6;
const FRA_IP_PROTO: u16 = 22;

pub fn raise() -> io::Result<()> {
    let kernel = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    let (ipv4, own, up) = (libc::AF_INET as u8, OWN_ADDRESS.octets(), (libc::IFF_UP as u32).to_ne_bytes());
    // ip link set lo up
    ask(&kernel, libc::RTM_SETLINK, &[[0; 4], LOOPBACK, up, up], &[])?;
    // ip address add OWN/32 dev lo
    ask(&kernel, libc::RTM_NEWADDR, &[[ipv4, 32, 0, 0], LOOPBACK], &[(libc::IFA_LOCAL, &own)])?;
    // ip route add default dev lo src OWN table TABLE
    let route = [[ipv4, 0, 0, 0], [TABLE, libc::RTPROT_BOOT, libc::RT_SCOPE_LINK, libc::RTN_UNICAST], [0; 4]];
    ask(&kernel, libc::RTM_NEWROUTE, &route, &[(libc::RTA_OIF, &LOOPBACK), (libc::RTA_PREFSRC, &own)])?;
    // ip rule add ipproto tcp priority PRIORITY table TABLE
    let rule = [[ipv4, 0, 0, 0], [TABLE, 0, 0, FR_ACT_TO_TBL], [0; 4]];
    ask(
        &kernel,
        libc::RTM_NEWRULE,
        &rule,
        &[(FRA_PRIORITY, &PRIORITY.to_ne_bytes()), (FRA_IP_PROTO, &[libc::IPPROTO_TCP as u8])],
    )
}

/// Sends one netlink request: a header, the structure of its kind, and attributes.
fn ask(kernel: &OwnedFd, kind: u16, structure: &[[u8; 4]], attributes: &[(u16, &[u8])]) -> io::Result<()> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let mut request =
        [&[0; 4][..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], structure.as_flattened()].concat();
    for (kind, value) in attributes {
        request.extend([&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat());
        request.resize(request.len().next_multiple_of(4), 0);
    }
    let length = request.len() as u32;
    request[..4].copy_from_slice(&length.to_ne_bytes());
    rustix::io::write(kernel, &request)?;

    // A header of four words, and then the negated error.
    let mut reply = [[0; 4]; 5];
    rustix::io::read(kernel, reply.as_flattened_mut())?;
    match i32::from_ne_bytes(reply[4]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
