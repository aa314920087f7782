//! The options and environment variables that `docs/bundling.md` calls the same as a peer's. Each
//! case runs the peer and dyldoc on one wheel, and compares what they write.

use std::process::Command;

use super::linux::Workshop;
use super::mac_wheels::write_wheel;
use crate::support::elf::ANSWER;
use crate::support::macho::{Arch, Macho, Universal};
use crate::support::packages::only_file;
use crate::support::{Run, Sandbox, apple_tool, installed};

#[derive(Debug, PartialEq)]
struct Wheel {
    tags: Vec<String>,
    /// The copies' names, without their hashes and endings.
    copies: Vec<String>,
    /// The time that all the entries have, if they have one.
    time: Option<String>,
}

/// Runs a command that ends in `-w`. `None` if it fails.
fn result(sandbox: &Sandbox, command: &mut Command, wheel: &str, case: &str) -> Option<Wheel> {
    command.current_dir(&sandbox.dir).args(["out", wheel]);
    for word in case.split_whitespace() {
        let word = word.replace("HERE", sandbox.dir.to_str().unwrap());
        match word.split_once('=') {
            Some((variable, value)) => command.env(variable, value),
            None => command.arg(word),
        };
    }
    if Run::of(command).status != 0 {
        let _ = std::fs::remove_dir_all(sandbox.path("out"));
        return None;
    }
    let name = only_file(&sandbox.path("out"));
    let file = std::fs::File::open(sandbox.path("out").join(&name)).unwrap();
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    let mut zip = zip::ZipArchive::new(file).unwrap();
    let (mut copies, mut times) = (Vec::new(), Vec::new());
    for index in 0..zip.len() {
        let entry = zip.by_index(index).unwrap();
        times.push(entry.last_modified().unwrap().to_string());
        if let Some((_, copy)) = str::from_utf8(entry.name_raw())
            .unwrap()
            .split_once("libs/lib")
        {
            copies.push(copy.split(['-', '.']).next().unwrap().to_owned());
        }
    }
    copies.sort();
    times.dedup();
    let tags = name.trim_end_matches(".whl").rsplit('-').next().unwrap();
    Some(Wheel {
        tags: tags.split('.').map(String::from).collect(),
        copies,
        time: (case.contains("SOURCE_DATE_EPOCH") && times.len() == 1).then(|| times.remove(0)),
    })
}

/// Each case has environment variables and flags, and whether the peer accepts it.
#[track_caller]
fn compare(sandbox: &Sandbox, peer: impl Fn() -> Command, wheel: &str, cases: &[(&str, bool)]) {
    for &(case, is_accepted) in cases {
        let theirs = result(sandbox, &mut peer(), wheel, case);
        assert_eq!(theirs.is_some(), is_accepted, "{case}");
        let mut ours = result(
            sandbox,
            sandbox.command().args(["bundle", "-w"]),
            wheel,
            case,
        );
        // auditwheel repeats the tag of --plat beside the oldest that is true.
        if let (Some(ours), Some(theirs)) = (&mut ours, &theirs)
            && !case.contains("--only-plat")
        {
            let is_asked = |tag: &&String| case.contains(*tag) && !ours.tags.contains(tag);
            let asked: Vec<String> = theirs.tags.iter().filter(is_asked).cloned().collect();
            ours.tags.extend(asked);
        }
        assert_eq!(ours, theirs, "{case}");
    }
}

fn with_path(program: &str, directories: &[std::path::PathBuf]) -> Command {
    let mut command = Command::new(directories[0].join(program));
    let system = ["/usr/bin".into(), "/bin".into()];
    let path = std::env::join_paths(directories.iter().chain(&system)).unwrap();
    command.env_clear().env("PATH", path);
    command
}

