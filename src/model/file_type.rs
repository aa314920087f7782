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
    OtherCase(Name),
    /// The path does not exist, but this one, which differs only in Unicode normalization, does.
    OtherNormalization(Name),
    Truncated(String),
    Damaged(String),
    /// The file exceeds one of dyldoc's own limits. A real loader may accept it.
    TooLarge(String),
    Io(IoError),
}

impl Unreadable {
    /// Whether the file itself is at fault, so that a real loader would reject it too. False for an
    /// I/O error or one of dyldoc's limits.
    pub fn is_file_invalid(&self) -> bool {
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

/// What was found at a path instead of the expected kind of file. `Zip` and `Gzip` only describe
/// the file in a message, whereas [`ArchiveKind`] decides how an archive is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    Script,
    JavaClass,
    StaticArchive,
    GitLfsPointer,
    /// A text-based `.tbd` stub, which is only for linking.
    TextStub,
    LinkerScript,
    /// A symbolic link that a network file share has stored as a text file.
    SmbSymlink,
    /// A `._` file that holds another file's attributes.
    AppleDouble,
    SharedCache,
    /// Anything else, where a dyld shared cache was expected.
    NotSharedCache,
    Zip,
    Gzip,
    /// A Windows program or DLL.
    Windows,
    WebAssembly,
    Bitcode,
    WebPage,
    /// An image or a PDF, such as a screenshot passed as a log.
    Picture,
    /// UTF-16 text without a byte order mark.
    UnmarkedUtf16,
    Text,
    Unknown,
    /// An ELF file, where Mach-O was expected.
    ElfForLinux,
    /// A Mach-O file, where ELF was expected.
    MachOForMac,
    /// Anything else, where ELF was expected.
    NotElf,
    Dir,
    /// A FIFO, socket or device.
    Special,
    /// Nothing is there, although the file was listed or seen earlier.
    Gone,
}

/// The kinds of Mach-O and ELF files that no loader loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnloadableKind {
    Object,
    CoreDump,
    Dsym,
    DebugFile,
    /// `MH_DYLIB_STUB`: a Mach-O library without code, which is only for linking.
    StubLibrary,
    DynamicLinker,
    GpuCode,
    BpfProgram,
    NoDynamicSection,
    OtherMachO,
    OtherElf,
}

/// An archive or package format. dyldoc recognizes all of these but can open only some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveKind {
    Zip,
    Tar,
    Gzip,
    Xz,
    Bzip2,
    Zstd,
    /// The name says that it is a tar file, but the content is in no supported format.
    UnsupportedTar,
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
