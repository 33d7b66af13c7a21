//! Turning the workspace into a commit and sending it as a pack.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use tokio::io::{AsyncWriteExt, BufReader};
use yolo_protocol::link::{Opener, Purpose};
use yolo_protocol::message::{Collect, Collected};

use crate::git::{self, Git};
use crate::stage::stage_workspace;
use crate::workspace::{GIT_DIR, RESULT, SCRATCH, copy_with_time, seed_git_dir};

const MAX_LEFT_OUT_NAMED: usize = 20;

pub async fn send(collect: &Collect, link: &Opener) -> Result<Collected> {
    // Opened first, so that the host sees the pack end whichever step fails.
    let mut stream = link.open(Purpose::Pack).await?;
    // Should the VM die from here on, the disk is complete.
    let _ = rustix::fs::syncfs(File::open(SCRATCH)?);

    let git = fresh_git_dir(collect.with_commits)?;
    let left_out = stage_workspace(&git, collect.base.as_deref()).await?;
    let (tree, head) = tokio::join!(git.line(&["write-tree"]), parent(collect));
    let tree = tree?;
    let mut commit_tree = vec!["commit-tree", "-m", "workspace", &tree];
    commit_tree.extend(head.iter().flat_map(|head| ["-p", head]));
    let commit = git.line(&commit_tree).await?;

    let known = collect.base.iter().map(|base| format!("^{base}\n")).collect::<String>();
    let arguments = ["pack-objects", "--revs", "--stdout", "--window=0", "--delta-base-offset", "--quiet"];
    let mut packer = git.spawn(&arguments, format!("{commit}\n{known}").as_bytes())?;
    let mut pack = BufReader::with_capacity(64 << 10, packer.stdout.take().expect("it is piped"));
    let sent = tokio::io::copy_buf(&mut pack, &mut stream).await;
    drop(pack);
    git::finish(packer).await?;
    sent?;
    stream.shutdown().await?;

    let left_out = left_out.iter().take(MAX_LEFT_OUT_NAMED).map(|path| String::from_utf8_lossy(path).into());
    Ok(Collected { commit, left_out: left_out.collect() })
}

/// Borrows the command's objects and index if asked to, but never its configuration or hooks.
fn fresh_git_dir(with_commits: bool) -> Result<Git> {
    let dir = format!("{RESULT}/git");
    if fs::exists(&dir)? {
        fs::remove_dir_all(&dir)?;
    }
    seed_git_dir(&dir)?;
    if with_commits {
        let mut alternates = File::options().append(true).open(format!("{dir}/objects/info/alternates"))?;
        writeln!(alternates, "{GIT_DIR}/objects")?;
        let index = Path::new(GIT_DIR).join("index");
        if index.is_file() {
            copy_with_time(&index, &Path::new(&dir).join("index"))?;
        }
    }
    Ok(Git { dir })
}

async fn parent(collect: &Collect) -> Option<String> {
    let theirs = Git { dir: GIT_DIR.into() };
    if collect.with_commits
        && let Ok(head) = theirs.line(&["rev-parse", "--verify", "HEAD^{commit}"]).await
    {
        return Some(head);
    }
    collect.base.clone()
}
