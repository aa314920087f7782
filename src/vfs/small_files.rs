//! Reading a whole file, and remembering those that could not be read.

use std::collections::BTreeMap;

use super::{Case, Target};
use crate::model::{FileRef, Name, Unreadable};

impl Target {
    /// The whole of a small file that an answer rests on, such as a property list. One that is there, and is unreadable
    /// or over `most` bytes, is recorded as [`Self::unread`].
    pub fn read_small(&self, path: &Name, most: u64) -> Option<Vec<u8>> {
        let file = self.file(path, Case::Ignore)?;
        let read = self.read_whole(&file, most);
        read.map_err(|why| self.record_unread(&file.path, why)).ok()
    }

    /// [`Self::read_small`], for a file that may be anything.
    pub fn read_if_small(&self, path: &Name, most: u64) -> Option<Vec<u8>> {
        self.read_whole(&self.file(path, Case::Ignore)?, most).ok()
    }

    fn read_whole(&self, file: &FileRef, most: u64) -> Result<Vec<u8>, Unreadable> {
        if file.id.len > most {
            return Err(Unreadable::TooLarge(format!("it has over {most} bytes")));
        }
        Ok(self.open(file)?.head(most)?)
    }

    pub fn record_unread(&self, path: &Name, why: Unreadable) {
        let mut unread = self.unread.lock().expect("no panic under the lock");
        unread.insert(path.clone(), why);
    }

    /// The files that something has needed, and has had to do without.
    pub fn unread(&self) -> BTreeMap<Name, Unreadable> {
        self.unread.lock().expect("no panic under the lock").clone()
    }
}
