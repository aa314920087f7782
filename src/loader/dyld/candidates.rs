//! The paths that dyld tries for one name, in its order (R7-R20, R46). They are made one at a time, since the first
//! usually wins and an rpath chain can be long.

use std::ops::ControlFlow::{self, Continue};
use std::sync::LazyLock;

use bstr::ByteSlice;
use memchr::memmem::FinderRev;

use super::environment::*;
use super::visit::{DyldState, Request};
use crate::model::macho::Platform;
use crate::model::{Absences, Kind, Name, NodeId, Outcome, Purpose, Rule};

pub const CRYPTEX: &[u8] = b"/System/Volumes/Preboot/Cryptexes/OS";
const IOS_SUPPORT: &[u8] = b"/System/iOSSupport";

pub struct Candidate {
    pub path: Name,
    pub rule: Rule,
    /// The shared cache is not consulted.
    pub disk_only: bool,
    /// Why dyld does not get to try it, if it does not.
    pub skipped: Option<Outcome>,
    /// What is tried in vain just before it.
    pub after: Option<Box<Absences>>,
}

/// R7: for `…/N.framework/…/N`, the part from that directory on.
pub fn framework_tail(path: &Name) -> Option<Name> {
    suffixed_framework_tail(path, b"")
}

/// R7: the last component may also be N followed by the image suffix.
fn suffixed_framework_tail(path: &Name, suffix: &[u8]) -> Option<Name> {
    static ENDING: LazyLock<FinderRev> = LazyLock::new(|| FinderRev::new(".framework/"));
    let end = ENDING.rfind(&**path)?;
    let start = path[..end].rfind_byte(b'/').map_or(0, |slash| slash + 1);
    let (_, leaf) = path.parent_and_leaf();
    let rest = leaf.strip_prefix(&path[start..end])?;
    (rest.is_empty() || rest == suffix).then(|| Name::new(&path[start..]))
}

/// R7: what is appended to the directory of a variable or a fallback.
pub fn search_tail(path: &Name) -> Name {
    framework_tail(path).unwrap_or_else(|| path.leaf())
}

/// R9: the local directory and the system's, which old clients search last.
pub fn default_dirs(is_framework: bool) -> [&'static str; 2] {
    if is_framework {
        ["/Library/Frameworks", "/System/Library/Frameworks"]
    } else {
        ["/usr/local/lib", "/usr/lib"]
    }
}

/// R19: dyld folds the `..`s that follow `@executable_path`, though never the top directory.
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

/// `rest` is empty or starts with a slash.
fn under(dir: &Name, rest: &[u8]) -> Name {
    if *dir == "/" && !rest.is_empty() {
        Name::new(rest)
    } else {
        Name::concat(&[dir, rest])
    }
}

/// R11: an image suffix goes before the last dot of the file name.
fn with_suffix(path: &Name, suffix: &[u8]) -> Name {
    let leaf = path.len() - path.leaf().len();
    let dot = path[leaf..]
        .rfind_byte(b'.')
        .map_or(path.len(), |dot| leaf + dot);
    Name::concat(&[&path[..dot], suffix, &path[dot..]])
}

pub struct Search<'a, T> {
    pub dyld: &'a DyldState<'a>,
    pub request: &'a Request,
    pub name: &'a Name,
    /// Ends the search by breaking.
    pub offer: &'a mut dyn FnMut(Candidate) -> ControlFlow<T>,
}

