//! Finds the extension modules that `import NAME` loads, by following `import` statements through
//! the Python sources. No code is run.
//!
//! Each import has an [`ImportNeed`]. From strongest to weakest, which is how they sort:
//! `Required`, `Possible` (conditional), `Caught` (by a `try`) and `Deferred` (in a function, and
//! never followed). Required imports are followed first, depth-first as in Python. Weaker ones are
//! queued, so each module is recorded with the strongest need that reaches it.
//!
//! A *package* here is the path of a top-level module, and a *distribution* is what pip installs.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use foldhash::HashSet;

use super::ctypes::CtypesUsage;
use super::distributions::Distributions;
use super::finder::{Finder, split_relative_import};
use super::{Environment, MAX_SOURCE_SIZE, Module, compiled};
use crate::format::python_source::{self, ImportNeed};
use crate::loader::Machine;
use crate::model::Name;
use crate::package::file_lists::lost_from_conda;
use crate::vfs::Case;

/// The limit on modules read. `import tensorflow` reads about 3,000.
const MAX_MODULES: usize = 20_000;
/// Python's own recursion limit stops a chain of imports before this depth.
const MAX_DEPTH: usize = 250;

/// What importing some modules would load.
#[derive(Default)]
pub struct Imported {
    /// The extension modules without which the import fails, in load order.
    pub required: Vec<Name>,
    /// The extension modules, of any package, that are imported conditionally.
    pub possible: Vec<Name>,
    /// The extension modules that are imported only where a failure is caught.
    pub optional: Vec<Name>,
    /// There may be more imports: from compiled code, or by a computed name.
    pub has_unseen_imports: bool,
    /// A limit was reached before all sources were read.
    pub is_cut_short: bool,
    /// The required extension modules that exist only for another interpreter, with their tags.
    pub for_other_python: Vec<(Name, Name)>,
    /// The real paths of the requested top-level modules.
    pub tops: Vec<Name>,
    pub ctypes_usage: CtypesUsage,
    /// The installed top-level modules from which any source was read.
    pub reached: BTreeSet<Name>,
    pub distributions: Distributions,
    /// The binaries that were installed but are now missing.
    pub lost: Vec<Name>,
    /// Required modules and distributions that are not installed, each with its first importer.
    pub absent: BTreeMap<Name, Name>,
}

impl Imported {
    /// Simulates importing the dotted `names`. `None` if one of them is not installed.
    pub fn simulate(
        machine: &Machine,
        environment: &Environment,
        names: &[String],
    ) -> Option<Self> {
        let target = &machine.target;
        let distributions = Distributions::of(target, &environment.dirs);
        let mut lost = distributions.lost(target);
        if let Some(python) = target.file(&environment.python, Case::Exact) {
            let prefix = python.path.parent().parent();
            lost.extend(lost_from_conda(target, &prefix, "python-3."));
        }
        let finder = Finder {
            target,
            environment,
            lost: &lost,
        };
        let mut walk = ImportWalk::new(machine, finder, ImportNeed::Required);
        walk.imported.lost = lost.clone();
        walk.imported.distributions = distributions;
        for name in names {
            walk.import(None, name, 0)?;
            let top = walk.finder.find(None, name.split('.').next()?)?;
            walk.imported.tops.push(top.path().clone());
        }
        while let Some((need, imports)) = walk.queued.pop_first() {
            walk.need = need;
            for (dir, module) in imports {
                let _ = walk.import(Some(&dir), &module, 0);
            }
        }
        Some(walk.imported)
    }

    /// Whether an `import` statement leads to this extension module.
    pub fn reaches(&self, path: &Name) -> bool {
        self.required.contains(path) || self.possible.contains(path) || self.optional.contains(path)
    }
}

