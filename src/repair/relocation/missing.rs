//! Handles the libraries that a binary does not find when it is loaded by itself.
//!
//! Such a binary may still work, as a plug-in does in a program that has its library loaded. So the
//! resolver first collects these dependencies, and settles them when the pending loads are done: it
//! leaves one alone if it is known to be loaded first, or else redirects it to a library found
//! elsewhere. What remains is an error.

use foldhash::HashMap;

use super::external::rpaths_for;
use super::resolve::{RedirectSource, Resolver};
use crate::diagnose::audit::Load;
use crate::diagnose::{self, Reach, Simulation};
use crate::loader::VariableRank;
use crate::model::*;
use crate::package::{self, Supplier, python};

/// A dependency that did not resolve, and is not settled yet.
pub struct UnresolvedDependency {
    client: Name,
    name: Name,
    /// The part of the name that is appended to an rpath, such as `libz.dylib` in
    /// `@rpath/libz.dylib`. `None` if the name is a path.
    tail: Option<Name>,
    arch: Arch,
    /// The process settings for loading the library, once it is found.
    settings: Load,
    finding: Finding,
    /// The tree has a library with this install name, which is used if it is loaded first.
    may_be_loaded_first: bool,
    /// The rpaths that may find the library once the tree is installed, as pairs of owner and
    /// rpath.
    useful_rpaths: Vec<(Name, Name)>,
}

