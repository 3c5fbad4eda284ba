//! The simulated cluster: real groups and pools, in processes that start and stop.

use std::sync::{Arc, Mutex, MutexGuard};

use geecache::{Group, Key, Millis, Options, Pool, PoolOptions, Protocol};

use crate::driver::SimDriver;
use crate::history::{History, Moment, NEVER, Process, Trouble, TroubleKind};
use crate::network::{Link, Outage};
use crate::origin::{self, Row};
use crate::scenario::Scenario;
use crate::scheduler::{ProcessRuntime, Scheduler};

/// The URL under which every shard lists itself.
const SHARD_URL: &str = "http://owner";

pub struct Cluster {
    pub scheduler: Arc<Scheduler>,
    pub scenario: Scenario,
    is_tracing: bool,
    state: Mutex<State>,
}

/// Never locked while the cache runs.
#[derive(Default)]
pub struct State {
    pub history: History,
    pub nodes: Vec<Node>,
    pub outages: Vec<Outage>,
    /// The origin: how often each key's row has been written.
    pub revisions: Vec<u64>,
    pub trace: Vec<String>,
    moments: u64,
    /// The trouble that lasts while peer lists differ.
    disagreement: Option<usize>,
}

#[derive(Clone)]
pub struct Node {
    /// The peer list that it is meant to have, and starts with.
    pub list: Vec<usize>,
    pub running: Option<Running>,
    /// Whether its machine has outlived its last process, and so refuses connections.
    is_machine_up: bool,
}

#[derive(Clone)]
pub struct Running {
    pub process: usize,
    pub pool: Pool,
    pub group: Group<Row>,
    pub driver: Option<SimDriver>,
    pub list: Vec<usize>,
    pub is_closing: bool,
}

pub fn url(node: usize) -> Key {
    format!("http://n{node}").into()
}

pub fn node_at(url: &str) -> usize {
    usize::from(url.as_bytes()["http://n".len()] - b'0')
}

fn urls(list: &[usize]) -> Vec<Key> {
    list.iter().copied().map(url).collect()
}

