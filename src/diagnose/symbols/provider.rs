//! Decides what will provide an imported symbol at run time, when no image of the load exports it.
//!
//! The input is an [`Unbound`] import. Its `uncertainty` says what the loader could not inspect,
//! and is `None` if everything in the process is known. There are three kinds of provider:
//!
//! - The *host*: the program that opens a plug-in with `dlopen`. Unless the user names it, its kind
//!   (Python, Node and so on) is guessed, and `package::hosts` lists its API.
//! - An *assumed library*: a system library that cannot be inspected from this machine.
//! - Another file of the *tree*, the directory being audited, or a package that it depends on.
//!   `sim.surroundings` knows about these.
//!
//! [`ProviderFinder::find`] tries them in order. A symbol that is left over is missing if there is
//! no uncertainty, and is otherwise usually reported as unchecked.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use bstr::ByteSlice;

use crate::diagnose::Simulation;
use crate::loader::{self, Subject};
use crate::model::*;
use crate::package::hosts::{self, Host};
use crate::package::{self, Package, manylinux};

/// What provides an unbound symbol.
#[derive(Clone)]
pub enum SymbolProvider {
    /// The symbol is missing. `host` is set if that was decided from a list of the host's API.
    Nothing { host: Option<&'static str> },
    /// No provider is known, but the symbol is not certain to be missing.
    Unknown,
    /// This other file of the tree, which must be loaded first.
    Sibling(Name),
    /// Something that cannot be inspected.
    Assumed(Uncertainty),
}

const MISSING: SymbolProvider = SymbolProvider::Nothing { host: None };
const FROM_HOST: SymbolProvider = SymbolProvider::Assumed(Uncertainty::UnknownHost);

impl SymbolProvider {
    /// Imports with the same group number share a finding. The number also orders the findings.
    pub fn group(&self) -> u8 {
        match self {
            Self::Nothing { .. } => 0,
            Self::Unknown => 1,
            Self::Assumed(Uncertainty::OnlyHostCanDefine) => 2,
            Self::Sibling(_) => 3,
            Self::Assumed(_) => 4,
        }
    }
}

/// Finds the providers for one load. Each field is computed when it is first needed.
pub struct ProviderFinder<'a> {
    sim: Simulation<'a>,
    host: OnceCell<Option<&'static Host>>,
    has_api_library: OnceCell<bool>,
    usual_host_libraries: OnceCell<Vec<Subject>>,
    libraries_of_host_in_tree: OnceCell<Vec<Subject>>,
    /// This machine's copies of the assumed ELF libraries. `None` if any of them is not installed.
    local_copies: OnceCell<Option<Vec<Subject>>>,
    dependency_answers: RefCell<BTreeMap<NodeId, bool>>,
}

impl<'a> ProviderFinder<'a> {
    pub fn new(sim: Simulation<'a>) -> Self {
        Self {
            sim,
            host: OnceCell::new(),
            has_api_library: OnceCell::new(),
            usual_host_libraries: OnceCell::new(),
            libraries_of_host_in_tree: OnceCell::new(),
            local_copies: OnceCell::new(),
            dependency_answers: RefCell::default(),
        }
    }

    /// Returns the provider of an import. `None` if that depends on the tree's other files, and
    /// they are not known, as when `fix` simulates one load to try out a change.
    pub fn find(&self, unbound: &Unbound) -> Option<SymbolProvider> {
        let (sim, symbol, uncertainty) = (self.sim, &unbound.symbol, unbound.uncertainty);
        // An import that names its library, or the executable, cannot come from anywhere else.
        if unbound.expected.is_some() || uncertainty == Some(Uncertainty::UnknownExecutable) {
            return Some(uncertainty.map_or(MISSING, SymbolProvider::Assumed));
        }
        if uncertainty.is_some() && sim.scope.is_audit() && sim.surroundings.is_none() {
            return None;
        }
        let has_unknown_host = self.has_unknown_host();
        Some(if has_unknown_host && self.is_in_host_api(symbol) {
            FROM_HOST
        } else if self.is_in_assumed_library(unbound) {
            SymbolProvider::Assumed(Uncertainty::AssumedLibrary)
        } else if has_unknown_host && self.is_in_usual_host_libraries(symbol) {
            FROM_HOST
        } else if let Some(provider) = self.find_in_tree(unbound) {
            provider
        } else if has_unknown_host && self.is_in_libraries_of_host_in_tree(symbol) {
            FROM_HOST
        } else if self.may_get_symbols_from_dependency(unbound.client) {
            SymbolProvider::Unknown
        } else {
            self.without_provider(unbound)
        })
    }

    fn has_unknown_host(&self) -> bool {
        self.sim.graph.context.executable.is_none()
    }

