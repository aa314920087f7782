//! The parts of glibc's search that random trees do not reach, and this machine's own programs.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::elf::{ANSWER, Bytes, ElfSandbox, libraries, trace};
use crate::support::{Run, Sandbox, skip, text, tool};

const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// A root with this machine's loader and libc, and /bin/app, which needs the libx.so that is in
/// /opt/x.
fn container(flags: &str) -> Option<ElfSandbox> {
    let sandbox = ElfSandbox::new()?;
    sandbox.library("root/opt/x/libx.so", ANSWER, "");
    sandbox.program("root/bin/app", &format!("root/opt/x/libx.so {flags}"));
    let listed = trace(&mut sandbox.real("root/bin/app")).unwrap();
    let libc = listed
        .iter()
        .find(|path| path.to_string_lossy().contains("/libc"))
        .unwrap();
    sandbox.write(
        format!("root{}", libc.with_file_name("libc.so.6").display()),
        std::fs::read(libc).unwrap(),
    );
    sandbox.write(format!("root{LOADER}"), std::fs::read(LOADER).unwrap());
    sandbox.write(
        "root/etc/ld.so.conf",
        "include ld.so.conf.d/*.conf\ninclude ld.so.conf\n",
    );
    sandbox.write("root/etc/ld.so.conf.d/x.conf", "/opt/x # vendor\n");
    Some(sandbox)
}

/// Writes the cache as `ldconfig` would, which itself needs privileges to enter a root.
fn cache(layout: &str, entries: &[(u32, &str, u64)]) -> Vec<u8> {
    let count = entries.len();
    let (old_len, new_len) = ((16 + 12 * count).next_multiple_of(8), 48 + 24 * count);
    let (mut old, mut new, mut strings) = (
        b"ld.so-1.7.0\0".to_vec(),
        b"glibc-ld.so.cache1.1".to_vec(),
        Vec::new(),
    );
    old.extend((count as u32).to_le_bytes());
    new.extend((count as u32).to_le_bytes());
    new.resize(48, 0);
    for (flags, path, hwcap) in entries {
        let (value, key) = (strings.len(), strings.len() + path.rfind('/').unwrap() + 1);
        strings.extend(path.bytes().chain([0]));
        old.extend(
            [*flags, key as u32, value as u32]
                .map(u32::to_le_bytes)
                .concat(),
        );
        new.extend(
            [*flags, (new_len + key) as u32, (new_len + value) as u32, 0]
                .map(u32::to_le_bytes)
                .concat(),
        );
        new.extend(hwcap.to_le_bytes());
    }
    match layout {
        "old" => [old, strings].concat(),
        "new" => [new, strings].concat(),
        _ => [
            old.into_iter().chain([0; 8]).take(old_len).collect(),
            new,
            strings,
        ]
        .concat(),
    }
}

#[test]
fn the_cache_is_read_in_each_layout_and_the_conf_file_is_not() {
    let Some(sandbox) = container("") else { return };
    let why = || sandbox.run_json("why root/bin/app --root root");
    let finding = why().expect(1).only("error", "library-not-loaded");
    assert!(
        finding["fixes"].to_string().contains("sudo ldconfig -r"),
        "{finding:#}"
    );
    for layout in ["old", "new", "both"] {
        sandbox.write(
            "root/etc/ld.so.cache",
            cache(
                layout,
                &[(0xa03, "/arm/libx.so", 0), (0x303, "/opt/x/libx.so", 0)],
            ),
        );
        assert_eq!(
            libraries(&why().expect(0))[0],
            Path::new("/opt/x/libx.so"),
            "{layout}"
        );
    }
    let (common, rare) = (
        "/opt/x/glibc-hwcaps/x86-64-v2/libx.so",
        "/opt/x/glibc-hwcaps/x86-64-v9/libx.so",
    );
    sandbox.copy(sandbox.path("root/opt/x/libx.so"), format!("root{common}"));
    let entries = [
        (0x303, rare, 1 << 62),
        (0x303, common, 1 << 62 | 1),
        (0x303, "/opt/x/libx.so", 0),
    ];
    sandbox.write("root/etc/ld.so.cache", cache("new", &entries));
    assert_eq!(
        libraries(&sandbox.run_json("why root/bin/app --root root --glibc 2.35"))[0],
        Path::new(common)
    );
    assert_eq!(
        libraries(&sandbox.run_json("why root/bin/app --root root --glibc 2.31"))[0],
        Path::new("/opt/x/libx.so")
    );
    sandbox.write("root/etc/ld.so.cache", &cache("new", &entries)[..60]);
    why().expect(1);
}

