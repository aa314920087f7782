//! Checks the findings for every sample in `tests/logs`, both as it was printed and after each
//! alteration in `changes`.

mod changes;

use std::io::Read;

use changes::*;
use proptest::prelude::*;
use serde::Deserialize;

use crate::diagnose::logged;
use crate::format::log;
use crate::report::worded;
use crate::report::words::shell::Shell;

const DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/logs");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sample {
    name: String,
    text: String,
    finding: Vec<Expected>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    code: String,
    /// "error" unless given.
    severity: Option<String>,
    image: Option<String>,
    dependency: Option<String>,
    symbol: Option<String>,
    /// The code of the first cause.
    cause: Option<String>,
    /// Paths and outcomes.
    #[serde(default)]
    tried: Vec<(String, String)>,
    /// The file to diagnose next, if that is not `image`.
    subject: Option<String>,
}

fn samples() -> Vec<Sample> {
    #[derive(Deserialize)]
    struct File {
        sample: Vec<Sample>,
    }
    let mut paths: Vec<_> = std::fs::read_dir(DIR)
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "toml")
    });
    paths.sort();
    let read = |path| {
        toml::from_str::<File>(&std::fs::read_to_string(path).unwrap())
            .unwrap()
            .sample
    };
    let samples: Vec<Sample> = paths.iter().flat_map(read).collect();
    assert!(samples.len() > 80);
    samples
}

fn noise() -> String {
    std::fs::read_to_string(format!("{DIR}/noise.txt")).unwrap()
}

fn worded(finding: &crate::model::Finding) -> worded::WordedFinding {
    worded::findings([finding], &Shell::default()).remove(0)
}

fn summarize(text: impl AsRef<[u8]>) -> Vec<Expected> {
    let log = log::read(text.as_ref()).unwrap();
    let summaries = logged::findings(&log.errors, None)
        .into_iter()
        .map(|(finding, error)| {
            let text = |name: Option<&crate::model::Name>| name.map(|name| name.to_text());
            let subject = logged::subject(error);
            let finding = worded(&finding);
            Expected {
                code: finding.code.to_string(),
                severity: (finding.severity != crate::model::Severity::Error)
                    .then(|| finding.severity.to_string()),
                image: text(finding.image.as_ref()),
                dependency: text(finding.dependency.as_ref()),
                symbol: text(finding.symbol.as_ref()),
                cause: finding.causes.first().map(|cause| cause.code.to_string()),
                tried: finding
                    .tried
                    .iter()
                    .map(|tried| (tried.path.to_text(), tried.outcome.clone()))
                    .collect(),
                subject: (subject != finding.image.as_ref())
                    .then(|| text(subject).unwrap_or_default()),
            }
        });
    summaries.collect()
}

/// Checks that every sample gives the same findings after `change`.
#[track_caller]
fn holds_after(change: impl Fn(&str) -> String) {
    let failures = samples().into_iter().filter_map(|sample| {
        let text = change(&sample.text);
        let found = summarize(&text);
        (found != sample.finding).then(|| {
            format!(
                "== {}\n{text}\nwanted {:?}\nfound  {found:?}\n",
                sample.name, sample.finding
            )
        })
    });
    let failures: Vec<String> = failures.collect();
    assert!(
        failures.is_empty(),
        "{} samples differ:\n{}",
        failures.len(),
        failures[..failures.len().min(8)].concat()
    );
}

#[test]
fn as_printed() {
    holds_after(str::to_owned);
    holds_after(|text| text.trim_end().to_owned());
}

#[test]
fn under_any_prefix() {
    for prefix in PREFIXES {
        holds_after(|text| prefixed(text, prefix));
    }
}

#[test]
fn with_other_line_ends_and_colors() {
    holds_after(crlf);
    holds_after(|text| text.replace('\n', "\r"));
    holds_after(colored);
    holds_after(|text| crlf(&colored(&prefixed(text, PREFIXES[0]))));
}

#[test]
fn on_one_line() {
    holds_after(flattened);
    holds_after(squeezed);
}

