//! The load itself: the program's start, then each `dlopen`, each breadth first and bound at once.

use std::ops::Range;

use foldhash::HashMap;

use super::installation::{self, GCOMPAT, Installation};
use super::search::{self, Found, Search};
use super::{message, names};
use crate::format::elf::Import;
use crate::loader::elf::files::{self, Abi};
use crate::loader::elf::lookup::{self, Matching};
use crate::loader::elf::{MAX_ATTEMPTS, SymbolTable, glibc, libc};
use crate::loader::{Machine, Subject};
use crate::model::elf::{FIRST_MUSL_WITH_RELR, Objection, ObjectionKind};
use crate::model::*;

struct Walk<'a> {
    graph: Graph,
    search: Search<'a>,
    musl: &'a Installation,
    /// It joins the graph when something first names it.
    libc: Option<NodeId>,
    /// Only a library that a search has found answers to a name. Its `DT_SONAME` counts for nothing.
    by_name: HashMap<Name, NodeId>,
    by_file: HashMap<FileId, (NodeId, bool)>,
    /// The usual libraries count as present, since the target is no musl system that could be asked.
    assumes_system: bool,
    /// The nodes before this one have had their dependencies loaded.
    settled: usize,
}

pub fn load(machine: &Machine, process: &Process, subject: &Subject) -> Graph {
    let program = libc::program_of(machine, process, subject);
    let main = &program.as_ref().unwrap_or(subject).binary.images[0];
    let abi = Abi {
        arch: process.arch.map_or(main.arch, Arch::family),
        big_endian: main.elf().is_some_and(|elf| elf.big_endian),
    };
    let interpreter = program
        .as_ref()
        .and(main.elf())
        .and_then(|elf| elf.interpreter.as_ref());
    let is_imitated = interpreter.is_some_and(|path| glibc::is_loader_name(&path.leaf()));
    let musl = Installation::find(
        machine,
        process,
        abi.arch,
        interpreter.filter(|_| !is_imitated),
    );
    let restriction = program
        .as_ref()
        .and_then(|program| files::privilege(machine, process, &program.file));
    let graph = Graph::new(Context {
        runtime: Runtime::Musl,
        format: Format::Elf,
        arch: abi.arch,
        version: musl.release,
        platform: None,
        subject: subject.file.path.clone(),
        executable: program.as_ref().map(|_| 0),
        restriction,
        not_simulated: libc::built_for(&subject.binary.images[0]).err(),
        cut_short_at: None,
    });
    // A glibc system may have musl for building with, and none of a musl system's libraries.
    let is_guest = machine.target.is_this_machine() && glibc::is_installed(machine, abi.arch);
    let process = &*files::with_rights_of(machine, process, program.as_ref());
    let mut walk = Walk {
        graph,
        search: Search::new(machine, process, &musl, abi, restriction.is_some()),
        musl: &musl,
        libc: None,
        by_name: HashMap::default(),
        by_file: HashMap::default(),
        assumes_system: musl.libc.is_none()
            || is_guest && (process.is_audited || program.is_none()),
        settled: 0,
    };
    if let Some(program) = &program {
        walk.add_root(Purpose::Launch, program);
    }
    if program.is_none() || interpreter.is_some() {
        interpreter
            .filter(|_| !is_imitated)
            .into_iter()
            .for_each(|path| walk.check_interpreter(path));
        walk.graph.elf_setting.launch_edges = usize::MAX;
        walk.insert_preloads(is_imitated);
        walk.settle();
        walk.graph.elf_setting.launch_edges = walk.graph.edges.len();
        for name in &process.preload {
            walk.resolve(
                walk.graph.context.executable,
                Purpose::Open,
                Dependency::required(name.clone()),
            );
            walk.settle();
        }
    }
    if subject.binary.kind() != Kind::Executable {
        walk.add_root(Purpose::Open, subject);
        walk.settle();
    }
    walk.graph
}

