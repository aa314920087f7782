//! Container images as `--root`. The rules are those of OCI's image specification.

use serde_json::{Value, json};

use super::{sandbox, shell};
use crate::support::elf::{ANSWER, ElfSandbox};
use crate::support::{assert_says, items, text, tool};

/// The directories `0` to `2` are the layers. The first has glibc and `/app/server`, which needs
/// `libanswer.so`.
fn layers() -> Option<ElfSandbox> {
    let sandbox = sandbox()?;
    sandbox.install_glibc("0/usr");
    sandbox.link("0/lib", "usr/lib");
    sandbox.link("0/lib64", "/usr/lib64");
    sandbox.library("libanswer.so", ANSWER, "");
    sandbox.program("0/app/server", "libanswer.so");
    shell(&sandbox, "mkdir 1 2");
    Some(sandbox)
}

fn add_library(sandbox: &ElfSandbox, dir: &str) {
    sandbox.copy(sandbox.path("libanswer.so"), format!("{dir}/libanswer.so"));
}

fn blob(sandbox: &ElfSandbox, command: &str) -> Value {
    let line = format!(
        "mkdir -p oci/blobs/sha256; ({command}) > blob; s=$(sha256sum < blob | cut -c-64); mv blob oci/blobs/sha256/$s; printf $s"
    );
    json!({"digest": format!("sha256:{}", shell(sandbox, &line))})
}

