//! The walk over an ELF process's dependencies, which builds its [`Graph`]: a node for each loaded
//! image, and an edge for each search. The *subject* is the file that the user asked about.
//!
//! A process loads its libraries in groups: one at launch, and one for each `dlopen`. A group
//! starts from its *roots*: the program and the `LD_PRELOAD` libraries, or the file that is opened.
//! The `DT_NEEDED` entries are resolved breadth first, and then the new images are checked and
//! bound. Every `dlopen` is assumed to use `RTLD_NOW | RTLD_GLOBAL`.
//!
//! [`Walk`] has the steps that glibc and musl share, and each of them adds its [`WalkRules`].

use std::ops::Range;

use foldhash::HashMap;

use super::files::{self, Abi, ElfFile};
use super::libc;
use super::startup::Startup;
use crate::loader::{Machine, Subject};
use crate::model::elf::{ImageProblem, ImageProblemKind};
use crate::model::*;

/// Roughly how many paths one load may try. See [`Attempt::weight`].
const MAX_SEARCH_COST: usize = 4_000_000;

/// The program, if it is known, is always the first node.
pub const PROGRAM: NodeId = 0;

/// The paths that were tried for a name, and the node of the library that was found.
pub type Resolution = (Vec<Attempt>, Option<NodeId>);

/// A load in progress.
pub struct Walk<'a, State> {
    pub machine: &'a Machine,
    pub process: &'a Process,
    pub abi: Abi,
    pub graph: Graph,
    /// The loaded files. A file is loaded only once, whatever path leads to it.
    pub by_file: HashMap<FileId, NodeId>,
    /// The weight of the paths tried so far, which `MAX_SEARCH_COST` limits.
    pub search_cost: usize,
    /// What only glibc, or only musl, keeps track of.
    pub state: State,
    /// The first node whose dependencies have not been loaded yet.
    next_node: NodeId,
}

/// The steps of a [`Walk`] in which glibc and musl differ.
pub trait WalkRules {
    /// Finds the library that `client` calls `name`, and adds a node for it if it is new.
    fn resolve(&mut self, client: Option<NodeId>, purpose: Purpose, name: &Name) -> Resolution;

    /// Why an image of the right architecture cannot be loaded as a library.
    fn rejection(&self, image: &Image) -> Option<Outcome>;

    /// Records the names and rpaths of a new node, whose file was opened by the path `opened`.
    fn register(&mut self, node: NodeId, opened: &Name);

    /// Checks and binds a group of images, once their dependencies are loaded.
    fn check_group(&mut self, nodes: Range<NodeId>);
}

