//! Verifies the resource seals of signed bundles, following `codesign --verify --strict`.
//!
//! A *seal* is the file `_CodeSignature/CodeResources`, which has a hash of each file in the bundle
//! and a code requirement for each piece of nested code. The main executable's signature has the
//! hashes of the seal and of `Info.plist`. This file checks that chain. `contents.rs`,
//! `signature_dir.rs` and `top.rs` have the rules for a bundle's layout, and `files.rs` has those
//! for individual Mach-O files.
//!
//! The *sealed directory* is what a seal covers: an app's `Contents`, or a framework's
//! `Versions/A`. A [`Sealable`] is such a directory with its main executable and `Info.plist`.

pub(super) mod contents;
mod files;
pub mod signature_dir;
pub(super) mod top;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Inventory;
use super::bundle_layout::malformed_bundle;
use crate::format::macho::SignatureHashes;
use crate::format::seal::{self, Seal, SealedContent};
use crate::loader::Machine;
use crate::model::*;
use crate::package::app;
use crate::package::sealable::{self, SIGNATURE_DIR, SealMember, Sealable};
use crate::vfs::{Case, Entry, EntryKind};

/// Returns a finding for each bundle and file in the inventory that Apple's verifier would reject.
pub fn check(machine: &Machine, inventory: &Inventory, question: Question) -> Vec<Finding> {
    let dirs = sealed_dirs_to_check(machine, inventory);
    let mut findings = Vec::new();
    let mut flawed_files = HashSet::default();
    for sealed_dir in &dirs {
        let Some(finding) = broken_seal(machine, sealed_dir, question) else {
            continue;
        };
        if let Issue::Seal(SealIssue::Broken(SealDamage::Code(name, _))) = &finding.issue {
            flawed_files.insert(sealed_dir.join(name));
        }
        findings.push(finding);
    }
    for sealed_dir in &dirs {
        findings.extend(malformed_bundle(&machine.target, sealed_dir, question));
    }
    let binaries = &inventory.binaries;
    findings.extend(files::check(machine, binaries, &flawed_files, question));
    findings
}

/// False for a framework outside an app, unless the user named it. Nothing verifies such a seal,
/// and many are broken: installers add files to Python's framework, and wheels lose Qt's symlinks.
pub fn seal_matters(inventory: &Inventory, bundle: &Name) -> bool {
    !bundle.ends_with(b".framework")
        || inventory.trees.contains(bundle)
        || app::enclosing(bundle).next().is_some()
}

/// Returns the sealed directories whose seals matter, innermost first.
pub fn sealed_dirs_to_check(machine: &Machine, inventory: &Inventory) -> Vec<Name> {
    let mut dirs = BTreeSet::from_iter(inventory.sealed.iter().cloned());
    dirs.retain(|dir| seal_matters(inventory, &sealable::bundle_of(dir)));
    // Every app is included, so that one whose whole `_CodeSignature` was deleted is noticed too.
    for app in BTreeSet::from_iter(inventory.paths().flat_map(app::enclosing)) {
        if app.is_under_any(&inventory.trees) {
            dirs.extend(sealable::sealed_dirs_of(&machine.target, &app));
        }
    }
    dirs.into_iter().rev().collect()
}

/// Reports a broken seal. `None` if the seal is valid, or the directory never had one.
pub fn broken_seal(machine: &Machine, sealed_dir: &Name, question: Question) -> Option<Finding> {
    let sealable = Sealable::in_sealed_dir(&machine.target, sealed_dir)?;
    let damage = seal_damage(machine, &sealable)?;
    if let SealDamage::Unreadable(why) = &damage
        && !why.is_file_invalid()
    {
        let finding = Finding::new(question, Issue::NotRead(why.clone()), &sealable.seal_path());
        return Some(finding.with_advice(Advice::FixUnreadableFile));
    }
    let issue = Issue::Seal(SealIssue::Broken(damage.clone()));
    let mut finding = Finding::new(question, issue, &sealable::bundle_of(sealed_dir));
    if let SealDamage::Files(files) = damage {
        finding.notes = files.into_iter().skip(1).map(Note::AlsoDiffers).collect();
    }
    Some(finding.with_note(Note::SealMattersInQuarantine))
}

pub fn seal_damage(machine: &Machine, sealable: &Sealable) -> Option<SealDamage> {
    first_damage(machine, sealable).unwrap_or_else(|why| Some(SealDamage::Unreadable(why)))
}

