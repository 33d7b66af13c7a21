//! Connections from the host, made only after the policy has agreed: through the user's proxy, with the
//! user's certificate authorities, and to no address beyond a host's reach.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use hyper::Request;
use hyper::client::conn::http1;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::upgrade::Upgraded;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::{Certificate, Client, Proxy};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_util::either::Either;
use url::Url;

use super::address::Reach;
use super::endpoint::Endpoint;
use crate::host::Host;
use crate::http::CONNECT_PATIENCE;

const MAX_IDLE_PER_HOST: usize = 32;

/// The host leads only to addresses that need this reach.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the address is not public")]
pub struct OutOfReach(pub Reach);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Way {
    Direct(Reach),
    ProxyOfEnvironment,
    Proxy(Url),
}

pub struct Upstream {
    proxies: Matcher,
    no_proxy: String,
    /// The files of certificate authorities to trust besides the system's.
    authorities: Vec<PathBuf>,
    clients: RefCell<HashMap<Way, Client>>,
}

impl Upstream {
    pub fn new(host: &Host, authorities: Vec<PathBuf>) -> Self {
        let variable =
            |name: &str| host.variable(&name.to_uppercase()).or(host.variable(name)).unwrap_or_default();
        let proxies = Matcher::builder().all(variable("all_proxy")).http(variable("http_proxy"));
        let proxies = proxies.https(variable("https_proxy")).no(variable("no_proxy")).build_lossy();
        Self { proxies, no_proxy: variable("no_proxy").into(), authorities, clients: RefCell::default() }
    }

    /// `proxy` is the one that a package manager's own settings name.
    pub async fn client(
        &self,
        url: &Url,
        endpoint: &Endpoint,
        reach: Reach,
        proxy: Option<&Url>,
    ) -> Result<Client> {
        let way = match proxy {
            _ if endpoint.on_loopback().is_some() => Way::Direct(reach),
            Some(_) if self.is_exempt(endpoint) => Way::Direct(reach),
            Some(proxy) => Way::Proxy(proxy.clone()),
            None if self.proxy_for(url.scheme(), endpoint).is_some() => Way::ProxyOfEnvironment,
            None => Way::Direct(reach),
        };
        // A direct client checks a name as it connects, so that a second answer cannot differ.
        if endpoint.address().is_some() || !matches!(way, Way::Direct(_)) {
            check_ahead(endpoint, reach).await?;
        }
        if let Some(client) = self.clients.borrow().get(&way) {
            return Ok(client.clone());
        }
        let client = crate::http::builder().pool_max_idle_per_host(MAX_IDLE_PER_HOST);
        let client = match &way {
            Way::Direct(reach) => client.no_proxy().dns_resolver(Resolver(*reach)),
            Way::ProxyOfEnvironment => client,
            Way::Proxy(proxy) => client.proxy(Proxy::all(proxy.clone())?),
        };
        let files = self.authorities.iter().filter_map(|file| std::fs::read(file).ok());
        let client = client
            .tls_certs_merge(files.flat_map(|pem| Certificate::from_pem_bundle(&pem).unwrap_or_default()));
        Ok(self.clients.borrow_mut().entry(way).or_insert(client.build()?).clone())
    }

    /// For protocols other than HTTP.
    pub async fn connect(
        &self,
        endpoint: &Endpoint,
        reach: Reach,
    ) -> Result<Either<TcpStream, TokioIo<Upgraded>>> {
        let connect = async {
            let Some(proxy) = self.proxy_for("https", endpoint) else {
                let addresses = resolve(&endpoint.host.to_string(), endpoint.port, reach).await?;
                return Ok(Either::Left(dial(&addresses).await?));
            };
            check_ahead(endpoint, reach).await?;
            Ok(Either::Right(TokioIo::new(tunnel(&proxy, endpoint).await?)))
        };
        timeout(CONNECT_PATIENCE, connect).await?
    }

    fn is_exempt(&self, endpoint: &Endpoint) -> bool {
        let any_proxy =
            Matcher::builder().all("http://proxy.invalid").no(self.no_proxy.as_str()).build_lossy();
        format!("https://{endpoint}").parse().is_ok_and(|uri| any_proxy.intercept(&uri).is_none())
    }

    fn proxy_for(&self, scheme: &str, endpoint: &Endpoint) -> Option<Intercept> {
        let uri =
            format!("{scheme}://{endpoint}").parse().ok().filter(|_| endpoint.on_loopback().is_none())?;
        self.proxies.intercept(&uri)
    }
}

async fn dial(addresses: &[SocketAddr]) -> Result<TcpStream> {
    let connection = TcpStream::connect(addresses).await?;
    connection.set_nodelay(true)?;
    Ok(connection)
}

/// Not hyper-util's tunnel, which loses what a server says along with the proxy's reply.
async fn tunnel(proxy: &Intercept, endpoint: &Endpoint) -> Result<Upgraded> {
    let uri = proxy.uri();
    ensure!(uri.scheme_str() == Some("http"), "only an http:// proxy carries other protocols");
    let addresses = resolve(uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80), Reach::Any).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(dial(&addresses).await?)).await?;
    let mut request =
        Request::connect(endpoint.to_string()).header(HOST, endpoint.to_string()).body(String::new())?;
    request.headers_mut().extend(proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone())));
    tokio::spawn(connection.with_upgrades());
    let reply = sender.send_request(request).await?;
    ensure!(reply.status().is_success(), "the proxy answered {}", reply.status());
    Ok(hyper::upgrade::on(reply).await?)
}

/// Behind a proxy the host often cannot resolve public names, and the proxy then decides.
async fn check_ahead(endpoint: &Endpoint, reach: Reach) -> Result<()> {
    match resolve(&endpoint.host.to_string(), endpoint.port, reach).await {
        Err(error) if error.is::<OutOfReach>() => Err(error),
        _ => Ok(()),
    }
}

async fn resolve(host: &str, port: u16, reach: Reach) -> Result<Vec<SocketAddr>> {
    let mut addresses = match host {
        // It also stands for the two addresses, whatever the host's own files say.
        "localhost" => vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()],
        _ => lookup_host(format!("{host}:{port}")).await?.collect::<Vec<_>>(),
    };
    let Some(needed) = addresses.iter().map(|address| Reach::needed_for(address.ip())).min() else {
        bail!("the name has no address");
    };
    ensure!(needed <= reach, OutOfReach(needed));
    addresses.retain(|address| Reach::needed_for(address.ip()) <= reach);
    Ok(addresses)
}

struct Resolver(Reach);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = self.0;
        Box::pin(async move {
            match resolve(name.as_str(), 0, reach).await {
                Ok(addresses) => Ok(Box::new(addresses.into_iter()) as _),
                Err(error) => {
                    Err(error.downcast::<OutOfReach>().map_or_else(Into::into, |error| error.into()))
                }
            }
        })
    }
}
