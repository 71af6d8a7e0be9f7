/// The least of `values` that `percent` in a hundred of them don't exceed.
pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_one_of_the_values() {
        let values = Vec::from_iter((1..=200).rev().map(f64::from));
        assert_eq!([50, 99, 100].map(|percent| percentile(&values, percent)), [100., 198., 200.]);
        assert_eq!(percentile(&[7.0], 50), 7.0);
    }
}
