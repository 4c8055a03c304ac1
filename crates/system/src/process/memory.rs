//! Reads and writes another process's memory.

use std::io::{IoSlice, IoSliceMut};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use rustix::io::{Errno, Result};

use super::Process;
use crate::syscall::from_nix;

const PAGE_BYTES: usize = 4096;

impl Process {
    fn read_some(self, address: u64, buffer: &mut [u8]) -> Result<usize> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        process_vm_readv(Pid::from_raw(self.0 as i32), &mut [IoSliceMut::new(buffer)], &remote)
            .map_err(from_nix)
    }

    pub fn read(self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let complete = length == 0 || self.read_some(address, &mut bytes)? == length;
        complete.then_some(bytes).ok_or(Errno::FAULT)
    }

    /// A C string of fewer than `limit` bytes.
    pub fn read_string(self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        let mut chunk = [0; 256];
        while string.len() < limit {
            let at = address.wrapping_add(string.len() as u64);
            let room = chunk.len().min(PAGE_BYTES - at as usize % PAGE_BYTES).min(limit - string.len());
            let length = self.read_some(at, &mut chunk[..room])?;
            let end = chunk[..length].iter().position(|&byte| byte == 0);
            string.extend_from_slice(&chunk[..end.unwrap_or(length)]);
            if end.is_some() {
                return Ok(string);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let written = process_vm_writev(Pid::from_raw(self.0 as i32), &[IoSlice::new(bytes)], &remote);
        (written.map_err(from_nix)? == bytes.len()).then_some(()).ok_or(Errno::FAULT)
    }
}
