//! [`show`], and read-only views of a binary's headers and symbols.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use serde::{Serialize, Serializer};

use super::{in_private_thread_pool, os_str, plain_style};
use crate::model::{self, Name, macho};
use crate::ops::show::{ShownBinary, SymbolLists};
use crate::ops::{self, Error, Options};
use crate::report::{self, json};

/// Reads a binary's headers, imports and exports, without simulating a load. Like
/// `dyldoc show --symbols`.
///
/// `path` may also be an `.app` or `.framework` directory. The only option that applies is
/// [`Options::no_symbols`].
///
/// # Errors
///
/// Fails if `path` cannot be read or is not a binary.
///
/// # Examples
///
/// ```
/// let binary = dyldoc::show("fixtures-macho/symbols/chained/client", &Default::default())?;
/// let slice = binary.slices().next().unwrap();
/// assert_eq!(slice.arch(), "arm64");
/// assert!(slice.imports().any(|symbol| symbol == "_shape_corners"));
/// # Ok::<(), dyldoc::Error>(())
/// ```
pub fn show(path: impl AsRef<Path>, options: &Options) -> Result<Binary, Error> {
    let (path, with_symbols) = (path.as_ref(), !options.no_symbols);
    in_private_thread_pool(|| ops::show::show(path, with_symbols).map(Binary))
}

/// The headers and symbols of a Mach-O or ELF file.
///
/// `Display` and `Serialize` give the output of `dyldoc show`, which includes some details that
/// have no method here, such as entitlements.
#[derive(Debug)]
pub struct Binary(ShownBinary);

/// The file format of a [`Binary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryFormat {
    /// Apple's format.
    MachO,
    /// The format of Linux.
    Elf,
}

/// Whether a [`Slice`] is a program, a library or a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryKind {
    /// A program.
    Executable,
    /// A shared library.
    Library,
    /// A Mach-O bundle (`MH_BUNDLE`), which can be opened with `dlopen` but not linked against.
    Bundle,
    /// A file that no loader loads, such as an object file.
    Other,
}

/// One architecture of a [`Binary`].
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    image: &'a model::Image,
    symbols: Option<&'a SymbolLists>,
}

/// A library that a [`Slice`] links against.
#[derive(Clone, Copy, Debug)]
pub struct Dependency<'a>(&'a model::Dependency);

/// The platform, minimum OS version and SDK that a Mach-O slice was built for.
#[derive(Clone, Copy, Debug)]
pub struct BuildVersion<'a>(&'a macho::Build);

/// The code signature of a Mach-O slice.
#[derive(Clone, Copy, Debug)]
pub struct Signature<'a>(&'a macho::Signature);

impl Binary {
    /// The path of the file, with symlinks resolved.
    pub fn path(&self) -> &Path {
        self.0.path.as_path()
    }

    /// The file format.
    pub fn format(&self) -> BinaryFormat {
        match self.0.binary.format() {
            model::Format::MachO => BinaryFormat::MachO,
            model::Format::Elf => BinaryFormat::Elf,
        }
    }

    /// The architectures, in file order. Only a universal Mach-O file has more than one.
    pub fn slices(&self) -> impl ExactSizeIterator<Item = Slice<'_>> {
        let images = self.0.binary.images.iter().enumerate();
        images.map(|(index, image)| Slice {
            image,
            symbols: self.0.symbols.get(index),
        })
    }
}

impl fmt::Display for Binary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&report::show::human(&self.0.path, &self.0, &plain_style(f)))
    }
}

impl Serialize for Binary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json::shown_files(&[report::show::json(&self.0)]).serialize(serializer)
    }
}

impl<'a> Slice<'a> {
    /// The architecture, such as `arm64` or `x86_64`.
    pub fn arch(self) -> String {
        self.image.arch.to_string()
    }

    /// Whether it is a program, a library or a bundle.
    pub fn kind(self) -> BinaryKind {
        match self.image.kind {
            model::Kind::Executable => BinaryKind::Executable,
            model::Kind::Library => BinaryKind::Library,
            model::Kind::Plugin => BinaryKind::Bundle,
            model::Kind::Other(_) => BinaryKind::Other,
        }
    }

