//! A web server that answers by a function, and keeps every request.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

pub type Asked = Request<Bytes>;
pub type Reply = Response<Full<Bytes>>;
type Answer = dyn Fn(&Asked) -> Reply + Send + Sync;

pub struct Server {
    pub address: SocketAddr,
    requests: Mutex<Vec<Asked>>,
    answer: Box<Answer>,
}

impl Server {
    pub fn start(
        address: &str,
        tls: Option<TlsAcceptor>,
        answer: impl Fn(&Asked) -> Reply + Send + Sync + 'static,
    ) -> Arc<Self> {
        let listener = std::net::TcpListener::bind(address).unwrap();
        let server = Arc::new(Self {
            address: listener.local_addr().unwrap(),
            requests: Mutex::default(),
            answer: Box::new(answer),
        });
        let served = server.clone();
        std::thread::spawn(|| served.accept(listener, tls));
        server
    }

    /// Each request's method and path.
    pub fn lines(&self) -> Vec<String> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .map(|request| format!("{} {}", request.method(), request.uri()))
            .collect()
    }

    /// All that has arrived.
    pub fn everything(&self) -> String {
        self.requests.lock().unwrap().iter().map(echo).collect()
    }

    #[tokio::main(flavor = "current_thread")]
    async fn accept(self: Arc<Self>, listener: std::net::TcpListener, tls: Option<TlsAcceptor>) {
        listener.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((connection, _)) = listener.accept().await {
            let (server, tls) = (self.clone(), tls.clone());
            tokio::spawn(async move {
                match tls {
                    Some(tls) => server.serve(tls.accept(connection).await.ok()?).await,
                    None => server.serve(connection).await,
                }
            });
        }
    }

    /// After a reply of 101, it sends back whatever comes.
    async fn serve(&self, connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Option<()> {
        let service = hyper::service::service_fn(async |mut request: Request<Incoming>| {
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(async move {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.ok()?));
                tokio::io::copy(&mut from, &mut to).await.ok()
            });
            let (head, body) = request.into_parts();
            let request = Request::from_parts(head, body.collect().await?.to_bytes());
            let reply = (self.answer)(&request);
            self.requests.lock().unwrap().push(request);
            hyper::Result::Ok(reply)
        });
        http1::Builder::new().serve_connection(TokioIo::new(connection), service).with_upgrades().await.ok()
    }
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Reply {
    let reply = headers
        .iter()
        .fold(Response::builder().status(status), |reply, &(name, value)| reply.header(name, value));
    reply.body(Full::new(body.into())).unwrap()
}

/// The request as text.
pub fn echo(request: &Asked) -> String {
    let headers =
        request.headers().iter().map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()));
    let body = String::from_utf8_lossy(request.body());
    format!("{} {}\n{}\n{body}\n", request.method(), request.uri(), headers.collect::<String>())
}
