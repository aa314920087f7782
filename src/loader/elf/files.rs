//! What any ELF loader finds at one path.

use std::borrow::Cow;
use std::sync::Arc;

use crate::format::elf::announced_arch;
use crate::loader::elf::PATH_MAX;
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::vfs::{Access, Case, Entry, LookupError, Resolved};

const MAX_LINKS: usize = 40;

/// The demands that a process makes of every library.
#[derive(Clone, Copy)]
pub struct Abi {
    pub arch: Arch,
    pub big_endian: bool,
}

impl Abi {
    pub fn of(graph: &Graph) -> Self {
        let mut loaded = graph
            .nodes
            .iter()
            .filter_map(|node| node.image.as_ref()?.elf());
        Self {
            arch: graph.context.arch,
            big_endian: loaded.next().is_some_and(|elf| elf.big_endian),
        }
    }
}

/// Whether this very machine runs ELF files of an architecture.
pub fn is_native(arch: Arch) -> bool {
    cfg!(target_os = "linux") && std::env::consts::ARCH.parse() == Ok(arch)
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
    let found =
        look_up(machine, process, &process.absolute(path)).map_err(|error| match error {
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
    if found.entry != Entry::Dir
        && process.is_beyond_confines(&found.path)
        && !is_system(&found.path)
    {
        return Err(Outcome::Outside(found.path));
    }
    let file = found.file().ok_or(Outcome::NotAFile)?;
    if let Some(user) = &process.user
        && machine
            .target
            .access_denied_by(user, &process.absolute(path), Access::Read)
            .is_some()
    {
        return Err(Outcome::Errno(rustix::io::Errno::ACCESS.raw_os_error()));
    }
    let binary = machine
        .binary(&file)
        .map_err(|why| unreadable(machine, abi, &file, why))?;
    Ok((file, image_for(&binary, abi)?))
}

/// A package that is not installed yet lies over the target's own files.
fn look_up(machine: &Machine, process: &Process, path: &Name) -> Result<Resolved, LookupError> {
    let at = |path: &Name| machine.target.lookup(path, Case::Exact);
    let Some(package) = &process.installed_package else {
        return at(path);
    };
    let mut installed = path
        .after(package)
        .map_or(path.clone(), Name::new)
        .normalized();
    // A package's absolute links count from its top too.
    for _ in 0..MAX_LINKS {
        let own = Name::concat(&[package, &installed]);
        let dir = machine.target.dir(&own.parent());
        match dir.map(|dir| machine.target.entry(&dir.join(own.leaf()))) {
            Some(Ok(Entry::Link(target))) if target.is_absolute() => installed = target,
            Some(Ok(_)) => return at(&own),
            _ => break,
        }
    }
    at(&installed)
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

/// Whether a real path is in one of the distribution's library directories.
pub fn is_system(path: &Name) -> bool {
    let below = path.after("/usr").map_or_else(|| path.clone(), Name::new);
    ["/lib", "/lib32", "/lib64", "/libx32"]
        .iter()
        .any(|dir| below.is_under(dir))
}

/// Why the kernel would mark the process as secure, when anyone but its owner starts it.
pub fn privilege(machine: &Machine, process: &Process, program: &FileRef) -> Option<Restriction> {
    let is_owner = |user: &User| machine.target.owner(&program.path) == Some(user.id);
    if program.mode & 0o4000 != 0 && !process.user.as_ref().is_some_and(is_owner) {
        Some(Restriction::Setuid)
    } else if program.mode & 0o2010 == 0o2010 {
        Some(Restriction::Setgid)
    } else {
        machine
            .target
            .has_capabilities(&program.path)
            .then_some(Restriction::Capabilities)
    }
}

/// A setuid program opens its libraries with the rights of its owner.
pub fn with_rights_of<'a>(
    machine: &Machine,
    process: &'a Process,
    program: Option<&Subject>,
) -> Cow<'a, Process> {
    let setuid = program.filter(|program| program.file.mode & 0o4000 != 0);
    match (
        &process.user,
        setuid.and_then(|program| machine.target.owner(&program.file.path)),
    ) {
        (Some(user), Some(id)) => Cow::Owned(Process {
            user: Some(User { id, ..user.clone() }),
            ..process.clone()
        }),
        _ => Cow::Borrowed(process),
    }
}

/// The node for a library that was `opened` by this path. With nothing `found`, it is an assumed one.
pub fn node(
    process: &Process,
    opened: &Name,
    found: Option<(FileRef, Arc<Image>)>,
    parent: Option<NodeId>,
    loaded_by: usize,
) -> Node {
    let (file, image) = found.unzip();
    Node {
        path: file.as_ref().map_or(opened, |file| &file.path).clone(),
        origin: if file.is_some() {
            Origin::Disk
        } else {
            Origin::Assumed
        },
        image,
        file,
        loaded_by,
        parent,
        dir: process.absolute(opened).parent(),
        edges: 0..0,
    }
}

/// The path by which the loader knows an image.
pub fn opened_as(graph: &Graph, node: NodeId) -> &Name {
    let node = &graph.nodes[node];
    graph.edges[node.loaded_by]
        .tried
        .last()
        .map_or(&node.path, |attempt| &attempt.path)
}
