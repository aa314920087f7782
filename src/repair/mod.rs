//! Turns findings into a verified [`WritePlan`]. Nothing here writes to disk.
//!
//! Every change is first made in a [`Draft`], an overlay that simulated loads can see. Two engines
//! make changes: `planner` fixes findings by trying their remedies, and `relocation` makes a tree
//! work wherever it is moved. `fix`, `bundle`, `launch` and `install_name` build the plans for the
//! commands `fix`, `bundle`, `run` and `edit`, and `flat_copy` prepares copies for `fix`. Except for those two, a draft becomes a plan only if it
//! stays within the user's [`Consent`] and passes the regression check (`guard`, `regression`).
//!
//! `docs/terms.md` defines the project's terms, such as *tree*, *client*, *finding* and *seal*.

mod bundle;
mod consent;
mod diff;
mod draft;
mod edit_warnings;
mod fix;
#[cfg(feature = "cli")]
pub mod flat_copy;
mod guard;
mod header_space;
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
mod seal;
mod snapshot;

pub use bundle::{BundleJob, TagRemark, bundle};
pub use consent::Consent;
pub use diff::Diff;
pub use draft::Draft;
pub use fix::{Drafted, FixRequest, SealRenewal, draft_fix, fix};
pub use guard::Workload;
pub use plan::{Repair, WritePlan};
pub use relocation::{Addition, RelocationRemark};
pub use seal::advise_on_seals;
