//! Suggests which package to install for a missing library.
//!
//! dnf, zypper and apk can install by soname. For apt, pacman, Homebrew and conda the package names
//! of common libraries are in `libraries.tsv`. For other libraries the advice is a search command.

use std::sync::LazyLock;

use bstr::ByteSlice;

use super::distribution::Installers;
use super::{LibraryName, cuda, managers};
use crate::loader::{Anchor, Loader};
use crate::model::{Advice, Arch, Format, Install, InstallSource, Installer, Name, Provider};

/// A line of `libraries.tsv`: some libraries, and their package in each package manager. A `*` in
/// apt's name stands for the `t64` suffix of newer releases (Debian's 64-bit `time_t` transition).
struct LibraryRow {
    sonames: Vec<&'static str>,
    /// The [`LibraryName::stem`] of each soname.
    stems: Vec<Name>,
    apt: Option<&'static str>,
    pacman: Option<&'static str>,
    brew: Option<&'static str>,
    conda: Option<&'static str>,
}

impl LibraryRow {
    /// Parses tab-separated fields, such as `libGL.so.1 libgl1 libglvnd - libgl`. `-` is no
    /// package.
    fn parse(line: &'static str) -> Self {
        let mut fields = line.split('\t');
        let sonames: Vec<&str> = fields.next().unwrap_or_default().split(' ').collect();
        let stems = sonames
            .iter()
            .map(|&soname| LibraryName::parse(&soname.into()).stem)
            .collect();
        let [apt, pacman, brew, conda] =
            [(); 4].map(|()| fields.next().filter(|name| *name != "-"));
        Self {
            sonames,
            stems,
            apt,
            pacman,
            brew,
            conda,
        }
    }

    /// Each soname with its stem.
    fn libraries(&self) -> impl Iterator<Item = (&'static str, &Name)> + Clone {
        self.sonames.iter().copied().zip(&self.stems)
    }

    fn apt_name(&self, has_t64: bool, is_32_bit: bool) -> Option<Name> {
        let mut name = self.apt?.replace('*', if has_t64 { "t64" } else { "" });
        if is_32_bit && !name.ends_with("-i386") {
            name += ":i386";
        }
        Some(Name::new(name))
    }
}

static ROWS: LazyLock<Vec<LibraryRow>> = LazyLock::new(|| {
    let lines = include_str!("libraries.tsv").lines();
    let rows = lines.filter(|line| !line.starts_with('#'));
    rows.map(LibraryRow::parse).collect()
});

/// A library that could not be found anywhere on the target.
pub struct LibraryToInstall<'a> {
    pub loader: &'a dyn Loader,
    pub format: Format,
    pub name: &'a Name,
    /// `None` if the failure comes from a log that does not say.
    pub arch: Option<Arch>,
    /// The other dependencies of the file that needs the library.
    pub siblings: &'a [Name],
    /// The loader would find the library if it were in Homebrew's prefix.
    pub looks_in_homebrew: bool,
}

/// If `name` is another version of a listed library, returns the listed soname.
pub fn listed_soname(name: &Name) -> Option<&'static str> {
    let leaf = name.leaf();
    let stem = LibraryName::parse(&leaf).stem;
    let mut listed = ROWS.iter().flat_map(LibraryRow::libraries);
    if !leaf.contains_str(".so.") || listed.clone().any(|(soname, _)| leaf == soname) {
        return None;
    }
    let (soname, _) = listed.find(|(_, listed_stem)| **listed_stem == stem)?;
    Some(soname)
}

/// Whether `name` is a CUDA library, or any version of a listed one.
pub fn is_known(name: &Name) -> bool {
    let library = LibraryName::parse(&name.leaf());
    cuda::is_cuda(&library) || ROWS.iter().any(|row| row.stems.contains(&library.stem))
}

/// The file name of a listed library, given its name for the linker's `-l`: `libz.so.1` for `z`.
pub fn file_name_for_link_flag(short_name: &Name, format: Format) -> Option<Name> {
    let stem = LibraryName::parse(&Name::concat(&[b"lib", short_name])).stem;
    let mut listed = ROWS.iter().flat_map(LibraryRow::libraries);
    let (soname, _) = listed.find(|(_, listed_stem)| **listed_stem == stem)?;
    Some(match format {
        Format::Elf => soname.into(),
        Format::MachO => Name::concat(&[b"lib", short_name, b".dylib"]),
    })
}