#[test]
fn on_one_line_with_its_prefixes() {
    for prefix in PREFIXES {
        holds_after(|text| flattened(&prefixed(text, prefix)));
    }
}

#[test]
fn inside_a_string() {
    for encode in [json, json_lines, repr, xml] {
        holds_after(encode);
        holds_after(|text| encode(&crlf(&colored(&prefixed(text, PREFIXES[1])))));
        holds_after(|text| prefixed(&encode(text), PREFIXES[0]));
    }
    holds_after(|text| json(&repr(text)));
}

#[test]
fn wrapped_at_a_terminals_width() {
    for width in [80, 100, 120] {
        holds_after(|text| wrapped(text, width));
    }
    holds_after(|text| wrapped(&prefixed(text, PREFIXES[0]), 80));
    holds_after(|text| {
        if text.contains("procPath") {
            text.into()
        } else {
            json(&wrapped(text, 80))
        }
    });
}

#[test]
fn wrapped_under_a_prefix() {
    for prefix in PREFIXES {
        holds_after(|text| {
            crlf(&prefixed(
                &wrapped(
                    text,
                    if prefix(0).len() > 12 {
                        60
                    } else {
                        80 - prefix(0).chars().count()
                    },
                ),
                prefix,
            ))
        });
    }
}

#[test]
fn a_launch_error_may_be_wrapped_at_any_width() {
    let is_plain =
        |sample: &&Sample| sample.text.contains("Referenced from") && sample.text.is_ascii();
    for sample in samples().iter().filter(is_plain).step_by(3) {
        for width in 56..140 {
            let text = prefixed(
                &wrapped(&format!("{}make: *** [all] Error 1", sample.text), width),
                PREFIXES[1],
            );
            assert_eq!(summarize(&text), sample.finding, "\n{text}");
        }
    }
}

#[test]
fn a_line_that_follows_is_not_taken_for_a_wrap() {
    for next in [
        "Aborted",
        "FAILED: out/app",
        "libslip.so: ok",
        "/bin/sh: line 1: 7 Abort trap",
        "at /srv/a/b.js",
        "12 tests ran",
    ] {
        holds_after(|text| {
            format!("cc -o /srv/kiln/some/rather/long/directory/name/out\n{text}{next}\n")
        });
    }
}

#[test]
fn wrapped_between_words() {
    // Nothing shows that an unquoted path goes on after a break at one of its own spaces.
    holds_after(|text| {
        if text.contains("Tour à") {
            text.into()
        } else {
            prefixed(&word_wrapped(text, 72), PREFIXES[2])
        }
    });
}

#[test]
fn repeated_among_noise() {
    let noise = noise();
    let quiet: String = noise
        .lines()
        .take(29)
        .map(|line| format!("{line}\n"))
        .collect();
    holds_after(|text| {
        prefixed(
            &[&quiet, text, &quiet, &text.replace("733", "90210"), text].concat(),
            PREFIXES[0],
        )
    });
}

#[test]
fn with_another_process_writing_between_the_lines() {
    let interrupt = |line: &str| format!("app | {line}\ndb  | checkpoint 7 is complete\n");
    holds_after(|text| {
        if text.contains("shared object '") {
            text.into()
        } else {
            text.lines().map(interrupt).collect()
        }
    });
}

#[test]
fn noise_is_no_error() {
    let noise = noise();
    for text in [
        noise.clone(),
        crlf(&noise),
        json(&noise),
        prefixed(&noise, PREFIXES[0]),
        noise.repeat(300),
    ] {
        assert_eq!(summarize(text), []);
    }
    for line in noise.lines().filter(|line| !line.starts_with("RPATH")) {
        assert_eq!(summarize(line), [], "{line}");
    }
}

