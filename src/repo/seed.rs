//! The git directories that yolo generates. Nothing in them is copied from the user's configuration
//! but an identity and the rules for ignoring files and ending lines.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::{IndexEntry, IndexTime, Oid, Repository};
use yolo_protocol::checkout::ignore_rule;
use yolo_protocol::layout::{CHECKOUT_TIME, GIT_DIR, SHARE, UID, share};

use super::git::quoted;
use super::{Identity, Repo, limits};
use crate::host::Host;

/// The setting that names each of the user's global rule files, and the file's default name.
const GLOBAL_RULES: [(&str, &str); 2] = [("excludesfile", "ignore"), ("attributesfile", "attributes")];

const LFS_FILTER: &str = "lfs-filter";

/// An empty repository. `settings` continues the `[core]` section.
pub fn init(git_dir: &Path, object_format: &str, head: &str, settings: &[u8]) -> Result<()> {
    for folder in ["objects/info", "objects/pack", "refs/heads", "refs/tags", "info"] {
        fs::create_dir_all(git_dir.join(folder))
            .with_context(|| format!("cannot create {}", git_dir.display()))?;
    }
    let format = match object_format {
        "sha1" => "[core]\nrepositoryformatversion = 0\n".into(),
        other => format!("[extensions]\nobjectformat = {other}\n[core]\nrepositoryformatversion = 1\n"),
    };
    fs::write(git_dir.join("config"), [format.as_bytes(), settings].concat())?;
    Ok(fs::write(git_dir.join("HEAD"), format!("{head}\n"))?)
}

/// What the guest's git directory starts as, but for its refs and index.
pub fn init_for_guest(seed: &Path, repo: &Repo, branch: &str, identity: &Identity) -> Result<()> {
    let converts_lines =
        repo.setting("core.autocrlf").is_some_and(|value| git2::Config::parse_bool(value).unwrap_or(true));
    // With that threshold, a repack in the guest makes no delta that the host would refuse.
    let mut settings = format!(
        "bare = false\nfsync = all\nbigfilethreshold = {}\nautocrlf = {}\n{}[gc]\nauto = 0\n[user]\n",
        limits::DELTA_SIZE.most,
        if converts_lines { "input" } else { "false" },
        rule_settings(&format!("{SHARE}/{}", share::SEED)),
    )
    .into_bytes();
    for (key, value) in [("name", &identity.name), ("email", &identity.email)] {
        settings.extend([key.as_bytes(), b" = ", &quoted(value), b"\n"].concat());
    }
    init(seed, &repo.object_format, &format!("ref: {branch}"), &settings)?;
    let borrowed = format!("{SHARE}/{}\n{SHARE}/{}/{}\n", share::HISTORY, share::EARLIER, share::OBJECTS);
    Ok(fs::write(seed.join("objects/info/alternates"), borrowed)?)
}

fn rule_settings(git_dir: &str) -> String {
    GLOBAL_RULES.map(|(setting, name)| format!("{setting} = {git_dir}/info/global-{name}\n")).concat()
}

/// A submodule's git directory within `parent`, whose settings it has before any were added to them.
pub fn init_submodule(parent: &Path, name: &str, commit: Oid, settings: &[u8]) -> Result<()> {
    let git_dir = parent.join("modules").join(name);
    init(&git_dir, "sha1", &commit.to_string(), b"")?;
    fs::write(git_dir.join("config"), settings)?;
    let alternates = "objects/info/alternates";
    fs::copy(parent.join(alternates), git_dir.join(alternates))?;
    add_settings(parent, &[b"[submodule ", &quoted(name)[..], b"]\nactive = true\n"].concat())
}

/// Has the guest's git in `git_dir` give LFS files their content, with no git-lfs and no network.
pub fn add_lfs_filter(seed: &Path, git_dir: &Path, attributes: &[u8]) -> Result<()> {
    File::options().append(true).open(git_dir.join("info/attributes"))?.write_all(attributes)?;
    fs::write(seed.join(LFS_FILTER), include_str!("lfs/filter.sh"))?;
    let (program, earlier) = (format!("{SHARE}/{}/{LFS_FILTER}", share::SEED), share::EARLIER);
    let folders = format!("{GIT_DIR} {SHARE}/{} {SHARE}/{earlier}/{}/lfs", share::LFS, share::OBJECTS);
    let commands = ["clean", "smudge"].map(|way| format!("{way} = /bin/sh {program} {way} {folders}\n"));
    add_settings(git_dir, format!("[filter \"lfs\"]\n{}", commands.concat()).as_bytes())
}

fn add_settings(git_dir: &Path, settings: &[u8]) -> Result<()> {
    Ok(File::options().append(true).open(git_dir.join("config"))?.write_all(settings)?)
}

/// Copies the user's own ignore rules and attributes.
pub fn copy_global_rules(host: &Host, repo: &Repo, git_dir: &Path) -> Result<()> {
    for (setting, name) in GLOBAL_RULES {
        let chosen = repo.setting(&format!("core.{setting}")).map(|path| match path.strip_prefix("~/") {
            Some(in_home) => host.home.join(in_home),
            None => repo.checkout.as_ref().map_or(PathBuf::from(path), |top| top.join(path)),
        });
        let rules = read_rules(&chosen.unwrap_or(host.xdg_config().join("git").join(name)))?;
        fs::write(git_dir.join(format!("info/global-{name}")), rules)?;
    }
    Ok(())
}

/// Copies the repository's rules that lie outside the tree, and has git ignore `copied` too.
pub fn copy_rules<'a>(repo: &Repo, git_dir: &Path, copied: impl Iterator<Item = &'a Path>) -> Result<()> {
    let copied = copied.flat_map(|path| [b"\n".into(), ignore_rule(path)]).collect::<Vec<_>>().concat();
    for (name, more) in [("info/exclude", &copied[..]), ("info/attributes", b"")] {
        fs::write(git_dir.join(name), [&read_rules(&repo.common_dir.join(name))?[..], more, b"\n"].concat())?;
    }
    Ok(())
}

fn read_rules(file: &Path) -> Result<Vec<u8>> {
    let rules = file.is_file().then(|| fs::read(file)).transpose();
    Ok(rules.with_context(|| format!("cannot read {}", file.display()))?.unwrap_or_default())
}

/// Makes the checkout's index valid in the guest, where every file has another owner and time.
pub fn hand_over_index(objects: &Repository, seed: &Path, entries: Vec<IndexEntry>) -> Result<()> {
    let mut index = git2::Index::open_ext(&seed.join("index"), objects.object_format())?;
    for entry in entries {
        index.add(&IndexEntry {
            uid: UID,
            gid: UID,
            mtime: IndexTime::new(CHECKOUT_TIME as i32, 0),
            ..entry
        })?;
    }
    // This restores the index's cache of trees, which spares the guest from hashing them all.
    index.write_tree_to(objects)?;
    Ok(index.write()?)
}
