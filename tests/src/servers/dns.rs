//! The name server, which answers both on loopback and outside.

use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

use simple_dns::rdata::{RData, SRV};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use socket2::Type;

use crate::{Lab, MAIL, MODEL, RESOLVER, Recorder, STUB_RESOLVER, WEB, WEB_V6};

#[derive(Clone)]
pub struct Dns {
    /// The names that were asked for, one a line.
    pub queries: Recorder,
    zone: Arc<Mutex<HashMap<String, IpAddr>>>,
}

impl Dns {
    pub(crate) fn new() -> Self {
        let zone = [("model.lab.test", MODEL), ("mail.lab.test", MAIL), ("v6.lab.test", WEB_V6)];
        let zone = zone.into_iter().chain(super::model::HOSTS.map(|host| (host, MODEL)));
        let zone = zone.map(|(name, address)| (name.to_owned(), address)).collect();
        Self { queries: Recorder::default(), zone: Arc::new(Mutex::new(zone)) }
    }

    pub fn set(&self, name: &str, address: IpAddr) {
        self.zone.lock().unwrap().insert(name.to_owned(), address);
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let question = query.questions.first()?.clone();
        let name = question.qname.to_string().to_lowercase();
        self.queries.record(format!("{name}\n").as_bytes());
        let address =
            self.zone.lock().unwrap().get(&name).copied().or(name.ends_with(".lab.test").then_some(WEB));
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        let data = match (address, question.qtype) {
            (Some(IpAddr::V4(address)), QTYPE::TYPE(TYPE::A)) => Some(RData::A(address.into())),
            (Some(IpAddr::V6(address)), QTYPE::TYPE(TYPE::AAAA)) => Some(RData::AAAA(address.into())),
            (Some(_), QTYPE::TYPE(TYPE::SRV)) => Some(RData::SRV(SRV {
                priority: 0,
                weight: 0,
                port: 27017,
                target: Name::new_unchecked("shard.lab.test"),
            })),
            _ => None,
        };
        if address.is_none() {
            *reply.rcode_mut() = RCODE::NameError;
        }
        reply
            .answers
            .extend(data.map(|data| ResourceRecord::new(question.qname.clone(), CLASS::IN, 60, data)));
        reply.questions.push(question);
        reply.build_bytes_vec().ok()
    }
}

impl Lab {
    pub(crate) fn serve_dns(&self) {
        for address in [STUB_RESOLVER, RESOLVER] {
            let (socket, dns) = (self.bind((address, 53).into(), Type::DGRAM), self.dns.clone());
            let socket = UdpSocket::from(socket);
            thread::spawn(move || {
                let mut buffer = [0; 4096];
                // After a shutdown `recv_from` would panic, as there is no sender.
                while socket.peek(&mut buffer).is_ok_and(|count| count > 0) {
                    let (count, client) = socket.recv_from(&mut buffer).unwrap();
                    if let Some(reply) = dns.answer(&buffer[..count]) {
                        let _ = socket.send_to(&reply, client);
                    }
                }
            });
        }
    }
}
