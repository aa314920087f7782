//! Turns results into text. Nothing here simulates a load or prints.
//!
//! `words` holds the sentences, and `worded` applies them to a whole report. The other modules lay
//! the result out for a terminal, as JSON, or for a CI service.

pub mod ci;
pub mod diagnosis;
pub mod explain;
pub mod findings;
pub mod graph;
pub mod journal;
pub mod json;
pub mod launch;
pub mod plan;
pub mod searches;
pub mod show;
mod style;
pub mod tree;
pub mod worded;
pub mod words;
mod wrap;

pub use style::Style;
