mod ecosystems;
mod layouts;
mod pins;
mod scripts;

use std::path::Path;

use super::{Files, Project, Surroundings, detect, is_marker, is_read};

const CRATE: &str = "[package]\nname = 'a'";
const PACKAGE: &str = r#"{"dependencies": {"a": "1"}, "scripts": {"test": "a"}}"#;
const PYPROJECT: &str = "[project]\nname = 'a'";
const NPM_CI: &str = "npm ci --no-audit --no-fund";

type Tree<'a> = &'a [(&'a str, &'a str)];

/// With only the files and texts that a survey of the commit would give.
fn detect_with(tree: Tree, subfolder: &str, has_image: bool) -> Project {
    let subfolder = Path::new(subfolder);
    let markers = tree.iter().filter(|(path, _)| is_marker(path));
    let files = markers.map(|&(path, text)| (path.into(), is_read(path, subfolder).then(|| text.into())));
    detect(&Files::from_iter(files), &Surroundings { subfolder, has_image })
}

fn at_top(tree: Tree) -> Project {
    detect_with(tree, "", false)
}

impl Project {
    fn installs(&self) -> String {
        let calls = self.tools.calls(&[]).into_iter();
        Vec::from_iter(calls.filter(|call| call.contains(' '))).join("; ")
    }
}
