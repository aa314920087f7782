//! The search for one name: `DT_RPATH`s, `LD_LIBRARY_PATH`, `DT_RUNPATH`, the cache, the default directories.

use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rustix::io::Errno;

use super::candidate;
use super::installation::{Installation, Resident};
use super::{ldconfig, policy};
use crate::loader::Machine;
use crate::loader::elf::files::{self, Abi};
use crate::loader::elf::{MAX_ATTEMPTS, PATH_MAX, VARIABLE, tokens};
use crate::loader::long_run_path::{FEWEST_DIRS, Listed, LongRunPath};
use crate::model::elf::Elf;
use crate::model::{
    Absences, Attempt, FileRef, Graph, Image, Name, NodeId, Outcome, Process, Rule,
};
use crate::vfs::{Case, LookupError};

#[derive(Default)]
pub struct Searched {
    pub tried: Vec<Attempt>,
    pub found: Option<(FileRef, Arc<Image>)>,
}

struct Dir {
    path: Name,
    rule: Rule,
    /// Why nothing in it is opened.
    barred: Option<Outcome>,
}

/// One image's run path.
struct RunPath {
    dirs: Rc<[Dir]>,
    /// Made when it is first searched, if it is long.
    long: Option<Rc<LongRunPath>>,
    /// The nearest image above this one whose `DT_RPATH` has anything to add.
    inherits: Option<NodeId>,
    is_inherited: bool,
}

pub struct Search<'a> {
    pub machine: &'a Machine,
    pub process: &'a Process,
    pub glibc: &'a Installation,
    pub abi: Abi,
    /// A known host is in `dlopen`.
    pub by_dlopen: bool,
    /// The candidates so far, by `Attempt::weight`.
    attempts: usize,
    /// What was tried in vain since the last attempt that was recorded.
    passed: Option<Box<Absences>>,
    variable: Rc<[Dir]>,
    defaults: Rc<[Dir]>,
    /// By node.
    run_paths: Vec<RunPath>,
    /// The hwcaps subdirectories that each directory has.
    subdirs: HashMap<Name, Rc<[Name]>>,
}

impl<'a> Search<'a> {
    pub fn new(
        machine: &'a Machine,
        process: &'a Process,
        glibc: &'a Installation,
        abi: Abi,
    ) -> Self {
        let default = |path: &Name| Dir {
            path: path.clone(),
            rule: Rule::DefaultDir,
            barred: None,
        };
        Self {
            machine,
            process,
            glibc,
            abi,
            by_dlopen: false,
            attempts: 0,
            passed: None,
            variable: Rc::new([]),
            defaults: glibc.default_dirs.iter().map(default).collect(),
            run_paths: Vec::new(),
            subdirs: HashMap::default(),
        }
    }

    /// Takes in `LD_LIBRARY_PATH`, whose `$ORIGIN` is the executable's.
    pub fn read_variable(&mut self, graph: &Graph) {
        let list = self
            .process
            .variable(VARIABLE)
            .filter(|list| !list.is_empty());
        if let Some(list) = list.filter(|_| graph.context.restriction.is_none()) {
            let entries: Vec<_> = list
                .split(|byte| b":;".contains(byte))
                .map(Name::new)
                .collect();
            self.variable = self.dirs(graph, graph.context.executable, &entries, |_| {
                Rule::Variable(VARIABLE)
            });
        }
    }

    /// Takes in the run path of the graph's newest node.
    pub fn add_node(&mut self, graph: &Graph) {
        let owner = self.run_paths.len();
        let node = &graph.nodes[owner];
        let dirs = self.dirs(graph, Some(owner), node.rpaths(), |entry| Rule::Rpath {
            owner,
            entry: entry.clone(),
        });
        let is_inherited =
            !dirs.is_empty() && !elf_of(graph, Some(owner)).is_some_and(|elf| elf.has_runpath);
        let mut inherits = node.parent.and_then(|parent| self.first_rpath(parent));
        // A long chain of libraries with one and the same DT_RPATH would otherwise cost its length squared.
        let repeats = |above: &&RunPath| {
            above
                .dirs
                .iter()
                .map(|f| &f.path)
                .eq(dirs.iter().map(|f| &f.path))
        };
        if let Some(above) = inherits
            .map(|above| &self.run_paths[above])
            .filter(|_| is_inherited)
            .filter(repeats)
        {
            inherits = above.inherits;
        }
        self.run_paths.push(RunPath {
            dirs,
            long: None,
            inherits,
            is_inherited,
        });
    }

    fn first_rpath(&self, node: NodeId) -> Option<NodeId> {
        if self.run_paths[node].is_inherited {
            Some(node)
        } else {
            self.run_paths[node].inherits
        }
    }

