//! Reads the ELF header, program headers, section headers and dynamic section, and converts
//! addresses to file offsets.
//!
//! Every read is checked against the file's size. A `what` parameter names the table being read,
//! for error messages.

use std::ops::Range;

use goblin::container::{Container, Ctx};
use goblin::elf::dynamic::{DT_NULL, DT_STRSZ, DT_STRTAB, Dyn};
use goblin::elf::header::*;
use goblin::elf::program_header::{PT_DYNAMIC, PT_LOAD, ProgramHeader};
use goblin::elf::section_header::SectionHeader;
use goblin::elf::sym::Sym;
use scroll::{Endian, Pread};

use crate::format::{damaged, too_large};
use crate::model::elf::{LoadSegment, PAGE_SIZE};
use crate::model::{Arch, Unreadable};
use crate::vfs::Source;

/// The largest real dynamic sections, from Bazel, hold a few thousand entries.
const MAX_DYNAMIC_ENTRIES: u64 = 1 << 17;
const MAX_TABLE_BYTES: u64 = 1 << 30;

impl From<goblin::error::Error> for Unreadable {
    fn from(_: goblin::error::Error) -> Self {
        damaged("a header or table entry is incomplete")
    }
}

/// The class (32-bit or 64-bit, which goblin calls little and big) and byte order in `e_ident`.
fn class_and_order(start: &[u8]) -> Option<Ctx> {
    let container = match *start.get(EI_CLASS)? {
        ELFCLASS32 => Container::Little,
        ELFCLASS64 => Container::Big,
        _ => return None,
    };
    match *start.get(EI_DATA)? {
        ELFDATA2LSB => Some(Ctx::new(container, Endian::Little)),
        ELFDATA2MSB => Some(Ctx::new(container, Endian::Big)),
        _ => None,
    }
}

fn arch_of(machine: u16, ctx: Ctx) -> Arch {
    match (machine, ctx.is_big(), ctx.is_little_endian()) {
        (EM_X86_64, true, true) => Arch::X86_64,
        (EM_AARCH64, true, true) => Arch::Arm64,
        (EM_386, false, true) => Arch::I386,
        (EM_PPC64, true, true) => Arch::Ppc64Le,
        (machine, is_64, _) => Arch::OtherElf(machine, is_64),
    }
}

/// The architecture that an ELF header declares, even if the rest of the file is damaged.
pub fn declared_arch(start: &[u8]) -> Option<Arch> {
    const E_MACHINE_OFFSET: usize = 18;
    let ctx = class_and_order(start)?;
    let machine = start.pread_with(E_MACHINE_OFFSET, ctx.le).ok()?;
    start.starts_with(ELFMAG).then(|| arch_of(machine, ctx))
}

/// The ELF header and the program headers, through which the rest of `source` is read.
#[derive(Clone)]
pub struct Headers<'a> {
    pub source: &'a dyn Source,
    pub header: Header,
    /// The class and byte order. In goblin, `ctx.is_big()` means 64-bit, and `ctx.le` is the byte
    /// order, whether little-endian or not.
    pub ctx: Ctx,
    pub segments: Vec<ProgramHeader>,
    /// See [`Self::read_as_mapped`].
    maps_whole_pages: bool,
}

impl<'a> Headers<'a> {
    /// Reads the headers for editing. An address is valid only within a segment's declared size.
    pub fn read(source: &'a dyn Source) -> Result<Self, Unreadable> {
        let start = source.head(header64::SIZEOF_EHDR as u64)?;
        let ctx = class_and_order(&start);
        if start.len() < ctx.map_or(EI_DATA + 1, Header::size) {
            let why = "it ends inside the ELF header";
            return Err(Unreadable::Truncated(why.into()));
        }
        let ctx = ctx.ok_or_else(|| damaged("its ELF class or byte order is unknown"))?;
        let header: Header = start.pread_with(0, ctx.le)?;
        let mut headers = Self {
            source,
            header,
            ctx,
            segments: Vec::new(),
            maps_whole_pages: false,
        };
        let (count, size) = (usize::from(header.e_phnum), ProgramHeader::size(ctx));
        if count > 0 {
            if usize::from(header.e_phentsize) != size {
                return Err(damaged("ELF file's phentsize not the expected size"));
            }
            let len = (count * size) as u64;
            let table = headers.read_at(header.e_phoff, len, "the program headers")?;
            headers.segments = ProgramHeader::parse(&table, 0, count, ctx)?;
        }
        Ok(headers)
    }

