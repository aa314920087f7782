//! Fuzzes parsing a `.tbd` stub and its `$ld$` directives.
#![no_main]

use dyldoc::fuzzing::stub::{Directive, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match parse(bytes) {
        Ok(libraries) => {
            let sections = libraries.iter().flat_map(|library| &library.sections);
            for symbol in sections.flat_map(|section| &section.symbols) {
                assert_eq!(
                    Directive::parse(symbol).is_some(),
                    symbol.starts_with("$ld$")
                );
            }
        }
        Err(why) => assert!(!why.to_string().contains(['\x1b', '\r', '\n', '\0'])),
    }
});
