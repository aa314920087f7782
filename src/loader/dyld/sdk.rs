//! An SDK's text stubs, standing in for the system's libraries.

use std::sync::{Arc, OnceLock};

use bstr::ByteSlice;
use foldhash::{HashMap, HashSet};

use super::Policy;
use crate::format::stub::{self, Directive, Library, Section};
use crate::model::macho::Platform;
use crate::model::{Arch, Name, Unreadable, Version};
use crate::vfs::{Case, Memo, Target};

const LIBSYSTEM: &str = "/usr/lib/libSystem.B.dylib";

pub struct Sdk {
    /// Its root is the SDK's directory.
    files: Target,
    version: OnceLock<Option<Version>>,
    stubs: Memo<Name, Result<Stub, Unreadable>>,
    exports: Memo<(Name, Setting), Arc<Exports>>,
}

/// The libraries of one file, its own first.
type Stub = Arc<[Arc<Library>]>;

/// A stub that cannot be read, by its path on this machine.
pub type Damage = (Name, Unreadable);

/// The process that a library is wanted for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Setting {
    pub arch: Arch,
    pub platform: Platform,
    pub macos: Version,
}

/// All that can be bound through one library, re-exports included.
#[derive(Default)]
pub struct Exports {
    symbols: HashSet<Name>,
    /// It re-exports a library that the SDK cannot supply.
    pub is_partial: bool,
    pub damaged: Vec<Damage>,
}

impl Exports {
    pub fn has(&self, symbol: &[u8]) -> bool {
        self.symbols.contains(symbol)
    }
}

impl Setting {
    fn is_among(self, targets: &[stub::StubTarget]) -> bool {
        targets.contains(&(self.arch.family(), self.platform))
    }

    fn sections(self, library: &Library) -> impl Iterator<Item = &Section> {
        library
            .sections
            .iter()
            .filter(move |section| self.is_among(&section.targets))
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

    /// The macOS that it describes.
    pub fn version(&self) -> Option<Version> {
        *self.version.get_or_init(|| {
            let settings = self
                .files
                .read_small(&"/SDKSettings.json".into(), 1 << 20)?;
            let settings: serde_json::Value = serde_json::from_slice(&settings).ok()?;
            let is_for_mac = settings["CanonicalName"]
                .as_str()
                .is_none_or(|name| name.starts_with("macosx"));
            let version = settings["Version"].as_str().filter(|_| is_for_mac)?;
            version
                .parse()
                .ok()
                .filter(|version| Policy::is_simulated(*version))
        })
    }

    /// The install name of the library at a path of the system, if the SDK has it for this process.
    pub fn install_name(&self, path: &Name, setting: Setting) -> Result<Option<Name>, Damage> {
        Ok(self
            .find(path, setting)?
            .map(|(library, _)| Name::new(&library.install_name)))
    }

    /// What can be bound through the library at `path`, which [`Self::install_name`] has found.
    pub fn exports(&self, path: &Name, setting: Setting) -> Arc<Exports> {
        self.exports.get(&(path.clone(), setting), || {
            Arc::new(self.gather(path, setting))
        })
    }

    fn find(&self, path: &Name, setting: Setting) -> Result<Option<(Arc<Library>, Stub)>, Damage> {
        if !path.is_under("/usr/lib") && !path.is_under("/System") {
            return Ok(None);
        }
        for (index, place) in places(path).iter().enumerate() {
            let Some(stub) = self.stub(place)? else {
                continue;
            };
            // A stub at the library's own path may have another name inside: libz.tbd is libz.1.dylib.
            let named = stub
                .iter()
                .find(|library| *path == library.install_name.as_str());
            let library = named.or(stub.first().filter(|_| index == 0));
            if let Some(library) = library.filter(|library| setting.is_among(&library.targets)) {
                return Ok(Some((library.clone(), stub)));
            }
        }
        Ok(None)
    }

    fn stub(&self, path: &Name) -> Result<Option<Stub>, Damage> {
        let Some(file) = self.files.file(path, Case::Exact) else {
            return Ok(None);
        };
        let stub = self.stubs.get(&file.path, || {
            if file.id.len > stub::MAX_SIZE {
                return Err(Unreadable::TooLarge("a stub may have 64 MiB".into()));
            }
            let bytes = self.files.open(&file)?.head(stub::MAX_SIZE)?;
            Ok(stub::parse(&bytes)?.into_iter().map(Arc::new).collect())
        });
        stub.map(Some)
            .map_err(|why| (self.dir().join(&file.path[1..]), why))
    }

    fn gather(&self, path: &Name, setting: Setting) -> Exports {
        let mut exports = Exports::default();
        let mut inlined: HashMap<Name, Arc<Library>> = HashMap::default();
        let mut seen = HashSet::from_iter([path.clone()]);
        let mut libraries = Vec::new();
        let mut pending = vec![path.clone()];
        while let Some(name) = pending.pop() {
            let library = match inlined.get(&name) {
                Some(library) => library.clone(),
                None => match self.find(&name, setting) {
                    Ok(Some((library, stub))) => {
                        let usable = stub.iter().filter(|other| setting.is_among(&other.targets));
                        inlined.extend(
                            usable.map(|other| (Name::new(&other.install_name), other.clone())),
                        );
                        library
                    }
                    absent => {
                        exports.is_partial = true;
                        exports.damaged.extend(absent.err());
                        continue;
                    }
                },
            };
            let onward = setting
                .sections(&library)
                .flat_map(|section| &section.reexported_libraries);
            pending.extend(
                onward
                    .map(Name::new)
                    .filter(|name| seen.insert(name.clone())),
            );
            libraries.push(library);
        }
        let mut views = libraries
            .iter()
            .map(|library| View::of(library, setting, &seen));
        // What the library itself hides is hidden even if it comes from one that it re-exports.
        let own = views.next().unwrap_or_default();
        for view in views {
            exports.symbols.extend(
                view.present()
                    .filter(|symbol| !own.absent.contains(*symbol))
                    .map(Name::new),
            );
        }
        exports.symbols.extend(own.present().map(Name::new));
        exports
    }
}

/// One library's own symbols on one release of macOS.
#[derive(Default)]
struct View<'a> {
    listed: Vec<&'a str>,
    absent: HashSet<&'a str>,
    /// They were still in a library through which this one is not reached.
    elsewhere: HashSet<&'a str>,
}

