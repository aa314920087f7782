//! What a file is, when it is no binary that a loader takes.

use super::Name;

/// Why a file yields no image. The texts are a parser's or the system's account of the fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Empty,
    Other(FileType),
    /// An archive that is not opened here.
    Archive(ArchiveKind),
    /// On Linux two spellings are two files. This is the one that exists.
    Miscased(Name),
    OtherAccents(Name),
    Truncated(String),
    Damaged(String),
    TooLarge(String),
    Io(String),
}

impl Unreadable {
    /// Whether a loader would refuse the file too. Otherwise only dyldoc has failed to read it.
    pub fn is_fault_of_file(&self) -> bool {
        !matches!(self, Self::Io(_) | Self::TooLarge(_))
    }
}

impl std::error::Error for Unreadable {}

impl From<std::io::Error> for Unreadable {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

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
