//! One function for each command. They take [`Options`] and return values, and print nothing.
//!
//! The program and the library are both thin shells over this layer, so their answers are the same.

mod addition;
mod baseline;
mod bundle;
mod check;
mod config;
#[cfg(feature = "cli")]
pub mod edit;
pub mod entry_point;
mod error;
mod fix;
mod import;
mod instead;
mod log;
mod offer;
mod options;
mod proposal;
#[cfg(feature = "cli")]
pub mod run;
mod session;
#[cfg(feature = "cli")]
pub mod show;
mod unchecked;
pub mod undo;
#[cfg(feature = "cli")]
pub mod users;
mod why;

pub use bundle::bundle;
pub use check::check;
pub use error::{Error, ErrorKind, Problem};
pub use fix::fix;
pub use instead::Instead;
pub use log::{read_log, why_log};
pub use options::Options;
pub use proposal::{Proposal, Remark};
pub use why::why;
#[cfg(feature = "cli")]
pub use {
    crate::diagnose::Pattern,
    config::nearest_config,
    import::why_import,
    proposal::Committed,
    session::current_folder,
    why::{Examination, tree, why_dlopen, why_symbol},
};

/// For a caller that shows no progress.
pub const NO_PROGRESS: crate::diagnose::audit::Progress = &|_| {};
