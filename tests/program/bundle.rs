//! `dyldoc bundle`.

#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod added;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod contents;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod linux;
mod mac_contents;
mod mac_wheels;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod peers;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod platforms;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod tags;

use std::path::Path;
use std::process::Command;

use crate::support::macho::{Arch, Macho, Signing, Universal};
use crate::support::packages::{self, WHEEL, info_plist};
use crate::support::{Run, Sandbox, corpus_wheel, installed, project, snapshot, tool};

const APP: &str = "mac/Users/me/My App.app";

/// Puts a library where Homebrew would, with its link under `opt`.
fn install_keg(sandbox: &Sandbox, formula: &str, file: &str, bytes: Vec<u8>) {
    sandbox.write(
        format!("mac/opt/homebrew/Cellar/{formula}/1.0/lib/{file}"),
        bytes,
    );
    if !sandbox
        .path(format!("mac/opt/homebrew/opt/{formula}"))
        .is_symlink()
    {
        sandbox.link(
            format!("mac/opt/homebrew/opt/{formula}"),
            format!("../Cellar/{formula}/1.0"),
        );
    }
}

/// An app with a helper and a plug-in. Between them they need a framework, two libraries of one
/// name, and a library that only an inherited rpath finds, all behind Homebrew's links.
fn app_on_a_developers_mac() -> Sandbox {
    let sandbox = Sandbox::new();
    let (png, z1, z2) = (
        "/opt/homebrew/opt/png/lib/libpng.16.dylib",
        "/opt/homebrew/opt/z1/lib/libz.dylib",
        "/opt/homebrew/opt/z2/lib/libz.dylib",
    );
    let qt = "/opt/homebrew/opt/qt/lib/Qt.framework/Versions/A/Qt";
    install_keg(
        &sandbox,
        "png",
        "libpng.16.2.dylib",
        Macho::dylib(png)
            .needs(z1)
            .imports("_one", z1)
            .needs("@rpath/libdeep.dylib")
            .bytes(),
    );
    sandbox.link(
        "mac/opt/homebrew/Cellar/png/1.0/lib/libpng.16.dylib",
        "libpng.16.2.dylib",
    );
    install_keg(
        &sandbox,
        "z1",
        "libz.dylib",
        Macho::dylib(z1)
            .exports("_one")
            .signed(Signing::by_team("TEAM"))
            .bytes(),
    );
    install_keg(
        &sandbox,
        "z2",
        "libz.dylib",
        Macho::dylib(z2).exports("_two").bytes(),
    );
    install_keg(
        &sandbox,
        "deep",
        "libdeep.dylib",
        Macho::dylib("@rpath/libdeep.dylib").bytes(),
    );
    install_keg(
        &sandbox,
        "qt",
        "libbeside.dylib",
        Macho::dylib("@rpath/libbeside.dylib").bytes(),
    );
    install_keg(
        &sandbox,
        "qt",
        "Qt.framework/Versions/A/Qt",
        Macho::dylib(qt)
            .rpath("@loader_path/../../..")
            .needs("@rpath/libbeside.dylib")
            .bytes(),
    );
    install_keg(
        &sandbox,
        "qt",
        "Qt.framework/Versions/A/Helpers/render",
        Macho::executable().needs(z2).bytes(),
    );
    install_keg(
        &sandbox,
        "qt",
        "Qt.framework/Versions/A/Resources/Info.plist",
        info_plist("Qt", "11.0").into(),
    );
    for (link, target) in [
        ("Versions/Current", "A"),
        ("Qt", "Versions/Current/Qt"),
        ("Resources", "Versions/Current/Resources"),
    ] {
        sandbox.link(
            format!("mac/opt/homebrew/Cellar/qt/1.0/lib/Qt.framework/{link}"),
            target,
        );
    }
    let main = Macho::executable()
        .needs(png)
        .needs(qt)
        .needs("/usr/lib/libc++.1.dylib")
        .needs("@rpath/libown.dylib");
    let main = main
        .rpath("/opt/homebrew/opt/deep/lib")
        .rpath("/usr/lib/swift")
        .rpath("@executable_path/../Frameworks");
    sandbox.write(format!("{APP}/Contents/MacOS/main"), main.bytes());
    sandbox.write(
        format!("{APP}/Contents/Info.plist"),
        info_plist("main", "11.0"),
    );
    sandbox.write(
        format!("{APP}/Contents/Frameworks/libown.dylib"),
        Macho::dylib("@rpath/libown.dylib").bytes(),
    );
    sandbox.write(
        format!("{APP}/Contents/Helpers/helper"),
        Macho::executable().needs(z1).imports("_one", z1).bytes(),
    );
    sandbox.write(
        format!("{APP}/Contents/PlugIns/p.bundle"),
        Macho::bundle().needs(z2).imports("_two", z2).bytes(),
    );
    sandbox
}

