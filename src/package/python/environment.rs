//! Reconstructs a Python interpreter's `sys.path` from the files around it, without running it, and
//! looks up modules on that path. A *site* is a `site-packages` directory, and a *prefix* is the
//! directory with an installation's or a venv's `bin` and `lib`.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::normalized_name;
use crate::model::{Name, Process};
use crate::vfs::{Case, Target};

const MAX_TEXT_SIZE: u64 = 16 << 20;

/// An interpreter and its module search path.
pub struct Environment {
    /// The path that the interpreter is started by. In a venv this is a symlink.
    pub python: Name,
    /// Such as `3.11`.
    pub version: Option<String>,
    /// `sys.path`, as real directories.
    pub dirs: Vec<Name>,
    /// The standard library's directories.
    stdlib_dirs: Vec<Name>,
    /// The name and source directory of each package installed in editable mode.
    editable: Vec<(Name, Name)>,
}

/// The file or directory that a module name resolves to.
#[derive(Clone, Debug, PartialEq)]
pub enum Module {
    Package(Name),
    Source(Name),
    Extension(Name),
    /// An extension that this interpreter ignores because of its tag, and that tag.
    ForOtherPython(Name, Name),
}

/// Finds `name`, or else `python3` or `python`, in the active environment or on `PATH`.
pub fn find_interpreter(target: &Target, process: &Process, name: Option<&Name>) -> Option<Name> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(|variable| process.variable(variable));
    let default_path = "/usr/local/bin:/usr/bin".into();
    let path = process.variable("PATH").unwrap_or(&default_path);
    let on_path = path.split_at_colons().map(|dir| process.absolute(&dir));
    let usual_names = ["python3".into(), "python".into()];
    let names = name.map_or(&usual_names[..], std::slice::from_ref);
    let dirs = active.map(|prefix| prefix.join("bin")).chain(on_path);
    let mut paths = dirs.flat_map(|dir| names.iter().map(move |name| dir.join(name)));
    paths.find(|path| target.file(path, Case::Exact).is_some())
}

/// The interpreter that one of pyenv's shims would start.
pub fn resolve_pyenv_shim(target: &Target, process: &Process, shim: &Name) -> Option<Name> {
    if shim.parent().leaf() != "shims" {
        return None;
    }
    let pyenv = shim.parent().parent();
    let dirs = process.cwd.self_and_ancestors();
    let local_files = dirs.map(|dir| dir.join(".python-version"));
    let mut files = local_files.chain([pyenv.join("version")]);
    let chosen = match process.variable("PYENV_VERSION") {
        Some(version) => version.to_vec(),
        None => files.find_map(|file| target.read_if_small(&file, 1 << 10))?,
    };
    let version = chosen.lines().next()?.trim_ascii();
    let prefix = pyenv.join("versions").join(version);
    let python = prefix.join("bin").join(shim.leaf());
    target.file(&python, Case::Exact).map(|_| python)
}

/// Returns `3.11` for `python3.11`.
pub(super) fn version_in(name: &[u8]) -> Option<String> {
    let version = name.strip_prefix(b"python")?.to_str().ok()?;
    version.contains('.').then(|| version.into())
}

/// The version in the name of the last `PREFIX/lib/pythonX.Y`.
fn version_in_lib(target: &Target, prefix: &Name) -> Option<String> {
    let paths = target.paths_in(&prefix.join("lib"));
    paths.iter().rev().find_map(|path| version_in(&path.leaf()))
}

/// A value from the text of `pyvenv.cfg`, whose lines look like `home = /usr/bin`.
fn venv_setting(config: &[u8], key: &str) -> Option<Name> {
    let mut pairs = config.lines().filter_map(|line| line.split_once_str("="));
    let (_, value) = pairs.find(|(name, _)| name.trim_ascii() == key.as_bytes())?;
    Some(Name::new(value.trim_ascii()))
}

/// `PREFIX/lib/pythonX.Y`, and the same in `lib64`.
fn lib_dirs(prefix: &Name, version: Option<&str>) -> [Name; 2] {
    ["lib", "lib64"].map(|lib| prefix.join(format!("{lib}/python{}", version.unwrap_or("3"))))
}

fn sites_in(prefix: &Name, version: Option<&str>) -> [Name; 2] {
    lib_dirs(prefix, version).map(|dir| dir.join("site-packages"))
}

