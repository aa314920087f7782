//! Tar files. A plain one is read where it lies. A compressed one is read once, and what will be needed is spilled.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use foldhash::HashSet;
use tar::EntryType;

use super::content::{Content, cut_off};
use super::index::{Index, Member, parent_of, refuse};
use super::sparse::Sparse;
use super::{decompressed, identify_archive, links};
use crate::model::{ArchiveKind, Name};
use crate::vfs::tree::fresh_id;
use crate::vfs::{Entry, Permissions, Reader, Source};

const BLOCK: usize = 512;
/// Lists, settings and sources are smaller than this, so every such file is kept.
const ALWAYS_KEPT: u64 = 4 << 20;
/// For the long names and attributes of one entry, which the tar crate holds in memory, and for what follows the last.
const MAX_HEADER_SIZE: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Archive,
    /// A Debian package's description, and its files, which count from `/`.
    Control,
    Package,
    /// One layer of an image, which can also take files away.
    Layer,
}

/// The tar stream. It can skip forward, which costs nothing if it is not compressed.
struct Stream<'a> {
    input: Result<Box<dyn Read + 'a>, BufReader<Reader>>,
    at: u64,
    has_ended: bool,
    /// How much may still be read.
    left: &'a Cell<u64>,
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &mut self.input {
            Ok(compressed) => compressed.read(buffer)?,
            Err(plain) => plain.read(buffer)?,
        };
        self.at += count as u64;
        self.has_ended |= count == 0 && !buffer.is_empty();
        let left = self.left.get().checked_sub(count as u64);
        self.left
            .set(left.ok_or_else(|| io::Error::other("one of its headers takes over 16 MiB"))?);
        Ok(count)
    }
}

impl Seek for Stream<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(step @ 0..) = to else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        match &mut self.input {
            Ok(compressed) => {
                if io::copy(&mut compressed.take(step as u64), &mut io::sink())? < step as u64 {
                    return Err(cut_off());
                }
            }
            Err(plain) => plain.seek_relative(step)?,
        }
        self.at += step as u64;
        Ok(self.at)
    }
}

pub fn read(index: &mut Index, source: Arc<dyn Source>, role: Role) -> io::Result<()> {
    let kind = identify_archive(b"", &source.head(BLOCK as u64)?).unwrap_or(ArchiveKind::Tar);
    let capacity = if kind == ArchiveKind::Tar {
        4 << 10
    } else {
        128 << 10
    };
    let input = decompressed(
        kind,
        BufReader::with_capacity(capacity, Reader::new(source.clone(), 0)),
    );
    let mut reading = Reading {
        index,
        role,
        plain: input.is_err().then_some(source),
        added: HashSet::default(),
        walked: 0,
    };
    let input = input.map(|mut compressed| {
        let mut start = Vec::new();
        compressed
            .by_ref()
            .take(BLOCK as u64)
            .read_to_end(&mut start)?;
        let is_tar = identify_archive(b"", &start) == Some(ArchiveKind::Tar)
            || start.iter().all(|&byte| byte == 0);
        let whole = BufReader::with_capacity(128 << 10, io::Cursor::new(start).chain(compressed));
        is_tar
            .then(|| Box::new(whole) as Box<dyn Read>)
            .ok_or(io::Error::from(io::ErrorKind::Unsupported))
    });
    let read = match input {
        Ok(compressed) => compressed.and_then(|compressed| reading.all(Ok(compressed))),
        Err(plain) => reading.all(Err(plain)),
    };
    read.map_err(|error| {
        if error.kind() == io::ErrorKind::UnexpectedEof {
            cut_off()
        } else {
            error
        }
    })
}

fn permissions_of(header: &tar::Header) -> Option<Permissions> {
    Some(Permissions {
        mode: header.mode().ok()?,
        owner: header.uid().ok()?,
        group: header.gid().ok()?,
    })
}

struct Reading<'a> {
    index: &'a mut Index,
    role: Role,
    /// The archive, if it is not compressed.
    plain: Option<Arc<dyn Source>>,
    /// The paths of this layer and the directories above them, which its whiteouts leave alone.
    added: HashSet<Name>,
    walked: usize,
}

