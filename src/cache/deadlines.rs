//! Finds the slots of an array whose deadline may have passed, without a timer or a list node for each.

use std::ops::Range;

use crate::types::{FOREVER, Millis};

const BLOCK_SIZE: usize = 32;

/// A lower bound on the deadlines in each block of [`BLOCK_SIZE`] slots. Removing a slot needs no update,
/// and adding one with a later deadline than its block has seen needs one comparison.
#[derive(Default)]
pub(super) struct DeadlineIndex {
    /// A binary tree of minimums: the root is at 1, and the second half holds the blocks.
    tree: Vec<Millis>,
}

impl DeadlineIndex {
    /// No deadline is earlier than this.
    #[inline]
    pub fn get_earliest(&self) -> Millis {
        self.tree.get(1).copied().unwrap_or(FOREVER)
    }

    #[inline]
    pub fn record(&mut self, index: usize, deadline: Millis) {
        while index / BLOCK_SIZE >= self.tree.len() / 2 {
            self.grow();
        }
        let mut node = self.tree.len() / 2 + index / BLOCK_SIZE;
        while node > 0 && deadline < self.tree[node] {
            self.tree[node] = deadline;
            node /= 2;
        }
    }

    /// Resets the block with the earliest bound, if that is at most `now`, and returns its slots.
    /// The caller records the deadlines of those that it keeps.
    pub fn pop_due_block(&mut self, now: Millis) -> Option<Range<usize>> {
        if self.get_earliest() > now {
            return None;
        }
        let (block_count, mut node) = (self.tree.len() / 2, 1);
        while node < block_count {
            node = 2 * node + usize::from(self.tree[2 * node] > self.tree[2 * node + 1]);
        }
        let start = (node - block_count) * BLOCK_SIZE;
        self.tree[node] = FOREVER;
        while node > 1 {
            node /= 2;
            self.tree[node] = self.tree[2 * node].min(self.tree[2 * node + 1]);
        }
        Some(start..start + BLOCK_SIZE)
    }

    #[cold]
    fn grow(&mut self) {
        let old_tree = std::mem::take(&mut self.tree);
        self.tree = vec![FOREVER; (2 * old_tree.len()).max(2)];
        for (block, &deadline) in old_tree[old_tree.len() / 2..].iter().enumerate() {
            self.record(block * BLOCK_SIZE, deadline);
        }
    }
}
