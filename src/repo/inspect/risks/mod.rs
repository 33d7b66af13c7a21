//! Whatever in the new commits would run or leak on the machine that checks them out.

mod ci;
mod files;
mod invisible;
mod layout;
mod secrets;
mod sources;

use std::collections::HashSet;

use anyhow::Result;
use bytesize::ByteSize;
use git2::Oid;

use super::flags::{Flag, FlagKind, Flags};
use super::lines::is_binary;
use super::objects::{Change, Entry, Kind, Objects};

const LARGE_BINARY_BYTES: u64 = 1 << 20;

/// `changes` are those from the base to the last tree.
pub fn find(objects: &Objects, base: Option<Oid>, last: Oid, changes: &[Change]) -> Result<Vec<Flag>> {
    let tree = objects.tree_of(last)?;
    let mut search = Search {
        objects,
        base: base.map(|base| objects.tree_of(base)).transpose()?,
        used_by_ci: ci::Used::find(objects, tree)?,
        judged: HashSet::new(),
        flags: Flags::default(),
    };
    // The last tree goes first, so whatever is found afterwards is only in an earlier commit.
    changes.iter().try_for_each(|change| search.judge(change, tree, None))?;

    let mut commits = objects.repository.revwalk()?;
    commits.push(last)?;
    base.iter().try_for_each(|&base| commits.hide(base))?;
    for commit in commits {
        search.judge_commit(commit?)?;
    }
    Ok(search.flags.into_list())
}

struct Search<'a> {
    objects: &'a Objects<'a>,
    base: Option<Oid>,
    used_by_ci: ci::Used,
    judged: HashSet<(Vec<u8>, Entry)>,
    flags: Flags,
}

impl Search<'_> {
    fn judge_commit(&mut self, id: Oid) -> Result<()> {
        let objects = self.objects;
        let commit = objects.repository.find_commit(id)?;
        let place = format!("commit {:.7}", id.to_string());
        let message = String::from_utf8_lossy(commit.message_raw_bytes());
        let header = String::from_utf8_lossy(commit.raw_header_bytes());
        if let Some((what, _)) = secrets::find(b"", "", &format!("{header}\n{message}")) {
            self.flags.raise(FlagKind::Secret, place.as_bytes(), &format!("{what} in the message"), None);
        }

        // What a merge takes from its other parents looks new here, but is the base's or is judged once.
        let parent = commit.parent_ids().next().map(|parent| objects.tree_of(parent)).transpose()?;
        for mut change in objects.changes(parent, commit.tree_id())? {
            if change.new.is_some() {
                let in_base = objects.find(self.base, change.old_path())?;
                change.old = in_base.filter(|entry| entry.kind != Kind::Folder);
                if objects.find(self.base, &change.path)? != change.new {
                    self.judge(&change, commit.tree_id(), Some(id))?;
                }
            }
        }
        Ok(())
    }

    fn judge(&mut self, change: &Change, tree: Oid, earlier: Option<Oid>) -> Result<()> {
        let (objects, path) = (self.objects, &change.path[..]);
        let Some(entry) = change.new else { return Ok(()) };
        if let Some(folder) = layout::repository_around(objects, tree, path)? {
            let detail = "git obeys its settings when run inside it";
            self.flags.raise(FlagKind::BareRepository, folder, detail, earlier);
        }
        let mut raise = |kind, detail: &str| self.flags.raise(kind, path, detail, earlier);
        if entry.kind == Kind::Link
            && let Some(detail) = layout::escape(objects, tree, path)?
        {
            raise(FlagKind::Symlink, detail);
        }
        if !self.judged.insert((path.to_vec(), entry)) {
            return Ok(());
        }

        if self.used_by_ci.has(path) {
            raise(FlagKind::Ci, "a workflow uses it");
        }
        if entry.kind == Kind::Submodule {
            let is_new = change.old.is_none_or(|old| old.kind != Kind::Submodule);
            raise(FlagKind::Submodule, if is_new { "added" } else { "points at another commit" });
        }
        if change.old.is_none() || change.renamed_from.is_some() {
            let name = String::from_utf8_lossy(path);
            if let Some((character, _)) = invisible::find("", &name) {
                raise(FlagKind::InvisibleCharacter, &format!("U+{:04X} in the name", u32::from(character)));
            }
        }

        let (old, new) = (objects.text(change.old)?.unwrap_or_default(), objects.text(change.new)?);
        // A file that is moved to where a tool reads it is all new to that tool.
        let is_in_place = change.old.is_some() && change.renamed_from.is_none();
        let is_link = matches!(entry.kind, Kind::Link | Kind::Submodule);
        let readable = new.as_deref().filter(|_| !is_link);
        for (kind, detail) in files::judge(path, is_in_place.then_some(&old), readable, is_link) {
            raise(kind, detail);
        }
        let size = ByteSize(objects.size(change.new)?);
        let Some(new) = new else {
            if !change.keeps_content() {
                raise(FlagKind::LargeBinary, &format!("{size}, not scanned: over the limit"));
            }
            return Ok(());
        };
        if let Some((kind, detail)) = sources::find(path, if is_in_place { &old } else { "" }, &new) {
            raise(kind, &detail);
        }
        let line = |offset: usize| memchr::memchr_iter(b'\n', &new.as_bytes()[..offset]).count() + 1;
        if let Some((what, offset)) = secrets::find(path, &old, &new) {
            raise(FlagKind::Secret, &format!("{what} on line {}", line(offset)));
        }
        let is_binary = is_binary(&new);
        if is_binary && size.0 > LARGE_BINARY_BYTES && !change.keeps_content() {
            raise(FlagKind::LargeBinary, &format!("binary, {size}"));
        }
        // Random bytes spell such characters by chance, but a lone NUL must not excuse source code.
        let is_noise = is_binary && new.matches(char::REPLACEMENT_CHARACTER).count() > new.len() / 200;
        if !is_noise && let Some((character, offset)) = invisible::find(&old, &new) {
            let detail = format!("U+{:04X} on line {}", u32::from(character), line(offset));
            raise(FlagKind::InvisibleCharacter, &detail);
        }
        Ok(())
    }
}

/// For text that is about to be published.
pub fn holds_secret(text: &str) -> bool {
    secrets::find(b"", "", text).is_some()
}
