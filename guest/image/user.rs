//! The user who runs the command, in an image that may have users of its own or none.

use std::os::unix::fs::chown;
use std::path::Path;

use anyhow::Result;
use yolo_protocol::layout::{HOME, UID, USER};

use super::files::{lines_of, make_folder, put, rewrite, set_mode};

const SUDOERS: &str = "/etc/sudoers";

pub fn add() -> Result<()> {
    let user = format!("{USER}:x:{UID}:{UID}::{HOME}:/bin/bash");
    enter("/etc/passwd", 0o644, "root:x:0:0:root:/root:/bin/sh", &user)?;
    enter("/etc/group", 0o644, "root:x:0:", &format!("{USER}:x:{UID}:"))?;
    // Without an entry, PAM keeps the user from sudo.
    enter("/etc/shadow", 0o600, "root:*:1::::::", &format!("{USER}:*:1::::::"))?;
    make_folder(HOME.as_ref())?;
    chown(HOME, Some(UID), Some(UID))?;
    set_mode(HOME, 0o755)?;
    allow_sudo()
}

fn enter(path: &str, mode: u32, root: &str, user: &str) -> Result<()> {
    rewrite(path, mode, with_entries(&lines_of(path), root, user))
}

/// The first entry with an id names it, so a user that the image has under the same id stays as an alias.
fn with_entries(table: &str, root: &str, user: &str) -> String {
    let is_for = |line: &str, name| line.split(':').next() == Some(name);
    let root = table.lines().find(|line| is_for(line, "root")).unwrap_or(root);
    let others = table.lines().filter(|line| !is_for(line, "root") && !is_for(line, USER));
    [root, user].into_iter().chain(others).flat_map(|line| [line, "\n"]).collect()
}

/// For the image's own sudo, or one that is installed later.
fn allow_sudo() -> Result<()> {
    let own = lines_of(SUDOERS);
    let mut rules = format!("{USER} ALL=(ALL:ALL) NOPASSWD: ALL\nDefaults !fqdn\n");
    if own.contains("requiretty") {
        rules += "Defaults !requiretty\n";
    }
    put("/etc/sudoers.d/yolo", 0o440, rules)?;
    let includes = own
        .lines()
        .any(|line| line.get(1..).is_some_and(|rest| rest.starts_with("includedir /etc/sudoers.d")));
    // A package manager would ask what to do about a file that it did not put there.
    if Path::new(SUDOERS).exists() && !includes {
        rewrite(SUDOERS, 0o440, own + "#includedir /etc/sudoers.d\n")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_comes_before_any_other_with_its_id_and_replaces_any_with_its_name() {
        let entered = |table| with_entries(table, "root:new", "agent:new");
        assert_eq!(entered(""), "root:new\nagent:new\n");
        assert_eq!(entered("node:x:1000\nagent:x:7\nroot:old\n"), "root:old\nagent:new\nnode:x:1000\n");
    }
}
