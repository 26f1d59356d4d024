//! Amounts of money, kept as integers so that a sum never drifts past a limit.

use std::fmt;
use std::ops::{Add, AddAssign, Mul, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Prices are quoted per token, down to about a billionth of a dollar.
const UNITS_PER_DOLLAR: f64 = 1e12;

/// US dollars. Stored and printed as a plain number; arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "f64", try_from = "f64")]
pub struct Usd(u64);

impl Usd {
    pub const ZERO: Self = Self(0);

    pub const fn whole(dollars: u64) -> Self {
        Self(dollars * UNITS_PER_DOLLAR as u64)
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / UNITS_PER_DOLLAR
    }

    /// How many things at `price` this amount pays for.
    pub fn buys(self, price: Self) -> u64 {
        self.0.checked_div(price.0).unwrap_or(u64::MAX)
    }

    /// One of `parts` equal shares, rounded up.
    pub fn share(self, parts: u64) -> Self {
        Self(self.0.div_ceil(parts.max(1)))
    }
}

impl TryFrom<f64> for Usd {
    type Error = String;

    fn try_from(dollars: f64) -> Result<Self, String> {
        if dollars.is_finite() && dollars >= 0.0 {
            Ok(Self((dollars * UNITS_PER_DOLLAR).round() as u64))
        } else {
            Err(format!("{dollars} is not an amount of dollars; give a number such as 2.50"))
        }
    }
}

impl From<Usd> for f64 {
    fn from(amount: Usd) -> Self {
        amount.dollars()
    }
}

impl FromStr for Usd {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let dollars = text.trim().trim_start_matches('$').parse::<f64>();
        dollars.map_err(|_| format!("`{text}` is not an amount of dollars; give a number such as 2.50"))?.try_into()
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let places = if self.0 > 0 && self.dollars() < 0.1 { 4 } else { 2 };
        out.pad(&format!("${:.places$}", self.dollars()))
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Usd {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Usd {
    type Output = Self;

    fn mul(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count))
    }
}

impl std::iter::Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}
