//! Apple's strict rules for one Mach-O file: what is reported, and what is written.

use plist::Dictionary;
use sha2::{Digest, Sha256};

use super::*;
use crate::support::macho::{Arch, Kind, Universal};
use crate::support::macho_reader::{assert_validly_signed, big, join, slices, verify};

/// A file that breaks one rule, with what the verifier and `check` say of it.
pub struct Control {
    pub bytes: Vec<u8>,
    pub verifier: &'static str,
    pub check: &'static str,
    /// It holds data that the program may read, so no repair may drop it.
    pub has_payload: bool,
}

/// Each made from `good`, which has a certificate for Intel and then for arm64.
pub fn controls(good: &[u8]) -> Vec<Control> {
    let all = slices(good);
    let (intel, arm) = (all[0].bytes, all[1].bytes);
    let flipped = |at: usize| {
        let mut bytes = good.to_vec();
        bytes[at] ^= 1;
        bytes
    };
    let mut other_team = good.to_vec();
    for (slot, place) in all[1].places() {
        let directory = all[1].start + place.start;
        if matches!(slot, 0 | 0x1000) {
            other_team[directory + big(good, directory + 48) as usize] ^= 1;
        }
    }
    let requirements_end = all[1].start + all[1].places()[&2].end;
    let mut wide = good.to_vec();
    let entry = |at: usize| {
        [
            &good[at..at + 8],
            &[0; 4],
            &good[at + 8..at + 12],
            &[0; 4],
            &good[at + 12..at + 20],
            &[0; 4],
        ]
        .concat()
    };
    wide[3] = 0xbf;
    wide[8..72].copy_from_slice(&[entry(8), entry(28)].concat());
    let control = |bytes, verifier, check| Control {
        bytes,
        verifier,
        check,
        has_payload: false,
    };
    let payload = |bytes, verifier, check| Control {
        has_payload: true,
        ..control(bytes, verifier, check)
    };
    vec![
        control(
            join(&[intel, arm], 0x4000),
            "gap before",
            "more padding before its arm64 slice",
        ),
        control(
            flipped(0x800),
            "not zeros",
            "padding before its x86_64 slice",
        ),
        control(
            flipped(all[1].start - 1),
            "not zeros",
            "padding before its arm64 slice",
        ),
        control(
            [good, &[0; 16]].concat(),
            "follows the last",
            "after its last slice",
        ),
        payload(
            [good, b"payload"].concat(),
            "follows the last",
            "after its last slice",
        ),
        control(
            join(&[intel, &[arm, &[0; 16]].concat()], 0),
            "end the slice",
            "after the __LINKEDIT segment of its arm64 code",
        ),
        payload(
            join(&[intel, &[arm, b"payload"].concat()], 0),
            "end the slice",
            "after the __LINKEDIT segment of its arm64 code",
        ),
        control(other_team, "different teams", "different Team IDs"),
        control(
            flipped(requirements_end - 1),
            "special slot 2",
            "changed after signing",
        ),
        control(wide, "fat64", "fat64"),
    ]
}

#[track_caller]
pub fn assert_refused(sandbox: &Sandbox, file: &str, verifier: &str, check: &str) {
    if let Some(verdict) = verify([sandbox.path(file)]) {
        assert_says(&verdict.expect(1).stderr, &[verifier]);
    }
    assert_says(&complaints(sandbox, file), &[check]);
}

#[track_caller]
pub fn assert_accepted(sandbox: &Sandbox, file: &str) {
    assert_validly_signed(&sandbox.path(file));
    assert_eq!(complaints(sandbox, file), "");
}

fn universal(image: Macho, signing: Signing) -> Vec<u8> {
    let image = image.signed(signing);
    join(
        &[&image.clone().arch(Arch::X86_64).bytes(), &image.bytes()],
        0,
    )
}

fn certified_program() -> Vec<u8> {
    universal(Macho::executable(), Signing::by_team("TEAM"))
}

fn is_certified(sandbox: &Sandbox, file: &str) -> Vec<bool> {
    let bytes = sandbox.read(file);
    slices(&bytes)
        .iter()
        .map(|slice| slice.blob(0x1_0000).is_some_and(|cms| cms.len() > 8))
        .collect()
}