#[test]
fn a_copy_cut_off_anywhere_is_the_same_error() {
    for sample in samples()
        .iter()
        .filter(|sample| sample.text.starts_with("dyld") && sample.text.contains("not loaded"))
    {
        let whole = &sample.finding[0];
        let first_line = sample.text.find('\n').unwrap();
        for end in (first_line..sample.text.len()).step_by(5) {
            let truncated = &sample.text.as_bytes()[..end];
            let found = summarize(truncated);
            assert!(
                found.len() == 1
                    && found[0].code == whole.code
                    && found[0].dependency == whole.dependency,
                "{}: {found:?}",
                sample.name
            );
            let both = [truncated, b"\n", sample.text.as_bytes()].concat();
            assert_eq!(
                summarize(&both),
                sample.finding,
                "{}",
                String::from_utf8_lossy(&both)
            );
        }
    }
}

fn launch_error(number: usize, reason: &str) -> String {
    format!(
        "dyld[{number}]: Library not loaded: @rpath/lib{number}.dylib\n  Referenced from: /bin/app{number}\n  Reason: {reason}\n"
    )
}

fn pairs(text: &str) -> Vec<String> {
    let pair = |found: Expected| {
        format!(
            "{} {}",
            found.image.unwrap_or_default(),
            found.dependency.unwrap_or_default()
        )
    };
    summarize(text).into_iter().map(pair).collect()
}

#[test]
fn a_message_without_its_first_line_still_names_the_library() {
    let text = launch_error(1, "tried: '/a/lib1.dylib' (no such file)");
    assert_eq!(
        pairs(text.split_once('\n').unwrap().1),
        ["/bin/app1 lib1.dylib"]
    );
    assert_eq!(
        pairs(&format!("{}{text}", text.split_once('\n').unwrap().1)),
        ["/bin/app1 @rpath/lib1.dylib"]
    );
}

#[test]
fn interleaved_processes_are_told_apart() {
    let texts = [1, 2].map(|n| {
        launch_error(
            n,
            &format!("no suitable image found.  Did find:\n\t/a/lib{n}.dylib: file too short"),
        )
    });
    let apart = summarize(texts.concat());
    assert_eq!(
        pairs(&texts.concat()),
        ["/bin/app1 @rpath/lib1.dylib", "/bin/app2 @rpath/lib2.dylib"]
    );
    for (order, prefixes) in [
        ("01010101", ["", ""]),
        ("01011001", ["", ""]),
        ("01101010", ["[rank 0] ", "[rank 1] "]),
    ] {
        let mut lines = texts.each_ref().map(|text| text.lines());
        let turns = order.bytes().map(|turn| usize::from(turn - b'0'));
        let mixed: String = turns
            .map(|turn| format!("{}{}\n", prefixes[turn], lines[turn].next().unwrap()))
            .collect();
        assert_eq!(summarize(&mixed), apart, "{mixed}");
    }
    let cut_then_whole = format!("{}\n{}", texts[0].lines().next().unwrap(), texts[1]);
    assert_eq!(
        pairs(&cut_then_whole),
        [" @rpath/lib1.dylib", "/bin/app2 @rpath/lib2.dylib"]
    );
}

#[test]
fn errors_that_differ_in_one_digit_are_each_reported() {
    let glibc = |n| {
        format!(
            "/bin/app{}: error while loading shared libraries: libx.so.{}: cannot open shared object file\n",
            n % 2,
            n / 2
        )
    };
    let symbols =
        |n| format!("ImportError: /lib/m{n}.so: undefined symbol: f\nmake: *** [all] Error 1\n");
    let shapes: [&dyn Fn(usize) -> String; 3] =
        [&|n| launch_error(n, "image not found"), &glibc, &symbols];
    for shape in shapes {
        for gap in [0, 40] {
            let text: String = (0..90)
                .map(|n| shape(n % 30) + &"compiling\n".repeat(gap))
                .collect();
            assert_eq!(summarize(text).len(), 30);
        }
    }
}

