//! The `taint-agent` binary: the command line, and the daemon that it can start.
//!
//! docs/architecture.md says how it uses the crates in `crates/`.

mod cli;
mod daemon;

fn main() -> std::process::ExitCode {
    if cfg!(target_feature = "crt-static") {
        taint_system::user::use_built_in_lookups();
    }
    cli::main()
}
