//! Reads small files whole, and records those that could not be read.

use std::collections::BTreeMap;

use super::{Case, Target};
use crate::model::{FileRef, Name, Unreadable};

impl Target {
    /// Reads a file that the verdict depends on, such as an `Info.plist`. If it exists but is
    /// unreadable or larger than `max_size` bytes, it is recorded in [`Self::unread`].
    pub fn read_small(&self, path: &Name, max_size: u64) -> Option<Vec<u8>> {
        let file = self.file(path, Case::Ignore)?;
        let read = self.read_whole(&file, max_size);
        read.map_err(|why| self.record_unread(&file.path, why)).ok()
    }

    /// Like [`Self::read_small`], but records no failure.
    pub fn read_if_small(&self, path: &Name, max_size: u64) -> Option<Vec<u8>> {
        self.read_whole(&self.file(path, Case::Ignore)?, max_size)
            .ok()
    }

    fn read_whole(&self, file: &FileRef, max_size: u64) -> Result<Vec<u8>, Unreadable> {
        if file.id.len > max_size {
            return Err(Unreadable::TooLarge(format!(
                "it has over {max_size} bytes"
            )));
        }
        Ok(self.open(file)?.head(max_size)?)
    }

    pub fn record_unread(&self, path: &Name, why: Unreadable) {
        let mut unread = self.unread.lock().expect("no panic under the lock");
        unread.insert(path.clone(), why);
    }

    /// The files that were needed but could not be read. They make the verdict `unknown`.
    pub fn unread(&self) -> BTreeMap<Name, Unreadable> {
        self.unread.lock().expect("no panic under the lock").clone()
    }
}
