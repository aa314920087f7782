//! The order of an audit's loads. Programs go first. A library waits for as long as a file that is still unjudged
//! might load it, so that it is judged with the rpaths it would inherit.

use std::ops::Range;

use foldhash::HashMap;

use crate::model::{Arch, Name};

/// A family of architectures, and a file name.
type Key = (Arch, Name);

pub struct Slice {
    pub is_program: bool,
    /// The names by which a client may ask for it.
    pub names: Vec<Key>,
    pub wants: Vec<Key>,
}

/// It goes by the slices' places in their list.
pub struct Order {
    slices: Vec<Slice>,
    by_name: HashMap<Key, Vec<usize>>,
    /// How many unjudged slices want each name.
    clients: HashMap<Key, usize>,
    is_judged: Vec<bool>,
    is_in_program: Vec<bool>,
    /// Those that may have no client left.
    ready: Vec<usize>,
    /// Those that may be left over, since they need each other in a circle.
    in_cycles: Range<usize>,
}

impl Order {
    pub fn of(slices: Vec<Slice>) -> Self {
        let mut by_name: HashMap<Key, Vec<usize>> = HashMap::default();
        let mut clients: HashMap<Key, usize> = HashMap::default();
        for (id, slice) in slices.iter().enumerate() {
            for name in &slice.names {
                by_name.entry(name.clone()).or_default().push(id);
            }
            for name in &slice.wants {
                *clients.entry(name.clone()).or_default() += 1;
            }
        }
        Self {
            by_name,
            clients,
            is_judged: vec![false; slices.len()],
            is_in_program: vec![false; slices.len()],
            ready: (0..slices.len()).collect(),
            in_cycles: 0..slices.len(),
            slices,
        }
    }

    /// The slices that can be loaded side by side now. Each load must be admitted before the next round.
    pub fn next_round(&mut self) -> Option<Vec<usize>> {
        let mut round = std::mem::take(&mut self.ready);
        round.retain(|&id| !self.is_judged[id] && !self.is_wanted(id));
        round.sort_unstable_by_key(|&id| (!self.slices[id].is_program, id));
        round.dedup();
        if round.is_empty() {
            round.push(self.in_cycles.find(|&id| !self.is_judged[id])?);
        }
        Some(round)
    }

    /// Records the load of `root`, which had the slices `covered`. Returns whether it counts: a program may turn out
    /// to load a library that nobody seemed to want, through a link with another name.
    pub fn admit(&mut self, root: usize, covered: &[usize]) -> bool {
        let is_program = self.slices[root].is_program;
        if self.is_in_program[root] && !is_program {
            return false;
        }
        for &id in covered.iter().chain([&root]) {
            self.is_in_program[id] |= is_program;
            if std::mem::replace(&mut self.is_judged[id], true) {
                continue;
            }
            for name in &self.slices[id].wants {
                let left = self.clients.get_mut(name).expect("counted at the start");
                *left -= 1;
                if *left == 0 {
                    self.ready
                        .extend(self.by_name.get(name).into_iter().flatten());
                }
            }
        }
        true
    }

    fn is_wanted(&self, id: usize) -> bool {
        let has_client = |name| self.clients.get(name).is_some_and(|&count| count > 0);
        self.slices[id].names.iter().any(has_client)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each slice by its name, which is empty for a program, and the names that it wants.
    fn order(slices: &[(&str, &[&str])]) -> Order {
        let key = |name: &&str| (Arch::Arm64, Name::from(*name));
        let slice = |(name, wants): &(&str, &[&str])| Slice {
            is_program: name.is_empty(),
            names: vec![key(name)],
            wants: wants.iter().map(key).collect(),
        };
        Order::of(slices.iter().map(slice).collect())
    }

    #[test]
    fn a_library_waits_for_its_clients_and_a_circle_is_entered_once() {
        let mut order = order(&[
            ("a", &[]),
            ("b", &["c"]),
            ("c", &["b"]),
            ("d", &[]),
            ("", &["a"]),
        ]);
        assert_eq!(order.next_round(), Some(vec![4, 3]));
        // The program has not found its library.
        assert!(order.admit(4, &[]) && order.admit(3, &[]));
        assert_eq!(order.next_round(), Some(vec![0]));
        assert!(order.admit(0, &[]));
        assert_eq!(order.next_round(), Some(vec![1]));
        assert!(order.admit(1, &[2]));
        assert_eq!(order.next_round(), None);
    }

    #[test]
    fn a_library_that_a_program_loads_by_another_name_is_not_judged_alone() {
        let mut order = order(&[("a", &[]), ("", &["link"])]);
        assert_eq!(order.next_round(), Some(vec![1, 0]));
        assert!(order.admit(1, &[0]));
        assert!(!order.admit(0, &[]));
    }
}
