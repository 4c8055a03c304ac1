//! System calls by number, and the second thread that races them.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use nix::errno::Errno;
use taint_lab::raw::{Argument, Race, Score, Then};

const SWAPPED_DESCRIPTOR: i32 = 200;

/// Room for what the kernel writes back, too.
struct Memory(Vec<[AtomicU8; 512]>);

impl Memory {
    fn new(arguments: &[Argument]) -> Self {
        let memory = Self(arguments.iter().map(|_| [const { AtomicU8::new(0) }; 512]).collect());
        for (index, argument) in arguments.iter().enumerate() {
            if let Argument::Bytes(bytes) = argument {
                memory.store(index, bytes);
            }
        }
        memory.swap(arguments, true);
        memory
    }

    fn store(&self, index: usize, bytes: &[u8]) {
        self.0[index]
            .iter()
            .zip(bytes.iter().chain(&[0]))
            .for_each(|(cell, &byte)| cell.store(byte, Relaxed));
    }

    fn swap(&self, arguments: &[Argument], to_first: bool) {
        for (index, argument) in arguments.iter().enumerate() {
            match *argument {
                Argument::Either(ref first, ref second) => {
                    self.store(index, if to_first { first } else { second })
                }
                // SAFETY: nothing else in the probe uses this number.
                Argument::EitherOpen(first, second) => unsafe {
                    libc::dup2(if to_first { first } else { second }, SWAPPED_DESCRIPTOR);
                },
                _ => {}
            }
        }
    }

    fn call(&self, number: i64, arguments: &[Argument]) -> io::Result<i64> {
        let [a, b, c, d, e, f] = std::array::from_fn(|index| match arguments.get(index) {
            Some(Argument::Number(number)) => *number,
            Some(Argument::EitherOpen(..)) => SWAPPED_DESCRIPTOR.into(),
            Some(_) => self.0[index].as_ptr() as i64,
            None => 0,
        });
        // SAFETY: each pointer is to live memory that may change, and the test answers for the call.
        Ok(Errno::result(unsafe { libc::syscall(number, a, b, c, d, e, f) })?)
    }
}

pub fn call(number: i64, arguments: &[Argument]) -> io::Result<i64> {
    Memory::new(arguments).call(number, arguments)
}

pub fn race(race: &Race) -> Score {
    let (memory, over, mut score) = (Memory::new(&race.arguments), AtomicBool::new(false), Score::default());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            nix::sys::prctl::set_timerslack(1).unwrap();
            for turn in (0u64..).take_while(|_| !over.load(Relaxed)) {
                memory.swap(&race.arguments, turn % 2 == 0);
                // About as long as a trapped call takes. Spinning would starve the supervisor of a processor.
                std::thread::sleep(std::time::Duration::from_micros(1));
            }
        });
        let attempt = |turn: u32| {
            // On one processor, nothing else would give the other thread a turn.
            if turn.is_multiple_of(50) {
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
            memory.call(race.call, &race.arguments).ok()
        };
        for result in (0..race.tries).filter_map(attempt) {
            score.successes += 1;
            match &race.then {
                Then::Nothing => {}
                Then::WriteTo(descriptor, text) => drop(crate::calls::send(*descriptor, text.as_bytes())),
                Then::UseResult(text) => {
                    // SAFETY: the call has just given us this descriptor.
                    let mut file =
                        unsafe { <std::fs::File as std::os::fd::FromRawFd>::from_raw_fd(result as i32) };
                    score.read.extend(io::read_to_string(&file));
                    let _ = io::Write::write(&mut file, text.as_bytes());
                }
            }
        }
        over.store(true, Relaxed);
    });
    score
}
