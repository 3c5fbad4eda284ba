//! One native request and the reader of its response, over HTTP or over a connection.

use bytes::Bytes;

use crate::pool::options::{PEER_TIMEOUT_OPTION, PoolOptions};
use crate::pool::transport::ResponseEvent;
use crate::types::Millis;
use crate::wire::{DecodeError, FrameDecoder};

/// The timeout is counted in intervals, because one long timer would expire during a pause of this process.
pub const INTERVALS_PER_TIMEOUT: u64 = 8;
/// Extends the timeout by one interval for each 256 KiB that must be sent first.
pub const UPLOAD_BYTES_PER_INTERVAL: usize = 256 << 10;

pub fn get_heartbeat_interval(options: &PoolOptions) -> Millis {
    options.peer_timeout.div_ceil(INTERVALS_PER_TIMEOUT)
}

pub struct Exchange {
    pub body: Bytes,
    pub handler: Box<dyn ResponseHandler>,
    /// Whether the response is due within the timeout. Otherwise the peer may take longer while it sends any data.
    pub has_deadline: bool,
    /// How many connections have closed before the response was complete.
    pub retry_count: u8,
}

/// Its methods may lock a group.
pub trait ResponseHandler: Send {
    /// Reads the messages that have arrived, and returns whether the response is complete. After a retry it
    /// is given the response from its start.
    fn read_frames(&mut self, frames: &mut FrameDecoder) -> Result<bool, PeerError>;

    /// Whether nobody waits for the rest of the response.
    fn is_abandoned(&self) -> bool {
        false
    }

    fn finish(self: Box<Self>, result: Result<(), PeerError>);
}

/// Why a request to a peer failed.
#[derive(Clone)]
pub struct PeerError {
    pub cause: String,
    /// The status of the HTTP response, if there was one.
    pub status: Option<u16>,
    /// Whether the failure will repeat until the configuration changes.
    pub is_misconfiguration: bool,
    /// Whether it shows that no open pool runs at the peer's address.
    pub is_refusal: bool,
    /// Whether a prompt retry would make it worse.
    pub is_overload: bool,
}

impl PeerError {
    pub fn new(cause: String) -> Self {
        Self { cause, status: None, is_misconfiguration: false, is_refusal: false, is_overload: false }
    }

    pub fn from_status(status: u16) -> Self {
        let hint = match status {
            401 => "; it rejected this node's secret",
            403..=405 => "; check its URL, and that no other handler precedes its pool",
            _ => "",
        };
        let error = Self::new(format!("peer responded with status {status}{hint}"));
        Self { status: Some(status), is_misconfiguration: !hint.is_empty(), ..error }
    }

    /// The failure that `event` stands for where a body was expected.
    pub fn from_event(event: ResponseEvent) -> Self {
        match event {
            ResponseEvent::Head { status, content_type } => Self {
                is_refusal: content_type == crate::wire::CLOSED_CONTENT_TYPE,
                ..Self::from_status(status)
            },
            ResponseEvent::Error(cause) => Self::new(cause),
            ResponseEvent::Refused(cause) => Self { is_refusal: true, ..Self::new(cause) },
            ResponseEvent::Overloaded(cause) => Self { is_overload: true, ..Self::new(cause) },
            ResponseEvent::Data(_) => DecodeError::WrongMagic.into(),
        }
    }

    pub fn from_timeout(options: &PoolOptions) -> Self {
        Self::new(format!("peer sent no data for {} ms ({PEER_TIMEOUT_OPTION})", options.peer_timeout))
    }
}

impl From<DecodeError> for PeerError {
    fn from(error: DecodeError) -> Self {
        Self::new(format!("invalid response: {error}"))
    }
}
