//! Orders an audit's simulated loads so that clients come before their libraries. A *slice* is one
//! architecture's code in a file, and a *client* is a slice that depends on a library.
//!
//! This is a topological sort by file name, done in rounds that can run in parallel. Within a
//! round, programs are listed first. A library is held back while any slice that has not been
//! loaded yet names it as a dependency. Usually that client then brings the library in, with the
//! rpaths that it would really inherit, and the library needs no load of its own. If only
//! dependency cycles remain, the first remaining slice is loaded to break them.

use std::ops::Range;

use foldhash::HashMap;

use crate::model::{Arch, Name};

/// An architecture family and a file name.
type Key = (Arch, Name);

/// What the sort needs to know about one slice.
pub struct SliceNames {
    pub is_program: bool,
    /// The names by which a client may refer to it.
    pub known_as: Vec<Key>,
    /// The names of its dependencies.
    pub needed: Vec<Key>,
}

/// The state of the sort. Slices are identified by their index in `slices`.
pub struct LoadOrder {
    slices: Vec<SliceNames>,
    by_name: HashMap<Key, Vec<usize>>,
    /// For each name, how many slices need it and have not been loaded yet.
    waiting_clients: HashMap<Key, usize>,
    is_loaded: Vec<bool>,
    is_loaded_by_program: Vec<bool>,
    /// The candidates for the next round.
    ready: Vec<usize>,
    /// The slices not yet considered for breaking a cycle. Starts as all of them.
    cycle_breakers: Range<usize>,
}

impl LoadOrder {
    pub fn new(slices: Vec<SliceNames>) -> Self {
        let mut by_name: HashMap<Key, Vec<usize>> = HashMap::default();
        let mut waiting_clients: HashMap<Key, usize> = HashMap::default();
        for (id, slice) in slices.iter().enumerate() {
            for name in &slice.known_as {
                by_name.entry(name.clone()).or_default().push(id);
            }
            for name in &slice.needed {
                *waiting_clients.entry(name.clone()).or_default() += 1;
            }
        }
        Self {
            by_name,
            waiting_clients,
            is_loaded: vec![false; slices.len()],
            is_loaded_by_program: vec![false; slices.len()],
            ready: (0..slices.len()).collect(),
            cycle_breakers: 0..slices.len(),
            slices,
        }
    }

    /// Returns the slices to load next, in parallel. Call [`Self::record_load`] for each of them
    /// before the next round.
    pub fn next_round(&mut self) -> Option<Vec<usize>> {
        let mut round = std::mem::take(&mut self.ready);
        round.retain(|&id| !self.is_loaded[id] && !self.has_unloaded_client(id));
        round.sort_unstable_by_key(|&id| (!self.slices[id].is_program, id));
        round.dedup();
        if round.is_empty() {
            // `find` advances the range, so no slice is considered twice.
            round.push(self.cycle_breakers.find(|&id| !self.is_loaded[id])?);
        }
        Some(round)
    }

    /// Records that loading `start` brought in the slices `loaded_with_it`. Returns false if it is
    /// a library that a program's load already included, as happens when the program uses a symlink
    /// with another name.
    pub fn record_load(&mut self, start: usize, loaded_with_it: &[usize]) -> bool {
        let is_program = self.slices[start].is_program;
        if self.is_loaded_by_program[start] && !is_program {
            return false;
        }
        for &id in loaded_with_it.iter().chain([&start]) {
            self.is_loaded_by_program[id] |= is_program;
            if std::mem::replace(&mut self.is_loaded[id], true) {
                continue;
            }
            for name in &self.slices[id].needed {
                let count = self.waiting_clients.get_mut(name).expect("counted in new");
                *count -= 1;
                if *count == 0
                    && let Some(libraries) = self.by_name.get(name)
                {
                    self.ready.extend(libraries);
                }
            }
        }
        true
    }

    fn has_unloaded_client(&self, id: usize) -> bool {
        let mut names = self.slices[id].known_as.iter();
        names.any(|name| self.waiting_clients.get(name).is_some_and(|&n| n > 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes each slice's name, which is empty for a program, and its dependencies.
    fn order(slices: &[(&str, &[&str])]) -> LoadOrder {
        let key = |name: &&str| (Arch::Arm64, Name::from(*name));
        let slice = |(name, needed): &(&str, &[&str])| SliceNames {
            is_program: name.is_empty(),
            known_as: vec![key(name)],
            needed: needed.iter().map(key).collect(),
        };
        LoadOrder::new(slices.iter().map(slice).collect())
    }

    #[test]
    fn a_library_waits_for_its_clients_and_a_cycle_is_entered_once() {
        let mut order = order(&[
            ("a", &[]),
            ("b", &["c"]),
            ("c", &["b"]),
            ("d", &[]),
            ("", &["a"]),
        ]);
        assert_eq!(order.next_round(), Some(vec![4, 3]));
        // The program has not found its library.
        assert!(order.record_load(4, &[]) && order.record_load(3, &[]));
        assert_eq!(order.next_round(), Some(vec![0]));
        assert!(order.record_load(0, &[]));
        assert_eq!(order.next_round(), Some(vec![1]));
        assert!(order.record_load(1, &[2]));
        assert_eq!(order.next_round(), None);
    }

    #[test]
    fn a_library_that_a_program_loads_by_another_name_is_not_loaded_alone() {
        let mut order = order(&[("a", &[]), ("", &["link"])]);
        assert_eq!(order.next_round(), Some(vec![1, 0]));
        assert!(order.record_load(1, &[0]));
        assert!(!order.record_load(0, &[]));
    }
}
