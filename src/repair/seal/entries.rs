//! Lists the entries of a bundle's seal (`CodeResources`): a hash for each resource, and the code
//! hashes of each piece of nested code, which is signed or sealed first if it needs that.
//!
//! A `Sealable` is the directory that a seal describes, and a *member* is a file, link or nested
//! bundle in it.

use rayon::prelude::*;

use super::{Sealer, unreadable};
use crate::diagnose::audit::seals::is_sealed_code;
use crate::format::macho::{CodeHash, SignatureHashes};
use crate::format::seal::{ResourceLayout, ResourceRules, SealEntries, SealEntry, SealedContent};
use crate::loader::Machine;
use crate::model::*;
use crate::package::sealable::{self, SealMember, Sealable};
use crate::vfs::{self, Case, EntryKind, Target};

/// How deep bundles may be nested. Xcode, with its apps in frameworks in plug-ins, reaches six.
const MAX_NESTING: usize = 32;

impl Sealer<'_, '_> {
    fn members(
        &self,
        sealable: &Sealable,
        rules: &ResourceRules,
    ) -> Result<Vec<SealMember>, Obstacle> {
        let members = sealable.members(self.draft.target(), rules);
        members.map_err(unreadable(&sealable.dir))
    }

    /// The seal's second list, for old verifiers (`files`): SHA-1 hashes of regular files only.
    pub(super) fn legacy_entries(&self, sealable: &Sealable) -> Result<SealEntries, Obstacle> {
        let mut files = self.members(sealable, &ResourceRules::legacy(sealable.layout))?;
        files.retain(|member| member.kind == EntryKind::File);
        self.resource_entries(&files, SealedContent::sha1_of)
    }

    /// The entries of the new seal. Nested code is signed first, since signing changes its hash.
    pub(super) fn entries(
        &mut self,
        sealable: &Sealable,
        old: SealEntries,
    ) -> Result<SealEntries, Obstacle> {
        if sealable.layout == ResourceLayout::Flat {
            self.seal_flat_contents(sealable)?;
        }
        let (mut entries, mut resources) = (SealEntries::new(), Vec::new());
        for member in self.members(sealable, ResourceRules::standard(sealable.layout))? {
            let Some(hashes) = self.sign_nested(sealable, &member)? else {
                resources.push(member);
                continue;
            };
            // Keep the old entry while the code still meets it, since it may require a certificate.
            let is_current = |hash: &[u8]| hashes.iter().any(|current| current[..] == *hash);
            let content = if let Some(SealEntry { content, .. }) = old.get(&member.name)
                && matches!(content, SealedContent::Code { hash, .. } if is_current(&hash[..]))
                && is_sealed_code(self.machine(), &member, content)
            {
                content.clone()
            } else {
                SealedContent::code(&hashes)
            };
            entries.extend([entry(&member, content)]);
        }
        entries.extend(self.resource_entries(&resources, SealedContent::sha256_of)?);
        Ok(entries)
    }

    fn resource_entries(&self, files: &[SealMember], hash: Hash) -> Result<SealEntries, Obstacle> {
        let target = self.draft.target();
        let hashed = |file| Ok(entry(file, resource(target, file, hash)?));
        files.par_iter().map(hashed).collect()
    }

    /// A flat bundle lists its frameworks and plug-ins as plain files, but they still need signing.
    fn seal_flat_contents(&mut self, sealable: &Sealable) -> Result<(), Obstacle> {
        let rules = ResourceRules::standard(ResourceLayout::ResourcesDir);
        for member in self.members(sealable, rules)? {
            // Only files in subdirectories, such as `Frameworks`.
            if member.name.contains(&b'/') {
                self.sign_nested(sealable, &member)?;
            }
        }
        Ok(())
    }

    /// Signs a member if it needs that, and returns its code hashes. `None` if it is not code.
    fn sign_nested(
        &mut self,
        sealable: &Sealable,
        member: &SealMember,
    ) -> Result<Option<Vec<CodeHash>>, Obstacle> {
        let path = &member.path;
        let slices = match member.kind {
            EntryKind::Dir => Some(self.seal_nested(path)?),
            EntryKind::File if member.rule.is_nested_code => self.sign_if_needed(sealable, path)?,
            _ => None,
        };
        Ok(slices.map(|slices| slices.into_iter().flat_map(|slice| slice.hashes).collect()))
    }