#[test]
fn a_bundled_app_works_in_an_empty_root() {
    let sandbox = app_on_a_developers_mac();
    let (before, sources) = (snapshot(&sandbox.dir), snapshot(&sandbox.path("mac/opt")));
    sandbox
        .run(["check", "--portable", "--root", "mac", APP])
        .expect(1);
    sandbox
        .run(["bundle", "--root", "mac", APP, "--dry-run"])
        .expect(0);
    assert!(snapshot(&sandbox.dir) == before);

    sandbox.run(["bundle", "--root", "mac", APP]).expect(0);
    assert!(snapshot(&sandbox.path("mac/opt")) == sources);
    let bundled = snapshot(&sandbox.dir);
    sandbox.run(["bundle", "--root", "mac", APP]).expect(0);
    assert!(snapshot(&sandbox.dir) == bundled);

    let other = Sandbox::new();
    let moved = other.copy(sandbox.path(APP), "Applications/Moved.app");
    let audit = other
        .run([
            "check",
            "--portable",
            "--deep",
            "--root",
            ".",
            "Applications/Moved.app",
        ])
        .expect(0);
    assert_eq!(
        audit.stdout,
        "runs on macOS 11.0 and later (arm64; minimum set by render and 10 other files)\nchecked 11 binaries: 0 errors, 0 warnings\n"
    );
    assert_eq!(
        std::fs::read_link(moved.join("Contents/Frameworks/Qt.framework/Versions/Current"))
            .unwrap(),
        std::path::Path::new("A")
    );
    assert_self_contained(&moved);
    assert!(
        moved
            .join("Contents/Frameworks/Qt.framework/Resources/Info.plist")
            .is_file()
    );
    let rpaths = &other.first_slice("Applications/Moved.app/Contents/MacOS/main")["rpaths"];
    assert_eq!(
        *rpaths,
        serde_json::json!(["/usr/lib/swift", "@executable_path/../Frameworks"])
    );
    let everything = snapshot(&moved);
    let binaries: Vec<_> = everything
        .iter()
        .filter(|(_, entry)| entry.content.starts_with(b"\xcf\xfa"))
        .collect();
    assert!(
        binaries
            .iter()
            .all(|(_, entry)| !entry.content.windows(8).any(|text| text == b"homebrew"))
    );
    if let Some(python) = tool("python3") {
        let files = binaries.iter().map(|(path, _)| moved.join(path));
        Run::of(
            Command::new(python)
                .arg(project("scripts/verify-signature.py"))
                .args(files),
        )
        .expect(0);
    }

    sandbox.run(["undo"]).expect(0);
    assert!(snapshot(&sandbox.dir) == before);
}

#[test]
fn a_copy_is_bundled_and_the_input_left_alone() {
    let sandbox = app_on_a_developers_mac();
    let before = snapshot(&sandbox.path("mac"));
    sandbox
        .run(["bundle", "--root", "mac", APP, "-o", "out/Copy.app"])
        .expect(0);
    assert!(snapshot(&sandbox.path("mac")) == before);
    sandbox
        .run(["check", "--portable", "--root", "out", "out/Copy.app"])
        .expect(0);
    assert!(
        sandbox
            .run(["bundle", "--root", "mac", APP, "-o", "out/Copy.app"])
            .expect(2)
            .stderr
            .contains("already exists")
    );
}

