//! Making a container image into a system that a command can run in.

use anyhow::{Result, bail};

/// Applies `0.tar`, `1.tar`... of the share's `EARLIER` folder to `system::CHANGES`, which becomes the layer.
pub fn unpack(layers: usize) -> Result<()> {
    bail!("cannot unpack {layers} layers yet")
}
