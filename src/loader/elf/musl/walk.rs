//! musl's part of the walk in `elf/walk.rs`: how a process starts, when a name matches a library
//! that is already loaded, and what is checked afterward.
//!
//! musl's loader and its C library are one file, which is called libc here. The *subject* is the
//! file that the user asked about, and the *target* is the simulated machine. A *root* is an image
//! that nothing links: the program, or a subject that it opens. A *group* is the images that the
//! launch or one `dlopen` loads. A library's *parent* is the image whose rpaths are tried first.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::installation::{self, GCOMPAT, MuslInstallation};
use super::search::MuslPaths;
use super::{message, names};
use crate::loader::elf::files::{self, ElfFile, Resident};
use crate::loader::elf::lookup::{self, VersionMatching};
use crate::loader::elf::search::SearchRecord;
use crate::loader::elf::startup::Startup;
use crate::loader::elf::walk::{Resolution, Walk, WalkRules};
use crate::loader::elf::{SymbolTable, glibc, libc};
use crate::loader::{Machine, Subject};
use crate::model::elf::{FIRST_MUSL_WITH_RELR, ImageProblemKind};
use crate::model::*;

pub type MuslWalk<'a> = Walk<'a, MuslState<'a>>;

pub struct MuslState<'a> {
    musl: &'a MuslInstallation,
    pub paths: MuslPaths,
    /// The node of libc, which is added when an image first needs it.
    libc_node: Option<NodeId>,
    /// The libraries by what musl calls their `shortname`, a file name. A library gets one when a
    /// search for a name without a slash first finds it. `DT_SONAME` is ignored.
    by_short_name: HashMap<Name, NodeId>,
    has_short_name: HashSet<NodeId>,
    /// The target is not a musl system, so the usual system libraries are assumed to exist.
    assumes_system: bool,
}

pub fn load(machine: &Machine, process: &Process, subject: &Subject) -> Graph {
    let startup = Startup::new(machine, process, subject);
    let (arch, program) = (startup.abi.arch, startup.program.as_ref());
    // A program that names glibc's loader gets to musl through gcompat, a compatibility layer.
    let (interpreter, uses_gcompat) = match startup.interpreter() {
        Some(path) if glibc::is_loader_name(&path.leaf()) => (None, true),
        path => (path, false),
    };
    let musl = MuslInstallation::find(machine, process, arch, interpreter);
    // A glibc system may have musl installed for development, but no other libraries built for it.
    // That is no fault of a file that is not meant to run there.
    let is_glibc_system = machine.target.is_this_machine() && glibc::is_installed(machine, arch);
    let may_be_for_elsewhere = process.is_audited || program.is_none();
    let state = MuslState {
        musl: &musl,
        paths: MuslPaths::new(&startup, &musl),
        libc_node: None,
        by_short_name: HashMap::default(),
        has_short_name: HashSet::default(),
        assumes_system: musl.libc.is_none() || (is_glibc_system && may_be_for_elsewhere),
    };
    let mut walk = Walk::new(&startup, Runtime::Musl, musl.release, state);
    walk.graph.context.not_simulated = libc::built_for(&subject.binary.images[0]).err();

    if let Some(program) = program {
        walk.check_and_add_root(Purpose::Launch, program);
        // musl never compares a library's file with the program's.
        walk.by_file.clear();
    }
    if let Some(interpreter) = interpreter {
        walk.check_interpreter(interpreter);
    }
    let is_static = program.is_some() && startup.interpreter().is_none();
    if !is_static {
        if uses_gcompat {
            walk.preload(std::iter::once(GCOMPAT.as_bytes()));
        }
        if let Some(list) = walk.trusted_variable("LD_PRELOAD") {
            walk.preload(list.split(|byte| *byte == b':' || byte.is_ascii_whitespace()));
        }
        walk.finish_launch();
        // These are not `LD_PRELOAD` entries, but what the program opens before the subject.
        process.preload.iter().for_each(|name| walk.dlopen(name));
    }
    if subject.binary.kind() != Kind::Executable {
        walk.check_and_add_root(Purpose::Open, subject);
        walk.load_group();
    }
    walk.graph
}

impl WalkRules for MuslWalk<'_> {
    fn resolve(&mut self, client: Option<NodeId>, purpose: Purpose, name: &Name) -> Resolution {
        // The client's rpaths are not searched for an `LD_PRELOAD` entry.
        let parent = match purpose {
            Purpose::Insert => None,
            _ => client,
        };
        if names::is_reserved(name) || *name == self.state.musl.path {
            self.resolve_to_libc(parent)
        } else if let Some(&node) = self.state.by_short_name.get(name) {
            let path = self.graph.nodes[node].path.clone();
            let attempt = Attempt::new(path, Rule::LoadedName, Outcome::AlreadyLoaded);
            (vec![attempt], Some(node))
        } else {
            self.resolve_by_search(parent, name)
        }
    }

    /// musl maps any file that has a dynamic section, even a program.
    fn rejection(&self, image: &Image) -> Option<Outcome> {
        matches!(image.kind, Kind::Other(_)).then_some(Outcome::WrongKind(image.kind))
    }

    fn register(&mut self, node: NodeId, opened: &Name) {
        self.read_rpaths(node, opened);
    }

    fn check_group(&mut self, nodes: Range<NodeId>) {
        let libc_node = self.state.libc_node;
        let except_libc = nodes.clone().filter(|&node| Some(node) != libc_node);
        // An older musl does not apply packed relocations (`DT_RELR`).
        if self.graph.context.version < FIRST_MUSL_WITH_RELR {
            for node in except_libc.clone() {
                let elf = files::elf_of(&self.graph, node);
                if elf.is_some_and(|elf| elf.flags.packed_relocations) {
                    let (kind, fatal) = (ImageProblemKind::PackedRelocations, true);
                    self.add_problem(node, kind, fatal, None);
                }
            }
        }
        if !self.was_cut_short() && self.process.check_symbols {
            self.bind(nodes);
            except_libc.for_each(|node| self.check_static_tls(node));
        }
    }
}