/// Those of the `lost` binaries, which belong under the `sys.path` directory `site`, without which
/// their top-level package cannot be imported.
pub fn required_among(machine: &Machine, site: &Name, lost: &[Name]) -> Vec<Name> {
    let target = &machine.target;
    let environment = &Environment::of_dir(site.clone());
    let packages = lost.iter().filter_map(|path| environment.package_of(path));
    let mut packages: BTreeSet<Name> = packages.collect();
    packages.retain(|package| super::is_package(target, package));
    if packages.is_empty() {
        return Vec::new();
    }
    let finder = Finder {
        target,
        environment,
        lost,
    };
    let mut walk = ImportWalk::new(machine, finder, ImportNeed::Required);
    for package in packages {
        walk.import(None, &package.leaf().to_text(), 0);
    }
    walk.imported
        .required
        .retain(|module| lost.contains(module));
    walk.imported.required
}

/// The first of its own binaries that importing the top-level package at `package` loads. `None` if
/// it has none, or if its code also opens libraries with ctypes or cffi.
pub fn first_binary_imported(machine: &Machine, package: &Name) -> Option<Name> {
    let finder = Finder {
        target: &machine.target,
        environment: &Environment::of_dir(package.parent()),
        lost: &[],
    };
    // Starting with the weakest need follows every import at once, in the order of the source.
    let mut walk = ImportWalk::new(machine, finder, ImportNeed::Caught);
    walk.import(None, &package.leaf().to_text(), 0)?;
    if walk.imported.ctypes_usage.is_used_in(package) {
        return None;
    }
    let mut modules = walk.imported.optional.into_iter();
    modules.find(|module| module.is_under(package))
}

/// Whether a source imports modules whose names are only known at run time.
fn computes_imports(source: &[u8]) -> bool {
    source.contains_str("__import__(") || source.contains_str("import_module(")
}

struct ImportWalk<'a> {
    machine: &'a Machine,
    finder: Finder<'a>,
    imported: Imported,
    seen: HashSet<Name>,
    top_level_names: BTreeSet<Name>,
    packages_with_required_extension: HashSet<Name>,
    /// The need of the imports being followed now.
    need: ImportNeed,
    /// The queue of weaker imports, each with the directory of the importing file.
    queued: BTreeMap<ImportNeed, Vec<(Name, String)>>,
}

impl<'a> ImportWalk<'a> {
    fn new(machine: &'a Machine, finder: Finder<'a>, need: ImportNeed) -> Self {
        Self {
            machine,
            top_level_names: finder.top_level_names(),
            finder,
            imported: Imported::default(),
            seen: HashSet::default(),
            packages_with_required_extension: HashSet::default(),
            need,
            queued: BTreeMap::new(),
        }
    }

    /// Imports each part of a dotted name in turn. `from` is the importing file's directory. `None`
    /// if a part is not found.
    fn import(&mut self, from: Option<&Name>, name: &str, depth: usize) -> Option<()> {
        let (mut dir, absolute) = split_relative_import(from, name)?;
        let mut parts = absolute.split('.').filter(|it| !it.is_empty()).peekable();
        while let Some(part) = parts.next() {
            let module = self.finder.find(dir.as_ref(), part)?;
            self.visit(&module, depth);
            match module {
                Module::Package(path) => dir = Some(path),
                _ => return parts.peek().is_none().then_some(()),
            }
        }
        Some(())
    }

    /// Queues the likely imports of an extension module: the modules named in its strings, and the
    /// dependencies of its distribution.
    fn queue_likely_imports(&mut self, binary: &Name) {
        let (target, environment) = (self.finder.target, self.finder.environment);
        let Some(package) = environment.package_of(binary) else {
            return;
        };
        self.imported.has_unseen_imports = true;
        let names = compiled::names_in(self.machine, binary).unwrap_or_default();
        let named = names.intersection(&self.top_level_names);
        let mut modules: Vec<String> = named.map(Name::to_text).collect();
        modules.extend(compiled::COMMON_MODULES.map(String::from));
        modules.extend(compiled::imports_beside(target, binary));
        // The first required extension of a package is assumed to import all of its distribution's
        // dependencies. The others import only the ones that they name.
        let is_first = self.need == ImportNeed::Required
            && self
                .packages_with_required_extension
                .insert(package.clone());
        for name in self.imported.distributions.required_by(target, &package) {
            let is_named = compiled::has_module_of(&names, &name);
            if !is_first && !is_named {
                continue;
            }
            let provided_modules = environment.modules_of_distribution(target, &name.to_text());
            // A dependency may be only for other platforms, unless the binary names it.
            if provided_modules.is_empty() && is_named {
                self.imported.absent.entry(name).or_insert(binary.clone());
            }
            modules.extend(provided_modules);
        }
        let queued = self.queued.entry(ImportNeed::Possible).or_default();
        queued.extend(modules.into_iter().map(|module| (binary.parent(), module)));
    }

