//! Small shared caches, to the layout of `dyld_cache_format.h`.

use serde::Deserialize;

use super::buffer::{Buffer, place};
use super::layout::{InCache, Position, assemble};
use super::{Arch, Macho, trie};

const BASE: u64 = 0x1_8000_0000;
/// The distance between the regions for the tables, the images and `__LINKEDIT`.
const STRIDE: u64 = 0x1000_0000;
const PAGE: usize = 0x4000;

#[derive(Clone, Debug)]
pub struct SharedCache {
    pub arch: Arch,
    pub layout: CacheLayout,
    /// Packed. Zero says nothing.
    pub os_version: u32,
    pub libraries: Vec<Macho>,
    /// Each with the install name that it stands for.
    pub aliases: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CacheLayout {
    /// One file with the old image table, which also lists the aliases.
    Old,
    /// One file with the present header.
    Single,
    /// Subcaches `.1` and `.2`.
    Numbered,
    /// Subcaches whose suffixes the header gives.
    #[default]
    Named,
}

struct Mapping {
    at: Position,
    size: u64,
    protection: u32,
}

impl SharedCache {
    pub fn new(arch: Arch) -> Self {
        Self {
            os_version: 0,
            arch,
            layout: CacheLayout::default(),
            libraries: Vec::new(),
            aliases: Vec::new(),
        }
    }

    pub fn layout(self, layout: CacheLayout) -> Self {
        Self { layout, ..self }
    }

    pub fn os_version(self, text: &str) -> Self {
        Self {
            os_version: super::version(text),
            ..self
        }
    }

    pub fn library(mut self, library: Macho) -> Self {
        self.libraries.push(library);
        self
    }

    pub fn alias(mut self, alias: &str, install_name: &str) -> Self {
        self.aliases.push((alias.into(), install_name.into()));
        self
    }

    /// Each file's name and bytes, the main one first.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        let suffixes: &[&str] = match self.layout {
            CacheLayout::Old | CacheLayout::Single => &[],
            CacheLayout::Numbered => &[".1", ".2"],
            CacheLayout::Named => &[".01", ".02.dyldlinkedit"],
        };
        // Every file starts with a page for its header. The tables follow the main file's.
        let mut files = vec![vec![0; PAGE]; 1 + suffixes.len()];
        let names = self.names();
        let tables_size: usize = names.iter().map(|(name, _)| name.len() + 33).sum();
        files[0] = vec![0; (PAGE + tables_size).next_multiple_of(PAGE)];
        let mut mappings = vec![Mapping {
            at: Position {
                address: BASE,
                offset: 0,
            },
            size: files[0].len() as u64,
            protection: 5,
        }];

        let (body_file, linkedit_file) = if suffixes.is_empty() { (0, 0) } else { (1, 2) };
        let body_size: usize = self
            .libraries
            .iter()
            .map(|library| self.placed(library, None).0.len())
            .sum();
        let region_offsets = match suffixes {
            [] => [files[0].len(), files[0].len() + body_size],
            _ => [0, 0],
        };
        let next = |region: usize, offset: usize| Position {
            address: BASE + STRIDE * (region as u64 + 1) + (offset - region_offsets[region]) as u64,
            offset: offset as u64,
        };
        let (mut body_end, mut linkedit_end) =
            (files[body_file].len(), region_offsets[1].max(PAGE));
        let mut addresses = Vec::new();
        for library in &self.libraries {
            let at = InCache {
                body: next(0, body_end),
                linkedit: next(1, linkedit_end),
            };
            let (body, linkedit) = self.placed(library, Some(at));
            place(&mut files[body_file], body_end, &body);
            place(&mut files[linkedit_file], linkedit_end, &linkedit);
            (body_end, linkedit_end) = (body_end + body.len(), linkedit_end + linkedit.len());
            addresses.push(at.body.address);
        }
        let trie = trie::encode(
            names
                .iter()
                .map(|(name, index)| (name.clone(), Vec::new().uleb(*index as u64)))
                .collect(),
        );
        let trie_address = next(1, linkedit_end).address;
        place(&mut files[linkedit_file], linkedit_end, &trie);
        files = files.into_iter().map(|file| file.align(PAGE)).collect();
        for (region, end, protection) in [(0, body_end, 5), (1, files[linkedit_file].len(), 1)] {
            let start = region_offsets[region];
            mappings.push(Mapping {
                at: next(region, start),
                size: (end - start) as u64,
                protection,
            });
        }

