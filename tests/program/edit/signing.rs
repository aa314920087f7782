//! Signatures after an edit, as `scripts/verify-signature.py` and the tests' own reader see them.

use std::process::Command;

use crate::support::macho::{Arch, Macho, Signing, Stale, Universal};
use crate::support::macho_reader::{
    assert_only_commands_and_hashes_differ, assert_validly_signed, big, slices, verify,
};
use crate::support::{Run, Sandbox, edit, project, tool};

const JIT: &str = "com.apple.security.cs.allow-jit";
const CMS: u32 = 0x1_0000;

fn program() -> Macho {
    Macho::executable().needs("A").rpath("x").code_size(40_000)
}

#[track_caller]
fn assert_rejected(sandbox: &Sandbox, bytes: &[u8], complaint: &str) {
    if let Some(verdict) = verify([sandbox.write("control", bytes)]) {
        let stderr = verdict.expect(1).stderr;
        assert!(stderr.contains(complaint), "{stderr}");
    }
}

#[test]
fn the_verifier_accepts_a_linkers_signature_and_rejects_broken_ones() {
    assert_validly_signed(&project("fixtures-macho/universal/client"));
    let sandbox = Sandbox::new();
    let good = program()
        .signed(Signing::ad_hoc().with_sha1().entitled(JIT))
        .bytes();
    assert_validly_signed(&sandbox.write("good", &good));
    let places = slices(&good)[0].places();
    for (at, complaint) in [
        (slices(&good)[0].commands_end(), "page 0"),
        (30_000, "page 7"),
        (places[&0].end - 1, "stale sha1"),
        (places[&0x1000].end - 1, "stale sha256"),
        (places[&5].end - 1, "special slot 5"),
    ] {
        let mut broken = good.clone();
        broken[at] ^= 1;
        assert_rejected(&sandbox, &broken, complaint);
    }
    assert_rejected(&sandbox, &program().unsigned().bytes(), "unsigned");
}

#[test]
fn an_ad_hoc_signature_keeps_all_but_the_headers_hashes() {
    let sandbox = Sandbox::new();
    for signing in [
        Signing::by_linker(),
        Signing::ad_hoc().entitled(JIT),
        Signing::ad_hoc().hardened().entitled(JIT),
        Signing::ad_hoc().with_sha1(),
        Signing::ad_hoc().with_sha1().page_size(16384),
    ] {
        let original = program().signed(signing).bytes();
        let path = sandbox.write("program", &original);
        assert_eq!(
            edit(&sandbox, "-add_rpath /some/where program")
                .expect(0)
                .stderr,
            ""
        );
        assert_only_commands_and_hashes_differ(&original, &sandbox.read("program"));
        assert_validly_signed(&path);
    }
}

#[test]
fn commands_may_grow_into_a_second_page_and_shrink_out_of_it() {
    let sandbox = Sandbox::new();
    for page_size in [4096, 16384] {
        let original = program()
            .padding(20_000)
            .signed(Signing::ad_hoc().with_sha1().page_size(page_size))
            .bytes();
        let (path, long) = (sandbox.write("program", &original), "p".repeat(page_size));
        for (flags, pages) in [
            (format!("-rpath x {long}"), 2),
            ("-change A B".into(), 2),
            (format!("-rpath {long} y"), 1),
        ] {
            edit(&sandbox, &format!("{flags} program")).expect(0);
            assert_eq!(
                slices(&sandbox.read("program"))[0]
                    .commands_end()
                    .div_ceil(page_size),
                pages
            );
            assert_validly_signed(&path);
        }
    }
}

#[test]
fn unsigned_slices_stay_unsigned() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "program",
        Universal::of([program().arch(Arch::X86_64), program().unsigned()]).bytes(),
    );
    edit(&sandbox, "-add_rpath y program").expect(0);
    assert!(
        slices(&sandbox.read("program"))
            .iter()
            .all(|slice| slice.signature().is_none())
    );
}

