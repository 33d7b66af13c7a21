//! What the base system lends to an image, so that any image can host an agent.
//!
//! A lent program is a script that starts the base system's through the base system's loader and libraries,
//! whatever C library the image has. No folder that a package might write to becomes a link into the base.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memchr::memmem;
use yolo_protocol::layout::{BASE, LENT};

use super::files::{lines_of, link, put, rewrite};

/// The rest of what is lent lies here.
const OWN: &str = "/opt/yolo";
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";
const GIT_HELPERS: &str = "/usr/lib/git-core";
const LOCALE: &str = "/usr/lib/locale/C.utf8";
const AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Where the Red Hat and SUSE families keep theirs.
const OTHER_AUTHORITIES: [&str; 3] =
    ["/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"];

const PROGRAMS: &str = "sh bash git git-lfs rg curl awk sed grep find xargs diff cmp patch tar gzip gunzip which \
    ps pgrep kill [ base64 basename cat chgrp chmod chown comm cp cut date dd df dirname du echo env expr false \
    head id install ln ls md5sum mkdir mkfifo mktemp mv nl nohup nproc od paste printenv printf pwd readlink \
    realpath rm rmdir seq sha256sum sleep sort stat sync tac tail tee test timeout touch tr true tty uname uniq \
    wc whoami yes";
/// Scripts and agents name these by their whole path.
const FIXED_PATHS: [&str; 3] = ["/bin/sh", "/bin/bash", "/usr/bin/env"];
/// The agents link these, and the smallest glibc images leave them out.
const GLIBC_PARTS: [&str; 5] = ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1"];

/// Debian's Node reads parts of itself from the first, where an image may have those of another version.
/// The lent one is a copy that reads them from the second, which is as long.
const NODE_PARTS: [&str; 2] = ["/usr/share/nodejs/", "/opt/yolo/modules/"];
const _: () = assert!(NODE_PARTS[0].len() == NODE_PARTS[1].len());

enum Item {
    File(u32, Vec<u8>),
    Link(String),
}

/// Read from the base system, to be written where that is out of sight.
pub struct Loan {
    items: Vec<(String, Item)>,
    locale: Vec<(PathBuf, Vec<u8>)>,
    authorities: Vec<u8>,
}

impl Loan {
    pub fn gather() -> Result<Self> {
        let mut items = Vec::new();
        for name in PROGRAMS.split_whitespace() {
            items.push((format!("{LENT}/{name}"), program(&format!("/usr/bin/{name}"))?));
        }
        for path in files_in(GIT_HELPERS)? {
            let path = path.to_string_lossy();
            items.push((path.replace("/usr/lib", OWN), program(&path)?));
        }

        let (library, copy) = node_library()?;
        items.push((format!("{OWN}/lib/{library}"), Item::File(0o644, copy)));
        items.push((NODE_PARTS[1].trim_end_matches('/').into(), Item::Link(in_base(NODE_PARTS[0]))));
        // For Gemini CLI. As `node`, it would pass for the image's own.
        items.push((format!("{LENT}/nodejs"), program("/usr/bin/node")?));

        // The kernel ignores setuid on a script, so it is the loader that has it.
        items.push((format!("{OWN}/loader-as-root"), Item::File(0o4755, fs::read(LOADER)?)));
        let setpriv = format!("{OWN}/loader-as-root --library-path {BASE}{LIBRARIES} {BASE}/usr/bin/setpriv");
        let sudo = include_str!("sudo.sh").split_once('\n').expect("it has a first line").1;
        items.push((format!("{LENT}/sudo"), script(&format!("setpriv='{setpriv}'\n{sudo}"))));

        let locale = files_in(LOCALE)?.into_iter().chain(files_in(&format!("{LOCALE}/LC_MESSAGES"))?);
        let locale = locale.map(|path| Ok((path.clone(), fs::read(path)?))).collect::<Result<_>>()?;
        Ok(Self { items, locale, authorities: fs::read(AUTHORITIES)? })
    }

