//! Fuzzes reading an ELF file and its symbols, scanning it as an `ld.so`, and editing it.
#![no_main]

use std::sync::Arc;

use dyldoc::fuzzing::model::Format;
use dyldoc::fuzzing::{Source, elf, sniff};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file: Arc<dyn Source> = Arc::new(bytes.to_vec());
    if sniff(bytes) == Some(Format::Elf)
        && let Some(binary) = dyldoc_fuzz::inspect(&*file)
    {
        assert_eq!(elf::declared_arch(bytes), Some(binary.images[0].arch));
        let _ = elf::LdSo::read(&*file);
        dyldoc_fuzz::edit_in_every_way(&file, &binary);
    }
});
