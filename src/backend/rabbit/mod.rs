//! RabbitMQ, as the queue and the bus.

mod acks;
pub mod bus;
pub mod client;
mod link;
pub mod queue;
pub mod topology;
