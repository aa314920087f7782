//! A doctor for dynamic loading.

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod diagnose;
mod format;
mod loader;
mod model;
mod repair;
#[cfg(feature = "cli")]
mod report;
mod session;
mod target;