/// Whether the table lists this apt or conda package.
pub fn is_listed_package(package: &Name) -> bool {
    let mut names = ROWS.iter().flat_map(|row| [row.apt, row.conda]).flatten();
    names.any(|name| *package == name.trim_end_matches('*'))
}

/// The apt and conda packages that contain any version of a library.
pub fn packages_with(leaf: &Name) -> impl Iterator<Item = &'static str> {
    let stem = LibraryName::parse(leaf).stem;
    let rows = ROWS.iter().filter(move |row| row.stems.contains(&stem));
    rows.flat_map(|row| [row.apt, row.conda])
        .flatten()
        .map(|name| name.trim_end_matches('*'))
}

/// The product that installs `path`, for those with their own directory, such as XQuartz.
pub fn owner_of_dir(path: &Name) -> Option<InstallSource> {
    [
        ("/opt/X11", InstallSource::XQuartz),
        ("/usr/X11", InstallSource::XQuartz),
        ("/opt/gfortran", InstallSource::FortranForR),
        ("/usr/local/gfortran", InstallSource::FortranForR),
    ]
    .into_iter()
    .find_map(|(dir, owner)| path.is_under(dir).then_some(owner))
}

/// Advice on installing an ELF interpreter. Empty unless `libraries.tsv` lists the interpreter.
pub fn interpreter_advice(
    loader: &dyn Loader,
    path: &Name,
    installers: &Installers,
) -> Vec<Advice> {
    if !is_known(path) {
        return Vec::new();
    }
    let missing = LibraryToInstall {
        loader,
        format: Format::Elf,
        name: &path.leaf(),
        arch: (path.leaf() == "ld-linux.so.2").then_some(Arch::I386),
        siblings: &[],
        looks_in_homebrew: false,
    };
    let installers = Installers {
        environment: None,
        ..installers.clone()
    };
    advice(&missing, &installers)
}

/// Advice on installing a library, best first. Never empty.
pub fn advice(missing: &LibraryToInstall, installers: &Installers) -> Vec<Advice> {
    let library = LibraryName::parse(&missing.name.leaf());
    let only_advice = |source| vec![Advice::Install(source)];
    let is_beside_client = matches!(
        missing.loader.anchor(missing.name),
        Anchor::OwnDir(_) | Anchor::ExecutableDir(_)
    );
    // A name relative to the binary, or with auditwheel's hash as in `libgomp-a34b3233.so.1`,
    // refers to a copy that should have shipped with the binary.
    if is_beside_client || library.has_hash() {
        return only_advice(InstallSource::OwnPackage);
    } else if cuda::is_cuda(&library) {
        return cuda_advice(missing, &library, installers);
    } else if missing.name.is_under(managers::MACPORTS_PREFIX) {
        return only_advice(InstallSource::MacPorts);
    } else if let Some(owner) = owner_of_dir(missing.name) {
        return only_advice(owner);
    } else if library.stem.starts_with(b"libpython") {
        return only_advice(InstallSource::Python);
    }
    let (mut advice, mut is_certain) = (Vec::new(), false);
    for installer in installers.environment.iter().chain(&installers.system) {
        let Some(package) = package(missing, &library, installer) else {
            continue;
        };
        // `Named` means that the install command is known to work, and is not a guess or a search.
        is_certain |= matches!(package, Provider::Named(_));
        advice.push(Advice::InstallPackage(Install {
            package,
            installer: installer.clone(),
            site: installers.site,
            // Only Homebrew installs outside the loader's search path. A conda package is assumed
            // to be for conda's Python, which searches its own prefix.
            then_fix: *installer == Installer::Brew && !missing.looks_in_homebrew,
        }));
    }
    if !is_certain {
        advice.push(Advice::Install(InstallSource::Unknown));
    }
    advice
}

