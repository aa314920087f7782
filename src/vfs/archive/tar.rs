//! Adds the entries of a tar file to an [`Index`]. Members of an uncompressed tar are later read in
//! place. A compressed tar is decompressed once, and the members that will be needed are *spilled*:
//! copied to a temporary file. Of any other member, only the first block is kept.
//! An entry's `name` is as stored, and its `path` is where unpacking puts it. In the index, a
//! *member* is anything but a directory. Its `count_` methods enforce the archive size limits.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use foldhash::HashSet;
use tar::EntryType;

use super::content::{MemberData, truncated};
use super::index::{ArchiveMember, Index, bad_entry, escaping_entry, parent_of};
use super::sparse::Sparse;
use super::tar_stream::{BLOCK_SIZE, Input, TarStream};
use super::{LinkResolver, identify_archive};
use crate::model::{ArchiveKind, Name};
use crate::vfs::store::fresh_id;
use crate::vfs::{Entry, Permissions, Source};

/// Every member up to this size is kept, which covers manifests, settings and source files.
const ALWAYS_KEPT: u64 = 4 << 20;
/// Limits one entry's long names and attributes, which the `tar` crate holds in memory, and also
/// the data after the last entry.
const MAX_HEADER_SIZE: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Archive,
    /// `control.tar` of a Debian package.
    Control,
    /// `data.tar` of a Debian package, which is unpacked at `/`.
    Package,
    /// A layer of a container image, which can also delete files of the layers below.
    Layer,
}

pub fn read(index: &mut Index, source: Arc<dyn Source>, role: Role) -> io::Result<()> {
    let kind = identify_archive(b"", &source.head(BLOCK_SIZE)?).unwrap_or(ArchiveKind::Tar);
    let result = Input::open(source.clone(), kind).and_then(|input| {
        let mut reader = TarReader {
            index,
            role,
            uncompressed: matches!(input, Input::Plain(_)).then_some(source),
            layer_paths: HashSet::default(),
            links: LinkResolver::default(),
        };
        reader.read_entries(input)
    });
    result.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => truncated(),
        _ => error,
    })
}

/// The size of an entry's data in the archive, which for a sparse file excludes the holes.
fn stored_size(entry: &tar::Entry<impl Read>) -> io::Result<u64> {
    match entry.header().entry_type() {
        EntryType::GNUSparse => entry.header().entry_size(),
        _ => Ok(entry.size()),
    }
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
    layer_paths: HashSet<Name>,
    links: LinkResolver,
}

