//! A sum of floats with no rounding, so that adding a term and taking it away leaves no trace.

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// Finite floats span 2,098 bits. The rest is room for carries and a sign.
const LIMBS: usize = 34;

/// A multiple of the smallest float, in two's complement, lowest limb first.
#[derive(Clone, Debug)]
pub(super) struct ExactSum([u64; LIMBS]);

impl ExactSum {
    pub const ZERO: Self = Self([0; LIMBS]);

    /// `term` must be finite.
    pub fn add(&mut self, term: f64) {
        debug_assert!(term.is_finite());
        let bits = term.abs().to_bits();
        let shift = (bits >> FRACTION_BITS).saturating_sub(1);
        let significand = i128::from(bits - (shift << FRACTION_BITS)) << (shift % 64);
        let mut carry = if term < 0.0 { -significand } else { significand };
        for limb in &mut self.0[shift as usize / 64..] {
            if carry == 0 {
                break;
            }
            carry += i128::from(*limb);
            *limb = carry as u64;
            carry >>= 64;
        }
    }

    /// The nearest float, with ties to even.
    pub fn rounded(&self) -> f64 {
        if self.0[LIMBS - 1] >> 63 == 1 {
            return -Self::ZERO.minus(self).rounded();
        }
        let top = self.0.iter().rposition(|&limb| limb != 0).unwrap_or(0).max(1);
        let leading = u128::from(self.0[top]) << 64 | u128::from(self.0[top - 1]);
        // Whatever lies below these two limbs can only break a tie.
        let has_tail = self.0[..top - 1].iter().any(|&limb| limb != 0);
        let unit = match 64 * (top as u64 - 1) {
            0 => 1,
            shift => (shift + 1 - u64::from(FRACTION_BITS)) << FRACTION_BITS,
        };
        (leading | u128::from(has_tail)) as f64 * f64::from_bits(unit)
    }

    pub fn minus(&self, other: &Self) -> Self {
        let mut carry = 0;
        Self(std::array::from_fn(|at| {
            carry = (carry >> 64) + i128::from(self.0[at]) - i128::from(other.0[at]);
            carry as u64
        }))
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    fn sum(terms: &[f64]) -> f64 {
        let mut sum = ExactSum::ZERO;
        terms.iter().for_each(|&term| sum.add(term));
        sum.rounded()
    }

    #[test]
    fn two_terms_round_as_the_processor_does_whatever_came_and_went() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        for _ in 0..100_000 {
            let exponent = rng.random_range(0..1970u64);
            let mut term = || {
                let exponent = exponent + rng.random_range(0..70);
                let fraction = rng.random::<u64>() >> rng.random_range(12..64);
                f64::from_bits(u64::from(rng.random::<bool>()) << 63 | exponent << 52 | fraction)
            };
            let (one, other, passing) = (term(), term(), term());
            assert_eq!(sum(&[1e300, one, passing, other, -passing, -1e300]), one + other);
        }
    }

    #[test]
    fn a_tiny_term_breaks_a_tie() {
        let half = f64::EPSILON / 2.0;
        assert_eq!(sum(&[1.0, half]), 1.0);
        assert_eq!(sum(&[1.0, half, 1e-300]), 1.0 + f64::EPSILON);
    }
}
