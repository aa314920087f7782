//! The parts of a library search that glibc and musl share: lists of directories, and the record of
//! the paths that were tried. The order of the search is in each loader's own `search.rs`.

use std::cell::OnceCell;
use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;

use super::files::{self, ElfFile};
use super::walk::{Walk, WalkRules};
use crate::loader::rpath_index::{DirToIndex, MIN_INDEXED_DIRS, RpathIndex};
use crate::model::{Attempt, MissingPaths, Name, Outcome, Rule};

/// A list of directories: an RPATH, a RUNPATH, `LD_LIBRARY_PATH` or the default directories.
#[derive(Default)]
pub struct SearchPath {
    pub dirs: Vec<PathElement>,
    /// Maps file names to the directories that contain them, so that a long RPATH or RUNPATH is not
    /// probed in full for every library. A short list has none.
    index: OnceCell<RpathIndex>,
}

/// One directory of a [`SearchPath`], with its tokens expanded.
pub struct PathElement {
    pub path: Name,
    pub rule: Rule,
    /// Why the loader skips this directory.
    pub skipped: Option<Outcome>,
}

impl SearchPath {
    pub fn new(dirs: Vec<PathElement>) -> Rc<Self> {
        let index = OnceCell::new();
        Rc::new(Self { dirs, index })
    }

    /// The directories to try for `name`, in order. An index skips those that cannot contain it, so
    /// each comes with the ones skipped just before it. `path_max` is the loader's path limit.
    pub fn dirs_to_try(
        &self,
        name: &Name,
        path_max: usize,
    ) -> impl Iterator<Item = (&PathElement, Option<Box<MissingPaths>>)> + use<'_> {
        // One of the two lists is empty. Chaining them avoids an allocation for an unindexed list.
        let (indexed, unindexed) = match self.index.get() {
            Some(index) => (index.dirs_to_try(name, path_max), &[][..]),
            None => (Vec::new(), &self.dirs[..]),
        };
        indexed
            .into_iter()
            .map(|(position, absent_before)| (&self.dirs[position], absent_before))
            .chain(unindexed.iter().map(|dir| (dir, None)))
    }
}

/// The paths that were tried for one name, and the file that was accepted.
#[derive(Default)]
pub struct SearchRecord {
    pub tried: Vec<Attempt>,
    pub found: Option<ElfFile>,
}

impl SearchRecord {
    /// Ends a failed search by assuming that the target has a system library at `path`. That
    /// replaces the attempts in the default directories, which would contradict it.
    pub fn assume_at(&mut self, path: Name) {
        self.tried.retain(|tried| tried.rule != Rule::DefaultDir);
        let assumed = Attempt::new(path, Rule::DefaultDir, Outcome::Assumed);
        self.tried.push(assumed);
    }
}

impl<State> Walk<'_, State>
where
    Self: WalkRules,
{
    /// Gives `list` an index, if it is long and has none yet.
    pub fn index_if_long(&self, list: &SearchPath, describe: impl Fn(&PathElement) -> DirToIndex) {
        // A package that is simulated as installed adds files to directories such as /usr/lib. The
        // index lists the real directories, so it would miss those files.
        if list.dirs.len() >= MIN_INDEXED_DIRS && self.process.installed_package.is_none() {
            list.index.get_or_init(|| {
                let dirs = list.dirs.iter().map(describe);
                RpathIndex::new(&self.machine.target, self.process, &self.graph, dirs)
            });
        }
    }

    /// Opens `path` as a library. If the loader accepts the file, it is stored in `search`.
    pub fn open_library(&self, search: &mut SearchRecord, path: &Name) -> Outcome {
        match files::open(self.machine, self.process, self.abi, path) {
            Ok((_, image)) if let Some(rejection) = self.rejection(&image) => rejection,
            Ok(found) => {
                search.found = Some(found);
                Outcome::Loaded
            }
            Err(outcome) => outcome,
        }
    }

    /// Adds an attempt to `search`. Breaks if the load has reached its limit on attempts.
    pub fn record(&mut self, search: &mut SearchRecord, attempt: Attempt) -> ControlFlow<()> {
        self.search_cost += Attempt::weight(&attempt.path);
        self.search_cost += attempt.after.as_deref().map_or(0, MissingPaths::weight);
        search.tried.push(attempt);
        if self.is_past_search_limit() {
            return Break(());
        }
        Continue(())
    }

    /// Whether `name` is assumed to exist on a target whose libraries cannot be inspected.
    pub fn is_assumed_present(&self, name: &Name) -> bool {
        let mut usual = self.process.usual_libraries.iter();
        usual.any(|usual| name == usual)
    }
}
