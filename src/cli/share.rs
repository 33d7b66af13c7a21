use std::ffi::OsString;

use anyhow::Result;

use crate::vm::share::{Root, serve};

/// Serve folders to a VM that yolo started
#[derive(clap::Args)]
pub struct Share {
    /// Pairs of a name and a folder
    roots: Vec<OsString>,
}

impl Share {
    pub fn run(self) -> Result<u8> {
        let roots = self.roots.as_chunks().0.iter();
        let roots =
            roots.map(|[name, folder]| Root { name: name.display().to_string(), folder: folder.into() });
        serve(&roots.collect::<Vec<_>>()).map(|()| 0)
    }
}
