//! Ops over sequences: attention and the CTC loss.

use himada_kernels::{Attention, AttentionOptions, Ctc};

use crate::{AnyView, Layout, Result, Tensor};

/// What the CTC loss compares a batch of predictions with. The tensors have any integer dtype.
#[derive(Clone, Debug)]
pub struct CtcTargets {
    /// The labels, `[batch, longest target]`.
    pub targets: Tensor,
    /// The steps of each sample, `[batch]`.
    pub input_lengths: Tensor,
    /// The labels of each sample, `[batch]`.
    pub target_lengths: Tensor,
    /// The class that means no label.
    pub blank: usize,
}

impl CtcTargets {
    fn against<'a>(&'a self, log_probs: AnyView<'a>) -> Result<Ctc<'a>> {
        let (input_lengths, target_lengths) = (self.input_lengths.view()?, self.target_lengths.view()?);
        Ok(Ctc { log_probs, targets: self.targets.view()?, input_lengths, target_lengths, blank: self.blank })
    }
}

impl Tensor {
    /// `softmax(self · keyᵀ * scale + bias) · value` over the last two axes, in memory linear in the lengths.
    /// `mask` is true where a query must not see a key, and a query that sees none gives zeros.
    pub fn attention(
        self,
        key: Self,
        value: Self,
        mask: Option<Self>,
        bias: Option<Self>,
        options: AttentionOptions,
    ) -> Result<Self> {
        let attention = Attention {
            query: self.view()?,
            key: key.view()?,
            value: value.view()?,
            mask: mask.as_ref().map(Self::view).transpose()?,
            bias: bias.as_ref().map(Self::view).transpose()?,
            options,
        };
        let layout = Layout::contiguous(&attention.out_shape()?)?;
        Self::build(self.dtype().compute(), layout, |out| attention.run(out))?.cast(self.dtype())
    }

    /// The CTC loss of each sample of these log-probabilities, `[steps, batch, classes]`.
    pub fn ctc_loss(self, targets: &CtcTargets) -> Result<Self> {
        self.widened(|log_probs| {
            let layout = Layout::contiguous(&[log_probs.layout().size(1)?])?;
            Self::build(log_probs.dtype(), layout, |out| targets.against(log_probs.view()?)?.loss(out))
        })
    }

    /// The gradient of these log-probabilities, given that of their [loss](Self::ctc_loss).
    pub fn ctc_loss_backward(self, targets: &CtcTargets, grad: Self) -> Result<Self> {
        let wide = self.common_dtype(&grad)?.compute();
        let grad = grad.cast(wide)?;
        self.widened(|log_probs| {
            let layout = Layout::contiguous(log_probs.shape())?;
            Self::build(wide, layout, |out| targets.against(log_probs.view()?)?.backward(&grad.view()?, out))
        })
    }
}
