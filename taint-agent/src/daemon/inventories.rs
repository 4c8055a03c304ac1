//! Shares one credential inventory among a user's sessions, and keeps it a moment after them, so that
//! a script's next session does not scan the home anew.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use taint_credentials::{Inventory, Protect};
use taint_kernel::kernel::Kernel;
use taint_policy::Policy;
use taint_system::descriptors;
use taint_system::process::Process;
use taint_system::user::User;
use tokio::io::Interest;
use tokio::task::JoinSet;

use super::{Registry, blocking};

/// Its inotify watches count against the user, whose editor needs them too.
const KEPT_FOR: Duration = Duration::from_secs(10);
/// Lets a burst of changes gather. Anything that needs the inventory exact catches up itself.
const CHANGE_PAUSE: Duration = Duration::from_millis(1);

pub struct Inventories {
    /// Each with when it was last in use.
    entries: Mutex<Vec<(Arc<Entry>, Instant)>>,
    registry: Arc<Registry>,
    kernel: Option<Arc<Kernel>>,
}

/// An inventory is in use for as long as a session keeps its entry.
pub struct Entry {
    user: User,
    policy: Arc<Policy>,
    /// With the tasks that keep it up to date. Only this user's sessions wait for the lock.
    inventory: Mutex<Option<(Arc<Inventory>, JoinSet<()>)>>,
    was_idle: AtomicBool,
}

impl Inventories {
    pub fn new(registry: Arc<Registry>, kernel: Option<Arc<Kernel>>) -> Self {
        Self { entries: Mutex::default(), registry, kernel }
    }

    pub fn acquire(&self, user: &User, policy: &Arc<Policy>) -> Result<(Arc<Inventory>, Arc<Entry>)> {
        let entry = self.entry(user, policy);
        let mut slot = entry.inventory.lock();
        let was_idle = entry.was_idle.swap(false, Ordering::SeqCst);
        let inventory = match &*slot {
            Some((inventory, _)) if was_idle => {
                inventory.review();
                inventory.clone()
            }
            Some((inventory, _)) => inventory.clone(),
            None => slot.insert(self.start(user, policy)?).0.clone(),
        };
        drop(slot);
        self.kernel.iter().for_each(|kernel| kernel.watch_names(inventory.suspects().names));
        Ok((inventory, entry))
    }

    fn entry(&self, user: &User, policy: &Arc<Policy>) -> Arc<Entry> {
        let mut entries = self.entries.lock();
        let fits = |entry: &Entry| {
            entry.user == *user && entry.policy.credentials().finds_the_same_as(policy.credentials())
        };
        if let Some((entry, _)) = entries.iter().find(|(entry, _)| fits(entry)) {
            entry.was_idle.fetch_or(Arc::strong_count(entry) == 1, Ordering::SeqCst);
            return entry.clone();
        }
        let entry = Entry {
            user: user.clone(),
            policy: policy.clone(),
            inventory: Mutex::default(),
            was_idle: false.into(),
        };
        entries.push_mut((Arc::new(entry), Instant::now())).0.clone()
    }

    fn start(&self, user: &User, policy: &Arc<Policy>) -> Result<(Arc<Inventory>, JoinSet<()>)> {
        let mounts =
            descriptors::watch(File::open(Process::own().path("mountinfo"))?.into(), Interest::PRIORITY)?;
        let inventory = Inventory::new(user.clone(), policy.clone(), self.protect())?;
        let (mut tasks, files) = (JoinSet::new(), inventory.change_signal()?);
        let watched = inventory.clone();
        tasks.spawn(async move {
            while let Ok(mut ready) = mounts.ready(Interest::PRIORITY).await {
                ready.clear_ready();
                react(&watched, |inventory| inventory.follow_layout(true)).await;
            }
        });
        let watched = inventory.clone();
        tasks.spawn(async move {
            loop {
                // It is polled only meanwhile, or each file that the user writes would wake the daemon.
                if let Ok(signal) = files
                    .try_clone()
                    .map_err(Into::into)
                    .and_then(|it| descriptors::watch(it, Interest::READABLE))
                {
                    let _ = signal.readable().await;
                }
                react(&watched, Inventory::catch_up).await;
            }
        });
        Ok((inventory, tasks))
    }

    fn protect(&self) -> Protect {
        let (registry, kernel) = (self.registry.clone(), self.kernel.clone());
        Box::new(move |inventory, file, handle, place| {
            let sharing = registry
                .all_running()
                .into_iter()
                .filter(|it| std::ptr::eq(&*it.session.inventory, inventory));
            sharing.flat_map(|running| running.supervisors()).for_each(|link| link.protect(file, place));
            let Some(kernel) = &kernel else { return Ok(()) };
            kernel.mark(file, handle)?;
            // The folder may be gone by now, and the file itself is protected all the same.
            let _ = place.map(|place| kernel.watch_place(place, inventory.user.uid));
            Ok(())
        })
    }

    pub fn drop_idle(&self) {
        self.entries.lock().retain_mut(|(entry, last_used)| {
            if Arc::strong_count(entry) > 1 {
                *last_used = Instant::now();
            }
            last_used.elapsed() < KEPT_FOR
        });
    }
}

async fn react(inventory: &Arc<Inventory>, reaction: fn(&Inventory)) {
    let inventory = inventory.clone();
    let _ = blocking(move || reaction(&inventory)).await;
    tokio::time::sleep(CHANGE_PAUSE).await;
}
