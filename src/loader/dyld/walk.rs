//! Simulates one Mach-O load: walks the dependencies of a file (the *subject*) in dyld's order, and
//! returns the [`Graph`] of the images that were loaded (nodes) and the searches for them (edges).
//!
//! To *visit* an image is to load all its direct dependencies, and then to visit each of them in
//! order. The launch visits the executable and the libraries in `DYLD_INSERT_LIBRARIES`. Then each
//! of `Process::preload` is opened with `dlopen`, and finally the subject, if it is a library.
//!
//! Rn is a rule in `docs/dyld-rules.md`. dyld4 replaced dyld2 in macOS 12.

use super::environment::INSERT_LIBRARIES;
use super::probe::FoundLibrary;
use super::search::MAX_SEARCH_COST;
use super::state::{DyldState, LoadOptions};
use super::{bind, halts, validate, versioned};
use crate::loader::{Machine, Subject};
use crate::model::*;

pub fn load(machine: &Machine, process: &Process, subject: &Subject) -> Graph {
    let is_program = subject.binary.kind() == Kind::Executable;
    let executable = match &process.host {
        _ if is_program => Some(subject.clone()),
        Some(host) => machine.subject(host).ok(),
        None => None,
    };
    let executable = executable.as_ref();
    let mut dyld = DyldState::new(machine, process, subject, executable);
    dyld.launch(executable);
    for name in &process.preload {
        dyld.dlopen(name, None);
    }
    if !is_program {
        dyld.dlopen(&subject.path, Some(subject));
    }
    // `folding.rs` skips the links between system libraries, which sometimes turns out to matter.
    if dyld.must_unfold() {
        return load(machine, &process.unfolded(), subject);
    }
    dyld.record_sdk_use();
    if dyld.is_past_search_limit() {
        dyld.graph.context.search_limit_reached = Some(MAX_SEARCH_COST);
        return dyld.graph;
    }
    dyld.graph.halts = halts::find(&dyld);
    let symlinks = versioned::ignored_symlinks(&dyld);
    let ignored = std::mem::take(&mut dyld.variables.ignored);
    dyld.graph.ignored_env_entries = [ignored, symlinks].concat();
    if process.check_symbols {
        (dyld.graph.unbound, dyld.graph.damaged) = bind::check(&dyld);
    }
    dyld.graph
}

/// The libraries that dyld loads for an image. R21: an image that lists none gets libSystem.
pub fn dependencies_of(image: &Image) -> impl Iterator<Item = Dependency> {
    let implicit = (image.dependencies.is_empty() && !validate::is_part_of_libsystem(image))
        .then(|| Dependency::required("/usr/lib/libSystem.B.dylib".into()));
    image.dependencies.iter().cloned().chain(implicit)
}

