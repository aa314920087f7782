//! Finds the glibc that a process would use on the simulated machine (the *target*): its loader,
//! its release, its default directories and its cache.

use std::sync::Arc;

use bstr::ByteSlice;

use super::hwcaps::{self, X86Cpu};
use super::policy;
use crate::format::elf::{LdCache, LdSo};
use crate::loader::elf::files::Resident;
use crate::loader::{Machine, Subject};
use crate::model::elf::split_version;
use crate::model::{Arch, FileRef, Format, Name, Process, Version};
use crate::vfs::Case;

const MAX_CACHE_BYTES: u64 = 64 << 20;

pub struct GlibcInstallation {
    /// Whether the target has glibc for this architecture. If not, the other fields are defaults.
    pub is_installed: bool,
    pub release: Version,
    pub loader: Option<Resident>,
    /// The settings that are compiled into the loader.
    pub ld_so: Arc<LdSo>,
    /// Whether segments must be aligned to their `p_align`, and not just to a page.
    pub checks_p_align: bool,
    pub default_dirs: Vec<Name>,
    /// The subdirectories that are tried first in each directory, best first.
    pub hwcaps_subdirs: Vec<Name>,
    /// The value of `$PLATFORM`.
    pub platform: Name,
}

impl GlibcInstallation {
    /// `loader` is the program's interpreter, if the target has it.
    pub fn find(
        machine: &Machine,
        process: &Process,
        arch: Arch,
        loader: Option<Resident>,
    ) -> Self {
        let loader = loader.or_else(|| standard_loader(machine, arch));
        let ld_so = match &loader {
            Some(loader) => read_ld_so(machine, &loader.file),
            None => Arc::default(),
        };
        let default_dirs = match &ld_so.default_dirs[..] {
            [] => policy::usual_default_dirs(arch),
            dirs => dirs.to_vec(),
        };
        let libc = || find_libc(machine, arch, loader.as_ref(), &default_dirs);
        let release = process
            .glibc
            .or(ld_so.version)
            .or_else(|| release_of_libc(&libc()?))
            .unwrap_or(policy::DEFAULT_RELEASE);
        // The loader's file is the better evidence, unless the user has chosen another release.
        let checks_p_align = match ld_so.checks_p_align {
            Some(checks) if process.glibc.is_none() => checks,
            _ => policy::checks_p_align(release),
        };
        let cpu = if process.has_baseline_cpu {
            X86Cpu::default()
        } else {
            *machine.glibc.cpu.get_or_init(X86Cpu::detect)
        };
        Self {
            is_installed: loader.is_some() || libc().is_some(),
            release,
            checks_p_align,
            hwcaps_subdirs: hwcaps::subdirs(arch, release, cpu),
            platform: hwcaps::platform(arch, release, cpu).into(),
            default_dirs,
            loader,
            ld_so,
        }
    }

    /// The value of `$LIB`: the first default directory, from its `lib` component on. For
    /// `/usr/lib/x86_64-linux-gnu`, that is `lib/x86_64-linux-gnu`.
    pub fn lib_token(&self) -> Name {
        let components = self.default_dirs[0].components();
        let from_lib = components.skip_while(|part| !part.starts_with(b"lib"));
        Name::new(bstr::join("/", from_lib))
    }

    /// The loader's `ld.so.cache`.
    pub fn cache(&self, machine: &Machine, big_endian: bool) -> Option<Arc<LdCache>> {
        let path = self.ld_so.cache.clone();
        let path = path.unwrap_or_else(|| "/etc/ld.so.cache".into());
        let file = machine.target.file(&path, Case::Exact)?;
        machine.glibc.caches.get(&(file.id, big_endian), || {
            let bytes = machine.target.read_small(&file.path, MAX_CACHE_BYTES)?;
            LdCache::parse(bytes, big_endian).map(Arc::new)
        })
    }

    pub fn is_in_default_dir(&self, path: &Name) -> bool {
        self.default_dirs.iter().any(|dir| path.is_under(dir))
    }
}

