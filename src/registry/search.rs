//! What the ecosystems share: reading the host's settings, and collecting what they name.

use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::process::Command;
use url::Url;

use super::address::Address;
use super::netrc::Netrc;
use super::{Ecosystem, Registries, Registry};
use crate::host::{Host, create_private_folder};
use crate::image::base::BaseImage;
use crate::process::Run;
use crate::text;

const PROGRAM_PATIENCE: Duration = Duration::from_secs(10);
/// How long a program that gave no answer is left alone, so that it does not slow every run.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60 * 60);
/// A variable holds a credential if its name has one of these and its value is too long to be a setting.
const SECRET_NAMES: [&str; 4] = ["TOKEN", "SECRET", "PASSWORD", "API_KEY"];
const SHORTEST_SECRET: usize = 12;

pub struct Search<'a> {
    pub host: &'a Host,
    pub root: &'a Path,
    pub found: Registries,
    /// What the image's tools report.
    reported: String,
    netrc: Netrc,
}

impl<'a> Search<'a> {
    pub fn new(root: &'a Path, host: &'a Host, image: &BaseImage) -> Self {
        let (found, reported, netrc) = Default::default();
        let mut search = Self { host, root, found, reported, netrc };
        match fs::read_to_string(image.registries()) {
            Ok(reported) => search.reported = reported,
            Err(error) => search.unreadable(&image.registries(), error),
        }
        let netrc = search.path_in("NETRC").unwrap_or_else(|| host.home.join(".netrc"));
        let logins = search.read(&netrc).unwrap_or_default();
        search.netrc.extend(&logins);
        search
    }

    /// The image's defaults for `tool`, each with the word that follows it.
    pub fn defaults(&self, tool: &str) -> Vec<(Address, String)> {
        let default = |line: &str| {
            let mut words = line.split(' ');
            words.next().filter(|&word| word == tool)?;
            Some((Address::parse(words.next()?)?, words.next().unwrap_or_default().to_owned()))
        };
        self.reported.lines().filter_map(default).collect()
    }

    pub fn default(&self, tool: &str) -> Option<Address> {
        self.defaults(tool).pop().map(|(address, _)| address)
    }

    /// A relative path is left out, because it leads into the current folder.
    pub fn path(&self, text: &str) -> Option<PathBuf> {
        let path = text.strip_prefix("~/").map_or_else(|| text.into(), |rest| self.host.home.join(rest));
        Some(path).filter(|path| path.is_absolute())
    }

