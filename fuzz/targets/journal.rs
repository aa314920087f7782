//! A journal entry. The checksum is added here, or no input would get past it.
#![no_main]

use std::sync::Arc;

use dyldoc::fuzzing::{Rewritten, Source, Story};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let _ = Story::decode(body);
    let entry = [body, &xxhash_rust::xxh3::xxh3_128(body).to_le_bytes()].concat();
    let Ok(story) = Story::decode(&entry) else {
        return;
    };
    assert_eq!(Story::decode(&story.encode()).as_ref(), Ok(&story));
    for restore in story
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