    fn dirs(
        &self,
        graph: &Graph,
        owner: Option<NodeId>,
        entries: &[Name],
        rule: impl Fn(&Name) -> Rule,
    ) -> Rc<[Dir]> {
        let mut seen = HashSet::default();
        let dirs = entries.iter().map(|entry| {
            let (path, barred) = self.expand(graph, owner, entry);
            let len = path
                .iter()
                .rposition(|&byte| byte != b'/')
                .map_or(path.len().min(1), |last| last + 1);
            Dir {
                path: Name::new(&path[..len]),
                rule: rule(entry),
                barred,
            }
        });
        dirs.filter(|dir| seen.insert(dir.path.clone())).collect()
    }

    /// `text` with its tokens replaced, and why the loader would not use it.
    pub fn expand(
        &self,
        graph: &Graph,
        owner: Option<NodeId>,
        text: &Name,
    ) -> (Name, Option<Outcome>) {
        let Some(path) = tokens::expand(
            text,
            owner.map(|owner| &graph.nodes[owner].dir),
            &graph.elf_setting,
        ) else {
            return (
                text.clone(),
                Some(if owner.is_none() {
                    Outcome::HostUnknown
                } else {
                    Outcome::Absent
                }),
            );
        };
        // A hard link would move a setuid program's $ORIGIN anywhere, so it may lead only into the default directories.
        let is_trusted = || {
            owner != graph.context.executable || self.glibc.is_in_default_dir(&path.normalized())
        };
        let is_forbidden = graph.context.restriction.is_some()
            && tokens::uses_origin(text)
            && !(tokens::only_starts_with_origin(text) && is_trusted());
        (path, is_forbidden.then_some(Outcome::Forbidden))
    }

    /// `name` has had its tokens expanded.
    pub fn find(&mut self, graph: &Graph, client: Option<NodeId>, name: &Name) -> Searched {
        let mut searched = Searched::default();
        if name.contains(&b'/') {
            let _ = self.attempt(&mut searched, name.clone(), &Rule::AsWritten);
        } else if self
            .by_name(&mut searched, graph, client, name)
            .is_continue()
            && !self.glibc.installed
            && (policy::is_part_of_glibc(name)
                || self
                    .process
                    .usual_libraries
                    .iter()
                    .any(|usual| name == usual))
        {
            let path = self.glibc.default_dirs[0].join(name);
            searched
                .tried
                .retain(|attempt| attempt.rule != Rule::DefaultDir);
            searched
                .tried
                .push(Attempt::new(path, Rule::DefaultDir, Outcome::Assumed));
        }
        searched
    }

    pub fn is_past_limit(&self) -> bool {
        self.attempts > MAX_ATTEMPTS
    }

    fn record(&mut self, searched: &mut Searched, attempt: Attempt) -> ControlFlow<()> {
        self.attempts += Attempt::weight(&attempt.path);
        searched.tried.push(Attempt {
            after: self.passed.take(),
            ..attempt
        });
        if self.is_past_limit() {
            Break(())
        } else {
            Continue(())
        }
    }

    fn by_name(
        &mut self,
        searched: &mut Searched,
        graph: &Graph,
        client: Option<NodeId>,
        name: &Name,
    ) -> ControlFlow<()> {
        let elf = elf_of(graph, client);
        let has_runpath = elf.is_some_and(|elf| elf.has_runpath);
        let mut next = client
            .filter(|_| !has_runpath)
            .and_then(|client| self.first_rpath(client));
        while let Some(owner) = next {
            self.in_run_path(searched, graph, owner, name)?;
            next = self.run_paths[owner].inherits;
        }
        self.in_dirs(
            searched,
            self.variable.clone().iter().map(|dir| (dir, None)),
            name,
        )?;
        if let Some(client) = client.filter(|_| has_runpath) {
            self.in_run_path(searched, graph, client, name)?;
        }
        let uses_defaults = !elf.is_some_and(|elf| elf.flags.no_default_dirs);
        if let Some(path) = self.in_package(name).filter(|_| uses_defaults) {
            self.attempt(searched, path, &Rule::LdCache)?;
        }
        if let Some(path) = self
            .cached(name)
            .filter(|path| uses_defaults || !self.glibc.is_in_default_dir(path))
        {
            self.attempt(searched, path, &Rule::LdCache)?;
        }
        if uses_defaults {
            self.in_dirs(
                searched,
                self.defaults.clone().iter().map(|dir| (dir, None)),
                name,
            )
        } else {
            Continue(())
        }
    }

    fn in_run_path(
        &mut self,
        searched: &mut Searched,
        graph: &Graph,
        owner: NodeId,
        name: &Name,
    ) -> ControlFlow<()> {
        let dirs = self.run_paths[owner].dirs.clone();
        // A package that is not installed yet adds to every directory.
        if dirs.len() < FEWEST_DIRS || self.process.installed_package.is_some() {
            return self.in_dirs(searched, dirs.iter().map(|dir| (dir, None)), name);
        }
        let long = self.run_paths[owner].long.take().unwrap_or_else(|| {
            let (target, process) = (&self.machine.target, self.process);
            let listed = dirs.iter().map(|dir| Listed {
                prefix: if dir.path.is_empty() || dir.path == "/" {
                    dir.path.clone()
                } else {
                    Name::concat(&[&dir.path, b"/"])
                },
                rule: dir.rule.clone(),
                is_plain: dir.barred.is_none() && self.subdirs_of(&dir.path).is_empty(),
            });
            Rc::new(LongRunPath::new(target, process, graph, listed))
        });
        let stops = self.run_paths[owner]
            .long
            .insert(long)
            .stops(name, PATH_MAX);
        self.in_dirs(
            searched,
            stops
                .into_iter()
                .map(|(index, after)| (&dirs[index], after)),
            name,
        )
    }

