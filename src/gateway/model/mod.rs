//! The way to the model: inference requests only, which the host reads, counts and signs.

mod account;
mod api;
mod budget;
mod credential;
mod login;
mod price;
mod request;
mod tab;
#[cfg(test)]
mod tests;
mod usage;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use futures::TryStreamExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_ENCODING, UPGRADE};
use hyper::{HeaderMap, Response, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SetOnce};

pub use self::account::Account;
use self::api::Call;
pub use self::api::{ANTHROPIC, APIS, Api, GOOGLE, OPENAI};
pub use self::budget::{Budget, Cap};
pub use self::credential::{Credential, Provider, Providers};
pub use self::price::{Price, Prices};
use self::request::Request;
use self::tab::Tab;
use self::usage::Tokens;
use super::http::{self, Body};
use super::redact::Redactor;
use crate::error::Problem;
use crate::event::Reporter;

/// What the guest holds instead of the key.
pub const PLACEHOLDER_KEY: &str = "yolo-placeholder";

/// Twice what the providers accept.
const MAX_REQUEST_BYTES: usize = 64 << 20;
/// Of one VM's requests together. Further ones wait.
const MAX_HELD_BYTES: usize = 2 * MAX_REQUEST_BYTES;
/// Agents retry for minutes. A provider that has never answered is more likely a wrong setting.
const MAX_FAILURES_BEFORE_FIRST_ANSWER: u32 = 3;
/// Not every agent tries again after a 429.
const MAX_RATE_LIMITED_TRIES: u32 = 5;
/// A shorter key, such as the dummy that a local server takes, would match ordinary text.
const MIN_REDACTED_KEY_BYTES: usize = 12;

/// As the provider reports it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cached_tokens: self.cached_tokens.saturating_add(other.cached_tokens),
        }
    }
}

/// Why an agent will get no more answers.
#[derive(Debug, Clone)]
pub enum Fault {
    Budget(Problem),
    Provider(Problem),
}

/// One VM's access.
pub struct Model<'a> {
    account: &'a Account,
    budget: &'a Rc<Budget>,
    allows_remote_tools: bool,
    reporter: &'a Reporter,
    room: Semaphore,
    tokens: Rc<Cell<Tokens>>,
    /// `None` once the provider has answered.
    failures: Cell<Option<u32>>,
    has_told_of_tools: Cell<bool>,
    fault: SetOnce<Fault>,
}

type Refusal = (StatusCode, String);

impl<'a> Model<'a> {
    pub fn new(
        account: &'a Account,
        budget: &'a Rc<Budget>,
        allows_remote_tools: bool,
        reporter: &'a Reporter,
    ) -> Self {
        Self {
            account,
            budget,
            allows_remote_tools,
            reporter,
            room: Semaphore::new(MAX_HELD_BYTES),
            tokens: Rc::default(),
            failures: Some(0).into(),
            has_told_of_tools: false.into(),
            fault: SetOnce::new(),
        }
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.get().cloned()
    }

    /// Whether the agent waits for the user, and so is not using its time.
    pub fn is_paused(&self) -> bool {
        self.account.waits_for_login()
    }

    pub fn usage(&self) -> Option<Usage> {
        let tokens = Some(self.tokens.get()).filter(|tokens| *tokens != Tokens::default())?;
        let apart = if self.account.credential.api.input_includes_cached { 0 } else { tokens.cached };
        Some(Usage {
            input_tokens: tokens.input() - apart,
            output_tokens: tokens.output,
            cached_tokens: tokens.cached,
        })
    }

    pub(super) async fn answer(&self, request: hyper::Request<Incoming>) -> Response<Body> {
        self.pass(request).await.unwrap_or_else(|(status, message)| {
            // In a shape that every provider's client shows to the agent.
            let error =
                serde_json::json!({"type": "yolo_gateway", "code": status.as_u16(), "message": message});
            http::whole(
                status,
                "application/json",
                serde_json::json!({"type": "error", "error": error}).to_string(),
            )
        })
    }

