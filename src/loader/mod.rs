//! The loaders: a file and a process in, a graph out that records every candidate.
//!
//! Only this layer knows a search rule. Later layers ask through [`Loader`], and match on the
//! [`Runtime`] where only their wording or advice differs.

mod constants;
pub mod dyld;
pub mod elf;
mod interface;
mod long_run_path;
mod machine;

pub use constants::{LoaderConstants, SearchVariable, VariableRank};
pub use elf::SymbolTable;
pub use elf::glibc::system_library;
pub use elf::libc::{built_for, is_for_target, processor_of, usual_libc};
pub use elf::{glibc, musl};
pub use interface::{Anchor, LaunchVariable, Loader};
pub use machine::Machine;

use crate::model::{Binary, FileRef, Format, Graph, Image, Name, Process, Runtime};

pub const ALL: [&dyn Loader; 3] = [&dyld::Dyld, &elf::glibc::Glibc, &elf::musl::Musl];

/// The runtime that an image is built for. `None` if it names none, or one that is not simulated.
pub fn runtime_of(image: &Image) -> Option<Runtime> {
    match image.format() {
        Format::MachO => Some(Runtime::MacOs),
        Format::Elf => elf::libc::built_for(image).ok().flatten(),
    }
}

/// The loader that an image is built for. In a process it may get another.
pub fn for_image(image: &Image) -> &'static dyn Loader {
    for_runtime(runtime_of(image).unwrap_or(Runtime::Glibc))
}

pub fn for_runtime(runtime: Runtime) -> &'static dyn Loader {
    match runtime {
        Runtime::MacOs => &dyld::Dyld,
        Runtime::Glibc => &elf::glibc::Glibc,
        Runtime::Musl => &elf::musl::Musl,
    }
}

/// The loader that made a graph.
pub fn for_graph(graph: &Graph) -> &'static dyn Loader {
    for_runtime(graph.context.runtime)
}

/// The file that is asked about.
#[derive(Clone)]
pub struct Subject {
    /// The absolute path by which it is started or opened, links and all.
    pub path: Name,
    pub file: FileRef,
    pub binary: std::sync::Arc<Binary>,
}

impl Subject {
    pub fn loader(&self) -> &'static dyn Loader {
        for_image(&self.binary.images[0])
    }

    pub fn load(&self, machine: &Machine, process: &Process) -> Graph {
        let load = |runtime| for_runtime(runtime).load(machine, process, self);
        if self.binary.format() == Format::MachO {
            return load(Runtime::MacOs);
        }
        let graph = load(elf::libc::runtime_for(machine, process, self));
        // A library that calls no C library is meant for that of the libraries that it links.
        let is_open =
            graph.context.executable.is_none() && runtime_of(&self.binary.images[0]).is_none();
        let linked = graph
            .files()
            .find_map(|(_, _, image)| runtime_of(image).filter(|_| is_open));
        match linked
            .filter(|linked| *linked != graph.context.runtime && machine.target.is_this_machine())
        {
            Some(linked) => load(linked),
            None => graph,
        }
    }

    pub fn install_name(&self) -> Option<&Name> {
        self.binary.images[0].install_name.as_ref()
    }
}

/// Whether a path is the system's for some loader, where no binary says which loader to ask.
pub fn is_system_of_any(path: &Name) -> bool {
    ALL.iter().any(|loader| loader.is_system(path))
}

/// Whether a variable of this name can change what some loader loads.
pub fn is_variable(name: &[u8]) -> bool {
    ALL.iter()
        .any(|loader| name.starts_with(loader.constants().variable_prefix.as_bytes()))
}

/// The same process with none of those variables. `None` if it has none anyway.
pub fn without_variables(process: &Process) -> Option<Process> {
    let mut plain = process.clone();
    plain.env.retain(|(name, _)| !is_variable(name));
    (plain.env.len() < process.env.len()).then_some(plain)
}
