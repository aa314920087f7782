//! A recorded Mach-O file as bytes.
//!
//! The answers depend on where segments lie and where a file is cut short, so this keeps the layout
//! that they were recorded with: a 16 KiB page for each segment, on every architecture.

use serde_json::{Value, json};

use crate::support::macho::buffer::Buffer;
use crate::support::macho::{Arch, LIBSYSTEM, Signing, trie, version};
use crate::support::{items, text};

const PAGE: u64 = 0x4000;
const CODE: u64 = PAGE - 64;
const REQUIRED: u32 = 0x8000_0000;

pub fn bytes(file: &Value, default_arch: &str) -> Vec<u8> {
    let archs = file.get("archs").cloned().unwrap_or(json!([default_arch]));
    let slices: Vec<_> = items(&archs)
        .map(|name| {
            let mut own = file.clone();
            for (key, value) in file["per_arch"][text(name)]
                .as_object()
                .into_iter()
                .flatten()
            {
                own[key] = value.clone();
            }
            let arch: Arch = serde_json::from_value(name.clone()).unwrap();
            (arch, slice(&own, arch))
        })
        .collect();
    let mut bytes = match &slices[..] {
        [(_, only)] if file["fat"] != true => only.clone(),
        _ => universal(&slices),
    };
    bytes.truncate(number(file, "truncate", u32::MAX) as usize);
    bytes
}

fn universal(slices: &[(Arch, Vec<u8>)]) -> Vec<u8> {
    let mut table = Vec::new().big_u32s(&[0xcafe_babe, slices.len() as u32]);
    let mut body = Vec::new();
    for (arch, slice) in slices {
        body = body.align(PAGE as usize);
        let ((cpu, subtype), offset) = (arch.cpu(), PAGE as u32 + body.len() as u32);
        table = table.big_u32s(&[cpu, subtype, offset, slice.len() as u32, 14]);
        body = body.raw(slice);
    }
    table.align(PAGE as usize).raw(&body)
}

fn slice(file: &Value, arch: Arch) -> Vec<u8> {
    let is_program = file["type"] == "exe";
    let base = if is_program { 1 << 32 } else { 0 };
    let mut commands = Vec::new();
    if is_program {
        let body = Vec::new()
            .fixed_string(16, "__PAGEZERO")
            .u64s(&[0, base, 0, 0, 0, 0]);
        commands.push(command(0x19, body));
    }
    let data_index = commands.len() + 1;
    let mut start = 0;
    for description in segments(file) {
        commands.push(segment(&description, base, start, PAGE));
        start += PAGE;
    }

    let (tables, linkedit) = linkedit(file, start as u32, data_index);
    let signing = Signing::by_linker();
    let end = start as usize + linkedit.len();
    let signature_size = signing.superblob(&vec![0; end], PAGE, is_program).len();
    let description =
        json!({"name": "__LINKEDIT", "protection": number(file, "linkedit_protection", 1)});
    commands.push(segment(
        &description,
        base,
        start,
        (linkedit.len() + signature_size) as u64,
    ));
    commands.extend(tables);
    commands.extend(identity(file));
    commands.extend(needs(file));
    commands.push(command(
        0x1d,
        Vec::new().u32s(&[end as u32, signature_size as u32]),
    ));

    let file_type = lookup(
        &[
            ("object", 1),
            ("exe", 2),
            ("dylib", 6),
            ("bundle", 8),
            ("stub", 9),
            ("dsym", 10),
        ],
        text(&file["type"]),
    );
    let ((cpu, subtype), count, commands) = (arch.cpu(), commands.len() as u32, commands.concat());
    let header = [
        0xfeed_facf,
        cpu,
        subtype,
        file_type,
        count,
        commands.len() as u32,
        flags(file),
        0,
    ];
    let signed = Vec::new()
        .u32s(&header)
        .raw(&commands)
        .align(start as usize)
        .raw(&linkedit);
    let signature = signing.superblob(&signed, PAGE, is_program);
    signed.raw(&signature)
}

fn flags(file: &Value) -> u32 {
    let optional = [
        (0x81, file["flat"] != true),
        (
            0x8000,
            items(&file["exports"]).any(|export| export["weak"] == true),
        ),
        (
            0x1_0000,
            items(&file["imports"]).any(|import| import["from"] == "coalesce"),
        ),
        (0x20_0000, file["type"] == "exe"),
    ];
    optional
        .iter()
        .filter(|(_, is_set)| *is_set)
        .fold(4, |flags, (flag, _)| flags | flag)
}