impl Reading<'_> {
    fn all(&mut self, input: Result<Box<dyn Read>, BufReader<Reader>>) -> io::Result<()> {
        let left = Cell::new(MAX_HEADER_SIZE);
        let mut archive = tar::Archive::new(Stream {
            input,
            at: 0,
            has_ended: false,
            left: &left,
        });
        let read = archive.entries_with_seek()?.try_for_each(|entry| {
            left.set(u64::MAX);
            self.entry(entry?)?;
            left.set(MAX_HEADER_SIZE);
            Ok::<(), io::Error>(())
        });
        let stream = archive.into_inner();
        // Only its closing block shows that a plain archive is whole. Some builders of layers write none.
        if stream.has_ended && (read.is_err() || self.plain.is_some() && self.role != Role::Layer) {
            return Err(cut_off());
        }
        read?;
        match stream.input {
            // A stream's checksum is at its end.
            Ok(rest) => io::copy(&mut rest.take(MAX_HEADER_SIZE), &mut io::sink()).map(drop),
            Err(_) => Ok(()),
        }
    }

    fn entry(&mut self, mut entry: tar::Entry<impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        // Git's note of the commit, and the label of a tape.
        if kind == EntryType::XGlobalHeader || kind.as_byte() == b'V' {
            return self
                .index
                .admit(&Name::new(entry.path_bytes()), entry.size());
        }
        let (mut sparse, mut has_capabilities) = (Sparse::default(), false);
        for field in entry.pax_extensions()?.into_iter().flatten().flatten() {
            sparse.take_in(field.key_bytes(), field.value_bytes())?;
            has_capabilities |= field.key_bytes().ends_with(b".xattr.security.capability");
        }
        let name = sparse
            .name
            .clone()
            .unwrap_or_else(|| Name::new(entry.path_bytes()));
        // Holes cost nothing, unless the file is kept.
        let stored = if kind.is_gnu_sparse() {
            entry.header().entry_size()?
        } else {
            entry.size()
        };
        self.index.admit(&name, stored)?;
        let path = self.path_of(&name)?;
        if self.role == Role::Layer && self.white_out(&path) {
            return Ok(());
        }
        let target = Name::new(entry.link_name_bytes().unwrap_or_default());
        self.index.spend_on_path(&target)?;
        let mut permissions = permissions_of(entry.header());
        let member = match kind {
            _ if kind.is_dir() || name.ends_with(b"/") || path.is_empty() => {
                if self.index.member(&path).is_ok() {
                    self.index.remove(&path);
                }
                self.keep_permissions(&path, permissions);
                return self.index.add_dir(&path);
            }
            EntryType::Link => {
                let original = self.path_of(&target)?;
                permissions = self.index.permissions.get(&original).copied();
                let member = self.index.member(&original).cloned();
                member.map_err(|_| {
                    refuse(
                        &name,
                        format!("is a hard link to {target}, which is not in it"),
                    )
                })?
            }
            EntryType::Symlink if self.role == Role::Package && target.is_absolute() => {
                Member::new(Entry::Link(target.relative_to(&path.parent())), None)
            }
            EntryType::Symlink => Member::new(Entry::Link(target), None),
            EntryType::Char | EntryType::Block | EntryType::Fifo => {
                Member::new(Entry::Special, None)
            }
            _ => {
                let (len, mode) = (
                    sparse.len.unwrap_or(entry.size()),
                    entry.header().mode().unwrap_or(0o644) & 0o7777,
                );
                let start = entry.raw_file_position();
                if self
                    .plain
                    .as_ref()
                    .is_some_and(|plain| start.saturating_add(stored) > plain.len())
                {
                    return Err(cut_off());
                }
                let content = match &self.plain {
                    _ if sparse.len.is_some() => self.spill(
                        &path,
                        &mut sparse.expand(BufReader::new(entry))?,
                        len,
                        stored,
                    )?,
                    Some(plain) if !kind.is_gnu_sparse() => {
                        Content::stored(plain.clone(), start, len)
                    }
                    _ => self.spill(&path, &mut entry, len, stored)?,
                };
                Member {
                    has_capabilities,
                    ..Member::new(
                        Entry::File {
                            id: fresh_id(len),
                            mode,
                        },
                        Some(content),
                    )
                }
            }
        };
        // A later entry replaces an earlier one.
        if self.index.member(&path).is_ok() || self.index.dir(&path).is_some() {
            self.index.remove(&path);
        }
        self.keep_permissions(&path, permissions);
        self.index.add(path, member)
    }

    fn keep_permissions(&mut self, path: &Name, permissions: Option<Permissions>) {
        // A container's `/` is open to all, whatever a layer says of it.
        if let Some(permissions) = permissions
            && self.index.is_root
            && !path.is_empty()
        {
            self.index.permissions.insert(path.clone(), permissions);
        }
    }

    /// An entry that is named by way of a link lands where that leads.
    fn path_of(&mut self, name: &Name) -> io::Result<Name> {
        let path = self.index.path_of(name)?;
        let (parent, leaf) = (parent_of(&path), path.leaf());
        if self.role == Role::Control {
            return Ok(Name::concat(&[b"/DEBIAN", &path]));
        } else if self.index.dir(&parent).is_some() {
            return Ok(path);
        }
        let real = links::end_of(self.index, &parent, &mut self.walked);
        if self.walked > super::index::MAX_PATH_BYTES {
            return Err(io::Error::other(
                "its links lead through over 256 MiB of paths",
            ));
        }
        Ok(Name::concat(&[
            &real.ok_or_else(|| refuse(name, "would land outside it"))?,
            b"/",
            &leaf,
        ]))
    }

    /// `stored` is what has been counted of its `len` so far.
    fn spill(
        &mut self,
        path: &Name,
        data: &mut dyn Read,
        len: u64,
        stored: u64,
    ) -> io::Result<Content> {
        let mut start = vec![0; len.min(BLOCK as u64) as usize];
        data.read_exact(&mut start)?;
        let is_kept = len <= ALWAYS_KEPT || (self.index.unpacking.is_read_whole)(path, &start);
        if is_kept && len > stored {
            self.index.admit(path, len - stored)?;
        }
        let kept = if is_kept { len } else { start.len() as u64 };
        self.index
            .spill
            .store(&mut start.as_slice().chain(data), kept)
    }

    /// Returns whether the entry was one that takes away a file, or all of a directory, from the layers below.
    fn white_out(&mut self, path: &Name) -> bool {
        let (dir, leaf) = (parent_of(path), path.leaf());
        let mut pending = match leaf.strip_prefix(b".wh.") {
            Some(b".wh..opq") => self.paths_in(&dir),
            Some(hidden) => vec![Name::concat(&[&dir, b"/", hidden])],
            None => {
                let mut above = path.clone();
                while self.added.insert(above.clone()) {
                    above = parent_of(&above);
                }
                return false;
            }
        };
        while let Some(path) = pending.pop() {
            match self.added.contains(&path) {
                true => pending.extend(self.paths_in(&path)),
                false => self.index.remove(&path),
            }
        }
        true
    }

    fn paths_in(&self, dir: &Name) -> Vec<Name> {
        let leaves = self
            .index
            .dir(dir)
            .into_iter()
            .flat_map(|entries| entries.keys());
        leaves
            .map(|leaf| Name::concat(&[dir, b"/", leaf]))
            .collect()
    }
}
