//! ELF trees. A real loader judges each verdict, and each command that is offered.

use std::process::Command;

use serde_json::Value;

use super::{causes, command, commands};
use crate::support::elf::{ANSWER, ElfSandbox};
use crate::support::{Run, assert_says, dyldoc_path, installed, skip, text, tool};

const ORIGIN: &str = "-Wl,-rpath,$ORIGIN";
const RELAY: &str = "int answer(void); int relay(void) { return answer(); }";

fn shell(sandbox: &ElfSandbox, line: &str) -> Run {
    let dir = std::path::Path::new(dyldoc_path()).parent().unwrap();
    let mut shell = Command::new("/bin/sh");
    shell
        .env_clear()
        .envs(sandbox.variables())
        .env("PATH", format!("{}:/usr/bin:/bin", dir.display()));
    Run::of(shell.args(["-c", line]).current_dir(&sandbox.dir))
}

#[track_caller]
fn assert_same_message(finding: &Value, real: &Run) {
    assert_ne!(real.status, 0);
    assert_eq!(text(&finding["loader_message"]), real.stderr.trim_end());
}

#[test]
fn a_module_for_the_other_cxx_abi_is_shown_its_twin() {
    let (Some(sandbox), Some(_)) = (ElfSandbox::new(), tool("g++")) else {
        return;
    };
    let header = "#include <string>\nnamespace core { struct Error { Error(std::string); }; }\n";
    let library = format!("{header} core::Error::Error(std::string) {{}}");
    sandbox.compile(
        "g++",
        "libcore.so",
        &library,
        "-shared -fPIC -Wl,-soname,libcore.so",
    );
    sandbox.opener("");
    let build = |flag: &str| {
        let source = format!("{header} void start() {{ core::Error error(\"x\"); }}");
        sandbox.compile(
            "g++",
            "quick.so",
            &source,
            &format!("-shared -fPIC {flag} {ORIGIN} libcore.so"),
        );
        shell(&sandbox, "./opener $PWD/quick.so")
    };
    let real = build("-D_GLIBCXX_USE_CXX11_ABI=0");
    let error = sandbox
        .run_json("why quick.so --host opener")
        .expect(1)
        .only("error", "symbol-not-found");
    assert_same_message(&error, &real);
    assert_eq!(causes(&error), ["abi-mismatch"]);
    assert_says(
        &error.to_string(),
        &[
            "Error(std::string)",
            "Error(std::__cxx11::basic_string",
            "-D_GLIBCXX_USE_CXX11_ABI=1",
        ],
    );
    // No host has such a symbol either.
    assert_says(&sandbox.run_json("why quick.so").stdout, &["abi-mismatch"]);
    build("-D_GLIBCXX_USE_CXX11_ABI=1").expect(0);
}

#[test]
fn a_hidden_copy_is_named_with_what_chose_the_other() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.versioned_library("new/libanswer.so", ANSWER, "V_2 { global: answer; };");
    sandbox.versioned_library("old/libanswer.so", ANSWER, "V_1 { global: answer; };");
    sandbox.program(
        "by-variable",
        "new/libanswer.so -Wl,--enable-new-dtags,-rpath,$ORIGIN/new",
    );
    sandbox.program(
        "by-order",
        "new/libanswer.so -Wl,-rpath,$ORIGIN/old:$ORIGIN/new",
    );
    for (start, chooser, cure) in [
        (
            "export LD_LIBRARY_PATH=$PWD/old; PROGRAM ./by-variable",
            "LD_LIBRARY_PATH",
            "unset ",
        ),
        ("true; PROGRAM ./by-order", "RUNPATH", "export LD_PRELOAD"),
        ("true; PROGRAM ./by-order", "RUNPATH", "mv "),
    ] {
        let with = |words: &str| shell(&sandbox, &start.replace("PROGRAM", words));
        let error = with("dyldoc why --format json")
            .expect(1)
            .only("error", "version-not-found");
        assert_says(
            &error.to_string(),
            &[
                "shadowed-library",
                "old/libanswer.so",
                "new/libanswer.so",
                chooser,
            ],
        );
        assert_ne!(with("").status, 0);
        with(&format!("{};", command(&error, cure))).expect(0);
    }
}

