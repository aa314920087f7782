//! Writes the fuzzers' first inputs into the directory given, one subdirectory a target.
//! `scripts/fuzz.sh` adds the ELF files.

#[path = "mod.rs"]
mod support;

use std::fs;
use std::path::PathBuf;

use support::macho::*;
use support::project;

const LIBRARY: &str = "/usr/lib/liba.dylib";
const SEAL: &str = r#"<plist version="1.0"><dict><key>files2</key><dict>
<key>Resources/a</key><dict><key>hash2</key><data>AAAA</data><key>optional</key><true/></dict>
<key>Resources/b</key><dict><key>symlink</key><string>a</string></dict>
<key>MacOS/c</key><dict><key>cdhash</key><data>AAAA</data><key>requirement</key><string>cdhash H"00"</string></dict>
</dict><key>rules2</key><dict><key>^.*</key><true/>
<key>^(MacOS|Helpers)/[^/]+$</key><dict><key>nested</key><true/><key>weight</key><real>10</real></dict>
</dict></dict></plist>"#;

fn main() {
    let corpus = PathBuf::from(std::env::args_os().nth(1).expect("a directory to write to"));
    let journal = fs::read(project("tests/journals/format-1.done")).unwrap();
    let symbols = [
        "__ZN6shapes4areaIdEET_RKSt6vectorIS1_SaIS1_EE",
        "_ZN6shapes4area17h0123456789abcdefE",
    ];
    let seeds = [
        ("macho", binaries()),
        ("signature", signatures()),
        (
            "fixups",
            binaries().iter().flat_map(|file| tables(file)).collect(),
        ),
        ("shared_cache", shared_caches()),
        ("ld_cache", ld_caches()),
        ("log", logs()),
        (
            "stub",
            vec![
                include_bytes!("../stubs/v3.tbd").to_vec(),
                include_bytes!("../stubs/v4.tbd").to_vec(),
                include_bytes!("../stubs/v5.tbd").to_vec(),
            ],
        ),
        ("seal", vec![SEAL.into()]),
        ("journal", vec![journal[..journal.len() - 16].to_vec()]),
        (
            "demangle",
            symbols
                .into_iter()
                .chain(["_RNvCs1_6shapes4area"])
                .map(Vec::from)
                .collect(),
        ),
    ];
    for (target, inputs) in seeds {
        fs::create_dir_all(corpus.join(target)).unwrap();
        for (index, input) in inputs.iter().enumerate() {
            fs::write(corpus.join(target).join(format!("seed-{index}")), input).unwrap();
        }
    }
}

fn files_in(relative: &str) -> impl Iterator<Item = Vec<u8>> {
    let entries = walkdir::WalkDir::new(project(relative))
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap);
    entries
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| fs::read(entry.path()).unwrap())
}

/// Intel's pages are the smaller, so more mutations hit something.
fn library(name: &str) -> Macho {
    let library = Macho::dylib(name)
        .arch(Arch::X86_64)
        .rpath("@loader_path")
        .rpath("/opt/lib")
        .needs("/lib/libc.dylib");
    library
        .exports("_shape_area")
        .exports("_shape")
        .imports("_c", "/lib/libc.dylib")
        .imports("_any", "flat")
}

fn binaries() -> Vec<Vec<u8>> {
    use Binding::*;
    let plain = || library(LIBRARY);
    let mut built = vec![
        plain()
            .arch(Arch::I386)
            .with_optional_commands()
            .rpath("/opt/lib"),
        plain().arch(Arch::Arm64).unsigned(),
        plain().signed(
            Signing::by_team("TEAM")
                .entitled("get-task-allow")
                .with_sha1(),
        ),
        plain()
            .signed(Signing::by_linker())
            .uses("/lib/libd.dylib", 9)
            .padding(0),
        Macho::executable()
            .arch(Arch::X86_64)
            .environment("DYLD_LIBRARY_PATH=/lib")
            .restricted(),
    ];
    built.extend(
        [
            Opcodes,
            Chained,
            ChainedAddend,
            ChainedAddend64,
            SymbolTable,
        ]
        .map(|how| plain().binding(how)),
    );
    let universal = || Universal::of([built[0].clone(), built[2].clone()]);
    let fixtures = files_in("fixtures-macho").filter(|file| matches!(file[0], 0xca | 0xcf));
    built
        .iter()
        .map(Macho::bytes)
        .chain([universal().bytes(), universal().fat64().bytes()])
        .chain(fixtures)
        .collect()
}