    /// Records or reads a module, unless it has been seen already.
    fn visit(&mut self, module: &Module, depth: usize) {
        if depth > MAX_DEPTH || self.seen.len() > MAX_MODULES {
            self.imported.is_cut_short |= self.need != ImportNeed::Caught;
            return;
        }
        if !self.seen.insert(module.path().clone()) {
            return;
        }
        match module {
            Module::Extension(path) if self.need == ImportNeed::Required => {
                self.queue_likely_imports(path);
                self.imported.required.push(path.clone());
            }
            Module::Extension(path) if self.need == ImportNeed::Possible => {
                self.queue_likely_imports(path);
                self.imported.possible.push(path.clone());
            }
            Module::Extension(path) => self.imported.optional.push(path.clone()),
            Module::ForOtherPython(path, tag) if self.need == ImportNeed::Required => {
                let ignored = &mut self.imported.for_other_python;
                ignored.push((path.clone(), tag.clone()));
            }
            Module::ForOtherPython(..) => {}
            Module::Source(path) => self.follow_source(path, depth),
            Module::Package(dir) => {
                if let Some(extension) = self.finder.extension_in(dir, "__init__") {
                    self.visit(&extension, depth + 1);
                }
                self.follow_source(&dir.join("__init__.py"), depth);
                // A package that wraps an extension of the same name, as `cv2` does, imports it in
                // a way that the source does not show.
                if let Some(extension) = self.finder.extension_in(dir, &dir.leaf().to_text()) {
                    self.visit(&extension, depth + 1);
                }
            }
        }
    }

    /// Follows or queues the imports in one source file.
    fn follow_source(&mut self, file: &Name, depth: usize) {
        let Some(source) = self.machine.target.read_small(file, MAX_SOURCE_SIZE) else {
            return;
        };
        let package = self.finder.environment.package_of(file);
        if let Some(package) = &package {
            self.imported.reached.insert(package.clone());
            let may_be_needed = self.need <= ImportNeed::Possible;
            let ctypes_usage = &mut self.imported.ctypes_usage;
            ctypes_usage.add_source(package, may_be_needed, file, &source);
            self.imported.has_unseen_imports |= may_be_needed && computes_imports(&source);
        }
        let (dir, is_required) = (file.parent(), self.need == ImportNeed::Required);
        for import in python_source::imports(&source) {
            if import.need <= self.need {
                let is_found = self.import(Some(&dir), &import.module, depth + 1).is_some();
                // In `from a import b`, the member `a.b` may be a function and not a module.
                if !is_found && !import.is_member && is_required {
                    self.record_absent(package.as_ref(), file, &import.module);
                }
            } else if import.need != ImportNeed::Deferred {
                let queued = self.queued.entry(import.need).or_default();
                queued.push((dir.clone(), import.module));
            }
        }
        let Some(package) = package else { return };
        let is_requested = self.imported.tops.contains(&package);
        if is_required || (self.need == ImportNeed::Possible && is_requested) {
            let ctypes_usage = &mut self.imported.ctypes_usage;
            ctypes_usage.add_if_caller(&package, file, &source);
        }
    }

    /// Records a required module that was not found. `package` is `None` in the standard library.
    fn record_absent(&mut self, package: Option<&Name>, importer: &Name, module: &str) {
        let Some(package) = package else { return };
        if let Some(name) = self.finder.name_to_report(package, importer, module) {
            self.imported.absent.entry(name).or_insert(importer.clone());
        }
    }
}
