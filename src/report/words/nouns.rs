//! Display names for file types, archive formats, systems and similar enums.
//!
//! Most nouns include their article ("a zip archive"). The phrase for a file type completes
//! "{file} is ...". Predicates ("is empty") follow a file name.

use std::fmt::{self, Display, Formatter};

use crate::model::*;

impl Display for Severity {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        })
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Executable => f.write_str("an executable"),
            Self::Library => f.write_str("a library"),
            Self::Plugin => f.write_str("a loadable bundle"),
            Self::Other(kind) => kind.fmt(f),
        }
    }
}

impl Display for UnloadableKind {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Object => "an object file",
            Self::CoreDump => "a core dump",
            Self::Dsym => "a dSYM debug symbol file",
            Self::DebugFile => "a debug symbol file",
            Self::StubLibrary => "a link-time stub library",
            Self::DynamicLinker => "a dynamic linker",
            Self::GpuCode => "GPU code",
            Self::BpfProgram => "a BPF program",
            Self::NoDynamicSection => "an ELF file with no dynamic section",
            Self::OtherMachO => "a Mach-O file of a type that dyld does not load",
            Self::OtherElf => "an ELF file of a type that ld.so does not load",
        })
    }
}

impl Display for FileType {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Script => "a script",
            Self::JavaClass => "a Java class file",
            Self::StaticArchive => "a static archive",
            Self::GitLfsPointer => "a Git LFS pointer",
            Self::TextStub => "a link-time text stub (.tbd)",
            Self::LinkerScript => "a linker script, usable only at link time",
            Self::SmbSymlink => "a symlink that a network share stored as a text file",
            Self::AppleDouble => "an AppleDouble metadata file",
            Self::SharedCache => "a dyld shared cache",
            Self::NotSharedCache => "not a dyld shared cache",
            Self::Zip => "a zip archive",
            Self::Gzip => "a gzip archive",
            Self::Windows => "a Windows program or DLL",
            Self::WebAssembly => "a WebAssembly module",
            Self::Bitcode => "LLVM bitcode",
            Self::WebPage => "a web page",
            Self::Picture => "a picture or PDF (if it shows an error message, pass that as text)",
            Self::UnmarkedUtf16 => {
                "UTF-16 without a byte-order mark (convert it with `iconv -f UTF-16LE`)"
            }
            Self::Text => "a text file",
            Self::Unknown => "neither Mach-O nor ELF",
            Self::ElfForLinux => "an ELF file, built for Linux",
            Self::MachOForMac => "a Mach-O file, built for macOS",
            Self::NotElf => "not an ELF file",
            Self::Dir => "a directory",
            Self::Special => "a FIFO, socket or device",
            Self::Gone => "no longer present",
        })
    }
}

impl Display for ArchiveKind {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Zip => "a zip archive",
            Self::Tar => "a tar archive",
            Self::Gzip => "a gzip archive",
            Self::Xz => "an xz archive",
            Self::Bzip2 => "a bzip2 archive",
            Self::Zstd => "a zstd archive",
            Self::UnsupportedTar => "named like a tar archive, but in an unsupported format",
            Self::Deb => "a Debian package",
            Self::Rpm => "an RPM package",
            Self::SevenZip => "a 7z archive",
            Self::Rar => "a RAR archive",
            Self::Cpio => "a cpio archive",
            Self::Squashfs => "a SquashFS image",
            Self::InstallerPackage => "an installer package",
            Self::DiskImage => "a disk image",
            Self::ContainerImage => "a container image",
        })
    }
}

impl Display for ForeignSystem {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Solaris => "Solaris",
            Self::FreeBsd => "FreeBSD",
            Self::OtherOperatingSystem => "another operating system",
            Self::Android => "Android",
            Self::Windows => "Windows",
            Self::OtherCLibrary => "another C library",
        })
    }
}

impl Display for Manager {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Homebrew => "Homebrew",
            Self::MacPorts => "MacPorts",
            Self::Nix => "Nix",
            Self::System => "the system's package manager",
        })
    }
}

impl Display for ClaimSource {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::WheelTag => "the wheel's platform tag",
            Self::PlatOption => "--plat",
            Self::PlatEnvVar => "AUDITWHEEL_PLAT",
            Self::RequiredArchs => "--require-archs",
            Self::DeploymentTarget => "MACOSX_DEPLOYMENT_TARGET",
            Self::App => "the app",
            Self::Path => "the file's path",
        })
    }
}

impl Display for SharedRuntime {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Python => "Python",
            Self::Qt => "Qt",
            Self::LibCxx => "libc++",
            Self::OpenMp => "the OpenMP runtime",
        })
    }
}

impl Display for HostHint {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Bundle => "bundle",
            Self::Venv => "venv",
            Self::CondaPrefix => "conda prefix",
        })
    }
}

impl Display for Restriction {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Setuid => "is setuid",
            Self::Setgid => "is setgid",
            Self::SetuidOrSetgid => "is setuid or setgid",
            Self::Capabilities => "has file capabilities",
            Self::RestrictSegment => "has a __RESTRICT segment",
            Self::SystemIntegrityProtection => "is protected by System Integrity Protection",
            Self::HardenedRuntime => "uses the hardened runtime",
            Self::SignedAsRestricted => "is signed as restricted",
        })
    }
}

impl Display for Unreadable {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&match self {
            Self::Empty => "is empty".into(),
            Self::Other(what) => format!("is {what}"),
            Self::Archive(what @ ArchiveKind::ContainerImage) => {
                format!("is {what}; pass it to --root to check the files inside")
            }
            Self::Archive(what) => format!("is {what}; unpack it first"),
            Self::OtherCase(other) => {
                format!("does not exist; {other} does, with different letter case")
            }
            Self::OtherNormalization(other) => format!(
                "does not exist; {other} does, with accents encoded differently (Unicode \
                 normalization)"
            ),
            Self::Truncated(why) => format!("is truncated: {why}"),
            Self::Damaged(why) => format!("is damaged: {why}"),
            Self::TooLarge(why) => format!("exceeds a limit: {why}"),
            Self::Io(why) => format!("cannot be read: {why}"),
        })
    }
}

impl Display for EditError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::HeaderPaddingTooSmall { arch, shortfall } => write!(
                f,
                "has too little header padding for the new load commands: {arch} needs {shortfall} \
                 more bytes. Relink it with -Wl,-headerpad_max_install_names"
            ),
            Self::Rejected(why) => write!(f, "cannot be edited: {why}"),
            Self::Unreadable(why) => why.fmt(f),
        }
    }
}
