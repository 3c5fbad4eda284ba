//! The configuration and services that all parts of a pool share.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use prost::encoding::encode_varint;

use super::freshness::Freshness;
use super::invalidation::log::InvalidationLog;
use super::lifecycle::Lifecycle;
use super::options::{PoolOptions, Topology, WireProtocol};
use super::registry::Registry;
use super::transport::{Request, Transport};
use crate::error::Error;
use crate::runtime::Runtime;
use crate::sync::work_tracker::WorkTracker;
use crate::types::{Hasher, Key, Millis, lock};
use crate::wire::{self, Header};

/// How long a member copies no value of a key whose delete is still open. A delete that finishes well within
/// this time needs only one round.
pub(super) const COPY_FENCE_DURATION: Millis = 100;
/// A set this soon after another node's invalidation of its key acts as a delete.
pub(super) const SET_CONFLICT_WINDOW: Millis = 2_000;

/// The monitor, as a peer sees it.
pub(super) trait PeerObserver: Send + Sync {
    /// The header of a request that delivers missed invalidations to the peer at `url`.
    fn create_delivery_header(&self, url: &Key) -> Header;

    /// Everything has been delivered to the peer at `url`, or a pull from it has ended.
    fn handle_change(self: Arc<Self>, url: &Key);
}

pub(super) struct PoolContext {
    pub runtime: Arc<dyn Runtime>,
    pub transport: Box<dyn Transport>,
    pub options: PoolOptions,
    pub wire_protocol: WireProtocol,
    pub topology: Topology,
    /// The `Authorization` header for each secret.
    pub authorizations: Vec<String>,
    /// This node's `Header.sender`.
    pub id: u64,
    pub lifecycle: Lifecycle,
    pub registry: Registry,
    pub freshness: Freshness,
    pub observer: OnceLock<Weak<dyn PeerObserver>>,
    /// Whether this node owns no keys now.
    pub is_client: AtomicBool,
    /// Estimated memory of all outboxes.
    pub missed_bytes: WorkTracker,
    /// Estimated memory of the loads that peers wait for.
    pub peer_load_bytes: WorkTracker,
    /// Increases whenever gets leave this node.
    pub dispatch_count: AtomicU32,
    pub invalidation_log: Mutex<InvalidationLog>,
    /// This node's `Header.first_open_sequence`.
    first_open_sequence: AtomicU64,
    /// The number of this node's latest batch.
    pub last_sequence: AtomicU64,
    /// Sets and transferred entries stored on this node. It starts at a random number, so that a restart changes it too.
    pub commit_count: AtomicU64,
}

impl PoolContext {
    pub fn new(
        runtime: Arc<dyn Runtime>,
        transport: Box<dyn Transport>,
        options: PoolOptions,
    ) -> Result<Self, Error> {
        let (wire_protocol, topology) = options.validate()?;
        // A secret read from a file often ends in a newline, and may contain bytes that a header cannot.
        let to_header = |secret: &String| {
            format!("Bearer {}", utf8_percent_encode(secret.trim_ascii(), NON_ALPHANUMERIC))
        };
        let retention = SET_CONFLICT_WINDOW.max(options.peer_timeout.saturating_mul(4));
        Ok(Self {
            authorizations: options.secrets.iter().map(to_header).collect(),
            id: runtime.generate_seed(),
            commit_count: runtime.generate_seed().into(),
            invalidation_log: InvalidationLog::new(retention, Hasher::with_seed(runtime.generate_seed()))
                .into(),
            first_open_sequence: AtomicU64::new(0),
            last_sequence: AtomicU64::new(0),
            runtime,
            transport,
            options,
            wire_protocol,
            topology,
            lifecycle: Lifecycle::default(),
            registry: Registry::default(),
            freshness: Freshness::new(),
            observer: OnceLock::new(),
            is_client: true.into(),
            missed_bytes: WorkTracker::default(),
            peer_load_bytes: WorkTracker::default(),
            dispatch_count: AtomicU32::new(0),
        })
    }

    /// The start of a native request's body.
    pub fn encode_header(&self, header: Header) -> Vec<u8> {
        self.encode_header_with_keys(header, &[])
    }

    /// `keys` has been encoded by [`wire::write_key`].
    pub fn encode_header_with_keys(&self, header: Header, keys: &[u8]) -> Vec<u8> {
        let header =
            Header { sender: self.id, first_open_sequence: self.first_open_sequence.load(SeqCst), ..header };
        let length = header.encoded_len() + keys.len();
        let mut body = Vec::with_capacity(length + 64);
        body.extend_from_slice(wire::REQUEST_MAGIC);
        encode_varint(length as u64, &mut body);
        header.encode_raw(&mut body);
        body.extend_from_slice(keys);
        body
    }

    pub fn create_request(&self, peer_url: &str, body: Option<Bytes>) -> Request {
        Request {
            url: [peer_url, wire::PATH].concat(),
            authorization: self.authorizations.first().cloned(),
            body,
        }
    }

    pub fn record_own_progress(&self, first_open_sequence: u64) {
        self.first_open_sequence.store(first_open_sequence, SeqCst);
        lock(&self.invalidation_log).record_progress(self.id, first_open_sequence);
    }

    pub fn has_handoff(&self) -> bool {
        self.options.handoff && self.topology == Topology::Failover
    }

    pub fn record_commit(&self) {
        self.commit_count.fetch_add(1, SeqCst);
    }

    pub fn record_dispatch(&self) {
        self.dispatch_count.fetch_add(1, SeqCst);
    }
}
