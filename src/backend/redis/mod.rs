//! Redis or Valkey as queue, store and bus. Whatever takes several steps is a Lua script, and so atomic.

pub mod bus;
pub mod connection;
mod consumer;
pub mod link;
mod lists;
pub mod queue;
mod scripts;
pub mod settings;
pub mod store;