#[test]
fn nothing_is_written_when_a_library_is_missing_unless_it_is_excluded() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "elsewhere/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    let tool = Macho::executable()
        .needs("@rpath/liba.dylib")
        .needs("@rpath/libcudart.dylib");
    sandbox.write(
        "ship/dist/bin/tool",
        tool.rpath("/Users/me/build")
            .rpath("/usr/local/cuda/lib")
            .bytes(),
    );
    let before = snapshot(&sandbox.dir);
    let errors = sandbox
        .run([
            "bundle",
            "ship/dist",
            "--search",
            "elsewhere",
            "--format",
            "json",
        ])
        .expect(1)
        .findings("error");
    assert_eq!(
        (errors.len(), &errors[0]["dependency"]),
        (1, &"@rpath/libcudart.dylib".into())
    );
    assert!(snapshot(&sandbox.dir) == before);
    sandbox
        .run([
            "bundle",
            "ship/dist",
            "--search",
            "elsewhere",
            "--exclude",
            "libcudart*",
        ])
        .expect(0);
    assert!(sandbox.path("ship/dist/lib/liba.dylib").is_file());
    assert_eq!(
        sandbox.first_slice("ship/dist/bin/tool")["rpaths"],
        serde_json::json!(["/usr/local/cuda/lib"])
    );
}

#[test]
fn short_names_share_an_rpath_where_direct_ones_do_not_fit() {
    let sandbox = Sandbox::new();
    let names = ["a", "b", "c", "d"].map(|letter| format!("/x/lib{letter}.dylib"));
    names
        .iter()
        .for_each(|name| drop(sandbox.write(&name[1..], Macho::dylib(name).bytes())));
    let tool = names.iter().fold(Macho::executable(), Macho::needs);
    sandbox.write("dist/bin/tool", tool.clone().padding(0).bytes());
    let errors = sandbox
        .run(["bundle", "--root", ".", "dist", "--format", "json"])
        .expect(1)
        .findings("error");
    assert_eq!(errors[0]["code"], "header-full");
    assert!(!sandbox.path("dist/lib").exists());
    sandbox.write("dist/a/very/deep/directory/tool", tool.padding(80).bytes());
    std::fs::remove_file(sandbox.path("dist/bin/tool")).unwrap();
    sandbox.run(["bundle", "--root", ".", "dist"]).expect(0);
    assert_eq!(
        sandbox.first_slice("dist/a/very/deep/directory/tool")["rpaths"],
        serde_json::json!(["@loader_path/../../../../lib"])
    );
}

fn bundle_at_epoch(sandbox: &Sandbox, epoch: &str, dir: &str) -> Vec<u8> {
    Run::of(
        sandbox
            .command()
            .env("SOURCE_DATE_EPOCH", epoch)
            .args(["bundle", "--root", ".", WHEEL, "-o", dir]),
    )
    .expect(0);
    sandbox.read(&format!("{dir}/{WHEEL}"))
}

fn mode_and_year(zip: &mut zip::ZipArchive<std::io::Cursor<Vec<u8>>>, name: &str) -> (u32, u16) {
    zip.by_name(name)
        .map(|file| {
            (
                file.unix_mode().unwrap() & 0o777,
                file.last_modified().unwrap().year(),
            )
        })
        .unwrap()
}

