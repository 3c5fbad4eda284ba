//! Any bytes, in any chunks, as the input of a multiplexed connection.
#![no_main]

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::{join, select};
use geecache::wire::{self, Answer, Change, FrameDecoder, Header, Kind, Status};
use geecache::{Bytes, Connection, Dialer, Format, Pool, Protocol, Request, Upgrade};
use geecache_fuzz::{Clock, Executor, MAX_BYTES, NoNetwork, create_group, create_pool_options};
use prost::Message;

const REQUEST: u8 = 1;
const RESPONSE: u8 = 2;
const REJECT: u8 = 3;
const PING: u8 = 4;
const PONG: u8 = 5;
const FRAGMENT: u8 = 6;
/// Longer than every load, and shorter than `peer_timeout`.
const DRAIN_DURATION: u64 = 200;

thread_local! {
    /// It lasts across inputs, since a ring is slow to build.
    static NODE: RefCell<Node> = RefCell::new(Node::new());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[flags, size_a, size_b, size_c], rest)) = input.split_first_chunk() else { return };
    let stream = Bytes::from(if flags & 1 == 0 { rest.to_vec() } else { build_stream(rest) });
    let (frames, has_own_requests) = (parse_frames(&stream), flags >> 4 == 1);
    let chunk_sizes = [size_a, size_b, size_c].map(|size| usize::from(size) + 1);
    let [whole, chunked] =
        [[usize::MAX; 3], chunk_sizes].map(|sizes| run_node(&stream, sizes, has_own_requests));

    let replies = [&whole, &chunked].map(|outcome| check_replies(&frames, &parse_frames(&outcome.output)));
    assert_eq!(whole.has_failed, chunked.has_failed);
    // What a connection sends before it closes depends on when it was polled.
    if !whole.has_ended && !chunked.has_ended {
        assert_eq!(replies[0], replies[1]);
        for Frame { id, .. } in frames.iter().filter(|frame| frame.kind == PING) {
            assert!(replies[0].contains(&(PONG, *id, 0, 0)), "ping {id} has no pong");
        }
    }
});

struct Frame {
    kind: u8,
    id: u32,
    payload: Bytes,
}

fn encode_frame(kind: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    [&((payload.len() as u32) << 4 | u32::from(kind)).to_le_bytes(), &id.to_le_bytes(), payload].concat()
}

/// Reads `input` as records of a selector, a length and data, and encodes each as a frame. Random bytes would
/// rarely pass the framing.
fn build_stream(mut input: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    while let Some((&[selector, length], rest)) = input.split_first_chunk() {
        let data;
        (data, input) = rest.split_at(rest.len().min(usize::from(length % 32)));
        let (id, text) = (u32::from(length / 32), String::from_utf8_lossy(data));
        let mut body = wire::REQUEST_MAGIC.to_vec();
        let frame = match selector % 8 {
            0..=2 => {
                let keys = text.split(',').map(String::from).collect();
                wire::write(&Header { group: "g".into(), keys, ..Header::default() }, &mut body);
                encode_frame(REQUEST, id, &body)
            }
            3 => {
                let change =
                    Change { group: "g".into(), scope: id as i32, name: text.into(), ..Change::default() };
                wire::write(&Header { kind: Kind::Drop.into(), ..Header::default() }, &mut body);
                wire::write(&change, &mut body);
                encode_frame(REQUEST, id, &body)
            }
            4 => encode_frame(REQUEST, id, &[&body, data].concat()),
            5 => {
                let (index, value) = (u32::from(selector >> 3 & 3), Bytes::copy_from_slice(data));
                let answer = Answer { index, value, format: Format::Text.into(), ..Status::Value.into() };
                encode_frame(RESPONSE, id, &answer.encode_length_delimited_to_vec())
            }
            _ => encode_frame(selector >> 3 & 15, id, data),
        };
        match selector & 0x80 {
            0 => stream.extend(frame),
            _ => stream.extend(frame.chunks(data.len() + 1).flat_map(|part| encode_frame(FRAGMENT, 0, part))),
        }
    }
    stream
}

/// Removes the first frame of `bytes`, if it is complete.
fn take_frame(bytes: &mut Bytes) -> Option<Frame> {
    let header = u64::from_le_bytes(*bytes.first_chunk()?);
    let end = 8 + (header as u32 >> 4) as usize;
    let payload = (end <= bytes.len()).then(|| bytes.split_to(end).split_off(8))?;
    Some(Frame { kind: header as u8 & 15, id: (header >> 32) as u32, payload })
}

/// A reference decoder, which is given the whole stream and has no limits.
fn parse_frames(stream: &[u8]) -> Vec<Frame> {
    let (mut unread, mut fragments, mut frames) = (Bytes::copy_from_slice(stream), Bytes::new(), Vec::new());
    while let Some(frame) = take_frame(&mut unread) {
        if frame.kind == FRAGMENT {
            fragments = [fragments, frame.payload].concat().into();
            frames.extend(take_frame(&mut fragments));
        } else {
            frames.push(frame);
        }
    }
    frames
}

fn decode_messages<M: Message + Default>(magic: &'static [u8], payload: &Bytes) -> impl Iterator<Item = M> {
    let mut decoder = FrameDecoder::new(magic);
    let has_magic = decoder.push(payload.clone()).is_ok();
    std::iter::from_fn(move || has_magic.then(|| decoder.read().ok())??)
}

