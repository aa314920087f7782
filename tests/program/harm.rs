//! No write leaves a user worse off, and every printed command works as printed. The real loader is the judge.
#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

#[path = "support/commands.rs"]
mod commands;
mod common;
#[path = "support/elf.rs"]
mod elf;
mod support;

use std::fs;

use commands::Way;
use common::{Run, Sandbox, skip, tool};
use elf::{ANSWER, Workshop, trace};
use support::macho::{Arch, Macho, Signing, Universal};
use support::packages::{info_plist, state_of};

/// `a/bin/p` needs `a/lib/libanswer.so`, and has no way to it.
fn broken_program() -> Option<Workshop> {
    let shop = Workshop::new()?;
    shop.library("a/lib/libanswer.so", ANSWER, "");
    shop.program("a/bin/p", "a/lib/libanswer.so");
    Some(shop)
}

#[test]
fn under_portable_the_shipped_copy_wins() {
    for (own_place, other_place) in [("t/lib", "t/lib"), ("build", "t/lib"), ("build", "build")] {
        let Some(shop) = Workshop::new() else { return };
        let system = shop.sh("gcc -print-file-name=libgcc_s.so.1").stdout;
        for folder in [own_place, "t/lib"] {
            shop.library(&format!("{folder}/libanswer.so"), ANSWER, "");
        }
        for folder in [other_place, "t/lib"] {
            shop.write(
                format!("{folder}/libgcc_s.so.1"),
                fs::read(system.trim()).unwrap(),
            );
        }
        let rpath = format!("-Wl,-rpath,{}", shop.path(own_place).display());
        shop.program(
            "t/bin/t",
            &format!("t/lib/libanswer.so t/lib/libgcc_s.so.1 {rpath}"),
        );
        shop.start("t/bin/t").expect(0);
        shop.doctor("fix --portable t").expect(0);
        fs::rename(shop.path("t"), shop.path("moved")).unwrap();
        let loaded = trace(&mut shop.real("moved/bin/t")).unwrap();
        assert_eq!(
            loaded[..2],
            ["libanswer.so", "libgcc_s.so.1"].map(|leaf| shop.path("moved/lib").join(leaf))
        );
    }
}

#[test]
fn portable_leaves_a_working_program_alone_when_its_library_is_not_shipped() {
    let Some(shop) = Workshop::new() else { return };
    shop.library("x/y/outside/libanswer.so", ANSWER, "");
    let outside = shop.path("x/y/outside").display().to_string();
    shop.program(
        "t/tool",
        &format!("x/y/outside/libanswer.so -Wl,-rpath,/nowhere:{outside}"),
    );
    let before = state_of(&shop.dir);
    // The variable would hide the damage, but only in this shell.
    for flags in [String::new(), format!("--env=LD_LIBRARY_PATH={outside}")] {
        let run = shop.doctor(&format!("fix --portable t {flags}")).expect(1);
        assert_eq!(run.json()["plan"]["written"], false);
        assert!(state_of(&shop.dir) == before);
    }
    shop.doctor("fix --portable t --exclude libanswer")
        .expect(0);
    assert_eq!(shop.dynamic("t/tool", "RUNPATH"), [outside]);
    shop.start("t/tool").expect(0);
}

#[test]
fn a_program_that_was_not_named_keeps_working() {
    let Some(shop) = Workshop::new() else { return };
    // `good` brings its own libzed.so. A run path in the shared library would come first, and lead to another.
    shop.library("t/private/deep/down/below/libzed.so", ANSWER, "");
    shop.library("t/lib/libzed.so", "int other;", "");
    shop.library("t/lib/libshared.so", "", "t/lib/libzed.so");
    let good = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../private/deep/down/below:$ORIGIN/../lib";
    shop.library(
        "t/lib/libuser.so",
        "int answer(void); void *p = answer;",
        "",
    );
    let flags = format!("t/lib/libshared.so t/lib/libuser.so {good} -Wl,--allow-shlib-undefined");
    shop.compile("gcc", "t/bin/good", "int main(void) {}", &flags);
    shop.compile(
        "gcc",
        "t/bin/bad",
        "int main(void) {}",
        "t/lib/libshared.so -Wl,-rpath,$ORIGIN/../lib,--allow-shlib-undefined",
    );
    shop.start("t/bin/good").expect(0);
    let run = shop.doctor("fix t/bin/bad");
    shop.start("t/bin/good").expect(0);
    assert!(
        run.status == 1 && run.stdout.contains("would then lack the symbol answer"),
        "{}",
        run.stdout
    );
}

