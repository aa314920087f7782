//! Writes a file that dyldoc itself generates, such as a baseline. Such a write is not journaled.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Replaces the file atomically. If `path` is a symlink, the file that it points to is replaced.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    // A new file gets 0o666 less the umask, as with `File::create`.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let permissions = path
        .metadata()
        .map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut file = tempfile::Builder::new()
        .permissions(permissions)
        .tempfile_in(directory)?;
    file.write_all(content)?;
    file.persist(&path)?;
    Ok(())
}
