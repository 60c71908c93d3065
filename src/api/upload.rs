//! Reading a call's body, within its limit and the memory budget.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::problem::Problem;
use crate::resources::{buffer::Buffer, ledger::Charge};

const PATIENCE: Duration = Duration::from_secs(10);
/// A flood of larger uploads would otherwise take all the memory that is kept for ordinary replies.
const ORDINARY_BYTES: usize = 64 * 1024;

/// Leaves `charge` at what the body takes once it is parsed too.
pub async fn read(mut body: Body, limit: usize, charge: &mut Charge) -> Result<Bytes, Problem> {
    let too_large = || Problem::too_large(format!("the body may be at most {limit} bytes"));
    let declared = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    charge.may_use_reserve = declared.is_some_and(|bytes| bytes <= ORDINARY_BYTES);
    let (mut buffer, mut is_our_delay) = (Buffer::new(charge, declared, limit + 1), false);
    let reading = async {
        while let Some(frame) =
            buffer.await_peer(body.frame()).await.ok_or_else(|| Problem::too_slow("the body stopped arriving"))?
        {
            let frame = frame.map_err(|_| Problem::invalid_request("the body was cut short"))?;
            is_our_delay = true;
            buffer.push(frame.data_ref().map_or(&[], |chunk| chunk), 0).await;
            is_our_delay = false;
            if buffer.bytes.len() > limit {
                return Err(too_large());
            }
        }
        Ok(())
    };
    match timeout(PATIENCE, reading).await {
        Ok(read) => read?,
        Err(_) if is_our_delay => return Err(Problem::short_of_memory()),
        Err(_) => return Err(Problem::too_slow("the body took over 10 s to arrive")),
    }
    let mut bytes = buffer.finish();
    bytes.shrink_to_fit();
    charge.set(2 * bytes.len());
    Ok(bytes.into())
}
