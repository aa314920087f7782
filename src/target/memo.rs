//! A map that threads fill as they go.

use std::hash::Hash;
use std::sync::{Arc, OnceLock, RwLock};

use foldhash::HashMap;

pub struct Memo<K, V>(RwLock<HashMap<K, Arc<OnceLock<V>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Hash + Eq + Clone, V: Clone> Memo<K, V> {
    /// Each value is computed once; a second thread that wants it waits. `compute` must not ask for the same key.
    pub fn get(&self, key: &K, compute: impl FnOnce() -> V) -> V {
        let known = self
            .0
            .read()
            .expect("no panic under the lock")
            .get(key)
            .cloned();
        let cell = known.unwrap_or_else(|| {
            self.0
                .write()
                .expect("no panic under the lock")
                .entry(key.clone())
                .or_default()
                .clone()
        });
        cell.get_or_init(compute).clone()
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}
