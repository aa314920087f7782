//! The table of an archive's members, for any format. It enforces the limits that protect against
//! archive bombs, and rejects paths that would be unpacked outside the archive.
//!
//! A member's *name* is as the archive spells it. Its *path* is where it is unpacked: relative to
//! the top of the archive, with a leading slash. The top's own path is empty.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bstr::ByteSlice;
use foldhash::HashMap;

use super::content::MemberData;
use super::{LinkResolver, Spill, Unpacking};
use crate::model::Name;
use crate::vfs::{Entry, EntryKind, Permissions};

const MAX_MEMBERS: usize = 2_000_000;
const MAX_TOTAL_SIZE: u64 = 64 << 30;
/// An archive may expand to `FREE_SIZE` plus `MAX_RATIO` times its own size. Real archives compress
/// less than 100:1, apart from a few files of zeros. Deflate's maximum is about 1,030:1.
const FREE_SIZE: u64 = 1 << 30;
const MAX_RATIO: u64 = 500;
const MAX_DEPTH: usize = 256;
/// Limits the total length of the paths stored, and separately of those visited while resolving
/// symlinks. One long name implies many directories, and one symlink many steps.
pub const MAX_PATH_BYTES: usize = 256 << 20;
/// The approximate cost of storing or looking up a path, in bytes, beyond its length.
pub const PATH_OVERHEAD: usize = 32;

/// How many more bytes an archive may expand to, nested archives included.
#[derive(Clone)]
pub struct SizeBudget(Arc<AtomicU64>);

impl SizeBudget {
    pub fn for_archive(len: u64) -> Self {
        let size = len.saturating_mul(MAX_RATIO).saturating_add(FREE_SIZE);
        Self(Arc::new(size.min(MAX_TOTAL_SIZE).into()))
    }
}

#[derive(Clone)]
pub struct ArchiveMember {
    pub entry: Entry,
    pub content: Option<MemberData>,
    /// Its index among the entries of a zip.
    pub position: usize,
    pub has_capabilities: bool,
    /// It is a symlink that points outside the archive.
    pub leads_out: bool,
}

impl ArchiveMember {
    pub fn new(entry: Entry, content: Option<MemberData>) -> Self {
        Self {
            entry,
            content,
            position: 0,
            has_capabilities: false,
            leads_out: false,
        }
    }

    pub fn content(&self) -> io::Result<&MemberData> {
        Ok(self.content.as_ref().ok_or(io::ErrorKind::InvalidInput)?)
    }
}

pub struct Index {
    pub unpacking: Unpacking,
    pub spill: Arc<Spill>,
    pub size_budget: SizeBudget,
    /// The archive is a root file system: absolute symlinks start at its top, and `..` stays there.
    pub is_root: bool,
    /// Recorded only for a root file system.
    pub permissions: HashMap<Name, Permissions>,
    /// Everything but directories.
    members: HashMap<Name, ArchiveMember>,
    dirs: HashMap<Name, BTreeMap<Name, EntryKind>>,
    entry_count: usize,
    path_bytes: usize,
}

pub fn bad_entry(member: &Name, why: impl std::fmt::Display) -> io::Error {
    let message = format!("its entry {member} {why}");
    io::Error::new(io::ErrorKind::InvalidData, message)
}

pub fn escaping_entry(member: &Name) -> io::Error {
    bad_entry(member, "would be extracted outside the archive's directory")
}

pub fn parent_of(path: &[u8]) -> Name {
    Name::new(&path[..path.rfind_byte(b'/').unwrap_or(0)])
}

impl Index {
    pub fn new(unpacking: Unpacking, spill: Arc<Spill>, size_budget: SizeBudget) -> Self {
        Self {
            unpacking,
            spill,
            size_budget,
            is_root: false,
            permissions: HashMap::default(),
            members: HashMap::default(),
            dirs: HashMap::from_iter([(Name::default(), BTreeMap::new())]),
            entry_count: 0,
            path_bytes: 0,
        }
    }

    pub fn member(&self, path: &[u8]) -> io::Result<&ArchiveMember> {
        Ok(self.members.get(path).ok_or(io::ErrorKind::NotFound)?)
    }

    pub fn dir(&self, path: &[u8]) -> Option<&BTreeMap<Name, EntryKind>> {
        self.dirs.get(path.strip_suffix(b"/").unwrap_or(path))
    }

    pub fn link_target(&self, path: &[u8]) -> Option<&Name> {
        match &self.members.get(path)?.entry {
            Entry::Link(target) => Some(target),
            _ => None,
        }
    }

