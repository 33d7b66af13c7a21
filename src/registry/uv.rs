//! uv's indexes. It reads none of pip's settings.

use serde::{Deserialize, Serialize};
use toml::Value;
use url::Url;

use super::address::{Address, basic, is_local};
use super::pip;
use super::search::Search;

/// An entry of `[[index]]`, as which the other ways to name an index are kept too.
#[derive(Default, Deserialize, Serialize)]
struct Index {
    name: Option<String>,
    url: String,
    default: Option<bool>,
    explicit: Option<bool>,
    format: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    find_links: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    index: Vec<Index>,
}

pub struct Indexes {
    /// The strongest first. One without an address cannot be used.
    indexes: Vec<(Index, Option<Address>)>,
    links: Vec<Address>,
}

impl Index {
    /// `text` is a URL, or `NAME=URL`.
    fn new(text: &str, is_main: bool) -> Self {
        let named = text.split_once('=').filter(|(name, _)| !name.contains(':'));
        let (name, url) = named.map_or((None, text), |(name, url)| (Some(name.to_owned()), url));
        Self { name, url: url.to_owned(), default: is_main.then_some(true), ..Self::default() }
    }

    fn is_main(&self) -> bool {
        self.default == Some(true)
    }
}

impl Indexes {
    pub fn read(search: &mut Search) -> Self {
        let named = named(search);
        let mut indexes = Vec::<(Index, _)>::new();
        for index in named.index.into_iter().filter(|index| !is_local(&index.url)) {
            let outranks = |(stronger, _): &(Index, _)| {
                index.is_main() && stronger.is_main() || index.name.is_some() && index.name == stronger.name
            };
            if indexes.iter().any(outranks) {
                continue;
            }
            let variable = |part| {
                let name = index.name.as_ref()?.to_uppercase().replace(|c: char| !c.is_alphanumeric(), "_");
                search.host.variable(&format!("UV_INDEX_{name}_{part}"))
            };
            let login = match (variable("USERNAME"), variable("PASSWORD")) {
                (None, None) => None,
                (user, password) => Some(basic(user.unwrap_or_default(), password.unwrap_or_default())),
            };
            let address = search.address("one of uv's indexes", &index.url).map(|it| it.or_login(login));
            indexes.push((index, address));
        }
        let links = named.find_links.iter().filter(|text| !is_local(text));
        Self { indexes, links: links.filter_map(|text| search.address("uv's find-links", text)).collect() }
    }

    /// If the settings replace the default index, the address that they give.
    pub fn main(&self) -> Option<Option<&Address>> {
        self.indexes.iter().find(|(index, _)| index.is_main()).map(|(_, address)| address.as_ref())
    }

    /// `of_pip` is pip's index, unless that is the default.
    pub fn give(self, search: &mut Search, of_pip: Option<&Url>) {
        let lent = of_pip.filter(|_| self.main().is_none()).map(|url| Index::new(url.as_str(), true));
        let mut file = File::default();
        for (index, address) in self.indexes {
            let add = if index.format.as_deref() == Some("flat") { pip::add_links } else { pip::add };
            file.index
                .extend(address.map(|address| Index { url: add(search, address, None).into(), ..index }));
        }
        file.index.extend(lent);
        file.find_links
            .extend(self.links.into_iter().map(|links| pip::add_links(search, links, None).into()));
        if !file.index.is_empty() || !file.find_links.is_empty() {
            search.give("/etc/uv/uv.toml", toml::to_string(&file).expect("it is strings and tables"));
        }
    }
}

/// All that the variables and files name, the strongest first.
fn named(search: &mut Search) -> File {
    let words = |name| search.host.variable(name).unwrap_or_default().split_whitespace();
    let mut all = File::default();
    for (name, is_main) in [
        ("UV_DEFAULT_INDEX", true),
        ("UV_INDEX", false),
        ("UV_EXTRA_INDEX_URL", false),
        ("UV_INDEX_URL", true),
    ] {
        all.index.extend(words(name).map(|text| Index::new(text, is_main)));
    }
    all.find_links.extend(words("UV_FIND_LINKS").flat_map(|word| word.split(',')).map(String::from));

    let files = files(search);
    // What is under `[pip]` outranks the rest of every file.
    for table in files.iter().filter_map(|file| file.get("pip")).chain(&files) {
        let list = |key| table.get(key).and_then(Value::as_array).into_iter().flatten();
        let main = table.get("index-url").and_then(Value::as_str);
        all.index.extend(list("index").filter_map(|index| index.clone().try_into().ok()));
        all.index.extend(list("extra-index-url").filter_map(Value::as_str).map(|url| Index::new(url, false)));
        all.index.extend(main.map(|url| Index::new(url, true)));
        all.find_links.extend(list("find-links").filter_map(Value::as_str).map(String::from));
    }
    all
}

fn files(search: &mut Search) -> Vec<Value> {
    let system = search.xdg_config_dirs().into_iter().chain([search.root.join("etc")]);
    let system = system.map(|folder| folder.join("uv/uv.toml")).find(|path| path.is_file());
    let paths = match (search.path_in("UV_CONFIG_FILE"), search.host.variable("UV_NO_CONFIG")) {
        (Some(named), _) => [Some(named), None],
        (None, Some("1" | "true" | "yes" | "on")) => [None, None],
        (None, _) => [Some(search.host.xdg_config().join("uv/uv.toml")), system],
    };
    paths.iter().flatten().filter_map(|path| search.read_toml(path)).collect()
}
