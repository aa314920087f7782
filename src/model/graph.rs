//! The record of one simulated load: every image, every candidate, and why each won or lost.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::macho::Platform;
use super::{Absences, Assumption, Issue, NamedRule, Restriction, Runtime, SearchDir, Tried};
use super::{
    Arch, Dependency, FileRef, ForeignSystem, Format, Image, Kind, Name, Unreadable, Version, elf,
};

/// An index into [`Graph::nodes`].
pub type NodeId = usize;

#[derive(Debug)]
pub struct Graph {
    pub context: Context,
    /// In load order.
    pub nodes: Vec<Node>,
    /// In the order the loader resolved them.
    pub edges: Vec<Edge>,
    /// The system's libraries whose edges are left out, each with all that it loads.
    pub folded: Vec<(NodeId, Arc<[Name]>)>,
    /// The one failure that the loader itself would name, where that need not be the first.
    pub fatal_edge: Option<usize>,
    pub unbound: Vec<Unbound>,
    /// Images whose symbols cannot be read.
    pub damaged: Vec<(NodeId, Unreadable)>,
    /// What had to be used and could not be, such as a stub or the shared cache, each with its path.
    pub unchecked: Vec<(Name, Issue)>,
    pub halts: Vec<Halt>,
    pub lost_entries: Vec<LostEntry>,
    pub objections: Vec<elf::Objection>,
    pub elf_setting: elf::Setting,
    /// The process may not use `@executable_path`, nor `@loader_path` in its executable's rpaths.
    pub at_paths_forbidden: bool,
    /// Where the system's libraries came from.
    pub caveats: Vec<Assumption>,
}

/// What the loader took the process to be.
#[derive(Clone, Debug)]
pub struct Context {
    pub runtime: Runtime,
    pub format: Format,
    pub arch: Arch,
    /// Of macOS or of glibc.
    pub version: Version,
    /// Mach-O only.
    pub platform: Option<Platform>,
    /// The file that was asked about.
    pub subject: Name,
    /// The main executable; `None` for a library whose host is unknown.
    pub executable: Option<NodeId>,
    /// Why the loader's variables are ignored, if they are.
    pub restriction: Option<Restriction>,
    /// What the subject is built for, if no loader of that is simulated.
    pub not_simulated: Option<ForeignSystem>,
    /// The limit on candidates, if the search was given up at it. The graph then holds what was resolved until then.
    pub cut_short_at: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// The real path.
    pub path: Name,
    pub origin: Origin,
    /// `None` for an assumed library.
    pub image: Option<Arc<Image>>,
    /// `None` unless it came from disk.
    pub file: Option<FileRef>,
    /// The edge that first loaded it, as an index into [`Graph::edges`].
    pub loaded_by: usize,
    /// The next image whose rpaths it inherits.
    pub parent: Option<NodeId>,
    /// The directory that `@loader_path` or `$ORIGIN` stands for. For an ELF library it may hold links.
    pub dir: Name,
    /// Its own dependencies, in [`Graph::edges`].
    pub edges: Range<usize>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Disk,
    Cache,
    /// A system library that cannot be inspected from here.
    Assumed,
    /// A system library that is known from its stub in an SDK.
    Sdk,
}

#[derive(Clone, Debug)]
pub struct Edge {
    /// The image that asks. `None` for the executable, and for what an unknown host opens.
    pub client: Option<NodeId>,
    pub purpose: Purpose,
    pub dependency: Dependency,
    /// Each that met anything is here. [`Self::all_tried`] has the others too.
    pub tried: Vec<Attempt>,
    /// Also set when the subject is refused but readable, so that the rest of its faults are found too.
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
    /// No other library helps if the loader met a file and refused it.
    pub fn met_no_file(&self) -> bool {
        self.tried.iter().all(|attempt| {
            matches!(
                attempt.outcome,
                Outcome::Absent | Outcome::Outside(_) | Outcome::HostUnknown
            )
        })
    }

    /// The candidate that the loader took.
    pub fn winner(&self) -> Option<&Attempt> {
        self.tried
            .last()
            .filter(|attempt| attempt.outcome.is_accepted())
    }

