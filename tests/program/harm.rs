//! No write leaves a user worse off, and every printed command works as printed. The real loader
//! checks both.

use std::fs;

use crate::support::commands::Way;
use crate::support::elf::{ANSWER, ElfSandbox, trace};
use crate::support::macho::{Arch, Macho, Platform, Signing, Universal};
use crate::support::packages::info_plist;
use crate::support::{Run, Sandbox, skip, snapshot, tool};

/// `a/bin/p` needs `a/lib/libanswer.so`, and has no way to it.
fn broken_program() -> Option<ElfSandbox> {
    let sandbox = ElfSandbox::new()?;
    sandbox.library("a/lib/libanswer.so", ANSWER, "");
    sandbox.program("a/bin/p", "a/lib/libanswer.so");
    Some(sandbox)
}

#[test]
fn under_portable_the_shipped_copy_wins() {
    for (own_place, other_place) in [("t/lib", "t/lib"), ("build", "t/lib"), ("build", "build")] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        let system = sandbox
            .run_tool("gcc -print-file-name=libgcc_s.so.1")
            .stdout;
        for dir in [own_place, "t/lib"] {
            sandbox.library(&format!("{dir}/libanswer.so"), ANSWER, "");
        }
        for dir in [other_place, "t/lib"] {
            sandbox.write(
                format!("{dir}/libgcc_s.so.1"),
                fs::read(system.trim()).unwrap(),
            );
        }
        let rpath = format!("-Wl,-rpath,{}", sandbox.path(own_place).display());
        sandbox.program(
            "t/bin/t",
            &format!("t/lib/libanswer.so t/lib/libgcc_s.so.1 {rpath}"),
        );
        sandbox.start("t/bin/t").expect(0);
        sandbox.run_json("fix --portable t").expect(0);
        fs::rename(sandbox.path("t"), sandbox.path("moved")).unwrap();
        let loaded = trace(&mut sandbox.real("moved/bin/t")).unwrap();
        assert_eq!(
            loaded[..2],
            ["libanswer.so", "libgcc_s.so.1"].map(|leaf| sandbox.path("moved/lib").join(leaf))
        );
    }
}

#[test]
fn portable_leaves_a_working_program_alone_when_its_library_is_not_shipped() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("x/y/outside/libanswer.so", ANSWER, "");
    let outside = sandbox.path("x/y/outside").display().to_string();
    sandbox.program(
        "t/tool",
        &format!("x/y/outside/libanswer.so -Wl,-rpath,/nowhere:{outside}"),
    );
    let before = snapshot(&sandbox.dir);
    // The variable would hide the damage, but only in this shell.
    for flags in [String::new(), format!("--env=LD_LIBRARY_PATH={outside}")] {
        let run = sandbox
            .run_json(&format!("fix --portable t {flags}"))
            .expect(1);
        assert_eq!(run.json()["plan"]["written"], false);
        assert!(snapshot(&sandbox.dir) == before);
    }
    sandbox
        .run_json("fix --portable t --exclude libanswer")
        .expect(0);
    assert_eq!(sandbox.dynamic("t/tool", "RUNPATH"), [outside]);
    sandbox.start("t/tool").expect(0);
}

#[test]
fn a_program_that_was_not_named_keeps_working() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    // `good` brings its own libzed.so. A run path in the shared library would come first, and lead
    // to another.
    sandbox.library("t/private/deep/down/below/libzed.so", ANSWER, "");
    sandbox.library("t/lib/libzed.so", "int other;", "");
    sandbox.library("t/lib/libshared.so", "", "t/lib/libzed.so");
    let good = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../private/deep/down/below:$ORIGIN/../lib";
    sandbox.library(
        "t/lib/libuser.so",
        "int answer(void); void *p = answer;",
        "",
    );
    let flags = format!("t/lib/libshared.so t/lib/libuser.so {good} -Wl,--allow-shlib-undefined");
    sandbox.compile("gcc", "t/bin/good", "int main(void) {}", &flags);
    sandbox.compile(
        "gcc",
        "t/bin/bad",
        "int main(void) {}",
        "t/lib/libshared.so -Wl,-rpath,$ORIGIN/../lib,--allow-shlib-undefined",
    );
    sandbox.start("t/bin/good").expect(0);
    let run = sandbox.run_json("fix t/bin/bad");
    sandbox.start("t/bin/good").expect(0);
    assert!(
        run.status == 1
            && run
                .stdout
                .contains("would make libshared.so load libzed.so from"),
        "{}",
        run.stdout
    );
}

