//! The musl that a process would run on, worked out from the target's files.

use std::sync::Arc;

use bstr::ByteSlice;

use crate::loader::Machine;
use crate::loader::elf::glibc;
use crate::model::{Arch, FileRef, Image, Name, Process, Version};
use crate::vfs::{Case, LookupError};

/// Simulated where the target has no musl to ask.
const DEFAULT_RELEASE: Version = Version {
    major: 1,
    minor: 2,
    patch: 5,
};
const DEFAULT_DIRS: &str = "/lib:/usr/local/lib:/usr/lib";
const MAX_FILE_SIZE: u64 = 8 << 20;

pub const GCOMPAT: &str = "/lib/libgcompat.so.0";

pub struct Installation {
    /// The loader, which is the C library too, as the process spells it.
    pub path: Name,
    /// `None` if the target lacks it.
    pub libc: Option<(FileRef, Arc<Image>)>,
    pub release: Version,
    /// As its path file has them.
    pub dirs: Name,
}

impl Installation {
    /// `interpreter` is the program's, if it has one of musl's.
    pub fn find(
        machine: &Machine,
        process: &Process,
        arch: Arch,
        interpreter: Option<&Name>,
    ) -> Self {
        let path = interpreter
            .cloned()
            .or_else(|| own_loader(machine, arch))
            .unwrap_or_else(|| usual_loader(arch));
        let libc = image_at(machine, &process.absolute(&path), arch);
        let release = libc.as_ref().and_then(|(file, _)| {
            machine
                .musl_releases
                .get(&file.id, || release_of(machine, file))
        });
        Self {
            dirs: dirs(machine, &path, arch),
            release: release.unwrap_or(DEFAULT_RELEASE),
            libc,
            path,
        }
    }
}

fn usual_loader(arch: Arch) -> Name {
    Name::new(match arch {
        Arch::Arm64 => "/lib/ld-musl-aarch64.so.1".into(),
        other => format!("/lib/ld-musl-{other}.so.1"),
    })
}

fn image_at(machine: &Machine, path: &Name, arch: Arch) -> Option<(FileRef, Arc<Image>)> {
    let file = machine.target.file(path, Case::Exact)?;
    let image = machine.binary(&file).ok()?.images[0].clone();
    (image.elf().is_some() && image.arch == arch).then_some((file, image))
}

pub fn own_loader(machine: &Machine, arch: Arch) -> Option<Name> {
    let mut loaders = machine
        .target
        .paths_starting_with(&"/lib".into(), b"ld-musl-")
        .into_iter();
    loaders.find(|path| image_at(machine, path, arch).is_some())
}

pub fn is_installed(machine: &Machine, arch: Arch) -> bool {
    own_loader(machine, arch).is_some()
}

/// Whether a program's interpreter is musl's loader, if only through a link with the name of glibc's.
pub fn is_interpreter_of(machine: &Machine, program: &Image) -> bool {
    let real = |path: &Name| Some(machine.target.file(path, Case::Exact)?.path);
    let interpreter = program
        .elf()
        .and_then(|elf| real(elf.interpreter.as_ref()?));
    interpreter.is_some_and(|interpreter| {
        !glibc::is_loader_name(&interpreter.leaf())
            && own_loader(machine, program.arch).and_then(|own| real(&own)) == Some(interpreter)
    })
}

/// gcompat puts a program at the path of glibc's loader, which starts musl's with its own library preloaded.
pub fn imitates_glibc(machine: &Machine, program: &Image) -> bool {
    let interpreter = program.elf().and_then(|elf| elf.interpreter.as_ref());
    let exists = |path: &Name| machine.target.file(path, Case::Exact).is_some();
    exists(&GCOMPAT.into()) && interpreter.is_some_and(exists)
}

/// The number stands in the file as a string of its own.
fn release_of(machine: &Machine, file: &FileRef) -> Option<Version> {
    let bytes = machine.target.open(file).ok()?.head(MAX_FILE_SIZE).ok()?;
    bytes.find_iter(b"\x001.").find_map(|at| {
        let text = bytes[at + 1..]
            .split(|&byte| byte == 0)
            .next()?
            .to_str()
            .ok()?;
        text.parse().ok().filter(|_| text.matches('.').count() == 2)
    })
}

/// The path file lies in `etc`, beside the loader's own directory. One that cannot be read leaves no directory at all.
fn dirs(machine: &Machine, loader: &Name, arch: Arch) -> Name {
    let prefix = if loader.is_absolute() {
        loader.parent().parent()
    } else {
        "/".into()
    };
    let leaf = Some(loader.leaf())
        .filter(|leaf| leaf.starts_with(b"ld-musl-"))
        .unwrap_or(usual_loader(arch).leaf());
    let stem = leaf.split_str(".").next().unwrap_or_default();
    let file = prefix.join("etc").join(Name::concat(&[stem, b".path"]));
    match machine.target.lookup(&file, Case::Exact) {
        Err(LookupError::Absent | LookupError::BrokenLink { loops: false, .. }) => {
            DEFAULT_DIRS.into()
        }
        _ => Name::new(
            machine
                .target
                .read_small(&file, MAX_FILE_SIZE)
                .unwrap_or_default(),
        ),
    }
}
