//! Reconstructs a Python interpreter's `sys.path` from the files around it, without running it, and
//! looks up modules on that path.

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
    standard: Vec<Name>,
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
fn venv_setting(config: Option<&[u8]>, key: &str) -> Option<Name> {
    let mut pairs = config?.lines().filter_map(|line| line.split_once_str("="));
    let (_, value) = pairs.find(|(name, _)| name.trim_ascii() == key.as_bytes())?;
    Some(Name::new(value.trim_ascii()))
}

/// `PREFIX/lib/PYTHON/site-packages`, and the same in `lib64`.
fn sites_in(prefix: &Name, python: &str) -> [Name; 2] {
    ["lib", "lib64"].map(|lib| prefix.join(lib).join(python).join("site-packages"))
}

impl Module {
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
        let config = target.read_small(&prefix.join("pyvenv.cfg"), MAX_TEXT_SIZE);
        let config = config.as_deref();
        let version = version_in(&real.leaf())
            .or_else(|| version_in_lib(target, &prefix))
            .or_else(|| version_in_lib(target, &base));
        // A venv made with --copies has no symlink to follow.
        if base == prefix
            && let Some(home) = venv_setting(config, "home")
        {
            base = home.parent();
        }
        let versioned = format!("python{}", version.as_deref().unwrap_or("3"));
        let standard = ["lib", "lib64"].map(|lib| base.join(lib).join(&versioned));
        let standard = standard.map(|top| [top.join("lib-dynload"), top]).concat();

        let mut sites = Vec::new();
        if config.is_some() {
            sites.extend(sites_in(&prefix, &versioned));
        }
        if config.is_none()
            || venv_setting(config, "include-system-site-packages").is_some_and(|on| on == "true")
        {
            if let Some(home) = process.variable("HOME") {
                sites.extend(sites_in(&home.join(".local"), &versioned));
                if let Some(version) = &version {
                    let dir = format!("Library/Python/{version}/lib/python/site-packages");
                    sites.push(home.join(dir));
                }
            }
            // Linux distributions keep what pip installs apart from their own packages.
            if base == "/usr" {
                sites.extend(sites_in(&"/usr/local".into(), &versioned));
                let local = format!("/usr/local/lib/{versioned}/dist-packages");
                sites.push(Name::new(local));
                sites.push("/usr/lib/python3/dist-packages".into());
            }
            sites.extend(sites_in(&base, &versioned));
        }

        let mut environment = Self {
            python: python.clone(),
            version,
            dirs: Vec::new(),
            standard: standard.iter().filter_map(|dir| target.dir(dir)).collect(),
            editable: Vec::new(),
        };
        environment.add_dir(target, &process.cwd);
        if let Some(list) = process.variable("PYTHONPATH") {
            for dir in list.split_at_colons() {
                environment.add_dir(target, &process.absolute(&dir));
            }
        }
        for dir in &standard {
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
        let top = file
            .self_and_ancestors()
            .find(|above| self.dirs.contains(&above.parent()))?;
        (!self.standard.contains(&top.parent())).then_some(top)
    }

    /// The interpreter's tag in extension module names, such as `cpython-311`.
    pub fn tag(&self) -> Option<Name> {
        let version = self.version.as_ref()?.replace('.', "");
        Some(Name::new(format!("cpython-{version}")))
    }

    /// Finds a top-level module. A namespace package is returned only if nothing else has the name.
    pub fn top_level(&self, target: &Target, name: &str) -> Option<Module> {
        let editable = self.editable.iter().filter(|(package, _)| *package == name);
        let all: Vec<Module> = self
            .dirs
            .iter()
            .cloned()
            .chain(editable.map(|(_, path)| path.parent()))
            .filter_map(|dir| self.inside(target, &dir, name))
            .collect();
        let regular = all.iter().find(|module| !module.is_namespace(target));
        regular.or(all.last()).cloned()
    }

    /// Finds a module in one directory, in Python's order: package, extension, source file.
    pub fn inside(&self, target: &Target, dir: &Name, name: &str) -> Option<Module> {
        let package = target.dir(&dir.join(name));
        if let Some(package) = &package
            && target.entry(&package.join("__init__.py")).is_ok()
        {
            return Some(Module::Package(package.clone()));
        }
        let source = dir.join(format!("{name}.py"));
        let paths = target.paths_starting_with(dir, format!("{name}.").as_bytes());
        let mut extensions =
            Vec::from_iter(paths.into_iter().filter_map(|path| self.as_extension(path)));
        extensions.sort_by_key(|module| matches!(module, Module::ForOtherPython(..)));
        match extensions.into_iter().next() {
            Some(extension @ Module::Extension(_)) => Some(extension),
            _ if target.entry(&source).is_ok() => Some(Module::Source(source)),
            other => other.or(package.map(Module::Package)),
        }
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
        let is_for_this_python = self
            .tag()
            .is_none_or(|expected| tag.strip_suffix(b"m").unwrap_or(&tag) == &*expected);
        Some(if is_for_this_python {
            Module::Extension(path)
        } else {
            Module::ForOtherPython(path, tag)
        })
    }

    /// The top-level modules of the distribution that pip knows as `name`.
    pub fn modules_of_distribution(&self, target: &Target, name: &str) -> Vec<String> {
        let wanted = Some(normalized_name(name.as_bytes()));
        let mut paths = self.dirs.iter().flat_map(|dir| target.paths_in(dir));
        let Some(metadata) = paths.find(|path| distribution_name(path) == wanted) else {
            return Vec::new();
        };
        let mut modules: Vec<String> = Vec::new();
        for list in ["top_level.txt", "RECORD"] {
            let text = target.read_if_small(&metadata.join(list), MAX_TEXT_SIZE);
            for line in text.unwrap_or_default().lines() {
                // `top_level.txt` has lines such as `yaml`, and `RECORD` has
                // `yaml/nodes.py,sha256=...`.
                let top = &line[..line.find_byteset("/,.").unwrap_or(line.len())];
                let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
                if !top.is_empty() && top.iter().all(is_in_word) {
                    modules.push(top.to_str_lossy().into());
                }
            }
        }
        modules.sort();
        modules.dedup();
        modules
            .retain(|module| module != "__pycache__" && self.top_level(target, module).is_some());
        modules
    }
}

/// The normalized name of a distribution, if `path` is its `.dist-info` or `.egg-info`.
fn distribution_name(path: &Name) -> Option<Vec<u8>> {
    let leaf = path.leaf();
    let stem = leaf
        .strip_suffix(b".dist-info")
        .or(leaf.strip_suffix(b".egg-info"))?;
    stem.split_str("-").next().map(normalized_name)
}
