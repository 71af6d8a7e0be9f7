//! Input that no server should send.

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use trueup_protobuf::{Metadata, Schema, event, unwrap};

use crate::vectors::VECTORS;
use crate::{read_in_chunks, record};

fn envelope(message: &[u8]) -> Vec<u8> {
    [&b"k8s\0"[..], &record(2, message)].concat()
}

fn mutate(rng: &mut fastrand::Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        let end = (at + rng.usize(1..12)).min(bytes.len());
        match rng.u8(..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            3 => bytes[at..end].fill(0xff),
            _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
}

/// `FUZZ_SEED` and `FUZZ_RUNS` choose another or a longer search.
#[test]
fn mutated_input_never_panics_or_blows_up() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let first_seed: u64 = setting("FUZZ_SEED", 0);
    let (mut accepted, mut refused) = (0, 0);
    for seed in first_seed..first_seed + setting("FUZZ_RUNS", 10_000) {
        let run = || {
            let mut rng = fastrand::Rng::with_seed(seed);
            let vector = rng.choice(VECTORS.iter()).unwrap();
            let mut frame =
                [record(1, b"ADDED"), record(2, &record(1, &envelope(b"pod")))].concat();
            let mut page = envelope(&[record(1, &record(2, b"7")), record(2, b"pod")].concat());
            let mut message = vector.protobuf.clone();
            for bytes in [&mut frame, &mut page, &mut message] {
                mutate(&mut rng, bytes);
            }
            let _ = (event(&frame), unwrap(&page), vector.schema.decode::<Pod>(&message));
            let _ = Metadata::of(&message)
                .map(|it| it.labels().count() + it.owners().count() + it.managers().count());
            let _ = read_in_chunks(&page, rng.usize(1..8));
            // Now and then, one kind's bytes under another's schema.
            let schema =
                if seed % 8 == 0 { rng.choice(VECTORS.iter()).unwrap() } else { vector }.schema;
            let value = schema.decode::<Value>(&message).ok()?;
            assert!(value.to_string().len() <= 200 + 100 * message.len());
            Some(())
        };
        match std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("FUZZ_SEED={seed}")) {
            Some(()) => accepted += 1,
            None => refused += 1,
        }
    }
    assert!(accepted > 0 && refused > 0, "the mutations miss one of the two outcomes");
}

#[test]
fn a_list_survives_any_chunking() {
    let items = [vec![7; 200], vec![], vec![8; 3]];
    let metadata = record(1, &[record(2, b"7"), record(3, b"on")].concat());
    let message = [metadata, record(2, &items[0]), record(2, &items[1]), record(2, &items[2])];
    let page =
        [b"k8s\0".to_vec(), record(1, b"type"), record(2, &message.concat()), record(3, b"")]
            .concat();
    for size in 1..=page.len() {
        let (read, end) = read_in_chunks(&page, size).unwrap();
        assert_eq!(
            (&read[..], &*end.resource_version, &*end.continue_token),
            (&items[..], "7", "on")
        );
    }
}

#[test]
fn a_list_cut_anywhere_is_an_error() {
    let page = envelope(&[record(1, &record(2, b"7")), record(2, b"a"), record(2, b"b")].concat());
    assert_eq!(read_in_chunks(&page, 3).unwrap().0, [b"a", b"b"]);
    for length in 0..page.len() {
        assert!(read_in_chunks(&page[..length], 3).is_err(), "cut at {length}");
    }
}

#[test]
fn a_list_field_in_two_runs_is_an_error_and_not_a_shorter_list() {
    let finalizer = record(14, b"a");
    let metadata = [&finalizer[..], &record(1, b"name"), &finalizer].concat();
    let error =
        Schema::of("v1", "Pod").unwrap().decode::<Value>(&record(1, &metadata)).unwrap_err();
    assert_eq!(error.to_string(), "metadata: malformed protobuf: fields are out of order");
}

#[test]
fn deeply_nested_embedded_json_is_an_error() {
    let message = record(2, &record(1, &b"[".repeat(100_000)));
    let schema = Schema::of("apps/v1", "ControllerRevision").unwrap();
    assert_eq!(schema.decode::<Value>(&message).unwrap_err().to_string(), "data: invalid JSON");
}
