use super::*;

const DONE: Ending = Ending {
    failed: false,
    over_quota: false,
    requeue: None,
    rest: Duration::ZERO,
    outdated: false,
    stalled: false,
};
const FAILED: Ending = Ending { failed: true, ..DONE };

fn queue(concurrency: usize) -> (Queue, Instant) {
    let pacing = Pacing { concurrency, max_backoff: Duration::from_secs(60), ..Pacing::default() };
    (Queue::new(pacing, Rng::with_seed(0)), Instant::now())
}

/// Runs the next pass, jumping the clock to it if need be.
fn run(queue: &mut Queue, now: &mut Instant, ending: Ending) -> KeyId {
    let start = queue.start(*now).or_else(|| {
        *now = queue.deadline()?;
        queue.start(*now)
    });
    let key = start.expect("a key is due").key;
    queue.finish(key, ending, *now);
    key
}

#[test]
fn wakes_during_a_pass_make_one_more_pass_after_it() {
    let (mut queue, mut now) = queue(8);
    queue.wake(1, Lane::Live, now);
    queue.start(now).unwrap();
    queue.wake(1, Lane::Live, now);
    queue.wake(1, Lane::Live, now);
    assert!(queue.start(now).is_none());
    queue.finish(1, DONE, now);
    assert_eq!(run(&mut queue, &mut now, DONE), 1);
    assert!(queue.start(now).is_none() && queue.deadline().is_none());
}

#[test]
fn no_more_keys_run_than_the_concurrency_allows() {
    let (mut queue, now) = queue(2);
    (0..5).for_each(|key| _ = queue.wake(key, Lane::Live, now));
    assert_eq!(std::iter::from_fn(|| queue.start(now)).count(), 2);
}

#[test]
fn a_live_change_goes_ahead_of_the_startup_flood_without_starving_it() {
    let (mut queue, mut now) = queue(1);
    (0..10_000).for_each(|key| _ = queue.wake(key, Lane::Startup, now));
    let mut order = Vec::new();
    for _ in 0..8 {
        queue.wake(9_999, Lane::Live, now);
        order.push(run(&mut queue, &mut now, DONE));
    }
    assert_eq!(order, [9_999, 9_999, 9_999, 0, 9_999, 9_999, 9_999, 1]);
}

#[test]
fn own_writes_leave_a_backoff_alone_and_others_cut_it_short() {
    let (mut queue, mut now) = queue(1);
    let began = now;
    queue.wake(1, Lane::Live, now);
    for _ in 0..15 {
        run(&mut queue, &mut now, Ending { outdated: true, ..FAILED });
    }
    assert!(now - began > Duration::from_secs(30), "{:?}", now - began);
    assert!(queue.start(now).is_none());
    queue.wake(1, Lane::Live, now);
    assert!(queue.start(now).is_some());
}

#[test]
fn a_burst_of_failing_wakes_does_not_push_the_retry_away() {
    let (mut queue, mut now) = queue(1);
    for _ in 0..50 {
        queue.wake(1, Lane::Live, now);
        run(&mut queue, &mut now, FAILED);
    }
    assert!(queue.deadline().unwrap() - now < Duration::from_millis(10));
}

#[test]
fn a_key_that_keeps_waking_itself_is_slowed_down() {
    let (mut queue, mut now) = queue(1);
    let began = now;
    queue.wake(1, Lane::Live, now);
    for _ in 0..=FREE_RUN {
        run(&mut queue, &mut now, Ending { outdated: true, ..DONE });
    }
    assert_eq!(now, began);
    assert!(queue.start(now).is_none());
}

#[test]
fn the_least_interval_coalesces_a_storm() {
    let (mut queue, mut now) = queue(1);
    queue.pacing.min_interval = Duration::from_millis(250);
    let mut passes = 0;
    for _ in 0..1000 {
        queue.wake(1, Lane::Live, now);
        if queue.start(now).is_some() {
            queue.finish(1, DONE, now);
            passes += 1;
        }
        now += Duration::from_millis(1);
    }
    assert_eq!(passes, 4);
}

#[test]
fn an_endless_requeue_does_not_overflow_the_clock() {
    let (mut queue, mut now) = queue(1);
    queue.wake(1, Lane::Live, now);
    run(&mut queue, &mut now, Ending { requeue: Some(Duration::MAX), ..DONE });
    assert!(queue.deadline().unwrap() > now);
}

/// A queue whose key 1 has failed for so long that its next retry is a minute away.
fn long_failing() -> (Queue, Instant) {
    let (mut queue, mut now) = queue(1);
    queue.wake(1, Lane::Live, now);
    (0..20).for_each(|_| _ = run(&mut queue, &mut now, FAILED));
    assert!(queue.deadline().unwrap() - now >= Duration::from_secs(60));
    (queue, now)
}

#[test]
fn a_timer_outlives_failures_and_ends_with_a_success() {
    let (mut queue, mut now) = long_failing();
    let timer = Duration::from_secs(3);
    run(&mut queue, &mut now, Ending { requeue: Some(timer), ..FAILED });
    let due = now + timer;
    assert_eq!(queue.deadline(), Some(due));
    queue.wake(1, Lane::Live, now);
    run(&mut queue, &mut now, FAILED);
    assert_eq!(queue.deadline(), Some(due));
    run(&mut queue, &mut now, FAILED);
    assert!(queue.deadline().unwrap() - due >= Duration::from_secs(60));
    run(&mut queue, &mut now, Ending { requeue: Some(Duration::ZERO), ..FAILED });
    assert_eq!(queue.deadline(), Some(now + SOONEST_RETRY));
    run(&mut queue, &mut now, DONE);
    assert_eq!(queue.deadline(), None);
}

