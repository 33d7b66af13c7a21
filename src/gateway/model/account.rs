//! What a run's attempts share at one provider: the credential, the connections and the rate limit.

use std::cell::{Cell, RefCell};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use hyper::{HeaderMap, Method, StatusCode};
use tokio::time::{Instant, sleep, sleep_until};
use url::Url;

use super::credential::{Credential, Proof, Token};
use crate::error::Problem;
use crate::event::Reporter;

const KEY_CHECK_PATIENCE: Duration = Duration::from_secs(20);
/// An unattended run must end some time. Its work and its conversation are then saved.
const LOGIN_PATIENCE: Duration = Duration::from_secs(60 * 60);
const LOGIN_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A provider that asks for more has run out of quota, which the agent should hear.
const MAX_PAUSE: Duration = Duration::from_secs(120);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

pub struct Account {
    pub credential: Credential,
    client: reqwest::Client,
    /// No request goes out before this.
    resumes: Cell<Instant>,
    pauses_in_a_row: Cell<u32>,
    /// The token that the provider last turned down.
    rejected: RefCell<Option<Token>>,
    expired_since: Cell<Option<Instant>>,
}

impl Account {
    pub fn new(credential: Credential) -> Result<Self> {
        Ok(Self {
            client: crate::http::client_for(&credential.base_url)?,
            credential,
            resumes: Instant::now().into(),
            pauses_in_a_row: 0.into(),
            rejected: RefCell::default(),
            expired_since: Cell::default(),
        })
    }

    /// Tries a key, or the lack of one, with an empty request, which costs no tokens.
    pub async fn check(&self) -> Result<()> {
        let token = match &self.credential.proof {
            Proof::Key { token, .. } => Some(token),
            Proof::None { .. } => None,
            // A bad one pauses the run, and does not end it.
            Proof::Login(_) => return Ok(()),
        };
        let is_rejected =
            self.is_rejected(token).await.map_err(|error| self.credential.unreachable(error))?;
        ensure!(!is_rejected, self.credential.rejected());
        Ok(())
    }

    /// By a request of the host's own, since a guest's can be turned down for what the guest put in it.
    pub(super) async fn is_rejected(&self, token: Option<&Token>) -> reqwest::Result<bool> {
        let Credential { api, base_url, .. } = &self.credential;
        let uri = api.paths[0].replace('*', "gemini-flash-latest").parse().expect("it is a path");
        let call = api.call(base_url, &Method::POST, &uri).expect("it is an inference path");
        let request = self.post(call.url, HeaderMap::new(), token).header(CONTENT_TYPE, "application/json");
        let reply = request.body("{}").timeout(KEY_CHECK_PATIENCE).send().await?;
        // Google answers a bad key with 400.
        Ok(reply.status() == StatusCode::UNAUTHORIZED || reply.text().await?.contains("API_KEY_INVALID"))
    }

    pub(super) fn post(
        &self,
        url: Url,
        mut headers: HeaderMap,
        token: Option<&Token>,
    ) -> reqwest::RequestBuilder {
        if let Proof::Login(login) = &self.credential.proof {
            login.complete(&mut headers);
        }
        headers.extend(token.map(|token| token.headers.clone()).unwrap_or_default());
        self.client.post(url).headers(headers)
    }

    /// What to do, if the credential is a login that has expired.
    pub fn expiry(&self) -> Option<Problem> {
        let Proof::Login(login) = &self.credential.proof else { return None };
        self.login_token()
            .is_none()
            .then(|| Problem::failure(format!("{} has expired", login.describe()), login.how_to_renew()))
    }

    fn login_token(&self) -> Option<Token> {
        let Proof::Login(login) = &self.credential.proof else { return None };
        login.token().filter(|token| !self.rejected.borrow().as_ref().is_some_and(|bad| bad.is_same(token)))
    }

    /// Waits until a request may go out, and returns the token for it.
    pub(super) async fn turn(&self, reporter: &Reporter) -> Result<Option<Token>, Problem> {
        while self.resumes.get() > Instant::now() {
            sleep_until(self.resumes.get()).await;
        }
        match &self.credential.proof {
            Proof::Key { token, .. } => Ok(Some(token.clone())),
            Proof::None { .. } => Ok(None),
            Proof::Login(_) => self.renewed(reporter).await.map(Some),
        }
    }

    async fn renewed(&self, reporter: &Reporter) -> Result<Token, Problem> {
        loop {
            if let Some(token) = self.login_token() {
                if self.expired_since.take().is_some() {
                    reporter.info("the login works again");
                }
                return Ok(token);
            }
            // Not at once, because the file may be in the middle of being rewritten.
            sleep(LOGIN_POLL_INTERVAL).await;
            let Some(problem) = self.expiry() else { continue };
            match self.expired_since.get() {
                None => {
                    self.expired_since.set(Some(Instant::now()));
                    reporter.notice(
                        format!("{problem}; the agent is paused until you log in again"),
                        problem.hint,
                    );
                }
                Some(since) if since.elapsed() > LOGIN_PATIENCE => return Err(problem),
                Some(_) => {}
            }
        }
    }

    pub(super) fn waits_for_login(&self) -> bool {
        self.expired_since.get().is_some_and(|since| since.elapsed() <= LOGIN_PATIENCE)
            && self.login_token().is_none()
    }

    /// After a 401. It is an error unless the user can bring a new token.
    pub(super) fn reject(&self, token: Option<Token>) -> Result<(), Problem> {
        self.rejected.replace(token);
        match &self.credential.proof {
            Proof::Login(login) if login.can_be_renewed() => Ok(()),
            _ => Err(self.credential.rejected()),
        }
    }

    /// After a 429, holds every attempt's requests back. Returns whether the pause will be long enough.
    pub(super) fn slow_down(&self, headers: &HeaderMap, reporter: &Reporter) -> bool {
        let now = Instant::now();
        // The requests that were already under way are one signal, and not many.
        let is_new = self.resumes.get() <= now;
        let pauses = self.pauses_in_a_row.get();
        let backoff =
            Duration::from_secs(1 << pauses.saturating_sub(u32::from(!is_new)).min(8)).min(MAX_BACKOFF);
        let asked = retry_after(headers).unwrap_or(backoff);
        let pause = if asked <= MAX_PAUSE { asked } else { backoff };
        self.resumes.update(|resumes| resumes.max(now + pause));
        self.pauses_in_a_row.set(pauses + u32::from(is_new));
        if is_new && pauses == 0 {
            let (destination, seconds) = (self.credential.destination(), pause.as_secs_f32());
            reporter.notice(
                format!("{destination} is limiting the rate, so all attempts wait {seconds:.0}s"),
                None,
            );
        }
        asked <= MAX_PAUSE
    }

    pub(super) fn succeeded(&self) {
        self.pauses_in_a_row.set(0);
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
