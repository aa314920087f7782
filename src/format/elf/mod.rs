//! ELF.

use super::EditError;
use crate::model::{Edit, Image, Unreadable};
use crate::target::{Rewrite, Source};

pub(super) fn read(_source: &dyn Source) -> Result<Image, Unreadable> {
    Err(Unreadable::Other("an ELF file"))
}

pub struct Symbols;

impl Symbols {
    pub fn read(_source: &dyn Source, _image: &Image) -> Result<Self, Unreadable> {
        Err(Unreadable::Other("an ELF file"))
    }
}

pub(super) fn edit(_source: &dyn Source, _image: &Image, _edits: &[Edit]) -> Result<Rewrite, EditError> {
    Err(EditError::Refused("editing ELF files is not supported".into()))
}