impl<T> Search<'_, T> {
    fn framework_tail(&self) -> Option<Name> {
        suffixed_framework_tail(self.name, self.dyld.variables.only_suffix())
    }

    /// R8: the variables, the versioned overrides, and then the name itself.
    pub fn main_steps(&mut self) -> ControlFlow<T> {
        let (dyld, name) = (self.dyld, self.name);
        if self.request.purpose == Purpose::Open && !name.contains(&b'/') {
            self.in_dirs(
                dyld.variables.list(LD_LIBRARY_PATH),
                &Rule::Variable(LD_LIBRARY_PATH),
            )?;
        }
        for root in dyld
            .variables
            .list(ROOT_PATH)
            .iter()
            .filter(|_| name.is_absolute())
        {
            self.variants(
                &Name::concat(&[root, name]),
                &Rule::Variable(ROOT_PATH),
                false,
            )?;
        }
        let variable = if self.framework_tail().is_some() {
            FRAMEWORK_PATH
        } else {
            LIBRARY_PATH
        };
        self.in_dirs(dyld.variables.list(variable), &Rule::Variable(variable))?;
        if let Some((path, variable)) = dyld.versioned.get(name) {
            return self.emit(path.clone(), Rule::Variable(variable));
        }
        if !name.starts_with(b"@") {
            self.ios_support()?;
        }
        if dyld.policy.has_cryptex()
            && (!name.starts_with(b"@") || dyld.policy.tries_at_paths_literally())
        {
            for (path, rule) in [
                (name.clone(), Rule::OnDisk),
                (Name::concat(&[CRYPTEX, name]), Rule::Cryptex),
            ] {
                self.variants(&path, &rule, true)?;
            }
        }
        self.variants(name, &Rule::AsWritten, false)
    }

    /// R8, R9: the fallback directories come last. R14, R15: `dlopen` of a path mostly skips them.
    pub fn fallbacks(&mut self) -> ControlFlow<T> {
        let (dyld, name) = (self.dyld, self.name);
        let is_framework = self.framework_tail().is_some();
        let opens_path = self.request.purpose == Purpose::Open && name.contains(&b'/');
        let is_12 = dyld.policy.0.major == 12;
        if dyld.versioned.contains_key(name) || (opens_path && !is_framework && !is_12) {
            return Continue(());
        }
        let variable = if is_framework {
            FALLBACK_FRAMEWORK_PATH
        } else {
            FALLBACK_LIBRARY_PATH
        };
        if dyld.variables.is_set(variable) && !(opens_path && is_12) {
            return self.in_dirs(dyld.variables.list(variable), &Rule::Variable(variable));
        }
        // An unknown host is taken to be a recent one.
        let client = self.request.client.and_then(|client| dyld.macho(client));
        let applies = client.map_or(!dyld.policy.since(13, 0), |client| {
            dyld.policy.has_default_fallbacks(client)
        });
        if !applies || self.request.purpose == Purpose::Insert {
            return Continue(());
        }
        self.in_dirs(
            &self.default_fallbacks(is_framework),
            &Rule::DefaultFallback,
        )
    }

    fn default_fallbacks(&self, is_framework: bool) -> Vec<Name> {
        let dyld = self.dyld;
        let [local, system] = default_dirs(is_framework);
        let in_home = if is_framework {
            "Library/Frameworks"
        } else {
            "lib"
        };
        if dyld.platform != Platform::MACOS {
            let policy = dyld.policy;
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
        let is_dyld2 = dyld.policy.is_dyld2();
        let home = dyld
            .process
            .variable("HOME")
            .filter(|_| is_dyld2)
            .map(|home| home.join(in_home));
        let network = (is_dyld2 && is_framework).then(|| "/Network/Library/Frameworks".into());
        home.into_iter()
            .chain([local.into()])
            .chain(network)
            .chain([system.into()])
            .collect()
    }

    fn in_dirs(&mut self, dirs: &[Name], rule: &Rule) -> ControlFlow<T> {
        let is_fallback = matches!(
            rule,
            Rule::DefaultFallback | Rule::Variable(FALLBACK_LIBRARY_PATH | FALLBACK_FRAMEWORK_PATH)
        );
        for dir in dirs {
            let tail = self.framework_tail().unwrap_or_else(|| self.name.leaf());
            let path = Name::concat(&[dir, b"/", &tail]);
            if !is_fallback || path != *self.name {
                self.variants(&path, rule, false)?;
            }
        }
        Continue(())
    }

    fn ios_support(&mut self) -> ControlFlow<T> {
        if !matches!(self.dyld.platform, Platform::CATALYST | Platform::IOS)
            || self.name.is_under(IOS_SUPPORT)
        {
            return Continue(());
        }
        let path = Name::concat(&[IOS_SUPPORT, self.name]);
        if self.dyld.policy.has_cryptex() {
            self.variants(&path, &Rule::IosSupport, true)?;
            self.variants(&Name::concat(&[CRYPTEX, &path]), &Rule::Cryptex, true)?;
        }
        self.variants(&path, &Rule::IosSupport, false)
    }

    /// The path under each image suffix, then as it is. A suffix is applied before any token is expanded.
    fn variants(&mut self, path: &Name, rule: &Rule, disk_only: bool) -> ControlFlow<T> {
        let suffixed = self
            .dyld
            .variables
            .list(IMAGE_SUFFIX)
            .iter()
            .map(|suffix| (with_suffix(path, suffix), true));
        for (path, has_suffix) in suffixed.chain([(path.clone(), false)]) {
            match rule {
                _ if disk_only => (self.offer)(Candidate {
                    path,
                    rule: rule.clone(),
                    disk_only,
                    skipped: None,
                    after: None,
                })?,
                Rule::AsWritten
                    if self.request.purpose == Purpose::Open
                        && (!has_suffix || self.dyld.policy.is_dyld2())
                        && !path.is_absolute()
                        && !path.starts_with(b"@") =>
                {
                    self.opened_relative(&path)?;
                }
                _ => self.expand(path, rule)?,
            }
        }
        Continue(())
    }

    /// R15: `dlopen` takes a relative name for an `@rpath` one.
    fn opened_relative(&mut self, path: &Name) -> ControlFlow<T> {
        self.through_rpaths(path)?;
        if self.dyld.policy.since(13, 0) {
            self.emit(Name::concat(&[b"/usr/lib/", path]), Rule::DefaultFallback)?;
        }
        let forbidden = self.dyld.security.no_at_paths.then_some(Outcome::Forbidden);
        self.emit_unless(path.clone(), Rule::AsWritten, forbidden)
    }

    /// R16: replaces a leading token. A variable's entry keeps the variable as its rule.
    fn expand(&mut self, path: Name, rule: &Rule) -> ControlFlow<T> {
        let dyld = self.dyld;
        let rule_or = |own| {
            if *rule == Rule::AsWritten {
                own
            } else {
                rule.clone()
            }
        };
        let client = self
            .request
            .client
            .filter(|_| self.request.purpose != Purpose::Insert);
        if path.is_under("@loader_path")
            && self.request.client.is_none()
            && self.request.purpose == Purpose::Open
        {
            self.emit_unless(path, rule.clone(), Some(Outcome::HostUnknown))
        } else if let (Some(rest), Some(client)) = (path.after("@loader_path"), client) {
            self.as_loaded(client, rest, rule_or(Rule::LoaderPath))?;
            self.emit(
                under(&dyld.graph.nodes[client].dir, rest),
                rule_or(Rule::LoaderPath),
            )?;
            match self.outside_versions(client) {
                Some(dir) => self.emit(under(&dir, rest), rule_or(Rule::LoaderPath)),
                None => Continue(()),
            }
        } else if let Some(rest) = path.after("@executable_path") {
            if let Some(executable) = dyld
                .graph
                .context
                .executable
                .filter(|_| !dyld.security.no_at_paths)
            {
                self.as_loaded(executable, rest, rule_or(Rule::ExecutablePath))?;
            }
            self.beside_executable(&path, rest, rule_or(Rule::ExecutablePath))
        } else if let Some(tail) = path
            .strip_prefix(b"@rpath/")
            .filter(|_| self.request.purpose != Purpose::Insert)
        {
            self.through_rpaths(tail)?;
            let ld_dirs = dyld.variables.list(LD_LIBRARY_PATH);
            ld_dirs
                .iter()
                .try_for_each(|dir| self.emit(dir.join(tail), Rule::Variable(LD_LIBRARY_PATH)))
        } else if path.starts_with(b"@") && !path.starts_with(b"@rpath/") && !dyld.policy.is_dyld2()
        {
            Continue(())
        } else {
            self.emit(path, rule.clone())
        }
    }

    /// R46: dyld2 first tries the directory through which the image was reached, links and all.
    fn as_loaded(&mut self, image: NodeId, rest: &[u8], rule: Rule) -> ControlFlow<T> {
        let dir = self.dyld.states[image].reached_as.parent();
        if self.dyld.policy.is_dyld2() && dir != self.dyld.graph.nodes[image].dir {
            self.emit(under(&dir, rest), rule)?;
        }
        Continue(())
    }

    /// R20: the directory that holds an old framework's `Versions`.
    fn outside_versions(&self, client: NodeId) -> Option<Name> {
        let node = &self.dyld.graph.nodes[client];
        let image = node
            .image
            .as_ref()
            .filter(|image| image.kind == Kind::Library)?;
        let versions = node.dir.parent();
        let applies = node.dir.leaf().len() == 1 && versions.leaf() == "Versions";
        (applies && self.dyld.policy.retries_outside_versions(image.macho()?))
            .then(|| versions.parent())
    }

    fn beside_executable(&mut self, unexpanded: &Name, rest: &[u8], rule: Rule) -> ControlFlow<T> {
        let graph = &self.dyld.graph;
        match graph.context.executable {
            None => self.emit_unless(unexpanded.clone(), rule, Some(Outcome::HostUnknown)),
            Some(_) if self.dyld.security.no_at_paths => {
                self.emit_unless(unexpanded.clone(), rule, Some(Outcome::Forbidden))
            }
            Some(executable) if self.dyld.policy.is_dyld2() => {
                self.emit(under(&graph.nodes[executable].dir, rest), rule)
            }
            Some(executable) => {
                self.emit(from_executable(&graph.nodes[executable].dir, rest), rule)
            }
        }
    }

    /// R17: the client's own rpaths, then those of each image above it.
    fn through_rpaths(&mut self, tail: &[u8]) -> ControlFlow<T> {
        let dyld = self.dyld;
        let chain =
            std::iter::successors(self.request.client, |&id| dyld.states[id].next_with_rpaths);
        for owner in chain {
            let node = &dyld.graph.nodes[owner];
            // R44: dyld4 puts the image that a launch or a `dlopen` starts from into the chain twice.
            let starts_load = matches!(
                dyld.graph.edges[node.loaded_by].purpose,
                Purpose::Launch | Purpose::Open
            );
            let under_insertion =
                dyld.graph.context.executable == Some(owner) && self.request.under_insertion;
            let times = if starts_load && !under_insertion && !dyld.policy.is_dyld2() {
                2
            } else {
                1
            };
            for _ in 0..times {
                match dyld.long_rpaths(self.request, owner, tail) {
                    Some(long) => long.offer(tail, self.offer)?,
                    None => self.through_rpaths_of(owner, tail)?,
                }
            }
        }
        Continue(())
    }

    pub fn through_rpaths_of(&mut self, owner: NodeId, tail: &[u8]) -> ControlFlow<T> {
        let rpaths = self.dyld.graph.nodes[owner].rpaths();
        rpaths
            .iter()
            .try_for_each(|entry| self.through_rpath(owner, entry, tail))
    }

    /// R18: an rpath's token is relative to its owner. R35: a restricted process may not use all of them.
    fn through_rpath(&mut self, owner: NodeId, entry: &Name, tail: &[u8]) -> ControlFlow<T> {
        let dyld = self.dyld;
        let rule = Rule::Rpath {
            owner,
            entry: entry.clone(),
        };
        let path = Name::concat(&[entry, if entry.ends_with(b"/") { b"" } else { b"/" }, tail]);
        let forbidden = dyld.security.no_at_paths.then_some(Outcome::Forbidden);
        if let Some(rest) = path.after("@loader_path") {
            let forbidden = forbidden.filter(|_| dyld.graph.context.executable == Some(owner));
            self.emit_unless(under(&dyld.graph.nodes[owner].dir, rest), rule, forbidden)
        } else if let Some(rest) = path.after("@executable_path") {
            self.beside_executable(&path, rest, rule)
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
            self.emit_unless(path, rule, forbidden)
        }
    }

    fn emit(&mut self, path: Name, rule: Rule) -> ControlFlow<T> {
        self.emit_unless(path, rule, None)
    }

    fn emit_unless(&mut self, path: Name, rule: Rule, skipped: Option<Outcome>) -> ControlFlow<T> {
        (self.offer)(Candidate {
            path,
            rule,
            disk_only: false,
            skipped,
            after: None,
        })
    }
}