    /// Each directory comes with those before it that need no look.
    fn in_dirs<'f>(
        &mut self,
        searched: &mut Searched,
        dirs: impl Iterator<Item = (&'f Dir, Option<Box<Absences>>)>,
        name: &Name,
    ) -> ControlFlow<()> {
        for (
            Dir {
                path: dir,
                rule,
                barred,
            },
            after,
        ) in dirs
        {
            self.attempts += after.as_deref().map_or(0, Absences::weight);
            self.passed = after;
            let inside = |tail: &Name| {
                if dir.is_empty() {
                    tail.clone()
                } else {
                    dir.join(tail)
                }
            };
            if let Some(outcome) = barred {
                self.record(
                    searched,
                    Attempt::new(inside(name), rule.clone(), outcome.clone()),
                )?;
                continue;
            }
            for subdir in self.subdirs_of(dir).iter() {
                self.attempt(searched, inside(&subdir.join(name)), rule)?;
            }
            self.attempt(searched, inside(name), rule)?;
            // `open_path` gives up the rest of a list on any error but ENOENT and EACCES in a directory that exists,
            // and it takes every relative directory to exist.
            let is_odd = match searched.tried[searched.tried.len() - 1].outcome {
                Outcome::BrokenLink { loops, .. } => loops,
                Outcome::Errno(errno) => errno != Errno::ACCESS.raw_os_error(),
                _ => false,
            };
            if is_odd && (!dir.is_absolute() || self.machine.target.dir(dir).is_some()) {
                break;
            }
        }
        Continue(())
    }

    fn subdirs_of(&mut self, dir: &Name) -> Rc<[Name]> {
        let list = || {
            let real = self.machine.target.dir(&self.process.absolute(dir));
            let exists = |sub: &&Name| {
                real.as_ref()
                    .is_some_and(|at| self.machine.target.dir(&at.join(sub)).is_some())
            };
            self.glibc.subdirs.iter().filter(exists).cloned().collect()
        };
        self.subdirs.entry(dir.clone()).or_insert_with(list).clone()
    }

    /// What the cache will offer from a package, once its installation has run `ldconfig`.
    fn in_package(&self, name: &Name) -> Option<Name> {
        let (target, package) = (
            &self.machine.target,
            self.process.installed_package.as_ref()?,
        );
        let own = ldconfig::listed_in(target, &package.join("etc/ld.so.conf.d"));
        let dirs = [
            own,
            ldconfig::configured_dirs(target),
            self.glibc.default_dirs.clone(),
        ]
        .concat();
        let mut paths = dirs.into_iter().map(|dir| dir.join(name));
        let is_there = |path: &Name| {
            !matches!(
                target.lookup(&Name::concat(&[package, path]), Case::Exact),
                Err(LookupError::Absent)
            )
        };
        paths.find(is_there)
    }

    /// The cache offers one path, the best for this processor, and no second if that one fails.
    fn cached(&self, name: &Name) -> Option<Name> {
        let cache = self.glibc.cache(self.machine, self.abi.big_endian)?;
        let subdirs = &self.glibc.subdirs;
        let ranked = cache.entries(name).filter_map(|entry| {
            let by_file = || Resident::at(self.machine, &entry.path, self.abi.arch).is_some();
            let dir = entry.path.parent();
            let is_in = |sub: &Name| {
                dir.strip_suffix(&**sub)
                    .is_some_and(|above| above.ends_with(b"/"))
            };
            let rank = if entry.needs_hwcaps {
                subdirs.iter().position(is_in)?
            } else {
                subdirs.len()
            };
            policy::cache_flags_fit(self.abi.arch, entry.flags)
                .unwrap_or_else(by_file)
                .then_some((rank, entry.path))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, path)| path)
    }

    fn attempt(&mut self, searched: &mut Searched, path: Name, rule: &Rule) -> ControlFlow<()> {
        let outcome = match files::open(self.machine, self.process, self.abi, &path) {
            Ok((file, image)) => candidate::refusal(&image, self.glibc.release, self.by_dlopen)
                .unwrap_or_else(|| {
                    searched.found = Some((file, image));
                    Outcome::Loaded
                }),
            Err(outcome) => outcome,
        };
        let flow = if candidate::ends_search(&outcome) {
            Break(())
        } else {
            Continue(())
        };
        self.record(searched, Attempt::new(path, rule.clone(), outcome))?;
        flow
    }
}

pub fn elf_of(graph: &Graph, node: Option<NodeId>) -> Option<&Elf> {
    graph.nodes[node?].image.as_ref()?.elf()
}