    /// Every candidate, in order.
    pub fn all_tried(&self) -> impl Iterator<Item = Cow<'_, Attempt>> + Clone {
        self.tried.iter().flat_map(|attempt| {
            let earlier = attempt.after.iter().flat_map(|absences| {
                let spelt = |dir: &SearchDir| {
                    Attempt::new(absences.path_in(dir), dir.rule.clone(), Outcome::Absent)
                };
                absences.dirs().iter().map(spelt).map(Cow::Owned)
            });
            earlier.chain([Cow::Borrowed(attempt)])
        })
    }

    /// The directories of the candidates that are not spelt out in `tried`.
    pub fn passed_dirs(&self) -> impl Iterator<Item = &SearchDir> {
        self.tried
            .iter()
            .flat_map(|attempt| &attempt.after)
            .flat_map(|absences| absences.dirs())
    }

    pub fn failed(&self) -> bool {
        self.winner().is_none()
    }

    /// The library that the loader took.
    pub fn library(&self) -> Option<NodeId> {
        self.winner().and(self.resolved)
    }

    /// Whether the loader goes on without a library that is not weak.
    pub fn is_skipped(&self) -> bool {
        self.tried
            .last()
            .is_some_and(|attempt| attempt.outcome == Outcome::Skipped)
    }

    /// Whether its failure stops the load.
    pub fn is_fatal(&self) -> bool {
        self.failed() && !self.dependency.linkage.may_be_missing() && !self.is_skipped()
    }
}

#[derive(Clone, Debug)]
pub struct Attempt {
    /// As the loader spells it, which may be relative to the working directory.
    pub path: Name,
    pub rule: Rule,
    pub outcome: Outcome,
    /// The file's name matched only when letter case was ignored.
    pub miscased: bool,
    /// The file is unreadable and shorter than a page, which older versions of dyld word differently.
    pub short: bool,
    /// The paths that were tried just before it, all in vain. Only a long run path has any.
    pub after: Option<Box<Absences>>,
}

impl Attempt {
    pub fn new(path: Name, rule: Rule, outcome: Outcome) -> Self {
        Self {
            path,
            rule,
            outcome,
            miscased: false,
            short: false,
            after: None,
        }
    }

    /// What trying `path` counts against the limit on a search. A few long names could otherwise fill the memory.
    pub fn weight(path: &[u8]) -> usize {
        (path.len() / 128).max(1)
    }
}

/// What suggested a candidate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The name as it was given.
    AsWritten,
    /// dyld's first look at the name, which leaves the shared cache out.
    OnDisk,
    /// An image already in the process answers to the name.
    LoadedName,
    Variable(&'static str),
    /// An entry of `owner`'s rpaths, as it is written there.
    Rpath {
        owner: NodeId,
        entry: Name,
    },
    LoaderPath,
    ExecutablePath,
    Cryptex,
    IosSupport,
    DefaultFallback,
    LdCache,
    DefaultDir,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Loaded,
    AlreadyLoaded,
    InCache,
    InSdk,
    Assumed,
    Absent,
    /// A symbolic link, at `link`, that leads nowhere or in a circle.
    BrokenLink {
        link: Name,
        target: Name,
        loops: bool,
    },
    NotAFile,
    Errno(i32),
    Unreadable(Unreadable),
    WrongArch {
        have: Vec<Arch>,
        universal: bool,
    },
    WrongPlatform(Platform),
    WrongKind(Kind),
    IncompatibleVersion(Version),
    /// Refused for its headers; the reason is in the loader's words.
    Malformed(String),
    DuplicateRpath(Name),
    /// arm64 code with no usable signature.
    Unsigned,
    /// Refused by library validation; the library's Team ID, if it has one.
    ForeignTeam(Option<Name>),
    RelativeRefused,
    /// One of the system libraries that a restricted process may not replace.
    Protected,
    /// It is here, at this real path, but a clean machine would not have it.
    Outside(Name),
    /// Not opened, because `@executable_path` has no meaning without a host.
    HostUnknown,
    /// Not opened, because the process's security policy forbids this form of path.
    Forbidden,
    /// The name has no candidate at all, which the loader does not take for an error.
    Skipped,
}

impl Outcome {
    pub fn is_accepted(&self) -> bool {
        matches!(
            self,
            Self::Loaded | Self::AlreadyLoaded | Self::InCache | Self::InSdk | Self::Assumed
        )
    }
}

