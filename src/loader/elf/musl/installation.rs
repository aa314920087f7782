//! Finds the musl that a process would use on the simulated machine (the *target*): its loader, its
//! release and its system directories.

use bstr::ByteSlice;

use crate::loader::Machine;
use crate::loader::elf::files::Resident;
use crate::loader::elf::glibc;
use crate::model::{Arch, FileRef, Image, Name, Process, Version};
use crate::vfs::{Case, LookupError};

/// The release that is simulated if the target has no musl.
const DEFAULT_RELEASE: Version = Version {
    patch: 5,
    ..Version::new(1, 2)
};
const DEFAULT_DIRS: &str = "/lib:/usr/local/lib:/usr/lib";
const MAX_FILE_SIZE: u64 = 8 << 20;

/// The compatibility library that lets glibc programs run on musl.
pub const GCOMPAT: &str = "/lib/libgcompat.so.0";

pub struct MuslInstallation {
    /// The path by which the process knows the loader, which is also the C library.
    pub path: Name,
    /// The file at `path`. `None` if the target does not have it.
    pub libc: Option<Resident>,
    pub release: Version,
    /// The system's library directories, as one string with colons or newlines between them.
    pub system_dirs: Name,
}

impl MuslInstallation {
    /// `interpreter` is the program's `PT_INTERP`, unless that names glibc's loader.
    pub fn find(
        machine: &Machine,
        process: &Process,
        arch: Arch,
        interpreter: Option<&Name>,
    ) -> Self {
        let path = interpreter
            .cloned()
            .or_else(|| installed_loader(machine, arch))
            .unwrap_or_else(|| standard_loader_path(arch));
        let libc = Resident::at(machine, &process.absolute(&path), arch);
        let release = libc.as_ref().and_then(|Resident { file, .. }| {
            let releases = &machine.musl_releases;
            releases.get(&file.id, || read_release(machine, file))
        });
        Self {
            system_dirs: read_system_dirs(machine, &path, arch),
            release: release.unwrap_or(DEFAULT_RELEASE),
            libc,
            path,
        }
    }
}

fn standard_loader_path(arch: Arch) -> Name {
    Name::new(match arch {
        Arch::Arm64 => "/lib/ld-musl-aarch64.so.1".into(),
        other => format!("/lib/ld-musl-{other}.so.1"),
    })
}

/// The path of the target's musl loader for `arch`.
pub fn installed_loader(machine: &Machine, arch: Arch) -> Option<Name> {
    let (target, lib) = (&machine.target, "/lib".into());
    let mut paths = target.paths_starting_with(&lib, b"ld-musl-").into_iter();
    paths.find(|path| Resident::at(machine, path, arch).is_some())
}

pub fn is_installed(machine: &Machine, arch: Arch) -> bool {
    installed_loader(machine, arch).is_some()
}

/// Whether a program's interpreter is musl's loader, even through a symlink named like glibc's.
pub fn is_interpreter_of(machine: &Machine, program: &Image) -> bool {
    let real_path = |path: &Name| Some(machine.target.file(path, Case::Exact)?.path);
    let interpreter = program.elf().and_then(|elf| elf.interpreter.as_ref());
    let Some(real) = interpreter.and_then(real_path) else {
        return false;
    };
    !glibc::is_loader_name(&real.leaf())
        && installed_loader(machine, program.arch).and_then(|musl| real_path(&musl)) == Some(real)
}

/// Whether gcompat can start a glibc program. gcompat installs a stub at the path of glibc's
/// loader, which runs musl's loader with [`GCOMPAT`] preloaded.
pub fn has_gcompat_for(machine: &Machine, program: &Image) -> bool {
    let interpreter = program.elf().and_then(|elf| elf.interpreter.as_ref());
    let exists = |path: &Name| machine.target.file(path, Case::Exact).is_some();
    exists(&GCOMPAT.into()) && interpreter.is_some_and(exists)
}

/// Finds the release in the loader's file, where it is a C string such as `1.2.5`.
fn read_release(machine: &Machine, file: &FileRef) -> Option<Version> {
    let bytes = machine.target.open(file).ok()?.head(MAX_FILE_SIZE).ok()?;
    bytes.find_iter(concat!("\0", "1.")).find_map(|at| {
        let string = bytes[at + 1..].split(|&byte| byte == 0).next()?;
        let text = string.to_str().ok()?;
        (text.matches('.').count() == 2).then(|| text.parse().ok())?
    })
}

/// Reads `etc/ld-musl-ARCH.path`, where `etc` is next to the loader's directory. If the file does
/// not exist, the defaults apply. If it cannot be read, no system directory is searched.
fn read_system_dirs(machine: &Machine, loader: &Name, arch: Arch) -> Name {
    let prefix = if loader.is_absolute() {
        loader.parent().parent()
    } else {
        "/".into()
    };
    let mut leaf = loader.leaf();
    if !leaf.starts_with(b"ld-musl-") {
        leaf = standard_loader_path(arch).leaf();
    }
    // `ld-musl-x86_64.so.1` gives `ld-musl-x86_64`.
    let stem = leaf.split_str(".").next().unwrap_or_default();
    let file = prefix.join("etc").join(Name::concat(&[stem, b".path"]));
    let target = &machine.target;
    match target.lookup(&file, Case::Exact) {
        Err(LookupError::Absent | LookupError::BrokenLink { loops: false, .. }) => {
            DEFAULT_DIRS.into()
        }
        _ => Name::new(target.read_small(&file, MAX_FILE_SIZE).unwrap_or_default()),
    }
}
