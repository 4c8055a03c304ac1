//! Takes over the sessions of a daemon that was stopped, upgraded or killed.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::Daemon;
use crate::enforce::rules::Rules;
use crate::enforce::{Enforcer, Mechanism};
use crate::policy::State;
use crate::session::record::{Ledger, Origin, Source};

pub const UNSTORED_LABEL: &str = "a label that was enforced but not yet stored when the daemon stopped";

impl Daemon {
    pub(super) fn adopt(self: &Arc<Self>) -> Result<()> {
        for stored in self.services.store.sessions()? {
            if let Err(error) = stored.and_then(|(origin, ledger)| self.adopt_session(origin, ledger)) {
                tracing::error!("cannot adopt a session, which stays closed: {error:#}");
            }
        }
        let Ok(kernel) = &self.kernel else { return Ok(()) };
        for cgroup in kernel.parent.children() {
            let name = cgroup.name();
            if self.running(&name).is_none() && cgroup.is_populated() {
                tracing::error!("session {name} has no usable record, so it is restricted from now on");
                kernel
                    .session(&name)?
                    .apply(&Rules { state: State::Restricted, ..Rules::default() }, true)?;
            }
        }
        kernel.clear_remains();
        Ok(())
    }

    fn adopt_session(self: &Arc<Self>, origin: Origin, mut ledger: Ledger) -> Result<()> {
        let policy = self.policy(&origin.inputs)?;
        let held = match (origin.mechanisms.membership, &self.kernel) {
            (Mechanism::Seccomp, _) => None,
            (_, Ok(kernel)) => Some(kernel.session(&origin.id)?),
            (_, Err(problem)) => bail!("{problem}"),
        };
        // No hook could be answered meanwhile, so the calls that were running may have ended unseen.
        let mut missed: Vec<_> = std::mem::take(&mut ledger.pending).into_values().flatten().collect();
        let expected =
            ledger.labels().into_iter().chain(missed.iter().map(|source| source.label.clone())).collect();
        if held
            .as_ref()
            .is_some_and(|held| held.kernel.tables.lock().state(held.id) > policy.state(&expected))
        {
            missed.extend(
                policy
                    .labels()
                    .into_iter()
                    .map(|label| Source::new(label, "unknown-history", UNSTORED_LABEL)),
            );
        }
        // Before the rules are written, or the session would be open for a moment.
        let added = ledger.take_in(missed);
        let (running, inventory_use) = self.assemble(origin, ledger, policy, held)?;
        running.session.resume(added);
        self.catch_up(&running)?;
        running.supervised.iter().for_each(|supervised| supervised.set_live(true));
        self.watch_for_end(running, inventory_use)
    }
}
