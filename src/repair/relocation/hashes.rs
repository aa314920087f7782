//! The hashes that go into the names of a wheel's copies, and into its list of them.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::Relocation;
use super::resolve::Needs;
use crate::loader::Machine;
use crate::model::{Name, Obstacle, Unreadable};

/// The SHA-256 of each library that a wheel copies, by its real path.
#[derive(Default)]
pub struct Hashes(BTreeMap<Name, [u8; 32]>);

impl Hashes {
    pub(super) fn of(machine: &Machine, job: Relocation, needs: &Needs) -> Result<Self, Obstacle> {
        let hash = |path: &Name| -> Result<[u8; 32], Unreadable> {
            let (source, mut hasher) = (
                machine.target.open(&machine.subject(path)?.file)?,
                Sha256::new(),
            );
            source.stream(0..source.len(), &mut |bytes| {
                hasher.update(bytes);
                Ok(())
            })?;
            Ok(hasher.finalize().into())
        };
        let copied = needs
            .members
            .par_iter()
            .filter(|(path, _)| job.package.is_wheel() && !job.scope.holds(path));
        let hashes = copied.map(|(path, _)| {
            Ok((
                path.clone(),
                hash(path).map_err(|why| Obstacle::Unreadable(path.clone(), why))?,
            ))
        });
        hashes.collect::<Result<_, _>>().map(Self)
    }

    pub fn of_content(&self, library: &Name) -> Option<[u8; 32]> {
        self.0.get(library).copied()
    }

    /// What goes into a copy's name. It covers the copies below it as well: a process takes the first library of a name
    /// that it meets, and with it that one's dependencies.
    pub(super) fn for_name(&self, needs: &Needs, library: &Name) -> Option<String> {
        let mut reached = needs.below(library, |member| {
            member.pins.values().map(|pin| &pin.library)
        });
        reached.remove(library);
        let below: BTreeSet<[u8; 32]> = reached
            .into_iter()
            .filter_map(|path| self.of_content(path))
            .collect();
        let with = |sum: [u8; 32], other| {
            Sha256::new()
                .chain_update(sum)
                .chain_update(other)
                .finalize()
                .into()
        };
        let hash = below.into_iter().fold(self.of_content(library)?, with);
        Some(hash[..4].iter().map(|byte| format!("{byte:02x}")).collect())
    }
}
