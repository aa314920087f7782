//! Indexes a tar file. Members of an uncompressed tar are later read in place. A compressed tar is
//! decompressed once, and the members that will be needed are copied to the [`Spill`](super::Spill)
//! file. Of any other member, only the first block is kept.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use foldhash::HashSet;
use tar::EntryType;

use super::content::{MemberData, truncated};
use super::index::{ArchiveMember, Index, bad_entry, escaping_entry, parent_of};
use super::sparse::Sparse;
use super::{decompressed, identify_archive, links};
use crate::model::{ArchiveKind, Name};
use crate::vfs::store::fresh_id;
use crate::vfs::{Entry, Permissions, Reader, Source};

const BLOCK: usize = 512;
/// Every member up to this size is kept, which covers manifests, settings and source files.
const ALWAYS_KEPT: u64 = 4 << 20;
/// Limits one entry's long names and attributes, which the `tar` crate holds in memory, and also
/// the data after the last entry.
const MAX_HEADER_SIZE: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// An ordinary tar file.
    Archive,
    /// `control.tar` of a Debian package.
    Control,
    /// `data.tar` of a Debian package, which is unpacked at `/`.
    Package,
    /// A layer of a container image, which can also delete files of the layers below.
    Layer,
}

/// A decompressing reader, or `Err` with the reader of an uncompressed file.
type TarInput<'a> = Result<Box<dyn Read + 'a>, BufReader<Reader>>;

/// The tar stream. It can seek forward, which is free if it is not compressed.
struct Stream<'a> {
    input: TarInput<'a>,
    at: u64,
    has_ended: bool,
    /// How many more bytes may be read. This enforces `MAX_HEADER_SIZE` between entries.
    left: &'a Cell<u64>,
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &mut self.input {
            Ok(compressed) => compressed.read(buffer)?,
            Err(uncompressed) => uncompressed.read(buffer)?,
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
                    return Err(truncated());
                }
            }
            Err(uncompressed) => uncompressed.seek_relative(step)?,
        }
        self.at += step as u64;
        Ok(self.at)
    }
}

pub fn read(index: &mut Index, source: Arc<dyn Source>, role: Role) -> io::Result<()> {
    let kind = identify_archive(b"", &source.head(BLOCK as u64)?).unwrap_or(ArchiveKind::Tar);
    // The data of an uncompressed tar is skipped, so a large buffer would be wasted.
    let capacity = if kind == ArchiveKind::Tar {
        4 << 10
    } else {
        128 << 10
    };
    let input = BufReader::with_capacity(capacity, Reader::new(source.clone(), 0));
    let input = decompressed(kind, input);
    let mut reading = TarReader {
        index,
        role,
        uncompressed: input.is_err().then_some(source),
        added: HashSet::default(),
        walked: 0,
    };
    let read = match input {
        Ok(compressed) => expect_tar(compressed).and_then(|input| reading.read_entries(Ok(input))),
        Err(uncompressed) => reading.read_entries(Err(uncompressed)),
    };
    read.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => truncated(),
        _ => error,
    })
}

/// Fails with `Unsupported` if the decompressed data is not a tar file, but a single other file.
fn expect_tar(mut input: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    input.by_ref().take(BLOCK as u64).read_to_end(&mut start)?;
    let is_empty_tar = start.iter().all(|&byte| byte == 0);
    if identify_archive(b"", &start) != Some(ArchiveKind::Tar) && !is_empty_tar {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let whole = io::Cursor::new(start).chain(input);
    Ok(Box::new(BufReader::with_capacity(128 << 10, whole)))
}

fn permissions_of(header: &tar::Header) -> Option<Permissions> {
    Some(Permissions {
        mode: header.mode().ok()?,
        owner: header.uid().ok()?,
        group: header.gid().ok()?,
    })
}

struct TarReader<'a> {
    index: &'a mut Index,
    role: Role,
    /// The archive, if it is not compressed.
    uncompressed: Option<Arc<dyn Source>>,
    /// The paths of this layer and their parents. A whiteout deletes only from the layers below.
    added: HashSet<Name>,
    /// The work spent on resolving symlinks. See [`links::resolve`].
    walked: usize,
}

