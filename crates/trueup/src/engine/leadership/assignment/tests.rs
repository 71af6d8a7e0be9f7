use super::*;

const LEASE: Duration = Duration::from_secs(15);

fn replica(id: usize) -> Assignment {
    Assignment::new(id.to_string(), "host".into(), LEASE)
}

/// Lets all act until none has more to do. Returns how many buckets were taken.
fn settle(table: &mut Table, replicas: &mut [Assignment], now: Instant) -> usize {
    let mut taken = 0;
    loop {
        let serial = table.serial;
        for replica in &mut *replicas {
            if let Some(next) = replica.plan(table, true, now) {
                *table = Table::parse(&serde_json::to_string(&next).unwrap()).unwrap();
            }
        }
        let mut given = 0;
        for replica in &mut *replicas {
            let Orders { take, give } = replica.follow(table).unwrap();
            (taken, given) = (taken + take.len(), given + give.len());
            replica.free(give);
        }
        if table.serial == serial && given == 0 {
            return taken;
        }
    }
}

#[test]
fn a_join_or_a_leave_moves_one_share_and_leaves_the_shares_even() {
    let (mut table, mut replicas, now) = (Table::default(), Vec::new(), Instant::now());
    for id in 0..12 {
        replicas.push(replica(id));
        assert_eq!(settle(&mut table, &mut replicas, now), 1024 / replicas.len());
        assert_eq!(table.holder(FIRST).unwrap().id, "0");
    }
    while replicas.len() > 1 {
        let leaver = replicas.remove(replicas.len() / 3);
        table = leaver.leave(&table).unwrap();
        assert_eq!(settle(&mut table, &mut replicas, now), leaver.me.buckets.len());
        let share = 1024 / replicas.len();
        assert!(table.replicas.iter().all(|row| (share..=share + 1).contains(&row.buckets.len())));
    }
}

#[test]
fn a_replica_is_removed_only_when_its_heartbeat_has_stood_still_for_its_lease() {
    let (mut table, mut replicas, now) =
        (Table::default(), [replica(0), replica(1)], Instant::now());
    settle(&mut table, &mut replicas, now);
    let [watcher, dead] = &mut replicas;
    watcher.listen(&table, |_| Some("1".into()), now);
    let last = now + LEASE / 2;
    watcher.listen(&table, |_| Some("2".into()), last);
    watcher.listen(&table, |_| Some("2".into()), now + LEASE);
    assert_eq!(watcher.plan(&table, true, now + LEASE), None);
    let next = watcher.plan(&table, true, last + LEASE).unwrap();
    assert_eq!((next.replicas.len(), next.assigned().count()), (1, 1024));
    assert_eq!(dead.follow(&next), None);
}

/// This is what replicas of every later release must still read.
#[test]
fn a_table_of_format_1_opens_whole() {
    let text = r#"{"serial":7,"replicas":[{"id":"b2c4d6f8g0","host":"op-1","seconds":15,"buckets":[[0,2],[9,9]]}]}"#;
    let table = Table::parse(text).unwrap();
    assert_eq!(table.replicas[0].buckets, [0, 1, 2, 9].into());
    assert_eq!(serde_json::to_string(&table).unwrap(), text);
}

#[test]
fn a_table_that_contradicts_itself_is_no_table() {
    let row = |buckets| format!(r#"{{"id":"a","host":"a","seconds":1,"buckets":{buckets}}}"#);
    for [first, second] in [["[[0,5]]", "[[5,6]]"], ["[[0,1024]]", "[]"], ["[[3,2]]", "[]"]] {
        let text = format!(r#"{{"serial":1,"replicas":[{},{}]}}"#, row(first), row(second));
        assert_eq!(Table::parse(&text), None, "{text}");
    }
}
