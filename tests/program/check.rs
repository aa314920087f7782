//! `dyldoc check`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::macho::{Arch, Kind, Macho, Universal};
use crate::support::packages::{self, Member, WHEEL, info_plist};
use crate::support::{Run, Sandbox, apple_tool, corpus_wheel, installed, snapshot, text};

fn check(sandbox: &Sandbox, args: &[&str]) -> Run {
    sandbox.run([&["check", "--format", "json"], args].concat())
}

fn finding_line(finding: &Value) -> String {
    let words = ["severity", "code", "image", "dependency"].map(|key| text(&finding[key]));
    [
        words[0],
        words[1],
        words[2].rsplit('/').next().unwrap(),
        words[3],
    ]
    .join(" ")
    .trim_end()
    .to_owned()
}

/// Each finding as `severity code image dependency`, with the image's file name only.
fn finding_lines(run: &Run) -> Vec<String> {
    run.json()["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(finding_line)
        .collect()
}

#[test]
fn a_library_is_judged_through_its_client_and_a_plugin_under_its_app() {
    let sandbox = Sandbox::new();
    let main = Macho::executable()
        .rpath("@executable_path/../Frameworks")
        .needs("@rpath/liba.dylib");
    sandbox.write("A.app/Contents/MacOS/main", main.bytes());
    sandbox.write("A.app/Contents/Info.plist", info_plist("main", "11.0"));
    sandbox.write(
        "A.app/Contents/Frameworks/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").needs("@rpath/b").bytes(),
    );
    sandbox.write(
        "A.app/Contents/Frameworks/b",
        Macho::dylib("@rpath/b").bytes(),
    );
    sandbox.write(
        "A.app/Contents/Frameworks/libc.dylib",
        Macho::dylib("@rpath/libc.dylib").bytes(),
    );
    sandbox.write(
        "A.app/Contents/PlugIns/notes.txt",
        Macho::bundle().needs("@rpath/libc.dylib").bytes(),
    );
    sandbox.write(
        "A.app/Contents/Resources/x.o",
        Macho::new(Kind::Object).bytes(),
    );
    sandbox.write("A.app/Contents/Resources/libx.a", "!<arch>\n");
    sandbox.write(
        "A.app/Contents/Resources/Main.class",
        b"\xca\xfe\xba\xbe\0\0\0\x34",
    );
    let run = check(&sandbox, &["--portable", "A.app"]).expect(0);
    assert_eq!(finding_lines(&run), [""; 0]);
    assert_eq!(
        run.json()["images"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|image| image["source"] == "disk")
            .count(),
        5
    );
    check(
        &sandbox,
        &[
            "A.app/Contents/Resources/libx.a",
            "A.app/Contents/Resources/x.o",
        ],
    )
    .expect(2)
    .only("warning", "no-binary");
    check(&sandbox, &["A.app/Contents/Info.plist"]).expect(2);
    assert_eq!(
        sandbox.run(["check", "A.app"]).stdout,
        "runs on macOS 11.0 and later (arm64; minimum set by b and 4 other files)\nchecked 5 binaries: 0 errors, 0 warnings\n"
    );
}

#[test]
fn a_dependency_elsewhere_in_the_tree_is_a_warning_only_for_a_non_executable() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t/core/libcore.dylib",
        Macho::dylib("@rpath/libcore.dylib").bytes(),
    );
    sandbox.write(
        "t/ext/ext.so",
        Macho::bundle().needs("@rpath/libcore.dylib").bytes(),
    );
    let expected = ["warning needs-preload ext.so @rpath/libcore.dylib"];
    assert_eq!(finding_lines(&check(&sandbox, &["t"]).expect(2)), expected);
    // It passes once something is seen to load the library.
    let first = Macho::bundle()
        .needs("@rpath/libcore.dylib")
        .rpath("@loader_path");
    sandbox.write("t/core/first.so", first.bytes());
    assert_eq!(finding_lines(&check(&sandbox, &["t"]).expect(0)), expected);
    sandbox.write(
        "t/ext/ext.so",
        Macho::bundle().needs("@rpath/libnone.dylib").bytes(),
    );
    sandbox.write(
        "t/ext/tool",
        Macho::executable().needs("@rpath/libcore.dylib").bytes(),
    );
    let expected = [
        "error library-not-loaded ext.so @rpath/libnone.dylib",
        "error library-not-loaded tool @rpath/libcore.dylib",
    ];
    assert_eq!(finding_lines(&check(&sandbox, &["t"]).expect(1)), expected);
}

