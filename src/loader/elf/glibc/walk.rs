//! glibc's part of the walk in `elf/walk.rs`: how a process starts, and when a name matches a
//! library that is already loaded.
//!
//! The *subject* is the file that the user asked about. If it is a library, the program that opens
//! it is its *host*, which may be unknown. A *client* is an image that needs a library.

use std::ops::Range;

use bstr::ByteSlice;
use foldhash::HashMap;

use super::installation::{self, GlibcInstallation};
use super::paths::GlibcPaths;
use super::{alignment, bind, dlopen_limits, message, policy, search, versions};
use crate::loader::elf::files::{self, Resident};
use crate::loader::elf::libc;
use crate::loader::elf::search::SearchRecord;
use crate::loader::elf::startup::Startup;
use crate::loader::elf::walk::{Resolution, Walk, WalkRules};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::vfs::Case;

const MAX_PRELOAD_FILE_SIZE: u64 = 1 << 20;

pub type GlibcWalk<'a> = Walk<'a, GlibcState<'a>>;

pub struct GlibcState<'a> {
    pub glibc: &'a GlibcInstallation,
    pub paths: GlibcPaths,
    /// The paths by which images were opened, and the names by which they were requested. The file
    /// name of a required symbol version is compared only with these.
    pub by_requested_name: HashMap<Name, NodeId>,
    /// The same, plus each `DT_SONAME`. A dependency is compared with these.
    by_any_name: HashMap<Name, NodeId>,
    /// The libraries that are loaded before any image requests them: the interpreter, and the libc
    /// of an unknown host program.
    pub residents: Vec<Resident>,
    /// The libraries loaded by `dlopen` that use static TLS, and the bytes that each uses.
    pub static_tls: Vec<(NodeId, u64)>,
    /// `Open` once a known program has started, since `dlopen` loads every further library.
    phase: Purpose,
}

pub fn load(machine: &Machine, process: &Process, subject: &Subject) -> Graph {
    let startup = Startup::new(machine, process, subject);
    let (arch, interpreter) = (startup.abi.arch, startup.interpreter());
    let loader = interpreter
        .and_then(|path| installation::loader_at(machine, &process.absolute(path), arch));
    let glibc = GlibcInstallation::find(machine, process, arch, loader);
    let state = GlibcState {
        glibc: &glibc,
        paths: GlibcPaths::new(&glibc),
        by_requested_name: HashMap::default(),
        by_any_name: HashMap::default(),
        residents: glibc.loader.iter().cloned().collect(),
        static_tls: Vec::new(),
        phase: Purpose::Launch,
    };
    let mut walk = Walk::new(&startup, Runtime::Glibc, glibc.release, state);
    walk.graph.elf_load_info.lib = glibc.lib_token();
    walk.graph.elf_load_info.platform = glibc.platform.clone();

    let is_program = subject.binary.kind() == Kind::Executable;
    let is_static = is_program && interpreter.is_none();
    if !is_static {
        let mut files = std::iter::once(subject).chain(&startup.program);
        walk.graph.context.not_simulated =
            files.find_map(|file| libc::built_for(&file.binary.images[0]).err());
    }
    match &startup.program {
        Some(program) => walk.launch(program, interpreter),
        None => walk.launch_unknown_host(),
    }
    if !is_static {
        process.preload.iter().for_each(|name| walk.dlopen(name));
    }
    if !is_program {
        walk.open_subject(subject);
    }
    message::record_failures(machine, process, &mut walk.graph);
    walk.graph
}

