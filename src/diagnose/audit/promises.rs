//! What a package says that it runs on, in a wheel's tag or an app's `Info.plist`, against what its binaries need.

use bstr::ByteSlice;
use foldhash::HashMap;

use super::Inventory;
use crate::diagnose::{layout, list};
use crate::loader::{Machine, Subject};
use crate::model::macho::Platform;
use crate::model::*;

#[derive(Clone)]
pub struct Promise {
    /// Who says so: "the wheel's tag".
    source: &'static str,
    pub format: Format,
    min_os: Option<Version>,
    archs: Vec<Arch>,
}

/// By the folder that each covers.
pub struct Promises(HashMap<Name, Promise>);

impl Promises {
    pub fn gather(machine: &Machine, inventory: &Inventory) -> Self {
        let mut promises = HashMap::default();
        for dist_info in &inventory.dist_infos {
            // In site-packages there are many, and none speaks for the whole folder.
            let is_alone = || {
                inventory
                    .dist_infos
                    .iter()
                    .filter(|other| other.parent() == dist_info.parent())
                    .take(2)
                    .count()
                    == 1
            };
            if let Some(metadata) = is_alone()
                .then(|| machine.target.read_small(&dist_info.join("WHEEL"), 1 << 20))
                .flatten()
            {
                let tags = metadata.lines().filter_map(|line| {
                    line.strip_prefix(b"Tag:")?
                        .trim_ascii()
                        .rsplit_str("-")
                        .next()
                });
                promises.extend(of_tags(tags).map(|promise| (dist_info.parent(), promise)));
            }
        }
        // An installer goes by the file's name.
        for wheel in inventory
            .archives
            .iter()
            .filter(|path| layout::is_wheel(path))
        {
            let leaf = wheel.leaf();
            promises.extend(
                of_tags(leaf.rsplit_str("-").take(1)).map(|promise| (wheel.clone(), promise)),
            );
        }
        let mut apps: Vec<Name> = inventory
            .binaries
            .iter()
            .flat_map(|subject| layout::enclosing_apps(&subject.file.path))
            .collect();
        apps.sort();
        apps.dedup();
        promises.extend(
            apps.into_iter()
                .filter_map(|app| Some((app.clone(), of_app(machine, &app)?))),
        );
        Self(promises)
    }

    pub fn covering(&self, path: &Name) -> Option<&Promise> {
        if self.0.is_empty() {
            None
        } else {
            path.ancestors().find_map(|folder| self.0.get(&folder))
        }
    }
}

/// Platform tags such as `macosx_11_0_arm64`, several of which may be joined by dots.
fn of_tags<'a>(tags: impl Iterator<Item = &'a [u8]>) -> Option<Promise> {
    let parse = |tag: &'a [u8]| {
        let tag = tag.to_str().ok()?;
        let (format, min_os, arch) = match tag.splitn(4, '_').collect::<Vec<_>>()[..] {
            ["macosx", major, minor, arch] => {
                (Format::MachO, format!("{major}.{minor}").parse().ok(), arch)
            }
            _ if tag.contains("linux") => (
                Format::Elf,
                glibc_of(tag),
                ["x86_64", "aarch64", "i686"]
                    .into_iter()
                    .find(|arch| tag.ends_with(arch))?,
            ),
            _ => return None,
        };
        let archs = if arch == "universal2" {
            vec![Arch::Arm64, Arch::X86_64]
        } else {
            arch.parse().into_iter().collect()
        };
        Some(Promise {
            source: "the wheel's tag",
            format,
            min_os,
            archs,
        })
    };
    tags.flat_map(|tags| tags.split_str("."))
        .filter_map(parse)
        .reduce(|mut all, next| {
            all.min_os = all.min_os.min(next.min_os);
            all.archs.extend(
                next.archs
                    .iter()
                    .filter(|arch| !all.archs.contains(arch))
                    .collect::<Vec<_>>(),
            );
            all
        })
}

fn glibc_of(tag: &str) -> Option<Version> {
    match tag
        .strip_prefix("manylinux")?
        .split('_')
        .collect::<Vec<_>>()[..]
    {
        ["1", ..] => Some(Version::new(2, 5)),
        ["2010", ..] => Some(Version::new(2, 12)),
        ["2014", ..] => Some(Version::new(2, 17)),
        ["", major, minor, ..] => format!("{major}.{minor}").parse().ok(),
        _ => None,
    }
}

