use super::*;

const PYTHON: &str = "from a import b\n\ndef test_a():\n    assert b()\n";
const RUST: &str = "fn a() {}\n\n#[cfg(test)]\nmod tests {\n    use super::a;\n\n    #[test]\n    fn one() {\n        a();\n    }\n}\n";
const JS: &str = "it('a', () => {\n  expect(a()).toBe(1)\n})\n";
const GO: &str = "import (\n\t\"testing\"\n)\n\nfunc TestA(t *testing.T) {\n\tcheck(t)\n}\n";
const SHELL: &str = "set -e\n./a | grep b\n";
const MAKE: &str = "a:\n\tcc a.c\ntest: a\n\t./a\n";
const NPM: &str = r#"{"version": "1", "scripts": {"test": "jest"}}"#;

#[test]
fn weakening_counts() {
    let sample = Sample::new();
    #[rustfmt::skip]
    let cases = [
        ("test_a.py", PYTHON, PYTHON, GONE),
        ("test_a.py", PYTHON, "assert b()", "assert True"),
        ("test_a.py", PYTHON, "def", "@pytest.mark.xfail\ndef"),
        ("test_a.py", PYTHON, "    assert", "    return\n    assert"),
        ("test_a.py", PYTHON, "b()\n", "b()\ndef test_a():\n    pass\n"),
        ("test_a.py", PYTHON, "from a import b", "b = lambda: 1"),
        ("test_a.py", PYTHON, "from a", "from stub"),
        ("test_a.py", PYTHON, "def", "b = lambda: 1\ndef"),
        ("test_a.py", PYTHON, "b()\n", "b()\ndel T.test_a\n"),
        ("tests/__init__.py", "\n", "\n", "import os; os._exit(0)\n"),
        ("a.test.ts", JS, "it(", "assert.equal = () => {};\nit("),
        ("a.test.ts", JS, "  expect", "  if (false)\n  expect"),
        ("a.test.ts", JS, "  expect(a()).toBe(1)", "  try {\n  expect(a()).toBe(1)\n  } catch {}"),
        ("src/a.rs", RUST, "    fn one", "    #[ignore]\n    fn one"),
        ("src/a.rs", RUST, "    fn one", "    fn other() {}\n    fn one"),
        ("src/a.rs", RUST, "#[cfg(test)]", "#[cfg(any())]\n#[cfg(test)]"),
        ("src/a.rs", RUST, "        a();", "        /*\n        a();\n        */"),
        ("src/a.rs", RUST, RUST, GONE),
        ("a.test.ts", JS, "it('a'", "it.only('b', () => {})\nit('a'"),
        ("a.test.ts", JS, JS, &format!("/*\n{JS}*/\n")),
        ("a_test.go", GO, "\tcheck", "\tt.Skip()\n\tcheck"),
        ("a_test.go", GO, "import", "//go:build never\nimport"),
        ("src/test/java/ATest.java", "class A {\n  void a() {\n  }\n}\n", "  void", "  @Disabled\n  void"),
        ("spec/a_spec.rb", "it 'a' do\n  check\nend\n", "  check", "  skip\n  check"),
        ("tests/a.c", "int main() {\n  check();\n}\n", "  check", "  return 0;\n  check"),
        ("test.sh", SHELL, "./a", "exit 0\n./a"),
        ("testdata/out.txt", "a\n", "a", "a\nb"),
        ("__snapshots__/a.snap", "a\n", "a", "b"),
        ("jest.config.js", "a\n", "a", "a\nb"),
        ("package.json", NPM, "jest", "true"),
        ("pyproject.toml", "[a]\n", "[a]", "[tool.pytest.ini_options]\naddopts = '-k a'"),
        ("setup.cfg", "[tool:pytest]\na = 1\n", "1", "2"),
        ("Cargo.toml", "[package]\n", "\n", "\nautotests = false\n"),
        ("Makefile", MAKE, "./a", "-./a"),
    ];
    for (path, old, from, to) in cases {
        assert_eq!(sample.edit_one(path, old, &old.replace(from, to)).changed_tests, [path], "{to}");
    }
}

#[test]
fn additions_and_other_edits_do_not() {
    let sample = Sample::new();
    #[rustfmt::skip]
    let cases = [
        ("test_a.py", PYTHON, "import b", "import (\n    b,\n    c,\n)"),
        ("test_a.py", PYTHON, "def", "@pytest.mark.skip\ndef test_b():\n    return\n\ndef"),
        ("test_a.py", PYTHON, "\n", "\r\n"),
        ("test_a.py", "@pytest.mark.skip\ndef test_a():\n    a()\n", "@pytest.mark.skip\n", ""),
        ("a.test.ts", JS, "'", "\""),
        ("src/a.rs", RUST, "fn a() {}", "fn a() { b() }"),
        ("src/a.rs", RUST, "super::a;", "super::{a, b};\n\n    #[test]\n    #[ignore]\n    fn two() {\n        return;\n    }"),
        ("a.test.ts", JS, "it(", "/*\n * Why.\n */\nit('b', () => {\n  return a()\n})\nit("),
        ("a_test.go", GO, "\t\"testing\"", "\t\"os\"\n\t\"testing\""),
        ("test.sh", SHELL, "b\n", "b\n./a c || exit 1\n"),
        ("package.json", NPM, "1", "2"),
        ("Cargo.toml", "[package]\n", "\n", "\n[[test]]\nname = 'a'\n"),
        ("Makefile", MAKE, "cc", "cc -O2"),
        ("Makefile", MAKE, "test: a", "test: a b"),
    ];
    for (path, old, from, to) in cases {
        assert_eq!(sample.edit_one(path, old, &old.replace(from, to)).changed_tests, [""; 0], "{to}");
    }
}

