//! Sequences of `lookup`, `complete` and invalidations, driven as the JavaScript bindings drive them.

use std::assert_matches;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use geecache::{
    Budget, Driver, Error, Failure, Getter, GetterKind, Group, Key, LoadTicket, Loaded, Lookup, Options,
};
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

use crate::clock::Executor;

#[derive(Debug, PartialEq)]
enum Call {
    Start(Vec<LoadTicket>),
    Settle(LoadTicket, Result<Option<String>, &'static str>),
    Abort(LoadTicket),
}

#[derive(Clone, Default)]
struct RecordingDriver {
    calls: Arc<Mutex<Vec<Call>>>,
    ignores_abort: Arc<AtomicBool>,
}

impl Driver<String> for RecordingDriver {
    fn start_load(&self, loads: &[(LoadTicket, Key)]) {
        self.calls.lock().unwrap().push(Call::Start(loads.iter().map(|(ticket, _)| *ticket).collect()));
    }

    fn settle_load(&self, ticket: LoadTicket, result: Result<Option<&String>, Error>, _: bool) {
        let result = result.map(|value| value.cloned()).map_err(|error| error.code());
        self.calls.lock().unwrap().push(Call::Settle(ticket, result));
    }

    fn abort_load(&self, ticket: LoadTicket, _: bool) {
        self.calls.lock().unwrap().push(Call::Abort(ticket));
    }

    fn is_abortable(&self, _: LoadTicket) -> bool {
        !self.ignores_abort.load(SeqCst)
    }
}

struct Fixture {
    group: Group<String>,
    driver: RecordingDriver,
    executor: Executor,
}

impl Fixture {
    fn new(kind: GetterKind, options: Options) -> Self {
        let (driver, executor) = (RecordingDriver::default(), Executor::new());
        let getter = Getter::with_driver(kind, driver.clone());
        let options = Options { jitter: 0.0, ..options };
        Self { group: Group::new(executor.clock.clone(), getter, options).unwrap(), driver, executor }
    }

    fn lookup(&self, key: &str) -> Lookup<String> {
        self.group.lookup(key, Default::default(), |value| value.unwrap().clone()).unwrap()
    }

    fn lead(&self, key: &str) -> LoadTicket {
        let Lookup::Lead(ticket) = self.lookup(key) else { panic!("the lookup of {key} did not lead") };
        ticket
    }

    fn join(&self, key: &str) -> LoadTicket {
        let Lookup::Join(ticket) = self.lookup(key) else { panic!("the lookup of {key} did not join") };
        ticket
    }

    /// Completes with `value`, whose tag is the value itself.
    fn complete(&self, ticket: LoadTicket, value: &str) -> bool {
        self.group.complete(ticket, Ok(Loaded { tags: vec![value.into()], ..Loaded::found(value.into()) }))
    }

    fn advance(&mut self, duration: u64) {
        self.executor.run(async move |clock| {
            clock.sleep(duration).await;
            clock.sleep(0).await;
        });
    }

    fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.driver.calls.lock().unwrap())
    }
}

#[test]
fn a_local_miss_needs_no_call_of_the_driver() {
    let cache = Fixture::new(GetterKind::Single, Options::default());
    let ticket = cache.lead("Tom");
    assert_eq!(cache.join("Tom"), ticket);
    assert!(cache.complete(ticket, "630"));
    assert_eq!((cache.lookup("Tom"), cache.take_calls()), (Lookup::Hit("630".into()), vec![]));
}

#[test]
fn an_invalidated_load_answers_its_callers_but_stores_nothing() {
    let invalidations: [fn(&Group<String>); 3] = [
        |group| drop(group.delete("Tom")),
        |group| drop(group.delete_tag("old")),
        |group| drop(group.clear()),
    ];
    for invalidate in invalidations {
        let cache = Fixture::new(GetterKind::Single, Options::default());
        let ticket = cache.lead("Tom");
        invalidate(&cache.group);
        assert!(cache.complete(ticket, "old"));
        assert_eq!(cache.group.stats().entries, 0);
        cache.lead("Tom");
    }
}

#[test]
fn a_load_does_not_store_into_a_slot_that_another_key_has_taken() {
    let cache = Fixture::new(GetterKind::Single, Options::default());
    let old = cache.lead("Tom");
    drop(cache.group.clear());
    let new = cache.lead("Sam");
    cache.complete(old, "Tom's");
    assert_eq!(cache.join("Sam"), new);
}

#[test]
fn a_late_result_does_not_complete_the_flight_that_reuses_its_index() {
    let mut cache = Fixture::new(GetterKind::Single, Options { load_timeout: 100, ..Options::default() });
    let old = cache.lead("Tom");
    cache.advance(99);
    assert_eq!(cache.take_calls(), []);
    cache.advance(1);
    assert_eq!(cache.take_calls(), [Call::Settle(old, Err("LOAD_TIMEOUT"))]);
    let new = cache.lead("Tom");
    assert_eq!(new.index(), old.index());
    assert!(!cache.complete(old, "late"));
    assert_eq!(cache.join("Tom"), new);
}

#[test]
fn each_of_many_flights_times_out_at_its_own_deadline() {
    let mut cache = Fixture::new(GetterKind::Single, Options { load_timeout: 500, ..Options::default() });
    let mut tickets = Vec::new();
    for number in 0..200 {
        tickets.push(cache.lead(&number.to_string()));
        if number % 3 == 2 {
            cache.complete(tickets[number - 1], "value");
        }
        cache.advance(1);
    }
    cache.advance(299);
    for (number, ticket) in tickets.into_iter().enumerate() {
        cache.advance(1);
        let is_pending = number % 3 != 1 || number == 199;
        let expected = is_pending.then_some(Call::Settle(ticket, Err("LOAD_TIMEOUT")));
        assert_eq!(cache.take_calls(), Vec::from_iter(expected));
    }
}

