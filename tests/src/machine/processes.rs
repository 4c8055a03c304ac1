//! Finds the processes that were started in a lab, and ends them.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::Namespaces;
use crate::{Lab, wait_until};

/// The living processes in either namespace, apart from this one.
fn members(namespaces: &Namespaces) -> Vec<Pid> {
    let inode = |file: &File| file.metadata().unwrap().ino();
    let wanted = [
        ("mnt", inode(&namespaces.mounts)),
        ("net", inode(&namespaces.network)),
    ];
    let is_member = |pid: &Pid| {
        let is_in = |(kind, inode)| {
            fs::metadata(format!("/proc/{pid}/ns/{kind}")).is_ok_and(|found| found.ino() == inode)
        };
        *pid != Pid::this() && wanted.into_iter().any(is_in)
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(Pid::from_raw)
        .filter(is_member)
        .collect()
}

pub(crate) fn kill_all_in(namespaces: &Namespaces) {
    wait_until("the lab's processes to end", || {
        let members = members(namespaces);
        for &pid in &members {
            let _ = kill(pid, Signal::SIGKILL);
        }
        members.is_empty()
    });
}

fn cgroup_folder(name: &str) -> PathBuf {
    let mounts = fs::read_to_string("/proc/thread-self/mounts").unwrap();
    let mut mounts = mounts
        .lines()
        .map(|line| line.split(' ').collect::<Vec<_>>());
    Path::new(
        mounts
            .find(|fields| fields[2] == "cgroup2")
            .expect("cgroup v2 is mounted")[1],
    )
    .join(name)
}

pub(crate) fn remove_cgroup(name: &str) {
    let folder = cgroup_folder(name);
    wait_until("the lab's cgroup to empty", || {
        let _ = fs::write(folder.join("cgroup.kill"), "1");
        remove_folders(&folder);
        !folder.exists()
    });
}

fn remove_folders(folder: &Path) {
    for entry in fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.path().is_dir())
    {
        remove_folders(&entry.path());
    }
    let _ = fs::remove_dir(folder);
}

impl Lab {
    /// The lab's processes, each with its arguments.
    pub fn processes(&self) -> Vec<(Pid, Vec<String>)> {
        let arguments = |pid| {
            Some(
                fs::read_to_string(format!("/proc/{pid}/cmdline"))
                    .ok()?
                    .split_terminator('\0')
                    .map(Into::into)
                    .collect(),
            )
        };
        members(&self.inside)
            .into_iter()
            .filter_map(|pid| Some((pid, arguments(pid)?)))
            .collect()
    }

    /// Where the daemon puts its sessions' cgroups.
    pub fn cgroup_folder(&self) -> PathBuf {
        cgroup_folder(&self.cgroup)
    }
}
