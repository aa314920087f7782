//! A file under edit: its new bytes, and its headers, which are written last.

use std::ops::Range;

use goblin::container::Ctx;
use goblin::elf::header::{EM_386, EM_X86_64, Header};
use goblin::elf::program_header::{PT_LOAD, ProgramHeader};
use goblin::elf::section_header::{SHT_NOBITS, SHT_NULL, SectionHeader};
use scroll::Pwrite;
use scroll::ctx::{SizeWith, TryIntoCtx};

use super::headers::Headers;
use crate::format::EditError;
use crate::model::Unreadable;
use crate::model::elf::{Misalignment, PAGE_SIZE, Segment};
use crate::vfs::{Piece, Rewrite, Source};

pub fn refused(reason: impl Into<String>) -> EditError {
    EditError::Refused(reason.into())
}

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

/// No sum of two numbers below this overflows.
const MAX_EXTENT: u64 = 1 << 62;

#[derive(Clone, Copy)]
pub struct Place {
    pub offset: u64,
    pub address: u64,
}

pub struct Layout<'a> {
    pub source: &'a dyn Source,
    pub rewrite: Rewrite,
    pub headers: Headers,
    pub sections: Vec<SectionHeader>,
    /// Empty until the file has to grow.
    pub section_names: Vec<u8>,
    pub old_headers: Headers,
    pub old_sections: Vec<SectionHeader>,
}

impl<'a> Layout<'a> {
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
            return Err(refused(
                "a segment or section lies outside any address space",
            ));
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

    /// The largest page size that the file has to suit. Outside x86, a kernel may use pages of up to 64 KiB.
    pub fn page_size(&self) -> u64 {
        match self.headers.header.e_machine {
            EM_X86_64 | EM_386 => PAGE_SIZE,
            _ => self
                .headers
                .loads()
                .map(|load| load.p_align)
                .max()
                .unwrap_or(0)
                .clamp(PAGE_SIZE, 1 << 16)
                .next_power_of_two(),
        }
    }

    /// What a new segment must have: the largest page size, and the alignment that the linker gave the others.
    pub fn segment_alignment(&self) -> u64 {
        /// Above the largest that linkers use, which is 2 MiB. More would waste a 32-bit process's addresses.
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

    /// Whether the section headers describe what is loaded. A stripped file may keep only a table of names.
    pub fn has_loaded_sections(&self) -> bool {
        self.stored_sections().any(SectionHeader::is_alloc)
    }

    /// Whether the old file has only zeros in `range`, as far as it reaches.
    pub fn is_zero(&self, range: Range<u64>) -> Result<bool, Unreadable> {
        let (len, mut is_zero) = (self.source.len(), true);
        self.source
            .stream(range.start.min(len)..range.end.min(len), &mut |piece| {
                is_zero &= piece.iter().all(|&byte| byte == 0);
                Ok(())
            })?;
        Ok(is_zero)
    }

    /// Writes in place, before anything has moved. Bytes that are already there are left alone.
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

    pub fn pad_to(&mut self, offset: u64) {
        self.rewrite.push(Piece::New(
            vec![0; (offset - self.rewrite.len()) as usize].into(),
        ));
    }

    /// Gives each misaligned `PT_LOAD` the largest `p_align` that is true of it, after moving it if a page is not.
    pub fn align_segments(&mut self) -> Result<(), EditError> {
        const MAX_MOVES: usize = 64;
        let page = self.page_size();
        let mut loads: Vec<usize> = (0..self.headers.segments.len()).collect();
        loads.retain(|&index| self.headers.segments[index].p_type == PT_LOAD);
        // A move shifts all that follows it in the file.
        loads.sort_by_key(|&index| self.headers.segments[index].p_offset);
        let mut moves = 0;
        for index in loads {
            let ProgramHeader {
                p_offset: offset,
                p_vaddr: address,
                p_align: align,
                ..
            } = self.headers.segments[index];
            if Misalignment::of(&Segment {
                index,
                offset,
                address,
                align,
            })
            .is_none()
            {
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
                self.open_gap(offset, gap)?;
            }
            let agreement = address.wrapping_sub(offset + gap).trailing_zeros();
            self.headers.segments[index].p_align = 1 << agreement.min(align.max(page).ilog2());
        }
        Ok(())
    }

    /// Puts `gap` zeros in at `at`. Addresses stay as they are.
    fn open_gap(&mut self, at: u64, gap: u64) -> Result<(), EditError> {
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
                "its misaligned segment shares bytes with another, or with the headers",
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
        offsets
            .filter(|offset| **offset >= at)
            .for_each(|offset| *offset += gap);
        Ok(())
    }

    /// The new bytes, and the headers that they should hold.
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
        let count = u16::try_from(segments.len())
            .ok()
            .filter(|&count| count < u16::MAX);
        header.e_phnum = count.ok_or_else(|| refused("it has too many program headers"))?;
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
