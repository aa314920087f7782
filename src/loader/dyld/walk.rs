//! The walk over a Mach-O process's dependencies, which builds its [`Graph`] (R1-R5, R10, R14,
//! R15).
//!
//! To *visit* an image is to load all its direct dependencies, and then to visit each of them in
//! order. The route by which an image is visited is its *chain*, from which it inherits rpaths. The
//! launch visits the executable and the inserted libraries. Then each of `Process::preload` is
//! opened with `dlopen`, and finally the subject, if it is a library.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::environment::{INSERT_LIBRARIES, PathOverrides};
use super::folding::{FoldedLibrary, FoldingMemos};
use super::long_rpaths::LongRpaths;
use super::policy::{Policy, Security};
use super::probe::FoundLibrary;
use super::search::MAX_ATTEMPTS;
use super::system::{self, DyldCache};
use super::versioned::{self, Overrides};
use super::{Sdk, bind, halts, validate};
use crate::loader::{Machine, Subject};
use crate::model::macho::{MachO, Platform};
use crate::model::*;

/// A load in progress. The other files of this directory add methods to it.
pub struct DyldState<'a> {
    pub machine: &'a Machine,
    pub process: &'a Process,
    pub policy: Policy,
    pub platform: Platform,
    pub security: Security,
    pub variables: PathOverrides,
    pub versioned: Overrides,
    pub cache: Option<Arc<DyldCache>>,
    pub sdk: Option<&'a Sdk>,
    /// `None` if no library may be folded. See `folding.rs`.
    pub folding: Option<Arc<FoldingMemos>>,
    pub graph: Graph,
    /// Indexed by node.
    pub states: Vec<NodeState>,
    /// R4: the first image loaded under each real path and install name.
    pub by_name: HashMap<Name, NodeId>,
    pub by_file: HashMap<FileId, NodeId>,
    /// The file names of the paths in `by_name`.
    pub loaded_leaves: HashSet<Name>,
    /// The index of each long rpath list, by the image that has the list.
    pub long_rpaths: RefCell<HashMap<NodeId, Rc<LongRpaths>>>,
    /// A library has failed to load, so the real dyld would go no deeper.
    has_failed: bool,
    /// The weight of the paths tried so far, which [`MAX_ATTEMPTS`] limits.
    pub search_cost: Cell<usize>,
}

/// What the walk knows about an image, besides its [`Node`].
pub struct NodeState {
    /// The absolute path by which the image was found, before symlinks were resolved.
    pub reached_as: Name,
    /// The nearest image up the chain that has rpaths.
    pub next_with_rpaths: Option<NodeId>,
    /// How many images were loaded when this one's symbols were bound.
    pub visible_images: usize,
    /// Set if this is a cached library whose dependencies are not walked.
    pub folded: Option<Arc<FoldedLibrary>>,
    visited: bool,
}

/// Which image is loading a library, and why.
pub struct LoadOptions {
    pub client: Option<NodeId>,
    pub purpose: Purpose,
    /// The chain leads to the executable through an inserted library.
    pub under_insertion: bool,
}

impl LoadOptions {
    pub fn new(client: Option<NodeId>, purpose: Purpose) -> Self {
        Self {
            client,
            purpose,
            under_insertion: purpose == Purpose::Insert,
        }
    }
}

pub fn load(machine: &Machine, process: &Process, subject: &Subject) -> Graph {
    let is_program = subject.binary.kind() == Kind::Executable;
    let program = if is_program {
        Some(subject.clone())
    } else {
        let host = process.host.as_ref();
        host.and_then(|host| machine.subject(host).ok())
    };
    let executable = program.as_ref();
    let mut dyld = DyldState::new(machine, process, subject, executable);
    dyld.launch(executable);
    for name in &process.preload {
        dyld.dlopen(name, None);
    }
    if !is_program {
        dyld.dlopen(&subject.path, Some(subject));
    }
    if dyld.must_unfold() {
        return load(machine, &process.unfolded(), subject);
    }
    dyld.record_sdk_use();
    if dyld.is_past_limit() {
        dyld.graph.context.search_limit_reached = Some(MAX_ATTEMPTS);
        return dyld.graph;
    }
    dyld.graph.halts = halts::find(&dyld);
    let symlinks = versioned::ignored_symlinks(&dyld);
    dyld.graph.ignored_env_entries =
        [std::mem::take(&mut dyld.variables.ignored), symlinks].concat();
    if process.check_symbols {
        (dyld.graph.unbound, dyld.graph.damaged) = bind::check(&dyld);
    }
    dyld.graph
}

