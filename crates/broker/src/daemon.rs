//! The broker's questions to the daemon.

use std::io::BufReader;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use taint_policy::Act;
use taint_services::Denial;
use taint_system::lines;
use taint_wire::audit::Use;
use taint_wire::broker::{Handover, Query};
use taint_wire::question::ANSWER_PAUSE;
use taint_wire::refusal::{Refusal, Target};

pub struct Daemon(Mutex<BufReader<UnixStream>>);

impl Daemon {
    pub fn new(link: BufReader<UnixStream>) -> Self {
        Self(Mutex::new(link))
    }

    pub fn ask<T: DeserializeOwned>(&self, query: &Query) -> Result<T> {
        tokio::task::block_in_place(|| {
            let link = &mut *self.0.lock();
            lines::send(link.get_ref(), query)?;
            let answer: Result<T, String> = lines::receive(link)?.context("the daemon has gone")?;
            answer.map_err(anyhow::Error::msg)
        })
    }

    pub fn grants(&self) -> Result<Vec<Act>> {
        self.ask(&Query::Grants)
    }

    pub fn refused(&self, caller: &Handover, denial: &Denial) {
        // The request is refused whether or not the daemon hears of it.
        let _ = self.ask::<()>(&Query::Refused(refusal(caller, denial)));
    }

    /// A write is about to go out.
    pub fn used(&self, caller: &Handover, act: &Act, length: usize) -> Result<()> {
        self.ask(&Query::Used(Use {
            program: caller.program.clone(),
            destination: act.to_string(),
            count: 1,
            bytes_sent: length as u64,
            bytes_received: 0,
        }))
    }

    /// Waits for the person's answer, if there is one to ask.
    pub fn permits(&self, caller: &Handover, denial: &Denial, is_bounded: bool) -> Result<bool> {
        loop {
            if let Some(is_permitted) =
                self.ask(&Query::Ask { refusal: refusal(caller, denial), is_bounded })?
            {
                return Ok(is_permitted);
            }
            tokio::task::block_in_place(|| std::thread::sleep(ANSWER_PAUSE));
        }
    }
}

fn refusal(caller: &Handover, denial: &Denial) -> Refusal {
    let target = Target::Service { what: denial.what.clone(), grant: denial.grant.clone() };
    Refusal { pid: caller.pid, program: caller.program.clone(), target }
}
