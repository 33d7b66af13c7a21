//! yolo as its users meet it: the real programs, real VMs, real git and real agents.

mod agents;
mod bad_input;
mod download;
mod endings;
mod gateway;
mod machine;
mod promises;
mod random_edits;
mod repositories;
mod results;
mod support;
