//! Preserves hard links across a transaction.
//!
//! Replacing a file by renaming breaks its hard links. If a plan makes the same change through
//! several links of one file, the new file is written once and linked again. Any link that cannot
//! be preserved causes a warning.

use std::fs;
use std::os::unix::fs::MetadataExt;

use foldhash::HashMap;

use super::new_file::Base;
use super::transaction::{WantedState, WriteStep};
use super::{At, Attributes, WriteError, WriteWarning};
use crate::model::{FileId, Name};
use crate::vfs::Entry;

/// The first step that writes a given content from a given original file.
struct FirstWrite<'a> {
    index: usize,
    origin: &'a Name,
    attributes: &'a Attributes,
}

/// For each step, the index of an earlier one whose new file it shares. Two steps share a file if
/// they start from different hard links of one file, and end with the same content and attributes.
pub fn link_sources(steps: &[WriteStep]) -> Vec<Option<usize>> {
    let mut firsts: HashMap<(FileId, u128), Vec<FirstWrite>> = HashMap::default();
    let mut link_sources = vec![None; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        let WantedState::File(file) = &step.wanted else {
            continue;
        };
        let Base::Disk { path: origin, id } = &file.base else {
            continue;
        };
        let same_content = firsts.entry((*id, file.fingerprint)).or_default();
        match same_content
            .iter()
            .find(|first| first.origin != origin && *first.attributes == file.attributes)
        {
            Some(first) => link_sources[index] = Some(first.index),
            None => same_content.push(FirstWrite {
                index,
                origin,
                attributes: &file.attributes,
            }),
        }
    }
    link_sources
}

/// Returns a warning for each hard link that the steps break. Call this before staging, which adds
/// temporary hard links.
pub fn broken_links(
    steps: &[WriteStep],
    link_sources: &[Option<usize>],
) -> Result<Vec<WriteWarning>, WriteError> {
    let mut replacing: HashMap<FileId, Vec<usize>> = HashMap::default();
    let mut removed_links: HashMap<FileId, u64> = HashMap::default();
    for (index, step) in steps.iter().enumerate() {
        let Some(Entry::File { id, .. }) = &step.found else {
            continue;
        };
        match step.wanted {
            WantedState::File(_) | WantedState::Link(_) => {
                replacing.entry(*id).or_default().push(index)
            }
            WantedState::PlannedRemoval => *removed_links.entry(*id).or_default() += 1,
            _ => {}
        }
    }
    let mut groups: Vec<(FileId, Vec<usize>)> = replacing.into_iter().collect();
    groups.sort_by_key(|(_, group)| group[0]);
    let mut warnings = Vec::new();
    for (id, group) in groups {
        let (first, path) = (group[0], &steps[group[0]].path);
        let planned_links = group.len() as u64 + removed_links.get(&id).unwrap_or(&0);
        if fs::symlink_metadata(path.as_path()).at(path)?.nlink() > planned_links {
            warnings.push(WriteWarning::OtherHardLinksUnchanged { path: path.clone() });
        }
        let shared = link_sources[first].unwrap_or(first);
        for &index in &group {
            if link_sources[index].unwrap_or(index) != shared {
                warnings.push(WriteWarning::HardLinksDiffer {
                    path: steps[index].path.clone(),
                    other: path.clone(),
                });
            }
        }
    }
    Ok(warnings)
}
