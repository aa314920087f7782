//! The journal, which stores what `undo` needs to reverse each commit.
//!
//! It is a directory with one file, or *entry*, for each commit, named `TIME-PID.STATE`. An entry
//! changes state by being renamed:
//!
//! ```text
//! draft  ->  pending  ->  done
//!               `------>  interrupted
//! ```
//!
//! An entry is synced to disk and marked pending before any user file is touched. The process that
//! applies or undoes a change holds a lock on the entry, so a pending entry that is not locked
//! belongs to a process that was killed.
//!
//! A command that commits several times, as `bundle` does for several wheels, names its later
//! entries `TIME-PID-N.STATE`, with the time of the first. Together they form one
//! [`JournaledCommand`], which is listed, undone and pruned as a whole.

mod format;
mod pruning;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

pub use format::{DecodeError, JournaledChange, Record, Restore, Stamp};

use super::WriteError;
use crate::model::Name;

pub struct Journal {
    dir: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JournalState {
    /// The entry itself is being written, and no other file has been touched.
    Draft,
    /// The change is being applied or undone, or its process was killed.
    Pending,
    /// The entry was found pending and unlocked, and the user has been warned.
    Interrupted,
    Done,
}

impl JournalState {
    const ALL: [Self; 4] = [Self::Draft, Self::Pending, Self::Interrupted, Self::Done];

    fn extension(self) -> &'static str {
        match self {
            Self::Draft => "draft",
            Self::Pending => "pending",
            Self::Interrupted => "interrupted",
            Self::Done => "done",
        }
    }
}

/// One file in the journal.
#[derive(Clone)]
struct JournalEntry {
    path: PathBuf,
    id: EntryId,
    state: JournalState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId {
    /// Nanoseconds since 1970.
    time: u64,
    pid: u32,
    /// The number of earlier entries of the same command.
    part: u32,
}

/// The entries of one command, oldest first. Never empty.
#[derive(Clone)]
pub struct JournaledCommand {
    entries: Vec<JournalEntry>,
}

impl JournaledCommand {
    pub fn is_done(&self) -> bool {
        let mut entries = self.entries.iter();
        entries.all(|entry| entry.state == JournalState::Done)
    }

    pub fn age(&self) -> Duration {
        self.entries[0].age()
    }

    pub fn read(&self) -> Result<JournaledChange, WriteError> {
        let parts: Result<_, _> = self.entries.iter().map(JournalEntry::read).collect();
        parts.map(JournaledChange::merge)
    }

    /// Locks all entries. Fails if another process has locked any of them.
    pub fn lock(self) -> Result<Vec<LockedEntry>, WriteError> {
        self.entries.into_iter().map(JournalEntry::lock).collect()
    }
}

/// An entry that this process has locked.
pub struct LockedEntry {
    entry: JournalEntry,
    file: File,
}

impl Journal {
    /// The journal in `DYLDOC_STATE_DIR`, or else in the user's state directory. Nothing is created
    /// until an entry is written.
    pub fn in_state_dir() -> Option<Self> {
        match std::env::var_os("DYLDOC_STATE_DIR") {
            Some(dir) if !dir.is_empty() => Some(Self::in_dir(dir.into())),
            _ => default_state_dir().map(Self::in_dir),
        }
    }

    pub fn in_dir(state_dir: PathBuf) -> Self {
        let dir = state_dir.join("journal");
        Self { dir }
    }

    /// The commands that can be undone, newest first.
    pub fn commands(&self) -> Vec<JournaledCommand> {
        let mut entries = self.entries();
        entries.retain(|entry| entry.state != JournalState::Draft);
        entries
            .chunk_by(|a, b| (a.id.time, a.id.pid) == (b.id.time, b.id.pid))
            .map(|parts| parts.iter().rev().cloned().collect())
            .map(|entries| JournaledCommand { entries })
            .collect()
    }

    /// Newest first.
    fn entries(&self) -> Vec<JournalEntry> {
        let files = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let mut entries: Vec<_> = files.filter_map(JournalEntry::from_file).collect();
        entries.sort_by(|a, b| (b.id, &b.path).cmp(&(a.id, &a.path)));
        entries
    }

    /// Writes a pending entry and syncs it to disk. `earlier` is the same command's previous entry.
    pub(super) fn begin(
        &self,
        change: &JournaledChange,
        earlier: Option<EntryId>,
    ) -> io::Result<LockedEntry> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(&self.dir)?;
        let id = match earlier {
            Some(earlier) => EntryId {
                part: earlier.part + 1,
                ..earlier
            },
            None => self.next_id(),
        };
        let path = self.dir.join(match id.part {
            0 => format!("{:020}-{}.draft", id.time, id.pid),
            part => format!("{:020}-{}-{part}.draft", id.time, id.pid),
        });
        let mut options = File::options();
        let file = options
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)?;
        // Some network volumes have no locks. The entry is written all the same.
        let _ = file.lock();
        let state = JournalState::Draft;
        let entry = JournalEntry { path, id, state };
        let mut locked = LockedEntry { entry, file };
        match locked.write(change) {
            Ok(()) => Ok(locked),
            Err(error) => locked.remove().and(Err(error)),
        }
    }

    fn next_id(&self) -> EntryId {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        // Entries stay in order even if the clock is set back.
        let time = match self.entries().first() {
            Some(newest) => now.max(newest.id.time.saturating_add(1)),
            None => now,
        };
        EntryId {
            time,
            pid: std::process::id(),
            part: 0,
        }
    }

    pub(super) fn dir(&self) -> Name {
        Name::from_os(&self.dir)
    }

    /// Marks the abandoned pending entries as interrupted, and returns their changes.
    pub(super) fn take_interrupted(&self) -> Vec<JournaledChange> {
        let mut changes = Vec::new();
        for entry in self.entries() {
            if entry.state == JournalState::Pending
                && let Ok(mut locked) = entry.lock()
                && locked.mark(JournalState::Interrupted).is_ok()
            {
                changes.extend(locked.read());
            }
        }
        changes
    }
}

