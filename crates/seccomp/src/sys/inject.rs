//! Makes another process's thread run system calls, for what only it can do: give up its
//! capabilities, or close a descriptor.
//!
//! The thread is killed if the tracing thread ends without [`Stopped::release`], so any failure closes.

use std::time::Duration;

use libc::{c_long, user_regs_struct};
use rustix::io::{Errno, Result};
use taint_system::process::Process;
use taint_system::syscall::{check, field};

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
const PTRACE_GETSIGMASK: u32 = 0x420a;
const PTRACE_SETSIGMASK: u32 = 0x420b;

#[cfg(target_arch = "x86_64")]
mod arch {
    use libc::user_regs_struct;

    pub const SYSCALL: &[u8] = &[0x0f, 0x05];

    pub fn prepare(regs: &mut user_regs_struct, at: u64, number: u64, args: [u64; 3]) {
        // Without a pending call, the kernel does not try to restart one.
        (regs.rip, regs.rax, regs.orig_rax) = (at, number, u64::MAX);
        [regs.rdi, regs.rsi, regs.rdx] = args;
    }

    pub fn result(regs: &mut user_regs_struct) -> &mut u64 {
        &mut regs.rax
    }

    pub fn stack(regs: &user_regs_struct) -> u64 {
        regs.rsp
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use libc::user_regs_struct;

    pub const SYSCALL: &[u8] = &[0x01, 0x00, 0x00, 0xd4];

    pub fn prepare(regs: &mut user_regs_struct, at: u64, number: u64, args: [u64; 3]) {
        (regs.pc, regs.regs[8]) = (at, number);
        regs.regs[..3].copy_from_slice(&args);
    }

    pub fn result(regs: &mut user_regs_struct) -> &mut u64 {
        &mut regs.regs[0]
    }

    pub fn stack(regs: &user_regs_struct) -> u64 {
        regs.sp
    }
}

/// A thread that will run no more of its own code until it is released.
pub struct Seized(Process);

pub struct Stopped {
    thread: Seized,
    registers: user_regs_struct,
    blocked_signals: u64,
    instruction: u64,
}

impl Seized {
    pub fn new(task: Process) -> Result<Self> {
        let thread = Self(task);
        thread.order(libc::PTRACE_SEIZE as _, libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACESYSGOOD)?;
        thread.order(libc::PTRACE_INTERRUPT as _, 0)?;
        Ok(thread)
    }

    /// # Safety
    /// `data` must be what `request` takes: a value, or the address of enough memory.
    unsafe fn ptrace(&self, request: u32, address: usize, data: usize) -> Result<i64> {
        let (request, tid) = (c_long::from(request), c_long::from(self.0.0));
        // SAFETY: the caller vouches for `data`.
        check(unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) })
    }

    fn order(&self, request: u32, value: i32) -> Result<()> {
        // SAFETY: only requests that take a value come here.
        unsafe { self.ptrace(request, 0, value as usize) }.map(drop)
    }

    fn move_registers(&self, request: u32, registers: &mut user_regs_struct) -> Result<()> {
        let iov_base = std::ptr::from_mut(registers).cast();
        let mut area = libc::iovec { iov_base, iov_len: size_of::<user_regs_struct>() };
        // SAFETY: `area` describes `registers`.
        unsafe { self.ptrace(request, libc::NT_PRSTATUS as usize, &raw mut area as usize) }.map(drop)
    }

    fn move_signal_mask(&self, request: u32, mask: &mut u64) -> Result<()> {
        // SAFETY: the kernel's signal set is one `u64`.
        unsafe { self.ptrace(request, size_of::<u64>(), std::ptr::from_mut(mask) as usize) }.map(drop)
    }

    /// Polls, because the session's reaper may take the status that `wait` would give.
    fn next_stop(&self) -> Result<libc::siginfo_t> {
        let mut pause = Duration::from_micros(20);
        loop {
            // SAFETY: the structure holds only integers, and is what the request fills.
            unsafe {
                let mut stop: libc::siginfo_t = std::mem::zeroed();
                match self.ptrace(libc::PTRACE_GETSIGINFO as _, 0, &raw mut stop as usize) {
                    Err(Errno::SRCH) if self.0.is_alive() => std::thread::sleep(pause),
                    other => return other.map(|_| stop),
                }
            }
            pause = Duration::from_millis(20).min(pause * 2);
        }
    }

    /// Waits for the interrupt's own stop, handing on the signals that come first.
    fn settle(&self) -> Result<()> {
        loop {
            let stop = self.next_stop()?;
            if stop.si_code >> 8 == libc::PTRACE_EVENT_STOP {
                return Ok(());
            }
            self.order(libc::PTRACE_INTERRUPT as _, 0)?;
            self.order(libc::PTRACE_CONT as _, stop.si_signo)?;
        }
    }

    pub fn stop(self) -> Result<Stopped> {
        self.settle()?;
        // SAFETY: the structure holds only integers.
        let (mut registers, mut blocked_signals) = (unsafe { std::mem::zeroed() }, 0);
        self.move_registers(libc::PTRACE_GETREGSET as _, &mut registers)?;
        self.move_signal_mask(PTRACE_GETSIGMASK, &mut blocked_signals)?;
        self.move_signal_mask(PTRACE_SETSIGMASK, &mut { u64::MAX })?;
        let instruction = vdso(self.0)? + instruction_offset()?;
        Ok(Stopped { thread: self, registers, blocked_signals, instruction })
    }
}

