//! The program that Lambda starts as `bootstrap`.

fn main() -> std::process::ExitCode {
    kreach_relay::main()
}
