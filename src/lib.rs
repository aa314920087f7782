//! Diagnoses and repairs dynamic library loading errors. dyldoc simulates Apple's dyld and the
//! glibc and musl loaders without running anything, on both macOS and Linux.
//!
//! The library has a function for each command of the `dyldoc` program:
//!
//! | To | Call | Result |
//! |---|---|---|
//! | Find out why a binary does not load | [`why`], [`why_log`], [`why_import`], [`why_dlopen`] | [`Report`] |
//! | Query the dependency graph | [`tree`], [`why_library`], [`why_symbol`] | [`Report`] |
//! | Check directories and archives | [`check`] | [`Report`] |
//! | Read a binary's headers, imports and exports | [`show`] | [`Binary`] |
//! | Plan a repair | [`fix`], [`bundle`] | [`Plan`] |
//! | Change files | [`Plan::commit`], [`edit`], [`undo`] | [`Receipt`] |
//! | List earlier changes | [`history`] | [`History`] |
//! | Start a tool that cannot find its libraries | [`plan_run`], [`prepare_run`] | [`Run`] |
//!
//! Results implement `Display`, which gives the program's text. Where the program has JSON output,
//! they also implement `serde::Serialize`, which gives the same JSON.
//!
//! The library does not print or change the state of the process, and it starts no other process
//! except `strip` and `rpm` when bundling. It reads a `dyldoc.toml` only if [`Options::config`]
//! names one. Set `default-features = false` to leave out the command line and its dependencies.
//!
//! ```
//! use dyldoc::{Options, Severity, Verdict};
//!
//! let mut options = Options::default();
//! options.macos = Some("15.4".into());
//! # options.arch = Some("arm64".into());
//! let report = dyldoc::why("fixtures-macho/bazel-tree/bazel-bin/cc/gen_ops", &options)?;
//! assert_eq!(report.verdict(), Verdict::Fails);
//!
//! let error = report.findings().find(|finding| finding.severity() == Severity::Error).unwrap();
//! assert_eq!(error.code(), "library-not-loaded");
//! assert_eq!(error.dependency().unwrap(), "@rpath/libcudart.7.5.dylib");
//! assert_eq!(error.causes().next().unwrap().code(), "origin-in-rpath");
//! # Ok::<(), dyldoc::Error>(())
//! ```

#![cfg_attr(fuzzing, allow(missing_docs, unfulfilled_lint_expectations))]

mod api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod diagnose;
mod format;
#[cfg(fuzzing)]
pub mod fuzzing;
mod loader;
mod model;
mod ops;
mod package;
mod repair;
mod report;
mod vfs;
mod write;

pub use api::*;
pub use ops::undo::ChangeState;
pub use ops::{Error, ErrorKind, Options};

#[cfg(doctest)]
#[doc = include_str!("../docs/api.md")]
struct ApiExamples;

#[cfg(doctest)]
#[doc = include_str!("../docs/troubleshooting.md")]
struct TroubleshootingExamples;
