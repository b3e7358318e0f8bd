fn main() -> std::process::ExitCode {
    quantize::main()
}
