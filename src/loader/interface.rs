//! The [`Loader`] trait: the rules that every loader has, and that each implements differently.
//!
//! Fixed values are in the table of [`LoaderConstants`]. A rule that only one loader has is a plain
//! function in that loader's module.
//!
//! Terms: a *client* is an image that depends on a library, and a *name* is that dependency as the
//! client records it, such as an install name or a soname. An *rpath* is an `LC_RPATH`, or one
//! entry of a `DT_RPATH` or `DT_RUNPATH`. Its *owner* is the image that contains it. A *token* is a
//! placeholder such as `@loader_path` or `$ORIGIN`. In the [`Graph`] that records a load, a node is
//! an image and an *edge* is the search for one dependency.

use std::sync::Arc;

use super::{LoaderConstants, Machine, Subject, constants};
use crate::model::log::LoggedError;
use crate::model::*;

pub type SymbolFilter<'a> = &'a dyn Fn(&[u8]) -> bool;

pub trait Loader: Sync {
    fn runtime(&self) -> Runtime;

    // Loading.

    /// Launches `subject` if it is an executable, and otherwise opens it as `dlopen` would. Unlike
    /// a real loader, this continues after a failure.
    fn load(&self, machine: &Machine, process: &Process, subject: &Subject) -> Graph;

    /// The slice of `binary` that the graph's process would load for `dependency`, or why it would
    /// reject the file.
    fn accepts(
        &self,
        graph: &Graph,
        dependency: &Dependency,
        binary: &Binary,
    ) -> Result<Arc<Image>, Outcome>;

    /// How many symbols an edge's client needs from the library, and which of them are missing from
    /// `candidate`, an image of `file`. `None` if that cannot be determined.
    fn coverage(
        &self,
        machine: &Machine,
        graph: &Graph,
        edge: usize,
        file: &FileRef,
        candidate: &Image,
    ) -> Option<Coverage>;

    /// The image that each import is bound to, for the imports whose names pass `filter`.
    fn bindings(&self, machine: &Machine, graph: &Graph, filter: SymbolFilter) -> Vec<Binding>;

    /// The message that the real loader would print for a failed edge.
    fn failure_message(&self, graph: &Graph, edge: usize) -> LoaderMessage;

    /// Rebuilds the loader's message from a parsed log entry, without the log's own prefixes.
    /// `None` if the message came from another program.
    fn logged_message(&self, error: &LoggedError) -> Option<String>;

    // Names and rpaths.

    /// What a name or an rpath is relative to.
    fn anchor<'a>(&self, path: &'a Name) -> Anchor<'a>;

    /// Expands the tokens in a name or rpath of `owner`. The result may be a relative path. `None`
    /// if a token's value is unknown.
    fn expand(&self, graph: &Graph, owner: NodeId, entry: &Name) -> Option<Name>;

    /// The part of `name` that is appended to each rpath: `libx.dylib` for `@rpath/libx.dylib`, or
    /// the whole of a soname. `None` if rpaths are not searched for this name.
    fn rpath_relative_path<'a>(&self, name: &'a Name) -> Option<&'a [u8]>;

    /// The inverse: the name that makes the loader search the rpaths for `relative_path`.
    fn rpath_name_for(&self, relative_path: &[u8]) -> Name;

    /// The part of `path` that is appended to each directory of an environment variable: its file
    /// name, or for a framework the whole of `N.framework/Versions/A/N`.
    fn leaf_or_framework_path(&self, path: &Name) -> Name {
        path.leaf()
    }

    /// Whether the rpaths of `owner` are searched for the dependencies of `client`. `owner` is
    /// either `client` or one of the images that led to it.
    fn rpaths_apply_to(&self, graph: &Graph, owner: NodeId, client: NodeId) -> bool;

    /// Whether the loader would read `entry` as one valid rpath.
    fn can_be_rpath(&self, _entry: &Name) -> bool {
        true
    }

    /// The environment variable that lets the loader find `name` in an extra directory, with the
    /// least effect on other libraries. `graph` is the failed load, if it was simulated.
    fn suggest_env_var(&self, graph: Option<&Graph>, name: &Name) -> SuggestedEnvVar;

    // The system.

    /// Whether a real path belongs to the operating system, so that no repair may touch it.
    fn is_system(&self, path: &Name) -> bool;

    /// Whether the library `name` ships with the loader and works only with it, as `libc.so.6`
    /// does.
    fn is_part_of_runtime(&self, _name: &Name) -> bool {
        false
    }

    /// If a library or symbol of this name exists only in another C library, returns that runtime.
    fn other_libc_providing(&self, _name: &Name) -> Option<Runtime> {
        None
    }

    /// The C library release that introduced a symbol version, such as 2.34 for `GLIBC_2.34`.
    fn release_of(&self, _version: &Name) -> Option<Version> {
        None
    }

    /// Whether the machine that dyldoc runs on can start the binary natively with this loader.
    fn runs_natively(&self, binary: &Binary) -> bool;
}

