//! The tables of `__LINKEDIT`, and the pointers that they bind.

use super::buffer::Buffer;
use super::{Binding, Export, Import, Kind, Macho, Stream, trie};

/// Where the tables' subjects lie.
pub struct Sites {
    /// The address of the Mach header.
    pub base: u64,
    /// From the header.
    pub code: u64,
    pub data: u64,
    pub data_segment: usize,
    pub segment_count: usize,
}

#[derive(Default)]
pub struct Linkedit {
    pub bytes: Vec<u8>,
    /// The content of `__DATA`: a pointer for each import, the lazy ones last.
    pub pointers: Vec<u8>,
    pub fixups: Table,
    pub binds: Table,
    pub weak_binds: Table,
    pub lazy_binds: Table,
    pub exports: Table,
    pub symbols: Table,
    pub indirect_symbols: Table,
    pub strings: Table,
    pub defined_count: u32,
    pub undefined_count: u32,
}

/// A part of [`Linkedit::bytes`].
#[derive(Clone, Copy, Default)]
pub struct Table {
    pub start: u32,
    pub size: u32,
}

impl Macho {
    pub(super) fn is_chained(&self) -> bool {
        !matches!(
            self.binding,
            Binding::Opcodes | Binding::Threaded | Binding::SymbolTable
        )
    }

    pub(super) fn lazy_count(&self) -> usize {
        self.imports
            .iter()
            .filter(|import| import.stream == Stream::Lazy && !self.is_chained())
            .count()
    }
}

impl Linkedit {
    pub fn new(macho: &Macho, sites: &Sites) -> Self {
        let mut imports = macho.imports.clone();
        imports.sort_by_key(|import| import.stream == Stream::Lazy);
        let mut exports = macho.exports.clone();
        if macho.kind == Kind::Executable {
            exports.push(Export {
                name: "_main".into(),
                ..Export::default()
            });
        }
        exports.sort_by(|a, b| a.name.cmp(&b.name));

        let mut linkedit = Self {
            pointers: vec![0; imports.len() * macho.arch.pointer_size()],
            ..Self::default()
        };
        if macho.is_chained() {
            linkedit.fixups = linkedit.add(chained_fixups(macho, &imports, sites));
            let pointer =
                |index: usize| 1 << 63 | u64::from(index + 1 < imports.len()) << 52 | index as u64;
            linkedit.pointers =
                Vec::new().u64s(&(0..imports.len()).map(pointer).collect::<Vec<_>>());
        } else if matches!(macho.binding, Binding::Opcodes | Binding::Threaded) {
            linkedit.binds = linkedit.add(opcodes(macho, &imports, Stream::Bind, sites));
            linkedit.weak_binds = linkedit.add(opcodes(macho, &imports, Stream::WeakBind, sites));
            linkedit.lazy_binds = linkedit.add(opcodes(macho, &imports, Stream::Lazy, sites));
        }
        if macho.binding != Binding::SymbolTable {
            let entry = |export: &Export| {
                (
                    export.name.clone().into_bytes(),
                    export_payload(macho, export, sites),
                )
            };
            linkedit.exports = linkedit.add(trie::encode(exports.iter().map(entry).collect()));
        }
        linkedit.add_symbol_table(macho, &exports, &imports, sites);
        linkedit
    }

    fn add(&mut self, table: Vec<u8>) -> Table {
        let (start, table) = (self.bytes.len() as u32, table.align(8));
        self.bytes.extend(&table);
        Table {
            start,
            size: table.len() as u32,
        }
    }

    fn add_symbol_table(
        &mut self,
        macho: &Macho,
        exports: &[Export],
        imports: &[Import],
        sites: &Sites,
    ) {
        let (mut symbols, mut strings) = (Vec::new(), b" \0".to_vec());
        let mut add_symbol = |name: &str, kind: [u8; 2], description: u16, value: u64| {
            let entry = Vec::new()
                .u32s(&[strings.len() as u32])
                .raw(&kind)
                .u16s(&[description]);
            symbols.extend(entry.words(macho.arch.pointer_size(), &[value]));
            strings.extend(Vec::new().c_string(name));
        };
        for export in exports.iter().filter(|export| export.from.is_none()) {
            add_symbol(
                &export.name,
                [0x0f, 1],
                if export.weak { 0x80 } else { 0 },
                sites.base + sites.code,
            );
            self.defined_count += 1;
        }
        for import in imports {
            let ordinal = macho.ordinal(&import.from);
            let ordinal = if ordinal == -3 {
                0xfe
            } else {
                u16::from(ordinal as u8)
            };
            let is_lazy = import.stream == Stream::Lazy && macho.binding == Binding::SymbolTable;
            add_symbol(
                &import.name,
                [0x01, 0],
                ordinal << 8 | u16::from(import.weak) << 6 | u16::from(is_lazy),
                0,
            );
            self.undefined_count += 1;
        }
        let indirect: Vec<u32> = (self.defined_count..).take(imports.len()).collect();
        self.symbols = self.add(symbols);
        self.indirect_symbols = self.add(Vec::new().u32s(&indirect));
        self.strings = self.add(strings);
    }
}

