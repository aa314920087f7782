//! Apple's dyld, from macOS 10.11 on. `docs/dyld-rules.md` has the rules that the R-numbers here refer to.

mod answers;
mod bind;
mod candidates;
mod environment;
mod folding;
mod halts;
mod logged;
mod long_rpaths;
mod message;
mod platforms;
mod policy;
mod probe;
mod sdk;
mod search;
mod stubs;
#[cfg(feature = "cli")]
mod suppliers;
mod system;
mod system_libraries;
pub mod validate;
mod versioned;
mod visit;

pub use policy::Policy;
pub use sdk::Sdk;
pub use system::Shared;

pub struct Dyld;