#[test]
fn a_certificate_gives_way_to_an_ad_hoc_signature() {
    let sandbox = Sandbox::new();
    let signing = Signing {
        apple: true,
        ..Signing::by_team("TEAM123456")
    }
    .with_sha1()
    .hardened()
    .entitled(JIT);
    let slice = program().signed(signing);
    let original = Universal::of([slice.clone().arch(Arch::X86_64), slice]).bytes();
    let path = sandbox.write("program", &original);

    for harmless in ["-change A A", "-rpath x x", "--resign"] {
        assert_eq!(
            edit(&sandbox, &format!("{harmless} program"))
                .expect(0)
                .stderr,
            ""
        );
        assert!(sandbox.read("program") == original, "{harmless}");
    }

    let warning = edit(&sandbox, "-add_rpath y program").expect(0).stderr;
    assert!(
        ["TEAM123456", "ad hoc", "library validation"]
            .iter()
            .all(|word| warning.contains(word)),
        "{warning}"
    );
    assert_validly_signed(&path);
    let edited = sandbox.read("program");
    assert_eq!(edited.len(), original.len());
    assert!(!edited.windows(10).any(|window| window == b"TEAM123456"));
    for (old, new) in slices(&original).iter().zip(slices(&edited)) {
        assert_eq!(
            new.identity(),
            (
                Signing::AD_HOC | Signing::HARDENED_RUNTIME,
                "org.example.test"
            )
        );
        assert_eq!((new.blob(5), new.blob(7)), (old.blob(5), old.blob(7)));
        assert_eq!(new.blob(2).unwrap(), b"\xfa\xde\x0c\x01\0\0\0\x0c\0\0\0\0");
        assert_eq!(new.blob(CMS).unwrap(), b"\xfa\xde\x0b\x01\0\0\0\x08");
        for directory in [0, 0x1000].map(|slot| new.blob(slot).unwrap()) {
            assert_eq!(
                (big(directory, 12) & Signing::AD_HOC, directory[38]),
                (Signing::AD_HOC, 0)
            );
        }
    }
    sandbox.run(["undo"]).expect(0);
    assert!(sandbox.read("program") == original);
}

#[test]
fn an_edit_approves_no_other_change_but_resign_does() {
    let sandbox = Sandbox::new();
    let path = sandbox.write(
        "program",
        program()
            .signed(Signing::ad_hoc().with_sha1().stale(Stale::Body))
            .bytes(),
    );
    edit(&sandbox, "-add_rpath y program").expect(0);
    assert_rejected(&sandbox, &sandbox.read("program"), "stale");
    assert!(
        edit(&sandbox, "--resign program")
            .expect(0)
            .stderr
            .contains("1 page of code or data")
    );
    assert_validly_signed(&path);
}

#[test]
fn resign_signs_arm64_and_moves_the_slices_behind_it() {
    let sandbox = Sandbox::new();
    let intel = program().arch(Arch::X86_64);
    // Three megabytes take more hashes than any gap between slices holds.
    let narrow = Universal::of([
        program().code_size(3 << 20).unsigned(),
        intel.clone(),
        program().arch(Arch::Arm64e),
    ]);
    for original in [narrow.bytes(), narrow.fat64().bytes()] {
        let path = sandbox.write("program", &original);
        edit(&sandbox, "--resign program").expect(0);
        assert_validly_signed(&path);
        let signed = sandbox.read("program");
        let (old, new) = (slices(&original), slices(&signed));
        assert_eq!(
            new[0].identity(),
            (Signing::AD_HOC | Signing::LINKER_SIGNED, "program")
        );
        let content = new[0].commands_end()..old[0].bytes.len();
        assert!(new[0].bytes[content.clone()] == old[0].bytes[content]);
        assert!(
            new[1].start > old[1].start
                && new[1].bytes == old[1].bytes
                && new[2].bytes == old[2].bytes
        );
        if let Some(objdump) = tool("llvm-objdump-19") {
            Run::of(
                Command::new(objdump)
                    .args(["--macho", "--private-headers", "--arch=all"])
                    .arg(&path),
            )
            .expect(0);
        }
        edit(&sandbox, "--resign program").expect(0);
        assert!(sandbox.read("program") == signed);
        sandbox.run(["undo"]).expect(0);
        assert!(sandbox.read("program") == original);
    }
}

