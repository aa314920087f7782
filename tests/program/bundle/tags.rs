//! Linux tags: which one a wheel gets, which are false, and what a file is said to run on.

use std::process::Command;

use serde_json::json;

use super::linux::Workshop;
use crate::support::packages::{members, only_file};
use crate::support::{Run, assert_says, installed, project, tool};

/// A library that needs one version of one of the system's libraries, which a stand-in supplies to
/// the linker.
fn needing(shop: &Workshop, library: &str, version: &str, flags: &str) -> Vec<u8> {
    let sandbox = &shop.sandbox;
    let stand_in = format!("stand-in/{library}");
    sandbox.versioned_library(
        &stand_in,
        "int getpid(void) { return 0; }",
        &format!("{version} {{ global: getpid; }};"),
    );
    sandbox.library(
        "ext.so",
        "int getpid(void); int PyInit_ext(void) { return getpid(); }",
        &format!("{stand_in} {flags}"),
    );
    std::fs::remove_dir_all(sandbox.path("stand-in")).unwrap();
    sandbox.read("ext.so")
}

fn wheel_of(shop: &Workshop, platform: &str, module: Vec<u8>) -> String {
    shop.wheel("x", platform, &[("x/ext.abi3.so", module)])
}

/// The platform part of the name that `bundle -w` gives. The root is empty, so its libraries are
/// assumed.
#[track_caller]
fn new_tags(shop: &Workshop, wheel: &str, flags: &str) -> String {
    let sandbox = &shop.sandbox;
    sandbox.write("root/empty", "");
    sandbox
        .run_json(&format!("bundle --root root -w out {wheel} {flags}"))
        .expect(0);
    let name = only_file(&sandbox.path("out"));
    let tags = name
        .strip_prefix("x-1.0-py3-none-")
        .unwrap()
        .strip_suffix(".whl")
        .unwrap();
    let lines: String = tags
        .split('.')
        .map(|tag| format!("Tag: py3-none-{tag}\n"))
        .collect();
    let metadata = members(&sandbox.read(&format!("out/{name}")))
        .remove("x-1.0.dist-info/WHEEL")
        .unwrap();
    assert_eq!(
        String::from_utf8(metadata).unwrap().trim_end(),
        format!("Wheel-Version: 1.0\nRoot-Is-Purelib: false\n{lines}").trim_end()
    );
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    tags.into()
}

#[test]
fn the_new_tag_is_the_one_that_auditwheel_finds() {
    let Some(shop) = Workshop::new() else { return };
    for (library, version, expected) in [
        (
            "libc.so.6",
            "GLIBC_2.2.5",
            "manylinux1_x86_64.manylinux_2_5_x86_64",
        ),
        (
            "libc.so.6",
            "GLIBC_2.14",
            "manylinux2014_x86_64.manylinux_2_17_x86_64",
        ),
        ("libc.so.6", "GLIBC_2.29", "manylinux_2_31_x86_64"),
        ("libc.so.6", "GLIBC_ABI_DT_RELR", "manylinux_2_36_x86_64"),
        ("libstdc++.so.6", "GLIBCXX_3.4.30", "manylinux_2_35_x86_64"),
        ("libstdc++.so.6", "CXXABI_1.3.9", "manylinux_2_24_x86_64"),
        ("libgcc_s.so.1", "GCC_7.0.0", "manylinux_2_27_x86_64"),
        (
            "libexpat.so.1",
            "ANY_1",
            "manylinux2010_x86_64.manylinux_2_12_x86_64",
        ),
    ] {
        let wheel = wheel_of(
            &shop,
            "linux_x86_64",
            needing(&shop, library, version, "-lc"),
        );
        assert_eq!(new_tags(&shop, &wheel, ""), expected, "{version}");
        assert!(expected.ends_with(&shop.audited_tag(&wheel)), "{version}");
    }
}

#[test]
fn the_new_tag_is_never_newer_than_the_one_that_was_asked_for() {
    let Some(shop) = Workshop::new() else { return };
    let wheel = wheel_of(
        &shop,
        "linux_x86_64",
        needing(&shop, "libc.so.6", "GLIBC_2.29", ""),
    );
    for (asked, given) in [("2_30", "2_30"), ("2_34", "2_31")] {
        let flags = format!("--plat manylinux_{asked}_x86_64");
        assert_eq!(
            new_tags(&shop, &wheel, &flags),
            format!("manylinux_{given}_x86_64")
        );
    }
}

