//! Tests that span the whole crate, and what all unit tests share.

mod fuzz;
pub mod support;
