//! The guest's name server. It asks nobody, so a name can carry nothing out.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;

/// The upper half of the range for benchmarks, which no real host has.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const MAX_NAMES: usize = 65_000;
const TTL_SECONDS: u32 = 3600;

/// Each name that was asked for, in the order of the addresses that they got, and its place there.
#[derive(Default)]
pub struct Names(Mutex<(Vec<String>, HashMap<String, usize>)>);

impl Names {
    pub async fn serve(self: Arc<Self>, socket: UdpSocket) {
        let mut query = [0; 1500];
        loop {
            if let Ok((length, client)) = socket.recv_from(&mut query).await
                && let Some(reply) = self.answer(&query[..length])
            {
                let _ = socket.send_to(&reply, client).await;
            }
        }
    }

    pub fn name_at(&self, address: Ipv4Addr) -> Option<String> {
        let place = address.to_bits().checked_sub(FIRST_ADDRESS.to_bits())?;
        self.0.lock().ok()?.0.get(place as usize).cloned()
    }

    fn address_of(&self, name: String) -> Option<Ipv4Addr> {
        let (names, places) = &mut *self.0.lock().ok()?;
        if !places.contains_key(&name) && names.len() < MAX_NAMES {
            places.insert(name.clone(), names.len());
            names.push(name.clone());
        }
        Some(Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + *places.get(&name)? as u32))
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let question = query.questions.first()?.clone();
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        let name = question.qname.to_string().to_lowercase();
        // Test suites rely on the first never resolving.
        if matches!(name.rsplit('.').next(), Some("invalid" | "arpa")) {
            *reply.rcode_mut() = RCODE::NameError;
        } else if question.qtype == QTYPE::TYPE(TYPE::A) {
            let address =
                if name.ends_with(".localhost") { Some(Ipv4Addr::LOCALHOST) } else { self.address_of(name) };
            let record = |address: Ipv4Addr| {
                ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, RData::A(address.into()))
            };
            reply.answers.extend(address.map(record));
        }
        reply.questions.push(question);
        reply.build_bytes_vec_compressed().ok()
    }
}