fn read_ld_so(machine: &Machine, file: &FileRef) -> Arc<LdSo> {
    let read = || LdSo::read(&*machine.target.open(file).ok()?).ok();
    let loaders = &machine.glibc.loaders;
    loaders.get(&file.id, || Arc::new(read().unwrap_or_default()))
}

/// Looks for `libc.so.6` next to the loader, and then in the default directories.
fn find_libc(
    machine: &Machine,
    arch: Arch,
    loader: Option<&Resident>,
    default_dirs: &[Name],
) -> Option<Resident> {
    let loader_dir = loader.map(|loader| loader.file.path.parent());
    let mut dirs = loader_dir.iter().chain(default_dirs);
    dirs.find_map(|dir| Resident::at(machine, &dir.join(policy::LIBC), arch))
}

/// Up to 2.33, the real file is named like `libc-2.17.so`. After that, the newest symbol version is
/// only a lower bound, because not every release adds one.
fn release_of_libc(libc: &Resident) -> Option<Version> {
    let leaf = libc.file.path.leaf().to_text();
    if let Some(rest) = leaf.strip_prefix("libc-")
        && let Some(Ok(release)) = rest.strip_suffix(".so").map(str::parse)
    {
        return Some(release);
    }
    let versions = libc.image.elf()?.defined_versions();
    versions.filter_map(|name| policy::release_of(name)).max()
}

/// The loader at `path`. NixOS's `stub-ld` and `nix-ld` do not count, since they are not glibc.
pub fn loader_at(machine: &Machine, path: &Name, arch: Arch) -> Option<Resident> {
    Resident::at(machine, path, arch)
        .filter(|loader| !is_nixos_stub(&loader.file) && !loader.file.path.contains_str("nix-ld"))
}

/// NixOS puts a stub at the path of the standard interpreter, which only prints an error.
pub fn is_nixos_stub(interpreter: &FileRef) -> bool {
    interpreter.path.is_under("/nix/store") && interpreter.path.contains_str("-stub-ld")
}

fn standard_loader(machine: &Machine, arch: Arch) -> Option<Resident> {
    let mut paths = policy::standard_interpreters(arch).iter();
    paths.find_map(|&path| loader_at(machine, &path.into(), arch))
}

/// The path of the target's loader: the standard one, or else the newest one in the Nix store.
pub fn installed_loader(machine: &Machine, arch: Arch) -> Option<Name> {
    if let Some(loader) = standard_loader(machine, arch) {
        return Some(loader.path);
    }
    let leaf = Name::from(*policy::standard_interpreters(arch).first()?).leaf();
    let packages = machine.target.paths_in(&"/nix/store".into()).into_iter();
    let loaders = packages.filter_map(|package| {
        // For example, `/nix/store/HASH-glibc-2.39-52`.
        let (_, rest) = package.split_once_str("-glibc-")?;
        let (_, release) = split_version(rest.split_str("-").next()?);
        let loader = Resident::at(machine, &package.join("lib").join(&leaf), arch)?;
        Some((release, loader.path))
    });
    loaders.max().map(|(_, path)| path)
}

/// Whether the target has glibc's loader for `arch`. gcompat, which runs glibc programs on musl,
/// puts a stub at the same path, but that has no symbol versions.
pub fn is_installed(machine: &Machine, arch: Arch) -> bool {
    standard_loader(machine, arch).is_some_and(|loader| {
        let elf = loader.image.elf();
        elf.is_some_and(|elf| elf.defined_versions().next().is_some())
    })
}

/// The library `name` in the target's default directories. If there is none for `arch`, returns the
/// one for x86-64 or arm64, which has nearly the same symbols.
pub fn system_library(machine: &Machine, arch: Arch, name: &Name) -> Option<Subject> {
    for arch in [arch, Arch::X86_64, Arch::Arm64] {
        let glibc = GlibcInstallation::find(machine, &Process::default(), arch, None);
        for dir in &glibc.default_dirs {
            if let Ok(file) = machine.subject(&dir.join(name))
                && file.binary.format() == Format::Elf
                && file.binary.archs() == [arch]
            {
                return Some(file);
            }
        }
    }
    None
}