impl TarReader<'_> {
    fn read_entries(&mut self, input: Input) -> io::Result<()> {
        let read_limit = Cell::new(MAX_HEADER_SIZE);
        let mut archive = tar::Archive::new(TarStream {
            input,
            position: 0,
            has_ended: false,
            allowance: &read_limit,
        });
        let result = archive.entries_with_seek()?.try_for_each(|entry| {
            // The header limit does not apply to an entry's data.
            read_limit.set(u64::MAX);
            self.add_entry(entry?)?;
            read_limit.set(MAX_HEADER_SIZE);
            Ok::<(), io::Error>(())
        });
        let stream = archive.into_inner();
        // Only the end-of-archive block shows that an uncompressed tar is complete. Some image
        // builders omit it from layers.
        let needs_end_block = self.uncompressed.is_some() && self.role != Role::Layer;
        if stream.has_ended && (result.is_err() || needs_end_block) {
            return Err(truncated());
        }
        result?;
        // Read on, since the checksum of a compressed stream is at its end.
        if let Input::Decompressed(rest) = stream.input {
            io::copy(&mut rest.take(MAX_HEADER_SIZE), &mut io::sink())?;
        }
        Ok(())
    }

    fn add_entry(&mut self, mut entry: tar::Entry<impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        // Skip a global header, such as git's commit ID, and a volume label.
        if kind == EntryType::XGlobalHeader || kind.as_byte() == b'V' {
            let name = Name::new(entry.path_bytes());
            return self.index.count_entry(&name, entry.size());
        }
        let (mut sparse, mut has_capabilities) = (Sparse::default(), false);
        for field in entry.pax_extensions()?.into_iter().flatten().flatten() {
            sparse.add_field(field.key_bytes(), field.value_bytes())?;
            has_capabilities |= field.key_bytes().ends_with(b".xattr.security.capability");
        }
        // A sparse file in PAX format has a dummy name in its header.
        let name = sparse.name.take();
        let name = name.unwrap_or_else(|| Name::new(entry.path_bytes()));
        // The holes of a sparse file count toward the size limit only if `spill` keeps the file.
        self.index.count_entry(&name, stored_size(&entry)?)?;
        let path = self.unpacked_path(&name)?;
        if self.role == Role::Layer {
            if let Some(hidden) = path.leaf().strip_prefix(b".wh.") {
                self.apply_whiteout(&parent_of(&path), hidden);
                return Ok(());
            }
            self.protect_from_whiteouts(path.clone());
        }
        let target = Name::new(entry.link_name_bytes().unwrap_or_default());
        self.index.count_path(&target)?;
        let mut permissions = permissions_of(entry.header());
        if kind.is_dir() || name.ends_with(b"/") || path.is_empty() {
            // A directory replaces an earlier file, but merges with an earlier directory.
            if self.index.member(&path).is_ok() {
                self.index.remove(&path);
            }
            self.keep_permissions(&path, permissions);
            return self.index.add_dir(&path);
        }
        let member = match kind {
            EntryType::Link => {
                let original = self.unpacked_path(&target)?;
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
            _ => ArchiveMember {
                has_capabilities,
                ..self.regular_file(&path, entry, sparse)?
            },
        };
        // A later entry replaces an earlier one.
        if self.index.member(&path).is_ok() || self.index.dir(&path).is_some() {
            self.index.remove(&path);
        }
        self.keep_permissions(&path, permissions);
        self.index.add(path, member)
    }

    fn regular_file(
        &mut self,
        path: &Name,
        mut entry: tar::Entry<impl Read>,
        sparse: Sparse,
    ) -> io::Result<ArchiveMember> {
        let (start, stored) = (entry.raw_file_position(), stored_size(&entry)?);
        let len = sparse.len.unwrap_or(entry.size());
        let mode = entry.header().mode().unwrap_or(0o644) & 0o7777;
        let archive = self.uncompressed.as_ref();
        if archive.is_some_and(|archive| start.saturating_add(stored) > archive.len()) {
            return Err(truncated());
        }
        // A sparse file cannot be read in place. The `tar` crate expands only the old GNU kind.
        let is_gnu_sparse = entry.header().entry_type().is_gnu_sparse();
        let data = if sparse.len.is_some() {
            let mut expanded = sparse.expand(BufReader::new(entry))?;
            self.spill(path, &mut expanded, len, stored)?
        } else if !is_gnu_sparse && let Some(archive) = archive {
            MemberData::stored(archive.clone(), start, len)
        } else {
            self.spill(path, &mut entry, len, stored)?
        };
        let id = fresh_id(len);
        Ok(ArchiveMember::new(Entry::File { id, mode }, Some(data)))
    }

    fn keep_permissions(&mut self, path: &Name, permissions: Option<Permissions>) {
        // Only a root file system needs them. Its `/` is open to all, whatever a layer says.
        if let Some(permissions) = permissions
            && self.index.is_root
            && !path.is_empty()
        {
            self.index.permissions.insert(path.clone(), permissions);
        }
    }

    /// The path at which an entry is unpacked, following symlinks in its parent directories.
    fn unpacked_path(&mut self, name: &Name) -> io::Result<Name> {
        let path = self.index.unpacked_path(name)?;
        let (parent, leaf) = (parent_of(&path), path.leaf());
        if self.role == Role::Control {
            return Ok(Name::concat(&[b"/DEBIAN", &path]));
        } else if self.index.dir(&parent).is_some() {
            return Ok(path);
        }
        let real = self.links.resolve(self.index, &parent)?;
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
        let mut head = vec![0; len.min(BLOCK_SIZE) as usize];
        data.read_exact(&mut head)?;
        let keeps_all = len <= ALWAYS_KEPT || (self.index.unpacking.is_read_whole)(path, &head);
        if keeps_all && len > stored {
            self.index.count_entry(path, len - stored)?;
        }
        let kept_len = if keeps_all { len } else { head.len() as u64 };
        let spill = self.index.spill.clone();
        let offset = spill.append(&mut head.as_slice().chain(data), kept_len)?;
        Ok(MemberData::stored(spill, offset, kept_len))
    }

    /// Records a path and its parents as part of this layer. The top is its own parent.
    fn protect_from_whiteouts(&mut self, mut path: Name) {
        while self.layer_paths.insert(path.clone()) {
            path = parent_of(&path);
        }
    }

    /// An OCI whiteout is an entry that deletes from the layers below: `.wh.NAME` deletes `NAME`,
    /// and `.wh..wh..opq` deletes everything in `dir`. `hidden` is what follows the first `.wh.`.
    fn apply_whiteout(&mut self, dir: &Name, hidden: &[u8]) {
        let mut pending = match hidden {
            b".wh..opq" => self.paths_in(dir),
            _ => vec![Name::concat(&[dir, b"/", hidden])],
        };
        while let Some(path) = pending.pop() {
            if self.layer_paths.contains(&path) {
                pending.extend(self.paths_in(&path));
            } else {
                self.index.remove(&path);
            }
        }
    }

    fn paths_in(&self, dir: &Name) -> Vec<Name> {
        let entries = self.index.dir(dir).into_iter().flatten();
        let paths = entries.map(|(leaf, _)| Name::concat(&[dir, b"/", leaf]));
        paths.collect()
    }
}
