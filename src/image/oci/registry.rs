//! Pulling from a registry. The login goes to it and to the token service that it names, and nowhere else.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_spec::distribution::Reference;
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, LOCATION, USER_AGENT, WWW_AUTHENTICATE,
};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::{Origin, Url, form_urlencoded};

use super::Store;
use super::digest::{Digest, corrupt};
use super::layer::Blob;
use super::login::{self, Login};
use super::manifest::{Document, Image, Layer, MAX_DOCUMENT_BYTES, Manifest, parse};
use crate::error::Problem;
use crate::event::Reporter;
use crate::host::Host;
use crate::http::{client_for, is_loopback};

const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
/// For each reply and each piece of one. A whole layer may take any time.
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_REDIRECTS: usize = 10;
const DOWNLOAD_TRIES: usize = 3;

pub struct Registry<'a> {
    host: &'a Host,
    reference: &'a Reference,
    reporter: &'a Reporter,
    url: Url,
    clients: RefCell<HashMap<Origin, Client>>,
    /// It is looked for only once the registry asks.
    login: OnceCell<Option<(Login, PathBuf)>>,
    authorization: RefCell<Option<HeaderValue>>,
}

/// A failure of the connection, which another try may get past.
#[derive(Debug, thiserror::Error)]
#[error("the connection to {0} failed")]
struct Dropped(String);

impl<'a> Registry<'a> {
    pub async fn connect(host: &'a Host, reference: &'a Reference, reporter: &'a Reporter) -> Result<Self> {
        let url = |scheme| Url::parse(&format!("{scheme}://{}/v2/", reference.resolve_registry()));
        let (plain, url) = (url("http")?, url("https")?);
        let (clients, login, authorization) = Default::default();
        let mut registry = Self { host, reference, reporter, url, clients, login, authorization };
        if is_loopback(&plain) {
            // A server that wants TLS hangs up or answers 400.
            let reply = send(registry.request(Method::GET, &plain)?, &plain).await;
            if reply.is_ok_and(|reply| reply.status() != StatusCode::BAD_REQUEST) {
                registry.url = plain;
            }
        }
        Ok(registry)
    }

    fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder> {
        let is_safe = url.scheme() == "https" || (is_loopback(url) && is_loopback(&self.url));
        let unsafe_way =
            format!("the registry points to {}, which is not HTTPS", url.origin().ascii_serialization());
        ensure!(is_safe, Problem::bare(unsafe_way));
        let known = self.clients.borrow().get(&url.origin()).cloned();
        let client = known.map_or_else(|| client_for(url), Ok)?;
        self.clients.borrow_mut().insert(url.origin(), client.clone());
        Ok(client
            .request(method, url.clone())
            .header(USER_AGENT, concat!("yolo/", env!("CARGO_PKG_VERSION"))))
    }

    /// `path` follows the repository's name.
    async fn get(&self, path: &str) -> Result<Response> {
        let mut url = self.url.join(&format!("{}/{path}", self.reference.repository()))?;
        // Once for each request, since a token can expire during a long pull.
        let mut may_log_in = true;
        for _ in 0..MAX_REDIRECTS {
            let is_own = url.origin() == self.url.origin();
            let authorization = self.authorization.borrow().clone().filter(|_| is_own);
            let request = self.request(Method::GET, &url)?.header(ACCEPT, MEDIA_TYPES);
            let request =
                request.headers(authorization.map(|value| (AUTHORIZATION, value)).into_iter().collect());
            let reply = send(request, &url).await?;
            match (reply.status(), reply.headers().get(LOCATION)) {
                (StatusCode::OK, _) => return Ok(reply),
                (status, Some(target)) if status.is_redirection() => url = url.join(target.to_str()?)?,
                (StatusCode::UNAUTHORIZED, _) if is_own && std::mem::take(&mut may_log_in) => {
                    let mut authorization = HeaderValue::try_from(self.answer_challenge(&reply).await?)?;
                    authorization.set_sensitive(true);
                    self.authorization.replace(Some(authorization));
                }
                (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) if is_own => bail!(self.refusal()),
                (StatusCode::NOT_FOUND, _) if path.starts_with("manifests/") => bail!(Problem::usage(
                    format!("{} has no such image or tag", self.reference.registry()),
                    "check the name and the tag",
                )),
                (status, _) => bail!(unexpected(&url, status)),
            }
        }
        bail!(Problem::bare("the registry redirects without end"))
    }

