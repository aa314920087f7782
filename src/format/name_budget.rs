//! Limits the total size of the names read from symbol tables.
//!
//! Any number of entries can point to the same long string, so a small crafted file could otherwise
//! exhaust memory.

use crate::format::too_large;
use crate::model::Unreadable;

/// The limit as a multiple of the tables' size. A real export trie expands to a few times its size.
const MAX_RATIO: usize = 64;
const MAX_BYTES: usize = 256 << 20;
/// The approximate memory used for each symbol, apart from its name.
const ENTRY_BYTES: usize = 32;

/// The number of bytes that may still be used.
pub struct NameBudget(usize);

impl NameBudget {
    pub fn for_tables(size: usize) -> Self {
        Self(size.saturating_mul(MAX_RATIO).min(MAX_BYTES))
    }

    /// Accounts for one symbol. Fails if the budget is exhausted.
    pub fn spend(&mut self, name: &[u8]) -> Result<(), Unreadable> {
        self.0 = self.0.checked_sub(name.len() + ENTRY_BYTES).ok_or_else(|| {
            too_large(format!(
                "its symbol names total over 256 MiB, or {MAX_RATIO} times the size of their tables"
            ))
        })?;
        Ok(())
    }
}
