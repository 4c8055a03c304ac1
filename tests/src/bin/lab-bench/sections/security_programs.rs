//! The `ebpf` backend beside ActPlane. `cargo xtask vm --suite bench` runs it in a guest whose clock counts
//! instructions, so a nanosecond there is one instruction, of any process or of the kernel.

use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use taint_lab::{Probe, Reply, WEB};

use super::calls::CALLS;
use super::head;
use crate::contender::Arena;
use crate::contender::Contender::{self, ActPlane, Bare, Bubblewrap, Outsider, Root};
use crate::table::row;

const CONTENDERS: [Contender; 5] = [Bare, Root, Outsider, ActPlane, Bubblewrap];
/// By then an idle daemon has dropped its programs and its watches, which would count against the next contender.
const UNTIL_UNWATCHED: Duration = Duration::from_secs(12);
const WORK: [(&str, &str); 4] = [
    ("unpack 2,000 files", "tar -xf /tmp/src.tar -C out"),
    ("`grep -r`, 2,000 files", "grep -rc value9 src"),
    ("commit 200 files", "cp -r src/0/[01] out; cd out; git add .; git commit -qm First"),
    ("compile a Python package", "python3 -m compileall -qf python"),
];

/// One session does all of a contender's jobs, since ActPlane takes minutes to start under emulation.
pub fn all(arena: &Arena) {
    let lab = &arena.lab;
    lab.start_daemon();
    assert!(
        lab.taint(&["doctor"]).stdout.contains("security_programs"),
        "this kernel takes no security programs"
    );
    lab.http((WEB, 80), |_| Reply::empty(200));
    arena.fill("src", 2000, |index| format!("{index}.txt"));
    lab.sh("tar -cf /tmp/src.tar src; cp -r /usr/lib/python3*/json python; date; bwrap --version");
    let calls = CALLS.map(|(_, job)| format!("lab-bench worker {job}\n")).concat();
    // The first time fills the caches.
    let work = WORK.map(|(_, script)| format!("for _ in 1 2; do rm -rf out; git init -q out; lab-bench worker time sh -ec '{script}'; done | tail -n 1\n"));
    let script =
        format!("date +%s.%N; curl -sm 5 {WEB} && echo reached || echo refused\n{calls}{}", work.concat());
    let counts = CONTENDERS.map(|contender| {
        sleep(UNTIL_UNWATCHED);
        let session = (contender == Outsider).then(|| lab.session(&["--label", "secret"]));
        let began = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        let output = arena.writer(contender, &["sh", "-ec", &script])?.output().unwrap();
        session.map(Probe::end);
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(text.contains("reached"), [Bare, Outsider].contains(&contender), "{text}");
        let mut counts: Vec<f64> = text.lines().filter_map(|line| line.parse().ok()).collect();
        counts[0] -= began;
        Some(counts)
    });
    head("Instructions, restricted", &CONTENDERS);
    let titles = CALLS.iter().chain(&WORK).map(|(title, _)| *title);
    for (job, title) in ["launch a shell"].into_iter().chain(titles).enumerate() {
        row(title, &counts.each_ref(), 1, |counts| Some(counts.as_ref()?[job]));
    }
}
