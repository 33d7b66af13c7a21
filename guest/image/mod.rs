//! Making a container image into a system that a command can run in.

mod files;
mod fit;
mod layer;
mod lend;
mod user;

use std::fs::{self, File};

use anyhow::{Context, Result};
use yolo_protocol::layout::{SHARE, share};

use self::lend::Loan;
use crate::system::{self, CHANGES};

/// Applies `0.tar`, `1.tar`... of the share's `EARLIER` folder to `system::CHANGES`, which becomes the layer.
pub fn unpack(layers: usize) -> Result<()> {
    fs::create_dir_all(CHANGES)?;
    for number in 0..layers {
        let tar = File::open(format!("{SHARE}/{}/{number}.tar", share::EARLIER))?;
        system::within(CHANGES, || layer::apply(tar))
            .with_context(|| format!("cannot unpack layer {} of {layers}", number + 1))?;
    }
    let loan = Loan::gather().context("cannot read the base system")?;
    system::within(CHANGES, || {
        fit::folders().context("cannot create the usual folders")?;
        user::add().context("cannot add the user")?;
        fit::settings().context("cannot write the usual settings")?;
        loan.give().context("cannot add the programs that the image lacks")
    })
}
