//! The search for the name of one library, as in dyld's `getLoader`: first among the loaded images,
//! and then at each *candidate* path from `candidates.rs`, which `probe.rs` tests.
//!
//! Rn is a rule in `docs/dyld-rules.md`. dyld4 replaced dyld2 in macOS 12.

use std::ops::ControlFlow::{self, Break, Continue};

use super::candidates::{Candidate, PathGenerator};
use super::probe::FoundLibrary;
use super::state::{DyldState, LoadOptions};
use crate::model::*;
use crate::vfs::Case;

/// The limit on the paths that one load may try, as counted by [`Attempt::weight`] and
/// [`MissingPaths::weight`]. A real process tries a few thousand.
pub const MAX_SEARCH_COST: usize = 2_000_000;

/// The paths that were tried, and the library that was accepted.
type SearchResult = (Vec<Attempt>, Option<FoundLibrary>);

impl DyldState<'_> {
    pub fn is_past_search_limit(&self) -> bool {
        self.search_cost.get() > MAX_SEARCH_COST
    }

    /// Counts a candidate toward the limit. Past the limit, ends the search with nothing found.
    fn add_cost<T>(&self, candidate: &Candidate) -> ControlFlow<Option<T>> {
        let absent = candidate.absent_before.as_deref();
        let cost = Attempt::weight(&candidate.path) + absent.map_or(0, MissingPaths::weight);
        self.search_cost.update(|total| total + cost);
        if self.is_past_search_limit() {
            return Break(None);
        }
        Continue(())
    }

    pub fn search(&self, options: &LoadOptions, name: &Name) -> SearchResult {
        if let Some(node) = self.loaded_by_name(options, name) {
            return self.already_loaded(node);
        }
        // R30: the cache knows a library by its install name, its aliases and its real path.
        let real = self.real_path(options, name);
        let mut spellings = std::iter::once(name).chain(&real);
        let install_name = spellings.find_map(|path| self.system_install_name(path));
        let name = install_name.as_ref().unwrap_or(name);
        if self.policy.is_dyld2()
            && let Some(node) = self.loaded_candidate(options, name)
        {
            return self.already_loaded(node);
        }
        let mut tried = Vec::new();
        let mut library = self.try_candidates(options, name, &mut tried);
        // R8, step 6: as a last resort, dyld4 repeats the search with the real path.
        if library.is_none()
            && !self.policy.is_dyld2()
            && let Some(real) = &real
            && !name.starts_with(real)
        {
            library = self.try_candidates(options, real, &mut tried);
        }
        (tried, library)
    }

    /// R5, R15: some names match a loaded image before any path is tried.
    fn loaded_by_name(&self, options: &LoadOptions, name: &Name) -> Option<NodeId> {
        let purpose = options.purpose;
        if name.starts_with(b"@rpath/") || (purpose == Purpose::Link && name.is_absolute()) {
            self.by_name.get(name).copied()
        } else if purpose == Purpose::Open && !name.contains(&b'/') {
            let name = Name::concat(&[b"@rpath/", name]);
            self.by_name.get(&name).copied()
        } else {
            None
        }
    }

    /// R46: dyld2 compares every candidate with the loaded images before it opens any file.
    fn loaded_candidate(&self, options: &LoadOptions, name: &Name) -> Option<NodeId> {
        let handler = &mut |candidate: Candidate| {
            self.add_cost(&candidate)?;
            let loaded = self.by_name.get(&candidate.path);
            loaded.map_or(Continue(()), |&node| Break(Some(node)))
        };
        let mut paths = PathGenerator::new(self, options, name, handler);
        paths.primary_paths().break_value()?
    }

    fn already_loaded(&self, node: NodeId) -> SearchResult {
        let path = self.graph.nodes[node].path.clone();
        let attempt = Attempt::new(path, Rule::LoadedName, Outcome::AlreadyLoaded);
        (vec![attempt], Some(FoundLibrary::Loaded(node)))
    }

    /// Probes the candidates for `name` until one is accepted, and appends each to `tried`.
    fn try_candidates(
        &self,
        options: &LoadOptions,
        name: &Name,
        tried: &mut Vec<Attempt>,
    ) -> Option<FoundLibrary> {
        let handler = &mut |candidate: Candidate| {
            self.add_cost(&candidate)?;
            let (outcome, library, miscased) = match self.probe(options, name, &candidate) {
                Ok((library, miscased)) => (library.outcome(), Some(library), miscased),
                Err(outcome) => (outcome, None, false),
            };
            tried.push(Attempt {
                short: matches!(outcome, Outcome::Unreadable(_))
                    && self.is_shorter_than_a_page(&candidate.path),
                path: candidate.path,
                rule: candidate.rule,
                outcome,
                miscased,
                after: candidate.absent_before,
            });
            library.map_or(Continue(()), |library| Break(Some(library)))
        };
        let mut paths = PathGenerator::new(self, options, name, handler);
        match paths.primary_paths() {
            Break(library) => library,
            Continue(()) => paths.fallback_paths().break_value()?,
        }
    }

    /// dyld's `realpath` of a load path, or `None` for the kinds of path that dyld does not
    /// resolve. If the file does not exist, only its directory is resolved.
    fn real_path(&self, options: &LoadOptions, name: &Name) -> Option<Name> {
        let opens_bare_name = options.purpose == Purpose::Open && !name.contains(&b'/');
        if name.starts_with(b"@") || opens_bare_name || self.security.rejects_as_relative(name) {
            return None;
        }
        let target = &self.machine.target;
        if !name.is_empty()
            && let Ok(found) = target.lookup(&self.process.absolute(name), Case::Ignore)
        {
            return Some(found.path);
        }
        let dir = match name.iter().rposition(|&byte| byte == b'/') {
            Some(0) => return None,
            Some(slash) => self.process.absolute(&Name::new(&name[..slash])),
            None => self.process.cwd.clone(),
        };
        let dir = target.lookup(&dir, Case::Ignore).ok()?.path;
        // dyld adds the slash even after the root directory.
        Some(Name::concat(&[&dir, b"/", &name.leaf()]))
    }
}