/// Checks that each reply has a request, and that no answer has another key's value. Returns the kind, id,
/// index and status of each reply, sorted.
fn check_replies(input: &[Frame], output: &[Frame]) -> Vec<(u8, u32, u32, i32)> {
    let decode_header = |frame: &Frame| decode_messages::<Header>(wire::REQUEST_MAGIC, &frame.payload).next();
    let requests: Vec<_> = input
        .iter()
        .filter(|frame| frame.kind == REQUEST)
        .map(|frame| (frame.id, decode_header(frame)))
        .collect();
    let mut replies = Vec::new();
    for Frame { kind, id, payload } in output {
        let headers = || requests.iter().filter(|request| request.0 == *id).flat_map(|request| &request.1);
        match *kind {
            PONG => replies.push((PONG, *id, 0, 0)),
            REJECT => {
                assert!(requests.iter().any(|request| request.0 == *id), "rejection {id} has no request");
                replies.push((REJECT, *id, 0, 0));
            }
            // An `Ack` cannot be told from an `Answer` with the same id.
            RESPONSE if headers().any(|header| header.kind() != Kind::Get) => {}
            RESPONSE => {
                for answer in decode_messages::<Answer>(b"", payload) {
                    let is_match = |header: &Header| {
                        let is_value = answer.status() == Status::Value && header.group == "g";
                        let key = header.keys.get(answer.index as usize);
                        key.is_some_and(|key| !is_value || answer.value == key.as_bytes())
                    };
                    assert!(headers().any(is_match), "{answer:?} matches no key of request {id}");
                    replies.push((RESPONSE, *id, answer.index, answer.status));
                }
            }
            _ => {}
        }
    }
    replies.sort_unstable();
    replies
}

#[derive(Default)]
struct Outcome {
    output: Vec<u8>,
    /// The input broke the protocol.
    has_failed: bool,
    /// `poll_transmit` has returned false.
    has_ended: bool,
}

impl Outcome {
    fn drain_output(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Poll<()> {
        let mut buffer = Vec::new();
        while !self.has_ended {
            self.has_ended = !std::task::ready!(connection.poll_transmit(cx, &mut buffer));
            self.output.append(&mut buffer);
        }
        Poll::Ready(())
    }
}

async fn feed_connection(
    clock: &Clock,
    mut connection: Connection,
    mut stream: Bytes,
    sizes: [usize; 3],
) -> Outcome {
    let (mut outcome, mut sizes) = (Outcome::default(), sizes.iter().cycle());
    while !stream.is_empty() {
        let _ = poll_fn(|cx| Poll::Ready(outcome.drain_output(cx, &mut connection))).await;
        connection.receive(stream.split_to(stream.len().min(*sizes.next().unwrap())));
    }
    outcome.has_failed = connection.is_closed();
    select(poll_fn(|cx| outcome.drain_output(cx, &mut connection)), clock.sleep(DRAIN_DURATION)).await;
    outcome
}

struct UpgradeSender(mpsc::UnboundedSender<Upgrade>);

impl Dialer for UpgradeSender {
    fn dial(&self, _: Request, upgrade: Upgrade) {
        let _ = self.0.unbounded_send(upgrade);
    }
}

struct Node {
    executor: Executor,
    pool: Pool,
    upgrades: Option<mpsc::UnboundedReceiver<Upgrade>>,
}

impl Node {
    fn new() -> Self {
        let (executor, (sender, upgrades)) = (Executor::new(), mpsc::unbounded());
        let options = create_pool_options(Protocol::Native);
        let pool =
            Pool::with_dialer(executor.clock.clone(), NoNetwork, UpgradeSender(sender), options).unwrap();
        Self { executor, pool, upgrades: Some(upgrades) }
    }

    /// With `has_own_requests`, the node opens the connection and waits for answers on it. Otherwise it accepts it.
    fn run_connection(&mut self, stream: Bytes, chunk_sizes: [usize; 3], has_own_requests: bool) -> Outcome {
        let result = Rc::new(Cell::new(Outcome::default()));
        let (pool, output) = (self.pool.clone(), result.clone());
        let upgrades = self.upgrades.take().filter(|_| has_own_requests);
        self.executor.run(async move |clock| {
            let groups = ["g", "own"].map(|name| create_group(&clock, &pool, name));
            let keys = (0..).map(|index| format!("key{index}")).filter(|key| pool.owner(key).unwrap() == "b");
            let own_keys: Vec<_> = keys.take(if has_own_requests { 3 } else { 0 }).collect();
            let feed = async {
                let connection = match upgrades {
                    Some(mut upgrades) => upgrades.next().await.unwrap().complete(),
                    None => pool.accept_connection(),
                };
                feed_connection(&clock, connection, stream, chunk_sizes).await
            };
            // The peer decides the result of the gets, but they must end.
            output.set(join(feed, groups[1].get_many(&own_keys)).await.0);
            for group in groups {
                assert!(group.stats().bytes <= MAX_BYTES);
                group.close();
            }
        });
        result.take()
    }
}

/// Own requests need a new node, since their result can mark the peer down.
fn run_node(stream: &Bytes, chunk_sizes: [usize; 3], has_own_requests: bool) -> Outcome {
    match has_own_requests {
        true => Node::new().run_connection(stream.clone(), chunk_sizes, true),
        false => NODE.with_borrow_mut(|node| node.run_connection(stream.clone(), chunk_sizes, false)),
    }
}
