//! Package managers: their prefixes, and which of their packages has a library.

use bstr::ByteSlice;

use crate::loader::{Anchor, Loader};
use crate::model::{Manager, Name, Runtime, Source};
use crate::target::{Case, Target};

pub const HOMEBREW_PREFIXES: [&str; 2] = ["/opt/homebrew", "/usr/local"];
const MACPORTS_PREFIX: &str = "/opt/local";

const OWNED: [(&str, Manager); 7] = [
    ("/opt/homebrew", Manager::Homebrew),
    ("/usr/local/Cellar", Manager::Homebrew),
    ("/usr/local/Homebrew", Manager::Homebrew),
    ("/usr/local/opt", Manager::Homebrew),
    ("/home/linuxbrew/.linuxbrew", Manager::Homebrew),
    (MACPORTS_PREFIX, Manager::MacPorts),
    ("/nix/store", Manager::Nix),
];

/// Library stems, and the Homebrew formula that has each, where the name does not give it away.
const FORMULAE: &[(&[&str], &str)] = &[
    (&["libomp", "libiomp5"], "libomp"),
    (
        &[
            "libgfortran",
            "libquadmath",
            "libgomp",
            "libgcc_s",
            "libstdc++",
        ],
        "gcc",
    ),
    (&["libssl", "libcrypto"], "openssl"),
    (&["libintl"], "gettext"),
    (&["libicuuc", "libicui18n", "libicudata"], "icu4c"),
    (&["liblzma"], "xz"),
    (&["libjpeg"], "jpeg-turbo"),
    (&["libpng16"], "libpng"),
    (&["libpq"], "libpq"),
    (&["libiodbc"], "libiodbc"),
    (&["libodbc"], "unixodbc"),
    (&["libmysqlclient"], "mysql-client"),
    (&["libreadline"], "readline"),
    (&["libzstd"], "zstd"),
    (&["libopenblas"], "openblas"),
];

const CUDA: [&str; 13] = [
    "libcuda",
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcupti",
    "libnvrtc",
    "libnvinfer",
    "libnvonnxparser",
    "libnccl",
    "libnpp",
];

/// The package manager whose prefix holds a real path.
pub fn manager_of(path: &Name) -> Option<Manager> {
    // A cask's files are the user's: Miniforge keeps its environments there.
    OWNED
        .iter()
        .find(|(folder, _)| path.is_under(folder) && !path.contains_str("/Caskroom/"))
        .map(|(_, owner)| *owner)
}

/// Whether a path is where libraries are installed for all programs to share.
pub fn is_shared_prefix(path: &Name) -> bool {
    manager_of(path).is_some() || path.is_under("/usr/local")
}

/// Whether an upgrade replaces the library at this path. Nix keeps the old one.
pub fn is_upgraded_in_place(path: &Name) -> bool {
    matches!(
        manager_of(path),
        Some(Manager::Homebrew | Manager::MacPorts)
    )
}

pub fn is_in_homebrew_prefix(path: &Name) -> bool {
    HOMEBREW_PREFIXES.iter().any(|prefix| path.is_under(prefix))
}

/// The Homebrew formula that a path belongs to.
pub fn formula_of(path: &Name) -> Option<Name> {
    let mut markers = ["/opt/homebrew/opt/", "/usr/local/opt/", "/Cellar/"].into_iter();
    let formula =
        markers.find_map(|marker| Some(path.split_once_str(marker)?.1.split_once_str("/")?.0))?;
    (!formula.starts_with(b"-")).then(|| Name::new(formula))
}

/// Where to get the library of this name, whose file name has this stem.
pub fn source_of(loader: &dyn Loader, name: &Name, stem: &Name) -> Source {
    let is_for_mac = loader.runtime() == Runtime::MacOs;
    if is_for_mac
        && matches!(
            loader.anchor(name),
            Anchor::OwnFolder(_) | Anchor::ExecutablesFolder(_)
        )
    {
        return Source::OwnPackage;
    }
    if name.is_under(MACPORTS_PREFIX) {
        return Source::MacPorts;
    }
    if CUDA.iter().any(|cuda| stem.starts_with(cuda.as_bytes())) {
        return if is_for_mac {
            Source::CudaForMac
        } else {
            Source::Cuda
        };
    }
    let listed = FORMULAE
        .iter()
        .find(|(stems, _)| stems.iter().any(|known| stem == known));
    let formula = formula_of(name).or(listed.map(|(_, formula)| Name::from(*formula)));
    formula
        .filter(|_| is_for_mac)
        .map_or(Source::Unknown, Source::Homebrew)
}

/// Whether a path goes through Homebrew's `opt`, and so survives an upgrade.
pub fn is_stable_path(path: &Name) -> bool {
    path.contains_str("/opt/") && !path.contains_str("/Cellar/") && path.components().count() > 4
}

/// The same file by a path that survives an upgrade, if there is one: through `opt`, not a version in the Cellar.
pub fn stable_path(target: &Target, path: &Name) -> Option<Name> {
    let (prefix, keg) = path.split_once_str("/Cellar/")?;
    let (formula, versioned) = keg.split_once_str("/")?;
    let stable = Name::concat(&[
        prefix,
        b"/opt/",
        formula,
        b"/",
        versioned.split_once_str("/")?.1,
    ]);
    // gcc keeps its libraries under a version, and links `current` to it.
    let current = stable.parent().parent().join("current").join(stable.leaf());
    let real = target.lookup(path, Case::Exact).ok()?.path;
    [current, stable].into_iter().find(|other| {
        target
            .lookup(other, Case::Exact)
            .is_ok_and(|found| found.path == real)
    })
}
