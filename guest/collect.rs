//! Turning the workspace into a commit, and one for each submodule, and sending them as a pack.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::io::{AsyncWriteExt, BufReader};
use yolo_protocol::checkout::Checkout;
use yolo_protocol::layout::GIT_DIR;
use yolo_protocol::link::{Opener, Purpose};
use yolo_protocol::message::{Collect, Collected, Commits, Keep};

use crate::checkout::{self, copy_with_time, seed_git_dir};
use crate::git::{self, Git};
use crate::layers;
use crate::stage::stage_workspace;
use crate::workspace::{RESULT, SCRATCH};

const MAX_LEFT_OUT_NAMED: usize = 20;
const ROOT: u32 = 0;

pub async fn send(collect: &Collect, link: &Opener) -> Result<Collected> {
    // Opened first, so that the host sees the pack end whichever step fails.
    let mut stream = link.open(Purpose::Pack).await?;
    // Should the VM die from here on, the disk is complete.
    let _ = rustix::fs::syncfs(File::open(SCRATCH)?);

    let top = Checkout { start: collect.base.clone(), ..checkout::top()? };
    create_fresh_git_dirs(&top, collect.keep)?;
    let mut collector = Collector { collect, sent: Collected::default() };
    collector.take(&top, PathBuf::new(), None).await?;
    let mut sent = collector.sent;
    sent.left_out.truncate(MAX_LEFT_OUT_NAMED);
    sent.of_setup.truncate(MAX_LEFT_OUT_NAMED);
    let git = fresh(&top, PathBuf::new());
    sent.lfs = store_lfs_objects(&git, &top).await?;

    let commits = sent.commits.iter().flat_map(|commits| commits.asides.iter().chain([&commits.workspace]));
    let wanted = commits.chain(sent.lfs.iter().map(|(_, blob)| blob)).map(|id| format!("{id}\n"));
    let known = top.all().into_iter().filter_map(|checkout| Some(format!("^{}\n", checkout.start.as_ref()?)));
    let mut arguments =
        vec!["pack-objects", "--revs", "--stdout", "--window=0", "--delta-base-offset", "--quiet"];
    // A delta in the command's own packs may be why the host refused its commits.
    arguments.extend((collect.keep != Keep::Commits).then_some("--no-reuse-delta"));
    let mut packer = git.spawn(&arguments, wanted.chain(known).collect::<String>().as_bytes())?;
    let mut pack = BufReader::with_capacity(64 << 10, packer.stdout.take().expect("it is piped"));
    let copied = tokio::io::copy_buf(&mut pack, &mut stream).await;
    drop(pack);
    git::finish(packer).await?;
    copied?;
    stream.shutdown().await?;
    Ok(sent)
}

struct Collector<'a> {
    collect: &'a Collect,
    sent: Collected,
}

impl Collector<'_> {
    /// Returns the commit of the checkout whose files are at `folder`. `linked` is what its parent's index has.
    async fn take(&mut self, checkout: &Checkout, folder: PathBuf, linked: Option<String>) -> Result<String> {
        let (git, keep) = (fresh(checkout, folder), self.collect.keep);
        let theirs =
            Git { dir: format!("{GIT_DIR}/{}", checkout.git_dir), folder: PathBuf::new(), user: ROOT };
        let theirs = (keep == Keep::Commits).then_some(&theirs);
        if keep != Keep::Nothing {
            borrow_index(checkout, &git)?;
        }
        let without =
            self.collect.without.iter().filter_map(|path| Path::new(path).strip_prefix(&git.folder).ok());
        let without = without.map(Path::to_owned).collect::<Vec<_>>();
        // A submodule that was emptied, as by `git submodule deinit`, has only its commits.
        let is_emptied = fs::read_dir(git.top())?.next().is_none() && !checkout.git_dir.is_empty();
        if is_emptied {
            git.line(&["read-tree", &parent(theirs, checkout).await.unwrap_or_default()]).await?;
        } else {
            self.stage(&git, checkout, &without).await?;
        }

        let (tree, head, asides) =
            tokio::join!(git.line(&["write-tree"]), parent(theirs, checkout), asides(theirs));
        let (tree, message) = (tree?, format!("workspace {}", checkout.git_dir));
        let mut commit_tree = vec!["commit-tree", "-m", &message, &tree];
        commit_tree.extend(head.iter().flat_map(|head| ["-p", head]));
        let workspace = git.line(&commit_tree).await?;
        self.sent.commits.push(Commits {
            git_dir: checkout.git_dir.clone(),
            workspace: workspace.clone(),
            asides,
            pin: pin(&git, checkout, linked).await,
        });
        Ok(workspace)
    }

    async fn stage(&mut self, git: &Git, checkout: &Checkout, without: &[PathBuf]) -> Result<()> {
        let staged = stage_workspace(git, checkout, without).await?;
        let left_out =
            staged.left_out.iter().map(|path| git.folder.join(path).to_string_lossy().into_owned());
        self.sent.left_out.extend(left_out);
        self.sent.of_setup.extend(staged.of_setup.iter().map(|path| path.to_string_lossy().into_owned()));
        let mut links = Vec::new();
        for (submodule, path, linked) in staged.submodules {
            let commit = Box::pin(self.take(submodule, git.folder.join(&path), Some(linked))).await?;
            links.extend(
                [format!("160000 {commit}\t").as_bytes(), path.as_os_str().as_encoded_bytes(), b"\0"]
                    .concat(),
            );
        }
        if !links.is_empty() {
            git.run(&["update-index", "--add", "--replace", "-z", "--index-info"], &links).await?;
        }
        Ok(())
    }
}