/// The segments between `__PAGEZERO` and `__LINKEDIT`.
fn segments(file: &Value) -> Vec<Value> {
    let protection = number(file, "text_protection", 5);
    let mut all = vec![json!({"name": "__TEXT", "protection": protection, "section": "__text"})];
    if items(&file["imports"]).next().is_some() {
        all.push(json!({"name": "__DATA", "protection": 3}));
    }
    if file["restrict"] == true {
        all.push(json!({"name": "__RESTRICT", "protection": 3, "section": "__restrict"}));
    }
    all.extend(items(&file["segments"]).cloned());
    all
}

/// A segment without protection is not mapped.
fn segment(description: &Value, base: u64, offset: u64, size: u64) -> Vec<u8> {
    let (name, section) = (text(&description["name"]), description["section"].as_str());
    let protection = number(description, "protection", 0);
    let address = description["address"].as_u64().unwrap_or(base + offset);
    let span = if protection == 0 {
        0
    } else {
        size.next_multiple_of(PAGE)
    };
    let mut body = Vec::new()
        .fixed_string(16, name)
        .u64s(&[address, span, offset, size])
        .u32s(&[
            protection,
            protection,
            section.is_some().into(),
            number(description, "flags", 0),
        ]);
    if let Some(section) = section {
        body = body
            .fixed_string(16, section)
            .fixed_string(16, name)
            .u64s(&[address + CODE, 64])
            .u32s(&[(offset + CODE) as u32, 2, 0, 0, 0, 0, 0, 0]);
    }
    command(0x19, body)
}

/// The commands that lead to the tables, and the tables.
fn linkedit(file: &Value, start: u32, data_index: usize) -> (Vec<Vec<u8>>, Vec<u8>) {
    let mut bytes = Vec::new();
    let mut put = |table: Vec<u8>| {
        let table = table.align(8);
        let place = Vec::new().u32s(&[start + bytes.len() as u32, table.len() as u32]);
        bytes.extend(table);
        place
    };
    let exports = put(trie::encode(items(&file["exports"]).map(export).collect()));
    let mut commands = if file["fixups"] == "opcodes" {
        let [binds, lazy] = [false, true].map(|lazy| put(opcodes(file, lazy, data_index)));
        let none = vec![0; 8];
        vec![command(
            0x22 | REQUIRED,
            [none.clone(), binds, none, lazy, exports].concat(),
        )]
    } else {
        vec![
            command(0x34 | REQUIRED, put(chained_imports(file))),
            command(0x33 | REQUIRED, exports),
        ]
    };
    if file["split_info"] == true {
        commands.push(command(0x1e, put(vec![0x7f])));
    }
    (commands, bytes.align(16))
}

fn export(export: &Value) -> trie::Entry {
    let payload = match export.get("from") {
        Some(_) => vec![8]
            .uleb(ordinal(export) as u64)
            .c_string(text(&export["as"])),
        None => vec![if export["weak"] == true { 4 } else { 0 }].uleb(CODE),
    };
    (name_of(export).into(), payload)
}

/// Coalesced imports belong in the weak-bind stream, whose failures dyld ignores, and are left out.
fn opcodes(file: &Value, lazy: bool, data_index: usize) -> Vec<u8> {
    let is_here =
        |import: &&Value| import["from"] != "coalesce" && (import["lazy"] == true) == lazy;
    items(&file["imports"])
        .filter(is_here)
        .fold(Vec::new(), |stream, import| {
            let library = match ordinal(import) {
                positive @ 1.. => 0x10 | positive as u8,
                special => 0x30 | (special as u8 & 15),
            };
            stream
                .raw(&[library, 0x40 | u8::from(import["weak"] == true)])
                .c_string(name_of(import))
                .raw(&[0x51, 0x70 | data_index as u8, 0, 0x90])
                .raw(if lazy { &[0] } else { &[] })
        })
}

/// The table of imports, with no chain that uses them.
fn chained_imports(file: &Value) -> Vec<u8> {
    let (mut table, mut names) = (Vec::new(), vec![0]);
    for import in items(&file["imports"]) {
        let weak = u32::from(import["weak"] == true);
        table.push(u32::from(ordinal(import) as u8) | weak << 8 | (names.len() as u32) << 9);
        names = names.c_string(name_of(import));
    }
    let count = table.len() as u32;
    Vec::new()
        .u32s(&[0, 32, 40, 40 + 4 * count, count, 1, 0, 0, 0, 0])
        .u32s(&table)
        .raw(&names)
}

