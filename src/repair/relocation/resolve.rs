//! Step 1 of a relocation: works out what the tree needs, while every library is still where it
//! was.
//!
//! The resolver loads each binary of the tree, and follows its dependencies. Each dependency either
//! stays as it is, is redirected to a member, is left to the user's machine (`external.rs`), or is
//! missing (`missing.rs`). A library that is found by other means than a load is queued and loaded
//! in turn, until nothing new turns up. A *member* is a binary that the finished tree will contain.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::dlopen::hints;
use super::dlopen::{Opener, RunTimeFiles};
use super::missing::UnresolvedDependency;
use super::own_copies::OwnCopies;
use super::stand_ins::StandIns;
use super::{Relocation, RelocationRemark};
use crate::diagnose::audit::{self, ByInstallName, LinkedFrom, Load, NonPortableLink};
use crate::diagnose::{Reach, Simulation};
use crate::loader::{self, Machine};
use crate::model::*;
use crate::package::{Supplier, app};
use crate::repair::hosts::{Programs, is_program};
use crate::repair::identity::is_same_code;

/// What is known about one binary of the finished tree.
#[derive(Default)]
pub struct TreeMember {
    /// The directories in the tree that its `@loader_path` or `$ORIGIN` expands to. There are
    /// several if it is opened through links.
    pub origins: BTreeSet<Name>,
    /// Where each of its rpaths leads today.
    pub rpaths: HashMap<Name, Reach>,
    /// Its rpaths that lead out of the tree, and must be kept.
    pub needed_rpaths: HashSet<Name>,
    /// Its rpaths that found a library for a dependency that is redirected, and so are no longer
    /// needed for it.
    pub used_up_rpaths: HashSet<Name>,
    /// The real paths of the members that it links.
    pub libraries: BTreeSet<Name>,
    /// The dependencies to redirect, by name.
    pub redirects: BTreeMap<Name, Redirect>,
    /// The members that it opens with `dlopen`, by the name that it passes.
    pub opens: BTreeMap<Name, Name>,
    /// The dependencies to remove.
    pub dropped: BTreeSet<Name>,
    /// The new names of dependencies that are not shipped.
    pub renamed: BTreeMap<Name, Name>,
}

/// The member that a dependency must resolve to.
pub struct Redirect {
    pub library: Name,
    /// How the loader arrived at it.
    pub source: RedirectSource,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RedirectSource {
    Search,
    /// The loader reused a library that was already loaded. A search overrides this.
    AlreadyLoaded,
}

/// A directory outside the tree that is copied whole.
pub struct OutsideDir {
    /// The member that finds the directory by a relative path, and that path.
    pub found_by: Option<(Name, Name)>,
}

/// The resolver's result.
#[derive(Default)]
pub struct Needs {
    /// The members, by real path.
    pub members: BTreeMap<Name, TreeMember>,
    pub dirs: BTreeMap<Name, OutsideDir>,
    /// The symbolic links that a move would break, and that are repaired.
    pub links: Vec<NonPortableLink>,
    /// The intended changes of library: a client, its dependency, and the member that it may
    /// resolve to afterward. `None` stands for the system's library.
    pub replacements: BTreeSet<(Name, Name, Option<Name>)>,
    /// The names of the dependencies that will still come from outside the tree.
    pub from_elsewhere: HashSet<Name>,
    /// The file names and install names that several members share.
    pub ambiguous_names: HashSet<Name>,
    /// The file names of the libraries that someone else supplies.
    pub left_out: BTreeSet<(Supplier, Name)>,
    /// The dependencies that a wheel's user must supply, because the wheel loses its path to them.
    pub left_to_user: HashSet<Name>,
    /// The private builds of system libraries that are not copied.
    pub private_builds: BTreeSet<Name>,
    /// The missing libraries that need no fix.
    pub left_alone: Vec<FindingKey>,
    /// The programs that run with elevated privileges, such as setuid.
    pub privileged: BTreeMap<Name, Restriction>,
    pub run_time_remarks: Vec<RelocationRemark>,
    /// The errors that prevent the relocation. Nothing may be written unless this is empty.
    pub failures: Vec<Finding>,
}

impl Needs {
    /// Allows the dependency `name` of `client` to resolve to `library` afterward.
    pub fn allow_replacement(&mut self, client: &Name, name: &Name, library: Option<&Name>) {
        let replacement = (client.clone(), name.clone(), library.cloned());
        self.replacements.insert(replacement);
    }

