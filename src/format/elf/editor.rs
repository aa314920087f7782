//! The state of an ELF file during editing.
//!
//! Changes to the content are recorded in a `Rewrite`. The ELF header, program headers and section
//! headers are edited as structures, and [`ElfEditor::finish`] writes them last.

use std::ops::Range;

use goblin::container::Ctx;
use goblin::elf::header::{EM_386, EM_X86_64, Header};
use goblin::elf::program_header::ProgramHeader;
use goblin::elf::section_header::{SHT_NOBITS, SHT_NULL, SectionHeader};
use scroll::ctx::{SizeWith, TryIntoCtx};

use super::headers::Headers;
use crate::format::{EditError, rejected};
use crate::model::Unreadable;
use crate::model::elf::PAGE_SIZE;
use crate::vfs::{Piece, Rewrite, Source};

/// Serializes ELF structures in the file's class and byte order.
pub fn encode<T>(items: &[T], ctx: Ctx) -> Result<Vec<u8>, Unreadable>
where
    T: Clone + SizeWith<Ctx> + TryIntoCtx<Ctx, Error = goblin::error::Error>,
{
    let mut bytes = vec![0; items.len() * T::size_with(&ctx)];
    for (item, slot) in items.iter().zip(bytes.chunks_mut(T::size_with(&ctx))) {
        item.clone().try_into_ctx(slot, ctx)?;
    }
    Ok(bytes)
}

/// A bound on offsets, addresses and sizes, so that adding two of them cannot overflow.
const MAX_EXTENT: u64 = 1 << 62;

/// Where `len` bytes are in the file and in memory.
#[derive(Clone, Copy)]
pub struct Placement {
    pub offset: u64,
    pub address: u64,
    pub len: u64,
}

pub struct ElfEditor<'a> {
    /// The new file.
    pub rewrite: Rewrite,
    /// The new headers. What is read through them still comes from the original file.
    pub headers: Headers<'a>,
    pub sections: Vec<SectionHeader>,
    /// The content of `.shstrtab`. It is read only if the file has to grow.
    pub section_names: Vec<u8>,
    pub old_headers: Headers<'a>,
    pub old_sections: Vec<SectionHeader>,
}

impl<'a> ElfEditor<'a> {
    pub fn read(source: &'a dyn Source) -> Result<Self, EditError> {
        let headers = Headers::read(source)?;
        let sections = headers.sections()?;
        let mut fields = Vec::new();
        for each in &headers.segments {
            fields.extend([each.p_offset, each.p_filesz, each.p_vaddr, each.p_memsz]);
        }
        for each in &sections {
            fields.extend([each.sh_offset, each.sh_size, each.sh_addr]);
        }
        if fields.iter().any(|&field| field >= MAX_EXTENT) {
            return Err(rejected("a segment or section has an out-of-range address"));
        }
        Ok(Self {
            rewrite: Rewrite::unchanged(source.len()),
            old_headers: headers.clone(),
            old_sections: sections.clone(),
            headers,
            sections,
            section_names: Vec::new(),
        })
    }

    /// The largest page size that the file must support. Except on x86, a kernel may use pages of
    /// up to 64 KiB.
    pub fn page_size(&self) -> u64 {
        if matches!(self.headers.header.e_machine, EM_X86_64 | EM_386) {
            return PAGE_SIZE;
        }
        let alignments = self.headers.loads().map(|load| load.p_align);
        let largest = alignments.fold(PAGE_SIZE, u64::max);
        largest.min(64 << 10).next_power_of_two()
    }

    pub fn program_headers_len(&self) -> u64 {
        (self.headers.segments.len() * ProgramHeader::size(self.headers.ctx)) as u64
    }

    pub fn section_headers_len(&self) -> u64 {
        (self.sections.len() * SectionHeader::size(self.headers.ctx)) as u64
    }

    /// The sections that have bytes in the file.
    pub fn stored_sections(&self) -> impl Iterator<Item = &SectionHeader> {
        let sections = self.sections.iter();
        sections.filter(|each| !matches!(each.sh_type, SHT_NULL | SHT_NOBITS) && each.sh_size > 0)
    }

    /// Whether the section headers describe the loaded content. A stripped file may have only
    /// `.shstrtab`, or no sections.
    pub fn has_loaded_sections(&self) -> bool {
        self.stored_sections().any(SectionHeader::is_alloc)
    }

    /// Overwrites bytes, unless the original file already has them. Call it before anything moves.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), EditError> {
        let end = offset + bytes.len() as u64;
        if self.headers.source.read(offset..end)? != bytes {
            self.rewrite.overwrite(offset, bytes);
        }
        Ok(())
    }

    pub fn fill_with_zeros(&mut self, range: &Range<u64>) {
        let zeros = Piece::zeros(range.end - range.start);
        self.rewrite.replace(range.clone(), [zeros]);
    }

    /// Appends zeros until the file has this length.
    pub fn pad_to(&mut self, offset: u64) {
        self.rewrite.push(Piece::zeros(offset - self.rewrite.len()));
    }

    /// Updates the header of the section that was at `old_address`.
    pub fn repoint_section(&mut self, old_address: u64, new: Placement) {
        let sections = self.sections.iter_mut();
        let mut loaded = sections.filter(|each| each.is_alloc() && each.sh_type != SHT_NOBITS);
        if let Some(section) = loaded.find(|each| each.sh_addr == old_address && each.sh_size > 0) {
            (section.sh_offset, section.sh_addr) = (new.offset, new.address);
            section.sh_size = new.len;
        }
    }

    /// Updates the program header of type `kind`, and the section header for the same bytes.
    pub fn repoint_segment(&mut self, kind: u32, new: Placement) {
        let mut segments = self.headers.segments.iter_mut();
        if let Some(segment) = segments.find(|segment| segment.p_type == kind) {
            let old_address = segment.p_vaddr;
            segment.p_offset = new.offset;
            (segment.p_vaddr, segment.p_paddr) = (new.address, new.address);
            (segment.p_filesz, segment.p_memsz) = (new.len, new.len);
            self.repoint_section(old_address, new);
        }
    }

    /// Writes the changed headers. Returns the new file, and the headers that it should have.
    pub fn finish(mut self) -> Result<(Rewrite, Headers<'a>), EditError> {
        let (ctx, segments) = (self.headers.ctx, &self.headers.segments);
        let ends = segments.iter().map(|each| each.p_vaddr + each.p_memsz);
        let is_32_bit = !ctx.is_big();
        if is_32_bit && ends.fold(self.rewrite.len(), u64::max) > u32::MAX.into() {
            return Err(rejected("it would outgrow a 32-bit address space"));
        }
        // An `e_phnum` of 0xffff is the escape value PN_XNUM.
        if segments.len() >= u16::MAX.into() {
            return Err(rejected("it has too many program headers"));
        }
        self.headers.header.e_phnum = segments.len() as u16;
        let (header, mut rewrite) = (self.headers.header, self.rewrite);
        if header != self.old_headers.header {
            let mut bytes = vec![0; Header::size(ctx)];
            let written = header.try_into_ctx(&mut bytes, ctx.le);
            written.map_err(Unreadable::from)?;
            rewrite.overwrite(0, &bytes);
        }
        if *segments != self.old_headers.segments {
            rewrite.overwrite(header.e_phoff, &encode(segments, ctx)?);
        }
        if self.sections != self.old_sections {
            rewrite.overwrite(header.e_shoff, &encode(&self.sections, ctx)?);
        }
        Ok((rewrite, self.headers))
    }
}
