//! The shapes in which software is laid out: bundles, Python environments, package managers' prefixes, Bazel's output.

use bstr::ByteSlice;

use crate::format::property_list::{self, PropertyList};
use crate::loader::Machine;
use crate::model::{Format, Kind, Name};
use crate::target::{Case, Target};

pub const HOMEBREW_PREFIXES: [&str; 2] = ["/opt/homebrew", "/usr/local"];

/// The package manager that owns a real path, and would undo or resent an edit to it.
pub fn manager_of(path: &Name) -> Option<&'static str> {
    const OWNED: [(&str, &str); 7] = [
        ("/opt/homebrew", "Homebrew"),
        ("/usr/local/Cellar", "Homebrew"),
        ("/usr/local/Homebrew", "Homebrew"),
        ("/usr/local/opt", "Homebrew"),
        ("/home/linuxbrew/.linuxbrew", "Homebrew"),
        ("/opt/local", "MacPorts"),
        ("/nix/store", "Nix"),
    ];
    // A cask's files are the user's: Miniforge keeps its environments there.
    OWNED
        .iter()
        .find(|(folder, _)| path.is_under(folder) && !path.contains_str("/Caskroom/"))
        .map(|(_, manager)| *manager)
}

/// A folder whose contents have nothing to do with each other, such as a home folder or /opt.
pub fn is_common_ground(folder: &Name) -> bool {
    let parts: Vec<&[u8]> = folder.components().collect();
    matches!(
        parts[..],
        [] | [b"usr"
            | b"opt"
            | b"tmp"
            | b"var"
            | b"root"
            | b"Applications"
            | b"Library"
            | b"System"
            | b"Volumes"]
            | [b"private" | b"Users" | b"home" | b"nix"]
            | [b"private" | b"Users" | b"home" | b"nix" | b"var", _]
            | [
                b"Users" | b"home",
                _,
                b"Downloads" | b"Desktop" | b"Documents" | b"Library"
            ]
            | [b"usr", b"local"]
            | [b"opt", b"homebrew" | b"local"]
            | [.., b"Cellar"]
    )
}

/// Whether an absolute name seems to come from the machine that built the file.
pub fn looks_like_build_path(path: &Name) -> bool {
    const TOPS: [&str; 8] = [
        "/Users",
        "/home",
        "/tmp",
        "/private",
        "/var",
        "/Volumes",
        "/nix/store",
        "/DLC",
    ];
    const PARTS: [&str; 9] = [
        "build",
        "conda-bld",
        "placehold",
        "_bazel_",
        "execroot",
        "sandbox",
        "DerivedData",
        "runner",
        "/target/",
    ];
    TOPS.iter().any(|top| path.is_under(top)) || PARTS.iter().any(|part| path.contains_str(part))
}

fn has_extension(path: &Name, extensions: &[&str]) -> bool {
    let leaf = path.leaf().to_ascii_lowercase();
    extensions
        .iter()
        .any(|extension| leaf.ends_with(extension.as_bytes()))
}

/// The bundles around a path that run as programs, innermost first.
pub fn enclosing_apps(path: &Name) -> impl Iterator<Item = Name> + use<> {
    path.ancestors()
        .filter(|folder| has_extension(folder, &[".app", ".appex", ".xpc"]))
}

pub fn is_wheel(path: &Name) -> bool {
    has_extension(path, &[".whl"])
}

pub fn info_plist(target: &Target, bundle: &Name) -> Option<PropertyList> {
    let places = [
        "Contents/Info.plist",
        "Resources/Info.plist",
        "Versions/Current/Resources/Info.plist",
        "Info.plist",
    ];
    let bytes = places
        .iter()
        .find_map(|place| target.read_small(&bundle.join(place), property_list::MAX_SIZE))?;
    PropertyList::parse(&bytes)
}

/// The main binary of an `.app`, a `.framework` or any other bundle.
pub fn bundle_executable(target: &Target, bundle: &Name) -> Option<Name> {
    let named = info_plist(target, bundle)
        .and_then(|list| list.string("CFBundleExecutable").map(Name::from));
    let leaf = bundle.leaf();
    let name = named.or_else(|| Some(Name::new(leaf.rsplit_once_str(".")?.0)))?;
    // A framework that came through a wheel has lost its links, `Current` among them.
    let versions = target
        .folder(&bundle.join("Versions"))
        .and_then(|folder| target.list(&folder).ok());
    let versioned = versions
        .into_iter()
        .flatten()
        .rev()
        .map(|(version, _)| bundle.join("Versions").join(version));
    let folders = [
        bundle.join("Contents/MacOS"),
        bundle.clone(),
        bundle.join("Versions/Current"),
    ];
    let is_binary = |path: &Name| {
        target
            .file(path, Case::Ignore)
            .is_some_and(|file| file.id.len > 256)
    };
    let mut paths = folders
        .into_iter()
        .chain(versioned)
        .map(|folder| folder.join(&name));
    let first = paths
        .clone()
        .find(|path| target.file(path, Case::Ignore).is_some());
    paths.find(is_binary).or(first)
}

/// The Homebrew formula that a path belongs to.
pub fn formula_of(path: &Name) -> Option<Name> {
    let after = |marker| {
        Some(Name::new(
            path.split_once_str(marker)?.1.split_once_str("/")?.0,
        ))
    };
    ["/opt/homebrew/opt/", "/usr/local/opt/", "/Cellar/"]
        .into_iter()
        .find_map(after)
        .filter(|name| !name.starts_with(b"-"))
}

