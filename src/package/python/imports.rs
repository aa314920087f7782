//! The binaries that importing a module loads, as far as the sources tell.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::compiled;
use super::distributions::{Distributions, lost_from_conda};
use super::environment::{Environment, Module, may_be_built_in};
use crate::format::python_source::{self, Need};
use crate::model::Name;
use crate::target::{Case, Target};

/// `import tensorflow` reads some 3,000.
const MAX_SOURCES: usize = 20_000;
pub const MAX_SOURCE_SIZE: u64 = 4 << 20;
/// Python's own limit on recursion stops a chain of imports sooner.
const MAX_DEPTH: usize = 250;

#[derive(Default)]
pub struct Imported {
    /// The extension modules without which the import fails, in the order in which they are loaded.
    pub required: Vec<Name>,
    /// Those that are reached under a condition, in any package.
    pub possible: Vec<Name>,
    /// Those that are reached only where a failure is caught.
    pub optional: Vec<Name>,
    /// The sources were not read to their end.
    pub is_cut_short: bool,
    /// Those that are needed, and exist only for another interpreter, with their tags.
    pub for_other_python: Vec<(Name, Name)>,
    /// The real paths of the top-level modules that were asked about.
    pub tops: Vec<Name>,
    /// The needed sources that look for libraries with ctypes, or open one while they are imported.
    pub seekers: Vec<Seeker>,
    /// The packages that may be needed and whose code opens libraries.
    pub opening_packages: Vec<Name>,
    /// The installed top-level modules of which any source is read.
    pub reached: BTreeSet<Name>,
    pub distributions: Distributions,
    /// The binaries that were installed, and are gone.
    pub lost: Vec<Name>,
    /// The modules and distributions that are needed and not installed, each with the first file that imports it.
    pub absent: BTreeMap<Name, Name>,
    /// The sources that open libraries themselves, each after its path.
    opening_sources: Vec<(Name, Vec<u8>)>,
}

pub struct Seeker {
    pub source: Name,
    pub opens_on_import: bool,
    /// The names that it may give to `find_library`.
    pub sought: BTreeSet<Name>,
    /// Any string in it that could name a file.
    pub quoted: BTreeSet<Name>,
}

impl Imported {
    /// `None` if one of the dotted `names` is not installed.
    pub fn by(target: &Target, environment: &Environment, names: &[String]) -> Option<Self> {
        let distributions = Distributions::of(target, &environment.folders);
        let mut lost = distributions.lost(target);
        if let Some(python) = target.file(&environment.python, Case::Exact) {
            lost.extend(lost_from_conda(
                target,
                &python.path.parent().parent(),
                "python-3.",
            ));
        }
        let mut walk = Walk {
            target,
            environment,
            top_level_names: compiled::top_level_names(target, environment, &lost),
            imported: Self {
                lost,
                distributions,
                ..Self::default()
            },
            seen: HashSet::default(),
            with_binaries: HashSet::default(),
            need: Need::Required,
            waiting: BTreeMap::new(),
            wrappers: BTreeMap::new(),
        };
        for name in names {
            walk.import(None, name, 0)?;
            let top = environment.top_level(target, name.split('.').next()?)?;
            walk.imported.tops.push(path_of(&top).clone());
        }
        while let Some((need, imports)) = walk.waiting.pop_first() {
            walk.need = need;
            for (folder, module) in imports {
                let _ = walk.import(Some(&folder), &module, 0);
            }
        }
        walk.imported.opening_packages = walk.wrappers.into_keys().collect();
        Some(walk.imported)
    }

    /// Whether an `import` statement leads to this extension module.
    pub fn reaches(&self, path: &Name) -> bool {
        [&self.required, &self.possible, &self.optional]
            .iter()
            .any(|modules| modules.contains(path))
    }

    /// Whether a source that opens libraries has this one's name in it.
    pub fn may_preload(&self, library: &Name) -> bool {
        (self.opening_sources.iter()).any(|(_, source)| super::mentions(source, library))
    }

    /// Whether a source opens a library with `RTLD_GLOBAL`, and names this file or its package.
    pub fn may_share_symbols_of(&self, file: &Name) -> bool {
        let package = package_of(file).unwrap_or(file.clone());
        self.opening_sources.iter().any(|(_, source)| {
            super::shares_symbols(source)
                && (super::mentions(source, file) || super::mentions(source, &package))
        })
    }
}

