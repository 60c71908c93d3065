//! Undoing a body's codings.
//!
//! A body is decoded once it has all arrived. A decoder's window, which may be 16 MiB, is then never held while a
//! service is waited for, and all but small bodies can be decoded off the event loop.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::bufread::{DeflateDecoder, GzDecoder, ZlibDecoder};
use http::{HeaderMap, header};

use crate::resources::{
    ledger::{Charge, FREE_BYTES},
    offload,
};

pub const OFFERED: &str = "gzip, br, zstd, deflate";
const MAX_CODINGS: usize = 4;
/// Servers put these where a coding belongs, on bytes that have none. Browsers take the bytes as they are.
const NO_CODING: &str =
    " identity chunked aws-chunked none null text plain binary 7bit 8bit ascii us-ascii utf8 utf-8 iso-8859-1";
/// 8 MiB, the most that RFC 9659 allows.
const ZSTD_WINDOW_BITS: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Gzip,
    Brotli,
    Zstd,
    Deflate,
    /// Either a coding that we lack, or a mislabel such as a charset.
    Unknown,
}

/// In the order in which they are to be undone.
pub fn codings(headers: &HeaderMap) -> Result<Vec<Coding>, String> {
    let mut codings = Vec::new();
    for line in [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].iter().flat_map(|name| headers.get_all(name)) {
        for name in String::from_utf8_lossy(line.as_bytes()).to_ascii_lowercase().split(',').map(str::trim) {
            codings.push(match name {
                "gzip" | "x-gzip" => Coding::Gzip,
                "br" => Coding::Brotli,
                "zstd" => Coding::Zstd,
                "deflate" => Coding::Deflate,
                _ if NO_CODING.split(' ').any(|word| word == name) => continue,
                _ => Coding::Unknown,
            });
        }
    }
    codings.reverse();
    if codings.len() > MAX_CODINGS { Err(format!("The body has more than {MAX_CODINGS} codings")) } else { Ok(codings) }
}

pub struct Piece {
    pub bytes: Bytes,
    /// There was more.
    pub is_cut: bool,
}

/// Decodes until there are more than `wanted` bytes. Nothing tells how large the result will be, so it tries with a
/// little room and then with more: only the bodies that need it wait for memory and for the heavy thread.
pub async fn decode(codings: &[Coding], raw: Piece, wanted: usize, charge: &mut Charge) -> io::Result<Piece> {
    let likely = (3 * raw.bytes.len()).min(wanted);
    let tries = [FREE_BYTES / 2, offload::IN_PLACE, offload::LIGHT].into_iter().filter(|room| *room >= likely);
    for room in tries {
        // An error here may come only of the small window.
        if let Ok(piece) = attempt(codings, &raw, room, room, charge).await
            && (!piece.is_cut
                || piece.bytes.len() > wanted
                || raw.is_cut && piece.bytes.len() <= room && codings.len() == 1)
        {
            return Ok(piece);
        }
    }
    attempt(codings, &raw, wanted.max(raw.bytes.len()), offload::HEAVY, charge).await
}

async fn attempt(
    codings: &[Coding],
    raw: &Piece,
    room: usize,
    window: usize,
    charge: &mut Charge,
) -> io::Result<Piece> {
    let needed = raw.bytes.len() + room;
    charge.grow_to(needed, needed).await;
    let (codings, first) = (codings.to_vec(), Piece { bytes: raw.bytes.clone(), is_cut: raw.is_cut });
    let work = move || codings.into_iter().try_fold(first, |piece, coding| undo(coding, &piece, room, window));
    offload::run(window, work).await.unwrap_or_else(|| Err(io::Error::other("no thread could be started")))
}

/// Gives one byte more than `room` if there is more.
fn undo(coding: Coding, Piece { bytes: input, is_cut }: &Piece, room: usize, window: usize) -> io::Result<Piece> {
    let mut output = Vec::with_capacity(input.len().saturating_mul(4).min(room + 1));
    let mut read = |decoder: &mut dyn Read| {
        let left = room + 1 - output.len();
        decoder.take(left as u64).read_to_end(&mut output).map(|read| read < left)
    };
    let ended = match (coding, &input[..]) {
        (_, []) => Ok(true),
        // No compression gives text.
        (Coding::Unknown, input) if input.iter().take(1024).any(|byte| matches!(byte, 0..=8 | 14..=26 | 28..=31)) => {
            return Err(io::Error::other("it has a coding that cannot be decoded"));
        }
        (Coding::Unknown, mut input) => read(&mut input),
        (Coding::Gzip, mut rest) => loop {
            match read(&mut GzDecoder::new(&mut rest)) {
                Ok(true) if rest.starts_with(&[0x1f, 0x8b]) => {}
                // Whatever else follows, such as a newline or a cache's comment, is ignored as it is by browsers.
                ended => break ended,
            }
        },
        (Coding::Brotli, [first, rest @ ..]) => with_window(*first, window)
            .and_then(|first| read(&mut brotli_decompressor::Decompressor::new([first].as_slice().chain(rest), 4096))),
        (Coding::Zstd, input) => zstd::Decoder::with_buffer(input)
            .and_then(|mut decoder| decoder.window_log_max(ZSTD_WINDOW_BITS).and_then(|()| read(&mut decoder))),
        // `deflate` should be zlib, whose first byte names method 8, but some services send it raw.
        (Coding::Deflate, input @ [first, ..]) if first & 0x8f == 0x08 => read(&mut ZlibDecoder::new(input)),
        (Coding::Deflate, input) => read(&mut DeflateDecoder::new(input)),
    };
    let ended = if *is_cut { false } else { ended? };
    Ok(Piece { bytes: output.into(), is_cut: !ended })
}

/// Brotli fills its whole window before it gives a byte. A stream decodes alike under any window that holds all the
/// output so far, so where little output is wanted, the first byte is made to name a smaller one (RFC 7932, 9.1).
fn with_window(first: u8, output: usize) -> io::Result<u8> {
    let enough = (1..7).find(|more| output <= 1 << (16 + more)).unwrap_or(7);
    match (first & 1, first >> 1 & 7) {
        _ if first & 0x7f == 0x11 => Err(io::Error::other("its brotli window is over 16 MiB")),
        (1, named @ 1..) => Ok(first & 0xf1 | named.min(enough) << 1),
        _ => Ok(first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brotli_window_is_made_smaller_but_always_holds_the_output() {
        let bits = |first, output| 17 + (with_window(first, output).unwrap() >> 1 & 7);
        assert_eq!(
            [0, offload::IN_PLACE, offload::LIGHT, offload::HEAVY].map(|output| bits(0xaf, output)),
            [18, 18, 21, 24]
        );
        assert_eq!((bits(0x03, offload::HEAVY), with_window(0xaf, 0).unwrap() & 0xf1), (18, 0xa1));
        assert!(with_window(0x11, 0).is_err());
    }
}
