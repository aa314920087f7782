//! An interpreter's `sys.path`, worked out from the files around it, and what lies on that path.

use bstr::ByteSlice;

use crate::model::{Name, Process};
use crate::vfs::{Case, Target};

const MAX_TEXT_SIZE: u64 = 16 << 20;

pub struct Environment {
    /// As it is started, which for a venv is a link.
    pub python: Name,
    /// Such as `3.11`.
    pub version: Option<String>,
    /// The real directories that are searched, in order.
    pub dirs: Vec<Name>,
    /// Those of the standard library.
    standard: Vec<Name>,
    /// The packages that are installed as editable, each with its source directory.
    editable: Vec<(Name, Name)>,
}

/// What a dotted name stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Module {
    Package(Name),
    Source(Name),
    Extension(Name),
    /// An extension that this interpreter passes over, and its tag.
    ForOtherPython(Name, Name),
}

/// The interpreter of the active environment, or else the first in `PATH`. `name` is one to look for there.
pub fn find_interpreter(target: &Target, process: &Process, name: Option<&Name>) -> Option<Name> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(|variable| process.variable(variable));
    let path = process
        .variable("PATH")
        .cloned()
        .unwrap_or("/usr/local/bin:/usr/bin".into());
    let on_path = path
        .split_str(":")
        .map(|dir| process.absolute(&Name::new(dir)));
    let names = name.map_or(vec!["python3".into(), "python".into()], |name| {
        vec![name.clone()]
    });
    let dirs = active.map(|prefix| prefix.join("bin")).chain(on_path);
    let mut paths = dirs.flat_map(|dir| names.iter().map(move |name| dir.join(name)));
    paths.find(|path| target.file(path, Case::Exact).is_some())
}

/// The interpreter that one of pyenv's shims would start.
pub fn behind_shim(target: &Target, process: &Process, shim: &Name) -> Option<Name> {
    let pyenv = Some(shim.parent())
        .filter(|dir| dir.leaf() == "shims")?
        .parent();
    let mut files = (process
        .cwd
        .and_ancestors()
        .map(|dir| dir.join(".python-version")))
    .chain([pyenv.join("version")]);
    let chosen = process
        .variable("PYENV_VERSION")
        .map(|version| version.to_vec());
    let chosen = chosen.or_else(|| files.find_map(|file| target.read_if_small(&file, 1 << 10)))?;
    let python = pyenv
        .join("versions")
        .join(chosen.lines().next()?.trim_ascii())
        .join("bin")
        .join(shim.leaf());
    target.file(&python, Case::Exact).map(|_| python)
}

pub(super) fn version_in(name: &[u8]) -> Option<String> {
    let version = name.strip_prefix(b"python")?.to_str().ok()?;
    version.contains('.').then(|| version.into())
}

/// A distribution's name as pip compares it.
fn normalized(name: &[u8]) -> Vec<u8> {
    name.to_ascii_lowercase()
        .replace("-", "_")
        .replace(".", "_")
}

impl Module {
    /// A directory without `__init__.py`, which any module of its name outranks.
    pub fn is_namespace(&self, target: &Target) -> bool {
        matches!(self, Self::Package(path) if target.entry(&path.join("__init__.py")).is_err())
    }
}

