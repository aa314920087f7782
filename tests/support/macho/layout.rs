//! Gives each part of an image its place, and puts the bytes together.

use super::buffer::{Buffer, place};
use super::linkedit::{Linkedit, Sites};
use super::{Defect, Kind, Macho, Stale, commands};

#[derive(Clone, Copy, Default)]
pub struct Position {
    pub address: u64,
    pub offset: u64,
}

/// A shared cache keeps an image's `__LINKEDIT` apart from the rest, often in another file.
#[derive(Clone, Copy)]
pub struct InCache {
    pub body: Position,
    pub linkedit: Position,
}

#[derive(Clone, Default)]
pub struct Segment {
    pub name: &'static str,
    pub at: Position,
    pub memory_size: u64,
    pub file_size: u64,
    pub protection: u32,
    pub flags: u32,
    pub sections: Vec<Section>,
}

#[derive(Clone, Default)]
pub struct Section {
    pub name: &'static str,
    /// From the start of its segment.
    pub start: u64,
    pub size: u64,
    pub flags: u32,
    pub first_indirect_symbol: u32,
}

pub struct Layout {
    pub segments: Vec<Segment>,
    pub linkedit: Linkedit,
    pub linkedit_offset: u32,
    /// From the header.
    pub code: u64,
    pub data: u64,
    pub body_size: u64,
    pub signature_size: Option<u32>,
    pub in_cache: bool,
}

/// The bytes before `__LINKEDIT`, and those of it.
pub fn assemble(macho: &Macho, cache: Option<InCache>) -> (Vec<u8>, Vec<u8>) {
    // No command's size depends on the layout, so a first one serves to measure them.
    let header_size = commands::header(macho, &Layout::new(macho, 0, cache)).len();
    let code = if macho.has(Defect::CommandsOverFirstSection) {
        header_size - 8
    } else {
        header_size + macho.padding
    };
    let layout = Layout::new(macho, code as u64, cache);

    let mut file = vec![0; layout.body_size as usize];
    let ret: &[u8] = if macho.arch.is_arm64() {
        &[0xc0, 0x03, 0x5f, 0xd6]
    } else {
        &[0xc3]
    };
    place(&mut file, code, &ret.repeat(macho.code_size / ret.len()));
    place(&mut file, 0, &commands::header(macho, &layout));
    place(&mut file, layout.data as usize, &layout.linkedit.pointers);
    file.extend(&layout.linkedit.bytes);

    if let Some(signing) = macho.signature().filter(|_| cache.is_none()) {
        let mut signed = file.clone();
        match signing.stale {
            Some(Stale::Header) => signed[header_size - 1] ^= 1,
            Some(Stale::Body) => signed[layout.body_size as usize - 1] ^= 1,
            None => {}
        }
        let text = layout
            .segments
            .iter()
            .find(|segment| segment.name == "__TEXT")
            .unwrap();
        file.extend(signing.superblob(&signed, text.file_size, macho.kind == Kind::Executable));
    }
    let linkedit = file.split_off(layout.body_size as usize);
    (file, linkedit)
}

impl Layout {
    fn new(macho: &Macho, code: u64, cache: Option<InCache>) -> Self {
        let page = macho.arch.page_size() as u64;
        let zero_page = if macho.arch.pointer_size() == 8 {
            1 << 32
        } else {
            page
        };
        let base = if macho.kind == Kind::Executable {
            zero_page
        } else {
            0
        };
        let start = cache.map_or(
            Position {
                address: base,
                offset: 0,
            },
            |cache| cache.body,
        );

        let mut segments = body_segments(macho, code);
        let mut body_size = 0;
        let after = |size| Position {
            address: start.address + size,
            offset: start.offset + size,
        };
        for segment in &mut segments {
            segment.at = after(body_size);
            body_size += segment.file_size;
        }
        if macho.kind == Kind::Executable {
            segments.insert(
                0,
                Segment {
                    name: "__PAGEZERO",
                    memory_size: zero_page,
                    ..Segment::default()
                },
            );
        }

        let data_segment = segments
            .iter()
            .position(|segment| segment.name == "__DATA")
            .unwrap();
        let data = segments[data_segment].at.address - start.address;
        let sites = Sites {
            base: start.address,
            code,
            data,
            data_segment,
            segment_count: segments.len() + 1,
        };
        let mut linkedit = Linkedit::new(macho, &sites);
        let signing = macho.signature().filter(|_| cache.is_none());
        if signing.is_some() {
            linkedit.bytes = linkedit.bytes.align(16);
        }
        let signed_size = body_size as usize + linkedit.bytes.len();
        let signature_size =
            signing.map(|signing| signing.superblob(&vec![0; signed_size], 0, false).len() as u32);

        let at = cache.map_or(after(body_size), |cache| cache.linkedit);
        let file_size = linkedit.bytes.len() as u64 + u64::from(signature_size.unwrap_or(0));
        let memory_size = file_size.next_multiple_of(page);
        segments.push(Segment {
            name: "__LINKEDIT",
            at,
            memory_size,
            file_size,
            protection: 1,
            ..Segment::default()
        });
        macho
            .defects
            .iter()
            .for_each(|defect| damage(&mut segments, *defect, page));
        let (linkedit_offset, in_cache) = (at.offset as u32, cache.is_some());
        Self {
            segments,
            linkedit,
            linkedit_offset,
            code,
            data,
            body_size,
            signature_size,
            in_cache,
        }
    }
}

