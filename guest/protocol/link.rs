//! The one channel between guest and host: yamux streams, each opened by the guest with a byte that
//! says what it is for.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use yamux::{Config, Connection, Mode};

/// Streams open at once. One more ends the link.
pub const MAX_STREAMS: usize = 128;
/// Bytes that one side holds for all streams before their readers take them.
pub const MAX_BUFFERED_BYTES: usize = 48 << 20;

pub type Stream = Compat<yamux::Stream>;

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
        .set_max_num_streams(MAX_STREAMS)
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
        let mut stream = granted.await.map_err(|_| io::ErrorKind::NotConnected)?.compat();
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
        tokio::spawn(async move {
            while let Some(Ok(stream)) = poll_fn(|context| connection.poll_next_inbound(context)).await {
                tokio::spawn(route(stream.compat(), queues.clone()));
            }
        });
        Self { control, stdin, stdout, stderr, gateway, pack }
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

    #[tokio::test]
    async fn a_guest_that_opens_too_many_streams_loses_the_link() {
        let (guest, host) = tokio::io::duplex(4096);
        let mut host = Acceptors::new(host);
        let mut guest = Connection::new(guest.compat(), Config::default(), Mode::Client);
        let mut streams = Vec::new();
        for _ in 0..=MAX_STREAMS {
            let mut stream = poll_fn(|context| guest.poll_new_outbound(context)).await.unwrap().compat();
            stream.write_u8(Purpose::Gateway as u8).await.unwrap();
            streams.push(stream);
        }
        tokio::spawn(async move { poll_fn(|context| guest.poll_next_inbound(context)).await.is_none() });
        assert!(host.control.accept().await.is_err());
    }
}
