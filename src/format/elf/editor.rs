//! The state of an ELF file during editing.
//!
//! Changes to the content are recorded in a `Rewrite`. The ELF header, program headers and section
//! headers are edited as structures, and [`ElfEditor::finish`] writes them last.

use std::ops::Range;

use goblin::container::Ctx;
use goblin::elf::header::{EM_386, EM_X86_64, Header};
use goblin::elf::program_header::{PT_LOAD, ProgramHeader};
use goblin::elf::section_header::{SHT_NOBITS, SHT_NULL, SectionHeader};
use scroll::ctx::{SizeWith, TryIntoCtx};

use super::headers::{Headers, load_segment};
use crate::format::{EditError, is_all_zeros, rejected};
use crate::model::Unreadable;
use crate::model::elf::{Misalignment, PAGE_SIZE};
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

/// A file offset, and the address at which it is mapped.
#[derive(Clone, Copy)]
pub struct Position {
    pub offset: u64,
    pub address: u64,
}

pub struct ElfEditor<'a> {
    /// The original file.
    pub source: &'a dyn Source,
    /// The new file.
    pub rewrite: Rewrite,
    pub headers: Headers,
    pub sections: Vec<SectionHeader>,
    /// The content of `.shstrtab`. It is read only if the file has to grow.
    pub section_names: Vec<u8>,
    pub old_headers: Headers,
    pub old_sections: Vec<SectionHeader>,
}

