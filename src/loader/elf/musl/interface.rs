//! The [`Loader`] implementation for musl.

use std::sync::Arc;

use super::{Musl, message, names, search, walk};
use crate::loader::elf::files::{self, Abi};
use crate::loader::elf::lookup::{self, Matching};
use crate::loader::elf::{VARIABLE, libc, tokens};
use crate::loader::*;
use crate::model::log::LoggedError;
use crate::model::*;

impl Loader for Musl {
    fn runtime(&self) -> Runtime {
        Runtime::Musl
    }

    fn load(&self, machine: &Machine, process: &Process, subject: &Subject) -> Graph {
        walk::load(machine, process, subject)
    }

    fn accepts(
        &self,
        graph: &Graph,
        _: &Dependency,
        binary: &Binary,
    ) -> Result<Arc<Image>, Outcome> {
        let image = files::image_for(binary, Abi::of(graph))?;
        // The loader would take a program for a library, but that is never what is meant.
        match image.kind {
            Kind::Library => Ok(image),
            other => Err(Outcome::WrongKind(other)),
        }
    }

    fn coverage(
        &self,
        machine: &Machine,
        graph: &Graph,
        edge: usize,
        file: &FileRef,
        candidate: &Image,
    ) -> Option<Coverage> {
        lookup::coverage(
            machine,
            graph,
            edge,
            file,
            candidate,
            Matching::DefaultVersion,
        )
    }

    fn bindings(
        &self,
        machine: &Machine,
        graph: &Graph,
        is_meant: &dyn Fn(&[u8]) -> bool,
    ) -> Vec<Binding> {
        lookup::bindings(machine, graph, is_meant, Matching::DefaultVersion)
    }

    fn failure_message(&self, graph: &Graph, edge: usize) -> LoaderMessage {
        message::failure(graph, &graph.edges[edge]).into()
    }

    fn logged_message(&self, error: &LoggedError) -> Option<String> {
        message::logged(error)
    }

    fn anchor<'a>(&self, path: &'a Name) -> Anchor<'a> {
        tokens::anchor(path)
    }

    fn expand(&self, graph: &Graph, owner: NodeId, entry: &Name) -> Option<Name> {
        search::expand(entry, &graph.nodes[owner].dir)
    }

    fn rpath_tail<'a>(&self, name: &'a Name) -> Option<&'a [u8]> {
        (!name.contains(&b'/')).then_some(name)
    }

    fn searched_name(&self, tail: &[u8]) -> Name {
        Name::new(tail)
    }

    /// `DT_RUNPATH` is inherited like `DT_RPATH`.
    fn rpaths_apply_to(&self, _: &Graph, _: NodeId, _: NodeId) -> bool {
        true
    }

    fn can_be_rpath(&self, entry: &Name) -> bool {
        !entry.contains(&b':') && !entry.contains(&b'\n') && search::expand(entry, b"").is_some()
    }

    fn launch_variable(&self, _: Option<&Graph>, _: &Name) -> LaunchVariable {
        LaunchVariable {
            name: VARIABLE,
            defaults: "",
        }
    }

    fn is_system(&self, path: &Name) -> bool {
        files::is_system(path)
    }

    fn is_part_of_runtime(&self, name: &Name) -> bool {
        names::is_reserved(name) || libc::is_musls_name(&name.leaf())
    }

    fn other_runtime_of(&self, name: &Name) -> Option<Runtime> {
        names::is_only_glibcs(name).then_some(Runtime::Glibc)
    }

    fn oldest_system(&self, _: &Image) -> Option<Version> {
        None
    }

    fn runs_here(&self, binary: &Binary) -> bool {
        binary.archs().into_iter().any(files::is_native)
    }
}
