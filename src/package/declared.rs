//! Reads the dependencies that a wheel, or a Debian, conda or npm package, declares, and guesses
//! which of them provides a given library.
//!
//! The dependencies are not available to look at, so the guess goes by names: `libssl3` provides
//! `libssl.so.3`. A package's *manifest* is where its dependencies are listed: `DEBIAN/control`,
//! `info/index.json`, `package.json`, or a wheel's `.dist-info` directory.

use bstr::ByteSlice;

use super::{LibraryName, cuda, file_lists, providers, python, wheel};
use crate::model::Name;
use crate::vfs::Target;

const MAX_SIZE: u64 = 4 << 20;

/// Packages that provide libraries with unrelated names. All names are prefixes, without `lib`.
const UNRELATED_NAMES: [(&str, &[&str]); 27] = [
    ("gettext", &["intl", "asprintf", "textstyle"]),
    ("aec", &["sz"]),
    ("tbb", &["tbb"]),
    ("openldap", &["lber"]),
    ("xcrypt", &["crypt"]),
    ("qt", &["qt5", "qt6"]),
    ("bzip2", &["bz2"]),
    ("xz", &["lzma"]),
    ("openjpeg", &["openjp2"]),
    ("r-base", &["r", "rblas", "rlapack"]),
    ("torch", &["c10", "caffe2", "shm"]),
    ("pytorch", &["torch", "c10", "caffe2", "shm"]),
    ("pyarrow", &["arrow", "parquet"]),
    ("intel-openmp", &["iomp"]),
    ("llvm-openmp", &["omp"]),
    ("_openmp_mutex", &["gomp", "omp"]),
    ("gcc", &["gomp", "atomic", "quadmath"]),
    ("gfortran", &["quadmath"]),
    ("stdcxx", &["stdc++"]),
    ("cxx", &["c++"]),
    ("zlib", &["z"]),
    ("ssl", &["crypto"]),
    ("openssl", &["ssl", "crypto"]),
    ("ncurses", &["tinfo", "panel", "form", "menu"]),
    ("krb5", &["com_err", "k5crypto", "gssapi"]),
    (
        "glib",
        &["gobject", "gio", "gmodule", "gthread", "girepository"],
    ),
    ("c6", &["c", "m"]),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum PackageKind {
    Deb,
    Conda,
    Npm,
    Wheel,
}

/// What a package's manifest declares.
pub struct Declared {
    /// The package's top directory.
    pub top: Name,
    kind: PackageKind,
    /// The package's own name, for wheels only.
    name: Option<Name>,
    /// The names of its dependencies, in lowercase.
    pub packages: Vec<Name>,
    /// Pairs of a placeholder path, which conda replaces with the environment's path when it
    /// installs the package, and a binary that contains it.
    placeholders: Vec<(Name, Name)>,
    /// The binaries that the package lists but does not contain.
    pub lost: Vec<Name>,
}

/// The Debian, conda or npm manifest in `dir`, if the directory has the conventional name for one.
pub fn manifest_in(target: &Target, dir: &Name) -> Option<Name> {
    let names = [
        ("/DEBIAN", "control"),
        ("/info", "index.json"),
        ("/package", "package.json"),
    ];
    let (_, leaf) = names.iter().find(|(suffix, _)| dir.ends_with_str(suffix))?;
    Some(dir.join(leaf)).filter(|file| target.entry(file).is_ok())
}

/// The top directory of the package that a manifest belongs to.
pub fn top_of(manifest: &Name) -> Name {
    if manifest.ends_with(b"/package.json") || wheel::is_metadata_dir(manifest) {
        manifest.parent()
    } else {
        manifest.parent().parent()
    }
}

/// [`top_of`] for a Debian package, whose files are installed at `/`. `None` for other packages.
pub fn installed_at_root(manifest: &Name) -> Option<Name> {
    manifest
        .ends_with(b"/DEBIAN/control")
        .then(|| top_of(manifest))
}

/// Whether a manifest is a conda package's. Its directory, which also has tests, is not installed.
pub fn is_conda_info(manifest: &Name) -> bool {
    manifest.ends_with(b"/info/index.json")
}

/// Whether a Debian or conda package is marked as architecture-independent.
pub fn is_for_any_platform(target: &Target, manifest: &Name) -> bool {
    let text = target.read_small(manifest, MAX_SIZE).unwrap_or_default();
    if is_conda_info(manifest) {
        let index = serde_json::from_slice::<serde_json::Value>(&text);
        return index.is_ok_and(|index| index["subdir"] == "noarch");
    }
    let mut values = text
        .lines()
        .filter_map(|line| line.strip_prefix(b"Architecture:"));
    values.any(|value| value.trim_ascii() == b"all")
}

/// The package name at the start of a requirement such as `numpy>=1.20`, in lowercase.
fn first_word(text: &[u8]) -> Option<Name> {
    let mut words = text.split(|byte| !byte.is_ascii_alphanumeric() && !b"+-._".contains(byte));
    words
        .find(|word| !word.is_empty())
        .map(|word| Name::new(word.to_ascii_lowercase()))
}

/// A wheel's `Requires-Dist` names in lowercase, except for those of optional extras.
pub fn required_distributions(target: &Target, metadata: &Name) -> Option<Vec<Name>> {
    let text = target.read_small(&metadata.join("METADATA"), MAX_SIZE)?;
    let fields = text.lines().take_while(|line| !line.is_empty());
    let always =
        fields.filter(|line| !line.contains_str("extra ==") && !line.contains_str("extra=="));
    let requirements = always.filter_map(|line| line.strip_prefix(b"Requires-Dist:"));
    Some(requirements.filter_map(first_word).collect())
}

/// The dependencies in a Debian `control` file: `Depends: libc6 (>= 2.34), libssl3 | libssl1.1`.
fn deb_dependencies(control: &[u8]) -> Vec<Name> {
    // A field continues on the lines that start with white space.
    let text = control.replace("\n ", " ").replace("\n\t", " ");
    let mut packages = Vec::new();
    for line in text.lines() {
        // apt also installs `Recommends`, which is where the libraries of optional plug-ins go.
        for field in ["Depends:", "Pre-Depends:", "Recommends:"] {
            if let Some(list) = line.strip_prefix(field.as_bytes()) {
                let entries = list.split(|byte| b",|".contains(byte));
                packages.extend(entries.filter_map(first_word));
            }
        }
    }
    packages
}

/// The dependencies in a `package.json`.
fn npm_dependencies(text: &[u8]) -> Option<Vec<Name>> {
    let package: serde_json::Value = serde_json::from_slice(text).ok()?;
    let lists = ["dependencies", "optionalDependencies", "peerDependencies"]
        .into_iter()
        .filter_map(|key| package[key].as_object());
    Some(lists.flat_map(|list| list.keys()).map(Name::new).collect())
}

/// The dependencies in conda's `index.json`: `"depends": ["libzlib >=1.3.1,<2.0a0"]`.
fn conda_dependencies(text: &[u8]) -> Option<Vec<Name>> {
    let index: serde_json::Value = serde_json::from_slice(text).ok()?;
    let entries = index["depends"].as_array()?.iter();
    let names = entries.filter_map(|entry| first_word(entry.as_str()?.as_bytes()));
    Some(names.collect())
}

fn words(package: &[u8]) -> impl Iterator<Item = &[u8]> {
    package.split(|byte| b"-_.".contains(byte))
}

fn without_lib(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"lib").unwrap_or(name)
}

