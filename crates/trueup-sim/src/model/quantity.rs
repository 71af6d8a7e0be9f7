//! Quantities, which the server stores in a form of its own: `0.5` comes back as `500m`.

const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const NANOS: u128 = 1_000_000_000;

/// `None` if it isn't a quantity, or is beyond 10^29. A resource's is rounded up to thousandths.
pub fn canonical(text: &str, is_of_resource: bool) -> Option<String> {
    let unsigned = text.trim().strip_prefix(['+', '-']).unwrap_or(text.trim());
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |units: &[&str]| units.iter().position(|unit| *unit == suffix);
    let (decimal, binary) = (position(&DECIMAL), position(&BINARY).filter(|power| *power > 0));
    let (digits, exponent) = match (decimal, binary) {
        (Some(unit), _) => (digits, 3 * unit as i64 - 9),
        (_, Some(power)) => (digits.checked_mul(1 << (10 * power))?, 0),
        _ => (digits, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()),
    };
    let shift = exponent + 9 - fraction.len() as i64;
    let scale = 10_u128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    let nanos = if shift < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };
    let nanos = nanos.checked_next_multiple_of(if is_of_resource { 1_000_000 } else { 1 })?;
    if nanos == 0 {
        return Some("0".into());
    }

    let sign = if text.trim().starts_with('-') { "-" } else { "" };
    if binary.is_some() && nanos % NANOS == 0 && nanos >= 1024 * NANOS {
        let (amount, power) = reduce(nanos / NANOS, 1024, BINARY.len());
        return Some(format!("{sign}{amount}{}", BINARY[power]));
    }
    let (amount, unit) = reduce(nanos, 1000, DECIMAL.len());
    Some(match decimal.or(binary).is_none() && unit != 3 {
        true => format!("{sign}{amount}e{}", 3 * unit as i64 - 9),
        false => format!("{sign}{amount}{}", DECIMAL[unit]),
    })
}

/// The amount in the largest unit that keeps it whole.
fn reduce(mut amount: u128, base: u128, units: usize) -> (u128, usize) {
    let mut unit = 0;
    while amount.is_multiple_of(base) && unit + 1 < units {
        (amount, unit) = (amount / base, unit + 1);
    }
    (amount, unit)
}
