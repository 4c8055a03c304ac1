//! The daemon's side: marks files, passes the keeper's questions on, and replaces a keeper that dies.
#![expect(unsafe_code, reason = "takes over a running keeper's fanotify descriptor")]

use std::collections::{BTreeSet, HashSet};
use std::io::BufReader;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use nix::fcntl::AT_FDCWD;
use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};
use nix::unistd::{Uid, setfsuid};
use parking_lot::Mutex;
use rustix::process::{PidfdGetfdFlags, Signal, pidfd_getfd, pidfd_send_signal};
use taint_system::file::{FileId, Handle};
use taint_system::lines;
use taint_system::process::{Process, own_command};
use taint_wire::supervisor::Suspects;

use super::{Greeting, OpenQuery, ToKeeper};

/// Takes a question, and must call the given function with the answer. It may do so on any thread.
pub type Judge = Arc<dyn Fn(OpenQuery, Box<dyn FnOnce(bool) + Send>) + Send + Sync>;

pub struct KeeperLink {
    group: Fanotify,
    socket: PathBuf,
    parent_name: String,
    keeper: Mutex<Keeper>,
    /// By this daemon. The group may have an earlier one's marks too.
    marked: Mutex<HashSet<FileId>>,
    stopped: AtomicBool,
    outbox: Arc<Mutex<Outbox>>,
}

/// The way to the current keeper, and all that its successor will have to be told.
#[derive(Default)]
struct Outbox {
    stream: Option<UnixStream>,
    names: BTreeSet<String>,
    paths: BTreeSet<String>,
}

impl Outbox {
    /// A keeper that has gone is replaced by the thread that reads from it.
    fn send(&self, message: &ToKeeper) {
        self.stream.iter().for_each(|stream| _ = lines::send(stream, message));
    }

    fn connect(&mut self, connection: &Connection) {
        self.stream = connection.get_ref().try_clone().ok();
        let (names, paths) = (self.names.iter().cloned().collect(), self.paths.iter().cloned().collect());
        self.send(&ToKeeper::Watch(Suspects { names, paths }));
    }
}

struct Keeper {
    pid: u32,
    handle: OwnedFd,
}

type Connection = BufReader<UnixStream>;

impl KeeperLink {
    /// Takes over the keeper that listens in `runtime`, with its marks, or else starts one.
    pub fn start(runtime: &Path, parent_name: &str, judge: Judge) -> Result<Arc<Self>> {
        let socket = runtime.join("keeper.sock");
        let (group, (keeper, connection)) = match adopt(&socket) {
            Ok(adopted) => adopted,
            Err(_) => {
                let group = new_group()?;
                let spawned = spawn(&group, &socket, parent_name)?;
                (group, spawned)
            }
        };
        let link = Arc::new(Self {
            group,
            socket,
            parent_name: parent_name.into(),
            keeper: Mutex::new(keeper),
            marked: Mutex::default(),
            stopped: false.into(),
            outbox: Arc::default(),
        });
        link.outbox.lock().connect(&connection);
        // A new keeper is started from this file, which must not wait for the keeper.
        link.add_mark(
            MarkFlags::FAN_MARK_IGNORED_MASK | MarkFlags::FAN_MARK_IGNORED_SURV_MODIFY,
            MaskFlags::empty(),
            "/proc/self/exe".as_ref(),
        )?;
        let serving = link.clone();
        thread::Builder::new().name("keeper link".into()).spawn(move || serving.serve(connection, &judge))?;
        Ok(link)
    }

    pub fn keeper_pid(&self) -> u32 {
        self.keeper.lock().pid
    }

    pub fn wake(&self) {
        let _ = pidfd_send_signal(&self.keeper.lock().handle, Signal::CONT);
    }

    pub fn has_marked(&self, file: FileId) -> bool {
        file.is_in(&self.marked.lock())
    }

    pub fn mark(&self, file: FileId, handle: &Handle) -> Result<()> {
        self.marked.lock().insert(file);
        self.add_mark(MarkFlags::empty(), MaskFlags::empty(), &handle.path())
    }

    /// Has the keeper ask about these too, wherever it sees them opened.
    pub fn watch(&self, mut suspects: Suspects) {
        let outbox = &mut *self.outbox.lock();
        suspects.names.retain(|name| outbox.names.insert(name.clone()));
        suspects.paths.retain(|path| outbox.paths.insert(path.clone()));
        if !suspects.names.is_empty() || !suspects.paths.is_empty() {
            outbox.send(&ToKeeper::Watch(suspects));
        }
    }

    /// Shows the keeper each open of a regular file directly in `folder`.
    pub fn mark_folder(&self, folder: &Path) -> Result<()> {
        self.add_mark(
            MarkFlags::FAN_MARK_ONLYDIR | MarkFlags::FAN_MARK_DONT_FOLLOW,
            MaskFlags::FAN_EVENT_ON_CHILD,
            folder,
        )
    }