impl GlibcWalk<'_> {
    fn launch(&mut self, program: &Subject, interpreter: Option<&Name>) {
        let mismatch = self.arch_mismatch(&program.binary.images[0]);
        let can_start = mismatch.is_none() && !self.was_cut_short();
        self.add_root(Purpose::Launch, program, mismatch);
        if can_start && let Some(interpreter) = interpreter {
            self.check_interpreter(interpreter);
            self.read_library_path();
            self.load_preloads();
        } else {
            self.skip_dependencies();
        }
        self.finish_launch();
        self.state.phase = Purpose::Open;
    }

    fn check_interpreter(&mut self, path: &Name) {
        let outcome = match files::open(self.machine, self.process, self.abi, path) {
            Ok((file, _)) if installation::is_nixos_stub(&file) => {
                Outcome::WrongKind(Kind::Executable)
            }
            Err(outcome) if self.state.glibc.is_installed || self.must_run_on_target() => outcome,
            _ => return,
        };
        let standard = installation::installed_loader(self.machine, self.abi.arch);
        self.reject_interpreter(path, outcome, standard);
    }

    /// Starts the process of a library whose host program is unknown. Any host has already loaded
    /// libc, without using the subject's rpaths.
    fn launch_unknown_host(&mut self) {
        self.read_library_path();
        if self.was_cut_short() {
            return;
        }
        let mut search = self.search(None, &policy::LIBC.into());
        if let Some(Attempt { path, .. }) = search.tried.pop()
            && let Some((file, image)) = search.found
        {
            self.state.residents.push(Resident { path, file, image });
        }
        self.load_preloads();
        self.load_group();
    }

    /// Loads the libraries in `LD_PRELOAD`, and then the ones in `/etc/ld.so.preload`.
    fn load_preloads(&mut self) {
        let target = &self.machine.target;
        let file = target.file(&"/etc/ld.so.preload".into(), Case::Exact);
        let text = file.and_then(|file| target.read_small(&file.path, MAX_PRELOAD_FILE_SIZE));
        let text = text.unwrap_or_default();
        let lines = text.split_str("\n");
        let lines = lines.filter_map(|line| line.split_str("#").next());
        let variable = self.trusted_variable("LD_PRELOAD").map(|list| &**list);
        for list in variable.into_iter().chain(lines) {
            self.preload(list.split(|byte| b": \t".contains(byte)));
        }
    }

    fn open_subject(&mut self, subject: &Subject) {
        let image = &subject.binary.images[0];
        let rejection = if self.was_cut_short() {
            None
        } else {
            self.arch_mismatch(image).or_else(|| self.rejection(image))
        };
        self.add_root(Purpose::Open, subject, rejection);
        self.load_group();
    }

    /// The resident library that has `name` as its path or soname.
    pub fn resident(&self, name: &Name) -> Option<&Resident> {
        self.state.residents.iter().find(|resident| {
            resident.path == *name || resident.image.install_name.as_ref() == Some(name)
        })
    }

    /// Looks for `name` among the loaded libraries and then on disk, without loading anything.
    pub fn find_library(&mut self, client: Option<NodeId>, name: &Name) -> SearchRecord {
        let (path, outcome, found) = if let Some(&node) = self.state.by_any_name.get(name) {
            (&self.graph.nodes[node].path, Outcome::AlreadyLoaded, None)
        } else if let Some(resident) = self.resident(name) {
            (&resident.path, Outcome::Loaded, Some(resident.elf_file()))
        } else {
            return self.search(client, name);
        };
        let tried = vec![Attempt::new(path.clone(), Rule::LoadedName, outcome)];
        SearchRecord { tried, found }
    }

    fn add_name(&mut self, name: Name, node: NodeId) {
        self.state.by_any_name.entry(name.clone()).or_insert(node);
        self.state.by_requested_name.entry(name).or_insert(node);
    }
}

impl WalkRules for GlibcWalk<'_> {
    fn resolve(&mut self, client: Option<NodeId>, _: Purpose, name: &Name) -> Resolution {
        let (name, skipped) = self.expand_tokens(client, name);
        if let Some(outcome) = skipped {
            return (vec![Attempt::new(name, Rule::AsWritten, outcome)], None);
        }
        let SearchRecord { mut tried, found } = self.find_library(client, &name);
        let winner = match tried.last_mut() {
            Some(last) if last.outcome.is_accepted() && !self.is_past_search_limit() => last,
            _ => return (tried, None),
        };
        let same_file = self.node_with_file(found.as_ref());
        let node = match self.state.by_any_name.get(&name).copied().or(same_file) {
            Some(node) => {
                winner.outcome = Outcome::AlreadyLoaded;
                node
            }
            None => self.add_node(client, &winner.path, found),
        };
        self.add_name(name, node);
        (tried, Some(node))
    }

    fn rejection(&self, image: &Image) -> Option<Outcome> {
        search::rejection(image, self.state.glibc.release, self.state.phase)
    }

    fn register(&mut self, node: NodeId, opened: &Name) {
        self.add_name(opened.clone(), node);
        if let Some(image) = &self.graph.nodes[node].image
            && let Some(soname) = &image.install_name
        {
            self.state.by_any_name.entry(soname.clone()).or_insert(node);
        }
        self.read_rpaths(node);
    }

    fn check_group(&mut self, nodes: Range<NodeId>) {
        if self.was_cut_short() {
            return;
        }
        let mut decided = versions::DecidedVersions::default();
        for node in nodes.clone() {
            alignment::check(self, node);
            versions::check(self, node, &mut decided);
        }
        dlopen_limits::check(self, nodes.clone());
        if self.process.check_symbols {
            bind::bind(self, nodes, &decided);
        }
    }
}
