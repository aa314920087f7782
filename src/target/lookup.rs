//! Path resolution as a kernel does it, but inside the target: absolute links and `..` cannot leave it.

use std::io::ErrorKind;

use rustix::io::Errno;

use super::{Entry, Target};
use crate::model::{FileRef, Name};

/// Linux's limit; macOS stops at 32.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Case {
    Exact,
    /// As on a Mac's usual volume. An exact match still wins.
    Ignore,
}

#[derive(Clone, Debug)]
pub struct Resolved {
    /// The real path.
    pub path: Name,
    /// Never a link.
    pub entry: Entry,
    pub miscased: bool,
}

impl Resolved {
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
    #[error("{link} is a symlink to {target}, which {}", if *.loops { "leads in a circle" } else { "does not exist" })]
    BrokenLink {
        link: Name,
        target: Name,
        loops: bool,
    },
    #[error("{}", std::io::Error::from_raw_os_error(*.0))]
    Errno(i32),
}

impl Target {
    /// Follows an absolute path to its end.
    pub fn lookup(&self, path: &Name, case: Case) -> Result<Resolved, LookupError> {
        let key = (path.parent(), case);
        let start = self
            .folders
            .get(&key, || self.follow(top(), &key.0, case, &mut 0))?;
        // A trailing slash leaves an empty leaf, and asks for a folder.
        let leaf = path.leaf();
        self.follow(
            start,
            if leaf.is_empty() { b"." } else { &leaf },
            case,
            &mut 0,
        )
    }

    pub fn file(&self, path: &Name, case: Case) -> Option<FileRef> {
        self.lookup(path, case).ok()?.file()
    }

    /// The real path of a folder.
    pub fn folder(&self, path: &Name) -> Option<Name> {
        self.lookup(path, Case::Exact)
            .ok()
            .filter(|found| found.entry == Entry::Folder)
            .map(|found| found.path)
    }

    fn follow(
        &self,
        start: Resolved,
        path: &[u8],
        case: Case,
        links: &mut usize,
    ) -> Result<Resolved, LookupError> {
        let mut at = if path.starts_with(b"/") {
            Resolved {
                miscased: start.miscased,
                ..top()
            }
        } else {
            start
        };
        for part in path
            .split(|&byte| byte == b'/')
            .filter(|part| !part.is_empty())
        {
            if at.entry != Entry::Folder {
                return Err(LookupError::Errno(Errno::NOTDIR.raw_os_error()));
            }
            at = match part {
                b"." => at,
                b".." => Resolved {
                    path: at.path.parent(),
                    ..at
                },
                _ => self.step(at, part, case, links)?,
            };
        }
        Ok(at)
    }

    fn step(
        &self,
        folder: Resolved,
        leaf: &[u8],
        case: Case,
        links: &mut usize,
    ) -> Result<Resolved, LookupError> {
        let mut path = folder.path.join(leaf);
        let mut found = self.entry(&path);
        let stored = match &found {
            Err(LookupError::Absent) if case == Case::Ignore => self.other_spelling(&path),
            Err(_) | Ok(Entry::Link(_)) => None,
            Ok(_) => self.stored_spelling(&path),
        };
        let miscased = folder.miscased || stored.is_some();
        if let Some(stored) = stored {
            path = folder.path.join(stored);
            found = if case == Case::Ignore {
                self.entry(&path)
            } else {
                Err(LookupError::Absent)
            };
        }
        let target = match found? {
            Entry::Link(target) => target,
            entry => {
                return Ok(Resolved {
                    path,
                    entry,
                    miscased,
                });
            }
        };
        *links += 1;
        let broken = |loops| LookupError::BrokenLink {
            link: path.clone(),
            target: target.clone(),
            loops,
        };
        if *links > MAX_LINKS {
            return Err(broken(true));
        }
        self.follow(Resolved { miscased, ..folder }, &target, case, links)
            .map_err(|error| match error {
                LookupError::Absent => broken(false),
                LookupError::BrokenLink { loops: true, .. } => broken(true),
                other => other,
            })
    }

    fn other_spelling(&self, path: &Name) -> Option<Name> {
        let folder = path.parent();
        let index = self.spellings.get(&folder, || {
            let names = self.list(&folder).unwrap_or_default().into_iter().rev();
            std::sync::Arc::new(names.map(|(name, _)| (name.case_folded(), name)).collect())
        });
        index.get(&path.leaf().case_folded()).cloned()
    }

    fn stored_spelling(&self, path: &Name) -> Option<Name> {
        let (tree, inner) = self.tree_of(path);
        tree.stored_spelling(inner).filter(|stored| {
            let leaf = path.leaf();
            *stored != leaf && stored.case_folded() == leaf.case_folded()
        })
    }
}

fn top() -> Resolved {
    Resolved {
        path: "/".into(),
        entry: Entry::Folder,
        miscased: false,
    }
}

impl From<std::io::Error> for LookupError {
    fn from(error: std::io::Error) -> Self {
        match (error.kind(), error.raw_os_error()) {
            (ErrorKind::NotFound, _) | (_, None) => Self::Absent,
            (_, Some(errno)) => Self::Errno(errno),
        }
    }
}