impl Environment {
    pub fn of(target: &Target, process: &Process, python: &Name) -> Option<Self> {
        let real = target.file(python, Case::Exact)?.path;
        let base = real.parent().parent();
        let near = target.dir(&python.parent())?.parent();
        let settings = target.read_small(&near.join("pyvenv.cfg"), MAX_TEXT_SIZE);
        let in_lib = |prefix: &Name| {
            target
                .paths_in(&prefix.join("lib"))
                .iter()
                .rev()
                .find_map(|path| version_in(&path.leaf()))
        };
        let version = version_in(&real.leaf())
            .or_else(|| in_lib(&near))
            .or_else(|| in_lib(&base));
        let setting = |key: &str| {
            let mut pairs = settings
                .as_ref()?
                .lines()
                .filter_map(|line| line.split_once_str("="));
            pairs
                .find(|(name, _)| name.trim_ascii() == key.as_bytes())
                .map(|(_, value)| Name::new(value.trim_ascii()))
        };
        // A venv made with --copies has no link to follow.
        let base = setting("home")
            .filter(|_| base == near)
            .map_or(base, |home| home.parent());
        let own = format!("python{}", version.as_deref().unwrap_or("3"));
        let sites = |prefix: &Name| {
            ["lib", "lib64"].map(|lib| prefix.join(lib).join(&own).join("site-packages"))
        };

        let mut dirs = vec![process.cwd.clone()];
        let listed = process
            .variable("PYTHONPATH")
            .into_iter()
            .flat_map(|list| list.split_str(":"));
        dirs.extend(listed.map(|dir| process.absolute(&Name::new(dir))));
        let standard = ["lib", "lib64"].map(|lib| base.join(lib).join(&own));
        let standard = standard.map(|top| [top.join("lib-dynload"), top]).concat();
        dirs.extend(standard.clone());
        let first_site = dirs.len();
        dirs.extend(settings.iter().flat_map(|_| sites(&near)));
        if settings.is_none()
            || setting("include-system-site-packages").is_some_and(|value| value == "true")
        {
            if let Some(home) = process.variable("HOME") {
                dirs.extend(sites(&home.join(".local")));
                dirs.extend(version.iter().map(|version| {
                    home.join(format!("Library/Python/{version}/lib/python/site-packages"))
                }));
            }
            // Distributions keep what pip installs apart from their own packages.
            if base == "/usr" {
                dirs.extend(sites(&"/usr/local".into()));
                dirs.extend(
                    [
                        format!("/usr/local/lib/{own}/dist-packages"),
                        "/usr/lib/python3/dist-packages".into(),
                    ]
                    .map(Name::new),
                );
            }
            dirs.extend(sites(&base));
        }
        let mut environment = Self {
            python: python.clone(),
            version,
            dirs: Vec::new(),
            standard: standard
                .iter()
                .filter_map(|path| target.dir(path))
                .collect(),
            editable: Vec::new(),
        };
        for (index, dir) in dirs.iter().enumerate() {
            environment.add_dir(target, dir);
            if index >= first_site {
                environment.add_redirections(target, dir);
            }
        }
        Some(environment)
    }

    fn add_dir(&mut self, target: &Target, dir: &Name) {
        self.dirs
            .extend(target.dir(dir).filter(|real| !self.dirs.contains(real)));
    }

    /// The directories in `.pth` files, and the table that setuptools writes for an editable package.
    fn add_redirections(&mut self, target: &Target, site: &Name) {
        for file in target.paths_in(site) {
            let text = || target.read_small(&file, MAX_TEXT_SIZE).unwrap_or_default();
            if file.ends_with(b".pth") {
                for line in text()
                    .lines()
                    .map(Name::new)
                    .filter(|line| !line.is_empty())
                {
                    self.add_dir(
                        target,
                        &if line.is_absolute() {
                            line
                        } else {
                            site.join(line)
                        },
                    );
                }
            } else if file.leaf().starts_with(b"__editable__") && file.ends_with(b"_finder.py") {
                let text = text();
                let table = text
                    .lines()
                    .find(|line| line.starts_with(b"MAPPING"))
                    .unwrap_or_default();
                let strings: Vec<Name> = table
                    .split_str("'")
                    .skip(1)
                    .step_by(2)
                    .map(Name::new)
                    .collect();
                self.editable.extend(
                    strings
                        .chunks_exact(2)
                        .map(|pair| (pair[0].clone(), pair[1].clone())),
                );
            }
        }
    }