#[test]
fn auditwheels_options_give_its_results() {
    let Some(shop) = Workshop::new() else { return };
    let sandbox = &shop.sandbox;
    sandbox.library("vendor/libinner.so.1", "int inner;", "");
    let source = format!(
        "{ANSWER} int getentropy(void *, long); int f(void) {{ return getentropy(0, 0); }}"
    );
    sandbox.library("build/libanswer.so", &source, "vendor/libinner.so.1 -lc");
    let wheel = shop.wheel_of_module("x", "", &shop.flags_for("build", "answer"));
    let auditwheel = || {
        let mut command = with_path("auditwheel", std::slice::from_ref(&shop.tools));
        command.args(["repair", "-w"]);
        command
    };
    // Its search for a missing library must not find this one.
    let hidden = tempfile::tempdir().unwrap();
    let vendor = hidden.path().join("vendor");
    std::fs::rename(sandbox.path("vendor"), &vendor).unwrap();
    let found = format!("AUDITWHEEL_LD_LIBRARY_PATH={}", vendor.display());
    let cases = [
        ("", true),
        ("SOURCE_DATE_EPOCH=1000000001", true),
        ("--plat manylinux_2_28_x86_64", true),
        ("--plat manylinux_2_28_x86_64 --only-plat", true),
        ("--plat manylinux_2_24_x86_64", false),
        ("AUDITWHEEL_PLAT=manylinux_2_31_x86_64 --only-plat", true),
        ("AUDITWHEEL_PLAT=manylinux2014_x86_64", false),
        ("AUDITWHEEL_PLAT=manylinux2014_x86_64 --plat auto", true),
        ("--exclude libinner.so.1", true),
        ("--exclude libinner.so.[2-9]", true),
        ("--exclude */vendor/*", true),
        ("--exclude HERE/build/*", true),
    ]
    .map(|(case, is_accepted)| (format!("{found} {case}"), is_accepted));
    let mut cases: Vec<(&str, bool)> = cases
        .iter()
        .map(|(case, accepted)| (&**case, *accepted))
        .collect();
    cases.push(("", false));
    compare(sandbox, auditwheel, &wheel, &cases);
}

#[test]
fn delocates_options_give_its_results() {
    let (Some(venv), Some(signer)) = (
        installed("venv/bin"),
        installed("cctools/bin/sigtool-codesign"),
    ) else {
        return;
    };
    let sandbox = Sandbox::new();
    sandbox.link("tools/codesign", signer);
    for name in ["otool", "install_name_tool", "lipo"] {
        let Some(program) = apple_tool(name) else {
            return;
        };
        sandbox.link(format!("tools/{name}"), program);
    }
    let delocate = || {
        let directories = [
            venv.clone(),
            sandbox.path("tools"),
            installed("cctools/bin").unwrap(),
        ];
        let mut command = with_path("delocate-wheel", &directories);
        command.arg("-w");
        command
    };
    let universal = |image: Macho| {
        let slices = [(Arch::Arm64, "11.0"), (Arch::X86_64, "10.13")];
        Universal::of(
            slices.map(|(arch, min_os)| image.clone().arch(arch).min_os(min_os).padding(1000)),
        )
        .bytes()
    };
    let [outer, vendor] =
        ["build/libouter.dylib", "vendor"].map(|path| sandbox.path(path).display().to_string());
    let inner = "@rpath/libinner.dylib";
    sandbox.write("vendor/libinner.dylib", universal(Macho::dylib(inner)));
    sandbox.write(
        &outer,
        universal(Macho::dylib(&outer).rpath(&vendor).needs(inner)),
    );
    let module = [("x/e.so", universal(Macho::bundle().needs(&outer)))];
    let wheel = write_wheel(&sandbox, "macosx_10_9_universal2", &module);
    let cases = [
        ("", true),
        ("SOURCE_DATE_EPOCH=1000000000", true),
        ("MACOSX_DEPLOYMENT_TARGET=10.15", true),
        ("MACOSX_DEPLOYMENT_TARGET=13.1", true),
        ("MACOSX_DEPLOYMENT_TARGET=10.9", false),
        ("--require-archs x86_64,arm64", true),
        ("--require-archs arm64", true),
        ("--require-archs intel", false),
        ("--exclude inner", true),
        ("--exclude vendor", true),
        ("--exclude libouter", true),
    ];
    compare(&sandbox, delocate, &wheel, &cases);

    sandbox.write(&outer, Macho::dylib(&outer).padding(1000).bytes());
    compare(
        &sandbox,
        delocate,
        &wheel,
        &[("--require-archs x86_64,arm64", false)],
    );
}
