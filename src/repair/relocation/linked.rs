//! Goes through one simulated load of the tree that is being relocated, and decides what becomes of
//! each dependency in it. A dependency either:
//!
//! - already *survives a move* of the tree, and stays as it is;
//! - is *redirected*: it will be edited to lead to a *member*, a binary of the finished tree;
//! - is left to the user's machine (`external.rs`); or
//! - is missing (`missing.rs`).

use foldhash::{HashMap, HashSet};

use super::Relocation;
use super::dlopen::calls;
use super::needs::{Redirect, RedirectSource};
use super::resolve::Resolver;
use crate::diagnose::audit::{self, Load};
use crate::diagnose::{Reach, Simulation};
use crate::loader::{self, Machine};
use crate::model::*;
use crate::package::app;
use crate::repair::identity::is_same_library;

/// One dependency in one simulated load: `client` asks for the library `name`.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub client: &'a Name,
    pub name: &'a Name,
    pub client_id: NodeId,
    /// What the loader tried, and what it found.
    pub edge: &'a Edge,
    pub sim: Simulation<'a>,
}

impl<'a> Request<'a> {
    /// The dependencies of the image `client_id`.
    fn all_of(sim: Simulation<'a>, client_id: NodeId) -> impl Iterator<Item = Self> {
        let edges = sim.graph.edges_of(client_id).iter();
        edges.map(move |edge| Self {
            client: sim.path(client_id),
            name: &edge.dependency.name,
            client_id,
            edge,
            sim,
        })
    }

    /// The real path of the library that it resolves to today.
    pub fn library(&self) -> Option<&'a Name> {
        self.edge.library().map(|id| self.sim.path(id))
    }

    pub fn key(&self) -> (Name, Name) {
        (self.client.clone(), self.name.clone())
    }
}

