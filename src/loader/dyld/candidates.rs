//! Generates the *candidates* for the name of one library: the paths that dyld tries, in its order.
//! This corresponds to dyld's `forEachPath` and `forEachPathVariant`. `expansion.rs` expands the
//! tokens, such as `@rpath`.
//!
//! Candidates are passed to a handler one at a time, because the first usually wins and there can
//! be many rpaths. Every function returns `Break` as soon as the handler does.
//!
//! Rn is a rule in `docs/dyld-rules.md`. dyld4 replaced dyld2 in macOS 12.

use std::ops::ControlFlow::{self, Continue};

use super::environment::*;
use super::paths::*;
use super::state::{DyldState, LoadOptions};
use crate::model::macho::Platform;
use crate::model::{MissingPaths, Name, Outcome, Purpose, Rule};

pub struct Candidate {
    pub path: Name,
    /// The search rule that produced the path.
    pub rule: Rule,
    /// The path is not looked up in the shared cache.
    pub disk_only: bool,
    /// Why dyld skips the path without trying it.
    pub skipped: Option<Outcome>,
    /// The candidates just before this one that are known to be absent. See `long_rpaths.rs`.
    pub absent_before: Option<Box<MissingPaths>>,
}

impl Candidate {
    pub fn new(path: Name, rule: Rule) -> Self {
        Self {
            path,
            rule,
            disk_only: false,
            skipped: None,
            absent_before: None,
        }
    }
}

pub struct PathGenerator<'a, T> {
    pub dyld: &'a DyldState<'a>,
    pub options: &'a LoadOptions,
    /// The path in the load command, or the argument of `dlopen`.
    name: &'a Name,
    pub handler: &'a mut dyn FnMut(Candidate) -> ControlFlow<T>,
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

    fn framework_subpath(&self) -> Option<Name> {
        suffixed_framework_subpath(self.name, self.dyld.variables.only_suffix())
    }

    /// R8, steps 1 to 4: the environment variables, the versioned override, and the name itself.
    pub fn primary_paths(&mut self) -> ControlFlow<T> {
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
        if self.framework_subpath().is_some() {
            self.in_variable(FRAMEWORK_PATH)?;
        } else {
            self.in_variable(LIBRARY_PATH)?;
        }
        if let Some((path, variable)) = dyld.versioned.get(name) {
            return self.emit(path.clone(), Rule::Variable(variable));
        }
        let has_token = name.starts_with(b"@");
        if !has_token {
            self.under_ios_support()?;
        }
        if !has_token || dyld.policy.tries_at_paths_literally() {
            self.on_disk_and_in_cryptex(name, Rule::OnDisk)?;
        }
        self.with_suffixes(name, &Rule::AsWritten)
    }

    /// R8, step 5, and R9: the fallback directories. R14, R15: an inserted library does not get the
    /// defaults, and `dlopen` of a path usually gets no fallbacks at all.
    pub fn fallback_paths(&mut self) -> ControlFlow<T> {
        let (dyld, name) = (self.dyld, self.name);
        let is_framework = self.framework_subpath().is_some();
        let opens_path = self.options.purpose == Purpose::Open && name.contains(&b'/');
        // macOS 12 still gives `dlopen` of a path the default fallbacks, but ignores the variables.
        let is_macos_12 = dyld.policy.macos().major == 12;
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
        let uses_defaults = match self.options.client.and_then(|client| dyld.macho(client)) {
            Some(client) => dyld.policy.has_default_fallbacks(client),
            // An unknown executable is assumed to be built with a recent SDK.
            None => !dyld.policy.since_macos(13, 0),
        };
        if !uses_defaults || self.options.purpose == Purpose::Insert {
            return Continue(());
        }
        let dirs = default_fallbacks(dyld, is_framework);
        self.in_dirs(&dirs, &Rule::DefaultFallback)
    }

    fn in_variable(&mut self, variable: &'static str) -> ControlFlow<T> {
        let dirs = self.dyld.variables.list(variable);
        self.in_dirs(dirs, &Rule::Variable(variable))
    }

    /// R7: tries the file name, or a framework's `N.framework/…/N`, in each of `dirs`. A fallback
    /// that equals the name is not tried again.
    fn in_dirs(&mut self, dirs: &[Name], rule: &Rule) -> ControlFlow<T> {
        let is_fallback = match rule {
            Rule::Variable(variable) => is_fallback(variable),
            _ => *rule == Rule::DefaultFallback,
        };
        for dir in dirs {
            let subpath = self.framework_subpath().unwrap_or_else(|| self.name.leaf());
            let path = Name::concat(&[dir, b"/", &subpath]);
            if !is_fallback || path != *self.name {
                self.with_suffixes(&path, rule)?;
            }
        }
        Continue(())
    }

    /// R8, step 3a: a Catalyst or iOS process looks under `/System/iOSSupport` first.
    fn under_ios_support(&mut self) -> ControlFlow<T> {
        if !matches!(self.dyld.platform, Platform::CATALYST | Platform::IOS)
            || self.name.is_under(IOS_SUPPORT)
        {
            return Continue(());
        }
        let path = Name::concat(&[IOS_SUPPORT, self.name]);
        self.on_disk_and_in_cryptex(&path, Rule::IosSupport)?;
        self.with_suffixes(&path, &Rule::IosSupport)
    }

    /// From macOS 13, dyld first looks for a file at `path`, and at the same path in the cryptex (a
    /// second system volume). It expands no tokens for that, and bypasses the shared cache.
    fn on_disk_and_in_cryptex(&mut self, path: &Name, rule: Rule) -> ControlFlow<T> {
        if !self.dyld.policy.has_cryptex() {
            return Continue(());
        }
        self.on_disk_only(path, rule)?;
        self.on_disk_only(&Name::concat(&[CRYPTEX, path]), Rule::Cryptex)
    }

    fn on_disk_only(&mut self, path: &Name, rule: Rule) -> ControlFlow<T> {
        let suffixes = self.dyld.variables.list(IMAGE_SUFFIX).iter();
        let suffixed = suffixes.map(|suffix| insert_suffix(path, suffix));
        for path in suffixed.chain([path.clone()]) {
            let mut candidate = Candidate::new(path, rule.clone());
            candidate.disk_only = true;
            (self.handler)(candidate)?;
        }
        Continue(())
    }

    /// R11: `path` with each `DYLD_IMAGE_SUFFIX` and then without. Tokens are expanded afterward.
    fn with_suffixes(&mut self, path: &Name, rule: &Rule) -> ControlFlow<T> {
        for suffix in self.dyld.variables.list(IMAGE_SUFFIX) {
            let path = insert_suffix(path, suffix);
            if self.dyld.policy.is_dyld2() && self.is_relative_dlopen(&path, rule) {
                self.dlopen_relative(&path)?;
            } else {
                self.expand(path, rule)?;
            }
        }
        if self.is_relative_dlopen(path, rule) {
            return self.dlopen_relative(path);
        }
        self.expand(path.clone(), rule)
    }

    fn is_relative_dlopen(&self, path: &Name, rule: &Rule) -> bool {
        let is_relative = !path.is_absolute() && !path.starts_with(b"@");
        is_relative && *rule == Rule::AsWritten && self.options.purpose == Purpose::Open
    }

    /// R15: `dlopen` first treats a relative path as if it started with `@rpath/`.
    fn dlopen_relative(&mut self, path: &Name) -> ControlFlow<T> {
        self.in_rpath_chain(path)?;
        if self.dyld.policy.since_macos(13, 0) {
            self.emit(Name::concat(&[b"/usr/lib/", path]), Rule::DefaultFallback)?;
        }
        self.emit_unless_forbidden(path.clone(), Rule::AsWritten)
    }

    pub fn emit(&mut self, path: Name, rule: Rule) -> ControlFlow<T> {
        (self.handler)(Candidate::new(path, rule))
    }

    /// Emits a path that dyld does not try, so that the report can say `why`.
    pub fn emit_skipped(&mut self, path: Name, rule: Rule, why: Outcome) -> ControlFlow<T> {
        let mut candidate = Candidate::new(path, rule);
        candidate.skipped = Some(why);
        (self.handler)(candidate)
    }

    /// R35: emits a path that a process may not use if it forbids `@` paths.
    pub fn emit_unless_forbidden(&mut self, path: Name, rule: Rule) -> ControlFlow<T> {
        if self.dyld.security.forbids_at_paths {
            return self.emit_skipped(path, rule, Outcome::Forbidden);
        }
        self.emit(path, rule)
    }
}

