//! Archives and packages as the real tools write them. The same tree, unpacked, is the judge.

mod images;

use std::process::Command;

use crate::support::elf::{ANSWER, ElfSandbox};
use crate::support::macho::Macho;
use crate::support::{Run, app, assert_says, tool, wrapped};

const RELAY: &str = "int answer(void); int relay(void) { return answer(); }";

fn sandbox() -> Option<ElfSandbox> {
    ["tar", "xz", "bzip2", "zstd", "zip", "dpkg-deb", "python3"]
        .into_iter()
        .try_for_each(|name| tool(name).map(drop))?;
    ElfSandbox::new()
}

#[track_caller]
fn shell(sandbox: &ElfSandbox, line: &str) -> String {
    Run::of(
        Command::new("bash")
            .args(["-eo", "pipefail", "-c", line])
            .current_dir(&sandbox.dir),
    )
    .expect(0)
    .stdout
}

/// The status, the images and what each finding is about, with the top's name left out.
fn summary(sandbox: &ElfSandbox, top: &str) -> String {
    let run = sandbox.run_json(&format!("check {top}"));
    assert_ne!(run.status, 2, "{top}: {}{}", run.stderr, run.stdout);
    let about = |finding: &serde_json::Value| {
        ["severity", "code", "image", "dependency", "causes"]
            .map(|field| finding[field].to_string())
            .join(" ")
    };
    let findings: Vec<_> = crate::support::items(&run.json()["findings"])
        .map(about)
        .collect();
    format!("{} {} {findings:#?}", run.status, run.json()["images"])
        .replace(&format!("/work/{top}/"), "/TOP/")
}

/// `t`, with one broken library among links, long names and a library that is mostly a hole.
fn tree(sandbox: &ElfSandbox) {
    let deep = format!("t/{}/lib é", "long-name/".repeat(14));
    sandbox.library(
        "t/lib/libanswer.so.1.0",
        "char gap[6 << 20] = {1}; int answer(void) { return 42; }",
        "-Wl,-soname,libanswer.so.1",
    );
    sandbox.link("t/lib/libanswer.so.1", "libanswer.so.1.0");
    sandbox.program(
        "t/bin/app",
        "t/lib/libanswer.so.1 -Wl,-rpath,$ORIGIN/../lib",
    );
    sandbox.library("libgone.so", ANSWER, "");
    sandbox.library("broken.so", RELAY, "libgone.so");
    sandbox.copy(sandbox.path("broken.so"), format!("{deep}/broken.so"));
    sandbox.write(
        "t/mac/tool",
        Macho::executable().needs("@rpath/libx.dylib").bytes(),
    );
    shell(
        sandbox,
        "mkdir t/sbin; ln t/bin/app t/sbin/twin; fallocate -d t/lib/libanswer.so.1.0; mkfifo t/pipe; truncate -s 70M t/zeros",
    );
}

#[test]
fn every_form_of_archive_gets_the_findings_of_its_tree() {
    let Some(sandbox) = sandbox() else { return };
    tree(&sandbox);
    let expected = summary(&sandbox, "t");
    assert_says(&expected, &["libgone.so", "libx.dylib", "sbin/twin"]);
    assert!(!expected.contains("\\\"libanswer"), "{expected}");
    for (name, command) in [
        ("gnu.tar", "tar -c ."),
        ("gnu-sparse.tar", "tar -cS ."),
        ("a.tgz", "tar -cSz ."),
        ("pax00.gz", "tar -cz --format=posix --sparse-version=0.0 ."),
        ("pax01.tar", "tar -c --format=posix --sparse-version=0.1 ."),
        ("pax10.tar.xz", "tar -cSJ --format=posix ."),
        ("a.tar.bz2", "tar -cSj ."),
        ("a.tar.zst", "tar -cS . | zstd -q"),
        ("frames.zst", "tar -cS . | split -b 9000 --filter='zstd -q'"),
        ("parallel.zst", "tar -cS . | pzstd -q"),
        (
            "members.gz",
            "tar -cS . | split -b 9000 --filter=gzip; head -c 999 /dev/zero",
        ),
        ("a.ipa", "zip -qry1 ../z.zip . -x pipe; cat ../z.zip"),
    ] {
        shell(&sandbox, &format!("cd t; ({command}) > ../{name}"));
        assert_eq!(summary(&sandbox, name), expected, "{name}");
    }
    let users = sandbox
        .run_json("why a.tgz libanswer.so.1")
        .expect(0)
        .stdout;
    assert_says(&users, &["bin/app", "sbin/twin"]);
}

