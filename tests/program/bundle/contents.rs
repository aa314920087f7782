//! What goes into a Linux wheel: exclusions, run paths, stripped copies and licenses; and what is
//! printed of it.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime};

use super::linux::Workshop;
use crate::support::elf::ANSWER;
use crate::support::packages::{members, only_file};
use crate::support::{Run, assert_says, skip, snapshot, tool};

const CALLS_INNER: &str = "int inner(void); int answer(void) { return inner(); }";
const INNER: &str = "int inner(void) { return 42; }";

/// The copies' names, without their hashes and endings.
fn copies(wheel: &[u8]) -> Vec<String> {
    let paths = members(wheel).into_keys();
    let stem = |path: String| {
        Some(
            path.strip_prefix("x.libs/")?
                .split(['-', '.'])
                .next()?
                .to_owned(),
        )
    };
    paths.filter_map(stem).collect()
}

#[test]
fn an_excluded_library_is_known_by_name_or_path_at_any_depth() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    sandbox.library("vendor/libinner.so", INNER, "");
    sandbox.library(
        "build/libanswer.so",
        CALLS_INNER,
        "-Lvendor -linner -Wl,-rpath,$ORIGIN/../vendor",
    );
    let wheel = shop.wheel_of_module("x", "", &shop.flags_for("build", "answer"));
    let vendor = sandbox.path("vendor").display().to_string();
    for (pattern, expected) in [
        ("libinner.so", &["libanswer"][..]),
        (&format!("{vendor}/*"), &["libanswer"]),
        ("/vendor/", &["libanswer"]),
        ("vendor", &["libanswer", "libinner"]),
        ("*/build/libanswer*", &[]),
    ] {
        let run = sandbox
            .run(["bundle", &wheel, "-o", "out", "--exclude", pattern])
            .expect(0);
        assert_eq!(
            run.stdout.contains("you excluded them: "),
            expected.len() < 2
        );
        let bundled = sandbox.read(&format!("out/{wheel}"));
        assert_eq!(copies(&bundled), expected, "{pattern}");
    }
    let bundled = shop.bundle(&wheel, &["--exclude", "libinner.so"]);
    let copy = only_file(&sandbox.path("unpacked/x-1.0/x.libs"));
    assert!(
        sandbox
            .dynamic(&format!("unpacked/x-1.0/x.libs/{copy}"), "RPATH")
            .is_empty()
    );
    shop.remove("build");
    shop.install(&[&bundled]);
    let mut python = sandbox.real("venv/bin/python");
    python
        .args(["-Ic", "import x.ext; print(x.ext.answer())"])
        .env("LD_LIBRARY_PATH", &vendor);
    assert_eq!(Run::of(&mut python).expect(0).stdout, "42\n");
}

#[test]
fn a_library_that_an_excluded_one_also_needs_is_copied_for_the_others() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    sandbox.library("build/libinner.so", INNER, "");
    sandbox.library(
        "build/libbig.so",
        "int big;",
        &shop.flags_for("build", "inner"),
    );
    sandbox.library(
        "build/libanswer.so",
        CALLS_INNER,
        &shop.flags_for("build", "inner"),
    );
    let flags = format!("{} -lanswer", shop.flags_for("build", "big"));
    let wheel = shop.bundle(
        &shop.wheel_of_module("x", "", &flags),
        &["--exclude", "libbig"],
    );
    assert_eq!(copies(&sandbox.read(&wheel)), ["libanswer", "libinner"]);
}

#[test]
fn an_excluded_library_may_be_the_systems_once_the_builds_is_out_of_reach() {
    let Some(shop) = Workshop::new() else { return };
    shop.sandbox.library("build/libyaml-0.so.2", ANSWER, "");
    let wheel = shop.wheel_of_module("x", "", &shop.flags_for("build", ":libyaml-0.so.2"));
    let wheel = shop.bundle(&wheel, &["--exclude", "libyaml"]);
    assert!(copies(&shop.sandbox.read(&wheel)).is_empty());
    assert!(
        shop.sandbox
            .dynamic("unpacked/x-1.0/x/ext.abi3.so", "RPATH")
            .is_empty()
    );
}

