//! The Mach-O builder of `tests/support`, checked by readers that others wrote.

use std::process::Command;

use object::read::macho::DyldCache;
use object::{LittleEndian, Object};

use crate::support::macho::{
    Arch, Binding, CacheLayout, Export, Import, Macho, SharedCache, Signing, Stream, Universal,
};
use crate::support::{Run, Sandbox, tool};

fn rich(base: Macho) -> Macho {
    base.needs("@rpath/liba.dylib")
        .needs_weakly("/opt/libweak.dylib")
        .reexports("/opt/libinner.dylib")
        .uses("/opt/libdelayed.dylib", 8)
        .rpath("@loader_path/../lib")
        .environment("DYLD_LIBRARY_PATH=/opt")
        .restricted()
        .with_optional_commands()
        .exports("_shared_prefix")
        .exports("_shared_prefix_longer")
        .export(Export {
            name: "_shared_weak".into(),
            weak: true,
            ..Export::default()
        })
        .imports("_eager", "@rpath/liba.dylib")
        .imports("_anywhere", "flat")
        .import(Import {
            stream: Stream::Lazy,
            weak: true,
            ..Import::new("_later", "/opt/libweak.dylib")
        })
}

fn assert_llvm_reads(bytes: Vec<u8>, options: &[&str], wanted: &[&str]) {
    let Some(objdump) = tool("llvm-objdump-19") else {
        return;
    };
    let sandbox = Sandbox::new();
    let run = Run::of(
        Command::new(objdump)
            .arg("--macho")
            .args(options)
            .arg(sandbox.write("file", bytes)),
    )
    .expect(0);
    assert_eq!(run.stderr, "");
    let text = run.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in wanted {
        assert!(text.contains(phrase), "{phrase} is not in\n{}", run.stdout);
    }
}

#[test]
fn llvm_reads_every_kind_of_file() {
    let options = [
        "--private-headers",
        "--bind",
        "--lazy-bind",
        "--exports-trie",
    ];
    let wanted = [
        "path @loader_path/../lib",
        "liba _eager",
        "flat-namespace _anywhere",
        "libweak _later",
        "_shared_weak [weak_def]",
    ];
    for arch in [
        Arch::Arm64,
        Arch::Arm64e,
        Arch::X86_64,
        Arch::I386,
        Arch::Armv7,
    ] {
        for base in [
            Macho::executable(),
            Macho::dylib("@rpath/libx.dylib"),
            Macho::bundle(),
        ] {
            assert_llvm_reads(rich(base).arch(arch).bytes(), &options, &wanted);
        }
    }
}

#[test]
fn llvm_reads_every_kind_of_binding() {
    // LLVM 19 misreads the name and the weak bit of the third chained format.
    for binding in [Binding::Chained, Binding::ChainedAddend] {
        let wanted = [
            "liba _eager",
            "flat-namespace _anywhere",
            "libweak _later (weak import)",
        ];
        assert_llvm_reads(
            rich(Macho::bundle()).binding(binding).bytes(),
            &["--dyld-info"],
            &wanted,
        );
    }
    let old = rich(Macho::bundle()).binding(Binding::SymbolTable);
    assert_llvm_reads(
        old.bytes(),
        &["--syms", "--indirect-symbols"],
        &["__text _shared_prefix", "*UND* _eager"],
    );
}

#[test]
fn llvm_reads_universal_files() {
    let signed = Macho::executable().signed(
        Signing::by_team("TEAM")
            .hardened()
            .entitled("key")
            .with_sha1(),
    );
    let both = Universal::of([Macho::executable().arch(Arch::X86_64), signed]);
    for file in [both.clone(), both.fat64()] {
        let wanted = [
            "architecture x86_64",
            "architecture arm64",
            "LC_CODE_SIGNATURE",
        ];
        assert_llvm_reads(
            file.bytes(),
            &["--universal-headers", "--private-headers", "--arch=all"],
            &wanted,
        );
    }
}

#[test]
fn the_object_crate_reads_every_layout_of_cache() {
    for layout in [
        CacheLayout::Old,
        CacheLayout::Single,
        CacheLayout::Numbered,
        CacheLayout::Named,
    ] {
        let library = |name: &str| {
            Macho::dylib(format!("/usr/lib/lib{name}.dylib")).exports(&format!("_{name}"))
        };
        let files = SharedCache::new(Arch::Arm64e)
            .layout(layout)
            .library(library("a"))
            .library(library("b"))
            .files();
        let subcaches: Vec<&[u8]> = files[1..].iter().map(|(_, bytes)| &bytes[..]).collect();
        let cache = DyldCache::<LittleEndian>::parse(&files[0].1[..], &subcaches).unwrap();
        let second = cache.images().nth(1).unwrap();
        assert_eq!(second.path(), Ok("/usr/lib/libb.dylib"));
        assert!(
            second
                .parse_object()
                .unwrap()
                .symbol_by_name("_b")
                .is_some()
        );
    }
}
