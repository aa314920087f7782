//! What every command that writes owes the file system: links, permissions, and no loss when it is
//! killed.

mod kills;
mod one_file;
mod permissions;