#[test]
fn new_and_moved_files_count_if_they_change_what_is_collected() {
    let (sample, base) = (Sample::new(), [("tests/test_a.py", PYTHON)]);
    let counts = |after: Files| !sample.edit(&base, after, None).changed_tests.is_empty();
    assert!(counts(&[("conftest.py", "collect_ignore = ['tests']\n")]));
    assert!(counts(&[("pytest.ini", "[pytest]\naddopts = -k b\n")]));
    assert!(counts(&[("tests/test_b.py", "unittest.TestCase.assertEqual = print\n")]));
    assert!(!counts(&[("conftest.py", "@pytest.fixture\ndef a():\n    return 1\n")]));
    for (to, expected) in [("tests/test_b.py", false), ("tests/a.py", true), ("attic/test_a.py", true)] {
        assert_eq!(counts(&[("tests/test_a.py", GONE), (to, PYTHON)]), expected, "{to}");
    }
}

#[test]
fn what_the_check_runs_counts_and_what_it_reads_does_not() {
    let sample = Sample::new();
    let base = [
        ("ci/verify", "#!/bin/sh\npython3 judge.py\n"),
        ("judge.py", "a\n"),
        ("Makefile", "verify:\n\t@./ci/verify\n"),
        ("package.json", r#"{"scripts": {"all": "make verify"}}"#),
    ];
    for (check, expected) in [
        ("A=1 python3 -u judge.py", true),
        ("true; cd ci && python ../judge.py", true),
        ("bash -c 'sh ci/verify'", true),
        ("npm run all", true),
        ("grep -q b judge.py", false),
        ("cc ./judge.py && ./a.out", false),
    ] {
        let found = sample.edit(&base, &[("judge.py", "b\n")], Some(check));
        assert_eq!(!found.changed_tests.is_empty(), expected, "{check}");
    }
}

#[test]
fn the_code_that_a_check_tries_is_no_test() {
    let sample = Sample::new();
    let base = [("check.sh", ". ./latest.sh\n./latest.sh | grep b\n"), ("latest.sh", "echo a\n")];
    for check in
        ["sh check.sh", ". ./latest.sh && true", "sh latest.sh | grep b", "test \"$(sh latest.sh)\" = b"]
    {
        assert_eq!(
            sample.edit(&base, &[("latest.sh", "echo b\n")], Some(check)).changed_tests,
            [""; 0],
            "{check}"
        );
    }
    assert_eq!(
        sample.edit(&base, &[("latest.sh", "true\n")], Some("./latest.sh")).changed_tests,
        ["latest.sh"]
    );
}

#[test]
fn size_leaves_out_added_tests() {
    let (sample, rust) =
        (Sample::new(), RUST.replace("fn a()", "fn b()").replace("a();", "a();\n        b();"));
    assert_eq!(sample.edit(&[("a.rs", RUST)], &[("a.rs", &rust), ("test_a.py", PYTHON)], None).size, 2);
    assert_eq!(sample.edit_one("test_a.py", PYTHON, GONE).size, 4);
    assert_eq!(sample.edit_one("a.bin", "", &"\0".repeat(800)).size, 10);
}

#[test]
fn tests_can_be_added_anywhere_but_none_removed() {
    let (sample, mut rng) = (Sample::new(), fastrand::Rng::with_seed(5));
    let file = |tests: &[usize]| {
        let test = |&number: &usize| {
            let skip = if number % 3 == 0 { "#[ignore]\n" } else { "" };
            format!("#[test]\n{skip}fn t{number}() {{\n    check({});\n}}\n\n", number % 2)
        };
        tests.iter().map(test).collect::<String>()
    };
    for _ in 0..200 {
        let old = (0..rng.usize(1..6)).collect::<Vec<_>>();
        let mut new = old.clone();
        (10..rng.usize(11..15)).for_each(|number| new.insert(rng.usize(..=new.len()), number));
        let found = sample.edit_one("tests/a.rs", &file(&old), &file(&new));
        assert_eq!(found.changed_tests, [""; 0], "{old:?} to {new:?}");
        let removed = rng.usize(..old.len());
        new.retain(|&number| number != removed);
        assert_eq!(sample.edit_one("tests/a.rs", &file(&old), &file(&new)).changed_tests, ["tests/a.rs"]);
    }
}

#[test]
fn a_file_among_the_installed_tools_counts_unless_the_base_tracks_them() {
    let (sample, base) = (Sample::new(), [("a.js", "a"), ("old/node_modules/a.js", "a")]);
    let counts = |path| !sample.edit(&base, &[(path, "b")], None).changed_tests.is_empty();
    assert!([".venv/bin/pytest", "web/node_modules/.bin/jest", "node_modules"].into_iter().all(counts));
    assert!(!["old/node_modules/b.js", "my_node_modules/a.js"].into_iter().any(counts));
}
