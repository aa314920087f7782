//! Why a file cannot be used as a binary, and what kind of file it is instead.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::{fmt, io};

use super::Name;

/// Why a file could not be parsed as a binary. The strings are the parser's error messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Empty,
    /// The file is neither Mach-O nor ELF.
    Other(FileType),
    /// An archive that the current command does not open.
    Archive(ArchiveKind),
    /// The path does not exist, but this one, which differs only in letter case, does.
    Miscased(Name),
    /// The path does not exist, but this one, which differs only in Unicode normalization, does.
    OtherAccents(Name),
    Truncated(String),
    Damaged(String),
    /// The file exceeds one of dyldoc's own limits. A real loader may accept it.
    TooLarge(String),
    Io(IoError),
}

impl Unreadable {
    /// Whether a loader would reject the file too. If not, only dyldoc failed to read it.
    pub fn is_fault_of_file(&self) -> bool {
        !matches!(self, Self::Io(_) | Self::TooLarge(_))
    }
}

impl std::error::Error for Unreadable {}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        Self::Io(IoError(Arc::new(error)))
    }
}

/// An [`io::Error`] that can be cloned and compared, so that findings can hold it.
#[derive(Clone, Debug)]
pub struct IoError(pub Arc<io::Error>);

impl PartialEq for IoError {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for IoError {}

/// Escapes control characters, because the message may quote a name from an archive.
impl fmt::Display for IoError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Name::new(self.0.to_string()).fmt(f)
    }
}

// `io::Error` lacks these traits only because it can wrap any type. This one is never mutated.
impl UnwindSafe for IoError {}
impl RefUnwindSafe for IoError {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    Script,
    JavaClass,
    StaticArchive,
    GitLfsPointer,
    TextStub,
    LinkerScript,
    /// A symbolic link as a file share stores it.
    SharedLink,
    AppleDouble,
    SharedCache,
    NoSharedCache,
    Zip,
    Gzip,
    Windows,
    WebAssembly,
    Bitcode,
    WebPage,
    Picture,
    UnmarkedUtf16,
    Text,
    Unknown,
    ElfForLinux,
    MachOForMac,
    NotElf,
    Dir,
    Special,
    Gone,
}

/// A Mach-O or ELF file that no loader loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherKind {
    Object,
    CoreDump,
    Dsym,
    DebugFile,
    StubLibrary,
    DynamicLinker,
    GpuCode,
    BpfProgram,
    NoDynamicSection,
    OtherMachO,
    OtherElf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveKind {
    Zip,
    Tar,
    Gzip,
    Xz,
    Bzip2,
    Zstd,
    /// A tar file by its name, in a form that is not read.
    OtherTar,
    Deb,
    Rpm,
    SevenZip,
    Rar,
    Cpio,
    Squashfs,
    InstallerPackage,
    DiskImage,
    ContainerImage,
}
