//! One function for each command. Each takes [`Options`], returns values and prints nothing.
//!
//! The program (`cli`) and the library (`api`) are both thin wrappers around this layer, so they
//! give the same answers. A command starts by building a `Session`, which holds the simulated
//! machine and process, and then calls into `diagnose` or `repair`.
//!
//! The *target* is the machine being checked: this one, or the directory or container image of
//! `--root`. A *finding* is one error, warning or note. `docs/architecture.md` describes the
//! layers.

mod addition;
mod baseline;
#[cfg(feature = "cli")]
mod bazel_copy;
mod bazel_inputs;
#[cfg(feature = "cli")]
mod bazel_links;
mod bundle;
mod check;
mod config;
mod diagnosis;
pub mod edit;
mod entry_point;
mod error;
mod fix;
mod import;
mod log;
mod offer;
mod options;
mod output_path;
mod proposal;
pub mod run;
mod session;
pub mod show;
mod suggestion;
mod unchecked;
pub mod undo;
mod users;
mod why;

#[cfg(feature = "cli")]
pub use bazel_copy::{CopyRequest, SharedDependency, bazel_copy};
#[cfg(feature = "cli")]
pub use bazel_links::bazel_links;
pub use bundle::bundle;
pub use check::check;
pub use config::nearest_config;
pub use diagnosis::{Answer, Diagnosis, LibraryUses};
pub use entry_point::entry_point;
pub use error::{Error, ErrorKind, Problem};
pub use fix::fix;
pub use import::why_import;
pub use log::{read_log, why_log};
pub use options::Options;
pub use proposal::{CommitResult, Proposal, Remark};
pub use suggestion::CommandSuggestion;
pub use users::{why_library, why_symbol};
pub use why::{tree, why, why_dlopen};

use crate::model::Name;

/// A progress callback that does nothing.
pub const NO_PROGRESS: crate::diagnose::audit::Progress = &|_| {};

/// The directory that printed paths are relative to. `None` in `/`, where they stay absolute.
pub fn current_dir() -> Option<Name> {
    let here = Name::from_os(std::env::current_dir().ok()?);
    (here != "/").then_some(here)
}