#[test]
fn an_executable_stack_is_refused_from_glibc_2_41() {
    let (Some(sandbox), Some(new)) = (ElfSandbox::new(), installed("debian-13")) else {
        return;
    };
    sandbox.library("libanswer.so", ANSWER, "-Wl,-z,execstack");
    sandbox.library("module.so", RELAY, &format!("{ORIGIN} libanswer.so"));
    sandbox.opener("");
    sandbox.program("linked", &format!("{ORIGIN} libanswer.so"));
    let lib = new.join("usr/lib/x86_64-linux-gnu");
    let on_new = |before: &str, program: &str| {
        shell(
            &sandbox,
            &format!(
                "{before} {0}/ld-linux-x86-64.so.2 --library-path {0} {program}",
                lib.display()
            ),
        )
    };
    let (open, why) = (
        "./opener $PWD/module.so",
        "why module.so --host opener --glibc 2.41",
    );

    let error = sandbox
        .run_json(why)
        .expect(1)
        .only("error", "executable-stack");
    assert_same_message(&error, &on_new("", open));
    let setting = command(&error, "export ");
    on_new(&format!("{setting};"), open).expect(0);
    sandbox
        .run_json(&format!("{why} {}", setting.replace("export", "--env")))
        .expect(0);
    // At the start it is still granted, and older loaders grant it later too.
    on_new("", "./linked").expect(0);
    sandbox.run_json("why linked --glibc 2.41").expect(0);
    sandbox
        .run_json("why module.so --host opener --glibc 2.36")
        .expect(0)
        .only("warning", "executable-stack");

    let before = sandbox.read("libanswer.so");
    sandbox.run_json("fix module.so --glibc 2.41").expect(1);
    assert_eq!(sandbox.read("libanswer.so"), before);
    shell(&sandbox, command(&error, "dyldoc fix --clear-execstack")).expect(0);
    on_new("", open).expect(0);
    sandbox.run_json(why).expect(0);
    sandbox.run(["undo"]).expect(0);
    assert_eq!(sandbox.read("libanswer.so"), before);
}

#[test]
fn static_tls_adds_up_until_dlopen_has_no_room() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.opener("");
    for (sizes, fits) in [
        ([800, 800], true),
        ([65536, 8], false),
        ([1000, 1000], false),
    ] {
        for (name, size) in ["liba.so", "libb.so"].into_iter().zip(sizes) {
            let source = format!(
                r#"static __thread char big[{size}] __attribute__((tls_model("initial-exec"))); char *get(void) {{ return big; }}"#
            );
            sandbox.library(name, &source, "");
        }
        sandbox.library("module.so", ANSWER, &format!("{ORIGIN} liba.so libb.so"));
        let real = shell(&sandbox, "./opener $PWD/module.so");
        assert_eq!(real.status == 0, fits);
        let run = sandbox
            .run_json("why module.so --host opener")
            .expect((!fits).into());
        if !fits {
            let error = run.only("error", "static-tls");
            assert_same_message(&error, &real);
            shell(
                &sandbox,
                &format!(
                    "{}; ./opener $PWD/module.so",
                    command(&error, "export LD_PRELOAD")
                ),
            )
            .expect(0);
            // An unknown host may have loaded it at its start.
            sandbox
                .run_json("why module.so")
                .expect(0)
                .only("warning", "static-tls");
        }
    }
}

#[test]
fn a_library_on_a_noexec_mount_cannot_be_mapped() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("unpacked/libanswer.so", ANSWER, "");
    sandbox.program("scout", "unpacked/libanswer.so -Wl,-rpath,$ORIGIN/unpacked");
    let mounted = |line: &str| {
        let mount = "mount --bind unpacked unpacked && mount -o remount,bind,noexec unpacked";
        shell(&sandbox, &format!("unshare -rm sh -c '{mount} && {line}'"))
    };
    if mounted("true").status != 0 {
        skip::<()>("a private mount namespace");
        return;
    }
    let error = mounted("dyldoc why --format json ./scout")
        .expect(1)
        .only("error", "noexec-mount");
    let real = mounted("./scout");
    assert!(
        text(&error["loader_message"]).ends_with(real.stderr.trim_end().trim_start_matches('.')),
        "{error}"
    );
    sandbox.run_json("why scout").expect(0);
}

