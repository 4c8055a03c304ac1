//! Writes one session's doors into the maps of the security programs, for the `ebpf` backend.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rustix::fs::{major, minor};
use taint_ebpf::door::{Subject, class};
use taint_enforce::Enforcer;
use taint_enforce::resolved_doors::ResolvedDoors;
use taint_policy::doors::{Change, DoorVerdict};
use taint_rules::{Role, State};
use taint_system::mounts::Mount;
use taint_system::process::Process;
use taint_system::user::User;
use taint_wire::rules::{Enforcement, Rules};

use crate::ebpf::door_tree::{self, kernel_device};
use crate::kernel::KernelSession;

pub struct SecurityEnforcer {
    kernel_session: Arc<KernelSession>,
    user: User,
    enforcement: Enforcement,
    /// What the tables were last written from, with the state and the granted sockets of that time.
    resolved: Mutex<Option<(Rules, Arc<ResolvedDoors>)>>,
}

impl SecurityEnforcer {
    /// The rules in `enforcement` are not used.
    pub fn new<'a>(
        kernel_session: Arc<KernelSession>,
        user: User,
        enforcement: Enforcement,
        credential_names: impl Iterator<Item = &'a str>,
    ) -> Result<Self> {
        kernel_session.kernel.tables.lock().doors.add_names(credential_names)?;
        let doors = Self { kernel_session, user, enforcement, resolved: Mutex::default() };
        doors.note(&doors.enforcement.control_socket.metadata()?, class::STAYS_OPEN)?;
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
        let subject =
            Subject { session: self.kernel_session.id, inode, stamp: 0, device: kernel_device(device), kind };
        self.kernel_session.kernel.tables.lock().doors.add_inode(subject)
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
    pub fn resolved(&self) -> Option<Arc<ResolvedDoors>> {
        self.resolved.lock().as_ref().map(|(_, resolved)| resolved.clone())
    }

    fn write(&self, resolved: &ResolvedDoors, state: State) -> Result<()> {
        let mounts = Mount::own()?;
        let tree = door_tree::compile(self.kernel_session.id, resolved, &mounts);
        self.kernel_session.kernel.tables.lock().doors.set_steps(self.kernel_session.id, tree)?;
        let is_closed =
            |path| resolved.judge(state, Role::Tool, path, None, Change::Write) != DoorVerdict::Open;
        let mut links = resolved.hard_links.iter().filter(|(_, path)| is_closed(path));
        links.try_for_each(|(&(_, inode), path)| self.note_file(&mounts, path, inode, class::HARD_LINK))
    }
}

/// It must come before the session's other kernel enforcer, whose flags put these tables to use.
impl Enforcer for SecurityEnforcer {
    fn apply(&self, rules: &Rules, _narrowed: bool) -> Result<()> {
        let wanted = rules.for_doors();
        let mut resolved = self.resolved.lock();
        if rules.state == State::Clean {
            *resolved = None;
        } else if resolved.as_ref().is_none_or(|(written, _)| *written != wanted) {
            if resolved.is_some() {
                // So that no link can be made behind the search.
                self.kernel_session.kernel.tables.lock().apply(self.kernel_session.id, rules)?;
            }
            // The tree holds both states, since the kernel can move a session from one to the other.
            let both = Rules { state: State::Restricted, ..wanted.clone() };
            let doors = self
                .user
                .with_rights(|| ResolvedDoors::new(&Enforcement { rules: both, ..self.enforcement.clone() }));
            self.write(&doors, rules.state)?;
            *resolved = Some((wanted, Arc::new(doors)));
        }
        Ok(())
    }
}
