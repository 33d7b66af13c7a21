//! Turning the workspace into a commit and sending it as a pack.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use tokio::io::{AsyncWriteExt, BufReader};
use yolo_protocol::link::{Opener, Purpose};
use yolo_protocol::message::{Collect, Collected, Keep};

use crate::checkout::{copy_with_time, seed_git_dir};
use crate::git::{self, Git};
use crate::stage::stage_workspace;
use crate::workspace::{GIT_DIR, RESULT, SCRATCH};

const MAX_LEFT_OUT_NAMED: usize = 20;
const ROOT: u32 = 0;

pub async fn send(collect: &Collect, link: &Opener) -> Result<Collected> {
    // Opened first, so that the host sees the pack end whichever step fails.
    let mut stream = link.open(Purpose::Pack).await?;
    // Should the VM die from here on, the disk is complete.
    let _ = rustix::fs::syncfs(File::open(SCRATCH)?);

    let git = fresh_git_dir(collect.keep)?;
    let left_out = stage_workspace(&git, collect.base.as_deref(), &collect.without).await?;
    let (tree, head, asides) = tokio::join!(git.line(&["write-tree"]), parent(collect), asides(collect));
    let tree = tree?;
    let mut commit_tree = vec!["commit-tree", "-m", "workspace", &tree];
    commit_tree.extend(head.iter().flat_map(|head| ["-p", head]));
    let commit = git.line(&commit_tree).await?;

    let known = collect.base.iter().map(|base| format!("^{base}\n")).collect::<String>();
    let wanted = asides.iter().chain([&commit]).map(|id| format!("{id}\n")).collect::<String>();
    let mut arguments =
        vec!["pack-objects", "--revs", "--stdout", "--window=0", "--delta-base-offset", "--quiet"];
    // A delta in the command's own packs may be why the host refused its commits.
    arguments.extend((collect.keep != Keep::Commits).then_some("--no-reuse-delta"));
    let mut packer = git.spawn(&arguments, (wanted + &known).as_bytes())?;
    let mut pack = BufReader::with_capacity(64 << 10, packer.stdout.take().expect("it is piped"));
    let sent = tokio::io::copy_buf(&mut pack, &mut stream).await;
    drop(pack);
    git::finish(packer).await?;
    sent?;
    stream.shutdown().await?;

    let left_out = left_out.iter().take(MAX_LEFT_OUT_NAMED).map(|path| String::from_utf8_lossy(path).into());
    Ok(Collected { commit, left_out: left_out.collect(), asides })
}

/// Borrows the command's objects, index and ignore rules if asked to, but never its configuration or hooks.
fn fresh_git_dir(keep: Keep) -> Result<Git> {
    let dir = format!("{RESULT}/git");
    if fs::exists(&dir)? {
        fs::remove_dir_all(&dir)?;
    }
    seed_git_dir(&dir)?;
    if keep != Keep::Nothing {
        let mut alternates = File::options().append(true).open(format!("{dir}/objects/info/alternates"))?;
        writeln!(alternates, "{GIT_DIR}/objects")?;
        let [index, exclude] = ["index", "info/exclude"].map(|name| Path::new(GIT_DIR).join(name));
        if index.is_file() {
            copy_with_time(&index, &Path::new(&dir).join("index"))?;
        }
        if exclude.is_file() {
            fs::write(format!("{dir}/info/exclude"), crate::layers::without_rules(fs::read(exclude)?))?;
        }
    }
    Ok(Git { dir, user: ROOT })
}

/// Asks the command's own git directory, if its commits are to be kept.
async fn ask(collect: &Collect, arguments: &[&str]) -> Option<String> {
    let theirs = (collect.keep == Keep::Commits).then(|| Git { dir: GIT_DIR.into(), user: ROOT })?;
    theirs.line(arguments).await.ok()
}

async fn parent(collect: &Collect) -> Option<String> {
    ask(collect, &["rev-parse", "--verify", "HEAD^{commit}"]).await.or(collect.base.clone())
}

async fn asides(collect: &Collect) -> Vec<String> {
    let branches = ["for-each-ref", "--format=%(objectname)", "--no-merged=HEAD", "refs/heads"];
    let mut asides = ask(collect, &branches).await.unwrap_or_default();
    if Path::new(GIT_DIR).join("logs/refs/stash").exists() {
        let stashes = ask(collect, &["rev-list", "--walk-reflogs", "refs/stash"]).await;
        asides = format!("{asides}\n{}", stashes.unwrap_or_default());
    }
    asides.split_whitespace().map(String::from).collect()
}
