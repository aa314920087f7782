//! The files of a tree that are for another platform than the target.
//!
//! Many packages carry a build for each platform, and load one. The others are no part of the question, and are left
//! out. A file that is for another platform and has no such twin stays in: it may be the very mistake.

use foldhash::HashMap;

use super::Inventory;
use super::promises::Promises;
use crate::diagnose::checks::other_system::is_simulated_on_purpose;
use crate::diagnose::checks::permissions::is_command;
use crate::loader::{self, Machine, Subject};
use crate::model::macho::Platform;
use crate::model::*;
use crate::package::{distribution, hosts, platforms, python};

/// Leaves out the binaries for another system that a wheel or app carries along, such as a Linux helper in an app.
pub fn drop_unpromised(machine: &Machine, inventory: &mut Inventory) {
    let promises = Promises::gather(machine, inventory);
    let is_unpromised = |file: &Subject| {
        let promise = promises.covering(&file.file.path);
        promise.is_some_and(|promise| promise.format() != file.binary.format())
    };
    // Python would take such a file for its own.
    let is_mistaken = |file: &mut Subject| {
        let path = &file.file.path;
        let inside = inventory
            .trees
            .iter()
            .rev()
            .find_map(|top| path.inside(top))
            .unwrap_or(path.leaf());
        is_unpromised(file)
            && python::is_named_as_module(path)
            && !platforms::names_system_of(&inside, file.binary.format())
    };
    let mistaken = inventory.binaries.extract_if(.., is_mistaken).map(|file| {
        let what = match file.binary.format() {
            Format::Elf => FileType::ElfForLinux,
            Format::MachO => FileType::MachOForMac,
        };
        (file.file.path, Unreadable::Other(what))
    });
    inventory.unreadable.extend(mistaken);
    drop_where(inventory, is_unpromised);
}

fn drop_where(inventory: &mut Inventory, is_foreign: impl Fn(&Subject) -> bool) {
    let dropped = inventory.binaries.extract_if(.., |file| is_foreign(file));
    inventory
        .for_other_platforms
        .extend(dropped.map(|file| file.file.path));
}

/// Leaves out the builds that the target would not choose, and those for systems that are not simulated.
pub fn drop_other_platforms(machine: &Machine, process: &Process, inventory: &mut Inventory) {
    let root_format = distribution::native_format(&machine.target);
    let natives = inventory
        .binaries
        .iter()
        .filter(|file| is_native(machine, process, root_format, file));
    let served: HashMap<(Vec<Name>, Format), Subject> = natives
        .filter_map(|file| {
            let (key, label) = platforms::among_builds(&file.file.path)?;
            let is_found_there = misnamed_arch(file, &label).is_none();
            is_found_there.then(|| ((key, file.binary.format()), file.clone()))
        })
        .collect();
    // A package chooses its build by the path, whatever the file holds.
    let is_unused = |path: &Name| {
        platforms::among_builds(path).is_some_and(|(key, label)| {
            served.get(&(key, Format::Elf)).is_some_and(|twin| {
                platforms::names_system_of(&label, Format::MachO)
                    || misnamed_arch(twin, &label).is_some()
                    || misnamed_libc(twin, &label).is_some()
            })
        })
    };
    let unused = inventory
        .unreadable
        .extract_if(.., |(path, _)| is_unused(path));
    (inventory.for_other_platforms).extend(unused.map(|(path, _)| path));
    let named = inventory.named.clone();
    drop_where(inventory, |file| {
        let (path, format, image) = (
            &file.file.path,
            file.binary.format(),
            &file.binary.images[0],
        );
        if named.contains(path) {
            return false;
        }
        if is_native(machine, process, root_format, file) {
            return is_unused(path);
        }
        // What a root of another system holds is data, unless it is a command or is named as a plug-in.
        let is_data = root_format.is_some_and(|own| own != format)
            && !is_simulated_on_purpose(&machine.target, process, format)
            && hosts::by_file_name(path).is_none()
            && !is_command(path, file.binary.kind());
        let has_twin = platforms::among_builds(path).is_some_and(|(key, _)| {
            let other_format = if format == Format::Elf {
                Format::MachO
            } else {
                Format::Elf
            };
            let is_for_device = image
                .macho()
                .is_some_and(|macho| macho.build().platform != Platform::MACOS);
            let is_obsolete =
                (file.binary.archs().iter()).all(|arch| !file.loader().runtime().still_runs(*arch));
            is_labeled_build(file)
                && (is_for_device || is_obsolete || served.contains_key(&(key.clone(), format)))
                || served.contains_key(&(key, other_format))
        });
        // An unknown interpreter or C library may just as well be a mistake.
        let is_for_other_system =
            loader::built_for(image).is_err_and(|system| system != ForeignSystem::OtherCLibrary);
        is_data || has_twin || is_for_other_system || is_labeled_for_other_unix(file)
    });
}

/// OpenBSD's libraries name neither their system nor a C library, so only their path tells.
fn is_labeled_for_other_unix(file: &Subject) -> bool {
    loader::runtime_of(&file.binary.images[0]).is_none()
        && platforms::among_builds(&file.file.path)
            .is_some_and(|(_, inside)| platforms::names_other_unix(&inside))
}

pub(super) fn is_native(
    machine: &Machine,
    process: &Process,
    root_format: Option<Format>,
    file: &Subject,
) -> bool {
    let format = match (process.macos, process.glibc) {
        (Some(_), None) => Format::MachO,
        (None, Some(_)) => Format::Elf,
        _ => root_format.unwrap_or(file.binary.format()),
    };
    file.binary.format() == format
        && !is_labeled_for_other_unix(file)
        && file.binary.images.iter().any(|image| {
            let is_wanted = match process.arch {
                Some(arch) => arch.family() == image.arch.family(),
                None => file.loader().runtime().still_runs(image.arch),
            };
            is_wanted
                && match image.macho() {
                    Some(macho) => macho.build().platform == Platform::MACOS,
                    None => loader::is_for_target(machine, process, image),
                }
        })
}

/// Whether a file is one of a package's builds, and its path says truly which.
pub fn is_labeled_build(file: &Subject) -> bool {
    platforms::among_builds(&file.file.path).is_some_and(|(_, inside)| is_labeled(file, &inside))
}

pub(super) fn is_labeled(file: &Subject, path: &[u8]) -> bool {
    platforms::names_a_platform(path)
        && misnamed_arch(file, path).is_none()
        && misnamed_libc(file, path).is_none()
}

/// The C library that a path names, if the file is for the other.
pub(super) fn misnamed_libc(file: &Subject, path: &[u8]) -> Option<Runtime> {
    let own = loader::runtime_of(&file.binary.images[0])?;
    let named = if python::is_named_as_module(&file.file.path) {
        python::platform_of_suffix(&file.file.path).1?
    } else {
        platforms::libc_named(path)?
    };
    (own != named && own.format() == Format::Elf).then_some(named)
}

/// The architecture that a path names, if the file has none of those that it names.
pub(super) fn misnamed_arch(file: &Subject, path: &[u8]) -> Option<Arch> {
    let named = platforms::archs_named(path);
    let has = |arch: &Arch| {
        file.binary
            .images
            .iter()
            .any(|image| image.arch.family() == *arch)
    };
    if named.iter().any(has) {
        return None;
    }
    named.first().copied()
}
