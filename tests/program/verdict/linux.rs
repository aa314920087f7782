//! The verdict on ELF files, with glibc's loader as the judge.

use super::{assert_quiet, assert_unknown};
use crate::support::elf::{ANSWER, ElfSandbox};
use crate::support::macho::{Macho, Platform};
use crate::support::packages::installable_wheel;
use crate::support::{Run, assert_says};

const RELAY: &str = "int answer(void); int relay(void) { return answer(); }";
const ORIGIN: &str = "-Wl,-rpath,$ORIGIN";

fn opens(sandbox: &ElfSandbox, files: &[&str]) -> bool {
    Run::of(sandbox.real("opener").args(files)).status == 0
}

fn for_arm64(sandbox: &ElfSandbox, file: &str) {
    sandbox.patch(file, |bytes| bytes.0[18] = 183);
}

#[test]
fn a_function_that_is_missing_at_its_first_call_is_no_pass() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("dist/libanswer.so", ANSWER, "");
    sandbox.program(
        "dist/app",
        &format!("dist/libanswer.so -Wl,-z,lazy {ORIGIN}"),
    );
    sandbox.library("dist/libanswer.so", "int other;", "");
    sandbox.start("dist/app").expect(127);
    for line in ["why dist/app", "check dist"] {
        assert_unknown(sandbox.run_json(line), &["symbol-not-found"]);
    }
    sandbox
        .run_json("check --portable dist")
        .expect(1)
        .only("error", "symbol-not-found");
}

#[test]
fn python_supplies_its_own_api_and_nothing_else() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let source = "int answer(void), PyModule_Create2(void); double cos(double);
        int PyInit_m(double x) { return answer() + cos(x) + PyModule_Create2(); }";
    sandbox.library("libanswer.so", ANSWER, "");
    sandbox.library("m.abi3.so", source, &format!("libanswer.so {ORIGIN}"));
    for (library, status) in [(ANSWER, 0), ("int older;", 1)] {
        sandbox.library("libanswer.so", library, "");
        let files = ["x/m.abi3.so", "x/libanswer.so"].map(|path| (path, sandbox.read(&path[2..])));
        let (name, bytes) = installable_wheel("x", "linux_x86_64", &files);
        sandbox.write(&name, bytes);
        for line in [
            format!("check {name}"),
            format!("bundle -w out {name}"),
            "why m.abi3.so".into(),
        ] {
            let run = sandbox.run_json(&line).expect(status);
            if status == 1 {
                assert_eq!(
                    run.only("error", "symbol-not-found")["symbols"],
                    serde_json::json!(["answer"])
                );
            }
        }
    }
}

#[test]
fn an_environments_interpreter_is_the_host_of_its_modules() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.write("env/conda-meta/history", "");
    sandbox.compile(
        "gcc",
        "env/bin/python",
        "int PyOld; int main(void) {}",
        "-rdynamic",
    );
    let module = |tag: &str, symbol: &str| {
        let source = format!("extern int {symbol}; int *get(void) {{ return &{symbol}; }}");
        sandbox.library(
            &format!("env/lib/python3.12/lib-dynload/m.cpython-{tag}-x86_64-linux-gnu.so"),
            &source,
            "",
        );
    };
    module("312", "PyOld");
    module("313", "PyNew");
    assert_quiet(sandbox.run_json("check env"));
    let foreign = "env/lib/python3.12/site-packages/x/_x_linux.abi3.so";
    sandbox.library(foreign, ANSWER, "");
    for_arm64(&sandbox, foreign);
    sandbox
        .run_json("check env")
        .expect(1)
        .only("error", "library-not-loaded");
    let labeled = foreign.replace("_linux.abi3", ".cpython-312-aarch64-linux-gnu");
    sandbox.run_tool(&format!("mv {foreign} {labeled}"));
    sandbox.run_json("check env").expect(1);
    std::fs::remove_file(sandbox.path(labeled)).unwrap();
    module("312", "PyNew");
    sandbox
        .run_json("check env")
        .expect(1)
        .only("error", "symbol-not-found");
}