#[test]
fn nixos_has_a_stub_for_an_interpreter_or_none() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let store = "/nix/store/aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa-glibc-2.36/lib";
    for file in ["ld-linux-x86-64.so.2", "libc.so.6"] {
        let bytes = std::fs::read(format!("/lib/x86_64-linux-gnu/{file}")).unwrap();
        sandbox.write(format!("T{store}/{file}"), bytes);
    }
    sandbox.write("T/etc/os-release", "ID=nixos\n");
    sandbox.compile(
        "gcc",
        "T/nix/store/bbbb-stub-ld",
        "void _start(void) {}",
        "-nostdlib -static-pie",
    );
    sandbox.link("T/lib64/ld-linux-x86-64.so.2", "/nix/store/bbbb-stub-ld");
    sandbox.compile("gcc", "T/sdk/aligner", "int main(void) {}", "");
    let why = || sandbox.run_json("why T/sdk/aligner --root T");
    let with_stub = why().expect(1).only("error", "library-not-loaded");
    std::fs::remove_file(sandbox.path("T/lib64/ld-linux-x86-64.so.2")).unwrap();
    let without = why().expect(1).only("error", "library-not-loaded");
    for error in [&with_stub, &without] {
        assert_eq!(error["dependency"], "/lib64/ld-linux-x86-64.so.2");
        assert_says(&error.to_string(), &["nix-ld", store]);
    }
    shell(&sandbox, command(&with_stub, "dyldoc fix")).expect(0);
    why().expect(0);
    assert_says(
        &sandbox.run_tool("readelf -l T/sdk/aligner").stdout,
        &[store],
    );
}

#[test]
fn a_missing_library_gets_the_command_of_the_targets_own_manager() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.install_glibc("T");
    for (release, library, expected) in [
        (
            "ID=debian\nVERSION_ID=\"12\"",
            "libGL.so.1",
            "apt-get install -y libgl1",
        ),
        (
            "ID=ubuntu\r\nVERSION_ID=\"24.04\"\r\n",
            "libglib-2.0.so.0",
            "apt-get install -y libglib2.0-0t64",
        ),
        (
            "ID=debian",
            "libglaze.so.3",
            "apt-file search libglaze.so.3",
        ),
        (
            "ID=rocky\nID_LIKE=\"rhel fedora\"",
            "libglaze.so.3",
            "dnf install 'libglaze.so.3()(64bit)'",
        ),
        ("ID=wolfi", "libglaze.so.3", "apk add so:libglaze.so.3"),
        ("ID=arch", "libGL.so.1", "pacman -S libglvnd"),
    ] {
        sandbox.write("T/etc/os-release", release);
        sandbox.library(library, ANSWER, "");
        sandbox.library("T/site-packages/vision.abi3.so", RELAY, library);
        let run = sandbox
            .run_json("why T/site-packages/vision.abi3.so --root T")
            .expect(1);
        let error = run.only("error", "library-not-loaded");
        assert!(
            matches!(commands(&error)[..], [only] if only.ends_with(expected)),
            "{error:#}"
        );
    }
}

#[test]
fn an_initializer_inside_the_program_headers_is_damage() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("libanswer.so", ANSWER, "");
    sandbox.program("tool", "libanswer.so -Wl,-rpath,$ORIGIN");
    let flags = "-Wl,--defsym,stale=72,-init,stale";
    sandbox.library("libanswer.so", ANSWER, flags);
    let status = sandbox.real("tool").status().unwrap();
    assert_eq!(status.code(), None, "a signal should end it");
    let run = sandbox.run(["why", "tool"]).expect(1);
    assert_says(&run.stdout, &["DT_INIT points into"]);
}

#[test]
fn an_addon_for_bare_may_call_nodes_api_too() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let code =
        "int js_get_null(), napi_get_null(); int f() { return js_get_null() + napi_get_null(); }";
    for (name, status) in [("a/x.bare", 0), ("b/x.node", 1)] {
        sandbox.library(name, code, "-Wl,-z,now");
        sandbox.run(["check", &name[..1]]).expect(status);
    }
}

#[test]
fn check_finds_a_missing_symbol_in_the_lib_beside_bin() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("t/lib/libanswer.so", ANSWER, "");
    sandbox.program(
        "t/bin/tool",
        "t/lib/libanswer.so -Wl,-z,now,-rpath,$ORIGIN/../../old",
    );
    sandbox.library("old/libanswer.so", "int other;", "");
    let error = sandbox
        .run_json("check t")
        .expect(1)
        .only("error", "symbol-not-found");
    assert_says(&error.to_string(), &["t/lib/libanswer.so"]);
    // Its soname shows that it is another build of the loaded library.
    let [old, new] = ["", ".2"].map(|end| sandbox.path(format!("t/lib/libanswer.so{end}")));
    std::fs::rename(old, new).unwrap();
    let run = sandbox.run_json("check t").expect(1);
    assert_eq!(
        causes(&run.only("error", "symbol-not-found")),
        ["version-skew"]
    );
}
