use super::*;

const DONE: Ending = Ending { failed: false, requeue: None, outdated: false };
const FAILED: Ending = Ending { failed: true, ..DONE };

fn queue(concurrency: usize) -> (Queue, Instant) {
    let pacing =
        Pacing { concurrency, max_backoff: Duration::from_secs(60), min_interval: Duration::ZERO };
    (Queue::new(pacing), Instant::now())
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