    /// The libraries that `client` depends on, at any depth. `direct` gives a member's direct ones.
    pub fn transitive_dependencies<'a, Libraries: Iterator<Item = &'a Name>>(
        &'a self,
        client: &'a Name,
        direct: impl Fn(&'a TreeMember) -> Libraries,
    ) -> BTreeSet<&'a Name> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![client]);
        while let Some(client) = pending.pop() {
            let libraries = self.members.get(client).into_iter().flat_map(&direct);
            pending.extend(libraries.filter(|library| reached.insert(*library)));
        }
        reached
    }
}

/// The working state of this step. Its methods are spread over the sibling files, by topic.
pub struct Resolver<'a> {
    pub machine: &'a Machine,
    pub job: Relocation<'a>,
    pub needs: Needs,
    pub by_install_name: ByInstallName<'a>,
    pub own_copies: OwnCopies,
    pub stand_ins: StandIns,
    linked_from: LinkedFrom,
    pub programs: Programs,
    pub missing: Vec<UnresolvedDependency>,
    /// The members whose strings have not been scanned yet.
    pub openers: Vec<Opener>,
    pub run_time: RunTimeFiles,
    /// The loads still to run. The last one is next.
    pub pending: Vec<Load>,
    /// The binaries and framework directories that have been queued, so that none is loaded twice.
    pub queued: HashSet<(Name, Option<Arch>)>,
    /// The keys of `needs.failures`.
    reported: HashSet<FindingKey>,
    pub tree_archs: HashSet<Arch>,
    /// By client and dependency, the library that the tree supplies when no environment variable is
    /// set. This takes precedence over what the current environment finds.
    self_supplied: HashMap<(Name, Name), Name>,
}

/// Runs this step, until no load is pending.
pub fn needs(machine: &Machine, job: Relocation) -> Needs {
    // The shipped libraries must run on every CPU, so builds for newer ones are not chosen.
    let process = Process {
        has_baseline_cpu: true,
        ..job.process.without_symbols()
    };
    let mut loads = audit::loads(machine, &process, job.inventory);
    let stand_ins = StandIns::of(machine, job, &loads);
    // Programs are loaded first, those that fail before the others. They show which libraries a
    // plug-in will find already loaded.
    loads.sort_by_cached_key(|load| {
        let starts = !stand_ins.does_not_start(&load.path);
        (starts, !is_program(machine, &load.path))
    });
    // `pending` is a stack, so the first load goes last.
    loads.reverse();
    let mut resolver = Resolver {
        machine,
        job,
        needs: Needs::default(),
        by_install_name: ByInstallName::of(job.inventory),
        own_copies: OwnCopies::of(machine, job.inventory),
        linked_from: LinkedFrom::of(machine, job.inventory),
        stand_ins,
        programs: Programs::default(),
        missing: Vec::new(),
        openers: Vec::new(),
        run_time: RunTimeFiles::default(),
        tree_archs: loads.iter().filter_map(|load| load.process.arch).collect(),
        pending: loads,
        queued: HashSet::default(),
        reported: HashSet::default(),
        self_supplied: self_supplied(machine, job, &process),
    };
    resolver.handle_links(&process);
    resolver.queue_additions(&process);
    // Each of the later steps may find libraries that have to be loaded in their turn.
    while !resolver.pending.is_empty() {
        while let Some(load) = resolver.pending.pop() {
            if let Some(graph) = load.run(machine)
                && graph.context.not_simulated.is_none()
            {
                resolver.queue_if_displaced(&load, &graph);
                let sim = Simulation::new(machine, &load.process, job.scope, &graph);
                resolver.add_members(&load, sim);
            }
        }
        resolver.settle_missing();
        if resolver.pending.is_empty() {
            resolver.scan_run_time_files();
        }
    }
    resolver.give_up_on_missing();
    resolver.connect_openers_to_additions();
    resolver.report_run_time_files();
    resolver.needs.ambiguous_names = ambiguous_names(machine, &resolver.needs);
    resolver.needs
}

