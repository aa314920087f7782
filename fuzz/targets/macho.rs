//! Fuzzes reading, validating and editing a thin or universal Mach-O file.
#![no_main]

use std::sync::Arc;

use dyldoc::fuzzing::model::Format;
use dyldoc::fuzzing::{Source, macho, sniff};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file: Arc<dyn Source> = Arc::new(bytes.to_vec());
    if sniff(bytes) != Some(Format::Elf)
        && let Some(binary) = dyldoc_fuzz::inspect(&*file)
    {
        let _ = macho::first_strict_error(&*file, &binary);
        dyldoc_fuzz::edit_in_every_way(&file, &binary);
    }
});
