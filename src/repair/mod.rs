//! Findings to a proved plan, and the transaction that applies it.
