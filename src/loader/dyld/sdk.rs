//! Reads a macOS SDK's text stubs (`.tbd` files), which describe the system libraries when the
//! simulated machine has no shared cache. Given a library's path, [`Sdk`] returns its install name
//! and its exports.
//!
//! A stub lists a library's install name, its exported symbols and the libraries that it
//! re-exports. Some symbols are *directives* such as `$ld$hide$…`, which say that a symbol exists
//! only in certain macOS versions, or was once in another library.

use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;
use foldhash::{HashMap, HashSet};

use super::Policy;
use crate::format::stub::{self, Directive, Section, StubLibrary};
use crate::model::macho::Platform;
use crate::model::{Arch, Name, Unreadable, Version};
use crate::vfs::{Case, Memo, Target};

const LIBSYSTEM: &str = "/usr/lib/libSystem.B.dylib";
const MAX_SETTINGS_SIZE: u64 = 1 << 20;

pub struct Sdk {
    /// The SDK's files, with its directory as the root.
    files: Target,
    version: OnceLock<Option<Version>>,
    stubs: Memo<Name, Result<StubFile, Unreadable>>,
    exports: Memo<(Name, SdkTarget), Arc<StubExports>>,
}

/// The libraries in one `.tbd` file: the main one, followed by any that are inlined in it.
type StubFile = Arc<[Arc<StubLibrary>]>;

/// A library, and the stub file that contains it.
type Located = (Arc<StubLibrary>, StubFile);

/// The path on this machine of a stub that cannot be read, and the reason.
pub type DamagedStub = (Name, Unreadable);

/// The properties of a process that determine which parts of a stub apply to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SdkTarget {
    pub arch: Arch,
    pub platform: Platform,
    pub macos: Version,
}

/// The symbols that can be bound through one library, including its re-exports.
#[derive(Default)]
pub struct StubExports {
    symbols: HashSet<Name>,
    /// The library re-exports another that is missing from the SDK or cannot be read.
    pub is_partial: bool,
    pub damaged: Vec<DamagedStub>,
}

impl StubExports {
    pub fn has(&self, symbol: &[u8]) -> bool {
        self.symbols.contains(symbol)
    }
}

impl SdkTarget {
    fn is_among(self, targets: &[stub::StubTarget]) -> bool {
        targets.contains(&(self.arch.family(), self.platform))
    }

    /// The sections of a stub that apply to this target.
    fn sections(self, library: &StubLibrary) -> impl Iterator<Item = &Section> {
        let sections = library.sections.iter();
        sections.filter(move |section| self.is_among(&section.targets))
    }
}

impl Sdk {
    pub fn new(files: Target) -> Self {
        Self {
            files,
            version: OnceLock::new(),
            stubs: Memo::default(),
            exports: Memo::default(),
        }
    }

    pub fn dir(&self) -> &Name {
        self.files.root()
    }

    /// The macOS version of the SDK. `None` if it is for another platform, or is not simulated.
    pub fn version(&self) -> Option<Version> {
        *self.version.get_or_init(|| {
            // For example: {"CanonicalName": "macosx14.2", "Version": "14.2", ...}
            let path = "/SDKSettings.json".into();
            let text = self.files.read_small(&path, MAX_SETTINGS_SIZE)?;
            let settings: serde_json::Value = serde_json::from_slice(&text).ok()?;
            let name = settings["CanonicalName"].as_str();
            let is_for_mac = name.is_none_or(|name| name.starts_with("macosx"));
            let version = settings["Version"].as_str()?.parse().ok()?;
            (is_for_mac && Policy::is_simulated(version)).then_some(version)
        })
    }

    /// The install name of the system library at `path`, if the SDK has it for `target`.
    pub fn install_name(
        &self,
        path: &Name,
        target: SdkTarget,
    ) -> Result<Option<Name>, DamagedStub> {
        let found = self.find(path, target)?;
        Ok(found.map(|(library, _)| Name::new(&library.install_name)))
    }

    /// The exports of the library at `path`, which [`Self::install_name`] has found.
    pub fn exports(&self, path: &Name, target: SdkTarget) -> Arc<StubExports> {
        self.exports.get(&(path.clone(), target), || {
            Arc::new(self.collect_exports(path, target))
        })
    }

    fn find(&self, path: &Name, target: SdkTarget) -> Result<Option<Located>, DamagedStub> {
        if !path.is_under_any(&["/usr/lib", "/System"]) {
            return Ok(None);
        }
        for (index, stub_path) in stub_paths(path).iter().enumerate() {
            let Some(stub) = self.read_stub(stub_path)? else {
                continue;
            };
            let mut library = stub.iter().find(|each| *path == &*each.install_name);
            // The stub at the library's own path may have another name: libz.tbd is libz.1.dylib.
            if index == 0 {
                library = library.or(stub.first());
            }
            if let Some(library) = library
                && target.is_among(&library.targets)
            {
                return Ok(Some((library.clone(), stub)));
            }
        }
        Ok(None)
    }

    fn read_stub(&self, path: &Name) -> Result<Option<StubFile>, DamagedStub> {
        let Some(file) = self.files.file(path, Case::Exact) else {
            return Ok(None);
        };
        let stub = self.stubs.get(&file.path, || {
            if file.id.len > stub::MAX_SIZE {
                let why = "a .tbd stub is limited to 64 MiB";
                return Err(Unreadable::TooLarge(why.into()));
            }
            let bytes = self.files.open(&file)?.head(stub::MAX_SIZE)?;
            Ok(stub::parse(&bytes)?.into_iter().map(Arc::new).collect())
        });
        let stub = stub.map_err(|why| (self.dir().join(&file.path[1..]), why))?;
        Ok(Some(stub))
    }

