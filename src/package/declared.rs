//! The packages that a package says it depends on, and which of them may supply a library.

use bstr::ByteSlice;

use super::{LibraryName, cuda, listed, providers, wheel};
use crate::model::Name;
use crate::vfs::Target;

const MAX_SIZE: u64 = 4 << 20;

/// Packages whose names do not show that they have these libraries. Each is the start of a name, with `lib` left off.
const UNLIKE_NAMES: [(&str, &[&str]); 27] = [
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
enum Kind {
    Deb,
    Conda,
    Npm,
    Wheel,
}

pub struct Declared {
    pub top: Name,
    kind: Kind,
    /// Only a wheel's is known.
    name: Option<Name>,
    /// In lower case.
    pub packages: Vec<Name>,
    /// The binaries in which conda's installer replaces a path by the environment's, each after that path.
    placeholders: Vec<(Name, Name)>,
    /// The binaries that it lists as its own, and lacks.
    pub lost: Vec<Name>,
}

/// The file that describes a package, if this directory is the place for one. Wheels have directories of their own for that.
pub fn description_in(target: &Target, dir: &Name) -> Option<Name> {
    let places = [
        ("/DEBIAN", "control"),
        ("/info", "index.json"),
        ("/package", "package.json"),
    ];
    let (_, leaf) = places
        .into_iter()
        .find(|(own, _)| dir.ends_with(own.as_bytes()))?;
    Some(dir.join(leaf)).filter(|file| target.entry(file).is_ok())
}

/// The top of the package that a description belongs to.
pub fn top_of(description: &Name) -> Name {
    if description.ends_with(b"/package.json") || wheel::is_metadata_dir(description) {
        description.parent()
    } else {
        description.parent().parent()
    }
}

/// The top of the Debian package that a description belongs to, whose files are installed at `/`.
pub fn installed_at_root(description: &Name) -> Option<Name> {
    description
        .ends_with(b"/DEBIAN/control")
        .then(|| top_of(description))
}

/// Whether a description is a conda package's. Its directory also has the package's tests, and is not installed.
pub fn is_conda_info(description: &Name) -> bool {
    description.ends_with(b"/info/index.json")
}

/// Whether a Debian or conda package says that it is the same for every machine.
pub fn is_for_any_platform(target: &Target, description: &Name) -> bool {
    let text = target.read_small(description, MAX_SIZE).unwrap_or_default();
    if is_conda_info(description) {
        let index = serde_json::from_slice::<serde_json::Value>(&text);
        return index.is_ok_and(|index| index["subdir"] == "noarch");
    }
    let mut values = (text.lines()).filter_map(|line| line.strip_prefix(b"Architecture:"));
    values.any(|value| value.trim_ascii() == b"all")
}

fn first_word(text: &[u8]) -> Option<Name> {
    let mut words = text.split(|byte| !byte.is_ascii_alphanumeric() && !b"+-._".contains(byte));
    words
        .find(|word| !word.is_empty())
        .map(|word| Name::new(word.to_ascii_lowercase()))
}

/// What a wheel's metadata directory lists as always installed with it, in lower case.
pub fn required_distributions(target: &Target, metadata: &Name) -> Option<Vec<Name>> {
    let text = target.read_small(&metadata.join("METADATA"), MAX_SIZE)?;
    let fields = text.lines().take_while(|line| !line.is_empty());
    let always =
        fields.filter(|line| !line.contains_str("extra ==") && !line.contains_str("extra=="));
    Some(
        always
            .filter_map(|line| first_word(line.strip_prefix(b"Requires-Dist:")?))
            .collect(),
    )
}

fn words(package: &[u8]) -> impl Iterator<Item = &[u8]> {
    package.split(|byte| b"-_.".contains(byte))
}

fn without_lib(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"lib").unwrap_or(name)
}

fn is_among(starts: &[&str], stem: &[u8]) -> bool {
    let stem = without_lib(stem);
    (starts.iter()).any(|start| {
        stem == start.as_bytes() || start.len() > 2 && stem.starts_with(start.as_bytes())
    })
}

fn is_condas_runtime(package: &Name) -> bool {
    ["_", "libgcc", "libstdcxx", "libcxx"]
        .iter()
        .any(|start| package.starts_with(start.as_bytes()))
}