#[test]
fn a_wheel_for_a_newer_system_than_this_one_is_tagged_all_the_same() {
    let Some(shop) = Workshop::new() else { return };
    let wheel = wheel_of(
        &shop,
        "linux_x86_64",
        needing(&shop, "libc.so.6", "GLIBC_2.98", ""),
    );
    shop.sandbox
        .run_json(&format!("bundle -w out {wheel}"))
        .expect(0)
        .only("warning", "version-not-found");
    assert_eq!(
        only_file(&shop.sandbox.path("out")),
        "x-1.0-py3-none-manylinux_2_98_x86_64.whl"
    );
}

#[test]
fn what_no_tag_allows_is_refused_by_name() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    sandbox.library(
        "ext.so",
        "void inflate_fast(void); void PyInit_ext(void) { inflate_fast(); }",
        "-l:libz.so.1 -lc",
    );
    let private_call = sandbox.read("ext.so");
    sandbox.write("root/empty", "");
    for (module, code, words) in [
        (private_call, "not-portable", "inflate_fast"),
        (
            needing(&shop, "libc.so.6", "GLIBC_PRIVATE", ""),
            "not-portable",
            "GLIBC_PRIVATE for getpid",
        ),
        (
            needing(&shop, "libc.so.6", "GLIBC_2.2.5", "-Wl,-z,x86-64-v3"),
            "wrong-arch",
            "x86-64-v3",
        ),
    ] {
        let wheel = wheel_of(&shop, "manylinux_2_28_x86_64", module);
        assert_eq!(shop.audited_tag(&wheel), "linux_x86_64");
        for command in ["bundle -w out", "check --portable"] {
            let finding = sandbox
                .run_json(&format!("{command} --root root {wheel}"))
                .expect(1)
                .only("error", code);
            assert_says(
                finding["message"].as_str().unwrap(),
                &["ext.abi3.so", words],
            );
            assert!(
                !finding.to_string().contains("or raise the minimum"),
                "{finding}"
            );
        }
        assert!(!sandbox.path("out").exists());
    }
    let last = "x-1.0-py3-none-manylinux_2_28_x86_64.whl";
    assert_eq!(
        new_tags(&shop, last, "--allow-x86-level"),
        "manylinux1_x86_64.manylinux_2_5_x86_64"
    );
}

#[test]
fn a_promise_that_is_not_met_names_the_file_and_the_symbol() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    let wheel = wheel_of(
        &shop,
        "manylinux_2_17_x86_64",
        needing(&shop, "libstdc++.so.6", "GLIBCXX_3.4.30", "-lc"),
    );
    assert_eq!(
        new_tags(&shop, &wheel, "--plat manylinux_2_36_x86_64"),
        "manylinux_2_35_x86_64"
    );
    let run = |line: &str| sandbox.run_json(&format!("{line} --root root {wheel}"));
    for line in [
        "bundle -w out --plat manylinux_2_34_x86_64",
        "check --portable",
    ] {
        let finding = run(line).expect(1).only("error", "min-os-too-new");
        assert_eq!(finding["symbol"], "getpid");
        assert_says(
            finding["message"].as_str().unwrap(),
            &["ext.abi3.so", "GLIBCXX_3.4.30"],
        );
    }
    run("bundle -w out --plat manylinux_2_36_aarch64")
        .expect(1)
        .only("error", "wrong-arch");
    run("bundle -w out --plat musllinux_1_2_x86_64")
        .expect(1)
        .only("error", "wrong-system");
    run("bundle -w out --plat macosx_11_0_arm64").expect(2);
    run("bundle -w out --plat manylinux").expect(2);
    assert!(!sandbox.path("out").exists());
    run("check").expect(0).only("warning", "min-os-too-new");
    for line in ["check --portable", "bundle", "bundle -o out"] {
        run(line).expect(1).only("error", "min-os-too-new");
    }
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_false_tag_fails_the_gate() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    let plain = needing(&shop, "libc.so.6", "GLIBC_2.2.5", "");
    // The machine's number is all that tells ppc64le.
    let for_power = |mut module: Vec<u8>| {
        module[18] = 21;
        module
    };
    sandbox.library("ext.so", "int PyInit_ext;", "-l:libpq.so.5 -lc");
    let unbundled = sandbox.read("ext.so");
    for (platform, module, codes) in [
        ("manylinux_2_17_x86_64", plain.clone(), &[][..]),
        ("linux_x86_64", unbundled.clone(), &["not-portable"]),
        ("manylinux_2_17_x86_64", unbundled, &["not-portable"]),
        ("musllinux_1_2_x86_64", plain.clone(), &["wrong-system"]),
        ("manylinux_2_17_ppc64le", plain.clone(), &["wrong-arch"]),
        ("manylinux_2_17_ppc64le", for_power(plain.clone()), &[]),
        ("manylinux_2_17_ppc64", for_power(plain), &["wrong-arch"]),
        (
            "manylinux2014_ppc64le",
            for_power(needing(&shop, "libc.so.6", "GLIBC_2.28", "")),
            &["min-os-too-new"],
        ),
    ] {
        let run = sandbox.run_json(&format!(
            "check --portable {}",
            wheel_of(&shop, platform, module)
        ));
        assert_eq!(
            run.expect(codes.len() as i32).codes("error"),
            codes,
            "{platform}"
        );
    }
}

