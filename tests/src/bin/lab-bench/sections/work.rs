//! Real programs in a restricted session.

use super::{OURS, head};
use crate::contender::Contender::{Bare, Floor, Root, Rootless};
use crate::contender::{Arena, Contender, RUST};
use crate::table::{reported, row, wall_time};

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

pub fn files(arena: &Arena) {
    const CONTENDERS: [Contender; 4] = [Bare, Root, Rootless, Floor];
    head("Many small files, restricted", &CONTENDERS);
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
        ("`rsync -a` of 10,000 files", "rsync -a src out"),
        ("`rg`, 10,000 files", "rg -c value9999 src"),
        ("`make -j2`, 40 C files", "make -sBj2 -C c"),
    ] {
        row(title, &CONTENDERS, 5, |contender| {
            lab.sh("rm -rf out; mkdir out");
            reported(arena.writer(contender, &["lab-bench", "worker", "time", "sh", "-ec", script])?)
        });
    }
}

/// The server runs in the session too, as a test suite would start it.
pub fn database(arena: &Arena) {
    head("PostgreSQL, restricted", &OURS);
    let start = "PATH=$(pg_config --bindir):$PATH; export PGHOST=127.0.0.1 PGDATABASE=postgres
        [ -d /tmp/db ] || initdb -N /tmp/db; pg_ctl -D /tmp/db -l /tmp/db.log -o '-k /tmp' start; pgbench -qi";
    for (title, flags) in [
        ("pgbench, 4,000 transactions", "-c2 -t2000"),
        ("pgbench, 200, each with a new connection", "-C -c2 -t100"),
    ] {
        let script =
            format!("{{ {start}; }} >&2; lab-bench worker time pgbench {flags}; pg_ctl -D /tmp/db stop >&2");
        row(title, &OURS, 5, |contender| reported(arena.writer(contender, &["sh", "-ec", &script])?));
    }
}