/// Whether a library's stem starts with one of `prefixes`. A prefix of one or two letters must
/// equal the whole stem.
fn matches_any_prefix(prefixes: &[&str], stem: &[u8]) -> bool {
    let stem = without_lib(stem);
    prefixes.iter().any(|start| {
        stem == start.as_bytes() || (start.len() > 2 && stem.starts_with(start.as_bytes()))
    })
}

/// Whether a conda package is a compiler runtime or a metapackage, which nearly everything needs.
fn is_conda_runtime(package: &Name) -> bool {
    package.starts_with_any(&["_", "libgcc", "libstdcxx", "libcxx"])
}

/// The letters of a name, without a leading `lib`.
fn letters(name: &[u8]) -> Vec<u8> {
    let bytes = without_lib(name).iter().copied();
    bytes.filter(u8::is_ascii_alphabetic).collect()
}

impl Declared {
    /// Reads a manifest. `None` if it is unreadable, or belongs to an installed wheel.
    pub fn of(target: &Target, manifest: &Name) -> Option<Self> {
        let read = |file: &Name| target.read_small(file, MAX_SIZE);
        let top = top_of(manifest);
        let mut placeholders = Vec::new();
        let (kind, packages) = if wheel::is_metadata_dir(manifest) {
            if wheel::is_installed(target, manifest) {
                return None;
            }
            let packages = required_distributions(target, manifest)?;
            (PackageKind::Wheel, packages)
        } else if installed_at_root(manifest).is_some() {
            (PackageKind::Deb, deb_dependencies(&read(manifest)?))
        } else if manifest.ends_with(b"/package.json") {
            (PackageKind::Npm, npm_dependencies(&read(manifest)?)?)
        } else {
            let packages = conda_dependencies(&read(manifest)?)?;
            let list = read(&top.join("info/has_prefix")).unwrap_or_default();
            // Each line is `PLACEHOLDER binary FILE`, or has `text` in place of `binary`.
            for line in list.lines() {
                if let Some((placeholder, file)) = line.split_once_str(" binary ") {
                    placeholders.push((Name::new(placeholder), top.join(file)));
                }
            }
            (PackageKind::Conda, packages)
        };
        Some(Self {
            placeholders,
            lost: file_lists::lost_from_package(target, manifest),
            name: (kind == PackageKind::Wheel).then(|| wheel::name_and_version(manifest).0),
            top,
            kind,
            packages,
        })
    }

