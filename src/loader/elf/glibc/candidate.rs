//! What the loader makes of the file at one path.

use std::sync::Arc;

use super::policy;
use crate::format::elf::announced_arch;
use crate::loader::Machine;
use crate::loader::elf::PATH_MAX;
use crate::model::{
    Arch, Binary, FileRef, FileType, Image, Kind, Name, Outcome, Process, Unreadable, Version,
};
use crate::target::{Case, Entry, LookupError};

/// The demands that a process makes of every library.
#[derive(Clone, Copy)]
pub struct Abi {
    pub arch: Arch,
    pub big_endian: bool,
}

/// The ELF file of the right architecture at `path`, or why there is none.
pub fn open(
    machine: &Machine,
    process: &Process,
    abi: Abi,
    path: &Name,
) -> Result<(FileRef, Arc<Image>), Outcome> {
    if path.len() >= PATH_MAX {
        return Err(Outcome::Errno(
            rustix::io::Errno::NAMETOOLONG.raw_os_error(),
        ));
    }
    let found = machine
        .target
        .lookup(&process.absolute(path), Case::Exact)
        .map_err(|error| match error {
            LookupError::Absent => Outcome::Absent,
            LookupError::BrokenLink {
                link,
                target,
                loops,
            } => Outcome::BrokenLink {
                link,
                target,
                loops,
            },
            LookupError::Errno(errno) => Outcome::Errno(errno),
        })?;
    if process.without_file.as_ref() == Some(&found.path) {
        return Err(Outcome::Absent);
    }
    if found.entry != Entry::Folder
        && process.is_beyond_confines(&found.path)
        && !policy::is_system(&found.path)
    {
        return Err(Outcome::Outside(found.path));
    }
    let file = found.file().ok_or(Outcome::NotAFile)?;
    let binary = machine
        .binary(&file)
        .map_err(|why| unreadable(machine, abi, &file, why))?;
    Ok((file, image_for(&binary, abi)?))
}

pub fn image_for(binary: &Binary, abi: Abi) -> Result<Arc<Image>, Outcome> {
    let image = &binary.images[0];
    match image.elf() {
        None => Err(Outcome::Unreadable(Unreadable::Other(
            FileType::MachOForMac,
        ))),
        Some(elf) if image.arch != abi.arch || elf.big_endian != abi.big_endian => {
            Err(wrong_arch(image.arch))
        }
        Some(_) => Ok(image.clone()),
    }
}

pub fn wrong_arch(arch: Arch) -> Outcome {
    Outcome::WrongArch {
        have: vec![arch],
        universal: false,
    }
}

/// The loader passes over a file that it may not open, or one for another machine, before it could meet any damage.
fn unreadable(machine: &Machine, abi: Abi, file: &FileRef, why: Unreadable) -> Outcome {
    match machine.target.open(file).and_then(|source| source.head(64)) {
        Ok(start) => {
            let other =
                announced_arch(&start).filter(|&arch| arch != abi.arch && start.len() == 64);
            other.map_or(Outcome::Unreadable(why), wrong_arch)
        }
        Err(error) => error
            .raw_os_error()
            .map_or(Outcome::Unreadable(why), Outcome::Errno),
    }
}

/// Why an image of the right architecture cannot serve as a library.
pub fn refusal(image: &Image, release: Version, by_dlopen: bool) -> Option<Outcome> {
    let elf = image.elf()?;
    if !policy::accepts_os_abi(elf.os_abi) {
        Some(Outcome::Malformed("ELF file OS ABI invalid".into()))
    } else if matches!(image.kind, Kind::Other(_))
        || elf.fixed_address
        || (elf.flags.pie && policy::refuses_pie_as_library(release))
    {
        Some(Outcome::WrongKind(image.kind))
    } else {
        (by_dlopen && elf.flags.no_dlopen)
            .then(|| Outcome::Malformed("shared object cannot be dlopen()ed".into()))
    }
}

/// Whether the search ends at a candidate. A file that is there but is no library is an error, not a miss.
pub fn ends_search(outcome: &Outcome) -> bool {
    outcome.is_accepted()
        || matches!(
            outcome,
            Outcome::NotAFile
                | Outcome::Unreadable(_)
                | Outcome::WrongKind(_)
                | Outcome::Malformed(_)
        )
}