#[test]
fn each_flaw_of_a_certified_file_is_reported_and_resign_repairs_it_or_says_so() {
    let sandbox = Sandbox::new();
    let good = certified_program();
    sandbox.write("tool", &good);
    assert_accepted(&sandbox, "tool");
    for control in controls(&good) {
        sandbox.write("tool", &control.bytes);
        assert_refused(&sandbox, "tool", control.verifier, control.check);
        edit(&sandbox, "-change absent other tool").expect(0);
        assert!(sandbox.read("tool") == control.bytes);

        let stderr = edit(&sandbox, "--resign tool").expect(0).stderr;
        if control.has_payload {
            assert_says(&stderr, &[control.check]);
            assert!(sandbox.read("tool") == control.bytes);
        } else if control.check != "fat64" {
            assert_accepted(&sandbox, "tool");
            // Only a change to what the certificate signs may cost it.
            assert!(sandbox.read("tool") == good || stderr.contains("certificate"));
            sandbox.run(["undo"]).expect(0);
            assert!(sandbox.read("tool") == control.bytes);
        }
    }
}

#[test]
fn an_unsigned_slice_is_a_flaw_only_beside_a_certificate() {
    let sandbox = Sandbox::new();
    let intel = Macho::executable().arch(Arch::X86_64).unsigned();
    let arm = |signing| Macho::executable().signed(signing);
    sandbox.write(
        "tool",
        Universal::of([intel.clone(), arm(Signing::by_team("TEAM"))]).bytes(),
    );
    assert_refused(&sandbox, "tool", "unsigned", "not signed for x86_64");
    sandbox.write(
        "tool",
        Universal::of([intel, arm(Signing::ad_hoc())]).bytes(),
    );
    assert_accepted(&sandbox, "tool");
}

#[test]
fn a_flawed_nested_file_is_signed_again_or_stops_the_seal() {
    for control in controls(&certified_program()) {
        let sandbox = Sandbox::new();
        app::write(&sandbox, app::as_linked);
        sandbox.write(TOOL, &control.bytes);
        let is_refused = control.has_payload || control.check == "changed after signing";
        let run = sandbox.run(["bundle", "--replace-certificate", "A.app"]);
        let stdout = run.expect(is_refused.into()).stdout;
        if is_refused {
            assert_says(&stdout, &["could not be re-signed", "tool"]);
            assert!(!sandbox.path(SEAL).exists() && sandbox.read(TOOL) == control.bytes);
        } else {
            assert_sealed(&sandbox, "A.app");
        }
    }
}

#[test]
fn a_gap_in_sealed_code_breaks_the_seal_and_fix_closes_it() {
    for file in [MAIN, TOOL, KIT] {
        let sandbox = sealed_app();
        let bytes = sandbox.read(file);
        let all = slices(&bytes);
        sandbox.write(file, join(&[all[0].bytes, all[1].bytes], 0x4000));
        judge(&sandbox, "scripts/verify-seal.py", "A.app", 1);
        assert_says(
            &complaints(&sandbox, "A.app"),
            &["more padding before its arm64"],
        );
        sandbox.run(["fix", "A.app"]).expect(0);
        assert_sealed(&sandbox, "A.app");
    }
}

#[test]
fn a_slice_that_moves_keeps_to_its_own_alignment() {
    // Intel's is 4 KiB. Each 512 KiB of code adds 4 KiB of hashes, so the first slice ends in
    // each quarter of a 16 KiB page in turn.
    for halves in 1..=4 {
        let sandbox = Sandbox::new();
        let arm = Macho::executable().code_size(halves << 19).unsigned();
        let intel = Macho::executable().arch(Arch::X86_64);
        let path = sandbox.write("tool", Universal::of([arm, intel]).bytes());
        edit(&sandbox, "--resign tool").expect(0);
        assert_validly_signed(&path);
    }
}

#[test]
fn an_arm64_slice_that_the_table_does_not_count_is_no_flaw_and_survives_an_edit() {
    let sandbox = Sandbox::new();
    let good = certified_program();
    let mut bytes = good.clone();
    bytes[7] = 1;
    sandbox.write("tool", bytes);
    assert_accepted(&sandbox, "tool");
    edit(&sandbox, "-add_rpath /a tool").expect(0);
    assert!(sandbox.read("tool").ends_with(slices(&good)[1].bytes));
}

#[test]
fn an_edit_of_one_slice_makes_all_ad_hoc() {
    let sandbox = Sandbox::new();
    let arm = Macho::executable().signed(Signing::by_team("TEAM").entitled(ICLOUD));
    let intel = arm.clone().arch(Arch::X86_64).needs("/old");
    sandbox.write("tool", Universal::of([intel, arm]).bytes());
    edit(&sandbox, "-change /old /new tool").expect(0);
    assert_eq!(is_certified(&sandbox, "tool"), [false, false]);
    assert!(!String::from_utf8_lossy(&sandbox.read("tool")).contains(ICLOUD));
    assert_accepted(&sandbox, "tool");
}

