//! Both sides of an inspection request. Its failure changes neither a peer's health nor its counters.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::context::PoolContext;
use super::membership::Members;
use super::options::Topology;
use super::peer::exchange::PeerError;
use crate::limits::PEERS;
use crate::wire::{Ack, Header, Kind};

/// A member that is missing from the result of an inspection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnreachedMember {
    /// Its URL.
    pub url: String,
    /// Why it is missing.
    pub cause: String,
}

/// The responses to one inspection, in the order of the members' URLs.
#[derive(Default)]
pub(crate) struct Reports {
    /// `Ack.url` is the URL under which this node lists the member.
    pub acks: Vec<Ack>,
    pub unreached: Vec<UnreachedMember>,
}

pub(super) fn create_inspection_ack(context: &PoolContext, members: &Members, request: &Header) -> Ack {
    let mut ack = Ack { url: members.own_url.as_deref().unwrap_or_default().into(), ..Ack::default() };
    members.listed().iter().for_each(|peer| ack.others.push(peer.url.as_str().into()));
    match context.registry.find_group(&request.group) {
        Some(group) => ack.reports.push(group.create_report(request)),
        // Hot keys are large, so they are sent for one group at a time.
        None if request.group.is_empty() => {
            let request = Header::default();
            context.registry.get_groups().iter().for_each(|it| ack.reports.push(it.create_report(&request)));
        }
        None => {}
    }
    ack
}

/// Sends `request` to every member now, or with shards only to the owner of its key.
pub(super) fn collect_reports(
    context: Arc<PoolContext>,
    members: Arc<Members>,
    mut request: Header,
) -> BoxFuture<'static, Reports> {
    request.set_kind(Kind::Inspect);
    let has_failover = context.topology == Topology::Failover;
    let shard = request.keys.first().filter(|_| !has_failover).and_then(|key| members.ring.owner(key));
    let (mut responses, body) = (Vec::new(), context.encode_header(request.clone()));
    for (index, peer) in members.peers.iter().enumerate() {
        if shard.is_none_or(|shard| shard == index) {
            let is_self = Some(index) == members.self_index;
            responses.push((peer.clone(), (!is_self).then(|| peer.request_ack(body.clone()))));
        }
    }
    let task = async move {
        let (mut reports, mut own_urls) = (Reports::default(), Vec::new());
        for (peer, response) in responses {
            let url = peer.url.as_str().into();
            match match response {
                Some(response) => response.await,
                None => Ok(create_inspection_ack(&context, &members, &request)),
            } {
                Ok(mut ack) => {
                    own_urls.push(std::mem::replace(&mut ack.url, url));
                    reports.acks.push(ack);
                }
                Err(_) if peer.is_departing() => {}
                Err(PeerError { mut cause, status, .. }) => {
                    if status == Some(400) {
                        cause.push_str("; version 0.1 does not support inspection");
                    }
                    reports.unreached.push(UnreachedMember { url, cause });
                }
            }
        }
        // A result must not appear complete because this node's list is incomplete.
        for url in reports.acks.iter().filter(|_| has_failover).flat_map(|ack| &ack.others) {
            if !own_urls.contains(url)
                && members.peers.iter().all(|peer| peer.url != *url)
                && reports.unreached.iter().all(|member| member.url != *url)
                && reports.unreached.len() < PEERS
            {
                let cause = "another member lists it, but this node does not".into();
                reports.unreached.push(UnreachedMember { url: url.clone(), cause });
            }
        }
        reports
    };
    task.boxed()
}
