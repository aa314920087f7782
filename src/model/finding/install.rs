//! The details of advice to install a missing library.

use crate::model::Name;

/// Where to get a library that is not installed.
#[derive(Clone, Debug, PartialEq)]
pub enum InstallSource {
    /// The same package as the file that needs the library.
    OwnPackage,
    MacPorts,
    XQuartz,
    FortranForR,
    CudaForMac,
    CudaDriver,
    /// The CUDA toolkit, with its major version if known.
    Cuda(Option<u32>),
    Python,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Install {
    pub installer: Installer,
    pub package: Provider,
    pub site: Site,
    /// The loader does not search the directory that the package is installed in.
    pub needs_fix_afterward: bool,
}

/// A package manager.
#[derive(Clone, Debug, PartialEq)]
pub enum Installer {
    /// `has_t64`: the release uses the `t64` package names of the 64-bit `time_t` transition.
    Apt {
        has_t64: bool,
    },
    Dnf,
    Zypper,
    Apk,
    Pacman,
    Nix,
    Brew,
    Conda {
        prefix: Option<Name>,
    },
    Pip {
        python: Option<Name>,
    },
}

/// How to identify a package to its [`Installer`].
#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
    Named(Name),
    /// By its name, which is right only if the program is for this CUDA version.
    ForUsualCuda(Name, u32),
    /// By something that it provides, which the installer resolves.
    Providing(Name),
    /// The package is unknown, and the user must search for this soname.
    ToLookUp(Name),
}

/// The machine on which a package is to be installed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    /// This machine. `is_root` means that `sudo` is not needed.
    Here {
        is_root: bool,
    },
    /// The machine that `--root` is a copy of.
    Target,
    Unknown,
}
