//! Stands in for every name server. No query is forwarded: a permitted name is looked up afresh,
//! so not even its spelling or type can carry anything.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use taint_rules::Role;
use taint_session::Ways;
use taint_system::file::random_number;
use taint_system::hosts_file;
use taint_wire::broker::FRONT_ADDRESS;
use taint_wire::refusal::Target;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use crate::{Caller, Identify, normalise, resolve};

const SECONDS_TO_LIVE: u32 = 5;
/// With these a reply stays within 512 bytes, so no client turns to TCP.
const MOST_ANSWERS: usize = 8;
const MOST_AT_ONCE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(2);
/// The services whose SRV records are looked up. A label of the client's choosing could carry data.
const SERVICES: [&str; 12] = [
    "_mongodb",
    "_ldap",
    "_kerberos",
    "_http",
    "_https",
    "_grpc",
    "_postgresql",
    "_mysql",
    "_mysqlx",
    "_redis",
    "_etcd-client",
    "_etcd-client-ssl",
];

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

/// In audit mode the query goes on as it is, and the answer shows which name an address stands for.
fn overhear(caller: &Caller, query: &[u8]) -> Option<Vec<u8>> {
    // A resolver may ask again at the address that its socket has been redirected to.
    let server =
        if caller.wanted.port() == 53 { caller.wanted.ip() } else { *hosts_file::name_servers().first()? };
    let reply = exchange(server, query).ok()?;
    if !hosts_file::name_servers().contains(&server) {
        caller.refuse(Target::Address { address: caller.wanted });
    } else if let Ok(packet) = Packet::parse(&reply)
        && let Some(question) = packet.questions.first()
    {
        let addresses = packet.answers.iter().filter_map(|record| match &record.rdata {
            RData::A(it) => Some(IpAddr::V4(it.address.into())),
            RData::AAAA(it) => Some(IpAddr::V6(it.address.into())),
            _ => None,
        });
        caller.session.saw_lookup(
            caller.refusal(Target::Host { name: normalise(&question.qname.to_string()), port: None }),
            &addresses.collect::<Vec<_>>(),
        );
    }
    Some(reply)
}

fn answer(caller: &Caller, query: &[u8]) -> Option<Vec<u8>> {
    if caller.session.policy().audit_only() {
        return overhear(caller, query);
    }
    let Some((id, question)) =
        Packet::parse(query).ok().and_then(|query| Some((query.id(), query.questions.into_iter().next()?)))
    else {
        caller.refuse(Target::Address { address: caller.wanted });
        return None;
    };
    let name = normalise(&question.qname.to_string());
    let records = if is_front(caller, &name) {
        Some(vec![RData::A(FRONT_ADDRESS.into())])
    } else {
        look_up(caller, &name, question.qtype)
    };

    let mut reply = Packet::new_reply(id);
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    if records.is_none() {
        *reply.rcode_mut() = RCODE::NameError;
    }
    reply.answers = records
        .into_iter()
        .flatten()
        .filter(|data| question.qtype == data.type_code().into())
        .take(MOST_ANSWERS)
        .map(|data| ResourceRecord::new(question.qname.clone(), CLASS::IN, SECONDS_TO_LIVE, data))
        .collect();
    reply.questions.push(question);
    reply.build_bytes_vec_compressed().ok()
}

fn is_front(caller: &Caller, name: &str) -> bool {
    let Ways { fronts, proxies } = caller.session.ways(caller.role);
    let mut hosts =
        fronts.iter().map(|(front, _)| front).chain(proxies.iter().map(|(proxy, _)| &proxy.front));
    // A grant may be for another port of the same host, such as ssh's.
    hosts.any(|front| front.host == name) && !caller.session.may_reach(caller.role, name, None)
}

/// None for a name that does not exist, or is not permitted.
fn look_up(caller: &Caller, name: &str, kind: QTYPE) -> Option<Vec<RData<'static>>> {
    let service = SERVICES.iter().find_map(|service| name.strip_prefix(service)?.strip_prefix("._tcp."));
    let host = service.filter(|_| kind == TYPE::SRV.into()).unwrap_or(name);
    let is_guess = hosts_file::is_search_guess(host) && !caller.session.may_reach(caller.role, host, None);
    let may_ask =
        !is_guess && caller.role == Role::Tool && [TYPE::A, TYPE::AAAA].map(QTYPE::from).contains(&kind);
    if may_ask
        && !caller.session.may_reach(caller.role, name, None)
        && let Some(alias) =
            caller.session.alias_for(caller.refusal(Target::Host { name: name.into(), port: None }))
    {
        return Some(vec![RData::A(alias.into())]);
    }
    if is_guess || !caller.admits(host, None) {
        return None;
    }
    // A `mongodb+srv` address has its options in a TXT record.
    if [TYPE::SRV, TYPE::TXT].map(QTYPE::from).contains(&kind) {
        return hosts_file::name_servers().into_iter().find_map(|server| ask(server, name, kind).ok());
    }
    let record = |address| match address {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    };
    Some(resolve(&caller.session, caller.role, name).ok()?.into_iter().map(record).collect())
}

fn ask(server: IpAddr, name: &str, kind: QTYPE) -> anyhow::Result<Vec<RData<'static>>> {
    let mut query = Packet::new_query(random_number() as u16);
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new(name)?, kind, CLASS::IN.into(), false));
    let reply = exchange(server, &query.build_bytes_vec()?)?;
    let reply = Packet::parse(&reply)?;
    anyhow::ensure!(reply.id() == query.id(), "an answer to another question");
    Ok(reply.answers.into_iter().map(|record| record.rdata.into_owned()).collect())
}

fn exchange(server: IpAddr, query: &[u8]) -> std::io::Result<Vec<u8>> {
    let socket = std::net::UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect((server, 53))?;
    socket.send(query)?;
    let mut reply = vec![0; 4096];
    let length = socket.recv(&mut reply)?;
    reply.truncate(length);
    Ok(reply)
}