    fn add_mark(&self, flags: MarkFlags, mask: MaskFlags, path: &Path) -> Result<()> {
        // The keeper gets each event by opening the file as root, so root must be able to.
        let caller = setfsuid(Uid::from_raw(0));
        let marked = self.group.mark(
            MarkFlags::FAN_MARK_ADD | flags,
            MaskFlags::FAN_OPEN_PERM | mask,
            AT_FDCWD,
            Some(path),
        );
        setfsuid(caller);
        Ok(marked?)
    }

    /// Ends the keeper, and with it every mark.
    pub fn stop(&self) {
        let keeper = self.keeper.lock();
        self.stopped.store(true, Ordering::SeqCst);
        let _ = self.group.mark(MarkFlags::FAN_MARK_FLUSH, MaskFlags::empty(), AT_FDCWD, Some("/"));
        let _ = pidfd_send_signal(&keeper.handle, Signal::KILL);
        let _ = fs::remove_file(&self.socket);
    }

    fn pass_queries_on(&self, connection: &mut Connection, judge: &Judge) -> Result<()> {
        // An answer is for the keeper that asked. Its successor numbers its queries anew.
        let asker = Arc::new(connection.get_ref().try_clone()?);
        while let Some(query) = lines::receive::<OpenQuery>(connection)? {
            let (serial, asker, outbox) = (query.serial, asker.clone(), self.outbox.clone());
            let answer = move |allow| {
                let _only_writer = outbox.lock();
                let _ = lines::send(&*asker, &ToKeeper::Answer { serial, allow });
            };
            judge(query, Box::new(answer));
        }
        Ok(())
    }

    fn serve(&self, mut connection: Connection, judge: &Judge) {
        loop {
            if let Err(error) = self.pass_queries_on(&mut connection, judge) {
                tracing::debug!("lost the keeper: {error:#}");
            }
            let mut keeper = self.keeper.lock();
            let _ = pidfd_send_signal(&keeper.handle, Signal::KILL);
            let _ = rustix::process::waitid(
                rustix::process::WaitId::PidFd(keeper.handle.as_fd()),
                rustix::process::WaitIdOptions::EXITED,
            );
            if self.stopped.load(Ordering::SeqCst) {
                return;
            }
            match spawn(&self.group, &self.socket, &self.parent_name) {
                Ok(spawned) => {
                    (*keeper, connection) = spawned;
                    self.outbox.lock().connect(&connection);
                }
                Err(error) => {
                    tracing::error!("cannot replace the keeper: {error:#}");
                    thread::sleep(Duration::from_millis(100));
                }
            }
        }
    }
}

fn new_group() -> Result<Fanotify> {
    let flags = InitFlags::FAN_CLASS_CONTENT
        | InitFlags::FAN_CLOEXEC
        | InitFlags::FAN_NONBLOCK
        | InitFlags::FAN_REPORT_TID;
    let unlimited = InitFlags::FAN_UNLIMITED_QUEUE | InitFlags::FAN_UNLIMITED_MARKS;
    let event_flags = EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC | EventFFlags::O_NONBLOCK;
    Fanotify::init(flags | unlimited, event_flags).context("fanotify permission events are not available")
}

fn adopt(socket: &Path) -> Result<(Fanotify, (Keeper, Connection))> {
    let (keeper, connection) = greet(UnixStream::connect(socket)?)?;
    // SAFETY: a keeper's standard input is its fanotify group.
    let group = unsafe { Fanotify::from_owned_fd(pidfd_getfd(&keeper.handle, 0, PidfdGetfdFlags::empty())?) };
    Ok((group, (keeper, connection)))
}

fn spawn(group: &Fanotify, socket: &Path, parent_name: &str) -> Result<(Keeper, Connection)> {
    let _ = fs::remove_file(socket);
    let listener =
        UnixListener::bind(socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
    fs::set_permissions(socket, PermissionsExt::from_mode(0o600))?;
    let connection = UnixStream::connect(socket)?;
    let mut keeper = own_command("keeper");
    keeper.arg(parent_name).env_clear().current_dir("/").process_group(0);
    keeper
        .stdin(group.as_fd().try_clone_to_owned()?)
        .stdout(OwnedFd::from(listener))
        .stderr(std::process::Stdio::null());
    // `serve` reaps it, by its process descriptor.
    drop(keeper.spawn().context("cannot start the keeper")?);
    drop(keeper);
    greet(connection)
}

fn greet(stream: UnixStream) -> Result<(Keeper, Connection)> {
    let mut connection = BufReader::new(stream);
    let greeting: Greeting = lines::receive(&mut connection)?.context("the keeper has gone")?;
    Ok((Keeper { pid: greeting.pid, handle: Process(greeting.pid).handle()? }, connection))
}
