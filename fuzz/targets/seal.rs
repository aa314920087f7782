//! Fuzzes parsing a bundle's `CodeResources`, and the detached code directory of a script.
#![no_main]

use dyldoc::fuzzing::macho::SignatureHashes;
use dyldoc::fuzzing::seal::{ResourceLayout, Seal};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = SignatureHashes::of_detached(&[bytes.to_vec()], false, &b"#!/bin/sh\n".to_vec());
    match Seal::parse(bytes) {
        Ok(seal) => {
            seal.weakness(ResourceLayout::ResourcesDir);
            for path in seal.entries.keys().take(16) {
                seal.rules.find(path);
            }
        }
        Err(why) => assert!(!why.to_string().contains(['\x1b', '\r', '\n', '\0'])),
    }
});
