//! The private parts that the targets in `fuzz/` drive. Only `cargo fuzz` compiles this.

pub use crate::diagnose::logged::findings as logged_findings;
pub use crate::format::*;
pub use crate::loader::dyld::Policy;
pub use crate::loader::dyld::validate::refusal;
pub use crate::package::PLAIN;
pub use crate::report::worded::findings as worded_findings;
pub use crate::report::words::shell::Shell;
pub use crate::vfs::{Case, EntryKind, Rewrite, Rewritten, Source, Target};
pub use crate::write::journal::JournaledChange;

/// Apart, since `format` has modules of the same names.
pub mod model {
    pub use crate::model::*;
}
