//! Stands in for every name server. No query is forwarded: a permitted name is looked up afresh,
//! so not even its spelling or type can carry anything.

use std::net::IpAddr;
use std::sync::Arc;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use taint_system::hosts_file;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use crate::{Caller, Identify, normalise, resolve};

const SECONDS_TO_LIVE: u32 = 5;
/// With these a reply stays within 512 bytes, so no client turns to TCP.
const MOST_ANSWERS: usize = 8;
const MOST_AT_ONCE: usize = 64;

pub async fn serve(socket: UdpSocket, identify: Identify) {
    let (socket, room) = (Arc::new(socket), Arc::new(Semaphore::new(MOST_AT_ONCE)));
    let mut buffer = [0; 1500];
    while let Ok(permit) = room.clone().acquire_owned().await {
        let Ok((length, source)) = socket.recv_from(&mut buffer).await else { continue };
        let (query, socket, identify) = (buffer[..length].to_vec(), socket.clone(), identify.clone());
        tokio::spawn(async move {
            let reply =
                tokio::task::spawn_blocking(move || answer(&identify(source, libc::IPPROTO_UDP)?, &query))
                    .await;
            if let Ok(Some(reply)) = reply {
                let _ = socket.send_to(&reply, source).await;
            }
            drop(permit);
        });
    }
}

fn answer(caller: &Caller, query: &[u8]) -> Option<Vec<u8>> {
    let Some((id, question)) =
        Packet::parse(query).ok().and_then(|query| Some((query.id(), query.questions.into_iter().next()?)))
    else {
        caller.refuse(taint_wire::refusal::Target::Address { address: caller.wanted });
        return None;
    };
    let name = normalise(&question.qname.to_string());
    let is_guess = hosts_file::is_search_guess(&name) && !caller.session.may_reach(caller.role, &name, None);
    let addresses = (!is_guess && caller.admits(&name, None))
        .then(|| resolve(&caller.session, caller.role, &name).ok())
        .flatten();

    let mut reply = Packet::new_reply(id);
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    if addresses.is_none() {
        *reply.rcode_mut() = RCODE::NameError;
    }
    let records = addresses.into_iter().flatten().filter_map(|address| match (address, question.qtype) {
        (IpAddr::V4(address), QTYPE::TYPE(TYPE::A)) => Some(RData::A(address.into())),
        (IpAddr::V6(address), QTYPE::TYPE(TYPE::AAAA)) => Some(RData::AAAA(address.into())),
        _ => None,
    });
    reply.answers = records
        .take(MOST_ANSWERS)
        .map(|data| ResourceRecord::new(question.qname.clone(), CLASS::IN, SECONDS_TO_LIVE, data))
        .collect();
    reply.questions.push(question);
    reply.build_bytes_vec_compressed().ok()
}