/// What a name or an rpath is relative to. A variant's value is the rest of the path after the
/// token, which is empty or starts with a slash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor<'a> {
    Absolute,
    /// `@loader_path` or `$ORIGIN`.
    OwnDir(&'a [u8]),
    /// `@executable_path`.
    ExecutableDir(&'a [u8]),
    /// `@rpath`.
    Rpaths,
    WorkingDirectory,
}

/// An environment variable that the user can set to add a directory to the search.
pub struct SuggestedEnvVar {
    pub name: &'static str,
    /// The directories that are searched only while the variable is unset. A new value has to
    /// include them.
    pub defaults: &'static str,
}

/// Helpers that work the same way for every loader.
impl dyn Loader + '_ {
    pub fn constants(&self) -> &'static LoaderConstants {
        match self.runtime() {
            Runtime::MacOs => &constants::DYLD,
            Runtime::Glibc => &constants::GLIBC,
            Runtime::Musl => &constants::MUSL,
        }
    }

    /// The images whose rpaths are searched for the dependencies of `client`, in search order.
    pub fn rpath_owners(&self, graph: &Graph, client: NodeId) -> impl Iterator<Item = NodeId> {
        graph.rpath_chain(client).filter(move |&owner| {
            !graph.nodes[owner].rpaths().is_empty() && self.rpaths_apply_to(graph, owner, client)
        })
    }

    /// The absolute directories of the client's own and inherited rpaths, in search order.
    pub fn rpath_dirs(&self, graph: &Graph, process: &Process, client: NodeId) -> Vec<Name> {
        let mut dirs = Vec::new();
        for owner in self.rpath_owners(graph, client) {
            for entry in graph.nodes[owner].rpaths() {
                dirs.extend(self.expand_absolute(graph, process, owner, entry));
            }
        }
        dirs
    }

    /// Like [`Loader::expand`], but resolves a relative result against the working directory.
    pub fn expand_absolute(
        &self,
        graph: &Graph,
        process: &Process,
        owner: NodeId,
        entry: &Name,
    ) -> Option<Name> {
        Some(process.absolute(&self.expand(graph, owner, entry)?))
    }

    /// Whether a name or rpath depends on the working directory.
    pub fn is_relative(&self, path: &Name) -> bool {
        self.anchor(path) == Anchor::WorkingDirectory
    }

    /// `path` relative to an image in `dir`, starting with `@loader_path` or `$ORIGIN`.
    pub fn relative_to_origin(&self, dir: &Name, path: &Name) -> Name {
        Name::from(self.constants().origin).join(path.relative_to(dir))
    }

    /// Corrects an rpath that starts with another loader's token, or with a misquoted one. Returns
    /// the length of the wrong token, and the rpath with this loader's token instead.
    pub fn correct_origin_token(&self, entry: &Name) -> Option<(usize, Name)> {
        let constants = self.constants();
        let mut tokens = constants.foreign_origins.iter();
        let (token, rest) = tokens.find_map(|token| Some((token, entry.after(token)?)))?;
        let corrected = Name::concat(&[constants.origin.as_bytes(), rest]);
        Some((token.len(), corrected))
    }

    pub fn is_framework(&self, path: &Name) -> bool {
        self.leaf_or_framework_path(path).contains(&b'/')
    }

    /// The name or rpath through which an edge's library was found, and the image that contains it.
    /// `None` if the library was found in another way, such as through an environment variable.
    pub fn recorded_path_used<'a>(&self, edge: &'a Edge) -> Option<(NodeId, &'a Name)> {
        match &edge.winner()?.rule {
            Rule::Rpath { owner, entry } => Some((*owner, entry)),
            Rule::LoaderPath | Rule::ExecutablePath | Rule::AsWritten | Rule::OnDisk => {
                Some((edge.client?, &edge.dependency.name))
            }
            _ => None,
        }
    }

    /// Whether an edge's library was found relative to an image, so that it would still be found
    /// after both have been moved.
    pub fn is_anchored(&self, edge: &Edge) -> bool {
        let anchor = self
            .recorded_path_used(edge)
            .map(|(_, path)| self.anchor(path));
        matches!(anchor, Some(Anchor::OwnDir(_) | Anchor::ExecutableDir(_)))
    }
}
