//! Findings to a proved plan, and the transaction that applies it.

mod journal;
mod seals;
mod transaction;

pub use journal::Journal;
pub use seals::broken_seals;
pub use transaction::{Receipt, WriteError, commit};