/// The oldest macOS or glibc that an image is built for.
fn oldest_system(image: &Image) -> Option<Version> {
    match &image.detail {
        Detail::MachO(macho) => Some(macho.build())
            .filter(|build| build.platform == Platform::MACOS)
            .map(|build| build.min_os),
        Detail::Elf(elf) => {
            let needed = elf.version_needs.iter().flat_map(|need| &need.versions);
            needed
                .filter_map(|version| {
                    version
                        .name
                        .strip_prefix(b"GLIBC_")?
                        .to_str()
                        .ok()?
                        .parse()
                        .ok()
                })
                .max()
        }
    }
}

fn of_app(machine: &Machine, app: &Name) -> Option<Promise> {
    let main = machine
        .subject(&layout::bundle_executable(&machine.target, app)?)
        .ok()?;
    let min_os = layout::info_plist(&machine.target, app)
        .and_then(|list| list.string("LSMinimumSystemVersion")?.parse().ok());
    let archs = main
        .binary
        .archs()
        .into_iter()
        .filter(|arch| matches!(arch, Arch::Arm64 | Arch::X86_64))
        .collect();
    Some(Promise {
        source: "the app",
        format: main.binary.format(),
        min_os,
        archs,
    })
}

impl Promise {
    pub fn breaches(&self, subject: &Subject) -> Vec<Finding> {
        let (path, binary, source) = (&subject.file.path, &subject.binary, self.source);
        let leaf = path.leaf();
        let mut findings = Vec::new();
        let has = binary.archs();
        if self
            .archs
            .iter()
            .any(|arch| has.iter().all(|own| own.family() != *arch))
        {
            // A program may run under Rosetta, and a library may have a twin for the other processor. Python has
            // only one file to import.
            let is_extension = leaf.contains_str(".cpython-")
                || leaf.contains_str(".abi3.")
                || binary.kind() == Kind::Plugin;
            let severity = if is_extension && source != "the app" {
                Severity::Error
            } else {
                Severity::Warning
            };
            let message = format!(
                "{leaf} is {}, but {source} promises {}",
                list(&has),
                list(&self.archs)
            );
            let mut finding = Finding::new(severity, Code::WrongArch, message);
            finding.fixes.push(Fix::source(
                "build it for every architecture that is promised, or promise fewer",
            ));
            findings.push(finding.about(path, None));
        }
        let too_new = binary
            .images
            .iter()
            .filter(|image| self.archs.contains(&image.arch.family()))
            .find_map(|image| {
                // There is no arm64 Mac with an older system.
                let is_apple_silicon = self.format == Format::MachO && image.arch.is_arm64();
                let promised = if is_apple_silicon {
                    self.min_os?.max(Version::new(11, 0))
                } else {
                    self.min_os?
                };
                Some((
                    oldest_system(image).filter(|&needs| needs > promised)?,
                    promised,
                ))
            });
        if let Some((needs, promised)) = too_new {
            let (system, how) = match self.format {
                Format::MachO => ("macOS", format!("with MACOSX_DEPLOYMENT_TARGET={promised}")),
                Format::Elf => ("glibc", format!("against glibc {promised}")),
            };
            let message =
                format!("{leaf} is built for {system} {needs}, but {source} promises {promised}");
            let mut finding =
                Finding::new(Severity::Warning, Code::MinOsTooNew, message).about(path, None);
            finding.fixes.push(Fix::source(format!(
                "build it {how}, or promise a later system"
            )));
            findings.push(finding);
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_tags_promise_the_oldest_system_and_every_architecture() {
        let promise = |tags: &str| {
            of_tags([tags.as_bytes()].into_iter()).map(|promise| (promise.min_os, promise.archs))
        };
        let both = vec![Arch::X86_64, Arch::Arm64];
        assert_eq!(
            promise("macosx_10_9_x86_64.macosx_11_0_universal2.whl"),
            Some((Some(Version::new(10, 9)), both))
        );
        assert_eq!(
            promise("manylinux_2_28_aarch64.manylinux2014_aarch64"),
            Some((Some(Version::new(2, 17)), vec![Arch::Arm64]))
        );
        assert_eq!(promise("any"), None);
    }
}
