//! Preserves hard links across a transaction.
//!
//! Replacing a file by renaming breaks its hard links. If a plan makes the same change through
//! several links of one file, the new file is written once and linked again. Any link that cannot
//! be preserved causes a warning. A *step* is the change to one path.

use std::fs;
use std::os::unix::fs::MetadataExt;

use foldhash::HashMap;

use super::new_file::Base;
use super::transaction::{WantedState, WriteStep};
use super::{Attributes, ErrorAtPath, WriteError, WriteWarning};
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
pub fn find_shared_files(steps: &[WriteStep]) -> Vec<Option<usize>> {
    // Keyed by the original file and the hash of the new content.
    let mut first_writes: HashMap<(FileId, u128), Vec<FirstWrite>> = HashMap::default();
    let mut shared_with = vec![None; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        let WantedState::File(file) = &step.wanted else {
            continue;
        };
        let Base::OnDisk { path: origin, id } = &file.base else {
            continue;
        };
        let same_content = first_writes.entry((*id, file.fingerprint)).or_default();
        match same_content
            .iter()
            .find(|first| first.origin != origin && *first.attributes == file.attributes)
        {
            Some(first) => shared_with[index] = Some(first.index),
            None => same_content.push(FirstWrite {
                index,
                origin,
                attributes: &file.attributes,
            }),
        }
    }
    shared_with
}

/// Returns a warning for each hard link that the steps break. `shared_with` is the result of
/// [`find_shared_files`]. Call this before staging, which adds temporary hard links.
pub fn warn_of_broken_links(
    steps: &[WriteStep],
    shared_with: &[Option<usize>],
) -> Result<Vec<WriteWarning>, WriteError> {
    // For each old file: the steps that replace one of its links, and how many remove one.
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
            WantedState::RemovedByPlan => *removed_links.entry(*id).or_default() += 1,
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
        // The step that writes the file that `path` ends up with.
        let writer = shared_with[first].unwrap_or(first);
        for &index in &group {
            if shared_with[index].unwrap_or(index) != writer {
                warnings.push(WriteWarning::HardLinksDiffer {
                    path: steps[index].path.clone(),
                    other: path.clone(),
                });
            }
        }
    }
    Ok(warnings)
}
