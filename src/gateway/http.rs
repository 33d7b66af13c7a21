//! Serving HTTP to the guest.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, LocalBoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::redact::Redactor;

/// Of a request's line and headers together, and of what one connection buffers.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// An idle connection takes one of the guest's few.
pub const IDLE_PATIENCE: Duration = Duration::from_secs(60);

pub type Body = StreamBody<LocalBoxStream<'static, io::Result<Frame<Bytes>>>>;

/// Answers requests until the connection ends. How it ends is the guest's affair.
pub async fn serve(
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    answer: impl AsyncFn(Request<Incoming>) -> Response<Body>,
) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(answer(request).await) });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(IDLE_PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    let _ = server.serve_connection(TokioIo::new(connection), service).with_upgrades().await;
}

/// `None` for a body that is longer than `limit`, broken or stalled.
pub async fn read(body: Incoming, limit: usize) -> Option<Bytes> {
    (body.size_hint().lower() <= limit as u64).then_some(())?;
    let (mut chunks, mut whole) = (Limited::new(body, limit).into_data_stream(), Vec::new());
    // Copied, because each chunk keeps alive the whole buffer that it came in, which a guest can pad.
    while let Some(chunk) = timeout(IDLE_PATIENCE, chunks.try_next()).await.ok()?.ok()? {
        whole.extend_from_slice(&chunk);
    }
    Some(whole.into())
}

pub fn chunks(reply: reqwest::Response) -> impl Stream<Item = io::Result<Bytes>> {
    reply.bytes_stream().map_err(io::Error::other)
}

pub fn whole(status: StatusCode, kind: &'static str, text: String) -> Response<Body> {
    let headers = [(CONTENT_TYPE, HeaderValue::from_static(kind)), (CONTENT_LENGTH, text.len().into())];
    relay(status, headers.into_iter().collect(), stream::iter([Ok(text.into())]), Redactor::default())
}

pub fn relay(
    status: StatusCode,
    headers: HeaderMap,
    chunks: impl Stream<Item = io::Result<Bytes>> + 'static,
    redactor: Redactor,
) -> Response<Body> {
    let headers = redactor.headers(&headers);
    let frames = stream::try_unfold(Some((chunks.boxed_local(), redactor)), async |state| {
        let Some((mut chunks, mut redactor)) = state else { return Ok(None) };
        Ok(Some(match chunks.try_next().await? {
            Some(chunk) => (Frame::data(redactor.push(chunk)), Some((chunks, redactor))),
            None => (Frame::data(redactor.finish()), None),
        }))
    });
    let mut response = Response::new(StreamBody::new(frames.boxed_local()));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

pub fn keep(headers: &HeaderMap, wanted: impl Fn(&str) -> bool) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| wanted(name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