/// The sites outside any venv: the user's, and then those of the installation at `prefix`.
fn global_sites(process: &Process, prefix: &Name, version: Option<&str>) -> Vec<Name> {
    let mut sites = Vec::new();
    if let Some(home) = process.variable("HOME") {
        sites.extend(sites_in(&home.join(".local"), version));
        if let Some(version) = version {
            sites.push(home.join(format!("Library/Python/{version}/lib/python/site-packages")));
        }
    }
    // Linux distributions keep what pip installs apart from their own packages.
    if *prefix == "/usr" {
        sites.extend(sites_in(&"/usr/local".into(), version));
        let [local_lib, _] = lib_dirs(&"/usr/local".into(), version);
        sites.push(local_lib.join("dist-packages"));
        sites.push("/usr/lib/python3/dist-packages".into());
    }
    sites.extend(sites_in(prefix, version));
    sites
}

impl Module {
    pub(super) fn path(&self) -> &Name {
        match self {
            Self::Package(path) | Self::Source(path) => path,
            Self::Extension(path) | Self::ForOtherPython(path, _) => path,
        }
    }

    /// Whether this is a directory without `__init__.py`. Any other module of its name takes
    /// precedence.
    pub fn is_namespace(&self, target: &Target) -> bool {
        matches!(self, Self::Package(path) if target.entry(&path.join("__init__.py")).is_err())
    }
}

impl Environment {
    /// Builds `sys.path` in the order of CPython's startup and its `site` module.
    pub fn of(target: &Target, process: &Process, python: &Name) -> Option<Self> {
        let real = target.file(python, Case::Exact)?.path;
        // For a venv, `prefix` is the venv and `base` is the installation that it was made from.
        let mut base = real.parent().parent();
        let prefix = target.dir(&python.parent())?.parent();
        let venv_config = target.read_small(&prefix.join("pyvenv.cfg"), MAX_TEXT_SIZE);
        let setting = |key| venv_setting(venv_config.as_ref()?, key);
        let version = version_in(&real.leaf())
            .or_else(|| version_in_lib(target, &prefix))
            .or_else(|| version_in_lib(target, &base));
        let version = version.as_deref();
        // A venv made with --copies has no symlink to follow.
        if base == prefix
            && let Some(home) = setting("home")
        {
            base = home.parent();
        }
        let stdlib = lib_dirs(&base, version).map(|dir| [dir.join("lib-dynload"), dir]);
        let stdlib = stdlib.as_flattened();

        let (is_venv, mut sites) = (venv_config.is_some(), Vec::new());
        if is_venv {
            sites.extend(sites_in(&prefix, version));
        }
        if !is_venv || setting("include-system-site-packages") == Some("true".into()) {
            sites.extend(global_sites(process, &base, version));
        }

        let mut environment = Self {
            python: python.clone(),
            version: version.map(String::from),
            dirs: Vec::new(),
            stdlib_dirs: stdlib.iter().filter_map(|dir| target.dir(dir)).collect(),
            editable: Vec::new(),
        };
        environment.add_dir(target, &process.cwd);
        if let Some(list) = process.variable("PYTHONPATH") {
            for dir in list.split_at_colons() {
                environment.add_dir(target, &process.absolute(&dir));
            }
        }
        for dir in stdlib {
            environment.add_dir(target, dir);
        }
        for site in &sites {
            environment.add_site(target, site);
        }
        Some(environment)
    }

    fn add_dir(&mut self, target: &Target, dir: &Name) {
        if let Some(real) = target.dir(dir)
            && !self.dirs.contains(&real)
        {
            self.dirs.push(real);
        }
    }

    /// Adds a `site-packages` directory, the directories in its `.pth` files, and its editable
    /// installs.
    fn add_site(&mut self, target: &Target, site: &Name) {
        self.add_dir(target, site);
        for file in target.paths_in(site) {
            let read = || target.read_small(&file, MAX_TEXT_SIZE).unwrap_or_default();
            if file.ends_with(b".pth") {
                for line in read().lines().map(Name::new) {
                    if line.is_absolute() {
                        self.add_dir(target, &line);
                    } else if !line.is_empty() {
                        self.add_dir(target, &site.join(line));
                    }
                }
            } else if file.leaf().starts_with(b"__editable__") && file.ends_with(b"_finder.py") {
                // setuptools writes `MAPPING = {'name': '/path', ...}`.
                let text = read();
                let table = text.lines().find(|line| line.starts_with(b"MAPPING"));
                // Splitting at the quotes puts the strings at the odd positions.
                let mut strings = table.unwrap_or_default().split_str("'").skip(1).step_by(2);
                while let (Some(name), Some(path)) = (strings.next(), strings.next()) {
                    self.editable.push((Name::new(name), Name::new(path)));
                }
            }
        }
    }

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

    /// Classifies `NAME.so`, `NAME.abi3.so` or `NAME.cpython-311-PLATFORM.so`. `None` for other
    /// names.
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
                // `top_level.txt` has lines such as `yaml`, and `RECORD` has
                // `yaml/nodes.py,sha256=...`.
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
