//! What is timed.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use taint_lab::code_host::{ORIGIN, REPOSITORIES};
use taint_lab::step::Step;
use taint_lab::{Finish, Mode, WEB, WORKSPACE, wait_until};

use crate::contender::Contender::{self, Bare, Root, Rootless, Srt};
use crate::contender::{Arena, GRANTED_HOST, RUST, SRT_SETTINGS};
use crate::table::{Sample, duration, heading, quantile, reported, row, wall_time};

const OURS: [Contender; 3] = [Bare, Root, Rootless];
/// Longer than a daemon stays attached without a session.
const COOLING: Duration = Duration::from_millis(1800);

fn head(title: &str, contenders: &[Contender]) {
    heading(title, contenders.iter().map(|contender| contender.name()));
}

impl Arena {
    fn work(&self, contender: Contender, flags: &[&str], job: &[&str]) -> Sample {
        reported(self.command(contender, flags, &[&["lab-bench", "worker"], job].concat())?)
    }

    /// `count` small files, a hundred to a folder.
    fn fill(&self, folder: &str, count: usize, name: impl Fn(usize) -> String) {
        for index in 0..count {
            self.lab.write(
                &format!("{folder}/{}/{}/{}", index / 10_000, index / 100 % 100, name(index)),
                format!("TOKEN=value{index}\n"),
            );
        }
    }
}

pub fn launch(arena: &Arena) {
    head("Launch", &Contender::ALL);
    // So that the daemon on demand stays up between turns.
    let _kept = arena.command_with(Rootless, &[], &["sleep", "600"]).map(|mut command| command.start(""));
    let once = |contender| wall_time(arena.command_with(contender, &[], &["true"])?);
    row("`true`", &Contender::ALL, 21, once);
    row("`true`, restricted from the start", &Contender::ALL, 21, |contender| {
        wall_time(arena.command(contender, &[], &["true"])?)
    });
    arena.fill("src", 100_000, |index| format!("{index}.rs"));
    row("`true`, 100,000 files in the workspace", &Contender::ALL, 9, once);
}

pub fn review(arena: &Arena) {
    heading(
        "With root, in 100,000 files",
        ["`git status`", "`run -- true`", "the same with `untrusted`", "`review`"],
    );
    arena.fill("src", 100_000, |index| format!("{index}.rs"));
    arena.lab.sh("git add -A; git commit -qm Start");
    let _kept = arena.command_with(Root, &[], &["sleep", "600"]).map(|mut command| command.start(""));
    for count in [0, 10, 1000] {
        wall_time(
            arena
                .command(
                    Root,
                    &[],
                    &["sh", "-c", &format!("find src -type f | head -{count} | xargs -r sed -i s/^/x/")],
                )
                .unwrap(),
        );
        row(&format!("{count} unreviewed"), &[0, 1, 2, 3], 5, |column| {
            wall_time(match column {
                0 => arena.command(Bare, &[], &["git", "status"])?,
                1 => arena.command_with(Root, &[], &["true"])?,
                2 => arena.command(Root, &[], &["true"])?,
                _ => arena.command(Bare, &[], &["sh", "-c", "taint-agent review; true"])?,
            })
        });
    }
}

pub fn calls(arena: &Arena) {
    head("Inside a restricted session", &Contender::ALL);
    let measure = |title, job| row(title, &Contender::ALL, 5, |contender| arena.work(contender, &[], &[job]));
    arena.fill("~/keys", 10, |index| format!(".env.{index}"));
    measure("open and close, 10 credentials", "open");
    measure("create and remove", "create");
    measure("write and read", "read-write");
    measure("connect and accept", "connect");
    measure("64 KiB over loopback", "stream");
    measure("spawn", "spawn");
    arena.fill("~/keys", 10_000, |index| format!(".env.{index}"));
    measure("open and close, 10,000 credentials", "open");
}

pub fn outsiders(arena: &Arena) {
    heading("Outside every session", ["no session", "beside a restricted one"]);
    for (title, job) in [
        ("open and close", "open"),
        ("write and read", "read-write"),
        ("connect and accept", "connect"),
        ("spawn", "spawn"),
    ] {
        row(title, &[false, true], 5, |has_session| {
            let session = has_session.then(|| arena.lab.session(&["--label", "secret"]));
            sleep(COOLING);
            let sample = arena.work(Bare, &[], &[job]);
            session.map(taint_lab::Probe::end);
            sample
        });
    }
}

