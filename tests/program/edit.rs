//! `dyldoc edit` has `install_name_tool`'s results and statuses.

mod corpus;
mod signing;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::macho::{Arch, Kind, Link, LinkCommand, Macho, Signing, Universal};
use crate::support::macho_reader::{
    assert_only_commands_and_hashes_differ, assert_validly_signed, paths, slices,
};
use crate::support::{Run, Sandbox, apple_tool, dyldoc_path, edit, installed, project, snapshot};

fn library() -> Macho {
    Macho::dylib("me")
        .needs("A")
        .needs_weakly("B")
        .rpath("x")
        .rpath("y")
}

/// Flags, and what Apple's tool makes of `library()` with them. `None` is status 1.
const AS_APPLE: &[(&str, Option<&str>)] = &[
    ("-id q", Some("id:q load:A weak:B rpath:x rpath:y")),
    ("-change B C", Some("id:me load:A weak:C rpath:x rpath:y")),
    (
        "-change A B -change B A",
        Some("id:me load:B weak:A rpath:x rpath:y"),
    ),
    (
        "-change A B -change B C",
        Some("id:me load:B weak:C rpath:x rpath:y"),
    ),
    (
        "-change A C -change C D",
        Some("id:me load:C weak:B rpath:x rpath:y"),
    ),
    (
        "-change A C -change A D",
        Some("id:me load:C weak:B rpath:x rpath:y"),
    ),
    (
        "-change A A -change A D",
        Some("id:me load:A weak:B rpath:x rpath:y"),
    ),
    ("-change me q", Some("id:me load:A weak:B rpath:x rpath:y")),
    ("-change x q", Some("id:me load:A weak:B rpath:x rpath:y")),
    (
        "-rpath x a-much-longer-path",
        Some("id:me load:A weak:B rpath:a-much-longer-path rpath:y"),
    ),
    ("-rpath x x", Some("id:me load:A weak:B rpath:x rpath:y")),
    (
        "-add_rpath b -delete_rpath x -add_rpath a",
        Some("id:me load:A weak:B rpath:y rpath:b rpath:a"),
    ),
    (
        "-add_rpath -id -id -o",
        Some("id:-o load:A weak:B rpath:x rpath:y rpath:-id"),
    ),
    (
        "-add_rpath --help -add_rpath --",
        Some("id:me load:A weak:B rpath:x rpath:y rpath:--help rpath:--"),
    ),
    (
        "-delete_rpath y -change A C -id q -rpath x z",
        Some("id:q load:C weak:B rpath:z"),
    ),
    ("", None),
    ("-unknown", None),
    ("-id q other", None),
    ("-change A", None),
    ("-id q -id r", None),
    ("-id q -id q", None),
    ("-add_rpath x", None),
    ("-delete_rpath q", None),
    ("-id q -rpath q r", None),
    ("-add_rpath a -add_rpath a", None),
    ("-delete_rpath x -delete_rpath x", None),
    ("-delete_rpath x -add_rpath x", None),
    ("-rpath x y -rpath y x", None),
    ("-rpath x a -rpath x b", None),
    ("-rpath x a -rpath y a", None),
    ("-rpath x a -rpath a b", None),
    ("-rpath x a -add_rpath x", None),
    ("-add_rpath a -rpath x a", None),
    ("-delete_rpath y -rpath x y", None),
];

fn hold_to_the_table(tool: impl Fn(&Sandbox) -> Command) {
    let (sandbox, original) = (Sandbox::new(), library().bytes());
    for (flags, expected) in AS_APPLE {
        sandbox.write("lib", &original);
        let run = Run::of(
            tool(&sandbox)
                .args(flags.split_whitespace())
                .arg("lib")
                .current_dir(&sandbox.dir),
        );
        assert_eq!(
            run.status,
            i32::from(expected.is_none()),
            "{flags}: {}",
            run.stderr
        );
        match expected {
            Some(expected) => assert_eq!(paths(&sandbox, "lib"), *expected, "{flags}"),
            None => assert!(
                sandbox.read("lib") == original && !run.stderr.is_empty(),
                "{flags}"
            ),
        }
    }
}

#[test]
fn the_table_is_what_apples_tool_does() {
    let Some(tool) = apple_tool("install_name_tool") else {
        return;
    };
    hold_to_the_table(|_| Command::new(&tool));
}

#[test]
fn edit_does_the_same() {
    hold_to_the_table(|sandbox| {
        let mut command = sandbox.command();
        command.arg("edit");
        command
    });
}