#[test]
fn a_released_load_is_aborted_only_if_its_getter_can_be() {
    let cache = Fixture::new(GetterKind::Single, Options::default());
    let aborted = cache.lead("Tom");
    cache.group.release(aborted);
    assert_eq!(cache.take_calls(), [Call::Abort(aborted)]);

    cache.driver.ignores_abort.store(true, SeqCst);
    let continued = cache.lead("Tom");
    cache.group.release(continued);
    cache.complete(continued, "630");
    assert_eq!((cache.lookup("Tom"), cache.take_calls()), (Lookup::Hit("630".into()), vec![]));
}

#[test]
fn a_waiter_in_rust_keeps_a_released_load_and_restarts_a_cancelled_one() {
    let mut cache = Fixture::new(GetterKind::Single, Options::default());
    let (group, driver, first) = (cache.group.clone(), cache.driver.clone(), cache.lead("Tom"));
    cache.executor.run(async move |clock| {
        let drive = async {
            group.release(first);
            assert_eq!(*driver.calls.lock().unwrap(), []);
            group.cancel(first);
            clock.sleep(1).await;
            let Some(Call::Start(tickets)) = driver.calls.lock().unwrap().pop() else {
                panic!("no new load")
            };
            group.complete(tickets[0], Ok(Loaded::found("630".into())));
        };
        assert_eq!(futures::future::join(group.get("Tom"), drive).await.0.unwrap().unwrap(), "630");
    });
}

#[test]
fn a_stale_hit_starts_one_refresh_and_a_failed_load_falls_back_on_the_stale_value() {
    let options =
        Options { ttl: 10, stale_while_revalidate: 10, stale_if_error: 1_000, ..Options::default() };
    let mut cache = Fixture::new(GetterKind::Single, options);
    cache.complete(cache.lead("Tom"), "old");
    cache.advance(10);
    let Lookup::Stale(_, refresh) = cache.lookup("Tom") else { panic!("the value is not stale") };
    assert_eq!(cache.lookup("Tom"), Lookup::Stale("old".into(), refresh));
    assert_eq!(cache.take_calls(), [Call::Start(vec![refresh])]);

    cache.advance(10);
    assert_eq!(cache.join("Tom"), refresh);
    assert!(!cache.group.complete(refresh, Err(Failure::new("down"))));
    assert_eq!(cache.take_calls(), [Call::Settle(refresh, Ok(Some("old".into())))]);
}

#[test]
fn a_batch_holds_one_permit_until_its_last_load_ends() {
    let options = Options { max_concurrent_loads: Some(1), max_batch_size: 2, ..Options::default() };
    let mut cache = Fixture::new(GetterKind::Batch, options);
    let [a, b, c] = ["a", "b", "c"].map(|key| cache.join(key));
    cache.advance(1);
    assert_eq!(cache.take_calls(), [Call::Start(vec![a, b])]);
    for (ticket, expected) in [(a, vec![]), (b, vec![Call::Start(vec![c])])] {
        cache.complete(ticket, "value");
        cache.advance(1);
        assert_eq!(cache.take_calls(), expected);
    }
}

#[test]
fn a_caller_after_a_tag_deletion_gets_the_running_load_only_if_it_lacks_the_tag() {
    for value in ["deleted", "kept"] {
        let mut cache = Fixture::new(GetterKind::Single, Options::default());
        let load = cache.lead("Tom");
        drop(cache.group.delete_tag("deleted"));
        let check = cache.join("Tom");
        cache.complete(load, value);
        cache.advance(1);
        match value {
            "kept" => assert_eq!(cache.take_calls(), [Call::Settle(check, Ok(Some("kept".into())))]),
            _ => assert_matches!(cache.take_calls()[..], [Call::Start(_)]),
        }
    }
}

#[test]
fn a_budget_evicts_from_the_idle_group_and_gets_its_bytes_back_on_drop() {
    let budget = Budget::new(1 << 20);
    let options = Options { budget: Some(budget.clone()), ..Options::default() };
    let [idle, busy] = [options.clone(), options].map(|options| Fixture::new(GetterKind::Single, options));
    for (cache, count) in [(&idle, 90), (&busy, 60)] {
        for key in 0..count {
            cache.group.complete(cache.lead(&key.to_string()), Ok(Loaded::found("x".repeat(10_000))));
            assert!(budget.used_bytes() <= budget.max_bytes());
        }
    }
    assert_eq!(busy.group.stats().evictions, 0);
    assert_matches!(idle.group.stats().evictions, 46..=50);
    drop(idle);
    assert_eq!(budget.used_bytes(), busy.group.stats().bytes);
}

#[test]
fn the_timer_frees_expired_entries_after_their_stale_window() {
    let budget = Budget::new(usize::MAX);
    let options =
        Options { ttl: 100, stale_if_error: 1_000, budget: Some(budget.clone()), ..Options::default() };
    let mut cache = Fixture::new(GetterKind::Single, options);
    cache.complete(cache.lead("Tom"), "630");
    cache.advance(1_099);
    assert_ne!(budget.used_bytes(), 0);
    cache.advance(300);
    assert_eq!(budget.used_bytes(), 0);
}
