fn main() -> std::process::ExitCode {
    taint_agent::cli::main()
}
