#[global_allocator]
static ALLOCATOR: quantize::Allocator = quantize::Allocator;

fn main() -> std::process::ExitCode {
    quantize::main()
}
