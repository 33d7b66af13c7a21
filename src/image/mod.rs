//! What a guest is made of: the base system or an image, cached layers, and a folder for each agent.

mod apt;
pub mod base;
pub mod cache;
pub mod layers;
pub mod npm;
pub mod oci;
