//! The record of one simulated load.
//!
//! The nodes of the [`Graph`] are the loaded images, and its edges are dependencies. Each edge
//! keeps an [`Attempt`] for every *candidate* path that the loader tried. Unlike a real loader, the
//! simulation continues after a failure, so one graph shows every problem.
//!
//! The *subject* is the file that the user asked about, and its *host* is the program that opens it
//! with `dlopen`. A *client* is an image that needs a library. An *assumed* library is a system
//! library that cannot be inspected on this machine, and is taken to exist.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::macho::Platform;
use super::*;

/// An index into [`Graph::nodes`].
pub type NodeId = usize;

#[derive(Debug)]
pub struct Graph {
    pub context: Context,
    /// In load order.
    pub nodes: Vec<Node>,
    /// In the order the loader resolved them.
    pub edges: Vec<Edge>,
    /// System libraries whose edges are omitted for speed, each with the paths of everything that
    /// it loads. [`Process::records_system_edges`] turns this off.
    pub folded: Vec<(NodeId, Arc<[Name]>)>,
    /// The failed edge that the real loader would report, when that may not be the first one.
    pub fatal_edge: Option<usize>,
    /// Imported symbols that were not found.
    pub unbound: Vec<Unbound>,
    /// Images whose symbols cannot be read.
    pub damaged: Vec<(NodeId, Unreadable)>,
    /// Files that the simulation needed but could not use, such as an SDK stub or the shared cache.
    pub unchecked: Vec<(Name, Issue)>,
    /// dyld only: errors that stop the process after its libraries are found.
    pub halts: Vec<FatalError>,
    /// dyld only: entries of environment variables that were silently ignored.
    pub ignored_env_entries: Vec<IgnoredEntry>,
    /// ELF only: problems in images that were found.
    pub image_problems: Vec<elf::ImageProblem>,
    /// ELF only: token values and loader messages, kept for explaining the load.
    pub elf_load_info: elf::LoadInfo,
    /// dyld only: `@executable_path` is forbidden, as is `@loader_path` in the program's rpaths.
    pub at_paths_forbidden: bool,
    /// Assumptions about where the system libraries came from.
    pub assumptions: Vec<Assumption>,
}

/// The properties of the process, as the loader determined them.
#[derive(Clone, Debug)]
pub struct Context {
    pub runtime: Runtime,
    pub format: Format,
    pub arch: Arch,
    /// The version of macOS or glibc.
    pub version: Version,
    /// Mach-O only.
    pub platform: Option<Platform>,
    pub subject: Name,
    /// The main executable; `None` for a library whose host is unknown.
    pub executable: Option<NodeId>,
    /// Why the loader ignores its environment variables, if it does.
    pub restriction: Option<Restriction>,
    /// The system that the subject is built for, if dyldoc does not simulate its loader.
    pub not_simulated: Option<ForeignSystem>,
    /// The limit on candidates, if the search reached it and stopped. The graph is then incomplete.
    pub search_limit_reached: Option<usize>,
}

/// A loaded image.
#[derive(Clone, Debug)]
pub struct Node {
    /// The real path.
    pub path: Name,
    pub origin: Origin,
    /// `None` for an assumed system library.
    pub image: Option<Arc<Image>>,
    /// `None` unless the image was read from disk.
    pub file: Option<FileRef>,
    /// The edge that first loaded it, as an index into [`Graph::edges`].
    pub loaded_by: usize,
    /// The next image in the chain from which it inherits rpaths.
    pub parent: Option<NodeId>,
    /// What `@loader_path` or `$ORIGIN` expands to. For an ELF library it may contain symlinks.
    pub dir: Name,
    /// Its own dependencies, as a range in [`Graph::edges`].
    pub edges: Range<usize>,
}

/// Where an image is loaded from. `cache` is dyld's shared cache.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Disk,
    Cache,
    /// A system library that cannot be inspected on this machine, and is assumed to exist.
    Assumed,
    /// A system library that is known from its stub in an SDK.
    Sdk,
}

/// A request to load one image, and the search that followed.
#[derive(Clone, Debug)]
pub struct Edge {
    /// The requesting image. `None` for the executable, and for a file that an unknown host opens.
    pub client: Option<NodeId>,
    pub purpose: Purpose,
    pub dependency: Dependency,
    /// The candidates, in order. A long run of missing files is not listed, but *folded* into the
    /// attempt that follows it. [`Self::all_tried`] expands such runs.
    pub tried: Vec<Attempt>,
    /// The loaded image. It is also set if the subject is readable but rejected, so that its other
    /// problems are found too. [`Self::library`] is set only on success.
    pub resolved: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The kernel starts the executable.
    Launch,
    /// `DYLD_INSERT_LIBRARIES` or `LD_PRELOAD`.
    Insert,
    /// `dlopen`.
    Open,
    /// A load command or `DT_NEEDED`.
    Link,
}

