//! Handles the symbolic links that would break if a tree were moved. An absolute link within the
//! tree is made relative. A link to outside binaries is replaced by a copy of them, if libraries
//! are copied in. A link to outside data gets a remark. A link's `end` is its real target.

use foldhash::HashSet;

use super::dlopen::{Hints, calls};
use super::resolve::Resolver;
use crate::diagnose::audit::{self, LinkEnd, NonPortableLink};
use crate::loader::{Machine, Subject};
use crate::model::*;
use crate::package::manylinux;

/// The directories of an install prefix that hold programs, and those that hold their files.
const PROGRAM_DIRS: [&str; 3] = ["bin", "sbin", "libexec"];
const SUPPORT_DIRS: [&str; 4] = ["lib", "lib64", "libexec", "share"];

impl Resolver<'_> {
    pub fn handle_links(&mut self, process: &Process) {
        let (machine, scope) = (self.machine, self.job.scope);
        let links = self.job.inventory.links.iter();
        let links = links.filter(|link| !scope.excludes(link));
        for link in links.filter_map(|link| audit::non_portable_link(machine, &scope.trees, link)) {
            let binaries = match link.leads_to {
                LinkEnd::Inside => Vec::new(),
                LinkEnd::Data => {
                    self.run_time.leave_behind(&link.path, &link.end);
                    continue;
                }
                _ if !self.job.copies_libraries => continue,
                LinkEnd::Binary | LinkEnd::SystemLibrary => {
                    Vec::from_iter(machine.subject(&link.end))
                }
                LinkEnd::DirOfBinaries => {
                    self.needs.copied_dirs.insert(link.end.clone(), None);
                    audit::binaries_reached_in(machine, &link.end)
                }
            };
            let needs_install_dir = |file| needs_install_dir(machine, process, &link, file);
            if let Some(obstacle) = binaries.iter().find_map(needs_install_dir) {
                self.fail(link_error(&link, obstacle));
                continue;
            }
            let inventory = audit::Inventory::of(binaries, HashSet::default());
            // These run after the tree's own loads, which show how the binaries are opened.
            let loads = audit::loads(machine, process, &inventory);
            self.pending.splice(0..0, loads);
            self.needs.links.push(link);
        }
    }
}

fn link_error(link: &NonPortableLink, obstacle: Obstacle) -> Finding {
    let issue = Issue::NonPortableLink {
        end: link.end.clone(),
        is_inside: false,
        is_to_data: false,
    };
    let finding = Finding::refusal(issue, &link.path).with_note(Note::NotRepaired(obstacle));
    finding.with_advice(Advice::ShipWholeProgram)
}

/// Detects a program that may find its support files relative to its own path, so that a copy of
/// the link's target alone would not work.
fn needs_install_dir(
    machine: &Machine,
    process: &Process,
    link: &NonPortableLink,
    program: &Subject,
) -> Option<Obstacle> {
    if program.binary.kind() != Kind::Executable {
        return None;
    }
    let dir = program.file.path.parent();
    let prefix = dir.parent();
    let is_in_prefix = |name: &&str| machine.target.dir(&prefix.join(name)).is_some();
    let is_installed = PROGRAM_DIRS.iter().any(|name| dir.leaf() == *name)
        && SUPPORT_DIRS.iter().any(is_in_prefix);
    let home = if is_installed { prefix } else { dir.clone() };
    if home.is_under(&link.end) || !may_locate_itself(machine, process, program) {
        return None;
    }
    // `$LIB` does not matter for relative paths, so it is left unexpanded.
    let lib = Name::default();
    let relative_paths = || Hints::of(machine, program, &dir, &lib).relative_paths;
    let has_files = is_installed || !relative_paths().is_empty();
    let program = program.file.path.clone();
    has_files.then_some(Obstacle::LocatesFilesByOwnPath { program, home })
}

/// Whether a program, or one of its libraries that is not the system's, may look up its path.
fn may_locate_itself(machine: &Machine, process: &Process, program: &Subject) -> bool {
    // A static program has no imports to examine.
    if program.binary.images[0].dependencies.is_empty() {
        return true;
    }
    let (loader, graph) = (program.loader(), program.load(machine, process));
    graph.files().any(|(_, node, image)| {
        let name = image.install_name.as_ref().unwrap_or(&node.path);
        let is_system =
            loader.is_part_of_runtime(&name.leaf()) || manylinux::is_on_every_machine(loader, name);
        let file = machine.subject(&node.path);
        !is_system && file.is_ok_and(|file| calls::locates_program(machine, &file))
    })
}
