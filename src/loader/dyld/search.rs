//! The search for one load path, as in dyld's `getLoader`: first among the loaded images, and then
//! at each candidate path in turn (R5, R8, R15, R30, R46).

use std::ops::ControlFlow::{self, Break, Continue};

use super::candidates::{Candidate, PathGenerator};
use super::probe::FoundLibrary;
use super::walk::{DyldState, LoadOptions};
use crate::model::*;
use crate::vfs::Case;

/// The limit on the paths that one load may try, as counted by [`Attempt::weight`] and
/// [`MissingPaths::weight`]. A real process tries a few thousand.
pub const MAX_ATTEMPTS: usize = 2_000_000;

impl DyldState<'_> {
    pub fn is_past_limit(&self) -> bool {
        self.search_cost.get() > MAX_ATTEMPTS
    }

    /// Counts a candidate toward the limit. Past the limit, ends the search with nothing found.
    fn count<T>(&self, candidate: &Candidate) -> ControlFlow<Option<T>> {
        let absent = candidate
            .absent_before
            .as_deref()
            .map_or(0, MissingPaths::weight);
        self.search_cost
            .update(|cost| cost + absent + Attempt::weight(&candidate.path));
        if self.is_past_limit() {
            Break(None)
        } else {
            Continue(())
        }
    }

    /// Returns the paths that were tried for `name`, and the library that was accepted.
    pub fn search(
        &self,
        options: &LoadOptions,
        name: &Name,
    ) -> (Vec<Attempt>, Option<FoundLibrary>) {
        if let Some(node) = self.loaded_by_name(options, name) {
            return self.already_loaded(node);
        }
        // R30: the cache knows a library by its install name, its aliases and its real path.
        let real = self.real_path(options, name);
        let cached = self
            .cached_name(name)
            .or_else(|| self.cached_name(real.as_ref()?));
        let name = cached.as_ref().unwrap_or(name);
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
            self.count(&candidate)?;
            let loaded = self.by_name.get(&candidate.path);
            loaded.map_or(Continue(()), |&node| Break(Some(node)))
        };
        let mut paths = PathGenerator::new(self, options, name, handler);
        paths.main_steps().break_value()?
    }

    fn already_loaded(&self, node: NodeId) -> (Vec<Attempt>, Option<FoundLibrary>) {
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
            self.count(&candidate)?;
            let (outcome, miscased, flow) = match self.probe(options, name, &candidate) {
                Ok((library, miscased)) => (library.outcome(), miscased, Break(Some(library))),
                Err(outcome) => (outcome, false, Continue(())),
            };
            let short = matches!(outcome, Outcome::Unreadable(_))
                && self.is_shorter_than_a_page(&candidate.path);
            tried.push(Attempt {
                path: candidate.path,
                rule: candidate.rule,
                outcome,
                miscased,
                short,
                after: candidate.absent_before,
            });
            flow
        };
        let mut paths = PathGenerator::new(self, options, name, handler);
        match paths.main_steps() {
            Break(library) => library,
            Continue(()) => paths.fallbacks().break_value()?,
        }
    }

    /// dyld's `realpath` of a load path, or `None` for the kinds of path that dyld does not
    /// resolve. If the file does not exist, only its directory is resolved.
    fn real_path(&self, options: &LoadOptions, name: &Name) -> Option<Name> {
        let opens_name_without_slash = options.purpose == Purpose::Open && !name.contains(&b'/');
        if name.starts_with(b"@")
            || opens_name_without_slash
            || (!name.is_absolute() && self.security.ignores_variables.is_some())
        {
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