/// The offsets and sizes that a thin 64-bit file's commands of one kind hold at `field`.
fn extents(file: &[u8], kind: u32, field: usize) -> Vec<(usize, usize)> {
    let word = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;
    let count = if file[0] == 0xcf { word(16) } else { 0 };
    let commands = std::iter::successors(Some(32), |at| Some(at + word(at + 4))).take(count);
    commands
        .filter(|&at| word(at) == kind as usize)
        .map(|at| (word(at + field), word(at + field + 4)))
        .collect()
}

fn tables(file: &[u8]) -> Vec<Vec<u8>> {
    let fields = [
        (0x8000_0022, 16),
        (0x8000_0022, 32),
        (0x8000_0022, 40),
        (0x8000_0033, 8),
        (0x8000_0034, 8),
    ];
    let extents = fields
        .into_iter()
        .flat_map(|(kind, field)| extents(file, kind, field));
    extents
        .map(|(start, size)| file[start..start + size].to_vec())
        .collect()
}

fn signatures() -> Vec<Vec<u8>> {
    let team = || {
        Signing::by_team("TEAM")
            .hardened()
            .entitled("get-task-allow")
            .entitled("keychain-access-groups")
    };
    let signature = |signing| {
        let file = library(LIBRARY).signed(signing).bytes();
        let (start, _) = extents(&file, 0x1d, 8)[0];
        [&u16::try_from(start).unwrap().to_le_bytes(), &file[start..]].concat()
    };
    let mut seeds = [
        Signing::by_linker(),
        Signing::ad_hoc(),
        team(),
        team().with_sha1(),
    ]
    .map(signature)
    .to_vec();
    // A binary property list of {"k": ["k"]}: three objects, their offsets, and the trailer.
    let trailer = [0x0101, 3, 0, 15_u64].map(u64::to_be_bytes).concat();
    seeds.push(
        [
            &b"bplist00\xd1\x01\x02\x51k\xa1\x01\x08\x0b\x0d"[..],
            &trailer,
        ]
        .concat(),
    );
    seeds
}

fn joined_cache_files(cache: &SharedCache, layout: CacheLayout) -> Vec<u8> {
    let files = cache
        .clone()
        .alias("/usr/lib/libalias.dylib", LIBRARY)
        .layout(layout)
        .files();
    files
        .into_iter()
        .map(|(_, bytes)| bytes)
        .collect::<Vec<_>>()
        .join(&b"<next file>"[..])
}

fn shared_caches() -> Vec<Vec<u8>> {
    let cache = SharedCache::new(Arch::X86_64)
        .library(library(LIBRARY))
        .library(library("/usr/lib/libb.dylib"));
    [
        CacheLayout::Old,
        CacheLayout::Single,
        CacheLayout::Numbered,
        CacheLayout::Named,
    ]
    .map(|layout| joined_cache_files(&cache, layout))
    .to_vec()
}

/// One entry in the old layout, in the new, and in the new after an empty old table.
fn ld_caches() -> Vec<Vec<u8>> {
    let words = |words: &[u32]| {
        words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<_>>()
    };
    let path = b"/lib/liba.so.1\0";
    let old = [&b"ld.so-1.7.0\0"[..], &words(&[1, 0x303, 5, 0]), path].concat();
    let new = [
        &b"glibc-ld.so.cache1.1"[..],
        &words(&[1, 15, 2, 0, 0, 0, 0, 0x303, 77, 72, 0, 0, 0]),
        path,
    ]
    .concat();
    vec![[&b"ld.so-1.7.0\0\0\0\0\0"[..], &new].concat(), old, new]
}

fn logs() -> Vec<Vec<u8>> {
    let samples =
        |file: Vec<u8>| match toml::from_str::<toml::Table>(str::from_utf8(&file).unwrap()) {
            Ok(table) => table["sample"]
                .as_array()
                .unwrap()
                .iter()
                .map(|s| s["text"].as_str().unwrap().into())
                .collect(),
            Err(_) => vec![file],
        };
    files_in("tests/logs").flat_map(samples).collect()
}
