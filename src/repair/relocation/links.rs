//! Handles the symbolic links in the tree that a move would break. An absolute link within the tree
//! is made relative. A link to outside binaries is replaced by a copy of them, if libraries are
//! copied in. A link to outside data gets a remark.

use foldhash::HashSet;

use super::dlopen::hints::{self, Hints};
use super::resolve::{OutsideDir, Resolver};
use crate::diagnose::audit::{self, LinkEnd, NonPortableLink};
use crate::loader::Subject;
use crate::model::*;
use crate::package::manylinux;

/// The directories of an install prefix that hold programs, and those that hold the programs'
/// files.
const PROGRAM_DIRS: [&str; 3] = ["bin", "sbin", "libexec"];
const SUPPORT_DIRS: [&str; 4] = ["lib", "lib64", "libexec", "share"];

impl Resolver<'_> {
    pub fn handle_links(&mut self, process: &Process) {
        let (machine, scope) = (self.machine, self.job.scope);
        let links = self
            .job
            .inventory
            .links
            .iter()
            .filter(|link| !scope.excludes(link));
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
                LinkEnd::Binaries => {
                    self.needs
                        .dirs
                        .insert(link.end.clone(), OutsideDir { found_by: None });
                    audit::binaries_reached_in(machine, &link.end)
                }
            };
            let needs_install_dir = binaries
                .iter()
                .find_map(|file| Some((file, self.required_install_dir(&link, file, process)?)));
            if let Some((program, home)) = needs_install_dir {
                let issue = Issue::NonPortableLink {
                    end: link.end.clone(),
                    is_inside: false,
                    is_to_data: false,
                };
                let program = program.file.path.clone();
                let finding = Finding::refusal(issue, &link.path).with_note(Note::NotRepaired(
                    Obstacle::LocatesFilesByOwnPath { program, home },
                ));
                self.fail(finding.with_advice(Advice::ShipWholeProgram));
                continue;
            }
            let inventory = audit::Inventory::of(binaries, HashSet::default());
            // These run after the tree's own loads, which show how the binaries are opened.
            self.pending
                .splice(0..0, audit::loads(machine, process, &inventory));
            self.needs.links.push(link);
        }
    }

    /// Detects a program that may find its support files relative to its own path, so that a copy
    /// of the link's target alone would not work. Returns the directory that holds the program and
    /// its files.
    fn required_install_dir(
        &self,
        link: &NonPortableLink,
        program: &Subject,
        process: &Process,
    ) -> Option<Name> {
        if program.binary.kind() != Kind::Executable {
            return None;
        }
        let (machine, dir) = (self.machine, program.file.path.parent());
        let is_support_dir = |name: &&str| machine.target.dir(&dir.parent().join(name)).is_some();
        let is_installed = PROGRAM_DIRS.iter().any(|name| dir.leaf() == *name)
            && SUPPORT_DIRS.iter().any(is_support_dir);
        let home = if is_installed {
            dir.parent()
        } else {
            dir.clone()
        };
        if home.is_under(&link.end) {
            return None;
        }
        let graph = program.load(machine, process);
        let mut non_system_files = graph.files().filter(|(_, node, image)| {
            let name = image.install_name.as_ref().unwrap_or(&node.path);
            !program.loader().is_part_of_runtime(&name.leaf())
                && !manylinux::is_on_every_machine(program.loader(), name)
        });
        // A static program has no imports to examine, so it is assumed to look up its own path.
        let may_locate_itself = program.binary.images[0].dependencies.is_empty()
            || non_system_files.any(|(_, node, _)| {
                machine
                    .subject(&node.path)
                    .is_ok_and(|file| hints::locates_program(machine, &file))
            });
        // `$LIB` does not matter for relative paths, so it is left unexpanded.
        let lib = Name::default();
        let has_files =
            is_installed || !Hints::of(machine, program, &dir, &lib).relative.is_empty();
        (may_locate_itself && has_files).then_some(home)
    }
}
