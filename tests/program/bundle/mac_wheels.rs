//! Wheels for a Mac: their tags, scripts and frameworks.

use crate::support::macho::{Arch, Macho, Universal};
use crate::support::packages::{installable_wheel, members, only_file};
use crate::support::{Run, Sandbox, assert_says};

const LIBRARY: &str = "/opt/x/liba.dylib";

pub fn write_wheel(sandbox: &Sandbox, platform: &str, files: &[(&str, Vec<u8>)]) -> String {
    let (name, bytes) = installable_wheel("x", platform, files);
    sandbox.write(&name, bytes);
    name
}

/// Each slice with its minimum OS.
fn slices(make: impl Fn() -> Macho, arm: Option<&str>, intel: Option<&str>) -> Vec<u8> {
    let slices = [(Arch::Arm64, arm), (Arch::X86_64, intel)].into_iter();
    Universal::of(slices.filter_map(|(arch, min_os)| Some(make().arch(arch).min_os(min_os?))))
        .bytes()
}

fn bundle(sandbox: &Sandbox, wheel: &str, target: &str, flags: &str) -> Run {
    let line = format!("bundle --root . --format json {wheel} {flags}");
    Run::of(
        sandbox
            .command()
            .env("MACOSX_DEPLOYMENT_TARGET", target)
            // This says nothing of a Mac's wheel.
            .env("AUDITWHEEL_PLAT", "manylinux_2_28_aarch64")
            .args(line.split_whitespace()),
    )
}

