//! `fix --portable`: takes the building machine's names out of a folder. The planner then leads each file to the
//! folder's own libraries.

use foldhash::HashMap;

use super::{Consent, Draft};
use crate::diagnose::audit::Inventory;
use crate::diagnose::{Scope, layout};
use crate::loader::{self, Subject};
use crate::model::{Edit, Format, Kind, Name};
use crate::target::{Case, Target};

pub fn cut_ties(draft: &mut Draft, scope: &Scope, consent: &Consent, inventory: &Inventory) -> Result<(), String> {
    let renamings: Vec<_> = inventory.binaries.iter().map(|subject| renaming(&draft.machine.target, subject)).collect();
    // Where two libraries had one name, the planner has to choose between them.
    let mut new_names: HashMap<&Name, Option<&Name>> = HashMap::default();
    for (old, new) in renamings.iter().flatten() {
        new_names.entry(old).and_modify(|name| *name = name.filter(|name| *name == new)).or_insert(Some(new));
    }
    for (subject, renaming) in inventory.binaries.iter().zip(&renamings) {
        let path = &subject.file.path;
        let mut edits = rpath_cuts(&draft.machine.target, scope, subject);
        edits.extend(renaming.iter().map(|(_, new)| Edit::SetInstallName(new.clone())));
        for old in subject.binary.images.iter().flat_map(|image| &image.dependencies).map(|needed| &needed.name) {
            let new = new_names.get(old).copied().flatten();
            edits.extend(new.map(|new| Edit::ChangeDependency { old: old.clone(), new: new.clone() }));
        }
        if edits.is_empty() {
            continue;
        }
        if loader::is_system(subject.binary.format(), path) {
            return Err(format!("{path} belongs to the system"));
        }
        if let Some(manager) = layout::manager_of(path).filter(|_| !consent.edit_managed) {
            return Err(format!("{path} belongs to {manager}; --edit-managed allows changing it"));
        }
        draft.edit(path, &edits).map_err(|error| format!("{path} {error}"))?;
    }
    draft.check_certificates(consent)
}

fn rpath_cuts(target: &Target, scope: &Scope, subject: &Subject) -> Vec<Edit> {
    let (path, format) = (&subject.file.path, subject.binary.format());
    let is_program = subject.binary.kind() == Kind::Executable;
    // The way must stay inside at each step: one that leaves and comes back depends on the folder's own name.
    let leads_inside = |rest: &[u8]| {
        let end = Name::concat(&[&path.parent(), rest]);
        let mut steps = end.ancestors().take(Name::new(rest).components().count()).chain([end.clone()]);
        steps.all(|step| target.lookup(&step, Case::Exact).is_ok_and(|found| scope.holds(&found.path)))
    };
    let lasts = |name: &Name| {
        let tokens: &[&str] = match format {
            Format::Elf => &["$ORIGIN", "${ORIGIN}"],
            Format::MachO if is_program => &["@loader_path", "@executable_path"],
            // Only the host knows where this leads.
            Format::MachO if name.is_under("@executable_path") => return true,
            Format::MachO => &["@loader_path"],
        };
        name.is_absolute() && loader::is_system(format, &name.normalized())
            || tokens.iter().filter_map(|token| name.after(token)).any(leads_inside)
    };
    let rpaths = subject.binary.images.iter().flat_map(|image| &image.rpaths);
    rpaths.filter(|rpath| !lasts(rpath)).cloned().map(Edit::DeleteRpath).collect()
}

/// A library's old and new install name, unless a search of its folder would find it by the old one.
fn renaming(target: &Target, subject: &Subject) -> Option<(Name, Name)> {
    let path = &subject.file.path;
    let old = subject.binary.images[0].install_name.as_ref().filter(|_| subject.binary.kind() == Kind::Library)?;
    let (leaf, new) = match subject.binary.format() {
        Format::MachO => {
            let tail = loader::dyld::framework_tail(path).unwrap_or_else(|| path.leaf());
            (old.after("@rpath").map(|tail| Name::new(tail).leaf()), Name::from("@rpath").join(tail))
        }
        Format::Elf => ((!old.contains(&b'/')).then(|| old.clone()), path.leaf()),
    };
    let found = leaf.and_then(|leaf| target.file(&path.parent().join(leaf), Case::Exact));
    found.is_none_or(|found| found.path != *path).then(|| (old.clone(), new))
}