    /// Reads the headers to resolve addresses as the loader does. It maps whole pages, so a table
    /// may extend past its segment's declared end, and into the next segment.
    pub fn read_as_mapped(source: &'a dyn Source) -> Result<Self, Unreadable> {
        Ok(Self {
            maps_whole_pages: true,
            ..Self::read(source)?
        })
    }

    pub fn arch(&self) -> Arch {
        arch_of(self.header.e_machine, self.ctx)
    }

    /// The size of an entry in a symbol table.
    pub fn symbol_size(&self) -> usize {
        Sym::size(self.ctx.container)
    }

    /// Where the program header table is in the file.
    pub fn program_header_range(&self) -> Range<u64> {
        let header = &self.header;
        let len = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
        header.e_phoff..header.e_phoff.saturating_add(len)
    }

    pub fn loads(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|each| each.p_type == PT_LOAD)
    }

    pub fn segment(&self, kind: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type == kind)
    }

    /// Returns the file range from `address` to the end of the mapping that contains it.
    pub fn rest_of_mapping(&self, address: u64, what: &str) -> Result<Range<u64>, Unreadable> {
        // Prefer a segment that declares the address to one that only maps its page.
        let found = self
            .find_load(address, |load| load.p_offset.checked_add(load.p_filesz))
            .or_else(|| self.find_load(address, |load| self.mapping_end(load)));
        if let Some((load, start)) = found
            && let Some(end) = self.end_with_neighbors(load)
        {
            return Ok(start..end);
        }
        Err(damaged(format!("no segment contains {what}")))
    }

    /// Returns the first `PT_LOAD` that contains `address`, and the address's file offset. `end_of`
    /// gives the file offset at which a segment ends.
    fn find_load(
        &self,
        address: u64,
        end_of: impl Fn(&ProgramHeader) -> Option<u64>,
    ) -> Option<(&ProgramHeader, u64)> {
        self.loads().find_map(|load| {
            let inside = address.checked_sub(load.p_vaddr)?;
            let offset = load.p_offset.checked_add(inside)?;
            (offset < end_of(load)?).then_some((load, offset))
        })
    }

    /// The file offset at which the mapping of `load` ends. The loader maps the rest of the last
    /// page too, unless it zeroes that for `.bss`.
    fn mapping_end(&self, load: &ProgramHeader) -> Option<u64> {
        let end = load.p_offset.checked_add(load.p_filesz)?;
        if !self.maps_whole_pages || load.p_memsz > load.p_filesz {
            return Some(end);
        }
        let page_end = end.checked_next_multiple_of(PAGE_SIZE)?;
        Some(page_end.min(self.source.len()).max(end))
    }

    /// Like [`Self::mapping_end`], but includes later segments that are contiguous in both file and
    /// memory.
    fn end_with_neighbors(&self, load: &ProgramHeader) -> Option<u64> {
        let mut end = self.mapping_end(load)?;
        if !self.maps_whole_pages {
            return Some(end);
        }
        let bias = load.p_vaddr.wrapping_sub(load.p_offset);
        for next in self.loads().filter(|next| next.p_offset >= load.p_offset) {
            let first_page = next.p_offset - next.p_offset % PAGE_SIZE;
            if next.p_vaddr.wrapping_sub(next.p_offset) == bias && first_page <= end {
                end = end.max(self.mapping_end(next)?);
            }
        }
        Some(end)
    }

    /// Where the `len` bytes at `address` are in the file.
    pub fn locate(&self, address: u64, len: u64, what: &str) -> Result<Range<u64>, Unreadable> {
        if len == 0 {
            return Ok(0..0);
        }
        let range = self.rest_of_mapping(address, what)?;
        if len > range.end - range.start {
            return Err(damaged(format!("no segment contains all of {what}")));
        }
        Ok(range.start..range.start + len)
    }

    /// Reads the `len` bytes at `address`.
    pub fn read_table(&self, address: u64, len: u64, what: &str) -> Result<Vec<u8>, Unreadable> {
        self.read_at(self.locate(address, len, what)?.start, len, what)
    }

    /// Reads the `len` bytes at a file offset.
    pub fn read_at(&self, offset: u64, len: u64, what: &str) -> Result<Vec<u8>, Unreadable> {
        if offset.saturating_add(len) > self.source.len() {
            let why = format!("it ends before the end of {what}");
            return Err(Unreadable::Truncated(why));
        }
        if len > MAX_TABLE_BYTES {
            return Err(too_large(format!("the size of {what} is over 1 GiB")));
        }
        Ok(self.source.read(offset..offset + len)?)
    }

    pub fn read_range(&self, range: &Range<u64>, what: &str) -> Result<Vec<u8>, Unreadable> {
        self.read_at(range.start, range.end - range.start, what)
    }

    pub fn read_section(&self, section: &SectionHeader, what: &str) -> Result<Vec<u8>, Unreadable> {
        self.read_at(section.sh_offset, section.sh_size, what)
    }

    /// Reads the dynamic section, which is empty for a statically linked file.
    pub fn dynamic(&self) -> Result<Dynamic, Unreadable> {
        let Some(segment) = self.segment(PT_DYNAMIC) else {
            return Ok(Dynamic::default());
        };
        let size = Dyn::size(self.ctx.container);
        let len = segment.p_filesz.min(MAX_DYNAMIC_ENTRIES * size as u64);
        let mut entries = Vec::new();
        let table = self.read_table(segment.p_vaddr, len, "the dynamic section")?;
        for entry in table.chunks_exact(size) {
            match entry.pread_with(0, self.ctx)? {
                Dyn { d_tag: DT_NULL, .. } => return Ok(Dynamic { entries }),
                entry => entries.push(entry),
            }
        }
        if len < segment.p_filesz {
            let why = format!("it has over {MAX_DYNAMIC_ENTRIES} dynamic entries");
            return Err(too_large(why));
        }
        Ok(Dynamic { entries })
    }

    /// Where `DT_STRTAB` is in the file.
    pub fn string_table(&self, dynamic: &Dynamic) -> Result<Range<u64>, Unreadable> {
        let Some(address) = dynamic.get(DT_STRTAB) else {
            return Err(damaged("its dynamic section has no string table"));
        };
        let range = self.rest_of_mapping(address, "the string table")?;
        let len = dynamic.get(DT_STRSZ).unwrap_or(u64::MAX);
        Ok(range.start..range.end.min(range.start.saturating_add(len)))
    }

    /// Reads the section headers. The loader ignores them, and a file need not have any.
    pub fn sections(&self) -> Result<Vec<SectionHeader>, Unreadable> {
        if self.header.e_shoff == 0 {
            return Ok(Vec::new());
        }
        let (offset, what) = (self.header.e_shoff, "the section headers");
        let size = SectionHeader::size(self.ctx);
        let mut count = u64::from(self.header.e_shnum);
        if count == 0 {
            // A count too large for `e_shnum` is in the first section header.
            let first = self.read_at(offset, size as u64, what)?;
            count = first.pread_with::<SectionHeader>(0, self.ctx)?.sh_size;
        }
        let table = self.read_at(offset, count.saturating_mul(size as u64), what)?;
        let sections = table.chunks(size).map(|each| each.pread_with(0, self.ctx));
        Ok(sections.collect::<Result<_, _>>()?)
    }
}

/// The model's form of the `PT_LOAD` that is program header number `index`.
pub fn load_segment(index: usize, load: &ProgramHeader) -> LoadSegment {
    LoadSegment {
        index,
        offset: load.p_offset,
        address: load.p_vaddr,
        align: load.p_align,
    }
}

/// The entries of the dynamic section.
#[derive(Clone, Default, PartialEq)]
pub struct Dynamic {
    /// Without the closing `DT_NULL`.
    pub entries: Vec<Dyn>,
}

impl Dynamic {
    /// The value of the entry with `tag`. If the tag is repeated the last counts, as in the loader.
    pub fn get(&self, tag: u64) -> Option<u64> {
        let entry = self.entries.iter().rfind(|entry| entry.d_tag == tag)?;
        Some(entry.d_val)
    }

    /// Changes the value of every entry with `tag`.
    pub fn set(&mut self, tag: u64, value: u64) {
        for entry in self.entries.iter_mut().filter(|entry| entry.d_tag == tag) {
            entry.d_val = value;
        }
    }

    pub fn remove(&mut self, tags: &[u64]) {
        self.entries.retain(|entry| !tags.contains(&entry.d_tag));
    }
}
