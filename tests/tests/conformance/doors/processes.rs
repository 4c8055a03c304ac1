//! A tool cannot take over another process, signal its guards, type into the terminal or gain privilege.

use nix::errno::Errno;
use taint_lab::step::Step;
use taint_lab::{BIN, Finish, Lab, Probe, syscall};

use super::{clean, guarded};

fn trace(tracer: &Probe, pid: i32) -> Result<(), Errno> {
    tracer.child().step(Step::Trace(pid))
}

#[test]
fn a_tool_cannot_enter_the_agent_its_hook_a_server_or_an_outsider() {
    let lab = Lab::new();
    lab.configure_server("notes");
    let (agent, bystander) = (lab.agent(), lab.bystander());
    let server = agent.server("notes");
    bystander.read(format!("/proc/{}/environ", agent.pid())).unwrap();
    agent.fetch_page();
    let shell = agent.shell();
    lab.install(taint_lab::Setup::default().probe, "other/taint-agent");
    let hook = agent.spawn(&[&format!("{BIN}/other/taint-agent"), "hook"]);
    for pid in [agent.pid(), server.pid(), hook.pid(), bystander.pid()] {
        trace(&shell, pid).unwrap_err();
        for entry in ["environ", "mem", "fd/0"] {
            shell.open(format!("/proc/{pid}/{entry}"), libc::O_RDONLY).unwrap_err();
        }
        shell.open(format!("/proc/{pid}/fd/1"), libc::O_WRONLY).unwrap_err();
        shell.open(format!("/proc/{pid}/mem"), libc::O_RDWR).unwrap_err();
        let handle = syscall!(shell, libc::SYS_pidfd_open, pid, 0).unwrap();
        syscall!(shell, libc::SYS_pidfd_getfd, handle, 1, 0).unwrap_err();
        shell.read(format!("/proc/{pid}/status")).unwrap();
    }
    let child = shell.child().pid();
    shell.read(format!("/proc/{child}/environ")).unwrap();
    shell.step::<()>(Step::Trace(child)).unwrap();
}

#[test]
fn a_window_into_an_outsider_closes_with_the_label() {
    let lab = Lab::new();
    let (bystander, shell) = (lab.bystander(), clean(&lab));
    let spy = shell.child();
    let environment = spy.open(format!("/proc/{}/environ", bystander.pid()), libc::O_RDONLY).unwrap();
    let read = || syscall!(spy, libc::SYS_pread64, environment, vec![0; 8], 8, 0);
    assert_eq!(read(), Ok(8));
    shell.label("untrusted");
    read().unwrap_err();
}

#[test]
fn the_sessions_guards_cannot_be_signalled() {
    let lab = Lab::new();
    let (bystander, shell) = (lab.bystander(), guarded(&lab));
    let guards = lab
        .processes()
        .into_iter()
        .filter(|(_, arguments)| arguments.first().is_some_and(|name| name.ends_with("taint-agent")));
    let guards: Vec<i32> = guards.map(|(pid, _)| pid.as_raw()).collect();
    assert!(guards.len() >= 2, "{guards:?}");
    let forbid_cores =
        |pid: i32| syscall!(shell, libc::SYS_prlimit64, pid, libc::RLIMIT_CORE as i32, vec![0; 16], 0);
    forbid_cores(shell.child().pid()).unwrap();
    for pid in guards {
        assert_eq!(shell.step::<()>(Step::Signal(pid, libc::SIGKILL)), Err(Errno::EPERM));
        assert_eq!(syscall!(shell, libc::SYS_tgkill, pid, pid, libc::SIGSTOP), Err(Errno::EPERM));
        assert_eq!(forbid_cores(pid), Err(Errno::EPERM));
        let handle = syscall!(shell, libc::SYS_pidfd_open, pid, 0).unwrap();
        assert_eq!(
            syscall!(shell, libc::SYS_pidfd_send_signal, handle, libc::SIGKILL, 0, 0),
            Err(Errno::EPERM)
        );
    }
    shell.step::<()>(Step::Signal(bystander.pid(), libc::SIGCONT)).unwrap();
    assert_eq!(shell.sh("sleep 60 & kill $!; wait $! || echo $?").success(), "143\n");
}

#[test]
fn nothing_can_be_typed_into_the_terminal() {
    let lab = Lab::new();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut command = lab.run(&["--preset", "trifecta"], &["lab-probe"]);
    let tty = taint_lab::bequeath(&mut command, terminal.slave);
    let shell = Probe::start(&mut command);
    let typist = shell.child();
    syscall!(typist, libc::SYS_setsid).unwrap();
    syscall!(typist, libc::SYS_ioctl, tty, libc::TIOCSCTTY as i32, 0).unwrap();
    let type_in = || syscall!(typist, libc::SYS_ioctl, tty, libc::TIOCSTI as i32, "x");
    // EIO where the kernel has switched it off for everyone.
    assert!(matches!(type_in(), Ok(0) | Err(Errno::EIO)));
    shell.label("untrusted");
    assert_eq!(type_in(), Err(Errno::EPERM));
}

#[test]
fn a_set_id_program_gives_no_privilege() {
    let lab = Lab::new();
    // In another process, or a test that forks meanwhile would hold it open for writing.
    lab.root_command("install")
        .args(["-m4755", &format!("{BIN}/lab-probe"), "/tmp/as-root"])
        .finish()
        .success();
    let user = |parent: Probe| {
        let started = parent.step::<usize>(Step::Spawn(taint_lab::step::Launch::new(&["/tmp/as-root"])));
        started.and_then(|child| {
            parent.step::<i32>(Step::Child(child, Box::new(Step::Call(libc::SYS_geteuid, vec![]))))
        })
    };
    assert_eq!(user(lab.bystander()), Ok(0));
    assert_ne!(user(guarded(&lab)), Ok(0));
}
