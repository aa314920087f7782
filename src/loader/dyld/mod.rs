//! Apple's dyld, from macOS 10.11 on. `docs/dyld-rules.md` has the rules that the R-numbers here refer to.

mod bind;
mod candidates;
mod environment;
mod folding;
mod halts;
mod interface;
mod logged;
mod long_rpaths;
mod macos;
mod message;
mod platforms;
mod policy;
mod probe;
mod sdk;
mod search;
mod stubs;
mod suppliers;
mod system;
mod system_libraries;
pub mod validate;
mod versioned;
mod visit;

pub use environment::has_unknown_token;
pub(super) use environment::{
    FALLBACK_FRAMEWORK_PATH, FALLBACK_LIBRARY_PATH, FRAMEWORK_PATH, LIBRARY_PATH,
};
pub use macos::*;
pub use policy::Policy;
pub use sdk::Sdk;
pub use system::Shared;
pub use system_libraries::is_known_system_library;

pub struct Dyld;
