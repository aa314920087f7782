//! A builder of small Mach-O files.
//!
//! ```ignore
//! let library = Macho::dylib("@rpath/liba.dylib").exports("_a").bytes();
//! let program = Macho::executable().needs("@rpath/liba.dylib").rpath("@loader_path").imports("_a", "@rpath/liba.dylib");
//! let both = Universal::of([program.clone(), program.arch(Arch::X86_64)]).bytes();
//! ```
//!
//! Unless told otherwise a file is for arm64 and macOS 11.0 with SDK 15.0, links libSystem after
//! its other libraries, binds by opcodes, has 1024 spare bytes after its load commands, and is
//! signed ad hoc if it is for arm64.
#![allow(unused_imports)]

pub mod buffer;
mod cache;
mod commands;
mod layout;
mod linkedit;
mod signing;
pub mod trie;
mod universal;

use serde::Deserialize;

pub use cache::{CacheLayout, SharedCache};
pub use signing::{Hash, Signing, Stale};
pub use universal::Universal;

pub const LIBSYSTEM: &str = "/usr/lib/libSystem.B.dylib";

#[derive(Clone, Debug)]
pub struct Macho {
    pub kind: Kind,
    pub arch: Arch,
    pub install_name: Option<Vec<u8>>,
    pub compatibility_version: u32,
    pub current_version: u32,
    pub links: Vec<Link>,
    pub links_libsystem: bool,
    pub rpaths: Vec<Vec<u8>>,
    pub environment: Vec<String>,
    /// None, one, or two for a zippered library.
    pub platforms: Vec<Platform>,
    pub min_os: u32,
    pub sdk: u32,
    /// Names the platform by `LC_VERSION_MIN_*` instead of `LC_BUILD_VERSION`.
    pub version_min_command: bool,
    /// By default a digest of everything else.
    pub uuid: Option<[u8; 16]>,
    pub restricted: bool,
    pub padding: usize,
    /// Adds `LC_SOURCE_VERSION` and an empty `LC_DATA_IN_CODE`.
    pub optional_commands: bool,
    pub code_size: usize,
    pub defects: Vec<Defect>,
    pub exports: Vec<Export>,
    pub imports: Vec<Import>,
    pub binding: Binding,
    /// `None` is the architecture's default.
    signing: Option<Option<Signing>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Object = 1,
    Executable = 2,
    Dylib = 6,
    Bundle = 8,
    Kext = 11,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    Arm64,
    Arm64e,
    /// arm64e without the versioned-ABI bit in its subtype.
    #[serde(rename = "arm64e.old")]
    Arm64eOld,
    #[serde(rename = "arm64e.x1", alias = "arm64e_x1")]
    Arm64eX1,
    X86_64,
    X86_64h,
    I386,
    Armv7,
}

impl Arch {
    /// The CPU type and subtype.
    pub fn cpu(self) -> (u32, u32) {
        match self {
            Self::Arm64 => (0x0100_000c, 0),
            Self::Arm64e => (0x0100_000c, 0x8000_0002),
            Self::Arm64eOld => (0x0100_000c, 2),
            Self::Arm64eX1 => (0x0100_000c, 0x8000_000c),
            Self::X86_64 => (0x0100_0007, 3),
            Self::X86_64h => (0x0100_0007, 8),
            Self::I386 => (7, 3),
            Self::Armv7 => (12, 9),
        }
    }

    pub fn is_arm64(self) -> bool {
        self.cpu().0 == 0x0100_000c
    }

    pub fn pointer_size(self) -> usize {
        if self.cpu().0 >> 24 == 1 { 8 } else { 4 }
    }

