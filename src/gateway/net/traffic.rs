//! Where a VM went, and where it was not let.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Of each list. Real work meets a few dozen hosts.
const MAX_LISTED: usize = 500;

/// As `host:port`. A host is in both when only some of its requests were refused.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub reached: BTreeSet<String>,
    pub denied: BTreeSet<String>,
}

impl Traffic {
    pub fn note(&mut self, endpoint: String, was_reached: bool) {
        let list = if was_reached { &mut self.reached } else { &mut self.denied };
        if list.len() < MAX_LISTED {
            list.insert(endpoint);
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.reached.iter().for_each(|endpoint| self.note(endpoint.clone(), true));
        other.denied.iter().for_each(|endpoint| self.note(endpoint.clone(), false));
    }
}
