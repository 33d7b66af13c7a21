//! The guest's only way out: inference requests, to which the host adds the real key.

mod policy;
mod provider;
mod redact;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, UPGRADE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::SetOnce;

use yolo_protocol::link::Stream;

pub use self::provider::{ANTHROPIC, Credential, OPENAI, Provider};
use self::redact::Redactor;
use crate::error::Problem;

/// What the guest holds instead of the key.
pub const PLACEHOLDER_KEY: &str = "yolo-placeholder";

/// Twice what the providers accept.
const MAX_REQUEST_BYTES: usize = 64 << 20;
const KEY_CHECK_PATIENCE: Duration = Duration::from_secs(20);
/// Agents retry for minutes. A provider that has never answered is more likely a wrong setting.
const MAX_FAILURES_BEFORE_FIRST_ANSWER: u32 = 3;

type Body = UnsyncBoxBody<Bytes, reqwest::Error>;

pub struct Gateway {
    credential: Credential,
    client: reqwest::Client,
    has_answered: AtomicBool,
    failures: AtomicU32,
    fault: SetOnce<Problem>,
}

impl Gateway {
    pub fn new(credential: Credential) -> Result<Arc<Self>> {
        let client = crate::http::client_for(&credential.base_url)?;
        Ok(Arc::new(Self {
            credential,
            client,
            has_answered: false.into(),
            failures: 0.into(),
            fault: SetOnce::new(),
        }))
    }

    /// Serves one connection from the guest, in the background.
    pub fn serve(self: &Arc<Self>, connection: Stream) {
        let gateway = self.clone();
        let service = service_fn(move |request| {
            let gateway = gateway.clone();
            async move { Ok::<_, Infallible>(gateway.answer(request).await) }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(connection), service));
    }

    /// Ready once it is clear that the agent will get no answers.
    pub async fn fault(&self) -> Problem {
        self.fault.wait().await.clone()
    }

    pub fn fault_so_far(&self) -> Option<Problem> {
        self.fault.get().cloned()
    }

    /// Tries the key with an empty request, which costs no tokens.
    pub async fn check_key(&self) -> Result<()> {
        let uri = self.credential.provider.inference_paths[0].parse()?;
        let url = policy::destination(&self.credential, &hyper::Method::POST, &uri)
            .expect("it is an inference path");
        let request = self.client.post(url).headers([self.credential.header()].into_iter().collect());
        let reply = request
            .header(CONTENT_TYPE, "application/json")
            .body("{}")
            .timeout(KEY_CHECK_PATIENCE)
            .send()
            .await;
        let status = reply.map_err(|error| self.credential.unreachable(error))?.status();
        ensure!(status != StatusCode::UNAUTHORIZED, self.credential.rejected());
        Ok(())
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        if request.headers().contains_key(UPGRADE) {
            return refusal(StatusCode::UPGRADE_REQUIRED, "yolo's gateway speaks plain HTTP only");
        }
        let Some(url) = policy::destination(&self.credential, request.method(), request.uri()) else {
            return refusal(StatusCode::FORBIDDEN, "yolo's gateway passes only inference requests");
        };
        let headers = policy::request_headers(&self.credential, request.headers());
        let body = reqwest::Body::wrap_stream(
            Limited::new(request.into_body(), MAX_REQUEST_BYTES).into_data_stream(),
        );
        match self.client.post(url).headers(headers).body(body).send().await {
            Ok(reply) => {
                self.has_answered.store(true, Ordering::Relaxed);
                if reply.status() == StatusCode::UNAUTHORIZED {
                    let _ = self.fault.set(self.credential.rejected());
                }
                self.relay(reply)
            }
            Err(error) => {
                let problem = self.credential.unreachable(error);
                let failures = self.failures.fetch_add(1, Ordering::Relaxed) + 1;
                if failures >= MAX_FAILURES_BEFORE_FIRST_ANSWER && !self.has_answered.load(Ordering::Relaxed)
                {
                    let _ = self.fault.set(problem);
                }
                refusal(StatusCode::BAD_GATEWAY, "yolo's gateway cannot reach the provider")
            }
        }
    }

    fn relay(&self, reply: reqwest::Response) -> Response<Body> {
        let redactor = || Redactor::new(self.credential.key.clone());
        let (status, mut headers) = (reply.status(), policy::reply_headers(reply.headers()));
        for value in headers.values_mut() {
            let mut redactor = redactor();
            let redacted = [redactor.push(value.as_bytes()), redactor.finish()].concat();
            *value = HeaderValue::from_bytes(&redacted).expect("stars are as valid as what they replace");
        }
        let chunks = stream::try_unfold(Some((reply, redactor())), async |state| {
            let Some((mut reply, mut redactor)) = state else { return Ok(None) };
            let (bytes, state) = match reply.chunk().await? {
                Some(chunk) => (redactor.push(&chunk), Some((reply, redactor))),
                None => (redactor.finish(), None),
            };
            Ok(Some((Frame::data(bytes.into()), state)))
        });
        let mut response = Response::new(StreamBody::new(chunks).boxed_unsync());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}

/// In a shape that both providers' clients show to the agent.
fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    let error = serde_json::json!({"type": "error", "error": {"type": "yolo_gateway", "message": message}});
    let body = Full::from(error.to_string()).map_err(|never| match never {}).boxed_unsync();
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "application/json")
        .body(body)
        .expect("its parts are valid")
}
