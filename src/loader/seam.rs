//! All that the later layers may ask of a loader.
//!
//! A method with a body gives the answer of a loader that lacks the feature in question.

use std::sync::Arc;

use super::{Machine, Subject};
use crate::model::log::LoggedError;
use crate::model::*;
use crate::target::{Case, Target};

pub trait Loader: Sync {
    fn runtime(&self) -> Runtime;

    fn terms(&self) -> &'static Terms;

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
    #[cfg(feature = "cli")]
    fn bindings(
        &self,
        machine: &Machine,
        graph: &Graph,
        is_meant: &dyn Fn(&[u8]) -> bool,
    ) -> Vec<Binding>;

    /// What the loader itself would print for a failed edge.
    fn failure_message(&self, graph: &Graph, edge: usize) -> LoaderMessage;

    /// What it would print for an image whose code the kernel refuses to map.
    fn noexec_message(&self, _graph: &Graph, _node: NodeId) -> Option<String> {
        None
    }

    /// A logged error in the loader's own words, without what the log added. `None` if the words were another's.
    fn logged_message(&self, error: &LoggedError) -> Option<String>;

    // Names and rpaths.

    fn letter_case(&self) -> Case;

    /// Where a name or an rpath starts from.
    fn anchor<'a>(&self, path: &'a Name) -> Anchor<'a>;

    /// An rpath with its tokens replaced; a relative one stays so. `None` if a token's value is not known.
    fn expand(&self, graph: &Graph, owner: NodeId, entry: &Name) -> Option<Name>;

    /// The part of a name that is appended to each rpath, if the name is searched for in rpaths.
    fn rpath_tail<'a>(&self, name: &'a Name) -> Option<&'a [u8]>;

    /// The name that is searched for in rpaths, and ends in `tail`.
    fn searched_name(&self, tail: &[u8]) -> Name;

    /// The part of a path that is appended to the folders of a variable or a fallback.
    fn search_tail(&self, path: &Name) -> Name {
        path.leaf()
    }

    /// Whether the rpaths of `owner`, which is `client` or an image above it, count in `client`'s searches.
    fn lends_rpaths(&self, graph: &Graph, owner: NodeId, client: NodeId) -> bool;

    /// Whether a first rpath, given to an image that has none, would count for the images below it.
    fn lends_first_rpath(&self) -> bool;

    /// Whether a dependency's name starts with something like a token, which the loader does not know.
    fn has_unknown_token(&self, _name: &Name) -> bool {
        false
    }

    /// One of an image's rpaths for whose sake the loader drops them all.
    fn voiding_rpath<'a>(&self, _rpaths: &'a [Name]) -> Option<&'a Name> {
        None
    }

    fn can_be_rpath(&self, _entry: &Name) -> bool {
        true
    }

    /// Whether it is usual for a dependency's name to be a path.
    fn names_by_path(&self) -> bool;

    /// Whether the graph's executable may not name folders relative to itself.
    fn forbids_origin(&self, graph: &Graph) -> bool;

    /// Whether a restricted process refuses a path that starts at the working directory.
    fn refuses_relative_paths_when_restricted(&self) -> bool {
        false
    }

    /// Whether some version of the loader refuses this image for having an rpath twice. `None` if none ever minds.
    fn refuses_repeated_rpath(&self, _image: &Image) -> Option<bool> {
        None
    }

    // Variables and default folders.

    fn search_variables(&self) -> &'static [SearchVariable];

    /// The variable that offers this name a folder with the least effect on anything else.
    fn launch_variable(&self, graph: Option<&Graph>, name: &Name) -> LaunchVariable;

    /// The variable whose libraries are loaded first, and then answer to their own names.
    fn preload_variable(&self) -> Option<&'static str> {
        None
    }

    /// The variable and value that let `dlopen` take a library which asks for an executable stack.
    fn allowing_executable_stack(&self) -> Option<(&'static str, Name)> {
        None
    }

    /// Whether a name that is searched for in rpaths can also be found with none.
    fn has_default_search(&self) -> bool;

    /// Whether the loader could have tried `path` for a name that ends in `tail` without any rpath.
    fn is_default_candidate(&self, _path: &Name, _tail: &[u8]) -> bool {
        false
    }

    /// A folder that older clients search for this name, and `client` does not, with the SDK that rules it out.
    fn dropped_fallback(
        &self,
        _graph: &Graph,
        _client: NodeId,
        _name: &Name,
    ) -> Option<(Name, Version)> {
        None
    }

    /// Whether a library that was just installed may be found only after a cache has been refreshed.
    fn has_cache_of_names(&self) -> bool {
        false
    }

    /// The real folders whose libraries are found once the loader's cache has been refreshed.
    fn cached_folders(&self, _target: &Target) -> Vec<Name> {
        Vec::new()
    }

    /// Whether the runtime has a tool that makes the links to the system's libraries.
    fn has_link_maker(&self) -> bool {
        false
    }

    // The system.

    /// Whether a real path belongs to the operating system, so that no repair may touch it.
    fn is_system(&self, path: &Name) -> bool;

    /// Whether a candidate is one that this loader tries for any name, so that a miss there tells nothing.
    #[cfg(feature = "cli")]
    fn tries_by_routine(&self, _path: &Name) -> bool {
        false
    }

    /// Whether this version of the system is known to have a library. `None` where systems differ too much to say.
    fn system_has(&self, _graph: &Graph, _path: &Name) -> Option<bool> {
        None
    }

    /// The system's folder that has the library for a name that ends in `tail`.
    fn system_home(&self, _graph: &Graph, _tail: &[u8]) -> Option<SystemHome> {
        None
    }

    /// Whether a library comes with the loader, and works only with its own.
    fn is_part_of_runtime(&self, _name: &Name) -> bool {
        false
    }

    /// The other runtime that a client is built for, if it asks for a library or symbol of this name.
    fn other_runtime_of(&self, _name: &Name) -> Option<Runtime> {
        None
    }

    /// The release of the runtime that brought a symbol version.
    fn release_of(&self, _version: &Name) -> Option<Version> {
        None
    }

    /// The oldest system that an image is built for.
    fn oldest_system(&self, image: &Image) -> Option<Version>;

    /// The first version of the system that ran on an architecture.
    fn first_version_for(&self, _arch: Arch) -> Version {
        Version::default()
    }

    /// The system that an image is built for, if that is newer than the graph's and the loader takes it anyway.
    fn tolerated_newer_system(&self, _graph: &Graph, _image: &Image) -> Option<Version> {
        None
    }

    /// Whether current systems still run this architecture.
    fn is_current(&self, _arch: Arch) -> bool {
        true
    }

    /// The architecture of the machines that run a process of this one by translation.
    fn translates(&self, _process: Arch) -> Option<Arch> {
        None
    }

    /// Whether this very machine starts the binary with this loader, and not through an emulator.
    fn runs_here(&self, binary: &Binary) -> bool;
}

