//! The faults that only ELF has: each is diagnosed, repaired where it can be, and judged by real
//! loaders.

use crate::support::elf::{ANSWER, Bytes, ElfSandbox, P_ALIGN, sysroot, trace};
use crate::support::{Run, corpus_wheel, installed, text, tool};

const ASSERTION: &str = "_dl_check_map_versions: Assertion `needed != NULL' failed!";
const ORIGIN: &str = "-Wl,--enable-new-dtags,-rpath,$ORIGIN";

/// app -> libplugin.so -> `dependency`, whose symbol has the version DEP_2.
fn versioned(dependency: &str) -> Option<ElfSandbox> {
    let sandbox = ElfSandbox::new()?;
    sandbox.versioned_library(
        dependency,
        "int dep(void) { return 42; }",
        "DEP_2 { global: dep; local: *; };",
    );
    sandbox.library(
        "libplugin.so",
        "int dep(void); int answer(void) { return dep(); }",
        &format!("{ORIGIN} {dependency}"),
    );
    sandbox.program("app", &format!("{ORIGIN} libplugin.so"));
    Some(sandbox)
}

fn hidden(dependency: &str) -> Option<ElfSandbox> {
    let sandbox = versioned(dependency)?;
    sandbox.patch("libplugin.so", |file| file.remove_needed("libdep.so.1"));
    Some(sandbox)
}

#[test]
fn a_hidden_library_is_named_restored_and_hidden_again_by_undo() {
    let Some(sandbox) = hidden("libdep.so.1") else {
        return;
    };
    let broken = sandbox.read("libplugin.so");
    assert!(sandbox.start("app").expect(127).stderr.contains(ASSERTION));
    let finding = sandbox
        .run_json("why app")
        .expect(1)
        .only("error", "orphaned-version-need");
    assert_eq!(finding["dependency"], "libdep.so.1");
    assert!(text(&finding["loader_message"]).ends_with(ASSERTION));
    assert!(text(&finding["found"][0]["remark"]).starts_with("the loader would find it"));
    sandbox.run_json("fix app").expect(0);
    sandbox.start("app").expect(0);
    assert_eq!(sandbox.read("libplugin.so").len(), broken.len());
    sandbox.run_json("undo").expect(0);
    assert_eq!(sandbox.read("libplugin.so"), broken);
}

#[test]
fn a_hidden_library_out_of_reach_gets_a_run_path_too() {
    let Some(sandbox) = hidden("vendor/libdep.so.1") else {
        return;
    };
    sandbox.run_json("fix app --search vendor").expect(0);
    sandbox.start("app").expect(0);
}

#[test]
fn a_hidden_library_without_versions_is_restored_along_with_the_others() {
    let Some(sandbox) = versioned("libdep.so.1") else {
        return;
    };
    sandbox.library("libplain.so.3", "int plain(void) { return 0; }", "");
    let source = "int dep(void), plain(void); int answer(void) { return dep() + plain(); }";
    sandbox.library(
        "libplugin.so",
        source,
        &format!("{ORIGIN} libdep.so.1 libplain.so.3"),
    );
    sandbox.patch("libplugin.so", |file| {
        ["libdep.so.1", "libplain.so.3"]
            .iter()
            .for_each(|name| file.remove_needed(name))
    });
    assert_eq!(
        sandbox
            .run_json("why app")
            .only("note", "orphaned-version-need")["dependency"],
        "libplain.so.3"
    );
    sandbox.run_json("fix app").expect(0);
    sandbox.start("app").expect(0);
}

#[test]
fn a_hidden_library_that_is_nowhere_is_left_hidden_or_excluded() {
    let Some(sandbox) = hidden("libdep.so.1") else {
        return;
    };
    std::fs::remove_file(sandbox.path("libdep.so.1")).unwrap();
    let broken = sandbox.read("libplugin.so");
    sandbox.run_json("fix app").expect(1);
    assert_eq!(sandbox.read("libplugin.so"), broken);
    // Excluding a library excuses its absence, not the assertion that users will meet whether or
    // not they have it.
    sandbox
        .run_json("check libplugin.so --exclude libdep.so.1")
        .expect(1)
        .only("error", "orphaned-version-need");
    sandbox
        .run_json("fix libplugin.so --exclude libdep.so.1")
        .expect(0);
    assert_eq!(sandbox.dynamic("libplugin.so", "NEEDED"), ["libdep.so.1"]);
    sandbox
        .run_json("check libplugin.so --exclude libdep.so.1")
        .expect(0);
}

