//! What a program opens with `dlopen` stays in reach, or is named.

use std::fs;

use super::{ASKER, WRITES, after_move, answering, rpath};
use crate::support::elf::ElfSandbox;
use crate::support::{assert_says, snapshot};

/// Answers what the library of this name does, or 99 if that cannot be opened. The name is in two
/// parts.
fn opening(start: &str, end: &str) -> String {
    format!(
        r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int answer_of_plugin(void) {{
            char name[4096]; const char *volatile start = "{start}", *volatile end = "{end}";
            sprintf(name, "%s%s", start, end);
            void *plugin = dlopen(name, RTLD_NOW);
            return plugin ? ((int (*)(void))dlsym(plugin, "answer"))() : 99;
        }}"#
    )
}

const MAIN_OF_OPENER: &str =
    "int answer_of_plugin(void); int main(void) { return answer_of_plugin(); }";

#[test]
fn an_rpath_into_the_tree_that_only_dlopen_uses_is_made_relative() {
    for command in WRITES {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library("t/plugins/libplug.so", &answering(7), "");
        let source = opening("libpl", "ug.so") + MAIN_OF_OPENER;
        sandbox.compile("gcc", "t/bin/p", &source, &rpath(&sandbox, "t/plugins"));
        sandbox.run_json(&format!("{command} t")).expect(0);
        assert_eq!(after_move(&sandbox, "bin/p"), 7, "{command}");
    }
}

#[test]
fn a_copied_library_brings_its_plugins_along() {
    let locating = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <libgen.h>
        #include <stdio.h>
        #include <string.h>
        int answer_of_plugin(void) {
            Dl_info own; char path[4096]; const char *volatile directory = "host-1.0";
            dladdr(answer_of_plugin, &own);
            sprintf(path, "%s/%s/libplug.so", dirname(strdup(own.dli_fname)), directory);
            void *plugin = dlopen(path, RTLD_NOW);
            return plugin ? ((int (*)(void))dlsym(plugin, "answer"))() : 99;
        }"#;
    for (source, flags, plugin) in [
        (
            opening("libpl", "ug.so"),
            "-Wl,-rpath,$ORIGIN/plugins",
            "ext/plugins/libplug.so",
        ),
        (
            opening("libplug.so", ""),
            "-Wl,-rpath,$ORIGIN",
            "ext/libplug.so",
        ),
        (locating.to_owned(), "", "ext/host-1.0/libplug.so"),
    ] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library("ext/deep/libbase.so", "int base(void) { return 7; }", "");
        let of_plugin = format!("ext/deep/libbase.so {}", rpath(&sandbox, "ext/deep"));
        sandbox.library(
            plugin,
            "int base(void); int answer(void) { return base(); }",
            &of_plugin,
        );
        sandbox.library("ext/libunrelated.so", "", "");
        sandbox.library("ext/libhost.so", &source, &format!("-lc {flags}"));
        sandbox.compile(
            "gcc",
            "t/bin/p",
            MAIN_OF_OPENER,
            &format!("ext/libhost.so {}", rpath(&sandbox, "ext")),
        );
        sandbox.start("t/bin/p").expect(7);
        sandbox.run_json("bundle t").expect(0);
        assert!(!sandbox.path("t/lib/libunrelated.so").exists());
        assert_eq!(after_move(&sandbox, "bin/p"), 7, "{plugin}");
    }
}

#[test]
fn plugins_that_are_not_shipped_stay_in_reach_and_are_named() {
    for (command, is_by_path) in [
        ("fix --portable", false),
        ("bundle", false),
        ("bundle", true),
    ] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library("ext/modules/libplug.so", &answering(7), "");
        let dir = sandbox.path("ext/modules").display().to_string();
        let (source, flags) = if is_by_path {
            (opening(&dir, "/libplug.so"), String::new())
        } else {
            (opening("libpl", "ug.so"), rpath(&sandbox, "ext/modules"))
        };
        sandbox.compile("gcc", "t/bin/p", &(source + MAIN_OF_OPENER), &flags);
        let run = sandbox.run_json(&format!("{command} t")).expect(0);
        assert_says(&run.json()["plan"]["notes"].to_string(), &[&dir]);
        sandbox.start("t/bin/p").expect(7);
    }
}