/// What to ask `installer` for, or to search it for. `None` if it cannot help.
fn package(
    missing: &LibraryToInstall,
    library: &LibraryName,
    installer: &Installer,
) -> Option<Provider> {
    let leaf = missing.name.leaf();
    // `dlopen` is often given a name without a version or extension.
    let matches_by_stem = missing.format == Format::MachO || !leaf.contains_str(".so");
    let stem = if library.stem.starts_with(b"lib") {
        library.stem.clone()
    } else {
        Name::concat(&[b"lib", &library.stem])
    };
    let is_match = |(soname, listed_stem): &(&str, &Name)| {
        leaf == *soname || (matches_by_stem && **listed_stem == stem)
    };
    let listed = ROWS
        .iter()
        .find_map(|row| Some((row, row.libraries().find(is_match)?.0)));
    let (row, soname) = match listed {
        Some((row, soname)) => (Some(row), soname.into()),
        None => (None, leaf.clone()),
    };
    let is_32_bit = missing.arch == Some(Arch::I386);
    // Homebrew and conda cannot be searched by soname.
    let (package, is_searchable) = match installer {
        Installer::Apt { has_t64 } => (row.and_then(|row| row.apt_name(*has_t64, is_32_bit)), true),
        Installer::Pacman if !is_32_bit => (row.and_then(|row| row.pacman).map(Name::from), true),
        Installer::Brew => {
            let formula = managers::formula_of(missing.name);
            (formula.or_else(|| row?.brew.map(Name::from)), false)
        }
        Installer::Conda { .. } => (row?.conda.map(Name::from), false),
        Installer::Pip { .. } => return None,
        _ => (None, true),
    };
    if let Some(package) = package {
        return Some(Provider::Named(package));
    }
    // A soname that starts with `-` would be parsed as an option of the suggested command.
    if !is_searchable || !soname.contains_str(".so") || soname.starts_with(b"-") {
        return None;
    }
    // RPM and apk accept a soname in place of a package name.
    let capability = match installer {
        Installer::Dnf | Installer::Zypper if is_32_bit => soname,
        Installer::Dnf | Installer::Zypper => Name::concat(&[&soname, b"()(64bit)"]),
        Installer::Apk => Name::concat(&[b"so:", &soname]),
        _ => return Some(Provider::ToLookUp(soname)),
    };
    // A listed library is known to be packaged, so it counts as `Named` although the command gives
    // its soname. For any other, `Providing` says that there may be no such package.
    Some(match row {
        Some(_) => Provider::Named(capability),
        None => Provider::Providing(capability),
    })
}

fn cuda_advice(
    missing: &LibraryToInstall,
    library: &LibraryName,
    installers: &Installers,
) -> Vec<Advice> {
    if missing.format == Format::MachO {
        return vec![Advice::Install(InstallSource::CudaForMac)];
    } else if cuda::is_driver_library(library) {
        return vec![Advice::Install(InstallSource::CudaDriver)];
    }
    let (release, is_release_known) = cuda::release(library, missing.siblings);
    let python = match &installers.environment {
        Some(Installer::Pip { python }) => python.clone(),
        Some(Installer::Conda { prefix }) => {
            prefix.as_ref().map(|prefix| prefix.join("bin/python"))
        }
        _ => None,
    };
    let mut advice = Vec::new();
    if let Some(requirement) = cuda::requirement(library, release).map(Name::new) {
        advice.push(Advice::InstallPackage(Install {
            installer: Installer::Pip { python },
            package: if is_release_known {
                Provider::Named(requirement)
            } else {
                Provider::ForUsualCuda(requirement, release)
            },
            site: installers.site,
            then_fix: true,
        }));
    } else if let [major, minor] = library.version[..]
        && major == release
    {
        // Releases too old for PyPI are on conda's channels. `major == release` shows that the
        // soname has the toolkit's version (`libcudart.so.10.2`) and not a version of its own.
        // conda may not have that release, so it is `Providing` and not `Named`.
        advice.push(Advice::InstallPackage(Install {
            installer: match &installers.environment {
                Some(conda @ Installer::Conda { .. }) => conda.clone(),
                _ => Installer::Conda { prefix: None },
            },
            package: Provider::Providing(Name::new(format!("cudatoolkit={major}.{minor}"))),
            site: installers.site,
            then_fix: false,
        }));
    }
    let toolkit = InstallSource::Cuda(is_release_known.then_some(release));
    advice.push(Advice::Install(toolkit));
    advice
}
