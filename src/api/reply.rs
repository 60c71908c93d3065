//! Writing the reply to `/v1/fetch`. A large one is streamed, one record at a time, and cut off if it is not read.

use std::{io, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use base64::prelude::*;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{lookup::Lookup, state::Api};
use crate::resources::ledger::Charge;

/// A multiple of 3, so that pieces of base64 join up.
const PIECE_BYTES: usize = 48 * 1024;
/// For the reader to take a piece, and for memory to hold a record.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn respond(
    api: Arc<Api>,
    lookups: Vec<Lookup>,
    is_array: bool,
    mut charge: Charge,
    cut: CancellationToken,
) -> Response {
    let status = if lookups.iter().any(Lookup::is_pending) { StatusCode::ACCEPTED } else { StatusCode::OK };
    let size: usize = lookups.iter().map(Lookup::size).sum();
    let body = if size <= PIECE_BYTES && lookups.iter().all(Lookup::is_loaded) {
        let mut json = Json::new(is_array, size + 512);
        lookups.iter().flat_map(parts).for_each(|part| json.add(part));
        Body::from(json.end())
    } else {
        let (pieces, mut taken) = mpsc::channel(1);
        tokio::spawn(async move {
            if stream(&api, lookups, is_array, &mut charge, &pieces).await.is_none() {
                // Before the sender is dropped, so that what was sent cannot pass for a whole reply.
                cut.cancel();
            }
        });
        Body::from_stream(futures_util::stream::poll_fn(move |context| {
            taken.poll_recv(context).map(|piece| piece.map(io::Result::Ok))
        }))
    };
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// `None` if it could not be finished.
async fn stream(
    api: &Api,
    lookups: Vec<Lookup>,
    is_array: bool,
    held: &mut Charge,
    pieces: &mpsc::Sender<Bytes>,
) -> Option<()> {
    let mut json = Json::new(is_array, 2 * PIECE_BYTES);
    for mut lookup in lookups {
        let mut loaded = api.charge();
        let charge = if lookup.is_loaded() { &mut *held } else { &mut loaded };
        timeout(PATIENCE, lookup.load(api, charge)).await.ok()?.ok()?;
        for part in parts(&lookup) {
            json.add(part);
            if json.bytes.len() >= PIECE_BYTES {
                let piece = Bytes::from(std::mem::replace(&mut json.bytes, Vec::with_capacity(2 * PIECE_BYTES)));
                charge.await_peer(piece.len(), timeout(PATIENCE, pieces.send(piece))).await?.ok()?.ok()?;
                // Escaping is done on the event loop, and a reader on the same machine never makes it wait.
                tokio::task::yield_now().await;
            }
        }
        charge.end_transfer();
    }
    timeout(PATIENCE, pieces.send(json.end().into())).await.ok()?.ok()
}

enum Part<'a> {
    /// The fields, up to where the body's text would begin.
    Start(&'a Lookup, &'static str),
    Text(&'a str),
    Binary(&'a [u8]),
    End(&'static str),
}

fn parts(lookup: &Lookup) -> impl Iterator<Item = Part<'_>> {
    let (opening, mut text, binary, end) =
        match lookup.reply().1.map(|body| str::from_utf8(body).map_err(|_| &body[..])) {
            Some(Ok(text)) => (r#","body":""#, text, &[][..], "\"}"),
            Some(Err(binary)) => (r#","body_base64":""#, "", binary, "\"}"),
            None => ("", "", &[][..], "}"),
        };
    let texts = std::iter::from_fn(move || {
        let piece;
        (piece, text) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        (!piece.is_empty()).then_some(Part::Text(piece))
    });
    [Part::Start(lookup, opening)]
        .into_iter()
        .chain(texts)
        .chain(binary.chunks(PIECE_BYTES).map(Part::Binary))
        .chain([Part::End(end)])
}

struct Json {
    bytes: Vec<u8>,
    is_array: bool,
    has_element: bool,
}

impl Json {
    fn new(is_array: bool, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.extend(is_array.then_some(b'['));
        Self { bytes, is_array, has_element: false }
    }

    /// serde writes whole values, so the brace or quotes that it closes them with are taken off again.
    fn add(&mut self, part: Part) {
        let bytes = &mut self.bytes;
        match part {
            Part::Start(lookup, opening) => {
                bytes.extend(std::mem::replace(&mut self.has_element, true).then_some(b','));
                let _ = serde_json::to_writer(&mut *bytes, &lookup.reply().0);
                bytes.pop();
                bytes.extend_from_slice(opening.as_bytes());
            }
            Part::Text(text) => {
                let start = bytes.len();
                let _ = serde_json::to_writer(&mut *bytes, text);
                bytes.pop();
                bytes.remove(start);
            }
            Part::Binary(binary) => bytes.extend_from_slice(BASE64_STANDARD.encode(binary).as_bytes()),
            Part::End(end) => bytes.extend_from_slice(end.as_bytes()),
        }
    }

    fn end(mut self) -> Vec<u8> {
        self.bytes.extend(self.is_array.then_some(b']'));
        self.bytes
    }
}
