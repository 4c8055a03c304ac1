//! Runs the suites on Debian's kernels under QEMU, where the security programs load.
//!
//! Needs `qemu-system-x86_64`, `mmdebstrap` and `mke2fs`. The guests have no network.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::shell::{Checked, as_root, command, root};
use crate::{bench, package};

const FOLDER: &str = "target/vm";
/// Change it with the image's content, so that an old one is not reused.
const IMAGE: &str = "target/vm/bookworm-3.ext4";
const PACKAGES: &str = "linux-image-cloud-amd64,linux-image-6.12-cloud-amd64,tiny-initramfs,systemd-sysv,dbus-user-session,\
                        libpam-systemd,iproute2,procps,git,curl,sudo,bubblewrap,openssh-client,tmux,prometheus,python3";
const LONGEST_RUN_SECONDS: &str = "1500";
const MOUNT_PAYLOAD: &str = "modprobe -a virtio_pci virtio_blk; mount -t ext4 /dev/vda /mnt";
/// With random addresses, QEMU would translate each program anew whenever it starts.
const QUICK_TO_EMULATE: &str = "norandmaps mitigations=off init_on_alloc=0";
/// The guest's clock then goes one nanosecond for each instruction, and skips over idle time.
const COUNT_INSTRUCTIONS: &[&str] = &["-icount", "shift=0,sleep=off"];
/// A sample of each kernel program. The systemd guest audits and reloads.
const QUICK: &str = "connections::open_connections credential_files::no_other_name doors::processes::a_tool_cannot \
                     doors::git::a_checkout doors::places::everything doors::places::a_folder doors::sockets::a_socket_that_starts \
                     doors::files::nor_while fetches::a_fetcher protocols:: run::a_session_starts_while wrapped::several";
const PASSED: &str = "guest: passed";

struct Guest {
    kernel: &'static str,
    /// Security modules, where they are not Debian's.
    modules: Option<&'static str>,
    /// The lab's mode.
    mode: &'static str,
    /// Under `full`, the programs are LSM programs.
    preemption: &'static str,
}

const GUESTS: [Guest; 2] = [
    // As Ubuntu boots: with no BPF LSM.
    Guest {
        kernel: "6.1",
        modules: Some("lockdown,capability,landlock,yama,apparmor"),
        mode: "daemon",
        preemption: "voluntary",
    },
    Guest { kernel: "6.12", modules: None, mode: "sudo", preemption: "full" },
];

#[derive(clap::Args)]
pub struct Options {
    /// Boot only this kernel
    #[arg(long, value_parser = GUESTS.map(|guest| guest.kernel))]
    kernel: Option<String>,
    /// Run only this: the conformance suite, the installed package under systemd, or the benchmarks
    #[arg(long, value_parser = ["conformance", "service", "bench"])]
    suite: Option<String>,
    /// The kernel's preemption model [default: voluntary on 6.1, full on 6.12]
    #[arg(long, value_parser = ["voluntary", "full"])]
    preempt: Option<String>,
    /// Run this shell script as root instead
    #[arg(long, value_name = "FILE", conflicts_with = "suite")]
    script: Option<PathBuf>,
    /// Run only a sample of the conformance suite, beside the installed package
    #[arg(long, conflicts_with = "filter")]
    quick: bool,
    /// Only build the guests' disk image
    #[arg(long, exclusive = true)]
    prepare: bool,
    /// Run only the conformance tests whose names contain one of these
    filter: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    build_image()?;
    if options.prepare {
        return Ok(());
    }
    let has_service = options.suite.as_deref().is_none_or(|suite| suite == "service")
        && options.script.is_none()
        && options.filter.is_empty();
    let payload = build_payload(options, has_service)?;
    let guests: Vec<_> = GUESTS
        .iter()
        .filter(|guest| options.kernel.as_deref().is_none_or(|wanted| wanted == guest.kernel))
        .collect();
    let mut boots = Vec::new();
    if options.suite.as_deref() != Some("service") {
        let suite = options.suite.as_deref().unwrap_or("conformance");
        let script = if options.script.is_some() { "script" } else { suite };
        let start = format!(
            r#"SCRIPT={script}.sh init=/bin/sh -- -c "mount -t devtmpfs dev /dev; {MOUNT_PAYLOAD}; . /mnt/boot.sh""#
        );
        boots.extend(guests.iter().map(|&guest| (guest, start.clone())));
    }
    if has_service {
        let quiet = "systemd.show_status=0 systemd.mask=serial-getty@ttyS0.service";
        let then =
            "systemd.run_success_action=poweroff-immediate systemd.run_failure_action=poweroff-immediate";
        let start = format!(
            r#"{quiet} {then} systemd.run="/bin/sh -c '{MOUNT_PAYLOAD}; sh /mnt/service.sh >/dev/ttyS0 2>&1'""#
        );
        boots.push((guests.last().context("no guest")?, start));
    }
    for (guest, start) in &mut boots {
        *start = format!("preempt={} {start}", options.preempt.as_deref().unwrap_or(guest.preemption));
    }
    let clock = if options.suite.as_deref() == Some("bench") { COUNT_INSTRUCTIONS } else { &[] };
    thread::scope(|scope| {
        let booted: Vec<_> =
            boots.iter().map(|(guest, start)| scope.spawn(|| guest.boot(&payload, start, clock))).collect();
        booted.into_iter().try_for_each(|guest| guest.join().expect("no panic"))
    })
}