impl Resolver<'_> {
    /// Records the members in one load, and decides on each of their dependencies. Libraries that
    /// only the host program or a preloaded library brings in are not members.
    pub fn add_members(&mut self, load: &Load, sim: Simulation) {
        let (graph, subject) = (sim.graph, &sim.graph.context.subject);
        self.programs.add(sim);
        if let Some(restriction) = graph.context.restriction.filter(|why| why.is_privilege()) {
            self.needs.privileged.insert(subject.clone(), restriction);
        }
        self.job.scope.exclude_by_path(graph);
        let mut pending: Vec<NodeId> = graph.files().map(|(id, _, _)| id).collect();
        pending.retain(|&id| self.in_tree(sim.path(id)) || sim.path(id) == subject);
        let mut seen: HashSet<NodeId> = pending.iter().copied().collect();
        let mut failed = Vec::new();
        while let Some(client) = pending.pop() {
            self.add_member(load, sim, client);
            for request in Request::all_of(sim, client) {
                if self.use_library_without_env(request) || self.replace_stand_in(load, request) {
                    continue;
                }
                match request.edge.library() {
                    Some(library) if self.should_ship(request, library) => {
                        if self.ship_library(request, sim.path(library)) {
                            let member = self.member(request.client);
                            member.libraries.insert(sim.path(library).clone());
                            if seen.insert(library) {
                                pending.push(library);
                            }
                        }
                    }
                    _ if self.job.scope.excludes(request.name) => self.leave_to_user(request),
                    None if self.supplier_of(request).is_none() => failed.push(request),
                    _ => self.leave_out(request),
                }
            }
        }
        self.record_missing(load, &failed);
    }

    /// A library that the tree supplies with no environment variable set beats whatever the current
    /// environment finds. Returns whether there is one for this dependency.
    fn use_library_without_env(&mut self, request: Request) -> bool {
        let Request { client, name, .. } = request;
        let Some(library) = self.found_without_env.get(&request.key()).cloned() else {
            return false;
        };
        // An edited file in a wheel gets DT_RPATH, which beats `LD_LIBRARY_PATH`.
        if self.job.package.is_wheel() {
            self.needs.allow_replacement(client, name, Some(&library));
        }
        self.member(client).libraries.insert(library);
        true
    }

    /// Records one image as a member, with its `$ORIGIN` directories and where its rpaths lead.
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

    /// Redirects a dependency that resolved to the library `found`, if it needs that. Returns
    /// whether that very file becomes a member, and not another copy in its place.
    fn ship_library(&mut self, request: Request, found: &Name) -> bool {
        let (client, name, sim) = (request.client, request.name, request.sim);
        let framework = app::enclosing_framework(found);
        let leaf = framework.as_ref().unwrap_or(name).leaf();
        self.run_time.linked_names.insert(leaf);
        if survives_move(request) {
            return true;
        }
        let from_host = self.loaded_by_host(sim, name, found);
        let intended = from_host.as_ref().unwrap_or(found);
        if intended != found {
            self.needs.allow_replacement(client, name, Some(intended));
        }
        let Some(member) = self.member_for(client, name, intended, sim.graph.context.arch) else {
            return false;
        };
        let mut source = RedirectSource::Search;
        match request.edge.winner().map(|winner| &winner.rule) {
            Some(Rule::Rpath { owner, entry }) => {
                if let Some(owner) = self.needs.members.get_mut(sim.path(*owner)) {
                    owner.superseded_rpaths.insert(entry.clone());
                }
            }
            // An ELF loader reuses any loaded library with this soname, which says little about the
            // build that this client was linked against.
            Some(Rule::LoadedName) if sim.loader.runtime() != Runtime::MacOs => {
                source = RedirectSource::AlreadyLoaded;
            }
            _ => {}
        }
        self.redirect(client, name, &member, source);
        member == *found
    }

    /// A Mach-O plug-in that is loaded by itself has `found` an outside build of `name`. Returns
    /// the build that the tree's programs load by that name, which the plug-in gets at run time.
    /// Redirecting it to the outside build would put both builds in the process.
    fn loaded_by_host(&self, sim: Simulation, name: &Name, found: &Name) -> Option<Name> {
        let context = &sim.graph.context;
        let is_lone_plugin = sim.loader.runtime() == Runtime::MacOs && context.executable.is_none();
        if !is_lone_plugin || sim.loader.rpath_relative_path(name).is_none() || self.in_tree(found)
        {
            return None;
        }
        let (library, programs) = self.programs.library(context.arch, name)?;
        let mut programs = programs.iter().flat_map(|path| self.machine.subject(path));
        let is_reused = self.machine.subject(library).ok()?.install_name() == Some(name)
            && programs.any(|program| calls::opens_libraries(self.machine, &program));
        is_reused.then(|| library.clone())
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
        let (machine, tree_libraries) = (self.machine, &self.tree_libraries);
        let member = if self.job.copies_libraries {
            found.clone()
        } else {
            tree_libraries.in_place_of(machine, name, found, arch)?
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
        let (machine, library) = (self.machine, library.clone());
        match (earlier, source) {
            (Some((earlier, Search)), Search) if !is_same_library(machine, &earlier, &library) => {
                let finding = Finding::refusal(Issue::TwoSources(earlier, library), client);
                let finding = finding.with_dependency(name);
                self.fail(finding.with_advice(Advice::UseOneBuild));
            }
            (None, _) | (Some((_, AlreadyLoaded)), Search) => {
                let redirect = Redirect { library, source };
                self.member(client).redirects.insert(name.clone(), redirect);
            }
            _ => {}
        }
    }
}

/// A library for each [`Request::key`].
pub type ByRequest = HashMap<(Name, Name), Name>;

/// The libraries that the tree supplies to itself when the loader's environment variables are
/// unset. Empty if none is set anyway.
pub fn found_without_env(machine: &Machine, job: Relocation, process: &Process) -> ByRequest {
    let mut supplied = HashMap::default();
    let Some(without_env) = loader::without_loader_env_vars(process) else {
        return supplied;
    };
    audit::for_each_load(machine, &without_env, job.inventory, |loads| {
        for (load, graph) in &loads {
            let sim = Simulation::new(machine, &load.process, job.scope, graph);
            for request in graph.files().flat_map(|(id, ..)| Request::all_of(sim, id)) {
                if let Some(library) = request.library()
                    && survives_move(request)
                {
                    supplied.insert(request.key(), library.clone());
                }
            }
        }
    });
    supplied
}

/// Whether a dependency will resolve to the same library after the tree's rpaths are made relative
/// and the tree is moved. Such a dependency needs no redirect.
fn survives_move(request: Request) -> bool {
    let (sim, edge, client) = (request.sim, request.edge, request.client_id);
    let (Some(winner), Some(library)) = (edge.winner(), edge.library()) else {
        return false;
    };
    let is_in_tree = |image| sim.scope.is_in_tree(sim.path(image));
    if !is_in_tree(client) || !is_in_tree(library) {
        return false;
    }
    match &winner.rule {
        // The library is already loaded, and its first client gets the redirect. But if this client
        // has its own rpath to an outside copy, it loses that rpath and needs a replacement.
        Rule::LoadedName => {
            let Some(tail) = sim.loader.rpath_relative_path(request.name) else {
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