impl<'a, State> Walk<'a, State>
where
    Self: WalkRules,
{
    pub fn new(startup: &'a Startup, runtime: Runtime, version: Version, state: State) -> Self {
        let graph = Graph::new(Context {
            runtime,
            format: Format::Elf,
            arch: startup.abi.arch,
            version,
            platform: None,
            subject: startup.subject.file.path.clone(),
            executable: startup.program.is_some().then_some(PROGRAM),
            restriction: startup.restriction,
            not_simulated: None,
            search_limit_reached: None,
        });
        Self {
            machine: startup.machine,
            process: &startup.process,
            abi: startup.abi,
            graph,
            by_file: HashMap::default(),
            search_cost: 0,
            state,
            next_node: 0,
        }
    }

    /// An environment variable, unless the process ignores it because of secure-execution mode.
    pub fn trusted_variable(&self, name: &str) -> Option<&'a Name> {
        match self.graph.context.restriction {
            Some(_) => None,
            None => self.process.variable(name),
        }
    }

    /// Whether loading has stopped early: the file is for a system that is not simulated, or the
    /// search has reached its limit.
    pub fn was_cut_short(&self) -> bool {
        !self.graph.is_complete()
    }

    pub fn is_past_search_limit(&self) -> bool {
        self.search_cost > MAX_SEARCH_COST
    }

    /// The node that has already loaded the file that a search has `found`.
    pub fn node_with_file(&self, found: Option<&ElfFile>) -> Option<NodeId> {
        let (file, _) = found?;
        self.by_file.get(&file.id).copied()
    }

    /// The outcome for a root that is not built for the process's architecture.
    pub fn arch_mismatch(&self, image: &Image) -> Option<Outcome> {
        (image.arch != self.abi.arch).then(|| files::wrong_arch(image.arch))
    }

    /// Adds the program, or the subject that it opens. The dependencies of a rejected root are
    /// still loaded where that makes sense, so that one report has all its problems.
    pub fn add_root(&mut self, purpose: Purpose, root: &Subject, rejection: Option<Outcome>) {
        let image = &root.binary.images[0];
        let (client, opened) = match purpose {
            // The executable's $ORIGIN comes from /proc/self/exe, and so is free of links.
            Purpose::Launch => (None, &root.file.path),
            _ => (self.graph.context.executable, &root.path),
        };
        let (node, outcome) = if let Some(&node) = self.by_file.get(&root.file.id) {
            (node, Outcome::AlreadyLoaded)
        } else {
            let node = self.add_node(client, opened, Some((root.file.clone(), image.clone())));
            (node, rejection.unwrap_or(Outcome::Loaded))
        };
        let is_unusable = image.arch != self.abi.arch || matches!(image.kind, Kind::Other(_));
        if is_unusable && !outcome.is_accepted() {
            self.skip_dependencies();
        }
        self.graph.edges.push(Edge {
            client,
            purpose,
            dependency: Dependency::required(root.path.clone()),
            tried: vec![Attempt::new(root.path.clone(), Rule::AsWritten, outcome)],
            resolved: Some(node),
        });
    }

    /// Leaves the dependencies of the nodes added so far unloaded.
    pub fn skip_dependencies(&mut self) {
        self.next_node = self.graph.nodes.len();
    }

    /// Loads the entries of a list such as `LD_PRELOAD`. The process starts even if one is missing.
    pub fn preload<'n>(&mut self, names: impl Iterator<Item = &'n [u8]>) {
        for name in names.filter(|name| !name.is_empty()) {
            let mut dependency = Dependency::required(Name::new(name));
            dependency.linkage.weak = true;
            self.add_edge(self.graph.context.executable, Purpose::Insert, dependency);
        }
    }

    /// Loads the group of the launch. Every later edge belongs to a `dlopen`.
    pub fn finish_launch(&mut self) {
        // Until the count is known, every edge that is checked is part of the launch.
        self.graph.elf_load_info.launch_edges = usize::MAX;
        self.load_group();
        self.graph.elf_load_info.launch_edges = self.graph.edges.len();
    }

    pub fn dlopen(&mut self, name: &Name) {
        let dependency = Dependency::required(name.clone());
        self.add_edge(self.graph.context.executable, Purpose::Open, dependency);
        self.load_group();
    }

    /// Loads the dependencies of the newest nodes, breadth first, and then checks all new nodes.
    pub fn load_group(&mut self) {
        let first = self.next_node;
        while self.next_node < self.graph.nodes.len() && !self.was_cut_short() {
            let (node, first_edge) = (self.next_node, self.graph.edges.len());
            let image = self.graph.nodes[node].image.clone();
            for dependency in image.iter().flat_map(|image| &image.dependencies) {
                self.add_edge(Some(node), Purpose::Link, dependency.clone());
            }
            self.graph.nodes[node].edges = first_edge..self.graph.edges.len();
            self.next_node += 1;
        }
        if first < self.next_node {
            self.check_group(first..self.next_node);
        }
    }

    fn add_edge(&mut self, client: Option<NodeId>, purpose: Purpose, dependency: Dependency) {
        if self.was_cut_short() {
            return;
        }
        let (tried, resolved) = self.resolve(client, purpose, &dependency.name);
        if self.is_past_search_limit() {
            // The search was not finished, so it must not be recorded as a failure.
            self.graph.context.search_limit_reached = Some(MAX_SEARCH_COST);
            return;
        }
        self.graph.edges.push(Edge {
            client,
            purpose,
            dependency,
            tried,
            resolved,
        });
    }

    /// Adds the node that the next edge leads to. If no file was `found`, the node is a system
    /// library that is assumed to be at the path `opened`.
    pub fn add_node(
        &mut self,
        parent: Option<NodeId>,
        opened: &Name,
        found: Option<ElfFile>,
    ) -> NodeId {
        let id = self.graph.nodes.len();
        let (file, image) = found.unzip();
        let (path, origin) = match &file {
            Some(file) => {
                self.by_file.insert(file.id, id);
                (file.path.clone(), Origin::Disk)
            }
            None => (opened.clone(), Origin::Assumed),
        };
        self.graph.nodes.push(Node {
            path,
            origin,
            image,
            file,
            loaded_by: self.graph.edges.len(),
            parent,
            dir: self.process.absolute(opened).parent(),
            edges: 0..0,
        });
        self.register(id, opened);
        id
    }

    /// Whether a missing interpreter is an error even if the target lacks the program's C library.
    pub fn must_run_on_target(&self) -> bool {
        let (machine, arch) = (self.machine, self.abi.arch);
        let has_libc = |arch| libc::has_any_libc(machine, arch);
        if machine.target.is_this_machine() {
            // Files for other machines are often inspected here. Only a native one has to run.
            let is_nixos = machine.target.entry(&"/etc/NIXOS".into()).is_ok();
            let is_meant_to_run = !self.process.is_audited && files::is_native(arch);
            return is_meant_to_run && (is_nixos || has_libc(arch));
        }
        // A root directory that contains the program is its whole system, like a container image.
        let archs = [Arch::X86_64, Arch::Arm64, Arch::I386];
        let subject = &self.graph.context.subject;
        !machine.target.is_outside_root(subject) || archs.into_iter().any(has_libc)
    }

    /// Records that the kernel cannot use the program's interpreter at `path`. `standard` is the
    /// target's own loader.
    pub fn reject_interpreter(&mut self, path: &Name, outcome: Outcome, standard: Option<Name>) {
        // An interpreter is rejected as an executable only if it is NixOS's placeholder.
        let is_stub = outcome == Outcome::WrongKind(Kind::Executable);
        let only_libc = libc::only_installed_libc(self.machine, self.abi.arch);
        let kind = ImageProblemKind::Interpreter {
            attempt: Attempt::new(path.clone(), Rule::AsWritten, outcome),
            standard,
            is_stub,
            other_libc: only_libc.filter(|only| *only != self.graph.context.runtime),
        };
        let fatal = true;
        self.add_problem(PROGRAM, kind, fatal, None);
    }

    pub fn add_problem(
        &mut self,
        image: NodeId,
        kind: ImageProblemKind,
        fatal: bool,
        loader_message: Option<String>,
    ) {
        self.graph.image_problems.push(ImageProblem {
            image,
            kind,
            fatal,
            loader_message,
        });
    }
}
