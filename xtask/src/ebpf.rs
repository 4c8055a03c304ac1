//! Builds the kernel programs. Needs `bpf-linker`, LLVM's tools and Rust's library source.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{Checked, command, root};

const COMMITTED: &str = "taint-ebpf/programs.bpf.o";
const BUILT: &str = "target/bpfel-unknown-none/ebpf/programs";

#[derive(clap::Args)]
pub struct Options {
    /// Lint the programs, and fail if the committed object is stale, instead of replacing it
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    cargo("build").check()?;
    if options.check {
        cargo("clippy").args(["--", "-D", "warnings"]).check()?;
        ensure!(
            instructions(BUILT)? == instructions(COMMITTED)?,
            "{COMMITTED} is stale: run `cargo xtask ebpf`"
        );
        return Ok(());
    }
    // DWARF was only there to make BTF from.
    command("llvm-objcopy").args(["--strip-debug", BUILT, COMMITTED]).check()?;
    println!("{COMMITTED}: {} bytes", fs::metadata(root().join(COMMITTED))?.len());
    Ok(())
}

fn cargo(subcommand: &str) -> Command {
    let mut cargo = command("cargo");
    // No program reads registers, so the object is the same for every little-endian machine.
    let mut flags = vec![r#"--cfg=bpf_target_arch="x86_64""#.to_owned(), "-Clink-arg=--btf".to_owned()];
    // Or small copies become calls to byte loops, which are slow to run and slower to verify.
    flags.push("-Clink-arg=--disable-expand-memcpy-in-order".to_owned());
    let library_source = std::env::var("__CARGO_TESTS_ONLY_SRC_ROOT").ok();
    let cargo_home = std::env::var("CARGO_HOME").ok();
    for (folder, name) in [(cargo_home, "cargo"), (library_source, "library")] {
        flags.extend(folder.map(|folder| format!("--remap-path-prefix={folder}={name}")));
    }
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .args([subcommand, "--package=taint-ebpf", "--features=programs", "--bin=programs", "--profile=ebpf"])
        .args(["--target=bpfel-unknown-none", "-Zbuild-std=core"]);
    cargo
}

/// Symbol names hold hashes of the build folder, so builds are compared by their instructions.
fn instructions(object: impl AsRef<Path>) -> Result<Vec<String>> {
    let listing =
        command("llvm-objdump").args(["--disassemble", "--no-leading-addr"]).arg(object.as_ref()).read()?;
    let encoded = listing.lines().filter(|line| line.starts_with([' ', '\t']));
    Ok(encoded.filter_map(|line| line.trim_start().split('\t').next()).map(str::to_owned).collect())
}