#[test]
fn the_environment_does_not_displace_a_wheels_own_library() {
    // Either the module needs the copy, or only its library does.
    for is_direct in [true, false] {
        let Some(shop) = Workshop::new() else { return };
        let sandbox = &shop.sandbox;
        sandbox.library("build/libinner.so", INNER, "");
        let inner = shop.flags_for("build", "inner");
        let (of_module, of_library) = if is_direct {
            (&*inner, "")
        } else {
            ("", &*inner)
        };
        sandbox.library("own/libanswer.so", ANSWER, of_library);
        sandbox.library("other/libanswer.so", "int answer(void) { return 7; }", "");
        let flags = format!("-Lown -lanswer -Wl,--enable-new-dtags,-rpath,$ORIGIN {of_module}");
        let files = [
            ("x/ext.abi3.so", shop.module("", &flags)),
            ("x/libanswer.so", sandbox.read("own/libanswer.so")),
        ];
        let other = sandbox.path("other").display().to_string();
        let wheel = shop.bundle(
            &shop.wheel("x", "linux_x86_64", &files),
            &["--env", &format!("LD_LIBRARY_PATH={other}")],
        );
        shop.install(&[&wheel]);
        let mut python = sandbox.real("venv/bin/python");
        python
            .args(["-Ic", "import x.ext; print(x.ext.answer())"])
            .env("LD_LIBRARY_PATH", &other);
        assert_eq!(Run::of(&mut python).expect(0).stdout, "42\n");
    }
}

#[test]
fn two_builds_of_the_same_files_give_the_same_bytes() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    sandbox.library("build/libanswer.so", ANSWER, "");
    let name = shop.wheel_of_module("x", "", &shop.flags_for("build", "answer"));
    let mut files = Vec::from_iter(members(&sandbox.read(&name)));
    files.push((
        "x/text".into(),
        (0..20_000u32)
            .flat_map(|n| (n * n).to_string().into_bytes())
            .collect(),
    ));
    let mut results = Vec::new();
    for (year, method, level) in [
        (2020, CompressionMethod::Stored, None),
        (2021, CompressionMethod::Deflated, Some(1)),
        (2022, CompressionMethod::Deflated, Some(9)),
    ] {
        files.rotate_left(1);
        let options = SimpleFileOptions::default()
            .last_modified_time(DateTime::from_date_and_time(year, 1, 1, 0, 0, 0).unwrap())
            .compression_method(method)
            .compression_level(level);
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (path, bytes) in &files {
            zip.start_file(path, options).unwrap();
            zip.write_all(bytes).unwrap();
        }
        sandbox.write(&name, zip.finish().unwrap().into_inner());
        let mut command = sandbox.command();
        Run::of(
            command
                .env("SOURCE_DATE_EPOCH", "1000000000")
                .args(["bundle", &name]),
        )
        .expect(0);
        results.push(sandbox.read(&name));
    }
    assert!(results.iter().all(|bytes| *bytes == results[0]));
}

#[test]
fn copies_are_stripped_and_then_checked() {
    let Some((shop, _)) = Workshop::new().zip(tool("strip")) else {
        return;
    };
    let sandbox = &shop.sandbox;
    sandbox.library("build/libanswer.so", ANSWER, "-g");
    let original = sandbox.read("build/libanswer.so");
    let wheel = shop.wheel_of_module(
        "x",
        "",
        &format!("-g {}", shop.flags_for("build", "answer")),
    );
    let bundle = |strip: &str| {
        let mut command = sandbox.command();
        command.env("PATH", "/usr/bin:/bin").env("STRIP", strip);
        Run::of(command.args(["bundle", "--strip", "-w", "out", &wheel]))
    };
    sandbox.write_script(
        "fails",
        "#!/bin/sh\necho \"$2: unknown format\" >&2; exit 1\n",
    );
    sandbox.write_script("cuts", "#!/bin/sh\ntruncate -s 900 \"$2\"\n");
    sandbox.library("libempty.so", "int other;", "");
    sandbox.write_script("swaps", "#!/bin/sh\ncp libempty.so \"$2\"\n");
    let before = snapshot(&sandbox.dir);
    assert_says(
        &bundle("./fails").expect(2).stderr,
        &[
            "build/libanswer.so",
            "libanswer.so: unknown format",
            "STRIP",
        ],
    );
    assert_says(&bundle("absent").expect(2).stderr, &["`absent`"]);
    assert_says(&bundle("./cuts").expect(2).stderr, &["libanswer"]);
    assert_says(&bundle("./swaps").expect(1).stdout, &["answer"]);
    assert!(snapshot(&sandbox.dir) == before);

    bundle("").expect(0);
    let bundled = format!("out/{}", only_file(&sandbox.path("out")));
    for (path, bytes) in members(&sandbox.read(&bundled)) {
        let has_debug_info = memchr::memmem::find(&bytes, b".debug_info").is_some();
        assert_eq!(has_debug_info, path == "x/ext.abi3.so", "{path}");
    }
    assert!(sandbox.read("build/libanswer.so") == original);
    shop.remove("build");
    shop.install(&[&bundled]);
    assert_eq!(shop.python("import x.ext; print(x.ext.answer())"), "42\n");
}