/// R9, R46: the fallback directories that apply if no environment variable replaces them.
fn default_fallbacks(dyld: &DyldState, is_framework: bool) -> Vec<Name> {
    let ([local, system], in_home) = if is_framework {
        (FRAMEWORK_FALLBACKS, "Library/Frameworks")
    } else {
        (LIBRARY_FALLBACKS, "lib")
    };
    let since_15_4 = dyld.policy.since_macos(15, 4);
    let since_15_5 = dyld.policy.since_macos(15, 5);
    let dirs: &[&str] = match dyld.platform {
        Platform::MACOS if dyld.security.no_local_fallbacks => &[system],
        Platform::MACOS if dyld.policy.is_dyld2() => {
            let home = dyld.process.variable("HOME").map(|home| home.join(in_home));
            let network = is_framework.then_some("/Network/Library/Frameworks");
            let others = [Some(local), network, Some(system)].into_iter().flatten();
            return home.into_iter().chain(others.map(Name::from)).collect();
        }
        Platform::MACOS => &[local, system],
        Platform::DRIVERKIT => &[],
        _ if is_framework => &[system],
        // On the other platforms, the library directories changed in macOS 15.4 and again in 15.5.
        device if device.is_device() && since_15_4 && !since_15_5 => &[local],
        device if device.is_device() => &[local, system],
        _ if since_15_5 => &[local],
        Platform::CATALYST => &[system],
        _ if since_15_4 => &[local, system],
        _ => &[system],
    };
    dirs.iter().map(Name::new).collect()
}
