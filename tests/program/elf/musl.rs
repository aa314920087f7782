//! What random trees do not reach of musl: `dlopen`, roots, secure mode, files for the other C
//! library, and logs.

use std::process::Command;

use serde_json::Value;

use crate::support::elf::{ANSWER, ElfSandbox, LATER_MUSL, MUSL};
use crate::support::{Run, assert_says, installed, items, strings, text, tool};

const MAIN: &str = "int answer(void); int main(void) { return answer() != 42; }";
const OPENER: &str = r#"#include <dlfcn.h>
    #include <stdio.h>
    int main(int count, char **names) {
        for (int i = 1; i < count; i++)
            if (!dlopen(names[i], RTLD_NOW | RTLD_GLOBAL)) return fprintf(stderr, "%s\n", dlerror()), 1;
    }"#;
const RELAY: &str = "int answer(void); int relay(void) { return answer(); }";

fn sandbox() -> Option<ElfSandbox> {
    let (sandbox, _) = (ElfSandbox::new()?, tool("musl-gcc")?);
    sandbox.compile("musl-gcc", "opener", OPENER, "");
    Some(sandbox)
}

fn library(sandbox: &ElfSandbox, output: &str, source: &str, flags: &str) {
    let soname = output.rsplit('/').next().unwrap();
    sandbox.compile(
        "musl-gcc",
        output,
        source,
        &format!("-shared -fPIC -Wl,-soname,{soname} {flags}"),
    );
}

/// `T`, with musl and nothing else.
fn alpine(sandbox: &ElfSandbox) {
    sandbox.copy(std::fs::canonicalize(MUSL).unwrap(), format!("T{MUSL}"));
    sandbox.write("T/etc/os-release", "ID=alpine\n");
    sandbox.copy(sandbox.path("opener"), "T/bin/opener");
}

fn open(sandbox: &ElfSandbox, files: &[&str]) -> Run {
    Run::of(
        sandbox
            .real("opener")
            .args(files.iter().map(|file| sandbox.path(file))),
    )
}

fn main_cause(finding: &Value) -> &str {
    strings(items(&finding["causes"]), "code")[0]
}

#[test]
fn a_soname_counts_for_nothing() {
    let Some(sandbox) = sandbox() else { return };
    library(&sandbox, "away/libanswer.so", ANSWER, "");
    library(&sandbox, "module.so", RELAY, "away/libanswer.so");
    let real = open(&sandbox, &["away/libanswer.so", "module.so"]).expect(1);
    let run = sandbox
        .run_json("why module.so --host opener --preload away/libanswer.so")
        .expect(1);
    assert_eq!(
        run.only("error", "library-not-loaded")["loader_message"],
        real.stderr.trim_end()
    );
    sandbox
        .run_json("fix module.so --host opener --search away")
        .expect(0);
    open(&sandbox, &["module.so"]).expect(0);
}

