//! Findings to a proved plan, and the transaction that applies it.

pub mod install_name;
mod journal;
mod seals;
mod transaction;

pub use journal::{Entry as JournalEntry, Journal, State as JournalState};
pub use seals::broken_seals;
pub use transaction::{Receipt, WriteError, commit, forget, undo};