/// Compares a bundle with its seal, and returns the first kind of damage found.
fn first_damage(machine: &Machine, sealable: &Sealable) -> Result<Option<SealDamage>, Unreadable> {
    let target = &machine.target;
    // One signature for each slice of the main executable.
    let signatures = match sealable.signatures(machine) {
        Err(Unreadable::Damaged(_)) => None,
        read => read?,
    };
    // From here on, `None` means that the main file is not signed as part of a bundle.
    let signatures = signatures.filter(|all| all.iter().all(SignatureHashes::has_seal));
    let Some(file) = target.file(&sealable.seal_path(), Case::Ignore) else {
        return Ok(signatures.map(|_| SealDamage::Gone));
    };
    if file.id.len > seal::MAX_SIZE {
        let limit = "CodeResources is limited to 256 MiB";
        return Err(Unreadable::TooLarge(limit.into()));
    }
    let bytes = target.open(&file)?.head(seal::MAX_SIZE)?;
    let seal = Seal::parse(&bytes)?;
    let Some(signatures) = signatures else {
        let main = name_in(sealable, &sealable.main.path);
        return Ok(Some(SealDamage::NotSignedBy(main)));
    };
    let mut differences = differences(machine, sealable, &seal)?;
    let info = sealable.info.as_deref();
    if !signatures.iter().all(|slice| slice.matches_info(info)) {
        let name = name_in(sealable, &sealable.info_path);
        differences.insert(0, (name, Difference::Changed));
    }
    if !signatures.iter().all(|slice| slice.matches_seal(&bytes)) {
        let name = Name::from(SIGNATURE_DIR).join("CodeResources");
        differences.insert(0, (name, Difference::Changed));
    }
    // Changed resources are reported ahead of obsolete rules, since resealing them needs approval.
    if are_all_code(&differences)
        && let Some(weakness) = seal.weakness(sealable.layout)
        && !may_have_weak_rules(machine, sealable)
    {
        return Ok(Some(SealDamage::Obsolete(weakness)));
    }
    if !differences.is_empty() {
        return Ok(Some(SealDamage::Files(differences)));
    }
    first_code_flaw(machine, sealable, &seal)
}

/// Returns a path as a seal would list it: relative to the sealed directory.
fn name_in(sealable: &Sealable, path: &Name) -> Name {
    path.inside(&sealable.dir).unwrap_or(path.clone())
}

/// Whether the only differences are in nested code, and none in resources.
pub fn are_all_code(files: &[(Name, Difference)]) -> bool {
    files.iter().all(|(_, how)| *how == Difference::OtherCode)
}

/// Whether obsolete resource rules are tolerated. Apple exempts the system's own bundles, and iOS
/// and its relatives have no Gatekeeper.
fn may_have_weak_rules(machine: &Machine, sealable: &Sealable) -> bool {
    let main = sealable::signable_macho(machine, &sealable.main);
    let macho = main.as_ref().and_then(|main| main.images[0].macho());
    sealable.dir.is_under("/System")
        || macho.is_some_and(|macho| {
            let signature = macho.signature.as_ref();
            macho.build().platform.is_device()
                || signature.is_some_and(|signed| signed.platform_binary)
        })
}

/// Returns the first flaw in the main executable or in a nested Mach-O file. Nested bundles are
/// verified separately.
fn first_code_flaw(
    machine: &Machine,
    sealable: &Sealable,
    seal: &Seal,
) -> Result<Option<SealDamage>, Unreadable> {
    if let Some(flaw) = sealable::strict_error_in(machine, &sealable.main)? {
        let name = name_in(sealable, &sealable.main.path);
        return Ok(Some(SealDamage::Code(name, flaw)));
    }
    for name in seal.nested_code() {
        if let Some(file) = machine.target.file(&sealable.dir.join(name), Case::Ignore)
            && let Some(flaw) = sealable::strict_error_in_nested(machine, sealable, &file)?
        {
            return Ok(Some(SealDamage::Code(name.clone(), flaw)));
        }
    }
    Ok(None)
}

