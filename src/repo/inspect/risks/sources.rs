//! Where code is fetched from. No host is trusted by name: a source is new if the base's file lacks it.

use std::collections::BTreeSet;

use crate::repo::inspect::FlagKind::{self, DependencySource, Lfs, Submodule};
use crate::repo::inspect::patterns::{Paths, Pattern, fold, join, split};
use crate::repo::inspect::settings;

/// Files, and which of their settings name a source rather than, say, a home page.
#[rustfmt::skip]
static FILES: [(Paths, Pattern); 10] = [
    (Paths::new("package.json"),
        Pattern::new(r"^(\w*[dD]ependencies|overrides|resolutions|pnpm\.overrides)\.|^(publishConfig\.registry|packageManager) ")),
    (Paths::new("package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml"),
        Pattern::new(r#"\b(resolved|resolution|tarball)"?[: ]"#)),
    (Paths::new("cargo.toml"), Pattern::new(r"(dependencies|^patch|^replace)\..*\.(git|registry|registry-index|path) = ")),
    (Paths::new("pyproject.toml pipfile uv.toml"),
        Pattern::new(r"^[^=]*(dependenc|requires|source|index|find-links|packages)[^=]* = ")),
    (Paths::new("composer.json"), Pattern::new(r"^repositories[. ]")),
    (Paths::new("composer.lock"), Pattern::new(r#""(dist|source)": \{ > "url""#)),
    (Paths::new("go.mod go.work"), Pattern::new("=>")),
    (Paths::new("pom.xml *.gradle *.gradle.kts"), Pattern::new(r"(?i)repositor(y|ies)\b|apply from")),
    (Paths::new("setup.py setup.cfg"), Pattern::new(r"dependency_links|index.url|find.links| @ ")),
    (Paths::new(
        "{cargo,poetry,uv,pdm,pipfile,gemfile,bun,mix,pubspec,podfile,flake}.lock *requirements*.{txt,in}
        requirements/*.{txt,in} constraints*.txt pip.{conf,ini} .npmrc .yarnrc .yarnrc.yml bunfig.toml gemfile
        podfile .cargo/config .cargo/config.toml nuget.config {gradle,maven}-wrapper.properties .condarc
        environment.{yml,yaml} package.{swift,resolved} .bundle/config"), Pattern::new("^[^#]")),
];

/// The scheme, the host and the path, without any credentials.
static URL: Pattern = Pattern::new(
    r#"(?:([A-Za-z][\w+]*):\\?/\\?/(?:[^\s/"'\\#?]*@)?|\b(git)@)([^\s/:"'<>\\,)#?]*)[:/]?([\w./~-]*)"#,
);
/// Sources that have no URL: a forge's shorthand, a named registry, a replaced Go module.
static SHORTHAND: Pattern = Pattern::new(
    r#" = (?:(?:github|gitlab|bitbucket|gist):)?(\w[\w-]*/[\w.-]+)(?:#.*)?$|\bgithub: ["']([\w./-]+)|\.registry = ([\w-]+)$|=> (\w[\w.-]*\.\w+/[\w./-]+) v"#,
);
static LOCAL: Pattern = Pattern::new(r"(?:\.path = | = (?:file|link):|=> |^-e )(\.\./\S*|/[^/]\S*)");
static IS_GIT: Pattern = Pattern::new(r"\bgit\W? ?[=:]");
static SUBMODULES: Paths = Paths::new(".gitmodules");
static SUBMODULE_SETTING: Pattern = Pattern::new(r"(?i)\b(url|update)\s*=.*");
static LFS: Paths = Paths::new(".lfsconfig");
static LFS_SETTING: Pattern = Pattern::new(r"(?i)(url|path|insteadof|gitprotocol)\s*=.*");

pub fn find(path: &[u8], old: &str, new: &str) -> Option<(FlagKind, String)> {
    for (kind, paths, setting) in [(Submodule, &SUBMODULES, &SUBMODULE_SETTING), (Lfs, &LFS, &LFS_SETTING)] {
        if paths.has(path) {
            let all = |text| setting.find_iter(text).map(|found| found.as_str()).collect::<BTreeSet<_>>();
            let added = *all(new).difference(&all(old)).next()?;
            let host = URL.captures(added).map(|url| format!("fetches from {}", &url[3]));
            return Some((kind, host.unwrap_or_else(|| "changes where or how it is fetched".into())));
        }
    }
    let (_, names_source) = FILES.iter().find(|(paths, _)| paths.has(path))?;
    let known = sources(path, old, names_source).unwrap_or_default();
    let Some(found) = sources(path, new, names_source) else {
        return Some((DependencySource, "its settings could not be read".into()));
    };
    let added = found.difference(&known).collect::<Vec<_>>();
    let shown = crate::text::names(&added);
    let is_safe_to_show = super::secrets::find(b"", "", &shown).is_none();
    (!added.is_empty()).then(|| (DependencySource, if is_safe_to_show { shown } else { "a URL".into() }))
}

fn sources(path: &[u8], text: &str, names_source: &Pattern) -> Option<BTreeSet<String>> {
    let (mut sources, folder) = (BTreeSet::new(), fold(split(path).0));
    for setting in settings::read(path, text)?.iter().filter(|setting| names_source.is_match(setting)) {
        let is_git = IS_GIT.is_match(setting);
        // Without a colon, `git@1.0.0` is a package and its version.
        for url in URL.captures_iter(setting).filter(|url| url[0].contains(':')) {
            let (scheme, host) = (url.get(1).map_or("git", |scheme| scheme.as_str()), url[3].to_lowercase());
            // Anyone can have a repository on a forge, so its host says little.
            sources.insert(if is_git || scheme.starts_with("git") || url[4].ends_with(".git") {
                let repository = url[4].trim_end_matches('/').trim_end_matches(".git");
                format!("{host}/{repository}")
            } else if host.is_empty() {
                "a local file".into()
            } else {
                host
            });
        }
        if let Some(found) = SHORTHAND.captures(setting).filter(|_| !setting.contains(".path = ")) {
            sources.extend(found.iter().skip(1).flatten().map(|name| name.as_str().to_owned()));
        }
        let local = LOCAL.captures(setting).filter(|local| join(&folder, &local[1]).is_none());
        sources.extend(local.map(|local| local[1].to_owned()));
    }
    Some(sources)
}
