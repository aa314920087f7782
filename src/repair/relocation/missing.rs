//! Handles the libraries that a binary does not find when it is loaded by itself, while its tree is
//! being relocated.
//!
//! Such a binary may still work, as a plug-in does in a program that has its library loaded. So
//! these dependencies are first collected, and *settled* once the pending loads are done: one is
//! left alone if its library is known to be loaded first, and is otherwise redirected to a library
//! found elsewhere. What remains is an error. A *member* is a binary of the finished tree.

use foldhash::HashMap;

use super::external::useful_rpaths;
use super::linked::Request;
use super::needs::RedirectSource;
use super::resolve::Resolver;
use crate::diagnose::audit::Load;
use crate::diagnose::{self, Reach, Simulation};
use crate::loader::VariableRank;
use crate::model::*;
use crate::package::{self, Supplier, python};
use crate::repair::hosts::OwnedRpath;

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
    /// The rpaths that may find the library once the tree is installed.
    useful_rpaths: Vec<OwnedRpath>,
}

impl Resolver<'_> {
    /// Records the dependencies in one load that found no library.
    pub fn record_missing(&mut self, load: &Load, failed: &[Request]) {
        let mut findings = None;
        for &request in failed {
            let (client, name, edge) = (request.client, request.name, request.edge);
            let (sim, arch) = (request.sim, request.sim.graph.context.arch);
            let settings = with_inherited_rpaths(load, sim, request.client_id);
            if let Some(library) = rejected_but_fixable(sim, edge) {
                self.supply(client, name, &library, arch, &settings);
                continue;
            }
            // A weak library is shipped if `--search` finds it. Otherwise its rpaths are kept,
            // since it may exist on the user's machine.
            if edge.dependency.linkage.may_be_missing() {
                let offered = diagnose::library_in_search_dirs(sim, request.client_id, name);
                if !offered.is_some_and(|path| self.supply(client, name, &path, arch, &settings)) {
                    self.keep_rpaths(request);
                }
                continue;
            }
            let findings = findings.get_or_insert_with(|| findings_by_dependency(sim));
            let Some(finding) = findings.get(&request.key()) else {
                continue;
            };
            let tail = sim.loader.rpath_relative_path(name).map(Name::new);
            // Two warnings count as errors here: a library that this release of the loader skips is
            // fatal in the next, and one that only an unknown host might supply must be shipped.
            let is_fatal = finding.is_error()
                || finding.code() == Code::LibrarySkipped
                || (tail.is_some() && finding.has_cause(Code::HostUnknown));
            if !is_fatal {
                continue;
            }
            self.missing.push(UnresolvedDependency {
                client: client.clone(),
                name: name.clone(),
                may_be_loaded_first: tail.is_some()
                    && !package::is_installed_separately(&sim.graph.context.subject)
                    && self.by_install_name.could_serve(sim.graph, edge),
                tail,
                arch,
                settings,
                finding: finding.clone(),
                useful_rpaths: useful_rpaths(request),
            });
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
            self.needs.record_left_out(Supplier::User, name);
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
                let mut key = missing.finding.key();
                key.code = Code::LibraryNotLoaded;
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
                self.keep_rpath(&inherited.rpath);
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
            for rpath in &missing.useful_rpaths {
                self.keep_rpath(rpath);
            }
        }
    }

    /// Whether there is evidence that a plug-in's library is always loaded before the plug-in.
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
        let member = &self.needs.members[&missing.client];
        let needs_edit = !member.redirects.is_empty() || member.rpaths.values().any(breaks_on_move);
        !needs_edit
            && (self.is_plugin_of_tree_program(missing)
                || python::is_installed(&self.machine.target, &missing.client))
    }

    /// Whether the client is presumably opened by a program in the tree that has the library.
    fn is_plugin_of_tree_program(&self, missing: &UnresolvedDependency) -> bool {
        let is_python = self.job.package.is_wheel() || python::is_named_as_module(&missing.client);
        let library = self.loaded_by_programs(missing);
        !is_python && library.is_some_and(|library| self.in_tree(library))
    }

    fn loaded_by_programs(&self, missing: &UnresolvedDependency) -> Option<&Name> {
        let (library, _) = self.programs.library(missing.arch, &missing.name)?;
        Some(library)
    }

    /// An outside library with the install name `name` that is copied in for another client.
    fn copied_as(&self, name: &Name) -> Option<Name> {
        let mut copies = self.needs.members.keys().filter(|path| !self.in_tree(path));
        let copy = copies.find(|path| {
            let file = self.machine.subject(path);
            file.is_ok_and(|file| file.install_name() == Some(name))
        });
        copy.cloned()
    }
}

fn breaks_on_move(rpath: &Reach) -> bool {
    matches!(rpath, Reach::Inside { .. } | Reach::Outside(_)) && !rpath.moves_with_tree()
}

/// A library that the loader found and rejected, for a flaw that can be fixed in its copy.
fn rejected_but_fixable(sim: Simulation, edge: &Edge) -> Option<Name> {
    use Outcome::{DuplicateRpath, Unsigned};
    let mut attempts = edge.tried.iter();
    let rejected =
        attempts.find(|attempt| matches!(attempt.outcome, Unsigned | DuplicateRpath(_)))?;
    Some(sim.file(&rejected.path)?.path)
}

/// The first finding for each client and dependency name.
fn findings_by_dependency(sim: Simulation) -> HashMap<(Name, Name), Finding> {
    let mut findings = HashMap::default();
    for finding in diagnose::findings(sim) {
        if let Some(key) = finding.image.clone().zip(finding.dependency.clone()) {
            findings.entry(key).or_insert(finding);
        }
    }
    findings
}

/// Returns `load` with the directories of the client's rpaths in the loader's fallback variables. A
/// library of that client can then be loaded by itself, as if it inherited those rpaths.
fn with_inherited_rpaths(load: &Load, sim: Simulation, client: NodeId) -> Load {
    let mut fallbacks = Vec::from_iter(sim.loader.constants().search_variables);
    fallbacks.retain(|variable| variable.rank == VariableRank::Fallback);
    if fallbacks.is_empty() {
        return load.clone();
    }
    let dirs = sim.loader.rpath_dirs(sim.graph, sim.process, client);
    if dirs.is_empty() {
        return load.clone();
    }
    let values = fallbacks.iter().map(|variable| {
        let all = dirs.iter().chain(load.process.variable(variable.name));
        (variable.name, Name::new(bstr::join(":", all)))
    });
    load.with_variables(&values.collect::<Vec<_>>())
}