#[test]
fn so_does_the_program_under_apples_names() {
    let links = Sandbox::new();
    for name in [
        "install_name_tool",
        "arm64-apple-darwin20.0.0-install_name_tool",
    ] {
        links.link(name, dyldoc_path());
        hold_to_the_table(|sandbox| {
            let mut command = Command::new(links.path(name));
            command.envs(sandbox.variables());
            command
        });
    }
}

#[test]
fn the_file_may_stand_anywhere_among_the_flags() {
    let sandbox = Sandbox::new();
    sandbox.write("lib", library().bytes());
    let run = edit(&sandbox, "lib -id q").expect(0);
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("", ""));
    edit(&sandbox, "-delete_rpath x lib -delete_rpath y").expect(0);
    assert_eq!(paths(&sandbox, "lib"), "id:q load:A weak:B");
}

#[test]
fn a_flag_that_does_nothing_warns() {
    let sandbox = Sandbox::new();
    let original = Macho::bundle()
        .needs("/opt/lib/libfoo.1.dylib")
        .needs("/build/libbar.dylib")
        .bytes();
    sandbox.write("plugin", &original);
    for (flags, warning) in [
        (
            "-change /opt/lib/libfoo.2.dylib x",
            "the closest match is /opt/lib/libfoo.1.dylib",
        ),
        (
            "-change /opt/lib/libbar.dylib x",
            "the closest match is /build/libbar.dylib",
        ),
        ("-id x", "has no install name"),
    ] {
        let run = edit(&sandbox, &format!("{flags} plugin")).expect(0);
        assert!(
            run.stderr.contains("warning") && run.stderr.contains(warning),
            "{}",
            run.stderr
        );
    }
    assert_eq!(sandbox.read("plugin"), original);
    assert!(
        !sandbox.state.exists(),
        "nothing was written, so there is nothing to journal"
    );
}

#[test]
fn no_duplicate_is_ever_made() {
    let sandbox = Sandbox::new();
    sandbox.write("lib", library().rpath("z").bytes());
    for flags in ["-change A B", "-change A C -change B C"] {
        assert!(
            edit(&sandbox, &format!("{flags} lib"))
                .expect(1)
                .stderr
                .contains("twice")
        );
    }
    assert!(
        edit(&sandbox, "-rpath x z lib")
            .expect(0)
            .stderr
            .contains("duplicate")
    );
    assert_eq!(
        paths(&sandbox, "lib"),
        "id:me load:A weak:B rpath:z rpath:y"
    );
    edit(&sandbox, "-rpath y z lib").expect(0);
    assert_eq!(paths(&sandbox, "lib"), "id:me load:A weak:B rpath:z");
}

#[test]
fn only_the_first_copy_of_an_rpath_is_taken() {
    let sandbox = Sandbox::new();
    for (flags, expected) in [
        ("-delete_rpath x", "rpath:y rpath:x"),
        ("-rpath x a", "rpath:a rpath:y rpath:x"),
    ] {
        sandbox.write(
            "program",
            Macho::executable().rpath("x").rpath("y").rpath("x").bytes(),
        );
        assert!(
            edit(&sandbox, &format!("{flags} program"))
                .expect(0)
                .stderr
                .contains("first occurrence")
        );
        assert_eq!(paths(&sandbox, "program"), expected);
    }
}

fn with_every_kind_of_link(names: [&str; 5], arch: Arch) -> Vec<u8> {
    let upward = Link::new(names[2], LinkCommand::Upward);
    let links = Macho::dylib("me")
        .reexports(names[0])
        .uses(names[1], 0b1001)
        .links(upward)
        .needs(names[3]);
    links
        .links(Link::new(names[4], LinkCommand::Lazy))
        .arch(arch)
        .bytes()
}

fn link_commands(file: &[u8]) -> Vec<Vec<u8>> {
    let is_link = |command: &&[u8]| matches!(command[0], 0x0c | 0x18 | 0x1f | 0x20 | 0x23);
    slices(file)[0]
        .commands()
        .into_iter()
        .filter(is_link)
        .map(<[u8]>::to_vec)
        .collect()
}

