//! Runs the benchmarks, on release builds.

use std::path::PathBuf;

use anyhow::Result;

use crate::shell::{Checked, as_root, command, root};

pub const PEERS: &str = "target/peers";
const CRATES: [&str; 3] = ["sandlock-cli@0.9.0", "nono-cli@0.81.0", "actplane@0.1.8"];
const NPM_PACKAGE: &str = "@anthropic-ai/sandbox-runtime@0.0.84";

#[derive(clap::Args)]
pub struct Options {
    /// First install sandlock, nono, ActPlane and sandbox-runtime under target/, which takes a while
    #[arg(long)]
    install_peers: bool,
    /// Only these, such as launch, hook, calls or files
    sections: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    std::fs::create_dir_all(root().join(PEERS))?;
    if options.install_peers {
        command(env!("CARGO")).args(["install", "--root", PEERS]).args(CRATES).check()?;
        command("npm")
            .args(["install", "--no-audit", "--no-fund", "--prefix", PEERS, NPM_PACKAGE])
            .check()?;
    }
    crate::package::release_binary()?;
    let toolchain = command("rustc").args(["--print", "sysroot"]).read()?;
    let mut bench = as_root("env")?;
    bench.arg(format!("LAB_PEERS={}", root().join(PEERS).display())).arg(format!("LAB_RUST={toolchain}"));
    bench.arg(binary()?).args(&options.sections).check()
}

pub fn binary() -> Result<PathBuf> {
    command(env!("CARGO"))
        .args(["build", "--quiet", "--release", "--package=taint-lab", "--bins"])
        .check()?;
    Ok(root().join("target/release/lab-bench"))
}
