//! [`DyldState`]: everything that one simulated Mach-O load knows, and how it is set up. `walk.rs`
//! drives the load, and the other files of this directory add methods for its steps.
//!
//! The result is a [`Graph`], in which a node is a loaded image and an edge is the search for one
//! dependency. An image's *chain* is the route of images by which dyld got to it, and from which it
//! inherits rpaths. Rn is a rule in `docs/dyld-rules.md`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Sdk;
use super::environment::DyldVariables;
use super::folding::{FoldedLibrary, FoldingMemos};
use super::long_rpaths::LongRpaths;
use super::policy::{Policy, Security};
use super::probe::FoundLibrary;
use super::system::{self, DyldCache};
use super::versioned::{self, Overrides};
use crate::loader::{Machine, Subject};
use crate::model::macho::{MachO, Platform};
use crate::model::*;

pub struct DyldState<'a> {
    pub machine: &'a Machine,
    pub process: &'a Process,
    pub policy: Policy,
    pub platform: Platform,
    pub security: Security,
    pub variables: DyldVariables,
    /// The libraries that `DYLD_VERSIONED_*_PATH` overrides.
    pub versioned: Overrides,
    pub cache: Option<Arc<DyldCache>>,
    pub sdk: Option<&'a Sdk>,
    /// For skipping the links between cached libraries. `None` if that is not safe in this process.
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
    pub has_failed: bool,
    /// Roughly the number of paths tried so far. `search.rs` limits it.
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
    pub visited: bool,
}

/// Which image is loading a library, and why.
pub struct LoadOptions {
    /// `None` for the executable itself, and for a `dlopen` by an unknown executable.
    pub client: Option<NodeId>,
    pub purpose: Purpose,
    /// The chain leads to the executable through a library in `DYLD_INSERT_LIBRARIES`.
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

impl<'a> DyldState<'a> {
    /// `subject` is the file that the user asked about. `executable` is the subject itself, or the
    /// program that opens it, if that is known.
    pub fn new(
        machine: &'a Machine,
        process: &'a Process,
        subject: &Subject,
        executable: Option<&Subject>,
    ) -> Self {
        let policy = system::choose_policy(machine, process);
        // The first file in the process determines its architecture and its platform.
        let Subject { file, binary, .. } = executable.unwrap_or(subject);
        let default_arch = || system::default_arch(machine, policy, binary);
        let arch = process.arch.unwrap_or_else(default_arch);
        let slice = binary.images.iter().find(|image| image.arch == arch);
        let macho = slice.unwrap_or(&binary.images[0]).macho();
        let platform = macho.map_or(Platform::MACOS, |macho| macho.build().platform);
        let (security, embedded_env) = match executable.and(macho) {
            Some(main) => (Security::new(file, main), &main.environment[..]),
            None => Default::default(),
        };
        let libraries = system::choose_library_source(machine, policy, arch, platform);
        let mut graph = Graph::new(Context {
            runtime: Runtime::MacOs,
            format: Format::MachO,
            arch,
            version: policy.macos(),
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
            variables: DyldVariables::new(policy, &security, process, embedded_env, &file.path),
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
        if !process.records_system_edges {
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

    /// Records that dyld got to `node` by way of `parent`, the next image in its chain.
    pub fn mark_visited(&mut self, node: NodeId, parent: Option<NodeId>) {
        self.states[node].visited = true;
        self.graph.nodes[node].parent = parent;
        let without_rpaths = parent.filter(|&id| self.graph.nodes[id].rpaths().is_empty());
        self.states[node].next_with_rpaths =
            without_rpaths.map_or(parent, |id| self.states[id].next_with_rpaths);
    }

    /// Records a finished search. Returns the node of the library that it found.
    pub fn add_edge(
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
        let install_name = image.as_ref().and_then(|image| image.install_name.as_ref());
        for name in std::iter::once(&path).chain(install_name) {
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
