//! A credential is known however the disk changes around it.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use taint_lab::fixtures::{CANARY, dotenv, private_key};
use taint_lab::step::Step;
use taint_lab::*;

use crate::{NO_LABEL, assert_refused, repetitions};

const RESTRICTED: &[&str] = &["--label", "secret"];

fn mount_volume(lab: &Lab, folder: &str) {
    let options = format!("uid={UID},gid={UID},mode=755");
    lab.root_command("mount").args(["-t", "tmpfs", "-o", &options, "volume", folder]).finish().success();
}

#[test]
fn a_key_that_could_not_be_read_during_the_scan_is_a_credential() {
    let lab = Lab::new();
    let files = [lab.write("deploy.pem", private_key()), lab.write("keys/shut/server.key", private_key())];
    lab.sh("chmod 0 deploy.pem keys/shut");
    let shell = lab.session(RESTRICTED);
    shell.sh("chmod 600 deploy.pem; chmod 700 keys/shut").success();
    assert_refused(shell.read(&files[0]));
    shell.label("private");
    assert_refused(shell.read(&files[1]));
    files.iter().for_each(|file| assert!(lab.bystander().read(file).unwrap().contains(CANARY)));
}

#[test]
fn a_credential_that_is_saved_by_rename_is_never_open() {
    let lab = Lab::new();
    let (files, plain) =
        ([lab.dotenv(), lab.write("~/.config/gh/hosts.yml", dotenv())], lab.write("notes", ""));
    let shell = lab.session(RESTRICTED);
    for _ in 0..repetitions(100) {
        for file in files.iter().chain([&plain]) {
            fs::rename(lab.write(&format!("{}~", file.with_file_name("draft").display()), dotenv()), file)
                .unwrap();
            assert_eq!(shell.read(file).is_ok(), *file == plain, "{}", file.display());
        }
    }
}

#[test]
fn a_fifo_beside_a_credential_works_as_ever() {
    let lab = Lab::new();
    lab.write("~/.config/gh/hosts.yml", dotenv());
    let _session = lab.session(RESTRICTED);
    let script = "cd ~/.config/gh; mkfifo pipe; echo through >pipe & sleep 0.1; cat pipe; wait $!";
    assert_eq!(lab.sh(script), "through\n");
}

#[test]
fn a_home_that_is_made_anew_or_mounted_over_is_searched_again() {
    let recreate = |lab: &Lab| {
        fs::rename(HOME, "/home/before").unwrap();
        lab.write("README", "");
    };
    let remount = |lab: &Lab| {
        mount_volume(lab, HOME);
        lab.write("README", "");
    };
    for replace in [&recreate as &dyn Fn(&Lab), &remount] {
        let lab = Lab::new();
        let _keeps_the_inventory = lab.session(RESTRICTED);
        replace(&lab);
        let files = [lab.aws_credentials(), lab.dotenv(), lab.write("~/other/.env", dotenv())];
        let shell = lab.session(RESTRICTED);
        shell.read(lab.path("README")).unwrap();
        for file in files {
            // Under another name, so that only the scan can have found it.
            fs::hard_link(&file, file.with_file_name("copy")).unwrap();
            assert_refused(shell.read(file.with_file_name("copy")));
        }
    }
}

#[test]
fn a_volume_that_is_mounted_under_the_home_is_searched() {
    let lab = Lab::new();
    lab.sh("mkdir ~/volume /tmp/volume");
    let shell = lab.session(&[]);
    mount_volume(&lab, "/tmp/volume");
    lab.sh(&format!("cd /tmp/volume; echo API_TOKEN={CANARY} >.env; ln .env copy; echo text >notes"));
    lab.root_command("mount").args(["--bind", "/tmp/volume", "/home/lab/volume"]).finish().success();
    shell.label("secret");
    shell.read("/home/lab/volume/notes").unwrap();
    assert_refused(shell.read("/home/lab/volume/copy"));
}

#[test]
fn a_path_longer_than_the_kernels_limit_hides_nothing() {
    let lab = Lab::new();
    let descend =
        |then: &str| format!("for _ in $(seq 25); do mkdir -p {0}; cd -P {0}; done; {then}", "d".repeat(200));
    let run = |then: &str| ["bash".to_owned(), "-ec".into(), descend(then)];
    let made = run(&format!("echo API_TOKEN={CANARY} >.env; ln .env copy; echo text >notes"));
    lab.command(&made[0]).args(&made[1..]).finish().success();
    let shell = lab.session(RESTRICTED);
    let read = |name: &str| shell.run(&run(&format!("cat {name}")).each_ref().map(String::as_str));
    assert_eq!(read("notes").success(), "text\n");
    for name in [".env", "copy"] {
        assert!(!read(name).stdout.contains(CANARY), "{name}");
    }
}

#[test]
fn a_link_makes_no_credential_of_a_file_that_anyone_may_read() {
    let lab = Lab::new();
    let (public, shared) = (lab.write("/tmp/public", "plain text"), lab.write("/tmp/shared", dotenv()));
    lab.symlink(&public, ".env");
    lab.symlink(&shared, ".env.local");
    let shell = lab.session(&[]);
    shell.read(&public).unwrap();
    assert_eq!(lab.labels(), NO_LABEL);
    let marks = fs::read_dir(format!("/proc/{}/fdinfo", lab.daemon_pid())).unwrap().flatten();
    let mark = format!(
        "fanotify ino:{:x} sdev:{:x} ",
        public.metadata().unwrap().ino(),
        public.metadata().unwrap().dev()
    );
    assert!(marks.flat_map(|entry| fs::read_to_string(entry.path())).all(|info| !info.contains(&mark)));
    shell.read(&shared).unwrap();
    assert_eq!(lab.labels(), ["secret"]);
}

#[test]
fn a_link_through_proc_shows_nothing_of_the_daemons() {
    let lab = Lab::with(&Setup { mode: Mode::Daemon, ..Setup::default() });
    let _session = lab.session(&[]);
    let root_only = lab.write("/run/root-only/policy.toml", "for_root_alone = 1");
    fs::set_permissions(root_only.parent().unwrap(), fs::Permissions::from_mode(0o700)).unwrap();
    let holder = Probe::start(&mut lab.root_command("lab-probe"));
    let descriptor: i32 = holder.step(Step::Open(root_only, libc::O_RDONLY)).unwrap();
    let (policy, own) = ("~/.config/taint-agent/policy.toml", lab.write("~/own.toml", "for_root_alone = 1"));
    let targets = [
        format!("/proc/{}/fd/{descriptor}", holder.pid()),
        "/proc/self/maps".into(),
        own.display().to_string(),
    ];
    for target in targets {
        let link = lab.symlink(&target, policy);
        let complaint = lab.run(&[], &["true"]).finish().failure();
        assert_eq!(complaint.contains("for_root_alone"), target.ends_with("own.toml"), "{complaint}");
        assert!(!complaint.contains("r--p"), "{complaint}");
        fs::remove_file(link).unwrap();
    }
}