    /// Counts an entry and its declared size against the limits, before any of it is read.
    pub fn count_entry(&mut self, name: &Name, size: u64) -> io::Result<()> {
        self.entry_count += 1;
        if self.entry_count > MAX_MEMBERS {
            let why = format!("it has more than {MAX_MEMBERS} entries");
            return Err(io::Error::other(why));
        }
        self.count_path(name)?;
        let (budget, order) = (&self.size_budget.0, Ordering::Relaxed);
        let spent = budget.fetch_update(order, order, |left| left.checked_sub(size));
        if spent.is_err() {
            let limit = "an archive may expand to 1 GiB plus 500 times its own size, up to 64 GiB";
            let why = format!("expands to {size} bytes, over the limit: {limit}");
            return Err(bad_entry(name, why));
        }
        Ok(())
    }

    /// Counts a path against [`MAX_PATH_BYTES`].
    pub fn count_path(&mut self, path: &[u8]) -> io::Result<()> {
        self.path_bytes += path.len() + PATH_OVERHEAD;
        if self.path_bytes > MAX_PATH_BYTES {
            return Err(io::Error::other("its paths total over 256 MiB"));
        }
        Ok(())
    }

    /// The path at which the member called `name` is unpacked.
    pub fn unpacked_path(&self, name: &Name) -> io::Result<Name> {
        let parts: Vec<&[u8]> = name.components().filter(|part| *part != b".").collect();
        // Backslashes count too, since Windows unpacks them as separators.
        let mut pieces = name.split(|byte| b"/\\".contains(byte));
        let climbs = pieces.any(|piece| piece == b"..");
        if climbs || (!self.is_root && (name.is_absolute() || name.starts_with(b"\\"))) {
            return Err(escaping_entry(name));
        }
        if parts.len() > MAX_DEPTH {
            let why = format!("is more than {MAX_DEPTH} directories deep");
            return Err(bad_entry(name, why));
        }
        let kept = &parts[(self.unpacking.dropped_dirs)(&parts)..];
        let with_slashes = kept.iter().flat_map(|part| [b"/", *part]);
        Ok(Name::new(bstr::concat(with_slashes)))
    }

    pub fn add(&mut self, path: Name, member: ArchiveMember) -> io::Result<()> {
        let kind = member.entry.kind();
        if self.dirs.contains_key(&path) || self.members.insert(path.clone(), member).is_some() {
            return Err(bad_entry(&path.leaf(), "appears twice"));
        }
        self.add_to_parent(&path, kind)
    }

    pub fn add_dir(&mut self, path: &Name) -> io::Result<()> {
        if self.dirs.contains_key(path) {
            return Ok(());
        }
        if self.members.contains_key(path) {
            let why = "is a file or symlink, but other entries use it as a directory";
            return Err(bad_entry(&Name::new(&path[1..]), why));
        }
        self.count_path(path)?;
        self.dirs.insert(path.clone(), BTreeMap::new());
        self.add_to_parent(path, EntryKind::Dir)
    }

    fn add_to_parent(&mut self, path: &Name, kind: EntryKind) -> io::Result<()> {
        let parent = parent_of(path);
        self.add_dir(&parent)?;
        let siblings = self.dirs.entry(parent).or_default();
        siblings.insert(path.leaf(), kind);
        Ok(())
    }

    /// Removes a path and everything below it. The top directory cannot be removed.
    pub fn remove(&mut self, path: &Name) {
        if path.is_empty() {
            return;
        }
        if let Some(siblings) = self.dirs.get_mut(&parent_of(path)) {
            siblings.remove(&path.leaf());
        }
        let mut pending = vec![path.clone()];
        while let Some(path) = pending.pop() {
            self.members.remove(&path);
            self.permissions.remove(&path);
            let leaves = self.dirs.remove(&path).unwrap_or_default().into_keys();
            pending.extend(leaves.map(|leaf| Name::concat(&[&path, b"/", &leaf])));
        }
    }

    /// Marks the symlinks that point outside the archive. Call it after adding all members.
    pub fn mark_escaping_links(&mut self) -> io::Result<()> {
        if self.is_root {
            return Ok(());
        }
        let (mut resolver, mut escaping) = (LinkResolver::default(), Vec::new());
        for (path, member) in &self.members {
            if member.entry.kind() == EntryKind::Link && resolver.resolve(self, path)?.is_none() {
                escaping.push(path.clone());
            }
        }
        for path in &escaping {
            self.members.get_mut(path).expect("a member").leads_out = true;
        }
        Ok(())
    }
}
