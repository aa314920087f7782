//! The layout of Apple bundles. Here an *app* is any bundle that runs as a program: an `.app`, an
//! app extension or an XPC service. A framework is a bundle but not an app.

use bstr::ByteSlice;

use super::DeclaredPlatforms;
use super::hosts::can_host;
use crate::format::property_list::{self, PropertyList};
use crate::loader::{Machine, Subject};
use crate::model::{Arch, ClaimSource, Name, System, Unreadable};
use crate::vfs::{Case, Target};

const APP_ENDINGS: [&str; 3] = [".app", ".appex", ".xpc"];
/// A binary no larger than this is taken to be a symlink that was unpacked as text.
const MAX_LINK_TEXT: u64 = 256;

pub fn is_app(dir: &Name) -> bool {
    dir.ends_in(&APP_ENDINGS)
}

/// The apps that contain `path`, innermost first.
pub fn enclosing(path: &Name) -> impl Iterator<Item = Name> + use<> {
    path.ancestors_ending_in(&APP_ENDINGS)
}

/// The outermost framework that contains `path`.
pub fn enclosing_framework(path: &Name) -> Option<Name> {
    path.ancestors()
        .filter(|dir| dir.ends_with(b".framework"))
        .last()
}

/// Returns `A` for a binary in `Versions/A`. `None` for `Versions/Current`.
pub fn framework_version(binary: &Name) -> Option<Name> {
    let dir = binary.parent();
    (dir.parent().leaf() == "Versions" && dir.leaf() != "Current").then(|| dir.leaf())
}

/// The `Versions/X` directory of the outermost framework, if `path` is in one.
pub fn version_dir(path: &Name) -> Option<Name> {
    let versions = enclosing_framework(path)?.join("Versions");
    path.self_and_ancestors()
        .find(|dir| dir.parent() == versions)
}

/// Reads a bundle's `Info.plist`. One that cannot be parsed is recorded as unread.
fn info_plist(target: &Target, bundle: &Name) -> Option<PropertyList> {
    let paths = [
        "Contents/Info.plist",
        "Resources/Info.plist",
        "Versions/Current/Resources/Info.plist",
        "Info.plist",
    ];
    let file = paths
        .iter()
        .find_map(|path| target.file(&bundle.join(path), Case::Ignore))?;
    let list = PropertyList::parse(&target.read_small(&file.path, property_list::MAX_SIZE)?);
    if list.is_none() {
        let why = "it is not a valid property list, or is too large";
        target.record_unread(&file.path, Unreadable::Damaged(why.into()));
    }
    list
}

/// The main binary of an `.app`, a `.framework` or any other bundle.
pub fn main_binary(target: &Target, bundle: &Name) -> Option<Name> {
    let info = info_plist(target, bundle).unwrap_or_default();
    let name = match info.string("CFBundleExecutable") {
        Some(name) => Name::from(name),
        None => Name::new(bundle.leaf().rsplit_once_str(".")?.0),
    };
    let mut dirs = vec![
        bundle.join("Contents/MacOS"),
        bundle.clone(),
        bundle.join("Versions/Current"),
    ];
    // A framework from a wheel has lost its symlinks, including `Current`, so try every version.
    dirs.extend(target.paths_in(&bundle.join("Versions")).into_iter().rev());
    let mut last_resort = None;
    for path in dirs.iter().map(|dir| dir.join(&name)) {
        match target.file(&path, Case::Ignore) {
            Some(file) if file.id.len > MAX_LINK_TEXT => return Some(path),
            Some(_) => last_resort = last_resort.or(Some(path)),
            None => {}
        }
    }
    last_resort
}

/// The executable of the innermost app that contains a library or plug-in.
pub fn host(machine: &Machine, subject: &Subject) -> Option<Name> {
    let mut programs =
        enclosing(&subject.file.path).filter_map(|app| main_binary(&machine.target, &app));
    programs.find(|program| can_host(machine, program, subject))
}

/// The platforms that an app claims to support: the architectures of its main executable, without
/// obsolete ones, and its `LSMinimumSystemVersion`.
pub(super) fn declared_platforms(machine: &Machine, app: &Name) -> Option<DeclaredPlatforms> {
    let main = machine.subject(&main_binary(&machine.target, app)?).ok()?;
    let info = info_plist(&machine.target, app);
    let oldest = info.and_then(|list| list.string("LSMinimumSystemVersion")?.parse().ok());
    let mut archs = main.binary.archs();
    let is_current = |arch: &Arch| matches!(arch, Arch::Arm64 | Arch::X86_64);
    if archs.iter().any(is_current) {
        archs.retain(is_current);
    }
    let runtime = main.loader().runtime();
    let systems = archs.into_iter().map(|arch| System {
        runtime,
        arch: arch.family(),
        oldest,
    });
    Some(DeclaredPlatforms {
        by: ClaimSource::App,
        systems: systems.collect(),
    })
}

/// The bundle's `Frameworks` directory. `None` if `bundle` is not a bundle.
pub(super) fn frameworks_dir(target: &Target, bundle: &Name) -> Option<Name> {
    for inner in ["Contents", "Versions/Current"] {
        if let Some(dir) = target.dir(&bundle.join(inner)) {
            return Some(dir.join("Frameworks"));
        }
    }
    // An iOS app has no `Contents` directory.
    bundle.ends_with(b".app").then(|| bundle.join("Frameworks"))
}

/// The innermost app that contains `binary`, if `dir` is that app's `Contents/Frameworks`.
pub fn app_with_frameworks_dir(binary: &Name, dir: &Name) -> Option<Name> {
    enclosing(binary)
        .next()
        .filter(|app| *dir == app.join("Contents/Frameworks"))
}
