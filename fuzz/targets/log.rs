//! A log, read and diagnosed.
#![no_main]

use dyldoc::fuzzing::{log, logged_findings};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let log = log::read(bytes).expect("any bytes are a log");
    for (finding, _) in logged_findings(&log.errors) {
        assert!(
            !finding.message.contains(['\x1b', '\r', '\0']),
            "{:?} is not safe on a terminal",
            finding.message
        );
    }
});
