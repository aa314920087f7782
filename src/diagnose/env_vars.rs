//! Finds a setting of the loader's environment variables that fixes a load.
//!
//! There are three kinds of setting:
//!
//! - Append directories to a search path such as `LD_LIBRARY_PATH` ([`search`]). A library that is
//!   found this way may need more libraries, so the search appends, tries the load, and appends
//!   again until the load works or a trial needs no new directory.
//! - Remove a directory from a search path, when it holds the wrong library
//!   ([`advise_removing_dir`]).
//! - Preload the right library ([`advise_preloading`]).
//!
//! Each setting is verified by simulating the load with it. The caller decides what counts as
//! fixed. Only [`advise_without_simulating`] does not verify, for errors known from a log alone.

use bstr::ByteSlice;
use foldhash::HashSet;

use super::Simulation;
use crate::loader::Loader;
use crate::model::{Advice, Graph, Name, Process};

/// Environment variables and their complete new values.
pub type EnvVars = Vec<(&'static str, Name)>;

/// A directory to add to the search path, so that the loader finds a library in it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LibraryDir {
    /// The library's name or path. It selects the variable: dyld has a separate one for frameworks.
    pub library: Name,
    pub dir: Name,
}

impl LibraryDir {
    /// The directory to search for the library at `path`: `/a` for both `/a/libz.dylib` and
    /// `/a/F.framework/Versions/A/F`.
    pub fn containing(loader: &dyn Loader, path: &Name) -> Self {
        Self {
            library: path.clone(),
            dir: path
                .before(&loader.leaf_or_framework_path(path))
                .unwrap_or_default(),
        }
    }
}

/// The result of trying a load with a set of environment variables.
pub enum Trial {
    Works,
    /// The load fails, and these directories might fix it.
    Needs(Vec<LibraryDir>),
    /// The load fails, and no further directory will help.
    Fails,
}

/// The search path variables of one process, as directories are appended to them.
pub struct SearchPaths<'a> {
    loader: &'a dyn Loader,
    /// The original load, if there is one. It determines dyld's default fallback directories.
    graph: Option<&'a Graph>,
    process: &'a Process,
    /// Only the variables that have been changed.
    changed: EnvVars,
}

impl<'a> SearchPaths<'a> {
    pub fn new(loader: &'a dyn Loader, graph: Option<&'a Graph>, process: &'a Process) -> Self {
        Self {
            loader,
            graph,
            process,
            changed: Vec::new(),
        }
    }

    /// Appends a directory to the variable that has the least effect on other libraries.
    fn append(&mut self, LibraryDir { library, dir }: &LibraryDir) {
        let variable = self.loader.suggest_env_var(self.graph, library);
        let known = self.changed.iter().position(|it| it.0 == variable.name);
        let index = known.unwrap_or(self.changed.len());
        if known.is_none() {
            // Setting a variable replaces its default directories, so the value must repeat them.
            let inherited = self.process.variable(variable.name).cloned();
            let value = inherited.unwrap_or(variable.defaults.into());
            self.changed.push((variable.name, value));
        }
        let value = &mut self.changed[index].1;
        if value.is_empty() {
            *value = dir.clone();
        } else if !value.split_str(":").any(|entry| entry == &**dir) {
            *value = Name::concat(&[value, b":", dir]);
        }
    }
}

/// Appends `dirs`, and then the directories that each trial needs, until `try_load` works. Returns
/// the changed variables, or `None` if that takes more than `max_trials` or stops making progress.
pub fn search(
    mut paths: SearchPaths,
    mut dirs: Vec<LibraryDir>,
    max_trials: usize,
    mut try_load: impl FnMut(&EnvVars) -> Trial,
) -> Option<EnvVars> {
    let mut appended = HashSet::default();
    for _ in 0..max_trials {
        for dir in dirs {
            paths.append(&dir);
            appended.insert(dir);
        }
        dirs = match try_load(&paths.changed) {
            Trial::Works => return Some(paths.changed),
            Trial::Needs(more) if more.iter().any(|dir| !appended.contains(dir)) => more,
            Trial::Needs(_) | Trial::Fails => return None,
        };
    }
    None
}

/// Runs [`search`] on the load of `sim`, starting with the directories of `libraries`. `evaluate`
/// examines each new load. Returns the variable and its value, if a single variable is enough.
pub fn add_dirs<'a>(
    sim: Simulation,
    libraries: impl IntoIterator<Item = &'a Name>,
    max_trials: usize,
    evaluate: impl Fn(Simulation) -> Trial,
) -> Option<(&'static str, Name)> {
    let paths = SearchPaths::new(sim.loader, Some(sim.graph), sim.process);
    let dirs = libraries
        .into_iter()
        .map(|path| LibraryDir::containing(sim.loader, path));
    let mut changed = search(paths, dirs.collect(), max_trials, |changed| {
        // The advice can set only one variable.
        let [(variable, value)] = &changed[..] else {
            return Trial::Fails;
        };
        let process = sim.process.with_variable(variable, Some(value.clone()));
        match sim.load_again(&process) {
            Some(graph) => evaluate(Simulation::new(sim.machine, &process, sim.scope, &graph)),
            None => Trial::Fails,
        }
    })?;
    changed.pop()
}

/// Advises appending the directory of `library` to the search path, without simulating the result.
pub fn advise_without_simulating(loader: &dyn Loader, process: &Process, library: &Name) -> Advice {
    let mut paths = SearchPaths::new(loader, None, process);
    paths.append(&LibraryDir::containing(loader, library));
    let (variable, value) = paths.changed.remove(0);
    let value = Some(value);
    Advice::SetEnvVar { variable, value }
}

/// Advises removing every entry that resolves to `dir` from `variable`, if the load then `works`.
pub fn advise_removing_dir(
    sim: Simulation,
    variable: &'static str,
    dir: &Name,
    works: &dyn Fn(&Graph) -> bool,
) -> Option<Advice> {
    let dir = sim.real_dir(dir);
    let old = sim.process.variable(variable).cloned().unwrap_or_default();
    let entries = old.split_str(":");
    let kept = entries.filter(|entry| sim.real_dir(&Name::new(entry)) != dir);
    let value = Name::new(bstr::join(":", kept));
    advise_if_it_works(sim, variable, (!value.is_empty()).then_some(value), works)
}

/// Advises setting the preload variable to `library` alone, if the load then `works`.
pub fn advise_preloading(
    sim: Simulation,
    library: &Name,
    works: &dyn Fn(&Graph) -> bool,
) -> Option<Advice> {
    let variable = sim.loader.constants().preload_variable?;
    advise_if_it_works(sim, variable, Some(library.clone()), works)
}

/// Advises setting `variable` (or unsetting it, with no `value`), if the load then `works`.
fn advise_if_it_works(
    sim: Simulation,
    variable: &'static str,
    value: Option<Name>,
    works: &dyn Fn(&Graph) -> bool,
) -> Option<Advice> {
    let graph = sim.load_again(&sim.process.with_variable(variable, value.clone()))?;
    works(&graph).then_some(Advice::SetEnvVar { variable, value })
}
