//! Strict validation on a universal program that Kitware signed with its Developer ID.

use super::strict_files::{assert_accepted, assert_refused, controls};
use super::*;
use crate::support::macho_reader::{big, slices, verify};

const TEAM: &str = "W38PE5Y733";

fn real_program() -> Option<Vec<u8>> {
    let bytes = fs::read(installed("materials/cmake/data/bin/ccmake")?).unwrap();
    assert_eq!(slices(&bytes).len(), 2);
    for slice in slices(&bytes) {
        let certificates = String::from_utf8_lossy(slice.blob(0x1_0000).unwrap());
        assert_says(&certificates, &["Developer ID Application", TEAM]);
        let directory = slice.blob(0).unwrap();
        assert!(directory[big(directory, 48) as usize..].starts_with(TEAM.as_bytes()));
    }
    Some(bytes)
}

#[test]
fn the_original_and_an_edit_of_it_pass_and_each_control_fails() {
    let Some(real) = real_program() else { return };
    let sandbox = Sandbox::new();
    sandbox.write("tool", &real);
    assert_accepted(&sandbox, "tool");
    edit(&sandbox, "--resign tool").expect(0);
    assert!(sandbox.read("tool") == real);
    assert_says(
        &edit(&sandbox, "-add_rpath @loader_path tool")
            .expect(0)
            .stderr,
        &[TEAM],
    );
    assert_accepted(&sandbox, "tool");

    for control in controls(&real) {
        sandbox.write("tool", &control.bytes);
        assert_refused(&sandbox, "tool", control.verifier, control.check);
    }
}

#[test]
fn a_code_limit_short_of_the_signature_is_a_damaged_signature() {
    let Some(mut real) = real_program() else {
        return;
    };
    let intel = &slices(&real)[0];
    let at = intel.start + intel.places()[&0].start + 32;
    let shorter = big(&real, at) - 16;
    real[at..at + 4].copy_from_slice(&shorter.to_be_bytes());
    let sandbox = Sandbox::new();
    if let Some(verdict) = verify([sandbox.write("tool", real)]) {
        assert_says(&verdict.expect(1).stderr, &["do not reach the signature"]);
    }
    assert_says(
        &sandbox.run(["check", "tool"]).stdout,
        &["does not cover the file"],
    );
}

#[test]
fn an_app_around_it_is_sealed_and_sealed_again() {
    let Some(real) = real_program() else { return };
    let sandbox = Sandbox::new();
    sandbox.write(MAIN, &real);
    sandbox.write(TOOL, &real);
    sandbox.write("A.app/Contents/Info.plist", app::info("A", "APPL"));
    sandbox
        .run(["bundle", "--replace-certificate", "A.app"])
        .expect(0);
    assert_sealed(&sandbox, "A.app");
    // The smaller signature is what makes the second slice move.
    assert!(slices(&sandbox.read(MAIN))[1].start < slices(&real)[1].start);
    assert!(sandbox.read(TOOL) == real);

    edit(&sandbox, &format!("-add_rpath @loader_path {TOOL}")).expect(0);
    judge(&sandbox, "scripts/verify-seal.py", "A.app", 1);
    sandbox.run(["fix", "A.app"]).expect(0);
    assert_sealed(&sandbox, "A.app");
}

#[test]
fn each_fault_of_layout_is_refused_in_an_app_around_it() {
    let Some(real) = real_program() else { return };
    let sealed = Sandbox::new();
    app::write(&sealed, app::as_linked);
    sealed.write(TOOL, real);
    sealed.run(["bundle", "A.app"]).expect(0);
    assert_sealed(&sealed, "A.app");
    for (change, check, verifier) in strict_bundles::REFUSED {
        let sandbox = Sandbox::new();
        sandbox.copy(sealed.path("A.app"), "A.app");
        change.apply(&sandbox);
        strict_bundles::assert_refused(&sandbox, check, verifier);
    }
}
