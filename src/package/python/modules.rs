//! Looks up a module on an [`Environment`]'s `sys.path`, as Python's import system would. The *tag*
//! in an extension module's file name says which Python it is for: `_core.cpython-311-darwin.so`.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::environment::{Environment, MAX_TEXT_SIZE};
use super::normalized_name;
use crate::model::Name;
use crate::vfs::Target;

/// The file or directory that a module name resolves to.
#[derive(Clone, Debug, PartialEq)]
pub enum Module {
    Package(Name),
    Source(Name),
    Extension(Name),
    /// An extension that this interpreter ignores because of its tag, and that tag.
    ForOtherPython(Name, Name),
}

impl Module {
    pub(super) fn path(&self) -> &Name {
        match self {
            Self::Package(path) | Self::Source(path) => path,
            Self::Extension(path) | Self::ForOtherPython(path, _) => path,
        }
    }

    /// Whether this is a directory without `__init__.py`, which any other module overrides.
    pub fn is_namespace(&self, target: &Target) -> bool {
        matches!(self, Self::Package(path) if !super::is_package(target, path))
    }
}

impl Environment {
    /// The path of the top-level module that contains `file`. `None` in the standard library.
    pub fn package_of(&self, file: &Name) -> Option<Name> {
        let mut paths = file.self_and_ancestors();
        let top = paths.find(|path| self.dirs.contains(&path.parent()))?;
        (!self.stdlib_dirs.contains(&top.parent())).then_some(top)
    }

    /// The interpreter's tag in extension module names, such as `cpython-311`.
    pub fn tag(&self) -> Option<Name> {
        let version = self.version.as_ref()?.replace('.', "");
        Some(Name::new(format!("cpython-{version}")))
    }

    /// Finds a top-level module. A namespace package is returned only if nothing else has the name.
    pub fn top_level(&self, target: &Target, name: &str) -> Option<Module> {
        let editable = self.editable.iter().filter(|(package, _)| *package == name);
        let editable_dirs = editable.map(|(_, path)| path.parent());
        let dirs = self.dirs.iter().cloned().chain(editable_dirs);
        let found = Vec::from_iter(dirs.filter_map(|dir| self.find_in(target, &dir, name)));
        let regular = found.iter().find(|module| !module.is_namespace(target));
        regular.or(found.last()).cloned()
    }

    /// Finds a module in one directory, in Python's order: package, extension, source file and
    /// namespace package. An extension for another Python comes just before the last.
    pub fn find_in(&self, target: &Target, dir: &Name, name: &str) -> Option<Module> {
        let package = target.dir(&dir.join(name)).map(Module::Package);
        if package.as_ref().is_some_and(|p| !p.is_namespace(target)) {
            return package;
        }
        let mut for_other_python = None;
        for path in target.paths_starting_with(dir, format!("{name}.").as_bytes()) {
            match self.as_extension(path) {
                Some(extension @ Module::Extension(_)) => return Some(extension),
                other => for_other_python = for_other_python.or(other),
            }
        }
        let source = dir.join(format!("{name}.py"));
        if target.entry(&source).is_ok() {
            return Some(Module::Source(source));
        }
        for_other_python.or(package)
    }

    /// Classifies `NAME.so`, `NAME.abi3.so` or `NAME.cpython-311-PLATFORM.so`, and nothing else.
    pub fn as_extension(&self, path: Name) -> Option<Module> {
        let leaf = path.leaf();
        let parts: Vec<&[u8]> = leaf.strip_suffix(b".so")?.split_str(".").collect();
        let tag = match parts[1..] {
            [] | [b"abi3"] => return Some(Module::Extension(path)),
            [tag] if tag.starts_with(b"cpython-") || tag.starts_with(b"pypy") => {
                Name::new(bstr::join("-", tag.split_str("-").take(2)))
            }
            _ => return None,
        };
        // Through Python 3.7 the tag ended in `m`.
        let without_m = Name::new(tag.strip_suffix(b"m").unwrap_or(&tag));
        Some(match self.tag() {
            Some(expected) if expected != without_m => Module::ForOtherPython(path, tag),
            _ => Module::Extension(path),
        })
    }

    /// The top-level modules of the distribution that pip knows as `name`.
    pub fn modules_of_distribution(&self, target: &Target, name: &str) -> Vec<String> {
        let wanted = Some(normalized_name(name.as_bytes()));
        let mut paths = self.dirs.iter().flat_map(|dir| target.paths_in(dir));
        let Some(metadata) = paths.find(|path| distribution_name(path) == wanted) else {
            return Vec::new();
        };
        let mut modules = BTreeSet::<String>::new();
        for list in ["top_level.txt", "RECORD"] {
            let text = target.read_if_small(&metadata.join(list), MAX_TEXT_SIZE);
            for line in text.unwrap_or_default().lines() {
                // The line is `yaml` in the first list, and `yaml/nodes.py,...` in the second.
                let top = &line[..line.find_byteset("/,.").unwrap_or(line.len())];
                let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
                if !top.is_empty() && top.iter().all(is_in_word) {
                    modules.insert(top.to_str_lossy().into());
                }
            }
        }
        modules.retain(|name| name != "__pycache__" && self.top_level(target, name).is_some());
        modules.into_iter().collect()
    }
}

/// The normalized name of a distribution, if `path` is its `.dist-info` or `.egg-info`.
fn distribution_name(path: &Name) -> Option<Vec<u8>> {
    let leaf = path.leaf();
    let dist_info = leaf.strip_suffix(b".dist-info");
    let stem = dist_info.or(leaf.strip_suffix(b".egg-info"))?;
    stem.split_str("-").next().map(normalized_name)
}
