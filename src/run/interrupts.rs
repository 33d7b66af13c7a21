//! The user's requests to stop.

use anyhow::Result;
use tokio::sync::watch;

use crate::error::Problem;

/// Counts them: one ends the command, and only insisting ends the saving of its work.
#[derive(Clone, Default)]
pub struct Interrupts(watch::Sender<u32>);

impl Interrupts {
    pub fn raise(&self) {
        self.0.send_modify(|count| *count += 1);
    }

    pub fn count(&self) -> u32 {
        *self.0.borrow()
    }

    pub async fn reach(&self, count: u32) {
        let _ = self.0.subscribe().wait_for(|&so_far| so_far >= count).await;
    }

    /// For steps before any work exists, which can simply be dropped.
    pub async fn cancel<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.reach(1) => Err(Problem::interrupted().into()),
            result = step => result,
        }
    }
}
