//! The links that a move would break: which are mended, and which give way to a copy.

use foldhash::HashSet;

use super::hints::{self, Hints};
use super::resolve::{Dir, Resolver};
use crate::diagnose::audit::{self, LinkEnd, LooseLink};
use crate::loader::Subject;
use crate::model::*;
use crate::package::manylinux;

/// Where a prefix has its programs, and where the files that those look for.
const PROGRAM_DIRS: [&str; 3] = ["bin", "sbin", "libexec"];
const SUPPORT_DIRS: [&str; 4] = ["lib", "lib64", "libexec", "share"];

impl Resolver<'_> {
    pub fn take_links(&mut self, process: &Process) {
        let (machine, scope) = (self.machine, self.job.scope);
        let links = (self.job.inventory.links.iter()).filter(|link| !scope.excludes(link));
        for link in links.filter_map(|link| audit::loose_link(machine, &scope.trees, link)) {
            let binaries = match link.leads_to {
                LinkEnd::Inside => Vec::new(),
                LinkEnd::Data => {
                    self.reachable.leave_behind(&link.path, &link.end);
                    continue;
                }
                _ if !self.job.copies_in => continue,
                LinkEnd::Binary | LinkEnd::SystemLibrary => {
                    Vec::from_iter(machine.subject(&link.end))
                }
                LinkEnd::Binaries => {
                    (self.needs.dirs).insert(link.end.clone(), Dir { found_by: None });
                    audit::binaries_reached_in(machine, &link.end)
                }
            };
            let tied = binaries
                .iter()
                .find_map(|file| Some((file, self.home_left_by(&link, file, process)?)));
            if let Some((program, home)) = tied {
                let issue = Issue::LooseLink {
                    end: link.end.clone(),
                    is_inside: false,
                    is_to_data: false,
                };
                let program = program.file.path.clone();
                let finding = Finding::refusal(issue, &link.path)
                    .noting(Note::NotRepaired(Obstacle::FindsItsFiles { program, home }));
                self.fail(finding.advising(Advice::ShipWholeProgram));
                continue;
            }
            let inventory = audit::Inventory::of(binaries, HashSet::default());
            // The tree's own loads come first, since they show how these are opened.
            self.pending
                .splice(0..0, audit::loads(machine, process, &inventory));
            self.needs.links.push(link);
        }
    }

    /// The directory in which a program may find its files from its own path, if a copy of the link's end lacks it.
    fn home_left_by(&self, link: &LooseLink, program: &Subject, process: &Process) -> Option<Name> {
        if program.binary.kind() != Kind::Executable {
            return None;
        }
        let (machine, dir) = (self.machine, program.file.path.parent());
        let has_support = |name: &&str| machine.target.dir(&dir.parent().join(name)).is_some();
        let is_installed = PROGRAM_DIRS.iter().any(|name| dir.leaf() == *name)
            && SUPPORT_DIRS.iter().any(has_support);
        let home = if is_installed {
            dir.parent()
        } else {
            dir.clone()
        };
        if home.is_under(&link.end) {
            return None;
        }
        let graph = program.load(machine, process);
        let mut own = graph.files().filter(|(_, node, image)| {
            let name = image.install_name.as_ref().unwrap_or(&node.path);
            !program.loader().is_part_of_runtime(&name.leaf())
                && !manylinux::is_on_every_machine(program.loader(), name)
        });
        // A static program imports nothing.
        let may_ask = program.binary.images[0].dependencies.is_empty()
            || own.any(|(_, node, _)| {
                (machine.subject(&node.path))
                    .is_ok_and(|file| hints::locates_program(machine, &file))
            });
        let has_files = is_installed
            || !Hints::of(machine, program, &dir, &Name::default())
                .relative
                .is_empty();
        (may_ask && has_files).then_some(home)
    }
}
