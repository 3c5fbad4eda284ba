//! Sends one native request over HTTP, and reads its response under an idle timeout.

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use futures::stream::{BoxStream, StreamExt};

use super::exchange::{
    Exchange, INTERVALS_PER_TIMEOUT, PeerError, ResponseHandler, UPLOAD_BYTES_PER_INTERVAL,
    get_heartbeat_interval,
};
use crate::pool::context::PoolContext;
use crate::pool::transport::ResponseEvent;
use crate::runtime::run_with_deadline;
use crate::types::Millis;
use crate::wire::{self, DecodeError, FrameDecoder};

pub fn send_over_http(context: &Arc<PoolContext>, peer_url: &str, exchange: Exchange) {
    let Exchange { body, mut handler, has_deadline, .. } = exchange;
    let interval_count = INTERVALS_PER_TIMEOUT + (body.len() / UPLOAD_BYTES_PER_INTERVAL) as u64;
    let events = context.transport.send(context.create_request(peer_url, Some(body)));
    let mut reader = ResponseReader { context: context.clone(), events, interval_count, interval_end: 0 };
    reader.start_interval(interval_count);
    let task = async move {
        let result = reader.read_response(&mut *handler, has_deadline).await;
        handler.finish(result);
    };
    context.runtime.spawn(task.boxed());
}

struct ResponseReader {
    context: Arc<PoolContext>,
    events: BoxStream<'static, ResponseEvent>,
    /// The intervals that remain of the timeout.
    interval_count: u64,
    interval_end: Millis,
}

impl ResponseReader {
    async fn read_response(
        &mut self,
        handler: &mut dyn ResponseHandler,
        has_deadline: bool,
    ) -> Result<(), PeerError> {
        let mut frames = FrameDecoder::new(wire::RESPONSE_MAGIC);
        let mut is_complete = false;
        loop {
            match self.next_event().await {
                // This waited for the end, since dropping an unfinished response would close its connection.
                _ if is_complete => return Ok(()),
                Ok(Some(ResponseEvent::Head { status: 200, .. })) => continue,
                Ok(Some(ResponseEvent::Data(bytes))) => frames.push(bytes)?,
                event => return Err(PeerError::from_event(event?.ok_or(DecodeError::Truncated)?)),
            }
            if !has_deadline {
                self.start_interval(INTERVALS_PER_TIMEOUT);
            }
            is_complete = handler.read_frames(&mut frames)?;
            if !is_complete && handler.is_abandoned() {
                return Ok(());
            }
        }
    }

    fn start_interval(&mut self, interval_count: u64) {
        let PoolContext { runtime, options, .. } = &*self.context;
        self.interval_count = interval_count;
        self.interval_end = runtime.now().saturating_add(get_heartbeat_interval(options));
    }

    async fn next_event(&mut self) -> Result<Option<ResponseEvent>, PeerError> {
        while self.interval_count > 0 {
            let event = pin!(self.events.next());
            if let Some(event) = run_with_deadline(&*self.context.runtime, self.interval_end, event).await {
                return Ok(event);
            }
            self.start_interval(self.interval_count - 1);
        }
        Err(PeerError::from_timeout(&self.context.options))
    }
}
