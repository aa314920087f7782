//! Seals bundles with ad hoc signatures, from the inside out, as `codesign --deep` would.
//!
//! A bundle's *seal* is `_CodeSignature/CodeResources`, which lists a hash for each resource and
//! for each piece of nested code. The signature of the main executable covers that file. A *sealed
//! directory* is the one that a seal describes: `Contents` in an app, `Versions/A` in a framework,
//! or the top of a flat bundle. Editing a file breaks every seal around it, so nested code is
//! signed first.
//!
//! The loader ignores seals, so one that cannot be made is reported but never stops a repair.

mod advice;
mod entries;

use std::collections::BTreeSet;

pub use advice::advise_on_seals;
use sha2::{Digest, Sha256};

use super::regression::{OutputCopy, moved_back};
use super::{Consent, Draft, Workload, guard, identity};
use crate::diagnose::audit::bundle_layout::layout_errors;
use crate::diagnose::audit::seals::{are_all_code, seal_damage, signature_dir};
use crate::format::macho;
use crate::format::seal::{self, Seal, SealEntries};
use crate::loader::Machine;
use crate::model::*;
use crate::package::sealable::{self, SIGNATURE_DIR, Sealable};
use crate::vfs::{self, Case, Target};

#[derive(Default)]
pub struct Seals {
    /// The files in `_CodeSignature` that are written or removed, and each new `Info.plist`.
    pub written: Vec<Name>,
    /// The bundles that are left without a valid seal, innermost first.
    pub failed: Vec<(Name, Obstacle)>,
}

pub fn enclosing_sealed_dirs(target: &Target, changed: &[Name]) -> BTreeSet<Name> {
    let enclosing = |path| sealable::enclosing_sealed_dirs(target, path);
    changed.iter().flat_map(enclosing).collect()
}

/// Gives each of `sealed_dirs` a valid seal, unless it has one. Only those that fail are undone.
pub fn seal_all(
    draft: &mut Draft,
    sealed_dirs: &BTreeSet<Name>,
    consent: &Consent,
    workload: &Workload,
) -> Seals {
    let mut seals = Seals::default();
    // In reverse order of paths, a nested directory comes before those around it.
    for sealed_dir in sealed_dirs.iter().rev() {
        // What only looks like a sealed directory is left alone.
        if Sealable::in_sealed_dir(draft.target(), sealed_dir).is_none()
            && layout_errors(draft.target(), sealed_dir).is_empty()
        {
            continue;
        }
        let bundle = sealable::bundle_of(sealed_dir);
        match draft.attempt(|draft| seal_and_check(draft, sealed_dir, consent, workload)) {
            Ok(written) => seals.written.extend(written),
            Err(obstacle) => seals.failed.push((bundle, obstacle)),
        }
    }
    seals
}

/// Seals one directory, and returns the files for [`Seals::written`].
fn seal_and_check(
    draft: &mut Draft,
    sealed_dir: &Name,
    consent: &Consent,
    workload: &Workload,
) -> Result<Vec<Name>, Obstacle> {
    let voided_before = voided_certificates(draft);
    let (outcome, changed) = draft.track_changes(|draft| {
        let mut sealer = Sealer {
            draft,
            consent,
            copy: workload.copy,
            written: Vec::new(),
            nesting: 0,
        };
        sealer.seal(sealed_dir).map(|()| sealer.written)
    });
    // Check consent here, so that a missing flag fails only this seal and not the whole plan.
    for path in &changed {
        consent.allows(draft, path)?;
    }
    let written = outcome?;
    // Code that loses its team ID may fail library validation.
    if voided_certificates(draft) > voided_before
        && let Err(regression) = guard::check(draft, workload)
    {
        return Err(SealObstacle::WithoutCertificate(Box::new(regression)).into());
    }
    Ok(written)
}

fn voided_certificates(draft: &Draft) -> usize {
    let plans = draft.files().values();
    plans.filter(|plan| plan.voids_certificate).count()
}

/// Whether a broken seal differs only in code that has its own signature. Renewing such a seal
/// approves no changed resource, so it needs no `--resign`.
pub fn differs_only_in_code(finding: &Finding) -> bool {
    match &finding.issue {
        Issue::Seal(SealIssue::Broken(SealDamage::Files(files))) => are_all_code(files),
        Issue::Seal(SealIssue::Broken(SealDamage::Code(..))) => true,
        _ => false,
    }
}

