//! Which entries leave the journal, and which of those the user is told of.

use std::fs;
use std::time::Duration;

use super::{Entry, Journal, LockedEntry, State};
use crate::write::Notice;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// No limit removes an entry that is younger than this.
const SHORTEST_KEPT: Duration = DAY;
const LONGEST_KEPT: Duration = DAY.saturating_mul(30);
const MOST_COMMANDS: usize = 200;
const MOST_BYTES: u64 = 1 << 30;

fn size(entry: &Entry) -> u64 {
    fs::metadata(&entry.path).map_or(0, |metadata| metadata.len())
}

impl Journal {
    /// Removes abandoned entries, expired ones and the oldest beyond the limits. Only an expired entry that holds no
    /// file's only copy goes without a notice.
    pub(in crate::write) fn prune(&self) -> Option<Notice> {
        for entry in self.all() {
            // An empty entry may have been created just now, and not yet locked by its writer.
            if entry.state == State::BeingWritten
                && (size(&entry) > 0 || entry.age().as_secs() > 60)
            {
                let _ = entry.lock().map(LockedEntry::remove);
            }
        }
        let (mut bytes, mut descriptions, mut only_copies) = (0, Vec::new(), Vec::new());
        for (index, command) in self.commands().into_iter().enumerate() {
            bytes += command.0.iter().map(size).sum::<u64>();
            let is_expired = command.age() > LONGEST_KEPT;
            let is_surplus =
                (index >= MOST_COMMANDS || bytes > MOST_BYTES) && command.age() > SHORTEST_KEPT;
            if index == 0 || !is_expired && !is_surplus {
                continue;
            }
            let change = command.read();
            let is_removed = command
                .lock()
                .is_ok_and(|entries| entries.into_iter().all(|entry| entry.remove().is_ok()));
            if let (Ok(change), true) = (change, is_removed) {
                let earlier = only_copies.len();
                only_copies.extend(change.replaced_files().cloned());
                if !is_expired || only_copies.len() > earlier {
                    descriptions.push(change.description);
                }
            }
        }
        (!descriptions.is_empty()).then_some(Notice::JournalPruned {
            descriptions,
            only_copies,
        })
    }
}