#[test]
fn a_symbol_of_an_unknown_host_needs_evidence() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.opener("");
    sandbox.library("dist/libother.so", "int other;", "");
    sandbox.library(
        "dist/plugin.so",
        RELAY,
        &format!("dist/libother.so {ORIGIN}"),
    );
    assert!(!opens(&sandbox, &["dist/plugin.so"]));
    for line in [
        "why dist/plugin.so",
        "check dist",
        "fix dist",
        "check --portable dist",
    ] {
        assert_unknown(sandbox.run_json(line), &["symbol-not-found"]);
    }
    sandbox
        .run_json("why dist/plugin.so --host opener")
        .expect(1);
    sandbox.compile(
        "gcc",
        "dist/host",
        &format!("{ANSWER} int main(void) {{}}"),
        "-rdynamic",
    );
    assert_quiet(sandbox.run_json("check --portable dist"));
}

#[test]
fn a_library_whose_link_is_lost_is_not_taken_to_be_preloaded() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.opener("");
    sandbox.library("dist/libanswer.so.1", ANSWER, "");
    sandbox.library(
        "dist/plugin.so",
        RELAY,
        &format!("dist/libanswer.so.1 {ORIGIN}"),
    );
    sandbox.run_tool("mv dist/libanswer.so.1 dist/libanswer.so.1.2");
    assert!(!opens(&sandbox, &["dist/plugin.so"]));
    sandbox
        .run_json("check dist")
        .expect(1)
        .only("error", "library-not-loaded");
}

#[test]
fn a_dependency_excuses_a_library_only_on_evidence() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("gone/libwidget.so.1", ANSWER, "");
    sandbox.program("pkg/bin/app", "gone/libwidget.so.1");
    sandbox.run_tool("rm -r gone");
    sandbox.write("pkg/bin/app-1.dist-info/METADATA", "Name: app\n");
    for (dependency, status) in [
        ("requests", 1),
        ("ipywidgets", 1),
        ("libgadgets", 2),
        ("libwidget >=1", 0),
        ("openwidget", 0),
    ] {
        sandbox.write(
            "pkg/info/index.json",
            format!(r#"{{"depends": ["python", "{dependency}"]}}"#),
        );
        sandbox.run_json("check --portable pkg").expect(status);
    }
}

#[test]
fn a_whole_root_and_the_systems_own_files_are_quiet() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.install_glibc("root");
    sandbox.library("root/usr/lib/libanswer.so", ANSWER, "");
    sandbox.program("root/usr/bin/app", "root/usr/lib/libanswer.so");
    sandbox.link(
        "root/etc/alternatives/libanswer.so",
        "/usr/lib/libanswer.so",
    );
    for words in ["root", "root --portable", "root/usr/bin"] {
        let run = sandbox
            .run_json(&format!("check --root root {words}"))
            .expect(0);
        assert_eq!(run.json()["findings"], serde_json::json!([]));
    }
    sandbox
        .run_json("check --root root --portable root/usr/bin")
        .expect(1);
}

#[test]
fn a_build_for_another_platform_is_skipped_only_beside_one_for_the_target() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let build = |platform: &str| format!("node_modules/x/prebuilds/{platform}/x.node");
    sandbox.library(&build("linux-x64"), ANSWER, "");
    sandbox.library(&build("linux-arm64"), RELAY, &build("linux-x64"));
    for_arm64(&sandbox, &build("linux-arm64"));
    sandbox.write(
        build("ios-arm64"),
        Macho::bundle().platform(Platform::Ios).unsigned().bytes(),
    );
    sandbox.write(
        build("darwin-arm64"),
        Macho::bundle().needs("/no/liba.dylib").bytes(),
    );
    sandbox.write(build("win32-x64"), "MZ");
    sandbox.library(&build("openbsd-x64"), RELAY, &build("linux-x64"));
    let run = assert_quiet(sandbox.run_json("check --portable node_modules"));
    assert_says(&run.stdout, &["skipped 5 files for other platforms"]);
    let on_mac = sandbox.run_json("check node_modules --macos 15").expect(1);
    assert_eq!(
        on_mac.only("error", "library-not-loaded")["dependency"],
        "/no/liba.dylib"
    );

    let alone = "node_modules/y-linux-arm64/y.node";
    sandbox.library(alone, ANSWER, "");
    for_arm64(&sandbox, alone);
    assert_unknown(sandbox.run_json("check node_modules"), &["wrong-arch"]);

    sandbox.run_tool("rm -r node_modules/y-linux-arm64");
    sandbox.library("libc.musl-x86_64.so.1", "int stand_in;", "");
    sandbox.library(
        "node_modules/z-linux-x64-musl/z.node",
        ANSWER,
        "libc.musl-x86_64.so.1",
    );
    assert_unknown(sandbox.run_json("check node_modules"), &["wrong-system"]);

    sandbox.run_tool("mv node_modules/x/prebuilds/linux-x64 away");
    sandbox.run_tool("rm -r node_modules/z-linux-x64-musl");
    sandbox.write(build("darwin-arm64"), Macho::bundle().bytes());
    sandbox.library(&build("linux-arm64"), ANSWER, "");
    for_arm64(&sandbox, &build("linux-arm64"));
    assert_unknown(sandbox.run_json("check node_modules"), &["wrong-system"]);
    sandbox.library("node_modules/x/prebuilds/linux-x64/x.bare", ANSWER, "");
    assert_unknown(sandbox.run_json("check node_modules"), &["wrong-system"]);
    sandbox.library("node_modules/x/build/Release/x.node", ANSWER, "");
    assert_quiet(sandbox.run_json("check node_modules"));
    sandbox.run_tool("rm -r node_modules/x/build node_modules/x/prebuilds/linux-x64");
    sandbox.run_tool("mv away node_modules/x/prebuilds/linux-x64");

    for_arm64(&sandbox, &build("linux-x64"));
    let errors = sandbox
        .run_json("check node_modules")
        .expect(1)
        .codes("error");
    assert!(errors.contains(&"wrong-arch".into()));
}