impl MuslWalk<'_> {
    fn check_and_add_root(&mut self, purpose: Purpose, root: &Subject) {
        let image = &root.binary.images[0];
        let rejection = self.arch_mismatch(image).or_else(|| self.rejection(image));
        self.add_root(purpose, root, rejection);
    }

    fn check_interpreter(&mut self, path: &Name) {
        let Err(outcome) = files::open(self.machine, self.process, self.abi, path) else {
            return;
        };
        let standard = installation::installed_loader(self.machine, self.abi.arch);
        if standard.is_some() || self.must_run_on_target() {
            self.reject_interpreter(path, outcome, standard);
        }
    }

    fn resolve_to_libc(&mut self, parent: Option<NodeId>) -> Resolution {
        let MuslInstallation { path, libc, .. } = self.state.musl;
        let (rule, outcome) = match libc {
            _ if self.state.libc_node.is_some() => (Rule::LoadedName, Outcome::AlreadyLoaded),
            Some(_) => (Rule::LoadedName, Outcome::Loaded),
            None => (Rule::DefaultDir, Outcome::Assumed),
        };
        if self.state.libc_node.is_none() {
            let found = libc.as_ref().map(Resident::elf_file);
            self.state.libc_node = Some(self.add_node(parent, path, found));
        }
        let tried = vec![Attempt::new(path.clone(), rule, outcome)];
        (tried, self.state.libc_node)
    }

    fn resolve_by_search(&mut self, parent: Option<NodeId>, name: &Name) -> Resolution {
        let mut search = self.search(parent, name);
        match &search.found {
            _ if self.is_past_search_limit() => return (search.tried, None),
            Some(found) if self.is_c_library(found) => return self.resolve_to_libc(parent),
            Some(_) => {}
            None if self.can_assume(name, &search) => {
                search.assume_at(Name::from("/usr/lib").join(name));
            }
            None => return (search.tried, None),
        }
        let SearchRecord { mut tried, found } = search;
        let accepted = tried.last_mut().expect("a library was found or assumed");
        let (node, short_name) = match self.node_with_file(found.as_ref()) {
            Some(node) => {
                accepted.outcome = Outcome::AlreadyLoaded;
                (node, files::opened_as(&self.graph, node).leaf())
            }
            None => (self.add_node(parent, &accepted.path, found), name.clone()),
        };
        if !name.contains(&b'/') && self.state.has_short_name.insert(node) {
            self.state.by_short_name.entry(short_name).or_insert(node);
        }
        (tried, Some(node))
    }

    /// musl never loads a second C library. It uses itself instead.
    fn is_c_library(&self, (file, image): &ElfFile) -> bool {
        let (libc, soname) = (self.state.musl.libc.as_ref(), image.install_name.as_ref());
        libc.is_some_and(|libc| libc.file.id == file.id)
            || soname.is_some_and(|soname| soname.starts_with(b"libc."))
    }

    /// Whether a library that was not found is assumed to exist on a real musl system.
    fn can_assume(&self, name: &Name, search: &SearchRecord) -> bool {
        let mut outcomes = search.tried.iter().map(|attempt| &attempt.outcome);
        self.state.assumes_system
            && self.is_assumed_present(name)
            && outcomes.all(|outcome| matches!(outcome, Outcome::Absent | Outcome::Outside(_)))
    }

    /// musl has no lazy binding, so every missing symbol stops the load.
    fn bind(&mut self, nodes: Range<NodeId>) {
        let (libc, graph) = (&self.state.musl.libc, &mut self.graph);
        // An unknown program has certainly loaded libc, even if the graph has no node for it.
        let residents = match graph.context.executable {
            Some(_) => &[],
            None => libc.as_slice(),
        };
        let (machine, matching) = (self.machine, VersionMatching::DefaultVersion);
        let unbound = lookup::unbound(machine, graph, nodes, residents, matching, |_, import| {
            !names::is_large_file_alias(&import.name)
        });
        let general_uncertainty = lookup::general_uncertainty(graph);
        for (client, import) in unbound {
            // No program on musl defines a symbol that was meant to come from glibc.
            let is_from_glibc =
                libc.is_some() && import.file.as_ref().is_some_and(glibc::is_part_of_glibc);
            let opened = files::opened_as(graph, client);
            graph.unbound.push(Unbound {
                client,
                expected: None,
                lazy: false,
                uncertainty: match general_uncertainty {
                    Some(Uncertainty::UnknownHost) if is_from_glibc => None,
                    other => other,
                },
                loader_message: message::symbol_not_found(opened, &import.name),
                symbol: import.name,
            });
        }
    }

    /// musl reserves no static TLS for the libraries that `dlopen` loads.
    fn check_static_tls(&mut self, id: NodeId) {
        let node = &self.graph.nodes[id];
        let total = files::elf_of(&self.graph, id).map_or(0, |elf| elf.tls_size);
        let is_dlopened = node.loaded_by >= self.graph.elf_load_info.launch_edges;
        if total > 0
            && is_dlopened
            && let Some(Ok(table)) = SymbolTable::of(self.machine, node)
            && table.has_static_tls
        {
            let kind = ImageProblemKind::StaticTls {
                total,
                reserve: 0,
                largest: id,
            };
            let fatal = self.graph.context.executable.is_some();
            self.add_problem(id, kind, fatal, None);
        }
    }
}
