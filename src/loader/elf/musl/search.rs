//! The search for one name: `LD_LIBRARY_PATH`, the run paths of the client and all above it, the system's directories.

use std::rc::Rc;
use std::sync::Arc;

use bstr::ByteSlice;
use foldhash::HashSet;
use rustix::io::Errno;

use super::installation::Installation;
use crate::loader::Machine;
use crate::loader::elf::files::{self, Abi};
use crate::loader::elf::{MAX_ATTEMPTS, PATH_MAX, VARIABLE};
use crate::loader::long_run_path::{FEWEST_DIRS, Listed, LongRunPath};
use crate::model::*;

/// The loader builds each path in a buffer of this size, and passes over one that does not fit.
const PATH_BUFFER: usize = 512;

pub type Found = (FileRef, Arc<Image>);

struct Dir {
    path: Name,
    rule: Rule,
    is_forbidden: bool,
}

struct List {
    dirs: Vec<Dir>,
    long: Option<LongRunPath>,
}

impl List {
    fn short(dirs: Vec<Dir>) -> Rc<Self> {
        Rc::new(Self { dirs, long: None })
    }

    /// The directories to try, each with those before it that need no look.
    fn stops(&self, name: &Name) -> impl Iterator<Item = (&Dir, Option<Box<Absences>>)> + use<'_> {
        let (listed, each) = match &self.long {
            Some(long) => (long.stops(name, PATH_BUFFER), &[][..]),
            None => (Vec::new(), &self.dirs[..]),
        };
        let listed = listed
            .into_iter()
            .map(|(index, after)| (&self.dirs[index], after));
        listed.chain(each.iter().map(|dir| (dir, None)))
    }
}

pub struct Search<'a> {
    pub machine: &'a Machine,
    pub process: &'a Process,
    pub abi: Abi,
    variable: Rc<List>,
    defaults: Rc<List>,
    /// By node: its own directories, and the nearest image above it that has others.
    run_paths: Vec<(Rc<List>, Option<NodeId>)>,
    attempts: usize,
}

/// Empty entries are skipped, and no token has a meaning here.
fn dirs(list: &[u8], rule: &Rule, is_forbidden: bool) -> Vec<Dir> {
    let entries = list
        .split(|byte| b":\n".contains(byte))
        .filter(|entry| !entry.is_empty());
    entries
        .map(|entry| Dir {
            path: Name::new(entry),
            rule: rule.clone(),
            is_forbidden,
        })
        .collect()
}

/// `$ORIGIN` is the only token, and counts even as the start of a longer word. `None` for any other `$`.
pub fn expand(entry: &[u8], origin: &[u8]) -> Option<Name> {
    let mut parts = entry.split_str("$");
    let mut expanded = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let rest = part
            .strip_prefix(b"ORIGIN")
            .or(part.strip_prefix(b"{ORIGIN}"))?;
        if expanded.len() < PATH_MAX {
            expanded.extend([origin, rest].concat());
        }
    }
    Some(Name::new(expanded))
}

/// An entry with a token that the loader does not know, for which it drops the whole run path.
pub fn voiding_entry(rpaths: &[Name]) -> Option<&Name> {
    rpaths.iter().find(|entry| expand(entry, b"").is_none())
}

/// The loader maps any file with a dynamic section, even a program.
pub fn refusal(image: &Image) -> Option<Outcome> {
    matches!(image.kind, Kind::Other(_)).then_some(Outcome::WrongKind(image.kind))
}

/// The first file that can be opened decides, even if it is for another architecture.
fn goes_on_after(outcome: &Outcome) -> bool {
    let harmless = [Errno::NOTDIR, Errno::ACCESS, Errno::NAMETOOLONG].map(Errno::raw_os_error);
    match outcome {
        Outcome::Absent | Outcome::Outside(_) | Outcome::Forbidden => true,
        Outcome::BrokenLink { loops, .. } => !loops,
        Outcome::Errno(errno) => harmless.contains(errno),
        _ => false,
    }
}

impl<'a> Search<'a> {
    pub fn new(
        machine: &'a Machine,
        process: &'a Process,
        musl: &Installation,
        abi: Abi,
        is_secure: bool,
    ) -> Self {
        let list = process
            .variable(VARIABLE)
            .filter(|_| !is_secure)
            .cloned()
            .unwrap_or_default();
        Self {
            machine,
            process,
            abi,
            variable: List::short(dirs(&list, &Rule::Variable(VARIABLE), false)),
            defaults: List::short(dirs(&musl.dirs, &Rule::DefaultDir, false)),
            run_paths: Vec::new(),
            attempts: 0,
        }
    }

