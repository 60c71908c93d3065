//! memcached, as the store.

mod codec;
mod pipeline;
pub mod ring;
pub mod store;