fn letters(name: &[u8]) -> Vec<u8> {
    without_lib(name)
        .iter()
        .copied()
        .filter(u8::is_ascii_alphabetic)
        .collect()
}

impl Declared {
    pub fn of(target: &Target, description: &Name) -> Option<Self> {
        let read = |file: &Name| target.read_small(file, MAX_SIZE);
        let top = top_of(description);
        let (kind, packages) = if wheel::is_metadata_dir(description) {
            if wheel::is_installed(target, description) {
                return None;
            }
            (Kind::Wheel, required_distributions(target, description)?)
        } else if installed_at_root(description).is_some() {
            // A field goes on in the lines that start with a space.
            let text = read(description)?.replace("\n ", " ").replace("\n\t", " ");
            // apt installs what is recommended, and that is where the libraries of optional plug-ins are listed.
            let fields = ["Depends:", "Pre-Depends:", "Recommends:"];
            let lists = (text.lines()).filter_map(|line| {
                fields
                    .iter()
                    .find_map(|field| line.strip_prefix(field.as_bytes()))
            });
            (
                Kind::Deb,
                lists
                    .flat_map(|list| list.split(|byte| b",|".contains(byte)))
                    .filter_map(first_word)
                    .collect(),
            )
        } else if description.ends_with(b"/package.json") {
            let package: serde_json::Value = serde_json::from_slice(&read(description)?).ok()?;
            let lists = ["dependencies", "optionalDependencies", "peerDependencies"]
                .into_iter()
                .filter_map(|key| package[key].as_object());
            (
                Kind::Npm,
                lists.flat_map(|list| list.keys()).map(Name::new).collect(),
            )
        } else {
            let index: serde_json::Value = serde_json::from_slice(&read(description)?).ok()?;
            let entries = index["depends"].as_array()?.iter();
            (
                Kind::Conda,
                entries
                    .filter_map(|entry| first_word(entry.as_str()?.as_bytes()))
                    .collect(),
            )
        };
        let has_prefix = (kind == Kind::Conda).then(|| read(&top.join("info/has_prefix")));
        let has_prefix = has_prefix.flatten().unwrap_or_default();
        let placeholders = has_prefix.lines().filter_map(|line| {
            let (placeholder, file) = line.split_once_str(" binary ")?;
            Some((Name::new(placeholder), top.join(file)))
        });
        Some(Self {
            placeholders: placeholders.collect(),
            lost: listed::lost_from_package(target, description),
            name: (kind == Kind::Wheel).then(|| wheel::name_and_version(description).0),
            top,
            kind,
            packages,
        })
    }

    /// Whether its own files say where they are installed, so that nothing ties them to this machine.
    pub fn has_fixed_place(&self) -> bool {
        self.kind == Kind::Deb
    }

    /// The package's own file that a client's absolute path will lead to, once it is installed.
    pub fn once_installed(&self, client: &Name, path: &Name) -> Option<Name> {
        let (placeholder, _) = self.placeholders.iter().find(|(_, file)| file == client)?;
        Some(self.top.join(path.inside(placeholder)?))
    }

    pub fn is_of_distribution(&self) -> bool {
        matches!(self.kind, Kind::Deb | Kind::Conda)
    }

    pub fn depends_on(&self, other: &Self) -> bool {
        let spelled = |name: &Name| {
            name.to_ascii_lowercase()
                .replace("-", "_")
                .replace(".", "_")
        };
        (other.name.as_ref()).is_some_and(|name| {
            self.packages
                .iter()
                .any(|own| spelled(own) == spelled(name))
        })
    }

    /// The dependency that evidently ships a library. `tried` are the paths at which it was looked for.
    pub fn supplier(
        &self,
        library: &Name,
        tried: impl Iterator<Item = Name> + Clone,
    ) -> Option<&Name> {
        // An rpath leads into the other package's directory, in `site-packages` or `node_modules`.
        let is_in_its_dir = |package: &&Name| {
            let dir = match self.kind {
                Kind::Wheel => Name::new(
                    package
                        .split(|byte| b"-_.".contains(byte))
                        .next()
                        .unwrap_or_default(),
                ),
                Kind::Npm => package.leaf(),
                Kind::Deb | Kind::Conda => return false,
            };
            tried.clone().any(|path| {
                path.after(&self.top).is_some_and(|way| {
                    way.split_str("/")
                        .skip_while(|part| *part != b"..")
                        .any(|part| *dir == *part)
                })
            })
        };
        // Or to the place in the package's own directory where the other installs, as `PyQt6-Qt6` does in `PyQt6/Qt6`.
        let is_at_its_place = |package: &&Name| {
            let place = Name::concat(&[b"/", &bstr::join("/", words(package)), b"/"]);
            let mut ways = tried
                .clone()
                .filter_map(|path| path.normalized().after(&self.top).map(Name::new));
            self.kind == Kind::Wheel && ways.any(|way| way.to_ascii_lowercase().starts_with(&place))
        };
        let packages = || self.packages.iter();
        (packages().find(|package| self.is_named_for(package, library)))
            .or_else(|| packages().find(is_in_its_dir))
            .or_else(|| packages().find(is_at_its_place))
    }