#[test]
fn constraints_go_with_the_certificate_and_each_command_says_so() {
    let signing = Signing::by_team("TEAM")
        .with_sha1()
        .constrained(&[8, 9, 10, 11]);
    let program = universal(Macho::executable(), signing.clone());
    let in_need_of_fix = universal(Macho::executable(), signing.stale(Stale::Header));
    for (words, phrase) in [
        (&["edit", "-add_rpath", "/b", MAIN][..], "self launch"),
        (&["fix", "--replace-certificate", MAIN], "parent launch"),
        (&["bundle", "--replace-certificate", "A.app"], "library"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write(MAIN, &program);
        sandbox.write("A.app/Contents/Info.plist", app::info("A", "APPL"));
        assert_accepted(&sandbox, MAIN);
        if words[0] == "fix" {
            sandbox.write(MAIN, &in_need_of_fix);
        }
        let run = sandbox.run(words).expect(0);
        assert_says(
            &(run.stdout + &run.stderr),
            &["loses its code signing constraints", phrase],
        );
        for slice in slices(&sandbox.read(MAIN)) {
            assert!((8..=11).all(|slot| slice.blob(slot).is_none()));
        }
        assert_accepted(&sandbox, MAIN);
    }
}

#[test]
fn ad_hoc_code_may_demand_a_team_of_its_parent_but_not_of_itself() {
    let sandbox = Sandbox::new();
    let program = |slot| universal(Macho::executable(), Signing::ad_hoc().constrained(&[slot]));
    sandbox.write("tool", program(9));
    edit(&sandbox, "-add_rpath /a tool").expect(0);
    assert!(slices(&sandbox.read("tool"))[0].blob(9).is_some());
    assert_accepted(&sandbox, "tool");

    sandbox.write("tool", program(8));
    assert_refused(&sandbox, "tool", "demands a team", "requires a Team ID");
    edit(&sandbox, "--resign tool").expect(0);
    assert_accepted(&sandbox, "tool");
}

#[test]
fn another_bundles_executable_is_signed_again_as_a_tool() {
    let signing = Signing::by_team("TEAM").sealing(b"info", b"seal");
    let code = universal(Macho::executable(), signing);
    let hash = Sha256::digest(slices(&code)[0].blob(0).unwrap())[..20].to_vec();
    let entry = Dictionary::from_iter([
        ("cdhash", Value::Data(hash)),
        ("requirement", "anchor apple generic".into()),
    ]);
    let mut seal = Value::from_reader_xml(strict_bundles::empty_seal("").as_bytes())
        .unwrap()
        .into_dictionary()
        .unwrap();
    seal.insert(
        "files2".into(),
        Dictionary::from_iter([("MacOS/tool", entry)]).into(),
    );
    let mut text = Vec::new();
    Value::from(seal).to_writer_xml(&mut text).unwrap();
    let sandbox = strict_bundles::app_sealed_with(&String::from_utf8(text).unwrap());
    sandbox.write(TOOL, code);
    strict_bundles::assert_refused(
        &sandbox,
        "no longer that bundle's executable",
        "a seal that it lacks",
    );

    sandbox
        .run(["bundle", "--replace-certificate", "A.app"])
        .expect(0);
    assert_sealed(&sandbox, "A.app");
    assert_eq!(is_certified(&sandbox, TOOL), [false, false]);
}

#[test]
fn a_kernel_extension_holds_its_own_signature() {
    const HOME: &str = "A.app/Contents/PlugIns/K.kext/Contents";
    let sandbox = Sandbox::new();
    app::write(&sandbox, app::as_linked);
    let info = app::info("K", "KEXT");
    let seal = strict_bundles::empty_seal("");
    let signing = Signing::by_team("TEAM").sealing(info.as_bytes(), seal.as_bytes());
    let code = universal(Macho::new(Kind::Kext), signing);
    let main = format!("{HOME}/MacOS/K");
    sandbox.write(&main, &code);
    sandbox.write(format!("{HOME}/Info.plist"), info);
    sandbox.write(format!("{HOME}/_CodeSignature/CodeResources"), seal);
    sandbox.run(["bundle", "A.app"]).expect(0);
    assert_sealed(&sandbox, "A.app");
    assert!(sandbox.read(&main) == code);

    sandbox.write(format!("{HOME}/Resources/new"), "");
    sandbox
        .run(["bundle", "--replace-certificate", "A.app"])
        .expect(0);
    assert_sealed(&sandbox, "A.app");
    assert_eq!(is_certified(&sandbox, &main), [false, false]);
}