/// Writes the image in each form. In the layout, an image for arm64 and an attestation stand beside
/// it.
fn save(sandbox: &ElfSandbox, launch: Value) -> [&'static str; 4] {
    shell(sandbox, "rm -rf oci docker");
    let document = |value: Value| blob(sandbox, &format!("echo '{value}'"));
    let config = json!({"architecture": "amd64", "os": "linux", "config": launch});
    let packed = [
        "tar -cz -C 0 .",
        "tar -c -C 1 . | zstd -q",
        "cd 2; find . -type f -o -type l | tar -cT -",
    ]
    .map(|command| blob(sandbox, command));
    let manifest = |config: Value, layers: &[Value]| {
        document(json!({"config": document(config), "layers": layers}))
    };
    let platforms = [
        manifest(json!({"architecture": "arm64", "os": "linux"}), &[]),
        manifest(config.clone(), &packed),
        manifest(json!({"architecture": "unknown", "os": "unknown"}), &[]),
        json!({"digest": "sha256:0000"}),
    ];
    sandbox.write(
        "oci/index.json",
        json!({"manifests": [document(json!({"manifests": platforms}))]}).to_string(),
    );
    sandbox.write("oci/oci-layout", "{}");
    sandbox.write("docker/c.json", config.to_string());
    sandbox.write(
        "docker/manifest.json",
        json!([{"Config": "c.json", "Layers": ["0.tar", "1.tar", "2/layer.tar"]}]).to_string(),
    );
    sandbox.link("docker/2/layer.tar", "../2.tar");
    shell(sandbox, "tar -cf docker/0.tar -C 0 .; tar -cf docker/1.tar -C 1 .; (cd 2; find . -type f -o -type l | tar -cT -) > docker/2.tar
         tar -cf docker.tar -C docker .; gzip -1fk docker.tar; tar -cf oci.tar -C oci .");
    ["docker.tar", "docker.tar.gz", "oci.tar", "oci"]
}

#[track_caller]
fn expect(sandbox: &ElfSandbox, launch: Value, words: &str, status: i32) {
    for image in save(sandbox, launch) {
        sandbox
            .run_json(&format!("{words} --root {image}"))
            .expect(status);
    }
}

#[test]
fn layers_add_and_take_away_in_order() {
    let Some(sandbox) = layers() else { return };
    let why = |status| expect(&sandbox, Value::Null, "why /app/server", status);
    why(1);
    add_library(&sandbox, "1/usr/lib");
    why(0);
    sandbox.write("2/usr/lib/.wh.libanswer.so", "");
    why(1);
    // A whiteout hides only what lies below, and an entry may be named through a link.
    add_library(&sandbox, "2/lib");
    why(0);
    shell(&sandbox, "rm -r 2/* 1/*");
    add_library(&sandbox, "1/opt/kiln/lib");
    let launch = || json!({"Env": ["LD_LIBRARY_PATH=/opt/kiln/lib"]});
    expect(&sandbox, launch(), "why /app/server", 0);
    sandbox.write("2/opt/kiln/lib/other", "");
    sandbox.write("2/opt/.wh..wh..opq", "");
    expect(&sandbox, launch(), "why /app/server", 1);
    add_library(&sandbox, "2/opt/kiln/lib");
    expect(&sandbox, launch(), "check /", 0);
    for image in ["docker.tar", "oci.tar"] {
        assert_says(
            &sandbox.run(["check", image]).expect(2).stderr,
            &[&format!("dyldoc check --root {image} /")],
        );
    }
}

#[test]
fn the_image_gives_the_variables_the_dir_and_the_platform() {
    let Some(sandbox) = layers() else { return };
    add_library(&sandbox, "1/app/lib");
    let launch = || json!({"Env": ["A=b=c", "LD_LIBRARY_PATH=lib"], "WorkingDir": "/app"});
    expect(&sandbox, launch(), "why server", 0);
    for (words, status) in [
        ("server --clean-env", 1),
        ("server --env LD_LIBRARY_PATH=", 1),
        ("/app/server --cwd /", 1),
        ("absent", 2),
    ] {
        sandbox
            .run_json(&format!("why {words} --root oci.tar"))
            .expect(status);
    }
    assert_says(
        &sandbox
            .run_json("why /app/server --root oci --arch arm64")
            .expect(2)
            .stderr,
        &["no such file"],
    );
    assert_says(
        &sandbox
            .run_json("why /app/server --root oci --arch i386")
            .expect(2)
            .stderr,
        &["amd64", "--arch"],
    );
    shell(&sandbox, "rm docker/1.tar; tar -cf docker.tar -C docker .");
    assert_says(
        &sandbox
            .run_json("why server --root docker.tar")
            .expect(2)
            .stderr,
        &["docker.tar", "does not contain 1.tar"],
    );
}

#[test]
fn a_packed_root_without_a_loader_starts_nothing() {
    let Some(sandbox) = layers() else { return };
    add_library(&sandbox, "0/usr/lib");
    shell(
        &sandbox,
        "tar -cJf whole.txz -C 0 .; tar -cf scratch.tar -C 0 app usr/lib/libanswer.so",
    );
    sandbox
        .run_json("why /app/server --root whole.txz")
        .expect(0);
    assert_says(
        &sandbox
            .run_json("why /app/server --root scratch.tar")
            .expect(1)
            .stdout,
        &["without its interpreter"],
    );
}

#[test]
fn fix_writes_nothing_and_gives_lines_for_the_dockerfile_that_work() {
    let Some((sandbox, _)) = layers().zip(tool("patchelf")) else {
        return;
    };
    add_library(&sandbox, "1/app/lib");
    save(&sandbox, Value::Null);
    let before = sandbox.read("docker.tar");
    let [fixed, asked] = ["fix", "why"].map(|verb| {
        sandbox
            .run_json(&format!("{verb} /app/server --root docker.tar"))
            .expect(1)
    });
    assert_says(&fixed.stdout, &["container images are never modified"]);
    assert!(sandbox.read("docker.tar") == before);
    let [error, same] = [fixed, asked].map(|run| run.only("error", "library-not-loaded"));
    assert_eq!(error["fixes"], same["fixes"]);
    let lines: Vec<&str> = items(&error["fixes"])
        .flat_map(|fix| items(&fix["commands"]))
        .map(text)
        .collect();
    let [variable, edit] = lines[..] else {
        panic!("{lines:?}")
    };
    expect(
        &sandbox,
        json!({"Env": [variable.strip_prefix("ENV ").unwrap()]}),
        "why /app/server",
        0,
    );
    shell(
        &sandbox,
        &format!(
            "mkdir 2/app; cp 0/app/server 2/app; {}",
            edit.strip_prefix("RUN ")
                .unwrap()
                .replace(" /app/server", " 2/app/server")
        ),
    );
    expect(&sandbox, Value::Null, "why /app/server", 0);
    assert_says(
        &sandbox
            .run_json("bundle /app --root docker.tar")
            .expect(2)
            .stderr,
        &["is read-only"],
    );
}

#[test]
fn the_images_user_needs_permission() {
    let Some(sandbox) = layers() else { return };
    add_library(&sandbox, "1/private/lib");
    let group = shell(&sandbox, "id -g");
    sandbox.write(
        "1/etc/passwd",
        "potter:x:54321:54321::/:/bin/sh\nfriend:x:54322:54322::/:/bin/sh\n",
    );
    sandbox.write("1/etc/group", format!("kiln:x:{}:friend\n", group.trim()));
    shell(
        &sandbox,
        "chmod -R a+rX 0 1; chmod 755 0/app/server 0/usr/lib64/ld-*; chmod 750 1/private",
    );
    let launch = |user| json!({"User": user, "Env": ["LD_LIBRARY_PATH=/private/lib"]});
    for (user, status) in [
        ("", 0),
        ("potter", 1),
        ("54323:54323", 1),
        ("potter:kiln", 0),
        ("friend", 0),
        ("nobody", 2),
    ] {
        expect(&sandbox, launch(user), "why /app/server", status);
    }
    expect(&sandbox, launch("potter"), "check /app", 1);
    let told = sandbox.run(["why", "--root", "oci", "/app/server"]).stdout;
    assert_says(&told, &["user potter", "RUN chmod a+rx /private"]);
    // A setuid program has its owner's rights, and ignores the environment.
    shell(
        &sandbox,
        "chmod 4755 0/app/server; mkdir -p 1/usr/lib; cp libanswer.so 1/usr/lib; chmod 600 1/usr/lib/*",
    );
    expect(&sandbox, launch("potter"), "why /app/server", 0);
    shell(&sandbox, "chmod 744 0/usr/lib64/ld-*");
    expect(&sandbox, launch("potter"), "why /app/server", 1);
    shell(&sandbox, "chmod 644 0/usr/lib64/ld-*");
    expect(&sandbox, launch("root"), "why /app/server", 1);
    shell(
        &sandbox,
        "chmod 755 0/usr/lib64/ld-*; chmod 644 0/app/server",
    );
    expect(&sandbox, launch("root"), "why /app/server", 1);
    // Elsewhere, a program that nobody may start is taken for a template.
    expect(&sandbox, launch("root"), "check /", 0);
    shell(&sandbox, "mkdir 1/bin; cp 0/app/server 1/bin");
    expect(&sandbox, launch("root"), "check /", 1);
}

#[test]
fn why_takes_the_entry_point_or_a_name_on_the_images_path() {
    let Some(sandbox) = layers() else { return };
    for program in ["1/bin/sh", "1/bin/env", "1/sbin/tini", "1/bin/wrapper"] {
        sandbox.compile("gcc", program, "int main(void) {}", "");
    }
    sandbox.write("1/bin/server", "");
    sandbox.chmod("1/bin/server", 0o644);
    for (entry_point, command, status) in [
        (json!(["server"]), json!(["--help"]), 1),
        (
            json!(null),
            json!(["/bin/sh", "-c", "exec server --port 80"]),
            1,
        ),
        (json!(["/sbin/tini", "--"]), json!(["/app/server"]), 1),
        (json!(["env", "server"]), json!(null), 1),
        (json!(null), json!(["sh"]), 0),
        (json!(null), json!(["/bin/bash", "-c", "sh"]), 2),
        (json!(null), json!(["sh", "-c", "sh && server"]), 2),
        (json!(null), json!(["sh", "-ec", "server"]), 1),
        (
            json!(null),
            json!(["sh", "-o", "pipefail", "-c", "server"]),
            1,
        ),
        (json!(null), json!(["sh", "-lc", "server"]), 2),
        (json!(null), json!(["sh", "/app/start.sh"]), 2),
        (json!(["wrapper", "-v"]), json!(["server"]), 2),
        (json!(["wrapper", "-v"]), json!(["sh"]), 0),
        (json!(null), json!(null), 2),
    ] {
        let launch = json!({"Env": ["PATH=/bin:/app"], "Entrypoint": entry_point, "Cmd": command});
        expect(&sandbox, launch, "why", status);
    }
    expect(&sandbox, json!({"Env": ["PATH=/app"]}), "why server", 1);
}

#[test]
fn a_static_program_must_be_for_the_images_processor() {
    let Some(sandbox) = layers() else { return };
    sandbox.compile("gcc", "1/tool", "void _start(void) {}", "-static -nostdlib");
    expect(&sandbox, Value::Null, "why /tool", 0);
    sandbox.patch("1/tool", |bytes| bytes.0[18] = 183);
    sandbox.chmod("1/tool", 0o755);
    expect(&sandbox, Value::Null, "why /tool", 1);
    expect(&sandbox, Value::Null, "check /tool", 1);
    add_library(&sandbox, "1/usr/lib");
    expect(&sandbox, Value::Null, "check /", 0);
    shell(&sandbox, "mkdir 1/bin; mv 1/tool 1/bin");
    expect(&sandbox, Value::Null, "check /", 1);
    sandbox.write(
        "1/bin/tool",
        crate::support::macho::Macho::executable().bytes(),
    );
    sandbox.chmod("1/bin/tool", 0o755);
    for line in ["why /bin/tool", "check /bin/tool"] {
        expect(&sandbox, Value::Null, line, 1);
    }
}

#[test]
fn a_platform_is_found_in_the_index_whatever_else_is_listed_or_lacking() {
    let Some(sandbox) = layers() else { return };
    add_library(&sandbox, "1/usr/lib");
    save(&sandbox, Value::Null);
    let document = |value: Value| blob(&sandbox, &format!("echo '{value}'"));
    let mut index: Value = serde_json::from_slice(&sandbox.read("oci/index.json")).unwrap();
    let not_pulled = document(
        json!({"config": {"digest": "sha256:1111"}, "layers": [{"digest": "sha256:2222"}]}),
    );
    index["manifests"].as_array_mut().unwrap().push(not_pulled);
    sandbox.write("oci/index.json", index.to_string());
    sandbox.write(
        "oci/c.json",
        json!({"architecture": "s390x", "os": "linux"}).to_string(),
    );
    sandbox.write(
        "oci/manifest.json",
        json!([{"Config": "c.json", "Layers": []}]).to_string(),
    );
    sandbox
        .run_json("why --root oci --arch x86_64 /app/server")
        .expect(0);
    let run = sandbox
        .run_json("why --root oci --arch s390x /app/server")
        .expect(2);
    assert_says(&run.stderr, &["no such file"]);
}

#[test]
fn the_dockerfile_gets_a_line_for_each_file_to_edit() {
    let Some(sandbox) = layers() else { return };
    sandbox.library("1/app/deep/libdeep.so", "int deep(void) { return 42; }", "");
    let relay = "int deep(void); int answer(void) { return deep(); }";
    sandbox.library("1/app/lib/libanswer.so", relay, "1/app/deep/libdeep.so");
    save(&sandbox, Value::Null);
    let run = sandbox.run_json("why /app/server --root docker.tar");
    let error = run.expect(1).only("error", "library-not-loaded");
    let commands = items(&error["fixes"]).flat_map(|fix| items(&fix["commands"]));
    let edits = commands.map(text).filter(|line| line.starts_with("RUN "));
    let mut files: Vec<&str> = edits.filter_map(|line| line.rsplit(' ').next()).collect();
    files.sort();
    assert_eq!(files, ["/app/lib/libanswer.so", "/app/server"]);
}
