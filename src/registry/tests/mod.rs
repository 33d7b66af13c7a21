//! Each test has a machine of its own in a temporary folder.

mod apt;
mod cargo;
mod conda;
mod credentials;
mod go;
mod npm;
mod pip;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::{Ecosystem, Registries};
use crate::host::Host;
use crate::image::base::BaseImage;

const REPORTED: &str = "apt http://debian.test/debian trixie
apt http://security.test/security trixie-security
pip https://pip.test/simple
pip-files https://files.test/
npm https://npm.test/
";

/// `ROOT` in a file or a variable stands for the machine's folder.
struct Machine {
    root: TempDir,
    variables: BTreeMap<String, String>,
    debian_mirror: Option<&'static str>,
}

impl Machine {
    fn new() -> Self {
        let mut machine =
            Self { root: TempDir::new().unwrap(), variables: BTreeMap::new(), debian_mirror: None };
        machine.set("PATH", "ROOT/bin").write("image/registries", REPORTED);
        machine
    }

    /// The real apt, confined to the machine's folder.
    fn with_apt() -> Self {
        let mut machine = Self::new();
        machine.set("APT_CONFIG", "ROOT/apt.conf").write("apt.conf", "Dir \"ROOT/\";");
        for program in ["apt-get", "apt-config"] {
            machine.link(&format!("bin/{program}"), &format!("/usr/bin/{program}"));
        }
        machine
    }

    fn path(&self, relative: &str) -> PathBuf {
        let path = self.root.path().join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn rooted(&self, text: &str) -> String {
        text.replace("ROOT", self.root.path().to_str().unwrap())
    }

    fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.variables.insert(name.into(), self.rooted(value));
        self
    }

    fn write(&mut self, path: &str, content: &str) -> &mut Self {
        fs::write(self.path(path), self.rooted(content)).unwrap();
        self
    }

    fn link(&mut self, path: &str, target: &str) -> &mut Self {
        symlink(self.rooted(target), self.path(path)).unwrap();
        self
    }

    /// Another process writes it, or a child that another test forks meanwhile would keep it busy.
    fn program(&mut self, path: &str, script: &str) -> &mut Self {
        self.write("script", &format!("#!/bin/sh\n{script}\n"));
        let copied =
            std::process::Command::new("/bin/cp").arg(self.path("script")).arg(self.path(path)).status();
        assert!(copied.unwrap().success());
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    fn host(&self) -> Host {
        let variables = self.variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Host::new(variables, self.path("home"), "yolo".into())
    }

    async fn find(&self) -> Registries {
        let host = self.host();
        let mirror = self.debian_mirror.map(|mirror| mirror.parse().unwrap());
        let image = BaseImage { folder: self.path("image") };
        Registries::find_under(self.root.path(), &host, &image, mirror.as_ref()).await
    }
}

impl Registries {
    /// A line for each: `URL [default] [as LOGIN] [via PROXY]`.
    fn of(&self, ecosystem: Ecosystem) -> Vec<String> {
        let line = |registry: &super::Registry| {
            let login = registry.authorization.as_ref().map(|header| {
                let header = header.expose_secret();
                let basic = header.strip_prefix("Basic ").map(|login| BASE64_STANDARD.decode(login).unwrap());
                format!("as {}", basic.map_or(header.to_owned(), |login| String::from_utf8(login).unwrap()))
            });
            let proxy = registry.proxy.as_ref().map(|proxy| format!("via {proxy}"));
            let words =
                [Some(registry.url.to_string()), registry.is_default.then(|| "default".into()), login, proxy];
            Vec::from_iter(words.into_iter().flatten()).join(" ")
        };
        self.all.iter().filter(|registry| registry.ecosystem == ecosystem).map(line).collect()
    }

