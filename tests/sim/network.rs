//! HTTP between the nodes. Requests overtake one another; the parts of one response stay in order.

use std::sync::Arc;

use futures::channel::mpsc::{self, UnboundedSender};
use futures::stream::{self, BoxStream, StreamExt};
use geecache::wire::{self, Change, FrameDecoder, Header, Kind};
use geecache::{Bytes, Millis, Request, ResponseEvent, Transport};

use crate::cluster::{Cluster, node_at};
use crate::history::TroubleKind;
use crate::scheduler::OUTSIDE;

/// A fault in the messages from some nodes to others, in that direction only.
#[derive(Debug)]
pub struct Outage {
    pub from: Vec<usize>,
    pub to: Vec<usize>,
    pub until: Millis,
    pub percent: u64,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// By up to this long.
    Delayed(Millis),
    /// A request arrives again, up to this much later.
    Repeated(Millis),
    Lost,
    /// The connection breaks, or a response ends in the middle.
    Cut,
}

/// A part with its time of arrival. `None` ends the response.
type Reply = UnboundedSender<(Millis, Option<ResponseEvent>)>;

#[derive(Clone)]
pub struct Link {
    pub cluster: Arc<Cluster>,
    pub from: usize,
    pub process: usize,
}

impl Transport for Link {
    fn send(&self, request: Request) -> BoxStream<'static, ResponseEvent> {
        let (cluster, from, to) = (self.cluster.clone(), self.from, node_at(&request.url));
        let (reply, parts) = mpsc::unbounded();
        let (arrival, fate) = cluster.carry(from, to);
        cluster.trace(from, || format!("-> n{to} {}{}", describe(&request), remark(fate)));
        match fate {
            Some(Fate::Lost) => {}
            Some(Fate::Cut) => _ = reply.unbounded_send((arrival, broken())),
            None if cluster.is_refusing(to) => {
                _ = reply.unbounded_send((arrival, Some(ResponseEvent::Refused("connection refused".into()))))
            }
            _ => cluster.deliver(from, arrival, request.clone(), reply),
        }
        if let Some(Fate::Repeated(longest)) = fate {
            let delay = cluster.scheduler.draw(..=longest);
            cluster.trouble(TroubleKind::Network, cluster.scenario.latency + delay);
            cluster.deliver(from, arrival + delay, request, mpsc::unbounded().0);
        }
        let scheduler = cluster.scheduler.clone();
        // A dead process's connections are reset. A dead machine's, like lost ones, fall silent.
        let is_reset = fate != Some(Fate::Lost) && scheduler.chance(50);
        let reset = stream::iter(is_reset.then(|| (0, broken())));
        let arriving = parts.chain(reset).chain(stream::pending()).then(move |(arrival, part)| {
            let travel = (arrival > scheduler.now()).then(|| scheduler.sleep_until(arrival));
            async move {
                futures::future::OptionFuture::from(travel).await;
                part
            }
        });
        arriving.scan((), |(), part| std::future::ready(part)).boxed()
    }
}

fn broken() -> Option<ResponseEvent> {
    Some(ResponseEvent::Error("connection reset".into()))
}

impl Cluster {
    /// When a message that leaves now arrives, and what befalls it.
    pub fn carry(&self, from: usize, to: usize) -> (Millis, Option<Fate>) {
        let (scheduler, now) = (&self.scheduler, self.scheduler.now());
        let strikes = |it: &&Outage| {
            now < it.until && it.from.contains(&from) && it.to.contains(&to) && scheduler.chance(it.percent)
        };
        let fate = self.state().outages.iter().find(strikes).map(|outage| outage.fate);
        let mut delay = scheduler.draw(..=self.scenario.latency) / scheduler.pick(&[1, 30]);
        if let Some(Fate::Delayed(longest)) = fate {
            delay += scheduler.draw(..=longest);
            self.trouble(TroubleKind::Network, delay);
        }
        (now + delay, fate)
    }

    /// The end of an outage that loses every message from `from` to `to`, or zero.
    pub fn get_blackout_end(&self, from: usize, to: usize) -> Millis {
        let is_blackout = |it: &&Outage| it.percent == 100 && it.from.contains(&from) && it.to.contains(&to);
        self.state().outages.iter().filter(is_blackout).map(|outage| outage.until).max().unwrap_or(0)
    }

    fn deliver(self: &Arc<Self>, from: usize, arrival: Millis, request: Request, reply: Reply) {
        let (cluster, to) = (self.clone(), node_at(&request.url));
        self.scheduler.spawn(OUTSIDE, async move {
            cluster.scheduler.sleep_until(arrival).await;
            if let Some(running) = cluster.running(to) {
                cluster
                    .scheduler
                    .spawn(running.process, cluster.clone().serve(from, running.pool, request, reply));
            }
        });
    }

    async fn serve(self: Arc<Self>, asker: usize, pool: geecache::Pool, request: Request, reply: Reply) {
        let node = node_at(&request.url);
        self.trace(node, || format!("<- n{asker} {}", describe(&request)));
        let mut response = match pool.check_request_head("POST", wire::PATH, request.authorization.as_deref())
        {
            Some(refusal) => refusal,
            None => pool.handle_request(wire::PATH, request.body.unwrap()).await,
        };
        let mut head =
            Some(ResponseEvent::Head { status: response.status, content_type: response.content_type.into() });
        while let Some(chunk) = response.body.next().await {
            let (arrival, fate) = self.carry(node, asker);
            if fate.is_some() {
                self.trace(node, || format!("answers n{asker}{}", remark(fate)));
            }
            if fate == Some(Fate::Lost) {
                return std::future::pending().await;
            }
            let is_cut = fate == Some(Fate::Cut);
            let mut rest = Bytes::from(chunk.bytes);
            let first = rest.split_to(self.scheduler.below(rest.len() + 1));
            let parts = head
                .take()
                .into_iter()
                .chain([ResponseEvent::Data(first)])
                .chain((!is_cut).then_some(ResponseEvent::Data(rest)));
            let end = (is_cut || chunk.is_last).then_some(None);
            if parts.map(Some).chain(end).any(|part| reply.unbounded_send((arrival, part)).is_err()) || is_cut
            {
                return;
            }
        }
    }
}

fn remark(fate: Option<Fate>) -> String {
    fate.map(|fate| format!(" ({fate:?})")).unwrap_or_default()
}

fn describe(request: &Request) -> String {
    let mut frames = FrameDecoder::new(wire::REQUEST_MAGIC);
    frames.push(request.body.clone().unwrap()).unwrap();
    let header: Header = frames.read().unwrap().unwrap();
    if header.kind() == Kind::Get {
        return format!(
            "Get {}{}",
            header.keys.join(" "),
            if header.is_cached_only { " (cached)" } else { "" }
        );
    }
    let mut words = vec![format!("{:?} {:04x}", header.kind(), header.batch >> 48)];
    while let Some(change) = frames.read::<Change>().unwrap() {
        words.push(if change.name.is_empty() { "all".into() } else { change.name });
        if change.reserve {
            words.push("(reserve)".into());
        } else if change.ticket != 0 {
            let value: wire::Answer = frames.read().unwrap().unwrap();
            words.push(format!("(store #{})", String::from_utf8_lossy(&value.value)));
        }
    }
    words.extend(header.missed.iter().map(|url| format!("missed:n{}", node_at(url))));
    words.extend(header.status.map(|status| format!("{status:?}")));
    words.join(" ")
}
