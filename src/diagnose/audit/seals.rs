//! Whether a bundle's files still match its seal, by the steps of Apple's own verifier.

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
use crate::format::seal::{self, Content, Seal};
use crate::loader::Machine;
use crate::model::*;
use crate::package::app;
use crate::package::sealable::{self, Member, SIGNATURE_DIR, Sealable};
use crate::vfs::{Case, Entry, EntryKind};

/// All that Apple's verifier would refuse in a tree.
pub fn findings(machine: &Machine, inventory: &Inventory, question: Question) -> Vec<Finding> {
    let homes = sealed_homes(machine, inventory);
    let mut findings = Vec::new();
    let mut flawed_files = HashSet::default();
    for home in &homes {
        let Some(finding) = broken_seal(machine, home, question) else {
            continue;
        };
        if let Issue::Seal(SealIssue::Broken(SealDamage::Code(name, _))) = &finding.issue {
            flawed_files.insert(home.join(name));
        }
        findings.push(finding);
    }
    findings.extend(
        homes
            .iter()
            .filter_map(|home| malformed_bundle(&machine.target, home, question)),
    );
    findings.extend(files::findings(
        machine,
        &inventory.binaries,
        &flawed_files,
        question,
    ));
    findings
}

/// Nothing checks the seal of a framework outside an app. Installers add files to Python's, and wheels lose Qt's links.
pub fn seal_matters(inventory: &Inventory, bundle: &Name) -> bool {
    !bundle.ends_with(b".framework")
        || inventory.trees.contains(bundle)
        || app::enclosing(bundle).next().is_some()
}

/// The sealed directories of a tree whose seals matter, innermost first.
pub fn sealed_homes(machine: &Machine, inventory: &Inventory) -> Vec<Name> {
    let is_audited = |bundle: &Name| inventory.trees.iter().any(|tree| bundle.is_under(tree));
    let apps: BTreeSet<Name> = (inventory.binaries.iter())
        .flat_map(|binary| app::enclosing(&binary.file.path))
        .collect();
    // An app that has lost its whole `_CodeSignature` is found by its executable.
    let of_apps = (apps.iter().filter(|app| is_audited(app)))
        .flat_map(|app| sealable::homes_of(&machine.target, app));
    let matters = |home: &&Name| seal_matters(inventory, &sealable::bundle_of(home));
    let homes: BTreeSet<Name> = (inventory.sealed.iter().filter(matters).cloned())
        .chain(of_apps)
        .collect();
    homes.into_iter().rev().collect()
}

/// `None` if the directory's seal holds, or it never had one.
pub fn broken_seal(machine: &Machine, home: &Name, question: Question) -> Option<Finding> {
    let sealable = Sealable::in_home(&machine.target, home)?;
    let damage = seal_damage(machine, &sealable)?;
    if let SealDamage::Unreadable(why) = &damage
        && !why.is_fault_of_file()
    {
        let finding = Finding::new(question, Issue::NotRead(why.clone()), &sealable.seal_path());
        return Some(finding.advising(Advice::RepairUnread));
    }
    let mut finding = Finding::new(
        question,
        Issue::Seal(SealIssue::Broken(damage.clone())),
        &sealable::bundle_of(home),
    );
    if let SealDamage::Files(files) = damage {
        finding
            .notes
            .extend(files.into_iter().skip(1).map(Note::AlsoDiffers));
    }
    Some(finding.noting(Note::SealMattersInQuarantine))
}

pub fn seal_damage(machine: &Machine, sealable: &Sealable) -> Option<SealDamage> {
    compare(machine, sealable).unwrap_or_else(|why| Some(SealDamage::Unreadable(why)))
}

fn compare(machine: &Machine, sealable: &Sealable) -> Result<Option<SealDamage>, Unreadable> {
    let target = &machine.target;
    let inside = |path: &Name| path.inside(&sealable.home).unwrap_or(path.clone());
    let signatures = match sealable.signatures(machine) {
        Err(Unreadable::Damaged(_)) => None,
        read => read?,
    };
    let signatures = signatures.filter(|all| all.iter().all(SignatureHashes::has_seal));
    let Some(file) = target.file(&sealable.seal_path(), Case::Ignore) else {
        return Ok(signatures.map(|_| SealDamage::Gone));
    };
    if file.id.len > seal::MAX_SIZE {
        return Err(Unreadable::TooLarge("a seal may take 256 MiB".into()));
    }
    let bytes = target.open(&file)?.head(seal::MAX_SIZE)?;
    let seal = Seal::parse(&bytes)?;
    let Some(signatures) = signatures else {
        return Ok(Some(SealDamage::NotSignedBy(inside(&sealable.main.path))));
    };
    let mut differences = differences(machine, sealable, &seal)?;
    if !signatures
        .iter()
        .all(|slice| slice.matches_info(sealable.info.as_deref()))
    {
        differences.insert(0, (inside(&sealable.info_path), Difference::Changed));
    }
    if !signatures.iter().all(|slice| slice.matches_seal(&bytes)) {
        let name = Name::from(SIGNATURE_DIR).join("CodeResources");
        differences.insert(0, (name, Difference::Changed));
    }
    // What needs the user's approval to be sealed again comes first.
    if are_all_code(&differences)
        && let Some(weakness) = seal.weakness(sealable.layout)
        && !may_have_weak_rules(machine, sealable)
    {
        return Ok(Some(SealDamage::Obsolete(weakness)));
    }
    if !differences.is_empty() {
        return Ok(Some(SealDamage::Files(differences)));
    }
    flawed_code(machine, sealable, &seal)
}

