//! A guest's only way out. Every connection that a program in it makes ends here.

mod http;
mod model;
mod net;
mod redact;
#[cfg(test)]
mod rig;

use std::cell::RefCell;

use hyper::StatusCode;
use yolo_protocol::destination::Destination;
use yolo_protocol::layout::GATEWAY_PORT;
use yolo_protocol::link::Stream;

pub use self::model::{
    ANTHROPIC, APIS, Account, Api, Budget, Cap, Credential, Fault, GOOGLE, Model, OPENAI, PLACEHOLDER_KEY,
    Price, Prices, Provider, Providers, Usage,
};
pub use self::net::{
    Access, Allowance, Allowances, Blueprint, Mode, Network, Pattern, Secret, SecretRule, Traffic,
};
use self::net::{Connection, Endpoint};

/// One VM's.
pub struct Gateway<'a> {
    pub network: &'a Network,
    /// Only an agent has one.
    pub model: Option<Model<'a>>,
    pub traffic: RefCell<Traffic>,
}

impl<'a> Gateway<'a> {
    pub fn new(network: &'a Network, model: Option<Model<'a>>) -> Self {
        Self { network, model, traffic: RefCell::default() }
    }

    /// Serves one connection to its end.
    pub async fn serve(&self, mut stream: Stream) {
        let Ok(Destination { host, port }) = Destination::read(&mut stream).await else { return };
        let Some(endpoint) = Endpoint::new(&host, port) else {
            let refuse = async |_| {
                http::whole(StatusCode::FORBIDDEN, "text/plain", "yolo: that is not a host's name\n".into())
            };
            return http::serve(stream, refuse).await;
        };
        if Endpoint::new("localhost", GATEWAY_PORT).as_ref() != Some(&endpoint) {
            Connection::new(self.network, &self.traffic, endpoint).serve(stream).await;
        } else if let Some(model) = &self.model {
            http::serve(stream, async |request| model.answer(request).await).await;
        }
    }
}
