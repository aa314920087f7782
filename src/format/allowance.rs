//! A bound on the names that symbol tables spell out. Any number of entries can point at one long string.

use crate::model::Unreadable;

/// Only a trie shares much, and real ones spell out a few times their size.
const MAX_RATIO: usize = 64;
const MAX_BYTES: usize = 256 << 20;
/// About what it takes to keep a symbol, apart from its name.
const ENTRY_BYTES: usize = 32;

pub struct Allowance(usize);

impl Allowance {
    pub fn for_tables(size: usize) -> Self {
        Self(size.saturating_mul(MAX_RATIO).min(MAX_BYTES))
    }

    pub fn spend(&mut self, name: &[u8]) -> Result<(), Unreadable> {
        let spent = || {
            format!(
                "its symbols' names take over 256 MiB, or {MAX_RATIO} times the size of their tables"
            )
        };
        self.0 = self
            .0
            .checked_sub(name.len() + ENTRY_BYTES)
            .ok_or_else(|| Unreadable::TooLarge(spent()))?;
        Ok(())
    }
}
