//! Sealing bundles ad hoc, from the inside out, as `codesign --deep` would.
//!
//! A seal is no part of a load, so one that cannot be made never stops a repair. The user is told instead.

mod advice;

use std::collections::BTreeSet;

pub use advice::advise_on_seals;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::regression::{Moved, moved_back};
use super::{Consent, Draft, Watch, guard, identity};
use crate::diagnose::audit::bundle_layout::faults_in;
use crate::diagnose::audit::seals::{are_all_code, is_sealed_code, seal_damage, signature_dir};
use crate::format::macho::{self, CodeHash, SignatureHashes};
use crate::format::seal::{
    self, ResourceLayout, ResourceRules, Seal, SealEntries, SealEntry, SealedContent,
};
use crate::loader::Machine;
use crate::model::*;
use crate::package::sealable::{self, SIGNATURE_DIR, SealMember, Sealable};
use crate::vfs::{self, Case, EntryKind, Target};

/// Xcode, with its apps in frameworks in plug-ins, gets to six.
const MAX_NESTING: usize = 32;

#[derive(Default)]
pub struct Seals {
    /// The files in `_CodeSignature` that are written or removed, and each new `Info.plist`.
    pub written: Vec<Name>,
    /// The bundles that are left without a good seal, innermost first.
    pub failed: Vec<(Name, Obstacle)>,
}

/// The sealed directories that hold any of the `changed` paths.
pub fn homes_around<'a>(
    target: &Target,
    changed: impl Iterator<Item = &'a Name>,
) -> BTreeSet<Name> {
    changed
        .flat_map(|path| sealable::homes_around(target, path))
        .collect()
}

/// Gives each of `homes` a good seal, unless it has one.
pub fn seal_all(
    draft: &mut Draft,
    homes: &BTreeSet<Name>,
    consent: &Consent,
    watch: &Watch,
) -> Seals {
    let mut seals = Seals::default();
    for home in homes.iter().rev() {
        // What only looks like a sealed directory is left alone.
        if Sealable::in_home(draft.target(), home).is_none()
            && faults_in(draft.target(), home).is_empty()
        {
            continue;
        }
        let voided = |draft: &Draft| {
            draft
                .files()
                .values()
                .filter(|plan| plan.voids_certificate)
                .count()
        };
        let voided_before = voided(draft);
        let outcome = draft.attempt(|draft| {
            let (outcome, changed) = draft.observe(|draft| {
                let mut sealer = Sealer {
                    draft,
                    consent,
                    copy: watch.copy,
                    written: Vec::new(),
                };
                sealer.seal(home, 0).map(|()| sealer.written)
            });
            // Asked now, a lack of consent costs only this seal.
            changed
                .iter()
                .try_for_each(|path| consent.allows(draft, path))?;
            let written = outcome?;
            // Code that loses its team may lose its libraries to library validation.
            if voided(draft) > voided_before
                && let Err(harm) = guard::check(draft, watch)
            {
                return Err(Obstacle::Seal(SealObstacle::WithoutCertificate(Box::new(
                    harm,
                ))));
            }
            Ok(written)
        });
        match outcome {
            Ok(written) => seals.written.extend(written),
            Err(obstacle) => seals.failed.push((sealable::bundle_of(home), obstacle)),
        }
    }
    seals
}

/// Whether renewing a broken seal approves nothing but code that has a signature of its own.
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
    copy: Moved<'a>,
    written: Vec<Name>,
}

fn unreadable<E: Into<Unreadable>>(path: &Name) -> impl FnOnce(E) -> Obstacle {
    |why| Obstacle::Unreadable(path.clone(), why.into())
}

impl Sealer<'_, '_> {
    fn machine(&self) -> &Machine {
        self.draft.machine()
    }