#[test]
fn libraries_that_need_only_each_other_are_judged() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t/liba.dylib",
        Macho::dylib("@rpath/liba.dylib")
            .needs("@loader_path/libb.dylib")
            .bytes(),
    );
    sandbox.write(
        "t/libb.dylib",
        Macho::dylib("@rpath/libb.dylib")
            .needs("@loader_path/liba.dylib")
            .needs("/no/libc.dylib")
            .bytes(),
    );
    assert_eq!(
        finding_lines(&check(&sandbox, &["t"]).expect(1)),
        ["error library-not-loaded libb.dylib /no/libc.dylib"]
    );
}

#[test]
fn every_slice_is_checked() {
    let sandbox = Sandbox::new();
    let tool = Macho::executable().needs("@loader_path/liba.dylib");
    sandbox.write(
        "t/tool",
        Universal::of([tool.clone(), tool.arch(Arch::X86_64)]).bytes(),
    );
    sandbox.write("t/liba.dylib", Macho::dylib("@rpath/liba.dylib").bytes());
    let errors = check(&sandbox, &["t"]).expect(1).findings("error");
    assert_eq!(
        (errors.len(), &errors[0]["causes"][0]["code"]),
        (1, &"wrong-arch".into())
    );
    assert_eq!(errors[0]["notes"][0], "affects only x86_64");
    check(&sandbox, &["t", "--arch", "arm64"]).expect(0);
}

fn tree_with_homebrew_dependency() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "opt/homebrew/lib/libz.dylib",
        Macho::dylib("/opt/homebrew/lib/libz.dylib").bytes(),
    );
    sandbox.write(
        "dist/bin/tool",
        Macho::executable()
            .needs("/opt/homebrew/lib/libz.dylib")
            .rpath("/Users/me/build")
            .bytes(),
    );
    sandbox
}

#[test]
fn an_outside_dependency_is_an_error_only_on_a_clean_machine() {
    let sandbox = tree_with_homebrew_dependency();
    let outside = "not-portable tool /opt/homebrew/lib/libz.dylib";
    let expected = |severity| {
        [
            format!("{severity} {outside}"),
            "warning not-portable tool".into(),
        ]
    };
    assert_eq!(
        finding_lines(&check(&sandbox, &["--root", ".", "dist"]).expect(0)),
        expected("warning")
    );
    assert_eq!(
        finding_lines(&check(&sandbox, &["--root", ".", "dist", "--portable"]).expect(1)),
        expected("error")
    );
    assert_eq!(
        finding_lines(&check(&sandbox, &["--root", ".", "dist/bin/tool", "--portable"]).expect(1)),
        expected("error")
    );
}

#[test]
fn a_named_file_ships_with_what_it_reaches_by_relative_paths() {
    let sandbox = Sandbox::new();
    sandbox.write("lib/liba.dylib", Macho::dylib("@rpath/liba.dylib").bytes());
    sandbox.write(
        "bin/tool",
        Macho::executable()
            .needs("@rpath/liba.dylib")
            .rpath("@loader_path/../lib")
            .bytes(),
    );
    check(&sandbox, &["--portable", "bin/tool"]).expect(0);
    check(&sandbox, &["--portable", "Bin/Tool"]).expect(0);
    check(&sandbox, &["--portable", "bin"]).expect(1);
}

#[test]
fn a_clean_machine_has_no_variables() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t/lib/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox.write(
        "t/tool",
        Macho::executable().needs("@rpath/liba.dylib").bytes(),
    );
    let variable = format!("DYLD_LIBRARY_PATH={}", sandbox.path("t/lib").display());
    check(&sandbox, &["t", "--env", &variable]).expect(0);
    check(&sandbox, &["t", "--env", &variable, "--portable"]).expect(1);
}

#[test]
fn exclusions_and_levels_come_from_flags_and_from_the_file() {
    let sandbox = tree_with_homebrew_dependency();
    sandbox.write(
        "dist/gpu.so",
        Macho::bundle().needs("@rpath/libcudart.8.0.dylib").bytes(),
    );
    let status =
        |flags: &[&str]| check(&sandbox, &[&["--root", ".", "dist"], flags].concat()).status;
    assert_eq!(
        [
            &[][..],
            &["--exclude", "libcudart*"],
            &["--exclude", "cudart"],
            &["--exclude", "cudart*"]
        ]
        .map(status),
        [1, 0, 0, 1]
    );
    assert_eq!(
        [
            &["--allow", "library-not-loaded"][..],
            &["--allow", "no-such-code"]
        ]
        .map(status),
        [0, 2]
    );
    assert_eq!(
        status(&["--exclude", "libcu*", "--deny", "not-portable"]),
        1
    );
    sandbox.write(
        "dyldoc.toml",
        "\u{feff}exclude = ['libcu*']\r\ndeny = ['not-portable']\r\n",
    );
    assert_eq!([&[][..], &["--allow", "not-portable"]].map(status), [1, 0]);
    sandbox.write("dyldoc.toml", "\nexlude = []");
    let stderr = check(&sandbox, &["dist"]).expect(2).stderr;
    assert!(
        stderr.contains("dyldoc.toml") && stderr.contains("line 2") && stderr.contains("exlude"),
        "{stderr}"
    );
}

