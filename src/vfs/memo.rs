//! A thread-safe cache that computes each value once.

use std::borrow::Borrow;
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
    /// Returns the cached value, or computes it. Another thread that needs the same key waits, so
    /// `compute` must not look up that key.
    pub fn get(&self, key: &K, compute: impl FnOnce() -> V) -> V {
        if let Some(value) = self.known(key) {
            return value;
        }
        let mut cells = self.0.write().expect("no panic under the lock");
        let cell = cells.entry(key.clone()).or_default().clone();
        drop(cells);
        cell.get_or_init(compute).clone()
    }

    /// The cached value, if any. Accepts a borrowed key, to avoid an allocation.
    pub fn known<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let cells = self.0.read().expect("no panic under the lock");
        cells.get(key)?.get().cloned()
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}