impl<'a> ElfEditor<'a> {
    pub fn read(source: &'a dyn Source) -> Result<Self, EditError> {
        let headers = Headers::read(source)?;
        let sections = headers.sections(source)?;
        let mut fields = Vec::new();
        for segment in &headers.segments {
            fields.extend([
                segment.p_offset,
                segment.p_filesz,
                segment.p_vaddr,
                segment.p_memsz,
            ]);
        }
        for section in &sections {
            fields.extend([section.sh_offset, section.sh_size, section.sh_addr]);
        }
        if fields.iter().any(|&field| field >= MAX_EXTENT) {
            return Err(rejected("a segment or section has an out-of-range address"));
        }
        Ok(Self {
            source,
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
        let largest = self.headers.loads().map(|load| load.p_align);
        let largest = largest.fold(PAGE_SIZE, u64::max);
        largest.min(1 << 16).next_power_of_two()
    }

    /// The `p_align` for a new segment: at least the page size and that of the existing segments.
    pub fn segment_alignment(&self) -> u64 {
        /// Linkers use at most 2 MiB. A much larger value would waste a 32-bit address space.
        const MAX_ALIGNMENT: u64 = 1 << 26;
        let stated = self.headers.loads().map(|load| load.p_align);
        stated
            .filter(|align| align.is_power_of_two() && *align <= MAX_ALIGNMENT)
            .fold(self.page_size(), u64::max)
    }

    pub fn program_headers_len(&self) -> u64 {
        (self.headers.segments.len() * ProgramHeader::size(self.headers.ctx)) as u64
    }

    pub fn section_headers_len(&self) -> u64 {
        (self.sections.len() * SectionHeader::size(self.headers.ctx)) as u64
    }

    /// The sections that have bytes in the file.
    pub fn stored_sections(&self) -> impl Iterator<Item = &SectionHeader> {
        self.sections.iter().filter(|section| {
            !matches!(section.sh_type, SHT_NULL | SHT_NOBITS) && section.sh_size > 0
        })
    }

    /// Whether the section headers describe the loaded content. A stripped file may have only
    /// `.shstrtab`, or no sections.
    pub fn has_loaded_sections(&self) -> bool {
        self.stored_sections().any(SectionHeader::is_alloc)
    }

    /// Whether the original file has only zeros in `range`. Any part past its end is ignored.
    pub fn is_zero(&self, range: Range<u64>) -> std::io::Result<bool> {
        let len = self.source.len();
        is_all_zeros(self.source, range.start.min(len)..range.end.min(len))
    }

    /// Overwrites bytes, unless the original file already has them. Call it before anything moves.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), EditError> {
        if self.source.read(offset..offset + bytes.len() as u64)? != bytes {
            self.rewrite.overwrite(offset, bytes);
        }
        Ok(())
    }

    pub fn write_word(&mut self, offset: u64, value: u32) -> Result<(), EditError> {
        let bytes = match self.headers.ctx.le {
            scroll::Endian::Little => value.to_le_bytes(),
            scroll::Endian::Big => value.to_be_bytes(),
        };
        self.write(offset, &bytes)
    }

    /// Appends zeros until the file has this length.
    pub fn pad_to(&mut self, offset: u64) {
        self.rewrite.push(Piece::zeros(offset - self.rewrite.len()));
    }

    /// Repairs each misaligned `PT_LOAD`, whose `p_offset` and `p_vaddr` must be congruent modulo
    /// both the page size and `p_align`.
    ///
    /// If they differ modulo the page size, the segment is moved in the file. `p_align` is then
    /// lowered to the largest value that holds.
    pub fn align_segments(&mut self) -> Result<(), EditError> {
        const MAX_MOVES: usize = 64;
        let page = self.page_size();
        let mut loads: Vec<usize> = (0..self.headers.segments.len()).collect();
        loads.retain(|&index| self.headers.segments[index].p_type == PT_LOAD);
        // Moving a segment shifts everything after it, so work in file order.
        loads.sort_by_key(|&index| self.headers.segments[index].p_offset);
        let mut moves = 0;
        for index in loads {
            let segment = load_segment(index, &self.headers.segments[index]);
            let (offset, address, align) = (segment.offset, segment.address, segment.align);
            if Misalignment::of(&segment).is_none() {
                continue;
            }
            let gap = address.wrapping_sub(offset) % page;
            if gap != 0 {
                moves += 1;
                if moves > MAX_MOVES {
                    return Err(rejected(format!(
                        "over {MAX_MOVES} of its segments would have to move"
                    )));
                }
                self.insert_gap(offset, gap)?;
            }
            let congruent_bits = address.wrapping_sub(offset + gap).trailing_zeros();
            self.headers.segments[index].p_align = 1 << congruent_bits.min(align.max(page).ilog2());
        }
        Ok(())
    }

    /// Inserts `gap` zeros at offset `at`, and updates all later offsets. No address changes.
    fn insert_gap(&mut self, at: u64, gap: u64) -> Result<(), EditError> {
        let straddles = |offset, len| offset < at && at < offset + len;
        let (header, mut segments) = (&self.headers.header, self.headers.segments.iter());
        if at < Header::size(self.headers.ctx) as u64
            || at > self.rewrite.len()
            || straddles(header.e_phoff, self.program_headers_len())
            || straddles(header.e_shoff, self.section_headers_len())
            || segments.any(|segment| straddles(segment.p_offset, segment.p_filesz))
        {
            return Err(rejected(
                "its misaligned segment overlaps another segment or the headers",
            ));
        }
        self.rewrite.splice(at..at, &vec![0; gap as usize]);
        let (header, segments) = (&mut self.headers.header, &mut self.headers.segments);
        let mut offsets = vec![&mut header.e_phoff, &mut header.e_shoff];
        offsets.extend(segments.iter_mut().map(|segment| &mut segment.p_offset));
        offsets.extend(self.sections.iter_mut().map(|each| &mut each.sh_offset));
        for offset in offsets {
            if *offset >= at {
                *offset += gap;
            }
        }
        Ok(())
    }

    /// Writes the changed headers. Returns the new file, and the headers that it should have.
    pub fn finish(mut self) -> Result<(Rewrite, Headers), EditError> {
        let (ctx, segments) = (self.headers.ctx, &self.headers.segments);
        let ends = segments.iter().map(|each| each.p_vaddr + each.p_memsz);
        if !ctx.is_big() && ends.fold(self.rewrite.len(), u64::max) > u32::MAX.into() {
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
