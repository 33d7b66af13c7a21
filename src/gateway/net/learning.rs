//! Letting through what a registry's reply names, before the guest sees the reply.

use std::io::{self, Read, Seek, Write};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::Stream;
use hyper::StatusCode;
use hyper::header::LOCATION;
use tokio_util::io::ReaderStream;
use url::Url;

use super::index::{MAX_PAGE_BYTES, Page};
use super::policy::Area;
use super::{Network, links};

/// The guest follows a redirect itself, so a registry's must be let through.
pub fn follow(network: &Network, registry: usize, url: &Url, reply: &reqwest::Response) {
    if matches!(reply.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) {
        network.suggest_token(registry);
    }
    let target = reply.headers().get(LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
    if let Some(target) =
        target.filter(|target| reply.status().is_redirection() && !links::may_be_steered(url, target))
    {
        network.links.borrow_mut().add(target, registry);
    }
}

/// Reads an index page, and returns it as it came.
pub async fn learn(
    network: &Network,
    registry: usize,
    page: Page,
    url: Url,
    mut reply: reqwest::Response,
    is_gzip: bool,
) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
    let mut spool = tempfile::tempfile_in(&network.folder)?;
    while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
        spool.write_all(&chunk)?;
        ensure!(
            spool.stream_position()? <= MAX_PAGE_BYTES,
            "its index page is over the limit of {} MiB",
            MAX_PAGE_BYTES >> 20
        );
    }
    // The turn goes along, because the reading goes on even if the guest hangs up.
    let turn = network.pages.clone().acquire_owned().await?;
    let read = move || {
        spool.rewind()?;
        let text: Box<dyn Read> =
            if is_gzip { Box::new(flate2::read::GzDecoder::new(&spool)) } else { Box::new(&spool) };
        let links = page.links(text, &url);
        spool.rewind().map(|()| (spool, links, turn))
    };
    let (spool, links, _turn) = tokio::task::spawn_blocking(read).await??;
    let mut policy = network.policy.borrow_mut();
    for url in links {
        match policy.area(&url) {
            Some(_) => {}
            None if page == Page::CargoConfig => {
                policy.areas.push(Area { url, post: None, is_named: false, registry })
            }
            None => network.links.borrow_mut().add(url, registry),
        }
    }
    Ok(ReaderStream::with_capacity(tokio::fs::File::from_std(spool), 64 << 10))
}
