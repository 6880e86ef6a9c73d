//! When a softmax may be streamed into the contraction that reads it.

use super::{Plan, Step};
use crate::fault::{Fault, require};
use crate::masks::has;
use crate::workload::{Kind, Op, Read, Workload};

pub(super) fn link_streams(plan: &mut Plan, workload: &Workload) -> Result<(), Fault> {
    for softmax in 0..plan.computes.len() {
        if plan.computes[softmax].choices.streamed {
            let obstacle = obstacle(plan, workload, softmax);
            let name = &plan.op_of(workload, softmax).name;
            require!(
                obstacle.is_none(),
                BadStream,
                "{name} cannot be streamed: {}",
                obstacle.unwrap_or_default()
            );
            let reader = plan.computes[softmax].readers[0].0;
            plan.computes[reader].streamed_by = Some(softmax);
            let sums = &mut plan.buffers[plan.computes[reader].target];
            let steps = &plan.bodies[sums.body].steps;
            // The softmax writes a part's maximum and sum into the part's buffer.
            let step = steps.iter().position(|&step| step == Step::Compute(softmax));
            sums.life.0 = step.filter(|_| sums.has_parts).unwrap_or(sums.life.0);
        }
    }
    Ok(())
}

fn obstacle(plan: &Plan, workload: &Workload, softmax: usize) -> Option<&'static str> {
    let (compute, op) = (&plan.computes[softmax], plan.op_of(workload, softmax));
    let buffer = &plan.buffers[compute.target];
    let (&[reader], 1) = (&compute.readers[..], workload.readers[buffer.tensor].len()) else {
        return Some("it needs exactly one reader, in this kernel");
    };
    let (product, read) = (&plan.computes[reader.0], plan.read_of(workload, reader));
    let product_op = plan.op_of(workload, reader.0);
    if buffer.stores || buffer.held {
        return Some("its values are not final, so they cannot be stored or held");
    }
    if product.streamed_by.is_some() || !workload.can_stream(op, product_op, read) {
        return Some(
            "its reader must be a contraction that sums over its axes and no others, \
             with one whole rank for each index",
        );
    }
    if product.body != compute.body || buffer.body != compute.body {
        return Some("its buffer and its reader must stand beside it, under the same loops");
    }
    let sums = &plan.buffers[product.target];
    let &(outermost, _) =
        product.summing_loops.iter().find(|x| !sums.has_parts || x.0 > sums.body)?;
    if sums.body >= outermost {
        return Some("its reader's buffer must stand above every loop that cuts its axes");
    }
    let mut inside = plan.path(product.body).take_while(|&body| body > outermost);
    let repeats = inside.any(|body| {
        let cuts_other = |&(driver, rank): &(usize, usize)| {
            driver == reader.0 && has(product_op.long_ranks() & !read.access.ranks(), rank)
        };
        plan.bodies[body].drivers.iter().any(cuts_other)
    });
    repeats.then_some("a loop inside that over its axis would compute it again")
}

impl Workload {
    /// Whether `softmax` could be streamed into `product`, which has `read` of it.
    pub fn can_stream(&self, softmax: &Op, product: &Op, read: &Read) -> bool {
        let (indices, shape) = (&read.access.indices, &self.tensors[read.access.tensor].shape);
        let is_alone = product.reads.iter().filter(|x| x.operand == read.operand).count() == 1;
        let is_whole = indices.iter().zip(shape).all(|(x, &size)| product.is_plain(x, size))
            && read.covered.count_ones() as usize == shape.len();
        let along = softmax.output.indices.iter().zip(indices).fold(0, |ranks, (own, theirs)| {
            if own.ranks() & softmax.softmax_axes() != 0 { ranks | theirs.ranks() } else { ranks }
        });
        matches!(softmax.kind, Kind::Softmax { .. })
            && product.kind == Kind::Contraction
            && product.has_plain_output
            && is_alone
            && is_whole
            && along == product.summed
    }
}
