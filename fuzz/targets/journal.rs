//! Fuzzes decoding a journal entry. A valid checksum is appended, or every input would be rejected.
#![no_main]

use std::sync::Arc;

use dyldoc::fuzzing::{JournaledChange, Rewritten, Source};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let _ = JournaledChange::decode(body);
    let entry = [body, &xxhash_rust::xxh3::xxh3_128(body).to_le_bytes()].concat();
    let Ok(change) = JournaledChange::decode(&entry) else {
        return;
    };
    assert_eq!(
        JournaledChange::decode(&change.encode()).as_ref(),
        Ok(&change)
    );
    for restore in change
        .records
        .into_iter()
        .filter_map(|record| record.restore)
    {
        let _ = Rewritten {
            old: Arc::new(vec![0; 256]),
            rewrite: restore.rewrite,
        }
        .head(4096);
    }
});
