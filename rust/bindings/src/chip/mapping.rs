//! A mapping whose trees have been analysed, so that pricing it takes a microsecond.

use std::cell::Cell;
use std::sync::Arc;

use fuseplan_chip::batch::{TilingResults, price_tilings};
use fuseplan_chip::check::check;
use fuseplan_chip::chip::Chip;
use fuseplan_chip::cost::Pricer;
use fuseplan_chip::place::Placed;
use fuseplan_chip::plan::{MappingPlan, Plan, bytes_in_dram};
use fuseplan_chip::tree::Kernel;
use numpy::{PyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::convert::{self, NativeWorkload, PlainChip, PlainKernel, mapping_error};
use super::program::{self, PlainBlocks, PlainEvent, PlainPiece, PlainSite};
use super::records::{Totals, cost, kernel_cost};
use super::visits;
use crate::arrays::{Array, Unshared, shared};
use crate::signals::{is_long, metered};

const MOST_KEPT_AMOUNTS: usize = 1 << 12;

thread_local! {
    static PRICER: Cell<Option<Box<Pricer>>> = const { Cell::new(None) };
}

#[pyclass(frozen, module = "fuseplan._native")]
pub(super) struct NativeMapping {
    workload: Py<NativeWorkload>,
    kernels: Arc<Vec<Kernel>>,
    plan: MappingPlan,
    tiles: Vec<u64>,
    has_energies: bool,
}

/// The fields of `TilingCosts`.
type TilingArrays<'py> =
    (Array<'py, f64>, Array<'py, i64>, Option<Array<'py, f64>>, Array<'py, i64>, Array<'py, u8>);

impl NativeMapping {
    pub(super) fn of(workload: Py<NativeWorkload>, chip: &Chip, kernels: Arc<Vec<Kernel>>) -> Self {
        let plan = MappingPlan::new(&workload.get().workload, chip, &kernels);
        Self::with_plan(workload, chip, kernels, plan)
    }

    fn with_plan(
        workload: Py<NativeWorkload>,
        chip: &Chip,
        kernels: Arc<Vec<Kernel>>,
        plan: MappingPlan,
    ) -> Self {
        Self {
            plan,
            tiles: kernels.iter().flat_map(Kernel::tiles).collect(),
            has_energies: chip.energies.is_some(),
            workload,
            kernels,
        }
    }

    fn counted(&self, kernel: usize) -> PyResult<(&Plan, Pricer)> {
        let Some((plan, tiles)) = self.plan.tiled(&self.tiles).nth(kernel) else {
            let missing = || PyValueError::new_err("no such kernel");
            return Err(self.plan.fault.clone().map_or_else(missing, mapping_error));
        };
        let mut pricer = Pricer::new(plan);
        pricer.checked(plan, tiles).map_err(|fault| mapping_error(fault.in_kernel(kernel)))?;
        Ok((plan, pricer))
    }

    fn placed(&self) -> PyResult<Vec<Vec<Placed>>> {
        self.plan
            .priced(&self.tiles)
            .try_for_each(|priced| priced.map(drop))
            .map_err(mapping_error)?;
        self.plan.placed(&self.tiles).map_err(|unplaced| mapping_error(unplaced.into()))
    }
}

#[pymethods]
impl NativeMapping {
    #[new]
    fn new(
        workload: Py<NativeWorkload>,
        chip: PlainChip,
        kernels: Vec<PlainKernel<'_>>,
    ) -> PyResult<Self> {
        let kernels = kernels.into_iter().map(convert::kernel).collect::<PyResult<Vec<_>>>()?;
        Ok(Self::of(workload, &chip.into(), kernels.into()))
    }

    /// Only some of a mapping's kernels.
    #[staticmethod]
    fn part(
        workload: Py<NativeWorkload>,
        chip: PlainChip,
        kernels: Vec<PlainKernel<'_>>,
        resident: Vec<usize>,
    ) -> PyResult<Self> {
        let kernels = kernels.into_iter().map(convert::kernel).collect::<PyResult<Vec<_>>>()?;
        let (chip, own) = (chip.into(), &workload.get().workload);
        let plan = MappingPlan::of_part(own, &chip, &kernels, &resident);
        Ok(Self::with_plan(workload, &chip, kernels.into(), plan))
    }

    fn kernels<'py>(&self, py: Python<'py>) -> PyResult<Vec<PlainKernel<'py>>> {
        self.kernels.iter().map(|kernel| convert::plain_kernel(py, kernel)).collect()
    }

    fn with_chip(&self, py: Python<'_>, chip: PlainChip) -> Self {
        Self::of(self.workload.clone_ref(py), &chip.into(), self.kernels.clone())
    }

    fn evaluate<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (mut totals, mut kernels) =
            (Totals::default(), Vec::with_capacity(self.plan.plans.len()));
        let (names, mut only) = (&self.workload.get().names, None);
        // The call for one kernel takes less time than allocating its memory anew.
        let mut kept = PRICER.take();
        for (at, (plan, tiles)) in self.plan.tiled(&self.tiles).enumerate() {
            let pricer = kept.get_or_insert_with(|| Pricer::new(plan).into());
            pricer.turn_to(plan);
            let figures =
                pricer.checked(plan, tiles).map_err(|fault| mapping_error(fault.in_kernel(at)))?;
            let own = Totals::of_kernel(plan, pricer, figures);
            let fields = own.fields(py)?;
            if self.plan.plans.len() == 1 {
                // Its numbers are the totals too, and making them is much of a call's time.
                only = Some(fields.clone());
            } else {
                totals.add(&own);
                py.check_signals()?;
            }
            kernels.push(kernel_cost(py, fields, names, (plan, pricer))?);
        }
        PRICER
            .set(kept.filter(|pricer| pricer.counts.kinds.amounts.capacity() <= MOST_KEPT_AMOUNTS));
        self.plan.fault.clone().map_or(Ok(()), |fault| Err(mapping_error(fault)))?;
        cost(py, only.map_or_else(|| totals.fields(py), Ok)?, kernels)
    }

    /// For each op of the workload, its cycles on the arrays and on the vector unit, and the points
    /// that it runs.
    fn op_cycles(&self) -> PyResult<Vec<(f64, f64, f64)>> {
        let mut cycles = vec![(0.0, 0.0, 0.0); self.workload.get().workload.ops.len()];
        for priced in self.plan.priced(&self.tiles) {
            let (plan, pricer, _) = priced.map_err(mapping_error)?;
            for (at, compute) in plan.computes.iter().enumerate() {
                let (matrix, vector) = pricer.busy_cycles(plan, at);
                cycles[compute.op] = (matrix, vector, pricer.counts.computes[at].points);
            }
        }
        Ok(cycles)
    }

    /// What lives in DRAM during each kernel of a legal mapping.
    fn bytes_in_dram(&self) -> Vec<u64> {
        let (workload, plans) = (&self.workload.get().workload, &self.plan.plans);
        let moved = plans.iter().map(|plan| plan.moved.iter().copied());
        plans.first().map_or(Vec::new(), |x| bytes_in_dram(workload, &x.chip, moved).collect())
    }

    /// A kernel's sites, and its blocks, of which the last is its top.
    fn program(&self, py: Python<'_>, kernel: usize) -> PyResult<(Vec<PlainSite>, PlainBlocks)> {
        let (plan, pricer) = self.counted(kernel)?;
        let own = pricer.program(plan).expect("it has been timed");
        Ok((program::sites(plan, &own.sites), program::blocks(py, &pricer, &own)?))
    }

    /// A kernel's plan and the coordinates of all its tiles. `None` if those are over `most` numbers.
    fn visits<'py>(
        &self,
        py: Python<'py>,
        kernel: usize,
        most: usize,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (plan, mut pricer) = self.counted(kernel)?;
        let (_, tiles) = self.plan.tiled(&self.tiles).nth(kernel).expect("it has been counted");
        visits::plain(py, &self.workload.get().workload, (plan, tiles), &mut pricer.counts, most)
    }

    /// `None` if the kernel has over `most`.
    fn events(&self, kernel: usize, most: usize) -> PyResult<Option<Vec<PlainEvent>>> {
        let (plan, pricer) = self.counted(kernel)?;
        let events = pricer.events(plan, most);
        Ok(events.map(|all| all.into_iter().map(|event| program::event(plan, event)).collect()))
    }

    /// For each kernel.
    fn addresses(&self) -> PyResult<Vec<Vec<PlainPiece>>> {
        let kernels = self.plan.plans.iter().zip(self.placed()?);
        Ok(kernels
            .map(|(plan, own)| own.into_iter().map(|x| program::piece(plan, x)).collect())
            .collect())
    }

    /// What the checker finds wrong in each kernel of up to `most` events: nothing, barring a bug.
    fn unsafe_kernels(&self, most: usize) -> PyResult<Vec<(usize, String)>> {
        let mut faults = Vec::new();
        for (at, (priced, placed)) in self.plan.priced(&self.tiles).zip(self.placed()?).enumerate()
        {
            let (plan, pricer, _) = priced.map_err(mapping_error)?;
            let fault = pricer
                .events(plan, most)
                .map(|all| check(plan, &pricer.counts.kinds, &all, &placed));
            faults.extend(fault.and_then(Result::err).map(|fault| (at, fault)));
        }
        Ok(faults)
    }

    fn evaluate_tilings<'py>(
        &self,
        py: Python<'py>,
        tiles: Bound<'py, PyArray2<i64>>,
        threads: Option<usize>,
    ) -> PyResult<TilingArrays<'py>> {
        let (numbers, rows, loops) = (shared(&tiles)?, tiles.shape()[0], self.tiles.len());
        if numbers.len() != rows * loops {
            return Err(PyValueError::new_err("expected a tile for each loop"));
        }
        let (mut latency, mut energy) = (Unshared::zeros(py, rows)?, Unshared::zeros(py, rows)?);
        let (mut dram, mut peak) = (Unshared::zeros(py, rows)?, Unshared::zeros(py, rows)?);
        let mut status = Unshared::zeros(py, rows)?;
        let results = TilingResults {
            latency_us: latency.as_mut_slice(),
            dram_bytes: dram.as_mut_slice(),
            energy_uj: energy.as_mut_slice(),
            peak_bytes: peak.as_mut_slice(),
            status: status.as_mut_slice(),
        };
        let nanos = rows.saturating_mul(500 * self.plan.plans.len());
        metered(py, is_long(nanos), |meter| {
            price_tilings(&self.plan, (numbers, loops), results, threads, meter)
        })?;
        let energy = self.has_energies.then(|| energy.finish());
        Ok((latency.finish(), dram.finish(), energy, peak.finish(), status.finish()))
    }
}
