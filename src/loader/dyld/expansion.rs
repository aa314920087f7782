//! Expands `@loader_path`, `@executable_path` and `@rpath` (the *tokens*) in one path, and emits
//! each result as a candidate for dyld to try. `candidates.rs` decides which paths get here.
//!
//! The *client* is the image that wants the library, and the *owner* of an rpath is the image that
//! has the `LC_RPATH`. `rest` is what follows a token: it is empty or starts with a slash. Every
//! function returns `Break` as soon as a candidate ends the search.
//!
//! Rn is a rule in `docs/dyld-rules.md`. dyld4 replaced dyld2 in macOS 12.

use std::ops::ControlFlow::{self, Continue};

use super::candidates::PathGenerator;
use super::environment::LD_LIBRARY_PATH;
use super::paths::{CRYPTEX, IOS_SUPPORT, append, expand_executable_path};
use crate::model::macho::Platform;
use crate::model::{Kind, Name, NodeId, Outcome, Purpose, Rule};

impl<T> PathGenerator<'_, T> {
    /// R16: expands the token at the start of `path`, if there is one.
    pub fn expand(&mut self, path: Name, rule: &Rule) -> ControlFlow<T> {
        let (dyld, options) = (self.dyld, self.options);
        // R14: only `@executable_path` is expanded in `DYLD_INSERT_LIBRARIES`.
        let is_inserted = options.purpose == Purpose::Insert;
        if let Some(rest) = path.after("@executable_path") {
            let rule = rule_for_token(rule, Rule::ExecutablePath);
            if !dyld.security.forbids_at_paths
                && let Some(executable) = dyld.graph.context.executable
            {
                self.in_unresolved_dir(executable, rest, &rule)?;
            }
            return self.at_executable_path(&path, rest, rule);
        }
        if !is_inserted && let Some(rest) = path.after("@loader_path") {
            if let Some(client) = options.client {
                return self.at_loader_path(client, rest, rule_for_token(rule, Rule::LoaderPath));
            } else if options.purpose == Purpose::Open {
                return self.emit_skipped(path, rule.clone(), Outcome::HostUnknown);
            }
        }
        if !is_inserted && let Some(subpath) = path.strip_prefix(b"@rpath/") {
            self.in_rpath_chain(subpath)?;
            // This list is empty except in dyld2.
            for dir in dyld.variables.list(LD_LIBRARY_PATH) {
                self.emit(dir.join(subpath), Rule::Variable(LD_LIBRARY_PATH))?;
            }
            return Continue(());
        }
        // dyld4 does not try a path whose token it cannot expand.
        if path.starts_with(b"@") && !path.starts_with(b"@rpath/") && !dyld.policy.is_dyld2() {
            return Continue(());
        }
        self.emit(path, rule.clone())
    }

    fn at_loader_path(&mut self, client: NodeId, rest: &[u8], rule: Rule) -> ControlFlow<T> {
        self.in_unresolved_dir(client, rest, &rule)?;
        let dir = &self.dyld.graph.nodes[client].dir;
        self.emit(append(dir, rest), rule.clone())?;
        match self.old_framework_dir(client) {
            Some(dir) => self.emit(append(&dir, rest), rule),
            None => Continue(()),
        }
    }

    /// R46: dyld2 first expands a token to the image's directory with its symlinks unresolved.
    fn in_unresolved_dir(&mut self, image: NodeId, rest: &[u8], rule: &Rule) -> ControlFlow<T> {
        let dir = self.dyld.states[image].reached_as.parent();
        if self.dyld.policy.is_dyld2() && dir != self.dyld.graph.nodes[image].dir {
            self.emit(append(&dir, rest), rule.clone())?;
        }
        Continue(())
    }

    /// R20: if `client` is `F/Versions/A/N` and was built with an old SDK, the framework `F`.
    fn old_framework_dir(&self, client: NodeId) -> Option<Name> {
        let node = &self.dyld.graph.nodes[client];
        let (image, versions) = (node.image.as_ref()?, node.dir.parent());
        // The version directory must have a one-character name, such as `A`.
        let is_framework = image.kind == Kind::Library
            && node.dir.leaf().len() == 1
            && versions.leaf() == "Versions";
        (is_framework && self.dyld.policy.retries_outside_versions(image.macho()?))
            .then(|| versions.parent())
    }

    /// Expands `@executable_path`, or records why `unexpanded` cannot be expanded.
    fn at_executable_path(&mut self, unexpanded: &Name, rest: &[u8], rule: Rule) -> ControlFlow<T> {
        let Some(executable) = self.dyld.graph.executable() else {
            return self.emit_skipped(unexpanded.clone(), rule, Outcome::HostUnknown);
        };
        if self.dyld.security.forbids_at_paths {
            self.emit_skipped(unexpanded.clone(), rule, Outcome::Forbidden)
        } else if self.dyld.policy.is_dyld2() {
            self.emit(append(&executable.dir, rest), rule)
        } else {
            self.emit(expand_executable_path(&executable.dir, rest), rule)
        }
    }

    /// R17: `subpath` in the client's own rpaths, and then in those of each image that led to it.
    pub fn in_rpath_chain(&mut self, subpath: &[u8]) -> ControlFlow<T> {
        let (dyld, options) = (self.dyld, self.options);
        for owner in std::iter::successors(options.client, |&id| dyld.states[id].next_with_rpaths) {
            let times = if self.is_searched_twice(owner) { 2 } else { 1 };
            for _ in 0..times {
                match dyld.long_rpaths(options, owner, subpath) {
                    Some(index) => index.for_each_candidate(subpath, self.handler)?,
                    None => self.in_rpaths_of(owner, subpath)?,
                }
            }
        }
        Continue(())
    }

    /// R44: dyld4 searches the rpaths of the image that a launch or a `dlopen` starts from twice,
    /// and its error message lists both. Below an inserted library, the executable counts once.
    fn is_searched_twice(&self, owner: NodeId) -> bool {
        let graph = &self.dyld.graph;
        let is_start = [Purpose::Launch, Purpose::Open].contains(&graph.edge_to(owner).purpose);
        let is_exempt = graph.context.executable == Some(owner) && self.options.under_insertion;
        is_start && !is_exempt && !self.dyld.policy.is_dyld2()
    }

    pub fn in_rpaths_of(&mut self, owner: NodeId, subpath: &[u8]) -> ControlFlow<T> {
        let mut rpaths = self.dyld.graph.nodes[owner].rpaths().iter();
        rpaths.try_for_each(|entry| self.in_rpath(owner, entry, subpath))
    }

    /// R18: `@loader_path` in an rpath is the directory of `owner`, whichever image is the client.
    /// R35: a restricted process may not use it in the executable's rpaths, nor a relative rpath.
    fn in_rpath(&mut self, owner: NodeId, entry: &Name, subpath: &[u8]) -> ControlFlow<T> {
        let dyld = self.dyld;
        let rule = Rule::Rpath {
            owner,
            entry: entry.clone(),
        };
        let slash: &[u8] = if entry.ends_with(b"/") { b"" } else { b"/" };
        let path = Name::concat(&[entry, slash, subpath]);
        if let Some(rest) = path.after("@loader_path") {
            let expanded = append(&dyld.graph.nodes[owner].dir, rest);
            if dyld.graph.context.executable == Some(owner) {
                return self.emit_unless_forbidden(expanded, rule);
            }
            self.emit(expanded, rule)
        } else if let Some(rest) = path.after("@executable_path") {
            self.at_executable_path(&path, rest, rule)
        } else if entry.is_absolute() {
            if dyld.platform == Platform::IOS && !dyld.policy.is_dyld2() {
                self.emit(Name::concat(&[IOS_SUPPORT, &path]), Rule::IosSupport)?;
            }
            self.emit(path.clone(), rule)?;
            if dyld.policy.has_cryptex() {
                self.emit(Name::concat(&[CRYPTEX, &path]), Rule::Cryptex)?;
            }
            Continue(())
        } else {
            self.emit_unless_forbidden(path, rule)
        }
    }
}

/// The rule to record for an expanded token. A path from an environment variable keeps that
/// variable as its rule.
fn rule_for_token(rule: &Rule, token: Rule) -> Rule {
    match rule {
        Rule::AsWritten => token,
        other => other.clone(),
    }
}
