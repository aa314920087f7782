//! Which package has a library, for each installer: by a rule where it has one, else from `libraries.tsv`.

use std::sync::LazyLock;

use bstr::ByteSlice;

use super::distribution::Installers;
use super::{LibraryName, cuda, managers};
use crate::loader::{Anchor, Loader};
use crate::model::{Advice, Arch, Format, Install, Installer, Name, Provider, Source};

struct Row {
    sonames: Vec<&'static str>,
    /// One for each soname.
    stems: Vec<Name>,
    apt: Option<&'static str>,
    pacman: Option<&'static str>,
    brew: Option<&'static str>,
    conda: Option<&'static str>,
}

impl Row {
    /// Each soname with its stem.
    fn libraries(&self) -> impl Iterator<Item = (&'static str, &Name)> + Clone {
        self.sonames.iter().copied().zip(&self.stems)
    }
}

static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let lines = include_str!("libraries.tsv")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let row = |line: &'static str| {
        let mut fields = line.split('\t');
        let sonames: Vec<&str> = fields.next().unwrap_or_default().split(' ').collect();
        let stems = sonames
            .iter()
            .map(|&soname| LibraryName::parse(&soname.into()).stem)
            .collect();
        let [apt, pacman, brew, conda] =
            [(); 4].map(|()| fields.next().filter(|name| *name != "-"));
        Row {
            sonames,
            stems,
            apt,
            pacman,
            brew,
            conda,
        }
    };
    lines.map(row).collect()
});

/// A library that is nowhere to be found.
pub struct Lack<'a> {
    pub loader: &'a dyn Loader,
    pub format: Format,
    pub name: &'a Name,
    /// `None` if a log does not tell.
    pub arch: Option<Arch>,
    /// The other names that its client needs.
    pub siblings: &'a [Name],
    /// The loader would find it in Homebrew's prefix.
    pub looks_in_homebrew: bool,
}

/// The listed soname of the same library, if `name` is a versioned one and not that.
pub fn current_soname(name: &Name) -> Option<&'static str> {
    let leaf = name.leaf();
    let stem = LibraryName::parse(&leaf).stem;
    let mut listed = ROWS.iter().flat_map(Row::libraries);
    if !leaf.contains_str(".so.") || listed.clone().any(|(soname, _)| leaf == soname) {
        return None;
    }
    listed
        .find(|(_, own)| **own == stem)
        .map(|(soname, _)| soname)
}

/// Whether it is one of the libraries that people often lack.
pub fn is_known(name: &Name) -> bool {
    let library = LibraryName::parse(&name.leaf());
    cuda::is_cuda(&library) || ROWS.iter().any(|row| row.stems.contains(&library.stem))
}

/// The file name of a listed library, given the short name by which a linker knows it: `z` for `libz.so.1`.
pub fn file_of(short_name: &Name, format: Format) -> Option<Name> {
    let stem = LibraryName::parse(&Name::concat(&[b"lib", short_name])).stem;
    let (soname, _) = ROWS
        .iter()
        .flat_map(Row::libraries)
        .find(|(_, own)| **own == stem)?;
    Some(match format {
        Format::Elf => soname.into(),
        Format::MachO => Name::concat(&[b"lib", short_name, b".dylib"]),
    })
}

/// Whether it is known which libraries a package of apt's or conda's has.
pub fn is_listed_package(package: &Name) -> bool {
    let mut names = ROWS.iter().flat_map(|row| [row.apt, row.conda]).flatten();
    names.any(|name| *package == name.trim_end_matches('*'))
}

/// The names that apt and conda have for the package of a library.
pub fn packages_with(leaf: &Name) -> impl Iterator<Item = &'static str> {
    let stem = LibraryName::parse(leaf).stem;
    let rows = ROWS.iter().filter(move |row| row.stems.contains(&stem));
    rows.flat_map(|row| [row.apt, row.conda])
        .flatten()
        .map(|name| name.trim_end_matches('*'))
}

/// The product that installs into a directory of its own, where its clients look by absolute path.
pub fn owner_of_dir(path: &Name) -> Option<Source> {
    [
        ("/opt/X11", Source::XQuartz),
        ("/usr/X11", Source::XQuartz),
        ("/opt/gfortran", Source::FortranForR),
        ("/usr/local/gfortran", Source::FortranForR),
    ]
    .into_iter()
    .find_map(|(dir, owner)| path.is_under(dir).then_some(owner))
}