#[test]
fn an_ios_app_is_told_to_embed_its_framework() {
    let sandbox = Sandbox::new();
    let name = "@rpath/sprite.framework/sprite";
    sandbox.write(
        "Users/me/Build/more/sprite.framework/sprite",
        for_ios(Macho::dylib(name)).bytes(),
    );
    let main = for_ios(Macho::executable())
        .rpath("@executable_path/Frameworks")
        .needs(name);
    sandbox.write("Users/me/Build/Pebble.app/Pebble", main.bytes());
    sandbox.write(
        "Users/me/Build/Pebble.app/Info.plist",
        info_plist("Pebble", "13.0"),
    );
    let words = |command| {
        [
            command,
            "Users/me/Build/Pebble.app",
            "--root",
            ".",
            "--search",
            "Users/me/Build",
        ]
    };
    let before = state_of(&sandbox.dir);
    sandbox.run(words("fix")).expect(1);
    assert!(state_of(&sandbox.dir) == before);
    let Some(outcome) = Way::ByHand.follow(&sandbox, &sandbox.run(words("why")).expect(1).stdout)
    else {
        return;
    };
    outcome.unwrap();
    sandbox
        .run(["check", "--portable", "Users/me/Build/Pebble.app"])
        .expect(0);
}

fn for_ios(image: Macho) -> Macho {
    image.platform(support::macho::Platform::Ios)
}

#[test]
fn what_the_systems_package_manager_owns_needs_consent() {
    for (folder, is_owned) in [
        ("usr", true),
        ("opt/vendor", true),
        ("opt/mine", false),
        ("usr/local", false),
    ] {
        let Some(shop) = Workshop::new() else { return };
        let program = format!("root/{folder}/bin/prog");
        shop.library("root/srv/libanswer.so", ANSWER, "");
        shop.program(&program, "root/srv/libanswer.so");
        shop.write(
            "root/var/lib/dpkg/info/vendor.list",
            "/opt\n/opt/vendor/bin/prog\n",
        );
        let before = shop.read(&program);
        let line = format!("fix {program} --root root --search root/srv");
        let run = shop.doctor(&line).expect(is_owned.into());
        assert_eq!(
            (
                shop.read(&program) == before,
                run.stdout.contains("--edit-managed")
            ),
            (is_owned, is_owned)
        );
        shop.doctor(&format!("{line} --edit-managed")).expect(0);
    }
}

#[test]
fn an_elf_file_is_not_taken_for_another_spelling() {
    let Some(shop) = broken_program() else { return };
    let before = state_of(&shop.dir);
    for line in ["fix a/bin/P", "fix A", "why a/BIN/p", "check A"] {
        assert!(
            shop.doctor(line).expect(2).stderr.contains("letter case"),
            "{line}"
        );
    }
    assert!(state_of(&shop.dir) == before);
}

#[test]
fn a_program_with_capabilities_gets_a_run_path_that_counts_in_secure_mode() {
    let (Some(shop), Some(setpriv)) = (broken_program(), tool("setpriv")) else {
        return;
    };
    let bind_service: Vec<u8> = [0x0200_0001_u32, 1 << 10, 0, 0, 0]
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .collect();
    if xattr::set(shop.path("a/bin/p"), "security.capability", &bind_service).is_err() {
        return skip("the right to grant capabilities").unwrap_or(());
    }
    shop.sh("chmod -R a+rX ..");
    assert!(
        !shop
            .run(["why", "a/bin/p"])
            .expect(1)
            .stdout
            .contains("patchelf")
    );
    shop.doctor("fix a/bin/p").expect(0);
    assert_eq!(
        xattr::get(shop.path("a/bin/p"), "security.capability").unwrap(),
        Some(bind_service)
    );
    Run::of(shop.real(setpriv).args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "a/bin/p",
    ]))
    .expect(0);
}

/// Builds a broken tree, and returns dyldoc's options for it.
type Fault = fn(&Workshop) -> &'static str;

