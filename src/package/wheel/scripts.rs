//! Programs under `.data/scripts`. Only the installer knows how far they will lie from the wheel's libraries, so one that
//! needs those moves in with them, and a script takes its place.

use crate::model::Name;

/// Where a program goes. `None` if it is no script of the wheel at `top`.
pub fn place_among_packages(top: &Name, program: &Name) -> Option<Name> {
    let scripts = super::area_apart(program)
        .filter(|area| area.leaf() == "scripts" && area.parent().parent() == *top)?;
    let (name, _) = super::name_and_version(&scripts.parent());
    Some(program.moved(&scripts, &top.join(Name::concat(&[&name, b".scripts"]))))
}

/// The script that starts the program at `place`, which counts from the top of the wheel.
///
/// The installer completes its first line. A search of `sys.path` also serves `pip install --user`.
pub fn starter(place: &Name) -> Vec<u8> {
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
