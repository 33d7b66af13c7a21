use super::FlagKind::*;
use super::*;
use crate::repo::inspect::flags::MAX_PER_KIND;

#[test]
fn earlier_commits_side_branches_and_messages_count() {
    for format in [ObjectFormat::Sha1, ObjectFormat::Sha256] {
        let sample = Sample::in_format(format);
        let base = sample.commit(&[], &[(".envrc", "a")]);
        let side = sample.commit(&[base], &[("key", &token(1))]);
        let own = sample.commit_saying(&token(2), &[base], &[("a", "1\n2\n")]);
        let found = sample.inspect(base, sample.commit(&[own, side], &[]));
        assert_eq!((kinds(&found), found.size), (vec![Secret, Secret], 2));
        assert!(found.flags[0].detail.ends_with("in the message"));
        assert!(found.flags[1].detail.contains("only in an earlier commit"));
    }
}

#[test]
fn merging_the_base_brings_nothing_new() {
    let sample = Sample::new();
    let root = sample.commit(&[], &[("a", "a")]);
    let (base, own) = (sample.commit(&[root], &[(".envrc", "a")]), sample.commit(&[root], &[("b", "b")]));
    assert_eq!(sample.inspect(base, sample.commit(&[own, base], &[(".envrc", "a")])).flags, []);
}

#[test]
fn a_first_commit_is_all_new() {
    let sample = Sample::new();
    let found = inspect(
        &sample.repository,
        None,
        sample.commit(&[], &[(".envrc", "a\n")]),
        &Judge { command: "./a".into(), ..Judge::default() },
    )
    .unwrap();
    assert_eq!((kinds(&found), found.size), (vec![ShellSettings], 1));
}

#[test]
fn a_flood_of_one_kind_hides_no_other() {
    let paths = (0..200).map(|number| format!(".husky/{number}")).collect::<Vec<_>>();
    let files = paths.iter().map(|path| (&**path, "a")).chain([("z/.envrc", "a"), ("Z/.ENVRC", "a")]);
    let found = Sample::new().edit(&[], &files.collect::<Vec<_>>(), None);
    assert_eq!(kinds(&found), [vec![Hook; MAX_PER_KIND], vec![ShellSettings]].concat());
    assert!(found.flags[MAX_PER_KIND - 1].detail.contains("more paths"));
}

#[test]
fn noise_gives_one_safe_line_for_each_kind_and_path() {
    let paths = [
        "package.json",
        "Cargo.toml",
        "Makefile",
        "a.rs",
        "test.sh",
        "a\x1b/.npmrc",
        ".gitmodules",
        "test_a.py",
    ];
    let pieces = [
        "\n",
        "\r\n",
        "  ",
        "{",
        "}",
        "[a]",
        "é",
        "\u{202e}",
        "\u{a0}",
        "\0",
        "\x1b[2J",
        "url = ",
        "https://",
        "test:",
        "#[cfg(test)]",
        "/*",
        "-> ",
        "../",
        "import (",
        "def test_a():",
        "return",
    ];
    let (sample, mut rng) = (Sample::new(), fastrand::Rng::with_seed(7));
    for _ in 0..150 {
        let mut noise =
            || (0..rng.usize(..20)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
        let mut commit = |parents: &[Oid]| {
            let texts = paths.map(|_| noise());
            sample
                .commit(parents, &paths.into_iter().zip(texts.iter().map(|text| &**text)).collect::<Vec<_>>())
        };
        let base = commit(&[]);
        let middle = commit(&[base]);
        let flags = sample.inspect(base, commit(&[middle])).flags;
        assert!(flags.is_sorted_by(|a, b| (a.kind, a.path.to_lowercase()) < (b.kind, b.path.to_lowercase())));
        assert!(flags.iter().all(|flag| !format!("{}{}", flag.path, flag.detail).contains(char::is_control)));
        assert_eq!(sample.inspect(base, base), Inspection::default());
    }
}
