//! Graphs to findings and causes.