    fn seal(&mut self, home: &Name, nesting: usize) -> Result<(), Obstacle> {
        self.supply_info(home)?;
        let bundle = sealable::bundle_of(home);
        let faults = faults_in(self.draft.target(), home);
        if !faults.is_empty() {
            return Err(Obstacle::Seal(SealObstacle::Malformed(bundle, faults)));
        }
        let Some(sealable) = &Sealable::in_home(self.draft.target(), home) else {
            return Err(Obstacle::Seal(SealObstacle::NotABundle(bundle)));
        };
        let old = self
            .draft
            .target()
            .read_if_small(&sealable.seal_path(), seal::MAX_SIZE);
        let old = old.and_then(|bytes| Seal::parse(&bytes).ok());
        if let Some(old) = &old
            && self.still_holds(sealable, old, nesting)?
        {
            return self.remove_stray_files(sealable);
        }
        if !self.consent.resign
            && !self.consent.seal_any_resources
            && self.had_other_resources(sealable)
        {
            return Err(Obstacle::NeedsResign);
        }
        let main = sealable::macho_in(self.machine(), &sealable.main);
        let platform = main
            .as_ref()
            .and_then(|main| Some(main.images[0].macho()?.build().platform));
        if let Some(platform) = platform.filter(|platform| platform.is_device()) {
            return Err(Obstacle::Seal(SealObstacle::NeedsProfile(platform)));
        }
        let entries = self.entries(
            sealable,
            old.map(|old| old.entries).unwrap_or_default(),
            nesting,
        )?;
        let legacy = self.members(sealable, &ResourceRules::legacy(sealable.layout))?;
        let legacy = legacy
            .par_iter()
            .filter(|member| member.kind == EntryKind::File);
        let machine = self.machine();
        let legacy: SealEntries = legacy
            .map(|member| {
                Ok(entry(
                    member,
                    plain(machine, member, SealedContent::sha1_of)?,
                ))
            })
            .collect::<Result<_, Obstacle>>()?;
        let bytes = seal::write(sealable.layout, &entries, &legacy);
        let sealing = Sealing {
            identifier: sealable.identifier.clone(),
            info: sealable
                .info
                .as_ref()
                .map(|info| Sha256::digest(info).into()),
            resources: Some(Sha256::digest(&bytes).into()),
        };
        let mut files = vec![("CodeResources", bytes)];
        match main {
            Some(_) => self.sign(&sealable.main.path, sealing)?,
            None => files.extend(self.detached_signature(sealable, &sealing)?),
        }
        self.write_signature_dir(sealable, files)?;

        let sealed = Sealable::in_home(self.draft.target(), &sealable.dir);
        match sealed.map(|sealed| seal_damage(self.machine(), &sealed)) {
            Some(None) => Ok(()),
            Some(Some(SealDamage::Code(name, flaw))) => {
                Err(Obstacle::Seal(SealObstacle::Refused(home.join(name), flaw)))
            }
            _ => Err(Obstacle::DoesNotCure),
        }
    }

    /// Apple takes a framework without `Info.plist` for no bundle. One that the plan copies in gets
    /// one; the user's own is not added to.
    fn supply_info(&mut self, home: &Name) -> Result<(), Obstacle> {
        let target = self.draft.target();
        let name = sealable::stem_of(&sealable::bundle_of(home));
        let library = home.join(&name);
        let is_copied_in = self
            .draft
            .files()
            .get(&library)
            .is_some_and(|plan| plan.is_copied_in);
        let (resources, info) = (home.join("Resources"), home.join("Resources/Info.plist"));
        let is_free = match target.entry(&resources) {
            Ok(entry) => entry == vfs::Entry::Dir && target.entry(&info).is_err(),
            Err(_) => true,
        };
        let lacks_info = target
            .file(&sealable::info_path_in(target, home), Case::Ignore)
            .is_none();
        if sealable::is_version(home) && is_copied_in && lacks_info && is_free {
            self.draft.dir(&resources);
            self.draft.write(&info, seal::minimal_info(&name.to_text()));
            self.written.push(info);
        }
        Ok(())
    }

    /// Apple validates to any depth. So a seal that an outer one is about to rest on holds only if
    /// the bundles nested in it pass too.
    fn still_holds(
        &mut self,
        sealable: &Sealable,
        old: &Seal,
        nesting: usize,
    ) -> Result<bool, Obstacle> {
        if seal_damage(self.machine(), sealable).is_some() {
            return Ok(false);
        }
        if nesting == 0 {
            return Ok(true);
        }
        let written_before = self.written.len();
        for name in old.nested_code() {
            let path = sealable.dir.join(name);
            let is_inside = path.parent().is_under(&sealable.dir)
                && self.draft.target().dir(&path).as_ref() == Some(&path);
            if is_inside {
                self.seal_nested(&path, nesting)?;
            }
        }
        Ok(self.written.len() == written_before || seal_damage(self.machine(), sealable).is_none())
    }

    /// The signature stays as it is, with any certificate.
    fn remove_stray_files(&mut self, sealable: &Sealable) -> Result<(), Obstacle> {
        for path in signature_dir::stray_files(self.draft.target(), sealable) {
            self.draft.remove(&path);
            self.written.push(path);
        }
        Ok(())
    }

    /// Whether its resources differed from its seal before the plan, or that seal left some out.
    fn had_other_resources(&mut self, sealable: &Sealable) -> bool {
        let home = moved_back(&sealable.dir, self.copy);
        let damage = self.draft.without_plan(|machine| {
            seal_damage(machine, &Sealable::in_home(&machine.target, &home)?)
        });
        match damage {
            Some(SealDamage::Files(files)) => !are_all_code(&files),
            Some(SealDamage::Obsolete(_)) => true,
            _ => false,
        }
    }

