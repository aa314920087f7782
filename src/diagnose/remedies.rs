//! The changes that might lead the loader to a library, smallest and safest first.

use std::cmp::Reverse;

use super::candidates::{Candidate, Likeness};
use super::failure::{Failure, Rpath, is_relative, respelled};
use super::layout;
use crate::loader::{self, dyld};
use crate::model::{Change, Edit, Format, Name, NodeId, Outcome, Remedy, Rule};

/// `path` as `folder`'s image would write it relative to itself.
pub fn relative_spelling(format: Format, folder: &Name, path: &Name) -> Name {
    Name::from(format.origin_token()).join(path.relative_to(folder))
}

impl Failure<'_> {
    pub fn remedies(&self) -> Vec<Remedy> {
        let repeated = self
            .refusals()
            .filter(|attempt| matches!(attempt.outcome, Outcome::DuplicateRpath(_)));
        let repeated = repeated
            .filter_map(|attempt| self.doctor.file(self.graph, &attempt.path))
            .take(1);
        let mut remedies: Vec<Remedy> = repeated
            .map(|file| Remedy::edit(&file.path, Edit::DropRepeatedRpaths))
            .collect();
        // Swift's runtime moved from apps into the system. Any other namesake there may be a different library.
        let swift = self
            .system_home()
            .filter(|home| *home == "/usr/lib/swift" && self.refusals().next().is_none());
        remedies.extend(
            swift.map(|home| {
                Remedy::edit(&self.graph.nodes[self.client].path, Edit::AddRpath(home))
            }),
        );
        let rivals = self.doctor.rivals(&self.candidates);
        // A second choice serves when the first turns out to need something that is not there.
        for candidate in self
            .candidates
            .iter()
            .filter(|candidate| candidate.fits() && self.is_on_device(&candidate.path))
            .take(if rivals.is_empty() { 3 } else { 1 })
        {
            let remedy = |changes| Remedy {
                changes,
                library: Some(candidate.path.clone()),
                rivals: rivals.clone(),
            };
            remedies.extend(self.ways_to(candidate).into_iter().map(remedy));
        }
        remedies
    }

    pub fn ways_to(&self, candidate: &Candidate) -> Vec<Vec<Change>> {
        let mut ways = Vec::new();
        ways.extend(self.restored_link(candidate));
        let tail = self
            .rpath_tail()
            .filter(|_| candidate.likeness == Likeness::SameName);
        let folder = tail.and_then(|tail| {
            let folder = candidate
                .path
                .ancestors()
                .nth(Name::new(tail).components().count().checked_sub(1)?)?;
            (self.doctor.file(self.graph, &folder.join(tail))?.id == candidate.file.id)
                .then_some(folder)
        });
        ways.extend(folder.iter().flat_map(|folder| self.through_rpaths(folder)));
        ways.extend(self.by_renaming(candidate));
        ways.extend(self.by_linking(candidate));
        ways.retain(|way| way.iter().all(|change| self.can_be_written(change)));
        ways
    }

    fn can_be_written(&self, change: &Change) -> bool {
        let is_for_device = self
            .graph
            .context
            .platform
            .is_some_and(|platform| platform.is_device());
        match change {
            // ld.so splits a run path at each colon, and has no escape for one.
            Change::Edit {
                edit: Edit::AddRpath(new) | Edit::ChangeRpath { new, .. },
                ..
            } if self.format() == Format::Elf => !new.contains(&b':'),
            // A device installs an app in a folder of its own choosing.
            Change::Edit {
                edit: Edit::AddRpath(new) | Edit::ChangeRpath { new, .. },
                ..
            }
            | Change::Edit {
                edit: Edit::ChangeDependency { new, .. },
                ..
            } => !(is_for_device && new.is_absolute()),
            _ => true,
        }
    }

    fn edit(&self, image: NodeId, edit: Edit) -> Change {
        Change::Edit {
            file: self.graph.nodes[image].path.clone(),
            edit,
        }
    }

    /// The ways in which `image` could name `path`, the more lasting first.
    fn spellings(&self, image: NodeId, path: &Name) -> Vec<Name> {
        let (node, context) = (&self.graph.nodes[image], &self.graph.context);
        let relative = relative_spelling(self.format(), &node.path.parent(), path);
        let is_restricted = self.graph.at_paths_forbidden
            || (self.format() == Format::Elf && context.variables_ignored.is_some());
        let is_managed =
            layout::manager_of(path).is_some() && layout::manager_of(&node.path).is_none();
        let is_inside = !is_managed
            && layout::in_one_tree(&self.doctor.machine.target, &node.path, &path.join("_"));
        match (
            is_inside,
            is_restricted && context.executable == Some(image),
        ) {
            (true, false) => vec![relative, path.clone()],
            _ => vec![path.clone(), relative],
        }
    }

    fn restored_link(&self, candidate: &Candidate) -> Option<Vec<Change>> {
        let (_, path) = self
            .lost_link()
            .filter(|(best, _)| best.path == candidate.path)?;
        let target = self
            .doctor
            .real_folder(&candidate.path.parent())?
            .join(candidate.path.leaf())
            .relative_to(&path.parent());
        let is_free = self.doctor.machine.target.entry(&path).is_err();
        let is_stub = self
            .refusals()
            .next()
            .is_some_and(|attempt| self.is_remains_of_link(attempt));
        (is_free || is_stub).then(|| vec![Change::Link { path, target }])
    }

    fn through_rpaths(&self, folder: &Name) -> Vec<Vec<Change>> {
        let graph = self.graph;
        let rpaths = self.rpaths();
        let real = self.doctor.real_folder(folder);
        // The host is somebody else's program, and an ELF parent helps only through a DT_RPATH that it already has.
        let can_lend = |&id: &NodeId| {
            let node = &graph.nodes[id];
            let is_host =
                graph.context.executable == Some(id) && !self.doctor.is_named(graph, &node.path);
            !is_host
                && self.inherits_from(id)
                && (self.format() == Format::MachO || !node.rpaths().is_empty())
        };
        let mut owners: Vec<NodeId> = std::iter::once(self.client)
            .chain(graph.rpath_chain(self.client).skip(1).filter(can_lend))
            .collect();
        let wrong = |owner: NodeId| {
            let own = rpaths.iter().filter(move |rpath| {
                rpath.owner == owner && self.is_useless(rpath) && !self.may_yet_serve(rpath, folder)
            });
            own.min_by_key(|rpath| {
                (
                    self.meant_by(rpath) != real,
                    Reverse(resemblance(rpath.entry, folder)),
                )
            })
        };
        // The fault lies in the client if it has a wrong rpath of its own. Otherwise a file that was named comes first.
        owners.sort_by_key(|&id| {
            !(self.doctor.is_named(graph, &graph.nodes[id].path)
                || id == self.client && wrong(id).is_some())
        });
        owners.truncate(4);
        let mut ways = Vec::new();
        for owner in owners {
            let meant = wrong(owner)
                .filter(|rpath| self.meant_by(rpath) == real)
                .and_then(|rpath| respelled(self.format(), rpath.entry));
            for new in meant
                .map(|(_, entry)| entry)
                .into_iter()
                .chain(self.spellings(owner, folder))
            {
                let repair = wrong(owner).map(|rpath| Edit::ChangeRpath {
                    old: rpath.entry.clone(),
                    new: new.clone(),
                });
                ways.extend(
                    repair
                        .into_iter()
                        .chain([Edit::AddRpath(new)])
                        .map(|edit| vec![self.edit(owner, edit)]),
                );
            }
        }
        ways
    }

    /// An rpath that nothing can be relying on. One that leads to a real folder may serve a later `dlopen`, and one
    /// from `@executable_path` may serve under another host.
    fn is_useless(&self, rpath: &Rpath) -> bool {
        let depends_on_host = rpath.entry.is_under("@executable_path")
            && self.graph.context.executable != Some(rpath.owner);
        let is_the_systems = loader::is_system(self.format(), rpath.entry);
        if self.format() == Format::MachO && depends_on_host || is_the_systems {
            return false;
        }
        // A misspelt rpath that leads to other libraries is needed for those.
        let serves_another = self
            .meant_by(rpath)
            .is_some_and(|folder| !self.holds_best(&folder));
        !serves_another && (rpath.folder.is_none() || is_relative(self.format(), rpath.entry))
    }

    /// An rpath to where a package manager would install the library, or where an app would embed it, is not wrong for
    /// being empty now. It gives way only to another of its kind, and not while another library is still missing.
    fn may_yet_serve(&self, rpath: &Rpath, folder: &Name) -> bool {
        let is_installed =
            |path: &Name| layout::manager_of(path).is_some() || path.is_under("/usr/local");
        let owner = &self.graph.nodes[rpath.owner].path;
        let meant = loader::rpath_folder(self.graph, self.doctor.process, rpath.owner, rpath.entry)
            .map(|path| path.normalized());
        let app = layout::enclosing_apps(owner)
            .next()
            .filter(|app| meant == Some(app.join("Contents/Frameworks")));
        let is_of_its_kind = match app {
            Some(app) => folder.is_under(app),
            None if is_installed(rpath.entry) && !layout::looks_like_build_path(rpath.entry) => {
                is_installed(folder)
            }
            None => return false,
        };
        let stays_missing = |edge: &crate::model::Edge| {
            let name = &edge.dependency.name;
            let tail = name.strip_prefix(b"@rpath/").unwrap_or(name);
            let tried_it = edge
                .tried
                .iter()
                .any(|attempt| matches!(&attempt.rule, Rule::Rpath { entry, .. } if entry == rpath.entry));
            edge.failed() && tried_it && self.doctor.file(self.graph, &folder.join(tail)).is_none()
        };
        !is_of_its_kind || self.graph.edges.iter().any(stays_missing)
    }

    fn by_renaming(&self, candidate: &Candidate) -> Vec<Vec<Change>> {
        let rename = |new: Name| {
            self.edit(
                self.client,
                Edit::ChangeDependency {
                    old: self.name().clone(),
                    new,
                },
            )
        };
        let tail = dyld::framework_tail(&candidate.path).unwrap_or_else(|| candidate.path.leaf());
        let folder = Name::new(&candidate.path[..(candidate.path.len() - tail.len() - 1).max(1)]);
        let searched = if self.format() == Format::MachO {
            Name::concat(&[b"@rpath/", &tail])
        } else {
            tail
        };
        let real = self.doctor.real_folder(&folder);
        let mut lenders = self
            .graph
            .rpath_chain(self.client)
            .filter(|&owner| self.inherits_from(owner));
        let is_in_reach = lenders.any(|owner| {
            let is_host = self.graph.context.executable == Some(owner)
                && !self
                    .doctor
                    .is_named(self.graph, &self.graph.nodes[owner].path);
            !is_host
                && self.graph.nodes[owner]
                    .rpaths()
                    .iter()
                    .any(|entry| self.leads_to(owner, entry) == real)
        }) || self.rpath_tail().is_some()
            && real
                .as_ref()
                .is_some_and(|real| self.tried_folders.contains(real));
        let reached = is_in_reach.then(|| vec![rename(searched.clone())]);
        let direct = self
            .spellings(self.client, &candidate.path)
            .into_iter()
            .map(|new| vec![rename(new)]);
        // One rpath can take less room than the long names that it replaces.
        let with_rpath = (self.spellings(self.client, &folder).into_iter()).map(|rpath| {
            vec![
                rename(searched.clone()),
                self.edit(self.client, Edit::AddRpath(rpath)),
            ]
        });
        let ways: Vec<_> = match self.format() {
            Format::MachO => reached
                .into_iter()
                .chain(direct)
                .chain(with_rpath)
                .collect(),
            Format::Elf => reached.into_iter().chain(with_rpath).collect(),
        };
        ways.into_iter()
            .filter(|way| way[0] != rename(self.name().clone()))
            .collect()
    }

    /// A link needs no room in any header. It goes where the loader already looks, inside the client's own tree.
    fn by_linking(&self, candidate: &Candidate) -> Option<Vec<Change>> {
        let target = &self.doctor.machine.target;
        let client = &self.graph.nodes[self.client].path;
        let is_anchored = |attempt: &&crate::model::Attempt| {
            attempt.outcome == Outcome::Absent && attempt.path.is_absolute()
        };
        let mut places = self
            .edge
            .tried
            .iter()
            .filter(is_anchored)
            .filter_map(|attempt| {
                let path = target
                    .folder(&attempt.path.parent())?
                    .join(attempt.path.leaf());
                (layout::in_one_tree(target, client, &path)
                    && !layout::is_common_ground(&path.parent().parent()))
                .then_some(path)
            });
        let path = places.next()?;
        let is_inside = layout::in_one_tree(target, client, &candidate.path);
        let link = if is_inside {
            candidate.path.relative_to(&path.parent())
        } else {
            candidate.path.clone()
        };
        Some(vec![Change::Link { path, target: link }])
    }
}

/// How many components an rpath has in common with the folder that it should name.
fn resemblance(entry: &Name, folder: &Name) -> usize {
    entry
        .components()
        .filter(|part| folder.components().any(|other| other == *part))
        .count()
}
