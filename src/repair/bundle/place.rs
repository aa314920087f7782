//! Where each outside library goes, and the copying.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use foldhash::HashSet;

use super::resolve::{Needs, framework_of};
use crate::diagnose::{Scope, layout};
use crate::loader::{Machine, Subject};
use crate::model::{Image, Name};
use crate::repair::Draft;
use crate::repair::draft::FilePlan;
use crate::repair::relocate::{Item, contents};
use crate::target::{Case, FolderOrigin, Target};

/// The folder in which libraries are conventionally kept.
pub fn library_folder(target: &Target, tree: &Name, needs: &Needs) -> Name {
    let dist_info = target
        .list(tree)
        .unwrap_or_default()
        .into_iter()
        .map(|(name, _)| name)
        .find(|name| name.ends_with(b".dist-info"));
    if let Some(dist_info) = dist_info {
        let inside = needs
            .members
            .keys()
            .filter_map(|path| path.ancestors().find(|folder| folder.parent() == *tree));
        let packages: HashSet<Name> = inside.collect();
        let distribution = dist_info
            .split_str("-")
            .next()
            .map(Name::new)
            .unwrap_or_default();
        return match Vec::from_iter(packages).as_slice() {
            // A namespace package is shared with other wheels, whose libraries would land in the same folder.
            [package] if target.entry(&package.join("__init__.py")).is_ok() => {
                package.join(".dylibs")
            }
            _ => tree.join(Name::concat(&[&distribution, b".dylibs"])),
        };
    }
    let home = ["Contents", "Versions/Current"]
        .into_iter()
        .find_map(|inner| target.folder(&tree.join(inner)));
    // An app for a device has no Contents folder.
    let home = home.or_else(|| tree.ends_with(b".app").then(|| tree.clone()));
    let folder = home.map_or_else(|| tree.join("lib"), |home| home.join("Frameworks"));
    target.folder(&folder).unwrap_or(folder)
}

/// Plans the copies, and returns every member's new path by its old one. What one of `links` leads to takes that
/// link's place, and what an earlier run copied is used again.
pub fn copy_in(
    draft: &mut Draft,
    scope: &Scope,
    folder: &Name,
    needs: &Needs,
    links: &[(Name, Name)],
) -> Result<BTreeMap<Name, Name>, String> {
    let (inside, outside): (Vec<&Name>, Vec<&Name>) =
        needs.members.keys().partition(|path| scope.holds(path));
    // dyld reuses a loaded library by its name alone, so a name must be new to the whole tree, in any letter case.
    let present = draft
        .machine
        .target
        .list(folder)
        .unwrap_or_default()
        .into_iter()
        .map(|(name, _)| name);
    let mut taken: HashSet<Name> = present
        .chain(inside.iter().map(|path| path.leaf()))
        .map(|name| name.case_folded())
        .collect();
    let mut places: BTreeMap<Name, Name> = inside
        .into_iter()
        .map(|path| (path.clone(), path.clone()))
        .collect();
    let mut frameworks: BTreeMap<Name, Name> = BTreeMap::new();
    for path in outside {
        let subject = draft
            .machine
            .subject(path)
            .map_err(|why| format!("{path} {why}"))?;
        let mark = |draft: &Draft| {
            let fingerprint = draft
                .machine
                .target
                .open(&subject.file)
                .and_then(|source| source.fingerprint());
            fingerprint
                .map(|hash| format!("{:08x}", hash as u32))
                .map_err(|error| format!("{path} cannot be read: {error}"))
        };
        let framework = framework_of(path);
        let own_name = subject.binary.images[0]
            .install_name
            .as_ref()
            .map(Name::leaf);
        // The name that clients use, such as libz.1.dylib, rather than the file behind the link.
        let mut leaf = own_name
            .filter(|name| name.contains(&b'.') && !name.starts_with(b"."))
            .unwrap_or_else(|| path.leaf());
        let usual = folder.join(framework.as_ref().map_or_else(
            || leaf.clone(),
            |framework| path.relative_to(&framework.parent()),
        ));
        let link = links
            .iter()
            .find(|(_, end)| end == path)
            .map(|(link, _)| link)
            .filter(|_| framework.is_none());
        let place = if let Some(link) = link {
            copy_file(draft, FilePlan::of(subject.file), link)?;
            link.clone()
        } else if needs.members.contains_key(&usual)
            && is_same_code(draft.machine, &subject, &usual)
        {
            usual
        } else if let Some(framework) = framework {
            if !frameworks.contains_key(&framework) {
                let is_free = taken.insert(framework.leaf().case_folded());
                let copy = if is_free {
                    folder.clone()
                } else {
                    folder.join(mark(draft)?)
                }
                .join(framework.leaf());
                copy_framework(draft, &framework, &copy)?;
                frameworks.insert(framework.clone(), copy);
            }
            Name::concat(&[&frameworks[&framework], &path[framework.len()..]])
        } else {
            while !taken.insert(leaf.case_folded()) {
                let dot = leaf.find_byte(b'.').unwrap_or(leaf.len());
                leaf = Name::concat(&[&leaf[..dot], b"-", mark(draft)?.as_bytes(), &leaf[dot..]]);
            }
            draft.folder(folder);
            copy_file(draft, FilePlan::of(subject.file), &folder.join(&leaf))?;
            folder.join(leaf)
        };
        places.insert(path.clone(), place);
    }
    Ok(places)
}

