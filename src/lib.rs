//! A doctor for dynamic loading.

mod diagnose;
mod format;
mod loader;
mod model;
mod repair;
mod target;