fn on_pebble(command: &str) -> [&str; 6] {
    [
        command,
        "Users/me/Build/Pebble.app",
        "--root",
        ".",
        "--search",
        "Users/me/Build",
    ]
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
    let before = snapshot(&sandbox.dir);
    sandbox.run(on_pebble("fix")).expect(1);
    assert!(snapshot(&sandbox.dir) == before);
    let Some(outcome) =
        Way::ByHand.follow(&sandbox, &sandbox.run(on_pebble("why")).expect(1).stdout)
    else {
        return;
    };
    outcome.unwrap();
    sandbox
        .run(["check", "--portable", "Users/me/Build/Pebble.app"])
        .expect(0);
}

fn for_ios(image: Macho) -> Macho {
    image.platform(Platform::Ios)
}

#[test]
fn what_the_systems_package_manager_owns_needs_consent() {
    for (dir, is_owned) in [
        ("usr", true),
        ("opt/vendor", true),
        ("opt/mine", false),
        ("usr/local", false),
    ] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        let program = format!("root/{dir}/bin/prog");
        sandbox.install_glibc("root");
        sandbox.library("root/srv/libanswer.so", ANSWER, "");
        sandbox.program(&program, "root/srv/libanswer.so");
        sandbox.write(
            "root/var/lib/dpkg/info/vendor.list",
            "/opt\n/opt/vendor/bin/prog\n",
        );
        let before = sandbox.read(&program);
        let line = format!("fix {program} --root root --search root/srv");
        let run = sandbox.run_json(&line).expect(is_owned.into());
        assert_eq!(
            (
                sandbox.read(&program) == before,
                run.stdout.contains("--edit-managed")
            ),
            (is_owned, is_owned)
        );
        sandbox
            .run_json(&format!("{line} --edit-managed"))
            .expect(0);
    }
}

#[test]
fn an_elf_file_is_not_taken_for_another_spelling() {
    let Some(sandbox) = broken_program() else {
        return;
    };
    let before = snapshot(&sandbox.dir);
    for line in ["fix a/bin/P", "fix A", "why a/BIN/p", "check A"] {
        assert!(
            sandbox
                .run_json(line)
                .expect(2)
                .stderr
                .contains("letter case"),
            "{line}"
        );
    }
    assert!(snapshot(&sandbox.dir) == before);
}

#[test]
fn a_program_with_capabilities_gets_a_run_path_that_counts_in_secure_mode() {
    let (Some(sandbox), Some(setpriv)) = (broken_program(), tool("setpriv")) else {
        return;
    };
    let bind_service: Vec<u8> = [0x0200_0001_u32, 1 << 10, 0, 0, 0]
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .collect();
    if xattr::set(
        sandbox.path("a/bin/p"),
        "security.capability",
        &bind_service,
    )
    .is_err()
    {
        return skip("the right to grant capabilities").unwrap_or(());
    }
    sandbox.run_tool("chmod -R a+rX ..");
    assert!(
        !sandbox
            .run(["why", "a/bin/p"])
            .expect(1)
            .stdout
            .contains("patchelf")
    );
    sandbox.run_json("fix a/bin/p").expect(0);
    assert_eq!(
        xattr::get(sandbox.path("a/bin/p"), "security.capability").unwrap(),
        Some(bind_service)
    );
    Run::of(sandbox.real(setpriv).args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "a/bin/p",
    ]))
    .expect(0);
}

/// Builds a broken tree, and returns dyldoc's options for it.
type Fault = fn(&ElfSandbox) -> &'static str;

