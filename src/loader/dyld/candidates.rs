//! Generates the *candidates* for one load path: the paths that dyld tries, in its order (R7-R20,
//! R46). This corresponds to dyld's `forEachPath` and `forEachPathVariant`.
//!
//! Candidates are passed to a handler one at a time, because the first usually wins and the rpath
//! chain can be long. Every function returns `Break` as soon as the handler does.

use std::ops::ControlFlow::{self, Continue};
use std::sync::LazyLock;

use bstr::ByteSlice;
use memchr::memmem::FinderRev;

use super::environment::*;
use super::walk::{DyldState, LoadOptions};
use crate::model::macho::Platform;
use crate::model::{Kind, MissingPaths, Name, NodeId, Outcome, Purpose, Rule};

/// From macOS 13, parts of the system are on a separate volume, the OS cryptex, which is mounted
/// here.
pub const CRYPTEX: &[u8] = b"/System/Volumes/Preboot/Cryptexes/OS";
/// The prefix of the system libraries for Mac Catalyst and iOS apps.
pub const IOS_SUPPORT: &[u8] = b"/System/iOSSupport";

pub struct Candidate {
    pub path: Name,
    pub rule: Rule,
    /// The path is not looked up in the shared cache.
    pub disk_only: bool,
    /// Why dyld skips the path without trying it.
    pub skipped: Option<Outcome>,
    /// The candidates just before this one that are known to be absent. See `long_rpaths.rs`.
    pub absent_before: Option<Box<MissingPaths>>,
}

/// R7: for a framework path such as `/a/N.framework/Versions/A/N`, the part from `N.framework` on.
pub fn framework_tail(path: &Name) -> Option<Name> {
    suffixed_framework_tail(path, b"")
}

/// R7: like [`framework_tail`], but the last component may also be N followed by `suffix`, the
/// value of `DYLD_IMAGE_SUFFIX`.
fn suffixed_framework_tail(path: &Name, suffix: &[u8]) -> Option<Name> {
    static ENDING: LazyLock<FinderRev> = LazyLock::new(|| FinderRev::new(".framework/"));
    let end = ENDING.rfind(&**path)?;
    let start = path[..end].rfind_byte(b'/').map_or(0, |slash| slash + 1);
    let (_, leaf) = path.parent_and_leaf();
    let rest = leaf.strip_prefix(&path[start..end])?;
    (rest.is_empty() || rest == suffix).then(|| Name::new(&path[start..]))
}

/// R9: the default fallback directories, the local one first and then the system's.
pub fn default_dirs(is_framework: bool) -> [&'static str; 2] {
    if is_framework {
        ["/Library/Frameworks", "/System/Library/Frameworks"]
    } else {
        ["/usr/local/lib", "/usr/lib"]
    }
}

/// R19: expands `@executable_path` followed by `rest`. dyld collapses leading `/..` components as
/// text, but never removes the top-level directory.
pub fn from_executable(dir: &Name, mut rest: &[u8]) -> Name {
    let mut dir = dir.clone();
    while let Some(shorter) = rest
        .strip_prefix(b"/..")
        .filter(|after| after.first().is_none_or(|&byte| byte == b'/'))
        && dir.parent() != "/"
    {
        (dir, rest) = (dir.parent(), shorter);
    }
    under(&dir, rest)
}

/// Appends `rest`, which is empty or starts with a slash, to `dir`.
fn under(dir: &Name, rest: &[u8]) -> Name {
    if *dir == "/" && !rest.is_empty() {
        Name::new(rest)
    } else {
        Name::concat(&[dir, rest])
    }
}

/// R11: a `DYLD_IMAGE_SUFFIX` goes before the last dot of the file name, as in `libx_debug.dylib`.
fn with_suffix(path: &Name, suffix: &[u8]) -> Name {
    let leaf = path.len() - path.leaf().len();
    let dot = path[leaf..]
        .rfind_byte(b'.')
        .map_or(path.len(), |dot| leaf + dot);
    Name::concat(&[&path[..dot], suffix, &path[dot..]])
}

/// Generates the candidates for `name`.
pub struct PathGenerator<'a, T> {
    dyld: &'a DyldState<'a>,
    options: &'a LoadOptions,
    name: &'a Name,
    handler: &'a mut dyn FnMut(Candidate) -> ControlFlow<T>,
}

impl<'a, T> PathGenerator<'a, T> {
    pub fn new(
        dyld: &'a DyldState<'a>,
        options: &'a LoadOptions,
        name: &'a Name,
        handler: &'a mut dyn FnMut(Candidate) -> ControlFlow<T>,
    ) -> Self {
        Self {
            dyld,
            options,
            name,
            handler,
        }
    }

    fn framework_tail(&self) -> Option<Name> {
        suffixed_framework_tail(self.name, self.dyld.variables.only_suffix())
    }

