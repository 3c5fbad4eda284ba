//! The framing of a multiplexed connection. A frame is a little-endian `u32` of `length << 4 | kind`, a `u32` request
//! id and the payload. A large frame travels in fragments, between which other frames pass.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::frames::{DecodeError, append_chunk, check_limit, write};
use super::messages::Answer;
use crate::limits::MESSAGE_BYTES;

const HEADER_BYTES: usize = 8;
const KIND_BITS: u32 = 4;
/// The largest payload that is sent whole, and the size of a fragment.
pub(crate) const FRAGMENT_BYTES: usize = 128 << 10;
/// Answers to one request share a frame up to this size, so that the receiver can start on the first ones.
const MAX_SHARED_FRAME_BYTES: usize = 16 << 10;
/// The most fragment bytes that the receiver has not confirmed. A small frame waits behind no more than this in the
/// sockets' buffers, and Node reads that much in one turn of its event loop.
const FRAGMENT_WINDOW: usize = 14 * FRAGMENT_BYTES;
const ANSWER_VALUE_TAG: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum FrameKind {
    /// The first frame in each direction. Its payload is the node's `Header.sender`.
    Hello = 0,
    /// The body of a request.
    Request = 1,
    /// One or more whole messages of a response.
    Response = 2,
    /// The request must be repeated over HTTP, and the connection takes no new ones.
    Reject = 3,
    /// Its id is the number of fragment bytes since the last.
    Ping = 4,
    /// Repeats the id of a `Ping`.
    Pong = 5,
    /// The next bytes of a large frame.
    Fragment = 6,
}

pub(crate) struct Frame {
    /// `None` for a kind that a later version defines.
    pub kind: Option<FrameKind>,
    pub id: u32,
    pub payload: Bytes,
}

fn encode_header(kind: FrameKind, id: u32, length: usize) -> [u8; HEADER_BYTES] {
    (u64::from(id) << 32 | (length as u64) << KIND_BITS | kind as u64).to_le_bytes()
}

/// The kind, the id and the payload's length of the frame that `bytes` starts with.
fn decode_header(bytes: &[u8]) -> Option<(Option<FrameKind>, u32, usize)> {
    let header = u64::from_le_bytes(*bytes.first_chunk()?);
    let kind = FrameKind::try_from(header as i32 & ((1 << KIND_BITS) - 1)).ok();
    Some((kind, (header >> 32) as u32, (header as u32 >> KIND_BITS) as usize))
}

#[derive(Default)]
pub(crate) struct Multiplexer {
    small_frames: Vec<u8>,
    /// The offset and the id of the last of `small_frames`, while further answers can be appended to it.
    open_response: Option<(usize, u32)>,
    /// Each large frame is two parts, so that its value is not copied.
    large_parts: VecDeque<Bytes>,
    large_bytes: usize,
    unconfirmed_bytes: usize,
}

impl Multiplexer {
    pub fn write_frame(&mut self, kind: FrameKind, id: u32, payload: Bytes) {
        let header = encode_header(kind, id, payload.len());
        if payload.len() > FRAGMENT_BYTES {
            return self.push_large_frame(header.into(), payload);
        }
        self.open_response = None;
        self.small_frames.extend_from_slice(&header);
        self.small_frames.extend_from_slice(&payload);
    }

    pub fn write_answer(&mut self, id: u32, mut answer: Answer) {
        if answer.value.len() > FRAGMENT_BYTES {
            let (length, mut prefix) = (answer.encoded_len(), vec![0; HEADER_BYTES]);
            let value = std::mem::take(&mut answer.value);
            encode_varint(length as u64, &mut prefix);
            answer.encode_raw(&mut prefix);
            encode_key(ANSWER_VALUE_TAG, WireType::LengthDelimited, &mut prefix);
            encode_varint(value.len() as u64, &mut prefix);
            let header = encode_header(FrameKind::Response, id, prefix.len() - HEADER_BYTES + value.len());
            prefix[..HEADER_BYTES].copy_from_slice(&header);
            return self.push_large_frame(prefix, value);
        }
        let frames = &mut self.small_frames;
        let start = match self.open_response {
            Some((start, open_id)) if open_id == id && frames.len() - start < MAX_SHARED_FRAME_BYTES => start,
            _ => {
                frames.extend_from_slice(&[0; HEADER_BYTES]);
                frames.len() - HEADER_BYTES
            }
        };
        write(&answer, frames);
        let header = encode_header(FrameKind::Response, id, frames.len() - start - HEADER_BYTES);
        frames[start..start + HEADER_BYTES].copy_from_slice(&header);
        self.open_response = Some((start, id));
    }

