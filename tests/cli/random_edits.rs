//! Random edits give the same tree in the branch, and through `git am` of the patch, as on the host.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::support::{Sandbox, Start};

const NAMES: [&[u8]; 16] = [
    b"a",
    b"b",
    b"A",
    b"src",
    b"two words",
    b"-dash",
    b"new\nline",
    b"tab\t\"quote\\",
    b"it's",
    b"caf\xc3\xa9",
    b"cafe\xcc\x81",
    b"latin\xe9",
    b"*",
    b"ignored.log",
    b"converted.auto",
    b"trailing ",
];
const CONTENTS: [&[u8]; 10] = [
    b"",
    b"one\n",
    b"two\n",
    b"no newline",
    b"crlf\r\nlines\r\n",
    b"mixed\r\nends\nhere\r",
    b"From me\n-- \ndiff --git a b\n",
    b"latin \xe9 \n\n\n",
    b"\x1b]0;title\x07\n",
    b"\0\x01binary\xff",
];

/// Makes edits in a folder, and keeps them as a script that would make them again.
struct Editor<'a> {
    sandbox: &'a Sandbox,
    rng: Rng,
}

impl Editor<'_> {
    fn edit(&mut self, count: usize, may_commit: bool) -> Vec<u8> {
        let mut script = Vec::new();
        let mut made = 0;
        while made < count {
            let Some(line) = self.propose(may_commit) else { continue };
            self.sandbox.command("sh").arg("-ec").arg(OsStr::from_bytes(&line)).finish().expect(0);
            script.extend(line.into_iter().chain(*b"\n"));
            made += 1;
        }
        script
    }

    /// `None` when the chosen kind of edit does not fit the folder as it is.
    fn propose(&mut self, may_commit: bool) -> Option<Vec<u8>> {
        let all = paths_below(&self.sandbox.repo, ".".as_ref());
        let kind_of =
            |path: &Path| self.sandbox.repo.join(path).symlink_metadata().ok().map(|found| found.file_type());
        let mut pick = |wanted: fn(fs::FileType) -> bool| {
            self.rng
                .choice(all.iter().filter(|path| wanted(kind_of(path).unwrap())).cloned().collect::<Vec<_>>())
        };
        let (any, file, other) = (pick(|_| true), pick(|kind| kind.is_file()), pick(|kind| kind.is_file()));
        let (folder, parent) = (pick(|kind| kind.is_dir()), pick(|kind| kind.is_dir()));
        let parent = parent.filter(|_| self.rng.bool()).unwrap_or(".".into());
        let new = Some(parent.join(OsStr::from_bytes(self.rng.choice(NAMES)?)))
            .filter(|new| kind_of(new).is_none());
        let content = if self.rng.u8(..5) == 0 {
            (0..300).map(|_| self.rng.u8(..)).collect()
        } else {
            self.rng.choice(CONTENTS)?.to_vec()
        };
        let print =
            format!("printf '{}'", content.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>());

        let (template, paths) = match self.rng.u8(..19) {
            0..=3 => (format!("{print} > {{}}"), vec![new?]),
            4 => (format!("mkdir {{}}; {print} > {{}}/a"), vec![new.clone()?, new?]),
            5 => (format!("{print} > {{}}"), vec![file?]),
            6 => (format!("{print} >> {{}}"), vec![file?]),
            7 => (format!("chmod {} {{}}", self.rng.choice(["755", "644", "700", "600"])?), vec![file?]),
            8 => ("ln -s {} {}".into(), vec![any?, new?]),
            9 => ("cp -p {} {}".into(), vec![file?, new?]),
            10 => ("rm -rf {}".into(), vec![any?]),
            11 => ("mv {} {}".into(), vec![file?, new?]),
            12 => ("mv {} {}".into(), vec![folder.filter(|folder| !parent.starts_with(folder))?, new?]),
            13 => ("mv {} swap; mv {} {}; mv swap {}".into(), {
                let (one, other) = (file?, other?);
                (one != other).then(|| vec![one.clone(), other.clone(), one, other])?
            }),
            // The same size, and even the same time.
            14 => ("tr a-z b-za < {} > swap; touch -r {} swap; mv swap {}".into(), vec![file?; 3]),
            15 => (format!("rm {{}}; mkdir {{}}; {print} > {{}}/a"), vec![file?; 3]),
            16 => (format!("rm -rf {{}}; {print} > {{}}"), vec![folder?; 2]),
            17 => ("rm -rf {}; ln -s .. {}".into(), vec![any?; 2]),
            _ => (may_commit.then_some("git add -A; git commit -q --allow-empty -m Step")?.into(), vec![]),
        };
        let words = paths.iter().map(|path| quote(path.as_os_str().as_bytes())).chain([Vec::new()]);
        Some(
            template
                .split("{}")
                .zip(words)
                .flat_map(|(text, word)| [text.as_bytes(), &word].concat())
                .collect(),
        )
    }
}

fn quote(text: &[u8]) -> Vec<u8> {
    [b"'", &text.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..])[..], b"'"].concat()
}

/// In a fixed order, and without git's own files.
fn paths_below(root: &Path, folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
        if !entry.file_name().as_bytes().starts_with(b".git") {
            paths.push(folder.join(entry.file_name()));
            if entry.file_type().unwrap().is_dir() {
                paths.extend(paths_below(root, &folder.join(entry.file_name())));
            }
        }
    }
    paths.sort();
    paths
}

fn same_tree_everywhere(seed: u64) {
    let sandbox = Sandbox::named("sandbox");
    let mut editor = Editor { sandbox: &sandbox, rng: Rng::with_seed(seed) };
    sandbox.sh("git init -q; echo '*.log' > .gitignore; echo '*.auto text=auto' > .gitattributes");
    editor.edit(120, false);
    // A fresh checkout, like the guest's: no empty folder, ignored file or unconverted line.
    sandbox.sh(
        "git add -A; git commit -qm Base; git tag base; git rm -rqf .; git clean -qfdx; git reset -q --hard",
    );
    let script = [editor.edit(40, true), b"sudo sh -ec ".into(), quote(&editor.edit(15, false))].concat();
    let expected = sandbox.sh("git add -A; git write-tree; git reset -q --hard base; git clean -qfdx");

    let run = |options: &[&str]| {
        let mut run = sandbox.yolo(&[&["run"], options, &["--", "sh", "-ec"]].concat());
        run.arg(OsStr::from_bytes(&script)).finish().expect(0)
    };
    let branch = run(&[]).branch().to_owned();
    assert_eq!(sandbox.sh(&format!("git diff --stat {expected} {branch}")), "", "seed {seed}");
    run(&["--patch", "../result.patch"]);
    assert_eq!(sandbox.sh("git am -q ../result.patch; git rev-parse HEAD^{tree}"), expected, "seed {seed}");
    assert_ne!(sandbox.sh("git rev-parse base^{tree}"), expected);
}

#[test]
fn random_edits_give_the_same_tree_everywhere() {
    let seeds = crate::support::setting("SEEDS").map_or(3, |count| count.parse().unwrap());
    (1..=seeds).for_each(same_tree_everywhere);
}
