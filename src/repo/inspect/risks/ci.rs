//! The local actions and included files that workflows use, which can have any name.

use std::collections::HashSet;

use anyhow::Result;
use git2::Oid;
use globset::GlobSet;

use crate::repo::inspect::objects::{Kind, Objects};
use crate::repo::inspect::patterns::{Pattern, fold, glob_set, join, split};

/// More than this takes a changed workflow, which is flagged itself.
const MAX_REFERENCES: usize = 1000;
const WORKFLOW_FOLDERS: [&str; 3] = [".github/workflows", ".gitea/workflows", ".forgejo/workflows"];
const PIPELINES: [&str; 3] = [".gitlab-ci.yml", "azure-pipelines.yml", ".azure-pipelines.yml"];

static ACTION: Pattern = Pattern::new(r#"\buses:\s*["']?\./([\w./@-]{1,200})"#);
static INCLUDE: Pattern =
    Pattern::new(r#"(?:\b(?:local|template|include):[\s\[]*|^\s*-\s+)["']?/?([\w./*-]{1,200}\.ya?ml)\b"#);

pub struct Used(GlobSet);

impl Used {
    pub fn find(objects: &Objects, tree: Oid) -> Result<Self> {
        // Each file to read, and whether it is a pipeline. A workflow's lists name files that it only watches.
        let mut pending = PIPELINES.map(|path| (path.to_owned(), true)).to_vec();
        for folder in WORKFLOW_FOLDERS {
            let found = objects.find(Some(tree), folder.as_bytes())?;
            let Some(found) = found.filter(|found| found.kind == Kind::Folder) else { continue };
            for file in objects.repository.find_tree(found.id)?.iter().take(MAX_REFERENCES) {
                pending.push((format!("{folder}/{}", fold(file.name_bytes())), false));
            }
        }
        let mut globs = HashSet::new();
        while let Some((path, is_pipeline)) = pending.pop() {
            let text = objects.text(objects.find(Some(tree), path.as_bytes())?)?.unwrap_or_default();
            let folder = fold(split(path.as_bytes()).0);
            for found in (if is_pipeline { &INCLUDE } else { &ACTION }).captures_iter(&text) {
                let starts = if is_pipeline { &["", &folder][..] } else { &[""] };
                let used = starts.iter().filter_map(|start| join(start, &found[1].to_lowercase()));
                // An action at the top would make every edit a change to CI.
                for used in used.filter(|used| !used.is_empty()) {
                    let glob = if is_pipeline { used.replace("**.", "**/*.") } else { format!("{used}/**") };
                    if globs.len() == MAX_REFERENCES || !globs.insert(glob) {
                        continue;
                    }
                    let files = if is_pipeline { &[""][..] } else { &["/action.yml", "/action.yaml"] };
                    pending.extend(files.iter().map(|file| (format!("{used}{file}"), is_pipeline)));
                }
            }
        }
        globs.retain(|glob| globset::Glob::new(glob).is_ok());
        Ok(Self(glob_set(globs)?))
    }

    pub fn has(&self, path: &[u8]) -> bool {
        self.0.is_match(fold(path))
    }
}
