//! Watching an answer's head go by, for headers that frame the body and are malformed.
//!
//! hyper is told to be as lenient as a browser about folded lines, spaces before a colon and lines with no colon. It
//! cannot be told to stay strict about some headers, and a length that a proxy reads otherwise than we do would let
//! one answer pass for the next.

use crate::fetch::errors::BadHead;

const FRAMING: [&[u8]; 2] = [b"content-length", b"transfer-encoding"];

#[derive(Default)]
pub struct Framing {
    /// The line so far.
    line: Vec<u8>,
    /// Whether this head is a 1xx, which another follows. `None` before its first line.
    is_interim: Option<bool>,
    last_line_frames: bool,
    is_done: bool,
}

impl Framing {
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    pub fn see(&mut self, mut bytes: &[u8]) -> Result<(), BadHead> {
        while !self.is_done {
            let Some(end) = memchr::memchr(b'\n', bytes) else {
                self.line.extend_from_slice(bytes);
                break;
            };
            if self.line.is_empty() {
                self.see_line(&bytes[..end])?;
            } else {
                let line = [&std::mem::take(&mut self.line), &bytes[..end]].concat();
                self.see_line(&line)?;
            }
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    fn see_line(&mut self, line: &[u8]) -> Result<(), BadHead> {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        match (self.is_interim, line) {
            (None, []) => {}
            (None, _) => self.is_interim = Some(line.get(b"HTTP/1.1 ".len()) == Some(&b'1')),
            (Some(is_interim), []) => *self = Self { is_done: !is_interim, ..Self::default() },
            _ => {
                let text = line.trim_ascii_start();
                let name = text
                    .split(|byte| !byte.is_ascii_alphanumeric() && !b"-_".contains(byte))
                    .next()
                    .unwrap_or_default();
                let (frames, is_folded) =
                    (FRAMING.iter().any(|known| name.eq_ignore_ascii_case(known)), text.len() < line.len());
                let is_plain = || {
                    line.get(name.len()) == Some(&b':')
                        && !line.iter().any(|byte| byte.is_ascii_control() && *byte != b'\t')
                };
                if is_folded && (frames || self.last_line_frames) || frames && !is_plain() {
                    return Err(BadHead);
                }
                self.last_line_frames = frames;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_malformed_header_that_frames_the_body_is_refused_however_the_bytes_are_split() {
        for (lines, is_taken) in [
            ("Content-Length: 2\r\nX-Note : a\r\n b\r\nno colon", true),
            ("X-Content-Length : 9\r\nContent-Length-Hint : 9", true),
            ("Content-Length : 2", false),
            ("content-length 2", false),
            ("Content-Length: 2\0", false),
            ("Transfer-Encoding:\r\n chunked", false),
            ("X-Note: a\r\n\tTransfer-Encoding: chunked", false),
        ] {
            let answer = format!("HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 200 OK\r\n{lines}\r\n\r\ncontent-length : 1\n");
            for size in 1..answer.len() {
                let mut framing = Framing::default();
                assert_eq!(answer.as_bytes().chunks(size).all(|bytes| framing.see(bytes).is_ok()), is_taken, "{lines}");
                assert_eq!(framing.is_done(), is_taken);
            }
        }
    }
}
