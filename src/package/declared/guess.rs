//! Guesses which of a package's declared dependencies provides a library that the package lacks.
//!
//! The dependencies are not available to look at, so the guess goes by names: `libssl3` provides
//! `libssl.so.3`. A library's *stem* is its name in lowercase, without version or extension. A
//! *well-known* library is one that the table in [`providers`] has.

use bstr::ByteSlice;

use super::{Declared, PackageKind};
use crate::model::Name;
use crate::package::{LibraryName, cuda, providers};

/// Packages whose libraries are not named after them: `xz` has `liblzma`. All names are prefixes,
/// without `lib`.
const LIBRARIES_BY_PACKAGE: [(&str, &str); 27] = [
    ("gettext", "intl asprintf textstyle"),
    ("aec", "sz"),
    ("tbb", "tbb"),
    ("openldap", "lber"),
    ("xcrypt", "crypt"),
    ("qt", "qt5 qt6"),
    ("bzip2", "bz2"),
    ("xz", "lzma"),
    ("openjpeg", "openjp2"),
    ("r-base", "r rblas rlapack"),
    ("torch", "c10 caffe2 shm"),
    ("pytorch", "torch c10 caffe2 shm"),
    ("pyarrow", "arrow parquet"),
    ("intel-openmp", "iomp"),
    ("llvm-openmp", "omp"),
    ("_openmp_mutex", "gomp omp"),
    ("gcc", "gomp atomic quadmath"),
    ("gfortran", "quadmath"),
    ("stdcxx", "stdc++"),
    ("cxx", "c++"),
    ("zlib", "z"),
    ("ssl", "crypto"),
    ("openssl", "ssl crypto"),
    ("ncurses", "tinfo panel form menu"),
    ("krb5", "com_err k5crypto gssapi"),
    ("glib", "gobject gio gmodule gthread girepository"),
    ("c6", "c m"),
];

impl Declared {
    /// The dependency that evidently provides `library`, going by its name or by the paths that the
    /// loader `tried`.
    pub fn supplier(
        &self,
        library: &Name,
        tried: impl Iterator<Item = Name> + Clone,
    ) -> Option<&Name> {
        let dependencies = || self.packages.iter();
        dependencies()
            .find(|it| self.is_named_for(it, library))
            .or_else(|| dependencies().find(|it| self.reach_sibling(tried.clone(), it)))
            .or_else(|| dependencies().find(|it| self.reach_shared_dir(tried.clone(), it)))
    }

    /// Whether any of the `paths` goes up with `..` and then into the directory of `dependency`, as
    /// in `torchvision/../torch/lib`. Only `site-packages` and `node_modules` have such siblings.
    fn reach_sibling(&self, mut paths: impl Iterator<Item = Name>, dependency: &Name) -> bool {
        let dir = match self.kind {
            PackageKind::Wheel => Name::new(first_word(dependency)),
            PackageKind::Npm => dependency.leaf(),
            PackageKind::Deb | PackageKind::Conda => return false,
        };
        paths.any(|path| {
            let parts = path.after(&self.top).unwrap_or_default().split_str("/");
            let mut after_climbing = parts.skip_while(|part| *part != b"..");
            after_climbing.any(|part| *dir == *part)
        })
    }

    /// Whether any of the `paths` is in the subdirectory of this wheel that `dependency` installs
    /// into, as `PyQt6-Qt6` installs into `PyQt6/Qt6`.
    fn reach_shared_dir(&self, mut paths: impl Iterator<Item = Name>, dependency: &Name) -> bool {
        let dir = Name::concat(&[b"/", &bstr::join("/", words(dependency)), b"/"]);
        let is_in_dir = |rest: &[u8]| rest.to_ascii_lowercase().starts_with(&dir);
        self.kind == PackageKind::Wheel
            && paths.any(|path| path.normalized().after(&self.top).is_some_and(is_in_dir))
    }

    /// Returns a dependency that could provide any library, because its name suggests that it
    /// contains libraries but not which ones. `needed` are all libraries that the package links.
    pub fn package_that_may_provide_any(&self, needed: &[Name]) -> Option<&Name> {
        self.packages.iter().find(|dependency| match self.kind {
            // The wheels of one project often install into one directory.
            PackageKind::Wheel => {
                first_word(&self.name.to_ascii_lowercase()) == first_word(dependency)
            }
            PackageKind::Conda => {
                !is_conda_runtime(dependency) && has_unknown_libraries(dependency)
            }
            // Debian names a single-library package after the library, usually with its version
            // number, and a name like `libjson-perl` is a Perl module.
            PackageKind::Deb => {
                let is_numbered = dependency.last().is_some_and(u8::is_ascii_digit);
                !(is_numbered || dependency.ends_with(b"-perl"))
                    && has_unknown_libraries(dependency)
                    && !self.is_named_for_any(dependency, needed)
            }
            PackageKind::Npm => false,
        })
    }