#[test]
fn several_wheels_are_bundled_each_by_itself() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    sandbox.compile("gcc", "static", "int main(void) {}", "-static");
    let both = "manylinux1_x86_64.manylinux_2_5_x86_64.musllinux_1_1_x86_64";
    let program = shop.wheel(
        "s",
        both,
        &[("s-1.0.data/scripts/s", sandbox.read("static"))],
    );
    let pure = shop.wheel("p", "any", &[("p.py", Vec::new())]);
    sandbox.write("cut-1.0-py3-none-any.whl", "PK");
    let run = sandbox
        .run_json(&format!(
            "bundle -w out {program} cut-1.0-py3-none-any.whl {pure}"
        ))
        .expect(2);
    let outputs = [&program, &pure].map(|wheel| sandbox.path(format!("out/{wheel}")));
    assert_eq!(run.json()["plan"]["wheels"], json!(outputs));
    for wheel in [&program, &pure] {
        assert!(sandbox.read(wheel) == sandbox.read(&format!("out/{wheel}")));
    }
    assert_says(
        &sandbox
            .run(["bundle", "-w", "out", &pure, &pure])
            .expect(2)
            .stderr,
        &["the same output name"],
    );
    sandbox.run(["bundle", &pure, &program]).expect(2);
}

#[test]
fn the_oldest_system_is_that_of_the_most_demanding_file() {
    let Some((shop, _)) = Workshop::new().zip(tool("musl-gcc")) else {
        return;
    };
    let sandbox = &shop.sandbox;
    sandbox.write(
        "root/tree/old.so",
        needing(&shop, "libc.so.6", "GLIBC_2.14", ""),
    );
    sandbox.write(
        "root/tree/new.so",
        needing(&shop, "libm.so.6", "GLIBC_2.28", ""),
    );
    sandbox.compile(
        "musl-gcc",
        "root/tree/musl.so",
        "int gettid(void); int f(void) { return gettid(); }",
        "-shared -fPIC",
    );
    assert_eq!(
        sandbox
            .run_json("check --root root root/tree")
            .expect(0)
            .json()["requires"],
        json!([
            { "arch": "x86_64", "system": "musl", "version": "1.2.2", "image": "/tree/musl.so", "files": 1 },
            { "arch": "x86_64", "system": "glibc", "version": "2.28", "image": "/tree/new.so", "files": 1 },
        ])
    );
    let text = sandbox.run(["check", "--root", "root", "root/tree"]).stdout;
    assert_says(
        &text,
        &[
            "glibc 2.28 and later",
            "distributions: Debian 10, Ubuntu 20.04, RHEL 8 and later; not Alpine",
            "in new.so",
            "Alpine 3.13",
        ],
    );
}

#[test]
fn the_policies_are_auditwheels() {
    let Some(venv) = installed("venv") else {
        return;
    };
    let mut command = Command::new(venv.join("bin/python"));
    let written = Run::of(command.arg(project("scripts/write-policies.py")))
        .expect(0)
        .stdout;
    let kept = std::fs::read_to_string(project("src/package/manylinux.tsv")).unwrap();
    let rows = kept
        .lines()
        .filter(|line| !line.starts_with('#') && !line.starts_with("musl\t"));
    assert_eq!(Vec::from_iter(rows), Vec::from_iter(written.lines()));
}
