//! The code that reads what a guest or a server sends, without the rest of yolo.

#[path = "../src/gateway/net/address.rs"]
pub mod address;
#[path = "../guest/protocol/control.rs"]
pub mod control;
#[path = "../guest/protocol/destination.rs"]
pub mod destination;
#[path = "../src/gateway/net/endpoint.rs"]
pub mod endpoint;
#[path = "../guest/protocol/link.rs"]
pub mod link;
#[path = "../guest/protocol/message.rs"]
pub mod message;
#[path = "../src/gateway/net/policy.rs"]
pub mod policy;
#[path = "../src/gateway/net/posts.rs"]
pub mod posts;
#[path = "../src/gateway/model/request.rs"]
pub mod request;
#[path = "../src/text.rs"]
pub mod text;
#[path = "../src/gateway/model/usage.rs"]
pub mod usage;
