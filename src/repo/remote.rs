//! The remote that a pull request is made on.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, bail};
use git2::Oid;
use secrecy::{ExposeSecret, SecretString};

use super::{Repo, parse_id};
use crate::error::Problem;
use crate::forge::{Forge, ForgeKind};
use crate::host::Host;
use crate::process::{Failed, Run};
use crate::text::shell_word;

/// They must fit on a command line.
const LFS_OBJECTS_AT_ONCE: usize = 1000;

#[derive(Clone)]
pub struct Remote {
    repo: Repo,
    pub name: String,
    /// Set where git would not fetch from and push to one and the same URL. It may hold a login.
    push_url: Option<SecretString>,
    pub forge: Rc<Forge>,
}

impl Repo {
    /// Without a name: the one that `branch` pushes to or follows, `origin`, or the only one.
    pub async fn remote(
        &self,
        host: &Host,
        name: Option<&str>,
        branch: Option<&str>,
        kind: Option<ForgeKind>,
    ) -> Result<Remote> {
        let all = self.git().arg("remote").text().await?;
        let all = all.lines().collect::<Vec<_>>();
        let of_branch = |key| self.setting(&format!("branch.{}.{key}", branch?));
        let usual = [
            of_branch("pushremote"),
            self.setting("remote.pushdefault"),
            of_branch("remote"),
            Some("origin"),
        ];
        let usual = usual.into_iter().flatten().find(|name| all.contains(name));
        let name = match (name.or(usual), &all[..]) {
            (Some(name), _) if all.contains(&name) => name,
            (None, &[only]) => only,
            (_, []) => bail!(Problem::usage("this repository has no remote", "git remote add origin URL")),
            _ => bail!(Problem::usage(
                format!("the remotes here are {}", all.join(", ")),
                "name one with --remote NAME"
            )),
        };
        let urls = async |options: &[&str]| {
            self.git().args(["remote", "get-url"]).args(options).args(["--", name]).text().await
        };
        let (fetches_from, pushes_to) = tokio::try_join!(urls(&[]), urls(&["--push", "--all"]))?;
        let url = pushes_to.lines().next().unwrap_or_default();
        Ok(Remote {
            repo: self.clone(),
            name: name.into(),
            push_url: (fetches_from != pushes_to).then(|| url.into()),
            forge: Forge::connect(host, url, kind, &|| self.git()).await?.into(),
        })
    }
}

impl Remote {
    /// The remote's branches, as they are now.
    pub async fn branches(&self) -> Result<BTreeMap<String, Oid>> {
        let list = self.git(&["ls-remote", "--heads"], &[]).await?;
        let branches = list.lines().filter_map(|line| line.split_once("\trefs/heads/"));
        branches.map(|(id, name)| Ok((name.into(), parse_id(id)?))).collect()
    }

    /// Gets the commits of a branch whose tip is `tip`, and moves no ref.
    pub async fn fetch(&self, branch: &str, tip: Oid) -> Result<()> {
        if !self.repo.has(tip).await {
            let fetch = [
                "fetch",
                "--refmap=",
                "--no-tags",
                "--no-write-fetch-head",
                "--no-recurse-submodules",
                "--no-prune",
                "--no-auto-gc",
            ];
            self.git(&fetch, &[&format!("refs/heads/{branch}")]).await?;
        }
        Ok(())
    }

    /// Sets the remote's `branch` to `commit`, unless someone has moved it from `expected`.
    pub async fn push(&self, commit: Oid, branch: &str, expected: Option<Oid>) -> Result<()> {
        let expected = expected.map(|id| id.to_string()).unwrap_or_default();
        let lease = format!("--force-with-lease=refs/heads/{branch}:{expected}");
        let push = ["push", "--quiet", "--no-follow-tags", "--recurse-submodules=no", &lease];
        self.git(&push, &[&format!("{commit}:refs/heads/{branch}")]).await.map(drop)
    }

    /// Uploads the LFS objects of what `commit` adds to `known`. No `pre-push` hook runs to do that.
    pub async fn push_lfs(&self, commit: Oid, known: &[Oid]) -> Result<()> {
        let pointers = self.repo.stored_pointers(commit, known).await?;
        for pointers in pointers.chunks(LFS_OBJECTS_AT_ONCE) {
            let hashes = pointers.iter().map(|pointer| pointer.hash.as_str()).collect::<Vec<_>>();
            self.git(&["lfs", "push", "--object-id"], &hashes).await.map_err(|error| {
                let message = format!("nothing was pushed, because the LFS objects could not be: {error:#}");
                Problem::failure(
                    message,
                    "see that git-lfs is installed and can reach its server: git lfs env",
                )
            })?;
        }
        Ok(())
    }

    async fn git(&self, command: &[&str], refs: &[&str]) -> Result<String> {
        // git-lfs reads `.lfsconfig` from the checkout.
        let mut git = self
            .repo
            .checkout
            .as_deref()
            .filter(|top| top.exists() && command[0] == "lfs")
            .map_or_else(|| self.repo.git(), |top| self.repo.git_in(top));
        self.forge.authorize(&mut git);
        // What the remote has must be asked of the place that gets the push.
        let mut name = self.name.as_str();
        if let Some(url) = &self.push_url {
            name = "yolo-push";
            git.arg(format!("--config-env=remote.{name}.url=YOLO_PUSH_URL"))
                .env("YOLO_PUSH_URL", url.expose_secret());
        }
        git.args(command).args(["--", name]).args(refs).attended().await.map_err(|error| {
            let Some(Failed { complaint, .. }) = error.downcast_ref() else { return error };
            let message = format!("git {} failed: {}", command[0], without_logins(complaint));
            let hint = format!("check your access with: git push --dry-run {} HEAD", shell_word(&self.name));
            Problem::failure(message, hint).into()
        })
    }
}

/// Git repeats a URL's user name, which is often a token.
fn without_logins(text: &str) -> String {
    let parts = text.split("://").enumerate().map(|(index, part)| {
        let authority = part.split(['/', ' ', '\n']).next().unwrap_or_default();
        authority.rfind('@').filter(|_| index > 0).map_or(part, |at| &part[at + 1..])
    });
    parts.collect::<Vec<_>>().join("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_in_a_url_is_not_repeated() {
        let complaint = "git@host: no password for 'https://token@a.test': https://u:p@b.test/x@y";
        assert_eq!(
            without_logins(complaint),
            "git@host: no password for 'https://a.test': https://b.test/x@y"
        );
    }
}
