//! The binaries outside the tree that are copied in, and so have to be loaded in their turn.

use super::resolve::Resolver;
use crate::diagnose::audit::{self, Load};
use crate::loader::{self, VariableRank};
use crate::model::{Arch, Graph, Name, Process};
use crate::package::app;

impl Resolver<'_> {
    /// Has a binary outside the tree loaded by itself, in a process `like` another.
    pub fn queue(&mut self, like: &Load, path: Name) {
        if !self.holds(&path) && self.queued.insert((path.clone(), like.process.arch)) {
            self.pending.push(Load {
                path,
                ..like.clone()
            });
        }
    }

    /// `DYLD_LIBRARY_PATH` may have given another file in place of the tree's own. That is then loaded again, with the
    /// same directories as a last resort.
    pub fn queue_if_displaced(&mut self, load: &Load, graph: &Graph) {
        let subject = &graph.context.subject;
        if !self.holds(subject) || graph.files().any(|(_, node, _)| node.path == *subject) {
            return;
        }
        let Some(mut process) = loader::without_variables(&load.process) else {
            return;
        };
        let variables = load.loader.constants().search_variables;
        for fallback in variables
            .iter()
            .filter(|one| one.rank == VariableRank::Fallback)
        {
            let lists = (variables.iter())
                .filter(|one| one.is_for_frameworks == fallback.is_for_frameworks)
                .filter_map(|one| load.process.variable(one.name));
            process
                .env
                .push((fallback.name.into(), Name::new(bstr::join(":", lists))));
        }
        if self.queued.insert((subject.clone(), process.arch)) {
            self.pending.push(Load {
                process,
                ..load.clone()
            });
        }
    }

    /// An audit judges every slice of a copy, unless an app's executable or a wheel's name decides which can be loaded.
    pub fn queue_other_slices(&mut self, like: &Load, library: &Name) {
        let top = self.job.package.top();
        if top.and_ancestors().any(|dir| app::is_app(&dir))
            || self.job.package.is_packed()
                && self.job.package.declared_platforms(self.machine).is_some()
        {
            return;
        }
        let archs = self
            .machine
            .subject(library)
            .map(|subject| subject.binary.archs())
            .unwrap_or_default();
        for arch in [Arch::Arm64, Arch::X86_64] {
            if archs.contains(&arch)
                && like.process.arch != Some(arch)
                && !self.tree_archs.contains(&arch)
            {
                let process = Process {
                    arch: Some(arch),
                    host: None,
                    ..like.process.clone()
                };
                self.queue(
                    &Load {
                        process,
                        ..like.clone()
                    },
                    library.clone(),
                );
            }
        }
    }

    /// A framework is copied whole, or into a wheel a version of it, so its helpers and plug-ins have to work as well.
    pub fn queue_framework(&mut self, like: &Load, library: &Name) {
        let Some(framework) =
            app::enclosing_framework(library).filter(|framework| !self.holds(framework))
        else {
            return;
        };
        let version = if self.job.package.is_wheel() {
            app::version_dir(library)
        } else {
            None
        };
        let is_copied = |path: &Name| {
            version.is_none() || app::version_dir(path).is_none_or(|own| Some(own) == version)
        };
        if !self.queued.insert((
            version.clone().unwrap_or(framework.clone()),
            like.process.arch,
        )) {
            return;
        }
        for file in audit::binaries_in(self.machine, &framework) {
            if file.file.path != *library
                && is_copied(&file.file.path)
                && file
                    .binary
                    .images
                    .iter()
                    .any(|image| Some(image.arch) == like.process.arch)
            {
                self.queue(like, file.file.path);
            }
        }
    }
}
