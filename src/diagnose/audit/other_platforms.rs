//! Removes from an inventory the binaries that are meant for another platform than the target.
//!
//! Many packages ship one build per platform and choose among them at run time, by path. Such a
//! path is the build's *label*, as in `prebuilds/linux-arm64/addon.node`. The builds that the
//! *target* (the simulated machine) would not choose are dropped. The builds of one library form a
//! *group*. A binary for another platform is kept if its group has no build for the target, because
//! that may be the very problem that the user is looking for.

use foldhash::HashMap;

use super::Inventory;
use super::declared_platforms::Declarations;
use crate::diagnose::checks::other_system::is_simulated_on_purpose;
use crate::diagnose::checks::permissions::is_command;
use crate::loader::{self, Machine, Subject};
use crate::model::macho::Platform;
use crate::model::*;
use crate::package::platforms::{self, BuildVariant};
use crate::package::{distribution, hosts, python};

/// Moves the files that the target would never load to [`Inventory::for_other_platforms`].
pub fn drop_other_platforms(machine: &Machine, process: &Process, inventory: &mut Inventory) {
    drop_undeclared_formats(machine, inventory);
    let filter = PlatformFilter::new(machine, process, &inventory.binaries);
    let unreadable = inventory
        .unreadable
        .extract_if(.., |(path, _)| filter.is_never_chosen(path));
    let binaries = inventory.binaries.extract_if(.., |file| {
        !inventory.named.contains(&file.file.path) && filter.is_foreign(file)
    });
    let dropped = &mut inventory.for_other_platforms;
    dropped.extend(unreadable.map(|(path, _)| path));
    dropped.extend(binaries.map(|file| file.file.path));
}

/// Drops the binaries for another OS in a wheel or app, such as a Linux helper in a macOS app.
fn drop_undeclared_formats(machine: &Machine, inventory: &mut Inventory) {
    let declarations = Declarations::gather(machine, inventory);
    let undeclared = inventory.binaries.extract_if(.., |file| {
        let declared = declarations.covering(&file.file.path);
        declared.is_some_and(|declared| declared.format() != file.binary.format())
    });
    for file in undeclared {
        let (path, format) = (file.file.path, file.binary.format());
        let mut trees = inventory.trees.iter().rev();
        let inside = trees.find_map(|top| path.inside(top));
        // Python would try to import an extension module, unless its path names the other OS.
        if python::is_named_as_module(&path)
            && !platforms::names_system_of(&inside.unwrap_or(path.leaf()), format)
        {
            let what = match format {
                Format::Elf => FileType::ElfForLinux,
                Format::MachO => FileType::MachOForMac,
            };
            inventory.unreadable.push((path, Unreadable::Other(what)));
        } else {
            inventory.for_other_platforms.push(path);
        }
    }
}

/// Decides which of an inventory's binaries to drop.
struct PlatformFilter<'a> {
    machine: &'a Machine,
    process: &'a Process,
    /// The format of the target's own programs, if it is known.
    target_format: Option<Format>,
    /// For each group of builds, and each format, a build that runs on the target.
    native_builds: HashMap<(Vec<Name>, Format), Subject>,
}

impl<'a> PlatformFilter<'a> {
    fn new(machine: &'a Machine, process: &'a Process, binaries: &[Subject]) -> Self {
        let target_format = distribution::native_format(&machine.target);
        let mut native_builds = HashMap::default();
        for file in binaries {
            if is_native(machine, process, target_format, file)
                && let Some(variant) = platforms::build_variant(&file.file.path)
                && misnamed_arch(file, &variant.label).is_none()
            {
                native_builds.insert((variant.group, file.binary.format()), file.clone());
            }
        }
        Self {
            machine,
            process,
            target_format,
            native_builds,
        }
    }

    /// Whether `path` is labeled for another platform, in a package that has an ELF build for the
    /// target. The package chooses by path, so the file's content does not matter.
    fn is_never_chosen(&self, path: &Name) -> bool {
        let Some(BuildVariant { group, label }) = platforms::build_variant(path) else {
            return false;
        };
        let Some(native) = self.native_builds.get(&(group, Format::Elf)) else {
            return false;
        };
        platforms::names_system_of(&label, Format::MachO)
            || misnamed_arch(native, &label).is_some()
            || misnamed_libc(native, &label).is_some()
    }

