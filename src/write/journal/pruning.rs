//! Limits the age and size of the journal.

use std::fs;
use std::time::Duration;

use super::{Journal, JournalEntry, JournalState, LockedEntry};
use crate::write::WriteWarning;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// No limit removes an entry that is younger than this.
const MIN_AGE: Duration = DAY;
const MAX_AGE: Duration = DAY.saturating_mul(30);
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
        for entry in self.all() {
            // An empty entry may have been created just now, and not yet locked by its writer.
            if entry.state == JournalState::BeingWritten
                && (size(&entry) > 0 || entry.age().as_secs() > 60)
            {
                let _ = entry.lock().map(LockedEntry::remove);
            }
        }
        let (mut bytes, mut descriptions, mut only_copies) = (0, Vec::new(), Vec::new());
        for (index, command) in self.commands().into_iter().enumerate() {
            bytes += command.0.iter().map(size).sum::<u64>();
            let is_expired = command.age() > MAX_AGE;
            let is_surplus =
                (index >= MAX_COMMANDS || bytes > MAX_BYTES) && command.age() > MIN_AGE;
            if index == 0 || !(is_expired || is_surplus) {
                continue;
            }
            let change = command.read();
            let is_removed = command
                .lock()
                .is_ok_and(|entries| entries.into_iter().all(|entry| entry.remove().is_ok()));
            if is_removed && let Ok(change) = change {
                let earlier = only_copies.len();
                only_copies.extend(change.replaced_files().cloned());
                if !is_expired || only_copies.len() > earlier {
                    descriptions.push(change.description);
                }
            }
        }
        (!descriptions.is_empty()).then_some(WriteWarning::JournalPruned {
            descriptions,
            only_copies,
        })
    }
}