fn default_state_dir() -> Option<PathBuf> {
    // Without these variables the home directory comes from `getpwuid`. A statically linked glibc
    // would then load the system's NSS modules, which are built for a different glibc.
    let is_unset = |name| std::env::var_os(name).is_none_or(|value| value.is_empty());
    if cfg!(target_feature = "crt-static") && is_unset("HOME") && is_unset("XDG_STATE_HOME") {
        return None;
    }
    let dir = dirs::state_dir().or_else(dirs::data_local_dir)?;
    Some(dir.join("dyldoc"))
}

impl JournalEntry {
    /// `None` if the file is not a journal entry of this user.
    fn from_file(file: fs::DirEntry) -> Option<Self> {
        // For example `01767225600000000000-4242.done`, or `01767225600000000000-4242-1.pending`.
        let name = file.file_name().into_string().ok()?;
        let (stem, extension) = name.split_once('.')?;
        let state = JournalState::ALL
            .into_iter()
            .find(|state| state.extension() == extension)?;
        // An entry dictates what is written where. Root may run with another user's HOME, and must
        // not trust that user's entries.
        let metadata = file.metadata().ok()?;
        let is_ours = metadata.is_file() && metadata.uid() == rustix::process::geteuid().as_raw();
        let mut numbers = stem.split('-');
        let id = EntryId {
            time: numbers.next()?.parse().ok()?,
            pid: numbers.next()?.parse().ok()?,
            part: numbers.next().unwrap_or("0").parse().ok()?,
        };
        let path = file.path();
        is_ours.then_some(Self { path, id, state })
    }

    fn age(&self) -> Duration {
        let created = UNIX_EPOCH + Duration::from_nanos(self.id.time);
        created.elapsed().unwrap_or_default()
    }

    fn read(&self) -> Result<JournaledChange, WriteError> {
        self.read_from(&File::open(&self.path).map_err(|error| self.unreadable(error))?)
    }

    /// Fails if another process has locked the entry.
    fn lock(self) -> Result<LockedEntry, WriteError> {
        let file = File::open(&self.path).map_err(|error| self.unreadable(error))?;
        // The previous holder may have renamed or removed the entry between `open` and `try_lock`.
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || !self.path.exists() {
            return Err(WriteError::JournalEntryInUse(Name::from_os(&self.path)));
        }
        Ok(LockedEntry { entry: self, file })
    }

    fn read_from(&self, mut file: &File) -> Result<JournaledChange, WriteError> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)
            .map_err(|error| self.unreadable(error))?;
        JournaledChange::decode(&bytes).map_err(|error| WriteError::JournalEntryInvalid {
            path: Name::from_os(&self.path),
            error,
        })
    }

    fn unreadable(&self, error: io::Error) -> WriteError {
        let path = Name::from_os(&self.path);
        WriteError::JournalEntryUnreadable { path, error }
    }
}

/// Closing the file would not release the lock at once: a child process that another thread has
/// forked shares the lock until it calls `exec`.
impl Drop for LockedEntry {
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

impl LockedEntry {
    pub fn path(&self) -> Name {
        Name::from_os(&self.entry.path)
    }

    pub(super) fn id(&self) -> EntryId {
        self.entry.id
    }

    pub fn state(&self) -> JournalState {
        self.entry.state
    }

    pub(super) fn remove(self) -> io::Result<()> {
        fs::remove_file(&self.entry.path)
    }

    pub(super) fn read(&self) -> Result<JournaledChange, WriteError> {
        self.entry.read_from(&self.file)
    }

    fn write(&mut self, change: &JournaledChange) -> io::Result<()> {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        change.write_to(&mut self.file, limit.unwrap_or(u64::MAX))?;
        rustix::fs::fsync(&self.file)?;
        self.mark(JournalState::Pending)?;
        // Syncing the directory makes the rename durable, where the file system supports that.
        let _ = File::open(self.path().parent().as_path()).map(rustix::fs::fsync);
        Ok(())
    }

    pub(super) fn mark(&mut self, state: JournalState) -> io::Result<()> {
        let path = self.entry.path.with_extension(state.extension());
        fs::rename(&self.entry.path, &path)?;
        (self.entry.path, self.entry.state) = (path, state);
        Ok(())
    }

    /// Marks the entry done. If that fails, the entry looks interrupted but can still be undone.
    pub(super) fn finish(mut self) {
        let _ = self.mark(JournalState::Done);
    }
}
