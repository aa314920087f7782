//! `--sdk`: the system's libraries and symbols from text stubs.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::macho::{Arch, Import, LIBSYSTEM, Macho, SharedCache};
use crate::support::{Run, Sandbox, assert_says, corpus_wheel, installed, text};

const REAL_SDK: &str = "materials/ziglang/lib/libc/darwin";
const FERN: &str = "/System/Library/Frameworks/Fern.framework/Versions/A/Fern";
const FERN_STUB: &str = "sdk/System/Library/Frameworks/Fern.framework/Versions/A/Fern.tbd";

/// The same two libraries in each version of the format.
const STUBS: [&str; 3] = [
    include_str!("../stubs/v3.tbd"),
    include_str!("../stubs/v4.tbd"),
    include_str!("../stubs/v5.tbd"),
];

fn with_stub(stub: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(FERN_STUB, stub);
    sandbox
}

fn client(library: &str, symbols: &[&str]) -> Macho {
    let program = Macho::executable().min_os("10.13").needs(library);
    symbols
        .iter()
        .fold(program, |program, symbol| program.imports(symbol, library))
}

fn why(sandbox: &Sandbox, program: &Macho, options: &[&str]) -> Run {
    sandbox.write("root/main", program.bytes());
    sandbox.run(
        [
            &[
                "why",
                "root/main",
                "--root=root",
                "--sdk=sdk",
                "--format=json",
            ],
            options,
        ]
        .concat(),
    )
}

fn missing(run: &Run) -> BTreeSet<String> {
    let errors = run.findings("error");
    assert!(
        errors
            .iter()
            .all(|error| error["code"] == "symbol-not-found"),
        "{}",
        run.stdout
    );
    errors
        .iter()
        .flat_map(|error| error["symbols"].as_array().unwrap())
        .map(|symbol| text(symbol).into())
        .collect()
}

fn set(symbols: &[&str]) -> BTreeSet<String> {
    symbols.iter().map(|symbol| symbol.to_string()).collect()
}

fn source_of(run: &Run, path: &str) -> Value {
    let document = run.json();
    let mut images = document["images"].as_array().unwrap().iter();
    images.find(|image| image["path"] == path).unwrap()["source"].clone()
}

#[test]
fn each_version_gives_every_kind_of_export_for_its_targets() {
    let everywhere = [
        "_open",
        "_weak",
        "_local",
        "_inner",
        "_OBJC_CLASS_$_Frond",
        "_OBJC_METACLASS_$_Frond",
        "_OBJC_EHTYPE_$_Frond",
        "_OBJC_IVAR_$_Frond._size",
    ];
    let program = client(
        FERN,
        &[&everywhere[..], &["_intel", "_invented", "_Frond"]].concat(),
    );
    for stub in STUBS {
        for stub in [stub.to_owned(), stub.replace('\n', "\r\n")] {
            let sandbox = with_stub(&stub);
            let run = why(&sandbox, &program, &[]).expect(1);
            assert_eq!(missing(&run), set(&["_intel", "_invented", "_Frond"]));
            assert_eq!(
                [source_of(&run, FERN), source_of(&run, LIBSYSTEM)],
                ["sdk", "assumed"]
            );
            let run = why(&sandbox, &program.clone().arch(Arch::X86_64), &[]);
            assert_eq!(missing(&run), set(&["_invented", "_Frond"]));
        }
    }
}

#[test]
fn llvm_takes_the_three_stubs_to_say_the_same() {
    let Some(nm) = installed("cctools/bin/llvm-nm") else {
        return;
    };
    let listings = STUBS.map(|stub| {
        let sandbox = with_stub(stub);
        let run = Run::of(
            Command::new(&nm)
                .args(["--arch=x86_64", "--just-symbol-name"])
                .arg(sandbox.path(FERN_STUB)),
        )
        .expect(0);
        run.stdout
            .lines()
            .filter(|line| line.starts_with(['_', '$']))
            .map(String::from)
            .collect::<BTreeSet<_>>()
    });
    assert!(
        listings[0].contains("_OBJC_IVAR_$_Frond._size"),
        "{listings:?}"
    );
    assert_eq!([&listings[0], &listings[0]], [&listings[1], &listings[2]]);
}