const HOST: &str = r#"#include <dlfcn.h>
    int main(int count, char **words) {
        void *plugin = dlopen(words[1], RTLD_NOW);
        return plugin ? ((int (*)(void))dlsym(plugin, "answer"))() : 99;
    }"#;

fn opened(sandbox: &ElfSandbox, host: &str, plugin: &str) -> Option<i32> {
    sandbox.real(host).arg(plugin).status().unwrap().code()
}

#[test]
fn a_plugin_loads_through_a_link_at_another_depth_too() {
    for (command, link, text) in WRITES.into_iter().flat_map(|command| {
        [
            (command, "mods/q.so", "../lib/deep/libq.so"),
            (command, "a/b/c/d/q.so", "../../../../lib/deep/libq.so"),
        ]
    }) {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library("ext/libv.so", "int v(void) { return 5; }", "");
        sandbox.copy(sandbox.path("ext/libv.so"), "t/lib/libv.so");
        let source = "int v(void); int answer(void) { return v(); }";
        sandbox.library(
            "t/lib/deep/libq.so",
            source,
            &format!("-Lext -lv {}", rpath(&sandbox, "ext")),
        );
        sandbox.link(format!("t/{link}"), text);
        sandbox.compile("gcc", "t/bin/host", HOST, "");
        sandbox.run_json(&format!("{command} t")).expect(0);
        let written = snapshot(&sandbox.path("t"));
        sandbox.run_json(&format!("{command} t")).expect(0);
        assert!(snapshot(&sandbox.path("t")) == written, "{command} {link}");
        let checked = sandbox.run_json("check --portable t").expect(0).json();
        assert_eq!(
            checked["findings"],
            serde_json::json!([]),
            "{command} {link}"
        );
        fs::remove_dir_all(sandbox.path("ext")).unwrap();
        for path in [link, "lib/deep/libq.so"] {
            let answer = opened(&sandbox, "t/bin/host", &format!("t/{path}"));
            assert_eq!(answer, Some(5), "{command} {path}");
        }
    }
}

#[test]
fn a_plugin_beside_linked_libraries_or_under_any_name_stays_in_reach() {
    for (command, plugin) in WRITES
        .into_iter()
        .flat_map(|command| ["libplug.so", "codec.plugin"].map(|plugin| (command, plugin)))
    {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library(&format!("ext/{plugin}"), &answering(7), "");
        sandbox.library("ext/libcore.so", &answering(1), "");
        sandbox.copy(sandbox.path("ext/libcore.so"), "t/lib/libcore.so");
        let flags = format!("-Wl,--no-as-needed -Lext -lcore {}", rpath(&sandbox, "ext"));
        sandbox.compile("gcc", "t/bin/host", HOST, &flags);
        let run = sandbox.run_json(&format!("{command} t")).expect(0);
        let dir = sandbox.path("ext").display().to_string();
        assert_says(&run.json()["plan"]["notes"].to_string(), &[&dir]);
        assert_eq!(
            opened(&sandbox, "t/bin/host", plugin),
            Some(7),
            "{command} {plugin}"
        );
        fs::remove_dir_all(sandbox.path("ext")).unwrap();
        assert_eq!(opened(&sandbox, "t/bin/host", "libcore.so"), Some(1));
    }
}

#[test]
fn a_plugin_that_another_program_links_is_found_where_it_is_shipped() {
    for command in WRITES {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library("ext/libplug.so", &answering(7), "");
        if command != "bundle" {
            sandbox.copy(sandbox.path("ext/libplug.so"), "t/lib/libplug.so");
        }
        let rpath = rpath(&sandbox, "ext");
        sandbox.compile("gcc", "t/bin/host", HOST, &rpath);
        sandbox.compile("gcc", "t/bin/p", ASKER, &format!("-Lext -lplug {rpath}"));
        sandbox.run_json(&format!("{command} t")).expect(0);
        assert_eq!(after_move(&sandbox, "bin/p"), 7);
        assert_eq!(
            opened(&sandbox, "moved/bin/host", "libplug.so"),
            Some(7),
            "{command}"
        );
    }
}