    /// The install name (`LC_ID_DYLIB`) or soname (`DT_SONAME`).
    pub fn install_name(self) -> Option<&'a OsStr> {
        self.image.install_name.as_ref().map(os_str)
    }

    /// The libraries that it links against, in file order.
    pub fn dependencies(self) -> impl ExactSizeIterator<Item = Dependency<'a>> {
        self.image.dependencies.iter().map(Dependency)
    }

    /// The `LC_RPATH` commands, or the entries of `DT_RUNPATH` or else `DT_RPATH`.
    pub fn rpaths(self) -> impl ExactSizeIterator<Item = &'a OsStr> {
        self.image.rpaths.iter().map(os_str)
    }

    /// Where the rpaths come from: `LC_RPATH`, `DT_RUNPATH` or `DT_RPATH`.
    pub fn rpath_tag(self) -> &'a str {
        self.image.rpath_tag()
    }

    /// The undefined symbols, sorted. Empty if [`Options::no_symbols`] was set.
    pub fn imports(self) -> impl ExactSizeIterator<Item = &'a OsStr> {
        let names = self.symbols.map_or(&[][..], |lists| &lists.imports);
        names.iter().map(os_str)
    }

    /// The exported symbols, sorted. Empty if [`Options::no_symbols`] was set.
    pub fn exports(self) -> impl ExactSizeIterator<Item = &'a OsStr> {
        let names = self.symbols.map_or(&[][..], |lists| &lists.exports);
        names.iter().map(os_str)
    }

    /// The program interpreter (`PT_INTERP`) of an ELF file.
    pub fn interpreter(self) -> Option<&'a Path> {
        self.image.elf()?.interpreter.as_ref().map(Name::as_path)
    }

    /// One entry for each platform that a Mach-O slice declares.
    pub fn build_versions(self) -> impl Iterator<Item = BuildVersion<'a>> {
        let builds = self.image.macho().into_iter().flat_map(|file| &file.builds);
        builds
            .filter(|build| build.source != macho::BuildSource::Implied)
            .map(BuildVersion)
    }

    /// The UUID of a Mach-O slice, as `dwarfdump --uuid` prints it.
    pub fn uuid(self) -> Option<String> {
        self.image.macho()?.uuid_text()
    }

    /// The number of free bytes after the load commands of a Mach-O slice, which edits can use.
    pub fn header_padding(self) -> Option<u64> {
        Some(self.image.macho()?.header_padding)
    }

    /// The code signature of a signed Mach-O slice.
    pub fn signature(self) -> Option<Signature<'a>> {
        self.image.signature().map(Signature)
    }
}

impl<'a> Dependency<'a> {
    /// The name as the slice records it, such as `@rpath/libz.1.dylib` or `libz.so.1`.
    pub fn name(self) -> &'a OsStr {
        os_str(&self.0.name)
    }

    /// The attributes of a Mach-O dependency: any of `weak`, `reexport`, `upward` and `delay-init`.
    pub fn linkage(self) -> impl Iterator<Item = &'a str> {
        self.0.linkage.labels().into_iter()
    }

    /// The library's compatibility version at link time, such as `1.0.0`. For ELF it is `0.0.0`.
    pub fn compatibility_version(self) -> String {
        self.0.compatibility_version.to_full_string()
    }

    /// The library's current version at link time. For ELF it is `0.0.0`.
    pub fn current_version(self) -> String {
        self.0.current_version.to_full_string()
    }
}

impl BuildVersion<'_> {
    /// The platform, such as `macOS` or `iOS`.
    pub fn platform(self) -> String {
        self.0.platform.to_string()
    }

    /// The minimum OS version, such as `11.0`.
    pub fn min_os(self) -> String {
        self.0.min_os.to_string()
    }

    /// The SDK version.
    pub fn sdk(self) -> String {
        self.0.sdk.to_string()
    }
}

impl<'a> Signature<'a> {
    /// The signing identifier.
    pub fn identifier(self) -> &'a OsStr {
        os_str(&self.0.identifier)
    }

    /// The Team ID, if there is one.
    pub fn team(self) -> Option<&'a OsStr> {
        self.0.team.as_ref().map(os_str)
    }

    /// Whether it is signed with a certificate instead of ad hoc. The certificate is not verified.
    pub fn has_certificate(self) -> bool {
        self.0.certified
    }

    /// Whether the signature is damaged, or the load commands were changed after signing.
    pub fn is_stale(self) -> bool {
        self.0.fault.is_some()
    }
}
