//! The git directories that yolo generates. Nothing in them is copied from the user's configuration
//! but an identity and the rules for ignoring files and ending lines.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use yolo_protocol::layout::{CHECKOUT_TIME, SHARE, UID, share};

use super::git::quoted;
use super::{Identity, Repo, limits};
use crate::host::Host;

/// The setting that names each of the user's global rule files, and the file's default name.
const GLOBAL_RULES: [(&str, &str); 2] = [("excludesfile", "ignore"), ("attributesfile", "attributes")];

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
    Ok(fs::write(git_dir.join("HEAD"), format!("ref: {head}\n"))?)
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
    init(seed, &repo.object_format, branch, &settings)?;
    let borrowed = format!("{SHARE}/{}\n{SHARE}/{}/{}\n", share::HISTORY, share::EARLIER, share::OBJECTS);
    Ok(fs::write(seed.join("objects/info/alternates"), borrowed)?)
}

fn rule_settings(git_dir: &str) -> String {
    GLOBAL_RULES.map(|(setting, name)| format!("{setting} = {git_dir}/info/global-{name}\n")).concat()
}

/// Copies the ignore rules and attributes that lie outside the tree.
pub fn copy_rules(host: &Host, repo: &Repo, git_dir: &Path) -> Result<()> {
    let own =
        ["exclude", "attributes"].map(|name| (repo.common_dir.join("info").join(name), name.to_owned()));
    let global = GLOBAL_RULES.map(|(setting, name)| {
        let chosen = repo.setting(&format!("core.{setting}")).map(|path| match path.strip_prefix("~/") {
            Some(in_home) => host.home.join(in_home),
            None => repo.checkout.as_ref().map_or(PathBuf::from(path), |top| top.join(path)),
        });
        (chosen.unwrap_or(host.xdg_config().join("git").join(name)), format!("global-{name}"))
    });
    for (source, name) in own.into_iter().chain(global).filter(|(source, _)| source.is_file()) {
        let rules = fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
        fs::write(git_dir.join("info").join(name), rules)?;
    }
    Ok(())
}

/// Makes the checkout's index valid in the guest, where every file has another owner and time.
pub fn hand_over_index(worktree: &Path, seed: &Path) -> Result<Vec<git2::IndexEntry>> {
    let repository = git2::Repository::open(worktree)?;
    fs::copy(repository.path().join("index"), seed.join("index"))?;
    let mut index = git2::Index::open_ext(&seed.join("index"), repository.object_format())?;
    let entries = index
        .iter()
        .map(|entry| git2::IndexEntry {
            uid: UID,
            gid: UID,
            mtime: git2::IndexTime::new(CHECKOUT_TIME as i32, 0),
            ..entry
        })
        .collect::<Vec<_>>();
    entries.iter().try_for_each(|entry| index.add(entry))?;
    // This restores the index's cache of trees, which spares the guest from hashing them all.
    index.write_tree_to(&repository)?;
    index.write()?;
    Ok(entries)
}
