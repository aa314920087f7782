//! The order in which dyld resolves and visits its images (R1-R5, R10, R14, R15).

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::environment::{INSERT_LIBRARIES, Variables};
use super::folding::{Closure, Foldable};
use super::long_rpaths::LongRpaths;
use super::policy::{Policy, Security};
use super::probe::Library;
use super::search::MAX_ATTEMPTS;
use super::system::{self, Cache};
use super::versioned::{self, Overrides};
use super::{Sdk, bind, halts, validate};
use crate::loader::{Machine, Subject};
use crate::model::macho::{MachO, Platform};
use crate::model::*;

pub struct DyldState<'a> {
    pub machine: &'a Machine,
    pub process: &'a Process,
    pub policy: Policy,
    pub platform: Platform,
    pub security: Security,
    pub variables: Variables,
    pub versioned: Overrides,
    pub cache: Option<Arc<Cache>>,
    pub sdk: Option<&'a Sdk>,
    /// `None` if every cached library is to be walked.
    pub foldable: Option<Arc<Foldable>>,
    pub graph: Graph,
    /// Parallel to the graph's nodes.
    pub states: Vec<NodeState>,
    /// R4: the first image loaded under each real path and install name.
    pub by_name: HashMap<Name, NodeId>,
    pub by_file: HashMap<FileId, NodeId>,
    /// The last components of the paths in `by_name`.
    pub loaded_leaves: HashSet<Name>,
    /// By their owners.
    pub long_rpaths: RefCell<HashMap<NodeId, Rc<LongRpaths>>>,
    /// A library has failed to load, so dyld itself goes no deeper.
    has_failed: bool,
    /// By `Attempt::weight`.
    pub attempts: Cell<usize>,
}

pub struct NodeState {
    pub reached_as: Name,
    /// The nearest image up the chain that has rpaths.
    pub next_with_rpaths: Option<NodeId>,
    /// How many images were loaded when this one's symbols were bound.
    pub visible_images: usize,
    /// What lies below it, if it is folded.
    pub closure: Option<Arc<Closure>>,
    visited: bool,
}

pub struct Request {
    pub client: Option<NodeId>,
    pub purpose: Purpose,
    /// The chain leads to the executable through an inserted library.
    pub under_insertion: bool,
}

pub fn load(machine: &Machine, process: &Process, subject: &Subject) -> Graph {
    let is_program = subject.binary.kind() == Kind::Executable;
    let host = process
        .host
        .as_ref()
        .filter(|_| !is_program)
        .and_then(|host| machine.subject(host).ok());
    let executable = if is_program {
        Some(subject)
    } else {
        host.as_ref()
    };
    let mut dyld = DyldState::new(machine, process, subject, executable);
    dyld.launch(executable);
    for name in &process.preload {
        dyld.open(name, None);
    }
    if !is_program {
        dyld.open(&subject.path, Some(subject));
    }
    if dyld.has_folded_too_much() {
        return load(machine, &process.unfolded(), subject);
    }
    dyld.account_for_stubs();
    if dyld.is_past_limit() {
        dyld.graph.context.cut_short_at = Some(MAX_ATTEMPTS);
        return dyld.graph;
    }
    dyld.graph.halts = halts::find(&dyld);
    let links = versioned::lost_links(&dyld);
    dyld.graph.lost_entries = [std::mem::take(&mut dyld.variables.lost), links].concat();
    if process.check_symbols {
        (dyld.graph.unbound, dyld.graph.damaged) = bind::check(&dyld);
    }
    dyld.graph
}

