//! A thousand tasks ask for one score, and the database is asked once.
//!
//! Run it with `cargo run --example scores --features tokio`.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use geecache::{Failure, Getter, Group, Key, Loaded, Options, TokioRuntime};

async fn query_database(name: Key) -> Result<Loaded<Arc<str>>, Failure> {
    println!("the database looks up {name}");
    tokio::time::sleep(Duration::from_millis(100)).await;
    Ok(match name.as_str() {
        "Tom" => Loaded::found("630".into()),
        "Jack" => Loaded::found("589".into()),
        "Sam" => Loaded::found("567".into()),
        _ => Loaded::not_found(),
    })
}

/// Fails unless the loads are shared, so the tests run it too.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options { ttl: 60_000, ..Options::default() };
    let scores = Group::new(TokioRuntime::current(), Getter::new(query_database), options)?;

    let tasks = (0..1_000).map(|_| {
        let scores = scores.clone();
        tokio::spawn(async move { scores.get("Tom").await })
    });
    for score in try_join_all(tasks).await? {
        assert_eq!(score?.as_deref(), Some("630"));
    }
    let stats = scores.stats();
    println!("{} gets made {} load", stats.gets, stats.loads);
    assert_eq!(stats.loads, 1);

    scores.delete("Tom").await?;
    println!("after a delete, Tom is loaded again: {:?}", scores.get("Tom").await?);
    assert_eq!(scores.stats().loads, 2);
    Ok(())
}
