//! Package managers: their prefixes, and how Homebrew lays its packages out.

use bstr::ByteSlice;

use crate::model::{Manager, Name};
use crate::vfs::{Case, Target};

pub const HOMEBREW_PREFIXES: [&str; 2] = ["/opt/homebrew", "/usr/local"];
pub const MACPORTS_PREFIX: &str = "/opt/local";

const OWNED: [(&str, Manager); 7] = [
    ("/opt/homebrew", Manager::Homebrew),
    ("/usr/local/Cellar", Manager::Homebrew),
    ("/usr/local/Homebrew", Manager::Homebrew),
    ("/usr/local/opt", Manager::Homebrew),
    ("/home/linuxbrew/.linuxbrew", Manager::Homebrew),
    (MACPORTS_PREFIX, Manager::MacPorts),
    ("/nix/store", Manager::Nix),
];

/// The package manager whose prefix holds a real path.
pub fn manager_of(path: &Name) -> Option<Manager> {
    // A cask's files are the user's: Miniforge keeps its environments there.
    OWNED
        .iter()
        .find(|(dir, _)| path.is_under(dir) && !path.contains_str("/Caskroom/"))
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

/// Whether a path looks as if it lay in a conda environment, when only the path is known.
pub fn is_in_conda(path: &Name) -> bool {
    ["conda", "mamba", "miniforge"]
        .iter()
        .any(|word| path.contains_str(word))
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

/// The link of Homebrew's through which `name` should lead to `library`, which lies in a keg, and that keg.
pub fn link_to_keg(name: &Name, library: &Name) -> Option<(Name, Name)> {
    let (prefix, inside) = library.split_once_str("/Cellar/")?;
    let mut parts = inside.splitn_str(3, "/");
    let (formula, version, rest) = (parts.next()?, parts.next()?, parts.next()?);
    let keg = Name::concat(&[prefix, b"/Cellar/", formula, b"/", version]);
    let opt = Name::concat(&[prefix, b"/opt/", formula]);
    if *name == opt.join(rest) {
        Some((opt, keg))
    } else {
        (*name == Name::new(prefix).join(rest)).then(|| (name.clone(), keg))
    }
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
