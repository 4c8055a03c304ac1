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
use crate::enforce::orders::Orders;
use crate::enforce::placed::PlacedDoors;
use crate::policy::doors::{Change, Passage};
use crate::policy::{Role, State};
use crate::system::mounts::Mount;
use crate::system::process::Process;
use crate::system::user::User;

pub struct KernelDoors {
    held: Arc<KernelSession>,
    user: User,
    orders: Orders,
    /// What the tables were last written from, with the state and the granted sockets of that time.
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

    /// Goes by the mount's device, since `stat` gives another on a subvolume.
    fn note_file(&self, mounts: &[Mount], path: &Path, inode: u64, class: u32) -> Result<()> {
        let mount = path.canonicalize().ok().and_then(|path| Mount::holding(mounts, &path));
        mount.map_or(Ok(()), |mount| self.note_inode(mount.device, inode, class))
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
            if is_standard && kind.is_file() {
                self.note_file(&Mount::own()?, &entry.path(), file.ino(), class::STAYS_OPEN)?;
            } else if is_standard && (kind.is_fifo() || kind.is_socket()) {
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

    fn write(&self, placed: &PlacedDoors, state: State) -> Result<()> {
        let mounts = Mount::own()?;
        let tree = door_tree::compile(self.held.id, placed, &mounts);
        self.held.kernel.tables.lock().doors.add_steps(tree)?;
        let is_closed = |path| placed.judge(state, Role::Tool, path, None, Change::Write) != Passage::Open;
        let mut links = placed.hard_links.iter().filter(|(_, path)| is_closed(path));
        links.try_for_each(|(&(_, inode), path)| self.note_file(&mounts, path, inode, class::HARD_LINK))
    }
}

/// It must come before the session's other kernel enforcer, whose flags put these tables to use.
impl Enforcer for KernelDoors {
    fn apply(&self, rules: &Rules, _narrowed: bool) -> Result<()> {
        let wanted =
            Rules { state: rules.state, open_sockets: rules.open_sockets.clone(), ..Rules::default() };
        let mut placed = self.placed.lock();
        if rules.state == State::Clean {
            *placed = None;
        } else if placed.as_ref().is_none_or(|(written, _)| *written != wanted) {
            if placed.is_some() {
                // So that no link can be made behind the search.
                self.held.kernel.tables.lock().apply(self.held.id, rules)?;
            }
            // The tree holds both states, since the kernel can move a session from one to the other.
            let both = Rules { state: State::Restricted, ..wanted.clone() };
            let doors =
                self.user.with_rights(|| PlacedDoors::new(&Orders { rules: both, ..self.orders.clone() }));
            self.write(&doors, rules.state)?;
            *placed = Some((wanted, Arc::new(doors)));
        }
        Ok(())
    }
}
