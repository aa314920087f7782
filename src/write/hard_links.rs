//! Which steps write names of one file, and which names part from their file.

use std::fs;
use std::os::unix::fs::MetadataExt;

use foldhash::HashMap;

use super::staging::Base;
use super::writer::{Step, Wanted};
use super::{At, Attributes, WriteError};
use crate::model::{FileId, Name};
use crate::target::Entry;

/// The first step to make some content of some file.
struct Leader<'a> {
    index: usize,
    origin: &'a Name,
    attributes: &'a Attributes,
}

/// For each step, the index of an earlier one whose new file it shares. They do if they make the same thing of
/// different names of one file.
pub fn leaders(steps: &[Step]) -> Vec<Option<usize>> {
    let mut firsts: HashMap<(FileId, u128), Vec<Leader>> = HashMap::default();
    let mut leaders = vec![None; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        let Wanted::File(file) = &step.wanted else {
            continue;
        };
        let Base::Disk { path: origin, id } = &file.base else {
            continue;
        };
        let alike = firsts.entry((*id, file.fingerprint)).or_default();
        match alike
            .iter()
            .find(|leader| leader.origin != origin && *leader.attributes == file.attributes)
        {
            Some(leader) => leaders[index] = Some(leader.index),
            None => alike.push(Leader {
                index,
                origin,
                attributes: &file.attributes,
            }),
        }
    }
    leaders
}

/// A sentence for each replaced file whose names do not all stay together. Ask before any is given a temporary name.
pub fn partings(steps: &[Step], leaders: &[Option<usize>]) -> Result<Vec<String>, WriteError> {
    let mut replacing: HashMap<FileId, Vec<usize>> = HashMap::default();
    for (index, step) in steps.iter().enumerate() {
        if let (Some(Entry::File { id, .. }), Wanted::File(_) | Wanted::Link(_)) =
            (&step.found, &step.wanted)
        {
            replacing.entry(*id).or_default().push(index);
        }
    }
    let mut groups: Vec<Vec<usize>> = replacing.into_values().collect();
    groups.sort();
    let mut notes = Vec::new();
    for group in groups {
        let (first, path) = (group[0], &steps[group[0]].path);
        if fs::symlink_metadata(path.as_path()).at(path)?.nlink() > group.len() as u64 {
            notes.push(format!(
                "{path} had other hard links, which keep the old content."
            ));
        }
        let shared = leaders[first].unwrap_or(first);
        for &index in group
            .iter()
            .filter(|&&index| leaders[index].unwrap_or(index) != shared)
        {
            let other = &steps[index].path;
            notes.push(format!(
                "{other} is no longer a hard link of {path}, because the two now differ."
            ));
        }
    }
    Ok(notes)
}
