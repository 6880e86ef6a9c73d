//! The rules `bad_granularity` and `prologue`: which configs a subgraph admits.

use fuseplan_common::ids::OpId;

use super::fault::Fault;
use super::tiling::Tiling;
use crate::problem::Hardware;
use crate::schedule::Config;

/// A MatMul that limits a config, and its depth.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limit {
    pub depth: u32,
    pub op: OpId,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ConfigLimits {
    native_w: u32,
    native_h: u32,
    /// The largest `k` that is legal. Without a MatMul it is 1, and a larger `k` counts as 1.
    pub most_k: u32,
    pub shallowest: Option<Limit>,
    deepest: u32,
    /// The deepest MatMul whose LHS, and whose RHS, a Pointwise here produces.
    prologue: [Limit; 2],
}

impl ConfigLimits {
    /// Those of a subgraph with no MatMul.
    pub fn new(hardware: &Hardware) -> Self {
        let Hardware { native_w, native_h, .. } = *hardware;
        Self { native_w, native_h, most_k: 1, ..Self::default() }
    }

    /// `prologues` says of each operand whether a Pointwise of the subgraph produces it.
    pub fn add_matmul(&mut self, hardware: &Hardware, limit: Limit, prologues: [bool; 2]) {
        if self.shallowest.is_none_or(|least| limit.depth < least.depth) {
            (self.shallowest, self.most_k) = (Some(limit), limit.depth.min(hardware.native_k));
        }
        self.deepest = self.deepest.max(limit.depth);
        for (side, has_prologue) in self.prologue.iter_mut().zip(prologues) {
            if has_prologue && limit.depth > side.depth {
                *side = limit;
            }
        }
    }

    /// The least `w` and `h` that the prologue rule allows at this `k`.
    #[inline(always)]
    pub fn least_tile(&self, k: u32) -> [u32; 2] {
        let least = |side: Limit| if k < self.deepest { side.depth.max(1) } else { 1 };
        [least(self.prologue[0]), least(self.prologue[1])]
    }

    #[inline(always)]
    pub fn admit(&self, config: Config) -> Option<Tiling> {
        let (is_admitted, tiling) = self.admit_or_one(config);
        is_admitted.then_some(tiling)
    }

    /// [`Self::admit`] without a branch. What is not admitted becomes `[1, 1, 1]`.
    #[inline(always)]
    pub fn admit_or_one(&self, Config { w, h, k }: Config) -> (bool, Tiling) {
        let k = if self.deepest == 0 { k.min(1) } else { k };
        let within =
            |size: i64, least: u32, most: u32| (size >= least.into()) & (size <= most.into());
        let [least_w, least_h] = self.least_tile(k as u32);
        let is_admitted = within(k, 1, self.most_k)
            & within(w, least_w, self.native_w)
            & within(h, least_h, self.native_h);
        let size = |size: i64| if is_admitted { size as u32 } else { 1 };
        (is_admitted, Tiling { w: size(w), h: size(h), k: size(k) })
    }

    /// Why a config is not admitted.
    pub fn fault(&self, Config { w, h, k }: Config) -> Fault {
        for (axis, size, native) in
            [('w', w, self.native_w), ('h', h, self.native_h), ('k', k, self.most_k)]
        {
            match self.shallowest {
                _ if size < 1 => return Fault::NotPositive { axis, size },
                Some(Limit { depth, op }) if axis == 'k' && k > depth.into() => {
                    return Fault::OverDepth { k, op, depth };
                }
                _ if size > native.into() => return Fault::OverNative { axis, size, native },
                _ => {}
            }
        }
        let (axis, size, side) =
            if w < self.prologue[0].depth.into() { ('w', w, 0) } else { ('h', h, 1) };
        let Limit { depth, op } = self.prologue[side];
        Fault::Prologue { axis, size: size as u32, k: k as u32, op, depth }
    }
}