/// The commands that say what the image is and what it was built for.
fn identity(file: &Value) -> Vec<Vec<u8>> {
    let mut commands = Vec::new();
    if let Some(id) = file["id"].as_str() {
        let fields = [
            24,
            1,
            packed(file, "current", "1"),
            packed(file, "compat", "1"),
        ];
        commands.push(command(0xd, Vec::new().u32s(&fields).c_string(id)));
    }
    if file["type"] == "exe" {
        commands.push(with_string(0xe, "/usr/lib/dyld"));
        let main = command(0x28 | REQUIRED, Vec::new().u64s(&[CODE, 0]));
        commands.extend(vec![main; number(file, "entry_points", 1) as usize]);
    }
    commands.extend(vec![
        command(0x1b, vec![1; 16]);
        number(file, "uuids", 1) as usize
    ]);
    let versions = [packed(file, "minos", "11"), packed(file, "sdk", "14")];
    let numbers = [
        ("macos", 1),
        ("ios", 2),
        ("tvos", 3),
        ("catalyst", 6),
        ("ios-simulator", 7),
        ("driverkit", 10),
    ];
    for platform in items(file.get("platforms").unwrap_or(&json!(["macos"]))) {
        commands.push(match text(platform) {
            "macos-old" => command(0x24, Vec::new().u32s(&versions)),
            name => command(
                0x32,
                Vec::new()
                    .u32s(&[lookup(&numbers, name)])
                    .u32s(&versions)
                    .u32s(&[0]),
            ),
        });
    }
    let unknown = items(&file["unknown_commands"]).map(|number| number.as_u64().unwrap() as u32);
    commands.extend(unknown.map(|number| command(number, vec![0; 8])));
    commands
}

/// The commands that say what to load and where to look.
fn needs(file: &Value) -> Vec<Vec<u8>> {
    let libsystem = (file["libsystem"] != false).then(|| json!(LIBSYSTEM));
    let links = items(&file["deps"]).chain(&libsystem).map(link);
    let rpaths = items(&file["rpaths"]).map(|rpath| with_string(0x1c | REQUIRED, text(rpath)));
    let settings = items(&file["dyld_env"]).map(|setting| with_string(0x27, text(setting)));
    links.chain(rpaths).chain(settings).collect()
}

fn link(dependency: &Value) -> Vec<u8> {
    let wanted = packed(dependency, "compat", "1");
    let plain = vec![24, 2, wanted, wanted];
    let (number, fields) = match dependency["how"].as_str().unwrap_or("load") {
        "load" => (0xc, plain),
        "weak" => (0x18 | REQUIRED, plain),
        "reexport" => (0x1f | REQUIRED, plain),
        "upward" => (0x23 | REQUIRED, plain),
        several => {
            let bits = [
                ("load", 0),
                ("weak", 1),
                ("reexport", 2),
                ("upward", 4),
                ("delay", 8),
            ];
            let flags: u32 = several.split('+').map(|word| lookup(&bits, word)).sum();
            let number = if flags & 1 == 0 { 0xc } else { 0x18 | REQUIRED };
            (number, vec![28, 0x1a74_1800, wanted, wanted, flags])
        }
    };
    command(
        number,
        Vec::new().u32s(&fields).c_string(name_of(dependency)),
    )
}

fn command(number: u32, body: Vec<u8>) -> Vec<u8> {
    let body = body.align(8);
    Vec::new().u32s(&[number, 8 + body.len() as u32]).raw(&body)
}

fn with_string(number: u32, string: &str) -> Vec<u8> {
    command(number, Vec::new().u32s(&[12]).c_string(string))
}

fn ordinal(symbol: &Value) -> i64 {
    let special = [("self", 0), ("main", -1), ("flat", -2), ("coalesce", -3)];
    let from = &symbol["from"];
    from.as_i64()
        .map_or_else(|| lookup(&special, text(from)), |index| index + 1)
}

/// A dependency or symbol is a name, or a table with one.
fn name_of(item: &Value) -> &str {
    text(item.get("name").unwrap_or(item))
}

fn number(table: &Value, key: &str, default: u32) -> u32 {
    table[key].as_u64().map_or(default, |number| number as u32)
}

fn packed(table: &Value, key: &str, default: &str) -> u32 {
    version(table[key].as_str().unwrap_or(default))
}

fn lookup<T: Copy>(table: &[(&str, T)], word: &str) -> T {
    let entry = table.iter().find(|(key, _)| *key == word);
    entry.unwrap_or_else(|| panic!("{word} is unknown")).1
}