#[test]
fn a_debian_library_comes_with_its_licenses_and_one_line_of_output() {
    let Some(shop) = Workshop::new() else { return };
    let Some(copyright) = std::fs::read("/usr/share/doc/libssl3/copyright")
        .ok()
        .or_else(|| skip("libssl3"))
    else {
        return;
    };
    let sandbox = &shop.sandbox;
    sandbox.library("build/libanswer.so", ANSWER, "");
    let flags = format!(
        "-l:libcrypto.so.3 -lm {}",
        shop.flags_for("build", "answer")
    );
    let wheel = shop.wheel_of_module("x", "", &flags);
    let printed = |flags: &[&str]| {
        sandbox
            .run([&["bundle", &wheel, "-w", "out"], flags].concat())
            .expect(0)
            .stdout
    };
    for flag in ["--dry-run", "-v"] {
        assert_says(&printed(&[flag]), &["+ DT_NEEDED"]);
    }
    shop.remove("out");
    let text = printed(&[]);
    let name = only_file(&sandbox.path("out"));
    assert_eq!(
        text.lines()
            .filter(|line| line.starts_with("copied "))
            .count(),
        2
    );
    assert!(
        !text.contains("DT_") && !text.contains("copyright"),
        "{text}"
    );
    assert_says(
        &text,
        &[
            "expected from the system: ",
            "libm.so.6",
            "no license file was found for libanswer.so",
            &name,
        ],
    );
    let files = members(&sandbox.read(&format!("out/{name}")));
    assert!(files["x-1.0.dist-info/licenses/bundled/libssl3/copyright"] == copyright);
    assert!(
        files["x-1.0.dist-info/licenses/bundled/common-licenses/Apache-2.0"]
            == std::fs::read("/usr/share/common-licenses/Apache-2.0").unwrap()
    );
    // The strings of the dynamic section have moved, and are stored once.
    let (_, copy) = files
        .iter()
        .find(|(path, _)| path.starts_with("x.libs/libcrypto"))
        .unwrap();
    assert_eq!(
        memchr::memmem::find_iter(copy, b"\0__gmon_start__\0").count(),
        1
    );
}

#[test]
fn a_refusal_names_the_private_build_that_the_policy_leaves_out() {
    let Some(shop) = Workshop::new() else { return };
    shop.sandbox.library("build/libz.so.1", ANSWER, "");
    let wheel = shop.wheel_of_module("x", "", &shop.flags_for("build", ":libz.so.1"));
    let run = shop.sandbox.run(["bundle", "-w", "out", &wheel]).expect(1);
    assert_says(&run.stdout, &["answer", "build/libz.so.1 is not bundled"]);
}

#[test]
fn a_module_in_purelib_moves_in_with_its_copies() {
    let Some(shop) = Workshop::new() else { return };
    shop.sandbox.library("build/libanswer.so", ANSWER, "");
    let files = [
        (
            "x-1.0.data/purelib/x/ext.abi3.so",
            shop.module("", &shop.flags_for("build", "answer")),
        ),
        ("x-1.0.data/purelib/x/__init__.py", Vec::new()),
    ];
    let wheel = shop.bundle(&shop.wheel("x", "linux_x86_64", &files), &[]);
    shop.assert_accepted(&wheel);
    shop.remove("build");
    shop.install(&[&wheel]);
    assert_eq!(shop.python("import x.ext; print(x.ext.answer())"), "42\n");
}

#[test]
fn a_wheel_with_two_metadata_directories_is_refused() {
    let Some(shop) = Workshop::new() else { return };
    let wheel = shop.wheel("x", "any", &[("y-1.0.dist-info/RECORD", Vec::new())]);
    assert_says(
        &shop.sandbox.run(["bundle", &wheel]).expect(2).stderr,
        &["several .dist-info"],
    );
}
