//! The result of the read-only commands: `why`, `tree` and `check`.

use crate::model::{Binding, Graph, Name, Report};

/// The problems that a command found, together with whatever else the user asked about.
pub struct Diagnosis {
    pub report: Report,
    pub answer: Answer,
}

/// The part of a [`Diagnosis`] that depends on which command and arguments were used.
pub enum Answer {
    /// `why FILE` or `why --import MODULE`, with the name of the file or module.
    Load(Name),
    /// `why FILE LIBRARY` or `why --dlopen NAME`. The verdict is about `subject`.
    Library { subject: Name, uses: LibraryUses },
    /// `why DIRECTORY LIBRARY`, with one entry for each load that needs the library.
    LibraryInTree(Vec<LibraryUses>),
    /// `why FILE --symbol NAME`.
    Symbol(Graph, Vec<Binding>),
    /// `tree`.
    Tree(Graph),
    /// `why --log`.
    Log,
    /// `check`, with the number of binaries that it checked.
    Audit { binaries: usize },
    /// The state after the changes of `fix` or `bundle`.
    AfterRepair,
}

/// The dependencies on one library within one load.
pub struct LibraryUses {
    pub graph: Graph,
    /// Indices into the graph's edges, each of which is one file's request for the library.
    pub edges: Vec<usize>,
}
