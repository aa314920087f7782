//! Apps, wheels and zips.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

/// The file name of a wheel that [`wheel`] makes.
pub const WHEEL: &str = "demo-1.0-py3-none-macosx_11_0_arm64.whl";

pub fn info_plist(executable: &str, min_os: &str) -> String {
    format!(
        "<?xml version=\"1.0\"?><plist version=\"1.0\"><dict><key>CFBundleExecutable</key><string>{executable}</string>\
         <key>LSMinimumSystemVersion</key><string>{min_os}</string></dict></plist>"
    )
}

pub enum Member {
    File(Vec<u8>),
    Link(&'static str),
}

pub fn zip(members: impl IntoIterator<Item = (&'static str, Member)>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().last_modified_time(zip::DateTime::default());
    for (name, member) in members {
        match member {
            Member::Link(target) => zip.add_symlink(name, target, options).unwrap(),
            Member::File(bytes) => {
                zip.start_file(
                    name,
                    options.unix_permissions(if name.ends_with(".so") { 0o755 } else { 0o640 }),
                )
                .unwrap();
                zip.write_all(&bytes).unwrap();
            }
        }
    }
    zip.finish().unwrap().into_inner()
}

/// The wheel of a package `demo`, with an empty `RECORD`.
pub fn wheel(files: impl IntoIterator<Item = (&'static str, Vec<u8>)>) -> Vec<u8> {
    let fixed = [
        ("demo/__init__.py", ""),
        (
            "demo-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nTag: py3-none-macosx_11_0_arm64\n",
        ),
        ("demo-1.0.dist-info/RECORD", ""),
    ];
    zip(files
        .into_iter()
        .chain(fixed.map(|(name, text)| (name, text.into())))
        .map(|(name, bytes)| (name, Member::File(bytes))))
}