pub fn are_all_code(files: &[(Name, Difference)]) -> bool {
    files
        .iter()
        .all(|(_, difference)| *difference == Difference::OtherCode)
}

/// Apple exempts the system's own bundles, and a device has no Gatekeeper.
fn may_have_weak_rules(machine: &Machine, sealable: &Sealable) -> bool {
    let main = sealable::macho_in(machine, &sealable.main);
    let macho = main.as_ref().and_then(|main| main.images[0].macho());
    sealable.home.is_under("/System")
        || macho.is_some_and(|macho| {
            macho.build().platform.is_device()
                || macho
                    .signature
                    .as_ref()
                    .is_some_and(|own| own.platform_binary)
        })
}

/// The first flaw of the main executable or of a nested file. A nested bundle answers for itself.
fn flawed_code(
    machine: &Machine,
    sealable: &Sealable,
    seal: &Seal,
) -> Result<Option<SealDamage>, Unreadable> {
    if let Some(flaw) = sealable::flaw_in(machine, &sealable.main)? {
        let main = &sealable.main.path;
        let name = main.inside(&sealable.home).unwrap_or(main.clone());
        return Ok(Some(SealDamage::Code(name, flaw)));
    }
    for name in seal.nested_code() {
        if let Some(file) = machine.target.file(&sealable.home.join(name), Case::Ignore)
            && let Some(flaw) = sealable::flaw_in_nested(machine, sealable, &file)?
        {
            return Ok(Some(SealDamage::Code(name.clone(), flaw)));
        }
    }
    Ok(None)
}

fn differences(
    machine: &Machine,
    sealable: &Sealable,
    seal: &Seal,
) -> Result<Vec<(Name, Difference)>, Unreadable> {
    let mut members = sealable.members(&machine.target, &seal.rules)?;
    members.retain(|member| !(seal.is_legacy && member.kind == EntryKind::Link));
    // A volume or an archive may spell an accent the other way.
    let mut unmet: HashMap<Name, _> = (seal.entries.iter())
        .map(|(name, entry)| (name.decomposed(), (name, entry)))
        .collect();
    let pairs: Vec<_> = (members.iter())
        .map(|member| (member, unmet.remove(&member.name.decomposed())))
        .collect();
    let judged = pairs.par_iter().map(|(member, listed)| {
        let difference = match listed {
            Some((_, entry)) => difference(machine, member, &entry.content)?,
            None if sealable::is_packed_attribute_file(&machine.target, &member.path) => None,
            None => Some(Difference::Added),
        };
        Ok(difference.map(|difference| (member.name.clone(), difference)))
    });
    let mut all: Vec<_> = judged
        .filter_map(Result::transpose)
        .collect::<Result<_, Unreadable>>()?;
    let missing = unmet.into_values().filter(|(_, entry)| !entry.is_optional);
    all.extend(missing.map(|(name, _)| (name.clone(), Difference::Missing)));
    all.sort();
    Ok(all)
}

fn difference(
    machine: &Machine,
    member: &Member,
    sealed: &Content,
) -> Result<Option<Difference>, Unreadable> {
    let target = &machine.target;
    let open = || match target.file(&member.path, Case::Exact) {
        Some(file) => Ok(target.open(&file)?),
        None => Err(Unreadable::Other(FileType::Gone)),
    };
    let is_same = match (sealed, member.kind) {
        (Content::Link(text), _) => target.entry(&member.path) == Ok(Entry::Link(text.clone())),
        (Content::Sha1(_), EntryKind::File) => Content::sha1_of(&*open()?)? == *sealed,
        (Content::Sha256(_), EntryKind::File) => Content::sha256_of(&*open()?)? == *sealed,
        (Content::Code { .. }, EntryKind::File | EntryKind::Dir) => {
            return Ok((!is_sealed_code(machine, member, sealed)).then_some(Difference::OtherCode));
        }
        _ => false,
    };
    Ok((!is_same).then_some(Difference::Changed))
}

/// Whether nested code meets the requirement that a seal has for it.
///
/// A requirement that names a certificate is not evaluated: any certified code is taken to meet it.
pub fn is_sealed_code(machine: &Machine, member: &Member, sealed: &Content) -> bool {
    let target = &machine.target;
    let Content::Code { hash, requirement } = sealed else {
        return false;
    };
    let signatures = match target.file(&member.path, Case::Exact) {
        Some(file) if sealable::macho_in(machine, &file).is_some() => {
            sealable::signatures_of(machine, &file)
        }
        // codesign keeps a script's signature in attributes, which only a Mac is sure to have kept.
        Some(file) => return !is_named_as_library(&file.path),
        // Every version of a framework has to meet it.
        None => {
            let of_version =
                |home: &Name| Sealable::in_home(target, home)?.signatures(machine).ok()?;
            let versions: Option<Vec<_>> = sealable::homes_of(target, &member.path)
                .iter()
                .map(of_version)
                .collect();
            Ok(versions.map(|versions| versions.into_iter().flatten().collect()))
        }
    };
    let Ok(Some(slices)) = signatures else {
        return false;
    };
    if requirement.starts_with("cdhash") {
        let is_named = |own| requirement.contains(&seal::clause(own));
        slices.iter().all(|slice| slice.hashes.iter().any(is_named))
    } else {
        let mut hashes = slices.iter().flat_map(|slice| &slice.hashes);
        slices.iter().all(|slice| slice.is_certified) || hashes.any(|own| own[..] == hash[..])
    }
}

/// What has such a name was Mach-O when it was sealed.
fn is_named_as_library(path: &Name) -> bool {
    [".dylib", ".so", ".node"]
        .iter()
        .any(|ending| path.ends_with(ending.as_bytes()))
}
