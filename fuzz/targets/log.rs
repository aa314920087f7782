//! Fuzzes parsing and diagnosing a log.
#![no_main]

use dyldoc::fuzzing::{Shell, log, logged_findings, worded_findings};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // An image, a binary or a damaged archive is rejected.
    let Ok(log) = log::read(bytes) else { return };
    let findings = logged_findings(&log.errors, None);
    for finding in worded_findings(
        findings.iter().map(|(finding, _)| finding),
        &Shell::default(),
    ) {
        assert!(
            !finding.message.contains(['\x1b', '\r', '\0']),
            "{:?} is not safe on a terminal",
            finding.message
        );
    }
});
