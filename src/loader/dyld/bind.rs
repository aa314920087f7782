//! Looks up each import of each loaded image (the *client*) as dyld would, and returns the symbols
//! that are missing. See rules R38-R40 in `docs/dyld-rules.md`.
//!
//! A Mach-O import says where dyld must look: in one dependency, in the image itself, in the
//! executable, or in every image (a *flat* lookup). Imports are checked in two passes. The first
//! drops the ones that are found by a direct lookup, and its result is cached across loads. The
//! second follows re-exports and searches other images for the few that remain.

use std::sync::Arc;

use super::exports::{Exports, Lookup};
use super::folding::LookupScope;
use super::message;
use super::state::DyldState;
use crate::format::macho::{Cursor, Export, ImportSource, MachOImport, MachOSymbols};
use crate::model::macho::MachO;
use crate::model::*;

struct Binder<'a> {
    dyld: &'a DyldState<'a>,
    graph: &'a Graph,
    exports: Exports<'a>,
    /// The real process has system libraries whose symbols cannot be inspected here.
    has_unseen_libraries: bool,
    /// If a library failed to load, the smallest `visible_images` with which it would be visible.
    missing_library_visible_from: Option<usize>,
    /// How many edges of the graph come before the first `dlopen`.
    launch_edges: usize,
}