impl Walk<'_> {
    fn check_interpreter(&mut self, path: &Name) {
        let Search {
            machine,
            process,
            abi,
            ..
        } = self.search;
        let Err(outcome) = files::open(machine, process, abi, path) else {
            return;
        };
        let standard = installation::own_loader(machine, abi.arch);
        if standard.is_some()
            || glibc::is_meant_to_start_on(machine, process, abi.arch, &self.graph.context.subject)
        {
            let kind = ObjectionKind::Interpreter {
                attempt: Attempt::new(path.clone(), Rule::AsWritten, outcome),
                other_libc: libc::only_one_of(machine, abi.arch)
                    .filter(|only| *only != Runtime::Musl),
                standard,
                is_stub: false,
            };
            self.graph.objections.push(Objection {
                image: 0,
                kind,
                fatal: true,
                loader_message: None,
            });
        }
    }

    /// One that cannot be loaded is left out without a word. No run path is searched for it.
    fn insert_preloads(&mut self, is_imitated: bool) {
        let list = self
            .search
            .process
            .variable("LD_PRELOAD")
            .filter(|_| self.graph.context.restriction.is_none());
        let names = list
            .into_iter()
            .flat_map(|list| list.split(|byte| *byte == b':' || byte.is_ascii_whitespace()));
        for name in is_imitated
            .then_some(GCOMPAT.as_bytes())
            .into_iter()
            .chain(names)
            .filter(|name| !name.is_empty())
        {
            let dependency = Dependency {
                linkage: Linkage {
                    weak: true,
                    ..Linkage::default()
                },
                ..Dependency::required(Name::new(name))
            };
            self.resolve(self.graph.context.executable, Purpose::Insert, dependency);
        }
    }

    fn add_root(&mut self, purpose: Purpose, root: &Subject) {
        let image = &root.binary.images[0];
        let client = self
            .graph
            .context
            .executable
            .filter(|_| purpose != Purpose::Launch);
        let fits = image.arch == self.search.abi.arch;
        let (node, outcome) = match self.by_file.get(&root.file.id) {
            Some(&(node, _)) => (node, Outcome::AlreadyLoaded),
            None => {
                // The executable's $ORIGIN comes from /proc/self/exe, and so is free of links.
                let opened = if purpose == Purpose::Launch {
                    &root.file.path
                } else {
                    &root.path
                };
                let outcome = if fits {
                    search::refusal(image)
                } else {
                    Some(files::wrong_arch(image.arch))
                };
                (
                    self.add_node(client, opened, Some((root.file.clone(), image.clone()))),
                    outcome.unwrap_or(Outcome::Loaded),
                )
            }
        };
        if !outcome.is_accepted() {
            self.settled = self.graph.nodes.len();
        }
        let attempt = Attempt::new(root.path.clone(), Rule::AsWritten, outcome);
        let dependency = Dependency::required(root.path.clone());
        self.graph.edges.push(Edge {
            client,
            purpose,
            dependency,
            tried: vec![attempt],
            resolved: Some(node),
        });
    }

    /// Loads what the newest nodes need, and binds them.
    fn settle(&mut self) {
        let first = self.settled;
        while self.settled < self.graph.nodes.len() && self.graph.is_complete() {
            let (node, first_edge) = (self.settled, self.graph.edges.len());
            let image = self.graph.nodes[node].image.clone();
            for dependency in image.iter().flat_map(|image| &image.dependencies) {
                self.resolve(Some(node), Purpose::Link, dependency.clone());
            }
            self.graph.nodes[node].edges = first_edge..self.graph.edges.len();
            self.settled += 1;
        }
        self.check_packed_relocations(first..self.settled);
        if self.graph.is_complete() && self.search.process.check_symbols {
            self.bind(first..self.settled);
            self.check_static_tls(first..self.settled);
        }
    }

    fn resolve(&mut self, client: Option<NodeId>, purpose: Purpose, dependency: Dependency) {
        if !self.graph.is_complete() {
            return;
        }
        let (name, parent) = (
            &dependency.name,
            client.filter(|_| purpose != Purpose::Insert),
        );
        let (tried, resolved) = if names::is_reserved(name) || *name == self.musl.path {
            self.take_libc(parent)
        } else if let Some(&node) = self.by_name.get(name) {
            let attempt = Attempt::new(
                self.graph.nodes[node].path.clone(),
                Rule::LoadedName,
                Outcome::AlreadyLoaded,
            );
            (vec![attempt], Some(node))
        } else {
            self.look_for(parent, name)
        };
        if self.search.is_past_limit() {
            // This search was not finished, so it has not failed.
            self.graph.context.cut_short_at = Some(MAX_ATTEMPTS);
        } else {
            self.graph.edges.push(Edge {
                client,
                purpose,
                dependency,
                tried,
                resolved,
            });
        }
    }

    fn take_libc(&mut self, parent: Option<NodeId>) -> (Vec<Attempt>, Option<NodeId>) {
        let Installation { path, libc, .. } = self.musl;
        let (rule, outcome) = match (self.libc, libc) {
            (Some(_), _) => (Rule::LoadedName, Outcome::AlreadyLoaded),
            (None, Some(_)) => (Rule::LoadedName, Outcome::Loaded),
            (None, None) => (Rule::DefaultDir, Outcome::Assumed),
        };
        self.libc = self
            .libc
            .or_else(|| Some(self.add_node(parent, path, libc.clone())));
        (vec![Attempt::new(path.clone(), rule, outcome)], self.libc)
    }

    fn look_for(&mut self, parent: Option<NodeId>, name: &Name) -> (Vec<Attempt>, Option<NodeId>) {
        let (mut tried, found) = self.search.find(parent, name);
        let is_usual = self
            .search
            .process
            .usual_libraries
            .iter()
            .any(|usual| name == usual);
        let met_nothing = tried
            .iter()
            .all(|attempt| matches!(attempt.outcome, Outcome::Absent | Outcome::Outside(_)));
        if found.is_none() && !(self.assumes_system && is_usual && met_nothing)
            || self.search.is_past_limit()
        {
            return (tried, None);
        }
        // The loader takes any second C library for itself.
        let is_libc = |(file, image): &Found| {
            self.musl
                .libc
                .as_ref()
                .is_some_and(|(own, _)| own.id == file.id)
                || image
                    .install_name
                    .as_ref()
                    .is_some_and(|soname| soname.starts_with(b"libc."))
        };
        if found.as_ref().is_some_and(is_libc) {
            return self.take_libc(parent);
        } else if found.is_none() {
            tried.retain(|attempt| attempt.rule != Rule::DefaultDir);
            tried.push(Attempt::new(
                Name::from("/usr/lib").join(name),
                Rule::DefaultDir,
                Outcome::Assumed,
            ));
        }
        let (winner, id) = (
            tried.last_mut().expect("something was found"),
            found.as_ref().map(|(file, _)| file.id),
        );
        let (node, own_name) = match id.and_then(|id| self.by_file.get(&id)) {
            Some(&(node, is_named)) => {
                winner.outcome = Outcome::AlreadyLoaded;
                (
                    node,
                    (!is_named).then(|| files::opened_as(&self.graph, node).leaf()),
                )
            }
            None => (
                self.add_node(parent, &winner.path, found),
                Some(name.clone()),
            ),
        };
        if let Some(own_name) = own_name.filter(|_| !name.contains(&b'/')) {
            self.by_name.entry(own_name).or_insert(node);
            self.by_file.extend(id.map(|id| (id, (node, true))));
        }
        (tried, Some(node))
    }

    /// For the edge that is added next. With nothing `found`, the library is an assumed one.
    fn add_node(&mut self, parent: Option<NodeId>, opened: &Name, found: Option<Found>) -> NodeId {
        let id = self.graph.nodes.len();
        // The loader never compares a file with the program itself.
        let file = found
            .as_ref()
            .filter(|_| self.graph.context.executable != Some(id));
        self.by_file
            .extend(file.map(|(file, _)| (file.id, (id, false))));
        let node = files::node(
            self.search.process,
            opened,
            found,
            parent,
            self.graph.edges.len(),
        );
        self.graph.nodes.push(node);
        self.search.add_node(&self.graph, opened);
        id
    }

    /// Nothing is bound lazily, so every missing symbol stops the load.
    fn bind(&mut self, nodes: Range<NodeId>) {
        let (machine, graph) = (self.search.machine, &mut self.graph);
        // Any host has loaded libc.
        let resident = self
            .musl
            .libc
            .iter()
            .filter(|_| graph.context.executable.is_none());
        let resident = resident
            .filter_map(|(file, image)| SymbolTable::read(machine, file, image).ok())
            .collect::<Vec<_>>();
        let is_wanted = |_, import: &Import| !names::is_large_file_alias(&import.name);
        let unbound = lookup::unbound(
            machine,
            graph,
            nodes,
            resident.into_iter(),
            Matching::DefaultVersion,
            is_wanted,
        );
        let general = lookup::general_doubt(graph);
        for (client, import) in unbound {
            // No host has what was to come from glibc.
            let is_glibcs = self.musl.libc.is_some()
                && import.file.as_ref().is_some_and(glibc::is_part_of_glibc);
            graph.unbound.push(Unbound {
                client,
                expected: None,
                lazy: false,
                doubt: general.filter(|doubt| *doubt != Doubt::UnknownHost || !is_glibcs),
                loader_message: message::symbol_not_found(
                    files::opened_as(graph, client),
                    &import.name,
                ),
                symbol: import.name,
            });
        }
    }

    fn check_packed_relocations(&mut self, nodes: Range<NodeId>) {
        let graph = &mut self.graph;
        if graph.context.version >= FIRST_MUSL_WITH_RELR {
            return;
        }
        for id in nodes.filter(|&id| Some(id) != self.libc) {
            let elf = graph.nodes[id].image.as_ref().and_then(|image| image.elf());
            if elf.is_some_and(|elf| elf.flags.packed_relocations) {
                graph.objections.push(Objection {
                    image: id,
                    kind: ObjectionKind::PackedRelocations,
                    fatal: true,
                    loader_message: None,
                });
            }
        }
    }

    /// musl sets no static TLS aside for `dlopen`.
    fn check_static_tls(&mut self, nodes: Range<NodeId>) {
        let graph = &mut self.graph;
        for id in nodes.filter(|&id| Some(id) != self.libc) {
            let node = &graph.nodes[id];
            let total = node
                .image
                .as_ref()
                .and_then(|image| image.elf())
                .map_or(0, |elf| elf.tls_size);
            let has_static_tls = || matches!(SymbolTable::of(self.search.machine, node), Some(Ok(table)) if table.has_static_tls);
            if total > 0 && node.loaded_by >= graph.elf_setting.launch_edges && has_static_tls() {
                graph.objections.push(Objection {
                    image: id,
                    kind: ObjectionKind::StaticTls {
                        total,
                        reserve: 0,
                        largest: id,
                    },
                    fatal: graph.context.executable.is_some(),
                    loader_message: None,
                });
            }
        }
    }
}