    /// Whether the package is always installed at the same location, so absolute paths are safe.
    pub fn has_fixed_location(&self) -> bool {
        self.kind == PackageKind::Deb
    }

    /// If `path` starts with conda's placeholder in `client`, returns the file in this package that
    /// it will refer to after installation.
    pub fn once_installed(&self, client: &Name, path: &Name) -> Option<Name> {
        let (placeholder, _) = self.placeholders.iter().find(|(_, file)| file == client)?;
        Some(self.top.join(path.inside(placeholder)?))
    }

    pub fn is_deb_or_conda(&self) -> bool {
        matches!(self.kind, PackageKind::Deb | PackageKind::Conda)
    }

    /// Whether `other` is a wheel that this package depends on directly.
    pub fn depends_on(&self, other: &Self) -> bool {
        let Some(name) = other.name.as_deref().map(python::normalized_name) else {
            return false;
        };
        self.packages
            .iter()
            .any(|dependency| python::normalized_name(dependency) == name)
    }

    /// The dependency that evidently provides `library`, going by its name or by the paths that the
    /// loader `tried`.
    pub fn supplier(
        &self,
        library: &Name,
        tried: impl Iterator<Item = Name> + Clone,
    ) -> Option<&Name> {
        let find_by_path = |test: fn(&Self, &Name, &Name) -> bool| {
            let mut packages = self.packages.iter();
            packages.find(|package| tried.clone().any(|path| test(self, &path, package)))
        };
        self.packages
            .iter()
            .find(|package| self.is_named_for(package, library))
            .or_else(|| find_by_path(Self::leads_to_sibling))
            .or_else(|| find_by_path(Self::leads_to_shared_dir))
    }

    /// Whether `path` goes up with `..` and then into the directory of `package`, in
    /// `site-packages` or `node_modules`.
    fn leads_to_sibling(&self, path: &Name, package: &Name) -> bool {
        let dir = match self.kind {
            PackageKind::Wheel => Name::new(words(package).next().unwrap_or_default()),
            PackageKind::Npm => package.leaf(),
            PackageKind::Deb | PackageKind::Conda => return false,
        };
        path.after(&self.top).is_some_and(|rest| {
            rest.split_str("/")
                .skip_while(|part| *part != b"..")
                .any(|part| *dir == *part)
        })
    }

    /// Whether `path` is in the subdirectory of this wheel that `package` installs into, as
    /// `PyQt6-Qt6` installs into `PyQt6/Qt6`.
    fn leads_to_shared_dir(&self, path: &Name, package: &Name) -> bool {
        self.kind == PackageKind::Wheel
            && path.normalized().after(&self.top).is_some_and(|rest| {
                let dir = Name::concat(&[b"/", &bstr::join("/", words(package)), b"/"]);
                rest.to_ascii_lowercase().starts_with(&dir)
            })
    }

