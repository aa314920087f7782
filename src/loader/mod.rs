//! Simulates the dynamic loaders: Apple's dyld, and the ELF loaders of glibc and musl.
//!
//! A load takes a file (the [`Subject`]) and a description of the process. It produces a [`Graph`]
//! that records every image that was loaded and every path that was tried. The files are read
//! through a [`Machine`]. A library is loaded into a *host*, the program that opens it.
//!
//! Only this layer implements search rules. Later layers use the [`Loader`] trait, and match on the
//! [`Runtime`] where only their wording or advice differs.

mod constants;
pub mod dyld;
pub mod elf;
mod interface;
mod machine;
mod rpath_index;

pub use constants::{LoaderConstants, SearchVariable, VariableRank};
pub use elf::glibc::system_library;
pub use elf::libc::{built_for, is_for_target, linux_target_arch, usual_libc};
pub use elf::{SymbolTable, glibc, musl};
pub use interface::{Anchor, Loader, SuggestedEnvVar, SymbolFilter};
pub use machine::Machine;

use crate::model::{Binary, FileRef, Format, Graph, Image, Name, Process, Runtime};
use elf::ElfLoader;

pub const ALL: [&dyn Loader; 3] = [&dyld::Dyld, &ElfLoader::Glibc, &ElfLoader::Musl];

/// The runtime that an image is built for. `None` if it names none, or one that is not simulated.
pub fn runtime_of(image: &Image) -> Option<Runtime> {
    match image.format() {
        Format::MachO => Some(Runtime::MacOs),
        Format::Elf => elf::libc::built_for(image).ok().flatten(),
    }
}

/// The loader that an image is built for. A library may end up in a process with another loader.
pub fn for_image(image: &Image) -> &'static dyn Loader {
    for_runtime(runtime_of(image).unwrap_or(Runtime::Glibc))
}

pub fn for_runtime(runtime: Runtime) -> &'static dyn Loader {
    match runtime {
        Runtime::MacOs => &dyld::Dyld,
        Runtime::Glibc => &ElfLoader::Glibc,
        Runtime::Musl => &ElfLoader::Musl,
    }
}

/// The loader that produced a graph.
pub fn for_graph(graph: &Graph) -> &'static dyn Loader {
    for_runtime(graph.context.runtime)
}

/// The program or library whose load is simulated.
#[derive(Clone)]
pub struct Subject {
    /// The absolute path by which it is started or opened. Symlinks in it are not resolved.
    pub path: Name,
    pub file: FileRef,
    pub binary: std::sync::Arc<Binary>,
}

impl Subject {
    pub fn loader(&self) -> &'static dyn Loader {
        for_image(&self.binary.images[0])
    }

    /// Simulates the load, with the loader that the process would really have.
    pub fn load(&self, machine: &Machine, process: &Process) -> Graph {
        if self.binary.format() == Format::MachO {
            return dyld::Dyld.load(machine, process, self);
        }
        let runtime = elf::libc::runtime_for(machine, process, self);
        let graph = for_runtime(runtime).load(machine, process, self);
        // If a library links no C library and has no host, its dependencies decide on the loader.
        let is_guess = graph.context.executable.is_none()
            && runtime_of(&self.binary.images[0]).is_none()
            && machine.target.is_this_machine();
        if is_guess
            && let Some(linked) = graph.files().find_map(|(_, _, image)| runtime_of(image))
            && linked != runtime
        {
            return for_runtime(linked).load(machine, process, self);
        }
        graph
    }

    pub fn install_name(&self) -> Option<&Name> {
        self.binary.images[0].install_name.as_ref()
    }
}

/// Whether a path is a system path on macOS or on Linux. Use this if the loader is not known.
pub fn is_any_system_path(path: &Name) -> bool {
    ALL.iter().any(|loader| loader.is_system(path))
}

/// A copy of `process` without any loader's environment variables. `None` if it has none to remove.
pub fn without_loader_env_vars(process: &Process) -> Option<Process> {
    let prefixes = ALL.map(|loader| loader.constants().variable_prefix);
    let mut stripped = process.clone();
    let env = &mut stripped.env;
    env.retain(|(name, _)| !name.starts_with_any(&prefixes));
    (stripped.env.len() < process.env.len()).then_some(stripped)
}