    /// R8, steps 1 to 4: the environment variables, the versioned override, and the name itself.
    pub fn main_steps(&mut self) -> ControlFlow<T> {
        let (dyld, name) = (self.dyld, self.name);
        // R46: only dyld2 has `LD_LIBRARY_PATH` and `DYLD_ROOT_PATH`.
        if self.options.purpose == Purpose::Open && !name.contains(&b'/') {
            self.in_variable(LD_LIBRARY_PATH)?;
        }
        if name.is_absolute() {
            for root in dyld.variables.list(ROOT_PATH) {
                let path = Name::concat(&[root, name]);
                self.with_suffixes(&path, &Rule::Variable(ROOT_PATH))?;
            }
        }
        if self.framework_tail().is_some() {
            self.in_variable(FRAMEWORK_PATH)?;
        } else {
            self.in_variable(LIBRARY_PATH)?;
        }
        if let Some((path, variable)) = dyld.versioned.get(name) {
            return self.emit(path.clone(), Rule::Variable(variable));
        }
        if !name.starts_with(b"@") {
            self.ios_support()?;
        }
        if dyld.policy.has_cryptex()
            && (!name.starts_with(b"@") || dyld.policy.tries_at_paths_literally())
        {
            self.on_disk_only(name, Rule::OnDisk)?;
            self.on_disk_only(&Name::concat(&[CRYPTEX, name]), Rule::Cryptex)?;
        }
        self.with_suffixes(name, &Rule::AsWritten)
    }

    /// R8, step 5, and R9: the fallback directories. R14, R15: an inserted library does not get the
    /// defaults, and `dlopen` of a path usually gets no fallbacks at all.
    pub fn fallbacks(&mut self) -> ControlFlow<T> {
        let (dyld, name) = (self.dyld, self.name);
        let is_framework = self.framework_tail().is_some();
        let opens_path = self.options.purpose == Purpose::Open && name.contains(&b'/');
        // macOS 12 still gives `dlopen` of a path the default fallbacks, but ignores the variables.
        let is_macos_12 = dyld.policy.0.major == 12;
        if dyld.versioned.contains_key(name) || (opens_path && !is_framework && !is_macos_12) {
            return Continue(());
        }
        let variable = if is_framework {
            FALLBACK_FRAMEWORK_PATH
        } else {
            FALLBACK_LIBRARY_PATH
        };
        if dyld.variables.is_set(variable) && !(opens_path && is_macos_12) {
            return self.in_variable(variable);
        }
        // An unknown host is assumed to be built with a recent SDK.
        let client = self.options.client.and_then(|client| dyld.macho(client));
        let uses_defaults = client.map_or(!dyld.policy.since(13, 0), |client| {
            dyld.policy.has_default_fallbacks(client)
        });
        if !uses_defaults || self.options.purpose == Purpose::Insert {
            return Continue(());
        }
        let dirs = self.default_fallbacks(is_framework);
        self.in_dirs(&dirs, &Rule::DefaultFallback)
    }

    /// R9, R46: the fallback directories that apply if no environment variable replaces them.
    fn default_fallbacks(&self, is_framework: bool) -> Vec<Name> {
        let dyld = self.dyld;
        let [local, system] = default_dirs(is_framework);
        if dyld.platform != Platform::MACOS {
            let policy = dyld.policy;
            // These differ by platform, and changed in macOS 15.4 and again in 15.5.
            let (has_local, has_system) = match dyld.platform {
                Platform::DRIVERKIT => (false, false),
                _ if is_framework => (false, true),
                device if device.is_device() => (true, !policy.since(15, 4) || policy.since(15, 5)),
                Platform::CATALYST => (policy.since(15, 5), !policy.since(15, 5)),
                _ => (policy.since(15, 4), !policy.since(15, 5)),
            };
            let dirs = [has_local.then_some(local), has_system.then_some(system)];
            return dirs.into_iter().flatten().map(Name::from).collect();
        }
        if dyld.security.no_local_fallbacks {
            return vec![system.into()];
        }
        if !dyld.policy.is_dyld2() {
            return vec![local.into(), system.into()];
        }
        let (in_home, network) = if is_framework {
            ("Library/Frameworks", Some("/Network/Library/Frameworks"))
        } else {
            ("lib", None)
        };
        let home = dyld.process.variable("HOME").map(|home| home.join(in_home));
        let others = [local].into_iter().chain(network).chain([system]);
        home.into_iter().chain(others.map(Name::from)).collect()
    }

    fn in_variable(&mut self, variable: &'static str) -> ControlFlow<T> {
        self.in_dirs(
            self.dyld.variables.list(variable),
            &Rule::Variable(variable),
        )
    }