/// The vDSO has a system call instruction to borrow.
fn vdso(task: Process) -> Result<u64> {
    let vector = task.file("auxv")?;
    let entry =
        vector.chunks(16).find(|entry| field(entry, 0).map(u64::from_ne_bytes) == Ok(libc::AT_SYSINFO_EHDR));
    field(entry.ok_or(Errno::NOSYS)?, 8).map(u64::from_ne_bytes)
}

fn instruction_offset() -> Result<u64> {
    // SAFETY: the vDSO is mapped for the life of the process, and is at least a page long.
    let page = unsafe {
        let start = libc::getauxval(libc::AT_SYSINFO_EHDR) as *const [u8; 4096];
        start.as_ref().ok_or(Errno::NOSYS)?
    };
    let step = if cfg!(target_arch = "aarch64") { 4 } else { 1 };
    let found = (0..page.len()).step_by(step).find(|&at| page[at..].starts_with(arch::SYSCALL));
    found.map(|at| at as u64).ok_or(Errno::NOSYS)
}

impl Stopped {
    /// Runs `work` with the address of `bytes`, which are put below the thread's stack for that long.
    pub fn with_bytes<T>(&self, bytes: &[u8], work: impl FnOnce(u64) -> Result<T>) -> Result<T> {
        const RED_ZONE: u64 = 128;
        let (task, at) =
            (self.thread.0, arch::stack(&self.registers).wrapping_sub(RED_ZONE + bytes.len() as u64) & !15);
        let saved = task.read(at, bytes.len())?;
        task.write(at, bytes)?;
        let result = work(at);
        task.write(at, &saved).and(result)
    }

    /// Changes what the call that the thread has just made returns.
    pub fn set_result(&mut self, result: Result<u64>) {
        *arch::result(&mut self.registers) =
            result.unwrap_or_else(|errno| -i64::from(errno.raw_os_error()) as u64);
    }

    pub fn call(&self, number: c_long, args: [u64; 3]) -> Result<u64> {
        let mut registers = self.registers;
        arch::prepare(&mut registers, self.instruction, number as u64, args);
        self.thread.move_registers(libc::PTRACE_SETREGSET as _, &mut registers)?;
        for _entry_then_exit in 0..2 {
            self.thread.order(libc::PTRACE_SYSCALL as _, 0)?;
            if self.thread.next_stop()?.si_code != SYSCALL_STOP {
                return Err(Errno::INTR);
            }
        }
        self.thread.move_registers(libc::PTRACE_GETREGSET as _, &mut registers)?;
        match *arch::result(&mut registers) as i64 {
            negated @ -4095..0 => Err(Errno::from_raw_os_error(-negated as i32)),
            value => Ok(value as u64),
        }
    }

    pub fn release(mut self) -> Result<()> {
        // Leaves from the kind of stop at which it was taken, so an interrupted call restarts.
        self.thread.order(libc::PTRACE_INTERRUPT as _, 0)?;
        self.thread.order(libc::PTRACE_CONT as _, 0)?;
        self.thread.settle()?;
        self.thread.move_registers(libc::PTRACE_SETREGSET as _, &mut self.registers)?;
        self.thread.move_signal_mask(PTRACE_SETSIGMASK, &mut self.blocked_signals)?;
        self.thread.order(libc::PTRACE_DETACH as _, 0)
    }
}
