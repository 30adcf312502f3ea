fn main() -> std::process::ExitCode {
    walmask::cli::main()
}