impl Resolver<'_> {
    /// Records the edges of one load that found no library. `failed` has each with its client.
    pub fn record_missing(&mut self, load: &Load, sim: Simulation, failed: Vec<(NodeId, &Edge)>) {
        let mut findings = None;
        for (id, edge) in failed {
            let (client, name) = (sim.path(id), &edge.dependency.name);
            let settings = with_inherited_rpaths(load, sim, id);
            // The loader found this library but rejected it. Ship it: the planner fixes the copy
            // later.
            let rejected = edge
                .tried
                .iter()
                .find(|one| matches!(one.outcome, Outcome::Unsigned | Outcome::DuplicateRpath(_)));
            if let Some(library) = rejected.and_then(|attempt| sim.file(&attempt.path)) {
                self.supply(
                    client,
                    name,
                    &library.path,
                    sim.graph.context.arch,
                    &settings,
                );
                continue;
            }
            if edge.dependency.linkage.may_be_missing() {
                self.handle_weak_library(&settings, sim, id, edge);
                continue;
            }
            let findings: &HashMap<_, _> = findings.get_or_insert_with(|| {
                // Reversed, so that the first finding for a dependency is the one left in the map.
                let all = diagnose::findings(sim).into_iter().rev();
                all.map(|finding| ((finding.image.clone(), finding.dependency.clone()), finding))
                    .collect()
            });
            let tail = sim.loader.rpath_tail(name).map(Name::new);
            let Some(finding) = findings.get(&(Some(client.clone()), Some(name.clone()))) else {
                continue;
            };
            // Two warnings count as errors here. A library that this release of the loader skips is
            // fatal in the next release, and a library that only an unknown host might supply has
            // to be shipped.
            let is_fatal = finding.is_error()
                || finding.code() == Code::LibrarySkipped
                || (tail.is_some() && finding.has_cause(Code::HostUnknown));
            if !is_fatal {
                continue;
            }
            let is_installed_separately =
                package::is_installed_separately(&sim.graph.context.subject);
            self.missing.push(UnresolvedDependency {
                client: client.clone(),
                name: name.clone(),
                may_be_loaded_first: tail.is_some()
                    && !is_installed_separately
                    && self.by_install_name.could_serve(sim.graph, edge),
                tail,
                arch: sim.graph.context.arch,
                settings,
                finding: finding.clone(),
                useful_rpaths: rpaths_for(sim, edge),
            });
        }
    }

    /// A missing weak library is shipped if `--search` finds it. Otherwise its rpaths are kept,
    /// since it may exist on the user's machine.
    fn handle_weak_library(
        &mut self,
        settings: &Load,
        sim: Simulation,
        client: NodeId,
        edge: &Edge,
    ) {
        let (name, arch) = (&edge.dependency.name, sim.graph.context.arch);
        let offered = diagnose::offered(sim, client, name);
        if !offered
            .is_some_and(|library| self.supply(sim.path(client), name, &library, arch, settings))
        {
            self.keep_rpaths_for(sim, edge);
        }
    }

    /// Redirects the dependency `name` of `client` to `library`, or to the member that replaces it,
    /// and queues that for loading. Returns whether the dependency is settled.
    pub fn supply(
        &mut self,
        client: &Name,
        name: &Name,
        library: &Name,
        arch: Arch,
        settings: &Load,
    ) -> bool {
        let Ok(library) = self.machine.subject(library).map(|found| found.file.path) else {
            return false;
        };
        let format = settings.loader.runtime().format();
        if self.job.scope.excludes_at(name, &library, format) {
            self.needs.left_out.insert((Supplier::User, name.leaf()));
            return true;
        }
        let member = self.member_for(client, name, &library, arch);
        let Some(member) = member.filter(|member| !package::is_for_newer_cpu(member)) else {
            return false;
        };
        self.redirect(client, name, &member, RedirectSource::Search);
        self.queue(settings, member);
        true
    }

    /// Tries these sources for each missing library: what the tree's programs load by that name,
    /// what their rpaths would find, what the diagnosis located, and what is copied for another
    /// client. A library that none of them has stays in the list.
    pub fn settle_missing(&mut self) {
        for missing in std::mem::take(&mut self.missing) {
            if self.is_loaded_first(&missing) {
                let key = FindingKey {
                    code: Code::LibraryNotLoaded,
                    ..missing.finding.key()
                };
                self.needs.left_alone.push(key);
                continue;
            }
            let (client, name, arch) = (&missing.client, &missing.name, missing.arch);
            let inherited = missing.tail.as_ref().and_then(|tail| {
                let all = self.programs.inherited_libraries(self.machine, arch, tail);
                all.into_iter().next()
            });
            let sources = [
                self.loaded_by_programs(&missing).cloned(),
                inherited.as_ref().map(|found| found.library.clone()),
                missing.finding.library.clone(),
                self.copied_as(name),
            ];
            let mut sources = sources.iter().flatten();
            if sources.any(|library| self.supply(client, name, library, arch, &missing.settings)) {
                continue;
            }
            // The plug-in works in that program today, and must go on doing so.
            if let Some(inherited) = inherited {
                self.keep_rpath(&inherited.program, &inherited.rpath);
            }
            self.missing.push(missing);
        }
    }

    /// Handles the libraries that are still missing at the end. For `bundle` they are errors. For
    /// `fix` the rest of the repair goes ahead, and the final audit reports them.
    pub fn give_up_on_missing(&mut self) {
        for missing in std::mem::take(&mut self.missing) {
            if self.job.copies_libraries {
                let mut finding = missing.finding;
                finding.question = Question::Portable;
                // Whichever program opens the file, the library has to be shipped.
                if finding.issue == Issue::DependsOnHost {
                    finding.issue = Issue::NotLoaded(Purpose::Link);
                }
                self.fail(finding);
            }
            for (owner, entry) in missing.useful_rpaths {
                self.keep_rpath(&owner, &entry);
            }
        }
    }

    /// Whether there is evidence that a plug-in works as it is, because its library is always
    /// loaded before it.
    fn is_loaded_first(&self, missing: &UnresolvedDependency) -> bool {
        if !missing.may_be_loaded_first {
            return false;
        }
        let Ok(client) = self.machine.subject(&missing.client) else {
            return false;
        };
        if package::is_loaded_before_its_clients(&missing.name) {
            return true;
        }
        if !self.in_tree(&missing.client) {
            return false;
        }
        // A vendor's certificate shows that the file was meant to be shipped like this.
        if super::rewrite::keeps_certificate(self.job.consent, &client) {
            return true;
        }
        // Otherwise the client must need no edit, and be either a plug-in of a program in the tree
        // that loads the library, or part of an installed Python package.
        let member = &self.needs.members[&missing.client];
        let needs_no_edit = member.redirects.is_empty()
            && member.rpaths.values().all(|reach| {
                reach.moves_with_tree()
                    || !matches!(reach, Reach::Inside { .. } | Reach::Outside(_))
            });
        let is_for_program = !self.job.package.is_wheel()
            && !python::is_named_as_module(&missing.client)
            && self
                .loaded_by_programs(missing)
                .is_some_and(|library| self.in_tree(library));
        needs_no_edit
            && (is_for_program || python::is_installed(&self.machine.target, &missing.client))
    }

    /// The library that the tree's programs load by that name.
    fn loaded_by_programs(&self, missing: &UnresolvedDependency) -> Option<&Name> {
        Some(self.programs.library(missing.arch, &missing.name)?.0)
    }

    /// An outside library with the install name `name` that is copied in for another client.
    fn copied_as(&self, name: &Name) -> Option<Name> {
        let mut copies = self.needs.members.keys().filter(|path| !self.in_tree(path));
        let copy = copies.find(|path| {
            self.machine
                .subject(path)
                .is_ok_and(|copy| copy.install_name() == Some(name))
        });
        copy.cloned()
    }
}

/// Returns `load` with the directories of the client's rpaths in the loader's fallback variables. A
/// library of that client can then be loaded by itself, as if it inherited those rpaths.
fn with_inherited_rpaths(load: &Load, sim: Simulation, client: NodeId) -> Load {
    let all = sim.loader.constants().search_variables.iter();
    let mut variables = all
        .filter(|one| one.rank == VariableRank::Fallback)
        .peekable();
    if variables.peek().is_none() {
        return load.clone();
    }
    let dirs = sim.loader.rpath_dirs(sim.graph, sim.process, client);
    if dirs.is_empty() {
        return load.clone();
    }
    let values = variables.map(|variable| {
        let all = dirs.iter().chain(load.process.variable(variable.name));
        (variable.name, Name::new(bstr::join(":", all)))
    });
    load.with_variables(&values.collect::<Vec<_>>())
}