fn is_cargo_profile(folder: &Name) -> bool {
    let is_profile = folder.leaf() == "debug" || folder.leaf() == "release";
    is_profile
        && folder
            .ancestors()
            .take(2)
            .any(|above| above.leaf() == "target")
}

pub fn is_cargos(path: &Name) -> bool {
    path.ancestors().any(|folder| is_cargo_profile(&folder))
}

/// The top of the Cargo or CMake build that a file lies in.
pub fn build_folder(target: &Target, path: &Name) -> Option<Name> {
    let is_top = |folder: &Name| {
        is_cargo_profile(folder) || target.entry(&folder.join("CMakeCache.txt")).is_ok()
    };
    path.ancestors()
        .take_while(|folder| !is_common_ground(folder))
        .find(is_top)
}

/// The app or wheel that a file is shipped in.
pub fn package_of(path: &Name) -> Option<Name> {
    path.ancestors()
        .find(is_wheel)
        .or_else(|| enclosing_apps(path).last())
}

/// Whether a file of a wheel is installed outside site-packages, at a distance that only the installer knows.
pub fn is_installed_apart(path: &Name) -> bool {
    let is_apart = |folder: Name| {
        matches!(&*folder.leaf(), b"scripts" | b"data") && folder.parent().ends_with(b".data")
    };
    path.ancestors().any(is_apart)
}

pub fn site_packages(path: &Name) -> Option<Name> {
    path.ancestors()
        .find(|folder| folder.leaf() == "site-packages" || folder.leaf() == "dist-packages")
}

/// The venv or conda prefix that holds a path, and which of the two it is.
pub fn python_prefix(target: &Target, path: &Name) -> Option<(Name, &'static str)> {
    path.ancestors().find_map(|folder| {
        let has = |marker| target.entry(&folder.join(marker)).is_ok();
        let kind = if has("pyvenv.cfg") {
            "venv"
        } else {
            has("conda-meta").then_some("conda prefix")?
        };
        Some((folder, kind))
    })
}

/// The program that presumably opens a library or plug-in, and what suggests it.
pub fn infer_host(machine: &Machine, path: &Name, format: Format) -> Option<(Name, &'static str)> {
    let is_host = |host: &Name| is_program(machine, host, format);
    let python = || {
        let (prefix, kind) = python_prefix(&machine.target, path)?;
        let python = ["bin/python", "bin/python3"]
            .map(|name| prefix.join(name))
            .into_iter()
            .find(is_host)?;
        // In a framework build, bin/python only starts the real interpreter.
        let real = machine.target.file(&python, Case::Exact)?.path;
        let inner = real
            .parent()
            .parent()
            .join("Resources/Python.app/Contents/MacOS/Python");
        Some((if is_host(&inner) { inner } else { python }, kind))
    };
    bundle_host(machine, path, format)
        .map(|host| (host, "bundle"))
        .or_else(python)
}

pub fn bundle_host(machine: &Machine, path: &Name, format: Format) -> Option<Name> {
    let mut hosts = enclosing_apps(path).filter_map(|app| bundle_executable(&machine.target, &app));
    hosts.find(|host| is_program(machine, host, format))
}

fn is_program(machine: &Machine, path: &Name, format: Format) -> bool {
    machine.subject(path).is_ok_and(|found| {
        found.binary.kind() == Kind::Executable && found.binary.format() == format
    })
}

/// Whether two real paths would be moved together, so that a relative path between them lasts.
pub fn in_one_tree(target: &Target, client: &Name, library: &Name) -> bool {
    let unit = package_of(client);
    let unit = unit
        .or_else(|| python_prefix(target, client).map(|(prefix, _)| prefix))
        .or_else(|| site_packages(client));
    if let Some(unit) = unit {
        return library.is_under(unit);
    }
    let Some(shared) = client.ancestors().find(|folder| library.is_under(folder)) else {
        return false;
    };
    let is_bin_and_lib = client.parent().parent() == shared && library.is_under(shared.join("lib"));
    library.is_under(client.parent()) && !is_common_ground(&client.parent())
        || library.parent() == client.parent()
        || is_bin_and_lib
        || !is_common_ground(&shared)
}

/// The same file by a path that survives an upgrade: through Homebrew's `opt`, not a version in its Cellar.
pub fn stable_path(target: &Target, path: &Name) -> Name {
    let through_opt = || {
        let (prefix, keg) = path.split_once_str("/Cellar/")?;
        let (formula, versioned) = keg.split_once_str("/")?;
        let stable = Name::concat(&[
            prefix,
            b"/opt/",
            formula,
            b"/",
            versioned.split_once_str("/")?.1,
        ]);
        let real = |path: &Name| {
            target
                .lookup(path, Case::Exact)
                .ok()
                .map(|found| found.path)
        };
        // gcc keeps its libraries under a version, and links `current` to it.
        let current = stable.parent().parent().join("current").join(stable.leaf());
        [current.clone(), stable.clone()]
            .into_iter()
            .find(|other| real(other).is_some() && real(other) == real(path))
    };
    through_opt().unwrap_or_else(|| path.clone())
}