#[test]
fn only_the_basic_system_libraries_are_portable() {
    let Some(sandbox) = container("") else { return };
    sandbox.run_tool("mkdir -p root/usr/lib root/dist");
    sandbox.run_tool("mv root/opt/x/libx.so root/usr/lib");
    sandbox.run_tool("mv root/bin/app root/dist");
    let check = |more| sandbox.run_json(&format!("check root/dist --root root {more}"));
    assert_eq!(
        check("--portable").expect(1).only("error", "not-portable")["dependency"],
        "libx.so"
    );
    for more in ["", "--portable --exclude libx.so"] {
        assert!(check(more).expect(0).findings("warning").is_empty());
    }
}

#[test]
fn nodeflib_shuts_out_the_default_dirs() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.compile("gcc", "app", "int main(void) {}", "-Wl,-z,nodefaultlib");
    let finding = sandbox
        .run_json("why app")
        .expect(1)
        .only("error", "library-not-loaded");
    assert_eq!(
        text(&finding["loader_message"]),
        sandbox.start("app").stderr.trim()
    );
}

#[test]
fn a_setuid_program_ignores_variables_and_its_origin() {
    let Some(sandbox) = container("-Wl,-rpath,$ORIGIN/../opt/x") else {
        return;
    };
    let why = || sandbox.run_json("why root/bin/app --root root --env LD_LIBRARY_PATH=/opt/x");
    why().expect(0);
    sandbox.chmod("root/bin/app", 0o4755);
    let finding = why().expect(1).only("error", "library-not-loaded");
    assert!(
        finding["causes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|cause| cause["code"] == "env-ignored")
    );
}

#[test]
fn a_root_without_glibc_starts_no_program() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.compile("gcc", "root/bin/app", "int main(void) {}", "-lm");
    let lacks_loader = || {
        let run = sandbox.run_json("why root/bin/app --root root").expect(1);
        assert_eq!(
            run.only("error", "library-not-loaded")["dependency"],
            LOADER
        );
    };
    lacks_loader();
    // A library in such a root may be meant for any system.
    sandbox.library("root/lib/libanswer.so", ANSWER, "-lm");
    let run = sandbox
        .run_json("why root/lib/libanswer.so --root root")
        .expect(0);
    assert_eq!(run.json()["images"][1]["source"], "assumed");
    sandbox.write("root/lib/ld-musl-x86_64.so.1", "");
    lacks_loader();
}

#[test]
fn aarch64_files_are_judged_against_their_own_root() {
    let (Some(sandbox), Some(_)) = (ElfSandbox::new(), tool("aarch64-linux-gnu-gcc")) else {
        return;
    };
    let cross =
        |output, source, flags| sandbox.compile("aarch64-linux-gnu-gcc", output, source, flags);
    cross(
        "root/opt/lib/libx.so",
        ANSWER,
        "-shared -fPIC -Wl,-soname,libx.so",
    );
    cross(
        "root/opt/bin/app",
        "int answer(void); int main(void) { return answer(); }",
        "root/opt/lib/libx.so",
    );
    for name in ["libc.so.6", "ld-linux-aarch64.so.1"] {
        let path = sandbox
            .run_tool(&format!("aarch64-linux-gnu-gcc -print-file-name={name}"))
            .stdout;
        sandbox.write(
            format!("root/lib/{name}"),
            std::fs::read(path.trim()).unwrap(),
        );
    }
    // The loader passes over a library for another machine.
    sandbox.library("root/lib/libx.so", ANSWER, "");
    sandbox
        .run_json("why root/opt/bin/app --root root")
        .expect(1)
        .only("error", "library-not-loaded");
    sandbox
        .run_json("fix root/opt/bin/app --root root")
        .expect(0);
    let expected = [
        "/opt/lib/libx.so",
        "/lib/libc.so.6",
        "/lib/ld-linux-aarch64.so.1",
    ]
    .map(PathBuf::from);
    assert_eq!(
        libraries(
            &sandbox
                .run_json("why root/opt/bin/app --root root")
                .expect(0)
        ),
        expected
    );
    // Its new segment must suit a kernel with 64 KiB pages.
    let headers = sandbox.run_tool("readelf -lW root/opt/bin/app").stdout;
    assert!(
        headers
            .lines()
            .filter(|line| line.contains("LOAD"))
            .all(|line| line.ends_with("0x10000")),
        "{headers}"
    );
}

#[test]
fn what_is_no_library_is_refused_in_the_loaders_words() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("lib/libx.so", ANSWER, "-g");
    sandbox.program("app", "lib/libx.so -Wl,-rpath,$ORIGIN/lib");
    sandbox.run_tool("objcopy --only-keep-debug lib/libx.so debug");
    sandbox.compile("gcc", "pie", "int main(void) {}", "-pie");
    sandbox.compile("gcc", "fixed", "int main(void) {}", "-no-pie");
    sandbox.compile("gcc", "object", ANSWER, "-c");
    sandbox.library("narrow", ANSWER, "-m32");
    sandbox.write("script", "/* GNU ld script */\n".repeat(9));
    sandbox.write("empty", "");
    for decoy in [
        "debug", "pie", "fixed", "object", "narrow", "script", "empty",
    ] {
        sandbox.write("lib/libx.so", sandbox.read(decoy));
        let finding = sandbox
            .run_json("why app")
            .expect(1)
            .only("error", "library-not-loaded");
        assert_eq!(
            text(&finding["loader_message"]),
            sandbox.start("app").stderr.trim(),
            "{decoy}"
        );
    }
}

