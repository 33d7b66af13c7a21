//! The one channel between guest and host: yamux streams, each opened by the guest with a byte that
//! says what it is for.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use yamux::{Config, Connection, ConnectionError, FrameDecodeError, Mode};

/// Connections that a guest has open at once to the network, and to the model.
pub const MAX_CONNECTIONS: usize = 192;
pub const MAX_MODEL_CONNECTIONS: usize = 48;
/// Streams open at once, with room for those that are closing. One more ends the link.
pub const MAX_STREAMS: usize = 384;
/// Bytes that one side holds for all streams before their readers take them.
pub const MAX_BUFFERED_BYTES: usize = 128 << 20;

/// On a serial port the guest first sends one byte, and waits for this one. A snapshot is taken in between.
#[repr(u8)]
pub enum Wake {
    Booted,
    /// The run's devices have appeared meanwhile.
    Restored,
}

pub struct Stream {
    bytes: Compat<yamux::Stream>,
    /// Shared by a link's open streams, and so counts them.
    _tally: Arc<()>,
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.bytes).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.bytes).poll_shutdown(context)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Purpose {
    Control,
    Stdin,
    Stdout,
    Stderr,
    Gateway,
    Pack,
}

impl Purpose {
    const ALL: [Self; 6] =
        [Self::Control, Self::Stdin, Self::Stdout, Self::Stderr, Self::Gateway, Self::Pack];
}

fn connection<T: AsyncRead + AsyncWrite + Unpin>(transport: T, mode: Mode) -> Connection<Compat<T>> {
    let mut config = Config::default();
    config
        // Past its own limit yamux only asks the peer to go away, so the host must see the stream too many.
        .set_max_num_streams(MAX_STREAMS + 1)
        .set_max_connection_receive_window(Some(MAX_BUFFERED_BYTES))
        .set_split_send_size(64 << 10);
    Connection::new(transport.compat(), config, mode)
}

/// The guest's end.
#[derive(Clone)]
pub struct Opener(mpsc::UnboundedSender<oneshot::Sender<yamux::Stream>>);

impl Opener {
    pub fn new(transport: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let (opener, mut wishes) = mpsc::unbounded_channel::<oneshot::Sender<_>>();
        let mut connection = connection(transport, Mode::Client);
        let mut waiting = None;
        tokio::spawn(poll_fn(move |context| {
            loop {
                if waiting.is_none()
                    && let Poll::Ready(wish) = wishes.poll_recv(context)
                {
                    waiting = wish;
                }
                let Some(wish) = waiting.take() else { break };
                match connection.poll_new_outbound(context) {
                    Poll::Ready(Ok(stream)) => drop(wish.send(stream)),
                    Poll::Ready(Err(_)) => return Poll::Ready(()),
                    Poll::Pending => {
                        waiting = Some(wish);
                        break;
                    }
                }
            }
            // This moves the bytes. The host opens no stream, so it is ready only when the link has ended.
            connection.poll_next_inbound(context).map(drop)
        }));
        Self(opener)
    }

    pub async fn open(&self, purpose: Purpose) -> io::Result<Stream> {
        let (wish, granted) = oneshot::channel();
        self.0.send(wish).map_err(|_| io::ErrorKind::NotConnected)?;
        let bytes = granted.await.map_err(|_| io::ErrorKind::NotConnected)?.compat();
        let mut stream = Stream { bytes, _tally: Arc::default() };
        stream.write_u8(purpose as u8).await?;
        Ok(stream)
    }
}

/// The host's end: the streams that the guest opened for one purpose.
pub struct Acceptor(mpsc::Receiver<Stream>);

impl Acceptor {
    /// Cancelling this loses no stream.
    pub async fn accept(&mut self) -> io::Result<Stream> {
        Ok(self.0.recv().await.ok_or(io::ErrorKind::UnexpectedEof)?)
    }
}

pub struct Acceptors {
    pub control: Acceptor,
    pub stdin: Acceptor,
    pub stdout: Acceptor,
    pub stderr: Acceptor,
    pub gateway: Acceptor,
    pub pack: Acceptor,
    /// The limit or the rule that the guest broke, if that ended the link.
    pub breach: Arc<OnceLock<String>>,
}