    /// R7: tries the name's framework tail, or else its file name, in each of `dirs`. A fallback
    /// that equals the name is not tried again.
    fn in_dirs(&mut self, dirs: &[Name], rule: &Rule) -> ControlFlow<T> {
        let is_fallback = matches!(
            rule,
            Rule::DefaultFallback | Rule::Variable(FALLBACK_LIBRARY_PATH | FALLBACK_FRAMEWORK_PATH)
        );
        for dir in dirs {
            let tail = self.framework_tail().unwrap_or_else(|| self.name.leaf());
            let path = Name::concat(&[dir, b"/", &tail]);
            if !is_fallback || path != *self.name {
                self.with_suffixes(&path, rule)?;
            }
        }
        Continue(())
    }

    /// R8, step 3a: a Catalyst or iOS process looks under `/System/iOSSupport` first.
    fn ios_support(&mut self) -> ControlFlow<T> {
        if !matches!(self.dyld.platform, Platform::CATALYST | Platform::IOS)
            || self.name.is_under(IOS_SUPPORT)
        {
            return Continue(());
        }
        let path = Name::concat(&[IOS_SUPPORT, self.name]);
        if self.dyld.policy.has_cryptex() {
            self.on_disk_only(&path, Rule::IosSupport)?;
            self.on_disk_only(&Name::concat(&[CRYPTEX, &path]), Rule::Cryptex)?;
        }
        self.with_suffixes(&path, &Rule::IosSupport)
    }

    /// `path` with each image suffix and then without, unexpanded and bypassing the shared cache.
    fn on_disk_only(&mut self, path: &Name, rule: Rule) -> ControlFlow<T> {
        let suffixes = self.dyld.variables.list(IMAGE_SUFFIX).iter();
        let suffixed = suffixes.map(|suffix| with_suffix(path, suffix));
        for path in suffixed.chain([path.clone()]) {
            (self.handler)(Candidate {
                path,
                rule: rule.clone(),
                disk_only: true,
                skipped: None,
                absent_before: None,
            })?;
        }
        Continue(())
    }

    /// R11: `path` with each image suffix and then without. Tokens are expanded afterward.
    fn with_suffixes(&mut self, path: &Name, rule: &Rule) -> ControlFlow<T> {
        let is_dlopen = *rule == Rule::AsWritten && self.options.purpose == Purpose::Open;
        let suffixes = self.dyld.variables.list(IMAGE_SUFFIX).iter();
        let suffixed = suffixes.map(|suffix| (with_suffix(path, suffix), true));
        for (path, has_suffix) in suffixed.chain([(path.clone(), false)]) {
            let is_relative = !path.is_absolute() && !path.starts_with(b"@");
            if is_dlopen && is_relative && (!has_suffix || self.dyld.policy.is_dyld2()) {
                self.dlopen_relative(&path)?;
            } else {
                self.expand(path, rule)?;
            }
        }
        Continue(())
    }

    /// R15: `dlopen` first treats a relative path as if it started with `@rpath/`.
    fn dlopen_relative(&mut self, path: &Name) -> ControlFlow<T> {
        self.in_rpath_chain(path)?;
        if self.dyld.policy.since(13, 0) {
            self.emit(Name::concat(&[b"/usr/lib/", path]), Rule::DefaultFallback)?;
        }
        let forbidden = self
            .dyld
            .security
            .forbids_at_paths
            .then_some(Outcome::Forbidden);
        self.emit_or_skip(path.clone(), Rule::AsWritten, forbidden)
    }

    /// R16: expands the token at the start of `path`, if there is one.
    fn expand(&mut self, path: Name, rule: &Rule) -> ControlFlow<T> {
        let (dyld, purpose) = (self.dyld, self.options.purpose);
        // R14: only `@executable_path` is expanded for an inserted library.
        let is_inserted = purpose == Purpose::Insert;
        if !is_inserted
            && let Some(rest) = path.after("@loader_path")
            && let Some(client) = self.options.client
        {
            self.at_loader_path(client, rest, rule_for_token(rule, Rule::LoaderPath))
        } else if purpose == Purpose::Open && path.is_under("@loader_path") {
            self.emit_or_skip(path, rule.clone(), Some(Outcome::HostUnknown))
        } else if let Some(rest) = path.after("@executable_path") {
            let rule = rule_for_token(rule, Rule::ExecutablePath);
            if !dyld.security.forbids_at_paths
                && let Some(executable) = dyld.graph.context.executable
            {
                self.in_unresolved_dir(executable, rest, &rule)?;
            }
            self.at_executable_path(&path, rest, rule)
        } else if !is_inserted && let Some(tail) = path.strip_prefix(b"@rpath/") {
            self.in_rpath_chain(tail)?;
            // This list is empty except in dyld2.
            for dir in dyld.variables.list(LD_LIBRARY_PATH) {
                self.emit(dir.join(tail), Rule::Variable(LD_LIBRARY_PATH))?;
            }
            Continue(())
        } else if path.starts_with(b"@") && !path.starts_with(b"@rpath/") && !dyld.policy.is_dyld2()
        {
            // dyld4 does not try a path whose token it cannot expand.
            Continue(())
        } else {
            self.emit(path, rule.clone())
        }
    }