/// The builder lays the wanted commands out by itself, so its file says what every byte of them has
/// to be.
#[test]
fn every_kind_of_link_keeps_its_fields() {
    let sandbox = Sandbox::new();
    for arch in [Arch::Arm64, Arch::I386] {
        sandbox.write(
            "lib",
            with_every_kind_of_link(["a", "b", "c", "/a/long/name", "e"], arch),
        );
        edit(&sandbox, "-change a 1234567 -change b 1234 -change c 12345678 -change /a/long/name d -change e 12 lib")
            .expect(0);
        assert_eq!(
            link_commands(&sandbox.read("lib")),
            link_commands(&with_every_kind_of_link(
                ["1234567", "1234", "12345678", "d", "12"],
                arch
            ))
        );
    }
}

#[test]
fn all_slices_change_or_none() {
    let sandbox = Sandbox::new();
    let intel = library().arch(Arch::X86_64).rpath("intel-only").padding(64);
    let narrow = Universal::of([library(), intel, library().arch(Arch::I386)]);
    for original in [narrow.bytes(), narrow.fat64().bytes()] {
        let path = sandbox.write("lib", &original);
        for flags in [
            "-delete_rpath intel-only",
            "-add_rpath intel-only",
            &format!("-id {}", "n".repeat(99)),
        ] {
            edit(&sandbox, &format!("{flags} lib")).expect(1);
            assert_eq!(sandbox.read("lib"), original);
        }
        edit(&sandbox, "-id a-longer-name -change A C lib").expect(0);
        let edited = sandbox.read("lib");
        assert!(
            slices(&edited)
                .iter()
                .all(|slice| slice.paths().starts_with("id:a-longer-name load:C "))
        );
        assert_only_commands_and_hashes_differ(&original, &edited);
        assert_validly_signed(&path);
    }
}

/// An rpath command takes 12 bytes, the path and its terminator, rounded up to 8.
fn assert_room_is_48(sandbox: &Sandbox, original: &[u8]) {
    let path = sandbox.write("tight", original);
    let run = edit(sandbox, &format!("-add_rpath {} tight", "p".repeat(36))).expect(1);
    assert!(
        run.stderr.contains("needs 8 more bytes") && run.stderr.contains("-headerpad"),
        "{}",
        run.stderr
    );
    assert_eq!(sandbox.read("tight"), original);
    edit(sandbox, &format!("-add_rpath {} tight", "p".repeat(35))).expect(0);
    assert_only_commands_and_hashes_differ(original, &sandbox.read("tight"));
    assert_validly_signed(&path);
}

#[test]
fn the_header_is_filled_to_its_last_byte_and_no_further() {
    assert_room_is_48(&Sandbox::new(), &library().padding(48).bytes());
}

#[test]
fn an_unsigned_slice_keeps_room_to_be_signed() {
    assert_room_is_48(
        &Sandbox::new(),
        &library().arch(Arch::X86_64).padding(64).bytes(),
    );
}

#[test]
fn pillows_imagingmath_has_48_spare_bytes() {
    let Some(module) = installed("corpus/unpacked/pillow/PIL/_imagingmath.cpython-312-darwin.so")
    else {
        return;
    };
    assert_room_is_48(&Sandbox::new(), &std::fs::read(module).unwrap());
}

#[test]
fn room_is_judged_after_all_the_flags() {
    let sandbox = Sandbox::new();
    sandbox.write("full", library().arch(Arch::X86_64).padding(0).bytes());
    edit(
        &sandbox,
        "-add_rpath z -delete_rpath x -change A B -change B A full",
    )
    .expect(0);
    assert_eq!(
        paths(&sandbox, "full"),
        "id:me load:B weak:A rpath:y rpath:z"
    );
}

#[test]
fn what_is_no_image_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("text", "hello");
    sandbox.write("empty", "");
    sandbox.write("cut", &library().bytes()[..2000]);
    sandbox.write("object", Macho::new(Kind::Object).bytes());
    sandbox.write("directory/file", "");
    sandbox.link("dangling", "nowhere");
    Run::of(Command::new("mkfifo").arg(sandbox.path("fifo"))).expect(0);
    for name in [
        "text",
        "empty",
        "cut",
        "object",
        "directory",
        "dangling",
        "absent",
        "fifo",
    ] {
        assert!(
            edit(&sandbox, &format!("-id q {name}"))
                .expect(1)
                .stderr
                .contains(name)
        );
    }
}