impl Edge {
    /// Whether the search found no file at all, as opposed to finding one and rejecting it.
    pub fn found_no_file(&self) -> bool {
        use Outcome::{Absent, HostUnknown, Outside};
        let mut outcomes = self.tried.iter().map(|attempt| &attempt.outcome);
        outcomes.all(|outcome| matches!(outcome, Absent | Outside(_) | HostUnknown))
    }

    /// The candidate that the loader accepted.
    pub fn winner(&self) -> Option<&Attempt> {
        let last = self.tried.last()?;
        last.outcome.is_accepted().then_some(last)
    }

    /// Every candidate in order, with folded runs expanded.
    pub fn all_tried(&self) -> impl Iterator<Item = Cow<'_, Attempt>> + Clone {
        self.tried.iter().flat_map(|attempt| {
            let earlier = attempt.after.iter().flat_map(|run| {
                let dirs = run.dirs().iter();
                dirs.map(|dir| Attempt::new(run.path_in(dir), dir.rule.clone(), Outcome::Absent))
            });
            earlier.map(Cow::Owned).chain([Cow::Borrowed(attempt)])
        })
    }

    /// The directories of the folded candidates.
    pub fn folded_dirs(&self) -> impl Iterator<Item = &SearchDir> {
        let runs = self.tried.iter().flat_map(|attempt| &attempt.after);
        runs.flat_map(|run| run.dirs())
    }

    pub fn failed(&self) -> bool {
        self.winner().is_none()
    }

    /// The image that the loader accepted.
    pub fn library(&self) -> Option<NodeId> {
        self.winner().and(self.resolved)
    }

    /// Whether the loader silently continues without this library, although it is not weak.
    pub fn is_skipped(&self) -> bool {
        matches!(self.tried.last(), Some(last) if last.outcome == Outcome::Skipped)
    }

    /// Whether this edge failed in a way that stops the load.
    pub fn is_fatal(&self) -> bool {
        self.failed() && !self.dependency.linkage.may_be_missing() && !self.is_skipped()
    }
}

/// An error that makes dyld abort after it has found the libraries.
#[derive(Clone, Debug)]
pub struct FatalError {
    pub image: NodeId,
    pub reason: FatalErrorKind,
    pub loader_message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FatalErrorKind {
    /// The image has more than one `LC_UUID`.
    SecondUuid,
    NoEntryPoint,
    /// Nothing in the process loads `libSystem`.
    NoSystemLibrary,
}

/// An entry in a `DYLD_*` search path that dyld silently ignores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IgnoredEntry {
    pub variable: &'static str,
    pub entry: Name,
    pub reason: IgnoreReason,
}

/// Why dyld ignores an entry. A *token* is a prefix such as `@loader_path`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IgnoreReason {
    /// The executable's `LC_DYLD_ENVIRONMENT` list mixes entries with and without a token.
    MixedList,
    /// The entry starts with a token, which a restricted process may not use.
    Forbidden,
    UnknownToken,
    /// The entry is a symbolic link in a `DYLD_VERSIONED_*_PATH` directory.
    Link,
}

/// An imported symbol that no inspected image defines.
#[derive(Clone, Debug)]
pub struct Unbound {
    pub client: NodeId,
    pub symbol: Name,
    /// The edge to the library that should define it. `None` if any image may.
    pub expected: Option<usize>,
    /// It is bound at the first call, so the program still starts.
    pub lazy: bool,
    /// Why the symbol may exist after all.
    pub uncertainty: Option<Uncertainty>,
    /// May be empty if the symbol is not certain to be missing.
    pub loader_message: String,
}

/// One image's import of a symbol, and the definition that it is bound to.
#[derive(Clone, Debug)]
pub struct Binding {
    pub client: NodeId,
    pub symbol: Name,
    /// The image whose definition is used. `None` if no image that can be inspected defines it.
    pub supplier: Option<NodeId>,
    /// The other loaded images that define it.
    pub also_in: Vec<NodeId>,
}

/// Why a symbol that was not found may still exist at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncertainty {
    /// The host is unknown, and it or its libraries may define the symbol.
    UnknownHost,
    /// The import is bound to the main executable, which is unknown.
    UnknownExecutable,
    /// The host is unknown, and the file links nothing else that could define the symbol.
    OnlyHostCanDefine,
    /// An assumed system library may define it.
    AssumedLibrary,
    /// The static linker did not find the symbol in system libraries that are only assumed here.
    UnlinkedLibrary,
    /// A library failed to load. That failure is reported separately.
    MissingLibrary,
}