/// The packages that have a program's interpreter. Empty if it is no loader that a distribution offers beside its own.
pub fn of_interpreter(loader: &dyn Loader, path: &Name, installers: &Installers) -> Vec<Advice> {
    let lack = Lack {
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
    match is_known(path) {
        true => advice(&lack, &installers),
        false => Vec::new(),
    }
}

/// The ways to get it, best first. Never empty.
pub fn advice(lack: &Lack, installers: &Installers) -> Vec<Advice> {
    let library = LibraryName::parse(&lack.name.leaf());
    let general = |source| vec![Advice::Install(source)];
    let is_beside_client = matches!(
        lack.loader.anchor(lack.name),
        Anchor::OwnDir(_) | Anchor::ExecutablesDir(_)
    );
    if is_beside_client || library.has_hash() {
        return general(Source::OwnPackage);
    } else if cuda::is_cuda(&library) {
        return of_cuda(lack, &library, installers);
    } else if lack.name.is_under(managers::MACPORTS_PREFIX) {
        return general(Source::MacPorts);
    } else if let Some(owner) = owner_of_dir(lack.name) {
        return general(owner);
    } else if library.stem.starts_with(b"libpython") {
        return general(Source::Python);
    }
    let all = installers.environment.iter().chain(&installers.system);
    let mut advice: Vec<Advice> = all
        .filter_map(|installer| {
            let then_fix = match installer {
                Installer::Brew => !lack.looks_in_homebrew,
                // conda's Python searches its own prefix. Another program may not.
                _ => false,
            };
            Some(Advice::InstallPackage(Install {
                package: package(lack, &library, installer)?,
                installer: installer.clone(),
                site: installers.site,
                then_fix,
            }))
        })
        .collect();
    let is_sure = |advice: &Advice| {
        matches!(
            advice,
            Advice::InstallPackage(Install {
                package: Provider::Named(_),
                ..
            })
        )
    };
    if !advice.iter().any(is_sure) {
        advice.push(Advice::Install(Source::Unknown));
    }
    advice
}

fn package(lack: &Lack, library: &LibraryName, installer: &Installer) -> Option<Provider> {
    let leaf = lack.name.leaf();
    // `dlopen` is often given a name without its version, or its ending.
    let by_stem = lack.format == Format::MachO || !leaf.contains_str(".so");
    let stem = if library.stem.starts_with(b"lib") {
        library.stem.clone()
    } else {
        Name::concat(&[b"lib", &library.stem])
    };
    let is_meant = |(soname, own): &(&str, &Name)| leaf == *soname || by_stem && **own == stem;
    let listed = ROWS
        .iter()
        .find_map(|row| Some((row, row.libraries().find(is_meant)?.0)));
    let (row, soname) = listed.map_or((None, leaf.clone()), |(row, soname)| {
        (Some(row), soname.into())
    });
    let named = |name: Option<&str>| name.map(|name| Provider::Named(name.into()));
    let is_32_bit = lack.arch == Some(Arch::I386);
    let is_soname = soname.contains_str(".so") && !soname.starts_with(b"-");
    let by_rule = |name: Name| {
        Some(if row.is_some() {
            Provider::Named(name)
        } else {
            Provider::Providing(name)
        })
        .filter(|_| is_soname)
    };
    let search = || is_soname.then(|| Provider::ToLookUp(soname.clone()));
    match installer {
        Installer::Apt { has_t64 } => {
            let name = row
                .and_then(|row| row.apt)
                .map(|name| name.replace('*', if *has_t64 { "t64" } else { "" }));
            let name = name.map(|name| match is_32_bit && !name.ends_with("-i386") {
                true => name + ":i386",
                false => name,
            });
            named(name.as_deref()).or_else(search)
        }
        Installer::Dnf | Installer::Zypper => by_rule(Name::concat(&[
            &soname,
            if is_32_bit { b"" } else { b"()(64bit)" },
        ])),
        Installer::Apk => by_rule(Name::concat(&[b"so:", &soname])),
        Installer::Pacman => named(row.and_then(|row| row.pacman))
            .filter(|_| !is_32_bit)
            .or_else(search),
        Installer::Nix => search(),
        Installer::Brew => managers::formula_of(lack.name)
            .map(Provider::Named)
            .or_else(|| named(row?.brew)),
        Installer::Conda { .. } => named(row?.conda),
        Installer::Pip { .. } => None,
    }
}

fn of_cuda(lack: &Lack, library: &LibraryName, installers: &Installers) -> Vec<Advice> {
    if lack.format == Format::MachO {
        return vec![Advice::Install(Source::CudaForMac)];
    } else if cuda::is_of_driver(library) {
        return vec![Advice::Install(Source::CudaDriver)];
    }
    let (release, is_known) = cuda::release(library, lack.siblings);
    let python = match &installers.environment {
        Some(Installer::Pip { python }) => python.clone(),
        Some(Installer::Conda { prefix }) => {
            prefix.as_ref().map(|prefix| prefix.join("bin/python"))
        }
        _ => None,
    };
    let from_pypi = cuda::requirement(library, release).map(|requirement| {
        let requirement = Name::new(requirement);
        Advice::InstallPackage(Install {
            installer: Installer::Pip { python },
            package: if is_known {
                Provider::Named(requirement)
            } else {
                Provider::ForUsualCuda(requirement, release)
            },
            site: installers.site,
            then_fix: true,
        })
    });
    // Releases that are too old for PyPI are on conda's channels, by the soname's number.
    let from_conda = match library.version[..] {
        [major, minor] if from_pypi.is_none() && major == release => {
            Some(Advice::InstallPackage(Install {
                installer: match &installers.environment {
                    Some(conda @ Installer::Conda { .. }) => conda.clone(),
                    _ => Installer::Conda { prefix: None },
                },
                package: Provider::Providing(Name::new(format!("cudatoolkit={major}.{minor}"))),
                site: installers.site,
                then_fix: false,
            }))
        }
        _ => None,
    };
    from_pypi
        .into_iter()
        .chain(from_conda)
        .chain([Advice::Install(Source::Cuda(is_known.then_some(release)))])
        .collect()
}
