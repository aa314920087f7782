//! Edits to load commands.

use crate::format::{EditError, Edited};
use crate::model::{Binary, Edit};
use crate::target::Source;

pub fn edit(_source: &dyn Source, _binary: &Binary, _leaf: &[u8], _edits: &[Edit]) -> Result<Edited, EditError> {
    Err(EditError::Refused("editing Mach-O files is not supported".into()))
}
