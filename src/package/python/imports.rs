//! The binaries that importing a module loads, as far as the sources tell.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use super::distributions::{Distributions, lost_from_conda};
use super::environment::{Environment, Module};
use crate::format::python_source::{self, Need};
use crate::model::Name;
use crate::target::Target;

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
    /// Each source that looks for libraries with ctypes, and the names that it may try.
    pub sought: Vec<(Name, Vec<Name>)>,
    /// The packages that may be needed and whose code opens libraries.
    pub opening_packages: Vec<Name>,
    /// The installed top-level modules of which any source is read.
    pub reached: BTreeSet<Name>,
    pub distributions: Distributions,
    /// The binaries that were installed, and are gone.
    pub lost: Vec<Name>,
    /// The sources that open libraries themselves.
    opening_sources: Vec<Vec<u8>>,
}

impl Imported {
    /// `None` if one of the dotted `names` is not installed.
    pub fn by(target: &Target, environment: &Environment, names: &[String]) -> Option<Self> {
        let distributions = Distributions::of(target, &environment.folders);
        let mut walk = Walk {
            target,
            environment,
            imported: Self {
                lost: [
                    distributions.lost(target),
                    lost_from_conda(target, &environment.python),
                ]
                .concat(),
                distributions,
                ..Self::default()
            },
            seen: HashSet::default(),
            need: Need::Required,
            waiting: BTreeMap::new(),
        };
        for name in names {
            walk.import(None, name, 0)?;
            let top = environment.top_level(target, name.split('.').next()?)?;
            walk.imported.tops.push(path_of(&top).clone());
        }
        walk.expect_dependencies();
        while let Some((need, imports)) = walk.waiting.pop_first() {
            walk.need = need;
            for (folder, module) in imports {
                let _ = walk.import(Some(&folder), &module, 0);
            }
        }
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
        (self.opening_sources.iter()).any(|source| super::mentions(source, library))
    }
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
    /// The need for what is being imported now.
    need: Need,
    /// The weaker imports, each with the directory of its source. They wait, so that the strongest need counts.
    waiting: BTreeMap<Need, Vec<(Name, String)>>,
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
            let module = module.or_else(|| self.lost_extension(folder.as_ref(), part))?;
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

    /// Compiled code imports too, and most likely what its distribution depends on.
    fn expect_dependencies(&mut self) {
        let Imported {
            required,
            distributions,
            ..
        } = &self.imported;
        let is_top = |path: &Name| self.environment.folders.contains(&path.parent());
        let tops = required
            .iter()
            .filter_map(|module| module.and_ancestors().find(is_top));
        let tops: BTreeSet<Name> = tops.collect();
        for top in tops {
            for name in distributions.required_by(self.target, &top) {
                let modules = self
                    .environment
                    .modules_of_distribution(self.target, &name.to_text());
                let waiting = self.waiting.entry(Need::Possible).or_default();
                waiting.extend(modules.into_iter().map(|module| (top.clone(), module)));
            }
        }
    }

    fn run(&mut self, module: &Module, depth: usize) {
        if depth > MAX_DEPTH || self.seen.len() > MAX_SOURCES {
            self.imported.is_cut_short |= self.need != Need::Caught;
            return;
        }
        if !self.seen.insert(path_of(module).clone()) {
            return;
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
        let imports = python_source::imports(&source);
        let (mut sought, mut seen) = (python_source::sought_libraries(&source), HashSet::default());
        sought.retain(|name| seen.insert(*name));
        if !sought.is_empty() && self.need == Need::Required {
            let names = sought.into_iter().map(Name::new).collect();
            self.imported.sought.push((file.clone(), names));
        }
        let package = super::site_packages(file)
            .and_then(|site| file.and_ancestors().find(|above| above.parent() == site));
        self.imported.reached.extend(package.clone());
        if super::opens_libraries(&source) {
            self.imported.opening_sources.push(source);

            if let Some(package) = package
                && self.need <= Need::Possible
                && !self.imported.opening_packages.contains(&package)
            {
                self.imported.opening_packages.push(package);
            }
        }
        let folder = file.parent();
        for import in imports {
            if import.need <= self.need {
                // Many of the names are of functions, and some modules are built into the interpreter.
                let _ = self.import(Some(&folder), &import.module, depth + 1);
            } else if import.need != Need::Deferred {
                let waiting = self.waiting.entry(import.need).or_default();
                waiting.push((folder.clone(), import.module));
            }
        }
    }
}
