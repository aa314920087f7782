//! Opens one path as an ELF loader would, on the simulated machine (the *target*). The result is
//! the file, or the [`Outcome`] that rejects it. Also answers basic questions about loaded images.

use std::sync::Arc;

use rustix::io::Errno;

use super::PATH_MAX;
use crate::format::elf::declared_arch;
use crate::loader::Machine;
use crate::model::elf::Elf;
use crate::model::*;
use crate::vfs::{Access, Case, Entry, LookupError, Resolved};

/// Linux's limit on the symlinks in one path lookup.
const MAX_SYMLINKS: usize = 40;

/// An ELF file and its parsed headers.
pub type ElfFile = (FileRef, Arc<Image>);

/// A library that is in the process before any image requests it, such as the loader itself. It
/// gets a node in the graph only when it is first requested.
#[derive(Clone)]
pub struct Resident {
    /// The path by which it was opened.
    pub path: Name,
    pub file: FileRef,
    pub image: Arc<Image>,
}

impl Resident {
    /// The file at `path`, if it is an ELF file for `arch`.
    pub fn at(machine: &Machine, path: &Name, arch: Arch) -> Option<Self> {
        let file = machine.target.file(path, Case::Exact)?;
        let image = machine.binary(&file).ok()?.images[0].clone();
        (image.elf().is_some() && image.arch == arch).then(|| Self {
            path: path.clone(),
            file,
            image,
        })
    }

    pub fn elf_file(&self) -> ElfFile {
        (self.file.clone(), self.image.clone())
    }
}

/// What every library of a process must match.
#[derive(Clone, Copy)]
pub struct Abi {
    pub arch: Arch,
    pub big_endian: bool,
}

impl Abi {
    pub fn of(graph: &Graph) -> Self {
        let mut loaded = (0..graph.nodes.len()).filter_map(|node| elf_of(graph, node));
        Self {
            arch: graph.context.arch,
            big_endian: loaded.next().is_some_and(|elf| elf.big_endian),
        }
    }
}

pub fn is_64_bit(arch: Arch) -> bool {
    !matches!(arch, Arch::I386 | Arch::OtherElf(_, false))
}

/// Whether the machine that dyldoc runs on can run ELF files of `arch` natively.
pub fn is_native(arch: Arch) -> bool {
    cfg!(target_os = "linux") && std::env::consts::ARCH.parse() == Ok(arch)
}

/// Opens `path` for `process`. Returns the ELF file if it matches `abi`, or why it cannot be used.
pub fn open(
    machine: &Machine,
    process: &Process,
    abi: Abi,
    path: &Name,
) -> Result<ElfFile, Outcome> {
    if path.len() >= PATH_MAX {
        return Err(Outcome::Errno(Errno::NAMETOOLONG.raw_os_error()));
    }
    let path = process.absolute(path);
    let found = look_up(machine, process, &path)?;
    if process.without_files.contains(&found.path) {
        return Err(Outcome::Absent);
    }
    if found.entry != Entry::Dir
        && process.is_absent_on_clean_machine(&found.path)
        && !is_system(&found.path)
    {
        return Err(Outcome::Outside(found.path));
    }
    let file = found.file().ok_or(Outcome::NotAFile)?;
    let (target, user) = (&machine.target, process.user.as_ref());
    if user.is_some_and(|user| target.access_denied_by(user, &path, Access::Read).is_some()) {
        return Err(Outcome::Errno(Errno::ACCESS.raw_os_error()));
    }
    let binary = machine
        .binary(&file)
        .map_err(|why| unreadable_outcome(machine, abi, &file, why))?;
    Ok((file, image_for(&binary, abi)?))
}

/// Looks up an absolute path. The files of `process.installed_package` count as installed at `/`,
/// and hide the target's own files.
fn look_up(machine: &Machine, process: &Process, path: &Name) -> Result<Resolved, LookupError> {
    let target = &machine.target;
    let Some(package) = &process.installed_package else {
        return target.lookup(path, Case::Exact);
    };
    let mut installed = Name::new(path.after(package).unwrap_or(path)).normalized();
    // An absolute symlink in the package may also point to a file of the package.
    for _ in 0..MAX_SYMLINKS {
        let packaged = Name::concat(&[package, &installed]);
        let dir = target.dir(&packaged.parent());
        match dir.map(|dir| target.entry(&dir.join(packaged.leaf()))) {
            Some(Ok(Entry::Link(destination))) if destination.is_absolute() => {
                installed = destination;
            }
            Some(Ok(_)) => return target.lookup(&packaged, Case::Exact),
            _ => break,
        }
    }
    target.lookup(&installed, Case::Exact)
}

/// The image in `binary`, if it is an ELF file that matches `abi`.
pub fn image_for(binary: &Binary, abi: Abi) -> Result<Arc<Image>, Outcome> {
    let image = &binary.images[0];
    let not_elf = Outcome::Unreadable(Unreadable::Other(FileType::MachOForMac));
    let elf = image.elf().ok_or(not_elf)?;
    if image.arch != abi.arch || elf.big_endian != abi.big_endian {
        return Err(wrong_arch(image.arch));
    }
    Ok(image.clone())
}

pub fn wrong_arch(arch: Arch) -> Outcome {
    Outcome::WrongArch {
        have: vec![arch],
        universal: false,
    }
}

/// The outcome for a file that cannot be parsed. If the file cannot be opened or is for another
/// architecture, the loader skips it without noticing the damage.
fn unreadable_outcome(machine: &Machine, abi: Abi, file: &FileRef, why: Unreadable) -> Outcome {
    const ELF64_HEADER_SIZE: u64 = 64;
    let source = machine.target.open(file);
    match source.and_then(|source| source.head(ELF64_HEADER_SIZE)) {
        Ok(header) if header.len() as u64 == ELF64_HEADER_SIZE => match declared_arch(&header) {
            Some(arch) if arch != abi.arch => wrong_arch(arch),
            _ => Outcome::Unreadable(why),
        },
        Err(error) if let Some(errno) = error.raw_os_error() => Outcome::Errno(errno),
        _ => Outcome::Unreadable(why),
    }
}

/// Whether a real path is in one of the distribution's library directories.
pub fn is_system(path: &Name) -> bool {
    let without_usr = path.after("/usr").map_or_else(|| path.clone(), Name::new);
    without_usr.is_under_any(&["/lib", "/lib32", "/lib64", "/libx32"])
}

/// `None` for a system library that is only assumed to exist.
pub fn elf_of(graph: &Graph, node: NodeId) -> Option<&Elf> {
    graph.nodes[node].image.as_ref()?.elf()
}

/// The path by which the loader opened an image, and which it prints in messages.
pub fn opened_as(graph: &Graph, node: NodeId) -> &Name {
    let last = graph.edge_to(node).tried.last();
    last.map_or(&graph.nodes[node].path, |attempt| &attempt.path)
}
