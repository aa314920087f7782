//! Handles native programs under a wheel's `.data/scripts`.
//!
//! The path from there to the wheel's libraries is unknown until installation, so no rpath can
//! work. A program that needs those libraries is moved to `NAME.scripts` next to them, and a Python
//! launcher script replaces it.

use crate::model::Name;

/// The new path for a program. `None` if it is not among the scripts of the wheel at `top`.
pub fn relocated_script_path(top: &Name, program: &Name) -> Option<Name> {
    let scripts = super::separate_install_dir(program)
        .filter(|dir| dir.leaf() == "scripts" && dir.parent().parent() == *top)?;
    let (name, _) = super::name_and_version(&scripts.parent());
    Some(program.moved(&scripts, &top.join(Name::concat(&[&name, b".scripts"]))))
}

/// Returns the launcher for the program at `place`, relative to the top of the wheel.
///
/// The installer rewrites the `#!python` line. Searching `sys.path` also works after
/// `pip install --user`.
pub fn launcher_script(place: &Name) -> Vec<u8> {
    // A JSON string is a Python string too.
    let place = serde_json::Value::from(place.to_text());
    let script = format!(
        r#"#!python
# Starts the real program, which lies beside the libraries that it needs.
import os
import signal
import sys

PLACE = {place}

for directory in sys.path:
    program = os.path.join(directory, PLACE)
    if os.path.isfile(program):
        # Python ignores these two, and the program would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execv(program, sys.argv)
sys.exit(PLACE + " is not among this Python's packages")
"#
    );
    script.into_bytes()
}
