//! The glibc that a process would run on, worked out from the target's files.

use std::sync::Arc;

use bstr::ByteSlice;

use super::hwcaps::{self, X86};
use super::policy;
use crate::format::elf::{LdCache, LdSo};
use crate::loader::elf::{files, musl};
use crate::loader::{Machine, Subject};
use crate::model::elf::split_version;
use crate::model::{Arch, FileRef, Format, Image, Name, Process, Version};
use crate::vfs::Case;

const MAX_CACHE_BYTES: u64 = 64 << 20;

/// A library that is in the process before anything asks for it.
#[derive(Clone)]
pub struct Resident {
    /// As the process spells it.
    pub path: Name,
    pub file: FileRef,
    pub image: Arc<Image>,
}

impl Resident {
    /// NixOS's stand-ins are programs of their own, and tell nothing about any glibc.
    pub fn loader_at(machine: &Machine, path: &Name, arch: Arch) -> Option<Self> {
        Self::at(machine, path, arch)
            .filter(|loader| !is_stub(&loader.file) && !loader.file.path.contains_str("nix-ld"))
    }

    pub fn at(machine: &Machine, path: &Name, arch: Arch) -> Option<Self> {
        let file = machine.target.file(path, Case::Exact)?;
        let image = machine.binary(&file).ok()?.images[0].clone();
        (image.elf().is_some() && image.arch == arch).then(|| Self {
            path: path.clone(),
            file,
            image,
        })
    }
}

pub struct Installation {
    /// Whether the target has any for this architecture.
    pub installed: bool,
    pub release: Version,
    pub loader: Option<Resident>,
    pub built: Arc<LdSo>,
    pub checks_p_align: bool,
    pub default_dirs: Vec<Name>,
    pub subdirs: Vec<Name>,
    pub platform: Name,
}

impl Installation {
    /// `loader` is the program's own interpreter, if the target has that.
    pub fn find(
        machine: &Machine,
        process: &Process,
        arch: Arch,
        loader: Option<Resident>,
    ) -> Self {
        let loader = loader.or_else(|| standard_loader(machine, arch));
        let built = loader
            .as_ref()
            .map_or_else(Arc::default, |Resident { file, .. }| {
                let read = || LdSo::read(&*machine.target.open(file).ok()?).ok();
                machine
                    .glibc
                    .loaders
                    .get(&file.id, || Arc::new(read().unwrap_or_default()))
            });
        let default_dirs = match &built.default_dirs[..] {
            [] => policy::usual_dirs(arch),
            dirs => dirs.to_vec(),
        };
        let libc = || {
            let beside = loader.iter().map(|loader| loader.file.path.parent());
            let mut dirs = beside.chain(default_dirs.iter().cloned());
            dirs.find_map(|dir| Resident::at(machine, &dir.join(policy::LIBC), arch))
        };
        let found = || built.version.or_else(|| release_of_libc(&libc()?));
        let release = process
            .glibc
            .or_else(found)
            .unwrap_or(policy::DEFAULT_RELEASE);
        let by_wording = built.checks_p_align.filter(|_| process.glibc.is_none());
        let cpu = if process.has_baseline_cpu {
            X86::default()
        } else {
            *machine.glibc.cpu.get_or_init(X86::of_this_machine)
        };
        Self {
            installed: loader.is_some() || libc().is_some(),
            release,
            checks_p_align: by_wording.unwrap_or(policy::checks_p_align(release)),
            subdirs: hwcaps::subdirs(arch, release, cpu),
            platform: hwcaps::platform(arch, release, cpu).into(),
            default_dirs,
            loader,
            built,
        }
    }

    /// What `$LIB` stands for: the first default directory, from its `lib` component on.
    pub fn lib(&self) -> Name {
        Name::new(bstr::join(
            "/",
            self.default_dirs[0]
                .components()
                .skip_while(|part| !part.starts_with(b"lib")),
        ))
    }

    fn cache_path(&self) -> Name {
        self.built
            .cache
            .clone()
            .unwrap_or_else(|| "/etc/ld.so.cache".into())
    }