    fn push_large_frame(&mut self, prefix: Vec<u8>, rest: Bytes) {
        self.large_bytes += prefix.len() + rest.len();
        self.large_parts.extend([prefix.into(), rest]);
    }

    /// The bytes that wait to be sent, in small frames and in large ones.
    pub fn get_queued_bytes(&self) -> (usize, usize) {
        (self.small_frames.len(), self.large_bytes)
    }

    pub fn handle_pong(&mut self, confirmed_bytes: u32) {
        self.unconfirmed_bytes = self.unconfirmed_bytes.saturating_sub(confirmed_bytes as usize);
    }

    /// Replaces `output` with the small frames, and about `fragment_count` fragments.
    pub fn take_output(&mut self, output: &mut Vec<u8>, fragment_count: usize) {
        let mut sent_bytes = 0;
        while sent_bytes < fragment_count * FRAGMENT_BYTES
            && self.unconfirmed_bytes + sent_bytes < FRAGMENT_WINDOW
            && let Some(mut part) = self.large_parts.pop_front()
        {
            let fragment = part.split_to(part.len().min(FRAGMENT_BYTES));
            sent_bytes += fragment.len();
            self.write_frame(FrameKind::Fragment, 0, fragment);
            if !part.is_empty() {
                self.large_parts.push_front(part);
            }
        }
        if sent_bytes > 0 {
            (self.large_bytes, self.unconfirmed_bytes) =
                (self.large_bytes - sent_bytes, self.unconfirmed_bytes + sent_bytes);
            self.write_frame(FrameKind::Ping, sent_bytes as u32, Bytes::new());
        }
        output.clear();
        std::mem::swap(output, &mut self.small_frames);
        self.open_response = None;
    }
}

/// Decodes frames from chunks that may be split at any byte, and reassembles the large ones.
#[derive(Default)]
pub(crate) struct Demultiplexer {
    unread: Bytes,
    large_frame: Vec<u8>,
    /// The bytes of the current fragment that are yet to be appended to `large_frame`.
    fragment_remainder: usize,
}

impl Demultiplexer {
    pub fn push(&mut self, chunk: Bytes) -> Result<(), DecodeError> {
        append_chunk(&mut self.unread, chunk)
    }

    /// The next frame other than a fragment, or `None` until all of it has been pushed.
    pub fn read(&mut self) -> Result<Option<Frame>, DecodeError> {
        loop {
            if self.fragment_remainder > 0 {
                let frame = self.read_fragment()?;
                if frame.is_some() || self.unread.is_empty() {
                    return Ok(frame);
                }
            }
            let Some((kind, id, length)) = decode_header(&self.unread) else { return Ok(None) };
            check_limit("frame size", length, MESSAGE_BYTES)?;
            if kind != Some(FrameKind::Fragment) && self.unread.len() < HEADER_BYTES + length {
                return Ok(None);
            }
            self.unread.advance(HEADER_BYTES);
            match kind {
                Some(FrameKind::Fragment) => self.fragment_remainder = length,
                _ => return Ok(Some(Frame { kind, id, payload: self.unread.split_to(length) })),
            }
        }
    }

    /// Consumes what has arrived of the current fragment. Returns the large frame if that completes it.
    fn read_fragment(&mut self) -> Result<Option<Frame>, DecodeError> {
        let bytes = self.unread.split_to(self.fragment_remainder.min(self.unread.len()));
        self.fragment_remainder -= bytes.len();
        self.large_frame.extend_from_slice(&bytes);
        let Some((kind, id, length)) = decode_header(&self.large_frame) else { return Ok(None) };
        check_limit("frame size", length, MESSAGE_BYTES)?;
        let received_length = self.large_frame.len() - HEADER_BYTES;
        check_limit("fragmented frame size", received_length + self.fragment_remainder, length)?;
        if received_length < length {
            let reservation = self.large_frame.try_reserve_exact(length - received_length);
            return reservation.map(|()| None).or(Err(DecodeError::OutOfMemory { bytes: length }));
        }
        let payload = Bytes::from(std::mem::take(&mut self.large_frame)).split_off(HEADER_BYTES);
        Ok(Some(Frame { kind, id, payload }))
    }
}
