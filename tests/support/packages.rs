//! Apps, wheels and zips.

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};
use std::path::Path;

use base64::prelude::*;
use sha2::{Digest, Sha256};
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

/// A wheel that pip installs, with its file name. Each file is executable.
pub fn installable_wheel(
    name: &str,
    platform: &str,
    files: &[(&str, Vec<u8>)],
) -> (String, Vec<u8>) {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default()
        .last_modified_time(zip::DateTime::default())
        .unix_permissions(0o755);
    let tags: String = platform
        .split('.')
        .map(|tag| format!("Tag: py3-none-{tag}\n"))
        .collect();
    let metadata = [
        (
            "METADATA",
            format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"),
        ),
        (
            "WHEEL",
            format!("Wheel-Version: 1.0\nRoot-Is-Purelib: false\n{tags}\n"),
        ),
    ];
    let metadata =
        metadata.map(|(leaf, text)| (format!("{name}-1.0.dist-info/{leaf}"), text.into_bytes()));
    let mut record = format!("{name}-1.0.dist-info/RECORD,,\n");
    for (path, bytes) in files
        .iter()
        .map(|(path, bytes)| (path.to_string(), bytes.clone()))
        .chain(metadata)
    {
        zip.start_file(&path, options).unwrap();
        zip.write_all(&bytes).unwrap();
        record += &format!(
            "{path},sha256={},{}\n",
            BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&bytes)),
            bytes.len()
        );
    }
    zip.start_file(format!("{name}-1.0.dist-info/RECORD"), options)
        .unwrap();
    zip.write_all(record.as_bytes()).unwrap();
    (
        format!("{name}-1.0-py3-none-{platform}.whl"),
        zip.finish().unwrap().into_inner(),
    )
}

pub fn members(zip: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let mut zip = zip::ZipArchive::new(Cursor::new(zip)).unwrap();
    let count = zip.len();
    let member = |index| {
        let (mut member, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
        member.read_to_end(&mut bytes).unwrap();
        (
            String::from_utf8(member.name_raw().to_vec()).unwrap(),
            bytes,
        )
    };
    (0..count).map(member).collect()
}

/// The name of the one file in a directory.
#[track_caller]
pub fn only_file(dir: &Path) -> String {
    let mut names: Vec<_> = std::fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    assert_eq!(names.len(), 1, "{names:?}");
    names.remove(0).into_string().unwrap()
}
