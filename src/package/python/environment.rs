//! Reconstructs a Python interpreter's `sys.path` from the files around it, without running it.
//! A *site* is a `site-packages` directory, and a *prefix* is the directory with an installation's
//! or a venv's `bin` and `lib`.

use bstr::ByteSlice;

use crate::model::{Name, Process};
use crate::vfs::{Case, Target};

pub(super) const MAX_TEXT_SIZE: u64 = 16 << 20;

/// An interpreter and its module search path.
pub struct Environment {
    /// The path that the interpreter is started by. In a venv this is a symlink.
    pub python: Name,
    /// Such as `3.11`.
    pub version: Option<String>,
    /// `sys.path`, as real directories.
    pub dirs: Vec<Name>,
    pub(super) stdlib_dirs: Vec<Name>,
    /// The name and source directory of each package installed in editable mode.
    pub(super) editable: Vec<(Name, Name)>,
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

    /// A `sys.path` of one real directory, for an unknown interpreter.
    pub(super) fn of_dir(dir: Name) -> Self {
        Self {
            python: Name::default(),
            version: None,
            dirs: vec![dir],
            stdlib_dirs: Vec::new(),
            editable: Vec::new(),
        }
    }

    fn add_dir(&mut self, target: &Target, dir: &Name) {
        if let Some(real) = target.dir(dir)
            && !self.dirs.contains(&real)
        {
            self.dirs.push(real);
        }
    }

    /// Adds a site, the directories in its `.pth` files, and its editable installs.
    fn add_site(&mut self, target: &Target, site: &Name) {
        self.add_dir(target, site);
        for file in target.paths_in(site) {
            if file.ends_with(b".pth") {
                let text = target.read_small(&file, MAX_TEXT_SIZE).unwrap_or_default();
                for line in text.lines().map(Name::new) {
                    if line.is_absolute() {
                        self.add_dir(target, &line);
                    } else if !line.is_empty() {
                        self.add_dir(target, &site.join(line));
                    }
                }
            } else if file.leaf().starts_with(b"__editable__") && file.ends_with(b"_finder.py") {
                self.add_editable(&target.read_small(&file, MAX_TEXT_SIZE).unwrap_or_default());
            }
        }
    }

    /// Reads `MAPPING = {'name': '/path', ...}` from the import hook that setuptools generates.
    fn add_editable(&mut self, source: &[u8]) {
        let mapping = source.lines().find(|line| line.starts_with(b"MAPPING"));
        // Splitting at the quotes puts the strings at the odd positions.
        let mut strings = mapping.unwrap_or(b"").split_str("'").skip(1).step_by(2);
        while let (Some(name), Some(path)) = (strings.next(), strings.next()) {
            self.editable.push((Name::new(name), Name::new(path)));
        }
    }
}
