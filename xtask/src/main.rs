//! Development tasks: `cargo xtask --help`.

mod bench;
mod ebpf;
mod eval;
mod package;
mod shell;
mod test;
mod vm;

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
    /// Run the conformance suite and the service test in QEMU guests
    Vm(vm::Options),
    /// Time taint-agent beside a bare process and its peers, and print the tables of docs/performance.md
    Bench(bench::Options),
    /// Build a .deb and a static tarball in target/package
    Package,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Test(options) => test::run(&options),
        Task::Eval(options) => eval::run(&options),
        Task::Ebpf(options) => ebpf::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Package => package::run(),
    }
}
