//! Records which swaps are intended. A *swap* is a dependency that resolves to a different build of
//! its library once the plan is applied. The regression check rejects every other swap.

use foldhash::HashSet;

use super::regression::{LoadState, OutputCopy, moved_back};
use crate::loader;
use crate::model::{Name, Swap};

/// A dependency of `client`, both as they are today, and the library it may resolve to afterward.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Replacement {
    client: Name,
    dependency: Name,
    /// `None` stands for any system library.
    pub library: Option<Name>,
}

impl Replacement {
    pub fn new(client: &Name, dependency: &Name, library: Option<&Name>) -> Self {
        Self {
            client: client.clone(),
            dependency: dependency.clone(),
            library: library.cloned(),
        }
    }
}

#[derive(Default)]
pub struct Intent {
    pub replacements: HashSet<Replacement>,
    /// The libraries that any other build may replace, for any client.
    pub replaceable: HashSet<Name>,
    /// The dependencies that users supply. They may resolve to anything here, or to nothing.
    pub left_to_user: HashSet<Name>,
    /// The `--search` directories.
    search_dirs: Vec<Name>,
    /// The programs that may get a library from `search_dirs` in place of the system's.
    failing_programs: HashSet<Name>,
}

impl Intent {
    /// Allows `programs`, which do not start today, to prefer libraries in `dirs` to the system's.
    pub fn allow_search_dirs(&mut self, dirs: &[Name], programs: HashSet<Name>) {
        (self.search_dirs, self.failing_programs) = (dirs.to_vec(), programs);
    }

    /// Whether a swap is intended. `before` is the load that has the old library.
    pub fn allows(&self, before: &LoadState, swap: &Swap, copy: OutputCopy) -> bool {
        let new = moved_back(&swap.new, copy);
        let is_replaced_by = |library| {
            let replacement = Replacement::new(&swap.client, &swap.dependency, library);
            self.replacements.contains(&replacement)
        };
        self.replaceable.contains(&swap.old)
            || is_replaced_by(Some(&new))
            || (loader::is_any_system_path(&new) && is_replaced_by(None))
            || (new.is_under_any(&self.search_dirs) && self.may_use_search_dirs(before, swap))
    }

    /// A program that does not start may trade a system library for one from `--search`, unless
    /// that is part of the C runtime.
    fn may_use_search_dirs(&self, before: &LoadState, swap: &Swap) -> bool {
        let is_failing_program = !before.works && self.failing_programs.contains(&before.subject);
        let mut loaders = loader::ALL.iter();
        is_failing_program
            && loader::is_any_system_path(&swap.old)
            && !loaders.any(|loader| loader.is_part_of_runtime(&swap.dependency))
    }
}
