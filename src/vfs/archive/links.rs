//! Resolves symlinks inside an archive, while it is being indexed.

use super::index::{Index, MAX_PATH_BYTES, PATH_OVERHEAD, parent_of};
use crate::model::Name;

/// More than any kernel follows.
const MAX_LINKS: usize = 64;

/// Resolves all symlinks in `path`. `None` if it leaves the archive.
///
/// `walked` accumulates the path bytes processed. Resolution stops once that passes
/// [`MAX_PATH_BYTES`], so the caller must then call [`check_limit`].
pub fn resolve(index: &Index, path: &Name, walked: &mut usize) -> Option<Name> {
    let mut pending: Vec<&[u8]> = path.components().rev().collect();
    let (mut resolved, mut followed) = (Vec::new(), 0);
    while let Some(part) = pending.pop()
        && *walked <= MAX_PATH_BYTES
    {
        *walked += resolved.len() + part.len() + PATH_OVERHEAD;
        let dir_len = resolved.len();
        match part {
            b"." => continue,
            b".." if resolved.is_empty() && !index.is_root => return None,
            b".." => resolved.truncate(parent_of(&resolved).len()),
            _ => resolved.extend([b"/", part].concat()),
        }
        match index.link(&resolved) {
            Some(target) if target.is_absolute() && !index.is_root => return None,
            // A symlink loop. It does not leave the archive, so the path so far is returned.
            Some(_) if followed == MAX_LINKS => break,
            Some(target) => {
                followed += 1;
                *walked += target.len();
                resolved.truncate(if target.is_absolute() { 0 } else { dir_len });
                pending.extend(target.components().rev());
            }
            None => {}
        }
    }
    Some(Name::new(resolved))
}

pub fn check_limit(walked: usize) -> std::io::Result<()> {
    if walked > MAX_PATH_BYTES {
        let why = "its links resolve through over 256 MiB of paths";
        return Err(std::io::Error::other(why));
    }
    Ok(())
}
