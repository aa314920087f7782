//! glibc's loader.

use super::{Coverage, Machine, Subject};
use crate::model::{Context, FileRef, Format, Graph, Image, Name, NodeId, Process, Version};

#[derive(Default)]
pub struct Shared {}

pub(super) fn load(_machine: &Machine, _process: &Process, subject: &Subject) -> Graph {
    Graph::new(Context {
        format: Format::Elf,
        arch: subject.binary.images[0].arch,
        version: Version::default(),
        platform: None,
        subject: subject.file.path.clone(),
        executable: None,
        variables_ignored: None,
        not_simulated: Some("ELF files are not simulated".into()),
    })
}

pub(super) fn coverage(_: &Machine, _: &Graph, _edge: usize, _: &FileRef, _: &Image) -> Option<Coverage> {
    None
}

pub(super) fn expand_rpath(_: &Graph, _owner: NodeId, _entry: &Name) -> Option<Name> {
    None
}

pub(super) fn is_system(_: &Name) -> bool {
    false
}

pub(super) fn failure_message(_: &Graph, _edge: usize) -> String {
    String::new()
}