/// A fault that stops a load after its libraries have been found.
#[derive(Clone, Debug)]
pub struct Halt {
    pub image: NodeId,
    pub reason: HaltReason,
    pub loader_message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HaltReason {
    SecondUuid,
    NoEntryPoint,
    /// Nothing in the process loads the system's own library.
    NoSystemLibrary,
}

/// A place that a search variable names, and that the loader leaves out without a word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LostEntry {
    pub variable: &'static str,
    pub entry: Name,
    pub reason: LossReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossReason {
    /// The executable's own list mixes entries with and without a token.
    MixedList,
    /// It starts with a token, which the process may not use.
    Forbidden,
    UnknownToken,
    /// It is a symbolic link in a directory of versioned overrides.
    Link,
}

/// An import that no inspected image supplies.
#[derive(Clone, Debug)]
pub struct Unbound {
    pub client: NodeId,
    pub symbol: Name,
    /// The edge to the library that should have it; `None` when any image would do.
    pub expected: Option<usize>,
    /// Fails at the first call, not at launch.
    pub lazy: bool,
    /// What might supply it after all.
    pub doubt: Option<Doubt>,
    /// May be empty when there is doubt.
    pub loader_message: String,
}

/// One image's import of a symbol, and where it leads.
#[derive(Clone, Debug)]
pub struct Binding {
    pub client: NodeId,
    pub symbol: Name,
    /// `None` if no image that can be inspected has it.
    pub supplier: Option<NodeId>,
    /// The other loaded images that have it.
    pub also_in: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    UnknownHost,
    /// The file says that it is to come from the host's executable, which is not known.
    UnknownExecutable,
    /// The host is not known, and the file links nothing else that could be meant to have it.
    OnlyHostIsLeft,
    AssumedLibrary,
    /// The linker did not find it in the system's libraries, which cannot be inspected here.
    UnlinkedLibrary,
    /// A library failed to load, which is reported by itself.
    MissingLibrary,
}

impl Graph {
    /// Whether the executable may not use `@loader_path`, `@executable_path` or `$ORIGIN`.
    pub fn forbids_origin(&self) -> bool {
        match self.context.runtime {
            Runtime::MacOs => self.at_paths_forbidden,
            Runtime::Glibc | Runtime::Musl => self.context.restriction.is_some(),
        }
    }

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
            lost_entries: Vec::new(),
            objections: Vec::new(),
            elf_setting: elf::Setting::default(),
            at_paths_forbidden: false,
            caveats: Vec::new(),
        }
    }

    /// Whether the load was simulated to its end.
    pub fn is_complete(&self) -> bool {
        self.context.not_simulated.is_none() && self.context.cut_short_at.is_none()
    }

    /// Whether the loader gets through the load. A symbol that fails only when it is called does not stop it.
    pub fn works(&self) -> bool {
        self.is_complete()
            && !self.edges.iter().any(Edge::is_fatal)
            && self.halts.is_empty()
            && (self.unbound.iter()).all(|unbound| unbound.lazy || unbound.doubt.is_some())
            && self.objections.iter().all(|objection| !objection.fatal)
    }

    pub fn edges_of(&self, node: NodeId) -> &[Edge] {
        &self.edges[self.nodes[node].edges.clone()]
    }

    /// The images read from disk, which are the ones that can be at fault.
    pub fn files(&self) -> impl Iterator<Item = (NodeId, &Node, &Arc<Image>)> {
        let on_disk = self
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| node.origin == Origin::Disk);
        on_disk.filter_map(|(id, node)| Some((id, node, node.image.as_ref()?)))
    }

    /// `node` and the images whose rpaths it inherits, nearest first.
    pub fn rpath_chain(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&id| self.nodes[id].parent)
    }

    /// The images through which `node` first came to be loaded, outermost first and `node` last.
    pub fn route_to(&self, node: NodeId) -> Vec<NodeId> {
        let client = |&id: &NodeId| self.edges[self.nodes[id].loaded_by].client;
        let mut route: Vec<_> = std::iter::successors(Some(node), client).collect();
        route.reverse();
        route
    }

    /// [`Self::route_to`], as paths.
    pub fn route_paths(&self, node: NodeId) -> Vec<Name> {
        self.route_to(node)
            .into_iter()
            .map(|id| self.nodes[id].path.clone())
            .collect()
    }

    pub fn name_rule(&self, rule: &Rule) -> NamedRule {
        match rule {
            Rule::Rpath { owner, entry } => {
                let owner = &self.nodes[*owner];
                NamedRule::Rpath {
                    tag: owner.rpath_tag(),
                    entry: entry.clone(),
                    owner: owner.path.clone(),
                }
            }
            other => NamedRule::Other(other.clone(), self.context.runtime),
        }
    }

    /// A search, in a form that can be explained without the graph.
    pub fn tried(&self, attempts: &[Attempt]) -> Vec<Tried> {
        let mut tried = Vec::new();
        for attempt in attempts {
            tried.extend(attempt.after.as_deref().cloned().map(Tried::Absent));
            tried.push(Tried::Simulated {
                path: attempt.path.clone(),
                rule: self.name_rule(&attempt.rule),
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