    pub fn page_size(self) -> usize {
        if self.is_arm64() { 0x4000 } else { 0x1000 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Platform {
    Macos = 1,
    Ios = 2,
    Catalyst = 6,
    IosSimulator = 7,
}

#[derive(Clone, Debug)]
pub struct Link {
    pub name: Vec<u8>,
    pub command: LinkCommand,
    /// Makes it a `dylib_use_command` with these flags: 1 weak, 2 re-export, 4 upward, 8
    /// delay-init.
    pub use_flags: Option<u32>,
    pub compatibility_version: u32,
}

impl Link {
    pub fn new(name: impl AsRef<[u8]>, command: LinkCommand) -> Self {
        Self {
            name: name.as_ref().into(),
            command,
            use_flags: None,
            compatibility_version: version("1"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LinkCommand {
    #[default]
    Load,
    Weak,
    Reexport,
    Upward,
    Lazy,
}

/// Something that dyld's header validation refuses. Repeated rpaths and libraries need no help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Defect {
    NoUuid,
    SecondUuid,
    SecondInstallName,
    WritableText,
    WritableLinkedit,
    FileOrder,
    AddressOrder,
    DataConstNotReadOnly,
    /// The same, in a library that has split-segment info and so is excused.
    DataConstWithSplitInfo,
    ExecutableData,
    /// An unmapped `__DWARF` at address 0, before `__LINKEDIT`.
    DwarfNotLast,
    NoEntryPoint,
    SecondEntryPoint,
    DuplicateSegment,
    SegmentPastEnd,
    FileSizeOverMemorySize,
    OverlappingSegments,
    TextNotAtStart,
    CommandsOutsideText,
    CommandsOverFirstSection,
    CommandsOverrun,
    UnterminatedString,
    UnknownRequiredCommand,
    OddCommandSize,
    LinkeditNotLast,
    TableOutsideLinkedit,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Export {
    pub name: String,
    pub weak: bool,
    /// Makes it a re-export from this linked library.
    pub from: Option<String>,
    /// Its name there, if that differs.
    pub original: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Import {
    pub name: String,
    /// A linked library, or `self`, `executable`, `flat` or `weak-lookup`.
    pub from: String,
    pub weak: bool,
    pub stream: Stream,
}

impl Import {
    pub fn new(name: &str, from: &str) -> Self {
        Self {
            name: name.into(),
            from: from.into(),
            ..Self::default()
        }
    }
}

/// Which run of opcodes binds an import.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stream {
    #[default]
    Bind,
    Lazy,
    WeakBind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Binding {
    Opcodes,
    /// The opcodes of older arm64e code, which LLVM 19 does not read.
    Threaded,
    Chained,
    ChainedAddend,
    /// The chained format with 16-bit ordinals.
    ChainedAddend64,
    SymbolTable,
}

/// Packs `X[.Y[.Z]]` as load commands do.
pub fn version(text: &str) -> u32 {
    let parts = text.split('.').map(|part| {
        part.parse::<u32>()
            .unwrap_or_else(|_| panic!("{text} is no version"))
    });
    parts
        .zip([16, 8, 0])
        .map(|(part, shift)| part << shift)
        .sum()
}

impl Macho {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            arch: Arch::Arm64,
            install_name: None,
            compatibility_version: version("1"),
            current_version: version("1"),
            links: Vec::new(),
            links_libsystem: true,
            rpaths: Vec::new(),
            environment: Vec::new(),
            platforms: vec![Platform::Macos],
            min_os: version("11"),
            sdk: version("15"),
            version_min_command: false,
            uuid: None,
            restricted: false,
            padding: 1024,
            optional_commands: false,
            code_size: 64,
            defects: Vec::new(),
            exports: Vec::new(),
            imports: Vec::new(),
            binding: Binding::Opcodes,
            signing: None,
        }
    }

    pub fn executable() -> Self {
        Self::new(Kind::Executable)
    }

    pub fn dylib(install_name: impl AsRef<[u8]>) -> Self {
        Self {
            install_name: Some(install_name.as_ref().into()),
            ..Self::new(Kind::Dylib)
        }
    }

    pub fn bundle() -> Self {
        Self::new(Kind::Bundle)
    }

    pub fn arch(self, arch: Arch) -> Self {
        Self { arch, ..self }
    }

    pub fn versions(self, compatibility: &str, current: &str) -> Self {
        Self {
            compatibility_version: version(compatibility),
            current_version: version(current),
            ..self
        }
    }

    pub fn links(mut self, link: Link) -> Self {
        self.links.push(link);
        self
    }

    pub fn needs(self, name: impl AsRef<[u8]>) -> Self {
        self.links(Link::new(name, LinkCommand::Load))
    }

    pub fn needs_weakly(self, name: impl AsRef<[u8]>) -> Self {
        self.links(Link::new(name, LinkCommand::Weak))
    }

    pub fn reexports(self, name: impl AsRef<[u8]>) -> Self {
        self.links(Link::new(name, LinkCommand::Reexport))
    }

    /// Links by a `dylib_use_command`.
    pub fn uses(self, name: impl AsRef<[u8]>, flags: u32) -> Self {
        self.links(Link {
            use_flags: Some(flags),
            ..Link::new(name, LinkCommand::Load)
        })
    }

    pub fn without_libsystem(self) -> Self {
        Self {
            links_libsystem: false,
            ..self
        }
    }

    pub fn rpath(mut self, path: impl AsRef<[u8]>) -> Self {
        self.rpaths.push(path.as_ref().into());
        self
    }

    /// Adds an `LC_DYLD_ENVIRONMENT` of the form `NAME=value`.
    pub fn environment(mut self, setting: &str) -> Self {
        self.environment.push(setting.into());
        self
    }

    pub fn platform(self, platform: Platform) -> Self {
        Self {
            platforms: vec![platform],
            ..self
        }
    }

    pub fn min_os(self, text: &str) -> Self {
        Self {
            min_os: version(text),
            ..self
        }
    }

    pub fn sdk(self, text: &str) -> Self {
        Self {
            sdk: version(text),
            ..self
        }
    }

    /// Adds a `__RESTRICT,__restrict` section.
    pub fn restricted(self) -> Self {
        Self {
            restricted: true,
            ..self
        }
    }

    /// The exact number of bytes between the last load command and the first section.
    pub fn padding(self, padding: usize) -> Self {
        Self { padding, ..self }
    }

    pub fn with_optional_commands(self) -> Self {
        Self {
            optional_commands: true,
            ..self
        }
    }

    pub fn code_size(self, code_size: usize) -> Self {
        Self { code_size, ..self }
    }

    pub fn defect(mut self, defect: Defect) -> Self {
        self.defects.push(defect);
        self
    }

    pub fn exports(self, name: &str) -> Self {
        self.export(Export {
            name: name.into(),
            ..Export::default()
        })
    }

    pub fn export(mut self, export: Export) -> Self {
        self.exports.push(export);
        self
    }

    /// See [`Import::from`].
    pub fn imports(self, name: &str, from: &str) -> Self {
        self.import(Import::new(name, from))
    }

    pub fn import(mut self, import: Import) -> Self {
        self.imports.push(import);
        self
    }

    pub fn binding(self, binding: Binding) -> Self {
        Self { binding, ..self }
    }

    pub fn signed(self, signing: Signing) -> Self {
        Self {
            signing: Some(Some(signing)),
            ..self
        }
    }

    pub fn unsigned(self) -> Self {
        Self {
            signing: Some(None),
            ..self
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let (body, linkedit) = layout::assemble(self, None);
        [body, linkedit].concat()
    }

    fn has(&self, defect: Defect) -> bool {
        self.defects.contains(&defect)
    }

    fn signature(&self) -> Option<Signing> {
        self.signing
            .clone()
            .unwrap_or_else(|| self.arch.is_arm64().then(Signing::by_linker))
    }

    fn all_links(&self) -> Vec<Link> {
        let is_named = self
            .links
            .iter()
            .map(|link| &link.name)
            .chain(&self.install_name)
            .any(|name| name == LIBSYSTEM.as_bytes());
        let implied =
            (self.links_libsystem && !is_named).then(|| Link::new(LIBSYSTEM, LinkCommand::Load));
        self.links.iter().cloned().chain(implied).collect()
    }

    fn ordinal(&self, library: &str) -> i32 {
        let mut numbered = self
            .all_links()
            .into_iter()
            .filter(|link| link.command != LinkCommand::Lazy);
        match library {
            "self" => 0,
            "executable" => -1,
            "flat" => -2,
            "weak-lookup" => -3,
            _ => {
                let index = numbered.position(|link| link.name == library.as_bytes());
                index.unwrap_or_else(|| panic!("{library} is not linked")) as i32 + 1
            }
        }
    }
}
