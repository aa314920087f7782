//! A shared cache of a real process's size. The answers must be those of a walk through all of it.

use std::collections::BTreeSet;

use crate::support::mac::{self, CACHED, FOUNDATION, LIBSYSTEM};
use crate::support::macho::{Arch, Macho};
use crate::support::{Run, Sandbox, items, text};

fn mac_with(main: Macho) -> Sandbox {
    let sandbox = Sandbox::new();
    mac::install(&sandbox.dir, Arch::Arm64e, "15.6");
    sandbox.write("app/main", main.bytes());
    sandbox
}

fn images_from(run: &Run, source: &str) -> BTreeSet<String> {
    let json = run.json();
    let images = items(&json["images"]);
    images
        .filter(|image| image["source"] == source)
        .map(|image| text(&image["path"]).to_owned())
        .collect()
}

#[test]
fn a_healthy_program_prints_one_line_and_lists_every_cached_library() {
    let sandbox = mac_with(Macho::executable().imports("_printf", LIBSYSTEM));
    let run = sandbox.run(["why", "--root", ".", "app/main"]).expect(0);
    assert_eq!(run.stdout.lines().count(), 1, "{}", run.stdout);
    for command in ["why", "check", "tree", "tree -v"] {
        let run = sandbox.run_json(&format!("{command} --root . app/main"));
        assert_eq!(images_from(&run.expect(0), "cache").len(), CACHED);
    }
}

#[test]
fn the_systems_graph_is_drawn_only_when_asked_for() {
    let sandbox = mac_with(Macho::executable());
    let arrows = |flags: &str| {
        let line = format!("tree --root . app/main --format dot{flags}");
        let run = sandbox.run(line.split(' ')).expect(0);
        run.stdout.matches(" -> ").count()
    };
    assert_eq!(arrows(""), 1);
    assert!(arrows(" -v") > 10_000);
    let run = sandbox.run_json("why --root . app/main Private77");
    assert_eq!(items(&run.expect(0).json()["edges"]).count(), 20);
}

#[test]
fn symbols_bind_as_far_as_a_walk_would_reach() {
    // A re-exported part serves a lookup by library. What is merely loaded serves only a flat one.
    for (symbol, from, status) in [
        ("_call39", LIBSYSTEM, 0),
        ("_private300", "flat", 0),
        ("_private300", FOUNDATION, 1),
        ("_private300", "weak-lookup", 1),
        ("_invented", "flat", 1),
    ] {
        let sandbox = mac_with(Macho::executable().needs(FOUNDATION).imports(symbol, from));
        for command in ["why", "check", "tree -v"] {
            let run = sandbox.run_json(&format!("{command} --root . app/main"));
            assert_eq!(run.status, status, "{command}: {symbol} from {from}");
        }
    }
}

#[test]
fn a_variable_replaces_a_library_that_only_the_system_needs() {
    let sandbox = mac_with(Macho::executable());
    sandbox.write("other/libunrelated.dylib", Macho::dylib("u").bytes());
    sandbox.write(
        "mine/libiconv.2.dylib",
        Macho::dylib("@rpath/libiconv.2.dylib").bytes(),
    );
    for (dir, expected) in [
        ("/mine", &["/app/main", "/mine/libiconv.2.dylib"][..]),
        ("/other", &["/app/main"]),
    ] {
        let line = format!("why --root . app/main --env DYLD_LIBRARY_PATH={dir}");
        let images = images_from(&sandbox.run_json(&line).expect(0), "disk");
        assert!(images.iter().eq(expected), "{images:?}");
    }
}

#[test]
fn a_file_with_a_cached_name_serves_the_system_if_it_is_loaded_first() {
    let zlib = "/usr/lib/libz.1.dylib";
    let sandbox = mac_with(Macho::executable().needs("/app/libz.dylib"));
    sandbox.write("app/libz.dylib", Macho::dylib(zlib).bytes());
    let cached = images_from(&sandbox.run_json("why --root . app/main"), "cache");
    assert_eq!(cached.len(), CACHED - 1);
    assert!(!cached.contains(zlib));
}
