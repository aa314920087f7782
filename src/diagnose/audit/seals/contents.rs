//! Checks the entries of a sealed directory as `codesign --strict` does: no special files, no
//! symlinks that escape the seal, and no resource forks or Finder information. This follows
//! `ResourceBuilder::scan` and `validateSymlinkResource` in Apple's Security framework.
//!
//! A *sealed directory* is the part of a bundle that its signature covers, such as an app's
//! `Contents`. The *resource rules* say which files there are listed in the seal, `CodeResources`.

use rayon::prelude::*;

use crate::diagnose::audit::bundle_layout::LayoutError;
use crate::format::seal::ResourceRules;
use crate::model::{LayoutProblem, Name};
use crate::package::app;
use crate::package::sealable::{self, NEVER_SEALED, SIGNATURE_DIR, Sealable};
use crate::vfs::{Case, Entry, EntryKind, Target};

/// Returns the errors, sorted by path.
pub fn errors(target: &Target, sealable: &Sealable) -> Vec<LayoutError> {
    let sealed_dir = &sealable.dir;
    let rules = ResourceRules::standard(sealable.layout);
    let mut errors = Vec::new();
    // The paths that must not have forbidden extended attributes.
    let mut attribute_check_paths = vec![sealable::bundle_of(sealed_dir)];
    if sealable::is_version(sealed_dir) {
        attribute_check_paths.push(sealed_dir.clone());
    }
    let mut walk = target.walk(sealed_dir);
    while let Some(entry) = walk.next() {
        let path = entry.path();
        let name = path.inside(sealed_dir).expect("it was listed there");
        if NEVER_SEALED.iter().any(|never| name == *never) {
            walk.skip_dir();
            continue;
        }
        let rule = rules.find(&name);
        let is_sealed = rule.is_some_and(|rule| !rule.is_omitted);
        match entry.kind {
            // A nested bundle is checked separately.
            EntryKind::Dir if rule.is_some_and(|rule| rule.makes_bundle_of(&entry.name)) => {
                walk.skip_dir();
            }
            EntryKind::Special => errors.push((path, LayoutProblem::NotAPlainFile)),
            EntryKind::Link if entry.name.eq_ignore_ascii_case(b".DS_Store") => {
                errors.push((path, LayoutProblem::NotAPlainFile));
            }
            EntryKind::Link if is_sealed => {
                errors.extend(symlink_error(target, sealed_dir, &path).map(|it| (path, it)));
            }
            EntryKind::File if is_sealed => attribute_check_paths.push(path),
            EntryKind::Dir | EntryKind::Link | EntryKind::File => {}
        }
    }
    errors.par_extend(attribute_check_paths.into_par_iter().filter_map(|path| {
        let attribute = sealable::forbidden_attribute(target, &path)?;
        Some((path, LayoutProblem::Attribute(attribute)))
    }));
    errors.sort_by(|a, b| a.0.cmp(&b.0));
    errors
}

/// A relative symlink must point to something that this seal or an outer one covers. An absolute
/// one must point into `/System` or `/Library`.
fn symlink_error(target: &Target, sealed_dir: &Name, link: &Name) -> Option<LayoutProblem> {
    let Ok(Entry::Link(text)) = target.entry(link) else {
        return None;
    };
    let found = target.lookup(link, Case::Ignore).ok();
    let mut destination = found.map(|found| found.path);
    if text.is_absolute() {
        // Unless the target is a Mac, assume that the file exists.
        if target.dir(&"/System/Library/CoreServices".into()).is_none() {
            destination = Some(text.normalized());
        }
        let is_in_system =
            destination.is_some_and(|path| path.starts_with_any(&["/System/", "/Library/"]));
        return (!is_in_system).then_some(LayoutProblem::LinkLeadsOut);
    }
    let Some(destination) = destination else {
        return Some(LayoutProblem::LinkLeadsOut);
    };
    let ancestors = sealed_dir.ancestors();
    let outer = ancestors.filter(|dir| is_sealed_dir(target, dir));
    let mut dirs = std::iter::once(sealed_dir.clone()).chain(outer);
    match dirs.find(|dir| destination.is_under(dir)) {
        None => Some(LayoutProblem::LinkLeadsOut),
        Some(sealed_dir) if covers(target, &sealed_dir, &destination) => None,
        Some(_) => Some(LayoutProblem::LinkToUnsealed),
    }
}

/// Whether `dir` is or will be sealed. An outer bundle counts even before it has a seal, since
/// nested bundles are sealed first.
fn is_sealed_dir(target: &Target, dir: &Name) -> bool {
    let bundle = sealable::bundle_of(dir);
    let is_bundle = app::is_app(&bundle) || (bundle != *dir && bundle.leaf().contains(&b'.'));
    (is_bundle && sealable::sealed_dirs_of(target, &bundle).contains(dir))
        || target.dir(&dir.join(SIGNATURE_DIR)).is_some()
}

/// Whether a seal with the standard rules covers `path`, as in `ResourceBuilder::includes`.
fn covers(target: &Target, sealed_dir: &Name, path: &Name) -> bool {
    let rules = ResourceRules::standard(sealable::layout_of(target, sealed_dir));
    let rule = path.inside(sealed_dir).and_then(|name| rules.find(&name));
    let is_listed = rule.is_some_and(|rule| !rule.is_omitted)
        && !path.is_under_any(&NEVER_SEALED.map(|never| sealed_dir.join(never)));
    is_listed
        || path == sealed_dir
        || Sealable::in_sealed_dir(target, sealed_dir)
            .is_some_and(|bundle| bundle.main.path == *path)
}
