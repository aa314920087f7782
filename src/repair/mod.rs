//! Findings to a proved plan, and the transaction that applies it.

mod bundle;
mod diff;
mod draft;
mod guard;
pub mod install_name;
pub mod launch;
pub mod manual;
mod plan;
mod portable;
mod proof;
mod record;
mod relocate;
mod seals;

pub use crate::write::journal::{Entry as JournalEntry, Journal, State as JournalState};
pub use crate::write::{WriteError, commit, forget, undo};
pub use bundle::{Bundled, bundle, pack_wheel};
pub use draft::{Draft, Mark};
pub use guard::{Approval, Watch};
pub use plan::{Consent, Repairs, images_of, plan};
pub use portable::cut_ties;
pub use record::renew_records;
pub use relocate::relocate;
pub use seals::broken_seals;
