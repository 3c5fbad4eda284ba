use geecache::{Key, Lru};
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

/// Gives the keys that were evicted.
fn insert(lru: &mut Lru<usize>, key: &str, weight: usize) -> Vec<Key> {
    let mut evicted = Vec::new();
    lru.insert(key.into(), weight, weight, |key, _| evicted.push(key));
    evicted
}

#[test]
fn evicts_oldest_first_where_a_get_is_a_use_and_a_peek_is_not() {
    let mut lru = Lru::new(9);
    assert!(["a", "b", "c"].iter().all(|key| insert(&mut lru, key, 3).is_empty()));
    assert_eq!(lru.get("a"), Some(&mut 3));
    assert_eq!(lru.peek("b"), Some(&3));
    assert_eq!(insert(&mut lru, "d", 6), ["b", "c"]);
    assert_eq!((lru.len(), lru.bytes()), (2, 9));
}

#[test]
fn an_overwrite_counts_only_the_new_weight() {
    let mut lru = Lru::new(10);
    insert(&mut lru, "a", 8);
    assert!(insert(&mut lru, "a", 9).is_empty());
    assert_eq!((lru.remove("a"), lru.bytes(), lru.is_empty()), (Some(9), 0, true));
}

#[test]
fn a_value_over_the_budget_evicts_no_others_but_does_not_leave_the_old_one() {
    let mut lru = Lru::new(10);
    insert(&mut lru, "a", 5);
    insert(&mut lru, "b", 5);
    assert!(insert(&mut lru, "b", usize::MAX).is_empty());
    assert_eq!((lru.peek("a"), lru.peek("b"), lru.bytes()), (Some(&5), None, 5));
}
