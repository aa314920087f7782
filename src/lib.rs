//! A doctor for dynamic loading. It simulates Apple's dyld and glibc's loader without running anything, and says why a
//! load fails.
//!
//! [`why`] judges one binary and [`check`] audits a tree. Both only read files, and both work on Mach-O and ELF, on
//! macOS and on Linux. With `default-features = false` the command line and its dependencies are left out.
//!
//! ```
//! use dyldoc::{Options, Severity, Verdict};
//!
//! let mut options = Options::default();
//! options.macos = Some("15.4".into());
//! let report = dyldoc::why("fixtures-macho/bazel-tree/bazel-bin/cc/gen_ops", &options)?;
//! assert_eq!(report.verdict(), Verdict::Fails);
//!
//! let error = report.findings().find(|finding| finding.severity() == Severity::Error).unwrap();
//! assert_eq!(error.code(), "library-not-loaded");
//! assert_eq!(error.dependency().unwrap(), "@rpath/libcudart.7.5.dylib");
//! assert_eq!(error.causes().next().unwrap().code(), "origin-in-rpath");
//! # Ok::<(), dyldoc::Error>(())
//! ```

// The program uses more of the layers than the library does. The default build finds what neither uses.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]
#![cfg_attr(fuzzing, allow(missing_docs))]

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
mod repair;
#[cfg(feature = "cli")]
mod report;
mod session;
mod target;
mod write;

pub use api::{Attempt, Cause, Finding, Fix, Image, Report, Severity, Source, Verdict, check, why};
pub use session::{Error, Options};

#[cfg(doctest)]
#[doc = include_str!("../docs/installing.md")]
struct InstallingExample;