impl Acceptors {
    pub fn new(transport: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let mut queues = Vec::new();
        let [control, stdin, stdout, stderr, gateway, pack] = Purpose::ALL.map(|purpose| {
            let (queue, acceptor) = mpsc::channel(if purpose == Purpose::Gateway { MAX_STREAMS } else { 1 });
            queues.push(queue);
            Acceptor(acceptor)
        });
        let mut connection = connection(transport, Mode::Server);
        let (breach, tally) = (Arc::<OnceLock<String>>::default(), Arc::new(()));
        let found = breach.clone();
        tokio::spawn(async move {
            let breach = loop {
                match poll_fn(|context| connection.poll_next_inbound(context)).await? {
                    Ok(_) if Arc::strong_count(&tally) > MAX_STREAMS => {
                        break format!("the guest went over the limit of {MAX_STREAMS} open streams");
                    }
                    Ok(stream) => {
                        tokio::spawn(route(
                            Stream { bytes: stream.compat(), _tally: tally.clone() },
                            queues.clone(),
                        ));
                    }
                    Err(ConnectionError::Decode(FrameDecodeError::FrameTooLarge(_))) => {
                        break "the guest sent a frame over the limit of 1 MiB".into();
                    }
                    Err(ConnectionError::Decode(FrameDecodeError::Header(_))) => {
                        break "the guest sent a malformed frame".into();
                    }
                    Err(_) => return None,
                }
            };
            found.set(breach).ok()
        });
        Self { control, stdin, stdout, stderr, gateway, pack, breach }
    }
}

/// A stream that nobody expects is dropped, which resets it.
async fn route(mut stream: Stream, queues: Vec<mpsc::Sender<Stream>>) -> Option<()> {
    let purpose = stream.read_u8().await.ok()?;
    queues.get(usize::from(purpose))?.try_send(stream).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link() -> (Opener, Acceptors) {
        let (guest, host) = tokio::io::duplex(4096);
        (Opener::new(guest), Acceptors::new(host))
    }

    #[tokio::test]
    async fn a_stalled_stream_does_not_hold_up_another() {
        let (guest, mut host) = link();
        let mut flood = guest.open(Purpose::Stdout).await.unwrap();
        tokio::spawn(async move { tokio::io::copy(&mut tokio::io::repeat(0), &mut flood).await });
        let mut pack = guest.open(Purpose::Pack).await.unwrap();
        tokio::spawn(async move { pack.write_all(&vec![7; 2 << 20]).await.and(pack.shutdown().await) });

        let mut received = Vec::new();
        host.pack.accept().await.unwrap().read_to_end(&mut received).await.unwrap();
        assert_eq!(received, vec![7; 2 << 20]);
    }

    /// What the host makes of a guest that sends these bytes, and then stays or hangs up.
    async fn breach_after(bytes: &[u8], hangs_up: bool) -> Option<String> {
        let (mut guest, host) = tokio::io::duplex(1 << 20);
        let mut host = Acceptors::new(host);
        guest.write_all(bytes).await.unwrap();
        if hangs_up {
            guest.shutdown().await.unwrap();
        }
        assert!(host.control.accept().await.is_err());
        host.breach.get().cloned()
    }

    /// A frame of data that opens a stream.
    fn opening(stream: usize, length: u32) -> Vec<u8> {
        [[0, 0, 0, 1], (2 * stream as u32 + 1).to_be_bytes(), length.to_be_bytes()].concat()
    }

    #[tokio::test]
    async fn a_guest_that_goes_over_a_limit_loses_the_link() {
        let streams = |count| (0..count).flat_map(|stream| opening(stream, 0)).collect::<Vec<_>>();
        assert_eq!(breach_after(&streams(MAX_STREAMS), true).await, None);
        assert!(breach_after(&streams(MAX_STREAMS + 1), false).await.unwrap().contains("384 open streams"));
        assert!(breach_after(&opening(0, u32::MAX), false).await.unwrap().contains("limit of 1 MiB"));
        assert!(breach_after(&[7; 12], false).await.unwrap().contains("malformed"));
    }
}
