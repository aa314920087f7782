//! Findings to a proved [`Plan`]. Nothing here writes.
//!
//! Every change is made in a [`Draft`], where loads see it. `planner` cures findings; `fix`, `bundle` and `launch`
//! build the plans of the three commands around it; and `guard` has the last word on each of them.

mod bundle;
mod consent;
mod diff;
mod draft;
mod fix;
mod guard;
#[cfg(feature = "cli")]
pub mod install_name;
#[cfg(feature = "cli")]
pub mod launch;
pub mod manual;
mod plan;
mod planner;
mod portable;
mod relocate;
mod seal;
mod snapshot;

pub use bundle::{Bundled, Job, bundle};
pub use consent::Consent;
pub use diff::Diff;
pub use draft::Draft;
pub use fix::{Drafted, Extent, draft_fix, fix};
pub use guard::Watch;
pub use plan::{Plan, Repair};
pub use seal::advise_on_seals;
