//! A zip as a tree. Members are inflated in memory, and only as far as they are read.

use std::io::{self, BufReader, Read};
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;
use flate2::bufread::DeflateDecoder;
use foldhash::HashMap;
use zip::{CompressionMethod, ZipArchive};

use super::source::past_the_end;
use super::tree::fresh_id;
use super::{Entry, EntryKind, Reader, Source, Tree};
use crate::model::Name;

const MAX_MEMBERS: usize = 1_000_000;
const MAX_MEMBER_SIZE: u64 = 4 << 30;
const MAX_TOTAL_SIZE: u64 = 64 << 30;
/// Real files above this size shrink less than a hundredfold; deflate's own ceiling is about 1,030.
const MAX_RATIO: (u64, u64) = (64 << 20, 500);
const MAX_DEPTH: usize = 256;
const MAX_LINK_SIZE: u64 = 4096;
/// A long name implies many folders, and a link many steps. This bounds the paths that each of the two spells out.
const MAX_PATH_BYTES: usize = 256 << 20;
/// About what it takes to keep or look up a path, apart from its text.
const PATH_OVERHEAD: usize = 32;

pub fn is_zip(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

/// How an archive is laid out when it is unpacked or installed.
#[derive(Clone, Copy)]
pub struct Unpacking {
    /// Otherwise a link becomes a file that holds its text.
    pub keeps_links: bool,
    /// How many leading components of a member's name are left out.
    pub dropped_folders: fn(&[&[u8]]) -> usize,
}

impl Unpacking {
    pub const PLAIN: Self = Self {
        keeps_links: true,
        dropped_folders: |_| 0,
    };
}

pub struct Archive {
    source: Arc<dyn Source>,
    members: HashMap<Name, Member>,
    folders: HashMap<Name, Vec<(Name, EntryKind)>>,
    folder_bytes: usize,
}

#[derive(Clone)]
struct Member {
    index: usize,
    entry: Entry,
    start: u64,
    stored_size: u64,
    deflated: bool,
}

fn refuse(member: &Name, why: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("its entry {member} {why}"),
    )
}

impl Archive {
    pub(super) fn open(source: Arc<dyn Source>, unpacking: Unpacking) -> io::Result<Self> {
        let mut zip = ZipArchive::new(BufReader::with_capacity(
            1024,
            Reader::new(source.clone(), 0),
        ))?;
        if zip.len() > MAX_MEMBERS {
            return Err(io::Error::other(format!(
                "it has more than {MAX_MEMBERS} entries"
            )));
        }
        let folders = HashMap::from_iter([(Name::default(), Vec::new())]);
        let mut archive = Self {
            source,
            members: HashMap::default(),
            folders,
            folder_bytes: 0,
        };
        let mut total = 0;
        let mut links = HashMap::default();
        for index in 0..zip.len() {
            let raw = zip.by_index_raw(index)?;
            let name = Name::new(raw.name_raw());
            let path = installed_path(&name, unpacking)?;
            let size = raw.size();
            total += size.min(MAX_TOTAL_SIZE);
            if size > MAX_MEMBER_SIZE || total > MAX_TOTAL_SIZE {
                return Err(refuse(
                    &name,
                    "expands past the limit of 4 GiB an entry and 64 GiB in all",
                ));
            }
            if size > MAX_RATIO.0 && size / MAX_RATIO.1 > raw.compressed_size() {
                return Err(refuse(
                    &name,
                    format!("expands to {size} bytes, past the limit of 500 times its size"),
                ));
            }
            if raw.is_dir() {
                archive.add_folder(&path)?;
                continue;
            }
            let deflated = match raw.compression() {
                _ if raw.encrypted() => return Err(refuse(&name, "is encrypted")),
                CompressionMethod::Stored => false,
                CompressionMethod::Deflated => true,
                _ => {
                    return Err(refuse(
                        &name,
                        "is compressed with something other than deflate",
                    ));
                }
            };
            let entry = Entry::File {
                id: fresh_id(size),
                mode: raw.unix_mode().unwrap_or(0o644) & 0o777,
            };
            let start = raw
                .data_start()
                .ok_or_else(|| refuse(&name, "has no data"))?;
            let mut member = Member {
                index,
                entry,
                start,
                stored_size: raw.compressed_size(),
                deflated,
            };
            if raw.is_symlink() {
                let mut target = Vec::new();
                archive
                    .reader(&member)
                    .take(MAX_LINK_SIZE)
                    .read_to_end(&mut target)?;
                links.insert(path.clone(), Name::new(&target));
                if unpacking.keeps_links {
                    member.entry = Entry::Link(Name::new(target));
                }
            }
            archive.add(path, member)?;
        }
        let mut walked = 0;
        match links
            .iter()
            .filter(|(path, _)| leads_out(path, &links, &mut walked))
            .min()
        {
            _ if walked > MAX_PATH_BYTES => Err(io::Error::other(
                "its links lead through over 256 MiB of paths",
            )),
            Some((path, target)) => Err(refuse(
                &Name::new(&path[1..]),
                format!("links outside it, to {target}"),
            )),
            None => Ok(archive),
        }
    }

    /// The zip itself.
    pub(super) fn source(&self) -> Arc<dyn Source> {
        self.source.clone()
    }

    /// The index in the zip of the member at `path`, given from the archive's top.
    pub fn index_of(&self, path: &[u8]) -> Option<usize> {
        self.members.get(path).map(|member| member.index)
    }