fn ambiguous_names(machine: &Machine, needs: &Needs) -> HashSet<Name> {
    let (mut seen, mut ambiguous) = (HashSet::default(), HashSet::default());
    for member in needs.members.keys().flat_map(|path| machine.subject(path)) {
        let names = member.install_name().into_iter().chain([&member.file.path]);
        for name in names.map(Name::leaf).collect::<BTreeSet<_>>() {
            if !seen.insert(name.clone()) {
                ambiguous.insert(name);
            }
        }
    }
    ambiguous
}

/// Computes [`Resolver::self_supplied`]. Empty if no loader environment variable is set.
fn self_supplied(
    machine: &Machine,
    job: Relocation,
    process: &Process,
) -> HashMap<(Name, Name), Name> {
    let mut supplied = HashMap::default();
    let Some(without_env) = loader::without_variables(process) else {
        return supplied;
    };
    audit::for_each_load(machine, &without_env, job.inventory, |loads| {
        for (load, graph) in &loads {
            let sim = Simulation::new(machine, &load.process, job.scope, graph);
            for (client, node, _) in graph.files() {
                for edge in graph.edges_of(client) {
                    if let Some(library) = edge.library()
                        && survives_move(sim, client, edge)
                    {
                        let key = (node.path.clone(), edge.dependency.name.clone());
                        supplied.insert(key, sim.path(library).clone());
                    }
                }
            }
        }
    });
    supplied
}

/// Whether a dependency will resolve to the same library after the tree's rpaths are made relative
/// and the tree is moved. Such a dependency needs no redirect.
fn survives_move(sim: Simulation, client: NodeId, edge: &Edge) -> bool {
    let (Some(winner), Some(library)) = (edge.winner(), edge.library()) else {
        return false;
    };
    let is_in_tree = |image| sim.scope.holds(sim.path(image));
    if !is_in_tree(client) || !is_in_tree(library) {
        return false;
    }
    match &winner.rule {
        // The library is already loaded, and its first client gets the redirect. But if this client
        // has its own rpath to an outside copy, it loses that rpath and needs a replacement.
        Rule::LoadedName => {
            let Some(tail) = sim.loader.rpath_tail(&edge.dependency.name) else {
                return false;
            };
            !sim.graph.nodes[client].rpaths().iter().any(|rpath| {
                matches!(sim.classify(client, rpath), Reach::Outside(dir)
                    if sim.file(&dir.join(tail)).is_some())
            })
        }
        Rule::Rpath { owner, entry } => {
            let will_be_relative = sim.classify(*owner, entry).is_inside()
                || sim.classify_in_process(*owner, entry).moves_with_tree();
            is_in_tree(*owner)
                && will_be_relative
                && sim.classify_route(edge).is_some_and(|to| to.is_inside())
        }
        _ => matches!(sim.classify_route(edge), Some(to) if to.moves_with_tree()),
    }
}

