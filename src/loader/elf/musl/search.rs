//! musl's search for one library, as in its `load_library`.
//!
//! A name that contains a slash is opened as a path. Any other name is searched for in this order:
//!
//! 1. `LD_LIBRARY_PATH`.
//! 2. The `DT_RUNPATH` or `DT_RPATH` of the client and of each image above it.
//! 3. The system's directories.
//!
//! The *client* is the image that needs the library. The images *above* it are the one that loaded
//! it, the one that loaded that, and so on.

use std::rc::Rc;

use bstr::ByteSlice;
use foldhash::HashSet;
use rustix::io::Errno;

use super::installation::MuslInstallation;
use super::walk::MuslWalk;
use crate::loader::elf::search::{PathElement, SearchPath, SearchRecord};
use crate::loader::elf::startup::Startup;
use crate::loader::elf::{LD_LIBRARY_PATH, PATH_MAX};
use crate::loader::rpath_index::DirToIndex;
use crate::model::*;

/// musl builds each path in a buffer of this size, and skips a path that does not fit.
const PATH_BUFFER: usize = 512;

/// The lists of directories in one process.
pub struct MuslPaths {
    library_path: Rc<SearchPath>,
    defaults: Rc<SearchPath>,
    /// Indexed by node.
    rpaths: Vec<NodeRpaths>,
}

struct NodeRpaths {
    list: Rc<SearchPath>,
    /// The next image above this one whose rpaths are searched.
    next_owner: Option<NodeId>,
}

impl MuslPaths {
    pub fn new(startup: &Startup, musl: &MuslInstallation) -> Self {
        let library_path = match startup.process.variable(LD_LIBRARY_PATH) {
            Some(list) if startup.restriction.is_none() => {
                split_list(list, &Rule::Variable(LD_LIBRARY_PATH), None)
            }
            _ => Vec::new(),
        };
        Self {
            library_path: SearchPath::new(library_path),
            defaults: SearchPath::new(split_list(&musl.system_dirs, &Rule::DefaultDir, None)),
            rpaths: Vec::new(),
        }
    }
}

impl MuslWalk<'_> {
    /// Parses the rpaths of the graph's newest node. Its `$ORIGIN` is the directory part of
    /// `opened`, even if that is relative.
    pub fn read_rpaths(&mut self, owner: NodeId, opened: &Name) {
        let (node, context) = (&self.graph.nodes[owner], &self.graph.context);
        let origin = &opened[..opened.rfind_byte(b'/').unwrap_or(0)];
        let entries = match entry_with_unknown_token(node.rpaths()) {
            Some(_) => &[],
            None => node.rpaths(),
        };
        // The user who starts a privileged program controls its path and its working directory. If
        // any entry depends on those through `$ORIGIN`, musl ignores the whole list.
        let is_forbidden = context.restriction.is_some()
            && (context.executable == Some(owner) || !opened.is_absolute())
            && entries.iter().any(|entry| entry.contains(&b'$'));
        let (mut dirs, mut seen) = (Vec::new(), HashSet::default());
        for entry in entries.iter().cloned() {
            let expanded = expand_origin(&entry, origin).unwrap_or_default();
            let rule = Rule::Rpath { owner, entry };
            let skipped = is_forbidden.then_some(Outcome::Forbidden);
            dirs.extend(split_list(&expanded, &rule, skipped));
        }
        dirs.retain(|dir| seen.insert(dir.path.clone()));
        // Skip a parent that adds no directory. Otherwise a long chain of libraries that all have
        // the same rpaths would take quadratic time.
        let mut next_owner = node.parent;
        if !is_forbidden && let Some(parent) = node.parent {
            let parent = &self.state.paths.rpaths[parent];
            if parent.list.dirs.iter().all(|dir| seen.contains(&dir.path)) {
                next_owner = parent.next_owner;
            }
        }
        let list = SearchPath::new(dirs);
        self.index_if_long(&list, |dir| DirToIndex {
            prefix: Name::concat(&[&dir.path, b"/"]),
            rule: dir.rule.clone(),
            is_listable: dir.skipped.is_none(),
        });
        let rpaths = NodeRpaths { list, next_owner };
        self.state.paths.rpaths.push(rpaths);
    }

    pub fn search(&mut self, client: Option<NodeId>, name: &Name) -> SearchRecord {
        let mut search = SearchRecord::default();
        if name.contains(&b'/') {
            let outcome = self.open_library(&mut search, name);
            search.tried = vec![Attempt::new(name.clone(), Rule::AsWritten, outcome)];
            return search;
        }
        let paths = &self.state.paths;
        let owners = std::iter::successors(client, |&owner| paths.rpaths[owner].next_owner);
        let mut lists = vec![paths.library_path.clone()];
        lists.extend(owners.map(|owner| paths.rpaths[owner].list.clone()));
        lists.push(paths.defaults.clone());
        let dirs = lists.iter().flat_map(|l| l.dirs_to_try(name, PATH_BUFFER));
        for (dir, absent_before) in dirs {
            let path = Name::concat(&[&dir.path, b"/", name]);
            let outcome = if let Some(outcome) = &dir.skipped {
                outcome.clone()
            } else if path.len() >= PATH_BUFFER {
                Outcome::Errno(Errno::NAMETOOLONG.raw_os_error())
            } else {
                self.open_library(&mut search, &path)
            };
            let is_last = ends_search(&outcome);
            let mut attempt = Attempt::new(path, dir.rule.clone(), outcome);
            attempt.after = absent_before;
            if self.record(&mut search, attempt).is_break() || is_last {
                break;
            }
        }
        search
    }
}

/// Splits a list at colons and newlines, and skips empty entries. Tokens are not expanded.
fn split_list(list: &[u8], rule: &Rule, skipped: Option<Outcome>) -> Vec<PathElement> {
    list.split(|byte| b":\n".contains(byte))
        .filter(|entry| !entry.is_empty())
        .map(|entry| PathElement {
            path: Name::new(entry),
            rule: rule.clone(),
            skipped: skipped.clone(),
        })
        .collect()
}

/// Expands `$ORIGIN`, even at the start of a longer word. Returns `None` if `entry` has any other
/// `$`, since musl knows no other token.
pub fn expand_origin(entry: &[u8], origin: &[u8]) -> Option<Name> {
    let mut parts = entry.split_str("$");
    let mut expanded = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let braced = part.strip_prefix(b"{ORIGIN}");
        let rest = part.strip_prefix(b"ORIGIN").or(braced)?;
        // A longer path cannot be opened anyway, so it need not grow further.
        if expanded.len() < PATH_MAX {
            expanded.extend([origin, rest].concat());
        }
    }
    Some(Name::new(expanded))
}

/// The first entry with a token that musl does not know. It makes musl ignore all of `rpaths`.
pub fn entry_with_unknown_token(rpaths: &[Name]) -> Option<&Name> {
    let mut entries = rpaths.iter();
    entries.find(|entry| expand_origin(entry, b"").is_none())
}

/// The first file that can be opened ends the search, even if it is for another architecture. So
/// does an unexpected error.
fn ends_search(outcome: &Outcome) -> bool {
    let ignored = [Errno::NOTDIR, Errno::ACCESS, Errno::NAMETOOLONG].map(Errno::raw_os_error);
    match outcome {
        Outcome::Absent | Outcome::Outside(_) | Outcome::Forbidden => false,
        Outcome::BrokenLink { loops, .. } => *loops,
        Outcome::Errno(errno) => !ignored.contains(errno),
        _ => true,
    }
}