    fn is_in_assumed_library(&self, unbound: &Unbound) -> bool {
        let (symbol, uncertainty) = (&unbound.symbol, unbound.uncertainty);
        (uncertainty == Some(Uncertainty::AssumedLibrary) && self.may_be_in_local_copies(symbol))
            || (uncertainty.is_some() && self.is_known_macos_symbol(symbol))
    }

    /// Whether the symbol is in every macOS process, or is CBLAS in a process with Accelerate.
    fn is_known_macos_symbol(&self, symbol: &Name) -> bool {
        let graph = self.sim.graph;
        let is_accelerate = |node: &Node| node.path.contains_str("/Accelerate.framework/");
        graph.context.format == Format::MachO
            && (hosts::is_in_every_mac_process(symbol)
                || (symbol.starts_with(b"_cblas_") && graph.assumed().any(is_accelerate)))
    }

    /// Returns the answer for a symbol that another file of the tree exports, if one does.
    fn find_in_tree(&self, unbound: &Unbound) -> Option<SymbolProvider> {
        let (sim, graph, client) = (self.sim, self.sim.graph, unbound.client);
        if !is_loaded_through_dlopen(graph, client) {
            return None;
        }
        let exporter = sim.surroundings?.exporter(sim, &unbound.symbol)?;
        if exporter.binary.kind() == Kind::Executable && self.has_unknown_host() {
            return Some(FROM_HOST);
        }
        let is_plugin = graph.edge_to(client).purpose == Purpose::Open;
        if is_plugin || self.cannot_be_from_linked_library(client) {
            return Some(SymbolProvider::Sibling(exporter.file.path.clone()));
        }
        // A linked library was probably meant to have it, and the exporter merely contains a static
        // copy of that library.
        Some(match unbound.uncertainty {
            Some(_) => SymbolProvider::Unknown,
            None => MISSING,
        })
    }

    /// Decides between "missing" and "unchecked" for a symbol for which no provider was found.
    fn without_provider(&self, unbound: &Unbound) -> SymbolProvider {
        let Some(uncertainty) = unbound.uncertainty else {
            return MISSING;
        };
        if let Some(host) = self
            .guessed_host()
            .filter(|host| host.has_complete_symbol_list)
        {
            // The symbol is certainly missing only with ELF. A macOS host has many system libraries
            // loaded, and a flat namespace lookup sees them all.
            let is_elf = self.sim.graph.context.format == Format::Elf;
            if is_elf && uncertainty == Uncertainty::UnknownHost {
                let host = Some(host.name);
                return SymbolProvider::Nothing { host };
            }
        } else if self.has_unknown_host() && self.cannot_be_from_linked_library(unbound.client) {
            return SymbolProvider::Assumed(Uncertainty::OnlyHostCanDefine);
        }
        SymbolProvider::Unknown
    }