const ELF_FAULTS: &[(&str, Fault)] = &[
    ("two libraries in two folders", |shop| {
        shop.library("a/lib/one/libanswer.so", ANSWER, "");
        shop.library("a/lib/two/libother.so", "", "");
        shop.program("a/bin/p", "a/lib/one/libanswer.so a/lib/two/libother.so");
        ""
    }),
    (
        "a library that needs another, in a read-only file",
        |shop| {
            shop.library("a/lib/deep/libother.so", "", "");
            shop.library("a/lib/libanswer.so", ANSWER, "a/lib/deep/libother.so");
            shop.program("a/bin/p", "a/lib/libanswer.so -Wl,-rpath,/gone");
            shop.chmod("a/bin/p", 0o555);
            ""
        },
    ),
    ("a Mac's token", |shop| {
        shop.library("a/lib/libanswer.so", ANSWER, "");
        shop.program(
            "a/bin/p",
            "a/lib/libanswer.so -Wl,--disable-new-dtags,-rpath,@loader_path/../lib",
        );
        ""
    }),
    ("a lost link", |shop| {
        shop.library("a/lib/libanswer.so.1", ANSWER, "");
        shop.program("a/bin/p", "a/lib/libanswer.so.1 -Wl,-rpath,$ORIGIN/../lib");
        shop.sh("mv a/lib/libanswer.so.1 a/lib/libanswer.so.1.2");
        ""
    }),
    ("an orphaned version need", |shop| {
        shop.versioned_library("a/lib/libanswer.so", ANSWER, "V1 { global: *; };");
        shop.program("a/bin/p", "a/lib/libanswer.so");
        shop.patch("a/bin/p", |file| file.remove_needed("libanswer.so"));
        ""
    }),
    ("the builder's interpreter", |shop| {
        shop.compile(
            "gcc",
            "a/bin/p",
            "int main(void) {}",
            "-Wl,--dynamic-linker=/nix/gone/ld-linux-x86-64.so.2",
        );
        ""
    }),
    ("a root", |shop| {
        shop.library("a/lib/libanswer.so", ANSWER, "");
        shop.program("a/bin/p", "a/lib/libanswer.so");
        "--root ."
    }),
];

#[test]
fn the_real_loader_starts_a_program_after_each_printed_command() {
    let ways = [
        ("why a/bin/p", Way::Dyldoc),
        ("why a/bin/p", Way::ByHand),
        ("check a", Way::ByHand),
    ];
    for ((name, build), (command, way)) in ELF_FAULTS
        .iter()
        .flat_map(|fault| ways.map(|way| (fault, way)))
    {
        let Some(shop) = Workshop::new() else { return };
        let line = format!("{command} {}", build(&shop));
        assert!(
            !shop
                .real("a/bin/p")
                .output()
                .is_ok_and(|output| output.status.success()),
            "{name}"
        );
        let printed = shop.run(line.split_whitespace()).expect(1).stdout;
        let Some(outcome) = way.follow(&shop, &printed) else {
            return;
        };
        outcome.unwrap_or_else(|fault| panic!("{name}: {fault}"));
        assert_eq!(shop.start("a/bin/p").status, 0, "{name}\n{printed}");
    }
}

#[test]
fn a_file_with_a_payload_is_offered_no_edit() {
    let Some(shop) = broken_program() else { return };
    shop.patch("a/bin/p", |file| file.0.extend(b"PAYLOAD!"));
    for line in ["why a/bin/p", "check a", "fix a/bin/p"] {
        let printed = shop.run(line.split(' ')).expect(1).stdout;
        assert!(
            !printed.contains("patchelf") && !printed.contains("dyldoc fix a"),
            "{printed}"
        );
    }
    let remark = shop.run(["run", "--", "a/bin/p"]).expect(0).stderr;
    assert!(
        remark.contains("LD_LIBRARY_PATH") && !remark.contains("dyldoc fix"),
        "{remark}"
    );
}

#[test]
fn no_run_path_is_suggested_for_a_folder_with_a_colon() {
    let Some(shop) = Workshop::new() else { return };
    shop.library("a/x:y/libanswer.so", ANSWER, "");
    shop.program("a/bin/p", "a/x:y/libanswer.so");
    let printed = shop.run(["why", "a/bin/p"]).expect(1).stdout;
    assert!(
        !printed.contains("../x:y") && printed.contains("rename"),
        "{printed}"
    );
    shop.run(["run", "--", "a/bin/p"]).expect(0);
}