    fn members(
        &self,
        sealable: &Sealable,
        rules: &ResourceRules,
    ) -> Result<Vec<SealMember>, Obstacle> {
        (sealable.members(self.draft.target(), rules)).map_err(unreadable(&sealable.dir))
    }

    /// Nested code is signed first, since signing changes it.
    fn entries(
        &mut self,
        sealable: &Sealable,
        old: SealEntries,
        nesting: usize,
    ) -> Result<SealEntries, Obstacle> {
        if sealable.layout == ResourceLayout::Flat {
            self.seal_flat_contents(sealable, nesting)?;
        }
        let (mut entries, mut resources) = (SealEntries::new(), Vec::new());
        for member in self.members(sealable, ResourceRules::standard(sealable.layout))? {
            let Some(hashes) = self.sign_nested(sealable, &member, nesting)? else {
                resources.push(member);
                continue;
            };
            // A requirement that names a certificate stays, for as long as it is met.
            let kept = (old.get(&member.name).map(|entry| &entry.content)).filter(|sealed| {
                matches!(sealed, SealedContent::Code { hash, .. } if hashes.iter().any(|own| own[..] == hash[..]))
                    && is_sealed_code(self.machine(), &member, sealed)
            });
            let content = kept
                .cloned()
                .unwrap_or_else(|| SealedContent::code(&hashes));
            entries.extend([entry(&member, content)]);
        }
        let machine = self.machine();
        let hashed = resources.par_iter().map(|member| {
            Ok(entry(
                member,
                plain(machine, member, SealedContent::sha256_of)?,
            ))
        });
        entries.append(&mut hashed.collect::<Result<_, Obstacle>>()?);
        Ok(entries)
    }

    /// A flat bundle lists its frameworks and plug-ins as plain files, but they need signatures all the same.
    fn seal_flat_contents(&mut self, sealable: &Sealable, nesting: usize) -> Result<(), Obstacle> {
        let members = self.members(
            sealable,
            ResourceRules::standard(ResourceLayout::ResourcesDir),
        )?;
        let in_code_dir = |member: &&SealMember| member.name.contains(&b'/');
        (members.iter().filter(in_code_dir))
            .try_for_each(|member| self.sign_nested(sealable, member, nesting).map(drop))
    }

