//! What a binary says about itself, in terms that serve both Mach-O and ELF.

use std::fmt;
use std::sync::Arc;

use super::elf::Elf;
use super::macho::MachO;
use super::{Arch, Name, Version};

/// The identity of a file's content. Hard links share one; an edit, planned or made, gives a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    pub modified_ns: i128,
    pub len: u64,
}

/// A regular file on the target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileRef {
    /// Absolute, and free of links.
    pub path: Name,
    pub id: FileId,
    /// The permission bits, with setuid and setgid.
    pub mode: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    MachO,
    Elf,
}

impl Format {
    /// How a path names the folder of the image that holds it.
    pub fn origin_token(self) -> &'static str {
        match self {
            Self::MachO => "@loader_path",
            Self::Elf => "$ORIGIN",
        }
    }

    pub fn loader_name(self) -> &'static str {
        match self {
            Self::MachO => "dyld",
            Self::Elf => "ld.so",
        }
    }
}

/// One file: a single image, or the slices of a universal file. Never empty.
#[derive(Debug)]
pub struct Binary {
    pub images: Vec<Arc<Image>>,
    pub universal: bool,
    /// What is wrong with the table of slices, in dyld's words.
    pub table_defect: Option<String>,
}

impl Binary {
    pub fn single(image: Image) -> Self {
        Self {
            images: vec![Arc::new(image)],
            universal: false,
            table_defect: None,
        }
    }

    pub fn format(&self) -> Format {
        self.images[0].format()
    }

    pub fn kind(&self) -> Kind {
        self.images[0].kind
    }

    pub fn archs(&self) -> Vec<Arch> {
        self.images.iter().map(|image| image.arch).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Executable,
    Library,
    /// A Mach-O bundle: `dlopen` takes it, but nothing links against it.
    Plugin,
    /// Nothing that a loader loads; the text says what, with its article: "an object file".
    Other(&'static str),
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Executable => "an executable",
            Self::Library => "a library",
            Self::Plugin => "a bundle",
            Self::Other(what) => what,
        })
    }
}

#[derive(Debug)]
pub struct Image {
    pub arch: Arch,
    pub kind: Kind,
    /// Where the slice lies in its file.
    pub offset: u64,
    pub size: u64,
    /// `LC_ID_DYLIB` or `DT_SONAME`.
    pub install_name: Option<Name>,
    /// In file order. A Mach-O import's ordinal counts these from 1.
    pub dependencies: Vec<Dependency>,
    /// `LC_RPATH`s, or the entries of whichever of `DT_RUNPATH` and `DT_RPATH` is in force.
    pub rpaths: Vec<Name>,
    pub detail: Detail,
}

#[derive(Debug)]
pub enum Detail {
    MachO(Box<MachO>),
    Elf(Box<Elf>),
}

impl Image {
    pub fn format(&self) -> Format {
        match self.detail {
            Detail::MachO(_) => Format::MachO,
            Detail::Elf(_) => Format::Elf,
        }
    }

    /// What this image's format calls its rpaths.
    pub fn rpath_label(&self) -> &'static str {
        match &self.detail {
            Detail::MachO(_) => "LC_RPATH",
            Detail::Elf(elf) if elf.has_runpath => "DT_RUNPATH",
            Detail::Elf(_) => "DT_RPATH",
        }
    }

    pub fn macho(&self) -> Option<&MachO> {
        match &self.detail {
            Detail::MachO(macho) => Some(macho),
            Detail::Elf(_) => None,
        }
    }

    pub fn elf(&self) -> Option<&Elf> {
        match &self.detail {
            Detail::Elf(elf) => Some(elf),
            Detail::MachO(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependency {
    pub name: Name,
    pub linkage: Linkage,
    /// Mach-O only: the library's versions when the client was linked.
    pub compatibility_version: Version,
    pub current_version: Version,
}

impl Dependency {
    pub fn required(name: Name) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Linkage {
    pub weak: bool,
    pub reexport: bool,
    pub upward: bool,
    pub delay_init: bool,
}

impl Linkage {
    /// A re-export cancels weakness.
    pub fn may_be_missing(self) -> bool {
        self.weak && !self.reexport
    }

    pub fn labels(self) -> Vec<&'static str> {
        [
            (self.weak, "weak"),
            (self.reexport, "reexport"),
            (self.upward, "upward"),
            (self.delay_init, "delay-init"),
        ]
        .into_iter()
        .filter_map(|(set, label)| set.then_some(label))
        .collect()
    }
}

/// Why a file yields no image. Each reads on from the file's name: "libx.dylib is empty".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("is empty")]
    Empty,
    /// Some other kind of file, with its article: "a Git LFS pointer".
    #[error("is {0}")]
    Other(&'static str),
    /// An archive that is not opened here, with its article.
    #[error("is {0}; unpack it first")]
    Archive(&'static str),
    /// On Linux two spellings are two files.
    #[error("does not exist; {0} differs from it in letter case")]
    Miscased(Name),
    #[error("is cut short: {0}")]
    Truncated(String),
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("is past a limit: {0}")]
    TooLarge(String),
    #[error("cannot be read: {0}")]
    Io(String),
}

impl From<std::io::Error> for Unreadable {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.to_string())
    }
}
