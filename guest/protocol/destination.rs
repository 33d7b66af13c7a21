//! What a stream to the gateway starts with: where a program in the guest connected.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

#[derive(Debug, Clone, PartialEq)]
pub struct Destination {
    /// A name or an address, of at most 255 bytes.
    pub host: String,
    pub port: u16,
}

impl Destination {
    pub async fn write(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let length = u8::try_from(self.host.len()).map_err(io::Error::other)?;
        stream.write_all(&[&self.port.to_be_bytes()[..], &[length], self.host.as_bytes()].concat()).await
    }

    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let port = stream.read_u16().await?;
        let mut host = vec![0; stream.read_u8().await?.into()];
        stream.read_exact(&mut host).await?;
        Ok(Self { host: String::from_utf8(host).map_err(io::Error::other)?, port })
    }
}
