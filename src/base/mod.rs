//! Plumbing that knows nothing of the product.

pub mod backoff;
pub mod clock;
pub mod errors;
pub mod secret;
pub mod tls;