fn build_image() -> Result<()> {
    if root().join(IMAGE).exists() {
        return Ok(());
    }
    let (tree, draft) = (format!("{FOLDER}/tree"), format!("{IMAGE}.draft"));
    fs::create_dir_all(root().join(FOLDER))?;
    as_root("rm")?.args(["-rf", "--one-file-system", &tree, &draft]).check()?;
    as_root("mmdebstrap")?
        .args(["--quiet", "--variant=apt", "--include", PACKAGES, "bookworm", &tree])
        .check()?;
    for Guest { kernel, .. } in GUESTS {
        as_root("sh")?
            .args(["-c", &format!("install -m 644 {tree}/boot/vmlinuz-{kernel}.* {FOLDER}/vmlinuz-{kernel}")])
            .check()?;
    }
    as_root("mke2fs")?.args(["-q", "-t", "ext4", "-d", &tree, &draft, "2G"]).check()?;
    as_root("rm")?.args(["-rf", "--one-file-system", &tree]).check()?;
    Ok(fs::rename(root().join(draft), root().join(IMAGE))?)
}

/// A disk with the product, the suite and the guests' scripts.
fn build_payload(options: &Options, with_package: bool) -> Result<PathBuf> {
    let folder = root().join(FOLDER).join("payload");
    let _ = fs::remove_dir_all(&folder);
    command("cp").arg("-r").arg("tests/vm").arg(&folder).check()?;
    // Emulation is slow enough without a debug build.
    fs::copy(package::release_binary()?, folder.join("taint-agent"))?;
    let built = command(env!("CARGO"))
        .args(["build", "--quiet", "--workspace", "--bins", "--tests", "--message-format=json"])
        .read()?;
    for artifact in built.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok()) {
        if let (Some(name), Some(path)) =
            (artifact["target"]["name"].as_str(), artifact["executable"].as_str())
            && matches!(
                (name, artifact["profile"]["test"].as_bool()),
                ("conformance", _) | ("lab-probe", Some(false))
            )
        {
            fs::copy(path, folder.join(name))?;
        }
    }
    fs::copy(root().join("docs/rollout.md"), folder.join("rollout.md"))?;
    fs::write(folder.join("filter"), if options.quick { QUICK.into() } else { options.filter.join(" ") })?;
    if let Some(script) = &options.script {
        fs::copy(script, folder.join("script.sh"))?;
    }
    if options.suite.as_deref() == Some("bench") {
        fs::copy(bench::binary()?, folder.join("lab-bench"))?;
        fs::create_dir_all(folder.join("peers/bin"))?;
        fs::copy(root().join(bench::PEERS).join("bin/actplane"), folder.join("peers/bin/actplane"))
            .context("ActPlane is missing: run `cargo xtask bench --install-peers`")?;
    }
    if with_package {
        fs::copy(package::debian()?, folder.join("taint-agent.deb"))?;
    }
    let disk = folder.with_extension("ext4");
    let _ = fs::remove_file(&disk);
    command("mke2fs").args(["-q", "-t", "ext4", "-d"]).args([&folder, &disk]).arg("512M").read()?;
    Ok(disk)
}

impl Guest {
    fn boot(&self, payload: &Path, start: &str, clock: &[&str]) -> Result<()> {
        let Self { kernel, modules, mode, .. } = self;
        let modules = modules.map(|list| format!("lsm={list}")).unwrap_or_default();
        let mut qemu = command("timeout");
        qemu.args([LONGEST_RUN_SECONDS, "qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64", "-m", "2G"]);
        qemu.args(["-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot", "-snapshot"])
            .args(clock);
        // NVMe is the one disk driver that is built in, so no initramfs is needed.
        qemu.args([
            "-drive",
            &format!("file={IMAGE},format=raw,if=none,id=root"),
            "-device",
            "nvme,serial=root,drive=root",
        ]);
        qemu.args(["-drive", &format!("file={},format=raw,if=virtio", payload.display())]);
        qemu.arg("-kernel").arg(format!("{FOLDER}/vmlinuz-{kernel}")).arg("-append");
        qemu.arg(format!("console=ttyS0 loglevel=3 panic=-1 {QUICK_TO_EMULATE} root=/dev/nvme0n1 rootwait rw {modules} LAB_MODE={mode} {start}"));
        let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot run QEMU")?;
        let mut has_passed = false;
        for line in BufReader::new(qemu.stdout.take().context("no pipe")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            has_passed |= line == PASSED;
            println!("[{kernel}] {line}");
        }
        qemu.wait()?;
        ensure!(has_passed, "the {kernel} guest failed");
        Ok(())
    }
}
