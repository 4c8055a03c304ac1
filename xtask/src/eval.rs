//! Runs ordinary tasks and attacks in the lab, with and without taint-agent.

use anyhow::Result;

use crate::shell::Checked;
use crate::test::{cargo, cargo_as_root};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the scenarios whose names contain one of these
    filter: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    cargo("build").args(["--bins", "--examples"]).check()?;
    let mut eval = cargo_as_root("run")?;
    eval.args(["--example", "eval", "--"]).args(&options.filter).check()
}
