//! The terms of the latency formula.

/// Of a work or a body, in cycles. Up to `claims` they are sums over all its runs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Times {
    pub steady: f64,
    pub dma: f64,
    pub matrix: f64,
    pub vector: f64,
    /// How long it keeps other steps from the DMA engine, the arrays and the vector unit.
    pub claims: [f64; 3],
    /// What one run takes beyond its share of `steady`: for its computes, and for its first loads
    /// and last stores.
    pub drain: f64,
    pub fill: f64,
    /// How long the DMA engine can be taken away from it at no cost.
    pub slack: f64,
    /// What its buffers with two copies move for one tile.
    pub near: f64,
    /// Whether it has a single copy anywhere, which makes all around it wait.
    pub is_serial: bool,
}

pub(super) const NOTHING: Times = Times {
    steady: 0.0,
    dma: 0.0,
    matrix: 0.0,
    vector: 0.0,
    claims: [0.0; 3],
    drain: 0.0,
    fill: 0.0,
    slack: f64::INFINITY,
    near: 0.0,
    is_serial: false,
};

impl Times {
    #[inline]
    pub fn and(self, other: Self) -> Self {
        Self {
            steady: self.steady + other.steady,
            dma: self.dma + other.dma,
            matrix: self.matrix + other.matrix,
            vector: self.vector + other.vector,
            claims: [0, 1, 2].map(|unit| self.claims[unit] + other.claims[unit]),
            drain: self.drain + other.drain,
            fill: self.fill + other.fill,
            slack: min(self.slack, other.slack),
            near: self.near + other.near,
            is_serial: self.is_serial || other.is_serial,
        }
    }
}

/// No time is NaN, so these can be single instructions.
#[inline]
pub(super) fn max(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline]
pub(super) fn min(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}