    /// A package of unknown libraries, which may have any. One of Debian's that accounts for a `needed` library has no other.
    pub fn unexplained(&self, needed: &[Name]) -> Option<&Name> {
        self.packages.iter().find(|package| {
            // The wheels of one project often install into one directory.
            if let Some(own) = &self.name {
                return words(&own.to_ascii_lowercase()).next() == words(package).next();
            }
            // Debian names a package of one library after it, with its number.
            let is_numbered = package.last().is_some_and(u8::is_ascii_digit);
            let has_libraries = match self.kind {
                Kind::Deb => !is_numbered && !package.ends_with(b"-perl"),
                Kind::Conda => !is_condas_runtime(package),
                Kind::Npm | Kind::Wheel => false,
            };
            has_libraries
                && words(package).any(|word| word.starts_with(b"lib") || word.ends_with(b"libs"))
                && !providers::is_listed_package(package)
                && (self.kind == Kind::Conda
                    || needed
                        .iter()
                        .all(|other| !self.is_named_for(package, other)))
        })
    }

    /// A conda package of libraries, whose own dependencies may have a well-known library.
    pub fn indirect_supplier(&self, library: &Name, needed: &[Name]) -> Option<&Name> {
        let stem = LibraryName::parse(&library.leaf()).stem;
        let is_known = providers::packages_with(&library.leaf()).next().is_some()
            || UNLIKE_NAMES.iter().any(|(_, stems)| is_among(stems, &stem));
        if self.kind != Kind::Conda || !is_known {
            return None;
        }
        self.packages.iter().find(|package| {
            !is_condas_runtime(package)
                && needed.iter().any(|other| self.is_named_for(package, other))
        })
    }

    fn is_named_for(&self, package: &Name, library: &Name) -> bool {
        let (leaf, name) = (library.leaf(), LibraryName::parse(&library.leaf()));
        let stem = without_lib(&name.stem);
        let is_listed = UNLIKE_NAMES.iter().any(|(own, stems)| {
            without_lib(package).starts_with(own.as_bytes()) && is_among(stems, &name.stem)
        });
        let is_cudas = cuda::is_cuda(&name)
            && !cuda::is_of_driver(&name)
            && ["nvidia", "cuda", "tensorrt"]
                .iter()
                .any(|start| package.starts_with(start.as_bytes()));
        let is_alike = match self.kind {
            // `pyzmq` has no libzmq for others, so there a whole word has to match.
            Kind::Npm | Kind::Wheel => {
                let first = |name: &[u8]| {
                    name.split(|byte| b"-_.".contains(byte))
                        .next()
                        .map(Name::new)
                };
                // The namesake of a well-known library, such as `lz4`, is only a binding.
                first(without_lib(package)) == first(stem)
                    && providers::packages_with(&leaf).next().is_none()
            }
            Kind::Deb | Kind::Conda => {
                let (ours, theirs) = (letters(&name.stem), letters(package));
                let mut parts = words(package).map(letters).filter(|word| word.len() > 2);
                ours == theirs
                    || parts.any(|word| ours.starts_with(&word))
                    || (theirs.strip_prefix(b"open"))
                        .is_some_and(|rest| rest.len() > 2 && ours.starts_with(rest))
                    || ours.len() > 2 && package.starts_with(b"lib") && theirs.starts_with(&ours)
                    || providers::packages_with(&leaf)
                        .any(|known| package.starts_with(known.as_bytes()))
            }
        };
        !name.has_hash() && (is_listed || is_cudas || is_alike)
    }
}
