//! Verdicts and repairs for other processors, judged by their own loaders under qemu.

use crate::support::elf::{ANSWER, ElfSandbox};
use crate::support::{Run, text, tool};

const MAIN: &str = "int relay(void); int main(void) { return relay() != 42; }";
const RELAY: &str = "int answer(void); int relay(void) { return answer(); }";

fn judge(triple: &str, qemu: &str) {
    let compiler = format!("{triple}-gcc");
    let (Some(sandbox), Some(_), Some(qemu)) = (ElfSandbox::new(), tool(&compiler), tool(qemu))
    else {
        return;
    };
    let root = format!("/usr/{triple}");
    let library = |output: &str, source: &str, flags: &str| {
        let soname = output.rsplit('/').next().unwrap();
        sandbox.compile(
            &compiler,
            output,
            source,
            &format!("-shared -fPIC -Wl,-soname,{soname} {flags}"),
        );
    };
    let start = || {
        Run::of(
            sandbox
                .real(&qemu)
                .args(["-L", &root])
                .arg(sandbox.path("t/bin/app")),
        )
    };
    let agree = |loads: bool| {
        let (real, ours) = (
            start(),
            sandbox.run_json(&format!("why t/bin/app --root {root}")),
        );
        assert_eq!(
            (real.status == 0, ours.status == 0),
            (loads, loads),
            "{}{}",
            real.stderr,
            ours.stdout
        );
        let messages = ours.findings("error");
        assert!(
            loads
                || messages
                    .iter()
                    .any(|error| text(&error["loader_message"]) == real.stderr.trim_end()),
            "{}{}",
            real.stderr,
            ours.stdout
        );
    };
    let fix = || {
        sandbox
            .run_json(&format!("fix t/bin/app --root {root} --search t"))
            .expect(0)
    };

    for kind in ["-pie", "-no-pie"] {
        for (run_path, loads) in [
            ("", false),
            ("-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib", true),
            ("-Wl,--enable-new-dtags,-rpath,$ORIGIN/../lib", false),
            (
                "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../x86:$ORIGIN/../lib",
                true,
            ),
        ] {
            sandbox.library("t/x86/libanswer.so", ANSWER, "");
            library("t/lib/libanswer.so", ANSWER, "");
            library("t/lib/librelay.so", RELAY, "t/lib/libanswer.so -Wl,-z,now");
            sandbox.compile(
                &compiler,
                "t/bin/app",
                MAIN,
                &format!("{kind} t/lib/librelay.so -Wl,-rpath-link,t/lib {run_path}"),
            );
            agree(loads);
            fix();
            agree(true);
        }
    }
    // An edit that has to move the tables.
    let long_name = format!("lib{}.so", "long".repeat(50));
    std::fs::rename(
        sandbox.path("t/lib/librelay.so"),
        sandbox.path("t/lib").join(&long_name),
    )
    .unwrap();
    agree(false);
    sandbox
        .run(["edit", "-change", "librelay.so", &long_name, "t/bin/app"])
        .expect(0);
    agree(true);
    library("t/lib/libanswer.so", "", "");
    agree(false);
}

#[test]
fn aarch64() {
    judge("aarch64-linux-gnu", "qemu-aarch64");
}

#[test]
fn i386() {
    judge("i686-linux-gnu", "qemu-i386");
}