#[test]
fn opening_a_hidden_library_first_helps_only_by_its_name() {
    let Some(sandbox) = hidden("libdep.so.1") else {
        return;
    };
    sandbox.opener("");
    let dir = sandbox.dir.to_str().unwrap();
    for (preload, status) in [
        ("libdep.so.1".to_owned(), 0),
        (format!("{dir}/libdep.so.1"), 127),
    ] {
        Run::of(
            sandbox
                .real("opener")
                .args([&preload, "./libplugin.so"])
                .env("LD_LIBRARY_PATH", dir),
        )
        .expect(status);
        // In the sandbox, the bare name would be taken for the file.
        let mut doctor = sandbox.command();
        doctor
            .current_dir("/")
            .args(["why", "--format=json", "--preload", &preload])
            .env("LD_LIBRARY_PATH", dir);
        let run = Run::of(
            doctor
                .arg(sandbox.path("libplugin.so"))
                .arg("--host")
                .arg(sandbox.path("opener")),
        );
        run.only(
            if status == 0 { "warning" } else { "error" },
            "orphaned-version-need",
        );
    }
}

fn hidden_libraries(run: &Run, severity: &str, provider: &str) -> Vec<String> {
    let findings = run
        .findings(severity)
        .into_iter()
        .filter(|finding| finding["code"] == "orphaned-version-need");
    let own = findings
        .filter(|finding| text(&finding["image"]).ends_with(&format!("providers_{provider}.so")));
    let mut names: Vec<_> = own
        .map(|finding| text(&finding["dependency"]).to_owned())
        .collect();
    names.sort();
    names
}

#[test]
fn onnxruntime_has_its_hidden_libraries_named_and_restored() {
    let (Some(sandbox), Some(unpacked), Some(wheel)) = (
        ElfSandbox::new(),
        installed("corpus/unpacked/onnxruntime_gpu/onnxruntime/capi"),
        corpus_wheel("onnxruntime_gpu"),
    ) else {
        return;
    };
    // What `readelf -V` lists and `readelf -d` does not.
    let cuda = [
        "libcublas.so.11",
        "libcudart.so.11.0",
        "libcudnn.so.8",
        "libcufft.so.10",
    ];
    let file = "libonnxruntime_providers_cuda.so";
    let why = sandbox
        .run_json(&format!("why {}", unpacked.join(file).display()))
        .expect(1);
    assert_eq!(hidden_libraries(&why, "error", "cuda"), cuda);
    assert_eq!(hidden_libraries(&why, "note", "cuda"), ["libcurand.so.10"]);
    let check = sandbox
        .run_json(&format!("check {}", wheel.display()))
        .expect(1);
    assert_eq!(hidden_libraries(&check, "error", "cuda"), cuda);
    assert_eq!(
        hidden_libraries(&check, "error", "tensorrt"),
        ["libcudart.so.11.0"]
    );
    assert_eq!(check.findings("error").len(), 5, "{}", check.stdout);

    sandbox.copy(unpacked.join(file), format!("capi/{file}"));
    let symbols = sandbox
        .run_tool(&format!("nm -D --undefined-only capi/{file}"))
        .stdout;
    for name in cuda {
        let own = symbols
            .split_whitespace()
            .filter_map(|word| word.strip_suffix(&format!("@{name}")));
        let source: String = own
            .map(|symbol| format!("void {symbol}(void) {{}}\n"))
            .collect();
        sandbox.versioned_library(
            &format!("cuda/{name}"),
            &source,
            &format!("{name} {{ global: *; }};"),
        );
    }
    sandbox
        .run_json(&format!("fix capi/{file} --search cuda"))
        .expect(0);
    let listed = trace(
        sandbox
            .real("/lib64/ld-linux-x86-64.so.2")
            .arg(format!("capi/{file}")),
    )
    .unwrap();
    assert!(
        cuda.iter()
            .all(|name| listed.contains(&sandbox.path("cuda").join(name))),
        "{listed:?}"
    );
}

fn misaligned(damage: impl FnOnce(&mut Bytes)) -> Option<ElfSandbox> {
    let sandbox = ElfSandbox::new()?;
    sandbox.library(
        "libseg.so",
        ANSWER,
        "-Wl,-z,max-page-size=0x200000,-z,noseparate-code,-z,norelro",
    );
    sandbox.program("app", &format!("{ORIGIN} libseg.so"));
    sandbox.patch("libseg.so", damage);
    Some(sandbox)
}

