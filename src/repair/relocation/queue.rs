//! Queues further simulated loads while a tree is being relocated. A binary that will be copied
//! into the tree, but that no load so far includes, must be loaded too, so that its dependencies
//! are found. A `settings` argument is an earlier load, whose process and loader the new one uses.

use super::resolve::Resolver;
use crate::diagnose::audit::{self, Load};
use crate::loader::{self, VariableRank};
use crate::model::{Arch, Graph, Name};
use crate::package::app;

impl Resolver<'_> {
    /// Queues a load of `path`, unless it is in the tree or has been queued before.
    pub fn queue(&mut self, settings: &Load, path: Name) {
        if !self.in_tree(&path) && self.queued.insert((path.clone(), settings.process.arch)) {
            let settings = settings.clone();
            self.pending.push(Load { path, ..settings });
        }
    }

    /// `DYLD_LIBRARY_PATH` can make dyld load another file in place of the tree's own. If so, this
    /// queues the load again, with the same directories moved to the fallback variables.
    pub fn queue_if_displaced(&mut self, load: &Load, graph: &Graph) {
        let subject = &graph.context.subject;
        if !self.in_tree(subject) || graph.files().any(|(_, node, _)| node.path == *subject) {
            return;
        }
        let Some(mut process) = loader::without_loader_env_vars(&load.process) else {
            return;
        };
        let variables = load.loader.constants().search_variables;
        let mut fallbacks = Vec::from_iter(variables);
        fallbacks.retain(|variable| variable.rank == VariableRank::Fallback);
        for fallback in fallbacks {
            let mut merged = Vec::from_iter(variables);
            merged.retain(|variable| variable.is_for_frameworks == fallback.is_for_frameworks);
            let lists = merged
                .iter()
                .filter_map(|variable| load.process.variable(variable.name));
            let value = Name::new(bstr::join(":", lists));
            process.env.push((fallback.name.into(), value));
        }
        if self.queued.insert((subject.clone(), process.arch)) {
            let load = load.clone();
            self.pending.push(Load { process, ..load });
        }
    }

    /// Queues a library's slices for architectures that the tree does not use, because an audit
    /// checks those too. Not in an app or a tagged wheel, which can load only certain slices.
    pub fn queue_other_slices(&mut self, settings: &Load, library: &Name) {
        let (package, top) = (self.job.package, self.job.package.top());
        let is_in_app = top.self_and_ancestors().any(|dir| app::is_app(&dir));
        let is_tagged_wheel =
            || package.is_packed() && package.declared_platforms(self.machine).is_some();
        if is_in_app || is_tagged_wheel() {
            return;
        }
        let Ok(file) = self.machine.subject(library) else {
            return;
        };
        let archs = file.binary.archs();
        for arch in [Arch::Arm64, Arch::X86_64] {
            if archs.contains(&arch)
                && settings.process.arch != Some(arch)
                && !self.tree_archs.contains(&arch)
            {
                let mut load = settings.clone();
                (load.process.arch, load.process.host) = (Some(arch), None);
                self.queue(&load, library.clone());
            }
        }
    }

    /// Queues the other binaries of the framework around `library`. A framework is copied whole
    /// (into a wheel, one version of it), so its helpers and plug-ins must work too.
    pub fn queue_framework(&mut self, settings: &Load, library: &Name) {
        let framework = app::enclosing_framework(library);
        let Some(framework) = framework.filter(|framework| !self.in_tree(framework)) else {
            return;
        };
        let is_wheel = self.job.package.is_wheel();
        let version = is_wheel.then(|| app::version_dir(library)).flatten();
        let copied = version.clone().unwrap_or(framework.clone());
        if !self.queued.insert((copied, settings.process.arch)) {
            return;
        }
        for file in audit::binaries_in(self.machine, &framework) {
            let path = &file.file.path;
            let is_copied =
                version.is_none() || app::version_dir(path).is_none_or(|dir| Some(dir) == version);
            let mut slices = file.binary.images.iter();
            let has_arch = slices.any(|slice| Some(slice.arch) == settings.process.arch);
            if path != library && is_copied && has_arch {
                self.queue(settings, file.file.path);
            }
        }
    }
}
