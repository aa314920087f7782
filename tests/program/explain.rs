//! `dyldoc explain` accepts the spellings that people type.

use crate::support::{Sandbox, assert_says};

#[test]
fn usual_spellings_lead_to_the_right_topic() {
    let sandbox = Sandbox::new();
    for (topic, spellings) in [
        ("rpath", "rpath,RPATH,rpaths,@rpath,LC_RPATH,DT_RPATH"),
        ("RUNPATH", "runpath,DT_RUNPATH,run path,run-paths"),
        ("$ORIGIN", "$ORIGIN,${ORIGIN},origin"),
        ("@loader_path", "@loader_path,loader path"),
        ("dlopen", "dlopen,dlopen(),RTLD_GLOBAL"),
        ("install name", "Install Name,install_name,LC_ID_DYLIB"),
        ("soname", "SONAME,DT_SONAME,sonames"),
        ("load path", "DT_NEEDED,LC_LOAD_DYLIB,dependencies"),
        ("load command", "load commands,LC_UUID"),
        ("LD_LIBRARY_PATH", "ld_library_path,$LD_LIBRARY_PATH"),
        ("DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"),
        ("System Integrity Protection", "SIP"),
        ("code signature", "codesign,code-signing"),
        ("universal file", "fat,fat binaries,universal binary"),
        ("header padding", "headerpad,header room"),
        ("manylinux", "manylinux2014,manylinux_2_28_x86_64"),
        ("ld.so.cache", "ld.so.cache,ldconfig"),
        ("symbol version", "GLIBC_2.34,GLIBCXX_3.4.30"),
        ("plug-in", "plugin,plug-ins"),
        ("Mach-O", "macho,mach-o"),
        ("Gatekeeper", "gatekeeper,quarantine"),
        ("library-validation", "library validation"),
        ("library-not-loaded", "Library not loaded"),
        ("no-rpath", "NO_RPATH,cause[no-rpath]:"),
    ] {
        for spelling in spellings.split(',') {
            // Several words need no quotes.
            let run = sandbox.run(["explain"].into_iter().chain(spelling.split(' ')));
            let text = run.expect(0).stdout;
            assert_eq!(text.lines().next(), Some(topic), "{spelling}");
        }
    }
}

#[test]
fn a_misspelled_term_gets_a_suggestion() {
    let run = Sandbox::new().run(["explain", "sonmae"]).expect(2);
    assert_says(&run.stderr, &["soname"]);
}
