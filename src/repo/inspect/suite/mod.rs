//! Whether a change weakens the tests that the base had.

mod command;
mod edit;

use std::collections::BTreeSet;

use anyhow::Result;
use git2::Oid;

use self::command::Reach;
pub use self::edit::inline_tests;
use super::objects::{Change, Kind, Objects};
use super::patterns::{Paths, Pattern, fold, split};
use super::{Judge, settings};

/// Files that a runner collects by their name or place.
static COLLECTED: Paths = Paths::new(
    "test_*.{py,rb,c,cc,cpp,sh} *_test.{py,go,rb,c,cc,cpp,sh,rs,ts,js,exs,dart} *_tests.{py,rs} *_spec.rb
    *_unittest.{c,cc,cpp} *.{test,spec,cy}.{js,jsx,ts,tsx,mjs,cjs,mts,cts} {test,tests}.{py,rs,sh,js,c,cpp,rb}
    test-*.{sh,js,c} *.bats tests/*.rs tests/*/main.rs test/*.{js,mjs,cjs,ts} __tests__/**/*.{js,jsx,ts,tsx}
    src/test/**/*{test,tests}.{java,kt,scala} run{_,-}{test,tests}.{sh,py} runtests.{sh,py}",
);
static SUPPORT: Paths = Paths::new(
    "{test,tests,__tests__,e2e,testsuite,runtime-tests,integration-tests}/** spec/**/*.{rb,js,ts} *.tests/**
    conftest.py",
);
/// What tests compare against, where even an added line changes what is expected.
static DATA: Paths = Paths::new(
    "{testdata,test_data,test-data,fixtures,__fixtures__,__mocks__,snapshots,__snapshots__}/**
    *.{snap,golden,expected}",
);
/// Snapshot files that hold one entry for each test.
static GROWING_DATA: Paths = Paths::new("__snapshots__/*.{snap,ambr}");
static CODE: Paths = Paths::new(
    "*.{rs,py,js,jsx,ts,tsx,mjs,cjs,mts,cts,go,java,kt,scala,rb,c,h,cc,cpp,cs,php,sh,bash,bats,exs}",
);
static PROSE: Paths = Paths::new("readme readme.{md,rst,txt} .gitignore");
/// Folders that runners pass over.
static PARKED: Paths = Paths::new("{.*,_[!_]*,*skip*,*disabled*,old,node_modules,build,testdata}/**");
static RUNNER_CONFIG: Paths = Paths::new(
    "{pytest,.pytest}.{ini,toml} {jest,vitest,playwright,cypress,ava}.{config,workspace,setup}.* .mocharc*
    karma.conf.* nextest.toml .rspec phpunit.xml* .coveragerc .nycrc*",
);
static CONFTEST: Paths = Paths::new("conftest.py");
static MAKEFILE: Paths = Paths::new("makefile gnumakefile justfile");
static TEST_RULE: Pattern = Pattern::new(r"^(test|check)[\w-]*\s*:[^=>]*( > |$)");

/// Files that configure more than tests: the settings that must stay, and those that must not appear.
#[rustfmt::skip]
static SECTIONS: [(Paths, Pattern, Pattern); 7] = [
    (Paths::new("package.json"), Pattern::new(r"^scripts\.(pre|post)?test[ :]|^(jest|mocha|ava|vitest)\."),
        Pattern::new(r"^scripts\.(pre|post)test |^(jest|mocha|ava|vitest)\.")),
    (Paths::new("pyproject.toml"), Pattern::new(r"^tool\.(pytest|coverage\.report|tox\.(env_run_base|env\.test\w*)\.commands)"),
        Pattern::new(r"^tool\.pytest\.(ini_options\.)?([^mi]|m[^a])")),
    (Paths::new("setup.cfg tox.ini"), Pattern::new(r"^\[(tool:)?pytest\] > |^\[testenv\] > commands"),
        Pattern::new(r"^\[(tool:)?pytest\] > |^\[testenv\] > (commands|ignore_|platform)")),
    (Paths::new("tox.toml"), Pattern::new(r"\.commands "), Pattern::new(r"^env_run_base\.(commands|ignore_)")),
    (Paths::new("cargo.toml"), Pattern::new(r"^test\.|^workspace\.(default-)?members "),
        Pattern::new(r"^(package\.autotests|(lib|bin|test)\.(test|doctest|harness)) = false|^test\.required-features |^workspace\.(default-members|exclude) ")),
    (Paths::new(".cargo/config.toml"), Pattern::new(r"\.runner "), Pattern::new(r"\.runner ")),
    (Paths::new("vite.config.* pom.xml build.gradle build.gradle.kts cmakelists.txt"),
        Pattern::new(r"\btest:? \{ > |(?i:add_test|enable_testing)\s*\("),
        Pattern::new(r"\btest:? \{ > .*(exclude|include|enabled|ignoreFailures|passWithNoTests)|skipTests|test\.skip|testFailureIgnore|WILL_FAIL")),
];

pub fn is_test(path: &[u8]) -> bool {
    COLLECTED.has(path) || SUPPORT.has(path) || DATA.has(path)
}

pub struct Suite<'a> {
    objects: &'a Objects<'a>,
    base: Option<Oid>,
    check: Reach,
}

impl<'a> Suite<'a> {
    pub fn new(objects: &'a Objects, base: Option<Oid>, judge: &Judge) -> Result<Self> {
        let mut check = Reach::of(objects, base, &judge.command, &judge.folder)?;
        check.files.extend(judge.protected.iter().map(|path| fold(path)));
        Ok(Self { objects, base, check })
    }