    /// Returns the `Authorization` header to try.
    async fn answer_challenge(&self, reply: &Response) -> Result<String> {
        let login = self.login.get_or_init(|| login::find(self.host, self.reference, self.reporter)).await;
        let login = login.as_ref().map(|(login, _)| login);
        let headers = reply.headers().get_all(WWW_AUTHENTICATE).iter();
        let bearer = headers
            .filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok())
            .flatten()
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let parameter = |name| {
            let found = bearer.as_ref()?.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        match (login, parameter("realm")) {
            (Some(Login::Bearer(token)), _) => Ok(format!("Bearer {}", token.expose_secret())),
            (_, Some(realm)) => {
                let realm = self.url.join(&realm).context("the registry names no valid token service")?;
                Ok(format!("Bearer {}", self.token(realm, parameter("service"), login).await?))
            }
            (Some(Login::Password { user, password }), None) => Ok(format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{}", password.expose_secret()))
            )),
            _ => bail!(self.refusal()),
        }
    }

    async fn token(&self, mut realm: Url, service: Option<String>, login: Option<&Login>) -> Result<String> {
        let scope = format!("repository:{}:pull", self.reference.repository());
        let fields = [("scope", scope)].into_iter().chain(service.map(|service| ("service", service)));
        let request = if let Some(Login::Identity(token)) = login {
            let grant = [
                ("grant_type", "refresh_token"),
                ("client_id", "yolo"),
                ("refresh_token", token.expose_secret()),
            ];
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(fields)
                .extend_pairs(grant)
                .finish();
            self.request(Method::POST, &realm)?
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(form)
        } else {
            realm.query_pairs_mut().extend_pairs(fields);
            let request = self.request(Method::GET, &realm)?;
            match login {
                Some(Login::Password { user, password }) => {
                    request.basic_auth(user, Some(password.expose_secret()))
                }
                _ => request,
            }
        };
        let reply = send(request, &realm).await?;
        match reply.status().as_u16() {
            200 => {}
            400..=404 => bail!(self.refusal()),
            _ => bail!(unexpected(&realm, reply.status())),
        }
        let reply = serde_json::from_slice::<Value>(&document(reply).await?).unwrap_or_default();
        let token = ["token", "access_token"]
            .iter()
            .find_map(|key| reply[key].as_str().filter(|token| !token.is_empty()));
        Ok(token.ok_or(Problem::bare("the registry's token service gave no token"))?.into())
    }

    /// Many registries answer so for an image that does not exist, too.
    fn refusal(&self) -> Problem {
        let registry = self.reference.registry();
        let message = match self.login.get().and_then(Option::as_ref) {
            Some((_, file)) => format!("{registry} refused the login from {}", file.display()),
            None => format!("{registry} wants a login, and you have none for it"),
        };
        Problem::failure(message, format!("check the image's name, and log in with: docker login {registry}"))
    }
}

impl Store for Registry<'_> {
    async fn image(&self) -> Result<Image> {
        let pinned = self.reference.digest().map(|digest| Digest::try_from(digest.to_owned())).transpose()?;
        let name = self.reference.digest().or(self.reference.tag()).expect("it has one by default");
        let reply = self.get(&format!("manifests/{name}")).await?;
        let claimed = reply.headers().get("docker-content-digest");
        let claimed = claimed.and_then(|digest| Digest::try_from(digest.to_str().ok()?.to_owned()).ok());
        let bytes = document(reply).await?;
        let manifest = parse::<Manifest>(&bytes, "manifest")?;
        pinned.or(claimed).map(|digest| digest.check(&bytes)).transpose().context("its manifest")?;
        let read = async |kind, digest: &Digest| {
            let folder = match kind {
                Document::Manifest => "manifests",
                Document::Config => "blobs",
            };
            document(self.get(&format!("{folder}/{digest}")).await?).await
        };
        manifest.resolve(read).await
    }

    async fn blob(&self, layer: &Layer, spare: &Path) -> Result<Blob> {
        let path = format!("blobs/{}", layer.digest.as_ref().expect("a manifest gives each layer's"));
        let download = async || receive(self.get(&path).await?, layer.size, &mut File::create(spare)?).await;
        let mut outcome = download().await;
        for _ in 1..DOWNLOAD_TRIES {
            if outcome.as_ref().is_err_and(anyhow::Error::is::<Dropped>) {
                outcome = download().await;
            }
        }
        outcome?;
        Ok(Blob::whole(File::open(spare)?)?)
    }
}

async fn send(request: RequestBuilder, url: &Url) -> Result<Response> {
    patiently(url, request.send()).await
}

/// An error never holds the URL, whose query may be a signature.
async fn patiently<T>(url: &Url, step: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
    let cause = match tokio::time::timeout(PATIENCE, step).await {
        Ok(Ok(done)) => return Ok(done),
        Ok(Err(error)) => anyhow::Error::from(error.without_url()).root_cause().to_string(),
        Err(_) => "it timed out".into(),
    };
    let hint = "check the registry's name, your network, and HTTPS_PROXY if you need a proxy";
    Err(anyhow::Error::from(Problem::failure(cause, hint)).context(Dropped(server_of(url))))
}

async fn receive(mut reply: Response, limit: u64, sink: &mut impl Write) -> Result<()> {
    let (url, mut received) = (reply.url().clone(), 0);
    while let Some(chunk) = patiently(&url, reply.chunk()).await? {
        received += chunk.len() as u64;
        ensure!(received <= limit, corrupt(format!("it has more than {limit} bytes")));
        sink.write_all(&chunk)?;
    }
    Ok(())
}

async fn document(reply: Response) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    receive(reply, MAX_DOCUMENT_BYTES, &mut bytes).await.map(|()| bytes)
}

/// The reply's own words are left out, since they could repeat the login.
fn unexpected(url: &Url, status: StatusCode) -> Problem {
    let hint = match status {
        StatusCode::TOO_MANY_REQUESTS => "wait a while, or raise the registry's limit with: docker login",
        _ => "try again later",
    };
    Problem::failure(format!("{} answered {status}", server_of(url)), hint)
}

fn server_of(url: &Url) -> String {
    url[url::Position::BeforeHost..url::Position::AfterPort].into()
}
