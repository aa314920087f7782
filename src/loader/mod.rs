//! The loaders: a file and a process in, a graph out that records every candidate.
//!
//! Only this layer knows a search rule. The later ones ask through [`Loader`].

pub mod dyld;
pub mod elf;
mod machine;
mod seam;

pub use elf::SymbolTable;
pub use machine::Machine;
pub use seam::{
    Anchor, LaunchVariable, Loader, Rpath, SearchVariable, SystemHome, Terms, VariableRank,
};

use crate::model::{Binary, FileRef, Format, Graph, Image, Name, Process, Runtime};

pub const ALL: [&dyn Loader; 2] = [&dyld::Dyld, &elf::glibc::Glibc];

/// The loader that would load an image.
pub fn for_image(image: &Image) -> &'static dyn Loader {
    for_runtime(match image.format() {
        Format::MachO => Runtime::MacOs,
        Format::Elf => Runtime::Glibc,
    })
}

pub fn for_runtime(runtime: Runtime) -> &'static dyn Loader {
    match runtime {
        Runtime::MacOs => &dyld::Dyld,
        Runtime::Glibc => &elf::glibc::Glibc,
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
        self.loader().load(machine, process, self)
    }

    pub fn install_name(&self) -> Option<&Name> {
        self.binary.images[0].install_name.as_ref()
    }
}

/// Whether a variable of this name can change what some loader loads.
pub fn is_variable(name: &[u8]) -> bool {
    ALL.iter()
        .any(|loader| name.starts_with(loader.terms().variable_prefix.as_bytes()))
}