    /// The hashes that identify a member, once it is signed. `None` if it is no code.
    fn sign_nested(
        &mut self,
        sealable: &Sealable,
        member: &SealMember,
        nesting: usize,
    ) -> Result<Option<Vec<CodeHash>>, Obstacle> {
        let path = &member.path;
        let slices = match member.kind {
            EntryKind::Dir => self.seal_nested(path, nesting)?,
            EntryKind::File if member.rule.is_nested_code => {
                match self.sign_if_needed(sealable, path)? {
                    Some(slices) => slices,
                    None => return Ok(None),
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(
            slices.into_iter().flat_map(|slice| slice.hashes).collect(),
        ))
    }

    /// Every version of a framework has to meet the one requirement that its parent has for it.
    fn seal_nested(
        &mut self,
        bundle: &Name,
        nesting: usize,
    ) -> Result<Vec<SignatureHashes>, Obstacle> {
        let not_a_bundle = || Obstacle::Seal(SealObstacle::NotABundle(bundle.clone()));
        let mut slices = Vec::new();
        let target = self.draft.target();
        let homes = sealable::homes_of(target, bundle);
        let has_versions = target.dir(&bundle.join("Versions")).is_some();
        if homes == [bundle.clone()] && Sealable::in_home(target, bundle).is_none() {
            if !has_versions {
                return Err(not_a_bundle());
            }
            let fault = ("Versions/Current".into(), Misplaced::NoCurrentVersion);
            return Err(Obstacle::Seal(SealObstacle::Malformed(
                bundle.clone(),
                vec![fault],
            )));
        }
        for home in homes {
            if nesting >= MAX_NESTING {
                return Err(Obstacle::SearchTooLong);
            }
            self.seal(&home, nesting + 1)?;
            let sealed = Sealable::in_home(self.draft.target(), &home).ok_or_else(not_a_bundle)?;
            let signatures = sealed.signatures(self.machine());
            slices.extend(
                signatures
                    .map_err(unreadable(&home))?
                    .ok_or_else(not_a_bundle)?,
            );
        }
        Ok(slices)
    }

    /// `None` for a file that is not Mach-O. Apple's verifier takes a plain hash for it, even where code belongs.
    fn sign_if_needed(
        &mut self,
        sealable: &Sealable,
        path: &Name,
    ) -> Result<Option<Vec<SignatureHashes>>, Obstacle> {
        let signatures = |machine: &Machine| {
            let file = machine.target.file(path, Case::Exact)?;
            sealable::macho_in(machine, &file).map(|_| sealable::signatures_of(machine, &file))
        };
        let is_flawed = self
            .draft
            .target()
            .file(path, Case::Exact)
            .is_some_and(|file| {
                matches!(
                    sealable::flaw_in_nested(self.machine(), sealable, &file),
                    Ok(Some(_))
                )
            });
        if is_flawed
            || matches!(
                signatures(self.machine()),
                Some(Ok(None) | Err(Unreadable::Damaged(_)))
            )
        {
            self.sign(
                path,
                Sealing {
                    identifier: path.leaf(),
                    info: None,
                    resources: None,
                },
            )?;
        }
        Ok(signatures(self.machine())
            .transpose()
            .map_err(unreadable(path))?
            .flatten())
    }

    /// A new signature hashes every page afresh, so the old one has to hold unless the user approves any damage.
    fn sign(&mut self, path: &Name, sealing: Sealing) -> Result<(), Obstacle> {
        if !self.consent.resign
            && !identity::is_undamaged(self.machine(), path).map_err(unreadable(path))?
        {
            return Err(Obstacle::Seal(SealObstacle::DamagedCode(path.clone())));
        }
        (self.draft.edit(path, &[Edit::Seal(sealing)]))
            .map_err(|error| Obstacle::of_edit(path, error))
    }

    /// The files that sign a script, or a bundle that has only resources.
    fn detached_signature(
        &self,
        sealable: &Sealable,
        sealing: &Sealing,
    ) -> Result<[(&'static str, Vec<u8>); 3], Obstacle> {
        let (target, main) = (self.draft.target(), &sealable.main);
        let source = target.open(main).map_err(unreadable(&main.path))?;
        macho::detached_signature(&*source, sealing)
            .map_err(|error| Obstacle::of_edit(&main.path, error))
    }

    /// A strict check fails on any other file in the directory.
    fn write_signature_dir(
        &mut self,
        sealable: &Sealable,
        files: Vec<(&str, Vec<u8>)>,
    ) -> Result<(), Obstacle> {
        let dir = sealable.dir.join(SIGNATURE_DIR);
        let target = self.draft.target();
        let old = target.paths_in(&dir);
        let is_file = |path: &Name| matches!(target.entry(path), Ok(vfs::Entry::File { .. }));
        if target
            .entry(&dir)
            .is_ok_and(|entry| entry != vfs::Entry::Dir)
            || !old.iter().all(is_file)
        {
            return Err(Obstacle::Seal(SealObstacle::NotABundle(
                sealable::bundle_of(&sealable.dir),
            )));
        }
        self.draft.dir(&dir);
        for path in old
            .iter()
            .filter(|path| files.iter().all(|(name, _)| path.leaf() != *name))
        {
            self.draft.remove(path);
        }
        for (name, content) in files {
            self.draft.write(&dir.join(name), content);
            self.written.push(dir.join(name));
        }
        Ok(())
    }
}

fn entry(member: &SealMember, content: SealedContent) -> (Name, SealEntry) {
    (
        member.name.clone(),
        SealEntry {
            content,
            is_optional: member.rule.is_optional,
        },
    )
}

/// A link's text, or a file's hash.
fn plain(
    machine: &Machine,
    member: &SealMember,
    hash: fn(&dyn vfs::Source) -> std::io::Result<SealedContent>,
) -> Result<SealedContent, Obstacle> {
    let (target, path) = (&machine.target, &member.path);
    let is_text = |name: &Name| {
        std::str::from_utf8(name)
            .is_ok_and(|text| !text.contains(|c: char| c.is_control() && c != '\r'))
    };
    let content = match (target.entry(path), target.file(path, Case::Exact)) {
        (Ok(vfs::Entry::Link(text)), _) if !is_text(&text) => {
            return Err(Obstacle::Seal(SealObstacle::NameNotText(path.clone())));
        }
        _ if !is_text(&member.name) => {
            return Err(Obstacle::Seal(SealObstacle::NameNotText(path.clone())));
        }
        (Ok(vfs::Entry::Link(text)), _) => Ok(SealedContent::Link(text)),
        (_, Some(file)) => target.open(&file).and_then(|source| hash(&*source)),
        (_, None) => Err(std::io::ErrorKind::NotFound.into()),
    };
    content.map_err(unreadable(path))
}
