//! The libraries that a binary does not find when it is loaded by itself, and where they come from all the same.

use foldhash::HashMap;

use super::left_out::ways_to;
use super::resolve::Resolver;
use crate::diagnose::audit::Load;
use crate::diagnose::{self, Reach, Simulation};
use crate::loader::VariableRank;
use crate::model::*;
use crate::package::{self, Supplier, python};

pub struct Missing {
    client: Name,
    name: Name,
    /// What an rpath would have to lead to. `None` for a name that is a path.
    tail: Option<Name>,
    arch: Arch,
    /// The process in which a library that is found for it has to load.
    like: Load,
    finding: Finding,
    /// The tree has a library with this install name, which serves if it is loaded first.
    may_be_preloaded: bool,
    /// The rpaths that may lead to it once it is installed, each after the file that has it.
    ways: Vec<(Name, Name)>,
}

impl Resolver<'_> {
    /// `failed` are the edges of one load that found no library, each with its client.
    pub fn take_missing(&mut self, load: &Load, sim: Simulation, failed: Vec<(NodeId, &Edge)>) {
        let mut findings = None;
        for (id, edge) in failed {
            let (client, name) = (sim.path(id), &edge.dependency.name);
            let like = with_inherited_rpaths(load, sim, id);
            // The planner cures these, in the library's new place.
            let refused = (edge.tried.iter()).find(|attempt| {
                matches!(
                    attempt.outcome,
                    Outcome::Unsigned | Outcome::DuplicateRpath(_)
                )
            });
            if let Some(library) = refused.and_then(|attempt| sim.file(&attempt.path)) {
                self.supply(client, name, &library.path, sim.graph.context.arch, &like);
                continue;
            }
            if edge.dependency.linkage.may_be_missing() {
                self.take_weak_library(&like, sim, id, edge);
                continue;
            }
            let findings: &HashMap<_, _> = findings.get_or_insert_with(|| {
                let all = diagnose::findings(sim).into_iter().rev();
                all.map(|finding| ((finding.image.clone(), finding.dependency.clone()), finding))
                    .collect()
            });
            let tail = sim.loader.rpath_tail(name).map(Name::new);
            // A searched name that only some host might satisfy has to be shipped like any other, and a library that
            // this release of the loader skips stops the next one.
            let counts = |finding: &&Finding| {
                finding.is_error()
                    || finding.code() == Code::LibrarySkipped
                    || tail.is_some() && finding.has_cause(Code::HostUnknown)
            };
            let Some(finding) = findings
                .get(&(Some(client.clone()), Some(name.clone())))
                .filter(counts)
            else {
                continue;
            };
            let is_apart = package::is_installed_apart(&sim.graph.context.subject);
            self.missing.push(Missing {
                client: client.clone(),
                name: name.clone(),
                may_be_preloaded: tail.is_some()
                    && !is_apart
                    && self.by_install_name.could_serve(sim.graph, edge),
                tail,
                arch: sim.graph.context.arch,
                like,
                finding: finding.clone(),
                ways: ways_to(sim, edge),
            });
        }
    }

    /// A missing weak library is shipped if the user says where it is, and otherwise may still turn up.
    fn take_weak_library(&mut self, like: &Load, sim: Simulation, client: NodeId, edge: &Edge) {
        let (name, arch) = (&edge.dependency.name, sim.graph.context.arch);
        let offered = diagnose::offered(sim, client, name);
        if !offered.is_some_and(|library| self.supply(sim.path(client), name, &library, arch, like))
        {
            self.keep_ways_to(sim, edge);
        }
    }

    /// Leads a client to `library`, or to the member that serves for it. Returns whether that settles the dependency.
    pub fn supply(
        &mut self,
        client: &Name,
        name: &Name,
        library: &Name,
        arch: Arch,
        like: &Load,
    ) -> bool {
        let Some(library) = self
            .machine
            .subject(library)
            .ok()
            .map(|found| found.file.path)
        else {
            return false;
        };
        if self
            .job
            .scope
            .excludes_at(name, &library, like.loader.runtime().format())
        {
            self.needs.left_out.insert((Supplier::User, name.leaf()));
            return true;
        }
        let member = self.member_for(client, name, &library, arch);
        let Some(member) = member.filter(|member| !package::is_for_newer_cpu(member)) else {
            return false;
        };
        self.pin(client, name, &member, false);
        self.queue(like, member);
        true
    }

    /// Those that cannot be settled yet stay in the list.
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
            let Missing {
                client,
                name,
                arch,
                like,
                ..
            } = &missing;
            let lent = (missing.tail.as_ref()).and_then(|tail| {
                self.programs
                    .lent(self.machine, *arch, tail)
                    .into_iter()
                    .next()
            });
            let mut sources = (self.of_programs(&missing).cloned().into_iter())
                .chain(lent.as_ref().map(|lent| lent.library.clone()))
                .chain(missing.finding.library.clone())
                .chain(self.copied_as(name))
                .collect::<Vec<_>>()
                .into_iter();
            if sources.any(|library| self.supply(client, name, &library, *arch, like)) {
                continue;
            }
            // The plug-in works in that program today, and must go on doing so.
            if let Some(lent) = lent {
                self.keep_rpath(&lent.program, &lent.rpath);
            }
            self.missing.push(missing);
        }
    }

    /// Without copying, the proof tells of what is still missing, and the rest of the repair is made.
    pub fn give_up_on_missing(&mut self) {
        for Missing { finding, ways, .. } in std::mem::take(&mut self.missing) {
            if self.job.copies_in {
                // Whichever program opens the file, the library has to be shipped.
                let issue = match finding.issue {
                    Issue::DependsOnHost => Issue::NotLoaded(Purpose::Link),
                    other => other,
                };
                self.fail(Finding {
                    issue,
                    question: Question::Portable,
                    ..finding
                });
            }
            for (owner, entry) in ways {
                self.keep_rpath(&owner, &entry);
            }
        }
    }

    /// Whether there is evidence that a plug-in works as it is, because its library is in the process before it.
    fn is_loaded_first(&self, missing: &Missing) -> bool {
        let (Ok(client), true) = (
            self.machine.subject(&missing.client),
            missing.may_be_preloaded,
        ) else {
            return false;
        };
        if package::is_loaded_before_its_clients(&missing.name) {
            return true;
        }
        if !self.holds(&missing.client) {
            return false;
        }
        // Its vendor has shipped it like this.
        if super::rewrite::keeps_certificate(self.job.consent, &client) {
            return true;
        }
        let member = &self.needs.members[&missing.client];
        let is_relocatable = member.pins.is_empty()
            && (member.rpaths.values()).all(|reach| {
                reach.moves_with_tree()
                    || !matches!(reach, Reach::Inside { .. } | Reach::Outside(_))
            });
        let is_for_program = !self.job.package.is_wheel()
            && !python::is_named_as_module(&missing.client)
            && self
                .of_programs(missing)
                .is_some_and(|library| self.holds(library));
        is_relocatable
            && (is_for_program || python::is_installed(&self.machine.target, &missing.client))
    }

    /// The library that the tree's programs load by that name.
    fn of_programs(&self, missing: &Missing) -> Option<&Name> {
        Some(self.programs.library(missing.arch, &missing.name)?.0)
    }

    /// A plug-in may count on a library that is being copied for somebody else.
    fn copied_as(&self, name: &Name) -> Option<Name> {
        let mut copies = self.needs.members.keys().filter(|path| !self.holds(path));
        let has_name = |path: &&Name| {
            self.machine
                .subject(path)
                .is_ok_and(|copy| copy.install_name() == Some(name))
        };
        copies.find(has_name).cloned()
    }
}

/// A load in which a library that was found for `client` still has the use of the rpaths that it would inherit.
fn with_inherited_rpaths(load: &Load, sim: Simulation, client: NodeId) -> Load {
    let mut variables = sim
        .loader
        .constants()
        .search_variables
        .iter()
        .filter(|variable| variable.rank == VariableRank::Fallback)
        .peekable();
    if variables.peek().is_none() {
        return load.clone();
    }
    let dirs = sim.loader.rpath_places(sim.graph, sim.process, client);
    if dirs.is_empty() {
        return load.clone();
    }
    let values = variables.map(|variable| {
        let all = dirs.iter().chain(load.process.variable(variable.name));
        (variable.name, Name::new(bstr::join(":", all)))
    });
    load.with_variables(&values.collect::<Vec<_>>())
}
