//! What a log says about one failure, before any conclusion is drawn from it.

use super::{Arch, Code, Format, Name, Runtime, Version};

/// The kinds of message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogKind {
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
    /// `dlopen` refused `image` an executable stack.
    ExecutableStack,
    StaticTls,
    /// The kernel would not map `image`.
    Unmappable,
    /// The kernel found `program`, but not its interpreter, which is `dependency` if the message names it.
    Interpreter,
    /// The kernel does not know `program`'s format or architecture.
    Unexecutable,
}

/// What Python was importing.
#[derive(Clone, Debug, PartialEq)]
pub struct Import {
    /// A name without dots.
    pub module: Name,
    pub site_packages: Option<Name>,
}

/// A path that the loader tried.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LoggedAttempt {
    /// As the log spells it.
    pub path: Name,
    /// Why it lost, in the loader's words. It may be empty.
    pub reason: Name,
    /// What suggested it. Only a trace tells.
    pub rule: Option<Name>,
}

/// The reasons that say something besides naming a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    NoRpaths,
    /// A list of the files that were found, and refused, follows.
    ListOfRefusals,
    /// The library that should have the symbol is a weak one, and was not found.
    WeakLibraryAbsent,
    NotFound,
    /// NixOS's stand-in for the interpreter spoke.
    StubLoader,
    /// The library was mapped, and turned out to be for another processor.
    OtherMachine,
    Other,
}

/// One failure. Whatever the text does not tell is left empty.
#[derive(Clone, Debug, PartialEq)]
pub struct LoggedError {
    /// Whose loader failed.
    pub runtime: Runtime,
    /// What kind of message it is.
    pub kind: LogKind,
    /// The file that asks, or is at fault.
    pub image: Option<Name>,
    /// The library asked for.
    pub dependency: Option<Name>,
    /// The symbol, version or class.
    pub symbol: Option<Name>,
    /// The version in which an ELF symbol was wanted.
    pub symbol_version: Option<Name>,
    pub import: Option<Import>,
    /// The executable of the process.
    pub program: Option<Name>,
    /// The argument of `dlopen`.
    pub opened: Option<Name>,
    /// The candidates, each once.
    pub tried: Vec<LoggedAttempt>,
    /// The loader's reason, apart from those of the candidates.
    pub reason: Option<Name>,
    /// What `reason` means.
    pub meaning: Meaning,
    /// The files that were refused, each with the cause that the reason names.
    pub refusals: Vec<(Code, super::Stated)>,
    /// A refusal is the one that another operating system's library gets.
    pub may_be_of_other_system: bool,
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
    pub fn new(runtime: Runtime, kind: LogKind) -> Self {
        Self {
            runtime,
            kind,
            image: None,
            dependency: None,
            symbol: None,
            symbol_version: None,
            import: None,
            program: None,
            opened: None,
            tried: Vec::new(),
            reason: None,
            meaning: Meaning::Other,
            refusals: Vec::new(),
            may_be_of_other_system: false,
            arch: None,
            built_for: None,
            cut_off: false,
            paired_by_order: false,
        }
    }

    pub fn dyld(kind: LogKind) -> Self {
        Self::new(Runtime::MacOs, kind)
    }

    pub fn glibc(kind: LogKind) -> Self {
        Self::new(Runtime::Glibc, kind)
    }

    pub fn format(&self) -> Format {
        self.runtime.format()
    }

    /// Whether the library that failed is the one that `dlopen` was given.
    pub fn is_opened_directly(&self) -> bool {
        self.opened.is_some() && self.opened == self.dependency
    }
}

impl LoggedAttempt {
    /// Whether nothing was at the path. The reason is the loader's own text, which only this reads.
    pub fn is_absent(&self) -> bool {
        self.reason.is_empty() || self.reason.starts_with(b"no such file")
    }
}
