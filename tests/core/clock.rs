//! A [`Runtime`] on `futures::executor`, whose time moves only when nothing else can.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures::channel::{mpsc, oneshot};
use futures::executor::LocalPool;
use futures::future::BoxFuture;
use futures::task::LocalSpawnExt;
use futures::{FutureExt, StreamExt};
use geecache::{Millis, Runtime};

pub struct Clock {
    now: AtomicU64,
    seeds: AtomicU64,
    timers: Mutex<Vec<(Millis, oneshot::Sender<()>)>>,
    tasks: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
}

impl Clock {
    pub fn sleep(&self, duration: Millis) -> BoxFuture<'static, ()> {
        self.sleep_until(self.now() + duration)
    }

    fn fire_next_timers(&self) {
        let mut timers = self.timers.lock().unwrap();
        timers.retain(|(_, timer)| !timer.is_canceled());
        let next = timers.iter().map(|(deadline, _)| *deadline).min().expect("every task waits for ever");
        self.now.fetch_max(next, SeqCst);
        timers.retain(|(deadline, _)| *deadline > next);
    }
}

impl Runtime for Clock {
    fn now(&self) -> Millis {
        self.now.load(SeqCst)
    }

    fn sleep_until(&self, deadline: Millis) -> BoxFuture<'static, ()> {
        let (timer, dropped) = oneshot::channel();
        self.timers.lock().unwrap().push((deadline, timer));
        dropped.map(drop).boxed()
    }

    fn yield_now(&self) -> BoxFuture<'static, ()> {
        self.sleep(0)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let _ = self.tasks.unbounded_send(task);
    }

    fn generate_seed(&self) -> u64 {
        self.seeds.fetch_add(1, SeqCst).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

pub struct Executor {
    pub clock: Arc<Clock>,
    pool: LocalPool,
}

impl Executor {
    pub fn new() -> Self {
        let (tasks, spawned) = mpsc::unbounded();
        let pool = LocalPool::new();
        pool.spawner().spawn_local(spawned.for_each_concurrent(None, |task| task)).unwrap();
        Self {
            clock: Arc::new(Clock { now: 0.into(), seeds: 1.into(), timers: Mutex::default(), tasks }),
            pool,
        }
    }

    /// Runs `work` to its end, and panics if it hangs.
    pub fn run(&mut self, work: impl AsyncFnOnce(Arc<Clock>) + 'static) {
        let clock = self.clock.clone();
        let mut done = self.pool.spawner().spawn_local_with_handle(async { work(clock).await }).unwrap();
        self.pool.run_until_stalled();
        while (&mut done).now_or_never().is_none() {
            self.clock.fire_next_timers();
            self.pool.run_until_stalled();
        }
    }
}