#[test]
fn a_wheel_keeps_its_modes_and_comes_out_the_same_each_time() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "opt/x/liba.dylib",
        Macho::dylib("/opt/x/liba.dylib").bytes(),
    );
    let original = packages::wheel([
        (
            "demo/ext.so",
            Macho::bundle().needs("/opt/x/liba.dylib").bytes(),
        ),
        ("demo/a,b.txt", b"x".into()),
    ]);
    sandbox.write(WHEEL, &original);
    let first = bundle_at_epoch(&sandbox, "1700000000", "one");
    assert!(
        first == bundle_at_epoch(&sandbox, "1700000000", "two")
            && first != bundle_at_epoch(&sandbox, "1600000000", "three")
    );
    let mut zip = zip::ZipArchive::new(std::io::Cursor::new(first)).unwrap();
    assert_eq!(
        ["demo/ext.so", "demo/a,b.txt", "demo/.dylibs/liba.dylib"]
            .map(|name| mode_and_year(&mut zip, name)),
        [(0o755, 2023), (0o640, 2023), (0o644, 2023)]
    );
    if let Some(venv) = installed("venv") {
        Run::of(
            Command::new(venv.join("bin/wheel"))
                .arg("unpack")
                .arg(format!("one/{WHEEL}"))
                .current_dir(&sandbox.dir),
        )
        .expect(0);
    }
    sandbox.run(["bundle", "--root", ".", WHEEL]).expect(0);
    sandbox.run(["check", "--portable", WHEEL]).expect(0);
    sandbox.run(["undo"]).expect(0);
    assert!(std::fs::read(sandbox.path(WHEEL)).unwrap() == original);
}

#[test]
fn lightgbm_is_bundled_with_a_real_libomp() {
    let (Some(wheel), Some(torch), Some(venv)) = (
        corpus_wheel("lightgbm"),
        installed("corpus/unpacked/torch"),
        installed("venv"),
    ) else {
        return;
    };
    let sandbox = Sandbox::new();
    let name = wheel.file_name().unwrap().to_str().unwrap();
    sandbox.copy(&wheel, name);
    sandbox.copy(
        torch.join("torch/lib/libomp.dylib"),
        "mac/opt/homebrew/opt/libomp/lib/libomp.dylib",
    );
    sandbox
        .run(["check", "--portable", "--root", "mac", name])
        .expect(1);
    sandbox.run(["bundle", "--root", "mac", name]).expect(0);
    assert_eq!(
        sandbox
            .run(["check", "--portable", "--deep", name])
            .expect(0)
            .stdout,
        "runs on macOS 12.0 and later (arm64; minimum set by lib_lightgbm.dylib)\nchecked 2 binaries: 0 errors, 0 warnings\n"
    );
    Run::of(
        Command::new(venv.join("bin/wheel"))
            .args(["unpack", name])
            .current_dir(&sandbox.dir),
    )
    .expect(0);
    assert!(
        sandbox
            .path("lightgbm-4.5.0/lightgbm/.dylibs/libomp.dylib")
            .is_file()
    );
}

/// Bundles `dist`, and audits a copy of the result in an empty root.
fn bundle_and_move(sandbox: &Sandbox, flags: &[&str]) -> Sandbox {
    sandbox
        .run([&["bundle", "--root", ".", "dist"], flags].concat())
        .expect(0);
    let other = Sandbox::new();
    other.copy(sandbox.path("dist"), "moved");
    other
        .run([
            "check",
            "--portable",
            "--deny",
            "not-portable,needs-preload,weak-library-missing",
            "--root",
            ".",
            "moved",
        ])
        .expect(0);
    assert_self_contained(&other.path("moved"));
    other
}

