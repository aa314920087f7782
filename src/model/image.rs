//! What a binary says about itself, in terms that serve both Mach-O and ELF.

use std::sync::Arc;

use super::elf::Elf;
use super::macho::MachO;
use super::{Arch, Name, OtherKind, Version};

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
    /// The load command or dynamic tag that names a dependency.
    pub fn dependency_tag(self) -> &'static str {
        match self {
            Self::MachO => "LC_LOAD_DYLIB",
            Self::Elf => "DT_NEEDED",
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

    /// Whether some slice is signed with a certificate.
    pub fn is_certified(&self) -> bool {
        (self.images.iter()).any(|image| image.signature().is_some_and(|own| own.certified))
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
    Other(OtherKind),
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

    /// The load command or dynamic tag that holds its rpaths.
    pub fn rpath_tag(&self) -> &'static str {
        match &self.detail {
            Detail::MachO(_) => "LC_RPATH",
            Detail::Elf(elf) if elf.has_runpath => "DT_RUNPATH",
            Detail::Elf(_) => "DT_RPATH",
        }
    }

    pub fn signature(&self) -> Option<&super::macho::Signature> {
        self.macho()?.signature.as_ref()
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
