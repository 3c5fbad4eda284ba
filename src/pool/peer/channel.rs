//! Chooses how each request reaches one peer: on a multiplexed connection, or over HTTP while there is none.

use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::select;

use super::exchange::{Exchange, PeerError, ResponseHandler, get_heartbeat_interval};
use super::http::send_over_http;
use super::link::{Fallback, Link};
use crate::pool::context::PoolContext;
use crate::pool::transport::ResponseEvent;
use crate::types::{Key, Millis, lock};
use crate::wire::{Ack, FrameDecoder, Header, Kind};

/// False in the npm package's builds without sockets, which then omit the code of connections.
const HAS_SOCKETS: bool = !cfg!(npm_package) || cfg!(feature = "socket-bindings");
const MIN_RECONNECT_DELAY: Millis = 50;
/// Also the delay after a server or a proxy has declined the upgrade.
const MAX_RECONNECT_DELAY: Millis = 10_000;
/// A connection that closes sooner counts as a failed attempt.
const MIN_CONNECTION_LIFETIME: Millis = 1_000;
/// An exchange whose connections have closed this often goes over HTTP, whose failure has a cause.
const MAX_RETRY_COUNT: u8 = 2;

/// Starts the upgrade of a connection for a channel, which is then told of the result.
pub type Connector = Arc<dyn Fn(Arc<Channel>) + Send + Sync>;

pub struct Channel {
    pub context: Arc<PoolContext>,
    pub url: Key,
    connector: Option<Connector>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    link: Option<Arc<Link>>,
    /// Dropped when the attempt to connect ends.
    attempt_guard: Option<oneshot::Sender<()>>,
    /// The exchanges that wait for the upgrade. `None` once HTTP has proved faster.
    queued: Option<Vec<Exchange>>,
    /// When the last attempt started or failed, and how long after that the next may start.
    last_attempt: Millis,
    reconnect_delay: Millis,
}

impl Channel {
    pub fn new(context: Arc<PoolContext>, url: Key, connector: Option<Connector>) -> Arc<Self> {
        Arc::new(Self { context, url, connector, state: Mutex::default() })
    }

    /// Whether a request needs no socket of its own.
    pub fn is_multiplexed(&self) -> bool {
        let state = lock(&self.state);
        state.link.is_some() || state.queued.is_some()
    }

    pub fn send(self: &Arc<Self>, mut exchange: Exchange) {
        let Some(connector) =
            self.connector.as_ref().filter(|_| HAS_SOCKETS && exchange.retry_count < MAX_RETRY_COUNT)
        else {
            return send_over_http(&self.context, &self.url, exchange);
        };
        let mut state = lock(&self.state);
        while let Some(link) = &state.link {
            let Err(returned) = link.send(exchange, self.clone()) else { return };
            (exchange, state.link) = (returned, link.take_replacement());
        }
        let (runtime, now) = (&self.context.runtime, self.context.runtime.now());
        let should_connect =
            state.attempt_guard.is_none() && now >= state.last_attempt + state.reconnect_delay;
        let attempt_ended = should_connect.then(|| {
            if state.reconnect_delay < MAX_RECONNECT_DELAY
                && now < state.last_attempt + state.reconnect_delay + MIN_CONNECTION_LIFETIME
            {
                state.reconnect_delay = (2 * state.reconnect_delay).max(MIN_RECONNECT_DELAY);
            } else {
                state.reconnect_delay = 0;
            }
            let (guard, attempt_ended) = oneshot::channel();
            (state.attempt_guard, state.queued, state.last_attempt) = (Some(guard), Some(Vec::new()), now);
            attempt_ended
        });
        let Some(queued) = &mut state.queued else {
            drop(state);
            return send_over_http(&self.context, &self.url, exchange);
        };
        queued.push(exchange);
        drop(state);
        if let Some(attempt_ended) = attempt_ended {
            // The sleep also keeps the process alive for the queued exchanges, and so ends with the attempt.
            let (channel, deadline) = (self.clone(), now + get_heartbeat_interval(&self.context.options));
            let timeout = runtime.sleep_until(deadline).map(move |()| channel.probe_over_http());
            runtime.spawn(select(attempt_ended, timeout).map(drop).boxed());
            connector(self.clone());
        }
    }

    /// Ends the attempt to connect, with a link or with the event that made it fail.
    pub fn handle_upgrade(self: &Arc<Self>, result: Result<Arc<Link>, ResponseEvent>) {
        let mut state = lock(&self.state);
        let mut refusal = None;
        state.attempt_guard = None;
        match result {
            Ok(link) => state.link = Some(link),
            // HTTP would be refused too. The retries of the peer have their own backoff.
            Err(event @ ResponseEvent::Refused(_)) => {
                (refusal, state.reconnect_delay) = (Some(PeerError::from_event(event)), 0);
            }
            Err(ResponseEvent::Head { status: 502..=504, .. }) => {
                state.reconnect_delay = MIN_CONNECTION_LIFETIME;
            }
            Err(_) => {
                (state.last_attempt, state.reconnect_delay) =
                    (self.context.runtime.now(), MAX_RECONNECT_DELAY)
            }
        }
        drop(state);
        self.send_queued(refusal);
    }

    /// The upgrade is slow: a server may be ignoring it, or the peer is stalled. One request tells which.
    fn probe_over_http(self: Arc<Self>) {
        let body = self.context.encode_header(Header { kind: Kind::Drop.into(), ..Header::default() }).into();
        let exchange =
            Exchange { body, handler: Box::new(HttpProbe(self.clone())), has_deadline: true, retry_count: 0 };
        send_over_http(&self.context, &self.url, exchange);
    }

    fn send_queued(self: &Arc<Self>, failure: Option<PeerError>) {
        let queued = lock(&self.state).queued.take();
        for (index, exchange) in queued.into_iter().flatten().enumerate() {
            match &failure {
                // It was queued after the attempt began, and the peer may have started since.
                Some(error) if error.is_refusal && index > 0 && exchange.retry_count == 0 => {
                    self.send(Exchange { retry_count: 1, ..exchange })
                }
                Some(error) => exchange.handler.finish(Err(error.clone())),
                None => self.send(exchange),
            }
        }
    }
}

struct HttpProbe(Arc<Channel>);

impl ResponseHandler for HttpProbe {
    fn read_frames(&mut self, frames: &mut FrameDecoder) -> Result<bool, PeerError> {
        Ok(frames.read::<Ack>()?.is_some())
    }

    fn finish(self: Box<Self>, result: Result<(), PeerError>) {
        self.0.send_queued(result.err());
    }
}

impl Fallback for Channel {
    fn resend(self: Arc<Self>, exchange: Exchange) {
        self.send(exchange);
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        lock(&self.state).link.iter().for_each(|link| link.release());
    }
}