struct Sealer<'a, 'm> {
    draft: &'a mut Draft<'m>,
    consent: &'a Consent,
    copy: OutputCopy<'a>,
    written: Vec<Name>,
    /// How many bundles enclose the one that is being sealed, and wait for it.
    nesting: usize,
}

impl From<SealObstacle> for Obstacle {
    fn from(obstacle: SealObstacle) -> Self {
        Self::Seal(obstacle)
    }
}

fn unreadable<E: Into<Unreadable>>(path: &Name) -> impl FnOnce(E) -> Obstacle {
    |why| Obstacle::Unreadable(path.clone(), why.into())
}

impl Sealer<'_, '_> {
    fn machine(&self) -> &Machine {
        self.draft.machine()
    }

    /// Seals one directory, after the bundles nested in it, and verifies the result.
    fn seal(&mut self, sealed_dir: &Name) -> Result<(), Obstacle> {
        self.add_missing_info_plist(sealed_dir)?;
        let bundle = sealable::bundle_of(sealed_dir);
        let errors = layout_errors(self.draft.target(), sealed_dir);
        if !errors.is_empty() {
            return Err(SealObstacle::Malformed(bundle, errors).into());
        }
        let Some(sealable) = &Sealable::in_sealed_dir(self.draft.target(), sealed_dir) else {
            return Err(SealObstacle::NotABundle(bundle).into());
        };
        let target = self.draft.target();
        let old = target.read_if_small(&sealable.seal_path(), seal::MAX_SIZE);
        let old = old.and_then(|bytes| Seal::parse(&bytes).ok());
        if let Some(old) = &old
            && self.is_seal_still_valid(sealable, old)?
        {
            // The signature and any certificate stay.
            for path in signature_dir::stray_files(self.draft.target(), sealable) {
                self.draft.remove(&path);
                self.written.push(path);
            }
            return Ok(());
        }
        let may_seal_changes = self.consent.resign || self.consent.seal_any_resources;
        if !may_seal_changes && self.had_modified_resources(sealable) {
            return Err(Obstacle::NeedsResign);
        }
        self.write_seal(sealable, old.map(|old| old.entries).unwrap_or_default())?;
        let sealed = Sealable::in_sealed_dir(self.draft.target(), &sealable.dir);
        match seal_damage(self.machine(), &sealed.ok_or(Obstacle::DoesNotFix)?) {
            None => Ok(()),
            Some(SealDamage::Code(name, flaw)) => {
                Err(SealObstacle::Rejected(sealed_dir.join(name), flaw).into())
            }
            Some(_) => Err(Obstacle::DoesNotFix),
        }
    }

    /// Plans `CodeResources`, and the signature of the main file that covers it.
    fn write_seal(
        &mut self,
        sealable: &Sealable,
        old_entries: SealEntries,
    ) -> Result<(), Obstacle> {
        let main = sealable::signable_macho(self.machine(), &sealable.main);
        if let Some(macho) = main.as_ref().and_then(|main| main.images[0].macho())
            && macho.build().platform.is_device()
        {
            return Err(SealObstacle::NeedsProfile(macho.build().platform).into());
        }
        let entries = self.entries(sealable, old_entries)?;
        let bytes = seal::write(sealable.layout, &entries, &self.legacy_entries(sealable)?);
        let info = sealable.info.as_ref();
        let sealing = Sealing {
            identifier: sealable.identifier.clone(),
            info: info.map(|info| Sha256::digest(info).into()),
            resources: Some(Sha256::digest(&bytes).into()),
        };
        let mut files = vec![("CodeResources", bytes)];
        match main {
            Some(_) => self.sign(&sealable.main.path, sealing)?,
            // A script, or a bundle that has only resources, is signed by files beside the seal.
            None => {
                let path = &sealable.main.path;
                let source = self.draft.target().open(&sealable.main);
                let signature =
                    macho::detached_signature(&*source.map_err(unreadable(path))?, &sealing);
                files.extend(signature.map_err(|error| Obstacle::of_edit(path, error))?);
            }
        }
        self.write_signature_dir(sealable, files)
    }