impl TarReader<'_> {
    fn read_entries(&mut self, input: TarInput) -> io::Result<()> {
        let left = Cell::new(MAX_HEADER_SIZE);
        let mut archive = tar::Archive::new(Stream {
            input,
            at: 0,
            has_ended: false,
            left: &left,
        });
        let read = archive.entries_with_seek()?.try_for_each(|entry| {
            // The header limit does not apply to an entry's data.
            left.set(u64::MAX);
            self.add_entry(entry?)?;
            left.set(MAX_HEADER_SIZE);
            Ok::<(), io::Error>(())
        });
        let stream = archive.into_inner();
        // Only the end-of-archive block shows that an uncompressed tar is complete. Some image
        // builders omit it from layers.
        let needs_end_block = self.uncompressed.is_some() && self.role != Role::Layer;
        if stream.has_ended && (read.is_err() || needs_end_block) {
            return Err(truncated());
        }
        read?;
        match stream.input {
            // A stream's checksum is at its end.
            Ok(rest) => io::copy(&mut rest.take(MAX_HEADER_SIZE), &mut io::sink()).map(drop),
            Err(_) => Ok(()),
        }
    }

    fn add_entry(&mut self, mut entry: tar::Entry<impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        // Skip a global header, such as git's commit ID, and a volume label.
        if kind == EntryType::XGlobalHeader || kind.as_byte() == b'V' {
            let name = Name::new(entry.path_bytes());
            return self.index.admit(&name, entry.size());
        }
        let (mut sparse, mut has_capabilities) = (Sparse::default(), false);
        for field in entry.pax_extensions()?.into_iter().flatten().flatten() {
            sparse.add_field(field.key_bytes(), field.value_bytes())?;
            has_capabilities |= field.key_bytes().ends_with(b".xattr.security.capability");
        }
        let name = sparse.name.take();
        let name = name.unwrap_or_else(|| Name::new(entry.path_bytes()));
        // The holes of a sparse file count toward the size limit only if `spill` keeps the file.
        let stored = if kind.is_gnu_sparse() {
            entry.header().entry_size()?
        } else {
            entry.size()
        };
        self.index.admit(&name, stored)?;
        let path = self.path_of(&name)?;
        if self.role == Role::Layer && self.apply_whiteout(&path) {
            return Ok(());
        }
        let target = Name::new(entry.link_name_bytes().unwrap_or_default());
        self.index.count_path(&target)?;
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
                let Ok(member) = self.index.member(&original) else {
                    let why = format!("is a hard link to {target}, which is not in the archive");
                    return Err(bad_entry(&name, why));
                };
                member.clone()
            }
            // The package's `/` is the top of the archive, so this keeps the symlink inside it.
            EntryType::Symlink if self.role == Role::Package && target.is_absolute() => {
                ArchiveMember::new(Entry::Link(target.relative_to(&path.parent())), None)
            }
            EntryType::Symlink => ArchiveMember::new(Entry::Link(target), None),
            EntryType::Char | EntryType::Block | EntryType::Fifo => {
                ArchiveMember::new(Entry::Special, None)
            }
            _ => {
                let len = sparse.len.unwrap_or(entry.size());
                let mode = entry.header().mode().unwrap_or(0o644) & 0o7777;
                let start = entry.raw_file_position();
                let content = match &self.uncompressed {
                    Some(uncompressed) if start.saturating_add(stored) > uncompressed.len() => {
                        return Err(truncated());
                    }
                    _ if sparse.len.is_some() => {
                        let mut expanded = sparse.expand(BufReader::new(entry))?;
                        self.spill(&path, &mut expanded, len, stored)?
                    }
                    Some(uncompressed) if !kind.is_gnu_sparse() => {
                        MemberData::stored(uncompressed.clone(), start, len)
                    }
                    _ => self.spill(&path, &mut entry, len, stored)?,
                };
                let id = fresh_id(len);
                ArchiveMember {
                    has_capabilities,
                    ..ArchiveMember::new(Entry::File { id, mode }, Some(content))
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
        // A container's `/` is accessible to all users, whatever mode a layer gives it.
        if let Some(permissions) = permissions
            && self.index.is_root
            && !path.is_empty()
        {
            self.index.permissions.insert(path.clone(), permissions);
        }
    }

    /// The path at which an entry is unpacked, following symlinks in its parent directories.
    fn path_of(&mut self, name: &Name) -> io::Result<Name> {
        let path = self.index.path_of(name)?;
        let (parent, leaf) = (parent_of(&path), path.leaf());
        if self.role == Role::Control {
            return Ok(Name::concat(&[b"/DEBIAN", &path]));
        } else if self.index.dir(&parent).is_some() {
            return Ok(path);
        }
        let real = links::resolve(self.index, &parent, &mut self.walked);
        links::check_limit(self.walked)?;
        let real = real.ok_or_else(|| escaping_entry(name))?;
        Ok(Name::concat(&[&real, b"/", &leaf]))
    }

    /// Copies a member of `len` bytes, or only its first block, to the temporary file. `stored`
    /// bytes have already been counted against the size limit.
    fn spill(
        &mut self,
        path: &Name,
        data: &mut dyn Read,
        len: u64,
        stored: u64,
    ) -> io::Result<MemberData> {
        let mut start = vec![0; len.min(BLOCK as u64) as usize];
        data.read_exact(&mut start)?;
        let is_kept = len <= ALWAYS_KEPT || (self.index.unpacking.is_read_whole)(path, &start);
        if is_kept && len > stored {
            self.index.admit(path, len - stored)?;
        }
        let kept = if is_kept { len } else { start.len() as u64 };
        let spill = self.index.spill.clone();
        let offset = spill.append(&mut start.as_slice().chain(data), kept)?;
        Ok(MemberData::stored(spill, offset, kept))
    }

    /// Applies the entry if it is an OCI whiteout, and returns whether it was. `.wh.NAME` deletes
    /// `NAME` from the layers below, and `.wh..wh..opq` deletes the whole directory's contents.
    fn apply_whiteout(&mut self, path: &Name) -> bool {
        let (dir, leaf) = (parent_of(path), path.leaf());
        let mut pending = match leaf.strip_prefix(b".wh.") {
            Some(b".wh..opq") => self.paths_in(&dir),
            Some(hidden) => vec![Name::concat(&[&dir, b"/", hidden])],
            None => {
                // An ordinary entry. Protect it and its parents from this layer's later whiteouts.
                let mut above = path.clone();
                while self.added.insert(above.clone()) {
                    above = parent_of(&above);
                }
                return false;
            }
        };
        while let Some(path) = pending.pop() {
            if self.added.contains(&path) {
                pending.extend(self.paths_in(&path));
            } else {
                self.index.remove(&path);
            }
        }
        true
    }

    fn paths_in(&self, dir: &Name) -> Vec<Name> {
        let entries = self.index.dir(dir).into_iter().flatten();
        let paths = entries.map(|(leaf, _)| Name::concat(&[dir, b"/", leaf]));
        paths.collect()
    }
}
