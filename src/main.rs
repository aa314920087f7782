//! The `dyldoc` program.

fn main() {}