#[test]
fn the_tag_has_the_newest_minimum_of_each_architecture() {
    for (old, arm, intel, new) in [
        ("macosx_11_0_arm64", Some("14.2"), None, "macosx_14_0_arm64"),
        (
            "macosx_15_0_arm64",
            Some("11.0"),
            Some("10.9"),
            "macosx_11_0_arm64",
        ),
        (
            "macosx_10_9_universal2",
            Some("11.0"),
            Some("10.15"),
            "macosx_10_15_universal2",
        ),
        (
            "macosx_10_9_universal2",
            Some("13.0"),
            Some("10.9"),
            "macosx_10_9_x86_64.macosx_13_0_arm64",
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write(&LIBRARY[1..], slices(|| Macho::dylib(LIBRARY), arm, intel));
        let module = slices(
            || Macho::bundle().needs(LIBRARY),
            Some("11.0"),
            Some("10.9"),
        );
        bundle(
            &sandbox,
            &write_wheel(&sandbox, old, &[("x/e.so", module)]),
            "",
            "-w out",
        )
        .expect(0);
        let name = only_file(&sandbox.path("out"));
        assert_eq!(name, format!("x-1.0-py3-none-{new}.whl"));
        sandbox.run(["check", "--portable", "out"]).expect(0);
        bundle(&sandbox, &format!("out/{name}"), "", "-w again").expect(0);
        assert!(sandbox.read(&format!("again/{name}")) == sandbox.read(&format!("out/{name}")));
    }
}

#[test]
fn a_newer_library_breaks_the_deployment_target_and_the_old_tag() {
    let sandbox = Sandbox::new();
    sandbox.write(&LIBRARY[1..], Macho::dylib(LIBRARY).min_os("14.2").bytes());
    let wheel = write_wheel(
        &sandbox,
        "macosx_11_0_arm64",
        &[("x/e.so", Macho::bundle().needs(LIBRARY).bytes())],
    );
    for (target, flags) in [("14.0", "-w out"), ("", "-w out --plat macosx_13_0_arm64")] {
        let finding = bundle(&sandbox, &wheel, target, flags)
            .expect(1)
            .only("error", "min-os-too-new");
        assert_says(
            finding["message"].as_str().unwrap(),
            &["liba.dylib", "14.2"],
        );
    }
    assert_says(
        &bundle(&sandbox, &wheel, "", "-w out --plat macosx_14_0_universal2")
            .expect(1)
            .stdout,
        &["wrong-arch"],
    );
    bundle(&sandbox, &wheel, "new", "-w out").expect(2);
    assert!(!sandbox.path("out").exists());
    bundle(&sandbox, &wheel, "14.2", "-w out").expect(0);

    // In place it would keep a name that is false.
    let before = sandbox.read(&wheel);
    let run = bundle(&sandbox, &wheel, "11.0", "").expect(1);
    run.only("error", "min-os-too-new");
    assert_eq!(run.json()["requires"][0]["version"], "14.2");
    assert_eq!(sandbox.read(&wheel), before);
    bundle(&sandbox, &wheel, "14.2", "-w out").expect(0);
    sandbox.run_json("check --portable out").expect(0);
}

#[test]
fn a_script_moves_in_with_its_libraries_and_an_unused_framework_version_stays_behind() {
    let sandbox = Sandbox::new();
    let (used, unused) = (
        "/opt/F.framework/Versions/A/F",
        "/opt/F.framework/Versions/B/F",
    );
    sandbox.write(&used[1..], Macho::dylib(used).bytes());
    sandbox.write(
        &unused[1..],
        Macho::dylib(unused).needs("/gone/libgone.dylib").bytes(),
    );
    sandbox.link("opt/F.framework/Versions/Current", "B");
    let wheel = write_wheel(
        &sandbox,
        "macosx_11_0_arm64",
        &[(
            "x-1.0.data/scripts/tool",
            Macho::executable().needs(used).bytes(),
        )],
    );
    bundle(&sandbox, &wheel, "", "").expect(0);
    let files = members(&sandbox.read(&wheel));
    let paths: Vec<&String> = files
        .keys()
        .filter(|path| !path.contains(".dist-info/"))
        .collect();
    assert_eq!(
        paths,
        [
            "x-1.0.data/scripts/tool",
            "x.dylibs/F.framework/Versions/A/F",
            "x.scripts/tool"
        ]
    );
    assert_says(
        str::from_utf8(&files[paths[0]]).unwrap(),
        &["#!python\n", "\"x.scripts/tool\""],
    );
    for (path, bytes) in &files {
        sandbox.write(format!("site/{path}"), bytes);
    }
    super::assert_self_contained(&sandbox.path("site"));
}

fn universal_wheel(sandbox: &Sandbox, library: Vec<u8>, extra: &[(&str, Vec<u8>)]) -> String {
    sandbox.write(&LIBRARY[1..], library);
    let module = slices(
        || Macho::bundle().needs(LIBRARY),
        Some("11.0"),
        Some("10.9"),
    );
    let files = [&[("x/e.so", module)], extra].concat();
    write_wheel(sandbox, "macosx_10_9_universal2", &files)
}

/// The platform tag of the one wheel in `out`, which is then removed.
fn take_tag(sandbox: &Sandbox) -> String {
    let name = only_file(&sandbox.path("out"));
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    name.replace("x-1.0-py3-none-", "").replace(".whl", "")
}

#[test]
fn a_universal_wheel_loses_an_architecture_only_when_asked_to() {
    let sandbox = Sandbox::new();
    let thin = slices(|| Macho::dylib(LIBRARY), Some("11.0"), None);
    let wheel = universal_wheel(&sandbox, thin, &[]);
    for flags in [
        "",
        "--plat macosx_11_0_universal2",
        "--plat macosx_11_0_x86_64",
        "--require-archs arm64",
    ] {
        let run = bundle(&sandbox, &wheel, "", &format!("-w out {flags}")).expect(1);
        assert_says(&run.stdout, &["wrong-arch", "liba.dylib"]);
        assert!(!sandbox.path("out").exists());
    }
    let run = bundle(&sandbox, &wheel, "", "-w out --plat macosx_11_0_arm64").expect(0);
    assert_says(&run.stdout, &["the wheel's new platform tag omits x86_64"]);
    assert_eq!(take_tag(&sandbox), "macosx_11_0_arm64");

    let universal = slices(|| Macho::dylib(LIBRARY), Some("11.0"), Some("10.9"));
    let unlinked = [(
        "x/libextra.dylib",
        Macho::dylib("@rpath/libextra.dylib").bytes(),
    )];
    let wheel = universal_wheel(&sandbox, universal, &unlinked);
    for (flags, tag) in [
        ("", "macosx_10_9_universal2"),
        ("--plat macosx_11_0_arm64", "macosx_10_9_universal2"),
        ("--plat macosx_12_3_arm64 --only-plat", "macosx_12_0_arm64"),
        ("--plat macosx_10_9_arm64 --only-plat", "macosx_11_0_arm64"),
    ] {
        bundle(&sandbox, &wheel, "", &format!("-w out {flags}")).expect(0);
        assert_eq!(take_tag(&sandbox), tag);
    }
}

#[test]
fn required_architectures_are_those_of_every_binary_and_of_the_tag() {
    let sandbox = Sandbox::new();
    let universal = slices(|| Macho::dylib(LIBRARY), Some("11.0"), Some("10.9"));
    let thin = |arch| {
        Macho::dylib("@rpath/libextra.dylib")
            .arch(arch)
            .min_os("10.9")
            .bytes()
    };
    let require = |wheel: &str, list: &str| {
        bundle(
            &sandbox,
            wheel,
            "",
            &format!("-n -w out --require-archs {list}"),
        )
    };

    let wheel = universal_wheel(
        &sandbox,
        universal.clone(),
        &[("x/libextra.dylib", thin(Arch::Arm64))],
    );
    require(&wheel, "arm64").expect(0);
    for list in ["x86_64,arm64", "universal2", "x86_64"] {
        let finding = require(&wheel, list).expect(1).only("error", "wrong-arch");
        assert_says(
            finding["message"].as_str().unwrap(),
            &["libextra.dylib", "--require-archs"],
        );
    }
    assert_says(
        &require(&wheel, "arm65").expect(2).stderr,
        &["--require-archs", "arm65"],
    );

    let builds = [
        ("x/arm64/libextra.dylib", thin(Arch::Arm64)),
        ("x/x86_64/libextra.dylib", thin(Arch::X86_64)),
    ];
    let wheel = universal_wheel(&sandbox, universal, &builds);
    require(&wheel, "x86_64,arm64").expect(0);

    let for_arm = "x-1.0-py3-none-macosx_11_0_arm64.whl";
    sandbox.write(for_arm, sandbox.read(&wheel));
    assert_says(
        &require(for_arm, "x86_64,arm64").expect(2).stderr,
        &[for_arm, "a platform that is not in the wheel's tag"],
    );
}

#[test]
fn the_deployment_target_raises_the_tag() {
    let sandbox = Sandbox::new();
    let universal = slices(|| Macho::dylib(LIBRARY), Some("11.0"), Some("10.9"));
    let wheel = universal_wheel(&sandbox, universal, &[]);
    for (target, tag) in [
        ("10.9", "10_9"),
        ("10.15", "10_15"),
        ("13.1", "13_0"),
        ("14", "14_0"),
    ] {
        bundle(&sandbox, &wheel, target, "-w out").expect(0);
        assert_eq!(take_tag(&sandbox), format!("macosx_{tag}_universal2"));
    }
}

#[test]
fn a_tag_for_32_bit_macs_is_not_dropped_in_silence() {
    let sandbox = Sandbox::new();
    let module = slices(Macho::bundle, None, Some("10.9"));
    let wheel = write_wheel(&sandbox, "macosx_10_9_intel", &[("x/e.so", module)]);
    assert_says(
        &bundle(&sandbox, &wheel, "", "-w out").expect(0).stdout,
        &["omits i386"],
    );
    assert_eq!(take_tag(&sandbox), "macosx_10_9_x86_64");
}
