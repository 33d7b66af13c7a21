//! A gateway at the end of a real link, for tests that play the guest without booting one.

#[path = "../../tests/cli/support/server.rs"]
mod server;

use std::sync::{Arc, mpsc};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use yolo_protocol::destination::Destination;
use yolo_protocol::link::{Acceptors, Opener, Purpose, Stream};

pub use self::server::{Asked, Reply, Server, echo, reply};
use super::{Access, Blueprint, Gateway, Mode, Network};
use crate::event::{Event, Labelled, Reporter};
use crate::host::Host;
use crate::registry::Registry;

pub struct Rig {
    pub folder: tempfile::TempDir,
    pub host: Host,
    pub reporter: Reporter,
    events: mpsc::Receiver<Labelled>,
}

impl Rig {
    pub fn new(variables: &[(&str, &str)]) -> Self {
        let (folder, (reporter, events)) = (tempfile::tempdir().unwrap(), Reporter::new());
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { host: Host::new(variables, folder.path().into(), "/".into()), folder, reporter, events }
    }

    pub fn network(&self, mode: Mode, access: &Access, registries: Vec<Registry>) -> Network {
        let run = ("r4n".into(), self.folder.path().into());
        Network::new(
            &self.host,
            Blueprint { mode, access, registries, authorities: Vec::new(), run },
            &self.reporter,
        )
        .unwrap()
    }

    /// Those since the last call, each with its hint.
    pub fn notices(&self) -> Vec<String> {
        let notice = |(_, event)| match event {
            Event::Notice { message, hint } => Some(format!("{message}: {}", hint.unwrap_or_default())),
            _ => None,
        };
        self.events.try_iter().filter_map(notice).collect()
    }
}

pub fn server(answer: impl Fn(&Asked) -> Reply + Send + Sync + 'static) -> Arc<Server> {
    Server::start("127.0.0.1:0", None, answer)
}

/// Opens a connection to a port on loopback, and lets `guest` use it.
pub async fn connect<T>(gateway: &Gateway<'_>, port: u16, guest: impl AsyncFnOnce(Stream) -> T) -> T {
    let (near, far) = tokio::io::duplex(1 << 16);
    let (link, mut host) = (Opener::new(near), Acceptors::new(far));
    let mut stream = link.open(Purpose::Gateway).await.unwrap();
    Destination { host: "127.0.0.1".into(), port }.write(&mut stream).await.unwrap();
    let serve = async {
        gateway.serve(host.gateway.accept().await.unwrap()).await;
        std::future::pending().await
    };
    tokio::select! { result = guest(stream) => result, never = serve => never }
}

/// `head` is the method and the path, and then a header on each line. Returns the whole reply.
pub async fn ask(gateway: &Gateway<'_>, port: u16, head: &str, body: &str) -> String {
    let (line, headers) = head.split_once('\n').unwrap_or((head, ""));
    let mut lines = vec![
        format!("{line} HTTP/1.1"),
        "connection: close".into(),
        format!("content-length: {}", body.len()),
    ];
    lines.extend((!headers.contains("host:")).then(|| format!("host: 127.0.0.1:{port}")));
    lines.extend(headers.lines().map(|header| header.trim().into()));
    connect(gateway, port, async |mut stream| {
        stream.write_all(format!("{}\r\n\r\n{body}", lines.join("\r\n")).as_bytes()).await.unwrap();
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).await.unwrap();
        String::from_utf8_lossy(&reply).into()
    })
    .await
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
