//! Graphs to findings and causes.

mod elf;
