//! Puts the running sessions under the policy files as they are now.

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
        for running in self.registry.all_running().iter().filter(|running| !running.session.info.is_rehearsal)
        {
            if let Err(error) = self.reload_session(&running.session) {
                running.session.log(Entry::Daemon {
                    what: format!("the reload has failed for this session: {error:#}"),
                });
            }
        }
        self.log("reloaded the policy".into());
    }

    fn reload_session(&self, session: &Session) -> Result<()> {
        let (mut reader, mut inputs) = (Reader::new(&session.info.user), session.inputs());
        // A user's broken file must not keep the administrator's change from their sessions.
        let is_users = |kind| kind == LayerKind::User;
        let users = reader
            .layers(&inputs.workspace)
            .map(|layers| layers.into_iter().filter(|layer| is_users(layer.kind)));
        inputs.layers.retain(|layer| layer.kind != LayerKind::Administrator);
        inputs.layers.splice(..0, policy_files::administrators_layers()?);
        let mut with_users = inputs.clone();
        with_users.layers.retain(|layer| !is_users(layer.kind));
        let compiled = users.and_then(|users| {
            with_users.layers.extend(users);
            with_users.layers.sort_by_key(|layer| layer.kind);
            self.compile(&mut reader, &with_users)
        });
        let Compiled { policy, inputs, .. } = compiled.or_else(|_| self.compile(&mut reader, &inputs))?;
        session.change_policy(policy, inputs.layers)
    }

    /// A daemon on demand comes and goes with each command, which is no news.
    pub(super) fn log(&self, what: String) {
        if !self.on_demand {
            self.shared.audit.append(nix::unistd::geteuid().as_raw(), "", Entry::Daemon { what });
        }
    }
}
