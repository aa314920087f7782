//! The tests that run the `dyldoc` program, with a module for each topic.
//!
//! They are threads of one process. A test sets variables, limits and the working directory only on
//! the commands that it starts, and writes anything that will be executed with `Sandbox::write`.

#[path = "../support/mod.rs"]
mod support;

#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod archives;
#[cfg(target_os = "linux")]
mod bazel;
mod builder;
mod bundle;
mod cache;
mod check;
mod cli;
mod corpus;
mod damaged;
mod edit;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod elf;
mod explain;
mod failures;
mod fix;
mod gate;
mod generate;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod harm;
mod library;
mod log;
mod manual;
mod output;
mod recorded;
mod relocation;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod run;
mod sdk;
mod seal;
mod undo;
mod verdict;
mod writing;
