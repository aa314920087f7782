//! The shapes in which software is shipped, installed and built, and what each of them promises.
//!
//! [`Package`] is what is shipped. The other files here know the places where it is built and installed.

pub mod app;
pub mod bazel;
pub mod builds;
pub mod checksums;
mod cuda;
pub mod declared;
pub mod dirs;
pub mod distribution;
pub mod hosts;
pub mod installed;
pub mod launchers;
mod library_name;
pub mod licenses;
pub mod listed;
pub mod managers;
pub mod manylinux;
mod needs;
pub mod npm;
mod owners;
pub mod platforms;
pub mod provenance;
pub mod providers;
pub mod python;
pub mod sealable;
pub mod wheel;

use std::collections::BTreeSet;

use bstr::ByteSlice;
pub use library_name::LibraryName;
pub use needs::{Asker, Need, oldest_tagged_system};
pub use owners::owner_of;

use crate::loader::{Loader, Machine, Subject};
use crate::model::{Arch, Format, HostHint, Kind, Name, Promiser, System, Version};
use crate::vfs::{Target, Unpacking, identify_archive};

/// A tree of files that is shipped as one. Each holds the real path of its top.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Package {
    App(Name),
    /// A `.whl` file, which is mounted as a directory.
    Wheel(Name),
    UnpackedWheel(Name),
    /// A plain directory, or a framework.
    Dir(Name),
}

/// What a package says that it runs on.
#[derive(Clone)]
pub struct Promise {
    pub by: Promiser,
    /// At least one.
    pub systems: Vec<System>,
}

impl Promise {
    pub fn format(&self) -> Format {
        self.systems[0].runtime.format()
    }

    /// Sorted, and each once.
    pub fn archs(&self) -> Vec<Arch> {
        Vec::from_iter(BTreeSet::from_iter(
            self.systems.iter().map(|system| system.arch),
        ))
    }

    /// Whether it has each kind of machine that `other` has, whatever their releases.
    pub fn covers(&self, other: &Self) -> bool {
        let has = |wanted| self.systems.iter().any(|own| own.is_of_kind(wanted));
        other.systems.iter().all(has)
    }

    /// The oldest release that it names for a kind of machine.
    pub fn release_for(&self, kind: &System) -> Option<Version> {
        self.systems.iter().find(|own| own.is_of_kind(kind))?.oldest
    }

    /// Whether it says more than the architecture.
    pub fn names_a_release(&self) -> bool {
        self.systems.iter().any(|system| system.oldest.is_some())
    }
}

/// Who provides a library that a package must not copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Supplier {
    System,
    GraphicsDriver,
    /// Python has the symbols of `libpython` itself, and often no such library.
    Interpreter,
    /// It is excluded.
    User,
}

impl Package {
    /// What the tree at a real path is.
    pub fn at(target: &Target, top: &Name) -> Self {
        if wheel::is_wheel(top) {
            Self::Wheel(top.clone())
        } else if wheel::metadata_dirs(target, top).next().is_some() {
            Self::UnpackedWheel(top.clone())
        } else if app::is_app(top) {
            Self::App(top.clone())
        } else {
            Self::Dir(top.clone())
        }
    }

    /// The packed wheel or the outermost app that a path lies in. This reads no file.
    pub fn around(path: &Name) -> Option<Self> {
        wheel::enclosing(path)
            .map(Self::Wheel)
            .or_else(|| app::enclosing(path).last().map(Self::App))
    }

    pub fn top(&self) -> &Name {
        match self {
            Self::App(top) | Self::Wheel(top) | Self::UnpackedWheel(top) | Self::Dir(top) => top,
        }
    }

    pub fn is_packed(&self) -> bool {
        matches!(self, Self::Wheel(_))
    }

    pub fn is_wheel(&self) -> bool {
        matches!(self, Self::Wheel(_) | Self::UnpackedWheel(_))
    }

