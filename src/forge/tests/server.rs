//! A server that gives scripted answers, and 404 to everything else.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub struct Server {
    pub url: String,
    api: &'static str,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    answers: Vec<(String, Response<Full<Bytes>>)>,
    seen: Vec<Seen>,
}

#[derive(Clone)]
pub struct Seen {
    pub line: String,
    pub authorization: Option<String>,
    pub body: Value,
}

impl Server {
    /// `api` is the path that scripted requests are relative to.
    pub async fn start(api: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), api, script: Arc::default() };
        let script = server.script.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let script = script.clone();
                let service = hyper::service::service_fn(move |request| answer(script.clone(), request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        server
    }

    /// Answers the requests that start with `request`. Several answers come in turn, and the last stays.
    pub fn on(&self, request: &str, status: u16, body: Value) {
        self.on_with(request, status, &[], body);
    }

    pub fn on_with(&self, request: &str, status: u16, headers: &[(&str, &str)], body: Value) {
        let response = Response::builder().status(status);
        let response =
            headers.iter().fold(response, |response, (name, value)| response.header(*name, *value));
        let response = response.body(body.to_string().into()).unwrap();
        self.script
            .lock()
            .unwrap()
            .answers
            .push((request.replacen(' ', &format!(" {}", self.api), 1), response));
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.script.lock().unwrap().seen.clone()
    }

    /// The bodies of the requests with this method.
    pub fn sent(&self, method: &str) -> Vec<Value> {
        self.seen().into_iter().filter(|seen| seen.line.starts_with(method)).map(|seen| seen.body).collect()
    }
}

async fn answer(
    script: Arc<Mutex<Script>>,
    request: Request<Incoming>,
) -> hyper::Result<Response<Full<Bytes>>> {
    let line = format!("{} {}", request.method(), request.uri());
    let authorization =
        request.headers().get("authorization").map(|value| value.to_str().unwrap().to_owned());
    let body = serde_json::from_slice(&request.collect().await?.to_bytes()).unwrap_or_default();
    let Script { answers, seen } = &mut *script.lock().unwrap();
    let fits = |start: &str| {
        line.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with(['?', '&']))
    };
    let fitting = (0..answers.len()).filter(|index| fits(&answers[*index].0)).collect::<Vec<_>>();
    seen.push(Seen { line, authorization, body });
    Ok(match fitting[..] {
        [] => {
            Response::builder().status(404).body(json!({"message": "Not Found"}).to_string().into()).unwrap()
        }
        [only] => answers[only].1.clone(),
        [first, ..] => answers.remove(first).1,
    })
}
