//! Finds the tail call of a block.

use dandelion_dsl::graph::{Block, Callee, Step};

/// The step that writes all of a block's results, and that no other step waits for.
pub(crate) struct TailCall {
    pub step: usize,
    /// For each result of the block, which of the step's outputs it is.
    pub sources: Vec<usize>,
}

impl TailCall {
    /// `own` is the composition's index among its own callees, if it is recursive.
    pub fn find(block: &Block, readers: &[Vec<usize>], own: Option<usize>) -> Option<Self> {
        let mut result_of = vec![None; block.variables.len()];
        (0..)
            .zip(&block.results)
            .for_each(|(result, &variable)| result_of[variable] = Some(result));
        let is_tail = |step: &Step| {
            let written = || step.results.iter().flatten();
            step.is_plain()
                && !matches!(step.callee, Callee::Identity | Callee::Latest | Callee::Reduce(_))
                && written().all(|&variable| readers[variable].is_empty())
                && written().filter_map(|&variable| result_of[variable]).count()
                    == block.results.len()
        };
        // Only a block without results can have several candidates. The likeliest to recurse wins.
        let may_recurse =
            |step: &Step| !matches!(step.callee, Callee::Named(it) if Some(it) != own);
        let tails = block.steps.iter().enumerate().filter(|(_, step)| is_tail(step));
        let (index, step) = tails.max_by_key(|(_, step)| may_recurse(step))?;
        let mut sources = vec![0; block.results.len()];
        for (output, variable) in step.results.iter().enumerate() {
            if let Some(result) = variable.and_then(|variable| result_of[variable]) {
                sources[result] = output;
            }
        }
        Some(Self { step: index, sources })
    }
}