#[test]
fn a_plugin_that_no_program_of_its_tree_could_open_is_no_pass() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.opener("");
    sandbox.copy(sandbox.path("opener"), "dist/host");
    sandbox.library("dist/plugins/a.so", ANSWER, "");
    for_arm64(&sandbox, "dist/plugins/a.so");
    assert!(!opens(&sandbox, &["dist/plugins/a.so"]));
    assert_unknown(sandbox.run_json("check dist"), &["wrong-arch"]);
    sandbox.run_tool("mv dist/plugins dist/aarch64");
    assert_quiet(sandbox.run_json("check dist"));
}

/// PyInstaller's archive with one entry of this kind, and no content.
fn pyinstaller_archive(kind: u8) -> Vec<u8> {
    let words = |words: [u32; 4]| words.map(u32::to_be_bytes).concat();
    let entry = [&words([32, 0, 0, 0])[..], &[0, kind], b"libanswer.so\0\0"].concat();
    [
        &entry[..],
        &words([64, 0, 0, 0]),
        b"\0opyi-contents-directory _internal\0\0\0\0\0\0\0\0\0\0\0\0\0\0",
        b"MEI\x0c\x0b\x0a\x0b\x0e",
        &words([184, 0, 96, 312]),
        b"libanswer.so",
        &[0; 52],
    ]
    .concat()
}

#[test]
fn pyinstallers_directory_is_checked_and_its_single_file_is_not() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.opener("");
    let pack = |kind, output: &str| {
        sandbox.write("archive", pyinstaller_archive(kind));
        sandbox.run_tool(&format!(
            "objcopy --add-section pydata=archive opener {output}"
        ));
    };
    pack(b'b', "single");
    for line in ["why single", "check --portable single"] {
        assert_unknown(sandbox.run_json(line), &["unreadable-file"]);
    }
    sandbox.library("dist/_internal/libanswer.so", ANSWER, "");
    sandbox.library(
        "dist/_internal/x/librelay.so",
        RELAY,
        "dist/_internal/libanswer.so",
    );
    sandbox.write("dist/_internal/base_library.zip", "");
    pack(b's', "dist/app");
    for line in ["why dist/_internal/x/librelay.so", "check --portable dist"] {
        assert_quiet(sandbox.run_json(line));
    }
    // The archive names it as Python's library, which the program opens first.
    sandbox.run_tool("rm -r dist/_internal/libanswer.so dist/_internal/x");
    for line in ["why dist/app", "check dist"] {
        sandbox
            .run_json(line)
            .expect(1)
            .only("error", "library-not-loaded");
    }
}

#[test]
fn tables_past_the_declared_end_of_a_segment_are_read_and_not_edited() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library(
        "dist/libanswer.so",
        "int answer(void) { return 42; }",
        "-Wl,-z,norelro",
    );
    sandbox.program("dist/app", &format!("dist/libanswer.so {ORIGIN}"));
    // The last segment now ends after the first entry of the dynamic section.
    sandbox.patch("dist/libanswer.so", |bytes| {
        let last = *bytes.loads().last().unwrap();
        bytes.set(last + 32, 16);
        bytes.set(last + 40, 16);
    });
    sandbox.start("dist/app").expect(0);
    assert_quiet(sandbox.run_json("check dist"));
    let run = sandbox.run_json("edit -add_rpath /x dist/libanswer.so");
    assert_says(&run.stderr, &["past the end of its segment"]);
}

