//! The relay: a DNS resolver and a TCP gateway on loopback, through which a restricted session reaches the
//! host names that it may, and no others. The backends redirect the session's traffic to it.

mod connection;
mod http;
#[cfg(test)]
mod properties;
mod proxy;
mod resolver;
mod tls;
mod valve;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::sync::Arc;

use anyhow::{Context, Result};
use taint_rules::Role;
use taint_session::{Session, Standing};
use taint_wire::audit::Use;
use taint_wire::refusal::{Refusal, Target};
use taint_wire::rules::Relay;
use tokio::task::spawn_blocking;

/// Who is at the other end of a redirected socket.
#[derive(Clone)]
pub struct Caller {
    pub session: Arc<Session>,
    pub role: Role,
    pub pid: u32,
    pub program: String,
    /// Where it meant to go.
    pub wanted: SocketAddr,
}

/// Finds the caller by its source address and IP protocol. Anyone else gets no answer.
pub type Identify = Arc<dyn Fn(SocketAddr, i32) -> Option<Caller> + Send + Sync>;

pub struct Sockets {
    pub resolver: UdpSocket,
    pub gateway: TcpListener,
}

impl Sockets {
    pub fn bind() -> Result<Self> {
        let anywhere = (Ipv4Addr::LOCALHOST, 0);
        let bind = || {
            std::io::Result::Ok(Self {
                resolver: UdpSocket::bind(anywhere)?,
                gateway: TcpListener::bind(anywhere)?,
            })
        };
        bind().context("cannot listen on loopback")
    }

    pub fn addresses(&self) -> Result<Relay> {
        Ok(Relay { resolver: self.resolver.local_addr()?, gateway: self.gateway.local_addr()? })
    }

    pub fn serve(self, identify: Identify) -> Result<()> {
        self.resolver.set_nonblocking(true)?;
        self.gateway.set_nonblocking(true)?;
        tokio::spawn(resolver::serve(self.resolver.try_into()?, identify.clone()));
        tokio::spawn(connection::serve(self.gateway.try_into()?, identify));
        Ok(())
    }
}

/// Looks a permitted name up as the machine does, and opens the way to what `role` may follow.
pub fn resolve(session: &Session, role: Role, name: &str) -> Result<Vec<IpAddr>> {
    let found = (name, 0).to_socket_addrs()?.map(|address| address.ip().to_canonical()).collect();
    session.learn_addresses(role, name, found)
}

impl Caller {
    fn still_reaches(&self, host: &str) -> bool {
        self.session.may_reach(self.role, host, Some(self.wanted.port()))
    }

    /// Runs work that takes the session's lock away from the threads that move bytes.
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> T + Send + 'static) -> Result<T> {
        let caller = self.clone();
        Ok(spawn_blocking(move || work(&caller)).await?)
    }

    /// The agent's own traffic is left out.
    async fn record(&self, used: Use) -> Result<()> {
        if self.role != Role::Tool {
            return Ok(());
        }
        self.blocking(move |caller| caller.session.used(Use { program: caller.program.clone(), ..used }))
            .await
    }

    fn refusal(&self, target: Target) -> Refusal {
        Refusal { pid: self.pid, program: self.program.clone(), target }
    }

    fn refuse(&self, target: Target) {
        self.session.refused(self.refusal(target));
    }

    /// Waits for the person's answer about a name that is not granted, if there is anyone to ask.
    async fn await_answer(&self, name: &str, port: u16) -> Result<()> {
        let refusal = self.refusal(Target::Host { name: name.into(), port: Some(port) });
        let mut changes = self.session.question_changes();
        loop {
            let (name, refusal) = (name.to_owned(), refusal.clone());
            let is_waiting = move |caller: &Self| {
                !caller.session.may_reach(caller.role, &name, Some(port))
                    && caller.session.consult(&refusal, false) == Standing::Waiting
            };
            if self.role != Role::Tool || !self.blocking(is_waiting).await? {
                return Ok(());
            }
            changes.changed().await?;
        }
    }

    /// Whether the caller may reach a name that it has sent. If not, that is recorded.
    fn admits(&self, name: &str, port: Option<u16>) -> bool {
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        let admitted = is_name && self.session.may_reach(self.role, name, port);
        if !admitted {
            self.refuse(Target::Host { name: name.into(), port });
        }
        admitted
    }
}

fn normalise(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}