    /// Takes in the run path of the graph's newest node, whose `$ORIGIN` is the directory of `opened`, as it is spelt.
    pub fn add_node(&mut self, graph: &Graph, opened: &Name) {
        let owner = self.run_paths.len();
        let (node, origin) = (
            &graph.nodes[owner],
            &opened[..opened.rfind_byte(b'/').unwrap_or(0)],
        );
        let entries = if voiding_entry(node.rpaths()).is_some() {
            &[]
        } else {
            node.rpaths()
        };
        // Whoever starts a privileged program chooses its path, so one `$ORIGIN` costs it the whole run path.
        let is_forbidden = graph.context.restriction.is_some()
            && (graph.context.executable == Some(owner) || !opened.is_absolute())
            && entries.iter().any(|entry| entry.contains(&b'$'));
        let of_entry = |entry: &Name| {
            let rule = Rule::Rpath {
                owner,
                entry: entry.clone(),
            };
            dirs(
                &expand(entry, origin).unwrap_or_default(),
                &rule,
                is_forbidden,
            )
        };
        let mut seen = HashSet::default();
        let own: Vec<Dir> = entries
            .iter()
            .flat_map(of_entry)
            .filter(|dir| seen.insert(dir.path.clone()))
            .collect();
        // A long chain of libraries with one and the same run path would otherwise cost its length squared.
        let above = node.parent.and_then(|parent| {
            let (theirs, further) = &self.run_paths[parent];
            let adds_nothing =
                theirs.dirs.iter().all(|dir| seen.contains(&dir.path)) && !is_forbidden;
            if adds_nothing { *further } else { Some(parent) }
        });
        let listed = own.iter().map(|dir| Listed {
            prefix: Name::concat(&[&dir.path, b"/"]),
            rule: dir.rule.clone(),
            is_plain: !dir.is_forbidden,
        });
        // A package that is not installed yet adds to every directory.
        let is_long = own.len() >= FEWEST_DIRS && self.process.installed_package.is_none();
        let long =
            is_long.then(|| LongRunPath::new(&self.machine.target, self.process, graph, listed));
        self.run_paths
            .push((Rc::new(List { dirs: own, long }), above));
    }

    pub fn is_past_limit(&self) -> bool {
        self.attempts > MAX_ATTEMPTS
    }

    pub fn find(&mut self, client: Option<NodeId>, name: &Name) -> (Vec<Attempt>, Option<Found>) {
        if name.contains(&b'/') {
            let (outcome, found) = self.open(name);
            return (
                vec![Attempt::new(name.clone(), Rule::AsWritten, outcome)],
                found,
            );
        }
        let owners = std::iter::successors(client, |&owner| self.run_paths[owner].1);
        let lists: Vec<Rc<List>> = std::iter::once(&self.variable)
            .chain(owners.map(|owner| &self.run_paths[owner].0))
            .chain([&self.defaults])
            .cloned()
            .collect();
        let mut tried = Vec::new();
        for (dir, after) in lists.iter().flat_map(|list| list.stops(name)) {
            let path = Name::concat(&[&dir.path, b"/", name]);
            let (outcome, found) = match dir.is_forbidden {
                true => (Outcome::Forbidden, None),
                false if path.len() >= PATH_BUFFER => {
                    (Outcome::Errno(Errno::NAMETOOLONG.raw_os_error()), None)
                }
                false => self.open(&path),
            };
            self.attempts += Attempt::weight(&path) + after.as_deref().map_or(0, Absences::weight);
            let is_last = !goes_on_after(&outcome) || self.is_past_limit();
            tried.push(Attempt {
                after,
                ..Attempt::new(path, dir.rule.clone(), outcome)
            });
            if is_last {
                return (tried, found);
            }
        }
        (tried, None)
    }

    fn open(&self, path: &Name) -> (Outcome, Option<Found>) {
        match files::open(self.machine, self.process, self.abi, path) {
            Ok(found) => {
                refusal(&found.1).map_or((Outcome::Loaded, Some(found)), |refusal| (refusal, None))
            }
            Err(outcome) => (outcome, None),
        }
    }
}
