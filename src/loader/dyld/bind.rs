//! Looks up each import as dyld would, to find the missing symbols (R38-R40).
//!
//! A Mach-O import says where dyld must look: in one dependency, in the image itself, in the
//! executable, or in every image. Imports are checked in two passes. The first drops the ones that
//! are found by a direct lookup, and its result is cached across loads. The second follows
//! re-exports and searches other images for the few that remain.

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashSet;

use super::folding::LookupScope;
use super::message;
use super::sdk::StubExports;
use super::walk::DyldState;
use crate::format::Symbols;
use crate::format::macho::{self, Cursor, Export, ImportSource, MachOImport};
use crate::loader::Machine;
use crate::model::macho::MachO;
use crate::model::*;

/// `Ok` if the symbol was found. `Err(None)` if it is certainly missing, and `Err(Some(_))` if
/// something that cannot be inspected might define it.
type LookupResult = Result<(), Option<Uncertainty>>;

type SymbolsResult = Result<Arc<Symbols>, Unreadable>;

struct Binder<'a> {
    dyld: &'a DyldState<'a>,
    graph: &'a Graph,
    /// Indexed by node, and read on first use. `None` for a system library that is only assumed to
    /// exist, or is known only from an SDK stub.
    symbols: Vec<OnceCell<Option<SymbolsResult>>>,
    /// Indexed by node: the exports of a library that comes from the SDK.
    stubs: Vec<Option<Arc<StubExports>>>,
    /// The real process has system libraries whose symbols cannot be inspected here.
    has_unseen_libraries: bool,
    /// The number of loaded images at the end of the first launch or `dlopen` that failed.
    first_failed_load: Option<usize>,
    /// How many edges come before the first `dlopen`.
    launch_edges: usize,
}

/// Returns the imports that were not found, and the images whose symbol tables are damaged.
pub fn check(dyld: &DyldState) -> (Vec<Unbound>, Vec<(NodeId, Unreadable)>) {
    let graph = &dyld.graph;
    let failed = graph.edges.iter().filter(|edge| edge.is_fatal());
    let failed_loads = failed.map(|edge| match (edge.purpose, edge.client) {
        (Purpose::Link, Some(client)) => dyld.states[client].visible_images,
        // The file that could not be opened would have come after every image of the launch.
        (Purpose::Open, Some(main)) => dyld.states[main].visible_images + 1,
        // The launch itself failed, which affects every image.
        _ => 0,
    });
    let binder = Binder {
        dyld,
        graph,
        symbols: vec![OnceCell::new(); graph.nodes.len()],
        stubs: (0..graph.nodes.len())
            .map(|node| dyld.stubbed_exports(node))
            .collect(),
        // A stub does not list the other libraries that its library loads.
        has_unseen_libraries: graph
            .nodes
            .iter()
            .any(|node| matches!(node.origin, Origin::Assumed | Origin::Sdk)),
        first_failed_load: failed_loads.min(),
        launch_edges: dyld.launch_edges().count(),
    };
    let (mut unbound, mut damaged) = (Vec::new(), Vec::new());
    for (client, _, _) in graph.files() {
        if let Err(why) = binder.bind(client, &mut unbound) {
            damaged.push((client, why));
        }
    }
    (unbound, damaged)
}

