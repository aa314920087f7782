//! POSIX access control lists (ACLs), in the form that Linux stores in extended attributes.
//!
//! When a file has an ACL, the group bits of its mode are a mask over the ACL's entries, and the
//! owning group's own permissions are in the `ACL_GROUP_OBJ` entry.

pub const ACCESS: &str = "system.posix_acl_access";
/// The ACL that new files in a directory inherit.
pub const DEFAULT: &str = "system.posix_acl_default";

/// The header is a 32-bit version number.
const HEADER_SIZE: usize = 4;
/// A 16-bit tag, 16 bits of permissions, and a 32-bit user or group ID.
const ENTRY_SIZE: usize = 8;
/// The tag of the owning group's entry: 4, little-endian.
const ACL_GROUP_OBJ: [u8; 2] = [4, 0];

/// The permission bits of the owning group, from 0 to 7.
pub fn group_permissions(acl: &[u8]) -> u32 {
    group_permissions_offset(acl).map_or(0, |offset| u32::from(acl[offset] & 7))
}

/// Removes the owning group's permission bits that are not in `mask`.
pub fn limit_group_permissions(acl: &mut [u8], mask: u32) {
    if let Some(offset) = group_permissions_offset(acl) {
        acl[offset] &= mask as u8;
    }
}

fn group_permissions_offset(acl: &[u8]) -> Option<usize> {
    let index = acl
        .get(HEADER_SIZE..)?
        .chunks_exact(ENTRY_SIZE)
        .position(|entry| entry.starts_with(&ACL_GROUP_OBJ))?;
    Some(HEADER_SIZE + index * ENTRY_SIZE + ACL_GROUP_OBJ.len())
}
