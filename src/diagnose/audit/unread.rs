//! What a survey met and could not read.

use super::Inventory;
use crate::diagnose::unreadable;
use crate::loader::Machine;
use crate::model::*;
use crate::package::{self, wheel};

pub fn findings(machine: &Machine, inventory: &Inventory, question: Question) -> Vec<Finding> {
    let files = inventory.unreadable.iter();
    let mut findings: Vec<Finding> = files
        .map(|(path, why)| unreadable(question, path, why))
        .collect();
    for archive in &inventory.unopened {
        let issue = Issue::ArchiveNotOpened {
            why: archive.why.clone(),
            is_required: archive.is_required,
        };
        let local = machine.target.local_path(&archive.path).map(Name::from_os);
        let advice = match (&archive.why, local) {
            (Unreadable::Archive(kind), Some(local)) => Advice::UnpackWith(*kind, local),
            _ => Advice::RepairUnread,
        };
        findings.push(Finding::new(question, issue, &archive.path).advising(advice));
    }
    findings
}

/// A pass has to rest on a binary, or on a wheel that says that it needs none.
pub fn without_binaries(
    machine: &Machine,
    inventory: &Inventory,
    question: Question,
) -> Vec<Finding> {
    let target = &machine.target;
    let holds_something = |top: &Name| {
        let binaries = inventory.binaries.iter().map(|file| &file.file.path);
        let unread = inventory.unreadable.iter().map(|(path, _)| path);
        let unopened = inventory.unopened.iter().map(|archive| &archive.path);
        (binaries
            .chain(unread)
            .chain(unopened)
            .chain(&inventory.closed))
        .any(|path| path.is_under(top))
    };
    let without = |top: &Name| {
        let is_for_windows = (inventory.for_other_platforms.iter())
            .any(|path| path.is_under(top) && path.ends_in(&[".pyd", ".dll", ".exe"]));
        if is_for_windows {
            Finding::new(question, Issue::NotSimulated(ForeignSystem::Windows), top)
                .advising(Advice::CheckOnItsSystem)
        } else {
            Finding::new(question, Issue::NoBinary, top).advising(Advice::NameBinaries)
        }
    };
    let is_wheel = |top: &Name| package::is_packed(top) || package::is_one_wheel(target, top);
    let is_pure_wheel = |top: &Name| is_wheel(top) && wheel::is_pure(target, top);
    let is_lacking = |top: &&Name| {
        let is_empty = || target.list(top).is_ok_and(|entries| entries.is_empty());
        (is_wheel(top) && !is_pure_wheel(top) || is_empty()) && !holds_something(top)
    };
    let mut findings: Vec<Finding> = inventory
        .trees
        .iter()
        .filter(is_lacking)
        .map(without)
        .collect();
    let has_answer = holds_something(&"/".into())
        || !inventory.sealed.is_empty()
        || inventory.trees.iter().any(is_pure_wheel);
    if findings.is_empty() && !has_answer {
        let first = inventory.trees.first().or(inventory.named.iter().min());
        findings.push(first.map_or_else(
            || Finding::without_file(question, Issue::NoBinary).advising(Advice::NameBinaries),
            without,
        ));
    }
    findings
}