    /// Seals a nested bundle, and returns the signatures of all its slices. Every version of a
    /// framework counts, since each must meet the parent seal's single requirement for it.
    pub(super) fn seal_nested(&mut self, bundle: &Name) -> Result<Vec<SignatureHashes>, Obstacle> {
        let not_a_bundle = || Obstacle::Seal(SealObstacle::NotABundle(bundle.clone()));
        let mut slices = Vec::new();
        let target = self.draft.target();
        let sealed_dirs = sealable::sealed_dirs_of(target, bundle);
        let has_versions = target.dir(&bundle.join("Versions")).is_some();
        if sealed_dirs == [bundle.clone()] && Sealable::in_sealed_dir(target, bundle).is_none() {
            if !has_versions {
                return Err(not_a_bundle());
            }
            let error = ("Versions/Current".into(), LayoutProblem::NoCurrentVersion);
            return Err(SealObstacle::Malformed(bundle.clone(), vec![error]).into());
        }
        for sealed_dir in sealed_dirs {
            if self.nesting >= MAX_NESTING {
                return Err(Obstacle::SearchTooLong);
            }
            self.nesting += 1;
            self.seal(&sealed_dir)?;
            self.nesting -= 1;
            let sealed = Sealable::in_sealed_dir(self.draft.target(), &sealed_dir)
                .ok_or_else(not_a_bundle)?;
            let signatures = sealed.signatures(self.machine());
            let signatures = signatures.map_err(unreadable(&sealed_dir))?;
            slices.extend(signatures.ok_or_else(not_a_bundle)?);
        }
        Ok(slices)
    }

    /// Signs a file that has no usable signature, and returns its slices' signatures. `None` if it
    /// is not Mach-O: Apple's verifier accepts a plain hash for that, even where code belongs.
    fn sign_if_needed(
        &mut self,
        sealable: &Sealable,
        path: &Name,
    ) -> Result<Option<Vec<SignatureHashes>>, Obstacle> {
        let machine = self.machine();
        let Some(file) = machine.target.file(path, Case::Exact) else {
            return Ok(None);
        };
        let is_macho = sealable::signable_macho(machine, &file).is_some();
        let flaw = sealable::strict_error_in_nested(machine, sealable, &file);
        let fails_strict_validation = matches!(flaw, Ok(Some(_)));
        if fails_strict_validation || (is_macho && is_unsigned_or_damaged(machine, &file)) {
            let sealing = Sealing {
                identifier: path.leaf(),
                info: None,
                resources: None,
            };
            self.sign(path, sealing)?;
        }
        let machine = self.machine();
        match machine.target.file(path, Case::Exact) {
            Some(file) if sealable::signable_macho(machine, &file).is_some() => {
                sealable::signatures_of(machine, &file).map_err(unreadable(path))
            }
            _ => Ok(None),
        }
    }
}

fn is_unsigned_or_damaged(machine: &Machine, file: &FileRef) -> bool {
    let signatures = sealable::signatures_of(machine, file);
    matches!(signatures, Ok(None) | Err(Unreadable::Damaged(_)))
}

fn entry(member: &SealMember, content: SealedContent) -> (Name, SealEntry) {
    let entry = SealEntry {
        content,
        is_optional: member.rule.is_optional,
    };
    (member.name.clone(), entry)
}

type Hash = fn(&dyn vfs::Source) -> std::io::Result<SealedContent>;

/// What a seal records for a resource: a link's target, or a file's hash.
fn resource(target: &Target, member: &SealMember, hash: Hash) -> Result<SealedContent, Obstacle> {
    let path = &member.path;
    let not_text = || Err(SealObstacle::NameNotText(path.clone()).into());
    let content = match (target.entry(path), target.file(path, Case::Exact)) {
        _ if !is_text(&member.name) => return not_text(),
        (Ok(vfs::Entry::Link(text)), _) if !is_text(&text) => return not_text(),
        (Ok(vfs::Entry::Link(text)), _) => Ok(SealedContent::Link(text)),
        (_, Some(file)) => target.open(&file).and_then(|source| hash(&*source)),
        (_, None) => Err(std::io::ErrorKind::NotFound.into()),
    };
    content.map_err(unreadable(path))
}

/// Whether a name can be written in the seal, which is an XML property list.
fn is_text(name: &Name) -> bool {
    std::str::from_utf8(name)
        .is_ok_and(|text| !text.contains(|c: char| c.is_control() && c != '\r'))
}
