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
    let wanted = [("mnt", inode(&namespaces.mounts)), ("net", inode(&namespaces.network))];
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

fn kill_all_in(namespaces: &Namespaces) {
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
    let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    Path::new(mounts.find(|fields| fields[2] == "cgroup2").expect("cgroup v2 is mounted")[1]).join(name)
}

fn remove_cgroup(name: &str) {
    let folder = cgroup_folder(name);
    wait_until("the lab's cgroup to empty", || {
        let _ = fs::write(folder.join("cgroup.kill"), "1");
        remove_folders(&folder);
        !folder.exists()
    });
}

fn remove_folders(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir()) {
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
        members(&self.inside).into_iter().filter_map(|pid| Some((pid, arguments(pid)?))).collect()
    }

    /// Kills one of the lab's processes, and waits until it is gone.
    #[track_caller]
    pub fn kill(&self, pid: Pid) {
        assert!(members(&self.inside).contains(&pid), "{pid} is not the lab's");
        kill(pid, Signal::SIGKILL).unwrap();
        self.wait_for_death(pid);
    }

    pub fn kill_everything(&self) {
        kill_all_in(&self.inside);
        drop(self.daemon.take());
        remove_cgroup(&self.cgroup);
    }

    #[track_caller]
    pub fn wait_for_death(&self, pid: Pid) {
        // Its descriptors stay open until the last of its threads has exited.
        wait_until("a killed process to end", || {
            let mut threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            threads.all(|thread| {
                fs::read_to_string(thread.path().join("status"))
                    .ok()
                    .is_none_or(|status| status.contains("(zombie)"))
            })
        });
    }

    /// Where the daemon puts its sessions' cgroups.
    pub fn cgroup_folder(&self) -> PathBuf {
        cgroup_folder(&self.cgroup)
    }
}
