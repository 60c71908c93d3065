//! The process's memory and spare threads, which everything whose size an outsider chooses must ask for.

pub mod buffer;
pub mod ledger;
pub mod offload;
