//! Path resolution, as a kernel does it, confined to the target: absolute symlinks and `..` cannot
//! leave the root. The result is a *real path*: absolute, with no symlink, `.` or `..`.

use std::io;
use std::sync::Arc;

use rustix::io::Errno;

use super::{Entry, Memo, Target};
use crate::model::{FileRef, Name, Unreadable};

/// Linux's limit; macOS stops at 32.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Case {
    Exact,
    /// Case-insensitive, like the default macOS volume. An exact match is preferred.
    Ignore,
}

#[derive(Clone, Debug)]
pub struct Resolved {
    /// The real path.
    pub path: Name,
    /// Never a symlink.
    pub entry: Entry,
    /// The path matched only because letter case is ignored.
    pub miscased: bool,
    /// The path matched only because Unicode normalization (NFC or NFD) is ignored.
    pub differs_in_normalization: bool,
}

impl Resolved {
    /// Why a file system that compares names byte for byte would not find the file.
    pub fn misspelling(&self) -> Option<Unreadable> {
        if self.miscased {
            Some(Unreadable::OtherCase(self.path.clone()))
        } else {
            self.differs_in_normalization
                .then(|| Unreadable::OtherNormalization(self.path.clone()))
        }
    }

    pub fn file(&self) -> Option<FileRef> {
        match self.entry {
            Entry::File { id, mode } => Some(FileRef {
                path: self.path.clone(),
                id,
                mode,
            }),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error("no such file")]
    Absent,
    #[error("{link} is a symlink to {target}, which {}", if *.loops { "forms a loop" } else { "does not exist" })]
    BrokenLink {
        link: Name,
        target: Name,
        loops: bool,
    },
    #[error("{}", io::Error::from_raw_os_error(*.0))]
    Errno(i32),
}

/// Cached results that hold until a path appears or disappears.
#[derive(Default)]
pub struct LayoutCache {
    /// The parent directories of the paths looked up, for each [`Case`].
    resolved_dirs: [Memo<Name, Result<Resolved, LookupError>>; 2],
    /// The results of [`Target::dir`], which a search for many missing libraries keeps repeating.
    real_dirs: Memo<Name, Option<Name>>,
    /// For each directory, its names by their case-folded form.
    spellings: Memo<Name, Arc<foldhash::HashMap<Name, Name>>>,
}

impl Target {
    /// Resolves an absolute path, following all symlinks.
    pub fn lookup(&self, path: &Name, case: Case) -> Result<Resolved, LookupError> {
        let (parent, leaf) = path.parent_and_leaf();
        // The parent is resolved once and cached. Trying `known` first saves allocating the key.
        let cache = &self.layout.resolved_dirs[case as usize];
        let start = cache.known(parent).unwrap_or_else(|| {
            cache.get(&Name::new(parent), || {
                self.follow(root_dir(), parent, case, &mut 0)
            })
        })?;
        // A trailing slash leaves an empty leaf, and requires a directory.
        let leaf = if leaf.is_empty() { b"." } else { leaf };
        self.follow(start, leaf, case, &mut 0)
    }

    pub fn file(&self, path: &Name, case: Case) -> Option<FileRef> {
        self.lookup(path, case).ok()?.file()
    }

    /// The real path of a directory.
    pub fn dir(&self, path: &Name) -> Option<Name> {
        self.layout.real_dirs.get(path, || {
            let found = self.lookup(path, Case::Exact).ok()?;
            (found.entry == Entry::Dir).then_some(found.path)
        })
    }

    /// Resolves `path` relative to the directory `at`.
    fn follow(
        &self,
        mut at: Resolved,
        path: &[u8],
        case: Case,
        links_followed: &mut usize,
    ) -> Result<Resolved, LookupError> {
        if path.starts_with(b"/") {
            (at.path, at.entry) = ("/".into(), Entry::Dir);
        }
        for part in path.split(|&byte| byte == b'/').filter(|p| !p.is_empty()) {
            if at.entry != Entry::Dir {
                return Err(LookupError::Errno(Errno::NOTDIR.raw_os_error()));
            }
            match part {
                b"." => {}
                b".." => at.path = at.path.parent(),
                _ => at = self.step(at, part, case, links_followed)?,
            }
        }
        Ok(at)
    }

