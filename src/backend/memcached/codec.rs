//! One command to bytes, and bytes to its reply.
//!
//! memcache-async writes a command and then reads its reply, so by itself it costs a round trip a command. Here each
//! command runs through it twice: over a buffer with nothing to read, which yields its bytes, and later over its reply
//! with writes discarded. That assumes that the library writes all of a command before it reads, which a test checks.

use std::io::{self, ErrorKind};

use futures_util::FutureExt;
use memcache_async::ascii::Protocol;
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite},
    task::unconstrained,
};

use crate::{
    backend::store::{Command, Item, Reply, Version},
    base::{clock::Millis, secret},
};

/// memcached takes a larger expiry as a Unix time.
const LONGEST_RELATIVE_EXPIRY: u32 = 30 * 86_400;
const LONG_AGO: u32 = LONGEST_RELATIVE_EXPIRY + 1;

const LONGEST_LINE: u64 = 1024;

pub fn encode(commands: &[Command], now: Millis, bytes: &mut Vec<u8>) {
    let mut protocol = Protocol::new(tokio::io::join(tokio::io::empty(), bytes));
    for command in commands {
        // This always ends in an error, where it would have read the reply.
        unconstrained(perform(&mut protocol, command, now)).now_or_never();
    }
}

/// An error means that the connection may be out of step.
pub async fn decode(command: &Command, reader: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Reply> {
    // Most replies are one of these, and the library would allocate 8 KiB to read each.
    let (usual, reply) = if is_write(command) { ("STORED\r\n", Reply::Done) } else { ("END\r\n", Reply::Missing) };
    if !matches!(command, Command::Delete(_)) && reader.fill_buf().await?.starts_with(usual.as_bytes()) {
        reader.consume(usual.len());
        return Ok(reply);
    }
    let mut line = String::with_capacity(160);
    reader.take(LONGEST_LINE).read_line(&mut line).await?;
    let rest = bytes_after(&line, command)
        .ok_or_else(|| io::Error::other(format!("an unexpected reply: {}", secret::clip(line.trim_end(), 100))))?;
    let reply = line.as_bytes().chain(reader.take(rest));
    perform(&mut Protocol::new(tokio::io::join(reply, tokio::io::sink())), command, 0).await
}

fn is_write(command: &Command) -> bool {
    matches!(command, Command::Put { .. } | Command::Release(..))
}

/// `None` if the line does not begin a reply to this command. The library checks neither that nor a value's key.
fn bytes_after(line: &str, command: &Command) -> Option<u64> {
    let mut words = line.split_ascii_whitespace();
    match (words.next()?, is_write(command)) {
        ("STORED" | "NOT_STORED" | "EXISTS" | "NOT_FOUND" | "SERVER_ERROR", true) | ("END", false) => Some(0),
        ("VALUE", false) if words.next()? == command.key().as_str() => {
            Some(u64::from(words.nth(1)?.parse::<u32>().ok()?) + "\r\nEND\r\n".len() as u64)
        }
        _ => None,
    }
}

async fn perform(
    protocol: &mut Protocol<impl AsyncRead + AsyncWrite + Unpin>,
    command: &Command,
    now: Millis,
) -> io::Result<Reply> {
    let key = command.key().as_str();
    let swapped = |done| if done { Reply::Done } else { Reply::Conflict };
    let item = |(value, version): (Vec<u8>, u64)| Item::new(value.into(), Version(version));
    let outcome = match command {
        Command::Get(_) => protocol.gets_cas(key).await.map(|found| Reply::Found(item(found))),
        Command::Peek(_, up_to) => protocol.gets_cas(key).await.map(|found| Reply::Found(item(found).peeked(*up_to))),
        Command::Put { value, over: None, until, .. } => {
            protocol.add(key, value, expiry(*until, now)).await.map(|()| Reply::Done)
        }
        Command::Put { value, over: Some(version), until, .. } => {
            protocol.cas(key, value, version.0, expiry(*until, now)).await.map(swapped)
        }
        Command::Release(_, version) => protocol.cas(key, b"", version.0, LONG_AGO).await.map(swapped),
        Command::Delete(_) => {
            // The library's `delete` asks for no reply, so a `get` shows that it has been done.
            protocol.delete(key).await?;
            protocol.get(key).await.map(|_| Reply::Done)
        }
    };
    outcome.or_else(|error| match error.kind() {
        ErrorKind::NotFound if matches!(command, Command::Delete(_)) => Ok(Reply::Done),
        ErrorKind::NotFound => Ok(Reply::Missing),
        ErrorKind::AlreadyExists => Ok(Reply::Conflict),
        // memcached swallows a value that it refuses, or else closes the connection, so the stream stays in step.
        ErrorKind::Other => Ok(match error.to_string().trim_end() {
            "NOT_FOUND" => Reply::Conflict,
            "SERVER_ERROR object too large for cache" => Reply::TooLarge,
            _ => Reply::Refused,
        }),
        _ => Err(error),
    })
}

fn expiry(until: Millis, now: Millis) -> u32 {
    // memcached's clock ticks once a second, so an item may go a second early.
    let seconds = |millis: Millis| (millis.div_ceil(1000) + 1).min(i32::MAX as u64) as u32;
    Some(seconds(until.saturating_sub(now)))
        .filter(|relative| *relative <= LONGEST_RELATIVE_EXPIRY)
        .unwrap_or_else(|| seconds(until))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::key::{Digest, Key, Namespace};

    fn key() -> Key {
        Namespace::new("test").unwrap().record(Digest::of_text("a"))
    }

    fn put() -> Command {
        Command::Put { key: key(), value: "ab".into(), over: None, until: 1000 }
    }

    #[test]
    fn the_library_writes_a_whole_command_before_it_reads() {
        let mut bytes = Vec::new();
        encode(
            &[put(), Command::Get(key()), Command::Release(key(), Version(7)), Command::Delete(key())],
            0,
            &mut bytes,
        );
        assert_eq!(
            String::from_utf8(bytes).unwrap().replace(key().as_str(), "K"),
            "add K 0 2 2\r\nab\r\ngets K\r\ncas K 0 2592001 0 7\r\n\r\ndelete K noreply\r\nget K\r\n"
        );
    }

    #[tokio::test]
    async fn a_reply_is_read_to_its_end_and_no_further() {
        let text =
            format!("SERVER_ERROR Out of memory during read\r\nVALUE {} 0 2 9\r\nab\r\nEND\r\nnext", key().as_str());
        let mut reader = text.as_bytes();
        assert_eq!(decode(&put(), &mut reader).await.unwrap(), Reply::Refused);
        let found = decode(&Command::Get(key()), &mut reader).await.unwrap();
        assert_eq!((found, reader), (Reply::Found(Item::new("ab".into(), Version(9))), &b"next"[..]));
    }

    #[tokio::test]
    async fn a_reply_to_another_key_or_command_is_not_taken() {
        for (command, reply) in [
            (Command::Get(key()), "VALUE other 0 2 9\r\nab\r\nEND\r\n"),
            (Command::Get(key()), "STORED\r\n"),
            (put(), "END\r\n"),
        ] {
            assert!(decode(&command, &mut reply.as_bytes()).await.is_err(), "{reply}");
        }
    }
}
