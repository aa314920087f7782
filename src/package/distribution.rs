//! What system a target is, and what installs packages on it.

use bstr::ByteSlice;

use super::{managers, python};
use crate::model::{Format, HostHint, Installer, Name, Runtime, Site, Version};
use crate::vfs::{Case, Target};

/// The ways to get a library onto the machine that needs it, the likeliest first.
#[derive(Clone)]
pub struct Installers {
    pub system: Vec<Installer>,
    /// The environment that the file which needs the library lies in.
    pub environment: Option<Installer>,
    pub site: Site,
}

struct Release(Vec<u8>);

impl Release {
    fn of(target: &Target) -> Option<Self> {
        let places = ["/etc/os-release", "/usr/lib/os-release"];
        places
            .into_iter()
            .find_map(|path| target.read_if_small(&path.into(), 1 << 16))
            .map(Self)
    }

    fn value(&self, key: &str) -> &str {
        let mut settings = self.0.lines().filter_map(|line| line.split_once_str("="));
        let value = settings
            .find(|(name, _)| *name == key.as_bytes())
            .and_then(|(_, value)| value.to_str().ok());
        value.unwrap_or_default().trim().trim_matches(['"', '\''])
    }

    fn installer(&self) -> Option<Installer> {
        let names = std::iter::once(self.value("ID")).chain(self.value("ID_LIKE").split(' '));
        { names }.find_map(|name| {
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

    /// Many packages were renamed when time got 64 bits everywhere. Debian's testing has no number.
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
    Some(Release::of(target)?.value("ID").to_owned()).filter(|id| !id.is_empty())
}

/// The format of the programs that a root runs, if it plainly is one system.
pub fn native_format(target: &Target) -> Option<Format> {
    let is_mac = target
        .file(
            &"/System/Library/CoreServices/SystemVersion.plist".into(),
            Case::Exact,
        )
        .is_some();
    // A container image may have nothing but its program.
    let is_linux = Release::of(target).is_some() || target.is_container_image();
    match (is_mac, is_linux) {
        (true, false) => Some(Format::MachO),
        (false, true) => Some(Format::Elf),
        _ => None,
    }
}

impl Installers {
    /// For a machine of which only the path of a file is known, if that.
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

    pub fn of(target: &Target, runtime: Runtime, client: Option<&Name>) -> Self {
        let mut installers = Self::unknown(runtime, client);
        if runtime.format() == Format::Elf {
            let own = Release::of(target)
                .and_then(|release| release.installer())
                // Only Alpine's packages are built for musl.
                .filter(|own| runtime != Runtime::Musl || *own == Installer::Apk);
            let Some(own) = own else {
                return installers;
            };
            installers.system = vec![own];
        }
        installers.site = match target.is_this_machine() {
            true => Site::Here {
                is_root: rustix::process::geteuid().is_root(),
            },
            false => Site::Target,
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
