//! One call to a web service, with no retry and no redirect.

mod body;
pub mod call;
pub mod client;
pub mod credentials;
mod decode;
pub mod dns;
mod errors;
mod http1;
mod origins;
mod pool;