/// patchelf leaves such gaps.
#[test]
fn a_table_may_lie_between_two_segments_in_the_pages_that_both_map() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let many: String = (0..300)
        .map(|number| format!("int symbol_{number};"))
        .collect();
    sandbox.library(
        "dist/libanswer.so",
        &(many + "int answer(void) { return 42; }"),
        "",
    );
    sandbox.program("dist/app", &format!("dist/libanswer.so {ORIGIN}"));
    sandbox.patch("dist/libanswer.so", |bytes| {
        let (first, second) = (bytes.loads()[0], bytes.loads()[1]);
        let end = bytes.get(second + 8, 8) + bytes.get(second + 32, 8);
        for size in [32, 40] {
            bytes.set(first + size, 0xf00);
            bytes.set(second + size, end - 0x1800);
        }
        for start in [8, 16, 24] {
            bytes.set(second + start, 0x1800);
        }
    });
    sandbox.start("dist/app").expect(0);
    assert_quiet(sandbox.run_json("check dist"));
}

#[test]
fn a_c_library_in_the_tree_does_not_lower_what_it_runs_on() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.compile("gcc", "env/bin/app", "int main(void) {}", "");
    sandbox.install_glibc("env/sysroot");
    let listed = sandbox.run_tool("readelf -V env/bin/app").stdout;
    let run = sandbox.run_json("check env").expect(0).json();
    let version = run["requires"][0]["version"].as_str().unwrap();
    assert!(
        listed.contains("GLIBC_2.34") && version >= "2.34",
        "{version}"
    );
}

#[test]
fn every_architecture_that_is_printed_can_be_asked_for() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("libanswer.so", "int answer;", "");
    for (machine, name) in [
        (21, "ppc64le"),
        (22, "s390x"),
        (243, "riscv64"),
        (258, "loongarch64"),
    ] {
        sandbox.patch("libanswer.so", |bytes| {
            bytes.0[18..20].copy_from_slice(&u16::to_le_bytes(machine))
        });
        assert_says(
            &sandbox
                .run_json(&format!("why libanswer.so --arch {name}"))
                .expect(0)
                .stdout,
            &[name],
        );
        sandbox.run_json("why libanswer.so --arch x86_64").expect(1);
    }
}

#[test]
fn a_module_must_be_what_its_name_and_its_wheel_say() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("libanswer.so", ANSWER, "");
    let native = ("x/a.abi3.so", Macho::bundle().bytes());
    for (path, content, status) in [
        ("x/m.cpython-312-darwin.so", sandbox.read("libanswer.so"), 1),
        ("x/m.abi3.so", b"MZ".to_vec(), 1),
        (
            "x/m.cpython-312-x86_64-linux-gnu.so",
            sandbox.read("libanswer.so"),
            0,
        ),
    ] {
        let (name, bytes) =
            installable_wheel("x", "macosx_11_0_arm64", &[native.clone(), (path, content)]);
        sandbox.write(&name, bytes);
        sandbox.run_json(&format!("check {name}")).expect(status);
    }
    sandbox.opener("");
    sandbox.library("libc.musl-x86_64.so.1", "int stand_in;", "");
    let addon = "node_modules/x-linux-x64-glibc/x.node";
    sandbox.library(addon, ANSWER, "libc.musl-x86_64.so.1");
    assert!(!opens(&sandbox, &[addon]));
    sandbox
        .run_json("check node_modules")
        .expect(1)
        .only("error", "wrong-system");
}

#[test]
fn an_assumed_c_library_has_the_symbols_of_this_machines() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    for (call, status) in [
        ("dlopen() + fmod()", 0),
        ("sigsetjmp() + h_errno()", 0),
        ("glaze()", 2),
    ] {
        let source = format!(
            "int dlopen(), fmod(), sigsetjmp(), h_errno(), glaze(); int f(void) {{ return {call}; }}"
        );
        sandbox.library("empty/libc.so.6", "int stand_in;", "");
        sandbox.library("dist/m.abi3.so", &source, "-fno-builtin empty/libc.so.6");
        // No machine that runs these tests has a C library for LoongArch.
        sandbox.patch("dist/m.abi3.so", |bytes| {
            bytes.0[18..20].copy_from_slice(&258_u16.to_le_bytes())
        });
        sandbox.run_json("check --portable dist").expect(status);
    }
}