    pub fn cache(&self, machine: &Machine, big_endian: bool) -> Option<Arc<LdCache>> {
        let file = machine.target.file(&self.cache_path(), Case::Exact)?;
        machine.glibc.caches.get(&(file.id, big_endian), || {
            LdCache::parse(
                machine.target.read_small(&file.path, MAX_CACHE_BYTES)?,
                big_endian,
            )
            .map(Arc::new)
        })
    }

    pub fn is_in_default_dir(&self, path: &Name) -> bool {
        self.default_dirs.iter().any(|dir| path.is_under(dir))
    }
}

fn standard_loader(machine: &Machine, arch: Arch) -> Option<Resident> {
    policy::standard_interpreters(arch)
        .iter()
        .find_map(|&path| Resident::loader_at(machine, &path.into(), arch))
}

/// The target's library of this name: for `arch`, or else for the target's own processor, where it has much the same
/// symbols.
pub fn system_library(machine: &Machine, arch: Arch, name: &Name) -> Option<Subject> {
    [arch, Arch::X86_64, Arch::Arm64]
        .into_iter()
        .find_map(|arch| {
            let glibc = Installation::find(machine, &Process::default(), arch, None);
            let mut files =
                (glibc.default_dirs.iter()).filter_map(|dir| machine.subject(&dir.join(name)).ok());
            files.find(|file| file.binary.format() == Format::Elf && file.binary.archs() == [arch])
        })
}

/// NixOS puts this at the usual interpreter's path. It only prints a refusal.
pub fn is_stub(interpreter: &FileRef) -> bool {
    interpreter.path.is_under("/nix/store") && interpreter.path.contains_str("-stub-ld")
}

/// The target's loader: the usual one, or else that of the newest glibc in Nix's store.
pub fn own_loader(machine: &Machine, arch: Arch) -> Option<Name> {
    let in_store = || {
        let leaf = Name::from(*policy::standard_interpreters(arch).first()?).leaf();
        let packages = machine.target.paths_in(&"/nix/store".into()).into_iter();
        let loaders = packages.filter_map(|package| {
            let release =
                split_version(package.split_once_str("-glibc-")?.1.split_str("-").next()?).1;
            Some((
                release,
                Resident::at(machine, &package.join("lib").join(&leaf), arch)?.path,
            ))
        });
        loaders.max().map(|(_, path)| path)
    };
    standard_loader(machine, arch)
        .map(|loader| loader.path)
        .or_else(in_store)
}

/// Up to 2.33 the file is called `libc-2.17.so`. The newest symbol version is a lower bound: not every release adds one.
fn release_of_libc(libc: &Resident) -> Option<Version> {
    let leaf = libc.file.path.leaf().to_text();
    let by_name = leaf
        .strip_prefix("libc-")
        .and_then(|rest| rest.strip_suffix(".so")?.parse().ok());
    by_name.or_else(|| {
        libc.image
            .elf()?
            .defined_versions()
            .filter_map(|name| policy::release_of(name))
            .max()
    })
}

/// gcompat puts a stand-in at the loader's path, which has none of glibc's symbol versions.
pub fn is_installed(machine: &Machine, arch: Arch) -> bool {
    standard_loader(machine, arch).is_some_and(|loader| {
        loader
            .image
            .elf()
            .is_some_and(|elf| elf.defined_versions().next().is_some())
    })
}

/// Whether a target that lacks a program's loader is all the same the system on which the program has to start.
pub fn is_meant_to_start_on(
    machine: &Machine,
    process: &Process,
    arch: Arch,
    program: &Name,
) -> bool {
    let has_libc = |arch| is_installed(machine, arch) || musl::is_installed(machine, arch);
    if machine.target.is_this_machine() {
        // Files for other machines are inspected here all the time; only a native one is expected to run.
        let is_nixos = machine.target.entry(&"/etc/NIXOS".into()).is_ok();
        return !process.is_audited && files::is_native(arch) && (is_nixos || has_libc(arch));
    }
    // A root that holds the program is its whole machine, as a container's image is.
    !machine.target.is_outside_root(program)
        || [Arch::X86_64, Arch::Arm64, Arch::I386]
            .into_iter()
            .any(has_libc)
}
