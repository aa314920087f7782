//! The search for one name: among the loaded images, then at each candidate in turn (R5, R8, R15, R30, R46).

use std::ops::ControlFlow::{self, Break, Continue};

use super::candidates::{Candidate, Search};
use super::probe::Library;
use super::visit::{DyldState, Request};
use crate::model::*;
use crate::vfs::Case;

/// A real process makes a few thousand.
pub const MAX_ATTEMPTS: usize = 2_000_000;

impl DyldState<'_> {
    pub fn is_past_limit(&self) -> bool {
        self.attempts.get() > MAX_ATTEMPTS
    }

    /// Past the limit, it ends the search with nothing found.
    fn count<T>(&self, candidate: &Candidate) -> ControlFlow<Option<T>> {
        let passed = candidate.after.as_deref().map_or(0, Absences::weight);
        self.attempts
            .update(|attempts| attempts + passed + Attempt::weight(&candidate.path));
        if self.is_past_limit() {
            Break(None)
        } else {
            Continue(())
        }
    }

    pub fn search(&self, request: &Request, name: &Name) -> (Vec<Attempt>, Option<Library>) {
        // R5, R15: some names match a loaded image before any path is tried.
        let loaded_name = match request.purpose {
            _ if name.starts_with(b"@rpath/") => Some(name.clone()),
            Purpose::Link if name.is_absolute() => Some(name.clone()),
            Purpose::Open if !name.contains(&b'/') => Some(Name::concat(&[b"@rpath/", name])),
            _ => None,
        };
        let loaded = |node: NodeId| {
            let attempt = Attempt::new(
                self.graph.nodes[node].path.clone(),
                Rule::LoadedName,
                Outcome::AlreadyLoaded,
            );
            (vec![attempt], Some(Library::Loaded(node)))
        };
        if let Some(&node) = loaded_name.and_then(|name| self.by_name.get(&name)) {
            return loaded(node);
        }
        // R30: the cache knows a library by its install name, its aliases and its real path.
        let real = self.real_path(request, name);
        let cached = self
            .cached_name(name)
            .or_else(|| self.cached_name(real.as_ref()?));
        let name = cached.as_ref().unwrap_or(name);
        if self.policy.is_dyld2() {
            // R46: no file is opened until every candidate has been compared with the loaded images.
            let offer = &mut |candidate: Candidate| {
                self.count(&candidate)?;
                self.by_name
                    .get(&candidate.path)
                    .map_or(Continue(()), |node| Break(Some(node)))
            };
            if let Break(Some(&node)) = (Search {
                dyld: self,
                request,
                name,
                offer,
            })
            .main_steps()
            {
                return loaded(node);
            }
        }
        let mut tried = Vec::new();
        // R8, step 6: as a last resort the search runs again on the real path.
        let again = real
            .as_ref()
            .filter(|real| !self.policy.is_dyld2() && !name.starts_with(real));
        let library = std::iter::once(name).chain(again).find_map(|name| {
            let offer = &mut |candidate: Candidate| {
                self.count(&candidate)?;
                let probed = self.probe(request, name, &candidate);
                let (outcome, miscased) = match &probed {
                    Ok((library, miscased)) => (library.outcome(), *miscased),
                    Err(outcome) => (outcome.clone(), false),
                };
                let short = matches!(outcome, Outcome::Unreadable(_))
                    && self.is_shorter_than_a_page(&candidate.path);
                tried.push(Attempt {
                    path: candidate.path,
                    rule: candidate.rule,
                    outcome,
                    miscased,
                    short,
                    after: candidate.after,
                });
                probed.map_or(Continue(()), |(library, _)| Break(Some(library)))
            };
            let mut search = Search {
                dyld: self,
                request,
                name,
                offer,
            };
            search
                .main_steps()
                .break_value()
                .or_else(|| search.fallbacks().break_value())?
        });
        (tried, library)
    }

    /// Where dyld would resolve a name, its real path; for an absent leaf, only the directory is resolved.
    fn real_path(&self, request: &Request, name: &Name) -> Option<Name> {
        let opens_leaf = request.purpose == Purpose::Open && !name.contains(&b'/');
        if name.starts_with(b"@")
            || opens_leaf
            || (!name.is_absolute() && self.security.no_variables.is_some())
        {
            return None;
        }
        let path = self.process.absolute(name);
        let real = |path: &Name| {
            self.machine
                .target
                .lookup(path, Case::Ignore)
                .ok()
                .map(|found| found.path)
        };
        let in_real_dir = || {
            let slash = name.iter().rposition(|&byte| byte == b'/');
            let dir = match slash {
                Some(0) => return None,
                Some(slash) => self.process.absolute(&Name::new(&name[..slash])),
                None => self.process.cwd.clone(),
            };
            // dyld adds the slash even after the root directory.
            Some(Name::concat(&[&real(&dir)?, b"/", &name.leaf()]))
        };
        real(&path)
            .filter(|_| !name.is_empty())
            .or_else(in_real_dir)
    }
}