/// Follows each name as LLVM's `otool` reads it, so that `bundle` is not judged by its own proof
/// alone.
fn assert_self_contained(tree: &Path) {
    let Some(otool) = tool("llvm-otool-19") else {
        return;
    };
    let is_binary =
        |bytes: &[u8]| bytes.starts_with(b"\xcf\xfa") || bytes.starts_with(b"\xca\xfe\xba\xbe");
    let everything = snapshot(tree);
    let files: Vec<_> = everything
        .iter()
        .filter(|(_, entry)| is_binary(&entry.content))
        .collect();
    assert!(!files.is_empty());
    let mut needs = Vec::new();
    let mut rpaths = Vec::new();
    for file in files.iter().map(|(path, _)| tree.join(path)) {
        let dir = file.parent().unwrap().to_str().unwrap();
        let listing = Run::of(Command::new(&otool).arg("-l").arg(&file))
            .expect(0)
            .stdout;
        for command in listing
            .split("Load command")
            .filter(|command| !command.contains("LC_ID_DYLIB"))
        {
            let field = |label| {
                command
                    .split_once(label)
                    .map(|(_, rest)| rest.split(" (offset").next().unwrap())
            };
            let expand = |text: &str| {
                text.replace("@loader_path", dir)
                    .replace("@executable_path", dir)
            };
            needs.extend(field(" name ").map(expand));
            rpaths.extend(field(" path ").map(expand));
        }
    }
    let is_inside = |path: &str| {
        Path::new(path)
            .canonicalize()
            .is_ok_and(|real| real.starts_with(tree))
    };
    for name in needs.iter().filter(|name| !name.starts_with("/usr/lib/")) {
        let mut through_rpaths = rpaths.iter().map(|rpath| name.replace("@rpath", rpath));
        assert!(
            is_inside(name) || through_rpaths.any(|path| is_inside(&path)),
            "{name} is not in the tree"
        );
    }
}

#[test]
#[should_panic = "libgone.dylib is not in the tree"]
fn the_outside_judge_notices_a_missing_library() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "tool",
        Macho::executable()
            .rpath("@loader_path")
            .needs("@rpath/libgone.dylib")
            .bytes(),
    );
    assert_self_contained(&sandbox.dir);
    assert!(
        tool("llvm-otool-19").is_some(),
        "skipped, though libgone.dylib is not in the tree"
    );
}

#[test]
fn a_wheel_loses_only_the_signatures_of_its_record_and_says_so() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "opt/x/liba.dylib",
        Macho::dylib("/opt/x/liba.dylib").bytes(),
    );
    let module = (
        "demo/ext.so",
        Macho::bundle().needs("/opt/x/liba.dylib").bytes(),
    );
    let (text, signature) = (
        "demo-1.0.dist-info/RECORD.txt",
        "demo-1.0.dist-info/RECORD.jws",
    );
    sandbox.write(
        WHEEL,
        packages::wheel([module, (text, b"keep".into()), (signature, b"{}".into())]),
    );
    assert!(
        sandbox
            .run(["bundle", "--root", ".", WHEEL])
            .expect(0)
            .stdout
            .contains("RECORD.jws is removed")
    );
    let mut zip = zip::ZipArchive::new(std::fs::File::open(sandbox.path(WHEEL)).unwrap()).unwrap();
    assert!(zip.by_name(text).is_ok() && zip.by_name(signature).is_err());
}

#[test]
fn an_unpacked_wheel_gets_a_true_record() {
    let Some(venv) = installed("venv") else {
        return;
    };
    let sandbox = Sandbox::new();
    sandbox.write(
        "opt/x/liba.dylib",
        Macho::dylib("/opt/x/liba.dylib").bytes(),
    );
    sandbox.write("tree/demo/__init__.py", "");
    sandbox.write(
        "tree/demo/ext.so",
        Macho::bundle().needs("/opt/x/liba.dylib").bytes(),
    );
    sandbox.write(
        "tree/demo-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nTag: py3-none-macosx_11_0_arm64\n",
    );
    let run = |program: &str, words: &[&str]| {
        Run::of(
            Command::new(venv.join(program))
                .args(words)
                .current_dir(&sandbox.dir),
        )
        .expect(0)
    };
    run("bin/wheel", &["pack", "tree"]);
    run("bin/wheel", &["unpack", WHEEL]);
    let before = snapshot(&sandbox.dir);
    sandbox.run(["bundle", "--root", ".", "demo-1.0"]).expect(0);
    let bundled = Sandbox::new();
    bundled.copy(sandbox.path("demo-1.0"), "tree");
    sandbox.run(["undo"]).expect(0);
    assert!(snapshot(&sandbox.dir) == before);
    // `wheel unpack` checks each file against RECORD, which `zipfile` packs as it is.
    let parts = ["demo", "demo-1.0.dist-info"]
        .map(|part| bundled.path("tree").join(part).display().to_string());
    run(
        "bin/python",
        &["-m", "zipfile", "-c", WHEEL, &parts[0], &parts[1]],
    );
    run("bin/wheel", &["unpack", WHEEL, "-d", "again"]);
    assert!(
        sandbox
            .path("again/demo-1.0/demo/.dylibs/liba.dylib")
            .is_file()
    );
}

