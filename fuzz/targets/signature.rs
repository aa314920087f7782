//! Fuzzes a code signature and its entitlements, embedded in an otherwise valid file. The first two
//! bytes of the input give the signature's offset.
#![no_main]

use std::sync::Arc;

use dyldoc::fuzzing::model::{Edit, Sealing};
use dyldoc::fuzzing::property_list::PropertyList;
use dyldoc::fuzzing::{Source, macho, read};

/// Builds an arm64 `MH_BUNDLE` with a `__TEXT` segment, and a `__LINKEDIT` that holds the signature.
fn host(offset: u32, signature: &[u8]) -> Vec<u8> {
    let words = |words: &[u32]| {
        words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect::<Vec<_>>()
    };
    let segment = |name: &[u8; 16], start, size| {
        [
            &words(&[0x19, 72])[..],
            name,
            &words(&[start, 0, size, 0, start, 0, size, 0, 5, 5, 0, 0]),
        ]
        .concat()
    };
    let size = signature.len() as u32;
    let mut file = words(&[0xfeed_facf, 0x0100_000c, 0, 8, 3, 160, 0, 0]);
    file.extend(segment(b"__TEXT\0\0\0\0\0\0\0\0\0\0", 0, offset));
    file.extend(segment(b"__LINKEDIT\0\0\0\0\0\0", offset, size));
    file.extend(words(&[0x1d, 16, offset, size]));
    file.resize(offset as usize, 0);
    file.extend(signature);
    file
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Entitlements are always XML, but an Info.plist may be binary.
    PropertyList::parse(bytes).map(|list| list.entries());
    let Some((offset, signature)) = bytes.split_first_chunk() else {
        return;
    };
    let file: Arc<dyn Source> =
        Arc::new(host(u16::from_le_bytes(*offset).max(256).into(), signature));
    let binary = read(&*file).expect("no signature makes a file unreadable");
    let _ = macho::first_strict_error(&*file, &binary);
    let _ = macho::stale_pages(&*file, &binary.images[0]);
    dyldoc_fuzz::check_edit(
        &file,
        &binary,
        &[Edit::AddRpath("/new".into()), Edit::RehashHeader],
    );
    let _ = macho::SignatureHashes::of_slice(&*file, &binary.images[0]);
    let sealing = Sealing {
        identifier: "a".into(),
        info: None,
        resources: Some([1; 32]),
    };
    for edit in [
        Edit::Resign,
        Edit::Seal(sealing),
        Edit::DropRestrictedEntitlements,
    ] {
        dyldoc_fuzz::check_edit(&file, &binary, &[edit]);
    }
});