#[test]
fn one_image_and_dependency_make_one_finding() {
    let older = "Incompatible library version: app1 requires version 2.0.0 or later, but lib1.dylib provides version 1.0.0";
    let version = |number| {
        format!("./app: /lib/libc.so.6: version `GLIBC_2.{number}' not found (required by ./app)\n")
    };
    let text = [
        launch_error(1, "image not found"),
        launch_error(1, older),
        version(33),
        version(34),
    ]
    .concat();
    let log = log::read(text.as_bytes()).unwrap();
    let [(library, _), (versions, _)] = &logged::findings(&log.errors, None)[..] else {
        panic!("{log:?}")
    };
    assert_eq!(
        library
            .causes
            .iter()
            .map(|cause| cause.code().as_str())
            .collect::<Vec<_>>(),
        ["rpath-misses", "incompatible-version"]
    );
    assert_eq!(versions.symbols, ["GLIBC_2.33", "GLIBC_2.34"]);
}

#[test]
fn an_error_is_found_wherever_the_reads_divide_it() {
    let error = launch_error(1, "image not found");
    for filler in ["compiling\n", "compiling "] {
        for shift in (0..error.len()).step_by(23) {
            let mut text = filler.repeat(110_000)[..(1 << 20) - shift - 1].to_owned();
            text += &format!(" {error}");
            assert_eq!(pairs(&text), ["/bin/app1 @rpath/lib1.dylib"]);
        }
    }
}

#[test]
fn one_endless_line_loses_no_error() {
    let text: String = (0..300)
        .map(|n| launch_error(n, "image not found") + &"compiling\n".repeat(400))
        .collect();
    let wanted: Vec<String> = (0..300)
        .map(|n| format!("/bin/app{n} @rpath/lib{n}.dylib"))
        .collect();
    assert_eq!(pairs(&json(&text)), wanted);
    assert_eq!(pairs(&flattened(&text)), wanted);
}

#[test]
fn endless_distinct_errors_are_cut_short() {
    let text: String = (0..3000)
        .map(|n| launch_error(n, "image not found"))
        .collect();
    let mut input = text.as_bytes().chain(std::io::repeat(b'x').take(4 << 20));
    let log = log::read(&mut input).unwrap();
    assert!(log.overflowed && log.errors.len() == 1000);
    assert_eq!(input.read(&mut [0]).unwrap(), 0, "the rest is drained");
}

#[test]
fn text_from_the_log_stays_text() {
    let text = b"dyld: Library not loaded: @rpath/a\x07.dylib\n  Referenced from: /x/$(id)`id`\xff/b\n  Reason: image not found\n";
    let log = log::read(&text[..]).unwrap();
    let finding = worded(&logged::findings(&log.errors, None)[0].0);
    assert_eq!(finding.message, r"b cannot load @rpath/a\x07.dylib");
    assert_eq!(
        finding.fixes[0].commands,
        [r"dyldoc why $'/x/$(id)`id`\377/b'"]
    );
}

#[test]
fn an_ordinary_arm64_process_is_not_called_arm64e() {
    let sample = samples()
        .into_iter()
        .find(|sample| sample.name == "Node")
        .unwrap();
    let log = log::read(sample.text.as_bytes()).unwrap();
    let finding = worded(&logged::findings(&log.errors, None)[0].0);
    assert!(finding.fixes[0].commands[0].starts_with("dyldoc why --arch arm64 /srv"));
    assert!(!format!("{:?}{:?}", finding.causes, finding.fixes).contains("arm64e"));
}

#[test]
fn spliced_text_never_panics() {
    let all: Vec<u8> = samples()
        .iter()
        .flat_map(|sample| sample.text.bytes())
        .collect();
    let config = ProptestConfig {
        cases: 600,
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let rng = proptest::test_runner::TestRng::deterministic_rng(config.rng_algorithm);
    let pieces = prop::collection::vec(
        (
            0..all.len() - 200,
            0..200usize,
            prop::sample::select(&b"\n\t '\"\\():\xff"[..]),
        ),
        1..30,
    );
    let outcome =
        proptest::test_runner::TestRunner::new_with_rng(config, rng).run(&pieces, |pieces| {
            summarize(
                pieces
                    .iter()
                    .flat_map(|&(start, length, glue)| {
                        [&all[start..start + length], &[glue]].concat()
                    })
                    .collect::<Vec<_>>(),
            );
            Ok(())
        });
    outcome.unwrap();
}