/// The libraries that dyld loads for an image. R21: an image that lists none gets libSystem.
pub fn dependencies_of(image: &Image) -> impl Iterator<Item = Dependency> {
    let implicit = (image.dependencies.is_empty() && !validate::is_part_of_libsystem(image))
        .then(|| Dependency::required("/usr/lib/libSystem.B.dylib".into()));
    image.dependencies.iter().cloned().chain(implicit)
}

impl<'a> DyldState<'a> {
    fn new(
        machine: &'a Machine,
        process: &'a Process,
        subject: &Subject,
        executable: Option<&Subject>,
    ) -> Self {
        let policy = system::policy(machine, process);
        // Without a host (the program that opens a library), the subject determines the
        // architecture and the platform.
        let first = executable.unwrap_or(subject);
        let arch = process
            .arch
            .unwrap_or_else(|| system::default_arch(machine, policy, &first.binary));
        let images = &first.binary.images;
        let image = images.iter().find(|image| image.arch == arch);
        let macho = image.unwrap_or(&images[0]).macho();
        let platform = macho.map_or(Platform::MACOS, |macho| macho.build().platform);
        let main = executable.and(macho);
        let security = main
            .map(|main| Security::of(&first.file.path, first.file.mode, main))
            .unwrap_or_default();
        let embedded = main.map_or(&[][..], |main| &main.environment);
        let libraries = system::libraries(machine, policy, arch, platform);
        let mut graph = Graph::new(Context {
            runtime: Runtime::MacOs,
            format: Format::MachO,
            arch,
            version: policy.0,
            platform: Some(platform),
            subject: subject.file.path.clone(),
            executable: None,
            restriction: security.ignores_variables,
            not_simulated: None,
            search_limit_reached: None,
        });
        graph.at_paths_forbidden = security.forbids_at_paths;
        graph.assumptions = libraries.assumptions;
        graph.unchecked = libraries.unchecked;
        let mut dyld = Self {
            machine,
            process,
            policy,
            platform,
            variables: PathOverrides::new(policy, &security, process, embedded, &first.file.path),
            security,
            versioned: HashMap::default(),
            cache: libraries.cache,
            sdk: libraries.sdk,
            folding: None,
            graph,
            states: Vec::new(),
            by_name: HashMap::default(),
            by_file: HashMap::default(),
            loaded_leaves: HashSet::default(),
            long_rpaths: RefCell::default(),
            has_failed: false,
            search_cost: Cell::new(0),
        };
        dyld.versioned = versioned::overrides(&dyld);
        if !process.unfolds_system {
            dyld.folding = dyld.folding_memos();
        }
        dyld
    }

    pub fn macho(&self, node: NodeId) -> Option<&MachO> {
        self.graph.nodes[node].image.as_ref()?.macho()
    }

    /// The edges before the first `dlopen`.
    pub fn launch_edges(&self) -> impl Iterator<Item = &Edge> {
        let edges = self.graph.edges.iter();
        edges.take_while(|edge| edge.purpose != Purpose::Open)
    }

    /// R1: inserted libraries load before the executable's, and are visited after it.
    fn launch(&mut self, executable: Option<&Subject>) {
        if let Some(executable) = executable {
            let outcome = match self.slice(Purpose::Launch, &executable.binary) {
                Ok(image) => self.rejection(&executable.file, &executable.binary, image),
                Err(outcome) => Some(outcome),
            };
            let (path, outcome) = (&executable.path, outcome.unwrap_or(Outcome::Loaded));
            self.graph.context.executable = self.add_edge(
                &LoadOptions::new(None, Purpose::Launch),
                Dependency::required(path.clone()),
                vec![Attempt::new(path.clone(), Rule::AsWritten, outcome)],
                self.load_anyway(Purpose::Launch, executable),
            );
        }
        let main = self.graph.context.executable;
        let options = LoadOptions::new(main, Purpose::Insert);
        let mut names = self.variables.list(INSERT_LIBRARIES).to_vec();
        // R14: dyld4 ignores an empty value, but not an empty entry of a list.
        if names.len() == 1 || self.policy.is_dyld2() {
            names.retain(|name| !name.is_empty());
        }
        let inserted: Vec<_> = names
            .into_iter()
            .filter_map(|name| self.load_dependency(&options, Dependency::required(name)))
            .collect();
        if let Some(main) = main {
            self.visit(main, None, Purpose::Launch);
        }
        for library in inserted {
            self.visit(library, main, Purpose::Insert);
        }
        self.set_visible_images();
    }

