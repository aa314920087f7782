//! Telling libraries apart by what they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::resolve::Needs;
use crate::format::elf;
use crate::loader::{Machine, Subject};
use crate::model::{Image, Name, Obstacle, Unreadable};
use crate::package::Package;
use crate::target::Source;

/// The SHA-256 of each library that a wheel copies, by its real path.
pub struct Hashes(BTreeMap<Name, [u8; 32]>);

impl Hashes {
    pub fn of(machine: &Machine, package: &Package, needs: &Needs) -> Result<Self, Obstacle> {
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
            .filter(|(path, _)| package.is_wheel() && !path.is_under(package.top()));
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
    pub fn for_name(&self, needs: &Needs, library: &Name) -> Option<String> {
        let (mut reached, mut pending) = (BTreeSet::from([library]), vec![library]);
        while let Some(client) = pending.pop() {
            let below = needs
                .members
                .get(client)
                .into_iter()
                .flat_map(|member| member.renames.values());
            pending.extend(below.filter(|path| reached.insert(path)));
        }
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

/// Whether two files differ at most in their names, rpaths and signatures.
pub fn is_same_code(machine: &Machine, one: &Subject, other: &Subject) -> bool {
    machine.target.same_content(&one.file, &other.file)
        || code_hash(machine, one).is_some_and(|ours| Some(ours) == code_hash(machine, other))
}

fn code_hash(machine: &Machine, file: &Subject) -> Option<u128> {
    let (source, mut hasher) = (
        machine.target.open(&file.file).ok()?,
        xxhash_rust::xxh3::Xxh3::new(),
    );
    let ranges: Vec<Range<u64>> = file
        .binary
        .images
        .iter()
        .flat_map(|image| code_of(&*source, image))
        .collect();
    // Sections that overlap could add up to far more than the file.
    let total = ranges.iter().fold(0, |sum: u64, range| {
        sum.saturating_add(range.end.saturating_sub(range.start))
    });
    if total == 0 || total > source.len() {
        return None;
    }
    for range in ranges {
        let visit = &mut |bytes: &[u8]| {
            hasher.update(bytes);
            Ok(())
        };
        source.stream(range, visit).ok()?;
    }
    Some(hasher.digest128())
}

fn code_of(source: &dyn Source, image: &Image) -> Vec<Range<u64>> {
    let Some(macho) = image.macho() else {
        return elf::code_and_data(source);
    };
    let start = 32 + u64::from(macho.commands_size) + macho.header_room;
    let end = if macho.tables.signature.is_empty() {
        image.size
    } else {
        macho.tables.signature.start
    };
    std::iter::once(image.offset + start..image.offset + end).collect()
}
