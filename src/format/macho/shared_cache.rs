//! Reads the dyld shared cache: which system libraries it holds, their aliases, and their exports.
//!
//! A cache is a main file and any number of subcache files. Each file has *mappings*, which assign
//! addresses to its content, and a library is located by its address. The layout is in dyld's
//! `dyld_cache_format.h`.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use scroll::{LE, Pread};

use super::commands::LoadCommands;
use super::{MachOSymbols, image, macho_of, trie};
use crate::format::{damaged, too_large, until_nul};
use crate::model::{FileType, Image, Name, Unreadable, Version};
use crate::vfs::Source;

/// macOS has about 3,500 libraries, in some tens of files with a few mappings each.
const MAX_IMAGES: u64 = 100_000;
/// The limit on subcache files, and on the mappings of each.
const MAX_PARTS: u64 = 256;
const MAX_TRIE_SIZE: u64 = 256 << 20;
const PATH_MAX: u64 = 1024;

// Offsets of fields in `dyld_cache_header`. Each table's offset is followed by its count.
const MAPPING_OFFSET: usize = 0x10;
const IMAGES_OFFSET_OLD: usize = 0x18;
const DYLIBS_TRIE_ADDR: usize = 0x108;
const DYLIBS_TRIE_SIZE: usize = 0x110;
const OS_VERSION: usize = 0x16c;
const SUB_CACHE_ARRAY_OFFSET: usize = 0x188;
const IMAGES_OFFSET: usize = 0x1c0;
const IMAGES_COUNT: usize = 0x1c4;
const CACHE_SUB_TYPE: usize = 0x1c8;

pub struct SharedCache {
    /// The OS version that the cache was built for. Caches record it since macOS 12.
    pub os_version: Option<Version>,
    mappings: Vec<Mapping>,
    images: Vec<CachedImage>,
    /// Indexes into `images`.
    by_name: HashMap<Name, usize>,
    /// A trie that maps paths, including symlinks, to indexes into `images`.
    aliases: Vec<u8>,
}

struct CachedImage {
    install_name: Name,
    address: u64,
}

struct Mapping {
    addresses: Range<u64>,
    file: Arc<dyn Source>,
    offset: u64,
}

/// A cache file's header. Its size depends on its version, and it ends where the mappings start.
struct Header {
    bytes: Vec<u8>,
}

impl Header {
    fn read(file: &dyn Source) -> Result<Self, Unreadable> {
        let mut bytes = file.head(1024)?;
        if !bytes.starts_with(b"dyld_v1") {
            return Err(Unreadable::Other(FileType::NotSharedCache));
        }
        bytes.truncate(bytes.pread_with::<u32>(MAPPING_OFFSET, LE)? as usize);
        Ok(Self { bytes })
    }

    /// Reads the table whose offset and count are at `field`. Empty if the header predates it.
    fn table(
        &self,
        file: &dyn Source,
        field: usize,
        entry_size: u64,
        max_count: u64,
    ) -> Result<Vec<u8>, Unreadable> {
        let word = |at| self.bytes.pread_with::<u32>(at, LE).map_or(0, u64::from);
        let (offset, count) = (word(field), word(field + 4));
        if count > max_count {
            let why = format!("one of its tables has more than {max_count} entries");
            return Err(too_large(why));
        }
        Ok(file.read(offset..offset + count * entry_size)?)
    }
}

impl SharedCache {
    /// `open` opens the cache's path with a suffix appended: empty for the main file, and for
    /// example `.01` for a subcache.
    pub fn read(open: impl Fn(&[u8]) -> io::Result<Arc<dyn Source>>) -> Result<Self, Unreadable> {
        let main = open(b"")?;
        let header = Header::read(&*main)?;
        let os_version = header.bytes.pread_with(OS_VERSION, LE).unwrap_or(0);
        let mut cache = Self {
            os_version: (os_version != 0).then(|| Version::from_packed(os_version)),
            mappings: Vec::new(),
            images: Vec::new(),
            by_name: HashMap::default(),
            aliases: Vec::new(),
        };
        cache.add_mappings(main.clone())?;
        // A newer `dyld_subcache_entry` has 56 bytes, with the file's suffix at offset 24. An older
        // one has 24 bytes, and its file is numbered.
        let has_suffixes = header.bytes.len() > CACHE_SUB_TYPE;
        let entry_size = if has_suffixes { 56 } else { 24 };
        let subcaches = header.table(&*main, SUB_CACHE_ARRAY_OFFSET, entry_size, MAX_PARTS)?;
        for (index, entry) in subcaches.chunks(entry_size as usize).enumerate() {
            let file = if has_suffixes {
                open(until_nul(&entry[24..]))?
            } else {
                open(format!(".{}", index + 1).as_bytes())?
            };
            cache.add_mappings(file)?;
        }
        cache.add_images(&*main, &header)?;
        if let Ok(address) = header.bytes.pread_with(DYLIBS_TRIE_ADDR, LE)
            && let Ok(size @ 1..) = header.bytes.pread_with::<u64>(DYLIBS_TRIE_SIZE, LE)
        {
            cache.aliases = cache.read_trie(address, size)?;
        }
        Ok(cache)
    }

