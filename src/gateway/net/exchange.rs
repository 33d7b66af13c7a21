//! One request: the policy first, then the name, then the credentials, and the reply on its way back.

use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HOST, HeaderValue, UPGRADE};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use url::Url;

use super::connection::Connection;
use super::endpoint::Endpoint;
use super::index::Page;
use super::learning::{follow, learn};
use super::outgoing::Outgoing;
use super::policy::{Denial, Grant, Mode};
use super::posts::{self, MAX_POST_BYTES};
use super::refusal::Refusal;
use super::{Network, headers};
use crate::gateway::http::{self, Body};

pub fn refused(refusal: &Refusal, words: String) -> Response<Body> {
    let status = if refusal.is_by_policy() { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
    // apt, npm and Python show this, and not the body.
    let reason = ReasonPhrase::try_from(words.lines().next().unwrap_or_default().as_bytes()).ok();
    let mut response = http::whole(status, "text/plain", words);
    if let Some(reason) = reason {
        response.extensions_mut().insert(reason);
    }
    response
}

pub async fn answer(
    connection: &Connection<'_>,
    scheme: &str,
    request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let (Connection { network, endpoint, .. }, (mut head, body)) = (connection, request.into_parts());
    let url = url_of(&head, scheme, endpoint).ok_or(Refusal::Mismatch)?;
    let upgrade =
        head.extensions.remove::<OnUpgrade>().filter(|_| headers::asks_for_websocket(&head.headers));
    let Admitted { url, grant, registry, is_link } =
        match admit(network, &head.method, url, !body.is_end_stream() || upgrade.is_some()) {
            // Nothing depends on it, so it is no reason to suggest allowing uploads.
            Err(Refusal::Write) if posts::is_old_audit(head.uri.path()) => {
                return Ok(refused(&Refusal::Write, "yolo: only the bulk audit is allowed\n".into()));
            }
            admitted => admitted?,
        };

    let mut outgoing = Outgoing::new(
        url.clone(),
        if is_link {
            headers::to_link()
        } else {
            headers::to_server(&head.headers, grant, upgrade.is_some())
        },
    );
    let is_read = matches!(head.method, Method::GET | Method::HEAD) || matches!(grant, Grant::Post(_));
    outgoing.add_credentials(network, endpoint, &head.headers, registry.filter(|_| is_read))?;
    let page_of = registry
        .filter(|&index| head.method == Method::GET && Page::is_likely(&network.registries[index], &url));
    if page_of.is_some() {
        outgoing.accept_only_gzip();
    }
    let _turn = if matches!(grant, Grant::Post(_)) { network.posts.acquire().await.ok() } else { None };
    let body = match grant {
        Grant::Download => None,
        Grant::Anything => {
            (!body.is_end_stream()).then(|| reqwest::Body::wrap_stream(body.into_data_stream()))
        }
        Grant::Post(post) => {
            let is_gzip = head.headers.contains_key(CONTENT_ENCODING);
            let sent = http::read(body, MAX_POST_BYTES).await;
            outgoing.headers.insert(CONTENT_TYPE, HeaderValue::from_static(post.content_type()));
            Some(sent.and_then(|sent| post.admit(&sent, is_gzip)).ok_or(Refusal::Write)?.into())
        }
    };

    let (reach, proxy) = (
        network.policy().reach(endpoint),
        registry.and_then(|index| network.registries[index].proxy.as_ref()),
    );
    let client = network.upstream.client(&url, endpoint, reach, proxy).await.map_err(Refusal::of)?;
    let Outgoing { url: signed_url, headers, redactor } = outgoing;
    let mut request = reqwest::Request::new(head.method.clone(), signed_url);
    (*request.headers_mut(), *request.body_mut()) = (headers, body);
    if upgrade.is_some() {
        *request.version_mut() = hyper::Version::HTTP_11;
    }
    let reply = client.execute(request).await.map_err(|error| Refusal::of(error.without_url()))?;
    connection.note_reached();

    let (status, headers) = (reply.status(), headers::to_guest(reply.headers(), reply.status()));
    let is_encoded = headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
    if !redactor.is_idle() && (is_encoded || status == StatusCode::SWITCHING_PROTOCOLS) {
        return Err(Refusal::Opaque);
    }
    if let Some(registry) = registry.filter(|_| is_read) {
        follow(network, registry, &url, &reply);
    }
    if let Some(upgrade) =
        upgrade.filter(|_| status == StatusCode::SWITCHING_PROTOCOLS && headers.contains_key(UPGRADE))
    {
        connection.sequel.set(Some(Box::pin(async move {
            if let (Ok(guest), Ok(mut server)) = tokio::join!(upgrade, reply.upgrade()) {
                let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(guest), &mut server).await;
            }
        })));
        return Ok(http::relay(status, headers, futures::stream::empty(), redactor));
    }
    let content_type = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    let page = page_of.filter(|_| status == StatusCode::OK);
    match page.and_then(|index| Some((index, Page::of(network.registries[index].ecosystem, content_type)?))) {
        Some((index, page)) => {
            let chunks = learn(network, index, page, url, reply, is_encoded).await.map_err(Refusal::of)?;
            Ok(http::relay(status, headers, chunks, redactor))
        }
        None => Ok(http::relay(status, headers, http::chunks(reply), redactor)),
    }
}

/// `None` unless the Host header and any host in the request's line are the connection's.
fn url_of(head: &Parts, scheme: &str, endpoint: &Endpoint) -> Option<Url> {
    let origin = |authority: &str| {
        let url = format!("{scheme}://{authority}/").parse::<Url>().ok()?;
        let is_bare =
            url.username().is_empty() && url.password().is_none() && url[url::Position::BeforePath..] == *"/";
        (is_bare && Endpoint::of(&url)? == *endpoint).then_some(url)
    };
    let headers = head.headers.get_all(HOST).into_iter().map(|host| host.to_str().unwrap_or_default());
    let named = headers.chain(head.uri.authority().map(|authority| authority.as_str()));
    let mut url =
        named.map(origin).collect::<Option<Vec<_>>>()?.pop().or_else(|| origin(&endpoint.to_string()))?;
    url.set_path(
        Some(head.uri.path()).filter(|path| path.starts_with('/') && head.method != Method::CONNECT)?,
    );
    url.set_query(head.uri.query());
    Some(url)
}

struct Admitted {
    url: Url,
    grant: Grant,
    /// The registry that it is for, if any.
    registry: Option<usize>,
    /// Whether only the registry's word lets it through.
    is_link: bool,
}

fn admit(network: &Network, method: &Method, url: Url, sends: bool) -> Result<Admitted, Refusal> {
    let (policy, link) = (network.policy(), network.links.borrow().find(&url));
    let registry = policy.area(&url).map(|area| area.registry).or(link.as_ref().map(|link| link.registry));
    match (policy.decide(method, &url, sends), link) {
        (Ok(grant), _) => Ok(Admitted { url, grant, registry, is_link: false }),
        _ if policy.mode == Mode::Off => Err(Refusal::Offline),
        (Err(Denial::Read), Some(link)) if method != Method::POST => {
            Ok(Admitted { url: link.url, grant: Grant::Download, registry, is_link: true })
        }
        (Err(Denial::Read), _) if Endpoint::of(&url).is_some_and(|endpoint| policy.knows(&endpoint)) => {
            Err(Refusal::Path)
        }
        (Err(Denial::Read), _) => Err(Refusal::Read),
        (Err(Denial::Write), _) => Err(Refusal::Write),
    }
}
