//! Limits the age and size of the undo journal. It has one file, or *entry*, for each write, and
//! the entries of one *command* are removed together.

use std::fs;
use std::time::Duration;

use super::{Journal, JournalEntry, JournalState, LockedEntry};
use crate::write::WriteWarning;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// No limit removes an entry that is younger than this.
const MIN_AGE: Duration = DAY;
const MAX_AGE: Duration = DAY.saturating_mul(30);
/// How long the writer of a new, empty entry is given to lock it.
const GRACE_SECONDS: u64 = 60;
const MAX_COMMANDS: usize = 200;
const MAX_BYTES: u64 = 1 << 30;

fn size(entry: &JournalEntry) -> u64 {
    fs::metadata(&entry.path).map_or(0, |metadata| metadata.len())
}

impl Journal {
    /// Removes half-written entries, expired commands, and the oldest commands beyond the limits on
    /// count and size. The newest command always stays.
    ///
    /// The warning lists the removed commands. An expired command is left out of it, unless it held
    /// the only copy of a file.
    pub(in crate::write) fn prune(&self) -> Option<WriteWarning> {
        self.remove_abandoned_drafts();
        let (mut total_bytes, mut descriptions, mut only_copies) = (0, Vec::new(), Vec::new());
        for (newer_commands, command) in self.commands().into_iter().enumerate() {
            total_bytes += command.entries.iter().map(size).sum::<u64>();
            let is_expired = command.age() > MAX_AGE;
            let is_over_limit = newer_commands >= MAX_COMMANDS || total_bytes > MAX_BYTES;
            let should_go = is_expired || (is_over_limit && command.age() > MIN_AGE);
            if newer_commands == 0 || !should_go {
                continue;
            }
            let change = command.read();
            let Ok(entries) = command.lock() else {
                continue;
            };
            let is_removed = entries.into_iter().all(|entry| entry.remove().is_ok());
            if is_removed && let Ok(change) = change {
                only_copies.extend(change.replaced_files().cloned());
                if !is_expired || change.replaced_files().next().is_some() {
                    descriptions.push(change.description);
                }
            }
        }
        (!descriptions.is_empty()).then_some(WriteWarning::JournalPruned {
            descriptions,
            only_copies,
        })
    }

    /// Removes the half-written entries that no process has locked.
    fn remove_abandoned_drafts(&self) {
        for entry in self.entries() {
            if entry.state == JournalState::Draft
                && (size(&entry) > 0 || entry.age().as_secs() > GRACE_SECONDS)
            {
                let _ = entry.lock().map(LockedEntry::remove);
            }
        }
    }
}
