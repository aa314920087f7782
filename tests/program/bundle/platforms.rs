//! The architecture and the C library in a Linux wheel's new tag, and what contradicts them.

use super::linux::Workshop;
use crate::support::macho::Macho;
use crate::support::packages::{self, members, only_file};
use crate::support::{Run, assert_says, tool};

const MANYLINUX_1: &str = "manylinux1_x86_64.manylinux_2_5_x86_64";

fn workshop() -> Option<Workshop> {
    tool("clang-19")
        .and(tool("musl-gcc"))
        .and(tool("aarch64-linux-gnu-gcc"))?;
    Workshop::new()
}

/// A library for a target triple that links nothing.
fn bare(shop: &Workshop, triple: &str) -> Vec<u8> {
    let flags = format!("-target {triple} -fuse-ld=lld -shared -fPIC -nostdlib");
    shop.sandbox.compile(
        "clang-19",
        "built",
        "int PyInit_m(void) { return 0; }",
        &flags,
    );
    shop.sandbox.read("built")
}

fn with_libc(shop: &Workshop, compiler: &str) -> Vec<u8> {
    shop.sandbox.compile(
        compiler,
        "built",
        "int f(void) { return 0; }",
        "-shared -fPIC -lc",
    );
    shop.sandbox.read("built")
}

fn bundle(shop: &Workshop, tag: &str, files: &[(&str, Vec<u8>)], flags: &str) -> Run {
    let wheel = shop.wheel("x", tag, files);
    let line = format!("bundle -w out {wheel} {flags}");
    shop.sandbox.run(line.split_whitespace())
}

#[track_caller]
fn new_tag(shop: &Workshop, tag: &str, files: &[(&str, Vec<u8>)], flags: &str) -> String {
    bundle(shop, tag, files, flags).expect(0);
    let name = only_file(&shop.sandbox.path("out"));
    shop.remove("out");
    name.replace("x-1.0-py3-none-", "").replace(".whl", "")
}

#[track_caller]
fn assert_refused(shop: &Workshop, run: Run, status: i32, words: &[&str]) {
    let run = run.expect(status);
    assert_says(&(run.stdout + &run.stderr), words);
    assert!(!shop.sandbox.path("out").exists());
}

#[test]
fn a_wheel_for_any_platform_gets_the_tag_of_its_binaries_if_they_have_one() {
    let Some(shop) = workshop() else { return };
    let (intel, arm) = (with_libc(&shop, "gcc"), bare(&shop, "aarch64-linux-gnu"));
    let name = "demo-1.0-py3-none-any.whl";
    let fixed = [
        ("demo/libtop.so", intel.clone()),
        (
            "demo-1.0.dist-info/WHEEL",
            b"Root-Is-Purelib: true\nTag: py3-none-any\n".into(),
        ),
        ("demo-1.0.dist-info/RECORD", Vec::new()),
    ];
    let zip = packages::zip(fixed.map(|(path, bytes)| (path, packages::Member::File(bytes))));
    shop.sandbox.write(name, zip);
    for flags in [&[][..], &["--plat", "manylinux_2_28_x86_64"]] {
        let run = shop
            .sandbox
            .run([&["bundle", "-w", "out", name], flags].concat());
        assert_says(&run.expect(0).stdout, &["had the platform tag \"any\""]);
        let wheel = shop
            .sandbox
            .read(&format!("out/demo-1.0-py3-none-{MANYLINUX_1}.whl"));
        assert!(
            members(&wheel)["demo-1.0.dist-info/WHEEL"].starts_with(b"Root-Is-Purelib: false\n")
        );
        shop.remove("out");
    }
    let several = [
        ("x/x86_64/libone.so", intel.clone()),
        ("x/aarch64/libone.so", arm),
    ];
    assert_eq!(new_tag(&shop, "any", &several, ""), "any");
    shop.sandbox
        .library("build/libneeded.so", "int needed;", "");
    shop.sandbox.library(
        "built",
        "int f;",
        &format!("-lc {}", shop.flags_for("build", "needed")),
    );
    let needed = "-shared -fPIC -nostdlib -Wl,-soname,libneeded.so";
    shop.sandbox
        .compile("aarch64-linux-gnu-gcc", "libarm.so", "int needed;", needed);
    shop.sandbox.compile(
        "aarch64-linux-gnu-gcc",
        "arm",
        "int f;",
        "-shared -fPIC libarm.so -lc",
    );
    let needy = [
        (several[0].0, shop.sandbox.read("built")),
        (several[1].0, shop.sandbox.read("arm")),
    ];
    assert_says(
        &bundle(&shop, "any", &needy, "-n").expect(2).stdout,
        &[
            "libone.so needs libneeded.so",
            "is built for another operating system or architecture",
        ],
    );
    assert_eq!(
        new_tag(&shop, "any", &needy, "--plat manylinux_2_28_x86_64"),
        MANYLINUX_1
    );
    let for_arm = new_tag(&shop, "any", &several, "--plat manylinux_2_28_aarch64");
    assert_eq!(for_arm, "manylinux2014_aarch64.manylinux_2_17_aarch64");
    let with_mac = [
        several[0].clone(),
        (
            "x/libone.dylib",
            Macho::dylib("@rpath/libone.dylib").bytes(),
        ),
    ];
    assert_eq!(
        new_tag(&shop, "any", &with_mac, "--plat macosx_12_0_arm64"),
        "macosx_11_0_arm64"
    );
    let with_windows = [
        ("x/libone.so", intel),
        ("x/one.dll", [&b"MZ"[..], &[0; 200]].concat()),
    ];
    assert_eq!(new_tag(&shop, "any", &with_windows, ""), "any");
}