#[test]
fn binaries_are_held_to_the_wheels_tag_and_the_apps_minimum() {
    let sandbox = Sandbox::new();
    let files = [
        ("demo/new.so", Macho::bundle().min_os("13.0").bytes()),
        ("demo/old.so", Macho::bundle().arch(Arch::X86_64).bytes()),
    ];
    sandbox.write(format!("dist/{WHEEL}"), packages::wheel(files));
    assert_eq!(
        finding_lines(&check(&sandbox, &["dist"]).expect(1)),
        ["error wrong-arch old.so", "warning min-os-too-new new.so"]
    );
    sandbox.write(
        "A.app/Contents/MacOS/main",
        Macho::executable().min_os("13.0").bytes(),
    );
    sandbox.write("A.app/Contents/Info.plist", info_plist("main", "12.0"));
    assert_eq!(
        finding_lines(&check(&sandbox, &["A.app"]).expect(0)),
        ["warning min-os-too-new main"]
    );
}

#[test]
fn a_link_works_in_a_zip_and_is_lost_in_a_wheel() {
    let sandbox = Sandbox::new();
    let archive = packages::zip([
        (
            "demo/tool",
            Member::File(Macho::executable().needs("@loader_path/liba.dylib").bytes()),
        ),
        (
            "demo/liba.1.dylib",
            Member::File(Macho::dylib("@rpath/liba.1.dylib").bytes()),
        ),
        ("demo/liba.dylib", Member::Link("liba.1.dylib")),
    ]);
    sandbox.write("a.zip", &archive);
    check(&sandbox, &["a.zip"]).expect(0);
    sandbox.write(WHEEL, &archive);
    assert_eq!(
        check(&sandbox, &[WHEEL]).expect(1).findings("error")[0]["causes"][0]["code"],
        "lost-symlink"
    );
}

#[test]
fn bad_archives_are_refused_by_name() {
    let sandbox = Sandbox::new();
    let file = || Member::File(b"x".to_vec());
    // The sizes in the local and the central header are raised to 3 GiB.
    let mut bomb = packages::zip([("huge", Member::File(vec![0; 0x1234]))]);
    while let Some(at) = bomb.windows(4).position(|word| word == [0x34, 0x12, 0, 0]) {
        bomb[at..at + 4].copy_from_slice(&(3_u32 << 30).to_le_bytes());
    }
    let cases = [
        (packages::zip([("a/../../evil", file())]), "a/../../evil"),
        (packages::zip([("/etc/evil", file())]), "/etc/evil"),
        (
            packages::zip([("dir", Member::Link("b")), ("dir/inner", file())]),
            "dir",
        ),
        (bomb, "huge"),
    ];
    for (archive, name) in cases {
        sandbox.write(WHEEL, archive);
        let before = snapshot(&sandbox.dir);
        for command in ["check", "bundle"] {
            let stderr = sandbox.run([command, WHEEL]).expect(2).stderr;
            assert!(
                stderr.contains(WHEEL) && stderr.contains(&format!("entry {name} ")),
                "{stderr}"
            );
        }
        assert_eq!(snapshot(&sandbox.dir), before);
    }
}

#[test]
fn a_bad_file_does_not_end_the_audit() {
    let sandbox = Sandbox::new();
    sandbox.write("t/cut", &Macho::executable().bytes()[..100]);
    sandbox.write(
        "t/tool",
        Macho::executable().needs("/no/liba.dylib").bytes(),
    );
    let mut expected = vec![
        "error malformed-image cut",
        "error library-not-loaded tool /no/liba.dylib",
    ];
    assert_eq!(finding_lines(&check(&sandbox, &["t"]).expect(1)), expected);
    assert_eq!(
        finding_lines(&check(&sandbox, &["absent", "t"]).expect(1)),
        [&expected[..], &["error unreadable-file absent"]].concat()
    );
    sandbox.write("t/z.whl", "PK\x03\x04 and no more");
    expected.push("error unreadable-file z.whl");
    assert_eq!(finding_lines(&check(&sandbox, &["t"]).expect(1)), expected);
}