    async fn pass(&self, request: hyper::Request<Incoming>) -> Result<Response<Body>, Refusal> {
        let (credential, (head, body)) = (&self.account.credential, request.into_parts());
        if head.headers.contains_key(UPGRADE) {
            return Err((StatusCode::UPGRADE_REQUIRED, "yolo's gateway speaks plain HTTP only".into()));
        }
        let call = credential.api.call(&credential.base_url, &head.method, &head.uri);
        let call =
            call.ok_or((StatusCode::FORBIDDEN, "yolo's gateway passes only inference requests".into()))?;
        if head.headers.contains_key(CONTENT_ENCODING) {
            return Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "yolo's gateway takes no compressed request".into(),
            ));
        }

        let length = body.size_hint().exact().map_or(MAX_REQUEST_BYTES, |length| length as usize);
        let _room = self.room.acquire_many(length.min(MAX_REQUEST_BYTES) as u32).await;
        let too_large = format!("the request is over yolo's limit of {} MiB", MAX_REQUEST_BYTES >> 20);
        let body =
            http::read(body, MAX_REQUEST_BYTES).await.ok_or((StatusCode::PAYLOAD_TOO_LARGE, too_large))?;
        let request = self.examine(&body)?;

        let expected = tab::expected(body.len(), request.max_output);
        let model = call.model.as_ref().or(request.model.as_ref()).map_or("", String::as_str);
        let rate =
            self.budget.rate(model, request.is_premium).map_err(|why| self.fail(Fault::Provider(why)))?;
        let hold = self.budget.hold(rate, expected).await.map_err(|why| self.fail(Fault::Budget(why)))?;
        let tab = Tab::new(hold, expected, self.tokens.clone());
        self.forward(&call, credential.api.request_headers(&head.headers), body, tab).await
    }

    fn examine(&self, body: &[u8]) -> Result<Request, Refusal> {
        let request = Request::read(body).map_err(|error| {
            (StatusCode::BAD_REQUEST, format!("yolo's gateway takes only a JSON object: {error}"))
        })?;
        let Some(feature) = request.remote.as_ref().filter(|_| !self.allows_remote_tools) else {
            return Ok(request);
        };
        let message = format!(
            "refused a request that would make the provider reach out ({})",
            crate::text::name(feature.as_bytes())
        );
        if !self.has_told_of_tools.replace(true) {
            self.reporter.notice(&message, Some("to allow that, add: --provider-tools".into()));
        }
        // Claude Code would answer a 403 by trying other models.
        Err((StatusCode::BAD_REQUEST, format!("yolo {message}")))
    }

    async fn forward(
        &self,
        call: &Call,
        headers: HeaderMap,
        body: Bytes,
        mut tab: Tab,
    ) -> Result<Response<Body>, Refusal> {
        let (account, mut tries) = (self.account, 1);
        let (reply, token) = loop {
            let token = account.turn(self.reporter).await.map_err(|why| self.fail(Fault::Provider(why)))?;
            let request = account.post(call.url.clone(), headers.clone(), token.as_ref());
            tab.started = (!call.only_counts).then(Instant::now);
            let reply = request.body(body.clone()).send().await;
            tab.started.take_if(|_| !reply.as_ref().is_ok_and(|reply| reply.status().is_success()));
            let reply = reply.map_err(|error| self.unreachable(error))?;
            self.failures.set(None);
            match reply.status() {
                StatusCode::UNAUTHORIZED if account.is_rejected(token.as_ref()).await.unwrap_or(false) => {
                    account.reject(token).map_err(|why| self.fail(Fault::Provider(why)))?
                }
                StatusCode::TOO_MANY_REQUESTS => {
                    if !account.slow_down(reply.headers(), self.reporter) || tries == MAX_RATE_LIMITED_TRIES {
                        break (reply, token);
                    }
                    tries += 1;
                }
                _ => {
                    account.succeeded();
                    break (reply, token);
                }
            }
        };
        let secret = token.iter().map(|token| secrecy::ExposeSecret::expose_secret(&token.secret));
        let redactor = Redactor::new(secret.filter(|secret| secret.len() >= MIN_REDACTED_KEY_BYTES));
        let (status, headers) = (reply.status(), api::reply_headers(reply.headers()));
        let chunks = http::chunks(reply).inspect_ok(move |chunk| {
            // The whole tab moves here, to be paid when the reply ends.
            let tab = &mut tab;
            tab.meter.push(chunk);
        });
        Ok(http::relay(status, headers, chunks, redactor))
    }

    fn unreachable(&self, error: reqwest::Error) -> Refusal {
        self.failures.update(|failures| failures.map(|count| count + 1));
        if self.failures.get() >= Some(MAX_FAILURES_BEFORE_FIRST_ANSWER) {
            self.fail(Fault::Provider(self.account.credential.unreachable(error)));
        }
        (StatusCode::BAD_GATEWAY, "yolo's gateway cannot reach the provider".into())
    }

    /// The guest is not told why, because the reason may name the user's servers and settings.
    fn fail(&self, fault: Fault) -> Refusal {
        let message = match fault {
            Fault::Budget(_) => "yolo's budget for this run is used up",
            Fault::Provider(_) => "yolo cannot use the provider",
        };
        let _ = self.fault.set(fault);
        (StatusCode::BAD_REQUEST, message.into())
    }
}
