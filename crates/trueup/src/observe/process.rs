//! The `process_*` metrics that every Prometheus client has.

use procfs::{
    ProcResult,
    process::{LimitValue, Process},
};
use prometheus_client::{
    metrics::{counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

pub fn register(registry: &mut Registry) -> ProcResult<()> {
    let (process, registry) = (Process::myself()?, registry.sub_registry_with_prefix("process"));
    let (stat, ticks) = (process.stat()?, procfs::ticks_per_second() as f64);
    let cpu = ConstCounter::new((stat.utime + stat.stime) as f64 / ticks);
    registry.register("cpu_seconds", "User and system CPU time", cpu);
    let start = procfs::boot_time_secs()? as f64 + stat.starttime as f64 / ticks;
    registry.register(
        "start_time_seconds",
        "When the process began, in Unix time",
        ConstGauge::new(start),
    );
    let mut gauge =
        |name, help, value: u64| registry.register(name, help, ConstGauge::new(value as i64));
    gauge("virtual_memory_bytes", "Virtual memory", stat.vsize);
    gauge("resident_memory_bytes", "Resident memory", stat.rss * procfs::page_size());
    gauge("threads", "Threads", stat.num_threads.unsigned_abs());
    gauge("open_fds", "Open file descriptors", process.fd_count()? as u64);
    if let LimitValue::Value(limit) = process.limits()?.max_open_files.soft_limit {
        gauge("max_fds", "The limit on open file descriptors", limit);
    }
    Ok(())
}
