//! Which forge and token a remote gets. With a well-known host or a given kind, `connect` sends nothing.

use super::server::Server;
use super::*;
use crate::forge::ForgeKind::{GitHub, GitLab, Gitea};
use crate::forge::address::Address;
use crate::forge::site::Site;
use crate::process::Run;

const STORE: &str = "[credential]\nhelper = store\n";

async fn source(user: &User, url: &str, kind: ForgeKind) -> Option<&'static str> {
    let address = Address::parse(url).unwrap();
    let site = Site::locate(&user.host, &address, Some(kind)).await.unwrap();
    Some(crate::forge::token::find(&user.host, &site, &address, &|| user.git()).await.ok()?.0.source)
}

#[tokio::test]
async fn a_remote_leads_to_its_api() {
    let user = User::with(&[("GITLAB_HOST", "https://lab.test:8443/code")]);
    user.install("ssh", r#"[ "$3" = work ] && echo hostname github.com || echo hostname inner.test"#);
    for (url, api, path) in [
        ("git@github.com:o/r.git", "https://api.github.com/", "o/r"),
        ("ssh://git@ssh.github.com:443/o/r", "https://api.github.com/", "o/r"),
        ("work:o/r", "https://api.github.com/", "o/r"),
        ("https://corp.ghe.com/o/r", "https://api.corp.ghe.com/", "o/r"),
        ("https://gitlab.com/g/sub/r.git", "https://gitlab.com/api/v4/", "g/sub/r"),
        ("git@lab.test:g/sub/r.git", "https://lab.test:8443/code/api/v4/", "g/sub/r"),
        ("https://lab.test:8443/code/g/r", "https://lab.test:8443/code/api/v4/", "g/r"),
        ("git@tea.test:o/r", "https://tea.test/api/v1/", "o/r"),
        ("https://tea.test/git/o/r", "https://tea.test/git/api/v1/", "o/r"),
    ] {
        let site = Site::locate(&user.host, &Address::parse(url).unwrap(), Some(Gitea)).await.unwrap();
        assert_eq!((site.api().as_str(), &*site.path), (api, path), "{url}");
    }
}

#[tokio::test]
async fn a_variable_goes_only_to_its_own_host() {
    let tokens =
        ["GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN"].map(|name| (name, TOKEN));
    let hosts = [("GH_HOST", "hub.test"), ("GITLAB_HOST", "lab.test"), ("GITEA_HOST", "https://tea.test")];
    let (bare, named) = (User::with(&tokens), User::with(&[&tokens[..], &hosts].concat()));
    for (host, kind, when_bare, when_named) in [
        ("github.com", GitHub, Some("GITHUB_TOKEN"), Some("GITHUB_TOKEN")),
        ("github.com.other.test", GitHub, None, None),
        ("hub.test", GitHub, None, Some("GH_ENTERPRISE_TOKEN")),
        ("gitlab.com", GitLab, Some("GITLAB_TOKEN"), None),
        ("lab.test", GitLab, None, Some("GITLAB_TOKEN")),
        ("tea.test", Gitea, None, Some("GITEA_TOKEN")),
        ("tea.test:8443", Gitea, None, None),
        ("codeberg.org", Gitea, None, None),
        ("localhost:3000", Gitea, Some("GITEA_TOKEN"), None),
    ] {
        let url = format!("https://{host}/o/r");
        assert_eq!(
            (source(&bare, &url, kind).await, source(&named, &url, kind).await),
            (when_bare, when_named)
        );
    }
}

#[tokio::test]
async fn programs_and_git_are_asked_for_that_host() {
    let user = User::with(&[]);
    user.install("gh", r#"[ "$*" = "auth token --hostname hub.test" ] && echo from-gh"#);
    user.install("glab", r#"[ "$5" = lab.test ] && echo for-lab || echo for-no-host"#);
    user.write(".gitconfig", STORE);
    user.write(".git-credentials", "https://me:stored@tea.test\n");
    for (url, kind, expected) in [
        ("https://hub.test/o/r", GitHub, Some("gh")),
        ("https://other.test/o/r", GitHub, None),
        ("git@lab.test:o/r", GitLab, Some("glab")),
        ("git@other.test:o/r", GitLab, None),
        ("git@tea.test:o/r", Gitea, Some("git's credential helper")),
        ("https://me:p%40ss@other.test/o/r", Gitea, Some("the remote's URL")),
        ("https://ghp_madeup@other.test/o/r", GitHub, Some("the remote's URL")),
        ("https://me@other.test/o/r", Gitea, None),
    ] {
        assert_eq!(source(&user, url, kind).await, expected, "{url}");
    }
}

#[tokio::test]
async fn git_gets_the_token_for_that_forge_only_and_never_stores_it() {
    let user = User::with(&[("GH_TOKEN", TOKEN)]);
    user.write(".gitconfig", STORE);
    let credential = async |action, request: &str| {
        let mut git = user.git();
        user.connect("https://github.com/o/r", None).await.unwrap().authorize(&mut git);
        assert_eq!(git.as_std().get_args().count(), 0);
        git.args(["credential", action])
            .feed(request.as_bytes())
            .await
            .map(|bytes| String::from_utf8(bytes).unwrap())
    };
    let login = credential("fill", "url=https://github.com/o/r\n").await.unwrap();
    assert_says(&login, &[&format!("password={TOKEN}\n")]);
    credential("approve", &login).await.unwrap();
    assert!(!user.home.path().join(".git-credentials").exists());
    for other in ["https://other.test/o/r", "http://github.com/o/r"] {
        assert!(credential("fill", &format!("url={other}\n")).await.is_err());
    }
    user.write(".git-credentials", "https://me:gits-own@github.com\n");
    assert_says(&credential("fill", "url=https://github.com/o/r\n").await.unwrap(), &["password=gits-own"]);
}

#[tokio::test]
async fn what_cannot_work_is_explained() {
    let user = User::with(&[("GITEA_TOKEN", TOKEN), ("GH_TOKEN", &format!("{TOKEN}\nmore"))]);
    let plain = format!("http://me:{TOKEN}@tea.test/o/r");
    assert_says(&complaint(user.connect(&plain, Some(Gitea)).await), &["plain http"]);
    let no_token = complaint(user.connect("https://tea.test/o/r", Some(Gitea)).await);
    assert_says(&no_token, &["no token for tea.test", "GITEA_HOST=tea.test"]);
    assert_says(&complaint(user.connect("https://github.com/o/r", None).await), &["line break"]);

    let server = Server::start("/").await;
    assert_says(
        &complaint(user.connect(&format!("{}/o/r", server.url), None).await),
        &["cannot tell", "forge ="],
    );
    // Bound but not listening, so connections are refused and no other server can have the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://me:{TOKEN}@{}/o/r", closed.local_addr().unwrap());
    assert_says(&complaint(user.connect(&url, None).await), &["cannot reach 127.0.0.1", "refused"]);
}
