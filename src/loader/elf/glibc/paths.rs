//! Parses the lists of directories that glibc searches: `LD_LIBRARY_PATH`, each image's `DT_RPATH`
//! or `DT_RUNPATH`, and the defaults. `search.rs` then uses them.
//!
//! The *owner* of a list is the image whose directory `$ORIGIN` stands for. The images *above* an
//! image are the one that loaded it, the one that loaded that, and so on.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::installation::GlibcInstallation;
use super::walk::GlibcWalk;
use crate::loader::elf::files::elf_of;
use crate::loader::elf::search::{PathElement, SearchPath};
use crate::loader::elf::{LD_LIBRARY_PATH, tokens};
use crate::model::{Name, NodeId, Outcome, Rule};

/// The lists of directories in one process.
#[derive(Default)]
pub struct GlibcPaths {
    pub library_path: Rc<SearchPath>,
    pub defaults: Rc<SearchPath>,
    /// Indexed by node.
    pub rpaths: Vec<NodeRpaths>,
    /// For each directory searched so far, the hwcaps subdirectories that exist in it.
    hwcaps_subdirs: RefCell<HashMap<Name, Rc<[Name]>>>,
}

/// One image's `DT_RPATH` or `DT_RUNPATH`.
pub struct NodeRpaths {
    pub list: Rc<SearchPath>,
    /// The list is a nonempty `DT_RPATH`, so it applies to the images below too.
    is_inheritable: bool,
    /// The nearest image above this one whose `DT_RPATH` has to be searched as well.
    pub inherits_from: Option<NodeId>,
}

impl GlibcPaths {
    pub fn new(glibc: &GlibcInstallation) -> Self {
        let defaults = glibc.default_dirs.iter().map(|path| PathElement {
            path: path.clone(),
            rule: Rule::DefaultDir,
            skipped: None,
        });
        Self {
            defaults: SearchPath::new(defaults.collect()),
            ..Self::default()
        }
    }

    /// The nearest image with a `DT_RPATH`, from `node` upward.
    pub fn nearest_rpath(&self, node: NodeId) -> Option<NodeId> {
        if self.rpaths[node].is_inheritable {
            return Some(node);
        }
        self.rpaths[node].inherits_from
    }
}

impl GlibcWalk<'_> {
    /// Parses `LD_LIBRARY_PATH`, in which `$ORIGIN` is the executable's directory.
    pub fn read_library_path(&mut self) {
        if let Some(list) = self.trusted_variable(LD_LIBRARY_PATH)
            && !list.is_empty()
        {
            let entries = list.split(|byte| b":;".contains(byte));
            let entries = entries.map(|entry| (Name::new(entry), Rule::Variable(LD_LIBRARY_PATH)));
            self.state.paths.library_path = self.parse_list(self.graph.context.executable, entries);
        }
    }

    /// Parses the rpaths of the graph's newest node.
    pub fn read_rpaths(&mut self, owner: NodeId) {
        let (node, paths) = (&self.graph.nodes[owner], &self.state.paths);
        let entries = node.rpaths().iter().cloned();
        let entries = entries.map(|entry| (entry.clone(), Rule::Rpath { owner, entry }));
        let list = self.parse_list(Some(owner), entries);
        let has_runpath = elf_of(&self.graph, owner).is_some_and(|elf| elf.has_runpath);
        let is_inheritable = !list.dirs.is_empty() && !has_runpath;
        let mut inherits_from = node.parent.and_then(|parent| paths.nearest_rpath(parent));
        // Skip an identical list. Otherwise a long chain of libraries that all have the same
        // `DT_RPATH` would take quadratic time.
        if is_inheritable && let Some(above) = inherits_from {
            let above = &paths.rpaths[above];
            let dirs_above = above.list.dirs.iter().map(|dir| &dir.path);
            if dirs_above.eq(list.dirs.iter().map(|dir| &dir.path)) {
                inherits_from = above.inherits_from;
            }
        }
        self.state.paths.rpaths.push(NodeRpaths {
            list,
            is_inheritable,
            inherits_from,
        });
    }

    /// Expands the tokens in each entry, strips trailing slashes and drops duplicates.
    fn parse_list(
        &self,
        owner: Option<NodeId>,
        entries: impl Iterator<Item = (Name, Rule)>,
    ) -> Rc<SearchPath> {
        let (mut dirs, mut seen) = (Vec::new(), HashSet::default());
        for (entry, rule) in entries {
            let (mut path, skipped) = self.expand_tokens(owner, &entry);
            if path.ends_with(b"/") {
                // `/` itself keeps its slash.
                let last_kept = path.iter().rposition(|&byte| byte != b'/').unwrap_or(0);
                path = Name::new(&path[..=last_kept]);
            }
            if seen.insert(path.clone()) {
                dirs.push(PathElement {
                    path,
                    rule,
                    skipped,
                });
            }
        }
        SearchPath::new(dirs)
    }

    /// Expands the tokens in a name or rpath of `owner`. Also returns why the loader would skip the
    /// result, if it would.
    pub fn expand_tokens(&self, owner: Option<NodeId>, text: &Name) -> (Name, Option<Outcome>) {
        let graph = &self.graph;
        let origin = owner.map(|owner| &graph.nodes[owner].dir);
        let path = match tokens::expand(text, origin, &graph.elf_load_info) {
            Some(path) => path,
            None if owner.is_none() => return (text.clone(), Some(Outcome::HostUnknown)),
            None => return (text.clone(), Some(Outcome::Absent)),
        };
        if graph.context.restriction.is_none() || !tokens::uses_origin(text) {
            return (path, None);
        }
        // A hard link could move a setuid program's $ORIGIN anywhere, so the expanded path must be
        // inside a default directory.
        let is_trusted = owner != graph.context.executable
            || self.state.glibc.is_in_default_dir(&path.normalized());
        let is_allowed = is_trusted && tokens::only_starts_with_origin(text);
        (path, (!is_allowed).then_some(Outcome::Forbidden))
    }

    /// The subdirectories for this processor, such as `glibc-hwcaps/x86-64-v3`, that `dir` has.
    pub fn hwcaps_subdirs(&self, dir: &Name) -> Rc<[Name]> {
        let target = &self.machine.target;
        let mut cache = self.state.paths.hwcaps_subdirs.borrow_mut();
        let existing = cache.entry(dir.clone()).or_insert_with(|| {
            let Some(real) = target.dir(&self.process.absolute(dir)) else {
                return Rc::default();
            };
            let subdirs = self.state.glibc.hwcaps_subdirs.iter();
            let existing = subdirs.filter(|subdir| target.dir(&real.join(subdir)).is_some());
            existing.cloned().collect()
        });
        existing.clone()
    }
}
