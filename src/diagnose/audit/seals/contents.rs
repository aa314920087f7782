//! What a sealed directory may hold: `ResourceBuilder::scan` and `validateSymlinkResource`, and the
//! extended attributes that `codesign --strict` refuses.

use rayon::prelude::*;

use crate::diagnose::audit::bundle_layout::Fault;
use crate::format::seal::Rules;
use crate::model::{Misplaced, Name};
use crate::package::app;
use crate::package::sealable::{self, NEVER_SEALED, SIGNATURE_DIR, Sealable};
use crate::vfs::{Case, Entry, EntryKind, Target};

pub fn faults(target: &Target, sealable: &Sealable) -> Vec<Fault> {
    let home = &sealable.home;
    let rules = Rules::standard(sealable.layout);
    let mut faults = Vec::new();
    let mut without_attributes = vec![sealable::bundle_of(home)];
    if sealable::is_version(home) {
        without_attributes.push(home.clone());
    }
    let mut walk = target.walk(home);
    while let Some(entry) = walk.next() {
        let path = entry.path();
        let name = path.inside(home).expect("it was listed there");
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
            EntryKind::Special => faults.push((path, Misplaced::NotAPlainFile)),
            EntryKind::Link if entry.name.eq_ignore_ascii_case(b".DS_Store") => {
                faults.push((path, Misplaced::NotAPlainFile));
            }
            EntryKind::Link if is_sealed => {
                faults.extend(fault_of_link(target, home, &path).map(|how| (path, how)));
            }
            EntryKind::File if is_sealed => without_attributes.push(path),
            EntryKind::Dir | EntryKind::Link | EntryKind::File => {}
        }
    }
    faults.par_extend(without_attributes.into_par_iter().filter_map(|path| {
        let attribute = sealable::forbidden_attribute(target, &path)?;
        Some((path, Misplaced::Attribute(attribute)))
    }));
    faults.sort_by(|a, b| a.0.cmp(&b.0));
    faults
}

/// A relative link must lead to something that this seal or an outer one covers. An absolute one
/// must lead into the system.
fn fault_of_link(target: &Target, home: &Name, link: &Name) -> Option<Misplaced> {
    let Ok(Entry::Link(text)) = target.entry(link) else {
        return None;
    };
    let end = target
        .lookup(link, Case::Ignore)
        .ok()
        .map(|found| found.path);
    if text.is_absolute() {
        // Only a Mac shows whether the system has that file.
        let is_mac = target.dir(&"/System/Library/CoreServices".into()).is_some();
        let end = if is_mac { end } else { Some(text.normalized()) };
        let is_in_system =
            end.is_some_and(|end| end.starts_with(b"/System/") || end.starts_with(b"/Library/"));
        return (!is_in_system).then_some(Misplaced::LinkLeadsOut);
    }
    let Some(end) = end else {
        return Some(Misplaced::LinkLeadsOut);
    };
    let outer = home.ancestors().filter(|dir| is_home(target, dir));
    match std::iter::once(home.clone())
        .chain(outer)
        .find(|home| end.is_under(home))
    {
        None => Some(Misplaced::LinkLeadsOut),
        Some(home) if covers(target, &home, &end) => None,
        Some(_) => Some(Misplaced::LinkToUnsealed),
    }
}

/// An outer bundle counts before it has a seal, since nested ones are sealed first.
fn is_home(target: &Target, dir: &Name) -> bool {
    let bundle = sealable::bundle_of(dir);
    let is_bundle = app::is_app(&bundle) || bundle != *dir && bundle.leaf().contains(&b'.');
    is_bundle && sealable::homes_of(target, &bundle).contains(dir)
        || target.dir(&dir.join(SIGNATURE_DIR)).is_some()
}

/// `ResourceBuilder::includes`, by codesign's own rules.
fn covers(target: &Target, home: &Name, path: &Name) -> bool {
    let rules = Rules::standard(sealable::layout_of(target, home));
    let rule = path.inside(home).and_then(|name| rules.find(&name));
    let is_listed = rule.is_some_and(|rule| !rule.is_omitted)
        && !NEVER_SEALED
            .iter()
            .any(|never| path.is_under(home.join(never)));
    is_listed
        || path == home
        || Sealable::in_home(target, home).is_some_and(|own| own.main.path == *path)
}