    /// Follows the re-exports of the library at `path`, and merges the symbols of all of them.
    fn collect_exports(&self, path: &Name, target: SdkTarget) -> StubExports {
        let mut exports = StubExports::default();
        // The libraries in the stub files read so far. These are preferred to a separate file.
        let mut inlined: HashMap<Name, Arc<StubLibrary>> = HashMap::default();
        let mut reached = HashSet::from_iter([path.clone()]);
        let mut libraries = Vec::new();
        let mut pending = vec![path.clone()];
        while let Some(name) = pending.pop() {
            let library = match inlined.get(&name) {
                Some(library) => library.clone(),
                None => match self.find(&name, target) {
                    Ok(Some((library, stub))) => {
                        for other in stub.iter().filter(|other| target.is_among(&other.targets)) {
                            inlined.insert(Name::new(&other.install_name), other.clone());
                        }
                        library
                    }
                    absent => {
                        exports.is_partial = true;
                        exports.damaged.extend(absent.err());
                        continue;
                    }
                },
            };
            for section in target.sections(&library) {
                let reexported = section.reexported_libraries.iter().map(Name::new);
                pending.extend(reexported.filter(|name| reached.insert(name.clone())));
            }
            libraries.push(library);
        }
        let Some((library, reexported)) = libraries.split_first() else {
            return exports;
        };
        let symbols = StubSymbols::new(library, target, &reached);
        exports.symbols.extend(symbols.present().map(Name::new));
        for other in reexported {
            let other = StubSymbols::new(other, target, &reached);
            // A symbol that the library itself hides stays hidden if a re-exported library has it.
            let visible = other.present().filter(|&s| !symbols.hidden.contains(s));
            exports.symbols.extend(visible.map(Name::new));
        }
        exports
    }
}

/// One library's own symbols in one macOS version, with the directives applied.
#[derive(Default)]
struct StubSymbols<'a> {
    listed: Vec<&'a str>,
    /// The symbols that do not exist in this version.
    hidden: HashSet<&'a str>,
    /// The symbols that in this version are still in a library that the client does not reach.
    elsewhere: HashSet<&'a str>,
}

impl<'a> StubSymbols<'a> {
    /// `reached` has the install names of the library that the client links, and of its re-exports.
    fn new(library: &'a StubLibrary, target: SdkTarget, reached: &HashSet<Name>) -> Self {
        let mut symbols = Self::default();
        // Other platforms number their releases differently.
        let macos = (target.platform == Platform::MACOS).then_some(target.macos);
        let minor_release = macos.map(|macos| (macos.major, macos.minor));
        for symbol in target.sections(library).flat_map(|each| &each.symbols) {
            match Directive::parse(symbol) {
                None => symbols.listed.push(symbol),
                Some(Directive::Absent { release, symbol })
                    if minor_release == Some((release.major, release.minor)) =>
                {
                    symbols.hidden.insert(symbol);
                }
                // A symbol that is added for one release also exists in the later ones.
                Some(Directive::Added { release, symbol })
                    if macos.is_none_or(|macos| release <= macos) =>
                {
                    symbols.listed.push(symbol)
                }
                Some(Directive::Previously {
                    library,
                    platform: Platform::MACOS,
                    releases,
                    symbol,
                }) if macos.is_some_and(|macos| releases.contains(&macos)) => {
                    if reached.contains(library.as_bytes()) {
                        symbols.listed.push(symbol);
                    } else {
                        symbols.elsewhere.insert(symbol);
                    }
                }
                Some(_) => {}
            }
        }
        symbols
    }

    fn present(&self) -> impl Iterator<Item = &'a str> {
        let listed = self.listed.iter().copied();
        listed.filter(|symbol| !self.hidden.contains(symbol) && !self.elsewhere.contains(symbol))
    }
}

/// The paths at which an SDK may have the stub of a library, starting with the library's own path.
///
/// An SDK that was copied without its symlinks has each stub under one name only. And a part of an
/// umbrella framework or of libSystem may exist only inlined in the stub of the whole.
fn stub_paths(path: &Name) -> Vec<Name> {
    let mut paths = vec![tbd_path(path)];
    for end in path.rfind_iter(".framework/") {
        let name = Name::new(&path[..end]).leaf();
        let framework = Name::concat(&[&path[..end], b".framework/", &name]);
        paths.push(tbd_path(&framework));
    }
    let libsystem = path.is_under("/usr/lib/system").then(|| LIBSYSTEM.into());
    for library in std::iter::once(path).chain(&libsystem) {
        let leaf = library.leaf();
        let stem = leaf.split_str(".").next().unwrap_or_default();
        paths.push(tbd_path(library));
        paths.push(tbd_path(&library.parent().join(stem)));
        // Zig keeps its only stub in the top directory.
        paths.push(tbd_path(&Name::from("/").join(stem)));
    }
    paths
}

fn tbd_path(library: &[u8]) -> Name {
    Name::concat(&[library.strip_suffix(b".dylib").unwrap_or(library), b".tbd"])
}
