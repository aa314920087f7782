//! Apple's dyld, from macOS 10.11 on.
//!
//! The R-numbers in comments refer to the rules in `docs/dyld-rules.md`. *dyld4* is the loader of
//! macOS 12 and later, and *dyld2* is the one before it.
//!
//! A load starts in `walk.rs`, which visits the images and records them in `state.rs`. For each
//! dependency, `search.rs` takes paths from `candidates.rs` and `expansion.rs`, and tests them with
//! `probe.rs`. At the end, `bind.rs` looks up the symbols in `exports.rs`.

mod bind;
mod bindings;
mod candidates;
mod environment;
mod expansion;
mod exports;
mod folding;
mod halts;
mod interface;
mod logged;
mod long_rpaths;
mod macos;
mod message;
mod paths;
mod platforms;
mod policy;
mod probe;
mod sdk;
mod search;
mod state;
mod stubs;
mod system;
mod system_libraries;
pub mod validate;
mod versioned;
mod walk;

pub use environment::has_unknown_token;
pub(super) use environment::{
    FALLBACK_FRAMEWORK_PATH, FALLBACK_LIBRARY_PATH, FRAMEWORK_PATH, LIBRARY_PATH,
};
pub use macos::*;
pub use policy::Policy;
pub use sdk::Sdk;
pub use system::DyldMemos;
pub use system_libraries::is_known_system_library;

pub struct Dyld;