impl Cluster {
    pub fn new(seed: u64, is_tracing: bool) -> Arc<Self> {
        let scheduler = Scheduler::new(seed);
        let scenario = Scenario::draw(&scheduler);
        let nodes = vec![
            Node { list: (0..scenario.members).collect(), running: None, is_machine_up: true };
            scenario.nodes()
        ];
        let state = Mutex::new(State { nodes, revisions: vec![0; scenario.keys], ..State::default() });
        let cluster = Arc::new(Self { scheduler, scenario, is_tracing, state });
        (0..cluster.scenario.nodes()).for_each(|node| cluster.start(node));
        cluster.state().history.troubles.clear();
        let pool = cluster.running(cluster.scenario.callers().start).unwrap().pool;
        let find_owner = |key| node_at(&pool.owner(origin::key_name(key)).unwrap());
        cluster.state().history.owners = (0..cluster.scenario.keys).map(find_owner).collect();
        cluster
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn moment(&self) -> Moment {
        let mut state = self.state();
        state.moments += 1;
        Moment { ms: self.scheduler.now(), count: state.moments }
    }

    pub fn trace(&self, node: usize, line: impl FnOnce() -> String) {
        if self.is_tracing {
            let line = format!("{:>6} n{node} {}", self.scheduler.now(), line());
            self.state().trace.push(line);
        }
    }

    pub fn trouble(&self, kind: TroubleKind, duration: Millis) {
        let start = self.scheduler.now();
        self.state().history.troubles.push(Trouble { kind, start, end: start + duration });
    }

    pub fn running(&self, node: usize) -> Option<Running> {
        self.state().nodes[node].running.clone()
    }

    pub fn is_refusing(&self, node: usize) -> bool {
        matches!(self.state().nodes[node], Node { running: None, is_machine_up: true, .. })
    }

    /// Whether a running process waits for a get or an invalidation.
    pub fn has_open_calls(&self) -> bool {
        let History { reads, writes, processes, .. } = &self.state().history;
        let mut calls =
            reads.iter().map(|it| (it.process, it.end)).chain(writes.iter().map(|it| (it.process, it.end)));
        calls.any(|(process, end)| end == NEVER && processes[process].end == NEVER)
    }

    /// The node's process, if its app can make a call right now.
    pub fn active(&self, node: usize) -> Option<Running> {
        self.running(node).filter(|it| !it.is_closing && !self.scheduler.is_paused(it.process))
    }

    pub fn start(self: &Arc<Self>, node: usize) {
        let start = self.moment();
        let mut state = self.state();
        let (process, list) = (state.history.processes.len(), state.nodes[node].list.clone());
        state.history.processes.push(Process { node, start, end: NEVER });
        drop(state);
        self.trace(node, || format!("starts, with peers {list:?}"));
        let clock_offset = self.scheduler.draw(..1_000_000);
        let runtime = Arc::new(ProcessRuntime { scheduler: self.scheduler.clone(), process, clock_offset });
        let (own_url, peers, protocol) = match (self.scenario.is_sharded, node < self.scenario.members) {
            (false, _) => (Some(url(node)), urls(&list), Protocol::Native),
            // `CacheOwner` and `clientPool` of the npm package.
            (true, true) => (Some(SHARD_URL.into()), vec![SHARD_URL.into()], Protocol::Native),
            (true, false) => (None, urls(&list), Protocol::Sharded),
        };
        let defaults = PoolOptions::new(vec!["secret".into()]);
        let options =
            PoolOptions { own_url, peers, protocol, peer_timeout: self.scenario.peer_timeout, ..defaults };
        let link = Link { cluster: self.clone(), from: node, process };
        let pool = match self.scheduler.chance(self.scenario.dialer_percent) {
            true => Pool::with_dialer(runtime.clone(), link.clone(), link, options).unwrap(),
            false => Pool::new(runtime.clone(), link, options).unwrap(),
        };
        let options = Options { pool: Some(pool.clone()), ..self.scenario.options(node) };
        let driver = self.scenario.getter.has_driver.then(|| SimDriver::new(self.clone(), node, process));
        let group =
            Group::new(runtime, origin::create_getter(self, node, process, driver.clone()), options).unwrap();
        self.state().nodes[node].running =
            Some(Running { process, pool, group, driver, list, is_closing: false });
        self.trouble(TroubleKind::Turnover, 0);
        self.compare_lists();
    }

    pub fn kill(&self, node: usize) {
        let end = self.moment();
        let Some(running) = self.state().nodes[node].running.take() else { return };
        self.trace(node, || "is killed".into());
        let is_machine_up = self.scenario.race.is_some() || self.scheduler.chance(60);
        let mut state = self.state();
        state.nodes[node].is_machine_up = is_machine_up;
        let process = &mut state.history.processes[running.process];
        process.end = process.end.min(end);
        drop(state);
        self.scheduler.kill(|process| process == running.process);
        self.trouble(TroubleKind::Turnover, 0);
        self.compare_lists();
    }

    /// Gives a node a new peer list, which it applies as soon as it runs.
    pub fn relist(self: &Arc<Self>, node: usize, list: Vec<usize>) {
        self.state().nodes[node].list = list;
        let Some(Running { process, pool, .. }) = self.running(node) else { return };
        let cluster = self.clone();
        self.scheduler.spawn(process, async move {
            let mut state = cluster.state();
            let Node { list, running: Some(running), .. } = &mut state.nodes[node] else { return };
            if running.list != *list {
                running.list = list.clone();
                let list = list.clone();
                drop(state);
                cluster.trace(node, || format!("set_peers {list:?}"));
                pool.set_peers(&urls(&list)).unwrap();
                cluster.trouble(TroubleKind::Lists, 0);
                cluster.compare_lists();
            }
        });
    }

    fn compare_lists(&self) {
        let State { nodes, history, disagreement, .. } = &mut *self.state();
        let lists: Vec<_> = nodes.iter().flat_map(|node| &node.running).map(|it| &it.list).collect();
        let now = self.scheduler.now();
        if let Some(trouble) = disagreement.take() {
            history.troubles[trouble].end = now;
        }
        if lists.windows(2).any(|pair| pair[0] != pair[1]) {
            *disagreement = Some(history.troubles.len());
            history.troubles.push(Trouble { kind: TroubleKind::Lists, start: now, end: NEVER.ms });
        }
    }

    /// Ends every task and process, which all refer back to the cluster.
    pub fn finish(&self) -> State {
        self.scheduler.kill(|_| true);
        let mut state = std::mem::take(&mut *self.state());
        state.nodes.clear();
        state
    }
}
