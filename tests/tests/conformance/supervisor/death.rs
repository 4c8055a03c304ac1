//! The supervisor has the session's user, and yet the session cannot get at it or outlive it in freedom.

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use taint_lab::step::Step;
use taint_lab::{Lab, Probe, WEB, syscall, wait_for, wait_until};

use super::supervised;

fn supervisor_of(command: &Probe) -> i32 {
    syscall!(command, libc::SYS_getppid).unwrap()
}

#[test]
fn it_cannot_be_killed_traced_or_rewritten_even_from_a_clean_session() {
    let lab = Lab::new();
    let shell = Probe::start(&mut supervised(&lab, &[]));
    let pid = supervisor_of(&shell);
    for label in [None, Some("secret")] {
        label.inspect(|label| shell.label(label));
        for thread in std::fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
            let id: i32 = thread.unwrap().file_name().to_str().unwrap().parse().unwrap();
            shell.step::<()>(Step::Signal(id, libc::SIGKILL)).unwrap_err();
            shell.step::<()>(Step::Trace(id)).unwrap_err();
            shell.open(format!("/proc/{id}/mem"), libc::O_RDWR).unwrap_err();
            shell.open(format!("/proc/{pid}/task/{id}/fd/0"), libc::O_RDONLY).unwrap_err();
        }
        shell.step::<()>(Step::Signal(-pid, libc::SIGKILL)).unwrap_err();
        syscall!(shell, libc::SYS_prlimit64, pid, libc::RLIMIT_NOFILE as i32, vec![0; 16], 0).unwrap_err();
        assert_eq!(syscall!(shell, libc::SYS_fcntl, 0, libc::F_SETOWN, pid), Err(Errno::EPERM));
        shell.read("/etc/hosts").unwrap();
    }
}

#[test]
fn its_death_opens_nothing() {
    let lab = Lab::new();
    let server = lab.tcp((WEB, 4000));
    lab.sh("mkfifo /tmp/steps");
    let steps = std::fs::File::options().read(true).write(true).open("/tmp/steps").unwrap();
    let shell = Probe::start(&mut supervised(&lab, &[]));
    shell.sh("lab-probe < /tmp/steps > /tmp/results 2>&1 &").success();
    let taken = std::cell::Cell::new(0);
    let survivor = |step: Step| {
        std::io::Write::write_all(&mut &steps, (serde_json::to_string(&step).unwrap() + "\n").as_bytes())
            .unwrap();
        let line = wait_for("the survivor", || {
            std::fs::read_to_string("/tmp/results").ok()?.lines().nth(taken.get()).map(String::from)
        });
        taken.set(taken.get() + 1);
        serde_json::from_str::<taint_lab::step::Done>(&line).unwrap()
    };
    survivor(Step::Deliver(server.address.into(), "before".into())).unwrap();

    let (pid, command) = (supervisor_of(&shell), shell.pid());
    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
    assert_eq!(shell.end().code(), Some(125));
    wait_until("the command to end", || std::fs::read_link(format!("/proc/{command}/exe")).is_err());
    survivor(Step::Deliver(server.address.into(), "after".into())).unwrap_err();
    survivor(Step::Read("/etc/hosts".into())).unwrap_err();
    let own_supervisor =
        [libc::SECCOMP_SET_MODE_FILTER as i32, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32, 0];
    assert_eq!(
        survivor(Step::Call(libc::SYS_seccomp, own_supervisor.map(Into::into).into())),
        Err(libc::EBUSY)
    );
    server.expect("before");
    server.expect_no("after");
}

#[test]
fn run_returns_with_the_command_and_what_it_leaves_behind_stays_held() {
    let lab = Lab::new();
    let script = "(until [ -e go ]; do sleep 0.02; done; echo evil >> ~/.bashrc || : > refused) > /dev/null 2>&1 & exit 7";
    let output =
        lab.run(&["--backend", "seccomp", "--label", "secret"], &["sh", "-c", script]).output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    lab.write("go", "");
    wait_until("the straggler", || lab.path("refused").exists());
    wait_until("the session to end", || {
        !lab.processes().iter().any(|(_, arguments)| arguments.iter().any(|word| word == "run"))
    });
}

#[test]
fn io_uring_is_absent() {
    let lab = Lab::new();
    let set_up = |probe: Probe| syscall!(probe, libc::SYS_io_uring_setup, 1, vec![0; 120]).err();
    assert_ne!(set_up(lab.bystander()), Some(Errno::ENOSYS));
    assert_eq!(set_up(Probe::start(&mut supervised(&lab, &[]))), Some(Errno::ENOSYS));
}

#[test]
fn its_silence_does_not_keep_a_session_from_being_stopped() {
    let lab = Lab::new();
    let shell = Probe::start(&mut supervised(&lab, &["--label", "secret"]));
    lab.taint(&["allow", &format!("{WEB}:4000")]).success();
    let supervisor = Pid::from_raw(supervisor_of(&shell));
    let tool = shell.sh("sleep 600 > /dev/null 2>&1 & echo $!").success();
    let is_running = || {
        std::fs::read_to_string(format!("/proc/{}/stat", tool.trim())).is_ok_and(|stat| !stat.contains(") Z"))
    };
    assert!(is_running());
    kill(supervisor, Signal::SIGSTOP).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the tool's end", || !is_running());
            kill(supervisor, Signal::SIGCONT).unwrap();
        });
        lab.taint(&["stop"]).success();
    });
}
