//! Runs ordinary tasks and attacks in the lab, with and without taint-agent.

use std::fs::File;

use anyhow::{Result, ensure};

use crate::shell::{Checked, root};
use crate::test::{cargo, cargo_as_root};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the scenarios whose names contain one of these
    filter: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    cargo("build").args(["--bins", "--tests"]).check()?;
    // Every session explains its refusals there, which would bury the tables.
    let log = root().join("target/eval.log");
    let mut eval = cargo_as_root("test")?;
    eval.env("LAB_PRODUCT", crate::package::release_binary()?);
    eval.args(["--example", "eval", "--"]).args(&options.filter).stderr(File::create(&log)?);
    ensure!(eval.status()?.success(), "the evaluation failed; its sessions' output is in {}", log.display());
    Ok(())
}
