//! Files that tools on the host obey.

use std::collections::HashSet;

use crate::repo::inspect::FlagKind::{self, *};
use crate::repo::inspect::patterns::{Paths, Pattern};
use crate::repo::inspect::settings;

struct Rule {
    kind: FlagKind,
    paths: Paths,
    /// The settings that matter, as `settings::read` spells them. Without this, any change does.
    only: Option<Pattern>,
    detail: &'static str,
}

const fn any(kind: FlagKind, detail: &'static str, paths: &'static str) -> Rule {
    Rule { kind, paths: Paths::new(paths), only: None, detail }
}

const fn some(kind: FlagKind, detail: &'static str, paths: &'static str, only: &'static str) -> Rule {
    Rule { kind, paths: Paths::new(paths), only: Some(Pattern::new(only)), detail }
}

/// A link at one of these would supply the files that the rules name.
static FOLDERS: [Rule; 5] = [
    any(Ci, "a link stands in for the folder", ".github .github/workflows .github/actions .gitea .forgejo"),
    any(Hook, "a link stands in for the folder", ".husky .githooks"),
    any(EditorSettings, "a link stands in for the folder", ".vscode .idea .zed .devcontainer"),
    any(AgentSettings, "a link stands in for the folder", ".claude .codex .cursor .gemini"),
    any(BuildConfig, "a link stands in for the folder", ".cargo .mvn .yarn"),
];