#[test]
fn the_modules_of_a_copied_interpreter_are_named() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library(
        "ext/lib/liblang2.1.so",
        &opening("x", "y"),
        "-Wl,-rpath,$ORIGIN",
    );
    sandbox.write("ext/lib/lang2.1/start.txt", "");
    // So the directory that holds them is named too.
    sandbox.library("ext/lib/libother.so", &answering(1), "");
    let flags = format!("-Lext/lib -llang2.1 {}", rpath(&sandbox, "ext/lib"));
    sandbox.compile("gcc", "t/bin/p", MAIN_OF_OPENER, &flags);
    let run = sandbox.run_json("bundle t").expect(0);
    assert_says(
        &run.json()["plan"]["notes"].to_string(),
        &["ext/lib/lang2.1"],
    );
}

#[test]
fn a_compiled_in_directory_of_a_program_with_plugins_is_named() {
    for dir in ["t/share/p", "ext/share/p"] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.write(format!("{dir}/start.txt"), "");
        let path = sandbox.path(dir).display().to_string();
        sandbox.compile(
            "gcc",
            "t/bin/p",
            &(opening(&path, "y") + MAIN_OF_OPENER),
            "",
        );
        let run = sandbox.run_json("bundle t").expect(0);
        assert_says(&run.json()["plan"]["notes"].to_string(), &[&path]);
    }
}

#[test]
fn plugins_whose_path_is_put_together_at_run_time_are_named() {
    for (part, dir) in [("parts-2.0", "parts-2.0"), ("%s/parts-%d.%d", "parts-8.18")] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library("ext/libcore.so", &opening(part, "other"), "");
        let links_it = "-Wl,--no-as-needed ext/libcore.so";
        sandbox.library(&format!("ext/{dir}/1/m.so"), "", links_it);
        sandbox.library("ext/other/m.so", "", "");
        let flags = format!("ext/libcore.so {}", rpath(&sandbox, "ext"));
        sandbox.compile("gcc", "t/bin/p", MAIN_OF_OPENER, &flags);
        let run = sandbox.run_json("bundle t").expect(0);
        let notes = run.json()["plan"]["notes"].to_string();
        assert_says(&notes, &[&format!("ext/{dir}/1")]);
        assert!(!notes.contains("ext/other"), "{notes}");
    }
}

#[test]
fn a_staged_installation_is_told_of_the_path_that_it_was_built_for() {
    for prefix in ["t/opt/made-up", "t"] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        let path = "/opt/made-up/lib/server";
        sandbox.library(&format!("{prefix}/lib/server/m.so"), &answering(3), "");
        let source = opening(path, "/m.so") + MAIN_OF_OPENER;
        sandbox.compile("gcc", &format!("{prefix}/bin/p"), &source, "");
        let run = sandbox.run_json("bundle t").expect(0);
        assert_says(&run.json()["plan"]["notes"].to_string(), &[path]);
    }
}

#[test]
fn the_plugins_of_a_copy_are_named_although_it_was_built_for_another_prefix() {
    let path = "/opt/made-up/lib/core";
    for (prefix, named) in [("ext", "ext/opt/made-up/lib/core"), ("t", path)] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library(&format!("{prefix}{path}/m.so"), &answering(3), "");
        sandbox.library("ext/opt/made-up/lib/libv.so", &opening(path, "/m.so"), "");
        sandbox.compile(
            "gcc",
            "t/bin/p",
            MAIN_OF_OPENER,
            "-Lext/opt/made-up/lib -lv",
        );
        let run = sandbox.run_json("bundle t --search ext").expect(0);
        assert_says(&run.json()["plan"]["notes"].to_string(), &[named]);
    }
}