fn export_payload(macho: &Macho, export: &Export, sites: &Sites) -> Vec<u8> {
    let weak = if export.weak { 0x04 } else { 0 };
    match &export.from {
        Some(library) => {
            let original = export.original.as_deref().unwrap_or_default();
            Vec::new()
                .uleb(0x08 | weak)
                .uleb(macho.ordinal(library) as u64)
                .c_string(original)
        }
        None => Vec::new().uleb(weak).uleb(sites.code),
    }
}

fn opcodes(macho: &Macho, imports: &[Import], stream: Stream, sites: &Sites) -> Vec<u8> {
    const DONE: u8 = 0x00;
    const SET_ORDINAL: u8 = 0x10;
    const SET_ORDINAL_ULEB: u8 = 0x20;
    const SET_SPECIAL_ORDINAL: u8 = 0x30;
    const SET_SYMBOL: u8 = 0x40;
    const SET_TYPE_POINTER: u8 = 0x51;
    const SET_SEGMENT_AND_OFFSET: u8 = 0x70;
    const BIND: u8 = 0x90;
    const THREADED_TABLE_SIZE: u8 = 0xd0;
    const THREADED_APPLY: u8 = 0xd1;

    let mut out = Vec::new();
    for (index, import) in imports
        .iter()
        .enumerate()
        .filter(|(_, import)| import.stream == stream)
    {
        out = out
            .raw(&[SET_SEGMENT_AND_OFFSET | sites.data_segment as u8])
            .uleb((index * macho.arch.pointer_size()) as u64);
        out = match macho.ordinal(&import.from) {
            _ if stream == Stream::WeakBind => out,
            special @ ..=0 => out.raw(&[SET_SPECIAL_ORDINAL | special as u8 & 0x0f]),
            small @ 1..16 => out.raw(&[SET_ORDINAL | small as u8]),
            large => out.raw(&[SET_ORDINAL_ULEB]).uleb(large as u64),
        };
        out = out
            .raw(&[SET_SYMBOL | u8::from(import.weak)])
            .c_string(&import.name);
        out = out.raw(if stream == Stream::Lazy {
            &[BIND, DONE]
        } else {
            &[SET_TYPE_POINTER, BIND]
        });
    }
    if out.is_empty() {
        out
    } else if macho.binding == Binding::Threaded && stream == Stream::Bind {
        // The binds fill a table, which a chain of pointers then refers to.
        let count = imports
            .iter()
            .filter(|import| import.stream == stream)
            .count();
        let table = Vec::new()
            .raw(&[THREADED_TABLE_SIZE])
            .uleb(count as u64)
            .raw(&out);
        table.raw(&[THREADED_APPLY, DONE])
    } else {
        out.raw(&[DONE])
    }
}

fn chained_fixups(macho: &Macho, imports: &[Import], sites: &Sites) -> Vec<u8> {
    const POINTER_64: u16 = 2;
    let page_size = macho.arch.page_size();
    assert!(
        macho.arch.pointer_size() == 8 && imports.len() * 8 <= page_size,
        "one page of 64-bit pointers is the limit"
    );

    let mut offsets = vec![0; sites.segment_count];
    if !imports.is_empty() {
        offsets[sites.data_segment] = (4 + 4 * sites.segment_count as u32).next_multiple_of(8);
    }
    let starts = Vec::new()
        .u32s(&[sites.segment_count as u32])
        .u32s(&offsets)
        .align(8);
    let starts = starts
        .u32s(&[24])
        .u16s(&[page_size as u16, POINTER_64])
        .u64s(&[sites.data])
        .u32s(&[0])
        .u16s(&[1, 0]);

    let format = match macho.binding {
        Binding::ChainedAddend => 2,
        Binding::ChainedAddend64 => 3,
        _ => 1,
    };
    let (mut table, mut names) = (Vec::new(), vec![0]);
    for import in imports {
        let (ordinal, weak, name) = (
            macho.ordinal(&import.from),
            u32::from(import.weak),
            names.len() as u32,
        );
        let narrow = u32::from(ordinal as u8) | weak << 8 | name << 9;
        table = match format {
            1 => table.u32s(&[narrow]),
            2 => table.u32s(&[narrow, 0]),
            _ => table.u32s(&[u32::from(ordinal as u16) | weak << 16, name, 0, 0]),
        };
        names = names.c_string(&import.name);
    }
    let table_offset = 32 + starts.len() as u32;
    let header = [
        0,
        32,
        table_offset,
        table_offset + table.len() as u32,
        imports.len() as u32,
        format,
        0,
        0,
    ];
    Vec::new()
        .u32s(&header)
        .raw(&starts)
        .raw(&table)
        .raw(&names)
}
