//! A shorter way to write the paths in a directory.

use super::Name;

/// A symlink to a directory.
#[derive(Clone)]
pub struct Shortcut {
    /// The directory's real path on the target.
    pub real: Name,
    /// The symlink as it was typed or, with `--root`, its path on the target.
    pub link: Name,
}

impl Shortcut {
    /// Returns `path` through the first of `shortcuts` that leads to it.
    pub fn apply(shortcuts: &[Self], path: &Name) -> Option<Name> {
        let shortcut = shortcuts.iter().find(|it| path.is_under(&it.real))?;
        Some(path.moved(&shortcut.real, &shortcut.link))
    }
}