    /// Who provides a library, by its name. A Mac's system libraries are told by their paths instead.
    pub fn supplier_of(&self, loader: &dyn Loader, name: &Name) -> Option<Supplier> {
        let leaf = name.leaf();
        if self.is_wheel() && python::is_libpython(name) {
            Some(Supplier::Interpreter)
        } else if loader.constants().links_by_path {
            None
        } else if manylinux::allows(loader, &leaf) {
            Some(Supplier::System)
        } else {
            manylinux::is_graphics_driver(&leaf).then_some(Supplier::GraphicsDriver)
        }
    }

    pub fn keeps_links(&self) -> bool {
        !self.is_packed()
    }

    /// Whether its libraries and another package's can be in one process. Wheels meet in an interpreter; apps do not.
    pub fn meets_others(&self) -> bool {
        self.is_packed()
    }

    pub fn promise(&self, machine: &Machine) -> Option<Promise> {
        match self {
            Self::App(top) => app::promise(machine, top),
            Self::Wheel(top) => wheel::promise_of_name(top),
            Self::UnpackedWheel(top) => wheel::promise_of_metadata(&machine.target, top),
            Self::Dir(_) => None,
        }
    }

    /// Where libraries that are copied in belong. `binaries` are the real paths of its own.
    pub fn library_dir<'a>(
        &self,
        target: &Target,
        format: Format,
        binaries: impl Iterator<Item = &'a Name>,
    ) -> Name {
        let top = self.top();
        let dir = match self {
            Self::Wheel(_) | Self::UnpackedWheel(_) => {
                wheel::library_dir(target, top, format, binaries)
            }
            Self::App(_) | Self::Dir(_) => app::frameworks_dir(target, top),
        };
        let dir = dir.unwrap_or_else(|| top.join("lib"));
        target.dir(&dir).unwrap_or(dir)
    }
}

/// The packages that make a promise about `binaries`, the more binding last. `metadata` are the directories that
/// [`is_metadata_dir`] picked out.
pub fn with_promises<'a>(
    binaries: impl Iterator<Item = &'a Name>,
    archives: &[Name],
    metadata: &[Name],
) -> Vec<Package> {
    let unpacked: BTreeSet<Name> = metadata.iter().map(Name::parent).collect();
    let apps: BTreeSet<Name> = binaries.flat_map(app::enclosing).collect();
    let wheels = archives
        .iter()
        .filter(|path| wheel::is_wheel(path))
        .cloned();
    // An installer goes by a wheel's file name, whatever its metadata says.
    (unpacked.into_iter().map(Package::UnpackedWheel))
        .chain(wheels.map(Package::Wheel))
        .chain(apps.into_iter().map(Package::App))
        .collect()
}

/// Whether a directory is one that a distribution keeps every package's libraries in, such as `/usr/lib64` or
/// `/lib/x86_64-linux-gnu`, and not one package's own.
pub fn is_default_library_dir(dir: &Name) -> bool {
    let below = dir.after("/usr").map_or(dir.clone(), Name::new);
    match below.components().collect::<Vec<_>>()[..] {
        [b"lib" | b"lib32" | b"lib64" | b"libx32"] => true,
        [b"lib", triple] => triple.contains_str("-linux-"),
        _ => false,
    }
}

/// Whether a file lies where the system's own packages are installed.
pub fn is_installed_system(path: &Name) -> bool {
    const TOPS: [&str; 8] = [
        "/bin",
        "/sbin",
        "/etc",
        "/usr/bin",
        "/usr/sbin",
        "/usr/libexec",
        "/usr/share",
        "/usr/games",
    ];
    TOPS.iter().any(|top| path.is_under(top)) || crate::loader::is_system_of_any(path)
}

/// Whether a library is one of the builds that glibc chooses among by the processor.
pub fn is_for_newer_cpu(library: &Name) -> bool {
    library.parent().parent().leaf() == "glibc-hwcaps"
}

/// Whether a library is in every process that can load its clients. A Java launcher picks one of several virtual
/// machines and opens it, and only that opens the rest.
pub fn is_loaded_before_its_clients(name: &Name) -> bool {
    LibraryName::parse(&name.leaf()).stem == "libjvm"
}