#[test]
fn a_path_that_spells_the_trees_own_name_is_rewritten() {
    let sandbox = Sandbox::new();
    let tool = Macho::executable()
        .rpath("@loader_path/../dist/lib")
        .needs("@rpath/liba.dylib");
    sandbox.write(
        "dist/tool",
        tool.needs("@loader_path/../dist/lib/libb.dylib").bytes(),
    );
    sandbox.write(
        "dist/lib/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox.write(
        "dist/lib/libb.dylib",
        Macho::dylib("@rpath/libb.dylib").bytes(),
    );
    sandbox
        .run(["check", "--portable", "--root", ".", "dist"])
        .expect(1);
    bundle_and_move(&sandbox, &[]);
}

#[test]
fn links_that_a_move_would_break_are_mended() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "opt/x/libb.dylib",
        Macho::dylib("/opt/x/libb.dylib").bytes(),
    );
    sandbox.write(
        "opt/x/p.so",
        Macho::bundle().needs("@loader_path/libb.dylib").bytes(),
    );
    sandbox.link("dist/plugins/p.so", "/opt/x/p.so");
    sandbox.write(
        "dist/lib/liba.1.2.dylib",
        Macho::dylib("@rpath/liba.1.dylib").bytes(),
    );
    sandbox.link("dist/lib/liba.1.dylib", "/dist/lib/liba.1.2.dylib");
    sandbox.write(
        "dist/tool",
        Macho::executable()
            .needs("@loader_path/lib/liba.1.dylib")
            .bytes(),
    );
    let before = snapshot(&sandbox.dir);
    assert_eq!(
        sandbox
            .run([
                "check",
                "--portable",
                "--root",
                ".",
                "dist",
                "--format",
                "json"
            ])
            .findings("error")
            .len(),
        2
    );
    assert!(
        bundle_and_move(&sandbox, &[])
            .path("moved/plugins/p.so")
            .symlink_metadata()
            .unwrap()
            .is_file()
    );
    sandbox.run(["undo"]).expect(0);
    assert!(snapshot(&sandbox.dir) == before);
}

#[test]
fn a_second_run_uses_the_first_ones_copies() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "opt/x/liba.dylib",
        Macho::dylib("/opt/x/liba.dylib").bytes(),
    );
    sandbox.write(
        "dist/tool",
        Macho::executable().needs("/opt/x/liba.dylib").bytes(),
    );
    bundle_and_move(&sandbox, &[]);
    sandbox.write(
        "dist/p.so",
        Macho::bundle().needs("/opt/x/liba.dylib").bytes(),
    );
    assert_eq!(
        bundle_and_move(&sandbox, &[])
            .path("moved/lib")
            .read_dir()
            .unwrap()
            .count(),
        1
    );
}

#[test]
fn two_frameworks_of_one_name_stay_apart() {
    let sandbox = Sandbox::new();
    let (own, outside) = (
        "@rpath/F.framework/Versions/A/F",
        "/opt/x/F.framework/Versions/A/F",
    );
    sandbox.write(
        &outside[1..],
        Macho::dylib(outside).exports("_theirs").bytes(),
    );
    sandbox.write(
        "dist/lib/F.framework/Versions/A/F",
        Macho::dylib(own).exports("_ours").bytes(),
    );
    let tool = Macho::executable()
        .rpath("@loader_path/lib")
        .needs(outside)
        .needs(own);
    sandbox.write(
        "dist/tool",
        tool.imports("_theirs", outside)
            .imports("_ours", own)
            .bytes(),
    );
    bundle_and_move(&sandbox, &[]);
}

