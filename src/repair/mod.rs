//! Findings to a proved [`Plan`]. Nothing here writes.
//!
//! Every change is made in a [`Draft`], where loads see it. `planner` cures findings, and `relocation` frees a tree from
//! its place; `fix`, `bundle` and `launch` build the plans of the commands around them. A draft becomes a plan only if
//! it keeps within the user's [`Consent`], and `guard` finds no `regression`.

mod bundle;
mod consent;
mod diff;
mod draft;
mod fix;
mod guard;
mod hosts;
mod identity;
pub mod install_name;
mod intent;
pub mod launch;
pub mod manual;
mod plan;
mod planner;
mod portable;
mod regression;
mod relocation;
mod room;
mod seal;
mod snapshot;

pub use bundle::{Bundled, Job, TagRemark, bundle};
pub use consent::Consent;
pub use diff::Diff;
pub use draft::Draft;
pub use fix::{Drafted, Extent, Request, draft_fix, fix};
pub use guard::Watch;
pub use plan::{Plan, Repair};
pub use relocation::{Addition, RelocationRemark};
pub use seal::advise_on_seals;
