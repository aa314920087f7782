//! `why --log` on what the real glibc loader prints.

use std::process::Command;

use super::{only_error, why};
use crate::support::{Run, Sandbox, tool};

/// `app` needs `libslip.so`, which needs `libglaze.so.1`. Only `app` has a run path.
fn build_chain() -> Option<Sandbox> {
    tool("gcc")?;
    let sandbox = Sandbox::new();
    sandbox.write(
        "slip.c",
        "int glaze(void); int slip(void) { return glaze(); }",
    );
    sandbox.write("app.c", "int slip(void); int main(void) { return slip(); }");
    build_glaze(&sandbox, "glaze", "GLAZE_2");
    sandbox.run_tool("gcc -shared -fPIC slip.c -o lib/libslip.so lib/libglaze.so.1");
    sandbox.run_tool(
        "gcc app.c -o app -Llib -lslip -Wl,--disable-new-dtags,-rpath,$ORIGIN/lib,-rpath-link,lib",
    );
    Some(sandbox)
}

fn build_glaze(sandbox: &Sandbox, function: &str, version: &str) {
    sandbox.write(
        "lib/glaze.c",
        format!("int {function}(void) {{ return 0; }}"),
    );
    sandbox.write("glaze.map", format!("{version} {{ global: *; }};"));
    sandbox.run_tool("gcc -shared -fPIC lib/glaze.c -o lib/libglaze.so.1 -Wl,-soname,libglaze.so.1,--version-script=glaze.map");
}

fn launch(sandbox: &Sandbox) -> String {
    Run::of(Command::new(sandbox.path("app")).env_clear()).stderr
}

/// The option that puts every file of the log out of reach.
fn elsewhere(sandbox: &Sandbox) -> [&'static str; 2] {
    std::fs::create_dir_all(sandbox.path("empty")).unwrap();
    ["--root", "empty"]
}

#[test]
fn a_file_that_is_here_gets_the_full_diagnosis() {
    let Some(sandbox) = build_chain() else { return };
    std::fs::create_dir(sandbox.path("lib/extra")).unwrap();
    std::fs::rename(
        sandbox.path("lib/libglaze.so.1"),
        sandbox.path("lib/extra/libglaze.so.1"),
    )
    .unwrap();
    let log = launch(&sandbox);

    let from_text = only_error(why(&sandbox, &log, &elsewhere(&sandbox)));
    assert_eq!(from_text["image"], sandbox.path("app").to_str().unwrap());
    assert_eq!(from_text["loader_message"], log.trim_end());
    let in_full = only_error(why(&sandbox, &log, &[]));
    assert_eq!(
        in_full["image"],
        sandbox.path("lib/libslip.so").to_str().unwrap()
    );
    assert_eq!(
        in_full,
        only_error(sandbox.run([
            "why",
            sandbox.path("app").to_str().unwrap(),
            "--format",
            "json"
        ]))
    );

    build_glaze(&sandbox, "glaze", "GLAZE_2");
    let cured = only_error(why(&sandbox, &log, &[]));
    assert_eq!(cured["dependency"], "libglaze.so.1");
    assert!(
        cured["notes"].to_string().contains("does not reproduce"),
        "{cured}"
    );
}

fn assert_message_is_read(sandbox: &Sandbox, code: &str, field: &str, value: &str) {
    let log = launch(sandbox);
    let from_text = only_error(why(sandbox, &log, &elsewhere(sandbox)));
    assert_eq!(
        (&from_text["code"], from_text.pointer(field).unwrap()),
        (&code.into(), &value.into()),
        "{log}"
    );
    assert_eq!(from_text["loader_message"], log.trim_end());
    let in_full = only_error(why(sandbox, &log, &[]));
    assert!(
        !in_full["notes"].to_string().contains("does not reproduce"),
        "{in_full}"
    );
}

#[test]
fn the_real_loaders_messages_are_read() {
    let Some(sandbox) = build_chain() else { return };
    build_glaze(&sandbox, "glaze", "GLAZE_1");
    assert_message_is_read(&sandbox, "version-not-found", "/symbol", "GLAZE_2");
    build_glaze(&sandbox, "another", "GLAZE_2");
    assert_message_is_read(&sandbox, "symbol-not-found", "/symbol", "glaze");
    let mut library = std::fs::read(sandbox.path("lib/libglaze.so.1")).unwrap();
    library[4] = 1;
    sandbox.write("lib/libglaze.so.1", library);
    assert_message_is_read(
        &sandbox,
        "library-not-loaded",
        "/causes/0/code",
        "wrong-arch",
    );
    for junk in ["short".into(), "text\n".repeat(200)] {
        sandbox.write("lib/libglaze.so.1", junk);
        assert_message_is_read(
            &sandbox,
            "library-not-loaded",
            "/causes/0/code",
            "not-a-library",
        );
    }
}

#[test]
fn errors_from_real_interpreters_are_read() {
    let Some(sandbox) = build_chain() else { return };
    let module = sandbox.path("lib/libslip.so");
    let scripts = [
        (
            "python3",
            "-c",
            "import ctypes, sys; ctypes.CDLL(sys.argv[1])",
        ),
        (
            "node",
            "-e",
            "process.dlopen(module, process.argv[1], require('os').constants.dlopen.RTLD_NOW)",
        ),
    ];
    build_glaze(&sandbox, "another", "GLAZE_2");
    for (interpreter, flag, script) in scripts {
        let Some(interpreter) = tool(interpreter) else {
            continue;
        };
        let log = |dir| {
            Run::of(
                Command::new(&interpreter)
                    .args([flag, script])
                    .arg(&module)
                    .env("LD_LIBRARY_PATH", dir),
            )
            .stderr
        };
        let absent = only_error(why(
            &sandbox,
            &log(sandbox.path("none")),
            &elsewhere(&sandbox),
        ));
        assert_eq!(absent["dependency"], "libglaze.so.1");
        let unbound = only_error(why(
            &sandbox,
            &log(sandbox.path("lib")),
            &elsewhere(&sandbox),
        ));
        assert_eq!(
            (&unbound["symbol"], &unbound["image"]),
            (&"glaze".into(), &module.to_str().into())
        );
    }
}
