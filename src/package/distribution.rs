//! Identifies a target's OS or Linux distribution, and the package manager to suggest for it.

use bstr::ByteSlice;

use super::{managers, python};
use crate::model::{Format, HostHint, Installer, Name, Runtime, Site, Version};
use crate::vfs::{Case, Target};

/// The package managers that could install a missing library.
#[derive(Clone)]
pub struct Installers {
    /// The system's package manager or, if that is unknown, the likely ones, most likely first.
    pub system: Vec<Installer>,
    /// pip or conda, if the file that needs the library (the *client*) is in a Python environment.
    pub environment: Option<Installer>,
    /// The machine on which the install command has to run.
    pub site: Site,
}

/// The contents of `/etc/os-release`.
struct OsRelease(Vec<u8>);

impl OsRelease {
    fn of(target: &Target) -> Option<Self> {
        ["/etc/os-release", "/usr/lib/os-release"]
            .into_iter()
            .find_map(|path| target.read_if_small(&path.into(), 1 << 16))
            .map(Self)
    }

    /// The value in a line such as `VERSION_ID="24.04"`, without quotes. Empty if there is none.
    fn value(&self, key: &str) -> &str {
        let mut settings = self.0.lines().filter_map(|line| line.split_once_str("="));
        let value = settings
            .find(|(name, _)| *name == key.as_bytes())
            .and_then(|(_, value)| value.to_str().ok());
        value.unwrap_or_default().trim().trim_matches(['"', '\''])
    }

    fn installer(&self) -> Option<Installer> {
        let mut names = std::iter::once(self.value("ID")).chain(self.value("ID_LIKE").split(' '));
        names.find_map(|name| {
            Some(match name {
                "debian" | "ubuntu" => Installer::Apt {
                    has_t64: self.has_t64(),
                },
                "fedora" | "rhel" | "centos" => Installer::Dnf,
                "suse" | "opensuse" => Installer::Zypper,
                "alpine" | "wolfi" => Installer::Apk,
                "arch" => Installer::Pacman,
                "nixos" => Installer::Nix,
                _ => return None,
            })
        })
    }

    /// Whether packages have the `t64` suffix from the move to 64-bit `time_t`. Debian testing has
    /// no version number.
    fn has_t64(&self) -> bool {
        let version: Option<Version> = self.value("VERSION_ID").parse().ok();
        match self.value("ID") {
            "debian" => version.is_none_or(|version| version.major >= 13),
            "ubuntu" => version.is_some_and(|version| version.major >= 24),
            _ => false,
        }
    }
}

/// The distribution's short name, such as `debian`.
pub fn id(target: &Target) -> Option<String> {
    Some(OsRelease::of(target)?.value("ID").to_owned()).filter(|id| !id.is_empty())
}

/// The binary format of the target's own programs, if the target is clearly macOS or Linux.
pub fn native_format(target: &Target) -> Option<Format> {
    let marker = "/System/Library/CoreServices/SystemVersion.plist".into();
    let is_mac = target.file(&marker, Case::Exact).is_some();
    // A container image may have nothing but its program.
    let is_linux = OsRelease::of(target).is_some() || target.is_container_image();
    match (is_mac, is_linux) {
        (true, false) => Some(Format::MachO),
        (false, true) => Some(Format::Elf),
        _ => None,
    }
}

impl Installers {
    /// For a machine that cannot be inspected, such as the one that a log came from.
    pub fn unknown(runtime: Runtime, client: Option<&Name>) -> Self {
        let in_conda = client.is_some_and(managers::is_in_conda);
        Self {
            system: match runtime {
                Runtime::MacOs => vec![Installer::Brew],
                Runtime::Glibc => vec![Installer::Apt { has_t64: false }, Installer::Dnf],
                Runtime::Musl => vec![Installer::Apk],
            },
            environment: in_conda.then_some(Installer::Conda { prefix: None }),
            site: Site::Unknown,
        }
    }

    /// For a machine whose files can be inspected.
    pub fn of(target: &Target, runtime: Runtime, client: Option<&Name>) -> Self {
        let mut installers = Self::unknown(runtime, client);
        if runtime.format() == Format::Elf {
            match OsRelease::of(target).and_then(|release| release.installer()) {
                // Only Alpine's packages are built for musl.
                Some(native) if runtime != Runtime::Musl || native == Installer::Apk => {
                    installers.system = vec![native];
                }
                _ => return installers,
            }
        }
        installers.site = if target.is_this_machine() {
            let is_root = rustix::process::geteuid().is_root();
            Site::Here { is_root }
        } else {
            Site::Target
        };
        installers.environment = client
            .and_then(|client| python::prefix(target, client))
            .map(|(prefix, kind)| match kind {
                HostHint::CondaPrefix => Installer::Conda {
                    prefix: Some(prefix),
                },
                _ => Installer::Pip {
                    python: Some(prefix.join("bin/python")),
                },
            });
        installers
    }
}