    /// Call it within the image's root.
    pub fn give(self) -> Result<()> {
        for (path, item) in self.items {
            match item {
                Item::File(mode, content) => put(path, mode, content)?,
                Item::Link(target) => link(path, target)?,
            }
        }
        for path in FIXED_PATHS.map(Path::new).into_iter().filter(|path| !path.exists()) {
            let name = path.file_name().expect("each names a program");
            let places =
                ["/usr/local/bin", "/usr/bin", "/bin", LENT].map(|folder| Path::new(folder).join(name));
            link(path, places.iter().find(|place| place.exists()).expect("the last was just made"))?;
        }
        // A bash whose LC_ALL names a missing locale complains at each start.
        if ![LOCALE, "/usr/lib/locale/C.UTF-8"].iter().any(|locale| Path::new(locale).exists()) {
            self.locale.into_iter().try_for_each(|(path, content)| put(path, 0o644, content))?;
        }
        give_glibc()?;
        give_authorities(self.authorities)
    }
}

/// For the agents and toolchains that are built for it, which need their own path as `/proc/self/exe`.
fn give_glibc() -> Result<()> {
    // Alpine's gcompat puts an imitation there.
    let is_glibc = fs::read(LOADER).is_ok_and(|loader| memmem::find(&loader, b"GLIBC_PRIVATE").is_some());
    if !is_glibc {
        link(LOADER, in_base(&format!("{LIBRARIES}/ld-linux-x86-64.so.2")))?;
        // The loader looks here first, and no package of a system without glibc writes here.
        if Path::new(LIBRARIES).symlink_metadata().is_err() {
            return link(LIBRARIES, in_base(LIBRARIES));
        }
        link(format!("{LIBRARIES}/libc.so.6"), in_base(&format!("{LIBRARIES}/libc.so.6")))?;
    }
    let folders =
        [LIBRARIES, "/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib"].map(Path::new);
    let find = |name| folders.into_iter().find(|folder| folder.join(name).exists());
    let Some(folder) = find("libc.so.6") else { return Ok(()) };
    let mut missing = GLIBC_PARTS.into_iter().filter(|name| find(name).is_none());
    missing.try_for_each(|name| link(folder.join(name), in_base(&format!("{LIBRARIES}/{name}"))))
}

/// Each run appends the gateway's authority to that file, which must be the one that the image's programs read.
fn give_authorities(public: Vec<u8>) -> Result<()> {
    if !Path::new(AUTHORITIES).exists() {
        match OTHER_AUTHORITIES.iter().find(|path| Path::new(path).is_file()) {
            Some(own) => link(AUTHORITIES, own)?,
            None => put(AUTHORITIES, 0o644, public)?,
        }
    }
    rewrite(AUTHORITIES, 0o644, lines_of(AUTHORITIES))
}

fn program(path: &str) -> Result<Item> {
    let real = fs::canonicalize(path).with_context(|| format!("cannot find {path}"))?;
    let mut magic = [0; 4];
    File::open(&real)?.read_exact(&mut magic)?;
    let real = in_base(&real.to_string_lossy());
    if magic != *b"\x7fELF" {
        return Ok(Item::Link(real));
    }
    let (helpers, templates) =
        (GIT_HELPERS.replace("/usr/lib", OWN), in_base("/usr/share/git-core/templates"));
    let settings = match path {
        "/usr/bin/git" => {
            format!("export GIT_EXEC_PATH={helpers} GIT_TEMPLATE_DIR=\"${{GIT_TEMPLATE_DIR-{templates}}}\"\n")
        }
        _ => String::new(),
    };
    let loader = in_base(&fs::canonicalize(LOADER)?.to_string_lossy());
    let options = format!("--inhibit-cache --library-path {OWN}/lib:{BASE}{LIBRARIES} --argv0 \"$0\"");
    Ok(script(&format!("{settings}exec {loader} {options} {real} \"$@\"\n")))
}

/// Its interpreter is static, so it needs nothing of the image.
fn script(text: &str) -> Item {
    Item::File(0o755, format!("#!{BASE}/usr/bin/busybox sh\n{text}").into())
}

/// Its name and its content, changed as [`NODE_PARTS`] says.
fn node_library() -> Result<(String, Vec<u8>)> {
    let path = fs::canonicalize(format!("{LIBRARIES}/libnode.so"))?;
    let mut library = fs::read(&path)?;
    let [old, new] = NODE_PARTS.map(str::as_bytes);
    for start in Vec::from_iter(memmem::find_iter(&library, old)) {
        library[start..][..new.len()].copy_from_slice(new);
    }
    Ok((path.file_name().unwrap_or_default().to_string_lossy().into(), library))
}

fn files_in(folder: &str) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter(|path| path.is_file()).collect())
}

fn in_base(path: &str) -> String {
    format!("{BASE}{path}")
}
