//! From where a `devcontainer.json` expects the repository to where the VM has it.

use regex::{Captures, Regex};
use serde_json::{Map, Value};
use yolo_protocol::layout::WORKSPACE;

/// A dev container has the repository in a folder below this one, unless it says otherwise.
const USUAL_PARENT: &str = "/workspaces/";

#[derive(Default)]
pub struct Folders {
    /// Matches the repository's top, as the file spells it.
    top: Option<Regex>,
    /// The folder that commands start in, below the top. It is empty or starts with a slash.
    below: String,
}

impl Folders {
    /// Removes the keys that it can follow.
    pub fn take(keys: &mut Map<String, Value>) -> Self {
        let text = |key: &str| keys.get(key)?.as_str().filter(|text| !text.contains('\0')).map(with_basename);
        let mounted = text("workspaceMount").as_deref().and_then(target_of_repository);
        let folder = text("workspaceFolder").or(mounted.clone()).unwrap_or_default();
        let folder = folder.trim_end_matches('/');
        keys.retain(|key, _| key != "workspaceFolder" && (key != "workspaceMount" || mounted.is_none()));

        let usual = folder.strip_prefix(USUAL_PARENT).and_then(|rest| rest.split('/').next());
        let top = mounted.or(usual.map(|name| format!("{USUAL_PARENT}{name}"))).unwrap_or(folder.into());
        let below = folder.strip_prefix(&top).filter(|rest| rest.starts_with('/')).unwrap_or_default();
        let pattern =
            if top.starts_with('/') { regex::escape(&top) } else { format!(r"{USUAL_PARENT}[\w.-]+") };
        Self { top: Regex::new(&pattern).ok(), below: below.into() }
    }

    pub fn working(&self) -> String {
        format!("{WORKSPACE}{}", self.below)
    }

    /// The text with each path into the repository leading into the workspace.
    pub fn moved(&self, text: &str) -> String {
        let text = with_basename(text);
        let Some(top) = &self.top else { return text };
        let in_name = |character: char| character.is_alphanumeric() || "._-".contains(character);
        let moved = |found: &Captures| {
            let found = found.get_match();
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            let is_part = before.ends_with(in_name)
                || before.ends_with(['/', '}', '~', ')'])
                || after.starts_with(in_name);
            if is_part { found.as_str() } else { WORKSPACE }.to_owned()
        };
        top.replace_all(&text, moved).into()
    }
}

fn with_basename(text: &str) -> String {
    text.replace("${localWorkspaceFolderBasename}", &WORKSPACE[1..])
}

fn target_of_repository(mount: &str) -> Option<String> {
    let field = |names: &[&str]| {
        let mut fields = mount.split(',').filter_map(|field| field.trim().split_once('='));
        fields.find(|(name, _)| names.contains(name)).map(|(_, value)| value.trim_end_matches('/'))
    };
    let target = field(&["target", "destination", "dst"])?;
    (field(&["source", "src"])? == "${localWorkspaceFolder}").then(|| target.into())
}
