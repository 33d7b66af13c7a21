//! The device under the link: vsock on cloud-hypervisor, a virtio-serial port on QEMU.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context as _, Result};
use rustix::event::{PollFd, PollFlags};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use yolo_protocol::layout::{VSOCK_ARGUMENT, VSOCK_PORT};
use yolo_protocol::link::Wake;

/// tokio's own wrappers take a short read to mean that nothing more waits, which is false of a port.
pub struct Transport(AsyncFd<File>);

pub fn connect() -> Result<Transport> {
    let device = if env::args().any(|argument| argument == VSOCK_ARGUMENT) {
        vsock()
    } else {
        serial_port().and_then(wait_for_host)
    };
    let device = device.context("cannot reach the host")?;
    rustix::io::ioctl_fionbio(&device, true)?;
    // SAFETY: a `File` owns its descriptor, and nothing takes this one out again.
    Ok(Transport(unsafe { AsyncFd::register(device) }.map_err(io::Error::from)?))
}

fn vsock() -> io::Result<File> {
    let socket = Socket::new(Domain::VSOCK, Type::STREAM, None)?;
    match socket.connect(&SockAddr::vsock(libc::VMADDR_CID_HOST, VSOCK_PORT)) {
        // The kernel waits two seconds, too few for a loaded host, which has a deadline of its own.
        Err(error) if error.kind() == io::ErrorKind::TimedOut => vsock(),
        connected => connected.map(|()| OwnedFd::from(socket).into()),
    }
}

/// The port appears some time after boot, and reads as closed until the host's side is announced.
fn serial_port() -> io::Result<File> {
    loop {
        if let Some(entry) = fs::read_dir("/sys/class/virtio-ports")?.next()
            && let Ok(port) =
                File::options().read(true).write(true).open(Path::new("/dev").join(entry?.file_name()))
        {
            let mut state = [PollFd::new(&port, PollFlags::OUT)];
            rustix::event::poll(&mut state, None)?;
            if !state[0].revents().contains(PollFlags::HUP) {
                return Ok(port);
            }
        }
        thread::sleep(Duration::from_millis(2));
    }
}

fn wait_for_host(mut port: File) -> io::Result<File> {
    let mut answer = [0];
    port.write_all(&answer)?;
    port.read_exact(&mut answer)?;
    if answer == [Wake::Restored as u8] {
        fs::write("/sys/bus/pci/rescan", "1")?;
    }
    Ok(port)
}

impl AsyncRead for Transport {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut ready = ready!(self.0.poll_read_ready(context))?;
            if let Ok(read) = ready.try_io(|device| device.get_ref().read(buffer.initialize_unfilled())) {
                return Poll::Ready(read.map(|count| buffer.advance(count)));
            }
        }
    }
}

impl AsyncWrite for Transport {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.0.poll_write_ready(context))?;
            if let Ok(written) = ready.try_io(|device| device.get_ref().write(bytes)) {
                return Poll::Ready(written);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
