//! What dyldoc knows about how software is packaged, installed and built.
//!
//! - Package formats: [`Package`] is the common view of apps (`app`, `sealable`), wheels (`wheel`)
//!   and plain directories. `declared`, `file_lists` and `npm` read package metadata.
//! - Platform support: `requirements` lists what a binary needs from the OS, `manylinux` has the
//!   limits for Linux wheels, and `platforms` reads platform names in paths.
//! - Run-time environments: `python`, `hosts` (programs that open plug-ins) and `launchers`.
//! - Installed software: `managers`, `distribution`, `install_dirs`, `owners`, `provenance` and
//!   `licenses`. `providers` and `cuda` say which package to install for a missing library.
//! - Build trees: `builds` and `bazel`.

pub mod app;
pub mod bazel;
pub mod builds;
pub mod checksums;
mod cuda;
pub mod declared;
pub mod dirs;
pub mod distribution;
pub mod file_lists;
pub mod hosts;
pub mod install_dirs;
pub mod launchers;
mod library_name;
pub mod licenses;
pub mod managers;
pub mod manylinux;
pub mod npm;
mod owners;
pub mod platforms;
pub mod provenance;
pub mod providers;
pub mod python;
mod requirements;
pub mod sealable;
pub mod wheel;

use std::collections::BTreeSet;

use bstr::ByteSlice;
pub use library_name::LibraryName;
pub use owners::owner_of;
pub use requirements::{PackagedImage, RequiredFeature, oldest_tagged_system};

use crate::loader::{Loader, Machine, Subject};
use crate::model::{Arch, Format, HostHint, Kind, Name, Promiser, System, Version};
use crate::vfs::{Target, Unpacking, identify_archive};

/// A tree of files that is shipped as a unit. Each variant holds the real path of its top directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Package {
    App(Name),
    /// A `.whl` file, which is mounted as a directory.
    Wheel(Name),
    UnpackedWheel(Name),
    /// A plain directory, or a framework.
    Dir(Name),
}

/// The platforms that a package claims to support, or that the user requires it to support.
#[derive(Clone)]
pub struct Promise {
    /// Where the claim comes from.
    pub by: Promiser,
    /// Never empty.
    pub systems: Vec<System>,
}

impl Promise {
    pub fn format(&self) -> Format {
        self.systems[0].runtime.format()
    }

    /// The architectures, sorted and without duplicates.
    pub fn archs(&self) -> Vec<Arch> {
        Vec::from_iter(BTreeSet::from_iter(
            self.systems.iter().map(|system| system.arch),
        ))
    }

    /// Whether `self` has every runtime and architecture in `other`. Versions are not compared.
    pub fn covers(&self, other: &Self) -> bool {
        let has = |wanted| self.systems.iter().any(|own| own.is_of_kind(wanted));
        other.systems.iter().all(has)
    }

    /// The minimum OS version declared for the runtime and architecture of `kind`.
    pub fn release_for(&self, kind: &System) -> Option<Version> {
        self.systems.iter().find(|own| own.is_of_kind(kind))?.oldest
    }

    /// Whether a minimum OS version is declared, and not just architectures.
    pub fn names_a_release(&self) -> bool {
        self.systems.iter().any(|system| system.oldest.is_some())
    }
}

/// Who provides a library that must not be copied into a package.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Supplier {
    System,
    GraphicsDriver,
    /// The Python interpreter exports the symbols of `libpython`, and often has no such library.
    Interpreter,
    /// The user excluded it.
    User,
}

impl Package {
    /// Identifies the package whose top directory is the real path `top`.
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

    /// The packed wheel or outermost app that contains `path`, going by names alone.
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

    /// Who provides a library, by its name. macOS system libraries are not covered, because their
    /// path identifies them.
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

    /// Whether symlinks survive packing. A wheel cannot contain any.
    pub fn keeps_links(&self) -> bool {
        !self.is_packed()
    }

    /// Whether its libraries can share a process with another package's. Wheels share an
    /// interpreter, but each app has its own process.
    pub fn shares_process(&self) -> bool {
        self.is_packed()
    }

    /// The platforms that the package claims to support.
    pub fn promise(&self, machine: &Machine) -> Option<Promise> {
        match self {
            Self::App(top) => app::promise(machine, top),
            Self::Wheel(top) => wheel::platforms_in_name(top),
            Self::UnpackedWheel(top) => wheel::platforms_in_metadata(&machine.target, top),
            Self::Dir(_) => None,
        }
    }