#[test]
fn the_c_library_is_that_of_the_modules_code_or_suffix() {
    let Some(shop) = workshop() else { return };
    let (gnu, musl) = (
        "x/m.cpython-312-x86_64-linux-gnu.so",
        "x/m.cpython-312-x86_64-linux-musl.so",
    );
    let (for_glibc, for_musl) = (with_libc(&shop, "gcc"), with_libc(&shop, "musl-gcc"));
    let neither = bare(&shop, "x86_64-linux-gnu");
    let tag = |files: &[(&str, Vec<u8>)]| new_tag(&shop, "linux_x86_64", files, "");
    assert_eq!(tag(&[(musl, neither.clone())]), "musllinux_1_2_x86_64");
    assert_eq!(
        tag(&[("x/m.cpython-310-x86_64-linux-gnu.so", for_musl.clone())]),
        "musllinux_1_2_x86_64"
    );
    assert_eq!(
        tag(&[(gnu, for_glibc.clone()), (musl, for_musl.clone())]),
        format!("{MANYLINUX_1}.musllinux_1_2_x86_64")
    );
    for (old, files, flags) in [
        ("linux_x86_64", vec![(musl, for_glibc.clone())], ""),
        ("linux_x86_64", vec![(gnu, for_musl.clone())], ""),
        (
            "linux_x86_64",
            vec![(musl, neither.clone())],
            "--plat manylinux_2_28_x86_64",
        ),
        (
            "linux_x86_64",
            vec![
                ("x/m.abi3.so", for_glibc),
                ("x/n.abi3.so", for_musl.clone()),
            ],
            "",
        ),
        ("manylinux_2_28_x86_64", vec![(musl, for_musl)], ""),
    ] {
        assert_refused(
            &shop,
            bundle(&shop, old, &files, flags),
            1,
            &["wrong-system", ".so"],
        );
    }
    let run = bundle(
        &shop,
        "manylinux_2_28_x86_64",
        &[("x/libx.so", neither)],
        "--plat musllinux_1_2_x86_64",
    );
    assert_refused(
        &shop,
        run,
        2,
        &["--plat specifies a platform that is not in the wheel's tag"],
    );
}

#[test]
fn the_architecture_is_that_of_the_old_tag() {
    let Some(shop) = workshop() else { return };
    let (intel, arm) = (
        bare(&shop, "x86_64-linux-gnu"),
        bare(&shop, "aarch64-linux-gnu"),
    );
    let for_intel = "x/m.cpython-312-x86_64-linux-gnu.so";
    for (old, files, flags) in [
        ("linux_x86_64", vec![("x/m.abi3.so", arm.clone())], ""),
        (
            "linux_x86_64",
            vec![("x/m.abi3.so", arm.clone())],
            "--plat manylinux_2_28_aarch64",
        ),
        (
            "linux_x86_64",
            vec![
                ("x/m.abi3.so", arm.clone()),
                ("x/libcore.so", intel.clone()),
            ],
            "",
        ),
        (
            "linux_x86_64",
            vec![("x/m.so", arm.clone()), ("x/libcore.so", intel.clone())],
            "",
        ),
        ("linux_aarch64", vec![(for_intel, arm.clone())], ""),
    ] {
        assert_refused(
            &shop,
            bundle(&shop, old, &files, flags),
            1,
            &["wrong-arch", "m."],
        );
    }
    let twins = [
        (for_intel, intel.clone()),
        ("x/m.cpython-312-aarch64-linux-gnu.so", arm.clone()),
    ];
    assert_eq!(new_tag(&shop, "linux_x86_64", &twins, ""), MANYLINUX_1);
    let helper = [(for_intel, intel), ("x/libhelper.so", arm)];
    assert_eq!(new_tag(&shop, "linux_x86_64", &helper, ""), MANYLINUX_1);

    shop.sandbox.link(
        "y-1.0-py3-none-linux_aarch64.whl",
        "x-1.0-py3-none-linux_x86_64.whl",
    );
    let run = shop
        .sandbox
        .run(["bundle", "-w", "out", "y-1.0-py3-none-linux_aarch64.whl"]);
    assert_refused(&shop, run, 2, &["a wheel with a different name"]);
}

#[test]
fn armv7l_takes_hard_float_code_and_tags_without_a_policy_stay() {
    let Some(shop) = workshop() else { return };
    let hard = [("x/m.abi3.so", bare(&shop, "armv7-linux-gnueabihf"))];
    let soft = [("x/m.abi3.so", bare(&shop, "armv5-linux-gnueabi"))];
    for old in ["linux_armv7l", "linux_armv8l"] {
        assert_eq!(
            new_tag(&shop, old, &hard, ""),
            "manylinux2014_armv7l.manylinux_2_17_armv7l"
        );
        assert_refused(
            &shop,
            bundle(&shop, old, &soft, ""),
            1,
            &["m.abi3.so", "soft-float"],
        );
    }
    assert_eq!(new_tag(&shop, "linux_armv5l", &soft, ""), "linux_armv5l");
    for old in [
        "linux_mips64",
        "linux_armv5l_x86_64",
        "something",
        "android_24_armeabi_v7a",
    ] {
        assert_refused(&shop, bundle(&shop, old, &hard, ""), 2, &[old]);
    }
}