pub fn hook(arena: &Arena) {
    heading("One hook call, whole process", ["`cat`", Root.name(), Rootless.name()]);
    let event = |name: &str, response: String| json!({"session_id": "bench", "hook_event_name": name, "tool_name": "Bash", "tool_use_id": "call", "tool_input": {"command": "npm test"}, "tool_response": {"stdout": response}});
    let output = |bytes: usize| "test passed: \"one\"\n".repeat(bytes / 19);
    let payloads = [
        ("before a tool", event("PreToolUse", String::new())),
        ("after a tool, 10 kB", event("PostToolUse", output(10_000))),
        ("after a tool, 50 MB", event("PostToolUse", output(50_000_000))),
    ];
    for (title, payload) in payloads {
        arena.lab.write("payload.json", payload.to_string());
        row(title, &OURS, 3, |contender| {
            // The worker stands for the agent, which is given `--settings` first.
            let script = format!(
                "#!/bin/sh\nexec lab-bench worker feed payload.json {}\n",
                if contender == Bare { "cat" } else { "taint-agent hook" }
            );
            fs::set_permissions(
                arena.lab.write("agent", script),
                std::os::unix::fs::PermissionsExt::from_mode(0o755),
            )
            .unwrap();
            reported(arena.command(contender, &["--agent", "claude"], &["./agent"])?)
        });
    }
}