/// Returns the files that were added, changed or removed since sealing, sorted by name.
fn differences(
    machine: &Machine,
    sealable: &Sealable,
    seal: &Seal,
) -> Result<Vec<(Name, Difference)>, Unreadable> {
    let mut members = sealable.members(&machine.target, &seal.rules)?;
    // A legacy seal does not list symlinks, so they must not count as added.
    members.retain(|member| !(seal.is_legacy && member.kind == EntryKind::Link));
    // Compare decomposed names, because a volume or archive may normalize Unicode differently.
    let mut unmatched = HashMap::default();
    for (name, entry) in &seal.entries {
        unmatched.insert(name.decomposed(), (name, entry));
    }
    let pairs: Vec<_> = members
        .iter()
        .map(|member| (member, unmatched.remove(&member.name.decomposed())))
        .collect();
    let compared = pairs.par_iter().map(|(member, listed)| {
        let difference = match listed {
            Some((_, entry)) => difference(machine, member, &entry.content)?,
            None if sealable::is_apple_double(&machine.target, &member.path) => None,
            None => Some(Difference::Added),
        };
        Ok(difference.map(|difference| (member.name.clone(), difference)))
    });
    let mut all: Vec<_> = compared
        .filter_map(Result::transpose)
        .collect::<Result<_, Unreadable>>()?;
    for (name, entry) in unmatched.into_values() {
        if !entry.is_optional {
            all.push((name.clone(), Difference::Missing));
        }
    }
    all.sort();
    Ok(all)
}

/// Compares one file, symlink or nested bundle with its entry in the seal.
fn difference(
    machine: &Machine,
    member: &SealMember,
    sealed: &SealedContent,
) -> Result<Option<Difference>, Unreadable> {
    let target = &machine.target;
    let is_same = match (sealed, member.kind) {
        (SealedContent::Link(text), _) => {
            target.entry(&member.path) == Ok(Entry::Link(text.clone()))
        }
        (SealedContent::Sha1(_) | SealedContent::Sha256(_), EntryKind::File) => {
            let file = target.file(&member.path, Case::Exact);
            let source = target.open(&file.ok_or(Unreadable::Other(FileType::Gone))?)?;
            match sealed {
                SealedContent::Sha1(_) => SealedContent::sha1_of(&*source)? == *sealed,
                _ => SealedContent::sha256_of(&*source)? == *sealed,
            }
        }
        (SealedContent::Code { .. }, EntryKind::File | EntryKind::Dir) => {
            return Ok((!is_sealed_code(machine, member, sealed)).then_some(Difference::OtherCode));
        }
        _ => false,
    };
    Ok((!is_same).then_some(Difference::Changed))
}

/// Whether nested code satisfies the code requirement in its seal entry.
///
/// A requirement that names a certificate is not evaluated. Any code signed with a certificate is
/// assumed to satisfy it.
pub fn is_sealed_code(machine: &Machine, member: &SealMember, sealed: &SealedContent) -> bool {
    let SealedContent::Code { hash, requirement } = sealed else {
        return false;
    };
    let signatures = match machine.target.file(&member.path, Case::Exact) {
        Some(file) if sealable::signable_macho(machine, &file).is_some() => {
            sealable::signatures_of(machine, &file).ok().flatten()
        }
        // codesign stores a script's signature in extended attributes, which may have been lost
        // off a Mac. So assume that it is valid, unless the name shows that the file was Mach-O.
        Some(file) => {
            let extensions: [&[u8]; 3] = [b".dylib", b".so", b".node"];
            return !extensions.iter().any(|end| file.path.ends_with(end));
        }
        None => signatures_of_bundle(machine, &member.path),
    };
    let Some(slices) = signatures else {
        return false;
    };
    // Ad-hoc code is required by hash: `cdhash H"0a1b..." or cdhash H"2c3d..."`.
    if requirement.starts_with("cdhash") {
        let is_named = |cdhash| requirement.contains(&seal::clause(cdhash));
        slices.iter().all(|slice| slice.hashes.iter().any(is_named))
    } else {
        let mut hashes = slices.iter().flat_map(|slice| &slice.hashes);
        slices.iter().all(|slice| slice.is_certified) || hashes.any(|cdhash| cdhash[..] == hash[..])
    }
}

/// Returns the signatures of every version of a nested bundle, or `None` if any is not signed.
fn signatures_of_bundle(machine: &Machine, bundle: &Name) -> Option<Vec<SignatureHashes>> {
    let mut signatures = Vec::new();
    for dir in sealable::sealed_dirs_of(&machine.target, bundle) {
        let version = Sealable::in_sealed_dir(&machine.target, &dir)?;
        signatures.extend(version.signatures(machine).ok()??);
    }
    Some(signatures)
}