impl Binder<'_> {
    fn read_symbols(&self, id: NodeId) -> Option<&SymbolsResult> {
        let node = &self.graph.nodes[id];
        let symbols = self.symbols[id].get_or_init(|| match (&node.file, &self.dyld.cache) {
            (Some(file), _) => Some(self.dyld.machine.symbols(file, node.image.as_ref()?)),
            (None, Some(cache)) => Some(cache.exports(cache.file.index_of(&node.path)?)),
            (None, None) => None,
        });
        symbols.as_ref()
    }

    fn symbols(&self, id: NodeId) -> Option<&macho::MachOSymbols> {
        self.read_symbols(id)?.as_ref().ok()?.macho()
    }

    fn stub_exports(&self, id: NodeId, name: &[u8]) -> bool {
        self.stubs[id].as_ref().is_some_and(|stub| stub.has(name))
    }

    /// Whether a folded library (see `folding.rs`) exports `name`. `None` if it is not folded.
    fn folded_exports(&self, id: NodeId, name: &[u8], scope: LookupScope) -> Option<bool> {
        Some(self.dyld.states[id].folded.as_ref()?.exports(name, scope))
    }

    /// Appends the imports of `client` that are not found to `unbound`.
    fn bind(&self, client: NodeId, unbound: &mut Vec<Unbound>) -> Result<(), Unreadable> {
        if let Some(Err(why)) = self.read_symbols(client) {
            return Err(why.clone());
        }
        let Some(symbols) = self.symbols(client) else {
            return Ok(());
        };
        let nodes = &self.graph.nodes;
        let edges = &nodes[client].edges;
        for &index in self.first_pass(client, symbols).iter() {
            let import = symbols.import(index);
            let name = import.name;
            let (lookup, expected) = match import.provider {
                ImportSource::Dependency(ordinal) if ordinal >= edges.len() => {
                    return Err(Unreadable::Damaged(format!(
                        // The file counts library ordinals from 1.
                        "an import has the unknown library ordinal {}",
                        ordinal + 1
                    )));
                }
                ImportSource::Dependency(ordinal) => {
                    let edge = edges.start + ordinal;
                    (self.find_in_dependency(edge, name), Some(edge))
                }
                ImportSource::Itself => (self.find_in(client, name), Some(nodes[client].loaded_by)),
                ImportSource::Executable => match self.graph.context.executable {
                    Some(main) => (self.find_in(main, name), Some(nodes[main].loaded_by)),
                    None => (Err(Some(Uncertainty::UnknownExecutable)), None),
                },
                ImportSource::Flat | ImportSource::WeakDefinition => {
                    (self.find_flat(client, import), None)
                }
            };
            let Err(uncertainty) = lookup else { continue };
            let mut missing = Unbound {
                client,
                symbol: Name::new(name),
                expected,
                // Python, like most hosts, opens plug-ins with RTLD_NOW, which binds lazy imports.
                lazy: import.lazy && nodes[client].loaded_by < self.launch_edges,
                uncertainty,
                loader_message: String::new(),
            };
            if uncertainty.is_none() {
                let is_weak_definition = import.provider == ImportSource::WeakDefinition;
                missing.loader_message = message::unbound(self.graph, &missing, is_weak_definition);
            }
            unbound.push(missing);
        }
        Ok(())
    }

    /// The indexes of the non-weak imports that a direct lookup does not find. The result depends
    /// only on the client and its direct dependencies, so all the loads of an audit share it.
    fn first_pass<'s>(&'s self, client: NodeId, symbols: &'s macho::MachOSymbols) -> Arc<[usize]> {
        let edges = self.graph.edges_of(client);
        let mut key = vec![self.identity(Some(client))];
        key.extend(edges.iter().map(|edge| self.identity(edge.resolved)));
        self.dyld.machine.dyld.first_pass.get(&key, || {
            // A cursor remembers a position in an export trie, which speeds up the next lookup.
            let mut own_cursor = Cursor::default();
            let mut cursors: Vec<Cursor> = edges.iter().map(|_| Cursor::default()).collect();
            let defines_weak = self.defines_weak(client);
            let mut remaining = Vec::new();
            for (index, import) in symbols.imports().enumerate() {
                if import.weak {
                    continue;
                }
                let name = import.name;
                let is_found = match import.provider {
                    ImportSource::Dependency(ordinal) => {
                        let node = edges.get(ordinal).and_then(|edge| edge.resolved);
                        node.is_some_and(|id| {
                            self.exports_directly(id, &mut cursors[ordinal], name)
                        })
                    }
                    // The executable is not part of the cache key, so this waits for the second
                    // pass.
                    ImportSource::Executable => false,
                    ImportSource::WeakDefinition if !defines_weak => false,
                    _ => symbols.next_export(&mut own_cursor, name) == Some(Export::Here),
                };
                if !is_found {
                    remaining.push(index);
                }
            }
            remaining.into()
        })
    }

    /// A number that identifies a library's exports across loads: the address of its cached data, 0
    /// for a missing library, or 1 for an assumed one.
    fn identity(&self, node: Option<NodeId>) -> usize {
        let Some(node) = node else { return 0 };
        let image = &self.graph.nodes[node].image;
        match (&self.dyld.states[node].folded, image, &self.stubs[node]) {
            (Some(folded), _, _) => Arc::as_ptr(folded).addr(),
            (_, Some(image), _) => Arc::as_ptr(image).addr(),
            (_, _, Some(stub)) => Arc::as_ptr(stub).addr(),
            (None, None, None) => 1,
        }
    }

    /// The lookup of the first pass, which searches no other node. A system library that is only
    /// assumed to exist counts as exporting everything.
    fn exports_directly<'s>(
        &'s self,
        node: NodeId,
        cursor: &mut Cursor<'s>,
        name: &'s [u8],
    ) -> bool {
        match self.graph.nodes[node].origin {
            Origin::Assumed => true,
            Origin::Sdk => self.stub_exports(node, name),
            _ if self.folded_exports(node, name, LookupScope::Reexported) == Some(true) => true,
            _ => {
                self.symbols(node)
                    .and_then(|symbols| symbols.next_export(cursor, name))
                    == Some(Export::Here)
            }
        }
    }

    fn find_in_dependency(&self, edge: usize, name: &[u8]) -> LookupResult {
        let edge = &self.graph.edges[edge];
        match edge.resolved {
            Some(node) => self.find_in(node, name),
            // R39: an import that is not weak still fails when its weak library is absent.
            None if !edge.is_fatal() => Err(None),
            None => Err(Some(Uncertainty::MissingLibrary)),
        }
    }

    /// Searches a library's own exports, and then the libraries that it re-exports, depth first.
    fn find_in(&self, library: NodeId, name: &[u8]) -> LookupResult {
        let mut uncertainty = None;
        let mut seen = HashSet::default();
        let mut pending = vec![(library, name)];
        while let Some((node, name)) = pending.pop() {
            if let Some(stub) = &self.stubs[node] {
                if stub.has(name) {
                    return Ok(());
                }
                if stub.is_partial {
                    uncertainty.get_or_insert(Uncertainty::AssumedLibrary);
                }
                continue;
            }
            match self.folded_exports(node, name, LookupScope::Reexported) {
                Some(true) => return Ok(()),
                Some(false) => continue,
                None => {}
            }
            let Some(symbols) = self.symbols(node) else {
                uncertainty.get_or_insert(match self.graph.nodes[node].origin {
                    Origin::Assumed => Uncertainty::AssumedLibrary,
                    _ => Uncertainty::MissingLibrary,
                });
                continue;
            };
            let export = symbols.export(name);
            if export == Some(Export::Here) {
                return Ok(());
            }
            for (index, edge) in self.graph.edges_of(node).iter().enumerate().rev() {
                // A single symbol may be re-exported from one dependency, even under another name.
                let name = match export {
                    Some(Export::From(dependency, renamed)) if dependency == index => renamed,
                    None if edge.dependency.linkage.reexport => name,
                    _ => continue,
                };
                match edge.resolved {
                    Some(next) if seen.insert((next, name)) => pending.push((next, name)),
                    None if edge.is_fatal() => {
                        uncertainty = uncertainty.or(Some(Uncertainty::MissingLibrary))
                    }
                    _ => {}
                }
            }
        }
        Err(uncertainty)
    }

    /// Searches every loaded image, for a flat-namespace import or a weak definition.
    fn find_flat(&self, client: NodeId, import: MachOImport) -> LookupResult {
        // A lazy import is bound when it is called, by which time more may have been opened.
        let visible_images = if import.lazy {
            self.graph.nodes.len()
        } else {
            self.dyld.states[client].visible_images
        };
        let scope = match import.provider {
            ImportSource::Flat => LookupScope::All,
            _ => LookupScope::WeakDefiners,
        };
        let is_in_scope = |node| scope == LookupScope::All || self.defines_weak(node);
        let name = import.name;
        if (0..visible_images).any(|node| self.stub_exports(node, name))
            || (0..visible_images).any(|node| is_in_scope(node) && self.has_own_export(node, name))
            || (0..visible_images).any(|node| self.folded_exports(node, name, scope) == Some(true))
        {
            Ok(())
        } else if self
            .first_failed_load
            .is_some_and(|images| import.lazy || images <= visible_images)
        {
            Err(Some(Uncertainty::MissingLibrary))
        } else {
            Err(self.flat_uncertainty(client, import))
        }
    }

    /// What might define a symbol that no loaded image has, given that no library failed to load.
    fn flat_uncertainty(&self, client: NodeId, import: MachOImport) -> Option<Uncertainty> {
        // In a two-level namespace, the linker records the library of each symbol that it finds. So
        // a flat import is one that it did not find in any library.
        let was_not_linked = import.provider == ImportSource::Flat
            && self
                .dyld
                .macho(client)
                .is_some_and(|macho| macho.is_two_level());
        if self.has_unseen_libraries && !was_not_linked {
            Some(Uncertainty::AssumedLibrary)
        } else if self.graph.context.executable.is_none() {
            Some(Uncertainty::UnknownHost)
        } else {
            self.has_unseen_libraries
                .then_some(Uncertainty::UnlinkedLibrary)
        }
    }

    /// Whether the image's own export trie has the symbol. A re-export counts unless its target is
    /// certainly missing.
    fn has_own_export(&self, node: NodeId, name: &[u8]) -> bool {
        match self.symbols(node).and_then(|symbols| symbols.export(name)) {
            Some(Export::Here) => true,
            Some(Export::From(..)) => self.find_in(node, name) != Err(None),
            None => false,
        }
    }

    fn defines_weak(&self, node: NodeId) -> bool {
        self.dyld.macho(node).is_some_and(MachO::defines_weak)
    }
}

