//! The core's [`Runtime`] on a JavaScript event loop. All sleeps share one host timer.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures::FutureExt;
use futures::future::BoxFuture;
use js_sys::Math;
use slab::Slab;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;

use super::convert::format_error;
use super::host::host;
use crate::error::Error;
use crate::runtime::Runtime;
use crate::runtime::expiry_clock::ExpiryClock;
use crate::types::{FOREVER, Millis};

/// How visible a timer is to the application, in increasing order.
#[wasm_bindgen]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerKind {
    /// Not even a test's fake timers see it.
    Background,
    Unref,
    /// It keeps the process alive.
    Ref,
}

struct Timer {
    /// Zero once it has fired.
    deadline: Millis,
    kind: TimerKind,
    waker: Option<Waker>,
}

thread_local! {
    /// Its first step is as large as the wall clock's value, which does no harm.
    static CLOCK: Cell<ExpiryClock> = const { Cell::new(ExpiryClock::new(0, 0)) };
    /// The last readings of the two clocks.
    static WALL_TIME: Cell<f64> = const { Cell::new(0.0) };
    static MONOTONIC_TIME: Cell<Millis> = const { Cell::new(0) };
    /// Whether [`CLOCK`] has been updated for the current call from the host.
    static IS_CLOCK_CURRENT: Cell<bool> = const { Cell::new(false) };
    /// Unordered: there is one for each group and each peer request, and most are dropped before they fire.
    static TIMERS: RefCell<Slab<Timer>> = const { RefCell::new(Slab::new()) };
    static TICK_COUNT: Cell<u32> = const { Cell::new(0) };
    static TICK_CALLBACKS: RefCell<Vec<Box<dyn FnOnce() + Send>>> = const { RefCell::new(Vec::new()) };
    static TICK_WAKERS: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
}

/// Runs `operation` at the `wall_time` that the host has just read, which saves a call back to it. NaN gives no time.
#[inline]
pub fn run_at<T>(wall_time: f64, operation: impl FnOnce() -> T) -> T {
    if !wall_time.is_nan() {
        update_clock(wall_time);
        IS_CLOCK_CURRENT.set(true);
    }
    let result = operation();
    IS_CLOCK_CURRENT.set(false);
    result
}

/// Reads the monotonic clock only when `wall_time` has changed, which is at most once per millisecond.
#[inline]
fn update_clock(wall_time: f64) {
    if WALL_TIME.replace(wall_time) != wall_time {
        advance_clock(wall_time);
    }
}

#[cold]
fn advance_clock(wall_time: f64) {
    CLOCK.update(|clock| clock.advance(wall_time as i64, read_monotonic_clock()));
}

fn read_monotonic_clock() -> Millis {
    MONOTONIC_TIME.set(host(|host| host.read_monotonic_clock()) as i64 as Millis);
    MONOTONIC_TIME.get()
}

pub struct JsRuntime;

impl Runtime for JsRuntime {
    fn now(&self) -> Millis {
        if IS_CLOCK_CURRENT.get() { MONOTONIC_TIME.get() } else { read_monotonic_clock() }
    }

    fn expiry_time(&self) -> Millis {
        if !IS_CLOCK_CURRENT.get() {
            update_clock(host(|host| host.read_wall_clock()));
        }
        CLOCK.get().time
    }

    fn is_clock_real(&self) -> bool {
        host(|host| host.is_clock_real())
    }

    fn sleep_until(&self, deadline: Millis) -> BoxFuture<'static, ()> {
        Sleep::new(deadline, TimerKind::Ref).boxed()
    }

    fn sleep_until_unref(&self, deadline: Millis) -> BoxFuture<'static, ()> {
        Sleep::new(deadline, TimerKind::Unref).boxed()
    }

    fn sleep_in_background(&self, deadline: Millis) -> BoxFuture<'static, ()> {
        Sleep::new(deadline, TimerKind::Background).boxed()
    }

    fn yield_now(&self) -> BoxFuture<'static, ()> {
        let start_count = TICK_COUNT.get();
        host(|host| host.schedule_tick());
        let tick = poll_fn(move |cx| {
            if TICK_COUNT.get() != start_count {
                return Poll::Ready(());
            }
            TICK_WAKERS.with_borrow_mut(|wakers| wakers.push(cx.waker().clone()));
            Poll::Pending
        });
        tick.boxed()
    }

    fn defer(&self, callback: Box<dyn FnOnce() + Send>) {
        host(|host| host.schedule_tick());
        TICK_CALLBACKS.with_borrow_mut(|callbacks| callbacks.push(callback));
    }

    fn expedite_deferred(&self) {
        host(|host| host.schedule_flush());
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        spawn_local(task);
    }

    /// From `Math.random`, because Workers do not allow `crypto` at global scope.
    fn generate_seed(&self) -> u64 {
        let generate_half = || (Math::random() * f64::from(u32::MAX)) as u64;
        generate_half() << 32 | generate_half()
    }

    fn format_error(&self, error: &Error) -> String {
        format_error(error)
    }
}

/// The index of a [`Timer`].
struct Sleep(usize);

impl Sleep {
    fn new(deadline: Millis, kind: TimerKind) -> Self {
        host(|host| host.schedule_timer(deadline as f64, kind as u8));
        Self(TIMERS.with_borrow_mut(|timers| timers.insert(Timer { deadline, kind, waker: None })))
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        TIMERS.with_borrow_mut(|timers| match timers.get_mut(self.0) {
            Some(timer) if timer.deadline > 0 => {
                timer.waker = Some(cx.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(()),
        })
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        drop(TIMERS.with_borrow_mut(|timers| timers.try_remove(self.0)));
    }
}

/// Wakes the sleeps that are due, and schedules the host timer for the rest. It may be called at any time.
#[wasm_bindgen(js_name = fireTimers)]
pub fn fire_timers() {
    let (now, mut wakers, mut next_deadline, mut kind) =
        (read_monotonic_clock(), Vec::new(), FOREVER, TimerKind::Background);
    TIMERS.with_borrow_mut(|timers| {
        // A burst would otherwise leave vacant entries to be scanned at every call.
        timers.shrink_to_fit();
        for (_, timer) in timers {
            if timer.deadline <= now {
                timer.deadline = 0;
                wakers.extend(timer.waker.take());
            } else {
                (next_deadline, kind) = (next_deadline.min(timer.deadline), kind.max(timer.kind));
            }
        }
    });
    if next_deadline != FOREVER {
        host(|host| host.schedule_timer(next_deadline as f64, kind as u8));
    }
    wakers.into_iter().for_each(Waker::wake);
}

/// Resolves the futures of [`Runtime::yield_now`], and calls the callbacks of [`Runtime::defer`].
#[wasm_bindgen(js_name = endTick)]
pub fn end_tick() {
    TICK_COUNT.set(TICK_COUNT.get().wrapping_add(1));
    run_deferred();
    TICK_WAKERS.take().into_iter().for_each(Waker::wake);
}

#[wasm_bindgen(js_name = runDeferred)]
pub fn run_deferred() {
    TICK_CALLBACKS.take().into_iter().for_each(|callback| callback());
}
