//! Drives a group through `lookup` and `complete`, as the JavaScript bindings do.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, select};
use geecache::{Driver, Error, Failure, Group, Key, LoadHints, LoadTicket, Lookup};

use crate::cluster::{Cluster, Running};
use crate::origin::{Row, query};

type GetResult = Result<Option<Row>, Error>;

#[derive(Default)]
struct PendingLoad {
    waiters: Vec<oneshot::Sender<GetResult>>,
    /// Shared by the loads of one getter call, which is dropped with the last of them.
    call_guard: Option<Arc<oneshot::Sender<()>>>,
    /// Stands for a getter that has not read its signal.
    ignores_abort: bool,
}

#[derive(Clone)]
pub struct SimDriver {
    cluster: Arc<Cluster>,
    node: usize,
    process: usize,
    loads: Arc<Mutex<BTreeMap<LoadTicket, PendingLoad>>>,
}

impl SimDriver {
    pub fn new(cluster: Arc<Cluster>, node: usize, process: usize) -> Self {
        Self { cluster, node, process, loads: Arc::default() }
    }

    /// Returns `None` if `abort` resolves first.
    pub async fn get(
        &self,
        group: &Group<Row>,
        key: &str,
        is_read_only: bool,
        abort: impl Future<Output = ()>,
    ) -> Option<GetResult> {
        let ticket =
            match group.lookup(key, LoadHints { is_read_only, ..LoadHints::default() }, |row| row.cloned()) {
                Err(error) => return Some(Err(error)),
                Ok(Lookup::Hit(row) | Lookup::Stale(row, _)) => return Some(Ok(row)),
                Ok(Lookup::NotFound) => return Some(Ok(None)),
                Ok(Lookup::Join(ticket)) => ticket,
                Ok(Lookup::Lead(ticket)) => {
                    self.start_load(&[(ticket, key.into())]);
                    ticket
                }
            };
        let (sender, receiver) = oneshot::channel();
        self.loads.lock().unwrap().entry(ticket).or_default().waiters.push(sender);
        if let Either::Left((result, _)) = select(receiver, pin!(abort)).await {
            return Some(result.expect("the core has cancelled a flight that has a caller"));
        }
        let has_no_waiter = |load: &PendingLoad| load.waiters.iter().all(oneshot::Sender::is_canceled);
        if self.loads.lock().unwrap().get(&ticket).is_some_and(has_no_waiter) {
            group.release(ticket);
        }
        None
    }

    fn end_load(&self, ticket: LoadTicket, result: Option<GetResult>) -> Option<PendingLoad> {
        let mut load = self.loads.lock().unwrap().remove(&ticket)?;
        if let Some(result) = result {
            load.waiters.drain(..).for_each(|waiter| drop(waiter.send(result.clone())));
        }
        Some(load)
    }

    /// Once `aborted` resolves, the getter fails, as one that heeds its signal does.
    async fn call_getter(self, loads: Vec<(LoadTicket, Key)>, aborted: oneshot::Receiver<()>) {
        let (tickets, keys): (Vec<_>, Vec<_>) = loads.into_iter().unzip();
        let call = Box::pin(query(self.cluster.clone(), self.node, self.process, keys));
        let (getter, scheduler) = (&self.cluster.scenario.getter, &self.cluster.scheduler);
        let abandoned = match getter.is_closure && scheduler.chance(10) {
            true => scheduler.sleep(scheduler.draw(..=getter.longest)).left_future(),
            false => std::future::pending().right_future(),
        };
        let results = match select(aborted, select(call, pin!(abandoned))).await {
            Either::Left(_) => Some(tickets.iter().map(|_| Err(Failure::new("aborted"))).collect()),
            Either::Right((Either::Left((results, _)), _)) => Some(results),
            Either::Right(_) => None,
        };
        let Some(Running { group, .. }) = self.cluster.running(self.node) else { return };
        let Some(results) = results else { return group.decline(tickets[0]) };
        for (ticket, result) in tickets.into_iter().zip(results) {
            let row = result.as_ref().ok().and_then(|loaded| loaded.value.clone());
            if group.complete(ticket, result) {
                self.end_load(ticket, Some(Ok(row)));
            }
        }
    }
}

impl Driver<Row> for SimDriver {
    fn start_load(&self, loads: &[(LoadTicket, Key)]) {
        let scheduler = &self.cluster.scheduler;
        let (sender, aborted) = oneshot::channel();
        let (call_guard, ignores_abort) = (Arc::new(sender), scheduler.chance(50));
        for (ticket, _) in loads {
            let mut pending_loads = self.loads.lock().unwrap();
            let load = pending_loads.entry(*ticket).or_default();
            (load.call_guard, load.ignores_abort) = (Some(call_guard.clone()), ignores_abort);
        }
        scheduler.spawn(self.process, self.clone().call_getter(loads.to_vec(), aborted));
    }

    fn settle_load(&self, ticket: LoadTicket, result: Result<Option<&Row>, Error>, has_ended: bool) {
        let load = self.end_load(ticket, Some(result.map(|row| row.cloned())));
        self.loads.lock().unwrap().extend(load.filter(|_| !has_ended).map(|load| (ticket, load)));
    }

    fn abort_load(&self, ticket: LoadTicket, _: bool) {
        self.end_load(ticket, None);
    }

    fn is_abortable(&self, ticket: LoadTicket) -> bool {
        self.loads.lock().unwrap().get(&ticket).is_none_or(|load| !load.ignores_abort)
    }
}
