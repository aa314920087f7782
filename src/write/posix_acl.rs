//! Linux's access lists, as their extended attributes hold them.
//!
//! With a list, the group bits of the mode are a mask over all its entries. The group's own rights are in the list.

pub const ACCESS: &str = "system.posix_acl_access";
/// The list that new files in a directory inherit.
pub const DEFAULT: &str = "system.posix_acl_default";

const HEADER_SIZE: usize = 4;
/// A tag and rights of two bytes each, then a user or group of four.
const ENTRY_SIZE: usize = 8;
const OWNING_GROUP_TAG: [u8; 2] = [4, 0];

/// The rights of the file's own group, from 0 to 7.
pub fn group_rights(list: &[u8]) -> u32 {
    group_rights_offset(list).map_or(0, |offset| u32::from(list[offset] & 7))
}

pub fn limit_group_rights(list: &mut [u8], most: u32) {
    if let Some(offset) = group_rights_offset(list) {
        list[offset] &= most as u8;
    }
}

fn group_rights_offset(list: &[u8]) -> Option<usize> {
    let index = list
        .get(HEADER_SIZE..)?
        .chunks_exact(ENTRY_SIZE)
        .position(|entry| entry.starts_with(&OWNING_GROUP_TAG))?;
    Some(HEADER_SIZE + index * ENTRY_SIZE + OWNING_GROUP_TAG.len())
}
