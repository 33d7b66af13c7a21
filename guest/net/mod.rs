//! A network without a device. Names resolve here, to made-up addresses, and every connection that would
//! leave the VM goes to the host's gateway instead. So programs need no proxy settings.

mod catch;
mod dns;
pub mod interface;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use yolo_protocol::destination::Destination;
use yolo_protocol::layout::{GATEWAY_PORT, NAME_SERVER};
use yolo_protocol::link::{MAX_CONNECTIONS, MAX_MODEL_CONNECTIONS, Opener, Purpose};

use self::dns::Names;

/// Longer than the host keeps an idle connection.
const QUEUE_PATIENCE: Duration = Duration::from_secs(90);
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Network {
    link: Opener,
    names: Arc<Names>,
    /// Further connections wait, because the host ends a link that has too many streams.
    slots: Arc<Semaphore>,
}

impl Network {
    pub async fn start(link: &Opener) -> Result<Self> {
        let slots = |count| Arc::new(Semaphore::new(count));
        let network = Self { link: link.clone(), names: Arc::default(), slots: slots(MAX_CONNECTIONS) };
        tokio::spawn(network.names.clone().serve(UdpSocket::bind((NAME_SERVER, 53)).await?));
        tokio::spawn(
            network.clone().accept(catch::listener().context("cannot route connections to the host")?),
        );
        // With slots of its own, so that downloads cannot keep the agent from its model.
        let model = Self { slots: slots(MAX_MODEL_CONNECTIONS), ..network.clone() };
        tokio::spawn(model.accept(TcpListener::bind((Ipv4Addr::LOCALHOST, GATEWAY_PORT)).await?));
        Ok(network)
    }

    /// Has an address on the loopback lead to the host's, unless a program here has taken it.
    pub async fn forward(&self, address: SocketAddr) {
        let twin =
            (address.ip() == Ipv4Addr::LOCALHOST).then(|| (Ipv6Addr::LOCALHOST, address.port()).into());
        for address in [address].into_iter().chain(twin) {
            if let Ok(listener) = TcpListener::bind(address).await {
                tokio::spawn(self.clone().accept(listener));
            }
        }
    }

    async fn accept(self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(self.clone().relay(client))),
                // Out of descriptors, until some connections end.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn relay(self, mut client: TcpStream) -> Result<()> {
        let _slot = timeout(QUEUE_PATIENCE, self.slots.acquire()).await??;
        let address = client.local_addr()?;
        let name = match address.ip() {
            IpAddr::V4(address) => self.names.name_at(address),
            IpAddr::V6(_) => None,
        };
        let mut gateway = self.link.open(Purpose::Gateway).await?;
        Destination { host: name.unwrap_or(address.ip().to_string()), port: address.port() }
            .write(&mut gateway)
            .await?;
        client.set_nodelay(true)?;
        copy_bidirectional_with_sizes(&mut client, &mut gateway, CHUNK_BYTES, CHUNK_BYTES).await?;
        Ok(())
    }
}