pub fn label(arena: &Arena) {
    heading("From a label to its acknowledgement", ["median", "99th percentile"]);
    for (contender, socket) in
        [(Root, arena.lab.socket()), (Rootless, format!("{}/.rootless.sock", taint_lab::HOME))]
    {
        let probe = taint_lab::Probe::start(&mut arena.command(contender, &[], &["lab-probe"]).unwrap());
        let mut daemon = BufReader::new(UnixStream::connect(socket).unwrap());
        let mut call = |request| call(&mut daemon, request);
        let mut once = || (call(r#""op":"clear""#), call(r#""op":"label","labels":["secret"]"#)).1;
        let samples: Vec<_> = (0..300).map(|_| once()).collect();
        println!(
            "| {} | {} | {} |",
            contender.name(),
            duration(quantile(samples.clone(), 0.5)),
            duration(quantile(samples, 0.99))
        );
        probe.end();
    }
}

pub fn gateway(arena: &Arena) {
    const CONTENDERS: [Contender; 4] = [Bare, Root, Rootless, Srt];
    head("Through a granted name", &CONTENDERS);
    arena.lab.serve((WEB, 80), |mut stream, _| {
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let kibibytes: usize = head
            .first()
            .and_then(|line| line.split([' ', '/']).find_map(|word| word.parse().ok()))
            .unwrap_or(0);
        let _ = write!(
            stream,
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            kibibytes << 10
        );
        let block = vec![b'x'; kibibytes.clamp(1, 1024) << 10];
        let _ = (0..(kibibytes << 10) / block.len()).try_for_each(|_| stream.write_all(&block));
    });
    for (title, kibibytes) in [("download 1 KiB", 1), ("download 1 GiB", 1 << 20)] {
        let url = format!("http://{GRANTED_HOST}/{kibibytes}");
        row(title, &CONTENDERS, 5, |contender| {
            arena.work(
                contender,
                &["--allow", GRANTED_HOST],
                &["time", "curl", "-fsS", "-o", "/dev/null", &url],
            )
        });
    }
}

pub fn services(arena: &Arena) {
    const CONTENDERS: [Contender; 4] = [Bare, Root, Rootless, Srt];
    head("Through a service", &CONTENDERS);
    let lab = &arena.lab;
    lab.registries();
    lab.publish_packages(500);
    lab.code_host("github.com");
    let add_data = format!(
 "cd /tmp && git clone -q {REPOSITORIES}/{ORIGIN}.git data && cd data && git config --global pack.window 0 && git config --global core.compression 0
 for n in $(seq 200); do head -c 1000000 /dev/urandom > $n.bin; done; git add -A && git commit -qm Data && git push -q"
);
    assert!(lab.command("sh").args(["-c", &add_data]).status().unwrap().success());
    lab.hosted_git(ORIGIN, "repack -adbq");
    let packages: serde_json::Map<_, _> =
        (0..500).map(|index| (format!("many-{index}"), json!("1"))).collect();
    lab.write("package.json", json!({"dependencies": packages}).to_string());
    lab.sh("npm install --package-lock-only");
    let files = json!({"denyRead": [], "allowWrite": [WORKSPACE, "/tmp"], "denyWrite": []});
    let network = json!({"allowedDomains": ["registry.npmjs.org", "github.com"], "deniedDomains": [], "tlsTerminate": {}});
    lab.write(SRT_SETTINGS, json!({"filesystem": files, "network": network}).to_string());
    // The machine's own settings may name other authorities than those that each contender sets.
    let install = "npm ci --no-audit --cache /tmp/out --cafile $SSL_CERT_FILE";
    let clone = format!("timeout 30 git clone -q --bare https://github.com/{ORIGIN}.git /tmp/out");
    for (title, script) in [("`npm ci`, 500 packages", install), ("`git clone`, 200 MB", &clone)] {
        row(title, &CONTENDERS, 3, |contender| {
            lab.sh("rm -rf /tmp/out node_modules");
            wall_time(arena.command(contender, &[], &["sh", "-c", script])?)
        });
    }
}

pub fn workloads(arena: &Arena) {
    head("Real work, restricted", &OURS);
    let (lab, path) = (&arena.lab, format!("PATH={RUST}/bin:$PATH"));
    arena.fill("src/generated", 100_000, |index| format!("{index}.txt"));
    let functions: String = (0..400).map(|index| format!("pub fn f{index}(x: &[u32]) -> Vec<String> {{ x.iter().map(|y| (y + {index}).to_string()).collect() }}\n")).collect();
    lab.write("src/lib.rs", functions);
    lab.write("Cargo.toml", "[package]\nname = \"app\"\nedition = \"2024\"\ninclude = [\"src/lib.rs\"]\n");
    lab.write("package.json", r#"{"scripts": {"test": "node --test test"}}"#);
    for index in 0..10 {
        lab.write(
            &format!("test/{index}.js"),
            "require('node:test')('sums', () => require('node:assert').equal(1 + 1, 2))",
        );
    }
    lab.write(".gitignore", "target\n");
    wall_time({
        let mut commit = lab.command("sh");
        commit.args(["-c", "git -c gc.auto=0 add . && git -c gc.auto=0 commit -qm first"]);
        commit
    })
    .unwrap();
    for (title, script) in [
        ("`cargo build`", format!("{path}; rm -rf target; cargo build --offline")),
        ("`npm test`", "npm test".into()),
        ("`rg`, 100,000 files", "rg -c value99999".into()),
        ("`git status`, 100,000 files", "git status".into()),
    ] {
        row(title, &OURS, 7, |contender| arena.work(contender, &[], &["time", "sh", "-c", &script]));
    }
}

/// Work that makes or reads many small files, or talks to a local server.
pub fn files(arena: &Arena) {
    head("Many small calls, restricted", &OURS);
    let lab = &arena.lab;
    arena.fill("src", 10_000, |index| format!("{index}.txt"));
    (0..40).for_each(|index| {
        _ = lab.write(&format!("c/{index}.c"), format!("int f{index}(int x) {{ return x * {index}; }}\n"))
    });
    lab.write("c/Makefile", "all: $(patsubst %.c,%.o,$(wildcard *.c))\n");
    lab.sh("tar -cf /tmp/src.tar src");
    for (title, script) in [
        ("unpack 10,000 files", "tar -xf /tmp/src.tar -C out"),
        ("`cp -r` of 10,000 files", "cp -r src out"),
        ("`rg`, 10,000 files", "rg -c value9999 src"),
        ("`make -j2`, 40 C files", "make -sBj2 -C c"),
    ] {
        row(title, &OURS, 5, |contender| {
            lab.sh("rm -rf out; mkdir out");
            reported(arena.command_with(
                contender,
                &["--label", "secret"],
                &["lab-bench", "worker", "time", "sh", "-c", script],
            )?)
        });
    }
}

/// The first label of sessions that are running.
pub fn crowds(arena: &Arena) {
    heading("Each first label", [Root.name(), Rootless.name()]);
    let label = |contender, count: usize| {
        let start =
            |_| taint_lab::Probe::start(&mut arena.command_with(contender, &[], &["lab-probe"]).unwrap());
        let sessions: Vec<_> = (0..count).map(start).collect();
        let socket = sessions[0].step::<String>(Step::Variable("TAINT_AGENT_SOCKET".into())).unwrap();
        let status = arena.lab.taint(&["--socket", &socket, "status", "--json"]).success();
        let status: serde_json::Value = serde_json::from_str(&status).unwrap();
        let began = Instant::now();
        std::thread::scope(|scope| {
            for session in status["sessions"].as_array().unwrap().iter().filter(|it| it["state"] == "clean") {
                let mut daemon = BufReader::new(UnixStream::connect(&socket).unwrap());
                scope.spawn(move || {
                    call(
                        &mut daemon,
                        &format!(r#""op":"label","labels":["secret"],"session":{}"#, session["id"]),
                    )
                });
            }
        });
        let each = began.elapsed().as_secs_f64() / count as f64;
        sessions.into_iter().for_each(|session| _ = session.end());
        Some(each)
    };
    for (title, count, rounds) in [("one session", 1, 15), ("5 at once", 5, 5), ("50 at once", 50, 3)] {
        row(title, &[Root, Rootless], rounds, |contender| label(contender, count));
    }
    let _others: Vec<_> = (0..1500)
        .map(|_| arena.lab.command("sleep").arg("600").stdin(Stdio::null()).spawn().unwrap())
        .collect();
    row("one, beside 1,500 processes", &[Root, Rootless], 15, |contender| label(contender, 1));
}

/// Gives the seconds until the daemon's answer.
fn call(daemon: &mut BufReader<UnixStream>, request: &str) -> f64 {
    let (start, mut reply) = (Instant::now(), String::new());
    daemon.get_mut().write_all(format!("{{\"v\":1,{request}}}\n").as_bytes()).unwrap();
    daemon.read_line(&mut reply).unwrap();
    assert!(reply.starts_with(r#"{"ok""#), "{reply}");
    start.elapsed().as_secs_f64()
}

pub fn cold_launch(arena: &Arena) {
    heading("Launch with no daemon running", ["srt", "under sudo", Rootless.name()]);
    let lab = &arena.lab;
    let once = |mode| {
        sleep(COOLING);
        wait_until("the last daemon to exit", || {
            lab.root_command("sh")
                .args(["-c", "ls /run/taint-agent/control.sock /tmp/taint-agent-*/control.sock"])
                .finish()
                .stdout
                .is_empty()
        });
        let mut run = match mode {
            None => return wall_time(arena.command(Srt, &[], &["true"])?),
            Some(Mode::Rootless) => lab.command("taint-agent"),
            Some(_) => lab.root_command("taint-agent"),
        };
        run.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, taint_lab::UID.to_string())))
            .args(["run", "--", "true"]);
        wall_time(run)
    };
    let modes = [None, Some(Mode::Sudo), Some(Mode::Rootless)];
    row("`true`", &modes, 5, once);
    arena.fill("~/archive", 1_000_000, |index| format!("{index}.txt"));
    row("`true`, 1,000,000 files in the home", &modes, 3, once);
}

pub fn memory(arena: &Arena) {
    heading("The daemon's resident memory", ["in all", "its own heap"]);
    let lab = &arena.lab;
    lab.start_daemon();
    let print = |title: &str| {
        let status = fs::read_to_string(format!("/proc/{}/status", lab.daemon_pid())).unwrap();
        let [all, heap] = ["VmRSS:", "RssAnon:"].map(|name| {
            let kilobytes = status.split(name).nth(1).unwrap().split_whitespace().next().unwrap();
            kilobytes.parse::<f64>().unwrap() / 1000.0
        });
        println!("| {title} | {all:.1} MB | {heap:.1} MB |");
    };
    sleep(COOLING);
    print("idle");
    let start = |_| {
        arena
            .command(Root, &[], &["sh", "-c", "echo; exec sleep 600"])
            .unwrap()
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut sessions = Vec::new();
    for count in [100, 1000] {
        for mut session in (sessions.len()..count).map(start) {
            BufReader::new(session.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
            sessions.push(session);
        }
        print(&format!("{count} restricted sessions"));
    }
}
