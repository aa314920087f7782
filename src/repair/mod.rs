//! Findings to a proved plan, and the transaction that applies it.

mod bundle;
mod diff;
mod draft;
pub mod install_name;
pub mod journal;
pub mod launch;
mod plan;
mod portable;
mod proof;
mod relocate;
mod seals;
mod transaction;

pub use bundle::{Bundled, bundle, pack_wheel};
pub use draft::{Draft, Mark};
pub use journal::{Entry as JournalEntry, Journal, State as JournalState};
pub use plan::{Consent, Repairs, images_of, plan};
pub use portable::cut_ties;
pub use relocate::relocate;
pub use seals::broken_seals;
pub use transaction::{WriteError, commit, forget, undo};
