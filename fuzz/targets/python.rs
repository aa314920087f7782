//! A Python source, read for its imports.
#![no_main]

use dyldoc::fuzzing::python_source;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(python_source::imports(bytes).len() <= bytes.len());
});
