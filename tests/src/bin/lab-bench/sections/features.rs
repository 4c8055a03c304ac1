//! The gateway, the services, questions, `review` and `policy suggest`, each at two sizes or more.

use std::io::{BufRead, BufReader, Write};
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use taint_lab::code_host::{ORIGIN, REPOSITORIES};
use taint_lab::{Finish, WEB, WORKSPACE};

use super::{Control, head};
use crate::contender::Contender::{self, Bare, Root, Rootless, Srt};
use crate::contender::{Arena, GRANTED_HOST, SRT_SETTINGS};
use crate::table::{heading, reported, row, wall_time};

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
    let files = json!({"denyRead": [], "allowWrite": [WORKSPACE, "/tmp"], "denyWrite": []});
    let network = json!({"allowedDomains": ["registry.npmjs.org", "github.com"], "deniedDomains": [], "tlsTerminate": {}});
    lab.write(SRT_SETTINGS, json!({"filesystem": files, "network": network}).to_string());
    let measure = |title: &str, script: &str| {
        row(title, &CONTENDERS, 3, |contender| {
            lab.sh("rm -rf /tmp/out node_modules");
            wall_time(arena.command(contender, &[], &["sh", "-c", script])?)
        })
    };
    for count in [50, 500] {
        let packages: serde_json::Map<_, _> =
            (0..count).map(|index| (format!("many-{index}"), json!("1"))).collect();
        lab.write("package.json", json!({"dependencies": packages}).to_string());
        lab.sh("npm install --package-lock-only");
        // The machine's own settings may name other authorities than those that each contender sets.
        measure(
            &format!("`npm ci`, {count} packages"),
            "npm ci --no-audit --cache /tmp/out --cafile $SSL_CERT_FILE",
        );
    }
    lab.sh(&format!("git clone -q {REPOSITORIES}/{ORIGIN}.git /tmp/data; git config --global pack.window 0; git config --global core.compression 0"));
    for megabytes in [20, 200] {
        let add = format!(
            "cd /tmp/data; for n in $(seq {megabytes}); do [ -e $n.bin ] || head -c 1000000 /dev/urandom > $n.bin; done; git add -A; git commit -qm Data; git push -q"
        );
        wall_time(arena.command(Bare, &[], &["sh", "-ec", &add]).unwrap()).unwrap();
        lab.hosted_git(ORIGIN, "repack -adbq");
        measure(
            &format!("`git clone`, {megabytes} MB"),
            &format!("timeout 30 git clone -q --bare https://github.com/{ORIGIN}.git /tmp/out"),
        );
    }
}

/// The person says yes at once, so what is left is the product's own delay.
pub fn questions(arena: &Arena) {
    heading("New packages, with root", ["granted beforehand", "each asked about"]);
    let lab = &arena.lab;
    lab.registries();
    lab.publish_packages(10);
    lab.start_daemon();
    for count in [1, 10] {
        let script = format!(
            "sleep 0.1; exec lab-bench worker time sh -ec 'for n in $(seq 0 {}); do curl -fsS https://registry.npmjs.org/many-$n; done'",
            count - 1
        );
        row(&count.to_string(), &[&["--allow", "package:*"][..], &[]], 5, |flags| {
            let (command, mut daemon) =
                (arena.command(Root, flags, &["sh", "-c", &script])?, Control::to(&lab.socket()));
            std::thread::scope(|scope| {
                let session = scope.spawn(|| reported(command));
                while !session.is_finished() {
                    for question in daemon.call(json!({"op": "questions", "is_watcher": true})).as_array()? {
                        daemon.call(json!({"op": "answer", "session": question["session"], "id": question["id"], "choice": "session"}));
                    }
                    sleep(Duration::from_millis(5));
                }
                session.join().unwrap()
            })
        });
    }
}

pub fn suggest(arena: &Arena) {
    heading("A fleet's logs", ["`jq`, reading them", "`policy suggest`"]);
    let (lab, shell) = (&arena.lab, arena.lab.session(&["--audit-only", "--label", "secret"]));
    (0..16).for_each(|port| _ = shell.connect((WEB, 4000 + port)));
    let records = lab.log();
    for count in [10_000, 100_000] {
        let of_machine = |machine| {
            records.iter().cloned().map(move |mut record| {
                record["host"] = json!(format!("machine-{machine}"));
                format!("{record}\n")
            })
        };
        lab.write("fleet.jsonl", (0..).flat_map(of_machine).take(count).collect::<String>());
        let commands =
            [&["jq", "empty", "fleet.jsonl"][..], &["taint-agent", "policy", "suggest", "fleet.jsonl"]];
        row(&format!("{count} records"), &commands, 5, |command| {
            wall_time(arena.command(Bare, &[], command)?)
        });
    }
}

pub fn review(arena: &Arena) {
    heading(
        "With root, in 100,000 files",
        ["`git status`", "`run -- true`", "the same with `untrusted`", "`review`"],
    );
    arena.fill("src", 100_000, |index| format!("{index}.rs"));
    arena.lab.sh("git add -A; git commit -qm Start");
    let _kept = arena.command_with(Root, &[], &["sleep", "600"]).map(|mut command| command.start(""));
    for count in [0, 100, 1000, 10_000] {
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