impl<'a> View<'a> {
    /// `reached` has the names of all the libraries that the client's link leads to.
    fn of(library: &'a Library, setting: Setting, reached: &HashSet<Name>) -> Self {
        let mut view = Self::default();
        // Other platforms count their releases differently.
        let macos = Some(setting.macos).filter(|_| setting.platform == Platform::MACOS);
        let is_target = |release: Version| {
            macos.is_some_and(|macos| (macos.major, macos.minor) == (release.major, release.minor))
        };
        for symbol in setting
            .sections(library)
            .flat_map(|section| &section.symbols)
        {
            match Directive::parse(symbol) {
                None => view.listed.push(symbol),
                Some(Directive::Absent { release, symbol }) if is_target(release) => {
                    view.absent.insert(symbol);
                }
                // What a program could link against on one release, it still finds on the later ones.
                Some(Directive::Added { release, symbol })
                    if macos.is_none_or(|macos| release <= macos) =>
                {
                    view.listed.push(symbol)
                }
                Some(Directive::Previously {
                    library,
                    platform: Platform::MACOS,
                    releases,
                    symbol,
                }) if macos.is_some_and(|macos| releases.contains(&macos)) => {
                    if reached.contains(library.as_bytes()) {
                        view.listed.push(symbol);
                    } else {
                        view.elsewhere.insert(symbol);
                    }
                }
                Some(_) => {}
            }
        }
        view
    }

    fn present(&self) -> impl Iterator<Item = &'a str> {
        let listed = self.listed.iter().copied();
        listed.filter(|symbol| !self.absent.contains(symbol) && !self.elsewhere.contains(symbol))
    }
}

/// Where an SDK may have the stub of a library, starting with the library's own path.
fn places(path: &Name) -> Vec<Name> {
    let stub_at =
        |path: &[u8]| Name::concat(&[path.strip_suffix(b".dylib").unwrap_or(path), b".tbd"]);
    let mut places = vec![stub_at(path)];
    // An SDK that was copied without its links has each stub under one name only. A part of an umbrella framework, or
    // of libSystem, may be only inside the stub of the whole.
    for (end, suffix) in path
        .rfind_iter(".framework/")
        .map(|end| (end, ".framework/".len()))
    {
        let name = Name::new(&path[..end]).leaf();
        places.push(stub_at(&Name::concat(&[&path[..end + suffix], &name])));
    }
    let whole = Name::from(LIBSYSTEM);
    for library in [
        Some(path),
        path.is_under("/usr/lib/system").then_some(&whole),
    ]
    .into_iter()
    .flatten()
    {
        let leaf = library.leaf();
        let stem = leaf.split_str(".").next().unwrap_or_default();
        // Zig keeps its one stub at the top.
        places.extend([
            stub_at(library),
            stub_at(&library.parent().join(stem)),
            stub_at(&Name::from("/").join(stem)),
        ]);
    }
    places
}
