//! An agent's conversation on its way from one VM to the next. The host stores it without opening it.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use tokio_util::io::SyncIoBridge;
use yolo_protocol::layout::{HOME, SHARE, share};
use yolo_protocol::link::{Opener, Purpose};

use crate::system;
use crate::workspace::create_for_user;

/// Sends `folder`, which is relative to the home folder, as an archive.
pub async fn send(folder: &str, link: &Opener) -> Result<()> {
    let stream = SyncIoBridge::new(link.open(Purpose::Pack).await?);
    let folder = Path::new(&format!("{}{HOME}", system::CHANGES)).join(folder);
    let send = move || -> Result<()> {
        let mut archive = tar::Builder::new(stream);
        archive.follow_symlinks(false);
        archive.append_dir_all(".", folder)?;
        Ok(archive.into_inner()?.shutdown()?)
    };
    tokio::task::spawn_blocking(send).await?
}

pub fn restore(folder: &str) -> Result<()> {
    let target = create_for_user(format!("{}{HOME}", system::ROOT).as_ref(), folder.as_ref())?;
    let source = File::open(format!("{SHARE}/{}/{}", share::EARLIER, share::CONVERSATION))?;
    let mut archive = tar::Archive::new(source);
    archive.set_preserve_ownerships(true);
    archive.unpack(target).context("cannot restore the conversation")
}
