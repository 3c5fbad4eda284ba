//! What happened in one run, as seen from outside the cache. Records refer to one another by index.

use geecache::Millis;

/// A time, with a count that orders the events of one millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub ms: Millis,
    pub count: u64,
}

/// The end of what has not ended. Durations can still be added to it.
pub const NEVER: Moment = Moment { ms: Millis::MAX / 4, count: 0 };

#[derive(Default)]
pub struct History {
    /// By key: the node that owns it under the initial peer list.
    pub owners: Vec<usize>,
    pub processes: Vec<Process>,
    pub sources: Vec<Source>,
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    pub troubles: Vec<Trouble>,
    pub weighings: Vec<Weighing>,
    /// At the end of the run, between each two running nodes.
    pub opinions: Vec<Opinion>,
}

/// One life of a node.
pub struct Process {
    pub node: usize,
    pub start: Moment,
    pub end: Moment,
}

/// Where an outcome came from: one key of a getter call, or a set.
pub struct Source {
    pub process: usize,
    pub is_on_member: bool,
    pub key: usize,
    /// How often the origin's row had been written when it was read.
    pub revision: u64,
    pub start: Moment,
    pub end: Moment,
    pub ttl: Millis,
    pub kind: SourceKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceKind {
    /// A load that is still running, or was dropped.
    Unfinished,
    Found,
    NotFound,
    Failed,
    Set {
        write: usize,
    },
}

/// A get or a peek.
pub struct Read {
    pub process: usize,
    pub key: usize,
    pub is_peek: bool,
    pub is_on_member: bool,
    pub start: Moment,
    pub end: Moment,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Pending,
    Aborted,
    Value { source: usize },
    NotFound,
    Failed { source: usize },
    TimedOut,
    Unreached,
    Other(String),
}

/// A write at the origin, and the invalidation that follows it.
pub struct Write {
    pub process: usize,
    /// The keys that it covers, each with its new revision.
    pub revisions: Vec<(usize, u64)>,
    pub start: Moment,
    pub end: Moment,
    /// The caller's peer list at the end.
    pub listed: Vec<usize>,
    pub unreached: Vec<usize>,
    pub is_resolved: bool,
    /// Whether it names keys, and not a tag or the whole group.
    pub is_by_key: bool,
}

pub struct Trouble {
    pub kind: TroubleKind,
    pub start: Millis,
    pub end: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TroubleKind {
    /// A message is late, lost, repeated or cut.
    Network,
    Pause {
        process: usize,
    },
    /// A node is cut off from all others, in addition to the network's trouble.
    Isolation {
        node: usize,
    },
    /// A process ends or starts. That a node stays down is no trouble.
    Turnover,
    /// Peer lists change or differ.
    Lists,
}

/// A group's memory at one time.
pub struct Weighing {
    pub process: usize,
    pub at: Millis,
    pub reported: usize,
    /// The weight of the values that `peek` finds.
    pub seen: usize,
    pub has_evicted: bool,
}

/// Whether one node sends gets to another.
pub struct Opinion {
    pub node: usize,
    pub peer: usize,
    pub is_up: bool,
    pub has_failed: bool,
}

impl Write {
    pub fn revision(&self, key: usize) -> Option<u64> {
        self.revisions.iter().find(|(covered, _)| *covered == key).map(|(_, revision)| *revision)
    }
}

impl Source {
    pub fn is_load(&self) -> bool {
        !matches!(self.kind, SourceKind::Set { .. })
    }
}

impl History {
    pub fn node(&self, process: usize) -> usize {
        self.processes[process].node
    }

    /// Whether one process of `node` ran from `start` to `end`.
    pub fn is_running(&self, node: usize, start: Moment, end: Moment) -> bool {
        self.processes
            .iter()
            .any(|process| process.node == node && process.start < start && end < process.end)
    }

    pub fn troubles_during(&self, start: Millis, end: Millis) -> impl Iterator<Item = &Trouble> {
        self.troubles.iter().filter(move |trouble| trouble.start <= end && start <= trouble.end)
    }

    pub fn lists_agree(&self, start: Millis, end: Millis) -> bool {
        self.troubles_during(start, end).all(|trouble| trouble.kind != TroubleKind::Lists)
    }

    /// The source of a read's value. "Not found" does not say, so it is put down to the latest that fits.
    pub fn source(&self, read: &Read) -> Option<&Source> {
        match read.outcome {
            Outcome::Value { source } => Some(&self.sources[source]),
            Outcome::NotFound => self.absences(read).max_by_key(|source| source.revision),
            _ => None,
        }
    }

    pub fn absences(&self, read: &Read) -> impl Iterator<Item = &Source> {
        self.sources
            .iter()
            .filter(|it| it.kind == SourceKind::NotFound && it.key == read.key && it.end < read.end)
    }
}