#[test]
fn github_annotations_have_one_line_each() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t/a,b",
        Macho::executable().needs("/no/100%\n::error::x").bytes(),
    );
    let stdout = sandbox
        .run(["check", "--format", "github", "t"])
        .expect(1)
        .stdout;
    let commands: Vec<&str> = stdout
        .lines()
        .filter(|line| line.starts_with("::"))
        .collect();
    assert_eq!(commands.len(), 1, "{stdout}");
    assert!(
        commands[0]
            .starts_with(r"::error file=t/a%2Cb,title=library-not-loaded::a,b cannot load /no/100%25\n::error::x%0A"),
        "{stdout}"
    );
}

fn validate_sarif(sandbox: &Sandbox, venv: &Path, schema: &Path, text: String) -> Run {
    let script = "import json, sys, jsonschema; jsonschema.validate(*(json.load(open(f)) for f in sys.argv[1:]))";
    Run::of(
        Command::new(venv.join("bin/python"))
            .args(["-c", script])
            .arg(sandbox.write("out.sarif", text))
            .arg(schema),
    )
}

#[test]
fn sarif_validates_against_its_schema() {
    let (Some(schema), Some(venv)) = (installed("sarif-schema.json"), installed("venv")) else {
        return;
    };
    let sandbox = tree_with_homebrew_dependency();
    sandbox.write(
        "dist/odd name {0}.so",
        Macho::bundle()
            .needs("@rpath/libx.dylib")
            .needs_weakly("/no/w.dylib")
            .bytes(),
    );
    let sarif = sandbox
        .run(["check", "--format", "sarif", "dist"])
        .expect(1);
    validate_sarif(&sandbox, &venv, &schema, sarif.stdout.clone()).expect(0);
    validate_sarif(
        &sandbox,
        &venv,
        &schema,
        sarif
            .stdout
            .replace("\"level\": \"error\"", "\"level\": \"fatal\""),
    )
    .expect(1);
    assert!(
        sarif
            .stdout
            .contains("\"uri\": \"dist/odd%20name%20%7B0%7D.so\"")
    );
    // What GitHub's code scanning requires, beyond the schema.
    let run = &sarif.json()["runs"][0];
    for rule in run["tool"]["driver"]["rules"].as_array().unwrap() {
        let description = rule["fullDescription"]["text"].as_str().unwrap();
        assert!((1..=1024).contains(&description.chars().count()));
    }
    let results = run["results"].as_array().unwrap();
    let mut fingerprints = std::collections::BTreeSet::new();
    for result in results {
        assert_eq!(
            result["locations"][0]["physicalLocation"]["region"]["startLine"],
            1
        );
        let fingerprint = &result["partialFingerprints"]["primaryLocationLineHash"];
        fingerprints.insert(fingerprint.as_str().unwrap());
    }
    assert!(results.len() > 2 && fingerprints.len() == results.len());
}

