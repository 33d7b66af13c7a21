//! pip's indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ini::{Ini, ParseOption};
use url::Url;

use super::address::{Address, is_local};
use super::search::Search;
use super::{Ecosystem, uv};

/// The VM is thrown away, so its system's Python needs no protection.
const ALWAYS: &str =
    "[global]\nbreak-system-packages = true\ndisable-pip-version-check = true\nno-input = true\n";
/// The sections that `pip install` reads, the weakest first.
const SECTIONS: [&str; 2] = ["global", "install"];
const FILE_ENDINGS: [&str; 5] = [".html", ".htm", ".whl", ".tar.gz", ".zip"];

pub fn find(search: &mut Search) {
    let settings = settings(search);
    let get = |key: &str| settings.get(key).map(String::as_str);
    let proxy = search.proxy("pip's proxy", get("proxy"));
    search.trust("pip's cert", get("cert"));
    search.trust_variable("REQUESTS_CA_BUNDLE");
    search.trust_variable("CURL_CA_BUNDLE");

    // Where only one of pip and uv has an index, both use it, since the guest can reach no other.
    let uv = uv::Indexes::read(search);
    let main = match (get("index-url").filter(|text| !is_local(text)), uv.main()) {
        (Some(text), _) => search.address("pip's index-url", text),
        (None, Some(of_uv)) => of_uv.cloned(),
        (None, None) => search.default("pip"),
    };
    let main = main.map(|address| (add(search, address.clone(), proxy.clone()), address));
    let other_main = main.filter(|(_, address)| !is_default(search, address)).map(|(url, _)| url);
    uv.give(search, other_main.as_ref());

    let mut lists = vec![("index-url", Vec::from_iter(other_main))];
    for (key, add) in [("extra-index-url", add as fn(&mut Search, _, _) -> _), ("find-links", add_links)] {
        let mut urls = Vec::new();
        for text in get(key).unwrap_or_default().split_whitespace().filter(|text| !is_local(text)) {
            let address = search.address(&format!("pip's {key}"), text);
            urls.extend(address.map(|address| add(search, address, proxy.clone())));
        }
        lists.push((key, urls));
    }
    search.give("/etc/pip.conf", guest_file(&lists));
}

fn is_default(search: &Search, address: &Address) -> bool {
    search.default("pip").is_some_and(|default| default.prefix() == address.prefix())
}

/// Adds an index, and returns its URL for the guest.
pub fn add(search: &mut Search, address: Address, proxy: Option<Url>) -> Url {
    let (url, is_default) = (address.prefix(), is_default(search, &address));
    search.add(Ecosystem::Pip, search.with_netrc(address), is_default, proxy.clone());
    if let Some(files) = search.default("pip-files").filter(|_| is_default) {
        search.add(Ecosystem::Pip, files, true, proxy);
    }
    url
}

/// As `add`, for a folder of packages, or for a page or package in one.
pub fn add_links(search: &mut Search, address: Address, proxy: Option<Url>) -> Url {
    if !FILE_ENDINGS.iter().any(|ending| address.url.path().ends_with(ending)) {
        return add(search, address, proxy);
    }
    let folder = address.url.join(".").expect("an http URL has a folder");
    add(search, Address { url: folder, ..address }, proxy);
    address.url
}

fn guest_file(lists: &[(&str, Vec<Url>)]) -> String {
    let line = |key: &str, values: Vec<&str>| match values.join(" ") {
        values if values.is_empty() => values,
        values => format!("{key} = {values}\n"),
    };
    let plain = lists.iter().flat_map(|(_, urls)| urls).filter(|url| url.scheme() == "http");
    let trusted = BTreeSet::from_iter(plain.map(Url::authority));
    let lines = lists.iter().map(|(key, urls)| line(key, urls.iter().map(Url::as_str).collect()));
    [ALWAYS.to_owned(), lines.collect(), line("trusted-host", trusted.into_iter().collect())].concat()
}

fn settings(search: &mut Search) -> BTreeMap<String, String> {
    let normal = |key: &str| key.to_lowercase().replace('_', "-").trim_start_matches("--").to_owned();
    let files = Vec::from_iter(files(search).iter().filter_map(|path| read(search, path)));
    let mut settings = BTreeMap::new();
    // A command's section outranks `global`, whichever file each is in.
    for section in SECTIONS {
        let pairs = files.iter().flat_map(|file| file.section_all(Some(section))).flatten();
        let last = BTreeMap::from_iter(pairs.map(|(key, value)| (normal(key), value.to_owned())));
        settings.extend(last.into_iter().filter(|(_, value)| !value.is_empty()));
    }
    let variables = search.host.variables();
    settings.extend(
        variables.filter_map(|(name, value)| Some((normal(name.strip_prefix("PIP_")?), value.into()))),
    );
    settings
}

/// The weakest first.
fn files(search: &Search) -> Vec<PathBuf> {
    let named = search.path_in("PIP_CONFIG_FILE").filter(|path| path.exists());
    let mut files = Vec::from_iter(search.xdg_config_dirs().iter().map(|folder| folder.join("pip/pip.conf")));
    files.push(search.root.join("etc/pip.conf"));
    match named {
        Some(named) if named == Path::new("/dev/null") => files.clear(),
        Some(named) => files.push(named),
        None => {
            files.extend([
                search.host.home.join(".pip/pip.conf"),
                search.host.xdg_config().join("pip/pip.conf"),
            ]);
        }
    }
    files
}

fn read(search: &mut Search, path: &Path) -> Option<Ini> {
    // Python continues a value only on lines indented deeper than its key, and allows comments among them.
    let (mut unfolded, mut key_indent) = (String::new(), None);
    for (line, number) in search.read(path)?.lines().zip(1..) {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        } else if key_indent.is_some_and(|key_indent| indent > key_indent) {
            unfolded += &format!(" {content}");
        } else if content.starts_with('[') || content.contains(['=', ':']) {
            key_indent = Some(indent).filter(|_| !content.starts_with('['));
            unfolded += &format!("\n{content}");
        } else {
            search.unreadable(path, format!("line {number} is neither a section nor a setting"));
            return None;
        }
    }
    let literally = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
    Ini::load_from_str_opt(&unfolded, literally).map_err(|error| search.unreadable(path, error.msg)).ok()
}
