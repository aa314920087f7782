//! Resolves Python module names to files. Unlike [`Environment`], it also finds extension modules
//! that were installed and have gone missing, so that they can be reported.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::{Environment, MAX_SOURCE_SIZE, Module, module_name};
use crate::model::Name;
use crate::vfs::Target;

/// The standard modules that may be compiled into the interpreter, and so have no file.
const MAY_BE_BUILT_IN: &str = "__main__ _abc _ast _asyncio _bisect _blake2 _bz2 _codecs _codecs_cn \
    _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr _codecs_tw _collections _contextvars _crypt \
    _csv _ctypes _curses _curses_panel _datetime _dbm _decimal _elementtree _frozen_importlib \
    _frozen_importlib_external _functools _gdbm _hashlib _heapq _imp _interpchannels _interpqueues \
    _interpreters _io _json _locale _lsprof _lzma _md5 _multibytecodec _multiprocessing _opcode \
    _operator _peg_parser _pickle _posixshmem _posixsubprocess _queue _random _scproxy _sha1 _sha2 \
    _sha256 _sha3 _sha512 _signal _socket _sqlite3 _sre _ssl _stat _statistics _string _struct \
    _suggestions _symtable _sysconfig _thread _tkinter _tokenize _tracemalloc _typing _uuid \
    _warnings _weakref _zoneinfo _zstd array atexit audioop binascii builtins cmath errno \
    faulthandler fcntl gc grp itertools marshal math mmap nis ossaudiodev parser posix pwd pyexpat \
    readline resource select spwd sys syslog termios time unicodedata zlib";

pub struct Finder<'a> {
    pub target: &'a Target,
    pub environment: &'a Environment,
    /// The binaries that were installed but are now missing.
    pub lost: &'a [Name],
}

/// Splits an import into the directory that its leading dots refer to (`None` if it has none) and
/// the rest of the name. `from` is the importing file's directory.
pub fn split_relative_import<'a>(
    from: Option<&Name>,
    name: &'a str,
) -> Option<(Option<Name>, &'a str)> {
    let rest = name.trim_start_matches('.');
    let directory = match name.len() - rest.len() {
        0 => None,
        dots => Some(from?.self_and_ancestors().nth(dots - 1)?),
    };
    Some((directory, rest))
}

impl Finder<'_> {
    /// Finds an undotted name in the directory `package`, or on `sys.path` if that is `None`.
    pub fn find(&self, package: Option<&Name>, name: &str) -> Option<Module> {
        let present = match package {
            Some(directory) => self.environment.find_in(self.target, directory, name),
            None => self.environment.top_level(self.target, name),
        };
        match present {
            Some(module) if !module.is_namespace(self.target) => Some(module),
            namespace => self.lost_extension(package, name).or(namespace),
        }
    }

    /// Finds an extension module in `package`, even one for another Python version.
    pub fn extension_in(&self, package: &Name, name: &str) -> Option<Module> {
        self.find(Some(package), name)
            .filter(|module| matches!(module, Module::Extension(_) | Module::ForOtherPython(..)))
    }

    fn lost_extension(&self, package: Option<&Name>, name: &str) -> Option<Module> {
        let dirs = package.map_or(&self.environment.dirs[..], std::slice::from_ref);
        self.lost
            .iter()
            .filter(|path| module_name(&path.leaf()) == name && dirs.contains(&path.parent()))
            .find_map(|path| self.environment.as_extension(path.clone()))
    }

    /// The names of all modules on `sys.path`.
    pub fn top_level_names(&self) -> BTreeSet<Name> {
        let dirs = &self.environment.dirs;
        let present = dirs.iter().flat_map(|dir| self.target.paths_in(dir));
        let lost = self.lost.iter().filter(|it| dirs.contains(&it.parent()));
        let paths = present.chain(lost.cloned());
        paths.map(|path| module_name(&path.leaf())).collect()
    }

    /// Given that the file `importer` in `package` imports a `module` that was not found, returns
    /// the name to report as not installed. `None` if Python may find the module in some other way.
    pub fn name_to_report(&self, package: &Name, importer: &Name, module: &str) -> Option<Name> {
        let top = module.split('.').next()?;
        let is_relative = top.is_empty();
        if is_relative || self.find(None, top).is_some() {
            // The top-level package exists, so a submodule is missing.
            let directory = self.deepest_package(importer, module)?;
            let init = directory.join("__init__.py");
            let source = self.target.read_small(&init, MAX_SOURCE_SIZE)?;
            let hooks = ["sys.modules", "sys.meta_path", "__path__"];
            let has_import_hooks = hooks.iter().any(|hook| source.contains_str(hook));
            return (directory.is_under(package) && !has_import_hooks).then(|| module.into());
        }
        // A package that vendors the module adds it to the search path itself.
        let is_vendored = self.find(Some(&package.join("_vendor")), top).is_some()
            || self.find(Some(package), &format!("_{top}")).is_some();
        // If the standard library's files are absent, any module could be one of its own.
        let may_be_standard = MAY_BE_BUILT_IN.split_whitespace().any(|name| name == top)
            || self.find(None, "os").is_none();
        (!is_vendored && !may_be_standard).then(|| top.into())
    }

    /// Follows a dotted name, and returns the package in which the next part is missing.
    fn deepest_package(&self, importer: &Name, module: &str) -> Option<Name> {
        let (mut directory, parts) = split_relative_import(Some(&importer.parent()), module)?;
        for part in parts.split('.') {
            match self.find(directory.as_ref(), part) {
                Some(Module::Package(inner)) => directory = Some(inner),
                Some(_) => return None,
                None => return directory,
            }
        }
        None
    }
}
