//! Where an import comes from, when no file of its load has it.
//!
//! A plug-in leaves symbols to its host on purpose. So for a file that is opened, and not started, these are tried in
//! turn: the API of a known host, the C libraries that every host has, and the other files of the tree. What is left
//! is missing if the host is known, and otherwise unchecked.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use bstr::ByteSlice;

use crate::diagnose::Simulation;
use crate::loader::{self, Subject};
use crate::model::*;
use crate::package::hosts::{self, Host};
use crate::package::{self, Package, manylinux};

#[derive(Clone)]
pub enum Source {
    /// With the name of the host, if that was not inspected.
    Nothing {
        host: Option<&'static str>,
    },
    Unknown,
    Sibling(Name),
    Assumed(Doubt),
}

impl Source {
    /// Imports of one rank share a finding.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Nothing { .. } => 0,
            Self::Unknown => 1,
            Self::Assumed(Doubt::OnlyHostIsLeft) => 2,
            Self::Sibling(_) => 3,
            Self::Assumed(_) => 4,
        }
    }
}

pub struct Origins<'a> {
    sim: Simulation<'a>,
    host: OnceCell<Option<&'static Host>>,
    hosts_libraries: OnceCell<Vec<Subject>>,
    libraries_of_host_in_tree: OnceCell<Vec<Subject>>,
    namesakes: OnceCell<Option<Vec<Subject>>>,
    served_by_dependency: RefCell<BTreeMap<NodeId, bool>>,
}

impl<'a> Origins<'a> {
    pub fn new(sim: Simulation<'a>) -> Self {
        Self {
            sim,
            host: OnceCell::new(),
            hosts_libraries: OnceCell::new(),
            libraries_of_host_in_tree: OnceCell::new(),
            namesakes: OnceCell::new(),
            served_by_dependency: RefCell::default(),
        }
    }

    /// `None` in the trial loads of a repair, which do not know the rest of their tree.
    pub fn of(&self, unbound: &Unbound) -> Option<Source> {
        let (sim, symbol) = (self.sim, &unbound.symbol);
        let doubt = match unbound.doubt {
            None if unbound.expected.is_some() => return Some(Source::Nothing { host: None }),
            Some(doubt) if unbound.expected.is_some() || doubt == Doubt::UnknownExecutable => {
                return Some(Source::Assumed(doubt));
            }
            Some(_) if sim.scope.is_audit() && sim.surroundings.is_none() => return None,
            doubt => doubt,
        };
        let has_host = sim.graph.context.executable.is_some();
        if !has_host && self.is_in_hosts_api(symbol) {
            return Some(Source::Assumed(Doubt::UnknownHost));
        }
        if doubt == Some(Doubt::AssumedLibrary) && self.may_be_in_assumed_library(symbol) {
            return Some(Source::Assumed(Doubt::AssumedLibrary));
        }
        let is_doubtful_on_mac = doubt.is_some() && sim.graph.context.format == Format::MachO;
        if is_doubtful_on_mac && hosts::is_in_every_mac_process(symbol) {
            return Some(Source::Assumed(Doubt::AssumedLibrary));
        }
        let is_accelerates = |node: &Node| {
            node.origin == Origin::Assumed && node.path.contains_str("/Accelerate.framework/")
        };
        if is_doubtful_on_mac
            && symbol.starts_with(b"_cblas_")
            && sim.graph.nodes.iter().any(is_accelerates)
        {
            return Some(Source::Assumed(Doubt::AssumedLibrary));
        }
        if !has_host && self.is_in_hosts_libraries(symbol) {
            return Some(Source::Assumed(Doubt::UnknownHost));
        }
        if is_opened(sim.graph, unbound.client)
            && let Some(file) = sim.surroundings.and_then(|tree| tree.exporter(sim, symbol))
        {
            let is_opened_itself =
                sim.graph.edges[sim.graph.nodes[unbound.client].loaded_by].purpose == Purpose::Open;
            return Some(if file.binary.kind() == Kind::Executable && !has_host {
                Source::Assumed(Doubt::UnknownHost)
            } else if is_opened_itself || self.links_no_suspect(unbound.client) {
                Source::Sibling(file.file.path.clone())
            } else if doubt.is_none() {
                Source::Nothing { host: None }
            } else {
                // More likely that file has a static copy of the library that lacks it.
                Source::Unknown
            });
        }
        if !has_host && self.is_in_libraries_of_host_in_tree(symbol) {
            return Some(Source::Assumed(Doubt::UnknownHost));
        }
        if self.may_get_symbols_from_dependency(unbound.client) {
            return Some(Source::Unknown);
        }
        Some(match (doubt, self.host()) {
            (None, _) => Source::Nothing { host: None },
            // A Mac's host has many of the system's libraries loaded, and a flat lookup sees them all.
            (Some(Doubt::UnknownHost), Some(host))
                if host.is_listed_whole && sim.graph.context.format == Format::Elf =>
            {
                Source::Nothing {
                    host: Some(host.name),
                }
            }
            (_, host)
                if !has_host
                    && host.is_none_or(|host| !host.is_listed_whole)
                    && self.links_no_suspect(unbound.client) =>
            {
                Source::Assumed(Doubt::OnlyHostIsLeft)
            }
            _ => Source::Unknown,
        })
    }

