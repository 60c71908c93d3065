//! Reading a body, within its limits and the memory budget.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::header;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;
use tokio::time::timeout;
use tower::BoxError;

use super::{
    call::{Answer, Blame, CallError, is_redirect},
    decode::{self, Coding, Piece},
};
use crate::{
    base::errors::root_cause,
    policy::pause,
    protocol::record::Code,
    resources::{
        buffer::Buffer,
        ledger::{FREE_BYTES, Ledger},
    },
};

/// A redirect's body is read only so that its connection can be used again.
const REDIRECT_BYTES: usize = 4096;
const REDIRECT_PATIENCE: Duration = Duration::from_millis(50);
/// What a coding may add to bytes that it cannot shrink, or hold back: zstd works in blocks of 128 KiB.
const CODING_SLACK: usize = 160 * 1024;
/// Where only the start of a coded body is wanted, a silence this long is time to see whether that has come.
const LULL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Terms {
    /// Cut the body here.
    pub keep: Option<usize>,
    pub refuse_over: usize,
    pub has_body: bool,
    pub owner: u64,
}

pub async fn read(
    response: http::Response<impl Body<Data = Bytes, Error: Into<BoxError>> + Unpin>,
    terms: Terms,
    ledger: &Arc<Ledger>,
) -> Result<Answer, CallError> {
    let (head, body) = response.into_parts();
    let mut answer = Answer { status: head.status.as_u16(), headers: head.headers, ..Answer::default() };
    if head.status.is_informational() {
        return Err(bad(format!("The service answered only {}", answer.status)));
    }
    if !terms.has_body {
        return Ok(answer);
    }
    if is_redirect(answer.status, &answer.headers) {
        let _ = timeout(REDIRECT_PATIENCE, Limited::new(body, REDIRECT_BYTES).collect()).await;
        return Ok(answer);
    }
    // Only its body tells whether a 403 is for a rate limit. The fetch cuts it to size afterwards.
    let at_least = if answer.status == 403 { pause::REASON_BYTES } else { 0 };
    let keep = terms.keep.filter(|keep| *keep <= terms.refuse_over).map(|keep| keep.max(at_least));
    let limit = keep.unwrap_or(terms.refuse_over);
    let too_large = || Blame::Nobody.of(Code::TooLarge.because(format!("The body is over the limit of {limit} bytes")));
    let declared = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    if keep.is_none() && declared > Some(limit) {
        return Err(too_large());
    }
    if let Some(bytes) = declared.filter(|bytes| *bytes > 4 * FREE_BYTES) {
        ledger.until_store_keeps_up(bytes).await;
    }
    let codings = if declared == Some(0) { Vec::new() } else { decode::codings(&answer.headers).map_err(bad)? };
    let (mut charge, head_bytes) =
        (ledger.charge(terms.owner), answer.headers.values().map(|value| value.len() + 64).sum());
    // One byte past the end shows whether there is more.
    let raw_limit = limit + if codings.is_empty() { 1 } else { CODING_SLACK };
    let reader =
        Reader { buffer: Buffer::new(&mut charge, declared, raw_limit), codings: &codings, raw_limit, head_bytes };
    let mut piece = reader.read(body, keep).await?;
    if !codings.is_empty() && (keep.is_some() || !piece.is_cut) {
        piece = decode::decode(&codings, piece, limit, &mut charge).await.map_err(|error| broken(&error))?;
        charge.set(piece.bytes.len());
    }
    answer.truncated = piece.is_cut || piece.bytes.len() > limit;
    if answer.truncated && keep.is_none() {
        return Err(too_large());
    }
    piece.bytes.truncate(limit);
    for name in [header::CONTENT_LENGTH, header::CONTENT_ENCODING] {
        answer.headers.remove(name);
    }
    Ok(Answer { body: piece.bytes, charge: Some(charge), ..answer })
}

struct Reader<'a> {
    buffer: Buffer<'a>,
    codings: &'a [Coding],
    raw_limit: usize,
    head_bytes: usize,
}

impl Reader<'_> {
    /// The bytes as they were sent: all of them, or enough.
    async fn read(
        mut self,
        mut body: impl Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
        keep: Option<usize>,
    ) -> Result<Piece, CallError> {
        let mut look_again_at = 1;
        self.buffer.push(&[], self.head_bytes).await;
        let is_cut = loop {
            let arrived = self.buffer.bytes.len();
            if arrived >= self.raw_limit {
                break true;
            }
            let keep = keep.filter(|_| !self.codings.is_empty() && arrived >= look_again_at);
            let next = async {
                if keep.is_some() { timeout(LULL, body.frame()).await.ok() } else { Some(body.frame().await) }
            };
            let next = self.buffer.await_peer(next).await.ok_or_else(stalled)?;
            match next.map(|frame| frame.transpose().map_err(|error| broken(&*error.into()))).transpose()? {
                Some(Some(frame)) => {
                    self.buffer.push(frame.data_ref().map_or(&[], |chunk| chunk), self.head_bytes).await
                }
                Some(None) => break false,
                None if self.has_more_than(keep.unwrap_or(0)).await => break true,
                None => look_again_at = arrived + arrived / 8 + 1,
            }
        };
        Ok(Piece { bytes: self.buffer.finish().into(), is_cut })
    }

    async fn has_more_than(&mut self, keep: usize) -> bool {
        let (so_far, charge) =
            (Piece { bytes: self.buffer.bytes.clone().into(), is_cut: true }, &mut *self.buffer.charge);
        charge.end_transfer();
        let decoded = decode::decode(self.codings, so_far, keep, charge).await;
        charge.set(self.buffer.bytes.capacity() + self.head_bytes);
        decoded.is_ok_and(|piece| piece.bytes.len() > keep)
    }
}

fn bad(message: String) -> CallError {
    Blame::Nobody.of(Code::BadResponse.because(message))
}

fn broken(error: &(dyn std::error::Error + 'static)) -> CallError {
    bad(format!("The body could not be read to its end: {}", root_cause(error)))
}

fn stalled() -> CallError {
    Blame::Nobody
        .of(Code::Overloaded.because("The body had all but stopped arriving, and the worker needed its memory"))
}