    /// Gives a framework that the plan copies in a minimal `Info.plist` if it has none, since Apple
    /// does not accept it as a bundle without one. The user's own frameworks are not added to.
    fn add_missing_info_plist(&mut self, sealed_dir: &Name) -> Result<(), Obstacle> {
        let target = self.draft.target();
        let name = sealable::stem_of(&sealable::bundle_of(sealed_dir));
        let plan = self.draft.files().get(&sealed_dir.join(&name));
        let is_copied_in = plan.is_some_and(|plan| plan.is_copied_in);
        let resources = sealed_dir.join("Resources");
        let info = resources.join("Info.plist");
        let can_create = match target.entry(&resources) {
            Ok(entry) => entry == vfs::Entry::Dir && target.entry(&info).is_err(),
            Err(_) => true,
        };
        let existing = target.file(&sealable::info_path_in(target, sealed_dir), Case::Ignore);
        let is_copied_framework = is_copied_in && sealable::is_version(sealed_dir);
        if is_copied_framework && existing.is_none() && can_create {
            self.draft.dir(&resources);
            self.draft
                .write(&info, seal::minimal_info_plist(&name.to_text()));
            self.written.push(info);
        }
        Ok(())
    }

    /// Whether the `old` seal is still valid. Apple validates to any depth, so for a nested bundle
    /// this first seals the bundles inside it, which may in turn break its seal.
    fn is_seal_still_valid(&mut self, sealable: &Sealable, old: &Seal) -> Result<bool, Obstacle> {
        if seal_damage(self.machine(), sealable).is_some() {
            return Ok(false);
        }
        if self.nesting == 0 {
            return Ok(true);
        }
        let written_before = self.written.len();
        for name in old.nested_code() {
            let path = sealable.dir.join(name);
            let is_inside = path.parent().is_under(&sealable.dir)
                && self.draft.target().dir(&path).as_ref() == Some(&path);
            if is_inside {
                self.seal_nested(&path)?;
            }
        }
        Ok(self.written.len() == written_before || seal_damage(self.machine(), sealable).is_none())
    }

    /// Whether its resources differed from its seal before the plan, or that seal left some out.
    fn had_modified_resources(&mut self, sealable: &Sealable) -> bool {
        let sealed_dir = moved_back(&sealable.dir, self.copy);
        let damage = self.draft.without_plan(|machine| {
            let sealable = Sealable::in_sealed_dir(&machine.target, &sealed_dir)?;
            seal_damage(machine, &sealable)
        });
        match damage {
            Some(SealDamage::Files(files)) => !are_all_code(&files),
            Some(SealDamage::Obsolete(_)) => true,
            _ => false,
        }
    }

    /// Signs a binary. A new signature hashes every page afresh and would hide damage, so the old
    /// one must be valid unless `--resign` is given.
    fn sign(&mut self, path: &Name, sealing: Sealing) -> Result<(), Obstacle> {
        if !self.consent.resign
            && !identity::is_undamaged(self.machine(), path).map_err(unreadable(path))?
        {
            return Err(SealObstacle::DamagedCode(path.clone()).into());
        }
        let result = self.draft.edit(path, &[Edit::Seal(sealing)]);
        result.map_err(|error| Obstacle::of_edit(path, error))
    }

    /// Makes `files` the only contents of `_CodeSignature`, as strict validation requires.
    fn write_signature_dir(
        &mut self,
        sealable: &Sealable,
        files: Vec<(&str, Vec<u8>)>,
    ) -> Result<(), Obstacle> {
        let dir = sealable.dir.join(SIGNATURE_DIR);
        let target = self.draft.target();
        let old = target.paths_in(&dir);
        let is_file = |path: &Name| matches!(target.entry(path), Ok(vfs::Entry::File { .. }));
        let is_taken = target.entry(&dir).is_ok_and(|kind| kind != vfs::Entry::Dir);
        if is_taken || !old.iter().all(is_file) {
            return Err(SealObstacle::NotABundle(sealable::bundle_of(&sealable.dir)).into());
        }
        self.draft.dir(&dir);
        for path in &old {
            if files.iter().all(|(name, _)| path.leaf() != *name) {
                self.draft.remove(path);
            }
        }
        for (name, content) in files {
            self.draft.write(&dir.join(name), content);
            self.written.push(dir.join(name));
        }
        Ok(())
    }
}