    fn at_loader_path(&mut self, client: NodeId, rest: &[u8], rule: Rule) -> ControlFlow<T> {
        self.in_unresolved_dir(client, rest, &rule)?;
        let dir = &self.dyld.graph.nodes[client].dir;
        self.emit(under(dir, rest), rule.clone())?;
        if let Some(dir) = self.old_framework_dir(client) {
            self.emit(under(&dir, rest), rule)?;
        }
        Continue(())
    }

    /// R46: dyld2 first expands a token to the image's directory with its symlinks unresolved.
    fn in_unresolved_dir(&mut self, image: NodeId, rest: &[u8], rule: &Rule) -> ControlFlow<T> {
        let dir = self.dyld.states[image].reached_as.parent();
        if self.dyld.policy.is_dyld2() && dir != self.dyld.graph.nodes[image].dir {
            self.emit(under(&dir, rest), rule.clone())?;
        }
        Continue(())
    }

    /// R20: if `client` is an old framework at `F/Versions/V/N`, the directory `F`.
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
        let graph = &self.dyld.graph;
        match graph.context.executable {
            None => self.emit_or_skip(unexpanded.clone(), rule, Some(Outcome::HostUnknown)),
            Some(_) if self.dyld.security.forbids_at_paths => {
                self.emit_or_skip(unexpanded.clone(), rule, Some(Outcome::Forbidden))
            }
            Some(executable) if self.dyld.policy.is_dyld2() => {
                self.emit(under(&graph.nodes[executable].dir, rest), rule)
            }
            Some(executable) => {
                self.emit(from_executable(&graph.nodes[executable].dir, rest), rule)
            }
        }
    }

    /// R17: `tail` in the client's own rpaths, and then in those of each image above it.
    fn in_rpath_chain(&mut self, tail: &[u8]) -> ControlFlow<T> {
        let dyld = self.dyld;
        let chain =
            std::iter::successors(self.options.client, |&id| dyld.states[id].next_with_rpaths);
        for owner in chain {
            let node = &dyld.graph.nodes[owner];
            // R44: dyld4 puts the image that a launch or a `dlopen` starts from into the chain
            // twice.
            let purpose = dyld.graph.edges[node.loaded_by].purpose;
            let is_repeated = matches!(purpose, Purpose::Launch | Purpose::Open)
                && !(dyld.graph.context.executable == Some(owner) && self.options.under_insertion)
                && !dyld.policy.is_dyld2();
            let times = if is_repeated { 2 } else { 1 };
            for _ in 0..times {
                match dyld.long_rpaths(self.options, owner, tail) {
                    Some(long) => long.for_each_candidate(tail, self.handler)?,
                    None => self.in_rpaths_of(owner, tail)?,
                }
            }
        }
        Continue(())
    }

    pub fn in_rpaths_of(&mut self, owner: NodeId, tail: &[u8]) -> ControlFlow<T> {
        for entry in self.dyld.graph.nodes[owner].rpaths() {
            self.in_rpath(owner, entry, tail)?;
        }
        Continue(())
    }

    /// R18: `@loader_path` in an rpath is the directory of `owner`, whichever image is the client.
    /// R35: a restricted process may not use every kind of rpath.
    fn in_rpath(&mut self, owner: NodeId, entry: &Name, tail: &[u8]) -> ControlFlow<T> {
        let dyld = self.dyld;
        let rule = Rule::Rpath {
            owner,
            entry: entry.clone(),
        };
        let path = Name::concat(&[entry, if entry.ends_with(b"/") { b"" } else { b"/" }, tail]);
        let forbidden = dyld.security.forbids_at_paths.then_some(Outcome::Forbidden);
        if let Some(rest) = path.after("@loader_path") {
            let is_executable = dyld.graph.context.executable == Some(owner);
            let forbidden = if is_executable { forbidden } else { None };
            self.emit_or_skip(under(&dyld.graph.nodes[owner].dir, rest), rule, forbidden)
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
            self.emit_or_skip(path, rule, forbidden)
        }
    }

    fn emit(&mut self, path: Name, rule: Rule) -> ControlFlow<T> {
        self.emit_or_skip(path, rule, None)
    }

    fn emit_or_skip(&mut self, path: Name, rule: Rule, skipped: Option<Outcome>) -> ControlFlow<T> {
        (self.handler)(Candidate {
            path,
            rule,
            disk_only: false,
            skipped,
            absent_before: None,
        })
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