    /// The kind of program that opens the subject, by what the load leaves to it or else by where it lies.
    fn host(&self) -> Option<&'static Host> {
        *self.host.get_or_init(|| {
            let graph = self.sim.graph;
            let is_used = |host: &&Host| {
                graph
                    .unbound
                    .iter()
                    .any(|one| host.is_marked_by(&one.symbol))
            };
            let is_in_wheel = || {
                let subject = &graph.context.subject;
                Package::around(subject).is_some_and(|package| package.is_wheel())
                    || self.sim.scope.trees.iter().any(|top| {
                        subject.is_under(top) && package::is_one_wheel(self.sim.target(), top)
                    })
            };
            (hosts::ALL.iter().find(is_used))
                .or_else(|| hosts::by_file_name(&graph.context.subject))
                .or_else(|| is_in_wheel().then_some(hosts::PYTHON))
        })
    }

    /// Where the host's own library is loaded, its API has been looked up there.
    fn is_in_hosts_api(&self, symbol: &Name) -> bool {
        let graph = self.sim.graph;
        let is_loaded = |host: &Host| {
            // A plug-in may be named like that library, as `liblua5.4-lpeg` is.
            let imports_api = |id| {
                (graph.unbound.iter()).any(|one| one.client == id && host.is_marked_by(&one.symbol))
            };
            (graph.files()).any(|(id, node, _)| host.is_its_library(&node.path) && !imports_api(id))
        };
        hosts::is_in_every_program(symbol)
            || self
                .host()
                .is_some_and(|host| host.has(symbol) && !is_loaded(host))
    }

    /// Many plug-ins call the math library without linking it.
    fn is_in_hosts_libraries(&self, symbol: &Name) -> bool {
        let libraries = self.hosts_libraries.get_or_init(|| {
            let names = hosts::libraries_of(self.host()).map(Name::from);
            names
                .filter_map(|name| self.system_library(&name))
                .collect()
        });
        self.sim.graph.context.format == Format::Elf && self.is_in(libraries, symbol)
    }

    /// Reads the Python sources around the client, so it is asked once for all its symbols.
    fn may_get_symbols_from_dependency(&self, client: NodeId) -> bool {
        let sim = self.sim;
        let mut answers = self.served_by_dependency.borrow_mut();
        *answers.entry(client).or_insert_with(|| {
            sim.surroundings
                .is_some_and(|tree| tree.may_get_symbols_from_dependency(sim, sim.path(client)))
        })
    }

    /// A program of the tree that has one of a plug-in's imports is its host, and has loaded its own libraries.
    fn is_in_libraries_of_host_in_tree(&self, symbol: &Name) -> bool {
        let sim = self.sim;
        let libraries = self.libraries_of_host_in_tree.get_or_init(|| {
            let imports = sim
                .graph
                .unbound
                .iter()
                .filter(|one| one.expected.is_none());
            let mut exporters =
                imports.filter_map(|one| sim.surroundings?.exporter(sim, &one.symbol));
            let Some(host) = exporters.find(|file| file.binary.kind() == Kind::Executable) else {
                return Vec::new();
            };
            let graph = host.load(sim.machine, &sim.process.without_symbols());
            let files = graph
                .files()
                .map(|(_, node, _)| sim.machine.subject(&node.path));
            files.flatten().collect()
        });
        self.is_in(libraries, symbol)
    }

    /// An assumed ELF library has the symbols of its namesake for this machine, if there is one to look at.
    fn may_be_in_assumed_library(&self, symbol: &Name) -> bool {
        let (graph, loader) = (self.sim.graph, self.sim.loader);
        if graph.context.format == Format::MachO
            || !graph.damaged.is_empty()
            || hosts::may_be_particular_to_libc(symbol)
        {
            return true;
        }
        let namesakes = self.namesakes.get_or_init(|| {
            let assumed = graph
                .nodes
                .iter()
                .filter(|node| node.origin == Origin::Assumed);
            let others = assumed
                .map(|node| node.path.leaf())
                .filter(|name| !loader.is_part_of_runtime(name));
            let of_libc = ["libc.so.6", "libresolv.so.2"]
                .into_iter()
                .chain(hosts::libraries_of(None))
                .map(Name::from);
            of_libc
                .chain(others)
                .map(|name| self.system_library(&name))
                .collect()
        });
        namesakes
            .as_ref()
            .is_none_or(|libraries| self.is_in(libraries, symbol))
    }

    fn system_library(&self, name: &Name) -> Option<Subject> {
        loader::system_library(self.sim.machine, self.sim.graph.context.arch, name)
    }

    fn is_in(&self, libraries: &[Subject], symbol: &Name) -> bool {
        (libraries.iter()).any(|library| {
            self.sim
                .machine
                .exports(&library.file, &library.binary.images[0], symbol)
        })
    }

    /// Whether no library that the client links can have been meant to have a symbol without a version. Then none of
    /// another release is to blame.
    fn links_no_suspect(&self, client: NodeId) -> bool {
        let (graph, loader) = (self.sim.graph, self.sim.loader);
        let Some(image) = &graph.nodes[client].image else {
            return false;
        };
        let has_versions = |name: &Name| {
            manylinux::has_symbol_versions(loader, name)
                || (image.elf().iter())
                    .any(|elf| elf.version_needs.iter().any(|need| need.file == *name))
        };
        let is_flat = image.macho().is_some_and(|macho| !macho.has_two_levels());
        graph
            .edges_of(client)
            .iter()
            .all(|edge| match image.format() {
                Format::Elf => has_versions(&edge.dependency.name),
                Format::MachO => {
                    !is_flat
                        || edge
                            .library()
                            .is_some_and(|id| graph.nodes[id].origin != Origin::Disk)
                }
            })
    }
}

/// Whether an image comes in through `dlopen`, by when the process may have opened anything else.
fn is_opened(graph: &Graph, image: NodeId) -> bool {
    let route = graph.route_to(image).into_iter();
    { route }.any(|node| graph.edges[graph.nodes[node].loaded_by].purpose == Purpose::Open)
}