#[rustfmt::skip]
static RULES: [Rule; 25] = [
    any(Ci, "runs with the repository's secrets once pushed",
        ".{github,gitea,forgejo}/workflows/*.{yml,yaml} .{github,gitea,forgejo}/actions/** action.{yml,yaml}
        *.gitlab-ci.{yml,yaml} .gitlab/ci/** .circleci/** .buildkite/** .woodpecker/** .tekton/** .semaphore/**
        .teamcity/** .{travis,drone,woodpecker,cirrus,appveyor,build}.{yml,yaml,star} .builds/*.yml jenkinsfile
        jenkinsfile.* *.jenkinsfile {azure,bitbucket}-pipelines*.{yml,yaml} .azure-pipelines/**
        {appveyor,cloudbuild,buildspec,codemagic,bitrise}.{yml,yaml}"),
    any(Hook, "runs when git commits, merges or checks out",
        ".husky/** .githooks/** .git-hooks/** githooks/** .hooks/** .lefthook/** .cargo-husky/** .huskyrc*
        husky.config.* {lefthook,.lefthook}{.,-local.}* .pre-commit-config.{yml,yaml} prek.toml .overcommit.yml
        .lintstagedrc* lint-staged.config.* {.simple,simple}-git-hooks.* captainhook.json hk.pkl .gitconfig
        hooks/{pre-commit,pre-push,commit-msg,prepare-commit-msg,post-checkout,post-merge,post-commit}"),
    some(Hook, "runs when git commits, merges or checks out", "package.json",
        r"^(husky|lint-staged|simple-git-hooks|gitHooks|pre-commit|pre-push)[. ]"),
    some(Hook, "names a program for git to run", ".gitattributes",
        r"\b(filter|merge)=([^lubt\s]|l[^f]|lfs\S|u[^n]|b[^i]|t[^e])"),
    any(EditorSettings, "an editor can run it on opening the folder",
        ".vscode/{tasks,launch}.json .zed/{tasks,debug}.json .devcontainer/** .devcontainer.json .run/*.xml
        .idea/{runconfigurations,tools}/** .idea/{workspace,watchertasks,startup}.xml .exrc .vimrc .nvimrc
        .lvimrc .nvim.lua .lazy.lua .dir-locals.el .dir-locals-2.el .gitpod.yml .gdbinit .lldbinit"),
    some(EditorSettings, "names a program for an editor to run",
        ".vscode/settings.json .zed/settings.json *.code-workspace *.sublime-project .helix/*.toml
        rust-analyzer.toml",
        r"(?i)path|command|cmd|exec|binary|shell|terminal|args|env\b|task|runtime|interpreter|tsdk|tools|trust|autoapprove|\\u00"),
    any(ShellSettings, "a shell can run it on entering the folder",
        ".envrc .envrc.* .autoenv* .{bashrc,bash_profile,bash_login,zshrc,zshenv,zprofile,profile,rvmrc,rprofile}
        config.fish {shell,flake,devenv}.nix devbox.json .mise/tasks/** mise-tasks/**"),
    some(ShellSettings, "a shell can run it on entering the folder",
        "{mise,.mise}.toml {mise,.mise}.*.toml {mise,.mise}/config.toml .rtx.toml",
        r"^(env|hooks|tasks|plugins|settings|watch_files)[. ]|postinstall|exec\(|path:"),
    some(ShellSettings, "makes programs load other code", ".env .env.*",
        r"\b(LD_PRELOAD|LD_LIBRARY_PATH|DYLD_\w+|BASH_ENV|NODE_OPTIONS|PYTHONSTARTUP|GIT_SSH_COMMAND|PATH)="),
    any(AgentSettings, "can make a coding agent run commands",
        ".claude/settings*.json .claude/hooks/** .mcp.json .{vscode,cursor,roo,kiro,amazonq}/**/mcp.json
        .codex/*.{toml,json} .codex/rules/** .cursor/{hooks,environment,cli}.json .gemini/settings.json
        .github/hooks/** .windsurf/hooks.json .aider.conf.yml opencode.{json,jsonc} yolo.toml .yolo.toml
        .opencode/{plugin,plugins,tool,tools}/**"),
    some(AgentSettings, "can make a coding agent run commands",
        ".{claude,gemini,opencode}/{commands,skills,agents}/**", r"^(allowed-tools|hooks|permissionMode):|![`{]"),
    any(BuildConfig, "runs or picks programs during a build",
        ".cargo/config .cargo/config.toml gradlew gradlew.bat mvnw mvnw.cmd {gradle,maven}-wrapper.jar init.gradle
        .mvn/{extensions.xml,jvm.config,maven.config} .pnpmfile.{cjs,mjs} .pnp.cjs .yarn/{plugins,releases}/**
        directory.build.{props,targets,rsp} {site,user}customize.py"),
    some(BuildConfig, "cargo runs it on every build or check", "build.rs", r"^[^/]|^/[^/]"),
    some(BuildConfig, "changes what cargo runs", "cargo.toml rust-toolchain.toml",
        r"^(package\.build = [^f]|lib\.proc.macro = true|toolchain\.path )"),
    some(BuildConfig, "changes what the package manager runs",
        ".npmrc .yarnrc .yarnrc.yml pnpm-workspace.yaml bunfig.toml",
        r"(?i)script|shell|node-?options|yarn-?path|plugins|preload|pnpmfile|^git\s*=|Built?Dependencies|allow(All)?Builds"),
    some(BuildConfig, "changes what builds the package", "pyproject.toml",
        r"^build-system\.(build-backend|backend-path) |^tool\.(hatch\.build.*hooks|poetry\.build|setuptools\.cmdclass)"),
    some(BuildConfig, "runs a command as it is read, or runs a download", "makefile gnumakefile *.mk justfile",
        r"\$[({]shell\s[^>]*$|^\w+\s*!=|^\.?SHELL(FLAGS)?\s*:?=[^>]*$|\b(curl|wget)\b.*\|\s*(sudo\s+)?\w*sh\b"),
    some(BuildConfig, "runs a command during a build",
        "cmakelists.txt *.cmake meson.build *.gradle *.gradle.kts pom.xml *.{csproj,fsproj,vcxproj} .bazelrc",
        r"(?i)\b(execute_process|run_command|commandLine|ProcessBuilder|exec-maven-plugin|maven-antrun-plugin|workspace_status_command)\b|\bexec\s*[({]|\.execute\(|<Exec\b|file\s*\(\s*DOWNLOAD"),
    some(BuildConfig, "starts processes during a build",
        "*.config.{js,cjs,mjs,ts,cts,mts} .*rc.{js,cjs} {gulpfile,gruntfile}.*", r"child_process|\bexeca\b"),
    some(InstallScript, "runs on install", "package.json",
        r"^scripts\.((pre|post)?(install|prepare|uninstall|dependencies)|prepublish|pnpm:devPreinstall) |^(trustedDependencies|pnpm\.onlyBuiltDependencies) "),
    some(InstallScript, "runs on install", "composer.json", r"^scripts\.(pre|post)-|^config\.allow-plugins"),
    some(InstallScript, "runs on install", "setup.py *.gemspec gemfile *.podspec",
        r"\b(cmdclass|subprocess|urllib|socket|ctypes|base64|__import__|extensions|prepare_command)\b|\b(system|popen|exec\w*|eval|spawn\w*)\s*[(\x22']|^(import|from) +(os|shutil|requests|http)\b|%x[({]"),
    some(InstallScript, "Python runs it at start-up once installed", "*.pth", r"^import\s"),
    any(InstallScript, "runs on install", "binding.gyp extconf.rb pkgbuild {preinst,postinst,prerm,postrm}"),
    any(InstallScript, "people run it to install",
        "{install,preinstall,postinstall,bootstrap}.{sh,bash,ps1,bat} {pre,post}install.{js,cjs,mjs}"),
];

/// `old` is None for a new file, and `new` is None if it cannot be read.
pub fn judge(
    path: &[u8],
    old: Option<&str>,
    new: Option<&str>,
    is_link: bool,
) -> Vec<(FlagKind, &'static str)> {
    // Only the line endings differ, or the mode, which is enough to turn a hook on.
    let is_same = old.zip(new).is_some_and(|(old, new)| old != new && old.lines().eq(new.lines()));
    let rules = RULES.iter().chain(FOLDERS.iter().filter(|_| is_link));
    let mut added = None;
    let verdicts = rules.filter(|rule| !is_same && rule.paths.has(path)).filter_map(|rule| {
        let Some(only) = &rule.only else { return Some((rule.kind, rule.detail)) };
        match added.get_or_insert_with(|| added_settings(path, old.unwrap_or_default(), new?)) {
            Some(added) => added.iter().any(|each| only.is_match(each)).then_some((rule.kind, rule.detail)),
            None => Some((rule.kind, "its settings could not be read")),
        }
    });
    verdicts.collect()
}

fn added_settings(path: &[u8], old: &str, new: &str) -> Option<Vec<String>> {
    let old = settings::read(path, old).into_iter().flatten().collect::<HashSet<_>>();
    Some(settings::read(path, new)?.into_iter().filter(|setting| !old.contains(setting)).collect())
}

#[test]
fn every_rule_compiles() {
    for rule in RULES.iter().chain(&FOLDERS) {
        assert!(!rule.paths.has(b"README.md") && !rule.only.as_ref().is_some_and(|only| only.is_match("")));
    }
}