impl Graph {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            nodes: Vec::new(),
            edges: Vec::new(),
            folded: Vec::new(),
            fatal_edge: None,
            unbound: Vec::new(),
            damaged: Vec::new(),
            unchecked: Vec::new(),
            halts: Vec::new(),
            ignored_env_entries: Vec::new(),
            image_problems: Vec::new(),
            elf_load_info: elf::LoadInfo::default(),
            at_paths_forbidden: false,
            assumptions: Vec::new(),
        }
    }

    /// Whether the executable may not use `@loader_path`, `@executable_path` or `$ORIGIN`.
    pub fn forbids_origin(&self) -> bool {
        match self.context.runtime {
            Runtime::MacOs => self.at_paths_forbidden,
            Runtime::Glibc | Runtime::Musl => self.context.restriction.is_some(),
        }
    }

    /// Whether the load was simulated to the end.
    pub fn is_complete(&self) -> bool {
        self.context.not_simulated.is_none() && self.context.search_limit_reached.is_none()
    }

    /// Whether the load succeeds. A missing symbol that is bound lazily, or that an uninspected
    /// image may define, does not count as a failure.
    pub fn works(&self) -> bool {
        let is_tolerated = |symbol: &Unbound| symbol.lazy || symbol.uncertainty.is_some();
        self.is_complete()
            && !self.edges.iter().any(Edge::is_fatal)
            && self.halts.is_empty()
            && self.unbound.iter().all(is_tolerated)
            && self.image_problems.iter().all(|problem| !problem.fatal)
    }

    pub fn edges_of(&self, node: NodeId) -> &[Edge] {
        &self.edges[self.nodes[node].edges.clone()]
    }

    /// The edge that first loaded `node`.
    pub fn edge_to(&self, node: NodeId) -> &Edge {
        &self.edges[self.nodes[node].loaded_by]
    }

    /// The image with this real path.
    pub fn node_at(&self, path: &Name) -> Option<NodeId> {
        self.nodes.iter().position(|node| node.path == *path)
    }

    pub fn assumed(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|it| it.origin == Origin::Assumed)
    }

    /// The images that were read from disk. Only these can have problems of their own.
    pub fn files(&self) -> impl Iterator<Item = (NodeId, &Node, &Arc<Image>)> {
        let nodes = self.nodes.iter().enumerate();
        let on_disk = nodes.filter(|(_, node)| node.origin == Origin::Disk);
        on_disk.filter_map(|(id, node)| Some((id, node, node.image.as_ref()?)))
    }

    /// `node` and the images whose rpaths it inherits, nearest first.
    pub fn rpath_chain(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&id| self.nodes[id].parent)
    }

    /// The chain of images that caused `node` to be loaded, outermost first and `node` last.
    pub fn load_chain(&self, node: NodeId) -> Vec<NodeId> {
        let client = |&id: &NodeId| self.edge_to(id).client;
        let mut chain: Vec<_> = std::iter::successors(Some(node), client).collect();
        chain.reverse();
        chain
    }

    pub fn load_chain_paths(&self, node: NodeId) -> Vec<Name> {
        let chain = self.load_chain(node).into_iter();
        chain.map(|id| self.nodes[id].path.clone()).collect()
    }

    /// Converts a rule to a form that does not refer to this graph.
    pub fn to_named_rule(&self, rule: &Rule) -> NamedRule {
        let Rule::Rpath { owner, entry } = rule else {
            return NamedRule::Other(rule.clone(), self.context.runtime);
        };
        NamedRule::Rpath {
            tag: self.nodes[*owner].rpath_tag(),
            entry: entry.clone(),
            owner: self.nodes[*owner].path.clone(),
        }
    }

    /// Converts a search to a form that does not refer to this graph.
    pub fn tried(&self, attempts: &[Attempt]) -> Vec<Tried> {
        let mut tried = Vec::new();
        for attempt in attempts {
            tried.extend(attempt.after.as_deref().cloned().map(Tried::Absent));
            tried.push(Tried::Simulated {
                path: attempt.path.clone(),
                rule: self.to_named_rule(&attempt.rule),
                outcome: attempt.outcome.clone(),
            });
        }
        tried
    }

    pub fn executable(&self) -> Option<&Node> {
        self.context.executable.map(|id| &self.nodes[id])
    }
}

impl Node {
    pub fn rpaths(&self) -> &[Name] {
        self.image.as_ref().map_or(&[], |image| &image.rpaths)
    }

    pub fn rpath_tag(&self) -> &'static str {
        self.image.as_deref().map_or("LC_RPATH", Image::rpath_tag)
    }
}