const ELF_FAULTS: &[(&str, Fault)] = &[
    ("two libraries in two directories", |sandbox| {
        sandbox.library("a/lib/one/libanswer.so", ANSWER, "");
        sandbox.library("a/lib/two/libother.so", "", "");
        sandbox.program("a/bin/p", "a/lib/one/libanswer.so a/lib/two/libother.so");
        ""
    }),
    (
        "a library that needs another, in a read-only file",
        |sandbox| {
            sandbox.library("a/lib/deep/libother.so", "", "");
            sandbox.library("a/lib/libanswer.so", ANSWER, "a/lib/deep/libother.so");
            sandbox.program("a/bin/p", "a/lib/libanswer.so -Wl,-rpath,/gone");
            sandbox.chmod("a/bin/p", 0o555);
            ""
        },
    ),
    ("a Mac's token", |sandbox| {
        sandbox.library("a/lib/libanswer.so", ANSWER, "");
        sandbox.program(
            "a/bin/p",
            "a/lib/libanswer.so -Wl,--disable-new-dtags,-rpath,@loader_path/../lib",
        );
        ""
    }),
    ("a lost link", |sandbox| {
        sandbox.library("a/lib/libanswer.so.1", ANSWER, "");
        sandbox.program("a/bin/p", "a/lib/libanswer.so.1 -Wl,-rpath,$ORIGIN/../lib");
        sandbox.run_tool("mv a/lib/libanswer.so.1 a/lib/libanswer.so.1.2");
        ""
    }),
    ("an orphaned version need", |sandbox| {
        sandbox.versioned_library("a/lib/libanswer.so", ANSWER, "V1 { global: *; };");
        sandbox.program("a/bin/p", "a/lib/libanswer.so");
        sandbox.patch("a/bin/p", |file| file.remove_needed("libanswer.so"));
        ""
    }),
    ("the builder's interpreter", |sandbox| {
        sandbox.compile(
            "gcc",
            "a/bin/p",
            "int main(void) {}",
            "-Wl,--dynamic-linker=/nix/gone/ld-linux-x86-64.so.2",
        );
        ""
    }),
    ("a root", |sandbox| {
        sandbox.library("a/lib/libanswer.so", ANSWER, "");
        sandbox.program("a/bin/p", "a/lib/libanswer.so");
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
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        let line = format!("{command} {}", build(&sandbox));
        assert!(
            !sandbox
                .real("a/bin/p")
                .output()
                .is_ok_and(|output| output.status.success()),
            "{name}"
        );
        let printed = sandbox.run(line.split_whitespace()).expect(1).stdout;
        let Some(outcome) = way.follow(&sandbox, &printed) else {
            return;
        };
        outcome.unwrap_or_else(|fault| panic!("{name}: {fault}"));
        assert_eq!(sandbox.start("a/bin/p").status, 0, "{name}\n{printed}");
    }
}

#[test]
fn a_file_with_a_payload_is_offered_no_edit() {
    let Some(sandbox) = broken_program() else {
        return;
    };
    sandbox.patch("a/bin/p", |file| file.0.extend(b"PAYLOAD!"));
    for line in ["why a/bin/p", "check a", "fix a/bin/p"] {
        let printed = sandbox.run(line.split(' ')).expect(1).stdout;
        assert!(
            !printed.contains("patchelf") && !printed.contains("dyldoc fix a"),
            "{printed}"
        );
    }
    let remark = sandbox.run(["run", "--", "a/bin/p"]).expect(0).stderr;
    assert!(
        remark.contains("LD_LIBRARY_PATH") && !remark.contains("dyldoc fix"),
        "{remark}"
    );
}

#[test]
fn no_run_path_is_suggested_for_a_dir_with_a_colon() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("a/x:y/libanswer.so", ANSWER, "");
    sandbox.program("a/bin/p", "a/x:y/libanswer.so");
    let printed = sandbox.run(["why", "a/bin/p"]).expect(1).stdout;
    assert!(
        !printed.contains("../x:y") && printed.contains("rename"),
        "{printed}"
    );
    sandbox.run(["run", "--", "a/bin/p"]).expect(0);
}

#[test]
fn why_offers_only_what_fix_would_do_under_the_projects_settings() {
    let Some(sandbox) = broken_program() else {
        return;
    };
    sandbox.write("dyldoc.toml", "exclude = ['libanswer']");
    let printed = sandbox.run(["why", "a/bin/p"]).expect(1).stdout;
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
    for line in ["why A.app", "why --log log"] {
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
fn the_elf_files_of_a_mixed_dir_are_bundled_too() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.write("dist/mac", Macho::executable().bytes());
    sandbox.library("x/y/outside/libanswer.so", ANSWER, "");
    sandbox.program(
        "dist/linux",
        &format!(
            "x/y/outside/libanswer.so -Wl,-rpath,{}",
            sandbox.path("x/y/outside").display()
        ),
    );
    sandbox.run(["bundle", "dist"]).expect(0);
    std::fs::remove_dir_all(sandbox.path("x")).unwrap();
    sandbox.start("dist/linux").expect(0);
}

#[test]
fn exclude_covers_a_librarys_symbols_and_versions() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    for script in ["", "V2 { global: *; };"] {
        match script {
            "" => sandbox.library("t/libanswer.so", ANSWER, ""),
            _ => sandbox.versioned_library("t/libanswer.so", ANSWER, script),
        }
        sandbox.program("t/p", "t/libanswer.so -Wl,-rpath,$ORIGIN,-z,now");
        sandbox.versioned_library("t/libanswer.so", "int other;", "V1 { global: *; };");
        sandbox.run_json("check t").expect(1);
        assert_eq!(
            sandbox
                .run_json("check t --exclude libanswer")
                .expect(0)
                .findings("warning")
                .len(),
            0
        );
    }
}