    /// The top-level module that a file belongs to, unless that is in the standard library.
    pub fn package_of(&self, file: &Name) -> Option<Name> {
        let top = (file.and_ancestors()).find(|above| self.dirs.contains(&above.parent()))?;
        (!self.standard.contains(&top.parent())).then_some(top)
    }

    /// Such as `cpython-311`.
    pub fn tag(&self) -> Option<Name> {
        Some(Name::new(format!(
            "cpython-{}",
            self.version.as_ref()?.replace('.', "")
        )))
    }

    /// A name without dots. A directory without `__init__.py` counts only if nothing else has the name.
    pub fn top_level(&self, target: &Target, name: &str) -> Option<Module> {
        let editable = self
            .editable
            .iter()
            .filter(|(own, _)| *own == name)
            .map(|(_, path)| path.parent());
        let all: Vec<Module> = (self.dirs.iter().cloned().chain(editable))
            .filter_map(|dir| self.inside(target, &dir, name))
            .collect();
        let regular = all.iter().find(|module| !module.is_namespace(target));
        regular.or(all.last()).cloned()
    }

    pub fn inside(&self, target: &Target, dir: &Name, name: &str) -> Option<Module> {
        let package = target.dir(&dir.join(name));
        if let Some(package) = package
            .as_ref()
            .filter(|package| target.entry(&package.join("__init__.py")).is_ok())
        {
            return Some(Module::Package(package.clone()));
        }
        let source = dir.join(format!("{name}.py"));
        let extensions = target
            .paths_starting_with(dir, format!("{name}.").as_bytes())
            .into_iter();
        let mut extensions: Vec<Module> = extensions
            .filter_map(|path| self.as_extension(path))
            .collect();
        extensions.sort_by_key(|module| matches!(module, Module::ForOtherPython(..)));
        match extensions.into_iter().next() {
            Some(own @ Module::Extension(_)) => Some(own),
            _ if target.entry(&source).is_ok() => Some(Module::Source(source)),
            other => other.or(package.map(Module::Package)),
        }
    }

    /// `NAME.so`, `NAME.abi3.so` or `NAME.cpython-311-PLATFORM.so`.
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
        // Until 3.7 the tag ended in `m`.
        let is_own = self
            .tag()
            .is_none_or(|own| tag.strip_suffix(b"m").unwrap_or(&tag) == &*own);
        Some(if is_own {
            Module::Extension(path)
        } else {
            Module::ForOtherPython(path, tag)
        })
    }

    /// The top-level modules of the distribution that pip knows by this name.
    pub fn modules_of_distribution(&self, target: &Target, name: &str) -> Vec<String> {
        let is_its = |path: &Name| {
            let leaf = path.leaf();
            let stem = leaf
                .strip_suffix(b".dist-info")
                .or(leaf.strip_suffix(b".egg-info"));
            stem.and_then(|stem| stem.split_str("-").next())
                .is_some_and(|own| normalized(own) == normalized(name.as_bytes()))
        };
        let Some(metadata) = self
            .dirs
            .iter()
            .flat_map(|dir| target.paths_in(dir))
            .find(is_its)
        else {
            return Vec::new();
        };
        let listings = ["top_level.txt", "RECORD"].map(|file| {
            target
                .read_if_small(&metadata.join(file), MAX_TEXT_SIZE)
                .unwrap_or_default()
        });
        let tops = listings
            .iter()
            .flat_map(|text| text.lines())
            .filter_map(|line| line.split(|byte| b"/,.".contains(byte)).next());
        let is_identifier = |name: &&[u8]| {
            !name.is_empty()
                && name
                    .iter()
                    .all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
        };
        let mut modules: Vec<String> = tops
            .filter(is_identifier)
            .map(|name| name.to_str_lossy().into())
            .collect();
        modules.sort();
        modules.dedup();
        modules
            .retain(|module| module != "__pycache__" && self.top_level(target, module).is_some());
        modules
    }
}
