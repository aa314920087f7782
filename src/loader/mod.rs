//! The loaders: a file and a process in, a graph out that records every candidate.

pub mod dyld;
pub mod ldso;
mod machine;

pub use machine::Machine;

use crate::model::{Binary, FileRef, Format, Graph, Image, Name, NodeId, Process};

/// Starts `subject` if it is an executable, and otherwise opens it as `dlopen` would. A failure does not end the load.
pub fn load(machine: &Machine, process: &Process, subject: &Subject) -> Graph {
    match subject.binary.format() {
        Format::MachO => dyld::load(machine, process, subject),
        Format::Elf => ldso::load(machine, process, subject),
    }
}

/// The file that is asked about.
#[derive(Clone)]
pub struct Subject {
    /// The absolute path by which it is started or opened, links and all.
    pub path: Name,
    pub file: FileRef,
    pub binary: std::sync::Arc<Binary>,
}

/// How far a library that the loader did not take would meet a client's imports.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    pub needed: usize,
    pub missing: Vec<Name>,
}

/// Tries `candidate` as the library for one of the graph's edges. `None` if that cannot be told.
pub fn coverage(
    machine: &Machine,
    graph: &Graph,
    edge: usize,
    file: &FileRef,
    candidate: &Image,
) -> Option<Coverage> {
    match graph.context.format {
        Format::MachO => dyld::coverage(machine, graph, edge, file, candidate),
        Format::Elf => ldso::coverage(machine, graph, edge, file, candidate),
    }
}

/// The folder that one of `owner`'s rpaths names, made absolute. `None` if a token in it cannot be expanded.
pub fn rpath_folder(graph: &Graph, process: &Process, owner: NodeId, entry: &Name) -> Option<Name> {
    let folder = match graph.context.format {
        Format::MachO => dyld::expand_rpath(graph, owner, entry),
        Format::Elf => ldso::expand_rpath(graph, owner, entry),
    };
    folder.map(|folder| process.absolute(&folder))
}

/// Whether a real path belongs to the operating system, so that every machine has it and no repair may touch it.
pub fn is_system(format: Format, path: &Name) -> bool {
    match format {
        Format::MachO => dyld::is_system(path),
        Format::Elf => ldso::is_system(path),
    }
}

/// Whether a variable of this name can change what a loader loads.
pub fn is_variable(name: &[u8]) -> bool {
    name.starts_with(b"LD_") || name.starts_with(b"DYLD_")
}

/// Whether a program runs with rights that its user lacks, which a copy of it would not have.
pub fn is_privileged(machine: &Machine, program: &FileRef) -> bool {
    program.mode & 0o6000 != 0 || machine.target.has_capabilities(&program.path)
}

/// What the loader itself would print for a failed edge.
pub fn failure_message(graph: &Graph, edge: usize) -> String {
    match graph.context.format {
        Format::MachO => dyld::failure_message(graph, edge),
        Format::Elf => ldso::failure_message(graph, edge),
    }
}

/// Whether an image, loaded or not, has a symbol of this name.
pub fn exports(machine: &Machine, file: &FileRef, image: &Image, symbol: &Name) -> bool {
    machine
        .symbols(file, image)
        .is_ok_and(|symbols| symbols.exports(symbol))
}