#[test]
fn a_new_signature_names_the_executable_segment_as_lld_does() {
    let sandbox = Sandbox::new();
    for name in ["chained/client", "chained/full/libshapes.dylib"] {
        let original = std::fs::read(project(&format!("fixtures-macho/symbols/{name}"))).unwrap();
        let mut wiped = original.clone();
        wiped[slices(&original)[0].signature().unwrap()].fill(0);
        let path = sandbox.write("file", wiped);
        edit(&sandbox, "--resign file").expect(0);
        assert_validly_signed(&path);
        let signed = sandbox.read("file");
        let (ours, llds) = (
            slices(&signed)[0].blob(0).unwrap(),
            slices(&original)[0].blob(0).unwrap(),
        );
        assert_eq!((&ours[8..16], &ours[24..88]), (&llds[8..16], &llds[24..88]));
    }
}

#[test]
fn resign_keeps_what_a_damaged_signature_still_says() {
    let sandbox = Sandbox::new();
    let mut damaged = program()
        .signed(Signing::by_team("TEAM123456").hardened().entitled(JIT))
        .bytes();
    let code_limit = slices(&damaged)[0].places()[&0].start + 32;
    damaged[code_limit + 3] ^= 0x10;
    let path = sandbox.write("program", &damaged);
    assert!(
        edit(&sandbox, "-add_rpath y program")
            .expect(0)
            .stderr
            .contains("--resign")
    );
    assert!(
        edit(&sandbox, "--resign program")
            .expect(0)
            .stderr
            .contains("certificate")
    );
    assert_validly_signed(&path);
    let signed = sandbox.read("program");
    let (old, new) = (&slices(&damaged)[0], &slices(&signed)[0]);
    assert_eq!(
        new.identity(),
        (
            Signing::AD_HOC | Signing::HARDENED_RUNTIME,
            "org.example.test"
        )
    );
    assert_eq!(
        (new.blob(5), new.blob(7), new.blob(CMS)),
        (old.blob(5), old.blob(7), None)
    );
}

#[test]
fn resign_refuses_what_it_would_harm() {
    let sandbox = Sandbox::new();
    for (original, complaint) in [
        (
            [
                program().unsigned().bytes(),
                b"an installer's payload".to_vec(),
            ]
            .concat(),
            "appended",
        ),
        (
            program().unsigned().padding(8).bytes(),
            "needs 8 more bytes",
        ),
    ] {
        sandbox.write("program", &original);
        assert!(
            edit(&sandbox, "--resign program")
                .expect(1)
                .stderr
                .contains(complaint)
        );
        assert!(sandbox.read("program") == original);
    }
}

#[test]
fn broken_seals_are_named_from_the_inside_out() {
    let sandbox = Sandbox::new();
    let version = "My.app/Contents/Frameworks/Kit.framework/Versions/A";
    sandbox.write("My.app/Contents/_CodeSignature/CodeResources", "");
    sandbox.write(format!("{version}/_CodeSignature/CodeResources"), "");
    sandbox.write(format!("{version}/Kit"), Macho::dylib("Kit").bytes());
    let warnings = edit(&sandbox, &format!("-id q {version}/Kit"))
        .expect(0)
        .stderr;
    let [inner, outer] = warnings.lines().collect::<Vec<_>>()[..] else {
        panic!("{warnings}")
    };
    assert!(
        inner.contains("/Kit.framework ") && outer.contains("/My.app "),
        "{warnings}"
    );
}
