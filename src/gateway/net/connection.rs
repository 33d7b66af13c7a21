//! One connection from the guest: passed through as it is, or opened up and read as HTTP.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use yolo_protocol::link::Stream;

use super::address::Reach;
use super::endpoint::Endpoint;
use super::policy::Mode;
use super::refusal::Refusal;
use super::traffic::Traffic;
use super::{Network, exchange};
use crate::gateway::http;

/// In some protocols the server speaks first, so the client would wait for ever.
const FIRST_BYTES_PATIENCE: Duration = Duration::from_secs(3);
const TLS_HANDSHAKE: u8 = 0x16;

pub struct Connection<'a> {
    pub(super) network: &'a Network,
    traffic: &'a RefCell<Traffic>,
    /// Where the guest says that it connected. Every request must agree.
    pub(super) endpoint: Endpoint,
    /// What goes on once HTTP has handed the connection over, as for a WebSocket.
    pub(super) sequel: Cell<Option<LocalBoxFuture<'static, ()>>>,
}

impl<'a> Connection<'a> {
    pub fn new(network: &'a Network, traffic: &'a RefCell<Traffic>, endpoint: Endpoint) -> Self {
        Self { network, traffic, endpoint, sequel: Cell::default() }
    }

    pub async fn serve(self, stream: Stream) {
        let mut stream = BufReader::new(stream);
        let refusal = match self.passes_unread() {
            Some(reach) => self.pass(&mut stream, reach).await,
            None => match self.is_tls(&mut stream).await {
                Ok(true) => return self.serve_tls(stream).await.unwrap_or_default(),
                Ok(false) => return self.serve_http(stream, "http", true).await,
                Err(refusal) => refusal,
            },
        };
        if let Some(refusal) = refusal {
            let words = self.refuse(&refusal);
            // ssh and the like show a line that is not their protocol's. A server that is down says nothing.
            if refusal.is_by_policy() {
                let _ = stream.write_all(words.as_bytes()).await;
            }
            let _ = stream.shutdown().await;
        }
    }

    /// On the web's ports, even `--net open` reads the requests, since only the host trusts a company's CA.
    fn passes_unread(&self) -> Option<Reach> {
        let (policy, endpoint) = (self.network.policy(), &self.endpoint);
        if self.network.is_host_port(endpoint) {
            return Some(Reach::Any);
        }
        let is_other = !endpoint.is_on_web_port() && !self.network.holds_credential_for(endpoint);
        (policy.mode == Mode::Open && is_other).then(|| policy.reach(endpoint))
    }

    async fn pass(&self, stream: &mut BufReader<Stream>, reach: Reach) -> Option<Refusal> {
        let mut server = match self.network.upstream.connect(&self.endpoint, reach).await {
            Ok(server) => server,
            Err(error) => return Some(Refusal::of(error)),
        };
        self.note_reached();
        let _ = copy_bidirectional(stream, &mut server).await;
        None
    }

    /// An error is the end of the connection, with or without something to say.
    async fn is_tls(&self, stream: &mut BufReader<Stream>) -> Result<bool, Option<Refusal>> {
        // Browsers open connections ahead of their requests.
        let expects_http = self.endpoint.is_on_web_port() || self.network.policy().knows(&self.endpoint);
        let patience = if expects_http { http::IDLE_PATIENCE } else { FIRST_BYTES_PATIENCE };
        let other = if self.network.policy().mode == Mode::Off { Refusal::Offline } else { Refusal::NotHttp };
        match timeout(patience, stream.fill_buf()).await {
            Ok(Ok([TLS_HANDSHAKE, ..])) => Ok(true),
            Ok(Ok(start @ [b'A'..=b'Z', ..])) if !start.starts_with(b"SSH-") => Ok(false),
            Ok(Ok([]) | Err(_)) => Err(None),
            Err(_) if self.endpoint.is_on_web_port() => Err(None),
            _ => Err(Some(other)),
        }
    }

    /// A refused host gets a certificate too, so that the guest's program can show why it was refused.
    async fn serve_tls(&self, stream: BufReader<Stream>) -> Option<()> {
        let server = TlsAcceptor::from(self.network.authority.server_for(&self.endpoint.host).ok()?);
        let stream = timeout(http::IDLE_PATIENCE, server.accept(stream)).await.ok()?.ok()?;
        let named = stream.get_ref().1.server_name().map(|name| Endpoint::new(name, self.endpoint.port));
        let agrees = named.is_none_or(|named| named.as_ref() == Some(&self.endpoint));
        self.serve_http(stream, "https", agrees).await;
        Some(())
    }

    async fn serve_http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        scheme: &str,
        agrees: bool,
    ) {
        http::serve(stream, async |request| {
            let reply =
                if agrees { exchange::answer(self, scheme, request).await } else { Err(Refusal::Mismatch) };
            reply.unwrap_or_else(|refusal| exchange::refused(&refusal, self.refuse(&refusal)))
        })
        .await;
        if let Some(sequel) = self.sequel.take() {
            sequel.await;
        }
    }

    pub(super) fn note_reached(&self) {
        self.traffic.borrow_mut().note(self.endpoint.to_string(), true);
    }

    /// Tells the user, and returns the words for the guest.
    fn refuse(&self, refusal: &Refusal) -> String {
        if refusal.is_by_policy() {
            self.traffic.borrow_mut().note(self.endpoint.to_string(), false);
        }
        let message = refusal.message(&self.endpoint);
        let hint = refusal.hint(&self.endpoint, &self.network.run);
        let advice =
            hint.as_ref().map(|hint| format!("Only the user can change that, outside the VM: {hint}\n"));
        self.network.tell_once(&message, hint);
        format!("yolo: {message}\n{}", advice.unwrap_or_default())
    }
}
