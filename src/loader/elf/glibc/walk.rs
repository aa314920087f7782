//! The load itself: the program's start, then each `dlopen`, each breadth first.

use std::sync::Arc;

use foldhash::HashMap;

use super::candidate;
use super::installation::{self, Installation, Resident};
use super::message::{self, Met};
use super::search::{Search, Searched};
use super::{bind, checks, late_loading, policy};
use crate::loader::elf::files::{self, Abi};
use crate::loader::elf::{MAX_ATTEMPTS, libc};
use crate::loader::{Machine, Subject};
use crate::model::elf::{Objection, ObjectionKind, Setting};
use crate::model::*;
use crate::vfs::Case;

pub struct Walk<'a> {
    pub graph: Graph,
    pub search: Search<'a>,
    /// The paths that images were opened by and the names that they were asked for by. A version need sees only these.
    pub names: HashMap<Name, NodeId>,
    /// Those and each `DT_SONAME`, which is all that a dependency is compared with.
    known: HashMap<Name, NodeId>,
    by_file: HashMap<FileId, NodeId>,
    /// The interpreter, and an unknown host's libc. Each joins the graph when something first names it.
    pub residents: Vec<Resident>,
    /// The opened libraries that have taken room for static TLS, and how much.
    pub static_tls: Vec<(NodeId, u64)>,
    /// The nodes before this one have had their dependencies loaded.
    settled: usize,
}

pub fn load(machine: &Machine, process: &Process, subject: &Subject) -> Graph {
    let image = &subject.binary.images[0];
    let is_program = image.kind == Kind::Executable;
    let program = libc::program_of(machine, process, subject);
    let main = program
        .as_ref()
        .map_or(image, |program| &program.binary.images[0]);
    let abi = Abi {
        arch: process.arch.map_or(main.arch, Arch::family),
        big_endian: main.elf().is_some_and(|elf| elf.big_endian),
    };
    let interpreter = program
        .as_ref()
        .and(main.elf())
        .and_then(|elf| elf.interpreter.as_ref());
    let loader = interpreter
        .and_then(|path| Resident::loader_at(machine, &process.absolute(path), abi.arch));
    let glibc = Installation::find(machine, process, abi.arch, loader);
    let is_static = is_program && interpreter.is_none();
    let foreign = [image, main]
        .into_iter()
        .find_map(|image| libc::built_for(image).err())
        .filter(|_| !is_static);
    let mut graph = Graph::new(Context {
        runtime: Runtime::Glibc,
        format: Format::Elf,
        arch: abi.arch,
        version: glibc.release,
        platform: None,
        subject: subject.file.path.clone(),
        executable: program.as_ref().map(|_| 0),
        restriction: program
            .as_ref()
            .and_then(|program| files::privilege(machine, process, &program.file)),
        not_simulated: foreign,
        cut_short_at: None,
    });
    graph.elf_setting = Setting {
        lib: glibc.lib(),
        platform: glibc.platform.clone(),
        ..Setting::default()
    };
    let process = &*files::with_rights_of(machine, process, program.as_ref());
    let mut walk = Walk {
        graph,
        search: Search::new(machine, process, &glibc, abi),
        names: HashMap::default(),
        known: HashMap::default(),
        by_file: HashMap::default(),
        residents: glibc.loader.iter().cloned().collect(),
        static_tls: Vec::new(),
        settled: 0,
    };
    match &program {
        Some(program) => walk.launch(program),
        None => walk.assume_host(),
    }
    if !is_static && walk.is_simulated() {
        for name in &process.preload {
            walk.open(|walk| {
                walk.resolve(
                    walk.graph.context.executable,
                    Purpose::Open,
                    Dependency::required(name.clone()),
                )
            });
        }
    }
    if !is_program {
        walk.open(|walk| walk.open_subject(subject));
    }
    walk.graph
}

