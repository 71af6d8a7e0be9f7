//! What one pod's change costs the engine, as pods and selectors grow.

fn main() {
    println!("{:>8} {:>10} {:>12}", "pods", "selectors", "µs a change");
    for (pods, selectors) in [(1_000, 10), (200_000, 10), (10_000, 10_000), (200_000, 10_000)] {
        let mut times =
            [(); 3].map(|()| trueup::internals::time_per_flip(pods, selectors, 100_000));
        times.sort();
        println!("{pods:>8} {selectors:>10} {:>12.2}", times[1].as_secs_f64() * 1e6);
    }
}