#[test]
fn healthy_wheels_pass_alike_packed_and_unpacked() {
    let sandbox = Sandbox::new();
    for name in ["torch", "scipy", "opencv_python_headless", "pillow"] {
        let (Some(wheel), Some(dir)) = (
            corpus_wheel(name),
            installed(&format!("corpus/unpacked/{name}")),
        ) else {
            return;
        };
        let [packed, unpacked] = [wheel, dir].map(|path| {
            let path = path.to_str().unwrap();
            let mut report = check(&sandbox, &["--portable", path]).expect(0).json();
            // No command can be aimed at a member of an archive.
            report["findings"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .for_each(|finding| drop(finding["fixes"].take()));
            report.to_string().replace(path, "")
        });
        assert_eq!(packed, unpacked, "{name}");
    }
}

/// `otool` lists every required dependency. Those that no file in the wheel answers to are the
/// really absent ones.
#[test]
fn broken_wheels_fail_for_their_absent_libraries_and_nothing_else() {
    let sandbox = Sandbox::new();
    for name in ["lightgbm", "tensorflow_gpu", "pyside6_essentials"] {
        let (Some(dir), Some(otool)) = (
            installed(&format!("corpus/unpacked/{name}")),
            apple_tool("otool"),
        ) else {
            return;
        };
        let files: Vec<_> = walkdir::WalkDir::new(&dir)
            .into_iter()
            .map(|entry| entry.unwrap().into_path())
            .filter(|path| path.is_file())
            .collect();
        let is_binary = |path: &&std::path::PathBuf| {
            let mut magic = [0; 4];
            std::io::Read::read_exact(&mut std::fs::File::open(path).unwrap(), &mut magic).is_ok()
                && matches!(u32::from_be_bytes(magic), 0xcffa_edfe | 0xcafe_babe)
        };
        let listing = Run::of(
            Command::new(&otool)
                .args(["-arch", "all", "-L"])
                .args(files.iter().filter(is_binary)),
        )
        .stdout;
        let needed = listing
            .lines()
            .filter(|line| !line.contains(", weak)"))
            .filter_map(|line| Some(line.strip_prefix('\t')?.split_once(" (compat")?.0));
        let is_present = |name: &str| {
            let leaf = name.rsplit('/').next().unwrap();
            name.starts_with("/usr/lib/")
                || name.starts_with("/System/")
                || files.iter().any(|file| file.ends_with(leaf))
        };
        // `otool -L` lists a library's own name too, and `-D` lists only that.
        let own = Run::of(
            Command::new(&otool)
                .args(["-arch", "all", "-D"])
                .args(files.iter().filter(is_binary)),
        )
        .stdout;
        let absent: BTreeSet<&str> = needed
            .filter(|name| !is_present(name) && !own.lines().any(|line| line == *name))
            .collect();
        let run = check(&sandbox, &[dir.to_str().unwrap()]);
        let mut errors = run.findings("error");
        assert_eq!(run.status, i32::from(!errors.is_empty()));
        // torchvision leaves libraries to torch, and PySide one to shiboken.
        let is_left = |warning: &serde_json::Value| {
            ["torch", "shiboken6"].iter().any(|package| {
                warning["causes"]
                    .to_string()
                    .contains(&format!("depends on {package},"))
            })
        };
        errors.extend(run.findings("warning").into_iter().filter(is_left));
        assert!(
            errors
                .iter()
                .all(|error| error["code"] == "library-not-loaded")
        );
        assert_eq!(
            errors
                .iter()
                .map(|error| error["dependency"].as_str().unwrap())
                .collect::<BTreeSet<_>>(),
            absent
        );
        let one_core = Run::of(
            sandbox
                .command()
                .env("RAYON_NUM_THREADS", "1")
                .args(["check", "--format", "json"])
                .arg(&dir),
        );
        assert_eq!(one_core.stdout, run.stdout);
    }
}

#[test]
fn one_app_cannot_lend_a_library_to_another() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "dist/A.app/Contents/PlugIns/p.so",
        Macho::bundle().needs("@rpath/libg.dylib").bytes(),
    );
    sandbox.write(
        "dist/B.app/Contents/Frameworks/libg.dylib",
        Macho::dylib("@rpath/libg.dylib").bytes(),
    );
    assert_eq!(
        check(&sandbox, &["dist"]).expect(1).findings("error")[0]["found"],
        serde_json::json!([])
    );
}

#[test]
fn portable_is_never_the_more_lenient() {
    let sandbox = Sandbox::new();
    sandbox.write("opt/libw.dylib", Macho::dylib("/opt/libw.dylib").bytes());
    sandbox.write(
        "t/tool",
        Macho::executable().needs_weakly("/opt/libw.dylib").bytes(),
    );
    assert_eq!(
        finding_lines(&check(&sandbox, &["--root", ".", "--portable", "t"]).expect(0)),
        ["warning not-portable tool /opt/libw.dylib"]
    );
    check(&sandbox, &["--root", ".", "--arch", "x86_64", "t"]).expect(1);
}

#[test]
fn more_wheels_than_a_mac_has_descriptors_are_all_checked() {
    let sandbox = Sandbox::new();
    let wheel = packages::wheel([(
        "fern/libfern.dylib",
        Macho::dylib("@rpath/libfern.dylib").bytes(),
    )]);
    for number in 0..300 {
        sandbox.write(format!("wheels/{number}/{WHEEL}"), &wheel);
    }
    let mut command = crate::support::wrapped(
        &sandbox,
        "/bin/sh",
        &["-c", r#"ulimit -n 256 && exec "$@""#, "sh"],
    );
    let run = Run::of(command.args(["check", "wheels"])).expect(0);
    assert!(
        run.stdout.contains("checked 300 binaries"),
        "{}",
        run.stdout
    );
}

#[test]
#[cfg(target_os = "linux")]
fn on_linux_accents_count_as_they_are_encoded() {
    let sandbox = Sandbox::new();
    sandbox.write("cafe\u{301}/sh", std::fs::read("/bin/sh").unwrap());
    for arguments in [["why", "caf\u{e9}/sh"], ["check", "caf\u{e9}"]] {
        assert!(
            sandbox
                .run(arguments)
                .expect(2)
                .stderr
                .contains("accents encoded differently")
        );
    }
}