        for (number, own) in mappings
            .chunks(if suffixes.is_empty() { 3 } else { 1 })
            .enumerate()
        {
            place(&mut files[number], 0, &self.header(number, own));
        }
        self.add_image_table(&mut files[0], &names, &addresses);
        if self.layout != CacheLayout::Old {
            place(
                &mut files[0],
                0x108,
                &Vec::new().u64s(&[trie_address, trie.len() as u64]),
            );
            self.add_subcache_table(&mut files[0], suffixes);
        }
        let arch = self.arch_name().replace("x1", "_x1");
        let name = |suffix| format!("dyld_shared_cache_{arch}{suffix}");
        [""].iter().chain(suffixes).map(name).zip(files).collect()
    }

    fn arch_name(&self) -> String {
        format!("{:?}", self.arch).to_lowercase()
    }

    fn placed(&self, library: &Macho, at: Option<InCache>) -> (Vec<u8>, Vec<u8>) {
        assemble(&library.clone().arch(self.arch).unsigned(), at)
    }

    /// The install names and then the aliases, each with the index of its library.
    fn names(&self) -> Vec<(Vec<u8>, usize)> {
        let mut names: Vec<_> = self
            .libraries
            .iter()
            .map(|library| library.install_name.clone().unwrap())
            .zip(0..)
            .collect();
        for (alias, real) in &self.aliases {
            let index = names
                .iter()
                .position(|(name, _)| name == real.as_bytes())
                .expect("an alias names a cached library");
            names.push((alias.clone().into_bytes(), index));
        }
        names
    }

    fn header(&self, number: usize, mappings: &[Mapping]) -> Vec<u8> {
        let size = match self.layout {
            CacheLayout::Old => 0x140,
            CacheLayout::Numbered => 0x1c8,
            CacheLayout::Single | CacheLayout::Named => 0x228,
        };
        let count = mappings.len() as u32;
        let mut header = Vec::new()
            .fixed_string(16, &format!("dyld_v1{:>8}", self.arch_name()))
            .u32s(&[size, count]);
        place(&mut header, 0x58, &uuid(number));
        place(
            &mut header,
            0xd8,
            &Vec::new()
                .u32s(&[1, 0])
                .u64s(&[mappings[0].at.address, 3 * STRIDE]),
        );
        place(
            &mut header,
            0x138,
            &Vec::new().u32s(&[size + 32 * count, count]),
        );
        place(&mut header, 0x16c, &self.os_version.to_le_bytes());
        header.resize(size as usize, 0);
        // The table is repeated in a longer form that has room for slide information.
        for slide_fields in [&[][..], &[0; 3]] {
            for Mapping {
                at,
                size,
                protection,
            } in mappings
            {
                header = header
                    .u64s(&[at.address, *size, at.offset])
                    .u64s(slide_fields)
                    .u32s(&[*protection; 2]);
            }
        }
        header
    }

    fn add_image_table(&self, main: &mut Vec<u8>, names: &[(Vec<u8>, usize)], addresses: &[u64]) {
        let (field, listed) = if self.layout == CacheLayout::Old {
            (0x18, names)
        } else {
            (0x1c0, &names[..addresses.len()])
        };
        let (mut table, mut strings) = (Vec::new(), Vec::new());
        for (name, index) in listed {
            table = table
                .u64s(&[addresses[*index], 0, 0])
                .u32s(&[(PAGE + 32 * listed.len() + strings.len()) as u32, 0]);
            strings = strings.c_string(name);
        }
        place(main, PAGE, &table.raw(&strings));
        place(
            main,
            field,
            &Vec::new().u32s(&[PAGE as u32, listed.len() as u32]),
        );
    }

    fn add_subcache_table(&self, main: &mut Vec<u8>, suffixes: &[&str]) {
        const OFFSET: u32 = 0x800;
        let mut table = Vec::new();
        for (number, suffix) in (1..).zip(suffixes) {
            table = table.raw(&uuid(number)).u64s(&[STRIDE * number as u64]);
            if self.layout == CacheLayout::Named {
                table = table.fixed_string(32, suffix);
            }
        }
        place(main, OFFSET as usize, &table);
        place(
            main,
            0x188,
            &Vec::new().u32s(&[OFFSET, suffixes.len() as u32]),
        );
    }
}

fn uuid(file_number: usize) -> [u8; 16] {
    [0xc0 + file_number as u8; 16]
}
