//! Fuzzes reading `ld.so.cache`, in both byte orders.
#![no_main]

use bstr::ByteSlice;
use dyldoc::fuzzing::elf::LdCache;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for cache in [false, true]
        .into_iter()
        .filter_map(|big_endian| LdCache::parse(bytes.to_vec(), big_endian))
    {
        for name in ["liba.so.1", "libb.so.2", ""] {
            for entry in cache.entries(name.as_bytes()).take(16) {
                assert!(bytes.contains_str(name) && bytes.contains_str(&*entry.path));
            }
        }
    }
});
