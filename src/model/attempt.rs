//! One step of a library search: a *candidate* path, the rule that produced it, and what the
//! simulated loader found there.

use super::macho::Platform;
use super::{Arch, Kind, MissingPaths, Name, NodeId, Unreadable, Version};

#[derive(Clone, Debug)]
pub struct Attempt {
    /// The path as the loader spells it. It may be relative to the working directory.
    pub path: Name,
    pub rule: Rule,
    pub outcome: Outcome,
    /// The file's name matched only when letter case was ignored.
    pub miscased: bool,
    /// The file is invalid and shorter than a page, for which older dyld has a separate message.
    pub short: bool,
    /// Missing paths that were tried just before this one. Used only for long rpath lists.
    pub after: Option<Box<MissingPaths>>,
}

impl Attempt {
    pub fn new(path: Name, rule: Rule, outcome: Outcome) -> Self {
        Self {
            path,
            rule,
            outcome,
            miscased: false,
            short: false,
            after: None,
        }
    }

    /// How much `path` counts toward the limit on the size of a search. Long paths count more,
    /// because a few of them could otherwise exhaust memory.
    pub fn weight(path: &[u8]) -> usize {
        const BYTES_PER_ATTEMPT: usize = 128;
        (path.len() / BYTES_PER_ATTEMPT).max(1)
    }
}

/// The search rule that produced a candidate path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The dependency's name itself.
    AsWritten,
    /// The dependency's name in dyld's first pass, which ignores the shared cache.
    OnDisk,
    /// An image that is already loaded has this name.
    LoadedName,
    /// An environment variable, such as `LD_LIBRARY_PATH`.
    Variable(&'static str),
    /// One of `owner`'s rpaths, unexpanded.
    Rpath {
        owner: NodeId,
        entry: Name,
    },
    /// The name starts with `@loader_path` or `$ORIGIN`.
    LoaderPath,
    /// The name starts with `@executable_path`.
    ExecutablePath,
    /// The same path inside the OS cryptex, where macOS 13 and later keep some system libraries.
    Cryptex,
    /// The same path under `/System/iOSSupport`, for Mac Catalyst.
    IosSupport,
    DefaultFallback,
    /// `/etc/ld.so.cache`.
    LdCache,
    /// One of an ELF loader's default directories.
    DefaultDir,
}

/// What the loader found at a candidate path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Loaded,
    AlreadyLoaded,
    /// The library is in dyld's shared cache.
    InCache,
    /// The library has a stub in the SDK.
    InSdk,
    /// It is a system library that cannot be inspected here, and is assumed to exist.
    Assumed,
    Absent,
    /// The symbolic link at `link` is dangling or part of a loop.
    BrokenLink {
        link: Name,
        target: Name,
        loops: bool,
    },
    NotAFile,
    Errno(i32),
    Unreadable(Unreadable),
    WrongArch {
        have: Vec<Arch>,
        universal: bool,
    },
    WrongPlatform(Platform),
    /// The file is not a library.
    WrongKind(Kind),
    /// The library has this compatibility version, which is too old.
    IncompatibleVersion(Version),
    /// The headers are invalid. The string is the real loader's message.
    Malformed(String),
    DuplicateRpath(Name),
    /// arm64 code with no usable signature.
    Unsigned,
    /// Rejected by library validation. Holds the library's Team ID, if it has one.
    ForeignTeam(Option<Name>),
    /// The path is relative, which is not allowed in a hardened program.
    RelativePathRejected,
    /// The file would override a protected system library in a restricted process.
    Protected,
    /// The file exists at this real path, but not on a machine with only the OS installed.
    Outside(Name),
    /// Not tried, because `@executable_path` cannot be expanded while the program is unknown.
    HostUnknown,
    /// Not tried, because the process's security policy forbids this form of path.
    Forbidden,
    /// The name expands to no candidate at all, which the loader does not treat as an error.
    Skipped,
}

impl Outcome {
    pub fn is_accepted(&self) -> bool {
        use Outcome::*;
        matches!(self, Loaded | AlreadyLoaded | InCache | InSdk | Assumed)
    }
}
