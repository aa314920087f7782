//! Fuzzes demangling a symbol.
#![no_main]

use dyldoc::fuzzing::mangling::demangled;
use dyldoc::fuzzing::model::Name;

libfuzzer_sys::fuzz_target!(|symbol: &[u8]| {
    assert!(demangled(&Name::new(symbol)).is_none_or(|name| name.len() <= 64 << 10));
});
