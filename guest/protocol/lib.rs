//! What the host and the guest agree on: one multiplexed link, the messages on it, and where things are.
//!
//! The host trusts nothing that arrives here, so everything a peer can grow has a limit.

pub mod checkout;
pub mod control;
pub mod destination;
pub mod layout;
pub mod link;
pub mod message;