#[test]
fn a_plugin_inherits_its_hosts_rpath_but_not_its_runpath() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("far/away/libx.so", ANSWER, "");
    sandbox.library("plugin.so", "", "far/away/libx.so");
    for (tags, status) in [("disable", 0), ("enable", 1)] {
        sandbox.opener(&format!("-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/far/away"));
        Run::of(sandbox.real("opener").arg("./plugin.so")).expect(status);
        sandbox
            .run_json("why plugin.so --host opener")
            .expect(status);
    }
}

#[test]
fn a_long_chain_inherits_the_programs_rpath_and_symbols() {
    const LENGTH: usize = 2000;
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("libNEXT.so", "", "");
    let flags = "-shared -fPIC -nostdlib -s libNEXT.so -Wl,-z,noseparate-code,--disable-new-dtags,-rpath,/nowhere";
    sandbox.compile("gcc", "link", "extern int value; int *use = &value;", flags);
    let link = sandbox.read("link");
    let name = link
        .windows(4)
        .position(|window| window == b"NEXT")
        .unwrap();
    for index in 0..LENGTH {
        let next = format!("{:04}", (index + 1) % LENGTH);
        sandbox.write(
            format!("lib{index:04}.so"),
            [&link[..name], next.as_bytes(), &link[name + 4..]].concat(),
        );
    }
    let flags = "-rdynamic -L. -l0000 -Wl,--disable-new-dtags,-rpath,$ORIGIN,--allow-shlib-undefined,-rpath-link,/nowhere";
    sandbox.compile("gcc", "app", "int value; int main(void) {}", flags);
    assert_eq!(
        libraries(&sandbox.run_json("why app").expect(0)),
        trace(&mut sandbox.real("app")).unwrap()
    );
}

fn is_traceable(path: &Path) -> bool {
    let mut start = [0; 2048];
    let read = std::fs::File::open(path)
        .and_then(|mut file| std::io::Read::read_exact(&mut file, &mut start));
    let Ok(elf) = read.map(|()| Bytes(start.to_vec())) else {
        return false;
    };
    let mode = path.metadata().unwrap().permissions().mode();
    start.starts_with(b"\x7fELF\x02")
        && mode & 0o6001 == 1
        && elf.interpreter() == Some(LOADER.as_bytes())
}

/// The programs in /usr/bin that glibc's loader starts, so that asking for a trace runs none of
/// their code.
fn system_programs() -> Option<Vec<PathBuf>> {
    let mut programs: Vec<_> = std::fs::read_dir("/usr/bin")
        .ok()?
        .map(|entry| entry.unwrap().path())
        .collect();
    programs.retain(|path| path.is_file() && is_traceable(path));
    programs.sort();
    if programs.is_empty() {
        skip("programs in /usr/bin")
    } else {
        Some(programs)
    }
}

/// `DYLDOC_ALL_PROGRAMS=1` compares them all, not a sample of about 60.
#[test]
fn the_systems_programs_get_the_libraries_that_the_loader_lists() {
    let (Some(programs), sandbox) = (system_programs(), Sandbox::new()) else {
        return;
    };
    let step = if std::env::var_os("DYLDOC_ALL_PROGRAMS").is_some() {
        1
    } else {
        programs.len().div_ceil(60)
    };
    for program in programs.iter().step_by(step) {
        let listed = trace(
            std::process::Command::new(program)
                .env_clear()
                .current_dir(&sandbox.dir),
        )
        .unwrap();
        let run = sandbox.run(["why", "--format=json", program.to_str().unwrap()]);
        assert_eq!(libraries(&run), listed, "{}", program.display());
    }
    eprintln!("{} programs agree", programs.len().div_ceil(step));
}

#[test]
fn the_systems_program_dir_has_no_error_that_the_loader_does_not_confirm() {
    let (Some(programs), sandbox) = (system_programs(), Sandbox::new()) else {
        return;
    };
    let run = sandbox.run(["check", "/usr/bin", "--format=json"]);
    assert!(run.json()["images"].as_array().unwrap().len() > programs.len() / 4);
    for finding in run
        .findings("error")
        .iter()
        .filter(|finding| finding["code"] != "unreadable-file")
    {
        let real = Run::of(std::process::Command::new("ldd").args(["-r", text(&finding["image"])]));
        let said = real.stdout + &real.stderr;
        assert!(
            said.contains("not found") || said.contains("undefined symbol"),
            "{finding:#}"
        );
    }
}
