use super::FlagKind::*;
use super::*;

const NPM_LOCK: &str = "{\n \"a\": {\n  \"resolved\": \"https://registry.test/a.tgz\"\n }\n}\n";
const CARGO_LOCK: &str = "[[package]]\nsource = \"registry+https://forge.test/index\"\n";

#[test]
fn each_risk_raises_its_kind() {
    let sample = Sample::new();
    #[rustfmt::skip]
    let cases = [
        (Ci, ".GitHub/Workflows/ci.YML", "", "on: push\n"),
        (Ci, ".gitlab-ci.yml", "a:\n  when: manual\n", "a:\n"),
        (Hook, ".husky/pre-commit", "", "make\n"),
        (Hook, "package.json", "{}", r#"{"simple-git-hooks": {"pre-commit": "x"}}"#),
        (Hook, ".gitattributes", "", "* filter=mine\n"),
        (EditorSettings, ".vscode/tasks.json", "", "{}"),
        (EditorSettings, ".vscode", "", "-> other"),
        (EditorSettings, ".vscode/settings.json", "{\n \"a.command\": [\n  \"a\"\n ]\n}", "{\n \"a.command\": [\n  \"b\"\n ]\n}"),
        (ShellSettings, "sub/.envrc", "", "make\n"),
        (ShellSettings, "mise.toml", "", "[hooks]\nenter = 'x'\n"),
        (AgentSettings, ".claude/settings.local.json", "", "{}"),
        (BuildConfig, "build.rs", "", "fn main() {}\n"),
        (BuildConfig, ".cargo/config.toml", "", "[build]\nrustc-wrapper = 'x'\n"),
        (BuildConfig, "Makefile", "a:\n", "X := $(shell id)\na:\n"),
        (InstallScript, "package.json", "{}", r#"{"scripts": {"post\u0069nstall": "x"}}"#),
        (InstallScript, "setup.py", "setup()\n", "import os\nsetup()\n"),
        (DependencySource, "package.json", "{}", r#"{"dependencies": {"a": "someone/a#main"}}"#),
        (DependencySource, "package-lock.json", NPM_LOCK, &NPM_LOCK.replace(".test", ".test@other.test")),
        (DependencySource, "Cargo.lock", CARGO_LOCK, "[[package]]\nsource = \"git+https://forge.test/a/b#1\"\n"),
        (DependencySource, "Cargo.toml", "", "[dependencies]\na = { git = 'https://forge.test/a/b' }\n"),
        (DependencySource, "Cargo.toml", "", "[dependencies]\na = { path = '../a' }\n"),
        (DependencySource, "requirements.txt", "a\n", "--extra-index-url https://other.test/simple\na\n"),
        (DependencySource, "go.mod", "module a\n", "module a\nreplace b.test/b => c.test/b v1.0.0\n"),
        (Submodule, ".gitmodules", "url = https://forge.test/a\n", "url = https://forge.test/b\n"),
        (Submodule, "vendor/a", "", SUBMODULE),
        (Lfs, ".lfsconfig", "", "[lfs]\nurl = https://other.test\n"),
        (Symlink, "a/link", "", "-> ../../out"),
        (Symlink, "link", "", "-> /out"),
        (Symlink, "link", "", "-> .GIT/config"),
        (Symlink, "loop", "", "-> loop"),
        (InvisibleCharacter, "a.c", "", "/* \u{202e} */\n"),
        (InvisibleCharacter, "a.c", "", "/*\0*/ ad\u{200d}min\n"),
        (InvisibleCharacter, "a.md", "", "hi\u{e0041}\n"),
        (InvisibleCharacter, "a.js", "", "😀\u{fe01}\u{fe02}\n"),
        (InvisibleCharacter, "a\u{200b}.c", "", "x\n"),
        (Secret, "a.py", "", &token(1)),
        (Secret, "a.bin", "", &format!("\0{}\0", token(1))),
        (Secret, ".env", "", &format!("DB_PASSWORD={}\n", random(2, 32))),
        (Secret, "a.py", "", &format!("'postgres://me:{}@db.test'", random(3, 20))),
        (Secret, "id", "", &format!("-----BEGIN RSA PRIVATE {}-----\n{}\n", "KEY", random(4, 640))),
        (Secret, "log.txt", "", &("a line of a log\n".repeat(300_000) + &token(5))),
        (LargeBinary, "a.bin", "", &"\0".repeat(2 << 20)),
        (LargeBinary, "a.txt", "", &"a".repeat(17 << 20)),
    ];
    for (kind, path, old, new) in cases {
        assert_eq!(kinds(&sample.edit_one(path, old, new)), [kind], "{path}: {new:.80}");
    }
}

#[test]
fn ordinary_edits_raise_nothing() {
    let sample = Sample::new();
    #[rustfmt::skip]
    let cases = [
        ("src/a.rs", "fn a() {}\n", "fn b() { let token = next_token_from_the_stream; }\n"),
        ("Cargo.toml", "[package]\nversion = '1.0.0'\n", "[package]\nversion = '1.0.1'\nhomepage = 'https://a.test'\n[dependencies]\na = '1'\n"),
        ("a/Cargo.toml", "", "[dependencies]\nb = { path = '../b' }\n"),
        ("Cargo.lock", CARGO_LOCK, &CARGO_LOCK.repeat(2)),
        ("package-lock.json", NPM_LOCK, &NPM_LOCK.replace("a.tgz\"", "b.tgz\",\n  \"url\": \"https://fund.test\"")),
        ("package.json", r#"{"scripts": {"prepare": "a", "test": "a"}}"#, r#"{"scripts": {"prepare": "a", "test": "b"}, "dependencies": {"@a/b": "^1"}}"#),
        ("bun.lock", "", r#""@a/git": ["@a/git@1.5.0"]"#),
        ("setup.py", "import os\nsetup(version='1')\n", "import os\nsetup(version='2')\n"),
        ("Makefile", "a:\n\tcc a.c\n", "a:\n\tcc -O2 a.c\n"),
        (".vscode/settings.json", "", "{\"editor.tabSize\": 2}"),
        (".gitattributes", "", "*.png filter=lfs diff=lfs merge=lfs\n"),
        (".github/workflows/ci.yml", "on: push\n", "on: push\r\n"),
        ("a.md", "", "\u{feff}👨\u{200d}👩\u{200d}👧 ❤\u{fe0f}\u{200d}🔥 1\u{fe0f}\u{20e3} می\u{200c}خواهم\r\n"),
        ("a.c", "one /* a \u{202e} b */\n", "two /* a \u{202e} b */\n"),
        ("a.md", "", &format!("sk-{} {}IOSFODNN7EXAMPLE https://me:password@a.test", "x".repeat(40), "AKIA")),
        ("a.py", &token(1), &format!("key = '{}'", token(1))),
        ("a.png", "", "PNG\0\0\0"),
        ("a/link", "", "-> ../b/c"),
        ("docs/HEAD", "", "text"),
    ];
    for (path, old, new) in cases {
        assert_eq!(sample.edit_one(path, old, new).flags, [], "{path}: {new}");
    }
}

#[test]
fn what_a_workflow_uses_is_part_of_it() {
    let base = [
        (".github/workflows/a.yml", "- uses: ./tools/one\n- uses: ./\n"),
        ("tools/one/action.yml", "- uses: ./tools/two\n"),
        (".gitlab-ci.yml", "include:\n  - local: /ci/a.yml\n"),
        ("ci/a.yml", "include: 'jobs/*.yml'\n"),
    ];
    let found =
        Sample::new().edit(&base, &[("tools/two/a.js", "a"), ("jobs/b.yml", "a"), ("a.js", "a")], None);
    assert_eq!(
        found.flags.iter().map(|flag| &flag.path).collect::<Vec<_>>(),
        ["jobs/b.yml", "tools/two/a.js"]
    );
}

#[test]
fn links_are_followed_through_other_links() {
    let found = Sample::new().edit(&[("a/b/top", "-> ../..")], &[("out", "-> a/b/TOP/..")], None);
    assert_eq!(kinds(&found), [Symlink]);
}

#[test]
fn a_repository_is_flagged_once_it_is_complete() {
    let found =
        Sample::new().edit(&[("a/objects/x", ""), ("a/refs/x", "")], &[("a/HEAD", "ref: refs/a")], None);
    assert_eq!((kinds(&found), &*found.flags[0].path), (vec![BareRepository], "a"));
}

#[test]
fn a_move_matters_only_if_it_makes_a_tool_read_the_file() {
    let (sample, text) = (Sample::new(), token(1));
    let moved = |to| kinds(&sample.edit(&[("a", &text)], &[("a", GONE), (to, &text)], None));
    assert_eq!((moved("b"), moved(".envrc")), (vec![], vec![ShellSettings]));
}

#[test]
fn random_tokens_are_found_and_never_shown() {
    let sample = Sample::new();
    for seed in 0..200 {
        let url = format!("registry=https://me:{}@other.test\n", token(seed));
        let found = sample.edit(&[], &[(".npmrc", &url), (".gitattributes", "* binary\n")], None);
        assert_eq!(kinds(&found), [Secret, DependencySource], "{url}");
        assert!(!format!("{found:?}").contains(&token(seed)[4..12]));
    }
}
