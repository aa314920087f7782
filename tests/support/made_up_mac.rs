//! Writes a made-up Mac's system files, or plug-ins for it, for the scripts.

#[path = "mod.rs"]
mod support;

use std::fs;
use std::path::Path;

use support::mac;
use support::macho::Arch;

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [what, dir, value] = &words[..] else {
        panic!(
            "usage: made-up-mac apple-silicon|intel ROOT VERSION, or made-up-mac plug-ins DIR COUNT"
        );
    };
    let dir = Path::new(dir);
    match what.as_str() {
        "apple-silicon" => mac::install(dir, Arch::Arm64e, value),
        "intel" => mac::install(dir, Arch::X86_64h, value),
        "plug-ins" => {
            fs::create_dir_all(dir).unwrap();
            for number in 0..value.parse().expect("a count") {
                let bytes = mac::plug_in(number).bytes();
                fs::write(dir.join(format!("{number}.so")), bytes).unwrap();
            }
        }
        other => panic!("{other} is nothing that can be made"),
    }
}
