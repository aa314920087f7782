//! What a log says about one failure, before any conclusion is drawn from it.

use crate::model::{Arch, Format, Name, Version};

/// The kinds of message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No candidate for `dependency` could be used.
    Library,
    /// The same, for a library from `DYLD_INSERT_LIBRARIES`.
    Inserted,
    /// An inserted or preloaded library failed, and the program ran without it.
    InsertionIgnored,
    /// A trace of a search that is not seen to succeed. The library may be optional.
    Searched,
    /// `image` imports `symbol`, which is expected in `dependency` or, without one, anywhere.
    Symbol,
    /// `dependency` lacks the ELF version in `symbol`.
    Version,
    /// dyld refused the executable's own headers.
    Malformed,
    /// A crash report blames the code signature.
    Signature,
    /// A shell reports `SIGKILL`, which is all that a stale signature leaves behind.
    Killed,
    /// OpenMP aborted on meeting a second copy of itself.
    SecondRuntime,
    /// `image` and `dependency` both define the Objective-C class in `symbol`.
    SecondClass,
    /// `install_name_tool` found no room for longer load commands.
    HeaderFull,
    /// glibc's assertion about a version need that has no `DT_NEEDED`.
    OrphanedVersionNeed,
    /// glibc refused a `PT_LOAD` of `image`.
    MisalignedSegment,
}

/// A path that the loader tried.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Candidate {
    /// As the log spells it.
    pub path: Name,
    /// Why it lost, in the loader's words. It may be empty.
    pub reason: Name,
    /// What suggested it. Only a trace tells.
    pub rule: Option<Name>,
}

/// One failure. Whatever the text does not tell is left empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggedError {
    /// Whose loader failed.
    pub format: Format,
    /// What kind of message it is.
    pub fault: Fault,
    /// The file that asks, or is at fault.
    pub image: Option<Name>,
    /// The library asked for.
    pub dependency: Option<Name>,
    /// The symbol, version or class.
    pub symbol: Option<Name>,
    /// The executable of the process.
    pub program: Option<Name>,
    /// The argument of `dlopen`.
    pub opened: Option<Name>,
    /// The candidates, each once.
    pub tried: Vec<Candidate>,
    /// The loader's reason, apart from those of the candidates.
    pub reason: Option<Name>,
    /// The architecture of the process.
    pub arch: Option<Arch>,
    /// The macOS that `image` was built for, which dyld mentions when it is newer than the running one.
    pub built_for: Option<Version>,
    /// The message ends early.
    pub cut_off: bool,
    /// Its lines were mixed with another's, and only their order told them apart.
    pub paired_by_order: bool,
}

impl LoggedError {
    pub(super) fn new(format: Format, fault: Fault) -> Self {
        Self {
            format,
            fault,
            image: None,
            dependency: None,
            symbol: None,
            program: None,
            opened: None,
            tried: Vec::new(),
            reason: None,
            arch: None,
            built_for: None,
            cut_off: false,
            paired_by_order: false,
        }
    }

    pub(super) fn dyld(fault: Fault) -> Self {
        Self::new(Format::MachO, fault)
    }

    pub(super) fn glibc(fault: Fault) -> Self {
        Self::new(Format::Elf, fault)
    }
}

impl Candidate {
    /// Whether nothing was at the path.
    pub fn is_absent(&self) -> bool {
        self.reason.is_empty() || self.reason.starts_with(b"no such file")
    }
}
