//! `check` as a gate in CI: it exits with 0 only if it has really checked everything.

use std::io::Write;

use crate::support::Sandbox;
use crate::support::macho::{Macho, Signing};
use crate::support::packages::{self, Member, WHEEL};

fn broken_wheel() -> Vec<u8> {
    packages::wheel([(
        "demo/ext.so",
        Macho::bundle().needs("@rpath/libgone.dylib").bytes(),
    )])
}

fn zip_of(name: &'static str, content: Vec<u8>) -> Vec<u8> {
    packages::zip([(name, Member::File(content))])
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn tar() -> Vec<u8> {
    [&[b'a'; 257][..], b"ustar", &[0; 762]].concat()
}

#[test]
fn archives_in_plain_dirs_and_archives_are_opened() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "dist/artifact.zip",
        zip_of("inner.jar", zip_of(WHEEL, broken_wheel())),
    );
    for path in ["dist", "dist/artifact.zip"] {
        assert_eq!(
            sandbox
                .run_json(&format!("check {path}"))
                .expect(1)
                .codes("error"),
            ["library-not-loaded"]
        );
    }
}

#[test]
fn an_archive_that_was_not_read_is_no_pass() {
    let whole = zip_of(WHEEL, broken_wheel());
    let deep = (0..5).fold(whole.clone(), |inner, _| zip_of("more.zip", inner));
    let unread = [
        ("cut.zip", whole[..whole.len() / 2].to_vec()),
        ("deep.zip", deep),
        ("a.tar", tar()),
        ("a.tar.gz", gzip(&tar())),
        ("tool.gz", gzip(&Macho::executable().bytes())),
        ("a.tar.xz", b"\xfd7zXZ\0 and so on".to_vec()),
        ("a.deb", b"!<arch>\ndebian-binary   ".to_vec()),
        (
            "a.conda",
            zip_of("pkg.tar.zst", b"\x28\xb5\x2f\xfd and so on".to_vec()),
        ),
    ];
    for (name, content) in unread {
        let sandbox = Sandbox::new();
        sandbox.write(format!("dist/{name}"), content);
        let run = sandbox.run_json("check dist").expect(2);
        assert_eq!(
            (run.codes("warning"), &run.json()["verdict"]),
            (vec!["unreadable-file".into()], &"unknown".into())
        );
        assert_eq!(
            sandbox
                .run_json("check dist --portable")
                .expect(2)
                .codes("error"),
            ["unreadable-file"]
        );
        let named = sandbox.run_json(&format!("check dist/{name}")).expect(2);
        assert!((named.stdout + &named.stderr).contains(name));
    }
}

#[test]
fn an_archive_in_a_package_or_an_environment_is_data() {
    let sandbox = Sandbox::new();
    let archives = || {
        [
            ("demo/old.tar.gz", gzip(&tar())),
            ("demo/inner.zip", zip_of(WHEEL, broken_wheel())),
        ]
    };
    sandbox.write(format!("dist/{WHEEL}"), packages::wheel(archives()));
    for top in [
        "dist/A.app/Contents",
        "dist/env/share",
        "dist/lib/site-packages",
        "dist/unpacked",
    ] {
        archives()
            .into_iter()
            .for_each(|(name, content)| drop(sandbox.write(format!("{top}/{name}"), content)));
    }
    sandbox.write("dist/env/pyvenv.cfg", "");
    sandbox.write("dist/unpacked/demo-1.0.dist-info/RECORD", "");
    sandbox.write("dist/man/tool.1.gz", gzip(b".TH TOOL 1"));
    let run = sandbox
        .run(["check", "--portable", "--allow=no-binary", "dist"])
        .expect(0);
    assert_eq!(run.stdout, "checked 0 binaries: 0 errors, 0 warnings\n");
}

#[test]
fn a_search_that_passes_its_limit_keeps_its_faults_and_is_never_a_pass() {
    // A long path counts many times against the limit, which keeps this quick.
    let rpaths = (0..1000).map(|index| format!("/{index}"));
    let program = rpaths.fold(Macho::executable(), |image, rpath| image.rpath(&rpath));
    let endless = format!("@rpath/{}", "x".repeat(1 << 18));
    let sandbox = Sandbox::new();
    sandbox.write(
        "required/tool",
        program
            .clone()
            .needs("@rpath/lib0.dylib")
            .needs(&endless)
            .bytes(),
    );
    sandbox.write("weak/tool", program.needs_weakly(&endless).bytes());
    let errors = sandbox
        .run_json("check required")
        .expect(1)
        .findings("error");
    assert_eq!(errors[0]["dependency"], "@rpath/lib0.dylib");
    assert_eq!(errors.last().unwrap()["code"], "not-simulated");
    assert_eq!(
        sandbox
            .run_json("check weak --allow not-simulated")
            .expect(2)
            .json()["verdict"],
        "unknown"
    );
    sandbox.run(["why", "weak/tool"]).expect(2);
    sandbox.run(["fix", "weak/tool"]).expect(2);
}

#[test]
fn a_relative_rpath_that_leaves_the_tree_is_reported() {
    for (rpath, leaves) in [
        ("@loader_path/../lib", false),
        ("@loader_path/../../lib", true),
        ("../lib", true),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("dist/bin/tool", Macho::executable().rpath(rpath).bytes());
        let expected = if leaves {
            vec!["not-portable"]
        } else {
            Vec::new()
        };
        assert_eq!(
            sandbox.run_json("check dist").expect(0).codes("warning"),
            expected,
            "{rpath}"
        );
    }
}

#[test]
fn the_working_directory_must_exist() {
    let sandbox = Sandbox::new();
    sandbox.write("tool", Macho::executable().bytes());
    for options in ["--cwd nowhere", "--cwd tool", "--root . --cwd /nowhere"] {
        assert!(
            sandbox
                .run_json(&format!("check tool {options}"))
                .expect(2)
                .stderr
                .contains("working directory")
        );
    }
}

#[test]
fn exclude_covers_a_librarys_symbols() {
    let sandbox = Sandbox::new();
    let name = "@loader_path/libx.dylib";
    sandbox.write(
        "dist/tool",
        Macho::executable().needs(name).imports("_f", name).bytes(),
    );
    sandbox.write("dist/libx.dylib", Macho::dylib("@rpath/libx.dylib").bytes());
    sandbox.run_json("check dist").expect(1);
    sandbox.run_json("check dist --exclude libx").expect(0);
}

#[test]
fn a_refusal_is_json_too() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "pack/liba.dylib",
        Macho::dylib("/opt/liba.dylib")
            .signed(Signing::by_team("TEAM123456"))
            .bytes(),
    );
    let run = sandbox
        .run(["fix", "--portable", "pack", "--format=json"])
        .expect(1);
    assert_eq!(
        (&run.json()["plan"]["written"], run.codes("error")),
        (&false.into(), vec!["not-portable".into()])
    );
}