    pub fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.path(self.host.variable(variable)?)
    }

    pub fn xdg_config_dirs(&self) -> Vec<PathBuf> {
        match self.host.variable("XDG_CONFIG_DIRS") {
            Some(folders) => folders.split(':').filter_map(|folder| self.path(folder)).collect(),
            None => vec![self.root.join("etc/xdg")],
        }
    }

    pub fn read(&mut self, path: &Path) -> Option<String> {
        let reason = match fs::read(path).map(|bytes| text::decode(&bytes)) {
            Ok(Ok(text)) => return Some(text),
            Ok(Err(reason)) => reason.to_owned(),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return None;
            }
            Err(error) => error.to_string(),
        };
        self.unreadable(path, reason);
        None
    }

    pub fn read_toml(&mut self, path: &Path) -> Option<toml::Value> {
        let text = self.read(path)?;
        // The parser's own message quotes the line.
        let table = text.parse().map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().unwrap_or_default().start);
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            self.unreadable(path, format!("line {line} is not valid TOML"));
        });
        table.ok().map(toml::Value::Table)
    }

    pub fn unreadable(&mut self, path: &Path, reason: impl Display) {
        self.notice(format!("the registry settings in {} are not used: {reason}", path.display()));
    }

    pub fn notice(&mut self, notice: String) {
        if !self.found.notices.contains(&notice) {
            self.found.notices.push(notice);
        }
    }

    /// Every URL from a setting passes through here. `setting` names it in notices.
    pub fn address(&mut self, setting: &str, text: &str) -> Option<Address> {
        let Some(address) = Address::parse(text) else {
            self.notice(format!("{setting} is not used: it is not a valid http or https URL"));
            return None;
        };
        let path = percent_encoding::percent_decode_str(address.url.path()).decode_utf8_lossy();
        let in_path = |&(name, value): &(&str, &str)| {
            value.len() >= SHORTEST_SECRET
                && path.contains(value)
                && SECRET_NAMES.iter().any(|word| name.to_uppercase().contains(word))
        };
        if let Some((name, _)) = self.host.variables().find(in_path) {
            self.notice(format!("{setting} is not used: the guest would see {name} in its path"));
            return None;
        }
        if address.had_query {
            self.notice(format!("{setting} is used without its query, which may hold a credential"));
        }
        Some(address)
    }

    /// A proxy without a scheme speaks HTTP.
    pub fn proxy(&mut self, setting: &str, text: Option<&str>) -> Option<Url> {
        let text = text.filter(|text| !text.is_empty())?;
        let proxy = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
        proxy.map_err(|_| self.notice(format!("{setting} is not used: it is not a valid URL"))).ok()
    }

    pub fn with_netrc(&self, address: Address) -> Address {
        let host = address.url.host_str().unwrap_or_default();
        let login = self.netrc.login(|name| name.eq_ignore_ascii_case(host) || name == address.authority());
        address.or_login(login)
    }

    pub fn add(&mut self, ecosystem: Ecosystem, address: Address, is_default: bool, proxy: Option<Url>) {
        let (url, authorization) = (address.prefix(), address.authorization);
        match self.found.all.iter_mut().find(|known| known.ecosystem == ecosystem && known.url == url) {
            Some(known) => known.authorization = known.authorization.take().or(authorization),
            None => self.found.all.push(Registry { ecosystem, url, is_default, authorization, proxy }),
        }
    }

    pub fn trust(&mut self, setting: &str, file: Option<&str>) {
        let Some(file) = file.filter(|file| !file.is_empty()) else { return };
        match self.path(file).filter(|path| path.is_file()) {
            Some(path) if self.found.authorities.contains(&path) => {}
            Some(path) => self.found.authorities.push(path),
            None => self.notice(format!("{setting} is not used: it is not the full path of a file")),
        }
    }

    pub fn trust_variable(&mut self, name: &str) {
        self.trust(name, self.host.variable(name));
    }

    pub fn give(&mut self, path: impl Into<String>, content: impl Into<String>) {
        self.found.guest_files.push((path.into(), content.into()));
    }

    /// A command that sees neither the current folder nor the user's variables.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", self.host.search_path()).current_dir("/");
        command
    }

    /// Asks a slow program for its built-in defaults, and again only once the program has changed.
    pub async fn ask_once(&mut self, command: &mut Command) -> String {
        let program = PathBuf::from(command.as_std().get_program());
        let identity =
            (program.canonicalize().ok(), program.metadata().and_then(|file| file.modified()).ok());
        let digest = Sha256::digest(format!("{identity:?}"));
        let folder = self.host.cache().join("registries");
        let file = folder.join(text::hex(&digest[..8]));
        let age = file.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if let Ok(answer) = fs::read_to_string(&file)
            && (!answer.is_empty() || age.is_some_and(|age| age < PAUSE_AFTER_FAILURE))
        {
            return answer;
        }
        let answer = output(command).await.unwrap_or_else(|| {
            self.notice(format!("{} did not report its default registries", program.display()));
            String::new()
        });
        // Without a cache, the next run asks again.
        let _ = store(&folder, &file, &answer);
        answer
    }
}

/// A failure's words are dropped, since they may quote a setting.
pub async fn output(command: &mut Command) -> Option<String> {
    tokio::time::timeout(PROGRAM_PATIENCE, command.text()).await.ok()?.ok()
}

/// The folder whose `bin` really holds a program.
pub fn installation(program: &Path) -> Option<PathBuf> {
    Some(program.canonicalize().ok()?.parent()?.parent()?.to_owned())
}

/// The files in a folder of settings, in name order.
pub fn parts(folder: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let mut files =
        Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()));
    files.retain(|file| extensions.iter().any(|wanted| file.extension().is_some_and(|it| it == *wanted)));
    files.sort();
    files
}

fn store(folder: &Path, file: &Path, content: &str) -> anyhow::Result<()> {
    create_private_folder(folder)?;
    let unfinished = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&unfinished, content)?;
    unfinished.persist(file)?;
    Ok(())
}
