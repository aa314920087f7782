//! Tests of the edits that only `fix` makes. `tests/program/edit.rs` covers those of `edit`.

#[path = "../../../../tests/support/mod.rs"]
mod support;

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::macho::{Arch, Macho, Signing, Stale, Universal};

use super::*;
use crate::format;
use crate::vfs::{Rewrite, Rewritten};

fn try_edit(file: &Vec<u8>, edits: &[Edit]) -> Result<(Vec<u8>, EditedFile), EditError> {
    let edited = format::edit(file, &format::read(file)?, b"leaf", edits)?;
    Ok((
        Rewritten {
            old: Arc::new(file.clone()),
            rewrite: edited.rewrite.clone(),
        }
        .head(u64::MAX)?,
        edited,
    ))
}

fn image_after(file: &Vec<u8>, edits: &[Edit]) -> Arc<Image> {
    let image = format::read(&try_edit(file, edits).unwrap().0)
        .unwrap()
        .images
        .remove(0);
    assert_eq!(
        image.macho().unwrap().signature.as_ref().unwrap().fault,
        None
    );
    image
}

fn padding_after(file: &Vec<u8>, edits: &[Edit]) -> u64 {
    image_after(file, edits).macho().unwrap().header_padding
}

#[test]
fn edits_that_change_nothing_keep_the_certificate() {
    let slice = Macho::executable()
        .needs("A")
        .rpath("x")
        .signed(Signing::by_team("TEAM"));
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
    let edited = try_edit(&file, &edits).unwrap().1;
    assert!(edited.rewrite == Rewrite::unchanged(file.len() as u64) && !edited.voids_certificate);
}

#[test]
fn the_first_copy_of_each_rpath_keeps_its_place() {
    let file = ["a", "b", "a", "c", "b", "a"]
        .into_iter()
        .fold(Macho::executable(), Macho::rpath)
        .bytes();
    assert_eq!(
        image_after(&file, &[Edit::DropRepeatedRpaths]).rpaths,
        ["a", "b", "c"]
    );
}

#[test]
fn trimming_and_dropping_commands_frees_header_padding() {
    // Package managers leave this: a long placeholder, overwritten with a short prefix.
    let mut file = Macho::executable()
        .rpath("#".repeat(99))
        .with_optional_commands()
        .padding(0)
        .bytes();
    let at = memchr::memmem::find(&file, b"####").unwrap();
    file[at + 3..at + 99].fill(0);
    assert_eq!(padding_after(&file, &[Edit::TrimCommands]), 96);
    assert_eq!(image_after(&file, &[Edit::TrimCommands]).rpaths, ["###"]);
    assert_eq!(padding_after(&file, &[Edit::DropOptionalCommands]), 32);
    assert_eq!(
        padding_after(
            &file,
            &[Edit::AddRpath("y".into()), Edit::DropOptionalCommands]
        ),
        16
    );
}

#[test]
fn rehashing_the_header_voids_a_certificate_only_if_it_was_stale() {
    for (signing, voids) in [(Signing::ad_hoc(), false), (Signing::by_team("TEAM"), true)] {
        let file = Macho::executable()
            .signed(signing.stale(Stale::Header))
            .bytes();
        assert_eq!(
            try_edit(&file, &[Edit::RehashHeader])
                .unwrap()
                .1
                .voids_certificate,
            voids
        );
        assert!(
            !image_after(&file, &[Edit::RehashHeader])
                .macho()
                .unwrap()
                .signature
                .as_ref()
                .unwrap()
                .certified
        );
    }
}

#[test]
fn the_largest_shortfall_of_any_slice_is_reported() {
    let slice = Macho::executable().signed(Signing::ad_hoc());
    let file = Universal::of([
        slice.clone().padding(8),
        slice.arch(Arch::X86_64).padding(0),
    ])
    .bytes();
    let error = try_edit(&file, &[Edit::AddRpath("y".into())]).err();
    assert_eq!(
        error,
        Some(EditError::HeaderPaddingTooSmall {
            arch: crate::model::Arch::X86_64,
            shortfall: 16
        })
    );
}

#[test]
fn a_name_with_a_zero_byte_is_rejected() {
    let refusal = try_edit(
        &Macho::executable().bytes(),
        &[Edit::AddRpath("a\0b".into())],
    );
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
        if let Ok((edited, _)) = try_edit(&file, &[Edit::AddRpath("/added".into()), last]) {
            let binary = format::read(&edited).unwrap();
            prop_assert!(binary.images.iter().all(|image| image.rpaths.contains(&"/added".into())));
        }
    }
}
