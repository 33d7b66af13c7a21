//! The host's mirror, proxy and CA settings, in the form that mmdebstrap's own apt takes.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::process::Command;
use url::Url;

use crate::host::Host;
use crate::process::Run;

/// Returns the lines of a `sources.list`. With none, mmdebstrap uses Debian's own servers.
pub async fn sources(host: &Host, suite: &str, mirror: Option<&Url>) -> Result<String> {
    if let Some(mirror) = mirror {
        return Ok(format!("deb {mirror} {suite} main\n"));
    }
    let mut targets = Command::new(host.require("apt-get", "apt")?);
    targets.args(["indextargets", "--format", "$(LABEL) $(REPO_URI)"]);
    Ok(sources_among(&targets.text().await?, suite))
}

fn sources_among(targets: &str, suite: &str) -> String {
    let labelled = |label: &str| {
        targets.lines().find_map(|line| line.strip_prefix(label).filter(|uri| !uri.contains(' ')))
    };
    let Some(main) = labelled("Debian ") else { return String::new() };
    let security = labelled("Debian-Security ").map(|uri| format!("deb {uri} {suite}-security main\n"));
    format!("deb {main} {suite} main\n{}", security.unwrap_or_default())
}

/// Writes the host's proxy, CA and login settings into `folder`, laid out as under `/etc/apt`.
pub async fn copy_settings(host: &Host, folder: &Path) -> Result<()> {
    let dump = Command::new(host.require("apt-config", "apt")?).arg("dump").text().await?;
    let is_network_setting = |line: &&str| {
        let line = line.to_ascii_lowercase();
        ["acquire::http", "acquire::check-", "acquire::retries", "acquire::force"]
            .iter()
            .any(|key| line.starts_with(key))
    };
    let mut settings = String::new();
    let mut authorities = host.variable("SSL_CERT_FILE").map(PathBuf::from);
    for line in dump.lines().filter(is_network_setting) {
        match line.split_once(' ') {
            Some((key, value)) if key.eq_ignore_ascii_case("Acquire::https::CaInfo") => {
                authorities = Some(value.trim_matches(['"', ';']).into());
            }
            _ => settings += &format!("{line}\n"),
        }
    }
    fs::create_dir_all(folder.join("apt.conf.d"))?;
    fs::write(folder.join("apt.conf.d/90-host"), settings)?;
    // Copied, because mmdebstrap's apt runs as another user, who may not reach the original.
    if let Some(certificates) = authorities.and_then(|path| fs::read(path).ok()) {
        fs::write(folder.join("host-ca.pem"), certificates)?;
    }

    let parts =
        fs::read_dir("/etc/apt/auth.conf.d").into_iter().flatten().flatten().map(|entry| entry.path());
    let logins = parts.chain(["/etc/apt/auth.conf".into()]).filter_map(|path| fs::read_to_string(path).ok());
    fs::create_dir_all(folder.join("auth.conf.d"))?;
    let mut private = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(folder.join("auth.conf.d/host.conf"))?;
    Ok(private.write_all(logins.collect::<Vec<_>>().join("\n").as_bytes())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_debian_mirrors_are_used() {
        let debian =
            "Debian Backports http://b.test/\nDebian-Security http://s.test/\nDebian http://m.test/\n";
        assert_eq!(
            sources_among(debian, "trixie"),
            "deb http://m.test/ trixie main\ndeb http://s.test/ trixie-security main\n"
        );
        assert_eq!(sources_among("Ubuntu http://u.test/\n", "trixie"), "");
    }
}
