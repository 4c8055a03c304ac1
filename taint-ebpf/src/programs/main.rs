//! The kernel programs. They gather facts from the kernel and from the tables in [`maps`], which the daemon
//! writes, pass them to `taint_rules`, and carry its verdicts out.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(unsafe_code, reason = "all of this runs in the kernel, behind its verifier")]

mod connect;
mod egress;
mod kernel;
mod lineage;
mod maps;
mod network;
mod packet;
mod security;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