/// A loader's own words.
pub struct Terms {
    pub loader: &'static str,
    /// What a version number is a version of.
    pub runtime: &'static str,
    pub operating_system: &'static str,
    /// How a path names the folder of the image that holds it.
    pub origin: &'static str,
    /// Other loaders' words for that, and what build tools leave of them.
    pub foreign_origins: &'static [&'static str],
    pub variable_prefix: &'static str,
}

/// Each holds the rest of the path, which is empty or starts with a slash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor<'a> {
    Absolute,
    OwnFolder(&'a [u8]),
    ExecutablesFolder(&'a [u8]),
    /// A token that stands for each rpath in turn.
    Rpaths,
    WorkingDirectory,
}

pub struct SearchVariable {
    pub name: &'static str,
    pub rank: VariableRank,
    /// It is for frameworks, and not for plain libraries.
    pub is_for_frameworks: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VariableRank {
    /// Its folders come before the file that a name means.
    Overrides,
    Fallback,
}

pub struct LaunchVariable {
    pub name: &'static str,
    /// The folders that are searched while it is not set.
    pub defaults: &'static str,
}

pub struct SystemHome {
    pub folder: Name,
    /// The system's library is certainly the one that is meant, and not a namesake.
    pub is_same_library: bool,
}

/// What follows from the rules above, for every loader alike.
impl dyn Loader + '_ {
    /// The images whose rpaths count in a client's searches, in the loader's order.
    pub fn rpath_owners(&self, graph: &Graph, client: NodeId) -> impl Iterator<Item = NodeId> {
        let has_any = |&owner: &NodeId| !graph.nodes[owner].rpaths().is_empty();
        graph
            .rpath_chain(client)
            .filter(has_any)
            .filter(move |&owner| self.lends_rpaths(graph, owner, client))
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

    /// `path` as an image in `folder` would write it relative to itself.
    pub fn relative_spelling(&self, folder: &Name, path: &Name) -> Name {
        Name::from(self.terms().origin).join(path.relative_to(folder))
    }

    /// For an rpath in another loader's words: the length of its token, and the rpath as it should be here.
    pub fn respell(&self, entry: &Name) -> Option<(usize, Name)> {
        let terms = self.terms();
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
                Anchor::OwnFolder(_) | Anchor::ExecutablesFolder(_)
            )
        })
    }
}