/// Whether two files differ at most in their load commands and signatures.
fn is_same_code(machine: &Machine, library: &Subject, other: &Name) -> bool {
    let code = |subject: &Subject| -> Option<Vec<Vec<u8>>> {
        let source = machine.target.open(&subject.file).ok()?;
        let slice = |image: &Image| {
            let macho = image.macho()?;
            let end = if macho.tables.signature.is_empty() {
                image.size
            } else {
                macho.tables.signature.start
            };
            source
                .read(
                    image.offset + 32 + u64::from(macho.commands_size) + macho.header_room
                        ..image.offset + end,
                )
                .ok()
        };
        subject
            .binary
            .images
            .iter()
            .map(|image| slice(image))
            .collect()
    };
    machine
        .subject(other)
        .is_ok_and(|other| code(library).is_some_and(|ours| Some(ours) == code(&other)))
}

/// Homebrew's files are read-only, which would trip whoever signs or removes the copy.
fn copy_file(draft: &mut Draft, plan: FilePlan, to: &Name) -> Result<(), String> {
    draft
        .put(
            to,
            FilePlan {
                mode: plan.mode & 0o777 | 0o200,
                ..plan
            },
        )
        .map_err(|error| format!("{} {error}", to.leaf()))
}

fn copy_framework(draft: &mut Draft, from: &Name, to: &Name) -> Result<(), String> {
    let holds_links = !to.ancestors().any(|folder| layout::is_wheel(&folder));
    for (path, item) in contents(draft, from)? {
        let copy = Name::concat(&[to, &path[from.len()..]]);
        match item {
            Item::Folder(origin) => {
                draft.copy_folder(origin.map(FolderOrigin::writable_by_owner), &copy)
            }
            Item::File(plan) => copy_file(draft, plan, &copy)?,
            Item::Link(text) => match draft.machine.target.lookup(&path, Case::Exact) {
                Ok(found) if found.path.is_under(from) && holds_links => {
                    let stays = !text.is_absolute()
                        && path.parent().join(&text).normalized().is_under(from);
                    draft.link(
                        &copy,
                        if stays {
                            text
                        } else {
                            found.path.relative_to(&path.parent())
                        },
                    );
                }
                // A link that leaves the framework would dangle on another machine.
                Ok(found) if !found.path.is_under(from) && !from.is_under(&found.path) => {
                    for (inner, item) in contents(draft, &found.path)? {
                        match item {
                            Item::Folder(origin) => draft.copy_folder(
                                origin.map(FolderOrigin::writable_by_owner),
                                &inner.moved(&found.path, &copy),
                            ),
                            Item::File(plan) => {
                                copy_file(draft, plan, &inner.moved(&found.path, &copy))?
                            }
                            Item::Link(text) => draft.link(&inner.moved(&found.path, &copy), text),
                        }
                    }
                }
                _ => {}
            },
        }
    }
    Ok(())
}