    /// Returns a dependency that may install `library` through its own dependencies: the first that
    /// provides any of the `needed` libraries. Only for a conda package and a `library` in a table.
    pub fn package_that_may_pull_in(&self, library: &Name, needed: &[Name]) -> Option<&Name> {
        let stem = LibraryName::parse(&library.leaf()).stem;
        let mut listed_stems = LIBRARIES_BY_PACKAGE.iter().map(|(_, stems)| stems);
        let is_in_table = is_well_known(library) || listed_stems.any(|s| has_any_prefix(&stem, s));
        if self.kind != PackageKind::Conda || !is_in_table {
            return None;
        }
        let mut dependencies = self.packages.iter().filter(|name| !is_conda_runtime(name));
        dependencies.find(|dependency| self.is_named_for_any(dependency, needed))
    }

    fn is_named_for_any(&self, dependency: &Name, libraries: &[Name]) -> bool {
        libraries.iter().any(|it| self.is_named_for(dependency, it))
    }

    /// Whether the name of `dependency` suggests that it provides `library`.
    fn is_named_for(&self, dependency: &Name, library: &Name) -> bool {
        let name = LibraryName::parse(&library.leaf());
        // A name with auditwheel's hash, such as `libgomp-a34b3233.so.1`, is private to one wheel.
        if name.has_hash() {
            return false;
        }
        let is_known_pair = LIBRARIES_BY_PACKAGE.iter().any(|(name_prefix, stems)| {
            without_lib(dependency).starts_with_str(name_prefix)
                && has_any_prefix(&name.stem, stems)
        });
        let is_cuda = cuda::is_cuda(&name)
            && !cuda::is_driver_library(&name)
            && dependency.starts_with_any(&["nvidia", "cuda", "tensorrt"]);
        let is_similar = match self.kind {
            // The whole first word has to match, since `pyzmq` has no libzmq for others to use. A
            // package named after a well-known library, such as `lz4`, is only a binding.
            PackageKind::Npm | PackageKind::Wheel => {
                first_word(without_lib(dependency)) == first_word(without_lib(&name.stem))
                    && !is_well_known(library)
            }
            PackageKind::Deb | PackageKind::Conda => {
                let mut packages = providers::packages_with(&library.leaf());
                has_similar_letters(dependency, &name.stem)
                    || packages.any(|package| dependency.starts_with_str(package))
            }
        };
        is_known_pair || is_cuda || is_similar
    }
}

/// Compares only the letters of the names, so that `libssl3` matches `libssl`. One name may also be
/// a prefix of the other, if it has at least three letters.
fn has_similar_letters(dependency: &[u8], stem: &[u8]) -> bool {
    let is_prefix = |start: &[u8], whole: &[u8]| start.len() >= 3 && whole.starts_with(start);
    let (library_letters, dependency_letters) = (letters(stem), letters(dependency));
    let without_open = dependency_letters.strip_prefix(b"open").unwrap_or_default();
    library_letters == dependency_letters
        // `boost-cpp` for `libboost_system`
        || words(dependency).any(|word| is_prefix(&letters(word), &library_letters))
        // `openblas` for `libblas`
        || is_prefix(without_open, &library_letters)
        // `libjpeg-turbo8` for `libjpeg`
        || (dependency.starts_with(b"lib") && is_prefix(&library_letters, &dependency_letters))
}

/// Whether a stem starts with one of `prefixes`. A prefix of one or two letters must equal it.
fn has_any_prefix(stem: &[u8], prefixes: &str) -> bool {
    let stem = without_lib(stem);
    let mut prefixes = prefixes.split(' ').map(str::as_bytes);
    prefixes.any(|prefix| stem == prefix || (prefix.len() >= 3 && stem.starts_with(prefix)))
}

fn is_well_known(library: &Name) -> bool {
    providers::packages_with(&library.leaf()).next().is_some()
}

/// Whether a package is named like `libfoo` or `foo-libs`, and its contents are not well known.
fn has_unknown_libraries(dependency: &Name) -> bool {
    words(dependency).any(|word| word.starts_with(b"lib") || word.ends_with(b"libs"))
        && !providers::is_listed_package(dependency)
}

/// Whether a conda package is a compiler runtime or a metapackage, which nearly everything needs.
fn is_conda_runtime(dependency: &Name) -> bool {
    dependency.starts_with_any(&["_", "libgcc", "libstdcxx", "libcxx"])
}

fn words(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|byte| b"-_.".contains(byte))
}

fn first_word(name: &[u8]) -> &[u8] {
    words(name).next().unwrap_or_default()
}

fn without_lib(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"lib").unwrap_or(name)
}

/// The letters of a name, without a leading `lib`.
fn letters(name: &[u8]) -> Vec<u8> {
    let bytes = without_lib(name).iter().copied();
    bytes.filter(u8::is_ascii_alphabetic).collect()
}
