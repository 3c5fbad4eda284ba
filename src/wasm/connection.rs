//! The bindings of [`Connection`]. JavaScript names a socket by a handle, and moves its bytes.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use wasm_bindgen::prelude::*;

use super::handle::Handle;
use super::host::host;
use super::transport::to_failure_event;
use crate::pool::{Connection, Dialer, Request, ResponseEvent, Upgrade};

/// A buffer that has grown past this is freed after its write.
const MAX_RETAINED_BYTES: usize = 1 << 20;

thread_local! {
    /// The output of the latest `transmit`, which the host copies at once.
    static OUTPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct JsDialer {
    pub delegate: Handle,
}

impl Dialer for JsDialer {
    fn dial(&self, Request { url, authorization, .. }: Request, upgrade: Upgrade) {
        host(|host| {
            host.dial(self.delegate.id(), &url, authorization.as_deref(), RawUpgrade(upgrade).into())
        });
    }
}

#[wasm_bindgen]
pub struct RawUpgrade(Upgrade);

#[wasm_bindgen]
impl RawUpgrade {
    /// `socket` is a handle to the `SocketDriver`.
    pub fn complete(self, socket: u32) -> RawConnection {
        RawConnection::new(self.0.complete(), socket)
    }

    /// `status` is that of the response, or zero after an error with `cause`.
    pub fn fail(self, status: u16, cause: String, is_refusal: bool) {
        self.0.fail(match status {
            0 => to_failure_event(cause, is_refusal),
            _ => ResponseEvent::Head { status, content_type: String::new() },
        });
    }
}

struct SocketWaker(Handle);

impl Wake for SocketWaker {
    fn wake(self: Arc<Self>) {
        host(|host| host.schedule_transmit(self.0.id()));
    }
}

/// What `transmit` returns if it has no bytes.
#[wasm_bindgen]
pub enum TransmitResult {
    Idle = 0,
    /// This node waits for a response.
    Waiting = -1,
    Closed = -2,
}

#[wasm_bindgen]
pub struct RawConnection {
    connection: Connection,
    waker: Waker,
}

impl RawConnection {
    pub(super) fn new(connection: Connection, socket: u32) -> Self {
        Self { connection, waker: Arc::new(SocketWaker(Handle::from_raw(socket, 0.0))).into() }
    }
}

#[wasm_bindgen]
impl RawConnection {
    pub fn receive(&mut self, bytes: Vec<u8>) {
        self.connection.receive(bytes.into());
    }

    /// The number of bytes to write from `getOutputAddress`, or a [`TransmitResult`].
    pub fn transmit(&mut self) -> i32 {
        OUTPUT.with_borrow_mut(|output| {
            if output.capacity() > MAX_RETAINED_BYTES {
                *output = Vec::new();
            }
            match self.connection.poll_transmit(&mut Context::from_waker(&self.waker), output) {
                Poll::Ready(true) => output.len() as i32,
                Poll::Ready(false) => TransmitResult::Closed as i32,
                Poll::Pending if self.connection.has_requests() => TransmitResult::Waiting as i32,
                Poll::Pending => TransmitResult::Idle as i32,
            }
        })
    }

    #[wasm_bindgen(js_name = isClosed)]
    pub fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    #[wasm_bindgen(js_name = getOutputAddress)]
    pub fn get_output_address(&self) -> *const u8 {
        OUTPUT.with_borrow(|output| output.as_ptr())
    }
}
