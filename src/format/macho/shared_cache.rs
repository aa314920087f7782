//! The dyld shared cache: which system libraries it holds, under what aliases, and what they export.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use scroll::{LE, Pread};

use super::commands::LoadCommands;
use super::{Symbols, image, trie};
use crate::format::until_nul;
use crate::model::{FileType, Image, Name, Unreadable, Version};
use crate::vfs::Source;

/// macOS has about 3,500 libraries, in some tens of files with a few mappings each.
const MAX_IMAGES: u64 = 100_000;
const MAX_PARTS: u64 = 256;
const MAX_TRIE_SIZE: u64 = 256 << 20;

pub struct SharedCache {
    /// The release that it was built for. Caches say so from macOS 12 on.
    pub os_version: Option<Version>,
    mappings: Vec<Mapping>,
    /// Each library's install name and address.
    images: Vec<(Name, u64)>,
    by_name: HashMap<Name, usize>,
    aliases: Vec<u8>,
}

struct Mapping {
    addresses: Range<u64>,
    file: Arc<dyn Source>,
    offset: u64,
}

/// A cache file's header. It has grown over the years, and ends where the mappings start.
struct Header(Vec<u8>);

impl Header {
    fn read(file: &dyn Source) -> Result<Self, Unreadable> {
        let mut bytes = file.head(1024)?;
        if !bytes.starts_with(b"dyld_v1") {
            return Err(Unreadable::Other(FileType::NoSharedCache));
        }
        bytes.truncate(bytes.pread_with::<u32>(0x10, LE)? as usize);
        Ok(Self(bytes))
    }

    /// The entries of the table whose offset and count are at `field`; none if the header is too old for it.
    fn table(
        &self,
        file: &dyn Source,
        field: usize,
        unit: u64,
        most: u64,
    ) -> Result<Vec<u8>, Unreadable> {
        let word = |at| self.0.pread_with::<u32>(at, LE).map_or(0, u64::from);
        if word(field + 4) > most {
            return Err(Unreadable::TooLarge(format!(
                "one of its tables has more than {most} entries"
            )));
        }
        Ok(file.read(word(field)..word(field) + word(field + 4) * unit)?)
    }
}

impl SharedCache {
    /// `open` gives the cache's file with a suffix added to its name: none for the main one, `.01` for a subcache.
    pub fn read(open: impl Fn(&[u8]) -> io::Result<Arc<dyn Source>>) -> Result<Self, Unreadable> {
        let main = open(b"")?;
        let header = Header::read(&*main)?;
        let os_version = header
            .0
            .pread_with(0x16c, LE)
            .ok()
            .filter(|packed| *packed != 0);
        let mut cache = Self {
            os_version: os_version.map(Version::from_packed),
            mappings: Vec::new(),
            images: Vec::new(),
            by_name: HashMap::default(),
            aliases: Vec::new(),
        };
        cache.map(main.clone())?;
        let unit = if header.0.len() > 0x1c8 { 56 } else { 24 };
        for (index, entry) in header
            .table(&*main, 0x188, unit, MAX_PARTS)?
            .chunks(unit as usize)
            .enumerate()
        {
            let numbered = format!(".{}", index + 1);
            cache.map(open(if unit == 56 {
                until_nul(&entry[24..])
            } else {
                numbered.as_bytes()
            })?)?;
        }
        // Old caches list an alias as one more image at the same address.
        let mut by_address = HashMap::default();
        let field = if header.0.len() >= 0x1c4 { 0x1c0 } else { 0x18 };
        for entry in header.table(&*main, field, 32, MAX_IMAGES)?.chunks(32) {
            let (address, at) = (
                entry.pread_with(0, LE)?,
                u64::from(entry.pread_with::<u32>(24, LE)?),
            );
            let name = Name::new(until_nul(&main.read(at..main.len().min(at + 1024))?));
            cache.by_name.insert(
                name.clone(),
                *by_address.entry(address).or_insert(cache.images.len()),
            );
            cache.images.push((name, address));
        }
        if let (Ok(address), Ok(size @ 1..)) = (
            header.0.pread_with(0x108, LE),
            header.0.pread_with::<u64>(0x110, LE),
        ) {
            cache.aliases = cache.read_trie(address, size)?;
        }
        Ok(cache)
    }

    fn map(&mut self, file: Arc<dyn Source>) -> Result<(), Unreadable> {
        for entry in Header::read(&*file)?
            .table(&*file, 0x10, 32, MAX_PARTS)?
            .chunks(32)
        {
            let (address, size, offset): (u64, u64, u64) = (
                entry.pread_with(0, LE)?,
                entry.pread_with(8, LE)?,
                entry.pread_with(16, LE)?,
            );
            if offset.saturating_add(size) > file.len() {
                return Err(Unreadable::Truncated(
                    "a mapping extends beyond end of file".into(),
                ));
            }
            self.mappings.push(Mapping {
                addresses: address..address.saturating_add(size),
                file: file.clone(),
                offset,
            });
        }
        Ok(())
    }

    /// The file that holds `address`, and the range from there to the end of its mapping.
    fn locate(&self, address: u64) -> Result<(&dyn Source, Range<u64>), Unreadable> {
        let mapping = self
            .mappings
            .iter()
            .find(|mapping| mapping.addresses.contains(&address));
        let Mapping {
            addresses,
            file,
            offset,
        } = mapping.ok_or_else(|| {
            Unreadable::Damaged(format!("no mapping holds the address {address:#x}"))
        })?;
        Ok((
            &**file,
            offset + (address - addresses.start)..offset + (addresses.end - addresses.start),
        ))
    }

    fn read_trie(&self, address: u64, size: u64) -> Result<Vec<u8>, Unreadable> {
        if size > MAX_TRIE_SIZE {
            return Err(Unreadable::TooLarge(
                "one of its tries takes more than 256 MiB".into(),
            ));
        }
        let (file, range) = self.locate(address)?;
        Ok(file.read(range.start..range.start + size)?)
    }

    /// The library with this install name or alias.
    pub fn index_of(&self, path: &[u8]) -> Option<usize> {
        let aliased = || {
            trie::take_number(&mut trie::lookup(&self.aliases, path)?).map(|index| index as usize)
        };
        self.by_name
            .get(path)
            .copied()
            .or_else(aliased)
            .filter(|&index| index < self.images.len())
    }

    pub fn install_name(&self, index: usize) -> &Name {
        &self.images[index].0
    }

    pub fn image(&self, index: usize) -> Result<Image, Unreadable> {
        let (file, range) = self.locate(self.images[index].1)?;
        image::interpret(&LoadCommands::read(file, range.clone())?, range)
    }

    /// A cached library's imports were bound when the cache was built, so only its exports matter.
    pub fn exports(&self, image: &Image) -> Result<Symbols, Unreadable> {
        let macho = image.macho().expect("a Mach-O image");
        let trie = &macho.tables.exports;
        // Table offsets count from the start of whichever file holds __LINKEDIT.
        match macho
            .segments
            .iter()
            .find(|segment| segment.name == "__LINKEDIT")
            .filter(|_| !trie.is_empty())
        {
            Some(linkedit) => {
                let address = linkedit
                    .address
                    .wrapping_add(trie.start)
                    .wrapping_sub(linkedit.offset);
                self.read_trie(address, trie.end - trie.start)
                    .map(Symbols::exporting)
            }
            None => Ok(Symbols::default()),
        }
    }
}
