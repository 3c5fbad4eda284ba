//! Runs every process's tasks on one thread, in virtual time and in an order that the seed decides.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Wake, Waker};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use geecache::{Millis, Runtime};

/// The process of the simulation's own tasks, which is never paused or killed.
pub const OUTSIDE: usize = usize::MAX;
/// Far more than any history takes, unless some task spins.
const MAX_POLLS: usize = 2_000_000;

pub struct Scheduler {
    state: Mutex<State>,
    /// Outside `state`, because it is read far more often than any other field.
    now: AtomicU64,
}

type Task = (BoxFuture<'static, ()>, Waker);

struct State {
    /// Each with its process. `None` while it is being polled, and once it has ended.
    tasks: Vec<(usize, Option<Task>)>,
    ready: Vec<usize>,
    paused: Vec<usize>,
    /// Tasks that were woken while their process was paused.
    parked: Vec<usize>,
    /// By deadline, then at random.
    timers: BTreeMap<(Millis, u64), oneshot::Sender<()>>,
    random: fastrand::Rng,
}

struct Wakeup(Weak<Scheduler>, usize);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let Some(scheduler) = self.0.upgrade() {
            scheduler.state().ready.push(self.1);
        }
    }
}

impl Scheduler {
    pub fn new(seed: u64) -> Arc<Self> {
        let random = fastrand::Rng::with_seed(seed);
        let (tasks, ready, paused, parked, timers) = Default::default();
        let state = Mutex::new(State { tasks, ready, paused, parked, timers, random });
        Arc::new(Self { state, now: AtomicU64::new(0) })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn now(&self) -> Millis {
        self.now.load(Relaxed)
    }

    pub fn draw(&self, range: impl RangeBounds<u64>) -> u64 {
        self.state().random.u64(range)
    }

    pub fn below(&self, end: usize) -> usize {
        self.draw(..end as u64) as usize
    }

    pub fn chance(&self, percent: u64) -> bool {
        self.draw(..100) < percent
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A timer fires only when no task is ready, even if it is already due.
    pub fn sleep_until(&self, deadline: Millis) -> impl Future<Output = ()> + use<> {
        let (fire, fired) = oneshot::channel();
        let State { timers, random, .. } = &mut *self.state();
        timers.insert((deadline.max(self.now()), random.u64(..)), fire);
        fired.map(drop)
    }

    pub fn sleep(&self, duration: Millis) -> impl Future<Output = ()> + use<> {
        self.sleep_until(self.now() + duration)
    }

    pub fn spawn(self: &Arc<Self>, process: usize, task: impl Future<Output = ()> + Send + 'static) {
        let mut state = self.state();
        let id = state.tasks.len();
        let waker = Arc::new(Wakeup(Arc::downgrade(self), id)).into();
        state.tasks.push((process, Some((task.boxed(), waker))));
        state.ready.push(id);
    }

    pub fn pause(&self, process: usize) {
        self.state().paused.push(process);
    }

    pub fn is_paused(&self, process: usize) -> bool {
        self.state().paused.contains(&process)
    }

    pub fn resume(&self, process: usize) {
        let State { paused, parked, ready, .. } = &mut *self.state();
        paused.retain(|&other| other != process);
        ready.append(parked);
    }

    /// Drops the tasks of the processes that `is_doomed` picks.
    pub fn kill(&self, is_doomed: impl Fn(usize) -> bool) {
        // Dropping a task can spawn others.
        loop {
            let mut state = self.state();
            let doomed = state.tasks.iter_mut().filter(|(process, _)| is_doomed(*process));
            let tasks: Vec<_> = doomed.filter_map(|(_, task)| task.take()).collect();
            drop(state);
            if tasks.is_empty() {
                return;
            }
        }
    }

    /// Runs until `end`, or until nothing is left to do.
    pub fn run_until(&self, end: Millis) {
        for _ in 0..MAX_POLLS {
            let mut state = self.state();
            if state.ready.is_empty() {
                let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 <= end) else {
                    self.now.store(end, Relaxed);
                    return;
                };
                let ((deadline, _), fire) = timer.remove_entry();
                self.now.store(deadline, Relaxed);
                drop(state);
                let _ = fire.send(());
                continue;
            }
            let State { ready, random, .. } = &mut *state;
            let id = ready.swap_remove(random.u64(..ready.len() as u64) as usize);
            if state.paused.contains(&state.tasks[id].0) {
                state.parked.push(id);
            } else if let Some((mut task, waker)) = state.tasks[id].1.take() {
                drop(state);
                if task.poll_unpin(&mut Context::from_waker(&waker)).is_pending() {
                    self.state().tasks[id].1 = Some((task, waker));
                }
            }
        }
        panic!("some task spins");
    }
}

/// One process's view of the scheduler. No two clocks show the same time.
pub struct ProcessRuntime {
    pub scheduler: Arc<Scheduler>,
    pub process: usize,
    pub clock_offset: Millis,
}

impl Runtime for ProcessRuntime {
    fn now(&self) -> Millis {
        self.scheduler.now() + self.clock_offset
    }

    fn sleep_until(&self, deadline: Millis) -> BoxFuture<'static, ()> {
        self.scheduler.sleep_until(deadline.saturating_sub(self.clock_offset)).boxed()
    }

    fn yield_now(&self) -> BoxFuture<'static, ()> {
        self.scheduler.sleep(0).boxed()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.scheduler.spawn(self.process, task);
    }

    fn generate_seed(&self) -> u64 {
        self.scheduler.draw(..)
    }
}
