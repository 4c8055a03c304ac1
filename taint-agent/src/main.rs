//! The `taint-agent` binary: the command line, and the daemon that it can start.
//!
//! docs/architecture.md says how it uses the crates in `crates/`.

mod cli;
mod daemon;

fn main() -> std::process::ExitCode {
    cli::main()
}
