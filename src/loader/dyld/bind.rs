//! Looking each import up as dyld would (R38-R40).

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashSet;

use super::folding::Among;
use super::message;
use super::sdk::Exports;
use super::visit::DyldState;
use crate::format::Symbols;
use crate::format::macho::{self, Cursor, Export, Import, Provider};
use crate::loader::Machine;
use crate::model::{
    Coverage, Doubt, FileRef, Graph, Image, Name, NodeId, Origin, Purpose, Unbound, Unreadable,
};

/// `Ok` when the symbol is there; otherwise what might supply it all the same.
type Lookup = Result<(), Option<Doubt>>;

type Read = Result<Arc<Symbols>, Unreadable>;

struct Binder<'a> {
    dyld: &'a DyldState<'a>,
    graph: &'a Graph,
    symbols: Vec<OnceCell<Option<Read>>>,
    stubs: Vec<Option<Arc<Exports>>>,
    has_unseen_libraries: bool,
    /// The first load that failed, by how many images there were at its end.
    first_failed_load: Option<usize>,
    /// How many edges come before the first `dlopen`.
    launch_edges: usize,
}

/// The imports that nothing supplies, and the images whose tables are damaged.
pub fn check(dyld: &DyldState) -> (Vec<Unbound>, Vec<(NodeId, Unreadable)>) {
    let graph = &dyld.graph;
    let failed_loads = graph
        .edges
        .iter()
        .filter(|edge| edge.is_fatal())
        .map(|edge| {
            match (edge.purpose, edge.client) {
                (Purpose::Link, Some(client)) => dyld.states[client].visible_images,
                // What was to be opened comes after every image that was loaded until then.
                (Purpose::Open, Some(main)) => dyld.states[main].visible_images + 1,
                _ => 0,
            }
        });
    // A stub does not say what else its library loads.
    let has_unseen_libraries =
        (graph.nodes.iter()).any(|node| matches!(node.origin, Origin::Assumed | Origin::Sdk));
    let launch_edges = graph
        .edges
        .iter()
        .take_while(|edge| edge.purpose != Purpose::Open)
        .count();
    let binder = Binder {
        launch_edges,
        dyld,
        graph,
        symbols: vec![OnceCell::new(); graph.nodes.len()],
        stubs: (0..graph.nodes.len())
            .map(|node| dyld.stubbed_exports(node))
            .collect(),
        has_unseen_libraries,
        first_failed_load: failed_loads.min(),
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
    fn read(&self, id: NodeId) -> Option<&Read> {
        let node = &self.graph.nodes[id];
        let read = || match (&node.file, &self.dyld.cache) {
            (Some(file), _) => Some(self.dyld.machine.symbols(file, node.image.as_ref()?)),
            (None, Some(cache)) => Some(cache.exports(cache.file.index_of(&node.path)?)),
            (None, None) => None,
        };
        self.symbols[id].get_or_init(read).as_ref()
    }

    fn symbols(&self, id: NodeId) -> Option<&macho::Symbols> {
        self.read(id)?.as_ref().ok()?.macho()
    }

    fn stub_has(&self, id: NodeId, name: &[u8]) -> bool {
        self.stubs[id].as_ref().is_some_and(|stub| stub.has(name))
    }

    /// `None` unless the library is folded.
    fn folded_has(&self, id: NodeId, name: &[u8], among: Among) -> Option<bool> {
        let closure = self.dyld.states[id].closure.as_ref()?;
        Some(closure.exports(name, among))
    }

    fn bind(&self, client: NodeId, unbound: &mut Vec<Unbound>) -> Result<(), Unreadable> {
        let Some(symbols) = self.symbols(client) else {
            return self
                .read(client)
                .and_then(|read| read.as_ref().err())
                .map_or(Ok(()), |why| Err(why.clone()));
        };
        let edges = &self.graph.nodes[client].edges;
        for &index in self.unsettled(client, symbols).iter() {
            let import = symbols.import(index);
            let (lookup, expected) = match import.provider {
                Provider::Dependency(ordinal) if ordinal >= edges.len() => {
                    return Err(Unreadable::Damaged(format!(
                        "an import has the unknown library ordinal {}",
                        ordinal + 1
                    )));
                }
                Provider::Dependency(ordinal) => (
                    self.through(edges.start + ordinal, import.name),
                    Some(edges.start + ordinal),
                ),
                Provider::Itself => (
                    self.within(client, import.name),
                    Some(self.graph.nodes[client].loaded_by),
                ),
                Provider::Executable => match self.graph.context.executable {
                    Some(main) => (
                        self.within(main, import.name),
                        Some(self.graph.nodes[main].loaded_by),
                    ),
                    None => (Err(Some(Doubt::UnknownExecutable)), None),
                },
                Provider::Flat | Provider::WeakDefinition => (self.anywhere(client, import), None),
            };
            let Err(doubt) = lookup else { continue };
            // Python, like most hosts, opens plug-ins with RTLD_NOW, which binds lazy imports at once.
            let lazy = import.lazy && self.graph.nodes[client].loaded_by < self.launch_edges;
            let mut missing = Unbound {
                client,
                symbol: Name::new(import.name),
                expected,
                lazy,
                doubt,
                loader_message: String::new(),
            };
            if doubt.is_none() {
                missing.loader_message = message::unbound(
                    self.graph,
                    &missing,
                    import.provider == Provider::WeakDefinition,
                );
            }
            unbound.push(missing);
        }
        Ok(())
    }

    /// Nearly every import is plainly in the library that it names. That depends only on the client and its direct
    /// libraries, so all the loads of an audit share the answer.
    fn unsettled<'s>(&'s self, client: NodeId, symbols: &'s macho::Symbols) -> Arc<[usize]> {
        let edges = self.graph.edges_of(client);
        let address = |node: Option<NodeId>| {
            let Some(node) = node else { return 0 };
            let image = &self.graph.nodes[node].image;
            match (&self.dyld.states[node].closure, image, &self.stubs[node]) {
                (Some(closure), _, _) => Arc::as_ptr(closure).addr(),
                (_, Some(image), _) => Arc::as_ptr(image).addr(),
                (_, _, Some(stub)) => Arc::as_ptr(stub).addr(),
                (None, None, None) => 1,
            }
        };
        let key = std::iter::once(Some(client))
            .chain(edges.iter().map(|edge| edge.resolved))
            .map(address)
            .collect();
        self.dyld.machine.dyld.unsettled.get(&key, || {
            let mut cursors: Vec<Cursor> = (0..=edges.len()).map(|_| Cursor::default()).collect();
            let (own, cursors) = cursors.split_last_mut().expect("one more than the edges");
            let defines_weak = self.defines_weak(client);
            let mut settled = |import: &Import<'s>| match import.provider {
                _ if import.weak => true,
                Provider::Dependency(ordinal) => edges
                    .get(ordinal)
                    .and_then(|edge| edge.resolved)
                    .is_some_and(|node| self.plainly_has(node, &mut cursors[ordinal], import.name)),
                Provider::Executable => false,
                Provider::WeakDefinition if !defines_weak => false,
                _ => matches!(symbols.next_export(own, import.name), Some(Export::Here)),
            };
            symbols
                .imports()
                .enumerate()
                .filter(|(_, import)| !settled(import))
                .map(|(index, _)| index)
                .collect()
        })
    }

    fn plainly_has<'s>(&'s self, node: NodeId, cursor: &mut Cursor<'s>, name: &'s [u8]) -> bool {
        match self.graph.nodes[node].origin {
            Origin::Assumed => true,
            Origin::Sdk => self.stub_has(node, name),
            _ if self.folded_has(node, name, Among::Reexported) == Some(true) => true,
            _ => matches!(
                self.symbols(node)
                    .and_then(|symbols| symbols.next_export(cursor, name)),
                Some(Export::Here)
            ),
        }
    }

    fn through(&self, edge: usize, name: &[u8]) -> Lookup {
        let edge = &self.graph.edges[edge];
        match edge.resolved {
            Some(node) => self.within(node, name),
            // R39: an import that is not weak still fails when its weak library is absent.
            None if !edge.is_fatal() => Err(None),
            None => Err(Some(Doubt::MissingLibrary)),
        }
    }

    /// A library's own exports, then those of the libraries that it re-exports.
    fn within(&self, library: NodeId, name: &[u8]) -> Lookup {
        let mut doubt = None;
        let mut seen = HashSet::default();
        let mut pending = vec![(library, name)];
        while let Some((node, name)) = pending.pop() {
            if let Some(stub) = &self.stubs[node] {
                if stub.has(name) {
                    return Ok(());
                }
                doubt = doubt.or(stub.is_partial.then_some(Doubt::AssumedLibrary));
                continue;
            }
            match self.folded_has(node, name, Among::Reexported) {
                Some(true) => return Ok(()),
                Some(false) => continue,
                None => {}
            }
            let Some(symbols) = self.symbols(node) else {
                let assumed = self.graph.nodes[node].origin == Origin::Assumed;
                doubt = doubt.or(Some(if assumed {
                    Doubt::AssumedLibrary
                } else {
                    Doubt::MissingLibrary
                }));
                continue;
            };
            let export = symbols.export(name);
            if matches!(export, Some(Export::Here)) {
                return Ok(());
            }
            for (index, edge) in self.graph.edges_of(node).iter().enumerate().rev() {
                let onward = match export {
                    Some(Export::From(dependency, renamed)) => {
                        (dependency == index).then_some(renamed)
                    }
                    _ => edge.dependency.linkage.reexport.then_some(name),
                };
                match (onward, edge.resolved) {
                    (Some(name), Some(next)) if seen.insert((next, name)) => {
                        pending.push((next, name))
                    }
                    (Some(_), None) if edge.is_fatal() => {
                        doubt = doubt.or(Some(Doubt::MissingLibrary))
                    }
                    _ => {}
                }
            }
        }
        Err(doubt)
    }

    fn anywhere(&self, client: NodeId, import: Import) -> Lookup {
        // A lazy import is bound when it is called, by which time more may have been opened.
        let visible_images = if import.lazy {
            self.graph.nodes.len()
        } else {
            self.dyld.states[client].visible_images
        };
        let is_searched =
            |node: &NodeId| import.provider == Provider::Flat || self.defines_weak(*node);
        let mut nodes = (0..visible_images).filter(is_searched);
        let is_in_stub = (0..visible_images).any(|node| self.stub_has(node, import.name));
        let among = match import.provider {
            Provider::Flat => Among::All,
            _ => Among::WeakDefiners,
        };
        let is_folded_away = |node| self.folded_has(node, import.name, among) == Some(true);
        if is_in_stub
            || nodes.any(|node| self.has_own_export(node, import.name))
            || (0..visible_images).any(is_folded_away)
        {
            Ok(())
        } else if self
            .first_failed_load
            .is_some_and(|images| import.lazy || images <= visible_images)
        {
            Err(Some(Doubt::MissingLibrary))
        } else {
            Err(self.flat_doubt(client, import))
        }
    }

    /// What a search of every image may overlook, besides a library that failed to load.
    fn flat_doubt(&self, client: NodeId, import: Import) -> Option<Doubt> {
        // With two levels, the linker records the library of each symbol that it finds.
        let was_not_linked = import.provider == Provider::Flat
            && (self.dyld.macho(client)).is_some_and(|macho| macho.has_two_levels());
        if self.has_unseen_libraries && !was_not_linked {
            Some(Doubt::AssumedLibrary)
        } else if self.graph.context.executable.is_none() {
            Some(Doubt::UnknownHost)
        } else {
            self.has_unseen_libraries.then_some(Doubt::UnlinkedLibrary)
        }
    }

    /// Whether the image's own table has the symbol, and one that it passes on is really there.
    fn has_own_export(&self, node: NodeId, name: &[u8]) -> bool {
        match self.symbols(node).and_then(|symbols| symbols.export(name)) {
            Some(Export::Here) => true,
            Some(Export::From(..)) => self.within(node, name) != Err(None),
            None => false,
        }
    }

    fn defines_weak(&self, node: NodeId) -> bool {
        self.dyld
            .macho(node)
            .is_some_and(|macho| macho.defines_weak())
    }
}

pub fn coverage(
    machine: &Machine,
    graph: &Graph,
    edge: usize,
    file: &FileRef,
    candidate: &Image,
) -> Option<Coverage> {
    let client = &graph.nodes[graph.edges[edge].client?];
    let provider = Provider::Dependency(client.edges.clone().position(|own| own == edge)?);
    let imports = machine
        .symbols(client.file.as_ref()?, client.image.as_ref()?)
        .ok()?;
    let exports = machine.symbols(file, candidate).ok()?;
    let (imports, exports) = (imports.macho()?, exports.macho()?);
    let mut needed: Vec<_> = imports
        .imports()
        .filter(|i| i.provider == provider && !i.weak)
        .map(|i| i.name)
        .collect();
    needed.sort_unstable();
    needed.dedup();
    let missing: Vec<_> = needed
        .iter()
        .filter(|name| exports.export(name).is_none())
        .map(Name::new)
        .collect();
    // The rest may come from a library that the candidate re-exports, which only a load can tell.
    let passes_on = candidate
        .dependencies
        .iter()
        .any(|dependency| dependency.linkage.reexport);
    (missing.is_empty() || !passes_on).then_some(Coverage {
        needed: needed.len(),
        missing,
    })
}