    /// The directory for bundled libraries. `binaries` are the real paths of the package's own binaries.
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

/// Returns the wheels and apps in a tree, given its binaries, archives and `.dist-info` directories.
/// If two have the same top directory, the later one takes precedence.
pub fn wheels_and_apps<'a>(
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

/// Whether a distribution installs all packages' libraries in this directory, as in `/usr/lib64` or
/// `/lib/x86_64-linux-gnu`.
pub fn is_default_library_dir(dir: &Name) -> bool {
    let below = dir.after("/usr").map_or(dir.clone(), Name::new);
    match below.components().collect::<Vec<_>>()[..] {
        [b"lib" | b"lib32" | b"lib64" | b"libx32"] => true,
        [b"lib", triple] => triple.contains_str("-linux-"),
        _ => false,
    }
}

/// Whether a path is in one of the OS's own program, configuration or library directories.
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

/// Whether a library is under `glibc-hwcaps`, where glibc picks a build to suit the CPU.
pub fn is_for_newer_cpu(library: &Name) -> bool {
    library.parent().parent().leaf() == "glibc-hwcaps"
}

/// Whether a library is always loaded before its clients. This is true of `libjvm`: the Java launcher
/// picks one of several virtual machines and opens it, and the VM then opens the other libraries.
pub fn is_loaded_before_its_clients(name: &Name) -> bool {
    LibraryName::parse(&name.leaf()).stem == "libjvm"
}

/// Whether a directory is an unpacked wheel, and not a `site-packages` with several.
pub fn is_one_wheel(target: &Target, top: &Name) -> bool {
    wheel::own_metadata_dir(target, top)
        .is_some_and(|metadata| !wheel::is_installed(target, &metadata))
}

/// Whether a file is a packed wheel, going by its name. Failing to open one is an error.
pub fn is_packed(path: &Name) -> bool {
    wheel::is_wheel(path) && !path.leaf().starts_with(b"._")
}

/// How to mount any archive other than a wheel.
pub const PLAIN: Unpacking = Unpacking {
    keeps_links: true,
    dropped_dirs: |_| 0,
    is_read_whole: |path, start| {
        // Verifying a resource seal reads every file in the bundle.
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

/// How to mount the archive at `path`, so that it has the layout that installing it would give.
pub fn unpacking_of(path: &Name) -> Unpacking {
    if wheel::is_wheel(path) {
        wheel::UNPACKING
    } else {
        PLAIN
    }
}

/// Whether a file is among a wheel's scripts or data, which are installed at an unknown distance
/// from its other files.
pub fn is_installed_apart(path: &Name) -> bool {
    wheel::separate_install_dir(path).is_some()
}

/// Whether the relative path between two files of a package stays the same after installation.
pub fn stay_together(one: &Name, other: &Name) -> bool {
    wheel::separate_install_dir(one) == wheel::separate_install_dir(other)
}

/// The architectures in the tag of the packed wheel that contains `path`. This reads no file.
pub fn archs_of_enclosing_wheel(path: &Name) -> Option<Vec<Arch>> {
    Some(wheel::platforms_in_name(&path.ancestors().find(wheel::is_wheel)?)?.archs())
}

/// Whether an archive is just data inside a package or environment, so nothing is loaded from it.
/// `top` is the directory being checked, and `metadata` are the `.dist-info` directories under it.
pub fn holds_as_data(target: &Target, top: &Name, metadata: &[Name], archive: &Name) -> bool {
    let is_in_unpacked_wheel =
        |dir: &Name| archive.is_under(dir.parent()) && wheel::has_record(target, dir);
    Package::around(archive).is_some()
        || app::enclosing_framework(archive).is_some()
        || python::site_packages(archive).is_some()
        || npm::modules_dir(archive).is_some()
        // The environment has to be inside `top`, because a project can be located in an
        // environment's directory without being installed in it.
        || python::prefix(target, archive).is_some_and(|(prefix, _)| prefix.is_under(top))
        || !wheel::is_wheel(archive) && metadata.iter().any(is_in_unpacked_wheel)
}

/// Whether a file is in a kind of package that often ships builds for several platforms.
pub fn is_among_variants(path: &Name) -> bool {
    python::site_packages(path).is_some()
        || npm::modules_dir(path).is_some()
        || path
            .ancestors()
            .any(|dir| dir.ends_in(&[".jar", ".whl", ".tgz"]))
}

/// The program that presumably opens a library or plug-in, and the evidence for it.
pub fn infer_host(machine: &Machine, subject: &Subject) -> Option<(Name, HostHint)> {
    app::host(machine, subject)
        .map(|host| (host, HostHint::Bundle))
        .or_else(|| python::host(machine, subject))
}

/// Whether `program` is an executable in the same format as `subject`.
fn can_host(machine: &Machine, program: &Name, subject: &Subject) -> bool {
    machine.subject(program).is_ok_and(|program| {
        program.binary.kind() == Kind::Executable
            && program.binary.format() == subject.binary.format()
    })
}
