//! yolo as its users meet it: the real programs, real VMs, real git and real agents.

mod agents;
mod applying;
mod attempts;
mod bad_input;
mod checks;
mod confinement;
mod credentials;
mod download;
mod endings;
mod follow_ups;
mod gateway;
mod kills;
mod limits;
mod looking;
mod machine;
mod network;
mod promises;
mod pull_requests;
mod random_edits;
mod repositories;
mod results;
mod support;
mod terminal;
mod tidying;
