//! The `dyldoc` program.

fn main() -> std::process::ExitCode {
    dyldoc::cli::main()
}