    /// Whether a binary should be dropped.
    fn is_foreign(&self, file: &Subject) -> bool {
        let (path, format) = (&file.file.path, file.binary.format());
        if is_native(self.machine, self.process, self.target_format, file) {
            return self.is_never_chosen(path);
        }
        // On a target with another OS, a binary is just data unless it is a command or a plug-in.
        let is_data = self.target_format.is_some_and(|native| native != format)
            && !is_simulated_on_purpose(&self.machine.target, self.process, format)
            && hosts::by_file_name(path).is_none()
            && !is_command(path, file.binary.kind());
        // An unknown interpreter or C library could be a mistake, so such a file is kept.
        let is_not_simulated = loader::built_for(&file.binary.images[0])
            .is_err_and(|system| system != ForeignSystem::OtherCLibrary);
        is_data || is_not_simulated || self.is_spare_build(file) || is_labeled_for_other_unix(file)
    }

    /// Whether a file that does not run on the target is a build that its package can do without.
    fn is_spare_build(&self, file: &Subject) -> bool {
        let Some(BuildVariant { group, label }) = platforms::build_variant(&file.file.path) else {
            return false;
        };
        let has_native = |format| self.native_builds.contains_key(&(group.clone(), format));
        let format = file.binary.format();
        let other_format = match format {
            Format::Elf => Format::MachO,
            Format::MachO => Format::Elf,
        };
        let macho = file.binary.images[0].macho();
        let is_for_device = macho.is_some_and(|macho| macho.build().platform != Platform::MACOS);
        let (runtime, archs) = (file.loader().runtime(), file.binary.archs());
        let is_obsolete = archs.iter().all(|arch| !runtime.still_runs(*arch));
        has_native(other_format)
            || (is_labeled(file, &label) && (is_for_device || is_obsolete || has_native(format)))
    }
}

/// OpenBSD's libraries record neither their OS nor a C library, so only the path identifies them.
fn is_labeled_for_other_unix(file: &Subject) -> bool {
    loader::runtime_of(&file.binary.images[0]).is_none()
        && platforms::build_variant(&file.file.path)
            .is_some_and(|variant| platforms::names_other_unix(&variant.label))
}

/// Whether a file has the target's format, and a slice that runs on the target.
pub(super) fn is_native(
    machine: &Machine,
    process: &Process,
    target_format: Option<Format>,
    file: &Subject,
) -> bool {
    // `--macos` or `--glibc` alone says which OS is meant.
    let format = match (process.macos, process.glibc) {
        (Some(_), None) => Format::MachO,
        (None, Some(_)) => Format::Elf,
        _ => target_format.unwrap_or(file.binary.format()),
    };
    let images = file.binary.images.iter();
    let mut wanted = images.filter(|image| match process.arch {
        Some(arch) => arch.family() == image.arch.family(),
        None => file.loader().runtime().still_runs(image.arch),
    });
    file.binary.format() == format
        && !is_labeled_for_other_unix(file)
        && wanted.any(|image| match image.macho() {
            Some(macho) => macho.build().platform == Platform::MACOS,
            None => loader::is_for_target(machine, process, image),
        })
}

/// Whether a file is one of a package's per-platform builds, and is correctly labeled.
pub fn is_labeled_build(file: &Subject) -> bool {
    platforms::build_variant(&file.file.path)
        .is_some_and(|variant| is_labeled(file, &variant.label))
}

/// Whether `path` names a platform, and the file does not contradict it.
pub(super) fn is_labeled(file: &Subject, path: &[u8]) -> bool {
    platforms::names_a_platform(path)
        && misnamed_arch(file, path).is_none()
        && misnamed_libc(file, path).is_none()
}

/// Returns the C library that `path` names, if the file is built for a different one.
pub(super) fn misnamed_libc(file: &Subject, path: &[u8]) -> Option<Runtime> {
    let built_for = loader::runtime_of(&file.binary.images[0])?;
    let named = if python::is_named_as_module(&file.file.path) {
        python::platform_of_suffix(&file.file.path).1?
    } else {
        platforms::libc_named(path)?
    };
    (built_for != named && built_for.format() == Format::Elf).then_some(named)
}

/// Returns the first architecture that `path` names, if the file has none of the named ones.
pub(super) fn misnamed_arch(file: &Subject, path: &[u8]) -> Option<Arch> {
    let named = platforms::archs_named(path);
    let mut images = file.binary.images.iter();
    if images.any(|image| named.contains(&image.arch.family())) {
        return None;
    }
    named.first().copied()
}