    /// R15: `dlopen`, with the executable as the caller. `subject` is set if it is the file to
    /// open.
    fn dlopen(&mut self, name: &Name, subject: Option<&Subject>) {
        let options = LoadOptions::new(self.graph.context.executable, Purpose::Open);
        let (tried, library) = self.search(&options, name);
        if self.is_past_limit() {
            return;
        }
        let library = library.or_else(|| self.load_anyway(Purpose::Open, subject?));
        let dependency = Dependency::required(name.clone());
        if let Some(node) = self.add_edge(&options, dependency, tried, library) {
            self.visit(node, options.client, Purpose::Open);
        }
        self.set_visible_images();
    }

    /// The subject is examined even if dyld rejects it, so that one report has all its problems.
    fn load_anyway(&self, purpose: Purpose, subject: &Subject) -> Option<FoundLibrary> {
        let image = self.slice(purpose, &subject.binary).ok()?;
        Some(FoundLibrary::File(subject.file.clone(), image.clone()))
    }

    /// Sets [`NodeState::visible_images`] for the images that were loaded since the last call.
    fn set_visible_images(&mut self) {
        let count = self.states.len();
        let newest_first = self.states.iter_mut().rev();
        for state in newest_first.take_while(|state| state.visible_images == 0) {
            state.visible_images = count;
        }
    }

    /// R1, R2: visits `root`, which was loaded for `purpose`, and every image below it that has not
    /// been visited yet.
    fn visit(&mut self, root: NodeId, parent: Option<NodeId>, purpose: Purpose) {
        // The flag says whether the real dyld would get to the image. R3: after a failure, dyld4
        // still looks at the siblings that were pending.
        let mut pending = vec![(root, parent, !self.has_failed)];
        while let Some((node, parent, dyld_gets_here)) = pending.pop() {
            if std::mem::replace(&mut self.states[node].visited, true) || self.is_past_limit() {
                continue;
            }
            self.graph.nodes[node].parent = parent;
            self.states[node].next_with_rpaths = parent.and_then(|parent| {
                if self.graph.nodes[parent].rpaths().is_empty() {
                    self.states[parent].next_with_rpaths
                } else {
                    Some(parent)
                }
            });
            let Some(image) = self.graph.nodes[node].image.clone() else {
                continue;
            };
            if let Some(folded) = self.try_fold(node) {
                self.graph.folded.push((node, folded.names.clone()));
                self.states[node].folded = Some(folded);
                continue;
            }
            let options = LoadOptions {
                client: Some(node),
                purpose: Purpose::Link,
                under_insertion: purpose == Purpose::Insert,
            };
            let start = self.graph.edges.len();
            for dependency in dependencies_of(&image) {
                if !self.is_past_limit() {
                    self.load_dependency(&options, dependency);
                }
            }
            self.graph.nodes[node].edges = start..self.graph.edges.len();
            if let Some(index) = self.graph.edges[start..].iter().position(Edge::is_fatal)
                && dyld_gets_here
            {
                self.note_failure(start + index);
            }
            let edges = self.graph.edges[start..].iter().rev();
            let children = edges.filter_map(|edge| edge.resolved);
            pending.extend(children.map(|child| (child, Some(node), !self.has_failed)));
        }
    }

    /// R3: of several failures, dyld2 reports the first and macOS 26 the last. The releases in
    /// between report all of them, so no single edge is the fatal one.
    fn note_failure(&mut self, edge: usize) {
        if !self.has_failed || self.policy.since(26, 0) {
            self.graph.fatal_edge = Some(edge);
        } else if !self.policy.is_dyld2() {
            self.graph.fatal_edge = None;
        }
        self.has_failed = true;
    }