    /// Resolves one path component, `leaf`, in the directory `dir`.
    fn step(
        &self,
        mut dir: Resolved,
        leaf: &[u8],
        case: Case,
        links_followed: &mut usize,
    ) -> Result<Resolved, LookupError> {
        let (path, entry) = self.find_entry(&mut dir, leaf, case)?;
        let Entry::Link(destination) = entry else {
            return Ok(Resolved { path, entry, ..dir });
        };
        *links_followed += 1;
        let mut loops = *links_followed > MAX_LINKS;
        let (store, inner) = self.store_of(&path);
        // A symlink that points outside its archive counts as dangling.
        if !loops && !store.leads_out(inner) {
            match self.follow(dir, &destination, case, links_followed) {
                Err(LookupError::Absent) => {}
                Err(LookupError::BrokenLink { loops: true, .. }) => loops = true,
                result => return result,
            }
        }
        Err(LookupError::BrokenLink {
            link: path,
            target: destination,
            loops,
        })
    }

    /// Returns the path and the entry of `leaf` in `dir`, and records in `dir` how the spelling
    /// differs. The target's volume matches names according to `case`, but the local volume that
    /// stores the files may be stricter or more lenient.
    fn find_entry(
        &self,
        dir: &mut Resolved,
        leaf: &[u8],
        case: Case,
    ) -> Result<(Name, Entry), LookupError> {
        let path = dir.path.join(leaf);
        let found = self.entry(&path);
        let stored = match &found {
            // The local volume may be stricter, so search the directory for another spelling.
            Err(LookupError::Absent) if case == Case::Ignore => {
                self.other_spelling(&dir.path, leaf)
            }
            Err(_) | Ok(Entry::Link(_)) => None,
            // The local volume may be more lenient, and have matched another spelling.
            Ok(_) => self.stored_spelling(&path),
        };
        let Some(stored) = stored else {
            return Ok((path, found?));
        };
        if stored.decomposed() != Name::new(leaf).decomposed() {
            if case == Case::Exact {
                return Err(LookupError::Absent);
            }
            dir.miscased = true;
        } else if found.is_err() {
            // If the local volume ignores the difference, real programs find the file too.
            dir.differs_in_normalization = true;
        }
        let path = dir.path.join(stored);
        let entry = self.entry(&path)?;
        Ok((path, entry))
    }

    /// The name in `dir` that differs from `leaf` only in letter case or normalization.
    fn other_spelling(&self, dir: &Name, leaf: &[u8]) -> Option<Name> {
        let index = self.layout.spellings.get(dir, || {
            let entries = self.list(dir).unwrap_or_default();
            // Reversed, so that the first of several spellings is the one that stays in the map.
            let names = entries.iter().rev();
            let names = names.map(|(name, _)| (name.case_folded(), name.clone()));
            Arc::new(names.collect())
        });
        index.get(&Name::new(leaf).case_folded()).cloned()
    }

    /// The on-disk name of `path`, if a case-insensitive local volume matched another spelling.
    fn stored_spelling(&self, path: &Name) -> Option<Name> {
        let (store, inner) = self.store_of(path);
        store.stored_spelling(inner).filter(|stored| {
            let leaf = path.leaf();
            *stored != leaf && stored.case_folded() == leaf.case_folded()
        })
    }
}

fn root_dir() -> Resolved {
    Resolved {
        path: "/".into(),
        entry: Entry::Dir,
        miscased: false,
        differs_in_normalization: false,
    }
}

impl From<LookupError> for Unreadable {
    fn from(error: LookupError) -> Self {
        Self::from(match error {
            LookupError::Errno(errno) => io::Error::from_raw_os_error(errno),
            _ => io::Error::new(io::ErrorKind::NotFound, error),
        })
    }
}

impl From<io::Error> for LookupError {
    fn from(error: io::Error) -> Self {
        match (error.kind(), error.raw_os_error()) {
            (io::ErrorKind::NotFound, _) | (_, None) => Self::Absent,
            (_, Some(errno)) => Self::Errno(errno),
        }
    }
}