/// R21: an image that names no library gets libSystem.
pub fn needs_of(image: &Image) -> impl Iterator<Item = Dependency> {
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
        let first = executable.unwrap_or(subject);
        let arch = process
            .arch
            .unwrap_or_else(|| system::default_arch(machine, policy, &first.binary));
        let images = &first.binary.images;
        let macho = images
            .iter()
            .find(|image| image.arch == arch)
            .unwrap_or(&images[0])
            .macho();
        let platform = macho.map_or(Platform::MACOS, |macho| macho.build().platform);
        let main = macho.filter(|_| executable.is_some());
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
            restriction: security.no_variables,
            not_simulated: None,
            cut_short_at: None,
        });
        graph.at_paths_forbidden = security.no_at_paths;
        graph.caveats = libraries.caveats;
        graph.unchecked = libraries.unchecked;
        let mut dyld = Self {
            machine,
            process,
            policy,
            platform,
            variables: Variables::new(policy, &security, process, embedded, &first.file.path),
            security,
            versioned: HashMap::default(),
            cache: libraries.cache,
            sdk: libraries.sdk,
            foldable: None,
            graph,
            states: Vec::new(),
            by_name: HashMap::default(),
            by_file: HashMap::default(),
            loaded_leaves: HashSet::default(),
            long_rpaths: RefCell::default(),
            has_failed: false,
            attempts: Cell::new(0),
        };
        dyld.versioned = versioned::overrides(&dyld);
        dyld.foldable = dyld.foldable().filter(|_| !process.unfolds_system);
        dyld
    }

    pub fn macho(&self, node: NodeId) -> Option<&MachO> {
        self.graph.nodes[node].image.as_ref()?.macho()
    }

    /// R1: inserted libraries load before the executable's, and are visited after it.
    fn launch(&mut self, executable: Option<&Subject>) {
        if let Some(executable) = executable {
            let request = Request {
                client: None,
                purpose: Purpose::Launch,
                under_insertion: false,
            };
            let slice = self.slice(Purpose::Launch, &executable.binary);
            let refusal =
                slice.map(|image| self.refusal(&executable.file, &executable.binary, image));
            let outcome = refusal.unwrap_or_else(Some).unwrap_or(Outcome::Loaded);
            let tried = vec![Attempt::new(
                executable.path.clone(),
                Rule::AsWritten,
                outcome,
            )];
            let library = self.despite_refusal(Purpose::Launch, executable);
            self.graph.context.executable = self.record(
                &request,
                Dependency::required(executable.path.clone()),
                tried,
                library,
            );
        }
        let main = self.graph.context.executable;
        let request = Request {
            client: main,
            purpose: Purpose::Insert,
            under_insertion: true,
        };
        let mut names = self.variables.list(INSERT_LIBRARIES).to_vec();
        // R14: dyld4 ignores an empty value, but not an empty entry of a list.
        if names.len() == 1 || self.policy.is_dyld2() {
            names.retain(|name| !name.is_empty());
        }
        let inserted: Vec<_> = names
            .into_iter()
            .filter_map(|name| self.link(&request, Dependency::required(name)))
            .collect();
        main.into_iter()
            .for_each(|main| self.visit(main, None, false));
        inserted
            .into_iter()
            .for_each(|library| self.visit(library, main, true));
        self.close_scope();
    }

    /// R15: `dlopen`, with the executable as the caller.
    fn open(&mut self, name: &Name, subject: Option<&Subject>) {
        let request = Request {
            client: self.graph.context.executable,
            purpose: Purpose::Open,
            under_insertion: false,
        };
        let (tried, library) = self.search(&request, name);
        if self.is_past_limit() {
            return;
        }
        let library = library.or_else(|| self.despite_refusal(Purpose::Open, subject?));
        if let Some(node) =
            self.record(&request, Dependency::required(name.clone()), tried, library)
        {
            self.visit(node, request.client, false);
        }
        self.close_scope();
    }

    /// A refused subject is examined all the same, so that one report has all its faults.
    fn despite_refusal(&self, purpose: Purpose, subject: &Subject) -> Option<Library> {
        Some(Library::File(
            subject.file.clone(),
            self.slice(purpose, &subject.binary).ok()?.clone(),
        ))
    }

    /// Records, for the images loaded since the last call, how many images their imports can see.
    fn close_scope(&mut self) {
        let count = self.states.len();
        self.states
            .iter_mut()
            .rev()
            .take_while(|state| state.visible_images == 0)
            .for_each(|state| state.visible_images = count);
    }

    /// R1, R2: resolves all of an image's dependencies, then visits each in turn. The chain is the route of the visit.
    fn visit(&mut self, root: NodeId, parent: Option<NodeId>, under_insertion: bool) {
        // R3: after a failure dyld4 still looks at the siblings that were pending.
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
            if let Some(closure) = self.closure_of(node) {
                self.graph.folded.push((node, closure.names.clone()));
                self.states[node].closure = Some(closure);
                continue;
            }
            let request = Request {
                client: Some(node),
                purpose: Purpose::Link,
                under_insertion,
            };
            let start = self.graph.edges.len();
            for dependency in needs_of(&image) {
                if !self.is_past_limit() {
                    self.link(&request, dependency);
                }
            }
            self.graph.nodes[node].edges = start..self.graph.edges.len();
            if let Some(index) = self.graph.edges[start..].iter().position(Edge::is_fatal)
                && dyld_gets_here
            {
                self.note_failure(start + index);
            }
            let children = self.graph.edges[start..]
                .iter()
                .rev()
                .filter_map(|edge| edge.resolved);
            pending.extend(children.map(|child| (child, Some(node), !self.has_failed)));
        }
    }

    /// R3: of several failures, dyld2 names the first, macOS 26 the last, and the releases between them each one.
    fn note_failure(&mut self, edge: usize) {
        if !self.has_failed || self.policy.since(26, 0) {
            self.graph.fatal_edge = Some(edge);
        } else if !self.policy.is_dyld2() {
            self.graph.fatal_edge = None;
        }
        self.has_failed = true;
    }

    fn link(&mut self, request: &Request, dependency: Dependency) -> Option<NodeId> {
        if self.is_left_out_of_cache(request, &dependency) {
            return self.record(request, dependency, Vec::new(), None);
        }
        let (mut tried, mut library) = self.search(request, &dependency.name);
        if self.is_past_limit() {
            // This search was not finished, so it has not failed.
            return None;
        }
        if tried.is_empty() && self.skips_without_candidates(&dependency) {
            tried.push(Attempt::new(
                dependency.name.clone(),
                Rule::AsWritten,
                Outcome::Skipped,
            ));
        }
        // R27: dyld2 checks the library that it has chosen, and tries no other.
        let macho = match &library {
            Some(Library::Loaded(node)) => self.macho(*node),
            Some(Library::File(_, image) | Library::Cached(_, image)) => image.macho(),
            _ => None,
        };
        let refusal = macho.and_then(|macho| self.policy.version_refusal(macho, &dependency));
        if let (Some(refusal), Some(attempt)) = (refusal, tried.last_mut()) {
            attempt.outcome = refusal;
            library = None;
        }
        self.record(request, dependency, tried, library)
    }

    /// R42: dyld4 makes its error from the paths that it tried. With none, it has one only in two cases.
    fn skips_without_candidates(&self, dependency: &Dependency) -> bool {
        // An unknown host may well have rpaths.
        let misses_rpaths = dependency.name.starts_with(b"@rpath/")
            && (self.policy.since(14, 0) || self.graph.context.executable.is_none());
        !(self.policy.is_dyld2()
            || dependency.linkage.may_be_missing()
            || misses_rpaths
            || self.security.no_at_paths)
    }

    /// R30: a cached library's weak link to something outside the cache is not searched for.
    fn is_left_out_of_cache(&self, request: &Request, dependency: &Dependency) -> bool {
        let is_cached = |client: NodeId| self.graph.nodes[client].origin == Origin::Cache;
        !self.policy.is_dyld2()
            && dependency.linkage.may_be_missing()
            && request.client.is_some_and(is_cached)
            && self.cached_name(&dependency.name).is_none()
    }

    fn record(
        &mut self,
        request: &Request,
        dependency: Dependency,
        tried: Vec<Attempt>,
        library: Option<Library>,
    ) -> Option<NodeId> {
        let reached_as = self.process.absolute(
            tried
                .last()
                .map_or(&dependency.name, |attempt| &attempt.path),
        );
        let resolved = library.map(|library| self.add(library, reached_as));
        self.graph.edges.push(Edge {
            client: request.client,
            purpose: request.purpose,
            dependency,
            tried,
            resolved,
        });
        resolved
    }

    fn add(&mut self, library: Library, reached_as: Name) -> NodeId {
        let (path, origin, image, file) = match library {
            Library::Loaded(node) => return node,
            Library::File(file, image) => {
                (file.path.clone(), Origin::Disk, Some(image), Some(file))
            }
            Library::Cached(path, image) => (path, Origin::Cache, Some(image), None),
            Library::Stubbed(path) => (path, Origin::Sdk, None, None),
            Library::Assumed(path) => (path, Origin::Assumed, None, None),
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
            closure: None,
            visited: false,
        });
        id
    }
}