fn paged_segment(
    page: u64,
    name: &'static str,
    protection: u32,
    size: u64,
    sections: Vec<Section>,
) -> Segment {
    let size = size.max(1).next_multiple_of(page);
    Segment {
        name,
        memory_size: size,
        file_size: size,
        protection,
        sections,
        ..Segment::default()
    }
}

fn pointer_section(
    macho: &Macho,
    name: &'static str,
    flags: u32,
    first: usize,
    count: usize,
) -> Option<Section> {
    let [start, size] = [first, count].map(|number| (number * macho.arch.pointer_size()) as u64);
    (count > 0).then_some(Section {
        name,
        start,
        size,
        flags,
        first_indirect_symbol: first as u32,
    })
}

/// The segments before `__LINKEDIT`, not yet placed.
fn body_segments(macho: &Macho, code: u64) -> Vec<Segment> {
    let page = macho.arch.page_size() as u64;
    let (lazy, all) = (macho.lazy_count(), macho.imports.len());
    let data = [
        pointer_section(macho, "__got", 6, 0, all - lazy),
        pointer_section(macho, "__la_symbol_ptr", 7, all - lazy, lazy),
    ];
    let size = macho.code_size as u64;
    let text = Section {
        name: "__text",
        start: code,
        size,
        flags: 0x8000_0400,
        ..Section::default()
    };

    let mut segments = vec![paged_segment(page, "__TEXT", 5, code + size, vec![text])];
    let unordered = [Defect::FileOrder, Defect::AddressOrder]
        .iter()
        .any(|defect| macho.has(*defect));
    let lacks_flag =
        macho.has(Defect::DataConstNotReadOnly) || macho.has(Defect::DataConstWithSplitInfo);
    if unordered || lacks_flag {
        let flags = if lacks_flag { 0 } else { 0x10 };
        segments.push(Segment {
            flags,
            ..paged_segment(page, "__DATA_CONST", 3, 0, Vec::new())
        });
    }
    segments.push(paged_segment(
        page,
        "__DATA",
        3,
        (all * macho.arch.pointer_size()) as u64,
        data.into_iter().flatten().collect(),
    ));
    if macho.has(Defect::DuplicateSegment) {
        segments.push(paged_segment(page, "__DATA", 3, 0, Vec::new()));
    }
    if macho.has(Defect::DwarfNotLast) {
        segments.push(paged_segment(page, "__DWARF", 0, 0, Vec::new()));
    }
    if macho.has(Defect::LinkeditNotLast) {
        segments.push(paged_segment(page, "__EXTRA", 1, 0, Vec::new()));
    }
    if macho.restricted {
        segments.push(paged_segment(
            page,
            "__RESTRICT",
            3,
            0,
            vec![Section {
                name: "__restrict",
                ..Section::default()
            }],
        ));
    }
    segments
}

fn damage(segments: &mut [Segment], defect: Defect, page: u64) {
    let index = |name| {
        segments
            .iter()
            .position(|segment| segment.name == name)
            .unwrap()
    };
    let (text, data, linkedit) = (index("__TEXT"), index("__DATA"), index("__LINKEDIT"));
    match defect {
        Defect::WritableText => segments[text].protection = 7,
        Defect::WritableLinkedit => segments[linkedit].protection = 3,
        Defect::ExecutableData => segments[data].protection = 7,
        Defect::DwarfNotLast => {
            segments[data + 1].at.address = 0;
            segments[data + 1].memory_size = 0;
        }
        Defect::FileOrder => {
            segments[data - 1].at.offset += page;
            segments[data].at.offset -= page;
        }
        Defect::AddressOrder => {
            segments[data - 1].at.address += page;
            segments[data].at.address -= page;
        }
        Defect::SegmentPastEnd => {
            segments[linkedit].file_size += page;
            segments[linkedit].memory_size += page;
        }
        Defect::FileSizeOverMemorySize => segments[data].memory_size /= 2,
        Defect::OverlappingSegments => segments[data].memory_size += page,
        Defect::TextNotAtStart => {
            segments[text].at.offset += 16;
            segments[text].file_size -= 16;
        }
        Defect::CommandsOutsideText => {
            segments[text].file_size = 64;
        }
        // The extra segment keeps its place in the list but moves to the end of the file.
        Defect::LinkeditNotLast => {
            let Segment {
                at,
                memory_size,
                file_size,
                ..
            } = segments[linkedit];
            segments[linkedit].file_size -= 8;
            segments[data + 1].at = Position {
                address: at.address + memory_size,
                offset: at.offset + file_size - 8,
            };
            segments[data + 1].file_size = 8;
        }
        Defect::TableOutsideLinkedit => segments[linkedit].file_size = 8,
        _ => {}
    }
}
