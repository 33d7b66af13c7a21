//! What a run tells whoever is watching it.

use std::fmt::Display;
use std::sync::{Arc, mpsc};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Output that may wait for a slow watcher before the guest is made to wait too.
const BACKLOG_BYTES: usize = 1 << 20;

pub enum Event {
    /// What yolo is waiting for now, if anything.
    Waiting(Option<String>),
    /// A fact about the run.
    Info(String),
    /// Something that the user might not expect, and what to do about it.
    Notice { message: String, hint: Option<String> },
    /// The guest's output, filtered.
    Output { text: String, _backlog: OwnedSemaphorePermit },
    /// How an attempt has ended.
    Settled(String),
}

/// An event, and the attempt that it is about if the run has several.
pub type Labelled = (Option<Arc<str>>, Event);

#[derive(Clone)]
pub struct Reporter {
    events: mpsc::Sender<Labelled>,
    backlog: Arc<Semaphore>,
    label: Option<Arc<str>>,
}

impl Reporter {
    pub fn new() -> (Self, mpsc::Receiver<Labelled>) {
        let (events, receiver) = mpsc::channel();
        (Self { events, backlog: Arc::new(Semaphore::new(BACKLOG_BYTES)), label: None }, receiver)
    }

    pub fn labelled(&self, label: Option<String>) -> Self {
        Self { label: label.map(Into::into), ..self.clone() }
    }

    /// One that nobody watches.
    pub fn muted() -> Self {
        Self::new().0
    }

    pub fn settled(&self, how: String) {
        self.send(Event::Settled(how));
    }

    pub fn waiting(&self, what: impl Display) {
        self.send(Event::Waiting(Some(what.to_string())));
    }

    pub fn done_waiting(&self) {
        self.send(Event::Waiting(None));
    }

    pub fn info(&self, message: impl Display) {
        self.send(Event::Info(message.to_string()));
    }

    pub fn notice(&self, message: impl Display, hint: Option<String>) {
        self.send(Event::Notice { message: message.to_string(), hint });
    }

    pub async fn output(&self, text: String) {
        let size = text.len().min(BACKLOG_BYTES) as u32;
        let _backlog = self.backlog.clone().acquire_many_owned(size).await.expect("it is never closed");
        self.send(Event::Output { text, _backlog });
    }

    /// Lets this much more output through at once, so that a stalled watcher cannot hold up a result.
    pub fn widen_backlog(&self, bytes: usize) {
        self.backlog.add_permits(bytes);
    }

    /// A run goes on without a watcher.
    fn send(&self, event: Event) {
        let _ = self.events.send((self.label.clone(), event));
    }
}
