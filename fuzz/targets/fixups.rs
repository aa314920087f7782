//! Fuzzes the `__LINKEDIT` tables, by parsing the input as chained fixups, bind opcodes, a symbol
//! table and an export trie.
#![no_main]

use dyldoc::fuzzing::macho::MachOSymbols;
use dyldoc::fuzzing::model::macho::{MachO, Tables};
use dyldoc::fuzzing::model::{Arch, Detail, Image, Kind};

fn read(bytes: &[u8], tables: Tables) -> Option<MachOSymbols> {
    let image = Image {
        arch: Arch::Arm64,
        kind: Kind::Library,
        offset: 0,
        size: bytes.len() as u64,
        install_name: None,
        dependencies: Vec::new(),
        rpaths: Vec::new(),
        detail: Detail::MachO(Box::new(MachO {
            is_64: true,
            flags: 0x80,
            tables,
            ..MachO::default()
        })),
    };
    MachOSymbols::read(&bytes.to_vec(), &image).ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let all = || 0..bytes.len() as u64;
    let kinds = [
        Tables {
            chained_fixups: all(),
            compressed: true,
            ..Tables::default()
        },
        Tables {
            binds: all(),
            lazy_binds: all(),
            compressed: true,
            ..Tables::default()
        },
        Tables {
            symbols: all(),
            strings: all(),
            ..Tables::default()
        },
        Tables {
            exports: all(),
            compressed: true,
            ..Tables::default()
        },
    ];
    for symbols in kinds.into_iter().filter_map(|tables| read(bytes, tables)) {
        assert!(symbols.imports().all(|import| !import.name.contains(&0)));
        symbols.export(b"_shape_area");
        // Lookup and listing use different code. Every name that a lookup finds must be listed.
        let Ok(listed) = symbols.exports() else {
            continue;
        };
        for name in listed.iter().take(16) {
            for probe in [
                name,
                &name[..name.len() / 2],
                &name[..name.len().saturating_sub(1)],
            ] {
                assert!(
                    symbols.export(probe).is_none() || listed.iter().any(|name| **name == *probe)
                );
            }
        }
    }
});