/// Returns the imports that were not found, and the images whose symbol tables are damaged.
pub fn check(dyld: &DyldState) -> (Vec<Unbound>, Vec<(NodeId, Unreadable)>) {
    let graph = &dyld.graph;
    let failed = graph.edges.iter().filter(|edge| edge.is_fatal());
    let visible_from = failed.map(|edge| match (edge.purpose, edge.client) {
        (Purpose::Link, Some(client)) => dyld.states[client].visible_images,
        // The file that could not be opened would have come after every image of the launch.
        (Purpose::Open, Some(main)) => dyld.states[main].visible_images + 1,
        // The launch itself failed, which affects every image.
        _ => 0,
    });
    let mut origins = graph.nodes.iter().map(|node| node.origin);
    let binder = Binder {
        dyld,
        graph,
        exports: Exports::new(dyld),
        // A stub in the SDK does not list the other libraries that its library loads.
        has_unseen_libraries: origins.any(|origin| matches!(origin, Origin::Assumed | Origin::Sdk)),
        missing_library_visible_from: visible_from.min(),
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
    /// Appends the imports of `client` that are not found to `unbound`.
    fn bind(&self, client: NodeId, unbound: &mut Vec<Unbound>) -> Result<(), Unreadable> {
        if let Some(Err(why)) = self.exports.read_table(client) {
            return Err(why.clone());
        }
        let Some(table) = self.exports.table(client) else {
            return Ok(());
        };
        for &index in self.first_pass(client, table).iter() {
            let import = table.import(index);
            let expected = self.expected_edge(client, import)?;
            let uncertainty = match self.second_pass(client, import, expected) {
                Lookup::Found => continue,
                Lookup::Missing => None,
                Lookup::Uncertain(why) => Some(why),
            };
            let mut missing = Unbound {
                client,
                symbol: Name::new(import.name),
                expected,
                // Python, like most programs, opens plug-ins with RTLD_NOW, so nothing stays lazy.
                lazy: import.lazy && self.graph.nodes[client].loaded_by < self.launch_edges,
                uncertainty,
                loader_message: String::new(),
            };
            if uncertainty.is_none() {
                missing.loader_message = message::missing_symbol(self.graph, &missing, import);
            }
            unbound.push(missing);
        }
        Ok(())
    }

    /// The indexes of the non-weak imports that a direct lookup does not find. The result depends
    /// only on the client and its direct dependencies, so every load with the same ones shares it.
    fn first_pass(&self, client: NodeId, table: &MachOSymbols) -> Arc<[usize]> {
        let (exports, edges) = (&self.exports, self.graph.edges_of(client));
        let mut key = vec![exports.memo_key(Some(client))];
        key.extend(edges.iter().map(|edge| exports.memo_key(edge.resolved)));
        self.dyld.machine.dyld.first_pass.get(&key, || {
            let mut client_cursor = Cursor::default();
            let mut cursors: Vec<Cursor> = edges.iter().map(|_| Cursor::default()).collect();
            let defines_weak = self.defines_weak(client);
            let mut remaining = Vec::new();
            for (index, import) in table.imports().enumerate() {
                let name = import.name;
                let is_found = match import.provider {
                    _ if import.weak => continue,
                    ImportSource::Dependency(ordinal) => {
                        let node = edges.get(ordinal).and_then(|edge| edge.resolved);
                        node.is_some_and(|id| exports.has_directly(id, &mut cursors[ordinal], name))
                    }
                    // The executable is not part of the key, so it waits for the second pass.
                    ImportSource::Executable => false,
                    ImportSource::WeakDefinition if !defines_weak => false,
                    _ => table.next_export(&mut client_cursor, name) == Some(Export::Here),
                };
                if !is_found {
                    remaining.push(index);
                }
            }
            remaining.into()
        })
    }

    /// The index of the edge that loads the image in which `import` is looked up. `None` for a flat
    /// lookup, and for an executable that is unknown.
    fn expected_edge(
        &self,
        client: NodeId,
        import: MachOImport,
    ) -> Result<Option<usize>, Unreadable> {
        let node = &self.graph.nodes[client];
        Ok(match import.provider {
            ImportSource::Dependency(ordinal) if ordinal >= node.edges.len() => {
                // The file counts library ordinals from 1.
                let why = format!("an import has the unknown library ordinal {}", ordinal + 1);
                return Err(Unreadable::Damaged(why));
            }
            ImportSource::Dependency(ordinal) => Some(node.edges.start + ordinal),
            ImportSource::Itself => Some(node.loaded_by),
            ImportSource::Executable => self.graph.executable().map(|main| main.loaded_by),
            ImportSource::Flat | ImportSource::WeakDefinition => None,
        })
    }

    fn second_pass(&self, client: NodeId, import: MachOImport, expected: Option<usize>) -> Lookup {
        match expected.map(|index| &self.graph.edges[index]) {
            Some(edge) if let Some(node) = edge.resolved => self.exports.find(node, import.name),
            Some(edge) if edge.is_fatal() => Lookup::Uncertain(Uncertainty::MissingLibrary),
            // R39: an import that is not weak still fails when its weak library is absent.
            Some(_) => Lookup::Missing,
            None if import.provider == ImportSource::Executable => {
                Lookup::Uncertain(Uncertainty::UnknownExecutable)
            }
            None => self.find_flat(client, import),
        }
    }

    /// Searches every loaded image, for a flat-namespace import or a weak definition.
    fn find_flat(&self, client: NodeId, import: MachOImport) -> Lookup {
        // A lazy import is bound when it is called, by which time more may have been opened.
        let visible = if import.lazy {
            self.graph.nodes.len()
        } else {
            self.dyld.states[client].visible_images
        };
        let scope = match import.provider {
            ImportSource::Flat => LookupScope::All,
            _ => LookupScope::WeakDefiners,
        };
        let is_in_scope = |node| scope == LookupScope::All || self.defines_weak(node);
        let (exports, name) = (&self.exports, import.name);
        if (0..visible).any(|node| exports.is_in_stub(node, name))
            || (0..visible).any(|node| is_in_scope(node) && exports.is_in_trie(node, name))
            || (0..visible).any(|node| exports.is_in_folded(node, name, scope))
        {
            return Lookup::Found;
        }
        let missing_from = self.missing_library_visible_from;
        // In a two-level namespace, the linker records the library of each symbol that it finds. So
        // a flat import is one that it did not find in any library.
        let was_not_linked = import.provider == ImportSource::Flat
            && self.dyld.macho(client).is_some_and(MachO::is_two_level);
        if missing_from.is_some_and(|from| import.lazy || from <= visible) {
            Lookup::Uncertain(Uncertainty::MissingLibrary)
        } else if self.has_unseen_libraries && !was_not_linked {
            Lookup::Uncertain(Uncertainty::AssumedLibrary)
        } else if self.graph.context.executable.is_none() {
            Lookup::Uncertain(Uncertainty::UnknownHost)
        } else if self.has_unseen_libraries {
            Lookup::Uncertain(Uncertainty::UnlinkedLibrary)
        } else {
            Lookup::Missing
        }
    }

    fn defines_weak(&self, node: NodeId) -> bool {
        self.dyld.macho(node).is_some_and(MachO::defines_weak)
    }
}
