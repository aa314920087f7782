//! The parsed headers of a binary, in a form that covers both Mach-O and ELF.

use std::sync::Arc;

use super::elf::Elf;
use super::macho::MachO;
use super::{Arch, Name, UnloadableKind, Version};

/// Identifies one version of a file's content. Hard links have the same ID. An edit, whether
/// planned or written, produces a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    pub modified_ns: i128,
    pub len: u64,
}

/// A regular file on the simulated machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileRef {
    /// Absolute, with symbolic links resolved.
    pub path: Name,
    pub id: FileId,
    /// The permission bits, including setuid and setgid.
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

/// A parsed file: a single image, or the slices of a universal file.
#[derive(Debug)]
pub struct Binary {
    /// Never empty.
    pub images: Vec<Arc<Image>>,
    /// The file has a fat header, even if it has only one slice.
    pub universal: bool,
    /// dyld's error message, if the fat header is invalid.
    pub fat_header_error: Option<String>,
}

impl Binary {
    pub fn single(image: Image) -> Self {
        Self {
            images: vec![Arc::new(image)],
            universal: false,
            fat_header_error: None,
        }
    }

    pub fn format(&self) -> Format {
        self.images[0].format()
    }

    pub fn kind(&self) -> Kind {
        self.images[0].kind
    }

    /// Whether any slice is signed with a certificate.
    pub fn is_certified(&self) -> bool {
        let mut signatures = self.images.iter().filter_map(|image| image.signature());
        signatures.any(|signature| signature.certified)
    }

    pub fn archs(&self) -> Vec<Arch> {
        self.images.iter().map(|image| image.arch).collect()
    }

    /// Whether any slice is in the same architecture family as `arch`.
    pub fn has_family_of(&self, arch: Arch) -> bool {
        let mut families = self.images.iter().map(|image| image.arch.family());
        families.any(|family| family == arch.family())
    }
}

/// How an image can be loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Executable,
    Library,
    /// A Mach-O bundle (`MH_BUNDLE`), which can be opened with `dlopen` but not linked against.
    Plugin,
    Other(UnloadableKind),
}

/// The code for one architecture: an ELF file, a thin Mach-O file, or a slice of a universal one.
#[derive(Debug)]
pub struct Image {
    pub arch: Arch,
    pub kind: Kind,
    /// The position of the slice in its file.
    pub offset: u64,
    pub size: u64,
    /// `LC_ID_DYLIB` or `DT_SONAME`.
    pub install_name: Option<Name>,
    /// In file order. A Mach-O import's library ordinal is a 1-based index into this list.
    pub dependencies: Vec<Dependency>,
    /// The `LC_RPATH` commands, or the entries of `DT_RUNPATH` or else `DT_RPATH`.
    pub rpaths: Vec<Name>,
    pub detail: Detail,
}

/// The information that only one of the formats has.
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

    pub fn dependency_names(&self) -> impl Iterator<Item = &Name> {
        self.dependencies.iter().map(|dependency| &dependency.name)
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

/// A library that an image links against.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependency {
    /// The name as the image records it.
    pub name: Name,
    pub linkage: Linkage,
    /// Mach-O only: the library's versions at the time that the image was linked.
    pub compatibility_version: Version,
    pub current_version: Version,
}

impl Dependency {
    /// A plain dependency, with no attributes or versions.
    pub fn required(name: Name) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }
}

/// The attributes of a Mach-O dependency. All are false for ELF.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Linkage {
    pub weak: bool,
    pub reexport: bool,
    pub upward: bool,
    pub delay_init: bool,
}

impl Linkage {
    /// Whether the load continues without the library. dyld ignores `weak` on a re-export.
    pub fn may_be_missing(self) -> bool {
        self.weak && !self.reexport
    }

    /// The names of the attributes that are set.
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
