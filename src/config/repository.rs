//! What a repository's own files set, as far as the user trusts them.

use anyhow::Result;
use toml::Table;

use super::devcontainer::{self, Devcontainer};
use super::file::{self, Author, File};
use super::{Environment, Grants, Layer};
use crate::error::Problem;
use crate::host::Host;
use crate::repo::Repo;

/// Among the wishes. It is trusted on its own, so that neither file's change takes the trust from the other.
const CONTAINER_IMAGE: &str = "devcontainer_image";
const HOW_TO_TRUST: &str = "read them with `yolo trust --show`, and grant them with: yolo trust";

/// The part of a repository's settings that needs the user's trust.
pub fn wishes(repo: &Repo) -> Result<Table> {
    let (File { mut wishes, layer, .. }, container) = files(repo)?;
    let is_outranked = wishes.contains_key("image") || layer.environment.image.is_some();
    let image = container.image.filter(|_| !is_outranked);
    wishes.extend(image.map(|image| (CONTAINER_IMAGE.into(), image.to_string().into())));
    Ok(wishes)
}

fn files(repo: &Repo) -> Result<(File, Devcontainer)> {
    let Some(top) = &repo.checkout else { return Ok(Default::default()) };
    Ok((file::read(&top.join("yolo.toml"), Author::Repository)?, devcontainer::read(top).unwrap_or_default()))
}

/// With the hosts that the user has remembered for it, and what to tell the user. `stronger` is
/// what the user's own settings say.
pub fn layer(host: &Host, repo: &Repo, stronger: &Environment) -> Result<(Layer, Vec<Problem>)> {
    let ((File { mut layer, if_trusted, wishes, mut notices }, mut container), grants) =
        (files(repo)?, Grants::of(host, repo));
    grants.allowances().read().into_iter().for_each(|allowance| layer.access.add(allowance));
    let mut trusted = grants.trusted().unwrap_or_default();
    let trusted_image = trusted.remove(CONTAINER_IMAGE);

    let is_outranked =
        stronger.image.is_some() || wishes.contains_key("image") || layer.environment.image.is_some();
    if trusted == wishes {
        layer = if_trusted.over(layer);
    } else if !wishes.is_empty() {
        let why = if trusted.is_empty() { "is not trusted" } else { "has changed since you trusted it" };
        let keys = wishes.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        notices.push(Problem::usage(
            format!("yolo.toml {why}, so these settings are left out: {keys}"),
            HOW_TO_TRUST,
        ));
    }

    if stronger.detect.or(layer.environment.detect) == Some(false) {
        return Ok((layer, notices));
    }
    match container.image.take().filter(|_| !is_outranked) {
        // Its commands and variables were written for that image.
        Some(image) if trusted_image != Some(image.to_string().into()) => {
            let message = format!("devcontainer.json is left out, because its image is not trusted: {image}");
            notices.push(Problem::usage(message, "have yolo fetch it with: yolo trust"));
            return Ok((layer, notices));
        }
        image => container.image = image,
    }
    notices.extend(container.notices.iter().map(Problem::bare));
    Ok((layer.over(Layer { environment: container.into(), ..Layer::default() }), notices))
}
