//! Hashes the libraries that are copied into a wheel, for their new file names and for its SBOM.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::Relocation;
use super::needs::{Needs, TreeMember};
use crate::loader::Machine;
use crate::model::{Name, Obstacle, Unreadable};

/// The SHA-256 of each library that is copied into a wheel, by its real path.
#[derive(Default)]
pub struct Hashes(BTreeMap<Name, [u8; 32]>);

impl Hashes {
    pub(super) fn of(machine: &Machine, job: Relocation, needs: &Needs) -> Result<Self, Obstacle> {
        if !job.package.is_wheel() {
            return Ok(Self::default());
        }
        let members = needs.members.par_iter();
        let copied = members.filter(|(path, _)| !job.scope.is_in_tree(path));
        let hashes = copied.map(|(path, _)| match sha256(machine, path) {
            Ok(hash) => Ok((path.clone(), hash)),
            Err(why) => Err(Obstacle::Unreadable(path.clone(), why)),
        });
        hashes.collect::<Result<_, _>>().map(Self)
    }

    pub fn content_hash(&self, library: &Name) -> Option<[u8; 32]> {
        self.0.get(library).copied()
    }

    /// The eight hex digits for a copy's file name. They cover the library and its copied
    /// dependencies: two wheels may ship the same library with different dependencies, and a
    /// process loads only one library of each name, so the names must differ.
    pub(super) fn name_hash(&self, needs: &Needs, library: &Name) -> Option<String> {
        // Every dependency on a library that is copied in has a redirect.
        let mut dependencies = needs.transitive_dependencies(library, TreeMember::redirect_targets);
        dependencies.remove(library);
        let hashes = dependencies
            .iter()
            .filter_map(|path| self.content_hash(path));
        let mut hash = self.content_hash(library)?;
        for other in BTreeSet::from_iter(hashes) {
            hash = Sha256::digest([hash, other].concat()).into();
        }
        Some(hash[..4].iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

fn sha256(machine: &Machine, path: &Name) -> Result<[u8; 32], Unreadable> {
    let source = machine.target.open(&machine.subject(path)?.file)?;
    let mut hasher = Sha256::new();
    source.stream(0..source.len(), &mut |bytes| {
        hasher.update(bytes);
        Ok(())
    })?;
    Ok(hasher.finalize().into())
}
