//! Answers whether one loaded library exports a symbol, for `bind.rs`.
//!
//! A library (a *node* of the graph) has its exports in one of four forms:
//!
//! - The export trie of its file, or of its image in the shared cache.
//! - A text stub in the SDK, with its re-exports already merged.
//! - A *folded* library (see `folding.rs`), which answers for everything that it loads.
//! - None, for a system library that is only assumed to exist.

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashSet;

use super::folding::LookupScope;
use super::sdk::StubExports;
use super::state::DyldState;
use crate::format::Symbols;
use crate::format::macho::{Cursor, Export, MachOSymbols};
use crate::model::{NodeId, Origin, Uncertainty, Unreadable};

#[derive(Clone, Copy, PartialEq)]
pub enum Lookup {
    Found,
    Missing,
    /// Not found, but something that cannot be inspected might define the symbol.
    Uncertain(Uncertainty),
}

type SymbolsResult = Result<Arc<Symbols>, Unreadable>;

pub struct Exports<'a> {
    dyld: &'a DyldState<'a>,
    /// Indexed by node, and read on first use. `None` for a stubbed or assumed library.
    tables: Vec<OnceCell<Option<SymbolsResult>>>,
    /// Indexed by node.
    stubs: Vec<Option<Arc<StubExports>>>,
}

impl<'a> Exports<'a> {
    pub fn new(dyld: &'a DyldState) -> Self {
        let nodes = 0..dyld.graph.nodes.len();
        Self {
            dyld,
            tables: vec![OnceCell::new(); nodes.len()],
            stubs: nodes.map(|node| dyld.sdk_exports(node)).collect(),
        }
    }

    pub fn read_table(&self, id: NodeId) -> Option<&SymbolsResult> {
        let node = &self.dyld.graph.nodes[id];
        let table = self.tables[id].get_or_init(|| match (&node.file, &self.dyld.cache) {
            (Some(file), _) => Some(self.dyld.machine.symbols(file, node.image.as_ref()?)),
            (None, Some(cache)) => Some(cache.exports(cache.file.index_of(&node.path)?)),
            (None, None) => None,
        });
        table.as_ref()
    }

    pub fn table(&self, node: NodeId) -> Option<&MachOSymbols> {
        self.read_table(node)?.as_ref().ok()?.macho()
    }

    pub fn is_in_stub(&self, node: NodeId, name: &[u8]) -> bool {
        self.stubs[node].as_ref().is_some_and(|stub| stub.has(name))
    }

    pub fn is_in_folded(&self, node: NodeId, name: &[u8], scope: LookupScope) -> bool {
        let folded = self.dyld.states[node].folded.as_ref();
        folded.is_some_and(|folded| folded.exports(name, scope))
    }

    /// A re-exported symbol counts unless its definition is certainly missing.
    pub fn is_in_trie(&self, node: NodeId, name: &[u8]) -> bool {
        match self.table(node).and_then(|table| table.export(name)) {
            Some(Export::Here) => true,
            Some(Export::From(..)) => self.find(node, name) != Lookup::Missing,
            None => false,
        }
    }

    /// A quick lookup that searches no other node. An assumed library exports everything. `cursor`
    /// remembers a position in the trie, which speeds up the next lookup.
    pub fn has_directly(&'a self, node: NodeId, cursor: &mut Cursor<'a>, name: &'a [u8]) -> bool {
        match self.dyld.graph.nodes[node].origin {
            Origin::Assumed => true,
            Origin::Sdk => self.is_in_stub(node, name),
            _ if self.is_in_folded(node, name, LookupScope::Reexported) => true,
            _ => self.table(node).and_then(|t| t.next_export(cursor, name)) == Some(Export::Here),
        }
    }

    /// Searches a library's own exports, and then the libraries that it re-exports, depth first.
    pub fn find(&self, library: NodeId, name: &[u8]) -> Lookup {
        let graph = &self.dyld.graph;
        let mut uncertainty = None;
        let mut seen = HashSet::default();
        let mut pending = vec![(library, name)];
        while let Some((node, name)) = pending.pop() {
            if self.is_in_stub(node, name) || self.is_in_folded(node, name, LookupScope::Reexported)
            {
                return Lookup::Found;
            }
            if let Some(stub) = &self.stubs[node] {
                if stub.is_partial {
                    uncertainty.get_or_insert(Uncertainty::AssumedLibrary);
                }
                continue;
            } else if self.dyld.states[node].folded.is_some() {
                continue;
            }
            let Some(table) = self.table(node) else {
                uncertainty.get_or_insert(match graph.nodes[node].origin {
                    Origin::Assumed => Uncertainty::AssumedLibrary,
                    _ => Uncertainty::MissingLibrary,
                });
                continue;
            };
            let export = table.export(name);
            if export == Some(Export::Here) {
                return Lookup::Found;
            }
            for (ordinal, edge) in graph.edges_of(node).iter().enumerate().rev() {
                // A single symbol may be re-exported from one dependency, even under another name.
                let name = match export {
                    Some(Export::From(dependency, renamed)) if dependency == ordinal => renamed,
                    None if edge.dependency.linkage.reexport => name,
                    _ => continue,
                };
                match edge.resolved {
                    Some(next) if seen.insert((next, name)) => pending.push((next, name)),
                    None if edge.is_fatal() => {
                        uncertainty.get_or_insert(Uncertainty::MissingLibrary);
                    }
                    _ => {}
                }
            }
        }
        uncertainty.map_or(Lookup::Missing, Lookup::Uncertain)
    }

    /// A number that identifies a library's exports across loads: the address of the data that the
    /// machine has cached for it, or else 0 for a missing library and 1 for an assumed one.
    pub fn memo_key(&self, node: Option<NodeId>) -> usize {
        let Some(node) = node else { return 0 };
        let image = &self.dyld.graph.nodes[node].image;
        match (&self.dyld.states[node].folded, image, &self.stubs[node]) {
            (Some(folded), _, _) => Arc::as_ptr(folded).addr(),
            (_, Some(image), _) => Arc::as_ptr(image).addr(),
            (_, _, Some(stub)) => Arc::as_ptr(stub).addr(),
            (None, None, None) => 1,
        }
    }
}