    fn add(&mut self, path: Name, member: Member) -> io::Result<()> {
        let kind = member.entry.kind();
        if self.folders.contains_key(&path) || self.members.insert(path.clone(), member).is_some() {
            return Err(refuse(&path.leaf(), "is there twice"));
        }
        self.add_to_parent(&path, kind)
    }

    fn add_folder(&mut self, path: &Name) -> io::Result<()> {
        if self.members.contains_key(path) {
            return Err(refuse(
                &Name::new(&path[1..]),
                "is a file or link, yet other entries lie inside it",
            ));
        }
        if self.folders.contains_key(path) {
            return Ok(());
        }
        self.folder_bytes += path.len() + PATH_OVERHEAD;
        if self.folder_bytes > MAX_PATH_BYTES {
            return Err(io::Error::other(
                "the paths of its folders take over 256 MiB",
            ));
        }
        self.folders.insert(path.clone(), Vec::new());
        self.add_to_parent(path, EntryKind::Folder)
    }

    fn add_to_parent(&mut self, path: &Name, kind: EntryKind) -> io::Result<()> {
        let parent = Name::new(&path[..path.rfind_byte(b'/').unwrap_or(0)]);
        self.add_folder(&parent)?;
        self.folders
            .entry(parent)
            .or_default()
            .push((path.leaf(), kind));
        Ok(())
    }

    fn member(&self, path: &[u8]) -> io::Result<&Member> {
        Ok(self.members.get(path).ok_or(io::ErrorKind::NotFound)?)
    }

    fn reader(&self, member: &Member) -> Box<dyn Read + Send> {
        let stored = Reader::new(self.source.clone(), member.start).take(member.stored_size);
        match member.deflated {
            true => Box::new(DeflateDecoder::new(BufReader::with_capacity(4096, stored))),
            false => Box::new(stored),
        }
    }
}

/// Where a member lands, from the archive's top.
fn installed_path(name: &Name, unpacking: Unpacking) -> io::Result<Name> {
    let mut parts: Vec<&[u8]> = name.components().filter(|part| *part != b".").collect();
    let climbs = name
        .split(|byte| b"/\\".contains(byte))
        .any(|part| part == b"..");
    if climbs || name.is_absolute() || name.starts_with(b"\\") {
        return Err(refuse(name, "would land outside it"));
    }
    if parts.len() > MAX_DEPTH {
        return Err(refuse(
            name,
            format!("is more than {MAX_DEPTH} folders deep"),
        ));
    }
    parts.drain(..(unpacking.dropped_folders)(&parts));
    Ok(Name::new(
        parts
            .iter()
            .flat_map(|part| [b"/", *part])
            .collect::<Vec<_>>()
            .concat(),
    ))
}

/// Whether following the link at `path`, through any others on the way, leaves the archive.
fn leads_out(path: &Name, links: &HashMap<Name, Name>, walked: &mut usize) -> bool {
    let mut pending: Vec<&[u8]> = path.components().rev().collect();
    let mut at = Vec::new();
    let mut followed = 0;
    while let Some(part) = pending.pop().filter(|_| *walked <= MAX_PATH_BYTES) {
        *walked += at.len() + part.len() + PATH_OVERHEAD;
        let folder_len = at.len();
        match part {
            b"." => continue,
            b".." if at.is_empty() => return true,
            b".." => at.truncate(at.rfind_byte(b'/').unwrap_or(0)),
            _ => at.extend([b"/", part].concat()),
        }
        match links.get(&at[..]) {
            Some(target) if target.is_absolute() => return true,
            Some(_) if followed == 64 => return false,
            Some(target) => {
                followed += 1;
                *walked += target.len();
                at.truncate(folder_len);
                pending.extend(target.components().rev());
            }
            None => {}
        }
    }
    false
}

impl Tree for Archive {
    fn entry(&self, path: &[u8]) -> io::Result<Entry> {
        if self.folders.contains_key(path) {
            Ok(Entry::Folder)
        } else {
            Ok(self.member(path)?.entry.clone())
        }
    }

    fn list(&self, folder: &[u8]) -> io::Result<Vec<(Name, EntryKind)>> {
        Ok(self
            .folders
            .get(folder)
            .ok_or(io::ErrorKind::NotFound)?
            .clone())
    }

    fn open(&self, path: &[u8], len: u64) -> io::Result<Arc<dyn Source>> {
        Ok(Arc::new(Inflating {
            len,
            state: Mutex::new((self.reader(self.member(path)?), Vec::new())),
        }))
    }

    fn peek(&self, path: &[u8], buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len() as u64;
        Ok(io::copy(
            &mut self.reader(self.member(path)?).take(most),
            &mut &mut *buffer,
        )? as usize)
    }
}

struct Inflating {
    len: u64,
    /// The stream, and all that has come out of it so far.
    state: Mutex<(Box<dyn Read + Send>, Vec<u8>)>,
}

impl Source for Inflating {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let end = offset
            .checked_add(buffer.len() as u64)
            .filter(|&end| end <= self.len)
            .ok_or_else(past_the_end)?;
        let (stream, inflated) = &mut *self.state.lock().expect("no panic under the lock");
        let lacking = end.saturating_sub(Source::len(inflated));
        inflated.try_reserve(lacking as usize)?;
        stream.take(lacking).read_to_end(inflated)?;
        inflated.read_into(offset, buffer)
    }
}