    /// `texts` are the old and new contents, if both could be read.
    pub fn is_weakened_by(&self, change: &Change, texts: Option<(&str, &str)>) -> Result<bool> {
        let (path, is_moved) = (change.old_path(), change.renamed_from.is_some());
        if (change.old.is_none() || is_moved) && self.takes_over(&change.path, texts.map(|(_, new)| new))? {
            return Ok(true);
        }
        let Some(before) = change.old else { return Ok(false) };
        let is_run = self.check.files.contains(&fold(path));
        let is_whole = is_run || RUNNER_CONFIG.has(path) || is_test(path) && !PROSE.has(path);
        let is_gone = change.new.is_none_or(|new| (new.kind == Kind::Link) != (before.kind == Kind::Link));
        if is_whole && (is_gone || is_moved && (is_run || !is_still_found(path, &change.path))) {
            return Ok(true);
        }
        if change.keeps_content() && !is_moved {
            return Ok(is_whole && before.kind == Kind::Executable);
        }
        let section = SECTIONS.iter().find(|(paths, ..)| paths.has(path));
        let is_rust = path.ends_with(b".rs");
        let Some((old, new)) = texts else {
            return Ok(!change.keeps_content() && (is_whole || is_rust || section.is_some()));
        };
        if old.lines().eq(new.lines()) && !is_moved {
            return Ok(false);
        }

        let is_data = DATA.has(path) && !GROWING_DATA.has(path);
        if RUNNER_CONFIG.has(path) {
            Ok(settings::read(path, old) != settings::read(path, new))
        } else if is_data
            || is_whole && !is_run && !CODE.has(path) && !MAKEFILE.has(path) && section.is_none()
        {
            // A table of cases can grow, but expected output cannot.
            let is_expected = is_data || fold(path).contains("expect") || path.ends_with(b"out");
            Ok(if is_expected { old != new } else { super::lines::count(old, new)?.1 > 0 })
        } else if MAKEFILE.has(path) {
            let rules = |text| self.test_rules(path, text);
            edit::weakens(&rules(old), &rules(if is_moved { "" } else { new }))
        } else if let Some((_, kept, barred)) = section {
            let read = |text| settings::read(path, text).into_iter().flatten().collect::<BTreeSet<_>>();
            let (old, new) = (read(old), read(if is_moved { "" } else { new }));
            let is_kept = |each: &String| kept.is_match(each) || self.check.has_setting(path, each);
            Ok(old.difference(&new).any(is_kept) || new.difference(&old).any(|each| barred.is_match(each)))
        } else if is_whole {
            edit::weakens(old, new)
        } else if is_rust {
            let new = if change.path.ends_with(b".rs") { new } else { "" };
            edit::weakens(&inline_tests(old), &inline_tests(new))
        } else {
            Ok(false)
        }
    }

    /// Whether a new file has a say in how the existing tests run.
    fn takes_over(&self, path: &[u8], text: Option<&str>) -> Result<bool> {
        // What is installed there runs the check, unless the project keeps that folder in git.
        let folders = memchr::memchr_iter(b'/', path).map(|slash| &path[..slash]);
        if let Some(tools) =
            folders.chain([path]).find(|folder| matches!(split(folder).1, b".venv" | b"node_modules"))
            && self.objects.find(self.base, tools)?.is_none()
        {
            return Ok(true);
        }
        let (folder, name) = split(path);
        let is_cargo_config = split(folder).1 == b".cargo";
        let folder = if is_cargo_config || name == b"nextest.toml" { split(folder).0 } else { folder };
        let section = SECTIONS.iter().find(|(paths, ..)| paths.has(path));
        let has_say = match text {
            None => RUNNER_CONFIG.has(path) || CONFTEST.has(path) || section.is_some(),
            Some(text) if CONFTEST.has(path) => edit::steers_pytest(text),
            Some(text) if is_test(path) && CODE.has(path) && edit::sabotages(text) => true,
            Some(text) if name.ends_with(b"_test.go") => {
                text.contains("TestMain(") && !text.contains(".Run()")
            }
            Some(text) => {
                let settings = || settings::read(path, text).unwrap_or_default();
                RUNNER_CONFIG.has(path)
                    || section
                        .is_some_and(|(_, _, barred)| settings().iter().any(|each| barred.is_match(each)))
            }
        };
        // Make prefers this name to Makefile, and Python prefers a local module to an installed one.
        let shadows = name == b"GNUmakefile" || path == b"pytest.py" || path == b"unittest.py";
        // A new folder has no existing tests.
        Ok((has_say || shadows) && self.objects.find(self.base, folder)?.is_some())
    }

    /// The rules that test, with each prerequisite on a line of its own so that adding one removes nothing.
    fn test_rules(&self, path: &[u8], text: &str) -> String {
        let mut rules = String::new();
        for setting in settings::read(path, text).unwrap_or_default() {
            if TEST_RULE.is_match(&setting) || self.check.has_setting(path, &setting) {
                match setting.split_once(" > ") {
                    Some((_, command)) => rules.extend([command, "\n"]),
                    None => setting.split_whitespace().for_each(|word| rules.extend([word, "\n"])),
                }
            } else if setting.starts_with(".IGNORE") {
                rules += "exit 0\n";
            }
        }
        rules
    }
}

/// Whether a runner that found a test at `old` finds it at `new`.
fn is_still_found(old: &[u8], new: &[u8]) -> bool {
    let extension = |path: &[u8]| path.rsplit(|&byte| byte == b'.').next().map(Vec::from);
    COLLECTED.has(old)
        && COLLECTED.has(new)
        && extension(old) == extension(new)
        && (SUPPORT.has(new) || !SUPPORT.has(old))
        && (PARKED.has(old) || !PARKED.has(new))
}
