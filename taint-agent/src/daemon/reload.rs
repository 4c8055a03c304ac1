//! Puts the running sessions under the administrator's files as they are now. A user's files are not read
//! again, since a session may have written them before its first label.

use anyhow::Result;
use taint_policy::{Inputs, LayerKind, Policy};
use taint_reader::{Reader, policy_files};
use taint_session::Session;
use taint_wire::audit::Entry;

use super::{Compiled, Daemon};

/// The administrator's files by themselves.
pub fn administrators_policy() -> Result<Policy> {
    Ok(Policy::compile(&Inputs { layers: policy_files::administrators_layers()?, ..Inputs::default() })?)
}

impl Daemon {
    pub(super) fn reload(&self) {
        let _one_at_a_time = self.reloading.lock();
        if let Err(error) = administrators_policy() {
            return self.log(format!(
                "the policy is broken, so new sessions are refused and running ones keep theirs: {error:#}"
            ));
        }
        let mut failures = 0;
        for session in self
            .registry
            .all_running()
            .iter()
            .map(|running| &running.session)
            .filter(|session| !session.info.is_rehearsal)
        {
            if let Err(error) = self.reload_session(session) {
                failures += 1;
                let closed = session
                    .revoke_all()
                    .map_or_else(|error| format!("{error:#}"), |()| "it has lost its grants".into());
                session.log(Entry::Daemon {
                    what: format!("the reload has failed for this session ({error:#}): {closed}"),
                });
            }
        }
        self.log(if failures == 0 {
            "reloaded the policy".into()
        } else {
            format!("the reload has failed for {failures} sessions")
        });
    }

    fn reload_session(&self, session: &Session) -> Result<()> {
        let (mut reader, mut inputs) = (Reader::new(&session.info.user), session.inputs());
        inputs.layers.retain(|layer| layer.kind != LayerKind::Administrator);
        inputs.layers.splice(..0, policy_files::administrators_layers()?);
        let Compiled { policy, inputs, .. } = self.compile(&mut reader, &inputs)?;
        session.change_policy(policy, inputs.layers)
    }

    /// A daemon on demand comes and goes with each command, which is no news.
    pub(super) fn log(&self, what: String) {
        if !self.on_demand {
            self.shared.audit.append(nix::unistd::geteuid().as_raw(), "", Entry::Daemon { what });
        }
    }
}