/// Implements [`crate::loader::Loader::coverage`].
pub fn coverage(
    machine: &Machine,
    graph: &Graph,
    edge: usize,
    file: &FileRef,
    candidate: &Image,
) -> Option<Coverage> {
    let client = &graph.nodes[graph.edges[edge].client?];
    let provider = ImportSource::Dependency(client.edges.clone().position(|index| index == edge)?);
    let imports = machine.symbols(client.file.as_ref()?, client.image.as_ref()?);
    let (imports, exports) = (imports.ok()?, machine.symbols(file, candidate).ok()?);
    let (imports, exports) = (imports.macho()?, exports.macho()?);
    let mut needed: Vec<_> = imports
        .imports()
        .filter(|import| import.provider == provider && !import.weak)
        .map(|import| import.name)
        .collect();
    needed.sort_unstable();
    needed.dedup();
    let missing = needed.iter().filter(|name| exports.export(name).is_none());
    let missing: Vec<_> = missing.map(Name::new).collect();
    // The missing symbols may be in a re-exported library, which only a full load would show.
    let mut dependencies = candidate.dependencies.iter();
    if !missing.is_empty() && dependencies.any(|dependency| dependency.linkage.reexport) {
        return None;
    }
    let needed = needed.len();
    Some(Coverage { needed, missing })
}
