//! The [`Loader`] implementation for glibc.

use std::sync::Arc;

use bstr::ByteSlice;

use super::candidate;
use super::search::elf_of;
use super::{Glibc, logged, policy, walk};
use crate::loader::elf::files::{self, Abi};
use crate::loader::elf::lookup::{self, Matching};
use crate::loader::elf::{VARIABLE, libc, tokens};
use crate::loader::*;
use crate::model::log::LoggedError;
use crate::model::*;

impl Loader for Glibc {
    fn runtime(&self) -> Runtime {
        Runtime::Glibc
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
        // Old releases would take a program for a library, but that is never what is meant.
        let wrong_kind = (image.kind != Kind::Library).then_some(Outcome::WrongKind(image.kind));
        wrong_kind
            .or_else(|| candidate::refusal(&image, graph.context.version, false))
            .map_or(Ok(image), Err)
    }

    fn coverage(
        &self,
        machine: &Machine,
        graph: &Graph,
        edge: usize,
        file: &FileRef,
        candidate: &Image,
    ) -> Option<Coverage> {
        lookup::coverage(machine, graph, edge, file, candidate, Matching::ByVersion)
    }

    fn bindings(
        &self,
        machine: &Machine,
        graph: &Graph,
        is_meant: &dyn Fn(&[u8]) -> bool,
    ) -> Vec<Binding> {
        lookup::bindings(machine, graph, is_meant, Matching::ByVersion)
    }

    fn failure_message(&self, graph: &Graph, edge: usize) -> LoaderMessage {
        graph
            .elf_setting
            .failures
            .get(&edge)
            .cloned()
            .unwrap_or_default()
            .into()
    }

    fn logged_message(&self, error: &LoggedError) -> Option<String> {
        logged::message(error)
    }

    fn anchor<'a>(&self, path: &'a Name) -> Anchor<'a> {
        tokens::anchor(path)
    }

    fn expand(&self, graph: &Graph, owner: NodeId, entry: &Name) -> Option<Name> {
        tokens::expand(entry, Some(&graph.nodes[owner].dir), &graph.elf_setting)
    }

    fn rpath_tail<'a>(&self, name: &'a Name) -> Option<&'a [u8]> {
        (!name.contains(&b'/')).then_some(name)
    }

    fn searched_name(&self, tail: &[u8]) -> Name {
        Name::new(tail)
    }

    /// A `DT_RUNPATH` is not inherited, and also stops its holder from inheriting.
    fn rpaths_apply_to(&self, graph: &Graph, owner: NodeId, client: NodeId) -> bool {
        owner == client
            || ![owner, client]
                .iter()
                .any(|&id| elf_of(graph, Some(id)).is_some_and(|elf| elf.has_runpath))
    }

    /// A run path is split at each colon, and there is no escape for one.
    fn can_be_rpath(&self, entry: &Name) -> bool {
        !entry.contains(&b':')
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
        policy::is_part_of_glibc(name)
    }

    fn other_runtime_of(&self, name: &Name) -> Option<Runtime> {
        libc::is_musls_name(&name.leaf()).then_some(Runtime::Musl)
    }

    fn release_of(&self, version: &Name) -> Option<Version> {
        policy::release_of(version)
    }

    fn oldest_system(&self, image: &Image) -> Option<Version> {
        let needed = image
            .elf()?
            .version_needs
            .iter()
            .flat_map(|need| &need.versions);
        needed
            .filter_map(|version| {
                version
                    .name
                    .strip_prefix(b"GLIBC_")?
                    .to_str()
                    .ok()?
                    .parse()
                    .ok()
            })
            .max()
    }

    fn runs_here(&self, binary: &Binary) -> bool {
        binary.archs().into_iter().any(files::is_native)
    }
}