impl Resolver<'_> {
    pub fn in_tree(&self, path: &Name) -> bool {
        self.job.scope.holds(path)
    }

    pub fn member(&mut self, path: &Name) -> &mut TreeMember {
        self.needs.members.entry(path.clone()).or_default()
    }

    /// Records that `client` opens the member `library` by passing `name` to `dlopen`.
    pub fn add_opened(&mut self, client: &Name, name: &Name, library: Name) {
        self.member(client).opens.insert(name.clone(), library);
    }

    /// Records the members in one load, and decides on each of their dependencies. Libraries that
    /// only the host program or a preloaded library brings in are not members.
    fn add_members(&mut self, load: &Load, sim: Simulation) {
        let graph = sim.graph;
        self.programs.add(sim);
        if let Some(restriction) = graph.context.restriction.filter(|why| why.is_privilege()) {
            let program = graph.context.subject.clone();
            self.needs.privileged.insert(program, restriction);
        }
        self.job.scope.exclude_by_path(graph);
        let roots = graph
            .files()
            .filter(|(_, node, _)| self.in_tree(&node.path) || node.path == graph.context.subject);
        let mut reached: Vec<NodeId> = roots.map(|(id, _, _)| id).collect();
        let mut seen: HashSet<NodeId> = reached.iter().copied().collect();
        let mut failed = Vec::new();
        while let Some(client) = reached.pop() {
            self.add_member(load, sim, client);
            for edge in graph.edges_of(client) {
                let name = &edge.dependency.name;
                let path = sim.path(client);
                let key = (path.clone(), name.clone());
                if let Some(tree_library) = self.self_supplied.get(&key).cloned() {
                    self.member(path).libraries.insert(tree_library.clone());
                    // An edited file in a wheel gets DT_RPATH, which beats `LD_LIBRARY_PATH`.
                    if self.job.package.is_wheel() {
                        self.needs
                            .allow_replacement(path, name, Some(&tree_library));
                    }
                    continue;
                }
                if self.replace_stand_in(load, sim, client, edge) {
                    continue;
                }
                match edge.library() {
                    Some(library) if self.should_ship(sim, edge, library) => {
                        if !self.add_library(sim, client, edge, library) {
                            continue;
                        }
                        let member = self.member(path);
                        member.libraries.insert(sim.path(library).clone());
                        if seen.insert(library) {
                            reached.push(library);
                        }
                    }
                    _ if self.job.scope.excludes(name) => self.leave_to_user(sim, client, edge),
                    Some(library) => self.leave_out(sim, client, edge, Some(library)),
                    None if self.supplier_of(sim, name).is_some() => {
                        self.leave_out(sim, client, edge, None)
                    }
                    None => failed.push((client, edge)),
                }
            }
        }
        self.record_missing(load, sim, failed);
    }

    /// Records one image as a member, with its origins and rpaths.
    fn add_member(&mut self, load: &Load, sim: Simulation, id: NodeId) {
        let (path, origin) = (sim.path(id), sim.origin_of(id));
        let is_origin_in_tree = self.in_tree(&origin);
        self.openers.extend(self.run_time.opener(load, sim, id));
        let links = self.linked_from.links_to(path);
        let member = self.needs.members.entry(path.clone()).or_default();
        if is_origin_in_tree {
            member.origins.insert(origin);
        }
        member.origins.extend(links.iter().map(Name::parent));
        for rpath in sim.graph.nodes[id].rpaths() {
            // If any load shows that the rpath survives a move, that result stands.
            if !member.rpaths.get(rpath).is_some_and(Reach::moves_with_tree) {
                let reach = sim.classify_with_links(links, id, rpath);
                member.rpaths.insert(rpath.clone(), reach);
            }
        }
        if self.job.copies_libraries {
            self.queue_framework(load, path);
            self.queue_other_slices(load, path);
        }
    }

    /// Redirects a dependency that resolved to `library`, if it needs that. Returns whether that
    /// very file becomes a member, and not another copy in its place.
    fn add_library(
        &mut self,
        sim: Simulation,
        client: NodeId,
        edge: &Edge,
        library: NodeId,
    ) -> bool {
        let (name, found) = (&edge.dependency.name, sim.path(library));
        let framework = app::enclosing_framework(found);
        let leaf = framework.as_ref().unwrap_or(name).leaf();
        self.run_time.linked_names.insert(leaf);
        if survives_move(sim, client, edge) {
            return true;
        }
        let (path, arch) = (sim.path(client), sim.graph.context.arch);
        let from_host = self.loaded_by_host(sim, name, found);
        let intended = from_host.as_ref().unwrap_or(found);
        if intended != found {
            self.needs.allow_replacement(path, name, Some(intended));
        }
        let Some(member) = self.member_for(path, name, intended, arch) else {
            return false;
        };
        let rule = edge.winner().map(|winner| &winner.rule);
        if let Some(Rule::Rpath { owner, entry }) = rule
            && let Some(owner) = self.needs.members.get_mut(sim.path(*owner))
        {
            owner.used_up_rpaths.insert(entry.clone());
        }
        // An ELF loader (not `links_by_path`) reuses any loaded library with this soname, which
        // says little about the build that this client was linked against.
        let source = if rule == Some(&Rule::LoadedName) && !sim.loader.constants().links_by_path {
            RedirectSource::AlreadyLoaded
        } else {
            RedirectSource::Search
        };
        self.redirect(path, name, &member, source);
        member == *found
    }

    /// A Mach-O plug-in that is loaded by itself has `found` an outside build of `name`. If the
    /// tree's programs load a library under that name, the plug-in gets theirs at run time, and
    /// this returns it. Redirecting the plug-in to the outside build would put both builds in the
    /// process.
    fn loaded_by_host(&self, sim: Simulation, name: &Name, found: &Name) -> Option<Name> {
        let (library, programs) = self.programs.library(sim.graph.context.arch, name)?;
        let mut programs = programs.iter().flat_map(|path| self.machine.subject(path));
        let is_shared = sim.loader.constants().links_by_path
            && sim.graph.context.executable.is_none()
            && sim.loader.rpath_tail(name).is_some()
            && !self.in_tree(found)
            && self.machine.subject(library).ok()?.install_name() == Some(name)
            && programs.any(|program| hints::opens_libraries(self.machine, &program));
        is_shared.then(|| library.clone())
    }

    /// The member that serves as the library at the real path `found`: that library, or the tree's
    /// own copy if nothing is copied in. `None` if the tree has no such copy.
    pub fn member_for(
        &mut self,
        client: &Name,
        name: &Name,
        found: &Name,
        arch: Arch,
    ) -> Option<Name> {
        if self.in_tree(found) {
            return Some(found.clone());
        }
        let member = if self.job.copies_libraries {
            found.clone()
        } else {
            self.own_copies
                .in_place_of(self.machine, name, found, arch)?
        };
        let replaced_by = &mut self.run_time.replaced_by;
        replaced_by.insert(found.clone(), member.clone());
        self.needs.allow_replacement(client, name, Some(&member));
        Some(member)
    }

    /// Redirects a dependency. It is an error if two searches have found different builds for it.
    pub fn redirect(&mut self, client: &Name, name: &Name, library: &Name, source: RedirectSource) {
        use RedirectSource::{AlreadyLoaded, Search};
        let earlier = self.member(client).redirects.get(name);
        let earlier = earlier.map(|redirect| (redirect.library.clone(), redirect.source));
        match (earlier, source) {
            (Some((earlier, Search)), Search) if !self.is_same_library(&earlier, library) => {
                let finding = Finding::refusal(Issue::TwoSources(earlier, library.clone()), client);
                let finding = finding.with_dependency(name);
                self.fail(finding.with_advice(Advice::UseOneBuild));
            }
            (None, _) | (Some((_, AlreadyLoaded)), Search) => {
                let library = library.clone();
                let redirect = Redirect { library, source };
                self.member(client).redirects.insert(name.clone(), redirect);
            }
            _ => {}
        }
    }

    /// Whether the binaries at two paths have the same code.
    pub fn is_same_library(&self, one: &Name, other: &Name) -> bool {
        match (self.machine.subject(one), self.machine.subject(other)) {
            (Ok(one), Ok(other)) => is_same_code(self.machine, &one.file, &other.file),
            _ => false,
        }
    }

    /// Records an error, unless the same one is recorded already.
    pub fn fail(&mut self, finding: Finding) {
        if self.reported.insert(finding.key()) {
            self.needs.failures.push(finding);
        }
    }
}