#[test]
fn an_installed_distribution_promises_nothing_about_its_neighbors() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.compile("gcc", "dist/app", "int main(void) {}", "");
    sandbox.write(
        "dist/x-1.dist-info/WHEEL",
        "Tag: py3-none-manylinux_2_5_x86_64\n",
    );
    sandbox.write("outer/other", sandbox.read("dist/app"));
    sandbox.run_tool("cp -r dist outer");
    for line in ["check --portable dist", "bundle dist", "bundle outer"] {
        sandbox
            .run_json(line)
            .expect(1)
            .only("error", "min-os-too-new");
    }
    sandbox.write("dist/x-1.dist-info/INSTALLER", "pip\n");
    assert_quiet(sandbox.run_json("check --portable dist"));
}

#[test]
fn a_file_past_a_limit_is_not_called_damaged() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let entries: Vec<String> = (0..=1 << 17).map(|number| format!("/{number}")).collect();
    sandbox.write("arguments", format!("-rpath {}", entries.join(":")));
    sandbox.library("dist/libanswer.so", ANSWER, "-Wl,@arguments");
    sandbox.program("dist/app", &format!("dist/libanswer.so {ORIGIN}"));
    sandbox.start("dist/app").expect(0);
    assert_unknown(sandbox.run_json("why dist/app"), &["library-not-loaded"]);
    assert_unknown(
        sandbox.run_json("check dist"),
        &["library-not-loaded", "unreadable-file"],
    );
}

#[test]
fn a_plugin_that_is_named_like_its_hosts_library_is_not_that_library() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let source = "int lua_gettop(); int f(void) { return lua_gettop(); }";
    sandbox.library("dist/liblua5.4-kiln.so.2", source, "");
    assert_quiet(sandbox.run_json("check --portable dist"));
}

#[test]
fn a_program_that_has_lost_its_end_is_no_pass() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.compile("gcc", "app", "int main(void) {}", "");
    sandbox.patch("app", |bytes| bytes.0.truncate(bytes.0.len() - 100));
    sandbox.start("app").expect(0);
    for line in ["why app", "check app"] {
        assert_unknown(sandbox.run_json(line), &["unreadable-file"]);
    }
}

#[test]
fn a_plugin_may_use_the_libraries_of_its_host() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("system/libanswer.so", ANSWER, "");
    let host = r#"void *dlopen(char *, int); int answer(void), api;
        int main(void) { return !dlopen("dist/plugin.so", 2); }"#;
    let flags = "-rdynamic -Wl,--no-as-needed system/libanswer.so -Wl,-rpath,$ORIGIN/../system";
    sandbox.compile("gcc", "dist/host", host, flags);
    sandbox.library("dist/libother.so", "int other;", "");
    sandbox.library(
        "dist/plugin.so",
        &format!("{RELAY} extern int api; int *use(void) {{ return &api; }}"),
        &format!("dist/libother.so {ORIGIN}"),
    );
    sandbox.start("dist/host").expect(0);
    sandbox.run_json("check dist").expect(0);
    sandbox.library("system/libanswer.so", "int older;", "");
    sandbox.start("dist/host").expect(1);
    assert_unknown(sandbox.run_json("check dist"), &["symbol-not-found"]);
}

#[test]
fn a_recommended_package_may_ship_a_library() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("libwidget.so.1", ANSWER, "");
    sandbox.library("deb/usr/lib/x/plugin.so", RELAY, "libwidget.so.1");
    for (field, status) in [("Depends", 0), ("Recommends", 0), ("Breaks", 1)] {
        sandbox.write("deb/DEBIAN/control", format!("{field}: libwidget1\n"));
        sandbox.run_json("check deb").expect(status);
    }
}

#[test]
fn an_environment_needs_a_build_of_each_module_for_its_interpreter() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.write("env/pyvenv.cfg", "");
    sandbox.compile("gcc", "env/bin/python", "int main(void) {}", "");
    let module = |name: &str| format!("env/lib/python3.11/site-packages/{name}.so");
    sandbox.library(&module("a.cpython-312-x86_64-linux-gnu"), ANSWER, "");
    assert_unknown(sandbox.run_json("check env"), &["wrong-system"]);
    sandbox.library(&module("a.cpython-311-x86_64-linux-gnu"), ANSWER, "");
    assert_quiet(sandbox.run_json("check env"));
    sandbox.write(module("b.cpython-311-darwin"), Macho::bundle().bytes());
    assert_unknown(sandbox.run_json("check env"), &["wrong-system"]);
}

