//! A doctor for dynamic loading. It simulates Apple's dyld and glibc's loader without running anything, and says why a
//! load fails.
//!
//! [`why`] judges one binary, [`why_log`] an error message, and [`check`] a tree. [`fix`] and [`bundle`] return a
//! [`Plan`]; only [`Plan::commit`] and [`undo`] write files. All give the answers of the commands of the same names,
//! on macOS and on Linux, and none changes the state of the process.
//!
//! With `default-features = false` the command line and its dependencies are left out.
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

pub use api::{
    Attempt, Cause, Finding, Fix, Image, Plan, Receipt, Report, Severity, Source, Verdict, bundle,
    check, fix, undo, why, why_log,
};
pub use ops::{Error, ErrorKind, Options};

#[cfg(doctest)]
#[doc = include_str!("../docs/api.md")]
struct ApiExamples;

#[cfg(doctest)]
#[doc = include_str!("../docs/troubleshooting.md")]
struct TroubleshootingExamples;