#[test]
fn what_the_search_finds_is_shipped_with_all_that_it_needs() {
    let sandbox = Sandbox::new();
    let both = |image: Macho| Universal::of([image.clone(), image.arch(Arch::X86_64)]).bytes();
    sandbox.write(
        "opt/found/liba.dylib",
        both(Macho::dylib("@rpath/liba.dylib").needs("/opt/x/libu.dylib")),
    );
    sandbox.write("opt/x/libu.dylib", both(Macho::dylib("/opt/x/libu.dylib")));
    sandbox.write(
        "opt/found/libw.dylib",
        Macho::dylib("@rpath/libw.dylib")
            .needs("@loader_path/liba.dylib")
            .bytes(),
    );
    sandbox.write(
        "opt/found/libi.dylib",
        Macho::dylib("@rpath/libi.dylib")
            .needs("@rpath/libj.dylib")
            .bytes(),
    );
    sandbox.write(
        "opt/inherited/libj.dylib",
        Macho::dylib("@rpath/libj.dylib").bytes(),
    );
    sandbox.write(
        "dist/tool",
        Macho::executable()
            .rpath("/opt/inherited")
            .needs("@rpath/libi.dylib")
            .bytes(),
    );
    let plugin = Macho::bundle()
        .rpath("@executable_path/../Frameworks")
        .needs("@rpath/liba.dylib");
    sandbox.write(
        "dist/p.so",
        plugin.needs_weakly("@rpath/libw.dylib").bytes(),
    );
    sandbox.write(
        "dist/q.so",
        Macho::bundle().needs("@rpath/libj.dylib").bytes(),
    );
    sandbox.run(["bundle", "--root", ".", "dist"]).expect(1);
    assert_eq!(
        bundle_and_move(&sandbox, &["--search", "opt/found"])
            .path("moved/lib")
            .read_dir()
            .unwrap()
            .count(),
        5
    );
}

#[test]
fn no_path_is_written_through_a_wheels_data_dir() {
    let sandbox = Sandbox::new();
    let module = Macho::bundle()
        .rpath("@loader_path/../../..")
        .needs("@rpath/libq.dylib");
    sandbox.write(
        WHEEL,
        packages::wheel([
            ("demo/e.so", module.bytes()),
            (
                "demo-1.0.data/data/lib/libq.dylib",
                Macho::dylib("@rpath/libq.dylib").bytes(),
            ),
        ]),
    );
    let before = snapshot(&sandbox.dir);
    sandbox.run(["check", WHEEL]).expect(2);
    sandbox.run(["bundle", WHEEL]).expect(1);
    assert!(snapshot(&sandbox.dir) == before);
}

/// macOS 13.3 to 13.x go on without an `@rpath` library when there is no rpath at all, and stop
/// only at its symbols.
#[test]
fn a_library_that_dyld_skips_is_bundled_and_supplied_all_the_same() {
    let sandbox = Sandbox::new();
    let name = "@rpath/libfern.dylib";
    let program = Macho::executable().needs(name);
    sandbox.write("tree/tool", program.bytes());
    sandbox.write("importer", program.imports("_fern", name).bytes());
    let options = ["--macos=13.5", "--search=libs"];
    std::fs::create_dir(sandbox.path("libs")).unwrap();
    sandbox
        .run([&["bundle", "tree"][..], &options].concat())
        .expect(1);

    sandbox.write(
        "libs/libfern.dylib",
        Macho::dylib(name).exports("_fern").bytes(),
    );
    sandbox
        .run([&["bundle", "tree"][..], &options].concat())
        .expect(0);
    sandbox
        .run(["check", "--portable", "--macos=26", "tree"])
        .expect(0);
    let run = sandbox
        .run([&["run", "-n"][..], &options, &["./importer"]].concat())
        .expect(0);
    assert!(
        run.stderr.contains("cannot load libfern.dylib; starting"),
        "{}",
        run.stderr
    );
}