/// Whether a directory is an unpacked wheel, and not a `site-packages` with several.
pub fn is_one_wheel(target: &Target, top: &Name) -> bool {
    wheel::own_metadata_dir(target, top)
        .is_some_and(|metadata| !wheel::is_installed(target, &metadata))
}

/// Whether a directory describes a package, and holds none of its code.
pub fn is_metadata_dir(path: &[u8]) -> bool {
    wheel::is_metadata_dir(path)
}

/// Whether a file's name alone says that it is a package, so that it is a fault if it cannot be opened.
pub fn is_packed(path: &Name) -> bool {
    wheel::is_wheel(path) && !path.leaf().starts_with(b"._")
}

/// How any archive but a wheel is laid out.
pub const PLAIN: Unpacking = Unpacking {
    keeps_links: true,
    dropped_dirs: |_| 0,
    is_read_whole: |path, start| {
        // A seal has the hash of every file in its bundle.
        let is_bundle = |dir: Name| {
            matches!(&*dir.leaf(), b"Contents" | b"Versions")
                || dir.ends_in(&[".app", ".framework", ".xcframework", ".bundle"])
        };
        crate::format::sniff(start).is_some()
            || identify_archive(b"", start).is_some()
            || start.starts_with(b"dyld_v1")
            || path.ancestors().any(is_bundle)
            || path.ends_with(b"/ld.so.cache")
    },
};

/// How the archive at `path` is laid out once it is installed.
pub fn unpacking_of(path: &Name) -> Unpacking {
    if wheel::is_wheel(path) {
        wheel::UNPACKING
    } else {
        PLAIN
    }
}

/// Whether only an installer knows how far a file will lie from the rest of its package.
pub fn is_installed_apart(path: &Name) -> bool {
    wheel::area_apart(path).is_some()
}

/// Whether the way between two files of a package is the same once it is installed.
pub fn stay_together(one: &Name, other: &Name) -> bool {
    wheel::area_apart(one) == wheel::area_apart(other)
}

/// The architectures that the packed wheel around a path is installed on. This reads no file.
pub fn archs_promised_around(path: &Name) -> Option<Vec<Arch>> {
    Some(wheel::promise_of_name(&path.ancestors().find(wheel::is_wheel)?)?.archs())
}

/// Whether an archive is data of the package or environment that holds it, so that nothing is loaded from it.
/// `top` is the directory that was asked about, and `metadata` are the metadata directories in it.
pub fn holds_as_data(target: &Target, top: &Name, metadata: &[Name], archive: &Name) -> bool {
    let is_in_unpacked_wheel =
        |dir: &Name| archive.is_under(dir.parent()) && wheel::has_record(target, dir);
    Package::around(archive).is_some()
        || app::enclosing_framework(archive).is_some()
        || python::site_packages(archive).is_some()
        || archive.ancestors().any(|dir| dir.leaf() == "node_modules")
        // A project may lie in an environment's directory without being installed in it.
        || python::prefix(target, archive).is_some_and(|(prefix, _)| prefix.is_under(top))
        || !wheel::is_wheel(archive) && metadata.iter().any(is_in_unpacked_wheel)
}

/// Whether a file lies where packages keep builds for several systems side by side.
pub fn is_among_variants(path: &Name) -> bool {
    python::site_packages(path).is_some()
        || path
            .ancestors()
            .any(|dir| dir.leaf() == "node_modules" || dir.ends_in(&[".jar", ".whl", ".tgz"]))
}

/// The program that presumably opens a library or plug-in, and what suggests it.
pub fn infer_host(machine: &Machine, subject: &Subject) -> Option<(Name, HostHint)> {
    app::host(machine, subject)
        .map(|host| (host, HostHint::Bundle))
        .or_else(|| python::host(machine, subject))
}

fn can_host(machine: &Machine, program: &Name, subject: &Subject) -> bool {
    machine.subject(program).is_ok_and(|program| {
        program.binary.kind() == Kind::Executable
            && program.binary.format() == subject.binary.format()
    })
}
