//! Tests that span the whole crate, and what all unit tests share.

mod fuzz;
mod imports;
mod settings;
pub mod support;
