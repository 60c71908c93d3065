//! Reading a body: decompressed, within its limits and the byte budget.

use std::{io, pin::Pin, sync::Arc, time::Duration};

use async_compression::tokio::bufread::{BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use http::header;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt},
    time::{sleep, timeout},
};
use tokio_util::io::StreamReader;
use tower::BoxError;

use super::{
    Answer, Blame, CallError,
    budget::{Budget, FREE_BYTES},
    is_redirect,
};
use crate::{base::errors::root_cause, protocol::record::Code};

/// What is read before other requests get a turn, since decrypting and decompressing are done on the event loop.
const SLICE: usize = 512 * 1024;
/// A redirect's body is read only so that its connection can be used again.
const REDIRECT_BYTES: usize = 4096;
const REDIRECT_PATIENCE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Limits {
    /// Cut the body here.
    pub keep: Option<usize>,
    pub refuse_over: usize,
    pub has_body: bool,
}

pub async fn read(
    response: http::Response<impl Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static>,
    share: &str,
    limits: Limits,
    budget: &Arc<Budget>,
) -> Result<Answer, CallError> {
    let (head, body) = response.into_parts();
    let status = head.status.as_u16();
    let mut answer = Answer { status, headers: head.headers, ..Answer::default() };
    if head.status.is_informational() {
        return Err(Blame::Nobody.of(Code::BadResponse.because(format!("The service answered only {status}"))));
    }
    if !limits.has_body {
        return Ok(answer);
    }
    if is_redirect(status, &answer.headers) {
        let _ = timeout(REDIRECT_PATIENCE, Limited::new(body, REDIRECT_BYTES).collect()).await;
        return Ok(answer);
    }
    let keep = limits.keep.filter(|keep| *keep <= limits.refuse_over);
    let limit = keep.unwrap_or(limits.refuse_over);
    let too_large = || {
        Blame::Nobody.of(Code::TooLarge.because(format!("The body is over the limit of {} bytes", limits.refuse_over)))
    };
    let declared = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    if keep.is_none() && declared > Some(limit) {
        return Err(too_large());
    }
    let chunks = body.map_err(io::Error::other).into_data_stream();
    let mut reader = decoder(StreamReader::new(chunks), &mut answer.headers).await.map_err(broken)?;

    // One byte of room past the end shows whether there is more.
    let (mut body, mut room) = (Vec::new(), declared.unwrap_or(8191).min(limit) + 1);
    while body.len() <= limit {
        if body.len() == body.capacity() {
            if room > FREE_BYTES {
                answer.claim.get_or_insert_with(|| budget.claim(share)).grow_to(room - FREE_BYTES).await;
            }
            body.reserve_exact(room - body.len());
            room = room.saturating_mul(2).max(8192).min(limit + 1);
        }
        let left_of_slice = SLICE - body.len() % SLICE;
        match (&mut reader).take(left_of_slice as u64).read_buf(&mut body).await.map_err(broken)? {
            0 => break,
            // Not a yield: a task that hyper keeps waking would run again before any socket was looked at.
            read if read == left_of_slice => sleep(Duration::from_micros(1)).await,
            _ => {}
        }
    }
    answer.truncated = body.len() > limit;
    if answer.truncated && keep.is_none() {
        return Err(too_large());
    }
    body.truncate(limit);
    answer.headers.remove(header::CONTENT_LENGTH);
    answer.body = body.into();
    Ok(answer)
}

/// A coding that we did not ask for is left on the bytes, and so is its header.
async fn decoder(
    mut raw: impl AsyncBufRead + Send + Unpin + 'static,
    headers: &mut http::HeaderMap,
) -> io::Result<Pin<Box<dyn AsyncRead + Send>>> {
    let Some(coding) = headers.get(header::CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase()) else {
        return Ok(Box::pin(raw));
    };
    let decoder: Pin<Box<dyn AsyncRead + Send>> = match (&coding[..], raw.fill_buf().await?.first().copied()) {
        (_, None) | (b"identity", _) => Box::pin(raw),
        (b"gzip" | b"x-gzip", _) => {
            let mut decoder = GzipDecoder::new(raw);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        (b"br", _) => Box::pin(BrotliDecoder::new(raw)),
        // `deflate` should be zlib, whose first byte names method 8, but some services send it raw.
        (b"deflate", Some(first)) if first & 0x8f == 0x08 => Box::pin(ZlibDecoder::new(raw)),
        (b"deflate", _) => Box::pin(DeflateDecoder::new(raw)),
        _ => return Ok(Box::pin(raw)),
    };
    headers.remove(header::CONTENT_ENCODING);
    Ok(decoder)
}

fn broken(error: io::Error) -> CallError {
    Blame::Nobody
        .of(Code::BadResponse.because(format!("The body could not be read to its end: {}", root_cause(&error))))
}