    /// Searches for a dependency and adds its edge. Returns the library's node.
    fn load_dependency(&mut self, options: &LoadOptions, dependency: Dependency) -> Option<NodeId> {
        if self.is_weak_link_out_of_cache(options, &dependency) {
            return self.add_edge(options, dependency, Vec::new(), None);
        }
        let (mut tried, mut library) = self.search(options, &dependency.name);
        if self.is_past_limit() {
            // The search was not finished, so it must not be recorded as a failure.
            return None;
        }
        if tried.is_empty() && self.skips_without_candidates(&dependency) {
            let name = dependency.name.clone();
            tried.push(Attempt::new(name, Rule::AsWritten, Outcome::Skipped));
        }
        // R27: dyld2 checks the library that it has chosen, and tries no other.
        let macho = match &library {
            Some(FoundLibrary::Loaded(node)) => self.macho(*node),
            Some(FoundLibrary::File(_, image) | FoundLibrary::Cached(_, image)) => image.macho(),
            _ => None,
        };
        if let Some(macho) = macho
            && let Some(rejection) = self.policy.version_rejection(macho, &dependency)
            && let Some(attempt) = tried.last_mut()
        {
            attempt.outcome = rejection;
            library = None;
        }
        self.add_edge(options, dependency, tried, library)
    }

    /// R42: whether dyld silently skips a required library that has no candidate path. dyld4 builds
    /// its error from the paths that it tried. With no path there is no error, unless rpaths are
    /// missing or `@` paths are forbidden.
    fn skips_without_candidates(&self, dependency: &Dependency) -> bool {
        // An unknown host is assumed to have rpaths, which would have produced candidates.
        let misses_rpaths = dependency.name.starts_with(b"@rpath/")
            && (self.policy.since(14, 0) || self.graph.context.executable.is_none());
        !(self.policy.is_dyld2()
            || dependency.linkage.may_be_missing()
            || misses_rpaths
            || self.security.forbids_at_paths)
    }

    /// R30: a cached library's weak link to something outside the cache is not searched for.
    fn is_weak_link_out_of_cache(&self, options: &LoadOptions, dependency: &Dependency) -> bool {
        let is_cached = |client: NodeId| self.graph.nodes[client].origin == Origin::Cache;
        !self.policy.is_dyld2()
            && dependency.linkage.may_be_missing()
            && options.client.is_some_and(is_cached)
            && self.cached_name(&dependency.name).is_none()
    }

    fn add_edge(
        &mut self,
        options: &LoadOptions,
        dependency: Dependency,
        tried: Vec<Attempt>,
        library: Option<FoundLibrary>,
    ) -> Option<NodeId> {
        let path = tried.last().map_or(&dependency.name, |last| &last.path);
        let reached_as = self.process.absolute(path);
        let resolved = library.map(|library| self.add_node(library, reached_as));
        self.graph.edges.push(Edge {
            client: options.client,
            purpose: options.purpose,
            dependency,
            tried,
            resolved,
        });
        resolved
    }

    /// Returns the node of `library`, after adding it if it is new.
    fn add_node(&mut self, library: FoundLibrary, reached_as: Name) -> NodeId {
        let (path, origin, image, file) = match library {
            FoundLibrary::Loaded(node) => return node,
            FoundLibrary::File(file, image) => {
                (file.path.clone(), Origin::Disk, Some(image), Some(file))
            }
            FoundLibrary::Cached(path, image) => (path, Origin::Cache, Some(image), None),
            FoundLibrary::Stubbed(path) => (path, Origin::Sdk, None, None),
            FoundLibrary::Assumed(path) => (path, Origin::Assumed, None, None),
        };
        let id = self.graph.nodes.len();
        for name in std::iter::once(&path)
            .chain(image.iter().filter_map(|image| image.install_name.as_ref()))
        {
            self.by_name.entry(name.clone()).or_insert(id);
            self.loaded_leaves.insert(name.leaf());
        }
        self.by_file.extend(file.iter().map(|file| (file.id, id)));
        let (dir, loaded_by) = (path.parent(), self.graph.edges.len());
        self.graph.nodes.push(Node {
            path,
            origin,
            image,
            file,
            loaded_by,
            parent: None,
            dir,
            edges: 0..0,
        });
        self.states.push(NodeState {
            reached_as,
            next_with_rpaths: None,
            visible_images: 0,
            folded: None,
            visited: false,
        });
        id
    }
}
