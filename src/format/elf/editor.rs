//! The state of an ELF file during editing.
//!
//! Changes to the content are recorded in a `Rewrite`. The ELF header, program headers and section
//! headers are edited as structures, and [`ElfEditor::finish`] writes them last.

use std::ops::Range;

use goblin::container::Ctx;
use goblin::elf::header::{EM_386, EM_X86_64, Header};
use goblin::elf::program_header::{PT_LOAD, ProgramHeader};
use goblin::elf::section_header::{SHT_NOBITS, SHT_NULL, SectionHeader};
use scroll::Pwrite;
use scroll::ctx::{SizeWith, TryIntoCtx};

use super::headers::Headers;
use crate::format::{EditError, is_all_zeros};
use crate::model::Unreadable;
use crate::model::elf::{LoadSegment, Misalignment, PAGE_SIZE};
use crate::vfs::{Piece, Rewrite, Source};

pub fn refused(reason: impl Into<String>) -> EditError {
    EditError::Rejected(reason.into())
}

/// Serializes ELF structures in the file's class and byte order.
pub fn encode<T>(items: &[T], ctx: Ctx) -> Result<Vec<u8>, EditError>
where
    T: Clone + SizeWith<Ctx> + TryIntoCtx<Ctx, Error = goblin::error::Error>,
{
    let mut bytes = vec![0; items.len() * T::size_with(&ctx)];
    for (item, slot) in items.iter().zip(bytes.chunks_mut(T::size_with(&ctx))) {
        item.clone()
            .try_into_ctx(slot, ctx)
            .map_err(Unreadable::from)?;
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
        let segment_fields = headers
            .segments
            .iter()
            .flat_map(|s| [s.p_offset, s.p_filesz, s.p_vaddr, s.p_memsz]);
        let section_fields = sections
            .iter()
            .flat_map(|s| [s.sh_offset, s.sh_size, s.sh_addr]);
        if segment_fields
            .chain(section_fields)
            .any(|field| field >= MAX_EXTENT)
        {
            return Err(refused("a segment or section has an out-of-range address"));
        }
        let (old_headers, old_sections) = (headers.clone(), sections.clone());
        let rewrite = Rewrite::unchanged(source.len());
        Ok(Self {
            source,
            rewrite,
            headers,
            sections,
            section_names: Vec::new(),
            old_headers,
            old_sections,
        })
    }

    /// The largest page size that the file must support. Except on x86, a kernel may use pages of
    /// up to 64 KiB.
    pub fn page_size(&self) -> u64 {
        if matches!(self.headers.header.e_machine, EM_X86_64 | EM_386) {
            return PAGE_SIZE;
        }
        let largest = self.headers.loads().map(|load| load.p_align).max();
        largest
            .unwrap_or(0)
            .clamp(PAGE_SIZE, 1 << 16)
            .next_power_of_two()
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
    pub fn is_zero(&self, range: Range<u64>) -> Result<bool, Unreadable> {
        let len = self.source.len();
        Ok(is_all_zeros(
            self.source,
            range.start.min(len)..range.end.min(len),
        )?)
    }

    /// Overwrites bytes, unless the original file already has them. Call it before anything moves.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), EditError> {
        if self.source.read(offset..offset + bytes.len() as u64)? != bytes {
            self.rewrite.overwrite(offset, bytes);
        }
        Ok(())
    }

    pub fn write_word(&mut self, offset: u64, value: u32) -> Result<(), EditError> {
        let mut bytes = [0; 4];
        bytes
            .pwrite_with(value, 0, self.headers.ctx.le)
            .map_err(Unreadable::from)?;
        self.write(offset, &bytes)
    }

    /// Appends zeros until the file has this length.
    pub fn pad_to(&mut self, offset: u64) {
        self.rewrite.push(Piece::New(
            vec![0; (offset - self.rewrite.len()) as usize].into(),
        ));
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
            let ProgramHeader {
                p_offset: offset,
                p_vaddr: address,
                p_align: align,
                ..
            } = self.headers.segments[index];
            let segment = LoadSegment {
                index,
                offset,
                address,
                align,
            };
            if Misalignment::of(&segment).is_none() {
                continue;
            }
            let gap = address.wrapping_sub(offset) % page;
            if gap != 0 {
                moves += 1;
                if moves > MAX_MOVES {
                    return Err(refused(format!(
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
        let header = &self.headers.header;
        if at < Header::size(self.headers.ctx) as u64
            || at > self.rewrite.len()
            || straddles(header.e_phoff, self.program_headers_len())
            || straddles(header.e_shoff, self.section_headers_len())
            || self
                .headers
                .segments
                .iter()
                .any(|segment| straddles(segment.p_offset, segment.p_filesz))
        {
            return Err(refused(
                "its misaligned segment overlaps another segment or the headers",
            ));
        }
        self.rewrite.splice(at..at, &vec![0; gap as usize]);
        let Headers {
            header, segments, ..
        } = &mut self.headers;
        let offsets = (segments.iter_mut().map(|segment| &mut segment.p_offset))
            .chain(
                self.sections
                    .iter_mut()
                    .map(|section| &mut section.sh_offset),
            )
            .chain([&mut header.e_phoff, &mut header.e_shoff]);
        for offset in offsets {
            if *offset >= at {
                *offset += gap;
            }
        }
        Ok(())
    }

    /// Writes the changed headers. Returns the new file, and the headers that it should have.
    pub fn finish(mut self) -> Result<(Rewrite, Headers), EditError> {
        let (old, old_sections) = (&self.old_headers, &self.old_sections);
        let Headers {
            mut header,
            ctx,
            segments,
            mapped_len,
        } = self.headers;
        let end = segments
            .iter()
            .map(|segment| segment.p_vaddr + segment.p_memsz)
            .max()
            .unwrap_or(0);
        if !ctx.is_big() && end.max(self.rewrite.len()) > u32::MAX.into() {
            return Err(refused("it would outgrow a 32-bit address space"));
        }
        // An `e_phnum` of 0xffff is the escape value PN_XNUM.
        if segments.len() >= u16::MAX.into() {
            return Err(refused("it has too many program headers"));
        }
        header.e_phnum = segments.len() as u16;
        if header != old.header {
            let mut bytes = vec![0; Header::size(ctx)];
            header
                .try_into_ctx(&mut bytes, ctx.le)
                .map_err(Unreadable::from)?;
            self.rewrite.overwrite(0, &bytes);
        }
        if segments != old.segments {
            self.rewrite
                .overwrite(header.e_phoff, &encode(&segments, ctx)?);
        }
        if self.sections != *old_sections {
            self.rewrite
                .overwrite(header.e_shoff, &encode(&self.sections, ctx)?);
        }
        Ok((
            self.rewrite,
            Headers {
                header,
                ctx,
                segments,
                mapped_len,
            },
        ))
    }
}
