//! Decodes the records in the programs' ring buffer.

use std::net::SocketAddr;

use bytemuck::try_pod_read_unaligned;
use taint_ebpf::event::{Flow, Header, Text, kind};
use taint_ebpf::table::Actor;

use super::tables::decode_endpoint;
use crate::enforce::refusal::{Refusal, Target};
use crate::system::process::{Process, split_at_nul};

pub struct Event {
    /// The session's cgroup id.
    pub session: u64,
    pub what: What,
}

pub enum What {
    /// `dropped` holds the two ends of a TCP connection that is left hanging.
    Refused {
        refusal: Refusal,
        dropped: Option<(SocketAddr, SocketAddr)>,
    },
    Tripped {
        program: String,
        service: SocketAddr,
    },
    Launched {
        process: Process,
        serial: u32,
        arguments: Vec<String>,
    },
}

pub fn program_name(actor: &Actor) -> String {
    split_at_nul(&actor.program).into_iter().next().unwrap_or_default()
}

pub fn decode(record: &[u8]) -> Option<Event> {
    let header: Header = try_pod_read_unaligned(record.get(..size_of::<Header>())?).ok()?;
    let (pid, program) = (header.actor.pid, program_name(&header.actor));
    let what = if header.kind == kind::LAUNCHED {
        let text: Text = try_pod_read_unaligned(record).ok()?;
        // A long command line is taken as unknown, which leaves its process a tool.
        let arguments = text.bytes.get(..text.length as usize).map(split_at_nul).unwrap_or_default();
        What::Launched { process: Process(pid), serial: header.detail, arguments }
    } else {
        let flow: Flow = try_pod_read_unaligned(record).ok()?;
        let (source, address) = (decode_endpoint(flow.source), decode_endpoint(flow.destination));
        let refused = |target, dropped| What::Refused {
            refusal: Refusal { pid, program: program.clone(), target },
            dropped,
        };
        match header.kind {
            kind::REFUSED => refused(Target::Address { address }, None),
            kind::DROPPED => refused(Target::Address { address }, Some((source, address))),
            kind::UNANSWERED => refused(Target::Listener { port: source.port() }, Some((source, address))),
            kind::TRIPPED => What::Tripped { program, service: address },
            _ => return None,
        }
    };
    Some(Event { session: header.actor.session, what })
}