#[test]
fn misaligned_segments_are_judged_as_each_loader_judges_them_and_repaired() {
    let (Some(oldest), Some(old)) = (sysroot("2.17"), sysroot("2.34")) else {
        return;
    };
    let damages: [fn(&mut Bytes); 5] = [
        |file| file.shift_last_segment(0x1000),
        |file| file.shift_last_segment(0x100),
        |file| (file.shift_last_segment(0x100), file.set_align(0x1000)).0,
        |file| (file.shift_last_segment(0x100), file.drop_section_headers()).0,
        |file| file.set_align(0x100),
    ];
    for damage in damages {
        let Some(sandbox) = misaligned(damage) else {
            return;
        };
        let tail = |message: &str| {
            message
                .trim()
                .rsplit_once("libraries: ")
                .unwrap()
                .1
                .to_owned()
        };
        let mut trials = vec![(sandbox.start("app"), "why app".to_owned())];
        for (root, release) in [(&oldest, "2.17"), (&old, "2.34")] {
            trials.push((
                sandbox.start_on(root, "app").expect(127),
                format!("why app --root {}", root.display()),
            ));
            trials.push((
                sandbox.start_on(root, "app"),
                format!("why app --glibc {release}"),
            ));
        }
        for (truth, line) in trials {
            let run = sandbox.run_json(&line).expect(i32::from(truth.status != 0));
            let finding = run.only(
                if truth.status == 0 {
                    "warning"
                } else {
                    "error"
                },
                "misaligned-segment",
            );
            if truth.status != 0 {
                assert_eq!(tail(text(&finding["loader_message"])), tail(&truth.stderr));
            }
        }
        sandbox.run_json("fix app").expect(0);
        for run in [
            sandbox.start("app"),
            sandbox.start_on(&oldest, "app"),
            sandbox.start_on(&old, "app"),
        ] {
            run.expect(0);
        }
        assert!(
            sandbox
                .run_json("why app --glibc 2.17")
                .expect(0)
                .findings("warning")
                .is_empty()
        );
    }
}

#[test]
fn lowering_p_align_changes_nothing_else() {
    let Some(sandbox) = misaligned(|file| file.shift_last_segment(0x1000)) else {
        return;
    };
    let mut expected = Bytes(sandbox.read("libseg.so"));
    expected.set(expected.loads().last().unwrap() + P_ALIGN, 0x1000);
    sandbox.run_json("fix libseg.so --glibc 2.28").expect(0);
    assert!(sandbox.read("libseg.so") == expected.0);
}

#[test]
fn a_missing_version_is_told_with_the_newest_present() {
    let Some(sandbox) = versioned("libdep.so.1") else {
        return;
    };
    sandbox.versioned_library(
        "libdep.so.1",
        "int dep(void) { return 42; }",
        "DEP_1.9 {}; DEP_1.10 { global: dep; };",
    );
    let finding = sandbox
        .run_json("why app")
        .expect(1)
        .only("error", "version-not-found");
    assert_eq!(
        text(&finding["loader_message"]),
        sandbox.start("app").stderr.trim()
    );
    assert_eq!(
        finding["message"],
        "libplugin.so requires version DEP_2 of libdep.so.1, which provides only up to DEP_1.10"
    );
    assert_eq!(finding["symbol"], "dep");
}

#[test]
fn a_library_without_versions_is_fatal_only_where_the_loader_asserts() {
    let Some(sandbox) = versioned("libdep.so.1") else {
        return;
    };
    for (body, flags) in [("42", ""), ("getpid() ? 42 : 0", "-lc")] {
        sandbox.library(
            "libdep.so.1",
            &format!("int getpid(void); int dep(void) {{ return {body}; }}"),
            flags,
        );
        let severity = if sandbox.start("app").status == 0 {
            "warning"
        } else {
            "error"
        };
        sandbox
            .run_json("why app")
            .only(severity, "version-not-found");
    }
}

#[test]
fn a_program_too_new_for_the_target_fails_there() {
    let (Some(sandbox), Some(root)) = (ElfSandbox::new(), sysroot("2.17")) else {
        return;
    };
    sandbox.compile(
        "gcc",
        "app",
        "int getentropy(void *, long); int main(void) { return getentropy(0, 0); }",
        "",
    );
    assert!(
        sandbox
            .start_on(&root, "app")
            .stderr
            .contains("version `GLIBC_2.25' not found")
    );
    for target in [format!("--root {}", root.display()), "--glibc 2.17".into()] {
        let finding = sandbox
            .run_json(&format!("why app {target}"))
            .expect(1)
            .only("error", "version-not-found");
        assert!(
            finding["symbols"]
                .as_array()
                .unwrap()
                .contains(&"getentropy".into())
        );
    }
    sandbox.run_json("why app --glibc 2.99").expect(0);
}

