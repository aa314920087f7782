//! Long reports about Linux files: a toolkit whose plug-ins lack many libraries, and a conda
//! environment.

use super::transcript;
use crate::support::elf::{ElfSandbox, sysroot};

fn debian() -> Option<ElfSandbox> {
    let sandbox = ElfSandbox::new()?;
    let glibc = sysroot("2.34")?;
    for file in ["lib64/ld-linux-x86-64.so.2", "lib64/libc.so.6"] {
        sandbox.write(
            format!("root/{file}"),
            std::fs::read(glibc.join(file)).unwrap(),
        );
    }
    sandbox.write("root/etc/os-release", "ID=debian\nVERSION_ID=12\n");
    Some(sandbox)
}

/// A library of the root that needs libraries of these names.
fn library(sandbox: &ElfSandbox, path: &str, needs: &str, run_path: &str) {
    let mut flags = format!("-Wl,-rpath,{run_path}");
    for name in needs.split_whitespace() {
        sandbox.library(&format!("stubs/{name}"), "", "");
        flags += &format!(" stubs/{name}");
    }
    sandbox.library(&format!("root/{path}"), "", &flags);
}

/// The shape of PyQt6-Qt6's wheel.
#[test]
fn many_lacking_libraries_are_grouped_by_cure() {
    let Some(sandbox) = debian() else { return };
    let files = [
        (
            "lib/libQt6Core.so.6",
            "libglib-2.0.so.0 libgthread-2.0.so.0",
        ),
        (
            "lib/libQt6Gui.so.6",
            "libQt6Core.so.6 libGL.so.1 libEGL.so.1 libfontconfig.so.1",
        ),
        (
            "plugins/libqxcb.so",
            "libQt6Gui.so.6 libxcb-cursor.so.0 libxcb-keysyms.so.1 libxkbcommon-x11.so.0",
        ),
        ("plugins/libqsqlpsql.so", "libpq.so.5"),
        ("plugins/libqsqlodbc.so", "libodbc.so.2"),
        ("plugins/libqsqlmimer.so", "libmimerapi.so"),
        (
            "plugins/libscene3d.so",
            "libQt63DCore.so.6 libQt63DRender.so.6",
        ),
        ("plugins/libffmpeg.so", "libavcodec.so.60"),
        ("ffmpeg/libavcodec.so.60", ""),
    ];
    for (path, needs) in files {
        library(&sandbox, &format!("qt/{path}"), needs, "$ORIGIN/../lib");
    }
    sandbox.compile(
        "gcc",
        "root/qt/bin/designer",
        "void _start(void) {}",
        "-nostartfiles root/qt/lib/libQt6Core.so.6 -Wl,--allow-shlib-undefined,-rpath,$ORIGIN/../lib",
    );
    insta::assert_snapshot!(transcript(
        &sandbox,
        &[
            "check --root root root/qt",
            "why --root root root/qt/plugins/libqxcb.so"
        ]
    ));
}

#[test]
fn a_working_conda_environment_gives_no_warning() {
    let Some(sandbox) = debian() else { return };
    sandbox.write("root/env/conda-meta/history", "");
    library(
        &sandbox,
        "env/lib/libblas.so.3",
        "",
        "$ORIGIN:/home/conda/feedstock_root/lib",
    );
    library(
        &sandbox,
        "env/lib/python3.12/_linalg.so",
        "libblas.so.3",
        "/env/lib",
    );
    let report = transcript(&sandbox, &["check --root root root/env"]);
    assert!(report.contains("0 errors, 0 warnings"), "{report}");
    // To be moved, it must lose those ties.
    insta::assert_snapshot!(
        report + &transcript(&sandbox, &["check --portable --root root root/env"])
    );
}
