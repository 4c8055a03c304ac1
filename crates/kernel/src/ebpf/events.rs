//! Decodes the records in the programs' ring buffer.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytemuck::try_pod_read_unaligned;
use taint_ebpf::door::Subject;
use taint_ebpf::event::{Flow, Header, REGISTERS_AT, Text, action, kind};
use taint_ebpf::table::Actor;
use taint_rules::Role;
use taint_system::mounts::Mount;
use taint_system::process::{Process, split_at_nul};
use taint_system::syscall::field;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::supervisor::Step;

use super::door_tree::user_device;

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
        started: u32,
        arguments: Vec<String>,
    },
    /// A tool is reaching the outside.
    Fetching {
        process: Process,
        arguments: Vec<String>,
    },
    /// A process, perhaps outside every session, whose arguments are an agent's or may be.
    AgentStarts {
        process: Process,
        arguments: Vec<String>,
    },
    Asked(Query),
}

/// A thread is waiting for a verdict.
pub struct Query {
    pub about: About,
    pub subject: Subject,
    pub generation: u32,
    pub process: Process,
    pub role: Role,
    pub program: String,
    pub place: Place,
}

pub enum About {
    OutsideSocket,
    CredentialName,
    GitSettings,
    Restore(Restore),
}

/// What a program is about to do on its way to replace a protected file.
pub enum Restore {
    LockIndex,
    Step(Step),
    /// With bytes in its own memory.
    Write {
        address: u64,
        length: usize,
    },
    /// Change the content by any call but `write`.
    OtherWrite,
}

impl Restore {
    fn of(text: &Text) -> Option<Self> {
        // Where `pt_regs` has a call's second and third arguments.
        let [second, third] = if cfg!(target_arch = "x86_64") { [13, 12] } else { [1, 2] }
            .map(|index| field(&text.bytes, REGISTERS_AT + 8 * index).map_or(0, u64::from_ne_bytes));
        Some(match text.header.kind {
            kind::LOCK => Self::LockIndex,
            kind::REMOVE => Self::Step(Step::Remove),
            kind::REMOVE_FOLDER => Self::Step(Step::RemoveFolder),
            kind::MAKE_FOLDER => Self::Step(Step::MakeFolder),
            kind::CREATE => Self::Step(Step::Create),
            kind::OPEN => Self::Step(Step::Open),
            kind::EMPTY => Self::Step(Step::Empty),
            kind::SET_MODE => Self::Step(Step::SetMode),
            kind::CONTENT if libc::c_long::from(text.header.detail) == libc::SYS_write => {
                Self::Write { address: second, length: third as usize }
            }
            kind::CONTENT => Self::OtherWrite,
            _ => return None,
        })
    }
}

/// A file by its path from its filesystem's root, or an abstract socket's name.
pub struct Place {
    /// None for an abstract name, and for a path so long that only its last name is known.
    device: Option<(u32, u32)>,
    path: PathBuf,
}

impl Place {
    fn of(text: &Text) -> Self {
        let name = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        let room = if text.header.kind >= kind::LOCK { REGISTERS_AT } else { text.bytes.len() };
        match (text.bytes[..room].get(..text.length as usize), text.device) {
            (Some(abstract_name), 0) => Self {
                device: None,
                path: name(&[b"@", abstract_name.get(1..).unwrap_or_default()].concat()),
            },
            (Some(names), device) => {
                let path = names
                    .rsplit(|&byte| byte == 0)
                    .map(name)
                    .fold(PathBuf::from("/"), |path, name| path.join(name));
                Self { device: Some(user_device(device)), path }
            }
            (None, _) => Self {
                device: None,
                path: Path::new("/…")
                    .join(name(text.bytes.split(|&byte| byte == 0).next().unwrap_or_default())),
            },
        }
    }

    /// The paths under which the daemon sees it, the shortest first.
    pub fn mounted(&self) -> Vec<PathBuf> {
        let mut names = self
            .device
            .map(|device| Mount::names(&Mount::own().unwrap_or_default(), device, &self.path))
            .unwrap_or_default();
        names.sort_by_key(|name| name.as_os_str().len());
        names
    }

    /// The same, or else whatever is known of it.
    pub fn names(&self) -> Vec<PathBuf> {
        Some(self.mounted()).filter(|names| !names.is_empty()).unwrap_or_else(|| vec![self.path.clone()])
    }
}

pub fn program_name(actor: &Actor) -> String {
    split_at_nul(&actor.program).into_iter().next().unwrap_or_default()
}

pub fn decode(record: &[u8]) -> Option<Event> {
    let header: Header = try_pod_read_unaligned(record.get(..size_of::<Header>())?).ok()?;
    let (pid, program) = (header.actor.pid, program_name(&header.actor));
    let refused = |target, dropped| What::Refused {
        refusal: Refusal { pid, program: program.clone(), target },
        dropped,
    };
    let ends = || {
        try_pod_read_unaligned::<Flow>(record).ok().map(|flow| {
            (std::net::SocketAddr::from(flow.source), std::net::SocketAddr::from(flow.destination))
        })
    };
    let text = || try_pod_read_unaligned::<Text>(record).ok();
    let first_arguments =
        || text().map(|text| split_at_nul(text.bytes.get(..text.length as usize).unwrap_or(&text.bytes)));
    let asked = |about| {
        let (text, role) = (text()?, Role::from_number(header.actor.role));
        let (subject, generation, place) = (text.about, text.generation, Place::of(&text));
        Some(What::Asked(Query {
            about,
            subject,
            generation,
            process: Process(pid),
            role,
            program: program.clone(),
            place,
        }))
    };
    let what = match header.kind {
        kind::REFUSED => refused(Target::Address { address: ends()?.1 }, None),
        kind::DROPPED => refused(Target::Address { address: ends()?.1 }, ends()),
        kind::UNANSWERED => refused(Target::Listener { port: ends()?.0.port() }, ends()),
        kind::WRITE => refused(Target::Write { path: Place::of(&text()?).names().swap_remove(0) }, None),
        kind::ACTION => refused(Target::Action { what: describe(header.detail).into() }, None),
        kind::TRIPPED => What::Tripped { program: program.clone(), service: ends()?.1 },
        kind::LAUNCHED => {
            let text = text()?;
            // A long command line is taken as unknown, which leaves its process a tool.
            let arguments = text.bytes.get(..text.length as usize).map(split_at_nul).unwrap_or_default();
            What::Launched { process: Process(pid), started: header.detail, arguments }
        }
        kind::FETCHING => What::Fetching { process: Process(pid), arguments: first_arguments()? },
        kind::AGENT_STARTS => What::AgentStarts { process: Process(pid), arguments: first_arguments()? },
        kind::SOCKET => asked(About::OutsideSocket)?,
        kind::NAME => asked(About::CredentialName)?,
        kind::SETTINGS => asked(About::GitSettings)?,
        _ => asked(About::Restore(Restore::of(&text()?)?))?,
    };
    Some(Event { session: header.actor.session, what })
}

fn describe(action: u32) -> &'static str {
    match action {
        action::LEAVE_CGROUP => "leave the session's cgroup",
        action::TRACE => "trace another process",
        action::SIGNAL => "signal a process outside the session",
        action::PRIVILEGE => "use privilege",
        action::TYPE_INTO_TERMINAL => "type into the terminal",
        action::USE_BPF => "use BPF",
        action::OPEN_DISK => "open a disk",
        action::NESTED_OVERLAY => "open a file through an overlay that a sandbox has mounted",
        action::UNFILTERED_SOCKET => "use a kind of socket that cannot be filtered",
        _ => "write to a socket or pipe that leads outside the session",
    }
}
