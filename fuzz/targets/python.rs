//! Fuzzes scanning Python source for imports and `find_library` calls.
#![no_main]

use dyldoc::fuzzing::python_source;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(python_source::imports(bytes).len() <= bytes.len());
    assert!(python_source::sought_libraries(bytes).len() <= bytes.len());
});
