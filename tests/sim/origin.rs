//! The database behind the cache, and the getters that read it.

use std::sync::{Arc, LazyLock};

use futures::FutureExt;
use geecache::Format;
use geecache::{Bytes, FOREVER, Failure, Getter, GetterKind, Key, Loaded, Value};

use crate::cluster::Cluster;
use crate::driver::SimDriver;
use crate::history::{NEVER, Source, SourceKind};

pub const TAGS: usize = 3;

/// A value that says which load or set it came from.
#[derive(Clone)]
pub struct Row {
    pub source: usize,
}

impl Value for Row {
    fn weight(&self) -> usize {
        [10, 100, 400, 30, 1_200][self.source % 5]
    }

    fn encode(&self) -> Option<(Format, Bytes)> {
        Some((Format::Text, self.source.to_string().into()))
    }

    fn decode(_: Format, bytes: &[u8]) -> Option<Self> {
        Some(Self { source: str::from_utf8(bytes).ok()?.parse().ok()? })
    }
}

pub fn key_name(key: usize) -> &'static str {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| (0..32).map(|key| format!("k{key}")).collect());
    &NAMES[key]
}

pub fn tag_name(tag: usize) -> &'static str {
    ["t0", "t1", "t2"][tag]
}

pub fn tags(key: usize) -> &'static [usize] {
    [&[0][..], &[0, 1], &[1], &[], &[2]][key % 5]
}

/// Reads a key's row as it is now, and records the source.
pub fn read_row(cluster: &Cluster, process: usize, key: usize, kind: SourceKind) -> (usize, Loaded<Row>) {
    let (scenario, scheduler, start) = (&cluster.scenario, &cluster.scheduler, cluster.moment());
    let own_ttl = scheduler.chance(10).then(|| scheduler.pick(&[0, 20, 2_000]));
    let mut state = cluster.state();
    let (source, revision) = (state.history.sources.len(), state.revisions[key]);
    let is_found = kind != SourceKind::Unfinished || (revision + key as u64) % 7 != 6;
    let ttl = match is_found {
        true => own_ttl.unwrap_or(scenario.ttl),
        false => own_ttl.unwrap_or(FOREVER).min(scenario.not_found_ttl.unwrap_or(0)),
    };
    let end = if kind == SourceKind::Unfinished { NEVER } else { start };
    let node = state.history.node(process);
    let is_on_member = state.nodes[node].running.as_ref().is_some_and(|running| running.list.contains(&node));
    state.history.sources.push(Source { process, is_on_member, key, revision, start, end, ttl, kind });
    let tags = tags(key).iter().map(|&tag| tag_name(tag).into()).collect();
    (source, Loaded { value: is_found.then_some(Row { source }), ttl: own_ttl, tags })
}

/// One key of a getter call. It reads the row at the start, so that it is as stale as can be at the end.
struct Load {
    cluster: Arc<Cluster>,
    node: usize,
    source: usize,
    loaded: Loaded<Row>,
}

impl Load {
    fn start(cluster: &Arc<Cluster>, node: usize, process: usize, name: &Key) -> Self {
        let key = name[1..].parse().unwrap();
        let (source, loaded) = read_row(cluster, process, key, SourceKind::Unfinished);
        cluster.trace(node, || {
            format!("load #{source} reads {name} at revision {}", cluster.state().revisions[key])
        });
        Self { cluster: cluster.clone(), node, source, loaded }
    }

    fn finish(self) -> Result<Loaded<Row>, Failure> {
        let is_broken = self.cluster.scenario.get_broken_node() == Some(self.node);
        let (kind, result) =
            if is_broken || self.cluster.scheduler.chance(self.cluster.scenario.getter.fail_percent) {
                (SourceKind::Failed, Err(Failure::new(self.source.to_string())))
            } else if self.loaded.value.is_some() {
                (SourceKind::Found, Ok(self.loaded.clone()))
            } else {
                (SourceKind::NotFound, Ok(self.loaded.clone()))
            };
        self.cluster.state().history.sources[self.source].kind = kind;
        result
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        let end = self.cluster.moment();
        let mut state = self.cluster.state();
        let source = &mut state.history.sources[self.source];
        source.end = end;
        let (kind, ttl) = (source.kind, source.ttl);
        drop(state);
        self.cluster.trace(self.node, || format!("load #{} ends: {kind:?}, ttl {ttl}", self.source));
    }
}

pub async fn query(
    cluster: Arc<Cluster>,
    node: usize,
    process: usize,
    keys: Vec<Key>,
) -> Vec<Result<Loaded<Row>, Failure>> {
    let loads: Vec<_> = keys.iter().map(|key| Load::start(&cluster, node, process, key)).collect();
    let (getter, scheduler) = (&cluster.scenario.getter, &cluster.scheduler);
    if scheduler.chance(getter.hang_percent) {
        std::future::pending::<()>().await;
    }
    let duration = scheduler.draw(..=getter.longest) / scheduler.pick(&[1, 1, 4, 50]);
    if duration > 0 {
        scheduler.sleep(duration).await;
    }
    loads.into_iter().map(Load::finish).collect()
}

pub fn create_getter(
    cluster: &Arc<Cluster>,
    node: usize,
    process: usize,
    driver: Option<SimDriver>,
) -> Getter<Row> {
    let cluster = cluster.clone();
    let kind = match (cluster.scenario.has_getter(node), cluster.scenario.getter.is_batched) {
        (false, _) => GetterKind::None,
        _ if cluster.scenario.getter.is_closure => GetterKind::Closure,
        (true, false) => GetterKind::Single,
        (true, true) => GetterKind::Batch,
    };
    let run_query = move |keys| query(cluster.clone(), node, process, keys);
    match (driver, kind) {
        (Some(driver), _) => Getter::with_driver(kind, driver),
        (None, GetterKind::None | GetterKind::Closure) => Getter::none(),
        (None, GetterKind::Single) => {
            Getter::new(move |key| run_query(vec![key]).map(|mut rows| rows.remove(0)))
        }
        (None, GetterKind::Batch) => Getter::batch(move |keys| run_query(keys).map(Ok)),
    }
}
