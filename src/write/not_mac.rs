//! The empty counterpart of `mac.rs` for other systems, which have no macOS ACLs or file flags.

use std::fs::Metadata;

use super::WriteWarning;
use crate::model::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MacAttributes {}

impl MacAttributes {
    pub fn read(_: &Name, _: &Metadata) -> Self {
        Self {}
    }

    pub fn is_empty(&self) -> bool {
        true
    }

    pub fn for_copy(self, _: &Name, _: &mut Vec<WriteWarning>) -> Self {
        self
    }

    pub fn apply_before_rename(&self, _: &Name, _: &Name, _: &mut Vec<WriteWarning>) {}

    pub fn apply_after_rename(&self, _: &Name, _: &mut Vec<WriteWarning>) {}

    pub fn allow_removal(&self, _: &Name) {}

    pub fn clear_acl(_: &Name) {}
}