#[test]
fn versions_are_ignored_and_nothing_is_lazy() {
    let Some(sandbox) = sandbox() else { return };
    sandbox.versioned_library("libanswer.so", ANSWER, "V2 { global: answer; };");
    sandbox.compile(
        "musl-gcc",
        "app",
        MAIN,
        "libanswer.so -Wl,-rpath,$ORIGIN,-z,lazy",
    );
    let hidden = format!(r#"{ANSWER} __asm__(".symver answer, answer@V1, remove");"#);
    for (source, status) in [(ANSWER, 0), (&hidden, 1), ("", 1)] {
        sandbox.versioned_library("libanswer.so", source, "V1 { global: *; };");
        let (real, run) = (
            sandbox.start("app"),
            sandbox.run_json("why app").expect(status),
        );
        assert_eq!(real.status == 0, status == 0);
        let messages: Vec<_> = run
            .findings("error")
            .iter()
            .map(|error| text(&error["loader_message"]).to_owned())
            .collect();
        assert_eq!(messages, Vec::from_iter(real.stderr.lines()));
    }
}

#[test]
fn dlopen_has_no_static_tls() {
    let Some(sandbox) = sandbox() else { return };
    let source = r#"static __thread int own __attribute__((tls_model("initial-exec"))); int answer(void) { return 42 + own++; }"#;
    library(&sandbox, "libanswer.so", source, "");
    let real = open(&sandbox, &["libanswer.so"]).expect(1);
    sandbox
        .run_json("why libanswer.so --host opener")
        .expect(1)
        .only("error", "static-tls");
    sandbox.write("log", real.stderr);
    sandbox
        .run_json("why --log log --host opener")
        .expect(1)
        .only("error", "static-tls");
    sandbox.compile("musl-gcc", "app", MAIN, "libanswer.so -Wl,-rpath,$ORIGIN");
    sandbox.start("app").expect(0);
    sandbox.run_json("why app").expect(0);
}

#[test]
fn an_unknown_token_voids_the_run_path_and_fix_cures_that() {
    let Some(sandbox) = sandbox() else { return };
    library(&sandbox, "lib/libanswer.so", ANSWER, "");
    sandbox.compile(
        "musl-gcc",
        "bin/app",
        MAIN,
        "lib/libanswer.so -Wl,-rpath,$ORIGIN/../lib:/opt/$LIB",
    );
    sandbox.start("bin/app").expect(127);
    let error = sandbox
        .run_json("why bin/app")
        .expect(1)
        .only("error", "library-not-loaded");
    assert_says(
        &error["causes"].to_string(),
        &["ignores the whole RUNPATH because it contains /opt/$LIB"],
    );
    sandbox.run_json("fix bin/app").expect(0);
    sandbox.start("bin/app").expect(0);
}

#[test]
fn the_path_file_and_large_file_names_agree_with_both_releases() {
    let (Some(sandbox), Some(later)) = (sandbox(), installed(LATER_MUSL)) else {
        return;
    };
    let source = "long lseek64(int, long, int); int answer(void) { lseek64(-1, 0, 0); return 42; }";
    library(&sandbox, "listed/libanswer.so", source, "");
    let loader = sandbox.path("own/lib/ld-musl-x86_64.so.1");
    sandbox.compile(
        "musl-gcc",
        "app",
        MAIN,
        &format!(
            "listed/libanswer.so -Wl,--dynamic-linker={}",
            loader.display()
        ),
    );
    for (libc, release) in [
        (std::fs::canonicalize(MUSL).unwrap(), "musl 1.2.3"),
        (later, "musl 1.2.5"),
    ] {
        sandbox.copy(libc, &loader);
        for (ending, status) in [("\n", 0), (":/x", 0), ("\r\n", 1)] {
            sandbox.write(
                "own/etc/ld-musl-x86_64.path",
                format!("/none\n{}{ending}", sandbox.path("listed").display()),
            );
            assert_eq!(sandbox.start("app").status == 0, status == 0);
            assert_says(
                &sandbox.run_json("why app").expect(status).stdout,
                &[release],
            );
        }
    }
}

#[test]
fn a_setuid_program_has_no_origin_and_no_variables() {
    let Some(sandbox) = sandbox() else { return };
    library(&sandbox, "lib/libanswer.so", ANSWER, "");
    let lib = sandbox.path("lib").display().to_string();
    for (rpath, status) in [
        (lib.clone(), 0),
        (format!("{lib}:$ORIGIN"), 1),
        ("/none".into(), 1),
    ] {
        sandbox.compile(
            "musl-gcc",
            "app",
            MAIN,
            &format!("lib/libanswer.so -Wl,-rpath,{rpath}"),
        );
        sandbox.chmod("app", 0o4755);
        sandbox
            .run_json(&format!("why app --env LD_LIBRARY_PATH={lib}"))
            .expect(status);
        // Only root can start it as another user.
        if Run::of(Command::new("id").arg("-u")).stdout == "0\n" {
            use std::os::unix::process::CommandExt;
            sandbox.chmod(sandbox.dir.parent().unwrap(), 0o755);
            let real = Run::of(sandbox.real("app").uid(65534).env("LD_LIBRARY_PATH", &lib));
            assert_eq!(real.status == 0, status == 0, "{rpath}: {}", real.stderr);
        }
    }
}

#[test]
fn a_file_for_glibc_on_musl_is_of_the_wrong_system() {
    let Some(sandbox) = sandbox() else { return };
    alpine(&sandbox);
    sandbox.compile(
        "gcc",
        "T/srv/zip.node",
        "__thread int own; int get(void) { return own; }",
        "-shared -fPIC -lc",
    );
    sandbox.compile("gcc", "T/srv/tool", "int main(void) {}", "");
    sandbox.write(
        "log",
        open(&sandbox, &["T/srv/zip.node"])
            .expect(1)
            .stderr
            .replace(&*sandbox.dir.to_string_lossy(), "/gone"),
    );
    for line in [
        "T/srv/zip.node",
        "T/srv/zip.node --host T/bin/opener",
        "T/srv/tool",
        "--log log",
    ] {
        let run = sandbox.run_json(&format!("why {line} --root T")).expect(1);
        let error = run.only("error", "library-not-loaded");
        assert_eq!(main_cause(&error), "wrong-system", "{line}");
        assert_says(
            &error.to_string(),
            &[
                "built for glibc",
                "get a musl build",
                "container image with glibc",
                "apk add gcompat",
            ],
        );
    }
    sandbox
        .run_json("check T/srv --root T")
        .expect(1)
        .only("error", "library-not-loaded");
    std::fs::rename(sandbox.path("T/srv"), sandbox.path("T/node_modules")).unwrap();
    let audit = sandbox.run_json("check T/node_modules --root T").expect(2);
    assert_eq!(audit.codes("warning"), ["wrong-system"; 2]);
}

#[test]
fn a_file_for_musl_on_glibc_is_of_the_wrong_system() {
    let Some(sandbox) = sandbox() else { return };
    sandbox.install_glibc("T");
    sandbox.opener("");
    library(&sandbox, "stub/libc.musl-x86_64.so.1", "", "");
    sandbox.library("T/srv/zip.node", ANSWER, "stub/libc.musl-x86_64.so.1");
    sandbox.compile("musl-gcc", "T/srv/tool", "int main(void) {}", "");
    sandbox.write("log", open(&sandbox, &["T/srv/zip.node"]).expect(1).stderr);
    for line in [
        "T/srv/zip.node --root T",
        "T/srv/zip.node --host opener",
        "T/srv/tool --root T",
        "--log log --root T",
    ] {
        let error = sandbox
            .run_json(&format!("why {line}"))
            .expect(1)
            .only("error", "library-not-loaded");
        assert_eq!(main_cause(&error), "wrong-system", "{line}");
    }
    // With no C library on the target, musl is assumed.
    sandbox.write("empty/file", "");
    for file in ["T/srv/zip.node", "T/srv/tool"] {
        assert_says(
            &sandbox
                .run_json(&format!("why {file} --root empty"))
                .expect(0)
                .stdout,
            &["assumed", "on musl"],
        );
    }
}

#[test]
fn no_advice_is_glibcs() {
    let Some(sandbox) = sandbox() else { return };
    alpine(&sandbox);
    library(&sandbox, "libanswer.so.1", ANSWER, "");
    sandbox.compile("musl-gcc", "T/bin/app", MAIN, "libanswer.so.1");
    sandbox.write(
        "log",
        Run::of(&mut sandbox.real("T/bin/app"))
            .stderr
            .replace(&*sandbox.dir.to_string_lossy(), "/gone"),
    );
    let said = |line: &str| {
        let said = sandbox.run(line.split(' ')).expect(1).stdout;
        assert!(
            ["glibc", "ldconfig", "ld.so", "apt-get", "dnf"]
                .iter()
                .all(|word| !said.contains(word)),
            "{said}"
        );
        said
    };
    for line in [
        "why T/bin/app --root T",
        "check T/bin --root T",
        "why --log log",
    ] {
        assert_says(&said(line), &["apk add so:libanswer.so.1"]);
        assert!(!said(line).contains("symbol-not-found"));
    }
    sandbox.copy(sandbox.path("libanswer.so.1"), "T/usr/lib/libanswer.so.1.0");
    assert_says(&said("why T/bin/app --root T"), &["lost-symlink"]);
}

#[test]
fn run_starts_a_tool_whose_library_is_elsewhere() {
    let Some(sandbox) = sandbox() else { return };
    library(&sandbox, "away/libanswer.so", ANSWER, "");
    sandbox.compile("musl-gcc", "bin/app", MAIN, "away/libanswer.so");
    sandbox
        .run(["run", "--search", "away", "--", "bin/app"])
        .expect(0);
}

#[test]
fn a_link_from_glibcs_loader_to_musls_starts_musls() {
    let Some(sandbox) = sandbox() else { return };
    alpine(&sandbox);
    sandbox.install_glibc("T");
    let source = "int gnu_get_libc_version(); int main(void) { return !gnu_get_libc_version(); }";
    sandbox.compile("gcc", "T/bin/tool", source, "-w");
    sandbox.run_json("why T/bin/tool --root T").expect(0);
    let mut real = sandbox.real(MUSL);
    assert_says(
        &Run::of(real.arg("T/bin/tool")).stderr,
        &["symbol not found"],
    );
    sandbox.run_tool(&format!("ln -sf {MUSL} T/lib64/ld-linux-x86-64.so.2"));
    sandbox
        .run_json("why T/bin/tool --root T")
        .expect(1)
        .only("error", "symbol-not-found");
}

#[test]
fn packed_relocations_crash_before_1_2_4() {
    let (Some(sandbox), Some(later)) = (sandbox(), installed(LATER_MUSL)) else {
        return;
    };
    let source =
        "static int value = 42; int *volatile place = &value; int answer(void) { return *place; }";
    library(
        &sandbox,
        "T/lib/libanswer.so",
        source,
        "-Wl,-z,pack-relative-relocs",
    );
    sandbox.compile("musl-gcc", "T/bin/main", MAIN, "-LT/lib -lanswer");
    for (loader, works) in [(std::fs::canonicalize(MUSL).unwrap(), false), (later, true)] {
        sandbox.copy(loader, format!("T{MUSL}"));
        let mut real = Command::new(sandbox.path(format!("T{MUSL}")));
        real.args(["--library-path", "T/lib", "T/bin/main"])
            .current_dir(&sandbox.dir);
        assert_eq!(real.status().unwrap().success(), works);
        let run = sandbox.run_json("why --root T T/bin/main");
        assert_eq!(
            run.codes("error"),
            if works { &[][..] } else { &["min-os-too-new"] }
        );
        let run = sandbox
            .run_json("check --portable --root T T/lib/libanswer.so")
            .expect(0);
        assert_eq!(run.json()["requires"][0]["version"], "1.2.4");
    }
}