#[test]
fn why_offers_only_what_fix_would_do_under_the_projects_settings() {
    let Some(shop) = broken_program() else { return };
    shop.write("dyldoc.toml", "exclude = ['libanswer']");
    let printed = shop.run(["why", "a/bin/p"]).expect(1).stdout;
    assert!(
        !printed.contains("dyldoc fix a/bin/p") && printed.contains("dyldoc.toml excludes it"),
        "{printed}"
    );
}

#[test]
fn the_fix_offered_for_a_log_is_for_the_logs_architecture() {
    let sandbox = Sandbox::new();
    let tool = Macho::executable().needs("@rpath/liba.dylib");
    sandbox.write(
        "app/bin/tool",
        Universal::of([tool.clone(), tool.arch(Arch::X86_64)]).bytes(),
    );
    sandbox.write(
        "app/lib/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").arch(Arch::X86_64).bytes(),
    );
    let log = "dyld[7]: Library not loaded: @rpath/liba.dylib\n  Referenced from: /app/bin/tool\n  Reason: tried: \
        '/x/liba.dylib' (mach-o file, but is an incompatible architecture (have 'arm64', need 'x86_64'))\n";
    sandbox.write("log", log);
    let printed = sandbox
        .run(["why", "--log", "log", "--root", "."])
        .expect(1)
        .stdout;
    Way::Dyldoc
        .follow(&sandbox, &printed)
        .into_iter()
        .for_each(Result::unwrap);
    sandbox
        .run(["why", "app/bin/tool", "--root", ".", "--arch", "x86_64"])
        .expect(0);
}

#[test]
fn every_codesign_command_keeps_entitlements_and_hardening() {
    let sandbox = Sandbox::new();
    let main = Macho::executable()
        .needs("@rpath/liba.dylib")
        .signed(Signing::ad_hoc());
    sandbox.write("A.app/Contents/MacOS/A", main.bytes());
    sandbox.write(
        "A.app/Contents/Frameworks/liba.dylib",
        Macho::dylib("@rpath/liba.dylib").bytes(),
    );
    sandbox.write("A.app/Contents/_CodeSignature/CodeResources", "");
    sandbox.write("log", "zsh: killed     ./tool\n");
    for line in ["why A.app", "why --log log", "fix A.app"] {
        let printed = sandbox.run(line.split(' ')).stdout;
        let keeping = printed
            .matches("codesign --force --sign - --preserve-metadata=identifier,entitlements,flags");
        assert!(
            printed.contains("codesign") && keeping.count() == printed.matches("codesign").count(),
            "{printed}"
        );
    }
}

#[test]
fn the_elf_files_of_a_mixed_folder_are_judged_when_it_is_bundled() {
    let Some(shop) = Workshop::new() else { return };
    shop.write("dist/mac", Macho::executable().bytes());
    shop.library("x/y/outside/libanswer.so", ANSWER, "");
    shop.program(
        "dist/linux",
        &format!(
            "x/y/outside/libanswer.so -Wl,-rpath,{}",
            shop.path("x/y/outside").display()
        ),
    );
    assert!(
        shop.run(["bundle", "dist"])
            .expect(1)
            .stdout
            .contains("linux needs libanswer.so")
    );
    shop.compile("gcc", "dist/linux", "int main(void) {}", "");
    shop.run(["bundle", "dist"]).expect(0);
}

#[test]
fn exclude_covers_a_librarys_symbols_and_versions() {
    let Some(shop) = Workshop::new() else { return };
    for script in ["", "V2 { global: *; };"] {
        match script {
            "" => shop.library("t/libanswer.so", ANSWER, ""),
            _ => shop.versioned_library("t/libanswer.so", ANSWER, script),
        }
        shop.program("t/p", "t/libanswer.so -Wl,-rpath,$ORIGIN,-z,now");
        shop.versioned_library("t/libanswer.so", "int other;", "V1 { global: *; };");
        shop.doctor("check t").expect(1);
        assert_eq!(
            shop.doctor("check t --exclude libanswer")
                .expect(0)
                .findings("warning")
                .len(),
            0
        );
    }
}