/// The entry of `site-packages` that holds a file.
fn package_of(file: &Name) -> Option<Name> {
    let site = super::site_packages(file)?;
    file.and_ancestors().find(|above| above.parent() == site)
}

fn path_of(module: &Module) -> &Name {
    let (Module::Package(path)
    | Module::Source(path)
    | Module::Extension(path)
    | Module::ForOtherPython(path, _)) = module;
    path
}

struct Walk<'a> {
    target: &'a Target,
    environment: &'a Environment,
    imported: Imported,
    seen: HashSet<Name>,
    top_level_names: BTreeSet<Name>,
    /// The top-level modules of which a binary has been met.
    with_binaries: HashSet<Name>,
    /// The need for what is being imported now.
    need: Need,
    /// The weaker imports, each with the directory of its source. They wait, so that the strongest need counts.
    waiting: BTreeMap<Need, Vec<(Name, String)>>,
    /// For each package that opens libraries, its functions that do.
    wrappers: BTreeMap<Name, BTreeSet<String>>,
}

impl Walk<'_> {
    /// `from` is the folder of the importing file. Each package on the way is imported first.
    fn import(&mut self, from: Option<&Name>, name: &str, depth: usize) -> Option<()> {
        let absolute = name.trim_start_matches('.');
        let mut folder = match name.len() - absolute.len() {
            0 => None,
            dots => Some(from?.and_ancestors().nth(dots - 1)?),
        };
        let mut parts = absolute
            .split('.')
            .filter(|part| !part.is_empty())
            .peekable();
        while let Some(part) = parts.next() {
            let module = match &folder {
                Some(folder) => self.environment.inside(self.target, folder, part),
                None => self.environment.top_level(self.target, part),
            };
            let module = match module {
                Some(module) if !module.is_namespace(self.target) => module,
                namespace => self.lost_extension(folder.as_ref(), part).or(namespace)?,
            };
            self.run(&module, depth);
            match module {
                Module::Package(path) => folder = Some(path),
                _ => return parts.peek().is_none().then_some(()),
            }
        }
        Some(())
    }

    fn lost_extension(&self, package: Option<&Name>, name: &str) -> Option<Module> {
        let places = package.map_or(&self.environment.folders[..], std::slice::from_ref);
        let is_it = |path: &&Name| {
            places.contains(&path.parent())
                && path.leaf().starts_with(format!("{name}.").as_bytes())
        };
        let paths = self.imported.lost.iter().filter(is_it);
        paths
            .cloned()
            .find_map(|path| self.environment.as_extension(path))
    }

    /// Compiled code imports too: most likely the modules that it names, and what its distribution depends on.
    fn expect_imports_of(&mut self, binary: &Name) {
        let is_top = |path: &Name| self.environment.folders.contains(&path.parent());
        let Some(top) = binary.and_ancestors().find(is_top) else {
            return;
        };
        let names = compiled::names_in(self.target, binary).unwrap_or_default();
        let named = names.intersection(&self.top_level_names);
        let mut modules: Vec<String> = named.map(|name| name.to_text().into()).collect();
        modules.extend(compiled::COMMON_MODULES.map(String::from));
        modules.extend(compiled::imports_beside(self.target, binary));
        let is_first = self.with_binaries.insert(top.clone());
        let requirements = if self.need == Need::Required {
            self.imported.distributions.required_by(self.target, &top)
        } else {
            Vec::new()
        };
        for name in requirements {
            let is_named = compiled::has_module_of(&names, &name);
            if !is_first && !is_named {
                continue;
            }
            let own = (self.environment).modules_of_distribution(self.target, &name.to_text());
            // A requirement may be only for other systems, so there has to be a sign that it is imported.
            if own.is_empty() && is_named {
                self.imported.absent.entry(name).or_insert(binary.clone());
            }
            modules.extend(own);
        }
        let waiting = self.waiting.entry(Need::Possible).or_default();
        waiting.extend(modules.into_iter().map(|module| (top.clone(), module)));
    }

    fn run(&mut self, module: &Module, depth: usize) {
        if depth > MAX_DEPTH || self.seen.len() > MAX_SOURCES {
            self.imported.is_cut_short |= self.need != Need::Caught;
            return;
        }
        if !self.seen.insert(path_of(module).clone()) {
            return;
        }
        if let Module::Extension(path) = module
            && self.need <= Need::Possible
            && package_of(path).is_some()
        {
            self.expect_imports_of(path);
        }
        match module {
            Module::Extension(path) => match self.need {
                Need::Required => self.imported.required.push(path.clone()),
                Need::Possible => self.imported.possible.push(path.clone()),
                Need::Caught | Need::Deferred => self.imported.optional.push(path.clone()),
            },
            Module::ForOtherPython(path, tag) if self.need == Need::Required => self
                .imported
                .for_other_python
                .push((path.clone(), tag.clone())),
            Module::ForOtherPython(..) => {}
            Module::Source(path) => self.read(path, depth),
            Module::Package(folder) => {
                self.read(&folder.join("__init__.py"), depth);
                // A package that is a shell around its namesake, as OpenCV's is, imports that by tricks of its own.
                let namesake =
                    self.environment
                        .inside(self.target, folder, &folder.leaf().to_text());
                if let Some(extension @ (Module::Extension(_) | Module::ForOtherPython(..))) =
                    namesake
                {
                    self.run(&extension, depth + 1);
                }
            }
        }
    }

    fn read(&mut self, file: &Name, depth: usize) {
        let Some(source) = self.target.read_small(file, MAX_SOURCE_SIZE) else {
            return;
        };
        let package = package_of(file);
        self.imported.reached.extend(package.clone());
        if super::opens_libraries(&source) {
            (self.imported.opening_sources).push((file.clone(), source.clone()));
            if let Some(package) = &package
                && self.need <= Need::Possible
            {
                self.wrappers.entry(package.clone()).or_default();
            }
        }
        let folder = file.parent();
        for import in python_source::imports(&source) {
            if import.need <= self.need {
                // Many of the names are of functions, and some modules are built into the interpreter.
                let is_found = self
                    .import(Some(&folder), &import.module, depth + 1)
                    .is_some();
                if let Some(package) = &package
                    && !is_found
                    && self.need == Need::Required
                {
                    self.note_if_absent(package, file, &import.module);
                }
            } else if import.need != Need::Deferred {
                let waiting = self.waiting.entry(import.need).or_default();
                waiting.push((folder.clone(), import.module));
            }
        }
        if let Some(package) = package
            && (self.need == Need::Required
                || self.need == Need::Possible && self.imported.tops.contains(&package))
        {
            self.note_seeker(&package, file, &source);
        }
    }

    fn note_if_absent(&mut self, package: &Name, importer: &Name, module: &str) {
        let top = module.split('.').next().unwrap_or_default();
        let is_installed = |name| self.environment.top_level(self.target, name).is_some();
        // A package that carries a copy of it puts that on the search path itself.
        let has = |directory: &Name, name: &str| {
            self.environment
                .inside(self.target, directory, name)
                .is_some()
        };
        let is_vendored = || has(&package.join("_vendor"), top) || has(package, &format!("_{top}"));
        // Without the standard library's files, nothing tells its modules from others.
        if !top.is_empty()
            && !may_be_built_in(top)
            && !is_installed(top)
            && is_installed("os")
            && !is_vendored()
        {
            let absent = self.imported.absent.entry(top.into());
            absent.or_insert(importer.clone());
        }
    }

    fn note_seeker(&mut self, package: &Name, file: &Name, source: &[u8]) {
        let opens_on_import = (self.wrappers.get_mut(package))
            .is_some_and(|wrappers| python_source::opens_on_import(source, wrappers));
        let mut texts = vec![source];
        if opens_on_import {
            // The name may stand in the function that opens it.
            let all = self.imported.opening_sources.iter();
            texts.extend((all.filter(|(path, _)| path.is_under(package))).map(|(_, text)| &**text));
        }
        let sought = (texts.iter()).flat_map(|text| python_source::sought_libraries(text));
        let sought: BTreeSet<Name> = sought.map(Name::new).collect();
        if opens_on_import || !sought.is_empty() {
            let quoted = (texts.iter()).flat_map(|text| python_source::quoted_words(text));
            let quoted = quoted.map(Name::new).collect();
            self.imported.seekers.push(Seeker {
                source: file.clone(),
                opens_on_import,
                sought,
                quoted,
            });
        }
    }
}