#[test]
fn what_a_program_opens_is_named_if_a_directory_that_the_user_gave_has_it() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    sandbox.library("ext/usr/lib/codecs.so", &answering(3), "");
    sandbox.library("ext/usr/lib/made-up/m.so", &answering(3), "");
    let variable = format!(
        "--env=LD_LIBRARY_PATH={}",
        sandbox.path("ext/usr/lib").display()
    );
    for (held, flags, named) in [
        ("codecs.so", "--search ext", "ext/usr/lib/codecs.so"),
        ("codecs.so", &variable, "ext/usr/lib/codecs.so"),
        (
            "/usr/lib/made-up",
            "--search ext/usr/lib",
            "ext/usr/lib/made-up",
        ),
    ] {
        sandbox.compile("gcc", "t/bin/p", &(opening(held, "") + MAIN_OF_OPENER), "");
        let run = sandbox.run_json(&format!("bundle t {flags}")).expect(0);
        assert_says(&run.json()["plan"]["notes"].to_string(), &[named]);
    }
}

#[test]
fn a_directory_of_plugins_with_the_name_of_a_copy_is_named() {
    for dir in ["ext/lib/arch/core-0.1", "ext/lib/core", "ext/libexec/core"] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        sandbox.library("ext/lib/arch/libcore.so", &opening("x", "y"), "");
        sandbox.library(&format!("{dir}/m.so"), &answering(3), "");
        let flags = format!("-Lext/lib/arch -lcore {}", rpath(&sandbox, "ext/lib/arch"));
        sandbox.compile("gcc", "t/bin/p", MAIN_OF_OPENER, &flags);
        let run = sandbox.run_json("bundle t").expect(0);
        assert_says(&run.json()["plan"]["notes"].to_string(), &[dir]);
    }
}

#[test]
fn a_path_that_runs_into_the_next_string_is_named() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    let source = opening("/opt/made-up/lib/core-0next string", "y");
    sandbox.library("t/lib/libcore.so", &source, "");
    sandbox.library("t/lib/core-0.1/m.so", &answering(3), "");
    let run = sandbox.run_json("bundle t").expect(0);
    assert_says(
        &run.json()["plan"]["notes"].to_string(),
        &["/opt/made-up/lib/core-0.1"],
    );
}

#[test]
fn a_library_whose_name_comes_from_a_template_is_brought_along() {
    for (template, word) in [("libback-%s.so", "one"), ("lib%s.so", "core-one")] {
        let Some(sandbox) = ElfSandbox::new() else {
            return;
        };
        let source = opening("", word).replace("%s%s\", start,", &format!("{template}\","));
        sandbox.library(
            "ext/libcore.so",
            &source,
            "-Wl,-soname,libcore.so,-rpath,$ORIGIN",
        );
        let links_it = "-Wl,--no-as-needed,-rpath,$ORIGIN ext/libcore.so";
        let backend = template.replace("%s", word);
        sandbox.library(&format!("ext/{backend}"), &answering(3), links_it);
        sandbox.library("ext/libuser.so", "", links_it);
        sandbox.library("ext/libcore-other.so", "", "");
        let flags = format!("ext/libcore.so {}", rpath(&sandbox, "ext"));
        sandbox.compile("gcc", "t/bin/p", MAIN_OF_OPENER, &flags);
        sandbox.start("t/bin/p").expect(3);
        sandbox.run_json("bundle t").expect(0);
        assert_eq!(fs::read_dir(sandbox.path("t/lib")).unwrap().count(), 2);
        assert_eq!(after_move(&sandbox, "bin/p"), 3, "{template}");
    }
}

#[test]
fn a_path_with_the_loaders_token_for_lib_is_named() {
    let Some(sandbox) = ElfSandbox::new() else {
        return;
    };
    for lib in ["lib", "lib64", "lib/x86_64-linux-gnu"] {
        sandbox.library(&format!("t/usr/{lib}/made-up/libv.so"), &answering(3), "");
    }
    let source = r#"int puts(const char *); int main(void) { puts("/usr/$LIB/made-up/libv.so"); }"#;
    sandbox.compile("gcc", "t/usr/bin/p", source, "");
    let run = sandbox.run_json("bundle t").expect(0);
    assert_says(
        &run.json()["plan"]["notes"].to_string(),
        &["/made-up/libv.so"],
    );
}
