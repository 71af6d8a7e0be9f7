use std::fmt;

/// A resourceVersion. Versions are ordered within one resource only.
///
/// Two halves rather than a `u128`, whose alignment would pad every store entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version([u64; 2]);

impl Version {
    pub fn parse(text: &str) -> Result<Self, String> {
        let number = text.parse::<u128>();
        number.map(Self::from).map_err(|_| format!("resourceVersion {text:?} is not a number"))
    }
}

impl From<u128> for Version {
    fn from(number: u128) -> Self {
        Self([(number >> 64) as u64, number as u64])
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (u128::from(self.0[0]) << 64 | u128::from(self.0[1])).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_as_numbers_up_to_128_bits() {
        let texts =
            ["9", "10", "18446744073709551615", "18446744073709551616", &u128::MAX.to_string()];
        let versions = texts.map(|text| Version::parse(text).unwrap());
        assert!(versions.is_sorted_by(|a, b| a < b));
        assert_eq!(versions.map(|version| version.to_string()), texts);
    }
}
