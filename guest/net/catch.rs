//! One listener for every TCP connection that took the default route, whatever its address and port.
//!
//! A BPF socket lookup hands them over. Unlike a firewall rule, that needs no module and no program,
//! leaves each connection's own address as it was, and takes no port from the guest's servers.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use super::interface::OWN_ADDRESS;

// From linux/bpf.h.
const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const MAP_TYPE_SOCKMAP: u32 = 15;
const PROG_TYPE_SK_LOOKUP: u32 = 30;
const ATTACH_SK_LOOKUP: u32 = 36;

/// What it sets up lasts as long as the VM.
pub fn listener() -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
    // So that it may answer from addresses that are not the guest's.
    socket.set_ip_transparent_v4(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    socket.listen(4096)?;

    let (key, value) = (0u32, socket.as_raw_fd() as u64);
    let map = bpf(MAP_CREATE, &[pair(MAP_TYPE_SOCKMAP, 4), pair(8, 1)])?;
    bpf(MAP_UPDATE_ELEM, &[map as u64, &raw const key as u64, &raw const value as u64])?;
    let code = program(map);
    let (kind, attachment) = (pair(PROG_TYPE_SK_LOOKUP, code.len() as u32), pair(0, ATTACH_SK_LOOKUP));
    let loaded = bpf(
        PROG_LOAD,
        &[kind, code.as_ptr() as u64, c"Dual MIT/GPL".as_ptr() as u64, 0, 0, 0, 0, 0, attachment],
    )?;
    let namespace = File::open("/proc/self/ns/net")?;
    bpf(LINK_CREATE, &[pair(loaded as u32, namespace.as_raw_fd() as u32), ATTACH_SK_LOOKUP.into()])?;
    TcpListener::from_std(socket.into())
}

fn program(map: RawFd) -> [u64; 21] {
    let own = i32::from_ne_bytes(OWN_ADDRESS.octets());
    let op = |code: u8, target: u8, source: u8, offset: i16, value: i32| {
        pair(
            u32::from(code) | u32::from(target | source << 4) << 8 | u32::from(offset as u16) << 16,
            value as u32,
        )
    };
    [
        op(0xbf, 6, 1, 0, 0),    // r6 = lookup
        op(0x61, 2, 6, 16, 0),   // r2 = lookup.remote_ip4
        op(0x56, 2, 0, 16, own), // if r2 != own, pass
        op(0x61, 2, 6, 40, 0),   // r2 = lookup.local_ip4
        op(0x16, 2, 0, 14, own), // if r2 == own, pass
        op(0x62, 10, 0, -4, 0),  // key = 0
        op(0xbf, 2, 10, 0, 0),   // r2 = &key
        op(0x07, 2, 0, 0, -4),   //
        op(0x18, 1, 1, 0, map),  // r1 = map
        op(0, 0, 0, 0, 0),       //
        op(0x85, 0, 0, 0, 1),    // r0 = map_lookup_elem(r1, r2)
        op(0x15, 0, 0, 7, 0),    // if r0 == null, pass
        op(0xbf, 7, 0, 0, 0),    // r7 = r0
        op(0xbf, 1, 6, 0, 0),    //
        op(0xbf, 2, 7, 0, 0),    //
        op(0xb7, 3, 0, 0, 0),    //
        op(0x85, 0, 0, 0, 124),  // sk_assign(r6, r7, 0)
        op(0xbf, 1, 7, 0, 0),    //
        op(0x85, 0, 0, 0, 86),   // sk_release(r7)
        op(0xb7, 0, 0, 0, 1),    // pass: r0 = SK_PASS
        op(0x95, 0, 0, 0, 0),    // exit
    ]
}

/// Two 32-bit fields that follow each other.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn bpf(command: u32, attributes: &[u64]) -> io::Result<RawFd> {
    // SAFETY: these commands only read the attributes, up to the given size, and what those point at, which is alive.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) } {
        -1 => Err(io::Error::last_os_error()),
        descriptor => Ok(descriptor as RawFd),
    }
}