#[test]
fn a_macs_npm_package_is_no_build_for_linux() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.write(
        "node_modules/x-darwin-arm64/x.node",
        Macho::bundle().bytes(),
    );
    assert_quiet(sandbox.run_json("check node_modules"));
    sandbox.library("node_modules/y/build/y.node", ANSWER, "");
    assert_unknown(sandbox.run_json("check node_modules"), &["wrong-system"]);
}

#[test]
fn a_damaged_build_counts_only_if_the_target_could_choose_it() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let build = |name: &str| format!("node_modules/x/prebuilds/{name}.node");
    let source = r#"int puts(char *); int f(void) { return puts("x"); }"#;
    sandbox.library(&build("linux-x64/x"), source, "-lc");
    for other in ["linux-x64/x.musl", "linux-arm64/x", "darwin-x64/x"] {
        sandbox.write(build(other), "");
    }
    sandbox.library(&build("linux-riscv64/x"), source, "-lc");
    assert_quiet(sandbox.run_json("check node_modules"));
    sandbox.write(build("linux-x64/x.glibc"), "");
    sandbox.run_json("check node_modules").expect(1);
}

#[test]
fn a_lost_library_is_reported_although_the_system_has_one_of_its_name() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let flags = "-Wl,--no-as-needed -lm -Wl,-rpath,$ORIGIN/../lib";
    sandbox.compile("gcc", "env/bin/app", "int main(void) {}", flags);
    sandbox.write(
        "env/conda-meta/m-1-0.json",
        r#"{"files": ["lib/libm.so.6"]}"#,
    );
    assert_unknown(sandbox.run_json("check env"), &["no-binary"]);
    assert_quiet(sandbox.run_json("check env --exclude libm.so.6"));
}

#[test]
fn a_dependency_excuses_no_symbol_of_another_library() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("system/libanswer.so", ANSWER, "");
    sandbox.library("system/libwidget.so", "int widget;", "");
    let flags = "system/libanswer.so -Wl,--no-as-needed system/libwidget.so -Wl,-z,now,-rpath,$ORIGIN/../../system";
    sandbox.program("pkg/bin/app", flags);
    sandbox.library("system/libanswer.so", "int older;", "");
    for (depends, status) in [(r#""widget""#, 1), (r#""widget", "answer""#, 0)] {
        sandbox.write(
            "pkg/info/index.json",
            format!(r#"{{"depends": [{depends}]}}"#),
        );
        sandbox.run_json("check pkg").expect(status);
    }
    sandbox.write("pkg/info/files", "bin/app\nlib/plugin.so\n");
    assert_unknown(sandbox.run_json("check pkg"), &["no-binary"]);
}

#[test]
fn a_conda_package_may_get_a_well_known_library_indirectly() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("gone/libwidget.so.1", "int widget;", "");
    sandbox.write("pkg/info/index.json", r#"{"depends": ["widget"]}"#);
    for (library, status) in [("gone/libtinfow.so.99", 2), ("gone/libglaze.so.1", 1)] {
        sandbox.library(library, ANSWER, "");
        sandbox.program(
            "pkg/bin/app",
            &format!("{library} -Wl,--no-as-needed gone/libwidget.so.1"),
        );
        sandbox.run_json("check pkg").expect(status);
    }
}

#[test]
fn a_lost_link_is_the_cause_when_an_older_copy_loads_instead() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("own/libanswer.so.1", ANSWER, "");
    sandbox.library("other/libanswer.so.1", "int older;", "");
    sandbox.program(
        "app",
        "own/libanswer.so.1 -Wl,-z,now,-rpath,$ORIGIN/own:$ORIGIN/other",
    );
    sandbox.run_tool("mv own/libanswer.so.1 own/libanswer.so.3.2");
    sandbox.start("app").expect(127);
    let error = sandbox
        .run_json("why app")
        .expect(1)
        .only("error", "symbol-not-found");
    assert_eq!(error["causes"][0]["code"], "lost-symlink");
}

#[test]
fn a_listed_link_that_a_repair_restores_is_not_reported_as_lost() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("env/libanswer.so.1", ANSWER, "");
    sandbox.program("env/app", &format!("env/libanswer.so.1 {ORIGIN}"));
    sandbox.write(
        "env/conda-meta/a-1-0.json",
        r#"{"files": ["libanswer.so.1"]}"#,
    );
    sandbox.run_tool("mv env/libanswer.so.1 env/libanswer.so.1.2");
    assert_quiet(sandbox.run_json("fix env"));
    sandbox.start("env/app").expect(0);
}
