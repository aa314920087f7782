//! Results to text. Nothing here resolves anything, or prints.
//!
//! `words` has the sentences, and `worded` applies them to a whole report. The other modules lay that out for a
//! terminal, as JSON or for a CI service.

#[cfg(feature = "cli")]
pub mod ci;
#[cfg(feature = "cli")]
pub mod explain;
#[cfg(feature = "cli")]
pub mod findings;
#[cfg(feature = "cli")]
pub mod graph;
#[cfg(feature = "cli")]
pub mod journal;
#[cfg(feature = "cli")]
pub mod json;
#[cfg(feature = "cli")]
pub mod launch;
#[cfg(feature = "cli")]
pub mod plan;
pub mod searches;
#[cfg(feature = "cli")]
pub mod show;
#[cfg(feature = "cli")]
mod style;
#[cfg(feature = "cli")]
pub mod tree;
pub mod worded;
pub mod words;
#[cfg(feature = "cli")]
mod wrap;

#[cfg(feature = "cli")]
pub use style::Style;
