//! Development tasks: `cargo xtask --help`.

mod ebpf;
mod eval;
mod shell;
mod test;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the unit tests, and every suite in every mode
    Test(test::Options),
    /// Build the kernel programs into the object that the binary embeds
    Ebpf(ebpf::Options),
    /// Run ordinary tasks and attacks under each preset, and print the tables of docs/evaluation.md
    Eval(eval::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Test(options) => test::run(&options),
        Task::Eval(options) => eval::run(&options),
        Task::Ebpf(options) => ebpf::run(&options),
    }
}