    fn add_images(&mut self, main: &dyn Source, header: &Header) -> Result<(), Unreadable> {
        let field = if header.bytes.len() < IMAGES_COUNT {
            IMAGES_OFFSET_OLD
        } else {
            IMAGES_OFFSET
        };
        // Old caches list an alias as another image at the same address.
        let mut by_address = HashMap::default();
        for entry in header.table(main, field, 32, MAX_IMAGES)?.chunks(32) {
            // A 32-byte `dyld_cache_image_info`.
            let address = entry.pread_with(0, LE)?;
            let path_offset = u64::from(entry.pread_with::<u32>(24, LE)?);
            let path = main.read(path_offset..main.len().min(path_offset + PATH_MAX))?;
            let install_name = Name::new(until_nul(&path));
            let index = *by_address.entry(address).or_insert(self.images.len());
            self.by_name.insert(install_name.clone(), index);
            self.images.push(CachedImage {
                install_name,
                address,
            });
        }
        Ok(())
    }

    fn add_mappings(&mut self, file: Arc<dyn Source>) -> Result<(), Unreadable> {
        let mappings = Header::read(&*file)?.table(&*file, MAPPING_OFFSET, 32, MAX_PARTS)?;
        for entry in mappings.chunks(32) {
            // A 32-byte `dyld_cache_mapping_info`.
            let address: u64 = entry.pread_with(0, LE)?;
            let size: u64 = entry.pread_with(8, LE)?;
            let offset: u64 = entry.pread_with(16, LE)?;
            if offset.saturating_add(size) > file.len() {
                let why = "a mapping extends beyond end of file";
                return Err(Unreadable::Truncated(why.into()));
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
        for mapping in &self.mappings {
            let Range { start, end } = mapping.addresses;
            if (start..end).contains(&address) {
                let range = mapping.offset + (address - start)..mapping.offset + (end - start);
                return Ok((&*mapping.file, range));
            }
        }
        let why = format!("no mapping contains the address {address:#x}");
        Err(damaged(why))
    }

    fn read_trie(&self, address: u64, size: u64) -> Result<Vec<u8>, Unreadable> {
        if size > MAX_TRIE_SIZE {
            let why = "one of its lookup tables (tries) is larger than 256 MiB";
            return Err(too_large(why));
        }
        let (file, range) = self.locate(address)?;
        Ok(file.read(range.start..range.start + size)?)
    }

    /// The index of the library with this install name or alias.
    pub fn index_of(&self, path: &[u8]) -> Option<usize> {
        let index = match self.by_name.get(path) {
            Some(&index) => index,
            None => trie::read_uleb128(&mut trie::lookup(&self.aliases, path)?)? as usize,
        };
        (index < self.images.len()).then_some(index)
    }

    pub fn install_name(&self, index: usize) -> &Name {
        &self.images[index].install_name
    }

    pub fn image(&self, index: usize) -> Result<Image, Unreadable> {
        let (file, range) = self.locate(self.images[index].address)?;
        image::interpret(&LoadCommands::read(file, range.clone())?, range)
    }

    /// A cached library's imports were bound when the cache was built, so only its exports matter.
    pub fn exports(&self, image: &Image) -> Result<MachOSymbols, Unreadable> {
        let macho = macho_of(image);
        let trie = &macho.tables.exports;
        let linkedit = match macho.segment("__LINKEDIT") {
            Some(linkedit) if !trie.is_empty() => linkedit,
            _ => return Ok(MachOSymbols::default()),
        };
        // The trie's offset refers to whichever file holds __LINKEDIT, so go by its address.
        let inside = trie.start.wrapping_sub(linkedit.offset);
        let trie = self.read_trie(linkedit.address.wrapping_add(inside), trie.end - trie.start)?;
        Ok(MachOSymbols::exporting(trie))
    }
}
