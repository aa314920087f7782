//! Translates a path from the command line, which is *local* (on the machine that runs dyldoc),
//! into a path on the *target* (the machine being simulated).
//!
//! With `--root`, a path inside the root loses the root's prefix. A path outside the root is
//! mounted on the target under its own name, so that a fresh build can be checked against another
//! machine's libraries.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Case, Disk, Target};
use crate::model::Name;

impl Target {
    /// Returns the target's path for `local`, which need not exist, and mounts it if necessary. If
    /// the root is a container image, `local` is a path inside the image.
    pub fn import_local_path(&mut self, local: &Path) -> io::Result<Name> {
        if self.is_container_image() {
            return Ok(Name::from_os(self.working_dir().as_path().join(local)));
        }
        let path = Name::from_os(std::path::absolute(local)?);
        if self.is_this_machine() {
            return Ok(path);
        }
        if let Some(inner) = self.path_in_root(&path) {
            return Ok(inner);
        }
        // Resolve symlinks in the longest part of the path that exists.
        let resolved = path
            .self_and_ancestors()
            .find_map(|prefix| Some(Name::concat(&[&canonical(&prefix)?, path.after(&prefix)?])));
        let outside = resolved.unwrap_or(path).normalized();
        self.mount_outside_path(&outside)?;
        Ok(outside)
    }

    /// The target's path for a local path that leads into the root. Symlinks are followed locally
    /// only until the root is reached. The rest have their meaning on the target.
    fn path_in_root(&self, path: &Name) -> Option<Name> {
        let prefixes: Vec<Name> = path.self_and_ancestors().collect();
        prefixes.iter().rev().find_map(|prefix| {
            let real = canonical(prefix).filter(|real| real.is_under(&self.root))?;
            let whole = Name::concat(&[&real, path.after(prefix)?]);
            match whole.after(&self.root)? {
                b"" => Some("/".into()),
                inner if climbs_above_top(inner) => None,
                inner => Some(Name::new(inner)),
            }
        })
    }

    /// Mounts the outermost directory around `outside` that the target does not have.
    fn mount_outside_path(&mut self, outside: &Name) -> io::Result<()> {
        if self.local_path(outside).as_deref() == Some(outside.as_path()) {
            return Ok(());
        }
        // Never mount a top-level directory such as /opt, which would bring in the local Homebrew.
        let mut candidates: Vec<Name> = outside.self_and_ancestors().collect();
        candidates.retain(|dir| dir == outside || dir.components().count() > 1);
        let mut outermost_first = candidates.into_iter().rev();
        let Some(top) = outermost_first.find(|dir| self.lookup(dir, Case::Exact).is_err()) else {
            return Err(io::Error::other(
                "it is outside --root, which has a different file at the same path",
            ));
        };
        self.mount(top.clone(), Arc::new(Disk { top }));
        Ok(())
    }
}

fn canonical(path: &Name) -> Option<Name> {
    path.as_path().canonicalize().map(Name::from_os).ok()
}

/// Whether `..` components take `path` above the directory that it starts in.
fn climbs_above_top(path: &[u8]) -> bool {
    // Start in a directory named NUL. No real component has that name, so a path that leaves it
    // cannot come back.
    !Name::concat(&[b"/\0/", path]).normalized().is_under("/\0")
}