    /// Guesses the kind of host from the unbound symbols, or else from the subject's name, or else
    /// from its being in a wheel.
    fn guessed_host(&self) -> Option<&'static Host> {
        *self.host.get_or_init(|| {
            let graph = self.sim.graph;
            let symbols = graph.unbound.iter().map(|unbound| &unbound.symbol);
            hosts::by_symbols(&graph.context.subject, symbols)
                .or_else(|| hosts::by_file_name(&graph.context.subject))
                .or_else(|| self.is_in_wheel().then_some(hosts::PYTHON))
        })
    }

    fn is_in_wheel(&self) -> bool {
        let (sim, subject) = (self.sim, &self.sim.graph.context.subject);
        let mut trees = sim.scope.trees.iter().filter(|top| subject.is_under(top));
        Package::around(subject).is_some_and(|package| package.is_wheel())
            || trees.any(|top| package::is_unpacked_wheel(sim.target(), top))
    }

    /// Whether the unknown host presumably exports `symbol`. If the host's own library, such as
    /// libpython, is loaded, the symbol was not found there, which overrides the list of its API.
    fn is_in_host_api(&self, symbol: &Name) -> bool {
        if let Some(host) = self.guessed_host()
            && host.has(symbol)
            && !self
                .has_api_library
                .get_or_init(|| self.is_api_library_loaded(host))
        {
            return true;
        }
        hosts::is_in_every_program(symbol)
    }

    fn is_api_library_loaded(&self, host: &Host) -> bool {
        let graph = self.sim.graph;
        graph.files().any(|(id, node, _)| {
            // A plug-in such as `liblua5.4-lpeg` is named like the library, but imports the API.
            let mut imports = graph.unbound.iter().filter(|it| it.client == id);
            host.is_api_library(&node.path) && !imports.any(|it| host.is_marked_by(&it.symbol))
        })
    }

    /// Whether a C library that the host links has the symbol. Many plug-ins call libm without
    /// linking it.
    fn is_in_usual_host_libraries(&self, symbol: &Name) -> bool {
        let libraries = self.usual_host_libraries.get_or_init(|| {
            let names = hosts::libraries_of(self.guessed_host()).map(Name::from);
            Vec::from_iter(names.filter_map(|name| self.system_library(&name)))
        });
        self.sim.graph.context.format == Format::Elf && self.any_exports(libraries, symbol)
    }

    /// Whether a declared dependency of the client's package may load the symbol first. The answer
    /// is cached, because it takes reading the nearby Python sources.
    fn may_get_symbols_from_dependency(&self, client: NodeId) -> bool {
        let sim = self.sim;
        let mut answers = self.dependency_answers.borrow_mut();
        *answers.entry(client).or_insert_with(|| {
            sim.surroundings
                .is_some_and(|tree| tree.may_get_symbols_from_dependency(sim, sim.path(client)))
        })
    }

    /// An executable in the tree that exports one of the plug-in's imports is taken to be its host.
    /// Returns whether any library of that executable has the symbol.
    fn is_in_libraries_of_host_in_tree(&self, symbol: &Name) -> bool {
        let sim = self.sim;
        let libraries = self.libraries_of_host_in_tree.get_or_init(|| {
            let imports = sim.graph.unbound.iter().filter(|it| it.expected.is_none());
            let mut exporters =
                imports.filter_map(|it| sim.surroundings?.exporter(sim, &it.symbol));
            let Some(host) = exporters.find(|file| file.binary.kind() == Kind::Executable) else {
                return Vec::new();
            };
            let graph = host.load(sim.machine, &sim.process.without_symbols());
            let paths = graph.files().map(|(_, node, _)| &node.path);
            paths.flat_map(|path| sim.machine.subject(path)).collect()
        });
        self.any_exports(libraries, symbol)
    }

    /// An assumed ELF library is taken to export what this machine's library of the same name does.
    /// If that cannot be checked, it may export anything.
    fn may_be_in_local_copies(&self, symbol: &Name) -> bool {
        let (graph, loader) = (self.sim.graph, self.sim.loader);
        if graph.context.format == Format::MachO
            || !graph.damaged.is_empty()
            || hosts::may_be_libc_specific(symbol)
        {
            return true;
        }
        let local_copies = self.local_copies.get_or_init(|| {
            let assumed = graph.assumed().map(|node| node.path.leaf());
            let others = assumed.filter(|name| !loader.is_part_of_runtime(name));
            // The C library's own parts are looked up by their glibc names, whichever were assumed.
            ["libc.so.6", "libresolv.so.2"]
                .into_iter()
                .chain(hosts::libraries_of(None))
                .map(Name::from)
                .chain(others)
                .map(|name| self.system_library(&name))
                .collect()
        });
        let libraries = local_copies.as_ref();
        libraries.is_none_or(|libraries| self.any_exports(libraries, symbol))
    }

    fn system_library(&self, name: &Name) -> Option<Subject> {
        loader::system_library(self.sim.machine, self.sim.graph.context.arch, name)
    }

    fn any_exports(&self, libraries: &[Subject], symbol: &Name) -> bool {
        let (machine, mut libraries) = (self.sim.machine, libraries.iter());
        libraries.any(|it| machine.exports(&it.file, &it.binary.images[0], symbol))
    }

    /// Whether an import that names no library cannot have been meant for a library that `client`
    /// links. This holds if imports from those libraries would name them, through ELF symbol
    /// versions or Mach-O's two-level namespace, or if a Mach-O client links only system libraries.
    fn cannot_be_from_linked_library(&self, client: NodeId) -> bool {
        let (graph, loader) = (self.sim.graph, self.sim.loader);
        let Some(image) = &graph.nodes[client].image else {
            return false;
        };
        let mut edges = graph.edges_of(client).iter();
        if let Some(elf) = image.elf() {
            let mut libraries = edges.map(|edge| &edge.dependency.name);
            return libraries.all(|name| {
                manylinux::has_symbol_versions(loader, name)
                    || elf.version_needs.iter().any(|need| need.file == *name)
            });
        }
        let is_system = |id: NodeId| graph.nodes[id].origin != Origin::Disk;
        image.macho().is_none_or(|macho| macho.is_two_level())
            || edges.all(|edge| edge.library().is_some_and(is_system))
    }
}

/// Whether an image is loaded by or under a `dlopen`, by which time the process may have opened any
/// other file.
fn is_loaded_through_dlopen(graph: &Graph, image: NodeId) -> bool {
    let mut chain = graph.load_chain(image).into_iter();
    chain.any(|node| graph.edge_to(node).purpose == Purpose::Open)
}
