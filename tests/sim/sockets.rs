//! Multiplexed connections between the nodes. Bytes stay in order, so a lost packet delays all that follow it.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::{FutureExt, StreamExt};
use geecache::{Bytes, Connection, Dialer, Millis, Request, ResponseEvent, Upgrade, wire};

use crate::cluster::{Cluster, node_at};
use crate::history::TroubleKind;
use crate::network::{Fate, Link};

const UPGRADE_TIMEOUT: Millis = 5_000;

/// Bytes with their time of arrival. `None` resets the connection.
type Segment = (Millis, Option<Bytes>);

struct Socket {
    node: usize,
    peer: usize,
    output: UnboundedSender<Segment>,
    input: UnboundedReceiver<Segment>,
}

impl Dialer for Link {
    fn dial(&self, request: Request, upgrade: Upgrade) {
        let (cluster, from, to) = (self.cluster.clone(), self.from, node_at(&request.url));
        self.cluster.scheduler.spawn(self.process, async move {
            match cluster.clone().open_socket(from, to, request).await {
                Ok(socket) => cluster.run_socket(socket, upgrade.complete()).await,
                Err(event) => upgrade.fail(event),
            }
        });
    }
}

impl Cluster {
    async fn open_socket(
        self: Arc<Self>,
        from: usize,
        to: usize,
        request: Request,
    ) -> Result<Socket, ResponseEvent> {
        let (scheduler, (arrival, fate)) = (&self.scheduler, self.carry(from, to));
        let timeout =
            scheduler.sleep(UPGRADE_TIMEOUT).map(|()| Err(ResponseEvent::Error("upgrade timed out".into())));
        scheduler.sleep_until(arrival).await;
        let running = match (fate, self.running(to)) {
            (Some(Fate::Cut), _) => return Err(ResponseEvent::Error("connection reset".into())),
            (None, None) if self.is_refusing(to) => {
                return Err(ResponseEvent::Refused("connection refused".into()));
            }
            (Some(Fate::Lost), _) | (_, None) => return timeout.await,
            (_, Some(running)) => running,
        };
        let ((near_output, far_input), (far_output, near_input)) = (mpsc::unbounded(), mpsc::unbounded());
        let (cluster, (sender, response)) = (self.clone(), futures::channel::oneshot::channel());
        scheduler.spawn(running.process, async move {
            let rejection =
                running.pool.check_request_head("POST", wire::PATH, request.authorization.as_deref());
            let _ = sender.send(rejection.as_ref().map(|response| response.status));
            if rejection.is_none() {
                let socket = Socket { node: to, peer: from, output: far_output, input: far_input };
                cluster.run_socket(socket, running.pool.accept_connection()).await;
            }
        });
        match response.await {
            Ok(None) => Ok(Socket { node: from, peer: to, output: near_output, input: near_input }),
            Ok(Some(status)) => Err(ResponseEvent::Head { status, content_type: String::new() }),
            Err(_) => Err(ResponseEvent::Error("connection reset".into())),
        }
    }

    /// Drives one end until either closes the socket.
    async fn run_socket(self: Arc<Self>, socket: Socket, mut connection: Connection) {
        let (Socket { node, peer, output, input }, scheduler) = (socket, self.scheduler.clone());
        // A dead machine sends no reset.
        let cluster = self.clone();
        let end = futures::stream::once(async move {
            while cluster.running(peer).is_none() && !cluster.is_refusing(peer) {
                cluster.scheduler.sleep(1_000).await;
            }
            (0, None)
        });
        let mut segments = input
            .chain(end)
            .then(move |(arrival, bytes): Segment| {
                let travel = (arrival > scheduler.now()).then(|| scheduler.sleep_until(arrival));
                futures::future::OptionFuture::from(travel).map(|_| bytes)
            })
            .boxed();
        let mut buffer = Vec::new();
        let drive = poll_fn(|cx| {
            while let Poll::Ready(segment) = segments.poll_next_unpin(cx) {
                let Some(Some(mut bytes)) = segment else { return Poll::Ready(()) };
                connection.receive(bytes.split_to(self.scheduler.below(bytes.len() + 1)));
                connection.receive(bytes);
            }
            while let Poll::Ready(is_open) = connection.poll_transmit(cx, &mut buffer) {
                let (mut arrival, fate) = self.carry(node, peer);
                if fate == Some(Fate::Lost) {
                    arrival += self.scheduler.pick(&[200, 200, 600, 3_000]);
                    arrival = arrival.max(self.get_blackout_end(node, peer));
                    self.trouble(TroubleKind::Network, arrival - self.scheduler.now());
                }
                let is_open = is_open && fate != Some(Fate::Cut);
                self.trace(node, || {
                    format!("=> n{peer} {} bytes, due at {arrival}, open: {is_open}", buffer.len())
                });
                let _ = output.unbounded_send((arrival, is_open.then(|| Bytes::copy_from_slice(&buffer))));
                if !is_open {
                    return Poll::Ready(());
                }
            }
            Poll::Pending
        });
        drive.await;
    }
}