impl DyldState<'_> {
    /// R1: inserted libraries load before the executable's, and are visited after it.
    fn launch(&mut self, executable: Option<&Subject>) {
        let main = executable.and_then(|executable| self.add_executable(executable));
        self.graph.context.executable = main;
        let options = LoadOptions::new(main, Purpose::Insert);
        let mut names = self.variables.list(INSERT_LIBRARIES).to_vec();
        // R14: dyld4 ignores an empty value, but not an empty entry of a list.
        if names.len() == 1 || self.policy.is_dyld2() {
            names.retain(|name| !name.is_empty());
        }
        let mut inserted = Vec::new();
        for name in names {
            inserted.extend(self.load_dependency(&options, Dependency::required(name)));
        }
        if let Some(main) = main {
            self.visit(main, None, Purpose::Launch);
        }
        for library in inserted {
            self.visit(library, main, Purpose::Insert);
        }
        self.set_visible_images();
    }

    fn add_executable(&mut self, executable: &Subject) -> Option<NodeId> {
        let rejection = match self.select_slice(Purpose::Launch, &executable.binary) {
            Ok(image) => self.rejection(&executable.file, &executable.binary, image),
            Err(outcome) => Some(outcome),
        };
        let (path, outcome) = (&executable.path, rejection.unwrap_or(Outcome::Loaded));
        self.add_edge(
            &LoadOptions::new(None, Purpose::Launch),
            Dependency::required(path.clone()),
            vec![Attempt::new(path.clone(), Rule::AsWritten, outcome)],
            self.load_anyway(Purpose::Launch, executable),
        )
    }

    /// R15: `dlopen`, called by the executable. `subject` is set if that is the file to open.
    fn dlopen(&mut self, name: &Name, subject: Option<&Subject>) {
        let options = LoadOptions::new(self.graph.context.executable, Purpose::Open);
        let (tried, library) = self.search(&options, name);
        if self.is_past_search_limit() {
            return;
        }
        let library = library.or_else(|| self.load_anyway(Purpose::Open, subject?));
        let dependency = Dependency::required(name.clone());
        if let Some(node) = self.add_edge(&options, dependency, tried, library) {
            self.visit(node, options.client, Purpose::Open);
        }
        self.set_visible_images();
    }

    /// The subject is examined even if dyld rejects it, so that one report has all its problems.
    fn load_anyway(&self, purpose: Purpose, subject: &Subject) -> Option<FoundLibrary> {
        let image = self.select_slice(purpose, &subject.binary).ok()?;
        Some(FoundLibrary::File(subject.file.clone(), image.clone()))
    }

    /// Ends a launch or a `dlopen`: its new images can bind to every image that is loaded by now.
    fn set_visible_images(&mut self) {
        let count = self.states.len();
        let newest_first = self.states.iter_mut().rev();
        for state in newest_first.take_while(|state| state.visible_images == 0) {
            state.visible_images = count;
        }
    }

    /// R1, R2: visits `root`, which was loaded for `purpose`, and every image below it that has not
    /// been visited yet.
    fn visit(&mut self, root: NodeId, parent: Option<NodeId>, purpose: Purpose) {
        // R3: after a failure, the real dyld goes no deeper, but dyld4 still visits the images that
        // were already pending. The last field says whether it would get to the image.
        let mut pending = vec![(root, parent, !self.has_failed)];
        while let Some((node, parent, real_dyld_gets_here)) = pending.pop() {
            if self.states[node].visited || self.is_past_search_limit() {
                continue;
            }
            self.mark_visited(node, parent);
            self.load_dependencies(node, purpose);
            let mut edges = self.graph.nodes[node].edges.clone();
            let first_failure = edges.find(|&edge| self.graph.edges[edge].is_fatal());
            if real_dyld_gets_here && let Some(edge) = first_failure {
                self.note_failure(edge);
            }
            for edge in self.graph.edges_of(node).iter().rev() {
                if let Some(child) = edge.resolved {
                    pending.push((child, Some(node), !self.has_failed));
                }
            }
        }
    }

    /// Adds an edge for each direct dependency of `node`, unless `folding.rs` can skip them.
    fn load_dependencies(&mut self, node: NodeId, root_purpose: Purpose) {
        let Some(image) = self.graph.nodes[node].image.clone() else {
            return;
        };
        if let Some(folded) = self.try_fold(node) {
            self.graph.folded.push((node, folded.names.clone()));
            self.states[node].folded = Some(folded);
            return;
        }
        let mut options = LoadOptions::new(Some(node), Purpose::Link);
        options.under_insertion = root_purpose == Purpose::Insert;
        let start = self.graph.edges.len();
        for dependency in dependencies_of(&image) {
            if !self.is_past_search_limit() {
                self.load_dependency(&options, dependency);
            }
        }
        self.graph.nodes[node].edges = start..self.graph.edges.len();
    }

    /// R3: of several failures, dyld2 reports the first and macOS 26 the last. The releases in
    /// between report all of them, so no single edge is the fatal one.
    fn note_failure(&mut self, edge: usize) {
        if !self.has_failed || self.policy.since_macos(26, 0) {
            self.graph.fatal_edge = Some(edge);
        } else if !self.policy.is_dyld2() {
            self.graph.fatal_edge = None;
        }
        self.has_failed = true;
    }

    /// Searches for a dependency and adds its edge. Returns the library's node.
    fn load_dependency(&mut self, options: &LoadOptions, dependency: Dependency) -> Option<NodeId> {
        if self.is_weak_link_out_of_cache(options, &dependency) {
            return self.add_edge(options, dependency, Vec::new(), None);
        }
        let (mut tried, mut library) = self.search(options, &dependency.name);
        if self.is_past_search_limit() {
            // The search was not finished, so it must not be recorded as a failure.
            return None;
        }
        if tried.is_empty() && self.skips_without_candidates(&dependency) {
            let name = dependency.name.clone();
            tried.push(Attempt::new(name, Rule::AsWritten, Outcome::Skipped));
        }
        // R27: dyld2 checks the library that it has chosen, and tries no other.
        let image = match &library {
            Some(FoundLibrary::Loaded(node)) => self.graph.nodes[*node].image.as_ref(),
            Some(FoundLibrary::File(_, image) | FoundLibrary::Cached(_, image)) => Some(image),
            _ => None,
        };
        if let Some(image) = image
            && let Some(rejection) = self.policy.version_rejection(image, &dependency)
            && let Some(attempt) = tried.last_mut()
        {
            attempt.outcome = rejection;
            library = None;
        }
        self.add_edge(options, dependency, tried, library)
    }

    /// R42: whether dyld silently skips a required library that has no candidate path. dyld4 builds
    /// its error from the paths that it tried. With no path there is no error, unless rpaths are
    /// missing or `@` paths are forbidden.
    fn skips_without_candidates(&self, dependency: &Dependency) -> bool {
        // An unknown executable is assumed to have rpaths, which would have produced candidates.
        let reports_missing_rpaths = dependency.name.starts_with(b"@rpath/")
            && (self.policy.since_macos(14, 0) || self.graph.context.executable.is_none());
        let is_error =
            self.policy.is_dyld2() || reports_missing_rpaths || self.security.forbids_at_paths;
        !is_error && !dependency.linkage.may_be_missing()
    }

    /// R30: a cached library's weak link to something outside the cache is not searched for.
    fn is_weak_link_out_of_cache(&self, options: &LoadOptions, dependency: &Dependency) -> bool {
        let is_cached = |client: NodeId| self.graph.nodes[client].origin == Origin::Cache;
        !self.policy.is_dyld2()
            && dependency.linkage.may_be_missing()
            && options.client.is_some_and(is_cached)
            && self.system_install_name(&dependency.name).is_none()
    }
}
