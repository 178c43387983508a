fn main() -> std::process::ExitCode {
    orchestrate::main()
}