impl Walk<'_> {
    fn is_simulated(&self) -> bool {
        self.graph.is_complete()
    }

    fn launch(&mut self, program: &Subject) {
        let image = &program.binary.images[0];
        let fits = image.arch == self.search.abi.arch;
        let outcome = if fits {
            Outcome::Loaded
        } else {
            files::wrong_arch(image.arch)
        };
        self.add_root(None, Purpose::Launch, program, outcome);
        let interpreter = image.elf().and_then(|elf| elf.interpreter.as_ref());
        match interpreter.filter(|_| fits && self.is_simulated()) {
            Some(interpreter) => {
                self.check_interpreter(interpreter);
                self.search.read_variable(&self.graph);
                self.insert_preloads();
                self.graph.elf_setting.launch_edges = usize::MAX;
                self.settle();
            }
            None => self.settled = 1,
        }
        self.graph.elf_setting.launch_edges = self.graph.edges.len();
        self.search.by_dlopen = true;
    }

    fn check_interpreter(&mut self, path: &Name) {
        let Search {
            machine,
            process,
            glibc,
            abi,
            ..
        } = self.search;
        let (outcome, is_stub) = match files::open(machine, process, abi, path) {
            Ok((file, _)) if installation::is_stub(&file) => {
                (Outcome::WrongKind(Kind::Executable), true)
            }
            Ok(_) => return,
            Err(outcome) => (outcome, false),
        };
        if is_stub
            || glibc.installed
            || installation::is_meant_to_start_on(
                machine,
                process,
                abi.arch,
                &self.graph.context.subject,
            )
        {
            let kind = ObjectionKind::Interpreter {
                attempt: Attempt::new(path.clone(), Rule::AsWritten, outcome),
                standard: installation::own_loader(machine, abi.arch),
                is_stub,
                other_libc: libc::only_one_of(machine, abi.arch)
                    .filter(|only| *only != Runtime::Glibc),
            };
            self.graph.objections.push(Objection {
                image: 0,
                kind,
                fatal: true,
                loader_message: None,
            });
        }
    }

    /// Any host has loaded libc, by its own search and not by the library's.
    fn assume_host(&mut self) {
        self.search.read_variable(&self.graph);
        if !self.is_simulated() {
            return;
        }
        if let Searched {
            tried,
            found: Some((file, image)),
        } = self.search.find(&self.graph, None, &policy::LIBC.into())
        {
            self.residents.push(Resident {
                path: tried[tried.len() - 1].path.clone(),
                file,
                image,
            });
        }
        self.insert_preloads();
        self.settle();
    }

    /// The loader complains of a preload that it cannot load, and goes on without it.
    fn insert_preloads(&mut self) {
        let variable = self
            .search
            .process
            .variable("LD_PRELOAD")
            .filter(|_| self.graph.context.restriction.is_none());
        let file = self
            .search
            .machine
            .target
            .file(&"/etc/ld.so.preload".into(), Case::Exact);
        let listed = file
            .and_then(|file| self.search.machine.target.read_small(&file.path, 1 << 20))
            .unwrap_or_default();
        let lines = listed
            .split(|&byte| byte == b'\n')
            .filter_map(|line| line.split(|&byte| byte == b'#').next());
        let lists = variable.map(|list| &**list).into_iter().chain(lines);
        for name in lists
            .flat_map(|list| list.split(|byte| b": \t".contains(byte)))
            .filter(|name| !name.is_empty())
        {
            let linkage = Linkage {
                weak: true,
                ..Linkage::default()
            };
            let dependency = Dependency {
                linkage,
                ..Dependency::required(Name::new(name))
            };
            self.resolve(self.graph.context.executable, Purpose::Insert, dependency);
        }
    }

    /// One `dlopen`, taken to have `RTLD_NOW | RTLD_GLOBAL`.
    fn open(&mut self, root: impl FnOnce(&mut Self)) {
        root(self);
        self.settle();
    }

    fn open_subject(&mut self, subject: &Subject) {
        let (host, image) = (self.graph.context.executable, &subject.binary.images[0]);
        if let Some(&node) = self.by_file.get(&subject.file.id) {
            let attempt = Attempt::new(
                subject.path.clone(),
                Rule::AsWritten,
                Outcome::AlreadyLoaded,
            );
            return self.add_edge(
                host,
                Purpose::Open,
                Dependency::required(subject.path.clone()),
                vec![attempt],
                Some(node),
            );
        }
        let fits = image.arch == self.search.abi.arch;
        let refusal = match fits {
            _ if !self.is_simulated() => None,
            true => candidate::refusal(image, self.search.glibc.release, self.search.by_dlopen),
            false => Some(files::wrong_arch(image.arch)),
        };
        self.add_root(
            host,
            Purpose::Open,
            subject,
            refusal.unwrap_or(Outcome::Loaded),
        );
        if !fits || matches!(image.kind, Kind::Other(_)) {
            self.settled = self.graph.nodes.len();
        }
    }

    fn add_root(
        &mut self,
        client: Option<NodeId>,
        purpose: Purpose,
        root: &Subject,
        outcome: Outcome,
    ) {
        // The executable's $ORIGIN comes from /proc/self/exe, and so is free of links.
        let opened = if purpose == Purpose::Launch {
            &root.file.path
        } else {
            &root.path
        };
        let node = self.add_node(
            client,
            opened,
            Some((root.file.clone(), root.binary.images[0].clone())),
        );
        let attempt = Attempt::new(root.path.clone(), Rule::AsWritten, outcome);
        self.add_edge(
            client,
            purpose,
            Dependency::required(root.path.clone()),
            vec![attempt],
            Some(node),
        );
    }

    /// Loads what the newest nodes need, and makes the checks that the loader then makes of them.
    fn settle(&mut self) {
        let first = self.settled;
        while self.settled < self.graph.nodes.len() && self.is_simulated() {
            let (node, first_edge) = (self.settled, self.graph.edges.len());
            let image = self.graph.nodes[node].image.clone();
            for dependency in image.iter().flat_map(|image| &image.dependencies) {
                self.resolve(Some(node), Purpose::Link, dependency.clone());
                if !self.is_simulated() {
                    break;
                }
            }
            self.graph.nodes[node].edges = first_edge..self.graph.edges.len();
            self.settled += 1;
        }
        if self.is_simulated() && first < self.settled {
            let explained = checks::check(self, first..self.settled);
            late_loading::check(self, first..self.settled);
            if self.search.process.check_symbols {
                bind::bind(self, first..self.settled, &explained);
            }
        }
    }

    pub fn resident(&self, name: &Name) -> Option<&Resident> {
        self.residents.iter().find(|resident| {
            resident.path == *name || resident.image.install_name.as_ref() == Some(name)
        })
    }

    /// What the loader would try for a name, without loading it.
    pub fn look_for(&mut self, client: Option<NodeId>, name: &Name) -> Searched {
        let at = |path: &Name, outcome| vec![Attempt::new(path.clone(), Rule::LoadedName, outcome)];
        if let Some(&node) = self.known.get(name) {
            Searched {
                tried: at(&self.graph.nodes[node].path, Outcome::AlreadyLoaded),
                found: None,
            }
        } else if let Some(Resident { path, file, image }) = self.resident(name) {
            Searched {
                tried: at(path, Outcome::Loaded),
                found: Some((file.clone(), image.clone())),
            }
        } else {
            self.search.find(&self.graph, client, name)
        }
    }

    fn resolve(&mut self, client: Option<NodeId>, purpose: Purpose, dependency: Dependency) {
        let (name, barred) = self.search.expand(&self.graph, client, &dependency.name);
        let Searched { mut tried, found } = match barred {
            Some(outcome) => Searched {
                tried: vec![Attempt::new(name.clone(), Rule::AsWritten, outcome)],
                found: None,
            },
            None => self.look_for(client, &name),
        };
        if self.search.is_past_limit() {
            // This search was not finished, so it has not failed.
            self.graph.context.cut_short_at = Some(MAX_ATTEMPTS);
            return;
        }
        let resolved = tried
            .last_mut()
            .filter(|last| last.outcome.is_accepted())
            .map(|winner| {
                let same_file = found
                    .as_ref()
                    .and_then(|(file, _)| self.by_file.get(&file.id));
                match self.known.get(&name).or(same_file) {
                    Some(&node) => {
                        winner.outcome = Outcome::AlreadyLoaded;
                        node
                    }
                    None => self.add_node(client, &winner.path, found),
                }
            });
        if let Some(node) = resolved {
            self.answer_to(name, node);
        }
        self.add_edge(client, purpose, dependency, tried, resolved);
    }

    fn answer_to(&mut self, name: Name, node: NodeId) {
        self.known.entry(name.clone()).or_insert(node);
        self.names.entry(name).or_insert(node);
    }

    /// For the edge that is added next. With nothing `found`, the library is an assumed one.
    fn add_node(
        &mut self,
        parent: Option<NodeId>,
        opened: &Name,
        found: Option<(FileRef, Arc<Image>)>,
    ) -> NodeId {
        let id = self.graph.nodes.len();
        self.answer_to(opened.clone(), id);
        if let Some((file, image)) = &found {
            self.by_file.insert(file.id, id);
            if let Some(soname) = &image.install_name {
                self.known.entry(soname.clone()).or_insert(id);
            }
        }
        let node = files::node(
            self.search.process,
            opened,
            found,
            parent,
            self.graph.edges.len(),
        );
        self.graph.nodes.push(node);
        self.search.add_node(&self.graph);
        id
    }

    fn add_edge(
        &mut self,
        client: Option<NodeId>,
        purpose: Purpose,
        dependency: Dependency,
        tried: Vec<Attempt>,
        resolved: Option<NodeId>,
    ) {
        let index = self.graph.edges.len();
        self.graph.edges.push(Edge {
            client,
            purpose,
            dependency,
            tried,
            resolved,
        });
        let edge = &self.graph.edges[index];
        if edge.failed() {
            let Search {
                machine, process, ..
            } = self.search;
            let file = edge.tried.last().and_then(|last| {
                machine
                    .target
                    .file(&process.absolute(&last.path), Case::Exact)
            });
            let is_pie =
                |binary: Arc<Binary>| binary.images[0].elf().is_some_and(|elf| elf.flags.pie);
            let met = file.map(|file| Met {
                len: file.id.len,
                is_pie: machine.binary(&file).is_ok_and(is_pie),
            });
            let text = message::failure(&self.graph, index, met);
            self.graph.elf_setting.failures.insert(index, text);
        }
    }
}