#[test]
fn directives_apply_to_the_simulated_release() {
    let program =
        client(FERN, &["_late", "_optional", "_old", "_$sMoved", "_split"]).arch(Arch::X86_64);
    for stub in STUBS {
        let sandbox = with_stub(stub);
        let on = |macos: &str| missing(&why(&sandbox, &program, &["--macos", macos]));
        assert_eq!(on("10.13"), set(&["_late", "_old"]));
        assert_eq!(on("10.14.6"), set(&["_optional"]));
        assert_eq!(on("12"), set(&["_$sMoved"]));
        assert_eq!(on("13"), set(&[]));
    }
}

#[test]
fn the_sdk_names_the_release_and_a_weak_import_may_be_missing() {
    let sandbox = with_stub(STUBS[1]);
    sandbox.write(
        "sdk/SDKSettings.json",
        json!({ "CanonicalName": "macosx12.3", "Version": "12.3" }).to_string(),
    );
    let run = why(&sandbox, &client(FERN, &["_$sMoved"]), &[]).expect(1);
    assert_eq!(run.json()["assumptions"][0], "arm64 on macOS 12.3");
    let weak = Import {
        weak: true,
        ..Import::new("_invented", FERN)
    };
    assert_eq!(
        why(&sandbox, &client(FERN, &[]).import(weak), &[])
            .expect(0)
            .json()["findings"],
        json!([])
    );
}

#[test]
fn what_the_sdk_cannot_tell_is_no_error() {
    let invented = client(FERN, &["_invented"]);
    // It re-exports a library that the SDK lacks.
    let first_document = STUBS[1]
        .split_inclusive("\n--- ")
        .next()
        .unwrap()
        .trim_end_matches("--- ");
    let run = why(&with_stub(first_document), &invented, &[]).expect(0);
    assert_eq!(run.codes("note"), ["symbol-not-found"]);
    // It is older than the processor.
    let run = why(
        &with_stub(&STUBS[1].replace(", arm64e-macos", "")),
        &invented,
        &[],
    )
    .expect(2);
    assert_eq!(source_of(&run, FERN), "assumed");
    assert_says(&run.stdout, &["has no arm64 stub"]);
    // A flat lookup sees libraries that no stub lists.
    let flat = client(FERN, &[])
        .imports("_open", "flat")
        .imports("_invented", "flat");
    let run = why(&with_stub(STUBS[1]), &flat, &[]).expect(2);
    assert_eq!(
        run.only("warning", "symbol-not-found")["symbols"],
        json!(["_invented"])
    );
}

#[test]
fn a_library_is_found_through_an_rpath_a_link_or_its_umbrella() {
    let sandbox = with_stub(STUBS[1]);
    let inner = "/System/Library/Frameworks/Fern.framework/Versions/A/Frameworks/Inner.framework/Versions/A/Inner";
    let top = "sdk/System/Library/Frameworks/Fern.framework";
    sandbox.link(format!("{top}/Fern.tbd"), "Versions/A/Fern.tbd");
    assert_eq!(
        missing(&why(&sandbox, &client(inner, &["_inner", "_open"]), &[])),
        set(&["_open"])
    );
    let searched = client("@rpath/Fern.framework/Fern", &["_open", "_invented"])
        .rpath("/System/Library/Frameworks");
    let run = why(&sandbox, &searched, &[]);
    assert_eq!(
        (missing(&run), source_of(&run, FERN)),
        (set(&["_invented"]), json!("sdk"))
    );
}

#[test]
fn a_damaged_stub_is_a_finding_and_no_pass() {
    let aliases = format!(
        "{}a: &a [x]\nb: [*a, *a]\n",
        STUBS[1].split("exports:").next().unwrap()
    );
    let cut_short = STUBS.map(|stub| stub[..stub.find("_open").unwrap()].to_owned());
    let others = [
        "".into(),
        "\u{1b}[2Jwords".into(),
        "[".repeat(100_000),
        aliases,
        STUBS[2].replace(": 5", ": 6"),
    ];
    for stub in cut_short.into_iter().chain(others) {
        let run = why(&with_stub(&stub), &client(FERN, &["_open"]), &[]).expect(2);
        let finding = run.only("error", "unreadable-file");
        assert!(
            text(&finding["image"]).ends_with(FERN_STUB)
                && !text(&finding["message"]).contains('\u{1b}')
        );
    }
    let run = why(&Sandbox::new(), &client(FERN, &[]), &[]).expect(2);
    assert_says(&run.stderr, &["sdk cannot be used as the SDK"]);
}

