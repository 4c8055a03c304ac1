//! The kernel programs. They decide nothing themselves: the daemon compiles the policy into the
//! tables in [`maps`], and these look verdicts up.
#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "all of this runs in the kernel, behind its verifier")]

mod address;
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
