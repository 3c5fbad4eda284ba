//! Any bytes, as a stream of frames and as the body of a request.
#![no_main]

use std::cell::RefCell;

use geecache::wire::{self, Ack, Answer, Change, FrameDecoder, Header, Kind, Status};
use geecache::{Bytes, Protocol};
use geecache_fuzz::Node;
use prost::Message;

thread_local! {
    static NODE: RefCell<Node> = RefCell::new(Node::new(Protocol::Native));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&cut, frames)) = input.split_first() else { return };
    let stream = Bytes::from([wire::REQUEST_MAGIC, frames].concat());
    let check = [check_frames::<Header>, check_frames::<Change>, check_frames::<Answer>, check_frames::<Ack>];
    check[usize::from(cut % 4)](&stream, usize::from(cut / 4) + 1);

    let header = read::<Header>(wire::REQUEST_MAGIC, &stream, stream.len()).0.into_iter().next();
    let check = move |status, body: Bytes| match status {
        200 => check_response(&header.unwrap(), &body),
        _ => assert_eq!(status, 400),
    };
    NODE.with_borrow_mut(|node| node.request(wire::PATH.into(), stream, check));
});

/// The messages before the first error, and whether they were the whole stream.
fn read<M: Message + Default>(magic: &'static [u8], stream: &[u8], chunk_size: usize) -> (Vec<M>, bool) {
    let (mut frames, mut messages) = (FrameDecoder::new(magic), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        frames.push(Bytes::copy_from_slice(chunk)).unwrap();
        while let Some(message) = frames.read().transpose() {
            let Ok(message) = message else { return (messages, false) };
            messages.push(message);
        }
    }
    (messages, frames.is_complete())
}

/// Where a stream is cut makes no difference, and what was read can be written and read again.
fn check_frames<M: Message + Default + PartialEq>(stream: &[u8], chunk_size: usize) {
    let whole = read::<M>(wire::REQUEST_MAGIC, stream, stream.len());
    assert!(read(wire::REQUEST_MAGIC, stream, chunk_size) == whole);
    let mut again = wire::REQUEST_MAGIC.to_vec();
    whole.0.iter().for_each(|message| wire::write(message, &mut again));
    assert!(read(wire::REQUEST_MAGIC, &again, again.len()) == (whole.0, true));
}

/// Changes get one acknowledgement. Each key gets one answer, and never another key's value.
fn check_response(header: &Header, body: &[u8]) {
    if header.kind() != Kind::Get {
        let (acks, is_complete) = read::<Ack>(wire::RESPONSE_MAGIC, body, body.len());
        return assert!(is_complete && acks.len() == 1);
    }
    let (mut answers, is_complete) = read::<Answer>(wire::RESPONSE_MAGIC, body, body.len());
    answers.retain(|answer| answer.status() != Status::Heartbeat);
    answers.sort_by_key(|answer| answer.index);
    assert!(is_complete && answers.iter().map(|answer| answer.index as usize).eq(0..header.keys.len()));
    for (answer, key) in answers.iter().zip(&header.keys) {
        assert!(answer.status() != Status::Value || answer.value == key.as_bytes());
    }
}