#[test]
fn a_full_quota_is_tried_every_few_seconds_but_not_by_a_crowd() {
    let refused = Ending { over_quota: true, ..FAILED };
    let (mut queue, mut now) = long_failing();
    run(&mut queue, &mut now, refused);
    assert!((3..4).contains(&(queue.deadline().unwrap() - now).as_secs()));

    (0..500).for_each(|key| _ = queue.wake(key, Lane::Live, now));
    (0..5000).for_each(|_| _ = run(&mut queue, &mut now, refused));
    let began = now;
    (0..1000).for_each(|_| _ = run(&mut queue, &mut now, refused));
    assert!(now - began > QUOTA_PACE * 800, "{:?}", now - began);
    (0..500).for_each(|key| queue.remove(key));
    assert_eq!(queue.over_quota, 0);
}

#[test]
fn no_wake_cuts_a_rest_short() {
    let (mut queue, mut now) = queue(1);
    let rest = Duration::from_secs(2);
    queue.wake(1, Lane::Live, now);
    run(&mut queue, &mut now, Ending { rest, ..DONE });
    queue.wake(1, Lane::Live, now);
    assert_eq!(queue.deadline(), Some(now + rest));
}

#[test]
fn a_held_key_keeps_its_place_and_a_stalled_pass_frees_its_worker() {
    let (mut queue, now) = queue(1);
    (1..=3).for_each(|key| _ = queue.wake(key, Lane::Live, now));
    queue.hold(1, true);
    assert_eq!((queue.start(now).unwrap().key, queue.depths()), (2, [2, 0]));
    queue.hold(1, false);
    assert_eq!(queue.next(now), None);
    queue.stall(2);
    assert_eq!(queue.start(now).unwrap().key, 1);
    queue.finish(2, Ending { stalled: true, ..DONE }, now);
    assert_eq!(queue.next(now), None);
}

#[test]
fn a_pass_that_gave_up_its_worker_gets_the_next_one_back() {
    use tokio::sync::oneshot::error::TryRecvError::{Closed, Empty};

    let (mut queue, now) = queue(1);
    (1..=3).for_each(|key| _ = queue.wake(key, Lane::Live, now));
    queue.start(now);
    queue.stall(1);
    queue.start(now);
    let mut has_worker = queue.resume(1);
    assert_eq!(has_worker.try_recv(), Err(Empty));
    queue.finish(2, DONE, now);
    assert_eq!((has_worker.try_recv(), queue.next(now)), (Err(Closed), None));
    queue.finish(1, DONE, now);
    assert_eq!(queue.next(now), Some(3));
}

/// Key `n` is of tenant `n / 10_000`.
fn wake_as_tenant(queue: &mut Queue, key: KeyId, lane: Lane, now: Instant) {
    queue.add(key, key as u64 / 10_000);
    queue.wake(key, lane, now);
}

#[test]
fn a_quiet_tenant_and_a_repair_go_ahead_of_others_lines_and_starve_none() {
    let (mut queue, mut now) = queue(1);
    (0..20_000).for_each(|key| wake_as_tenant(&mut queue, key, Lane::Live, now));
    let mut next = |woken: Option<(KeyId, Lane)>| {
        woken.into_iter().for_each(|(key, lane)| wake_as_tenant(&mut queue, key, lane, now));
        run(&mut queue, &mut now, DONE)
    };
    assert_eq!([None; 5].map(&mut next), [0, 10_000, 1, 10_001, 2]);
    assert_eq!(next(Some((9_999, Lane::Repair))), 9_999);
    let busy = [Some((20_000, Lane::Live)); 7].map(&mut next);
    assert_eq!(busy, [20_000, 10_002, 20_000, 3, 10_003, 20_000, 4]);
}

#[test]
fn a_tenant_alone_has_every_worker_and_a_quiet_one_gets_a_spare() {
    let (mut queue, now) = queue(8);
    queue.pacing.spare = 2;
    (0..10_000).for_each(|key| wake_as_tenant(&mut queue, key, Lane::Live, now));
    assert_eq!(std::iter::from_fn(|| queue.start(now)).count(), 8);
    for key in [10_000, 20_000, 30_000] {
        wake_as_tenant(&mut queue, key, Lane::Live, now);
    }
    let started = Vec::from_iter(std::iter::from_fn(|| Some(queue.start(now)?.key)));
    assert_eq!(started, [10_000, 20_000]);
}

#[test]
fn a_quiet_tenant_gets_a_spare_however_often_it_has_had_one() {
    let (mut queue, now) = queue(8);
    queue.pacing.spare = 2;
    (0..10_000).for_each(|key| wake_as_tenant(&mut queue, key, Lane::Live, now));
    while queue.start(now).is_some() {}
    for key in [10_000; 100].into_iter().chain([20_000]) {
        wake_as_tenant(&mut queue, key, Lane::Live, now);
        assert_eq!(queue.start(now).map(|start| start.key), Some(key));
        queue.finish(key, DONE, now);
    }
}

#[test]
fn passes_that_wait_to_have_a_worker_back_keep_no_quiet_tenant_waiting() {
    let (mut queue, now) = queue(8);
    queue.pacing.spare = 2;
    (0..100).for_each(|key| wake_as_tenant(&mut queue, key, Lane::Live, now));
    while let Some(Start { key, .. }) = queue.start(now) {
        queue.stall(key);
    }
    let _returning = Vec::from_iter((0..100).map(|key| queue.resume(key)));
    wake_as_tenant(&mut queue, 10_000, Lane::Live, now);
    assert_eq!(queue.start(now).map(|start| start.key), Some(10_000));

    queue.stall(10_000);
    let mut has_worker = queue.resume(10_000);
    queue.finish(0, DONE, now);
    assert_eq!(has_worker.try_recv(), Err(oneshot::error::TryRecvError::Closed));
}
