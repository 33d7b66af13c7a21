//! Typed messages over a byte stream, each behind its length.

use std::io;
use std::marker::PhantomData;

use futures::{SinkExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::link::Stream;

/// Above the 2 MiB that Linux allows a command's arguments and environment.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub struct Control<Outgoing, Incoming, S = Stream> {
    frames: Framed<S, LengthDelimitedCodec>,
    messages: PhantomData<fn(Outgoing) -> Incoming>,
}

impl<Outgoing, Incoming, S> Control<Outgoing, Incoming, S>
where
    Outgoing: Serialize,
    Incoming: DeserializeOwned,
    S: AsyncRead + AsyncWrite + Unpin,
{
    pub fn new(stream: S) -> Self {
        let frames = LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_framed(stream);
        Self { frames, messages: PhantomData }
    }

    pub async fn send(&mut self, message: &Outgoing) -> io::Result<()> {
        let frame = postcard::to_stdvec(message).map_err(io::Error::other)?;
        self.frames.send(bytes::Bytes::from(frame)).await
    }

    /// Cancelling this loses no message.
    pub async fn receive(&mut self) -> io::Result<Incoming> {
        let frame = self.frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        postcard::from_bytes(&frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};

    use super::*;
    use crate::message::{Collected, Reply};

    type End = Control<Reply, Reply, DuplexStream>;

    #[tokio::test]
    async fn messages_survive_any_split() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (near, far) = duplex(rng.usize(1..64));
            let mut text = || (0..rng.usize(..200)).map(|_| rng.char(..)).collect::<String>();
            let sent = Reply::Collected(Collected {
                lfs: vec![(text(), text())],
                left_out: vec![text(), text()],
                ..Collected::default()
            });
            let (mut near, mut far) = (End::new(near), End::new(far));
            let ((), received) = tokio::try_join!(near.send(&sent), far.receive()).unwrap();
            assert_eq!(received, sent);
        }
    }

    #[tokio::test]
    async fn an_oversized_message_is_refused_at_its_header() {
        let (mut near, far) = duplex(16);
        near.write_u32(MAX_MESSAGE_BYTES as u32 + 1).await.unwrap();
        let error = End::new(far).receive().await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }

    #[tokio::test]
    async fn noise_is_an_error_or_a_message_no_larger_than_itself() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let mut noise = vec![rng.u8(..6)];
            noise.extend((0..rng.usize(..40)).map(|_| rng.u8(..) >> rng.u8(..8)));
            let (mut near, far) = duplex(64);
            near.write_u32(noise.len() as u32).await.unwrap();
            near.write_all(&noise).await.unwrap();
            match End::new(far).receive().await {
                Ok(reply) => assert!(postcard::to_stdvec(&reply).unwrap().len() <= noise.len()),
                Err(error) => assert_eq!(error.kind(), io::ErrorKind::InvalidData),
            }
        }
    }
}