#[test]
fn archives_nest_and_leave_no_temporary_file() {
    let Some(sandbox) = sandbox() else { return };
    tree(&sandbox);
    shell(
        &sandbox,
        "tar -cSzf a.tgz t; zip -q b.jar a.tgz; tar -cJf c.txz b.jar; tar -cf d.tar c.txz; zip -q e.zip d.tar; mkdir tmp",
    );
    let check = |file: &str, tmp: &str| {
        Run::of(
            sandbox
                .command()
                .args(["check", file])
                .env("TMPDIR", sandbox.path(tmp)),
        )
    };
    assert_says(&check("d.tar", "tmp").expect(1).stdout, &["libgone.so"]);
    assert_says(
        &check("e.zip", "tmp").expect(2).stdout,
        &["inside 4 other archives"],
    );
    assert_eq!(std::fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
    assert_says(
        &check("a.tgz", "absent").expect(2).stderr,
        &["a.tgz", "TMPDIR"],
    );
}

#[test]
fn a_packed_app_keeps_its_seal() {
    let Some(sandbox) = sandbox() else { return };
    app::write(&sandbox, app::as_linked);
    sandbox.write("A.app/Contents/Resources/film", vec![7; 5 << 20]);
    sandbox.run(["bundle", "A.app"]).expect(0);
    shell(
        &sandbox,
        "tar -czf good.tgz A.app; echo >> A.app/Contents/Resources/film; tar -czf bad.tgz A.app",
    );
    assert_eq!(
        sandbox
            .run_json("check good.tgz")
            .expect(0)
            .codes("warning"),
        [""; 0]
    );
    assert_eq!(
        sandbox.run_json("check bad.tgz").expect(0).codes("warning"),
        ["broken-seal"]
    );
}

#[test]
fn a_link_that_leads_out_is_never_followed() {
    let Some(sandbox) = sandbox() else { return };
    sandbox.library("outside/libanswer.so", ANSWER, "");
    sandbox.program("t/app", "outside/libanswer.so -Wl,-rpath,$ORIGIN/lib");
    for target in ["$PWD/outside", "../outside"] {
        shell(
            &sandbox,
            &format!(
                "ln -sfn {target} t/lib; t/app; tar -czf a.tgz -C t .; rm -f a.zip; cd t; zip -qry ../a.zip ."
            ),
        );
        for archive in ["a.tgz", "a.zip"] {
            let run = sandbox.run_json(&format!("check {archive}")).expect(1);
            assert_eq!(
                run.only("error", "library-not-loaded")["dependency"],
                "libanswer.so"
            );
            assert!(!run.json()["images"].to_string().contains("outside"));
        }
    }
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let Some(sandbox) = sandbox() else { return };
    tree(&sandbox);
    let python = |body: &str| {
        format!(
            "python3 -c \"import tarfile as T, sys, io; t = T.open(fileobj=sys.stdout.buffer, mode='w|gz'); i = T.TarInfo('x'); {body}; t.close()\""
        )
    };
    for (command, phrase) in [
        ("tar -cS t > w; head -c 9000 w".into(), "truncated"),
        ("tar -cS t > w; head -c 512 w".into(), "truncated"),
        ("tar -cSz t > w; head -c -6 w".into(), "truncated"),
        ("tar -cSJ t > w; head -c 2000 w".into(), "truncated"),
        ("tar -cSj t > w; head -c 2000 w".into(), "truncated"),
        (
            "tar -cS t | zstd -q > w; head -c 2000 w".into(),
            "truncated",
        ),
        (
            "tar -cSz t > w; head -c -8 w; printf 12345678".into(),
            "checksum",
        ),
        (
            python("i.name = '../up'; t.addfile(i)"),
            "../up would be extracted outside",
        ),
        (
            python(
                "i.type = T.SYMTYPE; i.linkname = '/etc'; t.addfile(i); t.addfile(T.TarInfo('x/y'))",
            ),
            "x/y would be extracted outside",
        ),
        (
            python("i.size = 30 << 30; t.fileobj.write(i.tobuf())"),
            "x expands to 32212254720 bytes",
        ),
        (
            python("i.name = 'n' * (17 << 20); t.addfile(i)"),
            "over 16 MiB",
        ),
        ("gzip -c t/bin/app".into(), "gzip -dk bad"),
        (
            r"printf '\xed\xab\xee\xdb and more'".into(),
            "rpm2cpio bad |",
        ),
        ("printf 'xar! and more'".into(), "pkgutil --expand-full bad"),
    ] {
        shell(&sandbox, &format!("({command}) > bad"));
        assert_says(
            &sandbox.run(["check", "bad"]).expect(2).stderr,
            &["bad", phrase],
        );
    }
    sandbox.write("images/A.dmg", "any");
    assert_says(
        &sandbox.run(["check", "images"]).expect(2).stdout,
        &["a disk image", "7z x -ounpacked images/A.dmg"],
    );
}

#[test]
fn memory_does_not_grow_with_a_binary() {
    let (Some(sandbox), Some(time)) = (sandbox(), tool("time")) else {
        return;
    };
    sandbox.library("t/libbig.so", "const char gap[150 << 20] = {1};", "");
    shell(&sandbox, "tar -c t | gzip -1 > a.tgz; zip -qr1 a.zip t");
    for archive in ["a.tgz", "a.zip"] {
        let run =
            Run::of(wrapped(&sandbox, &time, &["-f", "%M"]).args(["check", archive])).expect(0);
        assert_says(&run.stdout, &["1 binary"]);
        assert!(
            run.stderr.trim().parse::<u32>().unwrap() < 60_000,
            "{archive}: {} KB",
            run.stderr
        );
    }
}

#[test]
fn a_deb_is_judged_where_it_installs() {
    let Some(sandbox) = sandbox() else { return };
    for dir in ["usr/lib/kiln", "usr/lib/x86_64-linux-gnu", "opt/listed"] {
        let name = format!("lib{}.so.1", dir.rsplit('/').next().unwrap());
        sandbox.library(
            &format!("p/{dir}/{name}.0"),
            ANSWER,
            &format!("-Wl,-soname,{name}"),
        );
        sandbox.link(format!("p/{dir}/{name}"), format!("/{dir}/{name}.0"));
        sandbox.program(
            &format!("p/usr/bin/uses-{name}"),
            &format!("p/{dir}/{name}.0 -lm -Wl,-rpath,/usr/lib/kiln"),
        );
    }
    sandbox.write("p/etc/ld.so.conf.d/kiln.conf", "# Ours\n/opt/listed\n");
    let check = |depends: &str, compression: &str| {
        let control = "Package: kiln\nVersion: 1\nArchitecture: amd64\nMaintainer: A <a@example.org>\nDescription: d";
        sandbox.write(
            "p/DEBIAN/control",
            format!("{control}\nDepends: libc6 (>= 2.3),\n {depends}\n"),
        );
        shell(
            &sandbox,
            &format!("chmod 755 p/DEBIAN; dpkg-deb -Z{compression} -b p kiln.deb"),
        );
        sandbox.run_json("check --portable kiln.deb")
    };
    for compression in ["xz", "zstd", "gzip", "none"] {
        assert_eq!(
            check("adduser", compression).expect(0).codes("warning"),
            [""; 0]
        );
    }
    sandbox.run_json("check p").expect(0);
    assert_says(
        &sandbox.run(["why", "kiln.deb"]).expect(2).stderr,
        &["is a Debian package", "dyldoc check kiln.deb"],
    );
    sandbox.library("libglaze.so.3", ANSWER, "");
    sandbox.program("p/usr/bin/glaze", "libglaze.so.3");
    check("adduser, libstdc++6, libssl3", "gzip")
        .expect(1)
        .only("error", "library-not-loaded");
    let warning = check("other | libglaze3t64 (>= 3)", "gzip")
        .expect(0)
        .only("warning", "library-not-loaded");
    assert_says(&warning.to_string(), &["depends on libglaze3t64"]);
    sandbox.library("libslip.so.1", ANSWER, "");
    sandbox.program("p/usr/bin/slip", "libslip.so.1");
    assert_eq!(
        check("libglaze3", "gzip")
            .expect(1)
            .only("error", "library-not-loaded")["dependency"],
        "libslip.so.1"
    );
}

#[test]
fn a_conda_package_leaves_libraries_to_its_dependencies() {
    let Some(sandbox) = sandbox() else { return };
    sandbox.library("libglaze.so.3", ANSWER, "");
    sandbox.program("p/bin/kiln", "libglaze.so.3 -Wl,-rpath,$ORIGIN/../lib");
    for (depends, start) in [("glaze >=3,<4", "0"), ("__glibc >=2.17", "1")] {
        sandbox.write(
            "p/info/index.json",
            format!(r#"{{"depends": ["libgcc >=13", "{depends}"]}}"#),
        );
        shell(
            &sandbox,
            "tar -cjf k.tar.bz2 -C p .; tar -c -C p bin | zstd -qfo pkg-k.tar.zst; tar -c -C p info | zstd -qfo info-k.tar.zst
             echo {} > metadata.json; zip -q0 k.conda metadata.json pkg-k.tar.zst info-k.tar.zst",
        );
        let expected = summary(&sandbox, "p");
        assert!(
            expected.starts_with(start) && expected.contains("libglaze.so.3"),
            "{expected}"
        );
        assert_eq!(
            [summary(&sandbox, "k.conda"), summary(&sandbox, "k.tar.bz2")],
            [&*expected; 2]
        );
    }
}

#[test]
fn a_wheel_leaves_libraries_only_to_the_dependencies_that_would_have_them() {
    let Some(sandbox) = sandbox() else { return };
    for (library, rpath, requirement, status) in [
        (
            "libglaze.so",
            "$ORIGIN",
            "glaze-metal==1.0; platform_system == \"Linux\"",
            0,
        ),
        ("libcudnn.so.9", "$ORIGIN", "nvidia-cudnn-cu12 (==9.1)", 0),
        ("libslip.so", "$ORIGIN/../clay/lib", "Clay>=2", 0),
        ("libc10.so", "$ORIGIN", "torch", 0),
        ("libglaze.so", "$ORIGIN", "pyglaze", 1),
        ("libslip.so", "$ORIGIN", "numpy", 1),
    ] {
        sandbox.library(library, ANSWER, "");
        sandbox.library(
            "w/kiln/_fire.so",
            RELAY,
            &format!("{library} -Wl,-rpath,{rpath}"),
        );
        sandbox.write(
            "w/kiln-1.dist-info/METADATA",
            format!("Name: kiln\r\nRequires-Dist: {requirement}\r\n"),
        );
        shell(
            &sandbox,
            "cd w; zip -qr ../kiln-1-py3-none-linux_x86_64.whl .",
        );
        for top in ["w", "kiln-1-py3-none-linux_x86_64.whl"] {
            let run = sandbox
                .run_json(&format!("check --portable {top}"))
                .expect(status);
            assert_eq!(
                run.stdout.contains("may provide what is missing"),
                status == 0,
                "{library}"
            );
        }
    }
}

#[test]
fn an_npm_package_leaves_a_library_to_the_package_that_its_rpath_names() {
    let Some(sandbox) = sandbox() else { return };
    sandbox.library("libslip.so", ANSWER, "");
    sandbox.library(
        "package/lib/kiln.node",
        RELAY,
        "libslip.so -Wl,-rpath,$ORIGIN/../../clay-x64/lib",
    );
    for (dependency, status) in [("@pots/clay-x64", 0), ("detect-libc", 1)] {
        sandbox.write(
            "package/package.json",
            format!(r#"{{"optionalDependencies": {{"{dependency}": "1"}}}}"#),
        );
        shell(&sandbox, "tar -czf kiln.tgz package");
        assert_says(
            &sandbox.run_json("check kiln.tgz").expect(status).stdout,
            &["libslip.so"],
        );
    }
}

#[test]
fn the_oldest_format_is_read_and_an_unread_archive_is_never_left_unsaid() {
    let Some(sandbox) = sandbox() else { return };
    sandbox.library("libgone.so", ANSWER, "");
    sandbox.program("t/app", "libgone.so");
    shell(
        &sandbox,
        "mkdir d; tar --format=v7 -cf d/old t; gzip -k d/old",
    );
    assert_eq!(
        sandbox
            .run_json("check d")
            .expect(1)
            .findings("error")
            .len(),
        2
    );
    shell(&sandbox, "tar -cz t > whole; head -c 200 whole > d/cut.tgz");
    assert_says(&sandbox.run(["why", "d", "libc.so.6"]).stdout, &["cut.tgz"]);
    assert_says(
        &sandbox.run(["why", "d", "libother.so"]).expect(2).stderr,
        &["cut.tgz"],
    );
}

#[test]
fn padding_after_bzip2_is_ignored() {
    let Some(sandbox) = sandbox() else { return };
    sandbox.write("s/tool", Macho::executable().bytes());
    shell(
        &sandbox,
        "tar -cj s > a.tar.bz2; head -c 5000 /dev/zero >> a.tar.bz2",
    );
    sandbox.run_json("check a.tar.bz2").expect(0);
}

#[test]
fn the_name_of_a_damaged_entry_stays_text() {
    let Some(sandbox) = sandbox() else { return };
    sandbox.write("s/a", "");
    sandbox.write("s/b\x1b[31m\n::error::x", "");
    shell(
        &sandbox,
        "mkdir dist; cd s; tar --format=ustar -cf ../dist/a.tar a b*",
    );
    // The second entry's checksum is no number.
    sandbox.patch("dist/a.tar", |bytes| bytes.0[660..666].fill(b'z'));
    for line in ["check dist", "check dist/a.tar", "why --root dist/a.tar /a"] {
        let run = sandbox.run(line.split(' ')).expect(2);
        let told = run.stdout + &run.stderr;
        assert!(
            told.contains("::error::x") && !told.contains('\x1b') && !told.contains("\n::"),
            "{told}"
        );
    }
}
