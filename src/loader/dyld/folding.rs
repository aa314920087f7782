//! An optimization that skips the dependencies of libraries in the shared cache.
//!
//! A real process loads some 600 cached libraries, with twenty times as many links among them. If
//! no file overrides a cached library or anything that it loads, that part of the graph is the same
//! in every process. Such a library is *folded*: its node in the graph gets no edges, and its
//! *members*, the libraries that it loads, are computed once per machine.
//!
//! Rn is a rule in `docs/dyld-rules.md`. dyld2 is the loader before macOS 12.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use foldhash::HashSet;

use super::candidates::{Candidate, PathGenerator};
use super::state::{DyldState, LoadOptions};
use super::system::DyldCache;
use super::walk::dependencies_of;
use crate::model::macho::{MachO, Platform};
use crate::model::*;
use crate::vfs::Memo;

/// A cached library and everything that it loads, directly or indirectly.
pub struct FoldedLibrary {
    cache: Arc<DyldCache>,
    /// The libraries, as indexes into the cache. The folded library itself is first.
    members: Vec<usize>,
    /// The install names of the members.
    pub names: Arc<[Name]>,
    lookups: Memo<(Name, LookupScope), bool>,
}

/// Which members of a [`FoldedLibrary`] a symbol lookup searches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum LookupScope {
    /// The library itself, and what it re-exports.
    Reexported,
    All,
    /// The members that have weak definitions.
    WeakDefiners,
}

/// Everything that determines whether a file overrides a cached library. Loads with equal keys
/// share their [`FoldingMemos`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FoldingKey {
    version: Version,
    arch: Arch,
    platform: Platform,
    variables: Vec<(&'static str, Vec<Name>)>,
    cwd: Name,
    /// Changes when a planned repair adds or removes a file, which could be an override.
    layout_revision: u64,
}

/// The results so far, by index into the cache.
#[derive(Default)]
pub struct FoldingMemos {
    may_be_overridden: Memo<usize, bool>,
    folded: Memo<usize, Option<Arc<FoldedLibrary>>>,
}

impl FoldedLibrary {
    /// Returns `None` if a required library is not in the cache, or cannot be read.
    fn collect(cache: &Arc<DyldCache>, root: usize) -> Option<Self> {
        let mut members = vec![root];
        let mut seen = HashSet::from_iter([root]);
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            next += 1;
            for dependency in dependencies_of(&*cache.image(member).ok()?) {
                match cache.file.index_of(&dependency.name) {
                    Some(index) if seen.insert(index) => members.push(index),
                    Some(_) => {}
                    // R30: a weak link to something outside the cache is not searched for.
                    None if dependency.linkage.may_be_missing() => {}
                    None => return None,
                }
            }
        }
        let name = |index: &usize| cache.file.install_name(*index).clone();
        Some(Self {
            cache: cache.clone(),
            names: members.iter().map(name).collect(),
            members,
            lookups: Memo::default(),
        })
    }

    pub fn exports(&self, symbol: &[u8], scope: LookupScope) -> bool {
        let is_in_scope = |image: Arc<Image>| {
            scope == LookupScope::All || image.macho().is_some_and(MachO::defines_weak)
        };
        self.lookups.get(&(Name::new(symbol), scope), || {
            if scope == LookupScope::Reexported {
                return self.exports_or_reexports(symbol);
            }
            self.members.iter().any(|&member| {
                self.cache.image(member).is_ok_and(is_in_scope)
                    && self.member_exports(member, symbol)
            })
        })
    }

    /// Whether a member's export trie lists `symbol`. A re-exported symbol is not followed, because
    /// the cache builder has checked it. An unreadable trie is assumed to have every symbol.
    fn member_exports(&self, member: usize, symbol: &[u8]) -> bool {
        let Ok(symbols) = self.cache.exports(member) else {
            return true;
        };
        symbols.macho().and_then(|all| all.export(symbol)).is_some()
    }

    fn exports_or_reexports(&self, symbol: &[u8]) -> bool {
        let mut pending = vec![self.members[0]];
        let mut seen = HashSet::default();
        while let Some(member) = pending.pop() {
            if self.member_exports(member, symbol) {
                return true;
            }
            let image = self.cache.image(member);
            let reexported = image
                .iter()
                .flat_map(|image| &image.dependencies)
                .filter(|dependency| dependency.linkage.reexport)
                .filter_map(|dependency| self.cache.file.index_of(&dependency.name));
            pending.extend(reexported.filter(|index| seen.insert(*index)));
        }
        false
    }
}

impl DyldState<'_> {
    /// Folds a cached library. Returns `None` if the node's dependencies have to be walked.
    pub fn try_fold(&self, node: NodeId) -> Option<Arc<FoldedLibrary>> {
        let node = &self.graph.nodes[node];
        if node.origin != Origin::Cache {
            return None;
        }
        let (cache, memos) = (self.cache.as_ref()?, self.folding.as_ref()?);
        let root = cache.file.index_of(&node.path)?;
        memos.folded.get(&root, || {
            let folded = FoldedLibrary::collect(cache, root)?;
            for (member, name) in folded.members.iter().zip(folded.names.iter()) {
                let overridden = &memos.may_be_overridden;
                if overridden.get(member, || self.may_be_overridden(name)) {
                    return None;
                }
            }
            Some(Arc::new(folded))
        })
    }

    /// The memos for this process. `None` if nothing may be folded, because overrides could depend
    /// on the load order or on the client.
    pub fn folding_memos(&self) -> Option<Arc<FoldingMemos>> {
        // R46: dyld2 compares every candidate with the images that are loaded.
        if self.cache.is_none() || !self.process.without_files.is_empty() || self.policy.is_dyld2()
        {
            return None;
        }
        let variables = self.variables.lists_before_cache();
        let mut entries = variables.iter().flat_map(|(_, list)| list);
        if entries.any(|entry| entry.starts_with(b"@")) {
            return None;
        }
        let key = FoldingKey {
            version: self.policy.macos(),
            arch: self.graph.context.arch,
            platform: self.platform,
            variables,
            cwd: self.process.cwd.clone(),
            layout_revision: self.machine.target.layout_revision(),
        };
        Some(self.machine.dyld.folding.get(&key, Arc::default))
    }

    /// R31: whether the search for the cached library `name` finds anything else first.
    fn may_be_overridden(&self, name: &Name) -> bool {
        let handler = &mut |candidate: Candidate| {
            if self.on_disk(&candidate.path).err() != Some(Outcome::Absent) {
                return Break(true);
            }
            match self.system_install_name_of(&candidate) {
                Some(cached) => Break(cached != *name),
                None => Continue(()),
            }
        };
        let options = LoadOptions::new(None, Purpose::Link);
        let mut paths = PathGenerator::new(self, &options, name, handler);
        paths.primary_paths().break_value().unwrap_or(true)
    }

    /// Whether the load has to be repeated without folding. R5: a file with the install name of a
    /// cached library is used by every later client of that name, and only a full walk shows which
    /// of the two is loaded first.
    pub fn must_unfold(&self) -> bool {
        let files = self.graph.files();
        let mut names = files.filter_map(|(_, _, image)| image.install_name.as_ref());
        !self.graph.folded.is_empty() && names.any(|name| self.system_install_name(name).is_some())
    }
}
