//! The doors of one session, where the security programs hold them.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rustix::fs::{major, minor};
use taint_ebpf::door::{Subject, class};

use super::Enforcer;
use super::ebpf::door_tree::{self, kernel_device};
use super::kernel::KernelSession;
use super::rules::Rules;
use super::seccomp::orders::Orders;
use super::seccomp::{Mount, PlacedDoors};
use crate::policy::State;
use crate::system::process::Process;
use crate::system::user::User;

pub struct KernelDoors {
    held: Arc<KernelSession>,
    user: User,
    orders: Orders,
    /// What the tables were last written from, with the sockets that were granted then.
    placed: Mutex<Option<(Rules, Arc<PlacedDoors>)>>,
}

impl KernelDoors {
    /// The rules in `orders` are not used.
    pub fn new<'a>(
        held: Arc<KernelSession>,
        user: User,
        orders: Orders,
        credential_names: impl Iterator<Item = &'a str>,
    ) -> Result<Self> {
        held.kernel.tables.lock().doors.add_names(credential_names)?;
        let doors = Self { held, user, orders, placed: Mutex::default() };
        doors.note(&doors.orders.control_socket.metadata()?, class::STAYS_OPEN)?;
        Ok(doors)
    }

    fn note(&self, file: &Metadata, class: u32) -> Result<()> {
        self.note_inode((major(file.dev()), minor(file.dev())), file.ino(), class)
    }

    fn note_inode(&self, device: (u32, u32), inode: u64, kind: u32) -> Result<()> {
        let subject = Subject { session: self.held.id, inode, stamp: 0, device: kernel_device(device), kind };
        self.held.kernel.tables.lock().doors.add_inode(subject)
    }

    /// Records what a process that joins the session has open. Its standard streams stay open.
    /// With `is_fresh`, any other pipe can only lead outside.
    pub fn note_descriptors(&self, process: Process, is_fresh: bool) -> Result<()> {
        for entry in fs::read_dir(process.path("fd")).into_iter().flatten().flatten() {
            let Ok(file) = entry.path().metadata() else { continue };
            let (is_standard, kind) =
                (matches!(entry.file_name().to_str(), Some("0" | "1" | "2")), file.file_type());
            if is_standard && (kind.is_fifo() || kind.is_socket()) {
                self.note(&file, class::STAYS_OPEN)?;
            } else if is_fresh && kind.is_fifo() {
                self.note(&file, class::INHERITED_PIPE)?;
            }
        }
        Ok(())
    }

    /// None while the session is clean.
    pub fn placed(&self) -> Option<Arc<PlacedDoors>> {
        self.placed.lock().as_ref().map(|(_, placed)| placed.clone())
    }

    fn write(&self, placed: &PlacedDoors) -> Result<()> {
        let mounts = Mount::own()?;
        let tree = door_tree::compile(self.held.id, placed, &mounts);
        self.held.kernel.tables.lock().doors.add_steps(tree)?;
        // `stat` gives another device on a subvolume.
        let device = |path: &Path| Some(Mount::holding(&mounts, &path.canonicalize().ok()?)?.device);
        let links = placed.hard_links.iter().filter_map(|(&(_, inode), path)| Some((device(path)?, inode)));
        links.into_iter().try_for_each(|(device, inode)| self.note_inode(device, inode, class::HARD_LINK))
    }
}

/// It must come before the session's other kernel enforcer, whose flags put these tables to use.
impl Enforcer for KernelDoors {
    fn apply(&self, rules: &Rules, _narrowed: bool) -> Result<()> {
        // The tree holds both states, since the kernel can move a session from one to the other.
        let wanted =
            Rules { state: State::Restricted, open_sockets: rules.open_sockets.clone(), ..Rules::default() };
        let mut placed = self.placed.lock();
        if rules.state == State::Clean {
            *placed = None;
        } else if placed.as_ref().is_none_or(|(written, _)| *written != wanted) {
            let doors = self
                .user
                .with_rights(|| PlacedDoors::new(&Orders { rules: wanted.clone(), ..self.orders.clone() }));
            self.write(&doors)?;
            *placed = Some((wanted, Arc::new(doors)));
        }
        Ok(())
    }
}
