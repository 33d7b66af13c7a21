//! What a guest is made of: the base system, and a layer for each agent.

mod apt;
pub mod base;
mod cache;
pub mod npm;
pub mod oci;