fn fresh(checkout: &Checkout, folder: PathBuf) -> Git {
    Git { dir: format!("{RESULT}/git/{}", checkout.git_dir), folder, user: ROOT }
}

/// They borrow the command's objects if asked to, but never its configuration or hooks. The top one can
/// read the objects of all.
fn create_fresh_git_dirs(top: &Checkout, keep: Keep) -> Result<()> {
    let dir = format!("{RESULT}/git");
    if fs::exists(&dir)? {
        fs::remove_dir_all(&dir)?;
    }
    seed_git_dir(&dir)?;
    let append = |file: String, text: &str| {
        File::options().create(true).append(true).open(file)?.write_all(text.as_bytes())
    };
    for Checkout { git_dir, .. } in top.all() {
        // Git would hold a filter's output in memory, and the host makes the pointers.
        append(format!("{dir}/{git_dir}config"), "[filter \"lfs\"]\nclean =\n")?;
        if keep != Keep::Nothing {
            append(
                format!("{dir}/{git_dir}objects/info/alternates"),
                &format!("{GIT_DIR}/{git_dir}objects\n"),
            )?;
        }
        if !git_dir.is_empty() {
            append(format!("{dir}/objects/info/alternates"), &format!("{dir}/{git_dir}objects\n"))?;
            if let Ok(boundary) = fs::read_to_string(format!("{dir}/{git_dir}shallow")) {
                append(format!("{dir}/shallow"), &boundary)?;
            }
        }
    }
    Ok(())
}

/// With the command's ignore rules.
fn borrow_index(checkout: &Checkout, fresh: &Git) -> Result<()> {
    let theirs = Path::new(GIT_DIR).join(&checkout.git_dir);
    let [index, exclude] = ["index", "info/exclude"].map(|name| theirs.join(name));
    if index.is_file() {
        copy_with_time(&index, &Path::new(&fresh.dir).join("index"))?;
    }
    if exclude.is_file() {
        let rules = layers::without_rules(fs::read(exclude)?);
        let rules = layers::without(rules, &checkout::layer_rules(&fresh.folder));
        fs::write(format!("{}info/exclude", fresh.dir), rules)?;
    }
    Ok(())
}

/// `theirs` is the command's own git directory, if its commits are to be kept.
async fn parent(theirs: Option<&Git>, checkout: &Checkout) -> Option<String> {
    let head = async { theirs?.line(&["rev-parse", "--verify", "HEAD^{commit}"]).await.ok() };
    head.await.or(checkout.start.clone())
}

/// A link that was set by id: to an older commit, or to one that the guest lacks.
async fn pin(git: &Git, checkout: &Checkout, linked: Option<String>) -> Option<String> {
    let (linked, start) = linked.zip(checkout.start.as_ref()).filter(|(linked, start)| linked != *start)?;
    let is_lacking = git.line(&["cat-file", "-e", &linked]).await.is_err();
    (is_lacking || git.line(&["merge-base", "--is-ancestor", &linked, start]).await.is_ok()).then_some(linked)
}

async fn asides(theirs: Option<&Git>) -> Vec<String> {
    let Some(git) = theirs else { return Vec::new() };
    let branches = ["for-each-ref", "--format=%(objectname)", "--no-merged=HEAD", "refs/heads"];
    let mut asides = git.line(&branches).await.unwrap_or_default();
    if Path::new(&git.dir).join("logs/refs/stash").exists() {
        let stashes = git.line(&["rev-list", "--walk-reflogs", "refs/stash"]).await;
        asides = format!("{asides}\n{}", stashes.unwrap_or_default());
    }
    asides.split_whitespace().map(String::from).collect()
}

/// A command that sets up the real git-lfs commits pointers to objects that only its own stores have.
async fn store_lfs_objects(git: &Git, top: &Checkout) -> Result<Vec<(String, String)>> {
    let inside =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let stores =
        top.all().into_iter().map(|checkout| format!("{GIT_DIR}/{}lfs/objects", checkout.git_dir).into());
    let files = stores.flat_map(inside).flat_map(inside).flat_map(inside).filter(|file| file.is_file());
    let named =
        files.filter_map(|file| Some((file.file_name()?.to_str()?.to_owned(), file.to_str()?.to_owned())));
    let (hashes, files): (Vec<_>, Vec<_>) =
        named.filter(|(hash, file)| hash.len() == 64 && !file.contains('\n')).unzip();
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let blobs =
        git.run(&["hash-object", "-w", "--no-filters", "--stdin-paths"], files.join("\n").as_bytes()).await?;
    Ok(hashes.into_iter().zip(String::from_utf8(blobs)?.lines().map(String::from)).collect())
}
