//! Shares one credential inventory among a user's sessions, and keeps it a while after them, so
//! that the home is not scanned anew for each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::Interest;
use tokio::task::AbortHandle;

use super::Daemon;
use crate::credentials::Inventory;
use crate::policy::Policy;
use crate::system::descriptors;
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
        let (kernel, daemon) = (self.kernel.clone().ok(), Arc::downgrade(self));
        let inventory = Inventory::new(
            user.clone(),
            policy.clone(),
            Box::new(move |inventory, file, handle| {
                daemon.upgrade().inspect(|daemon| daemon.cover_in_supervisors(inventory, file));
                kernel.as_ref().map_or(Ok(()), |kernel| kernel.mark(file, handle))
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

    pub(super) fn drop_idle_inventories(&self) {
        let mut all = self.inventories.lock();
        all.iter_mut()
            .filter(|shared| !shared.is_idle())
            .for_each(|shared| shared.last_used = Instant::now());
        all.sort_by_key(|shared| shared.last_used.elapsed());
        let mut idle = 0;
        all.retain(|shared| {
            idle += usize::from(shared.is_idle());
            !shared.is_idle() || idle <= MOST_IDLE && shared.last_used.elapsed() < KEPT_FOR
        });
    }
}
