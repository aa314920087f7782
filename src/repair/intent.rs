//! The swaps of one build of a library for another that are the repair. Any other swap is a regression.

use foldhash::HashSet;

use super::regression::{LoadState, Moved, moved_back};
use crate::loader;
use crate::model::{Name, Swap};

#[derive(Default)]
pub struct Intent {
    /// A client and its dependency, as they are today, and the library that it is to get. `None` is the system's.
    replacements: HashSet<(Name, Name, Option<Name>)>,
    /// The libraries that any client may do without, if it works with another.
    released: HashSet<Name>,
    /// The dependencies that users supply, and that may resolve to anything here, or to nothing.
    given_up: HashSet<Name>,
    /// The directories that the user has named as the source of libraries.
    offered: Vec<Name>,
    /// The programs that may take an offered library in place of the system's.
    takers: HashSet<Name>,
}

impl Intent {
    /// Lets a dependency resolve to `library`, or with `None` to the system's, whatever it resolves to today.
    pub fn replace(&mut self, client: &Name, dependency: &Name, library: Option<&Name>) {
        self.replacements
            .insert((client.clone(), dependency.clone(), library.cloned()));
    }

    pub fn release(&mut self, library: &Name) {
        self.released.insert(library.clone());
    }

    pub fn give_up(&mut self, dependency: &Name) {
        self.given_up.insert(dependency.clone());
    }

    pub fn has_given_up(&self, dependency: &Name) -> bool {
        self.given_up.contains(dependency)
    }

    /// Lets programs that do not start take the libraries in `dirs` in place of the system's.
    pub fn offer(&mut self, dirs: &[Name], programs: HashSet<Name>) {
        (self.offered, self.takers) = (dirs.to_vec(), programs);
    }

    /// `before` is the load in which the old library is found.
    pub fn allows(&self, before: &LoadState, swap: &Swap, copy: Moved) -> bool {
        let new = moved_back(&swap.new, copy);
        let is_replaced_by = |library| {
            self.replacements
                .contains(&(swap.client.clone(), swap.dependency.clone(), library))
        };
        let takes_offer = !before.works
            && self.takers.contains(&before.subject)
            && loader::is_system_of_any(&swap.old)
            && self.offered.iter().any(|dir| new.is_under(dir))
            && !(loader::ALL.iter()).any(|loader| loader.is_part_of_runtime(&swap.dependency));
        takes_offer
            || self.released.contains(&swap.old)
            || is_replaced_by(Some(new.clone()))
            || loader::is_system_of_any(&new) && is_replaced_by(None)
    }
}
