//! Records which swaps are intended. A *swap* is a dependency that resolves to a different build of
//! its library once the plan is applied. The regression check rejects every swap that is not listed
//! here.

use foldhash::HashSet;

use super::regression::{LoadState, Moved, moved_back};
use crate::loader;
use crate::model::{Name, Swap};

#[derive(Default)]
pub struct Intent {
    /// A client, its dependency (both as they are today), and the library that the dependency may
    /// resolve to afterward. `None` stands for any system library.
    replacements: HashSet<(Name, Name, Option<Name>)>,
    /// The libraries that any other build may replace, for any client.
    replaceable: HashSet<Name>,
    /// The dependencies that users supply. They may resolve to anything here, or to nothing.
    left_to_user: HashSet<Name>,
    /// The `--search` directories.
    search_dirs: Vec<Name>,
    /// The programs that may get a library from `search_dirs` in place of the system's.
    failing_programs: HashSet<Name>,
}

impl Intent {
    /// Allows a dependency to resolve to `library`, or with `None` to the system's.
    pub fn allow_replacement(&mut self, client: &Name, dependency: &Name, library: Option<&Name>) {
        self.replacements
            .insert((client.clone(), dependency.clone(), library.cloned()));
    }

    /// Allows another build to replace `library`.
    pub fn allow_any_replacement(&mut self, library: &Name) {
        self.replaceable.insert(library.clone());
    }

    /// Allows a dependency to stop resolving.
    pub fn allow_missing(&mut self, dependency: &Name) {
        self.left_to_user.insert(dependency.clone());
    }

    pub fn allows_missing(&self, dependency: &Name) -> bool {
        self.left_to_user.contains(dependency)
    }

    /// Allows `programs`, which do not start today, to use libraries in `dirs` in place of the
    /// system's.
    pub fn allow_search_dirs(&mut self, dirs: &[Name], programs: HashSet<Name>) {
        (self.search_dirs, self.failing_programs) = (dirs.to_vec(), programs);
    }

    /// Whether a swap is intended. `before` is the load that has the old library.
    pub fn allows(&self, before: &LoadState, swap: &Swap, copy: Moved) -> bool {
        let new = moved_back(&swap.new, copy);
        let is_replaced_by = |library| {
            self.replacements
                .contains(&(swap.client.clone(), swap.dependency.clone(), library))
        };
        // A program that does not start may trade a system library for one from `--search`, unless
        // it is part of the C runtime.
        let uses_search_dir = !before.works
            && self.failing_programs.contains(&before.subject)
            && loader::is_any_system_path(&swap.old)
            && self.search_dirs.iter().any(|dir| new.is_under(dir))
            && !(loader::ALL.iter()).any(|loader| loader.is_part_of_runtime(&swap.dependency));
        uses_search_dir
            || self.replaceable.contains(&swap.old)
            || is_replaced_by(Some(new.clone()))
            || (loader::is_any_system_path(&new) && is_replaced_by(None))
    }
}
