//! Answers the gets of one connection or one HTTP request. A key is looked up, and a value encoded, only when the
//! output has capacity for it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::channel::mpsc;
use futures::future::lazy;
use futures::stream::{self, StreamExt};

use crate::pool::context::PoolContext;
use crate::pool::registry::{AnswerWriter, GetRequest, GroupService, LateAnswer, LateAnswers};
use crate::pool::transport::{Chunk, Response};
use crate::runtime::run_with_deadline;
use crate::types::Millis;
use crate::wire::{self, Answer, Status};

/// Keys looked up before yielding. A multiple of the default `max_batch_size`.
const KEYS_PER_POLL: usize = 1_000;
/// Small, so that the client decodes one chunk while this node encodes the next.
const CHUNK_BYTES: usize = 32 << 10;
const MIN_HEARTBEAT_INTERVAL: Millis = 5;

/// The group that serves a request, or the answer for each of its keys.
type GroupOrStatus = Result<Arc<dyn GroupService>, Status>;

pub struct GetService {
    context: Arc<PoolContext>,
    /// Those with keys that are yet to be looked up. They take turns.
    requests: VecDeque<(GetRequest, GroupOrStatus)>,
    queued_bytes: usize,
    /// The keys whose answers come through `receiver`.
    late_count: usize,
    sender: LateAnswers,
    receiver: mpsc::UnboundedReceiver<LateAnswer>,
    /// Received, and waiting for capacity for large values.
    large_answers: VecDeque<LateAnswer>,
}

impl GetService {
    pub fn new(context: Arc<PoolContext>) -> Self {
        let (sender, receiver) = mpsc::unbounded();
        let (requests, queued_bytes, late_count, held_bytes, large_answers) = Default::default();
        Self {
            context,
            requests,
            queued_bytes,
            late_count,
            sender: LateAnswers { sender, held_bytes },
            receiver,
            large_answers,
        }
    }

    pub fn push_request(&mut self, id: u32, request: GetRequest) {
        let group = self.context.registry.find_group(&request.header.group).ok_or(Status::NoGroup);
        let group = group.and_then(|group| group.check_version(request.get_version()).map(|()| group));
        self.queued_bytes += request.estimate_size();
        self.requests.push_back((GetRequest { id, ..request }, group));
    }

    pub fn get_queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.late_count == 0
    }

    /// Writes the answers that are ready. Unless `output` is then full, the task is woken when there are more.
    pub fn poll_answers(&mut self, cx: &mut Context<'_>, output: &mut dyn AnswerWriter) {
        let mut remaining_count = KEYS_PER_POLL;
        while output.has_capacity()
            && remaining_count > 0
            && let Some((mut request, group)) = self.requests.pop_front()
        {
            let start = request.next_index;
            let end = request.header.keys.len().min(start + remaining_count);
            match &group {
                Ok(group) => {
                    let peer_load_bytes = &self.context.peer_load_bytes;
                    self.late_count +=
                        group.clone().answer_keys(&mut request, end, output, peer_load_bytes, &self.sender);
                }
                Err(status) => {
                    let create_answer = |index| Answer { index: index as u32, ..(*status).into() };
                    (start..end).for_each(|index| output.write_answer(request.id, create_answer(index)));
                    request.next_index = end;
                }
            }
            remaining_count -= request.next_index - start;
            if request.next_index < request.header.keys.len() {
                self.requests.push_back((request, group));
            } else {
                self.queued_bytes -= request.estimate_size();
            }
        }
        while self.late_count > 0 && output.has_capacity() {
            let answer = match self.large_answers.pop_front_if(|_| output.has_large_capacity()) {
                Some(answer) => answer,
                None => match self.receiver.poll_next_unpin(cx) {
                    Poll::Ready(Some(answer)) if answer.is_large => {
                        self.large_answers.push_back(answer);
                        continue;
                    }
                    Poll::Ready(Some(answer)) => answer,
                    _ => break,
                },
            };
            self.late_count -= 1;
            (answer.write)(output);
        }
        if remaining_count == 0 {
            cx.waker().wake_by_ref();
        }
    }
}

impl AnswerWriter for Vec<u8> {
    fn has_capacity(&self) -> bool {
        self.len() < CHUNK_BYTES
    }

    fn write_answer(&mut self, _: u32, answer: Answer) {
        wire::write(&answer, self);
    }
}

/// Streams each answer when it is ready, and heartbeats while none is.
pub fn create_response(context: Arc<PoolContext>, request: GetRequest) -> Response {
    let heartbeat_interval = request.header.heartbeat_ms.max(MIN_HEARTBEAT_INTERVAL);
    let guard = context.lifecycle.inbound_requests.track_work(1);
    let mut service = GetService::new(context);
    service.push_request(0, request);
    let chunks =
        stream::unfold(Some((service, wire::RESPONSE_MAGIC.to_vec(), guard)), move |state| async move {
            let (mut service, mut bytes, guard) = state?;
            write_chunk(&mut service, &mut bytes, heartbeat_interval).await;
            let is_last = service.is_idle();
            Some((Chunk { bytes, is_last }, (!is_last).then_some((service, Vec::new(), guard))))
        });
    Response { status: 200, content_type: wire::CONTENT_TYPE, body: chunks.boxed() }
}

async fn write_chunk(service: &mut GetService, bytes: &mut Vec<u8>, heartbeat_interval: Millis) {
    let (runtime, empty_length) = (service.context.runtime.clone(), bytes.len());
    let first_answers = poll_fn(|cx| {
        service.poll_answers(cx, bytes);
        let is_waiting = bytes.len() == empty_length && service.requests.is_empty() && !service.is_idle();
        if is_waiting { Poll::Pending } else { Poll::Ready(()) }
    });
    run_with_deadline(&*runtime, runtime.now().saturating_add(heartbeat_interval), pin!(first_answers)).await;
    if !service.is_idle() {
        // Loads tend to complete together, and one write is cheaper than many.
        runtime.yield_now().await;
        lazy(|cx| service.poll_answers(cx, bytes)).await;
    }
    if bytes.len() == empty_length && !service.is_idle() {
        wire::write(&Answer::default(), bytes);
    }
}
