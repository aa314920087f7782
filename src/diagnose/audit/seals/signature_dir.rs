//! Checks the contents of `_CodeSignature`, following `BundleDiskRep::validateMetaDirectory` in
//! Apple's Security framework.
//!
//! The directory normally has only `CodeResources`. If the bundle's main file is not Mach-O, the
//! signature cannot be embedded, and its parts are stored here as *detached* files.

use crate::diagnose::audit::bundle_layout::LayoutError;
use crate::format;
use crate::format::macho::special_slot_count;
use crate::model::{LayoutProblem, Name};
use crate::package::sealable::{self, MAX_CODE_DIRECTORY_SIZE, SIGNATURE_DIR, Sealable};
use crate::vfs::{Entry, Target};

/// The detached file for each *special slot*: a numbered place in the signature's code directory
/// that holds the hash of something other than code. The numbers are Apple's.
const SLOT_FILES: [(u32, &str); 9] = [
    (2, "CodeRequirements"),
    (4, "CodeTopDirectory"),
    (5, "CodeEntitlements"),
    (6, "CodeRepSpecific"),
    (7, "CodeEntitlementDER"),
    (8, "LaunchConstraintSelf"),
    (9, "LaunchConstraintParent"),
    (10, "LaunchConstraintResponsible"),
    (11, "LibraryConstraint"),
];

/// Reports every entry that is not a regular file.
pub fn errors(target: &Target, sealed_dir: &Name) -> Vec<LayoutError> {
    let paths = target.paths_in(&sealed_dir.join(SIGNATURE_DIR)).into_iter();
    paths
        .filter(|path| target.entry(path).is_ok() && file_size(target, path).is_none())
        .map(|path| (path, LayoutProblem::NotAPlainFile))
        .collect()
}

/// Returns the regular files that the signature does not use.
pub fn stray_files(target: &Target, sealable: &Sealable) -> Vec<Name> {
    let mut paths = target.paths_in(&sealable.dir.join(SIGNATURE_DIR));
    paths.retain(|path| match file_size(target, path) {
        None => false,
        // An ad-hoc signature has no certificate to store, so codesign leaves this file empty.
        Some(0) if path.leaf() == "CodeSignature" => false,
        Some(_) => path.leaf() != "CodeResources" && !sealable::is_apple_double(target, path),
    });
    if !paths.is_empty() && !can_embed_signature(target, sealable) {
        let used = detached_files(target, sealable);
        paths.retain(|path| !used.contains(&path.leaf()));
    }
    paths
}

/// `None` unless `path` is a regular file.
fn file_size(target: &Target, path: &Name) -> Option<u64> {
    match target.entry(path) {
        Ok(Entry::File { id, .. }) => Some(id.len),
        _ => None,
    }
}

fn can_embed_signature(target: &Target, sealable: &Sealable) -> bool {
    let source = target.open(&sealable.main).ok();
    let binary = source.and_then(|source| format::read(&*source).ok());
    binary.is_some_and(|binary| sealable::is_signable(&binary))
}

/// Returns the names of the files that a detached signature uses.
fn detached_files(target: &Target, sealable: &Sealable) -> Vec<Name> {
    let path = sealable.signature_file("CodeDirectory");
    let directory = target.read_small(&path, MAX_CODE_DIRECTORY_SIZE);
    let slots = directory.and_then(|bytes| special_slot_count(&bytes));
    // If the number of slots cannot be read, any of their files may be in use.
    let slots = slots.unwrap_or(u32::MAX);
    let mut names = vec![Name::from("CodeDirectory"), Name::from("CodeSignature")];
    let in_use = SLOT_FILES.iter().filter(|(slot, _)| *slot <= slots);
    names.extend(in_use.map(|(_, name)| Name::from(*name)));
    // The alternate code directories, which are read up to the first that is absent.
    let alternates = (1..=5).map(|number| format!("CodeRequirements-{number}"));
    let present =
        alternates.take_while(|name| target.entry(&sealable.signature_file(name)).is_ok());
    names.extend(present.map(Name::new));
    names
}
