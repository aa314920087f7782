//! Resolves symlinks inside an archive, while it is being indexed. Paths are from the archive's
//! top, as in `/lib/libz.so`. An absolute symlink leaves the archive, unless that is a whole root.

use std::io;

use super::index::{Index, MAX_PATH_BYTES, PATH_OVERHEAD, parent_of};
use crate::model::Name;

/// More than any kernel follows.
const MAX_LINKS: usize = 64;

/// Counts its work, in bytes of paths, so that a crafted archive cannot take forever.
#[derive(Default)]
pub struct LinkResolver {
    work: usize,
}

impl LinkResolver {
    /// Resolves all symlinks in `path`. `None` if it leaves the archive.
    pub fn resolve(&mut self, index: &Index, path: &Name) -> io::Result<Option<Name>> {
        let mut pending: Vec<&[u8]> = path.components().rev().collect();
        let (mut resolved, mut followed) = (Vec::new(), 0);
        while let Some(part) = pending.pop() {
            self.count_work(resolved.len() + part.len() + PATH_OVERHEAD)?;
            let dir_len = resolved.len();
            match part {
                b"." => continue,
                b".." if resolved.is_empty() && !index.is_root => return Ok(None),
                b".." => resolved.truncate(parent_of(&resolved).len()),
                _ => resolved.extend([b"/", part].concat()),
            }
            match index.link_target(&resolved) {
                Some(target) if target.is_absolute() && !index.is_root => return Ok(None),
                // A symlink loop. It does not leave the archive, so the path so far is returned.
                Some(_) if followed == MAX_LINKS => break,
                Some(target) => {
                    followed += 1;
                    self.count_work(target.len())?;
                    resolved.truncate(if target.is_absolute() { 0 } else { dir_len });
                    pending.extend(target.components().rev());
                }
                None => {}
            }
        }
        Ok(Some(Name::new(resolved)))
    }

    fn count_work(&mut self, bytes: usize) -> io::Result<()> {
        self.work += bytes;
        if self.work > MAX_PATH_BYTES {
            let why = "the paths visited while following its links total over 256 MiB";
            return Err(io::Error::other(why));
        }
        Ok(())
    }
}
