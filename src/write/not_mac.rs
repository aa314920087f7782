//! The empty counterpart of `mac.rs` for other systems, which have no Mac access lists or file flags.

use std::fs::Metadata;

use super::Notice;
use crate::model::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MacAttributes {}

impl MacAttributes {
    pub fn of(_: &Name, _: &Metadata) -> Self {
        Self {}
    }

    pub fn is_empty(&self) -> bool {
        true
    }

    pub fn for_copy(self, _: &Name, _: &mut Vec<Notice>) -> Self {
        self
    }

    pub fn give_before_rename(&self, _: &Name, _: &Name, _: &mut Vec<Notice>) {}

    pub fn give_in_place(&self, _: &Name, _: &mut Vec<Notice>) {}

    pub fn allow_removal(&self, _: &Name) {}

    pub fn drop_inherited(_: &Name) {}
}