    /// Returns a dependency that could provide any library, because its name suggests that it
    /// contains libraries but not which ones. `needed` are all the libraries that this package
    /// links.
    pub fn package_that_may_provide_any(&self, needed: &[Name]) -> Option<&Name> {
        self.packages.iter().find(|package| {
            // The wheels of one project often install into one directory.
            if let Some(wheel_name) = &self.name {
                return words(&wheel_name.to_ascii_lowercase()).next() == words(package).next();
            }
            // Debian names a single-library package after the library and its version number.
            // Such a package has no other library, and a name like `libjson-perl` is a Perl module.
            let is_numbered = package.last().is_some_and(u8::is_ascii_digit);
            let has_libraries = match self.kind {
                PackageKind::Deb => !is_numbered && !package.ends_with(b"-perl"),
                PackageKind::Conda => !is_conda_runtime(package),
                PackageKind::Npm | PackageKind::Wheel => false,
            };
            // A Debian package named for one of the needed libraries is assumed to have no others.
            has_libraries
                && words(package).any(|word| word.starts_with(b"lib") || word.ends_with(b"libs"))
                && !providers::is_listed_package(package)
                && (self.kind == PackageKind::Conda || !self.is_named_for_any(package, needed))
        })
    }

    /// Returns a dependency that may install `library` through its own dependencies: the first that
    /// provides any of the `needed` libraries. Only for a conda package and a well-known `library`.
    pub fn package_that_may_pull_in(&self, library: &Name, needed: &[Name]) -> Option<&Name> {
        let stem = LibraryName::parse(&library.leaf()).stem;
        let is_known = providers::packages_with(&library.leaf()).next().is_some()
            || UNRELATED_NAMES
                .iter()
                .any(|(_, stems)| matches_any_prefix(stems, &stem));
        if self.kind != PackageKind::Conda || !is_known {
            return None;
        }
        let mut packages = self.packages.iter();
        packages
            .find(|package| !is_conda_runtime(package) && self.is_named_for_any(package, needed))
    }

    fn is_named_for_any(&self, package: &Name, libraries: &[Name]) -> bool {
        libraries
            .iter()
            .any(|library| self.is_named_for(package, library))
    }

    /// Whether the name of `package` suggests that it provides `library`.
    fn is_named_for(&self, package: &Name, library: &Name) -> bool {
        let (leaf, name) = (library.leaf(), LibraryName::parse(&library.leaf()));
        let is_listed = UNRELATED_NAMES.iter().any(|(package_prefix, stems)| {
            without_lib(package).starts_with(package_prefix.as_bytes())
                && matches_any_prefix(stems, &name.stem)
        });
        let is_cuda = cuda::is_cuda(&name)
            && !cuda::is_driver_library(&name)
            && package.starts_with_any(&["nvidia", "cuda", "tensorrt"]);
        let is_similar = match self.kind {
            // The whole first word has to match, since `pyzmq` has no libzmq for others to use. A
            // package named after a well-known library, such as `lz4`, is only a binding.
            PackageKind::Npm | PackageKind::Wheel => {
                words(without_lib(package)).next() == words(without_lib(&name.stem)).next()
                    && providers::packages_with(&leaf).next().is_none()
            }
            // Compare only the letters, so that `libssl3` matches `libssl.so.3`. One name may also
            // be a prefix of the other, if it has at least three letters.
            PackageKind::Deb | PackageKind::Conda => {
                let (library_letters, package_letters) = (letters(&name.stem), letters(package));
                let mut parts = words(package).map(letters).filter(|word| word.len() > 2);
                // Ignoring `open` lets `openblas` match `libblas`.
                library_letters == package_letters
                    || parts.any(|word| library_letters.starts_with(&word))
                    || package_letters
                        .strip_prefix(b"open")
                        .is_some_and(|rest| rest.len() > 2 && library_letters.starts_with(rest))
                    || (library_letters.len() > 2
                        && package.starts_with(b"lib")
                        && package_letters.starts_with(&library_letters))
                    || providers::packages_with(&leaf)
                        .any(|known| package.starts_with(known.as_bytes()))
            }
        };
        !name.has_hash() && (is_listed || is_cuda || is_similar)
    }
}