#[test]
fn a_cache_of_another_release_is_named_or_gives_way_to_the_sdk() {
    let sandbox = with_stub(STUBS[1]);
    let cache = SharedCache::new(Arch::Arm64e).os_version("26.1").library(
        Macho::dylib(LIBSYSTEM)
            .without_libsystem()
            .arch(Arch::Arm64e),
    );
    for (suffix, bytes) in cache
        .library(Macho::dylib(FERN).arch(Arch::Arm64e).exports("_new"))
        .files()
    {
        let dir = "root/System/Volumes/Preboot/Cryptexes/OS/System/Library/dyld";
        sandbox.write(format!("{dir}/{suffix}"), bytes);
    }
    let program = client(FERN, &["_new"]);
    assert_eq!(
        source_of(&why(&sandbox, &program, &[]).expect(2), FERN),
        "cache"
    );
    assert_eq!(
        missing(&why(&sandbox, &program, &["--macos=13"])),
        set(&["_new"])
    );
    let without_sdk = |macos| {
        sandbox
            .run(["why", "root/main", "--root=root", macos])
            .expect(0)
            .stdout
    };
    assert_says(&without_sdk("--macos=13"), &["the macOS 26.1 shared cache"]);
    assert!(!without_sdk("--macos=26").contains("shared cache of the system"));
}

#[test]
fn the_real_libsystem_binds_real_programs_and_not_an_invented_call() {
    let (Some(sdk), Some(node)) = (
        installed(REAL_SDK),
        installed("materials/playwright/driver/node"),
    ) else {
        return;
    };
    let sandbox = Sandbox::new();
    sandbox.link("sdk", sdk);
    let run = sandbox
        .run(["why", "--sdk=sdk", "--format=json", node.to_str().unwrap()])
        .expect(0);
    assert_eq!(source_of(&run, LIBSYSTEM), "sdk");
    let program = Macho::executable()
        .imports("_printf", LIBSYSTEM)
        .imports("_invented_call", LIBSYSTEM);
    assert_eq!(
        missing(&why(&sandbox, &program, &[]).expect(1)),
        set(&["_invented_call"])
    );

    // LLVM says which of node's imports are libSystem's. Each must really be looked up.
    let Some(nm) = installed("cctools/bin/llvm-nm") else {
        return;
    };
    let listing = Run::of(Command::new(nm).args(["-m", "-u"]).arg(&node))
        .expect(0)
        .stdout;
    let imports = listing
        .lines()
        .filter(|line| !line.contains(" weak "))
        .filter_map(|line| line.strip_suffix(" (from libSystem)")?.rsplit(' ').next());
    let imports: BTreeSet<String> = imports.map(String::from).collect();
    let bare = "--- !tapi-tbd\ntbd-version: 4\ntargets: [arm64-macos]\ninstall-name: /usr/lib/libSystem.B.dylib\n";
    sandbox.write("bare/usr/lib/libSystem.B.tbd", bare);
    let run = sandbox
        .run(["why", "--sdk=bare", "--format=json", node.to_str().unwrap()])
        .expect(1);
    assert!(imports.len() > 300);
    assert_eq!(missing(&run), imports);
}

#[test]
fn the_real_libsystem_raises_no_alarm_in_healthy_wheels() {
    for name in ["pillow", "scipy"] {
        let (Some(sdk), Some(wheel)) = (installed(REAL_SDK), corpus_wheel(name)) else {
            return;
        };
        let run = Sandbox::new()
            .run([
                "check",
                "--format=json",
                "--sdk",
                sdk.to_str().unwrap(),
                wheel.to_str().unwrap(),
            ])
            .expect(0);
        assert_eq!(source_of(&run, LIBSYSTEM), "sdk");
    }
}
