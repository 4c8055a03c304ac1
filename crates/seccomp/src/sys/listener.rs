//! The descriptor on which trapped calls arrive and are answered: seccomp_unotify(2).

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Result;
use taint_system::syscall::check;

pub type Notification = libc::seccomp_notif;

const SYNC_WAKE_UP: libc::c_ulong = 1;

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        // Hands the processor straight over between caller and supervisor. Before Linux 6.6 this
        // fails, and calls are only slower.
        // SAFETY: the request takes its argument by value.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(descriptor)
    }

    /// # Safety
    /// `T` must be the structure that `request` takes.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i64> {
        // SAFETY: the caller vouches for the type, and the reference keeps it valid.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }

    pub fn receive(&self) -> Result<Notification> {
        // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
        unsafe {
            let mut notification: Notification = std::mem::zeroed();
            self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification)?;
            Ok(notification)
        }
    }

    /// Whether the caller still waits, and so its thread id still means that thread.
    pub fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: the request reads one `u64`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    pub fn resume(&self, id: u64) {
        self.send(id, 0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    pub fn answer(&self, id: u64, result: Result<i64>) {
        match result {
            Ok(value) => self.send(id, value, 0, 0),
            Err(errno) => self.send(id, 0, -errno.raw_os_error(), 0),
        }
    }

    fn send(&self, id: u64, val: i64, error: i32, flags: u32) {
        let mut response = libc::seccomp_notif_resp { id, val, error, flags };
        // It fails only when the caller has died.
        // SAFETY: this is the request's structure.
        let _ = unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// Gives the caller a copy of `file`. With `and_answer`, its number is also the call's result.
    pub fn give(&self, id: u64, file: BorrowedFd, cloexec: bool, and_answer: bool) -> Result<i64> {
        self.add(id, file, cloexec, if and_answer { libc::SECCOMP_ADDFD_FLAG_SEND as u32 } else { 0 }, 0)
    }

    /// Gives the caller a copy of `file` under this number.
    pub fn give_as(&self, id: u64, file: BorrowedFd, cloexec: bool, number: u32) -> Result<i64> {
        self.add(id, file, cloexec, libc::SECCOMP_ADDFD_FLAG_SETFD as u32, number)
    }

    fn add(&self, id: u64, file: BorrowedFd, cloexec: bool, flags: u32, newfd: u32) -> Result<i64> {
        let mut gift = libc::seccomp_notif_addfd {
            id,
            flags,
            srcfd: file.as_raw_fd() as u32,
            newfd,
            newfd_flags: if cloexec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: this is the request's structure.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut gift) }
    }
}
