//! Shares one credential inventory among a user's sessions, and keeps it a while after them, so
//! that the home is not scanned anew for each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::Interest;
use tokio::task::AbortHandle;

use super::Daemon;
use crate::credentials::{Credential, Inventory};
use crate::policy::Policy;
use crate::session::Session;
use crate::system::descriptors;
use crate::system::file::FileId;
use crate::system::user::User;

const KEPT_FOR: Duration = Duration::from_secs(3600);
const MOST_IDLE: usize = 8;
/// Lets a burst of changes gather. Anything that needs the inventory exact catches up itself.
const CHANGE_PAUSE: Duration = Duration::from_millis(1);

pub struct Shared {
    inventory: Arc<Inventory>,
    /// Each session has a clone.
    users: Arc<()>,
    last_used: Instant,
    watcher: AbortHandle,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

impl Shared {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.users) == 1
    }
}

impl Daemon {
    /// The inventory for a session, which is in use for as long as the second value is kept.
    pub(super) fn inventory(
        self: &Arc<Self>,
        user: &User,
        policy: &Arc<Policy>,
    ) -> Result<(Arc<Inventory>, Arc<()>)> {
        let mut all = self.inventories.lock();
        if let Some(shared) = all.iter().find(|shared| {
            shared.inventory.user == *user
                && shared.inventory.policy.credentials().finds_the_same_as(policy.credentials())
        }) {
            if shared.is_idle() {
                shared.inventory.review();
            }
            return Ok((shared.inventory.clone(), shared.users.clone()));
        }
        let (kernel, daemon, uid) = (self.kernel.clone().ok(), Arc::downgrade(self), user.uid);
        let inventory = Inventory::new(
            user.clone(),
            policy.clone(),
            Box::new(move |file| {
                daemon.upgrade().inspect(|daemon| daemon.cover_in_supervisors(uid, file));
                kernel.as_ref().map_or(Ok(()), |kernel| kernel.mark(file))
            }),
        )?;
        let (signal, watched) =
            (descriptors::watch(inventory.change_signal()?, Interest::READABLE)?, inventory.clone());
        let watcher = self.runtime.spawn(async move {
            while let Ok(mut ready) = signal.readable().await {
                ready.clear_ready();
                let inventory = watched.clone();
                let _ = tokio::task::spawn_blocking(move || inventory.catch_up()).await;
                tokio::time::sleep(CHANGE_PAUSE).await;
            }
        });
        let users = Arc::new(());
        all.push(Shared {
            inventory: inventory.clone(),
            users: users.clone(),
            last_used: Instant::now(),
            watcher: watcher.abort_handle(),
        });
        Ok((inventory, users))
    }

    pub(super) fn inventories_of(&self, uid: u32) -> Vec<Arc<Inventory>> {
        self.inventories
            .lock()
            .iter()
            .map(|shared| shared.inventory.clone())
            .filter(|it| it.user.uid == uid)
            .collect()
    }

    /// A file that was marked for another workspace or user is a credential to every session.
    pub(super) fn credential(&self, session: &Session, file: FileId) -> Option<Arc<Credential>> {
        session
            .inventory
            .get(file)
            .or_else(|| self.inventories.lock().iter().find_map(|shared| shared.inventory.get(file)))
    }

    pub(super) fn drop_idle_inventories(&self) {
        let mut all = self.inventories.lock();
        all.iter_mut()
            .filter(|shared| !shared.is_idle())
            .for_each(|shared| shared.last_used = Instant::now());
        // While any session runs, their marks are still set, and an unknown marked file is refused.
        if all.iter().all(Shared::is_idle) {
            all.sort_by_key(|shared| shared.last_used.elapsed());
            all.truncate(MOST_IDLE);
            all.retain(|shared| shared.last_used.elapsed() < KEPT_FOR);
        }
    }
}
