//! Decides which archives are worth opening, and how each is mounted as a directory.

use super::{Package, app, npm, python, wheel};
use crate::model::Name;
use crate::vfs::{Target, Unpacking, identify_archive};

/// How to mount any archive other than a wheel. Of the large members of a compressed tar, only
/// those that a check will read in full are kept.
pub const PLAIN: Unpacking = Unpacking {
    keeps_links: true,
    dropped_dirs: |_| 0,
    is_read_whole: |path, head| {
        // Binaries, nested archives, and dyld's shared cache, which starts with `dyld_v1`.
        crate::format::sniff(head).is_some()
            || identify_archive(b"", head).is_some()
            || head.starts_with(b"dyld_v1")
            // Verifying a resource seal reads every file in the bundle.
            || path.ancestors().any(|dir| is_bundle_dir(&dir))
            || path.ends_with(b"/ld.so.cache")
    },
};

fn is_bundle_dir(dir: &Name) -> bool {
    matches!(&*dir.leaf(), b"Contents" | b"Versions")
        || dir.ends_in(&[".app", ".framework", ".xcframework", ".bundle"])
}

/// How to mount the archive at `path`, so that it has the layout that installing it would give.
pub fn unpacking_of(path: &Name) -> Unpacking {
    if wheel::is_wheel(path) {
        wheel::UNPACKING
    } else {
        PLAIN
    }
}

/// Whether an archive is just data inside a package or environment, so nothing is loaded from it.
/// `top` is the directory being checked, and `metadata` are the `.dist-info` directories under it.
pub fn is_data_archive(target: &Target, top: &Name, metadata: &[Name], archive: &Name) -> bool {
    let is_in_unpacked_wheel =
        |dir: &Name| archive.is_under(dir.parent()) && wheel::has_record(target, dir);
    Package::around(archive).is_some()
        || app::enclosing_framework(archive).is_some()
        || python::site_packages(archive).is_some()
        || npm::modules_dir(archive).is_some()
        // The environment has to be inside `top`, because a project can be located in an
        // environment's directory without being installed in it.
        || python::prefix(target, archive).is_some_and(|(prefix, _)| prefix.is_under(top))
        || (!wheel::is_wheel(archive) && metadata.iter().any(is_in_unpacked_wheel))
}
