// Safeguards that `npm run simulate -- --mutants` takes out, one at a time, of a copy of the crate.

/** @type {Record<string, { file: string, from: string, to: string }>} */
export const MUTANTS = {
  "load-fence": {
    file: "src/cache/invalidation.rs",
    from: "(*load, *fetch) = (load.filter(|_| !is_full), None);",
    to: "*fetch = None;",
  },
  "second-round": {
    file: "src/pool/invalidation/broadcast.rs",
    from: "let second = self.send_round(create_header(Kind::Drop), &mut unreached).await;",
    to: "let second = first.clone();",
  },
  "tag-fence": {
    file: "src/cache/invalidation.rs",
    from: "self.tag_log.is_any_deleted(tags,",
    to: "self.tag_log.is_any_deleted(&[],",
  },
  "tag-check": {
    file: "src/group/get.rs",
    from: "start.tag_sequence != state.cache.tag_sequence()",
    to: "false",
  },
  "client-join": {
    file: "src/group/remote.rs",
    from: "pool.dispatch_count() == start.dispatch_count",
    to: "true",
  },
  "member-join": {
    file: "src/group/remote.rs",
    from: "else { MEMBER_JOIN_WINDOW }",
    to: "else { Millis::MAX }",
  },
  "inbound-sets": {
    file: "src/cache/invalidation.rs",
    from: "self.inbound_sets.revoke_tickets(scope, name, batch);",
    to: "",
  },
  "fetch-fence": {
    file: "src/cache/invalidation.rs",
    from: "self.last_invalid_ids[FlightKind::Fetch as usize] = self.flights.last_id();",
    to: "",
  },
  "outbound-sets": {
    file: "src/cache/invalidation.rs",
    from: "self.outbound_sets.revoke_tickets(scope, name, None);",
    to: "",
  },
  relay: {
    file: "src/pool/server.rs",
    from: "peer.enqueue_invalidations(mutations.iter().map(|(change, _)| change));",
    to: "",
  },
  "third-round-for-sets": {
    file: "src/pool/invalidation/broadcast.rs",
    from: "!first.iter().map(get_commits).eq(second.iter().map(get_commits))",
    to: "false",
  },
  "third-round-for-missed": {
    file: "src/pool/invalidation/broadcast.rs",
    from: "has_new_commits || reported_count < unreached.missed_count()",
    to: "has_new_commits && reported_count == unreached.missed_count()",
  },
  "queue-per-shard": {
    file: "src/pool/invalidation/queue.rs",
    from: "context.topology != Topology::Sharded || members.peers.is_empty()",
    to: "true",
  },
  "no-shard-failover": {
    file: "src/pool/membership.rs",
    from: "None if self.context.topology == Topology::Failover",
    to: "None",
  },
  "shard-attempt-limit": {
    file: "src/pool/route.rs",
    from: "stats.failures - initial_failures",
    to: "0",
  },
  "clear-for-new-peers": {
    file: "src/pool/membership.rs",
    from: "clears.iter().filter(|_| Some(url) != own_url.as_ref())",
    to: "clears.iter().filter(|_| false)",
  },
  "copy-fence": {
    file: "src/pool/mod.rs",
    from: "now.saturating_sub(COPY_FENCE_DURATION), is_open)",
    to: "now + 1, is_open)",
  },
  "one-round-deadline": {
    file: "src/pool/invalidation/broadcast.rs",
    from: " && context.runtime.now() < fence_end",
    to: "",
  },
  "one-round-restart": {
    file: "src/pool/invalidation/broadcast.rs",
    from: " && !has_restart",
    to: "",
  },
  "added-during-broadcast": {
    file: "src/pool/invalidation/broadcast.rs",
    from: "current.update_count != members.update_count",
    to: "false",
  },
  "set-conflict": {
    file: "src/pool/invalidation/apply.rs",
    from: "record.sender != sender;",
    to: "record.sender != sender && false;",
  },
  "pause-gate": {
    file: "src/group/get.rs",
    from: "&& !caller.is_caught_up",
    to: "&& false",
  },
  "pause-confirmation": {
    file: "src/pool/monitor/continuity.rs",
    from: "has_witness || are_all_same",
    to: "true",
  },
  "isolation-clear": {
    file: "src/pool/monitor/continuity.rs",
    from: "now >= quorum_time.max(self.last_clear) + CLEAR_INTERVAL",
    to: "false",
  },
  "catch-up-after-partition": {
    file: "src/pool/monitor/continuity.rs",
    from: "must_catch_up = was_isolated && !self.is_isolated;",
    to: "must_catch_up = false;",
  },
  "retire-on-close": {
    file: "src/pool/monitor/role.rs",
    from: "Self::Leaving { .. } => context.registry.retire_groups(),",
    to: "Self::Leaving { .. } => {}",
  },
  "retired-invalidation": {
    file: "src/cache/invalidation.rs",
    from: "self.invalidate_retired(scope, name);",
    to: "",
  },
  admission: {
    file: "src/pool/monitor/role.rs",
    from: "!it.lists_receiver || it.is_taking_over",
    to: "it.is_taking_over",
  },
  "startup-fence": {
    file: "src/pool/mod.rs",
    from: "now < freshness.startup_deadline.load(SeqCst)",
    to: "false",
  },
  "set-order": {
    file: "src/pool/invalidation/queue.rs",
    from: "*blocking_sequence >= first_in_flight",
    to: "false",
  },
  "replaced-source": {
    file: "src/pool/handoff/mod.rs",
    from: "&& has_handoff(&source)",
    to: "&& source.get_contact().get_live_status().is_some()",
  },
  "disconnected-waiter": {
    file: "src/group/service.rs",
    from: "answers.sender.is_closed()",
    to: "false",
  },
  "transfer-fence-later": {
    file: "src/pool/handoff/fence.rs",
    from: "record.offset >= self.end_offset ||",
    to: "",
  },
  "transfer-fence-open": {
    file: "src/pool/handoff/fence.rs",
    from: "|| record.is_open(&self.first_open_sequences)",
    to: "",
  },
  "current-source": {
    file: "src/pool/handoff/mod.rs",
    from: "(is_current || !is_stored)",
    to: "true",
  },
  "provisional-copies": {
    file: "src/pool/mod.rs",
    from: "client.peer.get_max_copy_ttl()",
    to: "FOREVER",
  },
  redirect: {
    file: "src/group/remote.rs",
    from: "let may_redirect = pool.has_failover()",
    to: "let may_redirect = pool.is_client()",
  },
  "lease-renewal": {
    file: "src/group/lease.rs",
    from: "drop(lease.send_update(Status::Heartbeat.into()));",
    to: "",
  },
  "lease-release": {
    file: "src/group/lease.rs",
    from: "self.id.map(|_| self.send_update(Status::Declined.into()))",
    to: "self.id",
  },
  "lease-fence": {
    file: "src/cache/transfer.rs",
    from: "let slot = self.unregister_and_validate(ticket, item.tags());",
    to: "let slot = self.unregister_and_validate(ticket, &[]);",
  },
  "lease-of-unlisted-owner": {
    file: "src/pool/route.rs",
    from: "let last = Some(client.clone());",
    to: "let last = members.contains(&client.peer).then(|| client.clone());",
  },
  "superseded-copies": {
    file: "src/pool/invalidation/apply.rs",
    from: "for (change, _) in &superseded {",
    to: "for (change, _) in superseded.iter().take(0) {",
  },
  "overwrite-order": {
    file: "src/pool/invalidation/apply.rs",
    from: "*ticket == OVERWRITE_TICKET",
    to: "false",
  },
};