#[test]
fn hostile_names_are_written_as_bytes_and_shown_as_text() {
    let sandbox = Sandbox::new();
    sandbox.write("lib", library().bytes());
    let name = OsStr::from_bytes(b"$(x) '\n\x1b[31m\xff");
    let add = || sandbox.run(["edit".as_ref(), "-add_rpath".as_ref(), name, "lib".as_ref()]);
    add().expect(0);
    assert!(paths(&sandbox, "lib").ends_with(r"rpath:$(x) \'\n\x1b[31m\xff"));
    for text in [
        add().expect(1).stderr,
        sandbox.run(["undo", "--list"]).expect(0).stdout,
    ] {
        assert!(
            text.contains("$(x)") && !text.contains(['\x1b', '\u{fffd}']),
            "{text}"
        );
    }
}

#[test]
fn a_copy_leaves_the_original_alone() {
    let sandbox = Sandbox::new();
    sandbox.copy(project("fixtures-macho/universal/libshapes.dylib"), "lib");
    let original = sandbox.read("lib");
    edit(&sandbox, "-o copy -id q lib").expect(0);
    edit(&sandbox, "-change no such lib -o same").expect(0);
    assert!(paths(&sandbox, "copy").contains("id:q"));
    assert!(sandbox.read("lib") == original && sandbox.read("same") == original);
    assert_validly_signed(&sandbox.path("copy"));

    sandbox.write("directory/file", "");
    let before = snapshot(&sandbox.dir);
    for output in ["directory", "absent/copy", "lib/copy"] {
        assert!(
            edit(&sandbox, &format!("-id q lib -o {output}"))
                .expect(1)
                .stderr
                .contains(output)
        );
    }
    assert_eq!(snapshot(&sandbox.dir), before);
}

fn any_slice(arch: Arch) -> impl Strategy<Value = Macho> {
    let signings = vec![
        None,
        Some(Signing::by_linker()),
        Some(
            Signing::ad_hoc()
                .with_sha1()
                .hardened()
                .entitled("com.apple.security.cs.allow-jit"),
        ),
        Some(Signing::ad_hoc().page_size(16384)),
    ];
    // The filler moves the end of the commands to either side of a page boundary.
    (
        proptest::sample::select(signings),
        prop_oneof![1..50_usize, 2800..3400_usize],
    )
        .prop_map(move |(signing, filler)| {
            let slice = library()
                .uses("U", 8)
                .rpath("f".repeat(filler))
                .rpath("last")
                .arch(arch)
                .padding(2048);
            signing.map_or(slice.clone(), |signing| slice.signed(signing))
        })
}

fn any_file() -> impl Strategy<Value = Vec<u8>> {
    let three = (
        any_slice(Arch::X86_64),
        any_slice(Arch::Arm64),
        any_slice(Arch::I386),
    );
    (three, 0..5_usize).prop_map(|(slices, shape)| {
        let slices = <[Macho; 3]>::from(slices);
        match shape {
            3 => Universal::of(slices).bytes(),
            4 => Universal::of(slices).fat64().bytes(),
            _ => slices[shape].bytes(),
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn an_edit_touches_only_commands_and_hashes_and_its_inverse_restores_every_byte(
        original in any_file(),
        name in "/[a-z/@.]{0,250}",
        chosen in proptest::sample::subsequence(vec![0, 1, 2, 3, 4], 1..=5).prop_shuffle(),
        deletes: bool,
    ) {
        let pairs = [
            (format!("-id {name}"), "-id me".to_owned()),
            (format!("-change A {name}1"), format!("-change {name}1 A")),
            (format!("-change U {name}2"), format!("-change {name}2 U")),
            (format!("-rpath x {name}3"), format!("-rpath {name}3 x")),
            (format!("-add_rpath {name}4"), format!("-delete_rpath {name}4")),
        ];
        let (there, back): (Vec<_>, Vec<_>) = chosen.iter().map(|&index| pairs[index].clone()).unzip();
        let sandbox = Sandbox::new();
        let path = sandbox.write("lib", &original);
        edit(&sandbox, &format!("{} lib", there.join(" "))).expect(0);
        let edited = sandbox.read("lib");
        prop_assert!(edited != original);
        assert_only_commands_and_hashes_differ(&original, &edited);
        if deletes {
            // It would be added again in another place, so only `undo` is the inverse of this one.
            edit(&sandbox, "-delete_rpath last lib").expect(0);
            assert_only_commands_and_hashes_differ(&edited, &sandbox.read("lib"));
            sandbox.run(["undo"]).expect(0);
        }
        assert_validly_signed(&path);
        edit(&sandbox, &format!("{} lib", back.join(" "))).expect(0);
        prop_assert!(sandbox.read("lib") == original);
    }
}
