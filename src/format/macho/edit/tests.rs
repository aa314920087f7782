//! Tests of the edits that only `fix` makes. `tests/program/edit.rs` covers those of `edit`.

#[path = "../../../../tests/support/mod.rs"]
mod support;

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::macho::{Arch, Macho, Signing, Stale, Universal};

use super::*;
use crate::format;
use crate::model::Image;
use crate::vfs::{Rewrite, Rewritten};

fn try_edit(file: &Vec<u8>, edits: &[Edit]) -> Result<EditedFile, EditError> {
    format::edit(file, &format::read(file)?, b"leaf", edits)
}

/// Parses the result of an edit of `old`.
fn read_edited(old: &Vec<u8>, EditedFile { rewrite, .. }: EditedFile) -> Binary {
    format::read(&Rewritten { old, rewrite }).unwrap()
}

/// The first slice after `edits`, whose signature must be valid.
fn image_after(file: &Vec<u8>, edits: &[Edit]) -> Arc<Image> {
    let mut binary = read_edited(file, try_edit(file, edits).unwrap());
    assert_eq!(binary.images[0].signature().unwrap().fault, None);
    binary.images.remove(0)
}

fn padding_after(file: &Vec<u8>, edits: &[Edit]) -> u64 {
    image_after(file, edits).macho().unwrap().header_padding
}

#[test]
fn edits_that_change_nothing_keep_the_certificate() {
    let program = Macho::executable().needs("A").rpath("x");
    let slice = program.signed(Signing::by_team("TEAM"));
    let file = Universal::of([slice.clone(), slice.arch(Arch::X86_64)]).bytes();
    let edits = [
        Edit::SetInstallName("q".into()),
        Edit::ChangeDependency {
            old: "absent".into(),
            new: "A".into(),
        },
        Edit::AddRpath("x".into()),
        Edit::DeleteRpath("absent".into()),
        Edit::ChangeRpath {
            old: "absent".into(),
            new: "x".into(),
        },
        Edit::AddRpath("for a moment".into()),
        Edit::DeleteRpath("for a moment".into()),
        Edit::DropRepeatedRpaths,
        Edit::TrimCommands,
        Edit::DropOptionalCommands,
        Edit::RehashHeader,
        Edit::Resign,
    ];
    let edited = try_edit(&file, &edits).unwrap();
    assert!(edited.rewrite == Rewrite::unchanged(file.len() as u64) && !edited.voids_certificate);
}

#[test]
fn the_first_copy_of_each_rpath_keeps_its_place() {
    let rpaths = ["a", "b", "a", "c", "b", "a"].into_iter();
    let file = rpaths.fold(Macho::executable(), Macho::rpath).bytes();
    let image = image_after(&file, &[Edit::DropRepeatedRpaths]);
    assert_eq!(image.rpaths, ["a", "b", "c"]);
}

#[test]
fn trimming_and_dropping_commands_frees_header_padding() {
    // Package managers leave this: a long placeholder, overwritten with a short prefix.
    let program = Macho::executable().rpath("#".repeat(99));
    let mut file = program.with_optional_commands().padding(0).bytes();
    let at = memchr::memmem::find(&file, b"####").unwrap();
    file[at + 3..at + 99].fill(0);
    assert_eq!(padding_after(&file, &[Edit::TrimCommands]), 96);
    assert_eq!(image_after(&file, &[Edit::TrimCommands]).rpaths, ["###"]);
    assert_eq!(padding_after(&file, &[Edit::DropOptionalCommands]), 32);
    let add_and_drop = [Edit::AddRpath("y".into()), Edit::DropOptionalCommands];
    assert_eq!(padding_after(&file, &add_and_drop), 16);
}

#[test]
fn rehashing_the_header_voids_a_certificate_only_if_it_was_stale() {
    for (signing, voids) in [(Signing::ad_hoc(), false), (Signing::by_team("TEAM"), true)] {
        let stale = signing.stale(Stale::Header);
        let file = Macho::executable().signed(stale).bytes();
        let edited = try_edit(&file, &[Edit::RehashHeader]).unwrap();
        assert_eq!(edited.voids_certificate, voids);
        let image = image_after(&file, &[Edit::RehashHeader]);
        assert!(!image.signature().unwrap().certified);
    }
}

#[test]
fn the_largest_shortfall_of_any_slice_is_reported() {
    let arm = Macho::executable().signed(Signing::ad_hoc());
    let intel = arm.clone().arch(Arch::X86_64);
    let file = Universal::of([arm.padding(8), intel.padding(0)]).bytes();
    let expected = EditError::HeaderPaddingTooSmall {
        arch: crate::model::Arch::X86_64,
        shortfall: 16,
    };
    let error = try_edit(&file, &[Edit::AddRpath("y".into())]).err();
    assert_eq!(error, Some(expected));
}

#[test]
fn a_name_with_a_zero_byte_is_rejected() {
    let file = Macho::executable().bytes();
    let refusal = try_edit(&file, &[Edit::AddRpath("a\0b".into())]);
    assert!(matches!(refusal, Err(EditError::Rejected(_))));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    /// Damages the parts that the editor reads: the fat header, the load commands and the
    /// signature.
    #[test]
    fn a_damaged_file_is_rejected_or_edited_into_a_readable_one(
        damage in proptest::collection::vec((0..3_usize, 0..256_usize, prop_oneof![0..300_u32, any::<u32>()]), 1..4),
        resign: bool,
    ) {
        static FILE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
            let signed = Macho::dylib("me").needs("A").rpath("x").signed(Signing::by_team("T").with_sha1().entitled("e"));
            Universal::of([signed.arch(Arch::X86_64), Macho::dylib("me").unsigned()]).bytes()
        });
        let mut file = FILE.clone();
        let first = format::read(&file).unwrap().images.remove(0);
        let signature = first.offset + first.macho().unwrap().tables.signature.start;
        for (area, word, value) in damage {
            let (at, bytes) = match area {
                0 => (word % 12 * 4, value.to_be_bytes()),
                1 => (first.offset as usize + word * 4, value.to_le_bytes()),
                _ => (signature as usize + word % 64 * 4, value.to_be_bytes()),
            };
            file[at..at + 4].copy_from_slice(&bytes);
        }
        if let Ok(binary) = format::read(&file) {
            let _ = strict::first_strict_error(&file, &binary);
        }
        let last = if resign { Edit::Resign } else { Edit::TrimCommands };
        if let Ok(edited) = try_edit(&file, &[Edit::AddRpath("/added".into()), last]) {
            let binary = read_edited(&file, edited);
            prop_assert!(binary.images.iter().all(|image| image.rpaths.contains(&"/added".into())));
        }
    }
}
