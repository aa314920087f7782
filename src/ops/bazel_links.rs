//! Finds a workspace's symlinks into Bazel's output base, such as `bazel-bin`, so that reports can
//! show paths as the user types them. The real paths are some 150 characters longer.

use std::path::PathBuf;

use super::Options;
use super::session::Session;
use crate::model::{Name, Shortcut};
use crate::package::bazel;
use crate::vfs::{Entry, is_image};

/// The symlinks of the workspace that the first Bazel path among `paths` is in, or else of the
/// working directory. The ones that lead deepest come first.
pub fn bazel_links(paths: &[PathBuf], options: &Options) -> Vec<Shortcut> {
    let mut prefixes = paths.iter().flat_map(|path| path.ancestors());
    let is_bazel_link =
        |path: &PathBuf| Name::from_os(path).leaf().starts_with(b"bazel-") && path.is_symlink();
    let typed = prefixes
        .find(|path| is_bazel_link(&path.into()))
        .map(PathBuf::from);
    let link = typed.or(Some("bazel-out".into()).filter(is_bazel_link));
    if options.root.as_deref().is_some_and(is_image) {
        return Vec::new();
    }
    link.and_then(|link| links_beside(link, options))
        .unwrap_or_default()
}

fn links_beside(link: PathBuf, options: &Options) -> Option<Vec<Shortcut>> {
    let mut session = Session::new(options).ok()?;
    let workspace = session.target_path(&link).ok()?.parent();
    let target = &session.machine.target;
    let real_workspace = target.dir(&workspace)?;
    let mut shortcuts = Vec::new();
    for path in target.paths_starting_with(&real_workspace, b"bazel-") {
        if let Ok(Entry::Link(_)) = target.entry(&path)
            && let Some(real) = target.dir(&path)
        {
            let link = if target.is_this_machine() {
                Name::from_os(link.with_file_name(path.leaf().as_path()))
            } else {
                workspace.join(path.leaf())
            };
            // `bazel-WORKSPACE` leads to the execution root, which links to each repository.
            if bazel::execroot(&real).as_ref() == Some(&real) {
                let (real, link) = (
                    real.parent().parent().join("external"),
                    link.join("external"),
                );
                shortcuts.push(Shortcut { real, link });
            } else if bazel::is_output(&real) {
                shortcuts.push(Shortcut { real, link });
            }
        }
    }
    shortcuts.sort_by_key(|shortcut| std::cmp::Reverse(shortcut.real.len()));
    Some(shortcuts)
}
