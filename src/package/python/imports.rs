//! The binaries that importing a module loads, as far as the sources tell.

use bstr::ByteSlice;
use foldhash::HashSet;

use super::environment::{Environment, Module};
use crate::format::python_source;
use crate::model::Name;
use crate::target::Target;

/// `import tensorflow` reads some 3,000.
const MAX_SOURCES: usize = 20_000;
const MAX_SOURCE_SIZE: u64 = 4 << 20;
/// Python's own limit on recursion stops a chain of imports sooner.
const MAX_DEPTH: usize = 250;

#[derive(Default)]
pub struct Imported {
    /// The extension modules without which the import fails, in the order in which they are loaded.
    pub required: Vec<Name>,
    /// Those that are needed, and exist only for another interpreter, with their tags.
    pub for_other_python: Vec<(Name, Name)>,
    /// The real paths of the top-level modules that were asked about.
    pub tops: Vec<Name>,
    /// Each source that looks for libraries with ctypes, and the names that it may try.
    pub sought: Vec<(Name, Vec<Name>)>,
    /// The sources that open libraries themselves.
    opening_sources: Vec<Vec<u8>>,
}

impl Imported {
    /// `None` if one of the dotted `names` is not installed.
    pub fn by(target: &Target, environment: &Environment, names: &[String]) -> Option<Self> {
        let mut walk = Walk {
            target,
            environment,
            imported: Self::default(),
            seen: HashSet::default(),
        };
        for name in names {
            walk.import(None, name, 0)?;
            let top = environment.top_level(target, name.split('.').next()?)?;
            walk.imported.tops.push(path_of(&top).clone());
        }
        Some(walk.imported)
    }

    /// Whether a source that opens libraries has this one's name in it.
    pub fn may_preload(&self, library: &Name) -> bool {
        let leaf = library.leaf();
        let stem = leaf.split_str(".").next().unwrap_or_default();
        stem.len() > "lib".len()
            && self
                .opening_sources
                .iter()
                .any(|source| source.contains_str(stem))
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
                Some(folder) => self.environment.inside(self.target, folder, part)?,
                None => self.environment.top_level(self.target, part)?,
            };
            self.run(&module, depth);
            match module {
                Module::Package(path) => folder = Some(path),
                _ => return parts.peek().is_none().then_some(()),
            }
        }
        Some(())
    }

    fn run(&mut self, module: &Module, depth: usize) {
        if depth > MAX_DEPTH
            || self.seen.len() > MAX_SOURCES
            || !self.seen.insert(path_of(module).clone())
        {
            return;
        }
        match module {
            Module::Extension(path) => self.imported.required.push(path.clone()),
            Module::ForOtherPython(path, tag) => self
                .imported
                .for_other_python
                .push((path.clone(), tag.clone())),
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
        if !sought.is_empty() {
            let names = sought.into_iter().map(Name::new).collect();
            self.imported.sought.push((file.clone(), names));
        }
        if ["CDLL(", "LoadLibrary(", "load_library(", "dlopen("]
            .iter()
            .any(|call| source.contains_str(call))
        {
            self.imported.opening_sources.push(source);
        }
        let folder = file.parent();
        for import in imports.iter().filter(|import| import.is_required) {
            // Many of the names are of functions, and some modules are built into the interpreter.
            let _ = self.import(Some(&folder), &import.module, depth + 1);
        }
    }
}
