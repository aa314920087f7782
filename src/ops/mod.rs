//! One function for each command. They take [`Options`] and return values, and print nothing.
//!
//! The program and the library are both thin shells over this layer, so their answers are the same.

mod addition;
mod baseline;
mod bundle;
mod check;
mod config;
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
pub mod run;
mod session;
pub mod show;
mod unchecked;
pub mod undo;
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
pub use {
    crate::diagnose::Pattern,
    config::nearest_config,
    import::why_import,
    proposal::Committed,
    session::current_dir,
    why::{Examination, tree, why_dlopen, why_symbol},
};

/// For a caller that shows no progress.
pub const NO_PROGRESS: crate::diagnose::audit::Progress = &|_| {};
