//! The [`Loader`] trait: the rules that every loader has, and that each implements differently.
//!
//! Fixed values are in the table of [`LoaderConstants`]. A rule that only one loader has is a plain
//! function in that loader's module.

use std::sync::Arc;

use super::{LoaderConstants, Machine, Subject, constants};
use crate::model::log::LoggedError;
use crate::model::*;

pub trait Loader: Sync {
    fn runtime(&self) -> Runtime;

    // Loading.

    /// Starts `subject` if it is an executable, and otherwise opens it as `dlopen` would. A failure does not end the
    /// load.
    fn load(&self, machine: &Machine, process: &Process, subject: &Subject) -> Graph;

    /// The slice that the graph's process would take from a file that it was led to, or why it would take none.
    fn accepts(
        &self,
        graph: &Graph,
        need: &Dependency,
        binary: &Binary,
    ) -> Result<Arc<Image>, Outcome>;

    /// Tries `candidate` as the library for one of the graph's edges. `None` if that cannot be told.
    fn coverage(
        &self,
        machine: &Machine,
        graph: &Graph,
        edge: usize,
        file: &FileRef,
        candidate: &Image,
    ) -> Option<Coverage>;

    /// Each import whose name `is_meant`, and the image that it is bound to.
    fn bindings(
        &self,
        machine: &Machine,
        graph: &Graph,
        is_meant: &dyn Fn(&[u8]) -> bool,
    ) -> Vec<Binding>;

    /// What the loader itself would print for a failed edge.
    fn failure_message(&self, graph: &Graph, edge: usize) -> LoaderMessage;

    /// A logged error in the loader's own words, without what the log added. `None` if the words were another's.
    fn logged_message(&self, error: &LoggedError) -> Option<String>;

    // Names and rpaths.

    /// Where a name or an rpath starts from.
    fn anchor<'a>(&self, path: &'a Name) -> Anchor<'a>;

    /// An rpath with its tokens replaced; a relative one stays so. `None` if a token's value is not known.
    fn expand(&self, graph: &Graph, owner: NodeId, entry: &Name) -> Option<Name>;

    /// The part of a name that is appended to each rpath, if the name is searched for in rpaths.
    fn rpath_tail<'a>(&self, name: &'a Name) -> Option<&'a [u8]>;

    /// The name that is searched for in rpaths, and ends in `tail`.
    fn searched_name(&self, tail: &[u8]) -> Name;

    /// The part of a path that is appended to the directories of a variable or a fallback.
    fn search_tail(&self, path: &Name) -> Name {
        path.leaf()
    }

    /// Whether the rpaths of `owner`, which is `client` or an image above it, count in `client`'s searches.
    fn rpaths_apply_to(&self, graph: &Graph, owner: NodeId, client: NodeId) -> bool;

    fn can_be_rpath(&self, _entry: &Name) -> bool {
        true
    }

    // Variables and default directories.

    /// The variable that offers this name a directory with the least effect on anything else.
    fn launch_variable(&self, graph: Option<&Graph>, name: &Name) -> LaunchVariable;

    // The system.

    /// Whether a real path belongs to the operating system, so that no repair may touch it.
    fn is_system(&self, path: &Name) -> bool;

    /// Whether a library comes with the loader, and works only with its own.
    fn is_part_of_runtime(&self, _name: &Name) -> bool {
        false
    }

    /// The other runtime that a client is built for, if it asks for a library or symbol of this name.
    fn other_runtime_of(&self, _name: &Name) -> Option<Runtime> {
        None
    }

    /// The release of the C library that introduced a symbol version, such as 2.34 for `GLIBC_2.34`.
    fn release_of(&self, _version: &Name) -> Option<Version> {
        None
    }

    /// The oldest system that an image is built for.
    fn oldest_system(&self, image: &Image) -> Option<Version>;

    /// Whether this very machine starts the binary with this loader, and not through an emulator.
    fn runs_here(&self, binary: &Binary) -> bool;
}

/// Each holds the rest of the path, which is empty or starts with a slash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor<'a> {
    Absolute,
    OwnDir(&'a [u8]),
    ExecutablesDir(&'a [u8]),
    /// A token that stands for each rpath in turn.
    Rpaths,
    WorkingDirectory,
}

pub struct LaunchVariable {
    pub name: &'static str,
    /// The directories that are searched while it is not set.
    pub defaults: &'static str,
}

/// What follows from the rules above, for every loader alike.
impl dyn Loader + '_ {
    pub fn constants(&self) -> &'static LoaderConstants {
        constants::of(self.runtime())
    }

    /// The images whose rpaths count in a client's searches, in the loader's order.
    pub fn rpath_owners(&self, graph: &Graph, client: NodeId) -> impl Iterator<Item = NodeId> {
        let has_any = |&owner: &NodeId| !graph.nodes[owner].rpaths().is_empty();
        graph
            .rpath_chain(client)
            .filter(has_any)
            .filter(move |&owner| self.rpaths_apply_to(graph, owner, client))
    }

    /// Where the client's rpaths and those that it inherits lead, in the loader's order.
    pub fn rpath_places(&self, graph: &Graph, process: &Process, client: NodeId) -> Vec<Name> {
        let entries = self.rpath_owners(graph, client).flat_map(|owner| {
            graph.nodes[owner]
                .rpaths()
                .iter()
                .map(move |entry| (owner, entry))
        });
        entries
            .filter_map(|(owner, entry)| self.place_of(graph, process, owner, entry))
            .collect()
    }

    /// The absolute path that one of `owner`'s rpaths or names stands for.
    pub fn place_of(
        &self,
        graph: &Graph,
        process: &Process,
        owner: NodeId,
        entry: &Name,
    ) -> Option<Name> {
        self.expand(graph, owner, entry)
            .map(|place| process.absolute(&place))
    }

    /// Whether a name or rpath depends on the working directory.
    pub fn is_relative(&self, path: &Name) -> bool {
        self.anchor(path) == Anchor::WorkingDirectory
    }

    /// `path` as an image in `dir` would write it relative to itself.
    pub fn relative_spelling(&self, dir: &Name, path: &Name) -> Name {
        Name::from(self.constants().origin).join(path.relative_to(dir))
    }

    /// For an rpath in another loader's words: the length of its token, and the rpath as it should be here.
    pub fn respell(&self, entry: &Name) -> Option<(usize, Name)> {
        let terms = self.constants();
        let (token, rest) = terms
            .foreign_origins
            .iter()
            .find_map(|token| Some((token, entry.after(token)?)))?;
        Some((token.len(), Name::concat(&[terms.origin.as_bytes(), rest])))
    }

    pub fn is_framework(&self, path: &Name) -> bool {
        self.search_tail(path).contains(&b'/')
    }

    /// The name or rpath by which an edge's library was found, and the image that holds it.
    pub fn way_taken<'a>(&self, edge: &'a Edge) -> Option<(NodeId, &'a Name)> {
        match &edge.winner()?.rule {
            Rule::Rpath { owner, entry } => Some((*owner, entry)),
            Rule::LoaderPath | Rule::ExecutablePath | Rule::AsWritten | Rule::OnDisk => {
                Some((edge.client?, &edge.dependency.name))
            }
            _ => None,
        }
    }

    /// Whether the loader got to a library from the place of an image, and so would again after a move.
    pub fn is_anchored(&self, edge: &Edge) -> bool {
        self.way_taken(edge).is_some_and(|(_, way)| {
            matches!(
                self.anchor(way),
                Anchor::OwnDir(_) | Anchor::ExecutablesDir(_)
            )
        })
    }
}
