//! Exposes private modules to the fuzz targets in `fuzz/`. Compiled only with `--cfg fuzzing`.

pub use crate::diagnose::logged::findings as logged_findings;
pub use crate::format::*;
pub use crate::loader::dyld::Policy;
pub use crate::loader::dyld::validate::rejection;
pub use crate::package::PLAIN;
pub use crate::report::worded::findings as worded_findings;
pub use crate::report::words::shell::Shell;
pub use crate::vfs::{Case, EntryKind, Rewrite, Rewritten, Source, Target};
pub use crate::write::journal::JournaledChange;

/// A separate module, because `format` has submodules with the same names.
pub mod model {
    pub use crate::model::*;
}