    fn file(&self, path: &str) -> &str {
        self.guest_files.iter().find(|(name, _)| name == path).map_or("", |(_, content)| content)
    }
}

#[tokio::test]
async fn a_host_without_tools_or_settings_gets_the_defaults() {
    let found = Machine::new().find().await;
    let cargo = crates_index::sparse::URL.trim_start_matches("sparse+");
    assert_eq!(
        Vec::from_iter(found.all.iter().map(|it| (format!("{} {}", it.ecosystem, it.url), it.is_default))),
        [
            "apt http://debian.test/debian/",
            "apt http://security.test/security/",
            "pip https://pip.test/simple/",
            "pip https://files.test/",
            "npm https://npm.test/",
            &format!("cargo {cargo}"),
        ]
        .map(|line| (line.to_owned(), true))
    );
    assert_eq!(
        Vec::from_iter(found.guest_files.iter().map(|(path, _)| path)),
        [
            "/etc/apt/sources.list.d/yolo.sources",
            "/etc/apt/apt.conf.d/90yolo",
            "/etc/pip.conf",
            "/etc/npmrc",
            "/home/agent/.npmrc",
            "/home/agent/.yarnrc.yml"
        ]
    );
    assert!(!found.file("/etc/pip.conf").contains("index-url"));
    assert_eq!((found.notices, found.guest_env, found.authorities), (vec![], vec![], vec![]));
}

#[tokio::test]
async fn broken_files_are_named_with_the_reason() {
    let mut machine = Machine::new();
    machine.write("home/.pip/pip.conf", "[global]\n\nwhat\nindex-url = https://a.test/\n");
    machine
        .write("home/.cargo/config.toml", "[http]\nproxy = oops\n")
        .write("home/.condarc", "a: b\nc: d: e\n");
    fs::write(machine.path("home/.npmrc"), b"\xff").unwrap();
    let found = machine.find().await;
    assert_eq!(
        found.notices,
        [
            (".pip/pip.conf", "line 3 is neither a section nor a setting"),
            (".npmrc", "it is not UTF-8 text"),
            (".cargo/config.toml", "line 2 is not valid TOML"),
            (".condarc", "line 2 is not valid YAML"),
        ]
        .map(|(file, why)| machine
            .rooted(&format!("the registry settings in ROOT/home/{file} are not used: {why}")))
    );
    assert_eq!(found.all.len(), 6);
}

#[tokio::test]
async fn byte_order_marks_and_line_endings_change_nothing() {
    let mut machine = Machine::new();
    for (path, content) in [
        (".netrc", "machine a.test\nlogin me\npassword pw\n"),
        (".pip/pip.conf", "[global]\nindex-url =\n  https://a.test/p\n"),
        (".config/uv/uv.toml", "extra-index-url = ['https://a.test/u']\n"),
        (".npmrc", "registry=https://a.test/n\n"),
        (".cargo/config.toml", "[registries.a]\nindex = 'sparse+https://a.test/c/'\n"),
        (".config/go/env", "GOPROXY=https://a.test/g\n"),
        (".condarc", "channels:\n- https://a.test/m\n"),
    ] {
        machine.write(&format!("home/{path}"), &format!("\u{feff}{}", content.replace('\n', "\r\n")));
    }
    let found = machine.find().await;
    let named = found.all.iter().filter(|it| !it.is_default).map(|it| it.url.path());
    assert_eq!(named.collect::<String>(), "/p//u//n//c//g//m/");
    assert_eq!(found.of(Ecosystem::Go), ["https://a.test/g/ as me:pw"]);
}

#[tokio::test]
async fn authorities_are_listed_once() {
    let mut machine = Machine::with_apt();
    let names = ["apt", "pip", "requests", "npm", "node", "home/cargo", "conda"];
    for name in names {
        machine.write(name, "");
    }
    machine.write("etc/apt/apt.conf.d/ca", "Acquire::https::a.test::CaInfo \"ROOT/apt\";");
    machine
        .set("PIP_CERT", "ROOT/pip")
        .set("REQUESTS_CA_BUNDLE", "ROOT/requests")
        .set("CURL_CA_BUNDLE", "ROOT/pip");
    machine.write("home/.npmrc", "cafile=ROOT/npm").set("NODE_EXTRA_CA_CERTS", "ROOT/node");
    machine
        .write("home/.cargo/config.toml", "http.cainfo = 'cargo'")
        .write("home/.condarc", "ssl_verify: ROOT/conda");
    assert_eq!(machine.find().await.authorities, names.map(|name| machine.path(name)));
}

#[tokio::test]
async fn paths_into_the_current_folder_are_not_followed() {
    // Tests run in the package's folder. Read as a pip.conf, its licence would cause a notice.
    assert!(fs::exists("Cargo.toml").unwrap());
    let mut machine = Machine::new();
    let found = machine.set("PIP_CONFIG_FILE", "LICENSE-MIT").set("PIP_CERT", "Cargo.toml").find().await;
    assert_eq!(found.notices, ["pip's cert is not used: it is not the full path of a file"]);
}