#[test]
fn a_missing_symbol_is_fatal_when_the_loader_binds_it() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let uses = |what| {
        format!(
            "extern int dep; void call(void); int answer(void) {{ return 42; }} int f(void) {{ {what}; }}"
        )
    };
    sandbox.library("libx.so", ANSWER, "");
    sandbox.program("app", &format!("{ORIGIN} libx.so"));
    let cases = [
        ("return dep", "", "error"),
        ("call()", "-Wl,-z,now", "error"),
        ("call()", "-Wl,-z,lazy", "warning"),
    ];
    for (what, flags, severity) in cases {
        sandbox.library("libx.so", &uses(what), flags);
        let truth = sandbox
            .start("app")
            .expect(if severity == "error" { 127 } else { 0 });
        let finding = sandbox
            .run_json("why app")
            .only(severity, "symbol-not-found");
        assert!(truth.status == 0 || text(&finding["loader_message"]) == truth.stderr.trim());
        // With no host known, the symbol may be the host's.
        sandbox.run_json("why libx.so").expect(0);
    }
    // No relocation names this one, and the other is weak.
    sandbox.library(
        "libx.so",
        &format!("#pragma weak dep\n{}", uses("return dep")),
        "-Wl,-u,unused",
    );
    sandbox.start("app").expect(0);
    assert!(
        sandbox
            .run_json("why app")
            .expect(0)
            .findings("warning")
            .is_empty()
    );
}

#[test]
fn a_copied_variable_must_still_be_found() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("libx.so", ANSWER, "");
    sandbox.compile(
        "gcc",
        "app",
        "extern int value; int main(void) { return value != 42; }",
        &format!("-fno-pic -no-pie {ORIGIN} libx.so"),
    );
    sandbox.run_json("why app").expect(0);
    sandbox.library("libx.so", "int other;", "");
    let finding = sandbox
        .run_json("why app")
        .expect(1)
        .only("error", "symbol-not-found");
    assert_eq!(
        text(&finding["loader_message"]),
        sandbox.start("app").stderr.trim()
    );
}

#[test]
fn a_stale_interpreter_is_replaced_by_the_targets() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    for interpreter in [
        "/no/ld.so",
        "/nix/store/0123456789abcdef-glibc/lib/ld-linux-x86-64.so.2",
    ] {
        sandbox.compile(
            "gcc",
            "app",
            "int main(void) {}",
            &format!("-Wl,--dynamic-linker={interpreter}"),
        );
        assert!(sandbox.real("app").output().is_err());
        assert_eq!(
            sandbox
                .run_json("why app")
                .expect(1)
                .only("error", "library-not-loaded")["dependency"],
            interpreter
        );
        sandbox.run_json("fix app").expect(0);
        sandbox.start("app").expect(0);
    }
}

#[test]
fn other_kinds_of_elf_raise_no_alarm() {
    let (Some(sandbox), Some(_), Some(_)) = (
        ElfSandbox::new(),
        tool("musl-gcc"),
        tool("aarch64-linux-gnu-gcc"),
    ) else {
        return;
    };
    let main = "int puts(const char *); int main(void) { puts(\"\"); }";
    sandbox.compile("gcc", "all/static", main, "-static");
    sandbox.compile("gcc", "all/static-pie", main, "-static-pie");
    sandbox.compile("gcc", "all/object.o", main, "-c");
    sandbox.compile("gcc", "all/app", main, "-g");
    sandbox.run_tool("objcopy --only-keep-debug all/app all/app.debug");
    sandbox.compile("aarch64-linux-gnu-gcc", "all/arm", main, "-lm");
    let run = sandbox.run_json("check all").expect(0);
    assert_eq!(run.json()["verdict"], "loads");
    assert!(run.findings("warning").is_empty(), "{}", run.stdout);
    assert!(
        sandbox
            .run(["show", "all/app.debug"])
            .stdout
            .contains("debug symbol file")
    );
    sandbox.compile(
        "gcc",
        "android",
        main,
        "-Wl,--dynamic-linker=/system/bin/linker64",
    );
    let run = sandbox.run_json("why android");
    assert_eq!(run.json()["verdict"], "unknown");
    assert!(text(&run.json()["findings"][0]["message"]).contains("built for Android"));
}
